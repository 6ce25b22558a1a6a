"""Exact stepwise least squares on a pool's Gram matrix, by the sweep operator."""

import numpy as np
from scipy.linalg.blas import dger

from estigen.arrays import Floats, Ints

_COLLINEAR = 1e-11
_RESOLUTION = 1e-13


class Sweep:
    """A least-squares fit to which a column can be added, or from which one can be dropped, in one rank-one update.

    `columns` is (terms, rows), each of unit norm. The fit starts with the first `len(start)` of them, and `residual`
    is what the coefficients `start` leave of the target. Working from the residual and not from the target refines
    those coefficients, so that rounding in the Gram matrix does not limit a noise-free fit.
    """

    def __init__(self, columns: Floats, residual: Floats, start: Floats, ridge: float) -> None:
        size, count = len(columns), len(start)
        matrix = np.empty((size + 1, size + 1), order="F")
        matrix[:size, :size] = columns @ columns.T
        matrix[np.arange(size), np.arange(size)] += ridge
        matrix[:size, size] = columns @ residual
        matrix[:count, size] -= ridge * start
        matrix[size, :size] = matrix[:size, size]
        matrix[size, size] = residual @ residual + ridge * start @ start
        self._matrix = matrix
        self._resolution = _RESOLUTION * float(matrix[size, size])
        self._inside = np.zeros(size, dtype=bool)
        self.chosen: Ints = np.zeros(0, dtype=np.int64)
        for term in range(count):
            self.toggle(term)
        self._matrix[:count, size] += start
        self._matrix[size, :count] += start

    @property
    def coefficients(self) -> Floats:
        return self._matrix[:, -1].take(self.chosen)

    @property
    def error(self) -> float:
        """The sum of squared residuals and the ridge penalty, or the least that this sweep can resolve."""
        return max(float(self._matrix[-1, -1]), self._resolution)

    @property
    def exhausted(self) -> bool:
        """Whether what is left of the error is rounding."""
        return self.error <= self._resolution

    def gains(self) -> Floats:
        """For each column, the error that adding it removes; zero if it is chosen or depends on those that are."""
        pivots = self._matrix.diagonal()[:-1]
        gains: Floats = np.where(pivots > _COLLINEAR, self._matrix[:-1, -1] ** 2 / np.maximum(pivots, _COLLINEAR), 0)
        return gains

    def losses(self) -> Floats:
        """For each chosen column, the error that dropping it adds."""
        losses: Floats = self.coefficients**2 / np.abs(self._matrix.diagonal()[self.chosen])
        return losses

    def toggle(self, term: int) -> None:
        """Add the column, or drop it if it is chosen."""
        column = self._matrix[:, term].copy()
        pivot = column[term]
        self._matrix = dger(-1 / pivot, column, column, a=self._matrix, overwrite_a=True)
        self._matrix[:, term] = self._matrix[term, :] = column / (-pivot if self._inside[term] else pivot)
        self._matrix[term, term] = -1 / pivot
        self._inside[term] = not self._inside[term]
        self.chosen = self._inside.nonzero()[0]
