"""What the operators and functions of an expression mean, as SymPy."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce

import sympy

from estigen.codegen.functions import Group, Select
from estigen.spec import limits


class ExpressionError(ValueError):
    """A fault in one expression. Whoever knows its file and key adds them."""


@dataclass(frozen=True)
class SpecFunction:
    """`copies` is how often the result repeats an argument, which counts towards the size limit."""

    build: Callable[..., sympy.Basic]
    fewest: int = 1
    most: int = 1
    copies: int = 1


def is_condition(value: sympy.Basic) -> bool:
    return isinstance(value, sympy.logic.boolalg.Boolean) and not isinstance(value, sympy.Expr)


def as_condition(value: sympy.Basic) -> sympy.Basic:
    return value if is_condition(value) else sympy.Ne(value, 0)


def as_number(value: sympy.Basic) -> sympy.Expr:
    return choose(value, sympy.S.One, sympy.S.Zero) if is_condition(value) else value


def choose(condition: sympy.Basic, then: sympy.Expr, otherwise: sympy.Expr) -> sympy.Expr:
    condition = as_condition(condition)
    if condition in (sympy.true, sympy.false):
        return then if condition else otherwise
    return Select(condition, then, otherwise)


def number(value: float) -> sympy.Expr:
    if not math.isfinite(value):
        raise ExpressionError("a number in it is too large. Rescale the units")
    return sympy.Integer(int(value)) if value.is_integer() and abs(value) < 1e6 else sympy.Float(value)


def _folded(name: str, numeric: Callable[..., float], *arguments: sympy.Expr) -> sympy.Expr:
    """Constants are worked out in floating point, where 9**9**9 is a quick error rather than a long wait."""
    values = [float(argument) for argument in arguments]
    try:
        return number(numeric(*values))
    except (ValueError, OverflowError) as error:
        shown = ", ".join(f"{value:g}" for value in values)
        raise ExpressionError(f"{name}({shown}) has no finite real value. Change the constant") from error


def power(base: sympy.Expr, exponent: sympy.Expr, grouped: bool = True) -> sympy.Expr:
    if base.is_Number and exponent.is_Number:
        return _folded("power", math.pow, base, exponent)
    if exponent.is_Number:
        if abs(exponent) > limits.EXPONENT:
            raise ExpressionError(f"an exponent is past the limit of {limits.EXPONENT}. Use exp and log instead")
        if (2 * float(exponent)).is_integer():
            exponent = sympy.Rational(int(2 * float(exponent)), 2)
    return (Group(base) if grouped else base) ** exponent


def _elementary(name: str, count: int = 1, grouped: bool = False) -> SpecFunction:
    def build(*arguments: sympy.Expr) -> sympy.Expr:
        if all(argument.is_Number for argument in arguments):
            return _folded(name, getattr(math, name), *arguments)
        return getattr(sympy, name)(*(map(Group, arguments) if grouped else arguments))

    return SpecFunction(build, count, count)


def _atan2(y: sympy.Expr, x: sympy.Expr) -> sympy.Expr:
    # With a zero argument SymPy answers in terms of complex parts.
    if y.is_zero:
        return choose(x < 0, sympy.Float(math.pi), sympy.S.Zero)
    if x.is_zero:
        return _sign(y) * sympy.Float(math.pi / 2)
    return _elementary("atan2", 2).build(y, x)


def _sign(x: sympy.Expr) -> sympy.Expr:
    return choose(x > 0, sympy.S.One, choose(x < 0, sympy.S.NegativeOne, sympy.S.Zero))


def _asin(x: sympy.Expr) -> sympy.Expr:
    """Constant beyond -1 and 1, where rounding can take the sine of a right angle."""
    if x.is_Number:
        return _folded("asin", math.asin, x)
    square = Group(1 - x) * Group(1 + x)
    return choose(square <= 0, _sign(x) * sympy.Float(math.pi / 2), sympy.atan2(x, power(square, sympy.S.Half)))


def _acos(x: sympy.Expr) -> sympy.Expr:
    if x.is_Number:
        return _folded("acos", math.acos, x)
    square = Group(1 - x) * Group(1 + x)
    ends = choose(x < 0, sympy.Float(math.pi), sympy.S.Zero)
    return choose(square <= 0, ends, sympy.atan2(power(square, sympy.S.Half), x))


UNRESERVED_FUNCTIONS = {"asin": SpecFunction(_asin, copies=7), "acos": SpecFunction(_acos, copies=6)}
"""A spec may use these names for things of its own."""

FUNCTIONS: Mapping[str, SpecFunction] = {
    **{name: _elementary(name) for name in ("sin", "cos", "tan", "atan", "log", "tanh")},
    "exp": _elementary("exp", grouped=True),
    "atan2": SpecFunction(_atan2, 2, 2),
    "sqrt": SpecFunction(lambda x: power(x, sympy.S.Half)),
    "abs": SpecFunction(lambda x: choose(x < 0, -x, x), copies=3),
    "sign": SpecFunction(_sign, copies=2),
    "min": SpecFunction(lambda *xs: reduce(lambda a, b: choose(a > b, b, a), xs), 2, 8, copies=2),
    "max": SpecFunction(lambda *xs: reduce(lambda a, b: choose(a < b, b, a), xs), 2, 8, copies=2),
    "where": SpecFunction(choose, 3, 3),
}
"""The forms that plants use. They keep the user's grouping and differentiate everywhere."""

TEXTBOOK_FUNCTIONS: Mapping[str, SpecFunction] = {
    **FUNCTIONS,
    "exp": _elementary("exp"),
    "sqrt": SpecFunction(lambda x: power(x, sympy.S.Half, grouped=False)),
    "abs": SpecFunction(sympy.Abs),
    "sign": SpecFunction(sympy.sign),
    "min": SpecFunction(sympy.Min, 2, 8),
    "max": SpecFunction(sympy.Max, 2, 8),
    "where": SpecFunction(lambda condition, a, b: sympy.Piecewise((a, as_condition(condition)), (b, True)), 3, 3),
}
"""SymPy's own functions, for expressions that are handed back to the user."""

COMPARISONS = {"<": sympy.Lt, "<=": sympy.Le, ">": sympy.Gt, ">=": sympy.Ge, "==": sympy.Eq, "!=": sympy.Ne}
