"""A plant at one instant. Its arithmetic is written once, over an algebra: of numbers, or of a program's values."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Generic, Protocol, TypeVar

import numpy as np
import sympy
from scipy.sparse import csr_array

from estigen.arrays import Floats
from estigen.codegen.functions import Select
from estigen.model.evaluator import Evaluator
from estigen.model.lines import Lines, Rows
from estigen.spec.field_formulas import BoundaryCondition
from estigen.spec.plant_keys import Table
from estigen.spec.space import Accumulated, At, Reading

V = TypeVar("V")


class Algebra(Protocol[V]):
    """Operations on scalars and vectors. Names are hints for whoever reads a program."""

    def constant(self, name: str, numbers: Floats) -> V: ...

    def part(self, vector: V, rows: Rows) -> V: ...

    def join(self, parts: Sequence[V]) -> V: ...

    def linear(self, name: str, matrix: csr_array, vector: V) -> V: ...

    def largest(self, vector: V) -> V: ...

    def evaluate(self, name: str, expression: sympy.Basic, value: Callable[[sympy.Symbol], V], size: int | None) -> V:
        """Elementwise, as a vector of this size or else a scalar."""


class Frame(Generic[V]):
    """Evaluates expressions. `given` has each lumped symbol's value, and each field's rows."""

    def __init__(self, lines: Lines, algebra: Algebra[V], given: Callable[[sympy.Symbol], V]) -> None:
        self._lines, self._algebra, self._given = lines, algebra, given
        self._known: dict[sympy.Symbol, V] = {}

    def scalar(self, expression: sympy.Basic, name: str = "value") -> V:
        return self._algebra.evaluate(name, self._lines.flat(expression), self._value, None)

    def field(self, expression: sympy.Basic, name: str = "value") -> V:
        return self._algebra.evaluate(name, self._lines.flat(expression), self._value, self._lines.grid.size)

    def output(self, expression: sympy.Basic, shape: tuple[int, ...], name: str = "value") -> V:
        """A scalar for the shape (), and otherwise a field on a grid of that shape."""
        if not shape:
            return self.scalar(expression, name)
        grid, field = self._lines.grid, self.field(expression, name)
        return field if shape == grid.shape else self._algebra.linear(name, grid.onto(grid.resized(shape)), field)

    def edge(self, condition: BoundaryCondition, name: str) -> V:
        lines = self._lines

        def value(symbol: sympy.Symbol) -> V:
            if symbol.name not in lines.space.names and symbol not in lines.fixed:
                return self._value(symbol)
            return self._algebra.linear(f"{symbol} edge", lines.gathering(condition), self._value(symbol))

        return self._algebra.evaluate(name, lines.flat(condition.equals), value, len(lines.edge(condition)))

    def _value(self, symbol: sympy.Symbol) -> V:
        if symbol not in self._known:
            self._known[symbol] = self._work_out(symbol)
        return self._known[symbol]

    def _work_out(self, symbol: sympy.Symbol) -> V:
        lines, algebra = self._lines, self._algebra
        if symbol in lines.readings:
            return self._read(lines.readings[symbol])
        if symbol in lines.fixed:
            return algebra.constant(symbol.name, lines.fixed[symbol])
        if symbol.name in (*lines.model.fields, *lines.space.input_fields):
            return algebra.part(self._given(symbol), slice(0, lines.grid.size))
        if lines.is_operator(symbol):
            field, matrix = lines.operator(symbol)
            return algebra.linear(symbol.name, matrix, self._given(field))
        return self._given(symbol)

    def _read(self, reading: Reading) -> V:
        lines, algebra = self._lines, self._algebra
        if isinstance(reading, At):
            field, weights = lines.point(reading)
            return algebra.part(algebra.linear(f"{reading.args[0]} at point", weights, self._given(field)), 0)
        inner = self.field(reading.args[0], "over space")
        if isinstance(reading, Accumulated):
            return algebra.part(algebra.linear("integral", lines.quadrature, inner), 0)
        return algebra.largest(inner)


def imposed(lines: Lines, algebra: Algebra[V], state: V, given: Mapping[sympy.Symbol, V]) -> dict[sympy.Symbol, V]:
    """The state by symbol, with bounds and boundary conditions applied. `given` has time, inputs and parameters."""
    parts = {symbol: algebra.part(state, rows) for symbol, rows in lines.state_rows.items()}
    for symbol, entry in lines.model.states.items():
        if entry.bounds:
            held = _held(symbol, *entry.bounds)
            parts[symbol] = algebra.evaluate(symbol.name, held, parts.__getitem__, None)
    nodes = slice(0, lines.grid.size)
    frame = Frame(lines, algebra, {**given, **parts}.__getitem__)
    for name in filter(lines.pins, lines.model.fields):
        rows = parts[symbol := sympy.Symbol(name)]
        edges = [frame.edge(pin, f"{name} edge value") for pin in lines.pins(name)]
        parts[symbol] = algebra.linear(f"{name} pinned", lines.pinning(name), algebra.join([rows, *edges]))
    frame = Frame(lines, algebra, {**given, **parts}.__getitem__)
    for name in filter(lines.slopes, lines.model.fields):
        edges = [frame.edge(slope, f"{name} edge slope") for slope in lines.slopes(name)]
        parts[sympy.Symbol(name)] = algebra.join([algebra.part(parts[sympy.Symbol(name)], nodes), *edges])
    return parts


@lru_cache(maxsize=64)
def _held(symbol: sympy.Symbol, low: float, high: float) -> sympy.Expr:
    """Unlike `Clamp`, this keeps a NaN, which would otherwise pass for the lower bound."""
    below = Select(symbol > high, high, symbol) if high < np.inf else symbol
    return Select(symbol < low, low, below) if low > -np.inf else below


def rates(lines: Lines, algebra: Algebra[V], state: V, given: Mapping[sympy.Symbol, V]) -> V:
    frame = Frame(lines, algebra, {**given, **imposed(lines, algebra, state, given)}.__getitem__)
    model = lines.model
    parts = [frame.scalar(rate, f"{symbol} rate") for symbol, rate in zip(model.states, model.flow, strict=True)]
    for name, rate in lines.field_rates.items():
        parts.append(frame.field(rate, f"{name} rate"))
        if model.fields[name].conditions:
            parts[-1] = algebra.linear(f"{name} free rate", lines.freeing(name), parts[-1])
    return algebra.join(parts)


class Numbers:
    """The algebra of float64 arrays over many cases. A scalar broadcasts to `shape`; a vector adds an axis."""

    def __init__(
        self, tables: Mapping[str, Table], tapes: dict[sympy.Basic, Evaluator], shape: tuple[int, ...]
    ) -> None:
        self._tables, self._tapes, self._shape = tables, tapes, shape

    def constant(self, name: str, numbers: Floats) -> Floats:
        return np.broadcast_to(numbers.reshape(-1, *[1] * len(self._shape)), (len(numbers), *self._shape))

    def part(self, vector: Floats, rows: Rows) -> Floats:
        return vector[rows]

    def join(self, parts: Sequence[Floats]) -> Floats:
        vectors = [part.reshape(-1, *self._shape) for part in parts]
        return np.concatenate(vectors) if vectors[1:] else vectors[0]

    def linear(self, name: str, matrix: csr_array, vector: Floats) -> Floats:
        product: Floats = matrix @ vector.reshape(len(vector), -1)
        return product.reshape(-1, *self._shape)

    def largest(self, vector: Floats) -> Floats:
        largest: Floats = vector.max(axis=0)
        return largest

    def evaluate(
        self, name: str, expression: sympy.Basic, value: Callable[[sympy.Symbol], Floats], size: int | None
    ) -> Floats:
        shape = self._shape if size is None else (size, *self._shape)
        if expression.is_Symbol or expression.is_Number:
            return np.broadcast_to(value(expression) if expression.is_Symbol else float(expression), shape)
        if expression not in self._tapes:
            self._tapes[expression] = Evaluator([expression], self._tables)
        tape = self._tapes[expression]
        result: Floats = tape({symbol: value(symbol) for symbol in tape.arguments}, shape)[0]
        return result
