"""The augmented plant and its Jacobians at the estimate, in scaled units, for any kind of scalar.

This much the reference and the program share, as they share the model. Each has its own filter on top.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import sympy

from estigen.families.kalman.augmented import Function, augment
from estigen.families.kalman.settings import Settings
from estigen.model.schemes import Dynamics, Matrix, Scalar, Vector, advance, is_zero
from estigen.spec.schema import Spec
from estigen.spec.scope import sensor_symbol

Point = Mapping[sympy.Symbol, Scalar]


class Algebra(Protocol):
    """What scalars need beyond Python's operators. A known number is always a Python number."""

    def let(self, name: str, value: Scalar) -> Scalar: ...

    def select(self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar: ...

    def call(self, function: Function, point: Point) -> Vector: ...

    def nominal(self, parameter: str) -> Scalar: ...


@dataclass(frozen=True)
class Tangent:
    """Values, and their derivatives along each variable and along each driver's reading. A fixed gain needs none."""

    values: Vector
    variables: Matrix
    drivers: Matrix


class Linearised:
    def __init__(self, spec: Spec, settings: Settings, algebra: Algebra) -> None:
        self.plant = augment(spec, settings.structure)
        self._settings, self._algebra = settings, algebra
        self._symbols = [sympy.Symbol(variable.name) for variable in settings.variables]
        self._drivers = [sensor_symbol(name) for name in self.plant.drivers]
        self._columns = [*self._symbols, *self._drivers] if settings.gains is None else []
        self._scales = [variable.scale for variable in settings.variables]
        self._driver_scales = [settings.drivers[name].scale for name in self.plant.drivers]
        self._nominals = dict.fromkeys(self.plant.constants, 0) | {
            sympy.Symbol(name): algebra.nominal(name) for name in spec.parameters
        }

    def point(self, estimate: Vector, readings: Vector) -> Point:
        """Every symbol's value in the spec's units."""
        point = self._nominals | dict(zip(self._drivers, readings, strict=True))
        for symbol, value, scale in zip(self._symbols, estimate, self._scales, strict=True):
            point[symbol] = self._algebra.let(symbol.name, self._nominals.get(symbol, 0) + _times(scale, value))
        return point

    def transition(self, estimate: Vector, readings: Vector) -> Tangent:
        """The change of each moving variable over one sample, and the derivatives of its new value."""
        plant, settings, algebra = self.plant, self._settings, self._algebra
        point = self.point(estimate, readings)

        def at(state: Vector) -> Point:
            return {**point, **dict(zip(plant.states, state, strict=True))}

        dynamics = Dynamics(
            lambda state: algebra.call(plant.rates, at(state)),
            lambda state: self._slopes(plant.rates, at(state), self._columns or list(plant.states)),
        )
        order = settings.jacobian_order if self._columns else 0
        state = [point[symbol] for symbol in plant.states]
        step = advance(settings.scheme, dynamics, state, plant.spec.sample_time, algebra.let, order)
        added = self._slopes(plant.changes, point, self._columns)
        for index, row in enumerate(added, len(state)):
            row[index] += 1
        changes = [*step.changes, *algebra.call(plant.changes, point)]
        scaled = self._scaled("change", "F", changes, [*step.jacobian, *added], self._scales[: settings.moving])
        return Tangent(self._saturated(estimate, scaled.values), scaled.variables, scaled.drivers)

    def readings(self, estimate: Vector, readings: Vector) -> Tangent:
        scales = [self._settings.measurements[name].scale for name in self.plant.measured]
        return self._output("predicted", "H", self.plant.readings, self.point(estimate, readings), scales)

    def targets(self, estimate: Vector, readings: Vector) -> Tangent:
        scales = [trust.scale for trust in self._settings.trust]
        return self._output("target", "C", self.plant.targets, self.point(estimate, readings), scales)

    def _output(self, name: str, matrix: str, function: Function, point: Point, scales: Vector) -> Tangent:
        values = self._algebra.call(function, point)
        return self._scaled(name, matrix, values, self._slopes(function, point, self._columns), scales)

    def _slopes(self, function: Function, point: Point, symbols: list[sympy.Symbol]) -> list[list[Scalar]]:
        columns = [self._algebra.call(function.along(symbol), point) for symbol in symbols]
        return [list(row) for row in zip(*columns, strict=True)]

    def _scaled(self, name: str, matrix: str, values: Vector, slopes: Matrix, scales: Vector) -> Tangent:
        let, size, columns = self._algebra.let, len(self._symbols), [*self._scales, *self._driver_scales]
        rows = [
            [let(matrix, _times(column / scale, slope)) for slope, column in zip(row, columns, strict=True)]
            for row, scale in zip(slopes, scales, strict=False)
        ]
        values = [let(name, _times(1 / scale, value)) for value, scale in zip(values, scales, strict=True)]
        return Tangent(values, [row[:size] for row in rows], [row[size:] for row in rows])

    def _saturated(self, estimate: Vector, changes: Vector) -> Vector:
        algebra, limited = self._algebra, list(changes)
        for index, variable in enumerate(self._settings.variables[: len(changes)]):
            if variable.limits and not is_zero(change := changes[index]):
                down, up = (algebra.let("room", limit - estimate[index]) for limit in variable.limits)
                limited[index] = algebra.let(
                    "change", algebra.select(change < down, down, algebra.select(up < change, up, change))
                )
        return limited


def _times(scale: float, value: Scalar) -> Scalar:
    return value if scale == 1 else scale * value
