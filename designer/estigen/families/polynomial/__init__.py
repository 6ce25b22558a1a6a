"""The estimator behind `window`, `filters` and `narx`, and how each family designs one."""

from estigen.families.polynomial.core import FeatureCore
from estigen.families.polynomial.families import propose_filters, propose_window
from estigen.families.polynomial.narx import propose_narx
from estigen.search.family import Family

_KEYS = ("degree", "max_terms")
WINDOW = Family(
    "window", FeatureCore, propose_window, fixed_point=True, design_keys=(*_KEYS, "window"), large_plants=False
)
FILTERS = Family("filters", FeatureCore, propose_filters, fixed_point=True, design_keys=_KEYS)
NARX = Family("narx", FeatureCore, propose_narx, fixed_point=True, design_keys=_KEYS, large_plants=False)

__all__ = ["FILTERS", "NARX", "WINDOW", "FeatureCore", "propose_filters", "propose_narx", "propose_window"]
