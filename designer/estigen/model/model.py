"""The symbolic model of a plant, which the simulator, the Kalman filter and the exported model share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import sympy

from estigen.codegen.functions import Group, Select
from estigen.spec.expressions import TIME
from estigen.spec.faults import SpecError
from estigen.spec.field_formulas import FieldFormulas
from estigen.spec.formulas import SensorFormulas, formulas_of
from estigen.spec.plant_keys import State, Table
from estigen.spec.schema import Spec
from estigen.spec.scope import scope_of


@dataclass(frozen=True)
class Model:
    """Rates and outputs over the symbols of states, inputs, parameters and tables.

    `states` has the spec's, then two for each periodic forcing. `parameters` has the uncertain and the tunable ones.
    `states`, `rates` and `inputs` are the lumped ones. `Lines` puts the `fields` and the input fields on their grid.
    """

    states: Mapping[sympy.Symbol, State]
    rates: tuple[sympy.Expr, ...]
    inputs: tuple[sympy.Symbol, ...]
    parameters: tuple[sympy.Symbol, ...]
    sensors: Mapping[str, SensorFormulas]
    targets: Mapping[str, sympy.Expr]
    tables: Mapping[str, Table]
    fields: Mapping[str, FieldFormulas] = field(default_factory=dict)

    @property
    def has_jumps(self) -> bool:
        """Whether a rate is discontinuous in a state or in time, as with Coulomb friction."""
        moving = {TIME, *self.states}
        choices = {choice for rate in self.rates for choice in rate.atoms(Select)}
        return any(choice.args[0].free_symbols & moving and not _is_kink(choice) for choice in choices)


@lru_cache(maxsize=8)
def model_of(spec: Spec) -> Model:
    formulas = formulas_of(spec)
    parameters = tuple(
        sympy.Symbol(name) for name, entry in spec.parameters.items() if entry.deviation or entry.tunable
    )
    outputs = [*(sensor.measures for sensor in formulas.sensors.values()), *formulas.targets.values()]
    spatial = [part for each in formulas.fields.values() for part in each.expressions]
    forcing = _Forcing([*formulas.rates.values(), *spatial, *outputs], parameters)
    return Model(
        states={sympy.Symbol(name): state for name, state in spec.states.items()} | forcing.states,
        rates=(*map(forcing.removed, formulas.rates.values()), *forcing.rates),
        inputs=tuple(sympy.Symbol(name) for name in spec.inputs if name not in scope_of(spec).space.input_fields),
        parameters=parameters,
        sensors={
            name: replace(sensor, measures=forcing.removed(sensor.measures))
            for name, sensor in formulas.sensors.items()
        },
        targets={name: forcing.removed(target) for name, target in formulas.targets.items()},
        tables=spec.tables,
        fields={name: each.rewritten(forcing.removed) for name, each in formulas.fields.items()},
    )


def check_no_clock(model: Model) -> None:
    """The generated code has no clock, so time may enter the plant only as periodic forcing or through an input."""
    for key, expression in _keyed(model):
        if TIME in expression.free_symbols:
            raise SpecError(
                key,
                "the generated code has no clock, so t can only be used in sin or cos at a fixed frequency. "
                "Move this function of t to an input's signal, and measure that input with a sensor",
            )


def jacobian(expressions: Sequence[sympy.Expr], symbols: Sequence[sympy.Symbol]) -> list[list[sympy.Expr]]:
    rows = []
    for expression in expressions:
        present = expression.free_symbols
        rows.append([expression.diff(symbol) if symbol in present else sympy.S.Zero for symbol in symbols])
    return rows


def _keyed(model: Model) -> Iterator[tuple[str, sympy.Expr]]:
    yield from ((f"states.{state}.rate", rate) for state, rate in zip(model.states, model.rates, strict=True))
    yield from ((f"fields.{name}", part) for name, each in model.fields.items() for part in each.expressions)
    yield from ((f"sensors.{name}.measures", sensor.measures) for name, sensor in model.sensors.items())
    yield from ((f"targets.{name}.equals", target) for name, target in model.targets.items())


def _is_kink(choice: Select) -> bool:
    """Whether both branches meet where the choice turns, as those of abs, min and max do."""
    condition, a, b = choice.args
    return bool(condition.is_Relational) and ({a, b} == set(condition.args) or {a, -a} == {b, condition.lhs} != {b})


class _Forcing:
    """Replaces `sin(w*t + phase)` and `cos(w*t + phase)` by an oscillator of two states for each `w`."""

    def __init__(self, expressions: Sequence[sympy.Expr], parameters: Sequence[sympy.Symbol]) -> None:
        self.states: dict[sympy.Symbol, State] = {}
        self.rates: list[sympy.Expr] = []
        self._oscillators: dict[sympy.Expr, tuple[sympy.Symbol, sympy.Symbol]] = {}
        self._replacements: dict[sympy.Expr, sympy.Expr] = {}
        waves = {wave for expression in expressions for wave in expression.atoms(sympy.sin, sympy.cos)}
        for wave in sorted((wave for wave in waves if TIME in wave.free_symbols), key=sympy.default_sort_key):
            angle = wave.args[0].replace(Group, lambda inner: inner)
            frequency = angle.diff(TIME)
            jumps = any(TIME in choice.free_symbols for choice in angle.atoms(Select))
            if not jumps and frequency.free_symbols <= set(parameters):
                cos, sin = self._oscillator(frequency)
                phase = angle.xreplace({TIME: sympy.S.Zero})
                along, across = (sin, cos) if isinstance(wave, sympy.sin) else (cos, -sin)
                self._replacements[wave] = along * sympy.cos(phase) + across * sympy.sin(phase)

    def removed(self, expression: sympy.Expr) -> sympy.Expr:
        return expression.xreplace(self._replacements)

    def _oscillator(self, frequency: sympy.Expr) -> tuple[sympy.Symbol, sympy.Symbol]:
        if frequency not in self._oscillators:
            number = len(self._oscillators) + 1
            cos, sin = self._oscillators[frequency] = (
                sympy.Symbol(f"forcing {number} cos"),
                sympy.Symbol(f"forcing {number} sin"),
            )
            for symbol, rate, start in ((cos, -frequency * sin, 1.0), (sin, frequency * cos, 0.0)):
                self.states[symbol] = State(rate=str(rate), initial=(start, start))
                self.rates.append(rate)
        return self._oscillators[frequency]
