"""Elementary functions in primitive operations, so that the C needs no library and every core gives the same bits.

Each reduces its argument to a short interval and evaluates a Chebyshev fit there. NaN gives NaN, and no argument
reaches a conversion to an integer that cannot hold it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import mpmath

from estigen.codegen.graph import Graph, Procedure
from estigen.codegen.operations import Format

_PRECISE = mpmath.mp.clone()
_PRECISE.prec = 200


@dataclass(frozen=True)
class _Term:
    """A node with Python's operators, applied in the order written."""

    graph: Graph
    index: int

    def of(self, other: "_Term | float") -> "_Term":
        if isinstance(other, _Term):
            return other
        return _Term(self.graph, self.graph.literal(other, "int" if isinstance(other, int) else "real"))

    def apply(self, op: str, *others: "_Term | float") -> "_Term":
        return _Term(self.graph, self.graph.apply(op, self.index, *(self.of(other).index for other in others)))

    def named(self, name: str) -> "_Term":
        self.graph.names.setdefault(self.index, name)
        return self

    def choose(self, a: "_Term | float", b: "_Term | float") -> "_Term":
        return self.apply("select", a, b)

    def __add__(self, other: "_Term | float") -> "_Term":
        return self.apply("add", other)

    def __sub__(self, other: "_Term | float") -> "_Term":
        return self.apply("sub", other)

    def __mul__(self, other: "_Term | float") -> "_Term":
        return self.apply("mul", other)

    def __truediv__(self, other: "_Term | float") -> "_Term":
        return self.apply("div", other)

    def __neg__(self) -> "_Term":
        return self.apply("neg")

    def __lt__(self, other: "_Term | float") -> "_Term":
        return self.apply("lt", other)

    def __gt__(self, other: "_Term | float") -> "_Term":
        return self.of(other).apply("lt", self)


def _fit(x: _Term, function: Callable[[Any], Any], low: float, high: float, terms: tuple[int, int]) -> _Term:
    """The function on [low, high] by Horner's rule, with as many `terms` as float32 and float64 need."""
    first, *rest = map(float, _PRECISE.chebyfit(function, [low, high], terms[x.graph.format.bytes == 8]))
    result = x.of(first)
    for coefficient in rest:
        result = (result * x + coefficient).named("series")
    return result


def _odd_fit(x: _Term, function: Callable[[Any], Any], high: float, terms: tuple[int, int]) -> _Term:
    """An odd function of slope one at zero, on [-high, high]."""
    square = (x * x).named("square")
    series = _fit(square, lambda s: (function(_PRECISE.sqrt(s)) / _PRECISE.sqrt(s) - 1) / s, 0, high**2, terms)
    return x + x * (square * series)


def _pieces(number: Any, bits: int, count: int) -> list[float]:
    """Floats that add up to the number. All but the last are short, so their products with an integer are exact."""
    pieces = []
    for _ in range(count - 1):
        with _PRECISE.workprec(bits):
            pieces.append(float(+number))
        number -= pieces[-1]
    return [*pieces, float(number)]


def exact_angles(number_format: Format) -> float:
    """The size of angle up to which sin, cos and tan keep their accuracy. Beyond it they err by an ulp of the angle."""
    return 2.0 ** (number_format.fraction_bits // 2 + 1)


def largest_angle(number_format: Format) -> float:
    """The size of angle from which on sin, cos and tan treat it as zero."""
    return 2.0 ** (number_format.fraction_bits - 3)


def _sinusoid(x: _Term, cosine: bool) -> _Term:
    form = x.graph.format
    size = x.apply("abs").named("size")
    usable = (size < largest_angle(form)).named("usable")
    half_turns = usable.choose(size, 0.0) * (1 / math.pi) + (0.0 if cosine else 0.5)
    count = half_turns.named("half_turns").apply("to_int").named("count")
    nearest_zero = (count.apply("to_real") + (0.5 if cosine else 0.0)).named("nearest_zero")
    rest = usable.choose(size, size - size).named("angle")
    for piece in _pieces(+_PRECISE.pi, form.fraction_bits // 2 + 1, 4):
        rest = (rest - nearest_zero * piece).named("rest")
    fitted = _odd_fit(rest, _PRECISE.sin, 1.5725, (5, 9)).named("fitted")
    wave = _Term(x.graph, x.graph.limit(fitted.index, x.of(-1.0).index, x.of(1.0).index)).named("wave")
    if cosine:
        return count.apply("odd").choose(wave, -wave)
    positive = count.apply("odd").choose(-wave, wave).named("of_size")
    return (x < 0.0).choose(-positive, positive)


def _atan(x: _Term) -> _Term:
    size = x.apply("abs").named("size")
    steep = (size > 1.0).named("steep")
    angle = _odd_fit(steep.choose(x.of(1.0) / size, size).named("ratio"), _PRECISE.atan, 1.0, (9, 21)).named("angle")
    positive = steep.choose(x.of(math.pi / 2) - angle, angle).named("of_size")
    return (x < 0.0).choose(-positive, positive)


def _atan2(y: _Term, x: _Term) -> _Term:
    rise, run = y.apply("abs").named("rise"), x.apply("abs").named("run")
    slope = rise.apply("eq", run).choose((rise > 0.0).choose(1.0, 0.0), rise / run).named("slope")
    angle = slope.apply("atan").named("angle")
    upper = (x < 0.0).choose(x.of(math.pi) - angle, angle).named("upper")
    return (y < 0.0).choose(-upper, upper)


def _exp(x: _Term) -> _Term:
    form = x.graph.format
    # Beyond these the result is zero or infinite in any case.
    low, high = -(form.bias + form.fraction_bits + 2) * math.log(2), (form.bias + 2) * math.log(2)
    held = _Term(x.graph, x.graph.limit(x.index, x.of(low).index, x.of(high).index)).named("held")
    lift = 2 * form.bias
    lifted = (held.apply("eq", held).choose(held, low) * (1 / math.log(2)) + (lift + 0.5)).named("lifted")
    count = (lifted.apply("to_int") - lift).named("doublings")
    rest = held
    for piece in _pieces(+_PRECISE.ln2, form.fraction_bits - 11, 2):
        rest = (rest - count.apply("to_real") * piece).named("rest")
    series = _fit(rest, lambda r: (_PRECISE.expm1(r) - r) / r**2 if abs(r) > 1e-20 else 0.5, -0.347, 0.347, (5, 11))
    near_one = ((rest + rest * rest * series) + 1.0).named("near_one")
    half = count.apply("half").named("half")
    return near_one * half.apply("power_of_two") * (count - half).apply("power_of_two")


def _normal(x: _Term) -> tuple[_Term, _Term, int]:
    """Whether x is subnormal; x, scaled up if it is; and the even power of two that did so."""
    shift = 2 * (x.graph.format.fraction_bits // 2 + 1)
    tiny = (x < x.graph.format.smallest).named("tiny")
    return tiny, tiny.choose(x * 2.0**shift, x).named("normal"), shift


def _of_positive(x: _Term, result: _Term, at_zero: float) -> _Term:
    unusual = (x < 0.0).choose(math.nan, x.apply("eq", 0.0).choose(at_zero, x)).named("unusual")
    return (x > 0.0).apply("and", x.apply("le", x.graph.format.largest)).choose(result.named("usual"), unusual)


def _log(x: _Term) -> _Term:
    tiny, normal, shift = _normal(x)
    mantissa = normal.apply("mantissa").named("mantissa")
    upper = (mantissa > math.sqrt(2)).named("upper")
    exponent = normal.apply("exponent").apply("to_real").named("exponent")
    doublings = (exponent + upper.choose(1.0, 0.0) - tiny.choose(float(shift), 0.0)).named("doublings")
    excess = (upper.choose(mantissa * 0.5, mantissa) - 1.0).named("excess")
    # log(1 + e) = 2 atanh(r) with r = e / (2 + e), and 2 r = e - r e.
    ratio = (excess / (excess + 2.0)).named("ratio")
    square = (ratio * ratio).named("square")
    series = _fit(
        square, lambda s: 2 * (_PRECISE.atanh(_PRECISE.sqrt(s)) / _PRECISE.sqrt(s) - 1) / s, 0, 0.0295, (3, 7)
    )
    high, low = _pieces(+_PRECISE.ln2, x.graph.format.fraction_bits - 11, 2)
    correction = (doublings * low - ratio * (excess - square * series)).named("correction")
    return _of_positive(x, doublings * high + (excess + correction), -math.inf)


def _sqrt(x: _Term) -> _Term:
    tiny, normal, shift = _normal(x)
    root = normal.apply("root_guess").named("root")
    for _ in range(3 if x.graph.format.bytes == 4 else 4):
        root = ((root + normal / root) * 0.5).named("root")
    return _of_positive(x, tiny.choose(root * 2.0 ** (-shift // 2), root), 0.0)


def _tanh(x: _Term) -> _Term:
    size = x.apply("abs").named("size")
    outer = (x.of(1.0) - x.of(2.0) / ((size + size).apply("exp") + 1.0)).named("outer")
    inner = _odd_fit(x, _PRECISE.tanh, 0.625, (5, 12)).named("inner")
    return (size < 0.625).choose(inner, (x < 0.0).choose(-outer, outer))


def _floor(x: _Term) -> _Term:
    # The value that is compared is the one that is converted, so that a static analyser can see that it fits.
    size = x.apply("abs").named("size")
    fractional = (size < 2.0**x.graph.format.fraction_bits).named("fractional")
    truncated = fractional.choose(size, 0.0).apply("to_int").apply("to_real").named("truncated")
    whole = (x < 0.0).choose(-truncated, truncated).named("whole")
    return fractional.choose((whole > x).choose(whole - 1.0, whole), x)


_EXPANSIONS: dict[str, Callable[..., _Term]] = {
    "floor": _floor,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "sin": lambda x: _sinusoid(x, cosine=False),
    "cos": lambda x: _sinusoid(x, cosine=True),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "atan": _atan,
    "atan2": _atan2,
}


def parameters(function: str) -> tuple[str, ...]:
    return ("y", "x") if function == "atan2" else ("x",)


@cache
def expansion(function: str, number_format: Format) -> Procedure:
    """The function as a procedure of its scalar inputs, with one output."""
    graph = Graph(number_format)
    inputs = [_Term(graph, graph.node("input", (), index, "real", None)) for index in range(len(parameters(function)))]
    return Procedure(graph, ((_EXPANSIONS[function](*inputs).index,),))
