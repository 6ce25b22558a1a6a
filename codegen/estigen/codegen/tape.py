"""A graph as a list of instructions, evaluated in float64 for many cases at once.

One compiled loop runs every tape, so a new plant costs no compilation and no text of the user's is ever executed.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from estigen.codegen import simd
from estigen.codegen.graph import Procedure
from estigen.codegen.interpreter import Walk
from estigen.codegen.jit import compiled
from estigen.codegen.nodes import Node
from estigen.codegen.passes.placement import is_join, placed
from estigen.codegen.program import Port, State, spans

Indices = NDArray[np.integer[Any]]
Numbers = NDArray[np.floating[Any]]

LANES = 64
"""Cases that go through each instruction together: enough for SIMD, few enough for the first-level cache."""

_NAMES = (
    "mul add_product sub_product add sub div select lt le or eq abs "
    "skip at search floor to_int sqrt sin cos tan atan atan2 exp log tanh pow"
)
_CODES = {name: code for code, name in enumerate(_NAMES.split())}
_MUL, _ADD_PRODUCT, _SUB_PRODUCT, _ADD, _SUB, _DIV, _SELECT, _LT, _LE, _OR, _EQ, _ABS = range(12)
_SKIP, _AT, _SEARCH, _FLOOR, _TO_INT, _SQRT, _SIN, _COS, _TAN, _ATAN, _ATAN2, _EXP, _LOG, _TANH, _POW = range(12, 27)


@dataclass(frozen=True, eq=False)
class Tape:
    """A compiled loop can call `run_tape(tape.code, tape.tables, registers)` itself.

    The registers come from `blank_registers`. Their first rows take the arguments: the canonical state
    and then the inputs. The rows `results` then have the outputs, the status bits and the next state. `setup` is the
    arithmetic on constants alone, which `blank` already has, and `constants` has the row of each named scalar.
    """

    code: Indices
    tables: Numbers
    blank: Numbers
    results: Indices
    setup: Indices
    constants: Mapping[str, int]

    @classmethod
    def of(cls, scalars: Procedure, inputs: Sequence[Port], states: Sequence[State] = ()) -> "Tape":
        """Of a procedure in which every vector has been unrolled."""
        return _Recording(scalars, inputs, states).finish().tuned({})

    def tuned(self, numbers: Mapping[str, float]) -> Self:
        """With other values for some of the named constants."""
        registers = blank_registers(self.blank, 1)
        for name in numbers.keys() & self.constants.keys():
            registers[self.constants[name]] = numbers[name]
        run_tape(self.setup, self.tables, registers)
        return replace(self, blank=registers[:, 0].copy())

    def __call__(self, arguments: Numbers) -> Numbers:
        """From (arguments, cases) to (results, cases)."""
        return _evaluate(self.code, self.tables, self.blank, self.results, arguments)

    def recur(self, inputs: Numbers, edges: Indices, state: Numbers) -> Numbers:
        """The outputs and status bits, (rows, those), of runs stored end to end. Advances `state`, (runs, size)."""
        shown, following = np.split(self.results, [len(self.results) - state.shape[1]])
        results = np.empty((len(inputs), len(shown)))
        _recur(self.code, self.tables, self.blank, following, shown, inputs, edges, state, results)
        return results


class _Recording(Walk[Sequence[int]]):
    """A value is the virtual registers of its elements."""

    def __init__(self, procedure: Procedure, inputs: Sequence[Port], states: Sequence[State]) -> None:
        super().__init__(procedure)
        located = [range(span.start, span.stop) for span in spans([*states, *inputs])]
        self.leaves = {"state": located[: len(states)], "input": located[len(states) :]}
        self.count = self.arguments = sum(map(len, located))
        self.numbers: dict[int, float] = {}
        self.constants: dict[str, int] = {}
        self.lines: dict[int, tuple[int, ...]] = {}
        self.setup: dict[int, tuple[int, ...]] = {}
        self.tables: list[float] = []
        self._starts: dict[tuple[int, ...], int] = {}
        self.nodes_of_lines: dict[int, int] = {}
        self.index = -1
        self.zero, self.one = self._number(0.0), self._number(1.0)
        self.run()

    def evaluate(self, node: Node, args: list[Sequence[int]]) -> Sequence[int]:
        op = node.op
        if op in _CODES and op not in ("at", "search"):
            return (self._line(_CODES[op], *(arg[0] for arg in args)),)
        match op:
            case "state" | "input":
                return self.leaves[op][int(node.data)]
            case "literal":
                return (self._number(node.data),)
            case "constant":
                registers = [self._number(number) for number in node.data.numbers.ravel().tolist()]
                self.constants |= {} if node.size else {node.data.name: registers[0]}
                return registers
            case "pick" | "gather":
                return [args[0][index] for index in ([node.data] if op == "pick" else node.data)]
            case "concat":
                return [register for arg in args for register in arg]
            case "and":
                return (self._line(_MUL, args[0][0], args[1][0]),)
            case "neg" | "not":
                return (self._line(_SUB, self.zero if op == "neg" else self.one, args[0][0]),)
            case "at":
                return (self._at(args[0][node.data :], args[1][0]),)
            case "search":
                return (self._line(_SEARCH, args[1][0], start=self._start(args[0])),)
        return args[0]

    def _number(self, number: float) -> int:
        self.numbers[self.count] = float(number)
        self.count += 1
        return self.count - 1

    def _line(self, code: int, a: int, b: int | None = None, c: int | None = None, start: int = 0) -> int:
        operands = (a, a if b is None else b, a if c is None else c)
        if all(register in self.numbers for register in operands):
            self.setup[self.count] = (code, *operands, start)
            return self._number(0.0)
        self.lines[self.count], self.nodes_of_lines[self.count] = (code, *operands, start), self.index
        self.count += 1
        return self.count - 1

    def _at(self, vector: Sequence[int], index: int) -> int:
        if all(register in self.numbers and register not in self.setup for register in vector):
            return self._line(_AT, index, start=self._start(vector))
        chosen = vector[0]
        for place, register in enumerate(vector[1:], 1):
            chosen = self._line(_SELECT, self._line(_LT, index, self._number(place)), chosen, register)
        return chosen

    def _start(self, vector: Sequence[int]) -> int:
        """Where the tables have the length of a constant vector, followed by its numbers."""
        if (key := tuple(vector)) not in self._starts:
            self._starts[key] = len(self.tables)
            self.tables += [len(vector), *(self.numbers[register] for register in vector)]
        return self._starts[key]

    def _results(self) -> list[int]:
        procedure = self.procedure
        nodes = [*(part for parts in procedure.outputs for part in parts), *procedure.status]
        registers = [register for node in nodes for register in self.values[node]]
        for position, own in enumerate(self.leaves["state"]):
            if position in procedure.pushes:
                registers += [*self.values[procedure.pushes[position]], *own[:-1]]
            else:
                registers += [r for part in procedure.updates.get(position, ()) for r in self.values[part]] or own
        # An argument is copied, since its register takes the new state before all results have been read.
        return [self._line(_MUL, r, self.one) if r < self.arguments else r for r in registers]

    def _conditions(self) -> dict[int, int]:
        """For each line that only one branch of a group needs, the register that says whether it is taken."""
        graph, procedure = self.graph, self.procedure
        if not any(region.kind == "then" and region.name for region in graph.regions):
            return {}
        joins = (graph.nodes[index] for index in procedure.live if is_join(graph.nodes[index]))
        taken = {join.data: self.values[join.args[0]][0] for join in joins if graph.regions[join.data].name}
        regions = placed(procedure)
        return {line: taken[regions[node]] for line, node in self.nodes_of_lines.items() if regions[node] in taken}

    def _join_products(self, results: Sequence[int]) -> None:
        """A product that only a sum reads is worked out in that sum's line. It is still rounded on its own."""
        uses = Counter([*results, *(register for line in self.lines.values() for register in set(line[1:4]))])
        for result, (code, a, b, *_) in self.lines.items():
            for term, product in ((a, b), (b, a))[: {_ADD: 2, _SUB: 1}.get(code, 0)]:
                if a != b and uses[product] == 1 and self.lines.get(product, [_ADD])[0] == _MUL:
                    joined = _ADD_PRODUCT if code == _ADD else _SUB_PRODUCT
                    self.lines[result] = (joined, term, *self.lines[product][1:3], 0)
                    break

    def finish(self) -> Tape:
        """Registers are used again, so that they stay in the cache."""
        conditions, results = self._conditions(), self._results()
        self._join_products(results)
        rows = {register: register for register in range(self.arguments)}
        blank, free, code = [0.0] * self.arguments, list[int](), list[tuple[int, ...]]()

        def row(register: int) -> int:
            if register not in rows:
                is_new = register in self.numbers or not free
                rows[register] = len(blank) if is_new else free.pop()
                blank.extend([self.numbers.get(register, 0.0)] * is_new)
            return rows[register]

        shown = [row(register) for register in results]
        # Going backwards, a register is taken at its last use and is free again before its line.
        for condition, lines in groupby(reversed(self.lines.items()), key=lambda line: conditions.get(line[0])):
            later = len(code)
            for result, (operation, a, b, c, start) in lines:
                if result in rows:
                    code.append((operation, rows[result], row(a), row(b), row(c), start))
                    free.append(rows[result])
            if condition is not None and len(code) > later:
                code.append((_SKIP, *[row(condition)] * 4, len(code) - later))
        setup = [(line[0], row(result), *map(row, line[1:4]), line[4]) for result, line in self.setup.items()]
        return Tape(
            np.array(code[::-1], dtype=np.int64).reshape(-1, 6),
            np.array(self.tables, dtype=np.float64),
            np.array(blank),
            np.array(shown, dtype=np.int64),
            np.array(setup, dtype=np.int64).reshape(-1, 6),
            {name: rows[register] for name, register in self.constants.items() if register in rows},
        )


@compiled
def _elementary(operation: int, x: float, y: float) -> float:
    if operation <= _SQRT:
        return math.sqrt(x) if operation == _SQRT else float(np.floor(x) if operation == _FLOOR else np.trunc(x))
    if operation <= _TAN:
        return math.sin(x) if operation == _SIN else math.cos(x) if operation == _COS else math.tan(x)
    if operation <= _EXP:
        return math.exp(x) if operation == _EXP else math.atan(x) if operation == _ATAN else math.atan2(x, y)
    return math.log(x) if operation == _LOG else math.tanh(x) if operation == _TANH else math.pow(x, y)


@compiled
def run_tape(code: Indices, tables: Numbers, r: Numbers) -> None:
    """`r` is contiguous, and has whole blocks of lanes."""
    lanes, line = r.shape[1], -1
    while line + 1 < len(code):
        line += 1
        operation = code[line, 0]
        out, a, b, c = code[line, 1] * lanes, code[line, 2] * lanes, code[line, 3] * lanes, code[line, 4] * lanes
        if operation == _MUL:
            for k in range(0, lanes, simd.BLOCK):
                simd.multiply(r, out + k, a + k, b + k, c + k)
        elif operation == _ADD_PRODUCT:
            for k in range(0, lanes, simd.BLOCK):
                simd.add_product(r, out + k, a + k, b + k, c + k)
        elif operation == _SUB_PRODUCT:
            for k in range(0, lanes, simd.BLOCK):
                simd.subtract_product(r, out + k, a + k, b + k, c + k)
        elif operation == _ADD:
            for k in range(0, lanes, simd.BLOCK):
                simd.add(r, out + k, a + k, b + k, c + k)
        elif operation == _SUB:
            for k in range(0, lanes, simd.BLOCK):
                simd.subtract(r, out + k, a + k, b + k, c + k)
        elif operation == _DIV:
            for k in range(0, lanes, simd.BLOCK):
                simd.divide(r, out + k, a + k, b + k, c + k)
        elif operation == _SELECT:
            for k in range(0, lanes, simd.BLOCK):
                simd.select(r, out + k, a + k, b + k, c + k)
        elif operation == _LT:
            for k in range(0, lanes, simd.BLOCK):
                simd.less(r, out + k, a + k, b + k, c + k)
        elif operation == _LE:
            for k in range(0, lanes, simd.BLOCK):
                simd.at_most(r, out + k, a + k, b + k, c + k)
        elif operation == _OR:
            for k in range(0, lanes, simd.BLOCK):
                simd.either(r, out + k, a + k, b + k, c + k)
        elif operation == _EQ:
            for k in range(0, lanes, simd.BLOCK):
                simd.equal(r, out + k, a + k, b + k, c + k)
        elif operation == _ABS:
            for k in range(0, lanes, simd.BLOCK):
                simd.absolute(r, out + k, a + k, b + k, c + k)
        elif operation == _SKIP:
            taken = 0.0
            for k in range(lanes):
                taken += r[code[line, 1], k]
            line += code[line, 5] if taken == 0.0 else 0
        else:
            # An unsigned index needs no test for counting from the end.
            to, x, y = np.uint64(code[line, 1]), np.uint64(code[line, 2]), np.uint64(code[line, 3])
            start = code[line, 5]
            if operation == _AT:
                last = tables[start] - 1.0
                for k in range(lanes):
                    place = r[x, k] if r[x, k] > 0.0 else 0.0
                    r[to, k] = tables[np.uint64(start + 1 + int(place if place < last else last))]
            elif operation == _SEARCH:
                for k in range(lanes):
                    first, left = 0, int(tables[start]) - 1
                    while left > 1:
                        half = left >> 1
                        first += half * (tables[np.uint64(start + 1 + first + half)] <= r[x, k])
                        left -= half
                    r[to, k] = first
            else:
                for k in range(lanes):
                    r[to, k] = _elementary(operation, r[x, k], r[y, k])


@compiled
def blank_registers(blank: Numbers, lanes: int) -> Numbers:
    """With spare lanes up to a whole block, and aligned with the cache's lines."""
    lanes = -(-lanes // simd.BLOCK) * simd.BLOCK
    memory = np.empty(len(blank) * lanes + 8)
    first = (8 - np.int64(memory.ctypes.data) // 8 % 8) % 8
    registers = memory[first : first + len(blank) * lanes].reshape((len(blank), lanes))
    for row in range(len(blank)):
        for k in range(lanes):
            registers[row, k] = blank[row]
    return registers


@compiled
def _evaluate(code: Indices, tables: Numbers, blank: Numbers, results: Indices, arguments: Numbers) -> Numbers:
    cases = arguments.shape[1]
    values = np.empty((len(results), cases))
    registers = blank_registers(blank, LANES if cases > LANES else cases)
    for first in range(0, cases, LANES):
        lanes = LANES if cases - first > LANES else cases - first
        for row in range(len(arguments)):
            for k in range(lanes):
                registers[row, k] = arguments[row, first + k]
        run_tape(code, tables, registers)
        for row in range(len(results)):
            for k in range(lanes):
                values[row, first + k] = registers[results[row], k]
    return values


@compiled
def _recur(
    code: Indices,
    tables: Numbers,
    blank: Numbers,
    following: Indices,
    shown: Indices,
    inputs: Numbers,
    edges: Indices,
    state: Numbers,
    results: Numbers,
) -> None:
    runs, size = state.shape
    for first in range(0, runs, LANES):
        lanes = LANES if runs - first > LANES else runs - first
        registers, longest = blank_registers(blank, lanes), 0
        for k in range(lanes):
            longest = max(longest, edges[first + k + 1] - edges[first + k])
            for i in range(size):
                registers[i, k] = state[first + k, i]
        for sample in range(longest):
            for k in range(lanes):
                row = edges[first + k] + sample
                if row < edges[first + k + 1]:
                    for i in range(inputs.shape[1]):
                        registers[size + i, k] = inputs[row, i]
            run_tape(code, tables, registers)
            for i in range(size):
                source = np.uint64(following[i])
                for k in range(lanes):
                    registers[i, k] = registers[source, k]
            for k in range(lanes):
                row = edges[first + k] + sample
                if row < edges[first + k + 1]:
                    for i in range(len(shown)):
                        results[row, i] = registers[shown[i], k]
                if row == edges[first + k + 1] - 1:
                    for i in range(size):
                        state[first + k, i] = registers[i, k]
