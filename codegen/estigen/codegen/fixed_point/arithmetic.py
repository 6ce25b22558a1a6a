"""Arithmetic on 32-bit counts that cannot overflow.

A number is a count times a power of two. Each count carries limits that are proved from those of its operands, and
each result gets the finest scale at which its limits fit. So nothing is checked at run time but explicit saturation.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar, Term, apply, select

MOST = 2**31 - 1
"""No count but a sensor's is larger in size, so that every one can be negated."""

_SPARE_BITS = 2
"""A sum keeps an operand's scale, and saves a shift, if that costs no more than these bits."""

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {"lt": operator.lt, "le": operator.le, "eq": operator.eq}


@dataclass(frozen=True)
class Count:
    """The number `expression * 2**exponent`, where the expression lies from `low` to `high`."""

    expression: Scalar
    exponent: int
    low: int
    high: int

    @property
    def ends(self) -> tuple[float, float]:
        return math.ldexp(self.low, self.exponent), math.ldexp(self.high, self.exponent)


Number = Count | float
"""A float is a constant, which gets its scale where it is used."""


def ends_of(x: Number) -> tuple[float, float]:
    return x.ends if isinstance(x, Count) else (x, x)


def exponent_for(*numbers: float) -> int:
    """The finest scale that holds them all, with a little room for rounding."""
    return math.frexp(max(map(abs, numbers)) * (1 + 2**-20))[1] - 31


class Counting:
    """Writes operations on counts into a builder. Results are rounded down, or at some cost to the `nearest` count."""

    def __init__(self, builder: Builder, nearest: bool = False) -> None:
        self._builder, self._nearest = builder, nearest

    def named(self, name: str, x: Count) -> Count:
        """The count in a variable, whose name ends in its number of fraction bits."""
        bits = str(-x.exponent).replace("-", "m")
        return replace(x, expression=self._builder.let(f"{name}_q{bits}", x.expression))

    def _count(self, expression: Scalar, exponent: int, low: int, high: int) -> Count:
        assert -MOST <= low <= high <= MOST, "A scale was chosen that does not hold the result"
        if low == high:
            return Count(low, exponent, low, high)
        return Count(expression, exponent, low, high)

    def _saturated(self, x: Count, low: int, high: int) -> Count:
        if low <= x.low and x.high <= high:
            return x
        low, high = (min(max(end, low), high) for end in (x.low, x.high))
        return self._count(apply("saturate", x.expression, low, high), x.exponent, low, high)

    def within(self, x: Number, low: float, high: float) -> Number:
        """Saturated at limits that are rounded inwards."""
        own = ends_of(x)
        low, high = (min(max(end, low), high) for end in own)
        if not isinstance(x, Count) or low == high:
            return low
        if (low, high) == own and x.low >= -MOST:
            return x
        if (low, high) != own and math.ldexp(1, x.exponent + 16) > high - low:
            # So coarse a count would move the limits themselves.
            x = self.at(x, exponent_for(low, high))
        first, last = math.ceil(math.ldexp(low, -x.exponent)), math.floor(math.ldexp(high, -x.exponent))
        return self._saturated(x, max(min(first, last), -MOST), last)

    def at(self, x: Number, exponent: int) -> Count:
        """At another scale. What that cannot hold saturates."""
        if not isinstance(x, Count):
            count = round(min(max(math.ldexp(x, -exponent), -MOST), MOST))
            return Count(count, exponent, count, count)
        if exponent > x.exponent:
            if self._nearest and exponent > x.exponent + 1:
                halves = self._lowered(x, exponent - 1)
                x = self._count(apply("add", halves.expression, 1), halves.exponent, halves.low + 1, halves.high + 1)
            return self._lowered(x, exponent)
        while exponent < x.exponent:
            bits = min(x.exponent - exponent, 30)
            x = self._saturated(x, -(MOST >> bits), MOST >> bits)
            raised = apply("shift_up", x.expression, bits)
            x = self._count(raised, x.exponent - bits, x.low << bits, x.high << bits)
        return x

    def _lowered(self, x: Count, exponent: int) -> Count:
        bits = min(exponent - x.exponent, 31)
        return self._count(apply("shift_down", x.expression, bits), exponent, x.low >> bits, x.high >> bits)

    def negated(self, x: Number) -> Number:
        return self._count(apply("neg", x.expression), x.exponent, -x.high, -x.low) if isinstance(x, Count) else -x

    def absolute(self, x: Number) -> Number:
        if not isinstance(x, Count):
            return abs(x)
        return self._count(apply("abs", x.expression), x.exponent, max(x.low, -x.high, 0), max(-x.low, x.high))

    def _aligned(self, a: Number, b: Number, *results: float) -> tuple[Count, Count]:
        """Both at one scale, which also holds the results."""
        finest = exponent_for(*ends_of(a), *ends_of(b), *results)
        own = [x.exponent for x in (a, b) if isinstance(x, Count)]
        if len(own) == 2 and min(own) >= finest:
            exponent = min(own)
        else:
            exponent = min((other for other in own if finest <= other <= finest + _SPARE_BITS), default=finest)
        return self.at(a, exponent), self.at(b, exponent)

    def sum(self, a: Number, b: Number) -> Number:
        if not isinstance(a, Count) and not isinstance(b, Count):
            return a + b
        a, b = self._aligned(a, b, *map(operator.add, ends_of(a), ends_of(b)))
        return self._count(apply("add", a.expression, b.expression), a.exponent, a.low + b.low, a.high + b.high)

    def difference(self, a: Number, b: Number) -> Number:
        if not isinstance(b, Count):
            return self.sum(a, -b)
        a, b = self._aligned(a, b, *map(operator.sub, ends_of(a), ends_of(b)[::-1]))
        return self._count(apply("sub", a.expression, b.expression), a.exponent, a.low - b.high, a.high - b.low)

    def _filled(self, x: Number) -> Count:
        """With as many bits as it can have."""
        finest = exponent_for(*ends_of(x))
        return self.at(x, min(finest, x.exponent) if isinstance(x, Count) else finest)

    def product(self, a: Number, b: Number) -> Number:
        if not isinstance(a, Count):
            return self.product(b, a) if isinstance(b, Count) else a * b
        if not isinstance(b, Count):
            mantissa, power = math.frexp(b)
            if abs(mantissa) == 0.5:
                scaled = replace(a, exponent=a.exponent + power - 1)
                return scaled if b > 0 else self.negated(scaled)
        if (0, 0) in (ends_of(a), ends_of(b)):
            return 0.0
        a, b = self._filled(a), self._filled(b)
        expression, (low, high) = apply("high", a.expression, b.expression), _high(a, b)
        if self._nearest:
            expression, high = (
                apply("add", expression, apply("high_rest", a.expression, b.expression)),
                high + 3,
            )
        return self._count(expression, a.exponent + b.exponent + 32, low, high)

    def quotient(self, a: Number, b: Number, limits: tuple[float, float] | None = None) -> Number:
        """It saturates at the limits. Without them, b must keep clear of zero."""
        if not isinstance(b, Count):
            return self.product(a, 1 / b)
        if limits is None:
            corners = [above / below for above in ends_of(a) for below in b.ends]
            limits = min(corners), max(corners)
        return self.within(self.unlimited_quotient(a, b, limits), *limits)

    def unlimited_quotient(self, a: Number, b: Number, limits: tuple[float, float]) -> Number:
        """At a scale that holds the limits. It saturates only beyond them."""
        if not isinstance(b, Count):
            return self.product(a, 1 / b)
        a = self._filled(a)
        bits = min(a.exponent - b.exponent - exponent_for(*limits), 31)
        if bits < 0:
            a, bits = self.at(a, a.exponent - bits), 0
        divided = apply("quotient", a.expression, b.expression, bits)
        return self._count(divided, a.exponent - b.exponent - bits, -MOST, MOST)

    def floor(self, x: Number) -> Number:
        if not isinstance(x, Count):
            return float(math.floor(x))
        return self._lowered(x, 0) if x.exponent < 0 else x

    def select(self, condition: Scalar, a: Number, b: Number) -> Number:
        if not isinstance(condition, Term):
            return a if condition else b
        a, b = self._aligned(a, b)
        chosen = select(condition, a.expression, b.expression)
        return self._count(chosen, a.exponent, min(a.low, b.low), max(a.high, b.high))

    def comparison(self, op: str, a: Number, b: Number) -> Scalar:
        """`lt`, `le` or `eq`. One with a constant is exact."""
        (a_low, a_high), (b_low, b_high) = ends_of(a), ends_of(b)
        corners = {_COMPARISONS[op](a_low, b_high), _COMPARISONS[op](a_high, b_low)}
        if op == "eq" and (a_high < b_low or b_high < a_low):
            return False
        if len(corners) == 1 and (op != "eq" or corners == {True}):
            return bool(corners.pop())
        if isinstance(a, Count) and not isinstance(b, Count):
            return _against(op, a, b, constant_first=False)
        if isinstance(b, Count) and not isinstance(a, Count):
            return _against(op, b, a, constant_first=True)
        a, b = self._aligned(a, b)
        return apply(op, a.expression, b.expression)


def _against(op: str, x: Count, constant: float, constant_first: bool) -> Scalar:
    exact = math.ldexp(constant, -x.exponent)
    if op == "eq" and exact % 1:
        return False
    count = math.floor(exact) if (op == "lt") == constant_first else math.ceil(exact)
    return apply(op, count, x.expression) if constant_first else apply(op, x.expression, count)


def _high(a: Count, b: Count) -> tuple[int, int]:
    """The limits of `high`, found as a static analyser finds them: from each of its three products on its own."""

    def halves(x: Count) -> tuple[tuple[int, int], tuple[int, int]]:
        return (x.low >> 16, x.high >> 16), ((x.low & 0xFFFF,) * 2 if x.low == x.high else (0, 0xFFFF))

    (a_upper, a_lower), (b_upper, b_lower) = halves(a), halves(b)
    parts = [
        [first * second >> shift for first in one for second in other]
        for one, other, shift in ((a_upper, b_upper, 0), (a_upper, b_lower, 16), (a_lower, b_upper, 16))
    ]
    return sum(map(min, parts)), sum(map(max, parts))
