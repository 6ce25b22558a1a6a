"""Sparse polynomial and rational regression on plain arrays.

The scikit-learn estimator is in `regressor`, so that these kernels import without scikit-learn.
"""

from estigen.regression.plars.monomials import Polynomial
from estigen.regression.plars.path import Path, Settings, fit_path, refit
from estigen.regression.plars.pricing import OperationCost, Prices, TermCost
from estigen.regression.plars.rational import Denominator, fit_denominator

__all__ = [
    "Denominator",
    "OperationCost",
    "Path",
    "Polynomial",
    "Prices",
    "Settings",
    "TermCost",
    "fit_denominator",
    "fit_path",
    "refit",
]
