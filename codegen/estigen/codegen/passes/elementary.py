"""Elementary functions in primitive operations, so that the C needs no library and every core gives the same bits.

Each reduces its argument to a short interval and evaluates a Chebyshev fit there. NaN gives NaN, and no argument
reaches a conversion to an integer that cannot hold it.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import mpmath

from estigen.codegen.graph import Graph, Procedure
from estigen.codegen.operations import Format
from estigen.codegen.terms import Scalar, Term, apply, limit, select

_PRECISE = mpmath.mp.clone()
_PRECISE.prec = 200


def _named(name: str, value: Scalar) -> Scalar:
    value.graph.names.setdefault(value.index, name)
    return value


def _fit(x: Term, function: Callable[[Any], Any], low: float, high: float, terms: tuple[int, int]) -> Scalar:
    """The function on [low, high] by Horner's rule, with as many `terms` as float32 and float64 need."""
    result, *rest = map(float, _PRECISE.chebyfit(function, [low, high], terms[x.graph.format.bytes == 8]))
    for coefficient in rest:
        result = _named("series", result * x + coefficient)
    return result


def _odd_fit(x: Term, function: Callable[[Any], Any], high: float, terms: tuple[int, int]) -> Scalar:
    """An odd function of slope one at zero, on [-high, high]."""
    square = _named("square", x * x)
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


def _sinusoid(x: Term, cosine: bool) -> Scalar:
    form = x.graph.format
    size = _named("size", abs(x))
    usable = _named("usable", size < largest_angle(form))
    half_turns = _named("half_turns", select(usable, size, 0.0) * (1 / math.pi) + (0.0 if cosine else 0.5))
    count = _named("count", apply("to_int", half_turns))
    nearest_zero = _named("nearest_zero", apply("to_real", count) + (0.5 if cosine else 0.0))
    rest = _named("angle", select(usable, size, size - size))
    for piece in _pieces(+_PRECISE.pi, form.fraction_bits // 2 + 1, 4):
        rest = _named("rest", rest - nearest_zero * piece)
    wave = _named("wave", limit(_named("fitted", _odd_fit(rest, _PRECISE.sin, 1.5725, (5, 9))), -1.0, 1.0))
    if cosine:
        return select(apply("odd", count), wave, -wave)
    positive = _named("of_size", select(apply("odd", count), -wave, wave))
    return select(x < 0.0, -positive, positive)


def _atan(x: Term) -> Scalar:
    size = _named("size", abs(x))
    steep = _named("steep", size > 1.0)
    angle = _named("angle", _odd_fit(_named("ratio", select(steep, 1.0 / size, size)), _PRECISE.atan, 1.0, (9, 21)))
    positive = _named("of_size", select(steep, math.pi / 2 - angle, angle))
    return select(x < 0.0, -positive, positive)


def _atan2(y: Term, x: Term) -> Scalar:
    rise, run = _named("rise", abs(y)), _named("run", abs(x))
    slope = _named("slope", select(apply("eq", rise, run), select(rise > 0.0, 1.0, 0.0), rise / run))
    angle = _named("angle", apply("atan", slope))
    upper = _named("upper", select(x < 0.0, math.pi - angle, angle))
    return select(y < 0.0, -upper, upper)


def _exp(x: Term) -> Scalar:
    form = x.graph.format
    # Beyond these the result is zero or infinite in any case.
    low, high = -(form.bias + form.fraction_bits + 2) * math.log(2), (form.bias + 2) * math.log(2)
    rest = held = _named("held", limit(x, low, high))
    lift = 2 * form.bias
    lifted = _named("lifted", select(apply("eq", held, held), held, low) * (1 / math.log(2)) + (lift + 0.5))
    count = _named("doublings", apply("to_int", lifted) - lift)
    for piece in _pieces(+_PRECISE.ln2, form.fraction_bits - 11, 2):
        rest = _named("rest", rest - apply("to_real", count) * piece)
    series = _fit(rest, lambda r: (_PRECISE.expm1(r) - r) / r**2 if abs(r) > 1e-20 else 0.5, -0.347, 0.347, (5, 11))
    near_one = _named("near_one", (rest + rest * rest * series) + 1.0)
    half = _named("half", apply("half", count))
    return near_one * apply("power_of_two", half) * apply("power_of_two", count - half)


def _normal(x: Term) -> tuple[Term, Term, int]:
    """Whether x is subnormal; x, scaled up if it is; and the even power of two that did so."""
    shift = 2 * (x.graph.format.fraction_bits // 2 + 1)
    tiny = _named("tiny", x < x.graph.format.smallest)
    return tiny, _named("normal", select(tiny, x * 2.0**shift, x)), shift


def _of_positive(x: Term, result: Term, at_zero: float) -> Scalar:
    unusual = _named("unusual", select(x < 0.0, math.nan, select(apply("eq", x, 0.0), at_zero, x)))
    return select((x > 0.0) & (x <= x.graph.format.largest), _named("usual", result), unusual)


def _log(x: Term) -> Scalar:
    tiny, normal, shift = _normal(x)
    mantissa = _named("mantissa", apply("mantissa", normal))
    upper = _named("upper", mantissa > math.sqrt(2))
    exponent = _named("exponent", apply("to_real", apply("exponent", normal)))
    doublings = _named("doublings", exponent + select(upper, 1.0, 0.0) - select(tiny, shift, 0.0))
    excess = _named("excess", select(upper, mantissa * 0.5, mantissa) - 1.0)
    # log(1 + e) = 2 atanh(r) with r = e / (2 + e), and 2 r = e - r e.
    ratio = _named("ratio", excess / (excess + 2.0))
    square = _named("square", ratio * ratio)
    series = _fit(
        square, lambda s: 2 * (_PRECISE.atanh(_PRECISE.sqrt(s)) / _PRECISE.sqrt(s) - 1) / s, 0, 0.0295, (3, 7)
    )
    high, low = _pieces(+_PRECISE.ln2, x.graph.format.fraction_bits - 11, 2)
    correction = _named("correction", doublings * low - ratio * (excess - square * series))
    return _of_positive(x, doublings * high + (excess + correction), -math.inf)


def _sqrt(x: Term) -> Scalar:
    tiny, normal, shift = _normal(x)
    root = _named("root", apply("root_guess", normal))
    for _ in range(3 if x.graph.format.bytes == 4 else 4):
        root = _named("root", (root + normal / root) * 0.5)
    return _of_positive(x, select(tiny, root * 2.0 ** (-shift // 2), root), 0.0)


def _tanh(x: Term) -> Scalar:
    size = _named("size", abs(x))
    outer = _named("outer", 1.0 - 2.0 / (apply("exp", size + size) + 1.0))
    inner = _named("inner", _odd_fit(x, _PRECISE.tanh, 0.625, (5, 12)))
    return select(size < 0.625, inner, select(x < 0.0, -outer, outer))


def _floor(x: Term) -> Scalar:
    # The value that is compared is the one that is converted, so that a static analyser can see that it fits.
    size = _named("size", abs(x))
    fractional = _named("fractional", size < 2.0**x.graph.format.fraction_bits)
    truncated = _named("truncated", apply("to_real", apply("to_int", select(fractional, size, 0.0))))
    whole = _named("whole", select(x < 0.0, -truncated, truncated))
    return select(fractional, select(whole > x, whole - 1.0, whole), x)


_EXPANSIONS: dict[str, Callable[..., Scalar]] = {
    "floor": _floor,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "sin": lambda x: _sinusoid(x, cosine=False),
    "cos": lambda x: _sinusoid(x, cosine=True),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "atan": _atan,
    "atan2": _atan2,
}


def parameters(function: str) -> tuple[str, ...]:
    return ("y", "x") if function == "atan2" else ("x",)


@cache
def expansion(function: str, number_format: Format) -> Procedure:
    """The function as a procedure of its scalar inputs, with one output."""
    graph = Graph(number_format)
    inputs = [Term(graph, graph.node("input", (), index, "real", None)) for index in range(len(parameters(function)))]
    return Procedure(graph, ((_EXPANSIONS[function](*inputs).index,),))
