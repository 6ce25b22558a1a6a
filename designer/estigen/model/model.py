"""The symbolic model of a plant, which the simulator, the Kalman filter and the exported model share."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import sympy

from estigen.codegen.functions import Select
from estigen.model.forcing import Forcing
from estigen.model.written import Written
from estigen.spec.elements import wholes
from estigen.spec.excitations import Input
from estigen.spec.expressions import TIME
from estigen.spec.faults import SpecError
from estigen.spec.field_formulas import FieldFormulas
from estigen.spec.formulas import SensorFormulas
from estigen.spec.keys import STEP_PORT, Sensor
from estigen.spec.plant_keys import Correlation, Parameter, PlantState, Table
from estigen.spec.schema import Spec
from estigen.spec.space import Space


@dataclass(frozen=True)
class Rotation:
    """The states that are its quaternion, their `rows` among all states, and its angular velocity in body axes."""

    elements: tuple[sympy.Symbol, ...]
    rows: slice
    velocity: tuple[sympy.Expr, ...]


@dataclass(frozen=True, eq=False)
class Model:
    """Rates and outputs over the symbols of states, inputs, parameters and tables, with all that is known of each.

    `states` has the spec's, then two for each periodic forcing. `parameters` has the uncertain and the tunable ones.
    `states`, `rates` and `inputs` are the lumped ones. `Lines` puts the `fields` and input fields on a grid in `space`.
    `instruments` say how each sensor reads. A lumped model also has its equations as they were `written`.

    `updates` has the next value of each discrete state. Its entry of `rates` is its mean rate over a sample, and that
    of `flow` is zero. `pseudo_sensors` are no ports, and not among the `sensors`; `assumed` has what each measures.
    `sensor_noise` and `process_noise` have the levels that are expressions.
    """

    sample_time: float
    step_range: tuple[float, float] | None
    states: Mapping[sympy.Symbol, PlantState]
    rates: tuple[sympy.Expr, ...]
    inputs: Mapping[sympy.Symbol, Input]
    parameters: Mapping[sympy.Symbol, Parameter]
    correlations: tuple[Correlation, ...]
    sensors: Mapping[str, SensorFormulas]
    instruments: Mapping[str, Sensor]
    targets: Mapping[str, sympy.Expr]
    tables: Mapping[str, Table]
    written: Written
    space: Space
    fields: Mapping[str, FieldFormulas]
    updates: Mapping[sympy.Symbol, sympy.Expr]
    rotations: Mapping[str, Rotation]
    pseudo_sensors: Mapping[str, Sensor]
    assumed: Mapping[str, sympy.Expr]
    sensor_noise: Mapping[str, sympy.Expr]
    process_noise: Mapping[sympy.Symbol, sympy.Expr]

    @property
    def flow(self) -> tuple[sympy.Expr, ...]:
        """The rates between two samples, where discrete states are held."""
        return tuple(
            sympy.S.Zero if x in self.updates else rate for x, rate in zip(self.states, self.rates, strict=True)
        )

    @property
    def value_columns(self) -> list[str]:
        """What a core is given: the sensors, and the step if it varies."""
        return [*self.sensors, STEP_PORT] if self.step_range else list(self.sensors)

    def instrument(self, name: str) -> Sensor:
        """Of a sensor or a pseudo-measurement."""
        return self.instruments.get(name) or self.pseudo_sensors[name]

    @cached_property
    def relevant(self) -> frozenset[sympy.Symbol]:
        """The symbols that reach a sensor or a target."""
        outputs = [*(part for s in self.sensors.values() for part in (s.measures, s.delay)), *self.targets.values()]
        outputs += [*self.assumed.values(), *self.sensor_noise.values()]
        rates = dict(zip(self.states, self.rates, strict=True))
        found: set[sympy.Symbol] = set()
        while new := {symbol for expression in outputs for symbol in expression.free_symbols} - found:
            found |= new
            outputs = [table[symbol] for table in (rates, self.process_noise) for symbol in new if symbol in table]
            outputs += [x for each in self.rotations.values() if new & set(each.elements) for x in each.elements]
        return frozenset(found)

    @cached_property
    def direct_sensors(self) -> dict[sympy.Symbol, str]:
        """For each input that has one, a sensor that is always there, on time, and a straight line in it alone."""
        found: dict[sympy.Symbol, str] = {}
        for name, sensor in self.sensors.items():
            signals = sensor.measures.free_symbols - set(self.parameters)
            if len(signals) == 1 and not sensor.longest_delay and not self.instruments[name].intermittent:
                (symbol,) = signals
                gain = sensor.measures.diff(symbol)
                if symbol in self.inputs and gain != 0 and not gain.has(symbol) and not sensor.measures.has(Select):
                    found.setdefault(symbol, name)
        return found

    @cached_property
    def persisting(self) -> frozenset[str]:
        """The states and the uncertain parameters whose estimates survive key-off."""
        uncertain = (symbol for symbol, entry in self.parameters.items() if entry.persist and entry.deviation)
        return frozenset(s.name for s in (*uncertain, *(s for s, state in self.states.items() if state.persist)))

    def delay_samples(self, sensor: str) -> int:
        """The length of a shift register that spans the sensor's longest delay."""
        if sensor in self.pseudo_sensors:
            return 0
        return (
            math.ceil(self.sensors[sensor].longest_delay / self.sample_time - 1e-6) + self.instruments[sensor].previous
        )

    @property
    def has_jumps(self) -> bool:
        """Whether a rate is discontinuous in a state or in time, as with Coulomb friction."""
        moving = {TIME, *self.states}
        choices = {choice for rate in self.flow for choice in rate.atoms(Select)}
        return any(choice.args[0].free_symbols & moving and not _is_kink(choice) for choice in choices)


def model_of(spec: Spec) -> Model:
    formulas = spec.formulas
    parameters = {sympy.Symbol(name): each for name, each in spec.parameters.items() if each.deviation or each.tunable}
    outputs = [*(sensor.measures for sensor in formulas.sensors.values()), *formulas.targets.values()]
    spatial = [part for each in formulas.fields.values() for part in each.expressions]
    forcing = Forcing([*formulas.rates.values(), *spatial, *outputs], list(parameters))
    space = spec.scope.space
    return Model(
        sample_time=spec.sample_time,
        step_range=spec.step_range,
        states={sympy.Symbol(name): state for name, state in spec.states.items()} | forcing.states,
        rates=(*map(forcing.removed, formulas.rates.values()), *forcing.rates),
        inputs={sympy.Symbol(name): entry for name, entry in spec.inputs.items() if name not in space.input_fields},
        parameters=parameters,
        correlations=spec.correlations,
        instruments=spec.sensors,
        written=Written(spec, forcing),
        sensors={
            name: replace(sensor, measures=forcing.removed(sensor.measures))
            for name, sensor in formulas.sensors.items()
        },
        targets={name: forcing.removed(target) for name, target in formulas.targets.items()},
        tables=spec.tables,
        space=space,
        updates={sympy.Symbol(name): forcing.removed(value) for name, value in formulas.updates.items()},
        rotations={name: _rotation(spec, name, forcing) for name in formulas.angular_velocities},
        pseudo_sensors=spec.pseudo_sensors,
        assumed=formulas.pseudo_sensors,
        sensor_noise=formulas.sensor_noise,
        process_noise={sympy.Symbol(name): level for name, level in formulas.process_noise.items()},
        fields={name: each.rewritten(forcing.removed) for name, each in formulas.fields.items()},
    )


def _rotation(spec: Spec, name: str, forcing: Forcing) -> Rotation:
    elements = wholes(spec.states)[name]
    first = list(spec.states).index(elements[0])
    velocity = tuple(map(forcing.removed, spec.formulas.angular_velocities[name]))
    return Rotation(tuple(map(sympy.Symbol, elements)), slice(first, first + len(elements)), velocity)


def check_no_clock(model: Model) -> None:
    """The generated code has no clock, so time may enter the plant only as periodic forcing or through an input."""
    for key, expression in _keyed(model):
        if TIME in expression.free_symbols:
            raise SpecError(
                key,
                "the generated code has no clock, so t can only be used in sin or cos at a fixed frequency. "
                "Move this function of t to an input's signal, and measure that input with a sensor",
            )


def _keyed(model: Model) -> Iterator[tuple[str, sympy.Expr]]:
    yield from ((f"states.{state}.next", value) for state, value in model.updates.items())
    yield from ((f"states.{state}.rate", rate) for state, rate in zip(model.states, model.rates, strict=True))
    yield from ((f"fields.{name}", part) for name, each in model.fields.items() for part in each.expressions)
    yield from ((f"sensors.{name}.measures", sensor.measures) for name, sensor in model.sensors.items())
    yield from ((f"targets.{name}.equals", target) for name, target in model.targets.items())


def _is_kink(choice: Select) -> bool:
    """Whether both branches meet where the choice turns, as those of abs, min and max do."""
    condition, a, b = choice.args
    return bool(condition.is_Relational) and ({a, b} == set(condition.args) or {a, -a} == {b, condition.lhs} != {b})
