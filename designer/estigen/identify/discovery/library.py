"""The library of candidate terms: the default one for a problem's size, and the terms that the user adds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from estigen.arrays import Bools
from estigen.errors import InputError
from estigen.identify.discovery.splines import DEGREE
from estigen.identify.discovery.terms import TIME, Formula, Monomial, Quantity, Term
from estigen.spec.expressions import ExpressionError, Parsed, names_in, parse
from estigen.spec.operators import as_number

_MOST_ODE_TERMS = 40
_MOST_PDE_TERMS = 72
# From rich to lean: the degree of plain powers, the degree of what multiplies a derivative, that derivative's order.
_PDE_LEVELS = ((5, 5, 4), (5, 3, 4), (5, 2, 4), (5, 2, 2), (5, 1, 2), (3, 1, 2), (3, 1, 1), (2, 1, 1))


@dataclass(frozen=True)
class Library:
    """What is to be explained, and by what. Every equation draws on the same terms."""

    orders: Mapping[str, int]  # of the time derivative on the left, by field
    inputs: tuple[str, ...]
    space: tuple[str, ...]
    terms: tuple[Term, ...]
    probes: int = 0  # how many of the last terms only serve to test whether the others suffice

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(self.orders)

    @property
    def axes(self) -> tuple[str, ...]:
        return (*self.space, TIME)

    @cached_property
    def left_sides(self) -> tuple[Quantity, ...]:
        return tuple(Quantity(name, (TIME,) * order) for name, order in self.orders.items())

    def highest_order(self, axis: str) -> int:
        variables = [*self.left_sides, *(variable for term in self.terms for variable in term.variables)]
        return max(variable.by.count(axis) for variable in variables)

    def offered(self, *, probes: bool = False) -> Bools:
        """Which term (column) may explain which left side (row). The left side itself may not."""
        table = np.array([[term != Monomial.of(left) for term in self.terms] for left in self.left_sides])
        table[:, len(self.terms) - self.probes :] = probes
        return table

    def is_explicit(self, term: Term) -> bool:
        """Whether the term is known from the state, so that an equation with it can be simulated."""
        return all(v.by.count(TIME) < self.orders.get(v.name, 1) for v in term.variables)

    def extended(self, texts: Sequence[str]) -> "Library":
        """The library with more terms, given as expressions."""
        terms = {term.expression: term for term in self.terms}
        for text in texts:
            term = self.parse(text)
            terms.setdefault(term.expression, term)
        return Library(self.orders, self.inputs, self.space, tuple(terms.values()))

    def parse(self, text: str) -> Term:
        """A term from its text. A constant factor is dropped, since the coefficient is fitted."""
        try:
            spellings = {name: Quantity(name) for name in (*self.orders, *self.inputs, *self.axes)}
            spellings |= {name: found for name in names_in(text) if (found := self._derivative(name))}
            symbols = {name: Parsed(variable.symbol) for name, variable in spellings.items()}
            expression = as_number(parse(text, symbols, textbook=True).value)
        except ExpressionError as error:
            raise InputError(f"The term {text!r}: {error}.".replace("?.", "?")) from None
        known = {str(variable): variable for variable in spellings.values()}
        if not expression.free_symbols:
            return Monomial(())
        expression = expression.as_independent(*expression.free_symbols, as_Add=False)[1]
        powers = expression.as_powers_dict()
        if all(base.is_Symbol and power.is_Integer and 0 < power < 10 for base, power in powers.items()):
            return Monomial.of(*(known[base.name] for base, power in powers.items() for _ in range(power)))
        return Formula(expression, tuple(sorted(known[symbol.name] for symbol in expression.free_symbols)))

    def _derivative(self, name: str) -> Quantity | None:
        signals = (*self.orders, *self.inputs)
        field, _, suffix = name.rpartition("_")
        by = re.findall("|".join(sorted(self.axes, key=len, reverse=True)), suffix)
        if name in signals or field not in signals or not by or "".join(by) != suffix:
            return None
        if max(map(by.count, by)) > DEGREE:
            raise ExpressionError(f"{name} is past the limit of {DEGREE} derivatives along one axis. Leave it out")
        return Quantity(field, tuple(sorted(by, key=self.axes.index)))


def default_library(orders: Mapping[str, int], inputs: Sequence[str], space: Sequence[str]) -> Library:
    """Powers to the fifth, derivatives to the fourth and their products, thinned as the fields grow in number."""
    states = [Quantity(name, (TIME,) * lower) for name, order in orders.items() for lower in range(order)]
    driving = [Quantity(name) for name in inputs]
    forcing = [Monomial.of(source, *other) for source in driving for other in [(), *zip(states + driving)]]
    if space:
        options = [_pde_terms(states, driving, tuple(space), *level) for level in _PDE_LEVELS]
    else:
        options = [_products(states, degree) for degree in (5, 4, 3, 2)]
    limit = _MOST_PDE_TERMS if space else _MOST_ODE_TERMS
    terms = next((option for option in options if len(option) <= limit), options[-1])
    return Library(dict(orders), tuple(inputs), tuple(space), tuple(dict.fromkeys(terms + forcing)))


def _products(variables: Sequence[Quantity], degree: int) -> list[Monomial]:
    return [Monomial.of(*chosen) for n in range(degree + 1) for chosen in combinations_with_replacement(variables, n)]


def _pde_terms(
    states: Sequence[Quantity], inputs: Sequence[Quantity], space: tuple[str, ...], power: int, factor: int, order: int
) -> list[Monomial]:
    fields = [state for state in states if not state.by]
    rates = [state for state in states if state.by]
    directions = [by for n in range(1, 5) for by in combinations_with_replacement(space, n)]
    # Of the mixed fourth derivatives, only those of the biharmonic operator.
    directions = [by for by in directions if len(by) < 4 or all(by.count(axis) % 2 == 0 for axis in by)]
    derivatives = [Quantity(field.name, by) for field in fields for by in directions]
    mixed = [Quantity(rate.name, by + rate.by) for rate in rates for by in directions if len(by) <= 2]
    multipliers = _products(fields, factor)[1:] + [Monomial.of(source) for source in inputs]
    multiplied = [derivative for derivative in derivatives + rates if len(derivative.by) <= order]
    return [
        *_products(fields, power),
        *(Monomial.of(derivative) for derivative in derivatives + rates + mixed),
        *(Monomial.of(*left.factors, right) for left in multipliers for right in multiplied),
        *(Monomial.of(slope, slope) for slope in derivatives if len(slope.by) == 1 and order > 1),
    ]
