"""Instrument files to channels, and channels to samples."""

from estigen.logs.channels import Channel, Log
from estigen.logs.read import ARRAY_SUFFIXES, read_arrays, read_grid, read_log
from estigen.logs.resample import Signal, sampling_of, signals_of

__all__ = [
    "ARRAY_SUFFIXES",
    "Channel",
    "Log",
    "Signal",
    "read_arrays",
    "read_grid",
    "read_log",
    "sampling_of",
    "signals_of",
]
