"""Extended Kalman filters and fixed-gain observers, derived from the plant's model."""

from estigen.families.kalman.core import KalmanCore
from estigen.families.kalman.design import propose

__all__ = ["KalmanCore", "propose"]
