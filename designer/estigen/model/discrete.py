"""The states that have `next` in place of a rate: held through a sample, and replaced at its end."""

import numpy as np

from estigen.arrays import Floats
from estigen.model.evaluator import Evaluator
from estigen.model.model import Model
from estigen.spec.expressions import TIME


class DiscreteStep:
    def __init__(self, model: Model) -> None:
        self.rows = [row for row, symbol in enumerate(model.states) if symbol in model.updates]
        arguments = [*model.states, TIME, *model.inputs, *model.parameters]
        self._next = Evaluator(list(model.updates.values()), model.tables, arguments) if self.rows else None
        bounds = [model.states[symbol].bounds or (-np.inf, np.inf) for symbol in model.updates]
        self._bounds = np.reshape(bounds, (-1, 2)).T[..., None]

    def __call__(self, before: Floats, given: Floats, after: Floats) -> Floats:
        """Completes `after`, which an integrator made from `before` and `given`, in place."""
        if self._next:
            after[self.rows] = np.clip(self._next.tape(np.vstack([before, given])), *self._bounds)
        return after
