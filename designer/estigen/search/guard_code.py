"""The guards as parts of a program."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate

from estigen.arrays import Floats
from estigen.codegen.builder import Builder
from estigen.codegen.program import NOT_FINITE, OUTSIDE_ENVELOPE, WARMING_UP, Program
from estigen.codegen.terms import Scalar, Term, any_of, clamp, fails, finite, floor, least, select
from estigen.search.core import Core, CoreValues
from estigen.search.guards import Envelope, step_limits
from estigen.spec.elements import first_elements
from estigen.spec.keys import STEP_PORT
from estigen.spec.schema import Spec


@dataclass(frozen=True)
class Checked:
    """Each sensor's held value and whether it is usable, and whether any is outside its envelope or lost."""

    values: list[Scalar]
    usable: list[Scalar]
    outside: Scalar
    lost: Scalar


def check_sensors(b: Builder, spec: Spec, envelope: Envelope) -> Checked:
    """Declares the inputs."""
    sensors = first_elements(spec.sensors)
    columns = dict(zip(sensors, accumulate((each.size or 1 for each in sensors.values()), initial=0), strict=False))
    ranges = {name: tuple(envelope.sensors[column].tolist()) for name, column in columns.items()}
    given = {
        name: b.input(name, s.size, unit=s.unit, description=s.description, range=ranges[name], wraps=bool(s.wrap))
        for name, s in sensors.items()
    }
    step = _step_port(b, spec) if spec.step_range else None
    flags = {
        name: b.input(f"{name}_valid", sensor.size, description=f"Whether {name} has a fresh value", flag=True)
        for name, sensor in sensors.items()
        if sensor.intermittent
    }
    values, usables, outside, lost, not_finite = (list[Scalar]() for _ in range(5))
    with b.function("check_sensors", "Check each sensor against its limits, and hold its last usable value."):
        for name, value in given.items():
            b.section(name)
            present, column, unit, size = flags.get(name, True), columns[name], sensors[name].unit, sensors[name].size
            with b.instances(size) if size else nullcontext():
                is_finite = b.let(f"{name}_finite", finite(value))
                low, high = _limits(b, f"{name}_envelope", envelope.sensors[column], unit, f"The envelope of {name}")
                inside = b.let(f"{name}_inside", (value >= low) & (value <= high))
                low, high = _limits(
                    b, f"{name}_plausible", envelope.plausible(spec)[column], unit, f"Beyond these, {name} is lost"
                )
                usable = b.let(f"{name}_usable", present & (value >= low) & (value <= high))
                start = b.tuned(
                    f"{name}_fallback", float(envelope.fallback[column]), f"{name}, until it has had a value", unit=unit
                )
                less = ", less its fallback" * bool(envelope.fallback[column])
                last = b.state(f"{name}_last", size, description=f"The last usable {name}{less}")
                held = b.let(f"{name}_held", select(usable, value, last + start))
                b.update(last, held - start)
                faults = present & fails(is_finite), present & is_finite & fails(inside), present & fails(usable)
            values += b.elements(held)
            usables += b.elements(usable)
            for found, fault in zip((not_finite, outside, lost), faults, strict=True):
                found.append(b.anywhere(fault))
        if step is not None:
            for found, part in zip(
                (values, usables, not_finite, outside, lost), _checked_step(b, spec, step), strict=True
            ):
                found.append(part)
        b.section("Any sensor")
        b.status(NOT_FINITE, "NOT_FINITE", b.let("not_finite", any_of(not_finite)), "A sensor value was not finite")
        return Checked(values, usables, b.let("outside", any_of(outside)), b.let("lost", any_of(lost)))


def _step_port(b: Builder, spec: Spec) -> Term:
    return b.input(
        STEP_PORT, unit="s", description="Seconds since the last call", range=tuple(step_limits(spec).tolist())
    )


def _checked_step(b: Builder, spec: Spec, step: Term) -> list[Scalar]:
    """Its value, that this is usable, and whether the given one is not finite, outside its range, or replaced."""
    b.section("A step is cut to the longest, and one that is no time at all counts as the usual one")
    shortest, longest = _limits(b, "dt_range", step_limits(spec), "s", "The shortest and the longest step")
    usual = b.tuned("dt_fallback", spec.sample_time, "In place of a step that is negative or not finite", unit="s")
    is_finite = b.let("dt_finite", finite(step))
    is_time = b.let("dt_is_time", is_finite & (step >= 0))
    held = b.let("dt_held", select(is_time, least(step, longest), usual))
    inside = b.let("dt_inside", (step >= shortest) & (step <= longest))
    return [held, True, fails(is_finite), is_finite & fails(inside), fails(is_time & (step <= longest))]


def _limits(b: Builder, name: str, ends: Floats, unit: str, description: str) -> list[Scalar]:
    """The low and the high end as a named constant, so that they can be calibrated."""
    return b.elements(b.constant(name, ends, unit=unit, description=description))


def count_samples(b: Builder, core: Core, checked: Checked, result: CoreValues) -> None:
    count = b.counter("settled", description="Samples of warm-up done")
    alarm = b.counter("alarm", description="Samples for which an excursion still affects the estimate")
    warm_up = b.constant("warm_up", core.warm_up, kind="int", description="Samples until the estimate is valid")
    recovery = b.constant(
        "recovery", core.setback, kind="int", description="Samples for which a lost or outlying value is felt"
    )
    with b.function("count_samples", "Count the samples since a start, a lost value or an excursion."):
        settled = b.let("settled_now", select(result.restarted, 0, count))
        warming, alarmed = b.let("warming", settled < warm_up), b.let("alarmed", alarm > 0)
        # Each is limited before it is moved, so that no count can overflow.
        set_back = select(settled > recovery, settled, recovery) - recovery if core.setback < core.warm_up else 0
        b.update(count, select(checked.lost, set_back, least(settled, warm_up - 1) + 1))
        b.update(alarm, select(checked.outside, recovery, select(alarm > 1, alarm, 1) - 1))
    b.status(WARMING_UP, "WARMING_UP", warming | result.unsettled, "The estimate cannot be trusted yet")
    outside = checked.outside | alarmed | result.saturated
    b.status(OUTSIDE_ENVELOPE, "OUTSIDE_ENVELOPE", outside, "A sensor or an estimate left the design envelope")


def bound_estimates(b: Builder, core: Core, envelope: Envelope, estimates: Sequence[Scalar]) -> None:
    """Declares the outputs."""
    spec, held = core.spec, []
    with b.function("bound_estimates", "Keep each estimate within its bounds."):
        for (name, target), span in zip(spec.targets.items(), spec.target_spans.values(), strict=True):
            ends, is_field = envelope.targets[span.start], bool(spec.target_shapes[name])
            low, high = _limits(b, f"{name}_bounds", ends, target.unit, f"The bounds of {name}")
            margin, count = core.bound_margin * float(ends[1] - ends[0]), span.stop - span.start
            # A short field goes point by point, with a number for its flag. That takes a compiler the fewest registers.
            is_long, results, marker = count > Program.unroll, [], 0.0
            for estimate in [b.value(list(estimates[span]))] if is_long else estimates[span]:
                with b.instances(count) if is_long else nullcontext():
                    estimate = wrap_angle(b, name, estimate, target.wrap) if target.wrap else estimate
                    above, below = low + margin < estimate, estimate < high - margin
                    if is_long or count == 1:
                        beyond = fails(above & below)
                    else:
                        marker = b.let(f"{name}_beyond", select(above, select(below, marker, 1.0), 1.0))
                        beyond = marker > 0
                    results.append(b.let(name, clamp(estimate, low, high)))
            details = {"unit": target.unit, "description": target.description, "wraps": bool(target.wrap)}
            b.output(name, results if is_field else results[0], range=tuple(ends.tolist()), **details)
            if not (target.bounds or target.wrap):
                held.append(b.let(f"{name}_at_bound", b.anywhere(beyond)))
    b.status(OUTSIDE_ENVELOPE, "OUTSIDE_ENVELOPE", any_of(held))


def wrap_angle(b: Builder, name: str, value: Scalar, wrap: tuple[float, float]) -> Scalar:
    low, turn = wrap[0], wrap[1] - wrap[0]
    angle = b.let(f"{name}_unwrapped", value)
    return angle - turn * floor(b.let(f"{name}_turns", (angle - low) * (1 / turn)))
