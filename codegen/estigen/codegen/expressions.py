"""SymPy expressions to primitive operations."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import sympy

from estigen.codegen import functions
from estigen.codegen.errors import CodegenError
from estigen.codegen.graph import Graph, Parts
from estigen.codegen.operations import FUNCTIONS
from estigen.codegen.tables import TableNodes, interpolate

Lowered = int | list[int]
"""A scalar or vector node, or the scalar nodes of a vector that is unrolled."""


class Expressions:
    """Lowers expressions over the values named so far. Vectors of up to `unroll` elements become scalars."""

    def __init__(self, graph: Graph, unroll: int) -> None:
        self.graph = graph
        self.unroll = unroll
        self.known: dict[sympy.Basic, Lowered] = {}
        self.tables: dict[sympy.Basic, TableNodes] = {}

    def lower(self, expression: sympy.Basic) -> Lowered:
        lowered = self.known.get(expression)
        if lowered is None:
            lowered = self.known[expression] = self._lower(expression)
        return lowered

    def real(self, expression: sympy.Basic) -> Lowered:
        lowered = self.lower(expression)
        return self._as_real(lowered) if isinstance(lowered, int) else [self._as_real(node) for node in lowered]

    def condition(self, expression: sympy.Basic) -> Lowered:
        return self.each(self._as_condition, self.lower(expression))

    def size(self, value: Lowered) -> int | None:
        return len(value) if isinstance(value, list) else self.graph.nodes[value].size

    def elements(self, value: Lowered) -> list[int]:
        if isinstance(value, list):
            return value
        return [self.graph.pick(value, index) for index in range(self.size(value) or 1)]

    def whole(self, value: Lowered) -> int:
        return self.graph.concat(value) if isinstance(value, list) else value

    def parts(self, value: Lowered) -> Parts:
        return tuple(value) if isinstance(value, list) else (value,)

    def settled(self, node: int) -> Lowered:
        """The node, unrolled if it is a short vector."""
        size = self.graph.nodes[node].size
        return self.elements(node) if size is not None and size <= self.unroll else node

    def joined(self, values: Sequence[Lowered]) -> Lowered:
        parts = [part for value in values for part in self.parts(value)]
        size = sum(self.graph.nodes[part].size or 1 for part in parts)
        return parts if size <= self.unroll else self.graph.concat(parts)

    def each(self, scalar: Callable[..., int], *values: Lowered) -> Lowered:
        """A function of nodes, applied elementwise."""
        if not any(isinstance(value, list) for value in values):
            return scalar(*values)
        sizes = {self.size(value) for value in values} - {None}
        if len(sizes) > 1:
            raise CodegenError(f"Vectors of {' and '.join(map(str, sizes))} elements meet in one expression.")
        size = sizes.pop() or 1
        columns = [value if isinstance(value, list) else [value] * size for value in values]
        return [scalar(*row) for row in zip(*columns, strict=True)]

    def apply(self, op: str, *values: Any) -> Lowered:
        if list in map(type, values):
            return self.each(lambda *nodes: self.graph.apply(op, *nodes), *values)
        return self.graph.apply(op, *values)

    def _as_real(self, node: int) -> int:
        graph = self.graph
        return (
            graph.apply("select", node, graph.literal(1), graph.literal(0))
            if graph.nodes[node].kind == "bool"
            else node
        )

    def _as_condition(self, node: int) -> int:
        graph = self.graph
        return (
            node if graph.nodes[node].kind == "bool" else graph.apply("not", graph.apply("eq", node, graph.literal(0)))
        )

    def _lower(self, expression: sympy.Basic) -> Lowered:
        if expression.is_Add:
            return self._fold("add", [self.real(term) for term in (*expression.args[1:], expression.args[0])])
        if expression.is_Mul or expression.is_Pow:
            return self._product(sympy.Mul.make_args(expression))
        if expression.is_Symbol:
            raise CodegenError(f"{expression} is read where it has no value.")
        if expression in (sympy.true, sympy.false) and expression.is_Boolean:
            return self.graph.literal(bool(expression), "bool")
        if expression.is_Number or expression.is_NumberSymbol:
            return self.graph.literal(float(expression))
        name = type(expression).__name__
        if name in FUNCTIONS or name == "Abs":
            return self.apply(name.lower(), *map(self.real, expression.args))
        if type(expression) not in _RULES:
            raise CodegenError(f"{expression} has no form in generated code.")
        return _RULES[type(expression)](self, *expression.args)

    def _fold(self, op: str, values: Sequence[Lowered]) -> Lowered:
        return reduce(lambda a, b: self.apply(op, a, b), values)

    def _product(self, factors: Sequence[sympy.Expr]) -> Lowered:
        above: list[Lowered] = []
        below: list[Lowered] = []
        for factor in factors:
            if not factor.is_Pow:
                above.append(self.real(factor))
            elif factor.exp.is_Number:
                exponent = float(factor.exp)
                (above if exponent >= 0 else below).append(self._power(self.real(factor.base), abs(exponent)))
            else:
                above.append(self._general_power(self.real(factor.base), self.real(factor.exp)))
        if factors[0].is_Number:
            # The number goes last, so that products which differ only in it are shared.
            above = [*above[1:], above[0]]
        numerator = self._fold("mul", above) if above else self.graph.literal(1)
        return self.apply("div", numerator, self._fold("mul", below)) if below else numerator

    def _power(self, base: Lowered, exponent: float) -> Lowered:
        if exponent in (0, 1):
            return base if exponent else self.graph.literal(1)
        if exponent % 1 == 0.5:
            return self.apply("mul", self._power(base, exponent - 0.5), self.apply("sqrt", base))
        if exponent % 1:
            return self._general_power(base, self.graph.literal(exponent))
        half = self._power(base, exponent // 2)
        square = self.apply("mul", half, half)
        return self.apply("mul", square, base) if exponent % 2 else square

    def _general_power(self, base: Lowered, exponent: Lowered) -> Lowered:
        return self.apply("exp", self.apply("mul", exponent, self.apply("log", base)))

    def _compare(self, op: str, a: sympy.Basic, b: sympy.Basic) -> Lowered:
        return self.apply(op, self.real(a), self.real(b))

    def _select(self, condition: sympy.Basic, a: sympy.Basic, b: sympy.Basic) -> Lowered:
        graph = self.graph

        def select(holds: int, first: int, second: int) -> int:
            if graph.nodes[first].kind == graph.nodes[second].kind == "bool":
                otherwise = graph.apply("and", graph.apply("not", holds), second)
                return graph.apply("or", graph.apply("and", holds, first), otherwise)
            return graph.apply("select", holds, self._as_real(first), self._as_real(second))

        return self.each(select, self.condition(condition), self.lower(a), self.lower(b))

    def _piecewise(self, *pieces: sympy.Tuple) -> Lowered:
        nested = reduce(lambda rest, piece: functions.Select(piece[1], piece[0], rest), reversed(pieces), sympy.nan)
        return self.lower(nested)

    def _extreme(self, values: Sequence[Lowered], largest: bool) -> Lowered:
        def better(best: Lowered, other: Lowered) -> Lowered:
            return self.apply("select", self.apply("lt", *((best, other) if largest else (other, best))), other, best)

        return reduce(better, values)

    def _by_sign(self, x: sympy.Basic, negative: float, zero: sympy.Basic, positive: float) -> Lowered:
        value, literal = self.real(x), self.graph.literal
        rest = self.apply("select", self.apply("lt", value, literal(0)), literal(negative), self.real(zero))
        return self.apply("select", self.apply("lt", literal(0), value), literal(positive), rest)

    def _pick(self, vector: sympy.Basic, index: sympy.Basic) -> Lowered:
        graph, value = self.graph, self.lower(vector)
        place, last = self.real(index), (self.size(value) or 1) - 1
        if self.size(place) is not None:
            raise CodegenError(f"The index {index} is a vector.")
        if index.is_Number and not 0 <= index <= last:
            raise CodegenError(f"{vector} has no element {index}.")
        # Unlike a clamp, each of these tests the value that it passes on, which a static analyser can follow.
        place, zero, top = self.whole(place), graph.literal(0), graph.literal(last)
        number = graph.apply("select", graph.apply("eq", place, place), place, zero)
        number = graph.apply("select", graph.apply("lt", zero, number), number, zero)
        held = graph.apply("to_int", graph.apply("select", graph.apply("lt", number, top), number, top))
        fixed = graph.number(held) if last else 0
        if fixed is None:
            return graph.node("at", (self.whole(self.real(vector)), held), 0, "real", None)
        return value[fixed] if isinstance(value, list) else graph.pick(value, fixed)

    def _slice(self, vector: sympy.Basic, *limits: sympy.Basic) -> Lowered:
        value, indices = self.lower(vector), range(*map(int, limits))
        if not indices or min(indices) < 0 or max(indices) >= (self.size(value) or 0):
            raise CodegenError(f"{vector} does not have the elements {indices}.")
        if isinstance(value, list):
            return [value[index] for index in indices]
        if len(indices) <= self.unroll:
            return [self.graph.pick(value, index) for index in indices]
        return self.graph.gather(value, indices)

    def _concat(self, *pieces: sympy.Basic) -> Lowered:
        return self.joined([self.real(piece) for piece in pieces])

    def _reduce(self, op: str, vector: sympy.Basic) -> Lowered:
        value = self.real(vector)
        if isinstance(value, int) and self.size(value) is not None:
            return self.graph.node(op, (value,), None, "real", None)
        elements = self.elements(value)
        return self._fold("add", elements) if op == "total" else self._extreme(elements, largest=True)

    def _lookup(self, table: sympy.Basic, slope_axis: int | None, point: Sequence[sympy.Basic]) -> Lowered:
        if table not in self.tables or len(self.tables[table].axes) != len(point):
            raise CodegenError(f"{table} is not a table of {len(point)} axes.")
        return self.each(
            lambda *at: interpolate(self.graph, self.tables[table], at, slope_axis), *map(self.real, point)
        )


_RULES: dict[type, Callable[..., Lowered]] = {
    sympy.StrictLessThan: lambda e, a, b: e._compare("lt", a, b),
    sympy.LessThan: lambda e, a, b: e._compare("le", a, b),
    sympy.StrictGreaterThan: lambda e, a, b: e._compare("lt", b, a),
    sympy.GreaterThan: lambda e, a, b: e._compare("le", b, a),
    sympy.Equality: lambda e, a, b: e._compare("eq", a, b),
    sympy.Unequality: lambda e, a, b: e.apply("not", e._compare("eq", a, b)),
    sympy.And: lambda e, *terms: e._fold("and", [e.condition(term) for term in terms]),
    sympy.Or: lambda e, *terms: e._fold("or", [e.condition(term) for term in terms]),
    sympy.Not: lambda e, a: e.apply("not", e.condition(a)),
    sympy.ITE: Expressions._select,
    sympy.Piecewise: Expressions._piecewise,
    sympy.Max: lambda e, *terms: e._extreme([e.real(term) for term in terms[::-1]], largest=True),
    sympy.Min: lambda e, *terms: e._extreme([e.real(term) for term in terms[::-1]], largest=False),
    sympy.sign: lambda e, x: e._by_sign(x, -1, x, 1),
    sympy.Heaviside: lambda e, x, at_zero: e._by_sign(x, 0, at_zero, 1),
    functions.Group: Expressions.lower,
    functions.Primitive: lambda e, op, *args: e.apply(op.name, *map(e.lower, args)),
    functions.Fails: lambda e, a: e.apply("not", e.condition(a)),
    functions.Finite: lambda e, x: e.each(e.graph.finite, e.real(x)),
    functions.Select: Expressions._select,
    functions.Clamp: lambda e, *args: e.each(e.graph.clamp, *map(e.real, args)),
    functions.Lookup: lambda e, table, *point: e._lookup(table, None, point),
    functions.Slope: lambda e, table, axis, *point: e._lookup(table, int(axis), point),
    functions.Pick: Expressions._pick,
    functions.Slice: Expressions._slice,
    functions.Concat: Expressions._concat,
    functions.Largest: lambda e, vector: e._reduce("largest", vector),
    functions.Total: lambda e, vector: e._reduce("total", vector),
}
