"""Plots and the self-contained HTML pages."""
