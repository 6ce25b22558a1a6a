"""A filter's program with some of its inner signals as outputs, to be run for many settings of one shape."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estigen.arrays import Floats
from estigen.codegen.builder import Builder
from estigen.codegen.operations import Arithmetic
from estigen.codegen.passes.optimiser import EVERY_VECTOR, expanded
from estigen.codegen.passes.placement import cost
from estigen.codegen.program import spans, width
from estigen.codegen.tape import Tape
from estigen.families.kalman.settings import FilterSettings
from estigen.families.kalman.two_rates import step_of
from estigen.model.model import Model
from estigen.search.core import Readings


class Trace:
    """`operations` are those of the filter alone. `estimate` is where its variables lie in the state.

    `attitudes` has the place of each quaternion's elements there. `work` is about what a sample takes to run here.
    """

    def __init__(self, model: Model, settings: FilterSettings, arithmetic: Arithmetic, signals: Sequence[str]) -> None:
        b = Builder("trace", arithmetic)
        values, usable = [b.input(n) for n in model.value_columns], [b.flag(f"{n} usable") for n in model.value_columns]
        step = step_of(b, model, settings, values, usable)
        result = step.lower()
        for mask, condition in enumerate((result.unsettled, result.restarted, result.saturated)):
            b.status(1 << mask, "bit", condition)
        self._widths = {name: len(step.signals[name]) for name in dict.fromkeys(("targets", *signals))}
        for value in (value for name in self._widths for value in step.signals[name]):
            b.output("signal", value)
        program, self._tuned = b.finish(), step.tuned
        scalars = expanded(program.step, EVERY_VECTOR)
        self.operations = cost(replace(scalars, outputs=scalars.outputs[: len(model.targets)]))
        self._tape = Tape.of(replace(scalars, status=()), program.inputs, program.states)
        self.work = len(self._tape.code) // settings.block + self.operations * (settings.block > 1)
        self.state_size = width(program.states)
        self.estimate = spans(program.states)[b.graph.nodes[step.state.x.index].data]
        self.attitudes: dict[str, int] = {}
        if step.state.attitudes is not None:
            first = spans(program.states)[b.graph.nodes[step.state.attitudes.index].data].start
            self.attitudes = {name: first + k for k, name in enumerate(step.plant.attitudes.axis.labels)}

    def serves(self, settings: FilterSettings) -> bool:
        return self._tuned.numbers(settings) is not None

    def run(self, settings: FilterSettings, readings: Readings, state: Floats | None = None) -> dict[str, Floats]:
        """Each signal, (rows, its values). Advances `state`."""
        numbers = self._tuned.numbers(settings)
        assert numbers is not None
        state = np.zeros((len(readings.edges) - 1, self.state_size)) if state is None else state
        results = self._tape.tuned(numbers).recur(readings.columns, readings.edges, state)
        return dict(zip(self._widths, np.hsplit(results, np.cumsum(list(self._widths.values()))), strict=False))
