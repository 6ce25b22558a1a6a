"""The plant as the filter sees it: the model, with readings for inputs, and with biases, disturbances and delays."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import sympy
from scipy.linalg import expm

from estigen.codegen.functions import Clamp, Group, Lookup, Select
from estigen.families.kalman.settings import Structure, Wander
from estigen.model.model import Model, jacobian, model_of
from estigen.model.tape import Tape
from estigen.spec.expressions import TIME
from estigen.spec.plant_keys import Table
from estigen.spec.schema import Spec
from estigen.spec.scope import sensor_symbol

CALLS = (sympy.sin, sympy.cos, sympy.tan, sympy.atan, sympy.atan2, sympy.exp, sympy.log, sympy.tanh, Lookup)


class Function:
    """Expressions, with their derivatives along any symbol as further functions."""

    def __init__(self, expressions: Iterable[sympy.Expr], tables: Mapping[str, Table]) -> None:
        self.expressions, self._tables = tuple(expressions), tables
        self._slopes: dict[sympy.Symbol, Function] = {}

    @cached_property
    def tape(self) -> Tape:
        return Tape(self.expressions, self._tables)

    def along(self, symbol: sympy.Symbol) -> "Function":
        if symbol not in self._slopes:
            self._slopes[symbol] = Function((row[0] for row in jacobian(self.expressions, [symbol])), self._tables)
        return self._slopes[symbol]


@dataclass(frozen=True)
class Augmented:
    """Functions of the `states`, the `added` variables, the `constants` and the readings of the `drivers`.

    `rates` move the states, and `changes` are what one step adds to the added variables. `readings` predict the
    `measured` sensors. `inputs` has every input of the model. `constants` are the uncertain parameters and biases.
    """

    spec: Spec
    states: tuple[sympy.Symbol, ...]
    added: tuple[sympy.Symbol, ...]
    constants: tuple[sympy.Symbol, ...]
    drivers: tuple[str, ...]
    measured: tuple[str, ...]
    inputs: Mapping[sympy.Symbol, sympy.Expr]
    rates: Function
    changes: Function
    readings: Function
    targets: Function

    @property
    def moving(self) -> tuple[sympy.Symbol, ...]:
        return (*self.states, *self.added)


def bias_symbol(sensor: str) -> sympy.Symbol:
    return sympy.Symbol(f"{sensor} bias")


def slope_symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(f"{name} slope")


def memory_symbols(sensor: str, count: int) -> list[sympy.Symbol]:
    return [sympy.Symbol(f"{sensor} memory {number}") for number in range(1, count + 1)]


def delay_samples(spec: Spec, sensor: str) -> int:
    """The length of a shift register that spans the sensor's longest delay."""
    longest = model_of(spec).sensors[sensor].longest_delay
    return math.ceil(longest / spec.sample_time - 1e-6) + spec.sensors[sensor].previous


@lru_cache(maxsize=8)
def direct_sensors(spec: Spec) -> dict[sympy.Symbol, str]:
    """For each input that has one, a sensor that is always there, on time, and a straight line in that input alone."""
    model, found = model_of(spec), dict[sympy.Symbol, str]()
    for name, sensor in model.sensors.items():
        signals = sensor.measures.free_symbols - set(model.parameters)
        if len(signals) == 1 and not sensor.longest_delay and not spec.sensors[name].intermittent:
            (symbol,) = signals
            gain = sensor.measures.diff(symbol)
            if symbol in model.inputs and gain != 0 and not gain.has(symbol) and not sensor.measures.has(Select):
                found.setdefault(symbol, name)
    return found


@lru_cache(maxsize=8)
def relevant(spec: Spec) -> frozenset[sympy.Symbol]:
    """The symbols that reach a sensor or a target."""
    model = model_of(spec)
    outputs = [*(part for s in model.sensors.values() for part in (s.measures, s.delay)), *model.targets.values()]
    rates = dict(zip(model.states, model.rates, strict=True))
    found: set[sympy.Symbol] = set()
    while new := {symbol for expression in outputs for symbol in expression.free_symbols} - found:
        found |= new
        outputs = [rates[symbol] for symbol in new if symbol in rates]
    return frozenset(found)


@lru_cache(maxsize=32)
def augment(spec: Spec, structure: Structure) -> Augmented:
    model, needed = model_of(spec), relevant(spec)
    tracked = {wander.name for wander in structure.tracked}
    direct = {symbol: name for symbol, name in direct_sensors(spec).items() if symbol.name not in tracked}
    inputs = {u: _from_reading(spec, u, direct[u]) if u in direct else u for u in model.inputs}
    rates = {x: rate for x, rate in zip(model.states, model.rates, strict=True) if x in needed}
    readings, changes = {}, dict[sympy.Symbol, sympy.Expr]()
    for name in spec.sensors:
        if name not in direct.values():
            reading, memory = _delayed(spec, name, rates, dict(structure.memories).get(name, 0))
            readings[name] = reading + _bias(spec, name)
            changes |= memory
    for wander in structure.tracked:
        changes |= _wandering(wander)

    def function(expressions: Iterable[sympy.Expr]) -> Function:
        frozen = dict(structure.frozen)
        return Function((guarded(_with_frozen(e, frozen)).xreplace(inputs) for e in expressions), model.tables)

    uncertain = [p for p in model.parameters if p in needed and spec.parameters[p.name].deviation]
    # The update is cheapest when what is measured comes last.
    seen = {symbol for sensor in model.sensors.values() for symbol in sensor.measures.free_symbols}
    states = tuple(sorted(rates, key=lambda state: state in seen))
    return Augmented(
        spec=spec,
        states=states,
        added=tuple(changes),
        constants=(*uncertain, *(bias_symbol(name) for name, sensor in spec.sensors.items() if sensor.bias_std)),
        drivers=tuple(direct.values()),
        measured=tuple(readings),
        inputs=inputs,
        rates=function(rates[state] for state in states),
        changes=function(changes.values()),
        readings=function(readings.values()),
        targets=function(model.targets.values()),
    )


def guarded(expression: sympy.Expr) -> sympy.Expr:
    """With roots, and so their slopes, zero from zero down: an estimate can stray where the plant never is."""
    return expression.replace(
        lambda part: part.is_Pow and part.exp.is_Number and part.exp > 0 and not part.exp.is_Integer,
        lambda root: Select(root.base > 0, root, 0),
    )


def _with_frozen(expression: sympy.Expr, frozen: Mapping[str, float]) -> sympy.Expr:
    calls = expression.atoms(*CALLS) if frozen else ()
    return expression.xreplace({call: sympy.Float(frozen[str(call)]) for call in calls if str(call) in frozen})


def _bias(spec: Spec, sensor: str) -> sympy.Expr:
    return bias_symbol(sensor) if spec.sensors[sensor].bias_std else sympy.S.Zero


def _from_reading(spec: Spec, symbol: sympy.Symbol, sensor: str) -> sympy.Expr:
    line = model_of(spec).sensors[sensor].measures
    return Group(
        (sensor_symbol(sensor) - _bias(spec, sensor) - line.xreplace({symbol: sympy.S.Zero})) / line.diff(symbol)
    )


def _wandering(wander: Wander) -> dict[sympy.Symbol, sympy.Expr]:
    value, slope = sympy.Symbol(wander.name), slope_symbol(wander.name)
    back = (wander.decay - 1) * (value - wander.mean)
    if wander.slope_decay is None:
        return {value: back}
    return {value: back + slope, slope: (wander.slope_decay - 1) * slope}


def _delayed(
    spec: Spec, name: str, rates: Mapping[sympy.Symbol, sympy.Expr], count: int
) -> tuple[sympy.Expr, dict[sympy.Symbol, sympy.Expr]]:
    """The sensor's reading, and the changes of the variables that remember its past."""
    model, span = model_of(spec), delay_samples(spec, name)
    now, memory = model.sensors[name].measures, memory_symbols(name, count)
    if not span:
        return now, {}
    age = _age(spec, model, name)
    if not count:
        return now.xreplace({x: Group(x - spec.sample_time * age * rate) for x, rate in rates.items()}), {}
    if count < span:
        return _legendre(now, memory, age, span)
    taps = [now, *memory]
    reading = sum(_hat(age - number) * tap for number, tap in enumerate(taps))
    return reading, {tap: newer - tap for tap, newer in zip(memory, taps, strict=False)}


def _age(spec: Spec, model: Model, name: str) -> sympy.Expr:
    """The age of a reading, in samples."""
    sensor, previous = model.sensors[name], int(spec.sensors[name].previous)
    if sensor.delay.is_Number or TIME in sensor.delay.free_symbols:
        age = sensor.longest_delay / spec.sample_time * (1 if sensor.delay.is_Number else 0.5)
        is_held = sensor.measures.free_symbols.isdisjoint(model.states)
        return sympy.Float((math.ceil(age - 1e-6) if is_held else round(age, 6)) + previous)
    return Clamp(sensor.delay / spec.sample_time, 0, sensor.longest_delay / spec.sample_time) + previous


def _hat(distance: sympy.Expr) -> sympy.Expr:
    if distance.is_Number:
        return sympy.Float(max(0.0, 1 - abs(float(distance))))
    return Clamp(distance + 1, 0, 1) - Clamp(distance, 0, 1)


def _legendre(
    now: sympy.Expr, memory: Sequence[sympy.Symbol], age: sympy.Expr, span: int
) -> tuple[sympy.Expr, dict[sympy.Symbol, sympy.Expr]]:
    """The last `span` samples as a series of Legendre polynomials. At its far end this is a Padé approximant."""
    size = len(memory)
    row, column = np.indices((size, size))
    signs = np.where(row < column, -1.0, (-1.0) ** (row - column + 1))
    leak = expm((2 * row + 1) * signs / span) - np.eye(size)
    # A constant signal is the first polynomial alone, and changes nothing.
    distances = [Group(memory[0] - now), *memory[1:]]
    changes = {symbol: sum(map(sympy.Mul, leak[index].tolist(), distances)) for index, symbol in enumerate(memory)}
    place = Group((2 * age - 1) / span - 1)
    polynomials = [sympy.S.One, place]
    for n in range(1, size - 1):
        polynomials.append(Group((2 * n + 1) / (n + 1) * place * polynomials[n] - n / (n + 1) * polynomials[n - 1]))
    return sum(map(sympy.Mul, polynomials, memory)), changes
