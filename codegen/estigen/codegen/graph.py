"""The one form of a program: ordered, typed operations, with folding and sharing done as they are added."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from estigen.codegen.errors import CodegenError
from estigen.codegen.nodes import BODY, TOP, Constant, Loop, Node, Origin, Place, Region
from estigen.codegen.operations import FUNCTIONS, OPERATIONS, Format, Kind

_PASSING_ON = {*OPERATIONS, "pick", "gather"}


class Graph:
    """Nodes in an order in which they can be evaluated. A node that does not depend on a loop stays outside it.

    The rewrites keep every result bit for bit, except for the sign of a zero and that `0 * x` is always 0. `steady`
    has the arithmetic on constants alone, which a compiler does once. `origin` and `scope` are those of the next node.
    """

    def __init__(self, number_format: Format) -> None:
        self.format = number_format
        self.nodes: list[Node] = []
        self.loops: list[Loop] = []
        self.regions = [Region("body", BODY)]
        self.names: dict[int, str] = {}
        self.origins: list[Origin] = []
        self.steady: set[int] = set()
        self.origin, self.scope = Origin(), TOP
        self._known: dict[tuple[Any, ...], int] = {}

    def node(self, op: str, args: tuple[int, ...], data: Any, kind: Kind, size: int | None, scope: int = TOP) -> int:
        """The node, added unless it is there already."""
        key = (op, args, data, kind)
        index = self._known.get(key)
        if index is None:
            origin = self.origin
            if self.loops:
                scope = max([scope, *(self.nodes[arg].scope for arg in args)])
                origin = self._origin_in(scope)
            index = self._known[key] = len(self.nodes)
            self.nodes.append(Node(op, args, data, kind, size, scope))
            self.origins.append(origin)
            if op in ("literal", "constant") or (op in _PASSING_ON and self.steady.issuperset(args)):
                self.steady.add(index)
        return index

    def _origin_in(self, scope: int) -> Origin:
        origin, around = self.origin, self.scope
        while around != scope:
            if around == TOP:
                raise CodegenError("A value of a loop is read after it. Carry it instead.")
            origin = origin._replace(region=self.regions[self.loops[around].region].parent)
            around = self.loops[around].parent
        return origin

    def forget_arithmetic(self) -> None:
        """From here on share only the leaves, as another routine must."""
        self._known = {key: index for key, index in self._known.items() if not key[1]}

    def literal(self, number: float, kind: Kind = "real") -> int:
        return self.node("literal", (), float(number) + 0.0 if kind == "real" else number, kind, None)

    def constant(self, named: Constant) -> int:
        return self.node("constant", (), named, named.kind, named.numbers.size if named.numbers.ndim else None)

    def copy(self, index: int, place: Place | None = None) -> int:
        """A literal stays one, so that zeros and ones still cost nothing."""
        node = self.nodes[index]
        return index if node.op == "literal" else self.node("copy", (index,), place, node.kind, node.size)

    def number(self, index: int) -> Any:
        """The value of a literal, or None."""
        node = self.nodes[index]
        return node.data if node.op == "literal" else None

    def apply(self, op: str, *args: int, branch: int | None = None) -> int:
        """An elementwise operation or function. A select that joins the arms of a branch names the first."""
        nodes = [self.nodes[arg] for arg in args]
        operation = OPERATIONS.get(op)
        kind = (operation.kind or nodes[-1].kind) if operation else "real"
        size, literals, negations = None, 0, False
        for node in nodes:
            if node.size is not None:
                if size not in (None, node.size):
                    raise CodegenError(f"Vectors of {size} and {node.size} elements meet in one expression.")
                size = node.size
            literals += node.op == "literal"
            negations |= node.op == "neg"
        if literals == len(nodes):
            with np.errstate(all="ignore"):
                evaluate = operation.numpy if operation else np.power if op == "pow" else FUNCTIONS[op].exact
                return self.literal(np.asarray(evaluate(*(np.array(node.data) for node in nodes))).item(), kind)
        if branch is not None and not (nodes[0].op == "literal" or args[1] == args[2]):
            return self.node(op, args, branch, kind, size)
        if literals or negations or op in ("select", "not", "and", "or"):
            simpler = self._simplified(op, args, nodes)
            if simpler is not None and self.nodes[simpler].size == size:
                return simpler
        if op in ("add", "mul") and (nodes[1].op != "literal", args[1]) < (nodes[0].op != "literal", args[0]):
            args = args[::-1]
        return self.node(op, args, None, kind, size)

    def _simplified(self, op: str, args: tuple[int, ...], nodes: list[Node]) -> int | None:
        if op in ("neg", "not"):
            return nodes[0].args[0] if nodes[0].op == op else None
        if op == "select":
            if nodes[0].op == "not":
                return self.apply("select", nodes[0].args[0], args[2], args[1])
            holds = self.number(args[0])
            return args[1] if holds or args[1] == args[2] else None if holds is None else args[2]
        if op in ("and", "or"):
            for one, other in (args, args[::-1]):
                if self.number(one) is not None:
                    return other if self.number(one) == (op == "and") else one
            return args[0] if args[0] == args[1] else None
        if op in ("add", "sub"):
            return self._simplified_sum(op, *args)
        return self._simplified_product(op, *args) if op in ("mul", "div") else None

    def _simplified_sum(self, op: str, a: int, b: int) -> int | None:
        if self.number(b) == 0:
            return a
        if self.number(a) == 0:
            return b if op == "add" else self.apply("neg", b)
        if (positive := self._negated(b)) is not None:
            return self.apply("sub" if op == "add" else "add", a, positive)
        if op == "add" and (positive := self._negated(a)) is not None:
            return self.apply("sub", b, positive)
        return None

    def _simplified_product(self, op: str, a: int, b: int) -> int | None:
        if self.number(b) == 1 or (op == "mul" and self.number(a) == 0):
            return a
        if op == "mul" and (self.number(a) == 1 or self.number(b) == 0):
            return b
        # Signs move outwards, where a sum absorbs them and products that differ only in sign are shared.
        if (positive := self._negated(a)) is not None:
            return self.apply("neg", self.apply(op, positive, b))
        if (positive := self._negated(b)) is not None:
            return self.apply("neg", self.apply(op, a, positive))
        return None

    def _negated(self, index: int) -> int | None:
        node = self.nodes[index]
        if node.op == "literal" and node.data < 0:
            return self.literal(-node.data, node.kind)
        return node.args[0] if node.op == "neg" else None

    def pick(self, vector: int, index: int) -> int:
        node = self.nodes[vector]
        if not 0 <= index < (node.size or 1):
            raise CodegenError(f"Element {index} of a vector of {node.size or 1} is asked for.")
        if node.size is None:
            return vector
        if node.op == "gather":
            return self.pick(node.args[0], node.data[index])
        if node.op == "concat":
            for part in node.args:
                if index < (length := self.nodes[part].size or 1):
                    return self.pick(part, index)
                index -= length
        return self.node("pick", (vector,), index, node.kind, None)

    def gather(self, vector: int, indices: range | tuple[int, ...]) -> int:
        node = self.nodes[vector]
        if not indices or min(indices) < 0 or max(indices) >= (node.size or 1):
            raise CodegenError(f"Elements {indices} of a vector of {node.size or 1} are asked for.")
        if len(indices) == node.size and list(indices) == list(range(len(indices))):
            return vector
        if node.op == "gather" and isinstance(node.data, range) and isinstance(indices, range):
            first, step = node.data[indices[0]], node.data.step * indices.step
            return self.gather(node.args[0], range(first, first + step * len(indices), step))
        return self.node("gather", (vector,), indices, node.kind, len(indices))

    def concat(self, parts: Sequence[int]) -> int:
        first = self.nodes[parts[0]]
        if len(parts) == 1 and first.size is not None:
            return parts[0]
        if first.op == "pick" and all(self.nodes[part][:2] == first[:2] for part in parts):
            indices = [self.nodes[part].data for part in parts]
            if indices == list(run := range(indices[0], indices[-1] + 1)):
                return self.gather(first.args[0], run)
        return self.node("concat", tuple(parts), None, first.kind, sum(self.nodes[part].size or 1 for part in parts))

    def open_region(self, region: Region) -> int:
        """Add a region. Its nodes are those that get it as their `origin`."""
        self.regions.append(region)
        return len(self.regions) - 1

    def map_around(self, region: int) -> int | None:
        """The map that the region is, or lies in."""
        while region != BODY and self.regions[region].kind != "map":
            region = self.regions[region].parent
        return None if region == BODY else region

    def open_loop(self, region: int) -> None:
        self.loops.append(Loop(region, self.regions[region].count, self.scope))
        self.scope, self.origin = len(self.loops) - 1, self.origin._replace(region=region)

    def carry(self, initial: int) -> int:
        """A value that the open loop carries. Until `close_loop` says otherwise, it stays as it is."""
        following, node = self.loops[self.scope].following, self.nodes[initial]
        carried = self.node("carried", (initial,), (self.scope, len(following)), node.kind, node.size, self.scope)
        following[carried] = carried
        return carried

    def close_loop(self, following: dict[int, int]) -> dict[int, int]:
        """End the open loop, and return the final node of each carried one."""
        scope, loop = self.scope, self.loops[self.scope]
        loop.following.update(following)
        self.scope, self.origin = loop.parent, self.origin._replace(region=self.regions[loop.region].parent)
        repeat = self.node("repeat", (), scope, "real", None, loop.parent)
        return {
            carried: self.node("final", (repeat,), carried, *self.nodes[carried][3:5], loop.parent)
            for carried in loop.following
        }

    def needs(self, index: int) -> tuple[int, ...]:
        """The nodes without which this one has no value."""
        node = self.nodes[index]
        if node.op == "carried":
            return (*node.args, self.loops[node.scope].following[index])
        return (*node.args, node.data) if node.op == "final" else node.args

    def schedule(self, results: Iterable[int]) -> dict[int, list[int]]:
        """For each scope, the nodes that the results need, in order."""
        pending = list(results)
        live = set(pending)
        while pending:
            for needed in self.needs(pending.pop()):
                if needed not in live:
                    live.add(needed)
                    pending.append(needed)
        scopes: dict[int, list[int]] = {TOP: []}
        for index in sorted(live):
            scopes.setdefault(self.nodes[index].scope, []).append(index)
        return scopes


Parts = tuple[int, ...]
"""Scalar and vector nodes that, end to end, make up one port or state."""


@dataclass(frozen=True, eq=False)
class Procedure:
    """A graph and what is wanted of it. `updates` and `pushes` are keyed by the state's position in the program."""

    graph: Graph
    outputs: tuple[Parts, ...] = ()
    status: tuple[int, ...] = ()
    updates: dict[int, Parts] = field(default_factory=dict)
    pushes: dict[int, int] = field(default_factory=dict)
    scopes: dict[int, list[int]] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "scopes", self.graph.schedule(self.results))

    @property
    def results(self) -> list[int]:
        stored = [part for parts in (*self.outputs, *self.updates.values()) for part in parts]
        return [*stored, *self.status, *self.pushes.values()]

    @cached_property
    def live(self) -> list[int]:
        return sorted(index for scope in self.scopes.values() for index in scope)

    def carried(self, loop: int) -> dict[int, int]:
        """The loop's live carried nodes, each with its following value."""
        following = self.graph.loops[loop].following
        return {index: following[index] for index in self.scopes[loop] if index in following}
