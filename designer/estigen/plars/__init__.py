"""Sparse polynomial and rational regression on plain arrays.

The scikit-learn estimator is in `estigen.plars.regressor`, so that these kernels import without scikit-learn.
"""

from estigen.plars.monomials import Polynomial
from estigen.plars.path import Path, Settings, fit_path, refit
from estigen.plars.pricing import OperationCost, Prices, TermCost
from estigen.plars.rational import Denominator, fit_denominator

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
