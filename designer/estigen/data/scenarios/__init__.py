"""Simulated scenarios of a plant with uncertain parameters."""
