"""A whole estimator: a family's core inside the guards."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.codegen.builder import Builder
from estigen.codegen.optimiser import operations
from estigen.codegen.program import Program
from estigen.search import guards
from estigen.search.core import Core
from estigen.spec.schema import Spec


@dataclass(frozen=True)
class Run:
    """`estimates` is (rows, targets), `status` (rows,), and `state` (runs, size) after each run's end."""

    estimates: Floats
    status: Ints
    state: Floats


@dataclass(frozen=True, eq=False)
class Estimator:
    core: Core
    envelope: guards.Envelope

    @property
    def spec(self) -> Spec:
        return self.core.spec

    @property
    def state_size(self) -> int:
        return len(self.spec.sensors) + self.core.state_size + guards.COUNTERS

    def run(self, sensors: Floats, edges: Ints, state: Floats | None = None) -> Run:
        """The float64 reference, for runs stored end to end. Runs of one sample from given states are single steps."""
        edges = np.ascontiguousarray(edges, dtype=np.int64)
        state = np.zeros((len(edges) - 1, self.state_size)) if state is None else state
        held, inner, counters = (
            np.array(part, dtype=np.float64, order="C")
            for part in np.split(state, [len(self.spec.sensors), self.state_size - guards.COUNTERS], axis=1)
        )
        with np.errstate(all="ignore"):
            screened = guards.screen(self.spec, self.envelope, sensors, edges, held)
            result = self.core.run(screened.readings, inner)
            estimates = guards.bounded(self.spec, self.envelope, result.estimates)
        status = guards.status_of(self.core, screened, result, counters)
        saturated = guards.at_default_bounds(self.core, self.envelope, result.estimates)
        status[saturated if result.saturated is None else saturated | result.saturated] |= guards.OUTSIDE_ENVELOPE
        return Run(estimates, status, np.hstack([screened.held, result.state, counters]))

    @cached_property
    def program(self) -> Program:
        """One step, in floating point. A fixed-point build converts it afterwards."""
        builder = Builder(self.spec.name, "float64" if self.spec.design.arithmetic == "float64" else "float32")
        screened = guards.lower_screen(builder, self.spec, self.envelope)
        result = self.core.lower(builder, screened.values, screened.usable)
        guards.lower_status(builder, self.core, screened, result)
        guards.lower_outputs(builder, self.core, self.envelope, result.estimates)
        return builder.finish()

    @cached_property
    def operations(self) -> int:
        """Per step, guards included. This is what `budget` limits."""
        return operations(self.program)
