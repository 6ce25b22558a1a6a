"""Random sparse polynomials, as programs and as SymPy and CasADi have them."""

import numpy as np
import sympy

from estigen.codegen.builder import Builder


def polynomial_program(powers, coefficients, arithmetic="float32"):
    b = Builder("poly", arithmetic)
    variables = [b.input(f"x{index}") for index in range(np.shape(powers)[1])]
    for index, value in enumerate(b.elements(b.polynomial("fit", variables, powers, coefficients))):
        b.output(f"y{index}", value)
    return b.finish()


def random_powers(variables, degree, terms, seed):
    """Distinct monomials, drawn evenly from all those up to the degree."""
    rng, chosen = np.random.default_rng(seed), {}
    while len(chosen) < terms:
        bars = np.sort(rng.choice(variables + degree, variables, replace=False))
        chosen[tuple(np.diff(bars, prepend=-1) - 1)] = None
    return np.array(list(chosen))


def sympy_polynomial(powers, coefficients):
    symbols = sympy.symbols(f"x:{powers.shape[1]}")
    terms = (
        sympy.prod(map(sympy.Pow, symbols, row)) * float(c)
        for row, c in zip(powers.tolist(), coefficients, strict=True)
    )
    return sympy.Add(*terms)


def sympy_horner_operations(powers, coefficients):
    """Adds and multiplies of SymPy's Horner form, with a power as a chain of products and repeated parts shared."""
    parts = set(sympy.preorder_traversal(sympy.horner(sympy_polynomial(powers, coefficients))))
    highest = {}
    for part in parts:
        if part.is_Pow:
            highest[part.base] = max(highest.get(part.base, 1), int(part.exp))
    return sum(len(part.args) - 1 for part in parts if part.is_Add or part.is_Mul) + sum(
        n - 1 for n in highest.values()
    )


def casadi_function(powers, weights):
    import casadi

    x = casadi.SX.sym("x", powers.shape[1])
    total = 0
    for row, weight in zip(powers.tolist(), weights.tolist(), strict=True):
        monomial = 1
        for variable, power in enumerate(row):
            monomial *= x[variable] ** power
        total += weight * monomial
    return casadi.Function("f", [x], [casadi.cse(total)])
