"""Finding models in data."""
