"""The boundary conditions that a fitted field shows at its edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats
from estigen.identify.discovery.fluxes import averaged, edge_gradients
from estigen.identify.discovery.result import Discovery, Record
from estigen.identify.discovery.stencils import difference_matrix

KINDS = ("value", "gradient", "curvature")
# How far a fit's edge strays from a true condition, as a share of that derivative's RMS over the whole field.
_ALLOWANCES = (0.08, 0.35, 1.0)
_BALANCE_ALLOWANCE = 0.15
_INDEPENDENT = 6
"""The misfit at an edge is smooth in time, and worth about this many independent samples."""
_SEAM = 1.5
"""Ends join up if they jump and kink less than this many times as much as the field does anywhere else."""


@dataclass(frozen=True)
class FittedCondition:
    """`kind` = `constant` + the weighted inputs and edge value. `doubt` above 1 means that it does not hold."""

    kind: str
    constant: float
    weights: Mapping[str, float]
    doubt: float
    values: Floats  # of the quantity itself
    sources: Mapping[str, Floats]  # the values of what is weighted
    error: float  # the standard error of the quantity's mean


@dataclass(frozen=True)
class _Balance:
    """The gradient that the equation implies, and the field and the inputs averaged alike. All are (ends, samples)."""

    gradients: Floats
    sources: Mapping[str, Floats]


class Edges:
    """A field and its derivatives at both ends of one axis."""

    def __init__(
        self, found: Discovery, records: Sequence[Record], name: str, axis: str, drives: Sequence[str]
    ) -> None:
        self._name = name
        ends: list[list[Floats]] = [[] for _ in KINDS]
        squares = np.zeros(len(KINDS))
        for record in records:
            points = record.axes[axis]
            lines = _lines(record, axis, record.fitted[name])
            for order, collected in enumerate(ends):
                derivative = difference_matrix(points, order, 5) @ lines
                collected.append(derivative[[0, -1]])
                squares[order] += (derivative.var() if order == 0 else np.mean(derivative**2)) / len(records)
        self._ends, self._sizes = [np.hstack(parts) for parts in ends], np.sqrt(squares) + 1e-300
        self._step = float(np.diff(records[0].axes[axis]).mean())
        alike = [record for record in records if len(record.axes[axis]) == len(records[0].axes[axis])]
        self._lines = np.hstack([_lines(record, axis, _filled(record, name)) for record in alike])
        self._drives = {drive: np.concatenate([self._along_edge(r, axis, drive) for r in records]) for drive in drives}
        self._balance = self._balanced(found, records, axis, drives)

    def _balanced(
        self, found: Discovery, records: Sequence[Record], axis: str, drives: Sequence[str]
    ) -> _Balance | None:
        gradients = [
            each for record in records if (each := edge_gradients(found, record, self._name, axis)) is not None
        ]
        if len(gradients) < len(records):
            return None

        def at_ends(name: str) -> Floats:
            signals = [
                averaged(_filled(r, name) if name in r.fitted else np.nan_to_num(r.measured[name])) for r in records
            ]
            return np.hstack([_lines(r, axis, signal)[[0, -1]] for r, signal in zip(records, signals, strict=True)])

        sources = {name: at_ends(name) for name in (self._name, *drives)}
        return _Balance(np.hstack([each.reshape(2, -1) for each in gradients]), sources)

    @staticmethod
    def _along_edge(record: Record, axis: str, drive: str) -> Floats:
        return np.asarray(np.nan_to_num(record.measured[drive].take(0, list(record.axes).index(axis))).ravel())

    def period_gap(self) -> float | None:
        """The distance from the last sample to the first one's repeat, or None if the field does not join up."""
        apart, repeated = _seam(self._lines), _seam(self._lines[:-1])
        # A sample at both ends of a period is the rarer layout, and two ends that are held alike look like it.
        if repeated < min(_SEAM, 0.8 * apart) and self._fitted(0, 0, {}).doubt > 1:
            return 0.0
        return self._step if apart < _SEAM else None

    def conditions(self, end: int) -> list[FittedCondition]:
        """For each kind, the simplest condition that holds at the low (0) or high (1) end."""
        found = []
        for order in range(len(KINDS)):
            own = {self._name: self._ends[0][end]}
            options = [{}, self._drives] + ([own, own | self._drives] if order == 1 else [])
            fits = [self._fitted(order, end, option) for option in options]
            found.append(min(fits, key=lambda fit: max(fit.doubt, 0.15) * 1.5 ** len(fit.weights)))
        return found

    def _fitted(self, order: int, end: int, sources: Mapping[str, Floats]) -> FittedCondition:
        edge, allowed = self._ends[order][end], _ALLOWANCES[order] * self._sizes[order]
        if order == 1 and self._balance:
            edge, allowed = self._balance.gradients[end], _BALANCE_ALLOWANCE * self._sizes[order]
            sources = {name: self._balance.sources[name][end] for name in sources}
        design = np.column_stack([np.ones_like(edge), *sources.values()])
        constant, *weights = map(float, np.linalg.lstsq(design, edge)[0])
        if not sources and abs(constant) < max(0.2 * allowed, 0.5 * edge.std()):
            constant = 0.0
        misfit, named = _rms(edge - design @ [constant, *weights]), dict(zip(sources, weights, strict=True))
        return FittedCondition(
            KINDS[order], constant, named, misfit / allowed, edge, sources, misfit / _INDEPENDENT**0.5
        )


def _lines(record: Record, axis: str, values: Floats) -> Floats:
    return np.moveaxis(values, list(record.axes).index(axis), 0).reshape(len(record.axes[axis]), -1)


def _filled(record: Record, name: str) -> Floats:
    """The measurements, since a fit is at its worst at the ends."""
    return np.where(np.isfinite(record.measured[name]), record.measured[name], record.fitted[name])


def _seam(lines: Floats) -> float:
    """How much the lines jump and kink from their last sample to their first, over the most that they do inside."""
    size, ratios = len(lines), [0.0]
    lines = lines[:, :: 1 + lines.shape[1] // 2000]
    for half in (3, 6, 12, 24, 48)[: max(1, int(np.log2(size / 6)))]:
        places = np.linspace(-1, 1, 2 * half)
        flaws = np.linalg.qr(np.column_stack([np.vander(places, 4), np.sign(places), np.abs(places)]))[0][:, 4:]
        starts = [size - half, *range(0, size - 2 * half + 1, half // 2)]
        seam, *inside = (_rms(flaws.T @ lines[(start + np.arange(2 * half)) % size]) for start in starts)
        ratios.append(seam / (max(inside, default=0.0) + 1e-9 * _rms(lines) + 1e-300))
    return max(ratios)


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
