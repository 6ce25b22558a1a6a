"""All the expressions of a spec, parsed and checked against what each may depend on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import sympy

from estigen.codegen.functions import Group
from estigen.spec import limits, rotations
from estigen.spec.elements import ElementText, element_names, first_elements, whole_name
from estigen.spec.expressions import TIME
from estigen.spec.faults import SpecError
from estigen.spec.field_formulas import FieldFormulas, field_formulas, profile_means, target_shape
from estigen.spec.keys import Sensor, SpecKeys
from estigen.spec.plant_keys import PlantState
from estigen.spec.scope import Scope, draw_symbol, in_order, sensor_symbol


@dataclass(frozen=True)
class SensorFormulas:
    """`delay` is in seconds, without the sample that `previous` adds. `longest_delay` bounds it."""

    measures: sympy.Expr
    delay: sympy.Expr
    longest_delay: float
    valid_when: sympy.Basic


@dataclass(frozen=True)
class Formulas:
    """`inputs` has the signals and control laws. `conditions` has each requirement's `when`, by its text.

    `loop` is the inputs and sensors that must be worked out sample by sample, in order, as symbols.
    `profiles` has the expressions in the initial profiles of fields and in the profiles of inputs.
    `updates` has the `next` of each discrete state, and `rates` its mean rate. `sensor_noise` and `process_noise` have
    the levels that are expressions. A rotation has its `angular_velocities`, and its four elements their `rates`.
    `targets` and `target_shapes` have each element of a vector on its own.
    """

    rates: Mapping[str, sympy.Expr]
    updates: Mapping[str, sympy.Expr]
    angular_velocities: Mapping[str, tuple[sympy.Expr, ...]]
    pseudo_sensors: Mapping[str, sympy.Expr]
    sensor_noise: Mapping[str, sympy.Expr]
    process_noise: Mapping[str, sympy.Expr]
    inputs: Mapping[str, sympy.Expr]
    sensors: Mapping[str, SensorFormulas]
    targets: Mapping[str, sympy.Expr]
    conditions: Mapping[str, sympy.Basic]
    stop_when: sympy.Basic
    input_order: tuple[str, ...]
    loop: tuple[sympy.Symbol, ...]
    fields: Mapping[str, FieldFormulas]
    profiles: Mapping[str, sympy.Expr]
    target_shapes: Mapping[str, tuple[int, ...]]


def parsed_formulas(spec: SpecKeys, scope: Scope) -> Formulas:
    inputs = {name: _input(spec, scope, name) for name, entry in spec.inputs.items() if entry.formula is not None}
    sensors = {name: _sensor(spec, scope, name, sensor) for name, sensor in spec.sensors.items()}
    targets = {
        name: scope.profile(target.equals, f"targets.{name}.equals") for name, target in spec.target_elements.items()
    }
    # On logs a requirement may speak of a sensor or a target, unless a channel has that name.
    known = {} if spec.from_logs else {**{name: sensor.measures for name, sensor in sensors.items()}, **targets}
    conditions = {
        requirement.when: scope.condition(requirement.when, f"targets.{name}.require[{index}].when", known)
        for name, target in spec.targets.items()
        for index, requirement in enumerate(target.require)
        if requirement.when is not None
    }
    stop_when = spec.scenarios.stop_when if spec.scenarios else None
    sensor_noise = _noise_levels(scope, "sensors", spec.sensors | spec.pseudo_sensors, "noise_std")
    order, loop = _sample_order(spec, scope, inputs, sensors, sensor_noise)
    motions = {
        name: scope.number(state.formula, f"states.{name}.{state.given('rate', 'next')[0]}")
        for name, state in spec.states.items()
        if not state.rotation
    }
    velocities = {
        name: tuple(scope.number(text, f"states.{name}.rate") for text in velocity_texts(state))
        for name, state in first_elements(spec.states).items()
        if state.rotation
    }
    for name, velocity in velocities.items():
        motions |= quaternion_rates(name, velocity)
        if isinstance(level := first_elements(spec.states)[name].process_noise, str):
            scope.number(str(level), f"states.{name}.process_noise")  # One level serves all axes.
    motions = {name: motions[name] for name in spec.states}
    updates = {name: motions[name] for name, state in spec.states.items() if state.next is not None}
    return Formulas(
        rates=motions | {name: mean_rate(name, value, spec.sample_time) for name, value in updates.items()},
        updates=updates,
        angular_velocities=velocities,
        pseudo_sensors={
            name: _timeless(scope, sensor.measures, f"sensors.{name}.measures")
            for name, sensor in spec.pseudo_sensors.items()
        },
        sensor_noise=sensor_noise,
        process_noise=_noise_levels(scope, "states", spec.states, "process_noise"),
        inputs=inputs,
        sensors=sensors,
        targets=targets,
        conditions=conditions,
        stop_when=sympy.false if stop_when is None else scope.condition(stop_when, "scenarios.stop_when"),
        input_order=order,
        loop=loop,
        fields=field_formulas(spec, scope),
        profiles=profile_means(spec, scope),
        target_shapes={
            name: target_shape(spec, scope.space, whole_name(name), target) for name, target in targets.items()
        },
    )


def mean_rate(state: str, following: sympy.Expr, sample_time: float) -> sympy.Expr:
    """Of a discrete state over one sample. It has the same steady states, and stands in over long times."""
    return Group(Group(following) - sympy.Symbol(state)) / sample_time


def velocity_texts(rotation: PlantState) -> list[ElementText]:
    return [ElementText.of(rotation.formula, axis, 3) for axis in range(3)]


def quaternion_rates(name: str, velocity: Sequence[sympy.Expr]) -> dict[str, sympy.Expr]:
    elements = element_names(name, (rotations.SIZE,))
    doubled = rotations.product(list(map(sympy.Symbol, elements)), [0, *map(Group, velocity)])
    return {element: Group(rate) / 2 for element, rate in zip(elements, doubled, strict=True)}


def _noise_levels(scope: Scope, table: str, entries: Mapping[str, object], key: str) -> dict[str, sympy.Expr]:
    levels = {name: getattr(entry, key) for name, entry in entries.items()}
    return {n: _timeless(scope, text, f"{table}.{n}.{key}") for n, text in levels.items() if isinstance(text, str)}


def _timeless(scope: Scope, text: str, key: str) -> sympy.Expr:
    expression = scope.number(text, key)
    if TIME in expression.free_symbols:
        raise SpecError(key, "the generated code has no clock. Move this function of t to an input, and measure that")
    return expression


def names_of(*expressions: sympy.Basic) -> set[str]:
    return {symbol.name for expression in expressions for symbol in expression.free_symbols}


def _needed(scope: Scope, *expressions: sympy.Basic) -> set[str]:
    """`names_of`, with a derivative counted as its field."""
    fields = {symbol.name: derivative.field for symbol, derivative in scope.space.derivatives.items()}
    return {fields.get(name, name) for name in names_of(*expressions)}


def _input(spec: SpecKeys, scope: Scope, name: str) -> sympy.Expr:
    entry = spec.inputs[name]
    local = {draw: draw_symbol(name, draw) for draw in entry.draw}
    if entry.control is not None:
        readings = {sensor: sensor_symbol(sensor) for sensor in spec.sensors}
        return scope.number(entry.control, f"inputs.{name}.control", readings | local)
    key = f"inputs.{name}.signal"
    signal = (scope.profile if name in scope.space.input_fields else scope.number)(entry.signal or "", key, local)
    if states := sorted(_needed(scope, signal) & {*spec.states, *spec.fields}):
        raise SpecError(key, f"a signal cannot depend on the state {states[0]!r}. For a feedback law, use control")
    return signal


def _sensor(spec: SpecKeys, scope: Scope, name: str, sensor: Sensor) -> SensorFormulas:
    key = f"sensors.{name}"
    delay = scope.number(sensor.delay, f"{key}.delay")
    if not delay.is_Number and sensor.max_delay is None:
        raise SpecError(f"{key}.delay", "a delay that varies needs a limit. Add max_delay, in seconds")
    longest = float(delay) if delay.is_Number else sensor.max_delay or 0.0
    if longest < 0 or longest > (sensor.max_delay or longest):
        raise SpecError(f"{key}.delay", f"{longest:g} s is negative or above max_delay. Give the delay in seconds")
    if longest > limits.DELAY_SAMPLES * spec.sample_time:
        raise SpecError(
            f"{key}.delay",
            f"{longest:g} s is past the limit of {limits.DELAY_SAMPLES:,} samples. Check its unit",
        )
    valid_when = sympy.true if sensor.valid_when is None else scope.condition(sensor.valid_when, f"{key}.valid_when")
    return SensorFormulas(scope.number(sensor.measures, f"{key}.measures"), delay, longest, valid_when)


def _sample_order(
    spec: SpecKeys,
    scope: Scope,
    inputs: Mapping[str, sympy.Expr],
    sensors: Mapping[str, SensorFormulas],
    noises: Mapping[str, sympy.Expr],
) -> tuple[tuple[str, ...], tuple[sympy.Symbol, ...]]:
    """The order of the open-loop inputs, and of everything that a control law needs within one sample."""
    needs: dict[str, Collection[str]] = {name: _needed(scope, inputs.get(name, TIME)) for name in spec.inputs}
    for name, sensor in sensors.items():
        is_past = spec.sensors[name].previous or (sensor.delay.is_Number and sensor.delay > 0)
        now = _needed(
            scope, sensor.valid_when, sensor.delay, noises.get(name, TIME), *([] if is_past else [sensor.measures])
        )
        needs[sensor_symbol(name).name] = () if spec.sensors[name].previous else now
    order = in_order(
        needs,
        "inputs",
        "an algebraic loop, {}: each needs the next within the same sample. "
        "Break it with a state, or with previous = true or a delay on a sensor",
    )
    read = names_of(*inputs.values())
    closed: list[str] = []
    for name in order:
        if name not in spec.inputs:
            if name in read:
                closed.append(name)
        elif spec.inputs[name].control is not None or not set(closed).isdisjoint(needs[name]):
            closed.append(name)
    opened = tuple(name for name in order if name in spec.inputs and name not in closed)
    return opened, tuple(map(sympy.Symbol, closed))
