"""Parameters as tunable constants of a program."""

from collections.abc import Mapping

import numpy as np
import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar
from estigen.spec.elements import shape_of, wholes
from estigen.spec.plant_keys import Parameter


def tunable_constants(b: Builder, parameters: Mapping[sympy.Symbol, Parameter]) -> dict[sympy.Symbol, Scalar]:
    """At their nominal values. The elements of a vector or a matrix make one array."""
    values: dict[sympy.Symbol, Scalar] = {}
    for name, elements in wholes(symbol.name for symbol in parameters).items():
        symbols = list(map(sympy.Symbol, elements))
        first, means = (
            parameters[symbols[0]],
            np.reshape([parameters[each].mean for each in symbols], shape_of(elements)),
        )
        constant = b.constant(name, means, tunable=True, unit=first.unit, description=first.description)
        values |= zip(symbols, b.elements(constant), strict=True)
    return values
