"""Public: checking a design's generated files."""

from estigen.building.verification import Check, Verdict, differences, read_stimulus, verify

__all__ = ["Check", "Verdict", "differences", "read_stimulus", "verify"]
