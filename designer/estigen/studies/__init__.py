"""Questions that take many designs: sweeps, and where to put sensors."""
