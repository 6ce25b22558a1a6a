"""The estimator behind `window`, `filters` and `narx`, and how each family designs one."""

from estigen.families.polynomial.core import FeatureCore
from estigen.families.polynomial.families import propose_filters, propose_window
from estigen.families.polynomial.narx import propose_narx

__all__ = ["FeatureCore", "propose_filters", "propose_narx", "propose_window"]
