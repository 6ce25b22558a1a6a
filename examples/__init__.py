"""Example specs, which `estigen init` copies."""
