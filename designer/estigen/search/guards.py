"""The guards around every estimator: lost samples, the envelope, warm-up and bounded output.

Each is here twice on purpose: as the float64 reference, and as stages of the program that is checked against it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import sympy

from estigen.arrays import Bools, Floats, Ints, compiled
from estigen.codegen.builder import Builder
from estigen.codegen.functions import Clamp, Concat, Fails, Finite, Pick, Select, Slice
from estigen.data.recordings import Recordings, wrapped
from estigen.errors import NoResultError
from estigen.search.core import Core, CoreRun, CoreValues, Readings, Stored, StoredFloats
from estigen.spec.schema import Spec

WARMING_UP, OUTSIDE_ENVELOPE, NOT_FINITE = 1, 2, 4
COUNTERS = 2
"""The guards' state is the last usable value of each sensor, the core's state, and then these counters."""

_MARGIN = 0.05
_IMPLAUSIBLE = 10
"""A value this many spans beyond the envelope says nothing of the plant, and counts as lost."""


class Envelope(Stored):
    """The range of each sensor and the bounds of each target, as rows of (low, high) that float32 holds exactly."""

    sensors: StoredFloats
    targets: StoredFloats

    @classmethod
    def of(cls, spec: Spec, training: Recordings) -> Self:
        present = presence(spec, training.sensors)
        sensors = [
            sensor.wrap or _widened(training.sensors[present[:, column], column], _MARGIN, f"sensor {name}")
            for column, (name, sensor) in enumerate(spec.sensors.items())
        ]
        targets = []
        for (name, target), span in zip(spec.targets.items(), spec.target_spans.values(), strict=True):
            ends = target.wrap or target.bounds or _widened(training.targets[:, span], 0.5, f"target {name}")
            targets += [ends] * (span.stop - span.start)
        return cls(sensors=_in_float32(sensors, outwards=True), targets=_in_float32(targets, outwards=False))

    @property
    def plausible(self) -> Floats:
        return _in_float32(self.sensors + np.diff(self.sensors) * [-_IMPLAUSIBLE, _IMPLAUSIBLE], outwards=True)

    @property
    def fallback(self) -> Floats:
        """What stands in for a sensor that has had no usable value yet."""
        low, high = self.sensors.T
        return np.where((low <= 0) & (high >= 0), 0.0, np.float32((low + high) / 2))


def _widened(values: Floats, share: float, name: str) -> tuple[float, float]:
    if not np.isfinite(values).any():
        raise NoResultError(f"The {name} has no value anywhere in the training data. Check when it is valid.")
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    span = max(high - low, 1e-5 * abs(high)) or 1.0
    return low - share * span, high + share * span


def _in_float32(ranges: Sequence[tuple[float, float]] | Floats, outwards: bool) -> Floats:
    exact = np.clip(ranges, -1e37, 1e37)
    direction = np.array([-1, 1] if outwards else [1, -1], dtype=np.float32)
    rounded = exact.astype(np.float32)
    moved = np.nextafter(rounded, direction * np.float32(np.inf))
    return np.where((rounded - exact) * direction < 0, moved, rounded).astype(np.float64)


def presence(spec: Spec, inputs: Floats) -> Bools:
    """Whether each sensor has a value, (rows, sensors), from the flags that follow the values."""
    present = np.ones((len(inputs), len(spec.sensors)), dtype=bool)
    present[:, [sensor.intermittent for sensor in spec.sensors.values()]] = inputs[:, len(spec.sensors) :] > 0.5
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
    _screen(values, usable, edges, envelope.sensors, envelope.plausible, last, faults, lost)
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
    return np.fmin(np.fmax(estimates, envelope.targets[:, 0], out=estimates), envelope.targets[:, 1], out=estimates)


def at_default_bounds(core: Core, envelope: Envelope, estimates: Floats) -> Bools:
    """The rows in which an estimate has reached a bound that the spec did not give, or is not a number."""
    columns = [not (target.bounds or target.wrap) for target in core.spec.target_columns.values()]
    low, high = envelope.targets[columns].T
    margin, watched = core.bound_margin * (high - low), estimates[:, columns]
    return np.asarray(~((low + margin < watched) & (watched < high - margin)).all(axis=1))


@dataclass(frozen=True)
class ScreenedValues:
    values: list[sympy.Expr]
    usable: list[sympy.Basic]
    outside: sympy.Basic
    lost: sympy.Basic


def lower_screen(b: Builder, spec: Spec, envelope: Envelope) -> ScreenedValues:
    """Declares the inputs, and lowers `screen`."""
    given = [
        b.input(name, unit=sensor.unit, description=sensor.description, range=tuple(ends), wraps=bool(sensor.wrap))
        for (name, sensor), ends in zip(spec.sensors.items(), envelope.sensors.tolist(), strict=True)
    ]
    flags = {name: b.flag(f"{name}_valid", f"Whether {name} has a fresh value") for name in spec.flagged}
    values, usables, outside, lost = [], [], [], []
    for column, (name, value) in enumerate(zip(spec.sensors, given, strict=True)):
        b.section(f"Check {name}, and hold its last usable value")
        present, fallback = flags.get(name, sympy.true), float(envelope.fallback[column])
        finite = b.let(f"{name}_finite", Finite(value))
        unit = spec.sensors[name].unit
        limits = _limits(b, f"{name}_envelope", envelope.sensors[column], unit, f"The envelope of {name}")
        inside = b.let(f"{name}_inside", _between(value, limits))
        limits = _limits(b, f"{name}_plausible", envelope.plausible[column], unit, f"Beyond these, {name} is lost")
        usable = b.let(f"{name}_usable", present & _between(value, limits))
        last = b.state(
            f"{name}_last", description=f"The last usable {name}" + (f", less {fallback:g}" if fallback else "")
        )
        values.append(b.let(f"{name}_held", Select(usable, value, last + fallback if fallback else last)))
        b.update(last, values[-1] - fallback if fallback else values[-1])
        b.status(NOT_FINITE, "NOT_FINITE", present & Fails(finite), "A sensor value was not finite")
        usables.append(usable)
        outside.append(present & finite & Fails(inside))
        lost.append(present & Fails(usable))
    return ScreenedValues(values, usables, b.let("outside", sympy.Or(*outside)), b.let("lost", sympy.Or(*lost)))


def _limits(b: Builder, name: str, ends: Floats, unit: str, description: str) -> list[sympy.Expr]:
    """The low and the high end as a named constant, so that they can be calibrated."""
    return b.elements(b.constant(name, ends, unit=unit, description=description))


def _between(value: sympy.Expr, ends: Sequence[sympy.Expr]) -> sympy.Basic:
    return sympy.And(value >= ends[0], value <= ends[1])


def lower_status(b: Builder, core: Core, screened: ScreenedValues, result: CoreValues) -> None:
    b.section("Count the samples since a reset, a lost sample or an excursion")
    count = b.state("settled", description="Samples of warm-up done")
    alarm = b.state("alarm", description="Samples for which an excursion still affects the estimate")
    settled = count if result.restarted is sympy.false else b.let("settled_now", Select(result.restarted, 0, count))
    warming, alarmed = b.let("warming", settled < core.warm_up), b.let("alarmed", alarm > 0)
    set_back = Select(settled > core.setback, settled - core.setback, 0) if core.setback < core.warm_up else 0
    b.update(count, Select(screened.lost, set_back, Select(warming, settled + 1, settled)))
    b.update(alarm, Select(screened.outside, core.setback, Select(alarmed, alarm - 1, alarm)))
    b.status(WARMING_UP, "WARMING_UP", warming | result.unsettled, "The estimate cannot be trusted yet")
    outside = screened.outside | alarmed | result.saturated
    b.status(OUTSIDE_ENVELOPE, "OUTSIDE_ENVELOPE", outside, "A sensor or an estimate left the design envelope")


def lower_outputs(b: Builder, core: Core, envelope: Envelope, estimates: Sequence[sympy.Expr]) -> None:
    spec = core.spec
    b.section("Keep each estimate within its bounds")
    for (name, target), span in zip(spec.targets.items(), spec.target_spans.values(), strict=True):
        ends = envelope.targets[span.start].tolist()
        estimate = _vector(b, estimates[span]) if spec.target_shapes[name] else estimates[span.start]
        if target.wrap:
            estimate = lower_wrap(b, name, estimate, target.wrap)
        details = {"unit": target.unit, "description": target.description, "wraps": bool(target.wrap)}
        bounds = _limits(b, f"{name}_bounds", envelope.targets[span.start], target.unit, f"The bounds of {name}")
        b.output(name, Clamp(estimate, *bounds), range=tuple(ends), **details)
        if not (target.bounds or target.wrap):
            margin = core.bound_margin * (ends[1] - ends[0])
            low, high = (bounds[0] + margin, bounds[1] - margin) if margin else bounds
            inside = sympy.And(sympy.Lt(low, estimate, evaluate=False), sympy.Lt(estimate, high, evaluate=False))
            b.status(OUTSIDE_ENVELOPE, "OUTSIDE_ENVELOPE", Fails(inside))


def lower_wrap(b: Builder, name: str, value: sympy.Expr, wrap: tuple[float, float]) -> sympy.Expr:
    low, turn = wrap[0], wrap[1] - wrap[0]
    angle = b.let(f"{name}_unwrapped", value)
    return angle - turn * sympy.floor(b.let(f"{name}_turns", (angle - low) / turn))


def _vector(b: Builder, elements: Sequence[sympy.Expr]) -> sympy.Expr:
    """The elements as one vector. Where they are a run of an existing one, it is used as it is, in a loop."""
    if isinstance(elements[0], Pick) and elements[0].args[1].is_Integer:
        source, first = elements[0].args
        if list(elements) == b.elements(source)[first : first + len(elements)]:
            return source if len(elements) == b.size(source) else Slice(source, first, first + len(elements))
    return Concat(*elements)
