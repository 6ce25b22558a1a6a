"""Terms that are vectors: taking them apart, joining them, and their sums and products."""

from collections.abc import Sequence

from estigen.codegen.errors import CodegenError
from estigen.codegen.graph import Graph
from estigen.codegen.terms import Scalar, Term, apply, least, node_of, select, term_of


def size_of(value: Scalar) -> int | None:
    return value.size if isinstance(value, Term) else None


def elements(vector: Scalar) -> list[Scalar]:
    return [pick(vector, index) for index in range(size_of(vector) or 1)]


def pick(vector: Scalar, index: Scalar) -> Scalar:
    """One element. An index that is a term is rounded down and held within the vector."""
    last = (size_of(vector) or 1) - 1
    if size_of(index) is not None:
        raise CodegenError("An index is a vector.")
    if not isinstance(index, Term) and not 0 <= index <= last:
        raise CodegenError(f"A vector of {last + 1} has no element {index:g}.")
    if size_of(vector) is None:
        return vector
    graph = vector.graph
    if not (isinstance(index, Term) and last):
        return term_of(graph, graph.pick(vector.index, int(index) if last else 0))
    # Unlike a clamp, each of these tests the value that it passes on, which a static analyser can follow.
    number = index if index.kind == "int" else select(apply("eq", index, index), index, 0)
    held = least(select(number > 0, number, 0), last)
    held = held if index.kind == "int" else apply("to_int", held)
    return Term(graph, graph.node("at", (vector.index, held.index), 0, vector.kind, None))


def taken(vector: Term, indices: Term) -> Term:
    """The elements at a vector of integers, which the caller keeps within the vector."""
    return Term(vector.graph, vector.graph.node("at", (vector.index, indices.index), 0, vector.kind, indices.size))


def part(vector: Scalar, indices: range) -> Term:
    if not indices or min(indices) < 0 or max(indices) >= (size_of(vector) or 0):
        raise CodegenError(f"A vector of {size_of(vector) or 0} does not have the elements {indices}.")
    return Term(vector.graph, vector.graph.gather(vector.index, indices))


def joined(graph: Graph, pieces: Sequence[Scalar]) -> Term:
    """Scalars and vectors, end to end."""
    if not len(pieces):
        raise CodegenError("A vector has no elements.")
    return Term(graph, graph.concat([node_of(graph, piece) for piece in pieces]))


def reduced(op: str, vector: Scalar) -> Scalar:
    """The "largest" element, the "total", or whether "any" condition holds."""
    if size_of(vector) is None:
        return vector
    return Term(vector.graph, vector.graph.node(op, (vector.index,), None, vector.kind, None))


def product(left: Term, right: Term, inner: int) -> Term:
    """Of two dense matrices, each a vector of its rows, where the left one has `inner` columns."""
    (rows, spare), (columns, more) = divmod(left.size or 1, inner), divmod(right.size or 1, inner)
    if spare or more or not left.size or not right.size:
        raise CodegenError(f"Vectors of {left.size} and {right.size} are no matrices that share a side of {inner}.")
    graph = left.graph
    return Term(graph, graph.node("product", (left.index, right.index), (rows, inner, columns), "real", rows * columns))
