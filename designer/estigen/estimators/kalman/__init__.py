"""Extended Kalman filters and fixed-gain observers, derived from the plant's model."""

from estigen.estimators.kalman.core import KalmanCore
from estigen.estimators.kalman.design import propose

__all__ = ["KalmanCore", "propose"]
