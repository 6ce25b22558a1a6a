"""SymPy expressions to terms. This is the only translation of them, for the simulator as for the generated code."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add, mul

import sympy

from estigen.codegen import functions, vectors
from estigen.codegen.errors import CodegenError
from estigen.codegen.graph import Graph
from estigen.codegen.operations import FUNCTIONS
from estigen.codegen.terms import (
    NodeSymbol,
    Scalar,
    Term,
    all_of,
    any_of,
    apply,
    clamp,
    fails,
    node_of,
    select,
    term_of,
)


class Translation:
    """`values` has a term or a number for each symbol. `define` is told the name and the value of each definition."""

    def __init__(
        self,
        graph: Graph,
        values: Mapping[sympy.Basic, Scalar] | None = None,
        define: Callable[[str, Callable[[], Scalar]], Scalar] = lambda _name, evaluate: evaluate(),
    ) -> None:
        self.graph, self._known, self._define = graph, dict(values or {}), define

    def __call__(self, expression: sympy.Basic) -> Scalar:
        if expression not in self._known:
            self._known[expression] = self._translated(expression)
        return self._known[expression]

    def real(self, expression: sympy.Basic) -> Scalar:
        return as_real(self(expression))

    def condition(self, expression: sympy.Basic) -> Scalar:
        return as_condition(self(expression))

    def _translated(self, expression: sympy.Basic) -> Scalar:
        if isinstance(expression, NodeSymbol):
            return Term(self.graph, int(expression.name))
        if expression.is_Add:
            return self._steady_first(add, [self.real(term) for term in (*expression.args[1:], expression.args[0])])
        if expression.is_Mul or expression.is_Pow:
            return self._product(sympy.Mul.make_args(expression))
        if expression.is_Symbol:
            raise CodegenError(f"{expression} is read where it has no value.")
        if expression in (sympy.true, sympy.false) and expression.is_Boolean:
            return bool(expression)
        if expression.is_Number or expression.is_NumberSymbol:
            return float(expression)
        name = type(expression).__name__
        if name in FUNCTIONS or name == "Abs":
            return self._applied(name.lower(), *map(self.real, expression.args))
        if type(expression) not in _RULES:
            raise CodegenError(f"{expression} has no form in generated code.")
        return _RULES[type(expression)](self, *expression.args)

    def _applied(self, op: str, *operands: Scalar) -> Scalar:
        return term_of(self.graph, self.graph.apply(op, *(node_of(self.graph, x) for x in operands)))

    def _is_steady(self, value: Scalar) -> bool:
        return not isinstance(value, Term) or value.index in self.graph.steady

    def _steady_first(self, operator: Callable[[Scalar, Scalar], Scalar], values: Sequence[Scalar]) -> Scalar:
        """The constants are combined on their own, where a compiler can do it, and come in last."""
        steady = [value for value in values if self._is_steady(value)]
        moving = [value for value in values if not self._is_steady(value)]
        return reduce(operator, [*moving, reduce(operator, steady)] if steady else moving)

    def _product(self, factors: Sequence[sympy.Expr]) -> Scalar:
        above: list[Scalar] = []
        below: list[Scalar] = []
        for base, exponent in ((factor.args if factor.is_Pow else (factor, sympy.S.One)) for factor in factors):
            negative = exponent.is_Number and exponent < 0
            value, power = self.real(base), self.real(-exponent if negative else exponent)
            value = value**power if isinstance(value, Term) else self._applied("pow", value, power)
            if negative and not self._is_steady(value):
                below.append(value)
            else:
                above.append(self._applied("div", 1.0, value) if negative else value)
        numerator = self._steady_first(mul, above) if above else 1.0
        return numerator / reduce(mul, below) if below else numerator

    def _select(self, condition: sympy.Basic, a: sympy.Basic, b: sympy.Basic) -> Scalar:
        holds, choices = self.condition(condition), (self(a), self(b))
        return select(holds, *(choices if all(map(_is_condition, choices)) else map(as_real, choices)))

    def _piecewise(self, *pieces: sympy.Tuple) -> Scalar:
        return self(reduce(lambda rest, piece: functions.Select(piece[1], piece[0], rest), reversed(pieces), sympy.nan))

    def _extreme(self, values: Sequence[sympy.Basic], largest: bool) -> Scalar:
        def better(best: Scalar, other: Scalar) -> Scalar:
            return select(best < other if largest else other < best, other, best)

        return reduce(better, map(self.real, values[::-1]))

    def _by_sign(self, x: sympy.Basic, negative: float, zero: sympy.Basic, positive: float) -> Scalar:
        value = self.real(x)
        return select(value > 0, positive, select(value < 0, negative, self.real(zero)))

    def _lookup(self, table: sympy.Basic, slope_axis: int | None, point: Sequence[sympy.Basic]) -> Scalar:
        return lookup(self(table), [self.real(x) for x in point], slope_axis)


def lookup(table: Scalar, point: Sequence[Scalar], slope_axis: int | None = None) -> Term:
    """A table's value at a point, or its slope along an axis."""
    if not isinstance(table, Term) or len(getattr(table.graph.nodes[table.index].data, "axes", ())) != len(point):
        raise CodegenError(f"A look-up needs a table of {len(point)} axes.")
    graph = table.graph
    args = tuple(node_of(graph, x) for x in point)
    size = next(filter(None, (graph.nodes[arg].size for arg in args)), None)
    return Term(graph, graph.node("lookup", args, (graph.nodes[table.index].data, slope_axis), "real", size))


def _is_condition(value: Scalar) -> bool:
    return value.kind == "bool" if isinstance(value, Term) else isinstance(value, bool)


def as_real(value: Scalar) -> Scalar:
    """A condition is 0 or 1."""
    if not isinstance(value, Term):
        return float(value)
    return (
        select(value, 1.0, 0.0) if value.kind == "bool" else apply("to_real", value) if value.kind == "int" else value
    )


def as_condition(value: Scalar) -> Scalar:
    return value if _is_condition(value) else fails(apply("eq", value, 0))


_RULES: dict[type, Callable[..., Scalar]] = {
    sympy.StrictLessThan: lambda t, a, b: t.real(a) < t.real(b),
    sympy.LessThan: lambda t, a, b: t.real(a) <= t.real(b),
    sympy.StrictGreaterThan: lambda t, a, b: t.real(a) > t.real(b),
    sympy.GreaterThan: lambda t, a, b: t.real(a) >= t.real(b),
    sympy.Equality: lambda t, a, b: apply("eq", t.real(a), t.real(b)),
    sympy.Unequality: lambda t, a, b: fails(apply("eq", t.real(a), t.real(b))),
    sympy.And: lambda t, *parts: all_of(map(t.condition, parts)),
    sympy.Or: lambda t, *parts: any_of(map(t.condition, parts)),
    sympy.Not: lambda t, a: fails(t.condition(a)),
    sympy.ITE: Translation._select,
    sympy.Piecewise: Translation._piecewise,
    sympy.Max: lambda t, *parts: t._extreme(parts, largest=True),
    sympy.Min: lambda t, *parts: t._extreme(parts, largest=False),
    sympy.sign: lambda t, x: t._by_sign(x, -1, x, 1),
    sympy.Heaviside: lambda t, x, at_zero: t._by_sign(x, 0, at_zero, 1),
    functions.Group: Translation.__call__,
    functions.Defined: lambda t, name, x: t._define(name.name, lambda: t.real(x)),
    functions.DefinedCondition: lambda t, name, x: t._define(name.name, lambda: t.condition(x)),
    functions.Fails: lambda t, a: fails(t.condition(a)),
    functions.Finite: lambda t, x: t._applied("le", abs(t.real(x)), t.graph.format.largest),
    functions.Select: Translation._select,
    functions.Greatest: lambda t, *parts: t._extreme(parts, largest=True),
    functions.Clamp: lambda t, *args: clamp(*map(t.real, args)),
    functions.Lookup: lambda t, table, *point: t._lookup(table, None, point),
    functions.Slope: lambda t, table, axis, *point: t._lookup(table, int(axis), point),
    functions.Pick: lambda t, vector, index: vectors.pick(t(vector), t(index)),
    functions.Slice: lambda t, vector, *limits: vectors.part(t(vector), range(*map(int, limits))),
    functions.Concat: lambda t, *pieces: vectors.joined(t.graph, [t.real(piece) for piece in pieces]),
    functions.Largest: lambda t, vector: vectors.reduced("largest", t.real(vector)),
    functions.Total: lambda t, vector: vectors.reduced("total", t.real(vector)),
}
