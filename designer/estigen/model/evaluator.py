"""Expressions evaluated in float64 for many cases at once."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import sympy
from numpy.typing import ArrayLike

from estigen.arrays import Floats
from estigen.codegen.builder import Builder
from estigen.codegen.expressions import Translation
from estigen.codegen.passes.optimiser import EVERY_VECTOR, expanded
from estigen.codegen.tape import Tape
from estigen.spec.plant_keys import Table


class Evaluator:
    """Gives the expressions, stacked, for arrays of values by symbol. A condition gives 0 or 1.

    The first registers of its `tape` take the `arguments`.
    """

    def __init__(
        self,
        expressions: Sequence[sympy.Basic],
        tables: Mapping[str, Table] | None = None,
        arguments: Sequence[sympy.Symbol] | None = None,
    ) -> None:
        tables, b = tables or {}, Builder("expressions", "float64")
        free = {symbol for expression in expressions for symbol in expression.free_symbols}
        self.arguments = tuple(
            sorted((s for s in free if s.name not in tables), key=str) if arguments is None else arguments
        )
        values = {symbol: b.input(symbol.name) for symbol in self.arguments}
        values |= {s: b.table(s.name, tables[s.name].axes, tables[s.name].values) for s in free if s.name in tables}
        translation = Translation(b.graph, values)
        for expression in expressions:
            b.output("result", translation(expression))
        program = b.finish()
        # The library's power is also right for a negative base with a whole exponent.
        self.tape = Tape.of(expanded(program.step, EVERY_VECTOR, whole=["pow"]), program.inputs)

    def __call__(self, values: Mapping[sympy.Symbol, ArrayLike], shape: tuple[int, ...] = ()) -> Floats:
        """(expressions, *shape), where the shape is that of the values in use, broadcast with `shape`."""
        given = [np.asarray(values[symbol]) for symbol in self.arguments]
        shape = np.broadcast_shapes(shape, *(value.shape for value in given))
        stacked = np.empty((len(given), *shape))
        for index, value in enumerate(given):
            stacked[index] = value
        return self.tape(stacked.reshape(len(given), math.prod(shape))).reshape(len(self.tape.results), *shape)
