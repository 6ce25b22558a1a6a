"""The model for the dense reference: plain NumPy on the user's expressions, with derivatives by differences.

It imports nothing that derives or writes the program. The difference is taken along the imaginary axis (a complex
step), which loses no digits. Arrays have the cases first.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import sympy
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy.linalg import expm

from estigen.arrays import Bools, Floats, inverses
from estigen.families.kalman.dense_rotations import DenseRotations
from estigen.families.kalman.settings import FilterSettings
from estigen.model.model import Model
from estigen.model.written import CALLS, Equation, spoken
from estigen.spec.expressions import TIME
from estigen.spec.plant_keys import Table

Values = NDArray[Any]
_NUDGE = 1e-100


def jacobian(function: Callable[[Values], Values], point: Floats) -> Floats:
    """(cases, results, arguments), of a function that keeps any leading axes."""
    nudged = point[:, None, :] + 1j * _NUDGE * np.eye(point.shape[1])
    return np.asarray(function(nudged).imag.swapaxes(1, 2) / _NUDGE)


def _interpolated(table: Table, *point: Values) -> Values:
    corners: list[tuple[tuple[Values, ...], Values]] = [((), np.ones(1))]
    for axis, x in zip(map(np.array, table.axes), point, strict=True):
        x = np.where(x.real < axis[0], axis[0], np.where(x.real > axis[-1], axis[-1], x))
        low = np.clip(np.searchsorted(axis, x.real, side="right") - 1, 0, len(axis) - 2)
        share = (x - axis[low]) / (axis[low + 1] - axis[low])
        corners = [((*at, low + side), w * (share if side else 1 - share)) for at, w in corners for side in (0, 1)]
    return np.asarray(sum(np.array(table.values)[at] * weight for at, weight in corners))


def _angle(y: Values, x: Values) -> Values:
    return np.asarray(np.arctan2(y.real, x.real) + 1j * (x.real * y.imag - y.real * x.imag) / (x.real**2 + y.real**2))


_ON_REAL_PARTS = {"StrictLessThan": np.less, "LessThan": np.less_equal, "StrictGreaterThan": np.greater}
_ON_REAL_PARTS |= {"GreaterThan": np.greater_equal, "Equality": np.equal, "Unequality": np.not_equal}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *parts: reduce(operator.add, parts),
    "Mul": lambda *parts: reduce(operator.mul, parts),
    "And": lambda *parts: reduce(np.logical_and, parts),
    "Or": lambda *parts: reduce(np.logical_or, parts),
    "Fails": np.logical_not,
    "Group": np.asarray,
    "Select": np.where,
    "Greatest": lambda *parts: reduce(lambda a, b: np.where(a.real < b.real, b, a), parts[::-1]),
    "atan": np.arctan,
    "atan2": _angle,
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "exp", "log", "tanh")},
}


class DenseModel:
    """A point is the filter's variables in the spec's units, followed by the readings of the measured inputs.

    `pace` has the step that each case is taking, in sample times. `attitudes` has its quaternions, end to end, which
    the variables of the rotations turn further. `resting` has the cases in which a switch says that an input rests.
    """

    def __init__(self, model: Model, settings: FilterSettings) -> None:
        self.model, self.settings, self.h = model, settings, model.sample_time
        self.states = [name for name in settings.names if sympy.Symbol(name) in model.states]
        self.pace: Floats = np.ones(1)
        self.resting: dict[str, Bools] = {}
        self.rotations = DenseRotations(model, settings.names)
        self.attitudes: Floats = np.zeros((1, 0))
        self._updates = {x.name: each for x, each in model.written.updates.items() if x.name in self.states}
        self._means = {symbol.name: each.mean for symbol, each in {**model.written.exact, **model.parameters}.items()}
        self._means |= settings.structure.neglected
        self.offsets = np.array([self._means.get(name, 0.0) for name in settings.names])

    def folded(self, point: Floats) -> tuple["DenseModel", Floats]:
        """The same point, with the rotations' variables moved into the attitudes."""
        other, rest = copy(self), point.copy()
        other.attitudes, rest[:, self.rotations.columns] = self.rotations.turned(self.attitudes, point), 0.0
        return other, rest

    def rates(self, point: Floats) -> Floats:
        """Between two samples, where discrete states are held."""
        rates = self._body_rates(point).real
        for columns, matrix in self.rotations.matrices(self.rotations.turned(self.attitudes, point)):
            world = (matrix @ rates[:, columns, None])[..., 0]
            rates[:, columns] = world + np.cross(world, point[:, columns]) / 2
        return rates

    def _linearised(self, point: Floats) -> Floats:
        """The rates of the errors. Those of a rotation are about where it is at this point, in world axes."""
        there, point = self.folded(point)
        a = jacobian(there._body_rates, point)
        for columns, matrix in self.rotations.matrices(there.attitudes):
            a[:, columns] = matrix @ a[:, columns]
        return a

    def _body_rates(self, point: Values) -> Values:
        values, written = self._named(point), self.model.written
        rates = {x: np.zeros(1) for x in self._updates}
        for name, elements in self.rotations.elements.items():
            rates |= zip(
                elements[1:], (self._value(w.expression, values) for w in written.angular_velocities[name]), strict=True
            )
        return self._stacked(point, [rates[x] if x in rates else self._rate(x, values) for x in self.states])

    def next_values(self, point: Values) -> Values:
        values = self._named(point)
        return self._stacked(point, [self._value(each.expression, values) for each in self._updates.values()])

    def squares(self, levels: Mapping[str, Equation], names: Sequence[str], point: Floats) -> Floats:
        """Of the noise levels that are expressions, and zero for any other name."""
        values = self._named(point) if levels else {}
        columns = [self._value(levels[name].expression, values) if name in levels else np.zeros(1) for name in names]
        return np.asarray(self._stacked(point, columns).real ** 2)

    def targets(self, point: Values) -> Values:
        values = self._named(point)
        return self._stacked(
            point, [self._value(each.expression, values) for each in self.model.written.targets.values()]
        )

    def readings(self, point: Values) -> Values:
        values = self._named(point)
        readings = [
            self._delayed(name, values, self._pace(point)) + values.get(f"{name} bias", 0.0)
            for name in self.settings.measurements
        ]
        return self._stacked(point, readings)

    def added_values(self, point: Values) -> Values:
        """The moving variables that are not states, one sample later."""
        values, later, pace = self._named(point), dict[str, Any](), self._pace(point)
        for sensor, count in self.settings.structure.memories:
            now, span = (
                self._value(self.model.written.sensors[sensor].expression, values),
                self.model.delay_samples(sensor),
            )
            names = [f"{sensor} memory {number + 1}" for number in range(count)]
            if count >= span:
                later |= zip(names, [now, *map(values.__getitem__, names)], strict=False)
            elif count:
                rows = [
                    [(2 * i + 1) * (-1 if i < j else (-1) ** (i - j + 1)) for j in range(count)] for i in range(count)
                ]
                step = expm(np.array(rows) / span)
                for name, row in zip(names, step, strict=True):
                    later[name] = sum(weight * values[other] for weight, other in zip(row, names, strict=True))
                    later[name] = later[name] + ((name == names[0]) - row[0]) * now
        varies = bool(self.model.step_range)
        for each in self.settings.structure.tracked:
            slope = values.get(f"{each.name} slope", 0.0)
            later[each.name] = (
                each.mean + _kept(each.decay, pace, varies) * (values[each.name] - each.mean) + slope * pace
            )
            if each.switch:
                resting = self.resting[each.name].reshape(-1, *[1] * (point.ndim - 2))
                later[each.name] = np.where(resting, each.switch.rest, later[each.name])
            later[f"{each.name} slope"] = _kept(each.slope_decay or 0.0, pace, varies) * slope
        return self._stacked(
            point, [later[name] for name in self.settings.names[len(self.states) : self.settings.moving]]
        )

    def step(self, point: Floats) -> tuple[Floats, Floats]:
        """The change of the states over a sample, and the Jacobian of their new values that the settings ask for."""
        size, scheme = len(self.states), self.settings.scheme
        change, whole = np.zeros_like(point), np.tile(np.eye(point.shape[1]), (len(point), 1, 1))
        for _ in range(scheme.substeps):
            part, derivative = self._substep(point + change, self.h * self.pace[:, None] / scheme.substeps)
            change[:, :size] += part
            whole[:, :size] += derivative @ whole
        if rows := [self.states.index(name) for name in self._updates]:
            change[:, rows] = self.next_values(point).real - point[:, rows]
            whole[:, rows] = jacobian(self.next_values, point)
        return change[:, :size], whole[:, :size]

    def _substep(self, point: Floats, h: Floats) -> tuple[Floats, Floats]:
        size, scheme = len(self.states), self.settings.scheme

        def moved(slope: Floats, share: float) -> Floats:
            return np.hstack([point[:, :size] + share * h * slope, point[:, size:]])

        slope = first = self.rates(point).real
        if scheme.name in ("midpoint", "rk4"):
            slope = second = self.rates(moved(first, 0.5)).real
            if scheme.name == "rk4":
                third = self.rates(moved(second, 0.5)).real
                slope = (first + 2 * second + 2 * third + self.rates(moved(third, 1)).real) / 6
            a = h[..., None] * self._linearised(moved(first, 0.5))
            return h * slope, a + a[:, :, :size] @ a / 2 if self.settings.jacobian_order == 2 else a
        a = h[..., None] * self._linearised(point)
        weights = np.array(scheme.weights or np.eye(size))
        if share := {"trapezoid": 0.5, "backward": 1.0}.get(scheme.name):
            weights = inverses(np.eye(size) - share * a[:, :, :size])
        return h * (weights @ slope[..., None])[..., 0], weights @ a if self.settings.jacobian_order == 2 else a

    def _pace(self, point: Values) -> Floats:
        return self.pace.reshape(-1, *[1] * (point.ndim - 2))

    def _stacked(self, point: Values, columns: list[Values]) -> Values:
        stacked = np.zeros((*point.shape[:-1], len(columns)), dtype=complex)
        for index, column in enumerate(columns):
            stacked[..., index] = column
        return stacked

    def _named(self, point: Values) -> dict[str, Values]:
        columns, settings = np.moveaxis(point.astype(complex), -1, 0), self.settings
        values = {name: np.array([mean]) for name, mean in self._means.items()}
        values |= zip(settings.names, columns, strict=False)
        attitudes = self.rotations.turned(self.attitudes, point)
        values |= zip(chain(*self.rotations.elements.values()), np.moveaxis(attitudes, -1, 0), strict=True)
        for sensor, reading in zip(settings.measured_inputs, columns[len(settings.names) :], strict=True):
            line = self.model.sensors[sensor].measures
            (name,) = (symbol.name for symbol in line.free_symbols & self.model.inputs.keys())
            at_zero, at_one = (self._value(line, values | {name: np.array([level])}) for level in (0.0, 2.0**20))
            values[name] = (reading - values.get(f"{sensor} bias", 0.0) - at_zero) / (at_one - at_zero) * 2.0**20
        return values

    def _rate(self, state: str, values: Mapping[str, Values]) -> Values:
        return self._value(self.model.written.rates[sympy.Symbol(state)].expression, values)

    def _delayed(self, name: str, values: dict[str, Values], pace: Floats) -> Values:
        measures, span = self.model.written.sensors[name].expression, self.model.delay_samples(name)
        memory = [values[f"{name} memory {n + 1}"] for n in range(dict(self.settings.structure.memories).get(name, 0))]
        if not span:
            return self._value(measures, values)
        age = self._age(name, values)
        if not memory:
            earlier = {
                state: values[state] - age * self.h * pace * self._rate(state, values)
                for state in chain(self.states, *self.rotations.elements.values())
            }
            return self._value(measures, values | earlier)
        if len(memory) < span:
            return np.asarray(legendre.legval((2 * age - 1) / span - 1, np.array(memory), tensor=False))
        taps = [self._value(measures, values), *memory]
        reading = taps[0]
        for lag in range(span):
            share = np.where(age.real <= lag, 0, np.where(age.real >= lag + 1, 1, age - lag))
            reading = reading + share * (taps[lag + 1] - taps[lag])
        return reading

    def _age(self, name: str, values: Mapping[str, Values]) -> Values:
        sensor, late = self.model.sensors[name], self.model.instruments[name].previous
        longest = sensor.longest_delay / self.h
        if sensor.delay.is_Number or sensor.delay.has(TIME):
            age = longest * (1 if sensor.delay.is_Number else 0.5)
            moves = sensor.measures.free_symbols & (self.model.states.keys() - self.model.updates.keys())
            return np.array([(round(age, 6) if moves else math.ceil(age - 1e-6)) + late])
        varying = self._value(self.model.written.delays[name].expression, values) / self.h
        return np.asarray(np.where(varying.real <= 0, 0, np.where(varying.real >= longest, longest, varying)) + late)

    def _value(self, expression: sympy.Basic, values: Mapping[str, Values]) -> Values:
        frozen, known = dict(self.settings.structure.frozen), dict[sympy.Basic, Values]()

        def value(node: sympy.Basic) -> Values:
            if node not in known:
                known[node] = np.atleast_1d(worked_out(node))
            return known[node]

        def worked_out(node: sympy.Basic) -> Any:
            kind = type(node).__name__
            if node.is_Atom:
                return values[node.name] if node.is_Symbol else bool(node) if node.is_Boolean else float(node)
            if frozen and isinstance(node, CALLS) and spoken(node) in frozen:
                return frozen[spoken(node)]
            if kind.startswith("Defined"):
                return value(node.args[1])
            if kind == "Lookup":
                return _interpolated(self.model.tables[node.args[0].name], *map(value, node.args[1:]))
            if node.is_Pow:
                return _power(value(node.base), value(node.exp), node.exp)
            if kind in _ON_REAL_PARTS:
                return _ON_REAL_PARTS[kind](*(value(side).real for side in node.args))
            return _FUNCTIONS[kind](*map(value, node.args))

        return value(expression)


def _kept(decay: float, pace: Floats, varies: bool) -> Floats:
    """The loss is in proportion to the step, and is at most all if that varies."""
    kept = 1 - (1 - decay) * pace
    return np.maximum(kept, 0.0) if varies else kept


def _power(base: Values, power: Values, exponent: sympy.Expr) -> Values:
    """A root is zero from zero down."""
    if exponent.is_Integer:
        whole = reduce(operator.mul, [base] * abs(int(exponent)))
        return np.asarray(whole if exponent > 0 else 1 / whole)
    otherwise = 0.0 if exponent.is_Number and exponent > 0 else np.nan
    return np.where(base.real > 0, np.exp(power * np.log(base + 0j)), otherwise)
