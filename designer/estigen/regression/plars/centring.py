"""Where to put each variable's origin. A polynomial that is sparse about one point is dense about any other."""

from collections import defaultdict
from math import comb

import numpy as np

from estigen.arrays import Floats
from estigen.regression.plars.monomials import Polynomial

_Terms = dict[tuple[int, ...], float]


def candidate_centres(data: Floats) -> list[Floats]:
    """Zero; then the mean for variables far from zero; then the mean for all that are off centre."""
    mean, spread = data.mean(axis=0), data.std(axis=0)
    centres = [np.zeros_like(mean)]
    for ratio in (5.0, 1.0):
        centre = np.where((np.abs(mean) > ratio * spread) & (np.ptp(data, axis=0) > 0), mean, 0.0)
        if not np.array_equal(centre, centres[-1]):
            centres.append(centre)
    return centres


def sparsest_centre(polynomial: Polynomial, centre: Floats, data: Floats, target: Floats) -> Floats:
    """A centre about which the polynomial in `data - centre` has fewer terms that matter, one variable at a time.

    Zero is preferred; the other origins tried are those at which a term cancels its parent.
    """
    noise = np.mean((polynomial(data - centre) - target) ** 2)
    negligible = np.sqrt(20 * noise / len(data)) + 1e-10 * target.std()
    terms: _Terms = dict(zip(map(tuple, polynomial.powers.tolist()), polynomial.coefficients.tolist(), strict=True))
    spread, centre = data.std(axis=0), centre.copy()

    def size(terms: _Terms) -> int:
        return sum(any(term) and abs(value) * np.prod(spread**term) > negligible for term, value in terms.items())

    for variable in np.flatnonzero(centre).tolist():
        shifts = [-centre[variable], *_cancelling_shifts(terms, variable, spread), 0.0]
        shift = min(shifts, key=lambda shift: size(_shifted(terms, variable, shift)))
        terms = _shifted(terms, variable, shift)
        centre[variable] += shift
    return centre


def _cancelling_shifts(terms: _Terms, variable: int, spread: Floats) -> list[float]:
    """For the few largest terms in the variable, the shift that cancels the term one power below."""
    largest = sorted(terms, key=lambda term: -abs(terms[term]) * np.prod(spread**term))
    pairs = [(term, _with_power(term, variable, term[variable] - 1)) for term in largest if term[variable]]
    return [
        -terms[parent] / (term[variable] * terms[term]) for term, parent in pairs if parent in terms and terms[term]
    ][:6]


def _shifted(terms: _Terms, variable: int, shift: float) -> _Terms:
    """The same polynomial, with the variable's origin moved up by `shift`."""
    moved: _Terms = defaultdict(float)
    for term, value in terms.items():
        for power in range(term[variable] + 1):
            moved[_with_power(term, variable, power)] += (
                value * comb(term[variable], power) * shift ** (term[variable] - power)
            )
    return dict(moved)


def _with_power(term: tuple[int, ...], variable: int, power: int) -> tuple[int, ...]:
    return (*term[:variable], power, *term[variable + 1 :])
