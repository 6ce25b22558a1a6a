"""Public: sparse polynomial and rational regression on plain arrays."""

from estigen.regression.plars import (
    Denominator,
    OperationCost,
    Path,
    Polynomial,
    Prices,
    Settings,
    TermCost,
    fit_denominator,
    fit_path,
    refit,
)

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
