"""A formula in the elements of vectors, as one in the vectors, so that a sum or an extreme over the parts is a loop."""

import sympy

from estigen.codegen.functions import Greatest, Largest, Pick, Total
from estigen.families.repeated.parts import common_form, in_part
from estigen.spec.elements import split_name


class Folding:
    """`reduced` has the formulas of one part whose sum or extreme is taken."""

    def __init__(self, count: int) -> None:
        self._count, self._known = count, dict[sympy.Basic, sympy.Basic]()
        self.reduced: list[sympy.Basic] = []

    def __call__(self, formula: sympy.Basic) -> sympy.Basic:
        if formula not in self._known:
            self._known[formula] = self._worked_out(formula)
        return self._known[formula]

    def _worked_out(self, formula: sympy.Basic) -> sympy.Basic:
        if formula.is_Symbol:
            name, index = split_name(formula.name)
            return Pick(sympy.Symbol(name), *index) if index else formula
        over_all = isinstance(formula, Greatest) and len(formula.args) == self._count and _places(formula)
        if over_all and (form := common_form(formula.args)) is not None:
            self.reduced.append(form)
            return Largest(form)
        if not formula.is_Add:
            return formula.func(*map(self, formula.args)) if formula.args else formula
        alike: dict[sympy.Basic | None, list[sympy.Basic]] = {}
        for term in formula.args:
            places = _places(term)
            alike.setdefault(in_part(term, *places) if len(places) == 1 else None, []).append(term)
        whole = [form for form, terms in alike.items() if form is not None and len(terms) == self._count]
        self.reduced += whole
        rest = [term for form, terms in alike.items() if form not in whole for term in terms]
        return sympy.Add(*map(Total, whole), *map(self, rest))


def _places(formula: sympy.Basic) -> set[int]:
    return {place for symbol in formula.free_symbols for place in split_name(symbol.name)[1]}
