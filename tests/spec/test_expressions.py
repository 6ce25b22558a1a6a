import contextlib
import math

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from estigen.model.evaluator import Evaluator
from estigen.spec.expressions import ExpressionError, parse

NAMES = {"x": 0.7, "y": -1.3, "lambda": 2.0, "I": 3.0, "E": 5.0, "S": 7.0, "N": 0.5, "beta": 11.0, "θ": 0.25, "t": 4.0}


def value_of(text):
    tape = Evaluator([parse(text, sympy.Symbol).value])
    return float(tape({sympy.Symbol(name): value for name, value in NAMES.items()})[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -0.49),
        ("2^3^2", 512),
        ("2**-1*x", 0.35),
        ("x/2/5", 0.07),
        ("1/2*x - y - 1", 0.65),
        ("2*x^2 + 1", 1.98),
        ("lambda*I + E*S - N*beta", 35.5),
        ("θ² \u2212 1e-2·t", 0.0225),
        ("atan2(y, x) + atan2(0, y) + atan2(y, 0)", math.atan2(-1.3, 0.7) + math.pi / 2),
        ("min(x, y, 0) + max(x, y) + abs(y) + sign(y) + sign(0*x)", -0.3),
        ("where(x > 1 or not y > 0, 1, 2) + (0 < x < 0.5) + 4*(x >= 0.7 & y != 0)", 5),
        ("where(y > 0, log(y), 3)", 3),
        ("exp(1000*x - 700.5)", math.exp(-0.5)),
        ("x**1.5 + sqrt(x)^-1 + x^y + 2^x", 0.7**1.5 + 0.7**-0.5 + 0.7**-1.3 + 2**0.7),
        ("sin(pi/6) + tan(x)*cos(x) + atan(x) + tanh(y)", 0.5 + math.sin(0.7) + math.atan(0.7) + math.tanh(-1.3)),
    ],
)
def test_value(text, expected):
    assert value_of(text) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').system('true')", "not allowed"),
        ("x.real", "not allowed"),
        ("[x for x in y]", "not allowed"),
        ("x if y else 1", "where"),
        ("open(x)", "not a known function"),
        ("2x", r"product with \*"),
        ("0,5*x", "point"),
        ("x = 1", "=="),
        ("(x + 1", "ends"),
        ("", "ends"),
        ("sin(x, y)", "2 arguments"),
        ("sin + 1", "is a function"),
        ("x/(y - y)", "divides by zero"),
        ("sqrt(-1)", "no finite real value"),
        ("9**9**9**9", "no finite real value"),
        ("1e999", "too large"),
        ("1e300*1e300*x", "too large"),
        ("x**100000", "limit"),
        ("(" * 500 + "x" + ")" * 500, "nests"),
        ("-" * 500 + "x", "nests"),
        ("abs(" * 20 + "x" + ")" * 20, "limit"),
        ("x+" * 20_000 + "x", "characters"),
    ],
    ids=lambda value: value[:20],
)
def test_refusal(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        parse(text, sympy.Symbol)


_LEAVES = st.sampled_from(["x", "y", "N", "2", "0.25", "3e-1"])
_ARITHMETIC = st.recursive(
    _LEAVES,
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["+", "-", "*", "*-"]), inner).map("".join),
        st.tuples(inner, _LEAVES).map("/".join),
        st.tuples(st.sampled_from(["", "sin", "cos", "tanh", "abs", "-"]), inner).map(lambda p: f"{p[0]}({p[1]})"),
        inner.map(lambda text: f"(({text})**2)"),
    ),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(_ARITHMETIC)
def test_agrees_with_python(text):
    expected = eval(text, {"sin": math.sin, "cos": math.cos, "tanh": math.tanh, **NAMES})
    assert value_of(text) == pytest.approx(expected, rel=1e-8, abs=1e-9)


_PIECES = [
    *"xyt0129+-*/^()<>,!&|. ",
    *("**", "==", "<=", "1e308", "1e-320", "pi", " not ", " and ", "where(", "min(", "sqrt(", "log(", "atan2(", "exp("),
    *("sign(", "abs(", "tan(", "(x-x)", "(x>y)", "0.5", ",x)", ",0)", "(-x)"),
]


@settings(derandomize=True, max_examples=1500, deadline=None)
@given(st.one_of(st.text(max_size=12), st.lists(st.sampled_from(_PIECES), max_size=12).map("".join)))
def test_any_text_is_refused_or_evaluates(text):
    with contextlib.suppress(ExpressionError):
        tape = Evaluator([parse(text, sympy.Symbol).value])
        assert tape(dict.fromkeys(tape.arguments, np.ones(3)), (3,)).shape == (1, 3)
