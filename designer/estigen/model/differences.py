"""The weights of finite differences."""

import math

import numpy as np
from scipy.special import perm

from estigen.arrays import Floats, Ints


def difference_weights(places: Floats, derivative: int, orders: Ints | None = None) -> Floats:
    """The weights that give a polynomial's derivative at 0 from its values at the places, (stencils..., places).

    With `orders`, what is known at each place is the derivative of that order. Places should be about 1 apart.

    >>> difference_weights(np.array([-1.0, 0.0, 1.0]), 2).tolist()
    [1.0, -2.0, 1.0]
    """
    count = places.shape[-1]
    powers = np.arange(count)
    known = np.vander(places.ravel(), count, increasing=True).reshape(*places.shape, count)
    if orders is not None:
        lowered = np.maximum(powers - orders[:, None], 0)
        known = known[..., powers[:, None], lowered] * perm(powers, orders[:, None])
    weights: Floats = np.linalg.solve(known.swapaxes(-1, -2), math.factorial(derivative) * (powers == derivative))
    return weights
