"""Fitting on plain arrays."""
