"""Inert SymPy functions for what SymPy lacks, or would rewrite.

An expression in a program may also hold numbers, `+ - * /`, powers, comparisons, `And`, `Or`, `Not`, `Piecewise`,
`sin cos tan atan atan2 exp log sqrt tanh Abs sign Min Max floor`. On vectors all of these work elementwise, and a
scalar is broadcast. A condition used as a number is 0 or 1.

A comparison with NaN is false. SymPy does not know that, and rewrites `Not(x < y)` as `x >= y`: use `Fails`.
"""

import sympy


class Inert(sympy.Function):  # type: ignore[misc]
    """A function that SymPy leaves as it is."""

    @classmethod
    def _should_evalf(cls, arg: sympy.Basic) -> int:
        return -1

    def _eval_is_commutative(self) -> bool:
        return True

    def _eval_evalf(self, prec: int) -> None:
        return None


class Condition(sympy.logic.boolalg.BooleanFunction):  # type: ignore[misc]
    """A condition that SymPy leaves as it is."""

    @classmethod
    def eval(cls, *args: sympy.Basic) -> None:
        return None


class Finite(Condition):
    """`Finite(x)`: x is neither NaN nor infinite."""


class Fails(Condition):
    """`Fails(condition)`: the condition is false, as a comparison with NaN is."""


class Group(Inert):
    """`Group(x)`: x, evaluated as a whole. Without it SymPy turns `exp(x - 300.0)` into `5e-131*exp(x)`."""

    @classmethod
    def eval(cls, x: sympy.Expr) -> sympy.Expr | None:
        return x if x.is_Atom or isinstance(x, Group) else None

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.S.One


class Defined(Inert):
    """`Defined(Str(name), x)`: x, evaluated as a whole and given that name."""

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        return self.args[1].diff(symbol)


class DefinedCondition(Condition):
    """`DefinedCondition(Str(name), condition)`: as `Defined`."""


class Select(Inert):
    """`Select(condition, a, b)`: a where the condition holds, otherwise b. A NaN in the other one does no harm."""

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        condition, a, b = self.args
        da, db = a.diff(symbol), b.diff(symbol)
        return da if da == db else Select(condition, da, db)


class Greatest(Inert):
    """`Greatest(a, b, ...)`: the largest. Nested choices would repeat each argument many times."""

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        slope = sympy.S.Zero
        for part in self.args:
            if (own := part.diff(symbol)) != 0:
                slope = Select(part < self, slope, own)
        return slope


class Clamp(Inert):
    """`Clamp(x, low, high)`: x held within the limits. NaN gives `low`, so the result is always within them."""

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        x, low, high = self.args
        return Select(x > low, Select(x < high, x.diff(symbol), high.diff(symbol)), low.diff(symbol))


class Lookup(Inert):
    """`Lookup(table, x)` or `Lookup(table, x, y)`: linear between the table's points, constant beyond its ends."""

    def fdiff(self, argindex: int = 2) -> sympy.Expr:
        table, *point = self.args
        return Slope(table, argindex - 2, *point) if argindex > 1 else sympy.S.Zero


class Slope(Inert):
    """`Slope(table, axis, x[, y])`: the derivative of `Lookup` along axis 0 or 1. Zero beyond that axis's ends."""


class Pick(Inert):
    """`Pick(vector, index)`: one element. An index that is not a number is rounded down and held within the vector."""


class Slice(Inert):
    """`Slice(vector, start, stop[, step])`: the elements `range(start, stop, step)`."""


class Concat(Inert):
    """`Concat(a, b, ...)`: scalars and vectors, end to end."""


class Largest(Inert):
    """`Largest(vector)`: the largest element. With a NaN among them the result is not defined."""


class Total(Inert):
    """`Total(vector)`: the sum of the elements. `Total(abs(v)) < limit` is false if any of them is NaN."""
