"""The boundary conditions that a fitted field shows at its edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats
from estigen.discovery.result import Record
from estigen.discovery.stencils import difference_matrix

KINDS = ("value", "gradient", "curvature")
# How far a fit's edge strays from a true condition, as a share of that derivative's RMS over the whole field.
_ALLOWANCES = (0.08, 0.35, 1.0)


@dataclass(frozen=True)
class Condition:
    """`kind` = `constant` + the weighted inputs and edge value. `doubt` above 1 means that it does not hold."""

    kind: str
    constant: float
    weights: Mapping[str, float]
    doubt: float
    values: Floats  # of the quantity itself


class Edges:
    """A field and its derivatives at both ends of one axis."""

    def __init__(self, records: Sequence[Record], name: str, axis: str, drives: Sequence[str]) -> None:
        self._name = name
        ends: list[list[Floats]] = [[] for _ in KINDS]
        squares = np.zeros(len(KINDS))
        for record in records:
            points = record.axes[axis]
            lines = np.moveaxis(record.fitted[name], list(record.axes).index(axis), 0).reshape(len(points), -1)
            for order, collected in enumerate(ends):
                derivative = difference_matrix(points, order, 5) @ lines
                collected.append(derivative[[0, -1]])
                squares[order] += (derivative.var() if order == 0 else np.mean(derivative**2)) / len(records)
        self._ends, self._sizes = [np.hstack(parts) for parts in ends], np.sqrt(squares) + 1e-300
        self._step = float(np.diff(records[0].axes[axis]).mean())
        self._drives = {drive: np.concatenate([self._along_edge(r, axis, drive) for r in records]) for drive in drives}

    @staticmethod
    def _along_edge(record: Record, axis: str, drive: str) -> Floats:
        return np.asarray(np.nan_to_num(record.measured[drive].take(0, list(record.axes).index(axis))).ravel())

    def period_gap(self) -> float | None:
        """The distance from the last sample to the first one's repeat, or None if the field does not join up."""
        (low, high), (low_slope, high_slope) = self._ends[:2]
        jumps = {gap: _rms(high + gap * high_slope - low) / self._sizes[0] for gap in (self._step, 0.0)}
        # A sample at both ends of a period is the rarer layout, so it must be clearly the better one.
        gap = 0.0 if jumps[0.0] < 0.7 * jumps[self._step] else self._step
        joined = jumps[gap] < 2 * _ALLOWANCES[0] and _rms(high_slope - low_slope) < 2 * _ALLOWANCES[1] * self._sizes[1]
        return gap if joined else None

    def conditions(self, end: int) -> list[Condition]:
        """For each kind, the simplest condition that holds at the low (0) or high (1) end."""
        found = []
        for order in range(len(KINDS)):
            options = [{}, self._drives] + ([{self._name: self._ends[0][end]} | self._drives] if order == 1 else [])
            fits = [self._fitted(order, end, option) for option in options]
            found.append(min(fits, key=lambda fit: fit.doubt * 1.5 ** len(fit.weights)))
        return found

    def _fitted(self, order: int, end: int, sources: Mapping[str, Floats]) -> Condition:
        edge, allowed = self._ends[order][end], _ALLOWANCES[order] * self._sizes[order]
        design = np.column_stack([np.ones_like(edge), *sources.values()])
        constant, *weights = map(float, np.linalg.lstsq(design, edge)[0])
        if not sources and abs(constant) < max(0.2 * allowed, 0.5 * edge.std()):
            constant = 0.0
        doubt = _rms(edge - design @ [constant, *weights]) / allowed
        return Condition(KINDS[order], constant, dict(zip(sources, weights, strict=True)), doubt, edge)


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
