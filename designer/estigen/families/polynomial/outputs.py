"""From heads to targets, and back for training. Heads are centred and scaled, and never wrap."""

from collections.abc import Sequence
from math import tau
from typing import Self

import numpy as np

from estigen.arrays import Floats
from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar, apply
from estigen.data.recordings import wrapped
from estigen.search.core import Stored, StoredFloats
from estigen.spec.schema import Spec

_FEWEST_FOR_MODES = 9
_MOST_MODES = 24
_MOST_POLE_PAIRS = 12


class Anchor(Stored):
    """An angle that follows `ratio` times an angle sensor, so that its head is only the difference."""

    target: int
    sensor: int
    ratio: float
    period: float


class Phase(Stored):
    """An angle whose sine and cosine are the heads `head` and `head + 1`."""

    target: int
    head: int
    period: float


class Outputs(Stored):
    """The targets are `matrix @ heads + offsets`, plus what `anchors` and `phases` add to the angles among them.

    With `scales`, the heads are the leading principal components of many targets, each divided by its scale.
    """

    matrix: StoredFloats
    offsets: StoredFloats
    anchors: tuple[Anchor, ...] = ()
    phases: tuple[Phase, ...] = ()
    scales: StoredFloats | None = None

    @property
    def modal(self) -> bool:
        return self.scales is not None

    @classmethod
    def of(cls, spec: Spec, sensors: Floats, targets: Floats) -> Self:
        """The coding that suits these rows of sensors and targets."""
        centres, spreads = np.nanmean(targets, axis=0), np.nanstd(targets, axis=0)
        spreads = np.where(spreads > 1e-12 * np.abs(centres), spreads, 0.0)
        if len(centres) >= _FEWEST_FOR_MODES and not any(spec.target_wraps) and np.isfinite(targets).all():
            # A whole field counts as much as one plain target, and all its points alike.
            scales = np.ones(len(spreads))
            for span in spec.target_spans.values():
                scales[span] = np.linalg.norm(spreads[span]) or 1.0
            modes = _modes((targets - centres) / scales, spec.design.budget)
            return cls(matrix=scales[:, None] * modes, offsets=centres, scales=scales)
        columns: list[Floats] = []
        anchors, phases = [], []
        for target, wrap in enumerate(spec.target_wraps):
            unit = np.arange(len(centres)) == target
            if wrap and (found := _anchor(spec, sensors, targets[:, target], target, wrap[1] - wrap[0])):
                anchor, centres[target], spreads[target] = found
                anchors.append(anchor)
            elif wrap:
                phases.append(Phase(target=target, head=len(columns), period=wrap[1] - wrap[0]))
                columns += [np.zeros(len(centres))] * 2
                centres[target] = 0.0
                continue
            columns.append(unit * (spreads[target] or 1.0))
        return cls(matrix=np.column_stack(columns), offsets=centres, anchors=tuple(anchors), phases=tuple(phases))

    def encode(self, sensors: Floats, targets: Floats) -> Floats:
        """The heads, (rows, heads), that give these targets; NaN where a target is."""
        gaps = targets - self.offsets
        for anchor in self.anchors:
            gap = gaps[:, anchor.target] - anchor.ratio * sensors[:, anchor.sensor]
            gaps[:, anchor.target] = wrapped(gap, -anchor.period / 2, anchor.period / 2)
        if self.scales is not None:
            return np.asarray(gaps / self.scales @ np.linalg.pinv(self.matrix / self.scales[:, None]).T)
        owners = np.abs(self.matrix).argmax(axis=0)
        heads: Floats = gaps[:, owners] / np.where(self.matrix.any(axis=0), self.matrix.max(axis=0), 1.0)
        for phase in self.phases:
            radians = gaps[:, phase.target] * (tau / phase.period)
            heads[:, phase.head], heads[:, phase.head + 1] = np.sin(radians), np.cos(radians)
        return heads

    def decode(self, sensors: Floats, heads: Floats) -> Floats:
        """The targets, (rows, targets), before wrapping."""
        targets: Floats = heads @ self.matrix.T + self.offsets
        for anchor in self.anchors:
            targets[:, anchor.target] += anchor.ratio * sensors[:, anchor.sensor]
        for phase in self.phases:
            targets[:, phase.target] += np.arctan2(heads[:, phase.head], heads[:, phase.head + 1]) * (
                phase.period / tau
            )
        return targets

    def shares(self) -> Floats:
        """Each mode's share of the targets' variance."""
        assert self.scales is not None
        return np.asarray(np.sum((self.matrix.T / self.scales) ** 2, axis=1))

    def limits(self, head: int, bounds: Floats) -> tuple[float, float]:
        """The range of a head, given the targets' `bounds` as rows of (low, high)."""
        target = int(np.abs(self.matrix[:, head]).argmax())
        if not (weight := self.matrix[target, head]):
            return -1.5, 1.5
        ends = bounds[target] - self.offsets[target]
        if self.modal or any(anchor.target == target for anchor in self.anchors):
            ends = np.ptp(ends) * np.array([-0.5, 0.5])
        low, high = sorted(ends / weight)
        return float(low), float(high)

    def lower(self, b: Builder, sensors: Sequence[Scalar], heads: Sequence[Scalar]) -> list[Scalar]:
        b.section("Scale the heads to the targets")
        targets = b.elements(b.linear("targets", list(heads), self.matrix, self.offsets))
        for anchor in self.anchors:
            targets[anchor.target] += anchor.ratio * sensors[anchor.sensor]
        for phase in self.phases:
            targets[phase.target] += apply("atan2", heads[phase.head], heads[phase.head + 1]) * (phase.period / tau)
        return targets

    def head_names(self, targets: Sequence[str]) -> list[str]:
        if self.modal:
            return [f"mode{head + 1}" for head in range(self.matrix.shape[1])]
        names = [targets[target] for target in np.abs(self.matrix).argmax(axis=0)]
        for phase in self.phases:
            names[phase.head : phase.head + 2] = [f"{targets[phase.target]}_{part}" for part in ("sine", "cosine")]
        return names


def _modes(centred: Floats, budget: int) -> Floats:
    """(targets, modes), for modes of unit variance. Their map to the targets may take most of the budget."""
    variances, shapes = np.linalg.eigh(centred.T @ centred / len(centred))
    affordable = int(0.7 * budget / centred.shape[1] - 2) // 2
    count = max(1, min(_MOST_MODES, affordable, int(np.sum(variances > 1e-7 * variances[-1]))))
    return np.asarray((shapes * np.sqrt(variances.clip(0)))[:, ::-1][:, :count])


def _anchor(
    spec: Spec, sensors: Floats, angles: Floats, target: int, period: float
) -> tuple[Anchor, float, float] | None:
    """The angle sensor that the target stays near, if any, with the mean and the spread of their difference."""
    known = np.isfinite(angles)
    anchors = [
        Anchor(target=target, sensor=index, ratio=turns * period / (sensor.wrap[1] - sensor.wrap[0]), period=period)
        for index, sensor in enumerate(spec.sensors.values())
        if sensor.wrap
        for turns in sorted(range(-_MOST_POLE_PAIRS, _MOST_POLE_PAIRS + 1), key=abs)[1:]
    ]
    gaps = [angles[known] - anchor.ratio * sensors[known, anchor.sensor] for anchor in anchors]
    means = np.array([np.exp(1j * tau / period * gap).mean() for gap in gaps])
    if not anchors or np.abs(means).max() < 0.6:
        return None
    best = int(np.abs(means).argmax())
    centre = float(np.angle(means[best])) * period / tau
    return anchors[best], centre, float(wrapped(gaps[best] - centre, -period / 2, period / 2).std())
