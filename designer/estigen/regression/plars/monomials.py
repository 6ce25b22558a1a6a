"""Monomials and polynomials, and their values on rows of data.

A set of monomials has two forms. `powers` is (terms, variables). `factors` is (terms, degree): each row lists its
variables in rising order, counted from 1 and padded in front with 0, which stands for the constant.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats, Ints

_BLOCK_VALUES = 1 << 20


def all_factors(variables: int, degree: int) -> Ints:
    """Every monomial up to `degree`, the constant first, in lexicographic order."""
    factors = np.zeros((1, 0), dtype=np.int64)
    lowest = np.zeros(1, dtype=np.int64)
    for _ in range(degree):
        counts = variables + 1 - lowest
        lowest = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts - lowest, counts)
        factors = np.column_stack([np.repeat(factors, counts, axis=0), lowest])
    return factors


def powers_of(factors: Ints, variables: int) -> Ints:
    powers = np.zeros((len(factors), variables + 1), dtype=np.int64)
    for column in factors.T:
        powers[np.arange(len(factors)), column] += 1
    return powers[:, 1:]


def factors_of(powers: Ints) -> Ints:
    degrees = powers.sum(axis=1)
    width = int(degrees.max(initial=1))
    factors = np.zeros((len(powers), width), dtype=np.int64)
    terms, variables = np.nonzero(powers)
    factors[np.arange(width) >= width - degrees[:, None]] = np.repeat(variables + 1, powers[terms, variables])
    return factors


def with_constant(data: Floats) -> Floats:
    """(rows, variables) as the (1 + variables, rows) array that `factors` index."""
    base = np.ones((data.shape[1] + 1, len(data)))
    base[1:] = data.T
    return base


def tabulate(base: Floats, factors: Ints) -> Floats:
    """The monomials' values, (terms, rows). Each is built in place, while its row is still in the cache."""
    table = np.empty((len(factors), base.shape[1]), dtype=base.dtype)
    variables = list(base)
    for row, term in zip(table, factors.tolist(), strict=True):
        first, second, *others = (0, 0, *term)[::-1]
        np.multiply(variables[first], variables[second], out=row)
        for factor in others:
            if factor:
                row *= variables[factor]
    return table


def table_blocks(data: Floats, powers: Ints) -> Iterator[tuple[slice, Floats]]:
    """The monomials' values on successive blocks of rows, so that memory does not grow with the rows."""
    used = np.flatnonzero(powers.any(axis=0))
    factors = factors_of(powers[:, used])
    step = max(2048, _BLOCK_VALUES // max(len(powers), 16))
    for start in range(0, len(data), step):
        rows = slice(start, start + step)
        yield rows, tabulate(with_constant(data[rows, used]), factors)


def combine(data: Floats, powers: Ints, coefficients: Floats) -> Floats:
    """Weighted sums of the monomials: (rows,) for (terms,) coefficients, and (rows, sums) for (terms, sums)."""
    values = np.empty((len(data), *coefficients.shape[1:]))
    for rows, table in table_blocks(data, powers):
        values[rows] = table.T @ coefficients
    return values


@dataclass(frozen=True)
class Polynomial:
    """`intercept + sum(coefficients[k] * prod(x ** powers[k]))`, with `powers` of shape (terms, variables)."""

    powers: Ints
    coefficients: Floats
    intercept: float

    def __len__(self) -> int:
        return len(self.coefficients)

    def __call__(self, data: Floats) -> Floats:
        """The values on (rows, variables)."""
        return combine(data, self.powers, self.coefficients) + self.intercept

    def gradient(self, data: Floats) -> Floats:
        """The partial derivatives on (rows, variables), in the same shape."""
        terms, variables = np.nonzero(self.powers)
        lowered = self.powers[terms]
        lowered[np.arange(len(terms)), variables] -= 1
        powers, places = np.unique(lowered, axis=0, return_inverse=True)
        weights = np.zeros((len(powers), data.shape[1]))
        weights[places.ravel(), variables] = self.coefficients[terms] * self.powers[terms, variables]
        return combine(data, powers, weights)
