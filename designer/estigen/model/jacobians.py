"""The sparse Jacobian of a plant on a grid, for many scenarios at once, and solving with I - c J."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy
from scipy.sparse import csr_array, eye_array, vstack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from estigen.arrays import Floats, Ints
from estigen.model import lu
from estigen.model.frames import rates
from estigen.model.lines import Lines, Rows

_SEPARATE_FACTORS = 3_000_000
"""The most numbers in the factors of all scenarios. Beyond it they share the factors of one matrix."""
_WIDEST = 64
"""A reading of more nodes than this, such as an integral, is left out of the Jacobian. It makes nothing stiff."""


class _Dependence:
    """The algebra of which rows of the state each value depends on."""

    def __init__(self, size: int) -> None:
        self.size = size

    def constant(self, name: str, numbers: Floats) -> csr_array:
        return csr_array((len(numbers), self.size))

    def part(self, vector: csr_array, rows: Rows) -> csr_array:
        part = vector[[rows] if isinstance(rows, int) else rows]
        return csr_array((1, self.size)) if isinstance(rows, int) and part.nnz > _WIDEST else part

    def join(self, parts: Sequence[csr_array]) -> csr_array:
        return csr_array(vstack(parts))

    def linear(self, name: str, matrix: csr_array, vector: csr_array) -> csr_array:
        return (matrix != 0).astype(float) @ vector

    def largest(self, vector: csr_array) -> csr_array:
        return csr_array((1, self.size))

    def evaluate(
        self, name: str, expression: sympy.Basic, value: Callable[[sympy.Symbol], csr_array], size: int | None
    ) -> csr_array:
        total = csr_array((size or 1, self.size))
        for part in map(value, expression.free_symbols):
            total += part[np.arange(size or 1) % part.shape[0]]
        return total


class Jacobians:
    """Entry e of a Jacobian lies at `rows[e]`, `columns[e]`. Its values are (entries, scenarios)."""

    def __init__(self, lines: Lines) -> None:
        self.size = size = lines.state_size
        given = {}
        for symbol in (*lines.given_rows, *map(sympy.Symbol, lines.model.tables)):
            rows = lines.given_rows.get(symbol)
            given[symbol] = csr_array((lines.grid.size if isinstance(rows, slice) else 1, size))
        identity = eye_array(size, format="csr")
        pattern = rates(lines, _Dependence(size), identity, given) + identity
        pattern.sum_duplicates()
        self.rows, self.columns = pattern.nonzero()
        self._starts = pattern.indptr[:-1]
        self._colours = _colours(pattern)
        self._order = _narrow_order(pattern + pattern.T)
        ranks = np.argsort(self._order)
        self._offsets, self._places = lu.skyline(ranks[self.rows], ranks[self.columns], size)

    @property
    def fill(self) -> float:
        """The numbers in the factors, for each row."""
        return float(2 * self._offsets[-1] / self.size + 1)

    def shared(self, scenarios: int) -> bool:
        return self.fill * self.size * scenarios > _SEPARATE_FACTORS

    def at(self, slopes: Callable[[Floats], Floats], states: Floats, nudges: Floats) -> Floats:
        """By differences, nudging together all the columns that share no row."""
        base, values = slopes(states), np.empty((len(self.rows), states.shape[1]))
        for colour in range(self._colours.max() + 1):
            chosen = self._colours == colour
            change = slopes(states + nudges * chosen[:, None]) - base
            entries = chosen[self.columns]
            values[entries] = change[self.rows[entries]] / nudges[self.columns[entries]]
        return np.nan_to_num(values, nan=0.0, posinf=0.0, neginf=0.0)

    def matrix(self, values: Floats) -> csr_array:
        """One matrix for all the scenarios: each row is from the one in which that row is largest."""
        stiffest = np.add.reduceat(np.abs(values), self._starts).argmax(axis=1)
        entries = values[np.arange(len(values)), stiffest[self.rows]]
        return csr_array((entries, (self.rows, self.columns)), shape=(self.size, self.size))

    def radius(self, values: Floats) -> float:
        """About the size of the largest eigenvalue. Powers of |J| find it even where rows differ in units."""
        matrix, vector, growth = abs(self.matrix(values)), np.ones(self.size), []
        for _ in range(8):
            vector = matrix @ vector
            growth.append(float(vector.max()))
            vector /= growth[-1] or 1.0
        return float(np.prod(np.power(growth[4:], 1 / 4)))

    def factors(self, values: Floats, scale: float) -> Floats:
        """Of I - scale * J, without pivoting: (numbers, scenarios), or (numbers, 1) where they are shared."""
        if self.shared(values.shape[1]):
            values = self.matrix(values).data[:, None]
        factors = np.zeros((2 * self._offsets[-1] + self.size, values.shape[1]))
        factors[self._places] = -scale * values
        factors[-self.size :] += 1.0
        lu.factor(factors, self._offsets)
        return factors

    def solve(self, factors: Floats, vectors: Floats) -> Floats:
        """In place."""
        lu.solve(factors, self._offsets, self._order, vectors)
        return vectors


def _colours(pattern: csr_array) -> Ints:
    clashes = csr_array(pattern.T @ pattern)
    colours = np.full(pattern.shape[0], -1)
    for column in range(len(colours)):
        taken = set(colours[clashes.indices[clashes.indptr[column] : clashes.indptr[column + 1]]].tolist())
        colours[column] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
    return colours


def _narrow_order(graph: csr_array) -> Ints:
    """An order that keeps entries near the diagonal. What touches most rows, as a lumped state may, goes last."""
    degrees = np.diff(graph.indptr)
    hubs = degrees > 3 * np.median(degrees) + 8
    rest = np.flatnonzero(~hubs)
    order = rest[reverse_cuthill_mckee(graph[rest][:, rest], symmetric_mode=True)]
    whole: Ints = np.concatenate([order, np.flatnonzero(hubs)]).astype(np.int64)
    return whole
