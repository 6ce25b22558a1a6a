"""Exact steps of a linear plant with long vectors, for which an adaptive scheme would take most of a build."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import sympy
from scipy.linalg import expm

from estigen.arrays import Floats
from estigen.codegen.functions import Group
from estigen.model.model import Model


class LinearIntegrator:
    """For rates that are `slopes` @ (states, inputs, 1). As `Integrator`, for durations of `seconds` or of zero."""

    def __init__(self, slopes: Floats, seconds: float) -> None:
        states, columns = slopes.shape
        self._step = expm(seconds * np.vstack([slopes, np.zeros((columns - states, columns))]))[:states]

    @classmethod
    def of(cls, model: Model, seconds: float) -> Self | None:
        """None unless the model has vectors of states, which have no bounds and rates with exact constant slopes."""
        states = model.states.values()
        if model.fields or not any(x.size for x in states) or any(x.bounds for x in states):
            return None
        columns = {symbol: column for column, symbol in enumerate([*model.states, *model.inputs, sympy.S.One])}
        slopes = np.zeros((len(states), len(columns)))
        is_linear = all(_add_slopes(row, rate, 1.0, columns) for row, rate in zip(slopes, model.flow, strict=True))
        return cls(slopes, seconds) if is_linear else None

    def advance(self, states: Floats, given: Floats, durations: Floats) -> Floats:
        inputs = given[1 : self._step.shape[1] - len(states)]
        return np.where(durations > 0, self._step @ np.vstack([states, inputs, np.ones(states.shape[1])]), states)


def _add_slopes(row: Floats, rate: sympy.Expr, factor: float, columns: Mapping[sympy.Basic, int]) -> bool:
    """Adds those of `factor` * `rate` to the row. False if the rate is not linear."""
    number, rest = rate.as_coeff_Mul()
    if rest.is_Add or isinstance(rest, Group):
        return all(_add_slopes(row, term, factor * float(number), columns) for term in rest.args)
    if rest in columns:
        row[columns[rest]] += factor * float(number)
    return rest in columns
