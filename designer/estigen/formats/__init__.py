"""Instrument files to channels, and channels to samples."""
