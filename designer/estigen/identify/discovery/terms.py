"""Candidate terms: their values, their slopes and their symbols."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy

from estigen.arrays import Floats

TIME = "t"


class Quantity(NamedTuple):
    """A field or input differentiated along some axes (time last), or an axis itself."""

    name: str
    by: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}_{''.join(self.by)}" if self.by else self.name

    @property
    def symbol(self) -> sympy.Symbol:
        return sympy.Symbol(str(self))


Values = Callable[[Quantity], Floats]


@dataclass(frozen=True)
class Monomial:
    """A product of variables, which may repeat. The empty product is the constant term."""

    factors: tuple[Quantity, ...]
    scale: float = 1.0

    @classmethod
    def of(cls, *factors: Quantity) -> "Monomial":
        return cls(tuple(sorted(factors)))

    @cached_property
    def variables(self) -> tuple[Quantity, ...]:
        return tuple(dict.fromkeys(self.factors))

    @cached_property
    def expression(self) -> sympy.Expr:
        return sympy.Mul(*(factor.symbol for factor in self.factors))

    @property
    def complexity(self) -> int:
        """The operations that build the term: multiplications and differentiations."""
        return max(len(self.factors) - 1, 0) + sum(len(factor.by) for factor in self.factors)

    def value(self, values: Values) -> Floats:
        return prod((values(factor) for factor in self.factors), start=np.asarray(self.scale))

    def slope(self, values: Values, variable: Quantity) -> Floats:
        rest = list(self.factors)
        rest.remove(variable)
        return Monomial(tuple(rest), self.scale * self.factors.count(variable)).value(values)

    @cached_property
    def conservative(self) -> tuple[tuple[str, ...], "Term"]:
        """The term as an outer derivative of an inner term. That form survives shocks and has known noise."""
        derivatives = [factor for factor in self.factors if factor.by]
        if len(derivatives) == 1 and len({factor.name for factor in self.factors}) == 1:
            (name, by), power = derivatives[0], len(self.factors)
            if power == 1 or len(by) == 1:
                return by, Monomial((Quantity(name),) * power, 1 / power)
        return (), self


@dataclass(frozen=True)
class Formula:
    """Any other term that the user offers."""

    expression: sympy.Expr
    variables: tuple[Quantity, ...]
    complexity: int = 1  # an offered term is as plausible as the simplest products

    def value(self, values: Values) -> Floats:
        return np.nan_to_num(self.unguarded(values), nan=0.0, posinf=0.0, neginf=0.0)

    def unguarded(self, values: Values) -> Floats:
        """The value, not finite where the data leave the term's domain."""
        return self._call(None, values)

    def slope(self, values: Values, variable: Quantity) -> Floats:
        return np.nan_to_num(self._call(variable, values), nan=0.0, posinf=0.0, neginf=0.0)

    @property
    def conservative(self) -> tuple[tuple[str, ...], "Term"]:
        return (), self

    def _call(self, slope_by: Quantity | None, values: Values) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(self._functions[slope_by](*map(values, self.variables)), dtype=float)

    @cached_property
    def _functions(self) -> Mapping[Quantity | None, Callable[..., Any]]:
        # Numbered real symbols keep the user's names out of the generated function, and let abs be differentiated.
        real = sympy.symbols(f"v:{len(self.variables)}", real=True)
        body = self.expression.xreplace({v.symbol: symbol for v, symbol in zip(self.variables, real, strict=True)})
        forms: dict[Quantity | None, sympy.Expr] = {None: body}
        for variable, symbol in zip(self.variables, real, strict=True):
            forms[variable] = body.diff(symbol).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
        return {key: sympy.lambdify(real, form, [np]) for key, form in forms.items()}


Term = Monomial | Formula
