"""Extended Kalman filters and fixed-gain observers, derived from the plant's model."""

from estigen.families.kalman.core import KalmanCore
from estigen.families.kalman.design import propose
from estigen.search.family import Family

KALMAN = Family(
    "kalman",
    KalmanCore,
    propose,
    plants="lumped",
    needs_model=True,
    physical_values=True,
    varying_step=True,
    rotations=True,
)

__all__ = ["KALMAN", "KalmanCore", "propose"]
