"""Python arithmetic recorded as a tape, and that tape run as a recursion over many runs at once.

The reference filter is written with NumPy's matrix operations on `Term`s. Recording it once and running the tape in a
compiled loop makes it fast enough to tune with, and a new plant costs no compilation.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Bools, Floats, Ints, compiled
from estigen.families.kalman.augmented import Function
from estigen.families.kalman.linearised import Point
from estigen.model.schemes import Scalar, Vector
from estigen.model.tape import ADD, DIV, LANES, LESS, MAP, MUL, SELECT, SQRT, SUB, blank_registers, run_tape
from estigen.spec.schema import Spec

_OPERATORS = {ADD: operator.add, SUB: operator.sub, MUL: operator.mul}
_CALL_COST, _MAP_COST = 25, 8


class Term:
    """A value that is known only when the tape runs. A condition is 0 or 1."""

    __slots__ = ("index", "recorder")

    def __init__(self, recorder: "Recorder", index: int) -> None:
        self.recorder, self.index = recorder, index

    def __add__(self, other: Scalar) -> Scalar:
        return self if other == 0 else self.recorder.emit(ADD, self, other)

    def __mul__(self, other: Scalar) -> Scalar:
        return 0 if other == 0 else self if other == 1 else self.recorder.emit(MUL, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Scalar) -> Scalar:
        return 0 if other is self else self if other == 0 else self.recorder.emit(SUB, self, other)

    def __rsub__(self, other: Scalar) -> Scalar:
        return self.recorder.emit(SUB, other, self)

    def __truediv__(self, other: Scalar) -> Scalar:
        return self if other == 1 else self.recorder.emit(DIV, self, other)

    def __rtruediv__(self, other: Scalar) -> Scalar:
        return 0 if other == 0 else self.recorder.emit(DIV, other, self)

    def __lt__(self, other: Scalar) -> Scalar:
        return self.recorder.emit(LESS, self, other)

    def __gt__(self, other: Scalar) -> Scalar:
        return self.recorder.emit(LESS, other, self)


@dataclass(frozen=True)
class Recursion:
    """A tape whose first registers take the state, then the inputs, and then a flag for each input."""

    code: Ints
    maps: Floats
    blank: Floats
    following: Ints
    watched: Ints

    @property
    def effort(self) -> int:
        """About the operations that the same step takes in generated code."""
        operations = self.code[:, 0]
        costs = np.select([operations == MAP, operations >= SQRT, operations == SELECT], [_MAP_COST, _CALL_COST, 0], 1)
        return int(costs.sum())

    def run(self, inputs: Floats, flags: Bools, edges: Ints, state: Floats) -> Floats:
        """The watched values, (rows, watched), of runs stored end to end. Advances `state`, (runs, size)."""
        watched = np.empty((len(inputs), len(self.watched)))
        _recur(self.code, self.maps, self.blank, self.following, self.watched, inputs, flags, edges, state, watched)
        return watched


class Recorder:
    """An `Algebra` whose scalars are terms. Arithmetic on known numbers is done at once, and none is recorded twice."""

    def __init__(self, spec: Spec, arguments: int) -> None:
        self._spec = spec
        self.arguments = [Term(self, index) for index in range(arguments)]
        self._count = arguments
        self._numbers: dict[float, int] = {}
        self._lines: dict[tuple[int, ...], Term] = {}
        self._maps: dict[bytes, int] = {}

    def let(self, name: str, value: Scalar) -> Scalar:
        return value

    def nominal(self, parameter: str) -> Scalar:
        return float(self._spec.parameters[parameter].mean)

    def select(self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
        if not isinstance(condition, Term) or a == b:
            return a if condition else b
        return self._line((SELECT, condition.index, self._index(a), self._index(b), 0))

    def call(self, function: Function, point: Point) -> Vector:
        tape = function.tape
        values = tape.blank.tolist()
        values[: len(tape.arguments)] = [point[symbol] for symbol in tape.arguments]
        for operation, result, a, b, c, mode in tape.code.tolist():
            x, y = values[a], values[b]
            if operation in _OPERATORS:
                values[result] = _OPERATORS[operation](x, y)
            elif operation == DIV and y != 0:
                values[result] = x / y
            elif operation == SELECT:
                values[result] = self.select(x, y, values[c])
            else:
                start = c + self._maps_start(tape.maps) if operation == MAP else 0
                values[result] = self._line((operation, self._index(x), self._index(y), start, mode))
        return [values[result] for result in tape.results]

    def emit(self, operation: int, a: Scalar, b: Scalar) -> Term:
        return self._line((operation, self._index(a), self._index(b), 0, 0))

    def finish(self, following: Vector, watched: Vector) -> Recursion:
        # An argument is copied, since its register takes the new state before the results are read.
        indices = [self._index(value) for value in (*following, *watched)]
        results = [self.emit(MUL, self.arguments[i], 1).index if i < len(self.arguments) else i for i in indices]
        places = {index: index for index in range(len(self.arguments))}
        places |= {index: len(places) + place for place, index in enumerate(self._numbers.values())}
        blank = [0.0] * len(self.arguments) + list(self._numbers)
        code = _allocate(self._lines, results, places, blank)
        rows = np.array([places[index] for index in results], dtype=np.int64)
        maps = np.frombuffer(b"".join(self._maps)).copy()
        return Recursion(code, maps, np.array(blank, dtype=np.float64), *np.split(rows, [len(following)]))

    def _line(self, line: tuple[int, ...]) -> Term:
        if (term := self._lines.get(line)) is None:
            term = self._lines[line] = Term(self, self._count)
            self._count += 1
        return term

    def _index(self, value: Scalar) -> int:
        if type(value) is Term:
            return value.index
        if value not in self._numbers:
            self._numbers[value] = self._count
            self._count += 1
        return self._numbers[value]

    def _maps_start(self, maps: Floats) -> int:
        return self._maps.setdefault(maps.tobytes(), sum(map(len, self._maps)) // maps.itemsize)


def _allocate(
    lines: dict[tuple[int, ...], Term], results: Sequence[int], places: dict[int, int], blank: list[float]
) -> Ints:
    """The lines that the results need, with registers reused so that they stay in the cache. Extends its arguments."""
    free, code = list[int](), []

    def place(index: int) -> int:
        if index not in places:
            places[index] = free.pop() if free else len(blank)
            blank.extend([0.0] * (places[index] == len(blank)))
        return places[index]

    for index in results:
        place(index)
    # Going backwards, a register is taken at its last use and is free again before its line.
    for (operation, a, b, c, mode), term in reversed(lines.items()):
        if term.index in places:
            code.append(
                (operation, places[term.index], place(a), place(b), place(c) if operation == SELECT else c, mode)
            )
            free.append(places[term.index])
    return np.array(code[::-1], dtype=np.int64).reshape(-1, 6)


@compiled
def _recur(
    code: Ints,
    maps: Floats,
    blank: Floats,
    following: Ints,
    watched: Ints,
    inputs: Floats,
    flags: Bools,
    edges: Ints,
    state: Floats,
    results: Floats,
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
                        registers[size + inputs.shape[1] + i, k] = flags[row, i]
            run_tape(code, maps, registers)
            for i in range(size):
                source = np.uint64(following[i])
                for k in range(lanes):
                    registers[i, k] = registers[source, k]
            for k in range(lanes):
                row = edges[first + k] + sample
                if row < edges[first + k + 1]:
                    for i in range(len(watched)):
                        results[row, i] = registers[watched[i], k]
                if row == edges[first + k + 1] - 1:
                    for i in range(size):
                        state[first + k, i] = registers[i, k]
