"""The `Algebra` whose scalars are values of a program."""

import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.functions import Select
from estigen.families.kalman.augmented import Function, relevant
from estigen.families.kalman.linearised import Point
from estigen.model.schemes import Scalar, Vector
from estigen.spec.schema import Spec


class Symbolic:
    """Declares the spec's tables and tunable parameters."""

    def __init__(self, spec: Spec, builder: Builder) -> None:
        self._spec, self._builder = spec, builder
        used = {symbol.name for symbol in relevant(spec)}
        self._tunable = {
            name: builder.constant(name, entry.mean, unit=entry.unit, description=entry.description, tunable=True)
            for name, entry in spec.parameters.items()
            if entry.tunable and name in used
        }
        self._tables = {
            sympy.Symbol(name): builder.table(
                name, table.axes, table.values, unit=table.unit, description=table.description, tunable=table.tunable
            )
            for name, table in spec.tables.items()
            if name in used
        }

    def let(self, name: str, value: Scalar) -> Scalar:
        value = _plain(value)
        return value if isinstance(value, int | float | sympy.Symbol) else self._builder.let(name, value)

    def nominal(self, parameter: str) -> Scalar:
        return self._tunable.get(parameter, self._spec.parameters[parameter].mean)

    def select(self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
        return a if a == b else Select(condition, a, b)

    def call(self, function: Function, point: Point) -> Vector:
        values = {symbol: sympy.Add(point[symbol]) for symbol in function.tape.arguments} | self._tables
        return [_plain(expression.xreplace(values)) for expression in function.expressions]


def _plain(value: Scalar) -> Scalar:
    """A number as Python's, and a whole one as an integer, by which SymPy does not multiply."""
    if isinstance(value, float | sympy.Number):
        return int(value) if float(value) in (-1, 0, 1) else float(value)
    return value
