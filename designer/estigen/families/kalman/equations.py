"""The user's equations as functions of a program, each with its Jacobian."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.derivatives import Gradients
from estigen.codegen.expressions import Translation
from estigen.codegen.functions import Group, Select
from estigen.codegen.terms import Scalar
from estigen.families.kalman.settings import Structure
from estigen.families.kalman.tuned import Tuned
from estigen.model.model import Model
from estigen.model.parameters import tunable_constants
from estigen.model.written import CALLS, Equation, definitions_in, spoken
from estigen.spec.elements import whole_name


class Symbols:
    """Declares the model's tables, its parameters at their nominal values, and the numbers that replace calls."""

    def __init__(self, b: Builder, model: Model, structure: Structure, tuned: Tuned) -> None:
        self.b, self.model, self.tuned = b, model, tuned
        self.values: dict[sympy.Basic, Scalar] = {}
        relevant = {whole_name(symbol.name) for symbol in model.relevant}
        for symbol, entry in {**model.written.exact, **model.parameters}.items():
            if entry.tunable and (whole := whole_name(symbol.name)) in relevant:
                if symbol not in self.values:
                    elements = {each: p for each, p in model.parameters.items() if whole_name(each.name) == whole}
                    self.values |= tunable_constants(b, elements)
            else:
                about_nominal = entry.description or ("Nominal value" if entry.deviation else "")
                self.values[symbol] = tuned.fixed(symbol.name, entry.mean, about_nominal, entry.unit)
        for name, table in model.tables.items():
            if sympy.Symbol(name) in model.relevant:
                about = {"unit": table.unit, "description": table.description}
                self.values[sympy.Symbol(name)] = b.table(
                    name, table.axes, table.values, tunable=table.tunable, **about
                )
        for place, (name, _) in enumerate(structure.neglected):
            where = ("structure", "neglected", place, 1)
            self.values[sympy.Symbol(name)] = tuned(f"mean {name}", where, f"In place of {name}")
        means = {
            call: tuned(f"mean {call}", ("structure", "frozen", place, 1), f"In place of {call}")
            for place, (call, _) in enumerate(structure.frozen)
        }
        calls = calls_in_rates(model) if means else ()
        self.values |= {call: means[spoken(call)] for call in calls if spoken(call) in means}


class Point:
    """The equations at one point. `values` has the states, the inputs and the estimated parameters by name."""

    def __init__(self, symbols: Symbols, values: Mapping[str, Scalar], gradients: Gradients) -> None:
        self._symbols, self._b, self._gradients = symbols, symbols.b, gradients
        given = symbols.values | {sympy.Symbol(name): value for name, value in values.items()}
        self._translation = Translation(self._b.graph, given, self._define)

    def __call__(self, equation: Equation) -> Scalar:
        """Its value. The C has it under its text, after each definition that it uses."""
        expression, definitions = _prepared(equation.expression)
        for definition in definitions:
            name = definition.args[0].name
            self._b.section(f"{name} = {self._symbols.model.written.definitions[name]}")
            self._translation(definition)
        self._b.section(str(equation))
        return self._translation.real(expression)

    def plain(self, expression: sympy.Basic) -> Scalar:
        return self._translation.real(expression)

    def _define(self, name: str, evaluate: Callable[[], Scalar]) -> Scalar:
        value = evaluate()
        if isinstance(value, float):
            return self._symbols.tuned.fixed(name, value, self._symbols.model.written.definitions[name])
        value = self._b.define(name, value)
        self._gradients.define(name, value)
        return value


def calls_in_rates(model: Model) -> list[sympy.Expr]:
    """The functions and look-ups that a number could replace."""
    rates = (_prepared(rate.expression)[0] for state, rate in model.written.rates.items() if state in model.relevant)
    return sorted({call for rate in rates for call in rate.atoms(*CALLS)}, key=spoken)


@lru_cache(maxsize=2048)
def _prepared(expression: sympy.Expr) -> tuple[sympy.Expr, list[sympy.Basic]]:
    safe = guarded(expression)
    return safe, definitions_in(safe)


def guarded(expression: sympy.Expr) -> sympy.Expr:
    """With roots, and so their slopes, zero from zero down: an estimate can stray where the plant never is."""
    return expression.replace(
        lambda part: part.is_Pow and part.exp.is_Number and part.exp > 0 and not part.exp.is_Integer,
        lambda root: root if _is_positive(root.base) else Select(root.base > 0, root, 0),
    )


def _is_positive(base: sympy.Expr) -> bool:
    """Whether it is a positive number plus squares."""
    number, rest = (base.args[0] if isinstance(base, Group) else base).as_coeff_add()
    return bool(number > 0) and all(term.is_Pow and term.exp.is_even for term in rest)
