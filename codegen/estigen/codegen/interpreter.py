"""The optimised program evaluated with NumPy, for a batch of rows at once. It gives the same bits as the C.

A value is an array of shape (elements, rows), where either may be 1 and is then broadcast.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from estigen.codegen.graph import Parts, Procedure
from estigen.codegen.nodes import TOP, Node
from estigen.codegen.operations import FUNCTIONS, OPERATIONS, Array
from estigen.codegen.passes.elementary import expansion
from estigen.codegen.passes.optimiser import Optimised
from estigen.codegen.program import Port, Program, State, spans

V = TypeVar("V")


@dataclass(frozen=True)
class Step:
    """One step's results for each row: (rows, outputs), (rows,) and the next canonical state (rows, states)."""

    outputs: Array
    status: Array
    state: Array


class Walk(Generic[V]):
    """Visits a procedure's nodes in order, and its loops as often as they run. Subclasses say what a value is."""

    def __init__(self, procedure: Procedure) -> None:
        self.procedure = procedure
        self.graph = procedure.graph
        self.values: dict[int, V] = {}

    def evaluate(self, node: Node, args: list[V]) -> V:
        raise NotImplementedError

    def run(self, scope: int = TOP) -> None:
        nodes, values = self.graph.nodes, self.values
        for index in self.procedure.scopes[scope]:
            node, self.index = nodes[index], index
            if node.op == "repeat":
                carried = self.procedure.carried(node.data)
                finals = self.repeat(node.data, [values[nodes[entry].args[0]] for entry in carried])
                values.update(zip(carried, finals, strict=True))
            elif node.op == "final":
                values[index] = values[node.data]
            elif node.op != "carried":
                values[index] = self.evaluate(node, [values[arg] for arg in node.args])

    def repeat(self, loop: int, current: list[V]) -> list[V]:
        for _ in range(self.graph.loops[loop].count):
            current = self.iterate(loop, current)
        return current

    def iterate(self, loop: int, current: Sequence[V]) -> list[V]:
        carried = self.procedure.carried(loop)
        self.values.update(zip(carried, current, strict=True))
        self.run(loop)
        return [self.values[following] for following in carried.values()]


def columns(rows: Array, entries: Sequence[Port | State]) -> list[Array]:
    """Flat rows as one value for each port or state."""
    transposed = np.ascontiguousarray(rows.T)
    return [_typed(entry, transposed[span]) for entry, span in zip(entries, spans(entries), strict=True)]


def _typed(entry: Port | State, values: Array) -> Array:
    if isinstance(entry, Port):
        return values != 0 if entry.flag else values
    return np.nan_to_num(values).astype(np.int64) if entry.kind == "int" else values


def stacked(parts: Sequence[Array], rows: int | None = None) -> Array:
    """Values end to end, each broadcast to the same number of rows."""
    rows = max(part.shape[1] for part in parts) if rows is None else rows
    full = [part if part.shape[1] == rows else np.broadcast_to(part, (len(part), rows)) for part in parts]
    return np.concatenate(full) if full else np.empty((0, rows))


def rearranged(node: Node, args: Sequence[Array]) -> Array:
    """The value of a node that only moves elements."""
    if node.op == "pick":
        return args[0][node.data : node.data + 1]
    if node.op == "gather":
        return np.asarray(args[0].take(node.data, axis=0))
    if node.op == "at":
        return np.take_along_axis(args[0], args[1] + node.data, axis=0)
    return stacked(args)


def paired(node: Node, left: Array, right: Array) -> Array:
    """The terms of a product of matrices, (elements, inner, rows)."""
    from_left, from_right = factor_indices(*node.data)
    return np.asarray(left[from_left] * right[from_right])


def factor_indices(rows: int, inner: int, columns: int) -> tuple[Array, Array]:
    """For each element of a product and each of its terms, the elements of the two matrices that meet there."""
    i, j, k = np.indices((rows, columns, inner)).reshape(3, rows * columns, inner)
    return i * inner + k, k * columns + j


def search(axis: Array, x: Array) -> Array:
    return np.where(np.isnan(x), 0, np.searchsorted(axis[1:-1, 0], x, side="right"))


def next_state(program: Program, procedure: Procedure, values: Any, state: Sequence[Array], rows: int) -> Array:
    """The canonical state after the procedure, given the value of each of its nodes."""
    parts: list[Array] = []
    for position in range(len(program.states)):
        if position in procedure.updates:
            parts += [values[part] for part in procedure.updates[position]]
        elif position in procedure.pushes:
            parts += [values[procedure.pushes[position]], state[position][:-1]]
        else:
            parts.append(state[position])
    return stacked(parts, rows).T


def flat(ports: Sequence[Parts], values: Any, rows: int) -> Array:
    return stacked([values[part] for parts in ports for part in parts], rows).T


class _Arithmetic(Walk[Array]):
    def __init__(self, procedure: Procedure, inputs: Sequence[Array], state: Sequence[Array] = ()) -> None:
        super().__init__(procedure)
        self.leaves = {"input": inputs, "state": state}
        with np.errstate(all="ignore"):
            self.run()

    def evaluate(self, node: Node, args: list[Array]) -> Array:
        result = self._unrounded(node, args)
        return result.astype(self.graph.format.dtype, copy=False) if node.kind == "real" else result

    def _unrounded(self, node: Node, args: list[Array]) -> Array:
        op = node.op
        if op in OPERATIONS:
            return np.asarray(OPERATIONS[op].numpy(*args))
        if op in FUNCTIONS:
            procedure = expansion(op, self.graph.format)
            return _Arithmetic(procedure, args).values[procedure.outputs[0][0]]
        if op in self.leaves:
            return np.asarray(self.leaves[op][node.data])
        if op in ("literal", "constant"):
            return np.reshape(node.data if op == "literal" else node.data.numbers, (-1, 1))
        if op == "search":
            return search(*args)
        if op == "product":
            return np.cumsum(paired(node, *args), axis=1)[:, -1]
        if op == "any":
            return np.asarray(args[0].any(axis=0, keepdims=True))
        if op == "total":
            return np.cumsum(args[0], axis=0)[-1:]
        if op == "largest":
            return np.where(np.isnan(args[0][:1]), np.nan, np.fmax.reduce(args[0], axis=0, keepdims=True))
        return _product(node.data.entries, args[0]) if op == "linear" else rearranged(node, args)


def _product(matrix: Any, vector: Array) -> Array:
    """Summed in the order of the C: the first entry of every row, then the second."""
    total = np.zeros((matrix.shape[0], vector.shape[1]), vector.dtype)
    lengths, weights = np.diff(matrix.indptr), matrix.data.astype(vector.dtype)
    for place in range(lengths.max()):
        rows = np.flatnonzero(lengths > place)
        entries = matrix.indptr[rows] + place
        total[rows] += weights[entries, None] * vector[matrix.indices[entries]]
    return total


def node_values(procedure: Procedure, program: Program, inputs: Array, state: Array) -> dict[int, Array]:
    """The value of every node in one step from each row's inputs and canonical state."""
    return _Arithmetic(procedure, columns(inputs, program.inputs), columns(state, program.states)).values


def step(optimised: Optimised, inputs: Array, state: Array) -> Step:
    """One step from each row's inputs and canonical state."""
    program, procedure, rows = optimised.program, optimised.step, len(inputs)
    before = columns(state.astype(optimised.format.dtype), program.states)
    values = _Arithmetic(procedure, columns(inputs, program.inputs), before).values
    status = np.zeros(rows, dtype=np.int64)
    for bit, node in zip(program.status, procedure.status, strict=True):
        status |= bit.mask * values[node][0]
    after = next_state(program, procedure, values, before, rows).astype(optimised.format.dtype, copy=False)
    return Step(flat(procedure.outputs, values, rows), status, after)


def restored(optimised: Optimised, state: Array, seconds_off: float) -> Array:
    """The canonical states (rows, states) after the program's restore stages."""
    before = columns(state.astype(optimised.format.dtype), optimised.program.states)
    values = _Arithmetic(optimised.restore, [np.array([[seconds_off]])], before).values
    return next_state(optimised.program, optimised.restore, values, before, len(state)).astype(optimised.format.dtype)
