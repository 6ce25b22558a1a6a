"""The estimator behind `window`, `filters` and `narx`, and how each family designs one."""

from estigen.estimators.features.core import FeatureCore
from estigen.estimators.features.families import propose_filters, propose_window
from estigen.estimators.features.narx import propose_narx

__all__ = ["FeatureCore", "propose_filters", "propose_narx", "propose_window"]
