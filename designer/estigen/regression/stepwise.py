"""Stepwise least squares on a Gram matrix, by the sweep operator."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.linalg.blas import dger

from estigen.arrays import Floats, Ints

_RESOLUTION = 1e-13


class Stepwise:
    """A least-squares fit to which a column can be added, or from which one can be dropped, in one rank-one update.

    For columns `X` and a target `y`, `gram` is `X.T @ X` with any ridge, `moments` is `X.T @ y`, and `squares` is
    `y @ y`. Several targets make `moments` (columns, targets), and their errors are summed. A column is dependent if
    the chosen ones leave at most `tolerance` of its squared length.

    >>> columns, target = np.vander(np.arange(5.0), 3), np.arange(5.0) ** 2
    >>> fit = Stepwise(columns.T @ columns, columns.T @ target, target @ target)
    >>> list(fit.forward(least_gain=1e-6)), fit.coefficients.round(6).tolist()
    ([0], [1.0])
    """

    def __init__(self, gram: Floats, moments: Floats, squares: float = 0.0, tolerance: float = 1e-11) -> None:
        size = len(gram)
        self._several = moments.ndim > 1
        self._targets = slice(size, None) if self._several else size
        self._matrix = np.zeros((size + (moments.shape[1] if self._several else 1),) * 2, order="F")
        self._matrix[:size, :size] = gram
        self._matrix[:size, self._targets], self._matrix[self._targets, :size] = moments, moments.T
        self._matrix[-1, -1] = squares  # only the trace of the targets' block is used
        self._resolution = _RESOLUTION * squares
        self._least_pivots = tolerance * gram.diagonal() + 1e-300
        self._inside = np.zeros(size, dtype=bool)
        self.chosen: Ints = np.zeros(0, dtype=np.int64)

    def copy(self) -> "Stepwise":
        other = object.__new__(Stepwise)
        vars(other).update(vars(self), _matrix=self._matrix.copy(order="F"), _inside=self._inside.copy())
        return other

    @property
    def coefficients(self) -> Floats:
        """Those of the `chosen` columns, which are in rising order."""
        return self._matrix[self.chosen, self._targets]

    @property
    def error(self) -> float:
        """The sum of squared residuals and the ridge penalty, or the least that rounding lets this fit resolve."""
        size = len(self._inside)
        return max(
            float(self._matrix[size:, size:].trace() if self._several else self._matrix[-1, -1]), self._resolution
        )

    @property
    def exhausted(self) -> bool:
        """Whether what is left of the error is rounding."""
        return self.error <= self._resolution

    def gains(self) -> Floats:
        """For each column, the error that adding it removes; zero if it is chosen or dependent."""
        size = len(self._inside)
        pivots = self._matrix.diagonal()[:size]
        gains: Floats = self._squared(self._matrix[:size, self._targets]) / np.where(
            pivots > self._least_pivots, pivots, np.inf
        )
        return gains

    def losses(self) -> Floats:
        """For each chosen column, the error that dropping it adds."""
        losses: Floats = self._squared(self.coefficients) / np.abs(self._matrix.diagonal()[self.chosen])
        return losses

    def weakest(self, prices: Floats | None = None) -> int:
        """The chosen column of least loss for its price. `prices` has one for every column."""
        return int(self.chosen[np.argmin(self.losses() / (1 if prices is None else prices[self.chosen]))])

    def toggle(self, column: int) -> None:
        """Add the column, which must not be dependent, or drop it if it is chosen."""
        values = self._matrix[:, column].copy()
        pivot = values[column]
        self._matrix = dger(-1 / pivot, values, values, a=self._matrix, overwrite_a=True)
        self._matrix[:, column] = self._matrix[column, :] = values / (-pivot if self._inside[column] else pivot)
        self._matrix[column, column] = -1 / pivot
        self._inside[column] = not self._inside[column]
        self.chosen = self._inside.nonzero()[0]

    def include(self, columns: Iterable[int]) -> "Stepwise":
        """Add each of the columns in turn, unless it is chosen or dependent by then."""
        for column in columns:
            if self._matrix[column, column] > self._least_pivots[column]:
                self.toggle(column)
        return self

    def resume(self, coefficients: Floats) -> "Stepwise":
        """Begin with the first columns, where the given target was what these `coefficients` of theirs leave of it.

        Working from a residual refines the coefficients, so rounding in the Gram matrix does not limit a close fit.
        """
        count = len(coefficients)
        for column in range(count):
            self.toggle(column)
        self._matrix[:count, self._targets] += coefficients
        self._matrix[self._targets, :count] += coefficients.T
        return self

    def forward(self, least_gain: float = 0.0) -> Iterator[int]:
        """Forward selection: add and yield the column of greatest gain, for as long as that exceeds `least_gain`."""
        while (gains := self.gains()).max(initial=0.0) > least_gain:
            self.toggle(best := int(gains.argmax()))
            yield best

    def _squared(self, values: Floats) -> Floats:
        return np.einsum("ij,ij->i", values, values) if self._several else values**2


def screened_gains(chosen: Floats, candidates: Floats, target: Floats, ridge: Floats | float = 0.0) -> Floats:
    """`Stepwise.gains` for candidates that are too many for a Gram matrix. The tables are (rows, columns).

    `ridge` is a share of each candidate's squared length.
    """
    basis = np.linalg.qr(chosen)[0]
    residual = target - basis @ (target @ basis)
    lengths = np.einsum("ij,ij->j", candidates, candidates)
    own = lengths * (1 + 1e-10 + ridge) - np.sum((basis.T @ candidates) ** 2, axis=0)
    return np.asarray((residual @ candidates) ** 2 / (own + 1e-300))
