"""A program as C, and the A2L file that describes its constants."""
