"""Table look-ups and their slopes, as a bounded search and arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estigen.codegen.errors import CodegenError
from estigen.codegen.graph import Graph
from estigen.codegen.nodes import Constant
from estigen.codegen.terms import Scalar, Term, fails, limit, node_of, select
from estigen.codegen.vectors import pick


@dataclass(frozen=True)
class _Position:
    """Where a coordinate lies on its axis: the interval, its width, and the share of it that lies below."""

    interval: Term
    width: Term
    share: Term
    inside: Scalar


def interpolate(graph: Graph, table: Constant, point: Sequence[int], slope_axis: int | None) -> int:
    """The table's value at the point, or its slope along an axis. At a breakpoint that is the slope above it."""
    positions = [_locate(graph, table, axis, Term(graph, x)) for axis, x in zip(table.axes, point, strict=True)]
    values = Term(graph, graph.constant(table))

    def along(axis: int, low: Term, high: Term) -> Scalar:
        position, rise = positions[axis], high - low
        return (
            select(position.inside, rise / position.width, 0.0) if axis == slope_axis else low + position.share * rise
        )

    if len(positions) == 1:
        return node_of(graph, along(0, *(_at(values, positions[0].interval, offset) for offset in (0, 1))))
    columns = table.axes[1].numbers.size
    corner = positions[0].interval * columns + positions[1].interval
    rows = [along(1, *(_at(values, corner, first + step) for step in (0, 1))) for first in (0, columns)]
    return node_of(graph, along(0, *rows))


def _at(vector: Term, index: Term, offset: int) -> Term:
    return Term(vector.graph, vector.graph.node("at", (vector.index, index.index), offset, "real", index.size))


def _locate(graph: Graph, table: Constant, points: Constant, x: Term) -> _Position:
    if points.numbers.size < 2 or not (np.diff(points.numbers.astype(graph.format.dtype)) > 0).all():
        raise CodegenError(
            f"An axis of the table {table.name!r} needs two or more points that rise even when rounded to "
            f"{graph.format.real}. Move close points apart."
        )
    axis = Term(graph, graph.constant(points))
    first, last = pick(axis, 0), pick(axis, points.numbers.size - 1)
    interval = Term(graph, graph.node("search", (axis.index, x.index), None, "int", x.size))
    low = _at(axis, interval, 0)
    width, share = _at(axis, interval, 1) - low, limit(x, first, last) - low
    position = _Position(interval, width, share / width, fails((x < first) | (last < x)))
    for part in ("interval", "width", "share"):
        graph.names.setdefault(getattr(position, part).index, f"{points.name}_{part}")
    return position
