"""How far rounding can take one step of a program from its exact result: a running error analysis.

Each node has its float64 value and a bound on the distance from it to what the program's arithmetic gives. A
comparison within its operands' bounds may go either way, and so may whatever it selects. An infinite bound says that
nothing is known, as after an overflow. A NaN or an infinity with a bound of zero is certain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.codegen.graph import Procedure
from estigen.codegen.interpreter import Walk, columns, flat, next_state, paired, rearranged, search
from estigen.codegen.nodes import Node
from estigen.codegen.operations import FUNCTIONS, OPERATIONS, Array
from estigen.codegen.passes.elementary import exact_angles, largest_angle
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program

_UNITS = {4: 2.0**-23, 8: 2.0**-43}
"""The relative error of one operation, by the size of a number. For float64 it covers the reference's own as well."""

_REFERENCE_MAY_OVERFLOW = 1e150
_OTHER_LIBRARY_ULPS = 4
_CHUNK_ELEMENTS = 6_000_000
_LONGEST_WORST_CASE_LOOP = 2
_DISTURBED_RUNS = 2


@dataclass(frozen=True)
class Bounds:
    """For each row, the bound on each output and next state, and the status bits that may go either way."""

    outputs: Floats
    state: Floats
    doubtful_status: Ints


class _Bounded(NamedTuple):
    value: Array
    error: Array


def rounding_bounds(
    program: Program, inputs: Floats, state: Floats, unroll: int | None = None, *, jumps: bool = True
) -> Bounds:
    """The bounds for one step from each row's inputs and canonical state, which are taken as exact.

    Without `jumps`, every comparison, floor and search of a table is taken to go as it does in exact arithmetic.
    """
    procedure = optimise(program, unroll).step
    chunk = max(1, _CHUNK_ELEMENTS // (1 + sum(procedure.graph.nodes[index].size or 1 for index in procedure.live)))
    parts = [
        _bounds(program, procedure, inputs[first : first + chunk], state[first : first + chunk], jumps)
        for first in range(0, len(inputs), chunk)
    ]
    return Bounds(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))


def _bounds(program: Program, procedure: Procedure, inputs: Floats, state: Floats, jumps: bool) -> Bounds:
    rows, before = len(inputs), columns(state.astype(np.float64), program.states)
    analysis = (_Analysis if jumps else _AnalysisWithoutJumps)(
        procedure, columns(inputs.astype(np.float64), program.inputs), before
    )
    errors = {index: analysis.values[index].error for index in procedure.results}
    doubtful = np.zeros(rows, dtype=np.int64)
    for bit, node in zip(program.status, procedure.status, strict=True):
        doubtful |= bit.mask * errors[node][0]
    exact = [np.zeros_like(entry) for entry in before]
    return Bounds(flat(procedure.outputs, errors, rows), next_state(program, procedure, errors, exact, rows), doubtful)


def _certain(value: Array) -> _Bounded:
    return _Bounded(value, np.zeros_like(value))


def _whole(value: Array) -> Array:
    return np.asarray((value == np.rint(value)) & (np.abs(value) <= 2**24))


class _Analysis(Walk[_Bounded]):
    def __init__(self, procedure: Procedure, inputs: Sequence[Array], state: Sequence[Array]) -> None:
        super().__init__(procedure)
        self.leaves = {"input": inputs, "state": state}
        self.format = procedure.graph.format
        self.unit = _UNITS[self.format.bytes]
        self.largest = min(self.format.largest, _REFERENCE_MAY_OVERFLOW)
        with np.errstate(all="ignore"):
            self.run()

    def evaluate(self, node: Node, args: list[_Bounded]) -> _Bounded:
        op = node.op
        if op in self.leaves:
            return _certain(self.leaves[op][node.data])
        if op in ("literal", "constant"):
            value = np.reshape(node.data if op == "literal" else node.data.numbers, (-1, 1))
            if node.kind != "real":
                return _certain(value)
            exact = _whole(value) | (np.abs(value) >= self.format.largest)
            return _Bounded(value, np.where(exact, 0.0, self.unit * np.abs(value) + self.format.smallest))
        if op in ("pick", "gather", "concat"):
            return _Bounded(*(rearranged(node, part) for part in zip(*args, strict=True)))
        if op in ("at", "search", "largest"):
            return self._choice(node, *args)
        if op == "copy":
            return args[0]
        if op == "any":
            holds, doubt = np.broadcast_arrays(*args[0])
            certain = (holds & ~doubt).any(axis=0, keepdims=True)
            return _Bounded(np.asarray(holds.any(axis=0, keepdims=True)), doubt.any(axis=0, keepdims=True) & ~certain)
        if op == "product":
            return self._product(node, *args)
        if op in ("linear", "total"):
            return self._sum(node, args[0])
        value = (OPERATIONS[op].numpy if op in OPERATIONS else FUNCTIONS[op].exact)(*(arg.value for arg in args))
        if node.kind == "bool":
            return _Bounded(value, _doubt(op, args))
        if op in ("neg", "abs", "to_real"):
            return _Bounded(value, args[0].error)
        if op == "to_int":
            x, error = args[0]
            return _Bounded(value, ~(np.trunc(x - error) == np.trunc(x + error)) * 1.0)
        if op == "select":
            return _Bounded(value, _selection_error(*args))
        if node.kind == "int":
            return _Bounded(value, args[0].error + args[1].error)
        error = self._arithmetic_error(op, value, *args) if op in OPERATIONS else self._function_error(op, value, args)
        return self._in_range(value, error, args)

    def _arithmetic_error(self, op: str, value: Array, a: _Bounded, b: _Bounded) -> Array:
        if op == "div":
            carried = (a.error + np.abs(value) * b.error) / np.maximum(np.abs(b.value) - b.error, 0.0)
        elif op == "mul":
            carried = np.abs(a.value) * b.error + (np.abs(b.value) + b.error) * a.error
        else:
            carried = a.error + b.error
        error: Array = carried + self.unit * (np.abs(value) + carried) + self.format.smallest
        if op != "div" and not carried.all():
            # Counters are exact, so that a warm-up that ends one sample early is an error.
            return np.where((carried == 0) & _whole(a.value) & _whole(b.value) & _whole(value), 0.0, error)
        return error

    def _function_error(self, op: str, value: Array, args: Sequence[_Bounded]) -> Array:
        function, (x, error) = FUNCTIONS[op], args[0]
        if op in ("sin", "cos", "tan"):
            size = np.abs(x) + error
            shift = error + self.unit * (1 + size * (size > exact_angles(self.format)))
            carried = np.where(size < largest_angle(self.format), np.minimum(shift, 2.0), 2.0 + 0.0 * size)
            if op == "tan":
                carried = carried * (1 + np.abs(value)) / np.maximum(np.abs(np.cos(x)) - carried, 0.0)
        elif op == "atan2":
            run, run_error = args[1]
            reach = error + run_error
            carried = np.minimum(
                2 * reach / np.maximum(np.hypot(x, run) - reach, self.format.smallest), 2 * np.pi + 0 * reach
            )
            carried = np.where((np.abs(x) <= error) & (run <= run_error), 2 * np.pi + carried, carried)
        else:
            carried = np.maximum(function.exact(x + error) - value, value - function.exact(x - error))
        own = (function.ulps + _OTHER_LIBRARY_ULPS) * self.unit * (np.abs(value) + carried) + self.format.smallest
        return np.where(np.isfinite(error), carried + (own if function.ulps else 0.0), np.inf)

    def _in_range(self, value: Array, error: Array, args: Sequence[_Bounded]) -> _Bounded:
        """With overflow and the numbers that are not finite accounted for."""
        usual = np.abs(value) + error <= self.largest
        if usual.all():
            return _Bounded(value, error)
        signs_known = reduce(np.logical_and, [np.isfinite(x) & (e <= np.abs(x) / 2) for x, e in args])
        given_nan = reduce(np.logical_or, [np.isnan(arg.value) & (arg.error == 0) for arg in args])
        # An infinity is never certain: another order of the same operations may give NaN or a number.
        certain = np.isnan(value) & (signs_known | given_nan)
        return _Bounded(value, np.where(usual, error, np.where(certain, 0.0, np.inf)))

    def _sum(self, node: Node, vector: _Bounded) -> _Bounded:
        """The bound holds for any order of summation."""
        matrix = node.data.entries if node.op == "linear" else np.ones((1, len(vector.value)))
        terms = np.diff(node.data.entries.indptr)[:, None] if node.op == "linear" else len(vector.value)
        reach = abs(matrix) @ (np.abs(vector.value) + vector.error)
        error = abs(matrix) @ vector.error + (terms + 1) * (self.unit * reach + self.format.smallest)
        return _Bounded(matrix @ vector.value, np.where(reach < self.largest, error, np.inf))

    def _product(self, node: Node, a: _Bounded, b: _Bounded) -> _Bounded:
        def product(left: Array, right: Array) -> Array:
            return np.asarray(paired(node, left, right).sum(axis=1))

        reach = product(np.abs(a.value) + a.error, np.abs(b.value) + b.error)
        carried = reach - product(np.abs(a.value), np.abs(b.value))
        error = carried + (node.data[1] + 1) * (self.unit * reach + self.format.smallest)
        return _Bounded(product(a.value, b.value), np.where(reach < self.largest, error, np.inf))

    def _choice(self, node: Node, vector: _Bounded, place: _Bounded | None = None) -> _Bounded:
        worst = vector.error.max(axis=0, keepdims=True)
        if place is None:
            value = vector.value.max(axis=0, keepdims=True)
            return _Bounded(value, np.where(np.isnan(value), np.inf, worst))
        if node.op == "search":
            reach = place.error + self.unit * np.abs(place.value)
            moved = search(vector.value, place.value - reach) != search(vector.value, place.value + reach)
            return _Bounded(search(vector.value, place.value), (moved | np.isinf(place.error)) * 1.0)
        value, error = (rearranged(node, [part, place.value]) for part in vector)
        spread = np.nan_to_num(np.ptp(vector.value, axis=0, keepdims=True), nan=np.inf, posinf=np.inf)
        return _Bounded(value, np.where(place.error > 0, spread + worst, error))

    def repeat(self, loop: int, current: list[_Bounded]) -> list[_Bounded]:
        """Worst cases compound from turn to turn, even in a stable scheme, until they bound nothing.

        So the errors of the turns are added up, and what the loop really makes of them is measured on runs that
        are disturbed by that much in every turn.
        """
        count = self.graph.loops[loop].count
        if count <= _LONGEST_WORST_CASE_LOOP:
            return super().repeat(loop, current)
        rng = np.random.default_rng(0)

        def turn(values: Sequence[Array]) -> list[_Bounded]:
            return self.iterate(loop, [_certain(value) for value in values])

        def disturbed(runs: Sequence[_Bounded], by: Sequence[_Bounded]) -> list[Array]:
            return [run.value + e * rng.uniform(-2, 2, e.shape) for run, (_, e) in zip(runs, by, strict=True)]

        totals = [entry.error for entry in current]
        others = [disturbed(current, current) for _ in range(_DISTURBED_RUNS)]
        for _ in range(count):
            current = turn([entry.value for entry in current])
            totals = [total + entry.error for total, entry in zip(totals, current, strict=True)]
            others = [disturbed(turn(other), current) for other in others]
        finals = []
        for (value, _), total, *ends in zip(current, totals, *others, strict=True):
            # Errors spread along a vector, so each element may have that of the worst.
            error = (total + 8 * sum(np.abs(end - value) for end in ends)).max(axis=0, keepdims=True)
            finals.append(_Bounded(*np.broadcast_arrays(value, np.nan_to_num(error, nan=np.inf, posinf=np.inf))))
        return finals


class _AnalysisWithoutJumps(_Analysis):
    def evaluate(self, node: Node, args: list[_Bounded]) -> _Bounded:
        result = super().evaluate(node, args)
        return _certain(result.value) if node.kind != "real" or node.op == "floor" else result


def _doubt(op: str, args: Sequence[_Bounded]) -> Array:
    """Where a condition may go either way."""
    if op == "not":
        return args[0].error
    a, b = args
    if op in ("and", "or"):
        deciding = op == "or"
        return np.asarray((a.error | b.error) & (a.error | (a.value != deciding)) & (b.error | (b.value != deciding)))
    reach = a.error + b.error
    return np.asarray(np.isinf(reach) | ((reach > 0) & (np.abs(a.value - b.value) <= reach)))


def _selection_error(condition: _Bounded, a: _Bounded, b: _Bounded) -> Array:
    error = np.where(condition.value, a.error, b.error)
    if not condition.error.any():
        return error
    either = np.nan_to_num(np.abs(a.value - b.value), nan=np.inf, posinf=np.inf) + np.maximum(a.error, b.error)
    return np.where(condition.error, either, error)
