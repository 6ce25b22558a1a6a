"""Expanding a program into primitive operations, with its short vectors unrolled, and dropping what nothing needs."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce

from estigen.codegen.graph import Graph, Parts, Procedure
from estigen.codegen.nodes import REDUCTIONS, TOP, Node
from estigen.codegen.operations import FUNCTIONS, OPERATIONS, Format
from estigen.codegen.passes import maps, tables
from estigen.codegen.program import Program

WHOLE_TENSORS = 0
"""The `unroll` for ONNX: every vector stays one tensor, and a polynomial becomes products and a matrix."""
EVERY_VECTOR = 1 << 30

Lowered = int | list[int]
"""A scalar or vector node, or the scalar nodes of a vector that is unrolled."""

_ELEMENTWISE = {*OPERATIONS, *FUNCTIONS, "pow", "lookup"}


@dataclass(frozen=True, eq=False)
class Optimised:
    """A program with its two routines as primitive operations."""

    program: Program
    unroll: int

    @cached_property
    def step(self) -> Procedure:
        return expanded(self.program.step, self.unroll)

    @cached_property
    def restore(self) -> Procedure:
        return expanded(self.program.restore, self.unroll)

    @property
    def format(self) -> Format:
        return self.program.step.graph.format


@lru_cache(maxsize=8)
def optimise(program: Program, unroll: int | None = None) -> Optimised:
    """Fold constants, share common operations, factor polynomials, and drop what no output or state needs."""
    return Optimised(program, program.unroll if unroll is None else unroll)


def expanded(procedure: Procedure, unroll: int, whole: Sequence[str] = ()) -> Procedure:
    """Vectors of up to `unroll` elements become scalars. `whole` names the operations to leave as they are."""
    return _Expansion(procedure, unroll, whole).finish()


class _Expansion:
    def __init__(self, source: Procedure, unroll: int, whole: Sequence[str]) -> None:
        self.source, self.unroll, self.whole_ops = source, unroll, whole
        self.graph = Graph(source.graph.format)
        self.graph.regions = source.graph.regions
        self.graph.loops = [replace(loop, following={}) for loop in source.graph.loops]
        self.values: dict[int, Lowered] = {}
        self.finals: dict[int, int] = {}
        # A map is a loop where writing out its instances would take more than a few lines for each that may be.
        regions, around = source.graph.regions, source.graph.map_around
        sizes = Counter(around(source.graph.origins[index].region) for index in source.live)
        self.looped = {
            index
            for index in range(len(regions))
            if (each := around(index)) is not None and regions[each].count * sizes[each] > 8 * unroll
        }

    def finish(self) -> Procedure:
        source, graph = self.source, self.graph
        nodes, names, origins = source.graph.nodes, source.graph.names, source.graph.origins
        for index in source.live:
            graph.origin, graph.scope = origins[index], self._scope_around(index)
            self.values[index] = value = self._expanded(nodes[index])
            if index in names and isinstance(value, list):
                for element, node in enumerate(value):
                    graph.names.setdefault(node, f"{names[index]}_{element}")
            elif index in names and isinstance(value, int):
                graph.names.setdefault(value, names[index])
        graph.origin, graph.scope = type(graph.origin)(), TOP
        return Procedure(
            graph,
            tuple(map(self._stored, source.outputs)),
            tuple(self.whole(self.values[index]) for index in source.status),
            {position: self._stored(parts) for position, parts in source.updates.items()},
            {position: self.whole(self.values[index]) for position, index in source.pushes.items()},
        )

    def _scope_around(self, index: int) -> int:
        node = self.source.graph.nodes[index]
        return int(node.data) if node.op == "repeat" else node.scope

    def _stored(self, parts: Parts) -> Parts:
        """The pieces of a concatenation go straight to their places."""
        nodes = self.graph.nodes
        pieces = [piece for part in parts for piece in self.parts(self.settled(self.values[part]))]
        return tuple(
            each for piece in pieces for each in (nodes[piece].args if nodes[piece].op == "concat" else [piece])
        )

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

    def settled(self, value: Lowered) -> Lowered:
        """The value, unrolled if it is a short vector."""
        size = self.size(value)
        return self.elements(value) if size is not None and size <= self.unroll else value

    def joined(self, values: Sequence[Lowered]) -> Lowered:
        parts = [part for value in values for part in self.parts(value)]
        size = sum(self.graph.nodes[part].size or 1 for part in parts)
        return parts if size <= self.unroll else self.graph.concat(parts)

    def each(self, scalar: Callable[..., int], *values: Lowered) -> Lowered:
        """A function of nodes, applied elementwise."""
        size = next((len(value) for value in values if isinstance(value, list)), None)
        if size is None:
            return scalar(*values)
        columns = [value if isinstance(value, list) else [value] * size for value in values]
        return [scalar(*row) for row in zip(*columns, strict=True)]

    def _expanded(self, node: Node) -> Lowered:
        graph, op = self.graph, node.op
        args = [self.values[arg] for arg in node.args if op != "final"]
        if op in _ELEMENTWISE:
            if node.size is not None:
                args = list(map(self.whole if graph.origin.region in self.looped else self.settled, args))
                in_map = graph.map_around(graph.origin.region) is not None
                if op == "select" and in_map and graph.origin.region not in self.looped:
                    node = node._replace(data=None)  # Instances that are written out cannot share one branch.
            return self.each(lambda *operands: self._elementwise(node, operands), *args)
        if not node.args and op != "repeat":
            return graph.node(*node[:5])
        if op in REDUCTIONS and isinstance(args[0], int) and graph.origins[args[0]].region in self.looped:
            return self._reduced(op, args[0]) if self.size(args[0]) else args[0]
        args = list(map(self.settled, args))
        match op:
            case "pick":
                return args[0][node.data] if isinstance(args[0], list) else graph.pick(args[0], node.data)
            case "gather" if isinstance(args[0], list):
                return [args[0][index] for index in node.data]
            case "gather":
                return self.settled(graph.gather(self.whole(args[0]), node.data))
            case "concat":
                return self.joined(args)
            case "at" if node.size:
                vector, places = self.whole(args[0]), self.values[node.args[1]]
                places = self.whole(places) if graph.origin.region in self.looped else args[1]
                return self.each(lambda place: self._at(node, vector, place), places)
            case "at":
                return self._at(node, args[0], self.whole(args[1]))
            case "largest" | "total" | "any":
                return self._reduced(op, args[0])
            case "linear":
                return self._linear(node, args[0])
            case "polynomial" if self.unroll == WHOLE_TENSORS:
                return maps.by_degree(graph, node.data, self.whole(args[0]))
            case "polynomial":
                return self.joined(maps.factored(graph, node.data, self.elements(args[0])))
            case "product":
                return self._product(node, *args)
            case "carried":
                return self.each(graph.carry, args[0])
            case "repeat":
                return self._close_loop(node.data)
        return self.each(self.finals.__getitem__, self.values[node.data])

    def _elementwise(self, node: Node, args: tuple[int, ...]) -> int:
        graph = self.graph
        if node.op in self.whole_ops:
            return graph.node(node.op, args, node.data, node.kind, None)
        match node.op:
            case "copy":
                # Only the C has statements and places.
                return args[0] if self.unroll in (WHOLE_TENSORS, EVERY_VECTOR) else graph.copy(args[0], node.data)
            case "lookup":
                return tables.interpolate(graph, node.data[0], args, node.data[1])
            case "pow":
                return graph.apply("exp", graph.apply("mul", args[1], graph.apply("log", args[0])))
        return graph.apply(node.op, *args, branch=node.data)

    def _at(self, node: Node, vector: Lowered, index: int) -> int:
        if (place := self.graph.number(index)) is not None:
            return self.elements(vector)[int(place + node.data)]
        return self.graph.node("at", (self.whole(vector), index), node.data, node.kind, self.size(index))

    def _reduced(self, op: str, vector: Lowered) -> int:
        graph = self.graph
        if isinstance(vector, list):
            if op == "largest":
                return reduce(lambda a, b: graph.apply("select", graph.apply("lt", a, b), b, a), vector)
            return reduce(lambda a, b: graph.apply("add" if op == "total" else "or", a, b), vector)
        if op != "any" or self.unroll != WHOLE_TENSORS:
            return graph.node(op, (vector,), None, "bool" if op == "any" else "real", None)
        count = self._reduced("total", graph.apply("select", vector, graph.literal(1), graph.literal(0)))
        return graph.apply("lt", graph.literal(0), count)

    def _linear(self, node: Node, source: Lowered) -> Lowered:
        if (node.size or 1) > self.unroll or node.data.entries.nnz > self.unroll**2:
            return self.settled(maps.affine(self.graph, node.data, self.whole(source)))
        return maps.written_out(self.graph, node.data, source)

    def _product(self, node: Node, left: Lowered, right: Lowered) -> Lowered:
        graph, (rows, inner, columns) = self.graph, node.data
        if not (isinstance(left, list) and isinstance(right, list) and rows * columns <= self.unroll):
            return self.settled(graph.node("product", (self.whole(left), self.whole(right)), *node[2:5]))
        return [
            self._reduced(
                "total", [graph.apply("mul", left[i * inner + k], right[k * columns + j]) for k in range(inner)]
            )
            for i in range(rows)
            for j in range(columns)
        ]

    def _close_loop(self, loop: int) -> int:
        following: dict[int, int] = {}
        for carried, value in self.source.carried(loop).items():
            current, later = self.values[carried], self.values[value]
            later = self.elements(later) if isinstance(current, list) else [self.whole(later)]
            following.update(zip(self.parts(current), later, strict=True))
        self.finals |= self.graph.close_loop(following)
        return self.graph.literal(0)
