"""Cortex-M4F instructions for one polynomial, beside CasADi and tuned SymPy with the same compiler and flags."""

import argparse

import numpy as np
import sympy
from sympy.codegen.ast import float32, real
from sympy.codegen.rewriting import create_expand_pow_optimization

from benchmarks.codegen_polynomials import casadi_function, polynomial_program, random_powers, sympy_polynomial
from benchmarks.common import table
from estigen.codegen.c.files import c_files
from estigen.codegen.passes.optimiser import optimise
from estigen.hil.emulated import EmulatedRunner
from estigen.regression.plars import OperationCost, Settings, fit_path

# A peer's code goes behind estigen's header, so that one harness calls and counts all three.
WRAPPER = """
#include "poly.h"
{definitions}
void poly_init(poly_state *state) {{ state->unused = 0; }}
poly_status poly_step(poly_state *state, const poly_sensors *sensors, poly_estimates *estimates)
{{
    {body}
    return 0;
}}
"""


def selected(variables, degree, terms):
    """What plars selects, with operation pricing, for a smooth function that is no polynomial."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (8000, variables))
    y = np.tanh(1.5 * x @ rng.normal(size=(variables, 6)) / variables**0.5 + rng.normal(size=6)) @ rng.normal(size=6)
    path = fit_path(x, y, Settings(degree, terms, cost=OperationCost()))
    fit = path[len(path) - 1]
    return np.vstack([np.zeros(variables, int), fit.powers]), np.append(fit.intercept, fit.coefficients)


def casadi_source(powers, weights):
    import casadi

    generator = casadi.CodeGenerator("peer", {"casadi_real": "float", "casadi_int": "int", "include_math": False})
    generator.add(casadi_function(powers, weights))
    body = "const float *in[] = {&sensors->x0}; float *out[] = {&estimates->y0}; casadi_f0(in, out, 0, 0, 0);"
    return WRAPPER.format(definitions=generator.dump(), body=body)


def sympy_source(powers, weights):
    """Horner's form, common subexpressions, powers as products, and float constants."""
    shared, (result,) = sympy.cse(sympy.horner(sympy_polynomial(powers, weights)), sympy.numbered_symbols("t"))
    expand = create_expand_pow_optimization(int(powers.max()) + 1)

    def printed(expression):
        return sympy.ccode(expand(expression), type_aliases={real: float32})

    lines = [f"const float x{index} = sensors->x{index};" for index in range(powers.shape[1])]
    lines += [f"const float {name} = {printed(value)};" for name, value in shared]
    return WRAPPER.format(definitions="", body="\n    ".join([*lines, f"estimates->y0 = {printed(result)};"]))


def instructions(powers, weights):
    program = polynomial_program(powers, weights)
    files, x = c_files(optimise(program)), np.random.default_rng(1).uniform(-1, 1, (4, powers.shape[1]))
    exact = np.prod(x[:, None] ** powers, axis=2) @ weights
    for source in (files["poly.c"], casadi_source(powers, weights).encode(), sympy_source(powers, weights).encode()):
        with EmulatedRunner(program, files | {"poly.c": source}, "cortex-m4f") as runner:
            np.testing.assert_allclose(runner.run(x).outputs[:, 0], exact, atol=1e-4)
            yield runner.footprint(x, x[:, :0]).instructions_worst


def rows():
    for variables, degree, terms in ((5, 5, 60), (12, 4, 100), (30, 3, 100)):
        drawn = random_powers(variables, degree, terms, 0), np.random.default_rng(0).normal(size=terms)
        for kind, (powers, weights) in (("selected", selected(variables, degree, terms - 1)), ("random", drawn)):
            ours, *peers = instructions(powers, weights)
            yield f"{kind}, {variables} variables, degree {degree}", len(powers), ours, ours / len(powers), *peers


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="Not needed by this benchmark.")
    parser.parse_args()
    table(("polynomial", "terms", "estigen", "a term", "CasADi", "tuned SymPy"), rows())
