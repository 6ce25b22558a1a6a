"""A whole estimator: a family's core inside the guards."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.codegen.builder import Builder
from estigen.codegen.passes.optimiser import EVERY_VECTOR, expanded
from estigen.codegen.passes.placement import operations
from estigen.codegen.program import OUTSIDE_ENVELOPE, Program, width
from estigen.codegen.tape import Tape
from estigen.search import guard_code, guards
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
    """A design that is read from its file has the `stored` program, and does not derive it again."""

    core: Core
    envelope: guards.Envelope
    stored: Program | None = None

    @property
    def spec(self) -> Spec:
        return self.core.spec

    @property
    def state_size(self) -> int:
        return width(self.program.states)

    def run(self, sensors: Floats, edges: Ints, state: Floats | None = None) -> Run:
        """The program in float64, for runs stored end to end. Runs of one sample from given states are single steps."""
        edges, inputs = np.ascontiguousarray(edges, dtype=np.int64), np.array(sensors, dtype=np.float64, order="C")
        flags = inputs[:, len(self.spec.value_columns) :]
        flags[:] = flags > 0.5
        state = np.zeros((len(edges) - 1, self.state_size)) if state is None else np.array(state, np.float64, order="C")
        estimates, bits = np.split(self._tape.recur(inputs, edges, state), [width(self.program.outputs)], axis=1)
        return Run(estimates, (bits @ [bit.mask for bit in self.program.status]).astype(np.uint8), state)

    def reference(self, sensors: Floats, edges: Ints, state: Floats | None = None) -> Run:
        """As `run`, but what the design describes, computed without the program."""
        edges = np.ascontiguousarray(edges, dtype=np.int64)
        state = np.zeros((len(edges) - 1, self.state_size)) if state is None else state
        held, inner, counters = (
            np.array(part, dtype=np.float64, order="C")
            for part in np.split(state, [len(self.spec.sensors), self.state_size - guards.COUNTERS], axis=1)
        )
        with np.errstate(all="ignore"):
            screened = guards.screen(self.spec, self.envelope, sensors, edges, held)
            result = self.core.reference(screened.readings, inner)
            estimates = guards.bounded(self.spec, self.envelope, result.estimates)
        status = guards.status_of(self.core, screened, result, counters)
        saturated = guards.at_default_bounds(self.core, self.envelope, result.estimates)
        status[saturated if result.saturated is None else saturated | result.saturated] |= OUTSIDE_ENVELOPE
        return Run(estimates, status, np.hstack([screened.held, result.state, counters]))

    @cached_property
    def program(self) -> Program:
        """One step, in floating point. A fixed-point build converts it afterwards."""
        if self.stored:
            return self.stored
        builder = Builder(self.spec.name, "float64" if self.spec.design.arithmetic == "float64" else "float32")
        checked = guard_code.check_sensors(builder, self.spec, self.envelope)
        result = self.core.lower(builder, checked.values, checked.usable)
        guard_code.count_samples(builder, self.core, checked, result)
        guard_code.bound_estimates(builder, self.core, self.envelope, result.estimates)
        return builder.finish()

    @cached_property
    def operations(self) -> int:
        """In the worst step, guards included. This is what `budget` limits."""
        return operations(self.program)

    @cached_property
    def _tape(self) -> Tape:
        return Tape.of(expanded(self.program.step, EVERY_VECTOR), self.program.inputs, self.program.states)
