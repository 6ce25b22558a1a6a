"""The functions of angles, on counts. Each errs by less than 1e-7."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from estigen.codegen.fixed_point.arithmetic import Count, Counting, Number
from estigen.codegen.operations import Array


def sine(counting: Counting, x: Number, shift: float = 0.0) -> Number:
    """The sine of x plus `shift` turns."""
    turns = _kept(counting, "turns", counting.sum(counting.product(x, 1 / math.tau), shift + 0.25))
    around = counting.difference(turns, counting.floor(turns))
    # A triangle wave folds the turn onto the quarter on either side of zero.
    folded = counting.difference(0.25, counting.absolute(counting.sum(counting.within(around, 0, 1), -0.5)))
    near = _kept(counting, "folded", counting.within(folded, -0.25, 0.25))
    return counting.within(_odd_fit(counting, near, lambda t: np.sin(math.tau * t), 0.25, 5), -1, 1)


def cosine(counting: Counting, x: Number) -> Number:
    return sine(counting, x, 0.25)


def angle(counting: Counting, y: Number, x: Number) -> Number:
    """atan2(y, x)."""
    rise, run = (_kept(counting, name, counting.absolute(side)) for name, side in (("rise", y), ("run", x)))
    steep = counting.comparison("lt", run, rise)
    slope = counting.quotient(counting.select(steep, run, rise), counting.select(steep, rise, run), (0, 1))
    octant = _kept(counting, "octant", _odd_fit(counting, _kept(counting, "slope", slope), np.arctan, 1.0, 9))
    quadrant = _kept(counting, "quadrant", counting.select(steep, counting.difference(math.pi / 2, octant), octant))
    half = counting.select(counting.comparison("lt", x, 0.0), counting.difference(math.pi, quadrant), quadrant)
    half = _kept(counting, "half", counting.within(half, 0, math.pi))
    return counting.select(counting.comparison("lt", y, 0.0), counting.negated(half), half)


def _odd_fit(counting: Counting, x: Number, function: Callable[[Array], Array], reach: float, degree: int) -> Number:
    """x times a polynomial in its square."""
    fit = Chebyshev.interpolate(lambda square: function(square**0.5) / square**0.5, degree, [0, reach**2])
    # Fewer digits than the fit has, so that its last bits cannot change the generated code.
    *lower, total = (float(f"{number:.9g}") for number in fit.convert(kind=Polynomial).coef)
    square = _kept(counting, "square", counting.product(x, x))
    value: Number = total
    for coefficient in reversed(lower):
        value = counting.sum(counting.product(value, square), coefficient)
    return counting.product(value, x)


def _kept(counting: Counting, name: str, x: Number) -> Number:
    return counting.named(name, x) if isinstance(x, Count) else x


FIXED_FUNCTIONS: dict[str, Callable[..., Number]] = {"sin": sine, "cos": cosine, "atan2": angle}
