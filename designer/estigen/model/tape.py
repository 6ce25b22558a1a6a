"""Expressions as a list of instructions, evaluated in float64 for many cases at once.

One compiled loop runs every tape, so a new plant costs no compilation and no text of the user's is ever executed.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import sympy
from numpy.typing import ArrayLike

from estigen.arrays import Floats, Ints, compiled
from estigen.codegen.functions import Clamp, Fails, Group, Lookup, Select, Slope
from estigen.spec.plant_keys import Table

LANES = 64
"""Cases that go through each instruction together: enough for SIMD, few enough for the first-level cache."""

ADD, SUB, MUL, DIV, SELECT, LESS, AT_MOST, EQUAL, SQRT, SIN, COS, TAN, ATAN, ATAN2, EXP, LOG, TANH, POW, MAP = range(19)
_DIRECT = {
    sympy.sin: SIN,
    sympy.cos: COS,
    sympy.tan: TAN,
    sympy.atan: ATAN,
    sympy.atan2: ATAN2,
    sympy.exp: EXP,
    sympy.log: LOG,
    sympy.tanh: TANH,
    sympy.Lt: LESS,
    sympy.Le: AT_MOST,
    sympy.Eq: EQUAL,
    Select: SELECT,
}


class Tape:
    """`tape(values)` gives the expressions, stacked, for arrays of values by symbol. A condition gives 0 or 1.

    A compiled loop can call `run_tape(tape.code, tape.maps, registers)` itself. The registers are (len(tape.blank),
    lanes), start as `blank`, and take `arguments` in their first rows; the results are in the rows `results`.
    """

    def __init__(
        self,
        expressions: Sequence[sympy.Basic],
        tables: Mapping[str, Table] | None = None,
        arguments: Sequence[sympy.Symbol] | None = None,
    ) -> None:
        self._tables = tables or {}
        if arguments is None:
            free = {symbol for expression in expressions for symbol in expression.free_symbols}
            arguments = sorted((symbol for symbol in free if symbol.name not in self._tables), key=str)
        self.arguments = tuple(arguments)
        self._known: dict[object, int] = {symbol: index for index, symbol in enumerate(self.arguments)}
        self._blank = [0.0] * len(self.arguments)
        self._code: list[tuple[int, ...]] = []
        self._maps: list[float] = []
        self._map_starts: dict[str, int] = {}
        self.results: Ints = np.array([self._register(expression) for expression in expressions], dtype=np.int64)
        self.code: Ints = np.array(self._code, dtype=np.int64).reshape(-1, 6)
        self.maps: Floats = np.array(self._maps, dtype=np.float64)
        self.blank: Floats = np.array(self._blank, dtype=np.float64)

    def __call__(self, values: Mapping[sympy.Symbol, ArrayLike], shape: tuple[int, ...] = ()) -> Floats:
        """(expressions, *shape), where the shape is that of the values in use, broadcast with `shape`."""
        given = [np.asarray(values[symbol]) for symbol in self.arguments]
        shape = np.broadcast_shapes(shape, *(value.shape for value in given))
        stacked = np.empty((len(given), *shape))
        for index, value in enumerate(given):
            stacked[index] = value
        flat = stacked.reshape(len(given), math.prod(shape))
        return _evaluate(self.code, self.maps, self.blank, self.results, flat).reshape(len(self.results), *shape)

    def _register(self, expression: sympy.Basic) -> int:
        if expression not in self._known:
            self._known[expression] = self._translate(expression)
        return self._known[expression]

    def _constant(self, value: float) -> int:
        if (key := ("constant", value)) not in self._known:
            self._known[key] = len(self._blank)
            self._blank.append(value)
        return self._known[key]

    def _emit(self, operation: int, a: int, b: int = 0, c: int = 0, mode: int = 0) -> int:
        if (key := (operation, a, b, c, mode)) not in self._known:
            self._known[key] = len(self._blank)
            self._code.append((operation, len(self._blank), a, b, c, mode))
            self._blank.append(0.0)
        return self._known[key]

    def _chain(self, operation: int, registers: Sequence[int]) -> int:
        return reduce(lambda a, b: self._emit(operation, a, b), registers)

    def _negated(self, condition: int) -> int:
        return self._emit(SUB, self._constant(1.0), condition)

    def _translate(self, node: sympy.Basic) -> int:
        if node.is_Number or node.is_NumberSymbol or node in (sympy.true, sympy.false):
            return self._constant(float(node) if isinstance(node, sympy.Expr) else float(bool(node)))
        if node.is_Add:
            added = [self._register(term) for term in node.args if term.as_coeff_Mul()[0] != -1]
            taken = [self._register(-term) for term in node.args if term.as_coeff_Mul()[0] == -1]
            return self._chain(SUB, [self._chain(ADD, added or [self._constant(0.0)]), *taken])
        if node.is_Mul or node.is_Pow:
            return self._product(sympy.Mul.make_args(node))
        if isinstance(node, Lookup | Slope):
            return self._lookup(node)
        parts = [self._register(argument) for argument in node.args]
        if node.func in _DIRECT:
            return self._emit(_DIRECT[node.func], *parts)
        if isinstance(node, sympy.Gt | sympy.Ge):
            return self._emit(LESS if isinstance(node, sympy.Gt) else AT_MOST, *parts[::-1])
        if isinstance(node, sympy.Ne | Fails):
            return self._negated(self._chain(EQUAL, parts))
        if isinstance(node, sympy.And | Group):
            return self._chain(MUL, parts)
        if isinstance(node, sympy.Or):
            return self._emit(LESS, self._constant(0.0), self._chain(ADD, parts))
        if isinstance(node, Clamp):
            x, low, high = parts
            below = self._emit(SELECT, self._emit(LESS, x, high), x, high)
            return self._emit(SELECT, self._emit(LESS, low, x), below, low)
        raise NotImplementedError(f"a tape cannot evaluate {node}")

    def _product(self, factors: Sequence[sympy.Expr]) -> int:
        above, below = [], []
        for factor in factors:
            if not factor.is_Pow:
                above.append(self._register(factor))
            elif factor.exp.is_Number and factor.exp < 0:
                below.append(self._power(factor.base, -factor.exp))
            else:
                above.append(self._power(*factor.args))
        product = self._chain(MUL, above or [self._constant(1.0)])
        return self._emit(DIV, product, self._chain(MUL, below)) if below else product

    def _power(self, base: sympy.Expr, exponent: sympy.Expr) -> int:
        register = self._register(base)
        if not (2 * exponent).is_Integer or exponent > 8:
            return self._emit(POW, register, self._register(exponent))
        root = [] if exponent.is_Integer else [self._emit(SQRT, register)]
        return self._chain(MUL, [register] * int(exponent) + root)

    def _lookup(self, node: Lookup | Slope) -> int:
        name, *point = node.args
        mode = int(point.pop(0)) + 1 if isinstance(node, Slope) else 0
        if name.name not in self._map_starts:
            table = self._tables[name.name]
            # A map of one axis is stored as one of two that does not vary along the second.
            first, second = (*table.axes, (0.0, 1.0))[:2]
            grid = np.broadcast_to(np.reshape(table.values, (len(first), -1)), (len(first), len(second)))
            self._map_starts[name.name] = len(self._maps)
            self._maps += [len(first), len(second), *first, *second, *grid.ravel()]
        x, y = (*map(self._register, point), self._constant(0.0))[:2]
        return self._emit(MAP, x, y, self._map_starts[name.name], mode)


@compiled
def _locate(maps: Floats, start: int, count: int, x: float) -> tuple[int, float, float]:
    """The interval that holds x, the fraction of the way through it, and that fraction's slope."""
    low, high = 0, count - 1
    while high - low > 1:
        middle = (low + high) // 2
        if x < maps[start + middle]:
            high = middle
        else:
            low = middle
    slope = 1.0 / (maps[start + high] - maps[start + low])
    fraction = (x - maps[start + low]) * slope
    if fraction < 0.0 or fraction > 1.0:
        return low, 1.0 if fraction > 1.0 else 0.0, 0.0
    return low, fraction, slope


@compiled
def _interpolate(maps: Floats, start: int, x: float, y: float, mode: int) -> float:
    rows, columns = int(maps[start]), int(maps[start + 1])
    i, u, du = _locate(maps, start + 2, rows, x)
    j, v, dv = _locate(maps, start + 2 + rows, columns, y)
    corner = start + 2 + rows + columns + i * columns + j
    near_rise, far_rise = maps[corner + 1] - maps[corner], maps[corner + columns + 1] - maps[corner + columns]
    near, far = maps[corner] + v * near_rise, maps[corner + columns] + v * far_rise
    value: float = near + u * (far - near)
    if mode == 1:
        value = (far - near) * du
    elif mode == 2:
        value = (near_rise + u * (far_rise - near_rise)) * dv
    return value


@compiled
def _elementary(operation: int, x: float, y: float) -> float:
    if operation == SIN:
        return math.sin(x)
    if operation == COS:
        return math.cos(x)
    if operation == EXP:
        return math.exp(x)
    if operation == TANH:
        return math.tanh(x)
    if operation == ATAN:
        return math.atan(x)
    if operation == LOG:
        return math.log(x)
    if operation == POW:
        return math.pow(x, y)
    if operation == SQRT:
        return math.sqrt(x)
    if operation == EQUAL:
        return 1.0 if x == y else 0.0
    return math.tan(x) if operation == TAN else math.atan2(x, y)


@compiled
def run_tape(code: Ints, maps: Floats, r: Floats) -> None:
    lanes = r.shape[1]
    for line in range(len(code)):
        operation, c = code[line, 0], code[line, 4]
        # Unsigned indices spare the test for a negative one, which would keep the loops from being vectorised.
        out, a, b = np.uint64(code[line, 1]), np.uint64(code[line, 2]), np.uint64(code[line, 3])
        if operation == MUL:
            for k in range(lanes):
                r[out, k] = r[a, k] * r[b, k]
        elif operation == ADD:
            for k in range(lanes):
                r[out, k] = r[a, k] + r[b, k]
        elif operation == SUB:
            for k in range(lanes):
                r[out, k] = r[a, k] - r[b, k]
        elif operation == DIV:
            for k in range(lanes):
                r[out, k] = r[a, k] / r[b, k]
        elif operation == SELECT:
            for k in range(lanes):
                r[out, k] = r[b, k] if r[a, k] != 0.0 else r[c, k]
        elif operation in (LESS, AT_MOST):
            for k in range(lanes):
                r[out, k] = 1.0 if r[a, k] < r[b, k] or (operation == AT_MOST and r[a, k] == r[b, k]) else 0.0
        elif operation == MAP:
            for k in range(lanes):
                r[out, k] = _interpolate(maps, c, r[a, k], r[b, k], code[line, 5])
        else:
            for k in range(lanes):
                r[out, k] = _elementary(operation, r[a, k], r[b, k])


@compiled
def blank_registers(blank: Floats, lanes: int) -> Floats:
    registers = np.empty((len(blank), lanes))
    for row in range(len(blank)):
        for k in range(lanes):
            registers[row, k] = blank[row]
    return registers


@compiled
def _evaluate(code: Ints, maps: Floats, blank: Floats, results: Ints, arguments: Floats) -> Floats:
    cases = arguments.shape[1]
    values = np.empty((len(results), cases))
    registers = blank_registers(blank, LANES if cases > LANES else cases)
    for first in range(0, cases, LANES):
        lanes = LANES if cases - first > LANES else cases - first
        for row in range(len(arguments)):
            for k in range(lanes):
                registers[row, k] = arguments[row, first + k]
        run_tape(code, maps, registers)
        for row in range(len(results)):
            for k in range(lanes):
                values[row, first + k] = registers[results[row], k]
    return values
