"""Table look-ups and their slopes, as a bounded search and arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estigen.codegen.errors import CodegenError
from estigen.codegen.graph import Graph, Named
from estigen.codegen.program import Table


@dataclass(frozen=True)
class TableNodes:
    axes: tuple[int, ...]
    values: int


@dataclass(frozen=True)
class _Place:
    """Where a coordinate lies on its axis: the interval, its width, and the share of it that lies below."""

    interval: int
    width: int
    share: int
    inside: int


def declare(graph: Graph, table: Table) -> TableNodes:
    if len(table.axes) not in (1, 2) or table.numbers.shape != tuple(map(len, table.axes)):
        raise CodegenError(f"The table {table.name!r} needs one or two axes, and one value for each of their points.")
    for axis in table.axes:
        if len(axis) < 2 or not (np.diff(axis.astype(graph.format.dtype)) > 0).all():
            raise CodegenError(
                f"An axis of the table {table.name!r} needs two or more points that rise even when rounded to "
                f"{graph.format.real}. Move close points apart."
            )
    axes = tuple(
        Named(f"{table.name}_{letter}", axis, f"Axis {letter} of {table.name}", "", table.tunable, axis.shape)
        for letter, axis in zip("xy", table.axes, strict=False)
    )
    numbers = table.numbers
    values = Named(table.name, numbers.ravel(), table.description, table.unit, table.tunable, numbers.shape, axes)
    return TableNodes(tuple(map(graph.constant, axes)), graph.constant(values))


def interpolate(graph: Graph, table: TableNodes, point: Sequence[int], slope_axis: int | None) -> int:
    """The table's value at the point, or its slope along an axis. At a breakpoint that is the slope above it."""
    places = [_locate(graph, axis, x) for axis, x in zip(table.axes, point, strict=True)]

    def along(axis: int, low: int, high: int) -> int:
        place, rise = places[axis], graph.apply("sub", high, low)
        if axis == slope_axis:
            return graph.apply("select", place.inside, graph.apply("div", rise, place.width), graph.literal(0))
        return graph.apply("add", low, graph.apply("mul", place.share, rise))

    if len(places) == 1:
        return along(0, *(_at(graph, table.values, places[0].interval, offset) for offset in (0, 1)))
    columns = graph.nodes[table.axes[1]].size or 1
    row = graph.apply("mul", places[0].interval, graph.literal(columns, "int"))
    corner = graph.apply("add", row, places[1].interval)
    rows = [along(1, *(_at(graph, table.values, corner, first + step) for step in (0, 1))) for first in (0, columns)]
    return along(0, *rows)


def _at(graph: Graph, vector: int, index: int, offset: int) -> int:
    return graph.node("at", (vector, index), offset, "real", graph.nodes[index].size)


def _locate(graph: Graph, axis: int, x: int) -> _Place:
    first, last = graph.pick(axis, 0), graph.pick(axis, (graph.nodes[axis].size or 1) - 1)
    interval = graph.node("search", (axis, x), None, "int", graph.nodes[x].size)
    low, high = _at(graph, axis, interval, 0), _at(graph, axis, interval, 1)
    width = graph.apply("sub", high, low)
    share = graph.apply("div", graph.apply("sub", graph.limit(x, first, last), low), width)
    outside = graph.apply("or", graph.apply("lt", x, first), graph.apply("lt", last, x))
    return _Place(interval, width, share, graph.apply("not", outside))
