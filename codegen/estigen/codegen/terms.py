"""Values of a graph with Python's operators, which are applied in the order written.

A result that is known is a Python number, so a matrix of terms is a NumPy array of objects whose zeros cost nothing,
and `@` is its sparse product. The functions here take numbers and terms alike. SymPy takes a term as a symbol.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from estigen.codegen.graph import Graph
from estigen.codegen.operations import OPERATIONS, Kind

Scalar = Any
"""A term or a Python number. Where it says so, a term may be a vector."""
Terms = NDArray[np.object_]


class NodeSymbol(sympy.Symbol):  # type: ignore[misc]
    """A term inside a SymPy expression. Its name is its node's index, and it never equals a symbol of the user's."""

    __slots__ = ()


class Term:
    __slots__ = ("graph", "index")

    def __init__(self, graph: Graph, index: int) -> None:
        self.graph, self.index = graph, index

    @property
    def size(self) -> int | None:
        return self.graph.nodes[self.index].size

    @property
    def kind(self) -> Kind:
        return self.graph.nodes[self.index].kind

    def _sympy_(self) -> sympy.Symbol:
        return NodeSymbol(f"{self.index:09d}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.index == other.index

    def __hash__(self) -> int:
        return self.index

    def __bool__(self) -> bool:
        raise TypeError("A term has no value until the program runs. Use select or a branch.")

    def __add__(self, other: Scalar) -> Scalar:
        return self._with("add", other)

    def __sub__(self, other: Scalar) -> Scalar:
        return self._with("sub", other)

    def __mul__(self, other: Scalar) -> Scalar:
        return self._with("mul", other)

    def __truediv__(self, other: Scalar) -> Scalar:
        return self._with("div", other)

    def __and__(self, other: Scalar) -> Scalar:
        return self._with("and", other)

    def __or__(self, other: Scalar) -> Scalar:
        return self._with("or", other)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __rsub__(self, other: Scalar) -> Scalar:
        return self._with("sub", other, swapped=True)

    def __rtruediv__(self, other: Scalar) -> Scalar:
        return 0.0 if is_zero(other) else self._with("div", other, swapped=True)

    def __lt__(self, other: Scalar) -> Scalar:
        return self._with("lt", other)

    def __le__(self, other: Scalar) -> Scalar:
        return self._with("le", other)

    def __gt__(self, other: Scalar) -> Scalar:
        return self._with("lt", other, swapped=True)

    def __ge__(self, other: Scalar) -> Scalar:
        return self._with("le", other, swapped=True)

    def __neg__(self) -> Scalar:
        return apply("neg", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __pow__(self, exponent: Scalar) -> Scalar:
        """A whole power is a chain of products, and a half power takes a root."""
        if isinstance(exponent, Term) or (2 * exponent) % 1:
            return apply("pow", self, exponent)
        if exponent < 0:
            return 1.0 / self**-exponent
        if exponent % 1:
            return self ** (exponent - 0.5) * apply("sqrt", self)
        if exponent < 2:
            return self if exponent else 1.0
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __rpow__(self, base: Scalar) -> Scalar:
        return apply("pow", base, self)

    def _with(self, op: str, other: Scalar, swapped: bool = False) -> Scalar:
        graph = self.graph
        if type(other) is Term:
            index = other.index
        elif isinstance(other, int | float | np.generic):
            index = node_of(graph, other, self.kind)
        else:
            return NotImplemented
        return term_of(graph, graph.apply(op, index, self.index) if swapped else graph.apply(op, self.index, index))


def term_of(graph: Graph, index: int) -> Scalar:
    node = graph.nodes[index]
    return node.data if node.op == "literal" else Term(graph, index)


def node_of(graph: Graph, value: Scalar, kind: Kind = "real") -> int:
    """A number becomes a literal of this kind."""
    if isinstance(value, Term):
        return value.index
    return graph.literal(bool(value) if kind == "bool" else int(value) if kind == "int" else value, kind)


def is_zero(value: Scalar) -> bool:
    return not isinstance(value, Term | np.ndarray) and value == 0


def apply(op: str, *operands: Scalar) -> Scalar:
    """One of the `OPERATIONS`, or with a term among the operands one of the `FUNCTIONS`."""
    first = next((operand for operand in operands if isinstance(operand, Term)), None)
    if first is None:
        return np.asarray(OPERATIONS[op].numpy(*map(np.asarray, operands))).item()
    return term_of(first.graph, first.graph.apply(op, *(node_of(first.graph, x, first.kind) for x in operands)))


def select(condition: Scalar, a: Scalar, b: Scalar, branch: int | None = None) -> Scalar:
    """A NaN in the value that is not chosen does no harm. Two numbers are chosen between as real ones."""
    if not isinstance(condition, Term):
        return a if condition else b
    graph = condition.graph
    kind = a.kind if isinstance(a, Term) else b.kind if isinstance(b, Term) else "real"
    if kind == "bool":
        return (condition & a) | (fails(condition) & b)
    choices = node_of(graph, a, kind), node_of(graph, b, kind)
    return term_of(graph, graph.apply("select", condition.index, *choices, branch=branch))


def fails(condition: Scalar) -> Scalar:
    """The condition is false, as any comparison with NaN is."""
    return apply("not", condition)


def all_of(conditions: Iterable[Scalar]) -> Scalar:
    return reduce(lambda a, b: a & b, conditions, True)


def any_of(conditions: Iterable[Scalar]) -> Scalar:
    return reduce(lambda a, b: a | b, conditions, False)


def finite(x: Term) -> Scalar:
    return abs(x) <= x.graph.format.largest


def floor(x: Scalar) -> Scalar:
    return apply("floor", x) if isinstance(x, Term) else float(np.floor(x))


def least(x: Scalar, limit: Scalar) -> Scalar:
    """The smaller of the two, and the limit for NaN."""
    return select(x < limit, x, limit)


def clamp(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    """Within the limits, even for NaN, which gives `low`."""
    return select(low < x, x if high == np.inf else least(x, high), low)


def limit(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    """Within the limits, or NaN for NaN."""
    return select(x < low, low, select(high < x, high, x))


def terms(values: Any, *shape: int) -> Terms:
    array = np.array(values, dtype=object)
    return array.reshape(shape) if shape else array


def identity(rows: int, columns: int | None = None, shift: int = 0) -> Terms:
    return terms(np.eye(rows, columns, shift))
