"""The rotations that scenarios start from."""

import numpy as np

from estigen.arrays import Floats
from estigen.data.scenarios.draws import Dice


def drawn_rotations(name: str, low: float, high: float, dice: Dice) -> Floats:
    """(4, scenarios), uniform among all rotations whose angle is in that range."""
    angles = np.linspace(low, high, 512)
    # The share of all rotations that turn by less than an angle is (angle - sin(angle)) / pi.
    shares = angles - np.sin(angles)
    angle = np.interp(shares[0] + np.ptp(shares) * dice.uniform(f"{name} angle"), shares, angles)
    if high > low:
        dice.drawn[f"{name}.initial"] = angle
    axis = dice.normal(f"{name} axis", 3)
    return np.vstack([np.cos(angle / 2), np.sin(angle / 2) * axis / np.linalg.norm(axis, axis=0)])
