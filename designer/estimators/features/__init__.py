"""The estimator behind `window`, `filters` and `narx`, and how each family designs one."""

from estigen.estimators.features.core import FeatureCore

__all__ = ["FeatureCore"]
