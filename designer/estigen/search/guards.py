"""The guards around every estimator: lost samples, the envelope, warm-up and bounded output.

These are their float64 reference. `guard_code` writes them into the program, which is checked against these.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.codegen.jit import compiled
from estigen.codegen.program import NOT_FINITE, OUTSIDE_ENVELOPE, WARMING_UP
from estigen.data.recordings import Recordings, wrapped
from estigen.errors import NoResultError
from estigen.search.core import Core, CoreRun, Readings, Stored, StoredFloats
from estigen.spec.elements import first_elements
from estigen.spec.schema import Spec

COUNTERS = 2
"""The guards' state is the last usable value of each sensor, the core's state, and then these counters."""

_ANY = (-np.inf, np.inf)
_MARGIN = 0.05
_IMPLAUSIBLE = 10
"""A value this many spans beyond the envelope says nothing of the plant, and counts as lost."""


class Envelope(Stored):
    """The range of each sensor and the bounds of each target, as rows of (low, high) that float32 holds exactly.

    The elements of a vector share theirs.
    """

    sensors: StoredFloats
    targets: StoredFloats

    @classmethod
    def of(cls, spec: Spec, training: Recordings) -> Self:
        present = presence(spec, training.sensors)
        sensors: list[tuple[float, float]] = []
        for name, sensor in first_elements(spec.sensors).items():
            span = slice(len(sensors), len(sensors) + (sensor.size or 1))
            values, (least, most) = training.sensors[:, span][present[:, span]], sensor.plausible or _ANY
            low, high = sensor.wrap or _widened(values[(least <= values) & (values <= most)], _MARGIN, f"sensor {name}")
            sensors += [(max(low, least), min(high, most))] * (sensor.size or 1)
        targets = []
        for (name, target), span in zip(spec.targets.items(), spec.target_spans.values(), strict=True):
            ends = target.wrap or target.bounds or _widened(training.targets[:, span], 0.5, f"target {name}")
            targets += [ends] * (span.stop - span.start)
        return cls(sensors=_in_float32(sensors, outwards=True), targets=_in_float32(targets, outwards=False))

    def plausible(self, spec: Spec) -> Floats:
        stated = np.array([sensor.plausible or _ANY for sensor in spec.sensors.values()])
        wide = self.sensors + np.diff(self.sensors) * [-_IMPLAUSIBLE, _IMPLAUSIBLE]
        return _in_float32(np.clip(wide, stated[:, :1], stated[:, 1:]), outwards=True)

    @property
    def fallback(self) -> Floats:
        """What stands in for a sensor that has had no usable value yet."""
        low, high = self.sensors.T
        return np.where((low <= 0) & (high >= 0), 0.0, np.float32((low + high) / 2))


def _widened(values: Floats, share: float, name: str) -> tuple[float, float]:
    if not np.isfinite(values).any():
        raise NoResultError(
            f"The {name} has no value anywhere in the training data. Check when it is valid and plausible."
        )
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    span = max(high - low, 1e-5 * abs(high)) or 1.0
    return low - share * span, high + share * span


def _in_float32(ranges: Sequence[tuple[float, float]] | Floats, outwards: bool) -> Floats:
    exact = np.clip(ranges, -1e37, 1e37)
    direction = np.array([-1, 1] if outwards else [1, -1], dtype=np.float32)
    rounded = exact.astype(np.float32)
    moved = np.nextafter(rounded, direction * np.float32(np.inf))
    return np.where((rounded - exact) * direction < 0, moved, rounded).astype(np.float64)


def step_limits(spec: Spec) -> Floats:
    """The spec's `step_range`, with room for the rounding of a timer or of time stamps."""
    assert spec.step_range is not None
    return np.array(_in_float32(np.multiply([spec.step_range], [0.999, 1.001]), outwards=True)[0])


def presence(spec: Spec, inputs: Floats) -> Bools:
    """Whether each sensor has a value, (rows, sensors), from the flags that follow the values."""
    present = np.ones((len(inputs), len(spec.sensors)), dtype=bool)
    present[:, [sensor.intermittent for sensor in spec.sensors.values()]] = inputs[:, len(spec.value_columns) :] > 0.5
    return present


@dataclass(frozen=True)
class Screened:
    """`faults` has the status bits of each row's own values. `held` is the guards' state after each run."""

    readings: Readings
    faults: Ints
    lost: Bools
    held: Floats


def screen(spec: Spec, envelope: Envelope, inputs: Floats, edges: Ints, held: Floats | None = None) -> Screened:
    values, present = np.array(inputs[:, : len(spec.sensors)], dtype=np.float64, order="C"), presence(spec, inputs)
    held = np.zeros((len(edges) - 1, len(spec.sensors))) if held is None else held
    last, usable = held + envelope.fallback, present.copy()
    faults, lost = np.zeros(len(values), dtype=np.uint8), np.zeros(len(values), dtype=bool)
    _screen(values, usable, edges, envelope.sensors, envelope.plausible(spec), last, faults, lost)
    if spec.step_range:
        step, (shortest, longest) = np.asarray(inputs[:, len(spec.sensors)], dtype=np.float64), step_limits(spec)
        outside = ~((shortest <= step) & (step <= longest))
        faults[outside] |= np.where(np.isfinite(step[outside]), OUTSIDE_ENVELOPE, NOT_FINITE).astype(np.uint8)
        lost |= ~((step >= 0) & (step <= longest))
        step = np.where(np.isfinite(step) & (step >= 0), np.fmin(step, longest), spec.sample_time)
        values, usable = np.column_stack([values, step]), np.pad(usable, [(0, 0), (0, 1)], constant_values=True)
    return Screened(Readings(values, usable, edges), faults, lost, last - envelope.fallback)


@compiled
def _screen(
    values: Floats,
    usable: Bools,
    edges: Ints,
    inside: Floats,
    plausible: Floats,
    last: Floats,
    faults: Ints,
    lost: Bools,
) -> None:
    for run in range(len(edges) - 1):
        for row in range(edges[run], edges[run + 1]):
            for sensor in range(values.shape[1]):
                value = values[row, sensor]
                if usable[row, sensor]:
                    if not inside[sensor, 0] <= value <= inside[sensor, 1]:
                        faults[row] |= OUTSIDE_ENVELOPE if abs(value) < np.inf else NOT_FINITE
                    if plausible[sensor, 0] <= value <= plausible[sensor, 1]:
                        last[run, sensor] = value
                    else:
                        usable[row, sensor], lost[row] = False, True
                values[row, sensor] = last[run, sensor]


def status_of(core: Core, screened: Screened, result: CoreRun, counters: Floats) -> Ints:
    """The status of each row. Advances `counters`, (runs, 2): the samples settled, and those left of an alarm."""
    status, never = screened.faults.copy(), np.zeros(len(screened.faults), dtype=bool)
    restarted = never if result.restarted is None else np.ascontiguousarray(result.restarted)
    _count(status, screened.lost, restarted, screened.readings.edges, core.warm_up, core.setback, counters)
    return status if result.unsettled is None else status | result.unsettled


@compiled
def _count(
    status: Ints, lost: Bools, restarted: Bools, edges: Ints, warm_up: int, setback: int, counters: Floats
) -> None:
    for run in range(len(edges) - 1):
        settled, alarm = counters[run, 0], counters[run, 1]
        for row in range(edges[run], edges[run + 1]):
            outside = status[row] & OUTSIDE_ENVELOPE
            if restarted[row]:
                settled = 0.0
            if settled < warm_up:
                status[row] |= WARMING_UP
            if alarm > 0:
                status[row] |= OUTSIDE_ENVELOPE
                alarm -= 1
            if outside:
                alarm = setback
            if lost[row]:
                settled = settled - setback if settled > setback else 0.0
            elif settled < warm_up:
                settled += 1
        counters[run, 0], counters[run, 1] = settled, alarm


def bounded(spec: Spec, envelope: Envelope, estimates: Floats) -> Floats:
    estimates = np.array(estimates, dtype=np.float64)
    for column, wrap in enumerate(spec.target_wraps):
        if wrap:
            estimates[:, column] = wrapped(estimates[:, column], *wrap)
    # fmax, unlike clip, turns NaN into the bound.
    np.fmin(np.fmax(estimates, envelope.targets[:, 0], out=estimates), envelope.targets[:, 1], out=estimates)
    return estimates


def at_default_bounds(core: Core, envelope: Envelope, estimates: Floats) -> Bools:
    """The rows in which an estimate has reached a bound that the spec did not give, or is not a number."""
    columns = [not (target.bounds or target.wrap) for target in core.spec.target_columns.values()]
    low, high = envelope.targets[columns].T
    margin, watched = core.bound_margin * (high - low), estimates[:, columns]
    return np.asarray(~((low + margin < watched) & (watched < high - margin)).all(axis=1))
