"""A spec's logs as recordings."""
