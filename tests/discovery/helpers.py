from functools import cache

import numpy as np
from sympy import symbols

from benchmarks.discovery_systems import ode, terms_of

x, y, z, x_t = symbols("x y z x_t")


@cache
def spring():
    return ode("spring", {x: -4 * x - 0.2 * x_t - x**3}, [2, 0], np.linspace(0, 20, 1001), order=2)


@cache
def lorenz():
    return ode(
        "Lorenz", {x: 10 * (y - x), y: x * (28 - z) - y, z: x * y - 8 / 3 * z}, [-8, 7, 27], np.linspace(0, 10, 800)
    )


def noisy(values, share, seed=0):
    return values + share * values.std() * np.random.default_rng(seed).standard_normal(values.shape)


def assert_finds(found, truth, tolerance):
    """Exactly the true terms, each coefficient within a relative tolerance."""
    assert list(found.equations) == list(truth)
    for left, terms in truth.items():
        assert terms_of(found.equations[left]).keys() == terms.keys(), str(found)
        for term, value in terms_of(found.equations[left]).items():
            assert abs(value / terms[term] - 1) < tolerance, str(found)
