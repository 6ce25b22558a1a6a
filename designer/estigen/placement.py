"""Public: where to put sensors on a field."""

from estigen.studies.placement import Placement, place

__all__ = ["Placement", "place"]
