"""The optimised form: ordered, typed primitive operations, with folding and sharing done as they are added.

Besides the elementwise `OPERATIONS` and `FUNCTIONS`, a node is one of these:

| op | operands | data | value |
|---|---|---|---|
| literal | | the number | |
| input, state | | its position in the program | |
| constant | | a `Named` | |
| pick | vector | an index | one element |
| gather | vector | indices: a range, or with whole tensors a tuple | some elements |
| concat | scalars and vectors | | all of them |
| at | vector, int | an offset | the element at int + offset |
| search | axis, real | | the last interval that starts at or below the real; the first if none does |
| linear | vector | a `Matrix` | their product, summed along each row from its first entry |
| largest, total | vector | | taken from the first element on |
| carried | its first value | (loop, position) | a value that a loop carries |
| repeat | | a loop | runs that loop |
| final | the repeat | a carried node | its last value |
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from estigen.codegen.errors import CodegenError
from estigen.codegen.operations import FUNCTIONS, OPERATIONS, Array, Format, Kind

TOP = -1
"""The scope of the nodes that are in no loop."""


class Node(NamedTuple):
    op: str
    args: tuple[int, ...]
    data: Any
    kind: Kind
    size: int | None
    scope: int


class Origin(NamedTuple):
    """The stage's comment, and the value for which a node was first needed."""

    comment: str
    value: str


@dataclass(frozen=True, eq=False)
class Named:
    """A named constant: a scalar or a flat array. `shape` is what it stands for, in row-major order.

    A table's values have its `axes`, and a polynomial's coefficients have their terms as `labels`.
    """

    name: str
    numbers: Array
    description: str = ""
    unit: str = ""
    tunable: bool = False
    shape: tuple[int, ...] = ()
    axes: tuple["Named", ...] = ()
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Matrix:
    name: str
    entries: csr_array


@dataclass
class Loop:
    count: int
    parent: int
    following: dict[int, int] = field(default_factory=dict)


class Graph:
    """Nodes in an order in which they can be evaluated. A node that does not depend on a loop stays outside it.

    The rewrites keep every result bit for bit, except for the sign of a zero and that `0 * x` is always 0.
    """

    def __init__(self, number_format: Format) -> None:
        self.format = number_format
        self.nodes: list[Node] = []
        self.loops: list[Loop] = []
        self.names: dict[int, str] = {}
        self.origins: list[Origin] = []
        self.origin = Origin("", "")
        self._known: dict[tuple[Any, ...], int] = {}
        self._open = TOP

    def node(self, op: str, args: tuple[int, ...], data: Any, kind: Kind, size: int | None, scope: int = TOP) -> int:
        """The node, added unless it is there already."""
        key = (op, args, data, kind)
        index = self._known.get(key)
        if index is None:
            if self.loops and op != "final":
                scope = max([scope, *(self.nodes[arg].scope for arg in args)])
            index = self._known[key] = len(self.nodes)
            self.nodes.append(Node(op, args, data, kind, size, scope))
            self.origins.append(self.origin)
        return index

    def literal(self, number: float, kind: Kind = "real") -> int:
        return self.node("literal", (), float(number) + 0.0 if kind == "real" else number, kind, None)

    def constant(self, named: Named) -> int:
        return self.node("constant", (), named, "real", named.numbers.size if named.numbers.ndim else None)

    def number(self, index: int) -> Any:
        """The value of a literal, or None."""
        node = self.nodes[index]
        return node.data if node.op == "literal" else None

    def apply(self, op: str, *args: int) -> int:
        """An elementwise operation or function."""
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
                evaluate = operation.numpy if operation else FUNCTIONS[op].exact
                return self.literal(np.asarray(evaluate(*(np.array(node.data) for node in nodes))).item(), kind)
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

    def finite(self, x: int) -> int:
        return self.apply("le", self.apply("abs", x), self.literal(self.format.largest))

    def clamp(self, x: int, low: int, high: int) -> int:
        """Within the limits, even for NaN."""
        if self.number(high) != math.inf:
            below_high = self.apply("select", self.apply("lt", x, high), x, high)
            return self.apply("select", self.apply("lt", low, x), below_high, low)
        return self.apply("select", self.apply("lt", low, x), x, low)

    def limit(self, x: int, low: int, high: int) -> int:
        """Within the limits, or NaN for NaN."""
        below_high = self.apply("select", self.apply("lt", high, x), high, x)
        return self.apply("select", self.apply("lt", x, low), low, below_high)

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

    def open_loop(self, count: int) -> None:
        self.loops.append(Loop(count, self._open))
        self._open = len(self.loops) - 1

    def carry(self, initial: int) -> int:
        """A value that the open loop carries. Until `close_loop` says otherwise, it stays as it is."""
        following, node = self.loops[self._open].following, self.nodes[initial]
        carried = self.node("carried", (initial,), (self._open, len(following)), node.kind, node.size, self._open)
        following[carried] = carried
        return carried

    def close_loop(self, following: dict[int, int]) -> dict[int, int]:
        """End the open loop, and return the final node of each carried one."""
        scope, loop = self._open, self.loops[self._open]
        loop.following.update(following)
        self._open = loop.parent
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
    outputs: tuple[Parts, ...]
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

    @property
    def live(self) -> list[int]:
        return sorted(index for scope in self.scopes.values() for index in scope)

    def carried(self, loop: int) -> dict[int, int]:
        """The loop's live carried nodes, each with its following value."""
        following = self.graph.loops[loop].following
        return {index: following[index] for index in self.scopes[loop] if index in following}
