"""Designs over a grid of changes to one spec."""
