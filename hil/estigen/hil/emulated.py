"""The generated C, cross-compiled and run on an emulated core."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from estigen.codegen.operations import Array
from estigen.codegen.passes.placement import operations
from estigen.codegen.program import Program
from estigen.hil.cores import core_named
from estigen.hil.harness import harness_values
from estigen.hil.host import c_sources
from estigen.hil.image import link
from estigen.hil.machine import Machine
from estigen.hil.runner import Runner, RunnerTrace
from estigen.templates import render

_SECONDS_PER_OPERATION = 5e-5
"""Some fifty times what an operation in soft float takes, so that only a hang runs out of time."""

_COUNTED_INSTRUCTIONS, _FEWEST_COUNTED_STEPS = 2_000_000, 30


@dataclass(frozen=True)
class CoreUsage:
    """What one estimator takes of a core. Flash includes the compiler's helpers, and RAM is the state."""

    instructions_typical: int
    instructions_worst: int
    stack_bytes: int
    ram_bytes: int
    flash_bytes: int


class EmulatedRunner(Runner):
    """Runs the C among the files on one of `CORES`. It is stopped if it is `patience` seconds late.

    `fused` lets the compiler use a fused multiply-add, and `flags` follow the core's own.
    `machine.image` has the ELF file and its symbols.
    """

    def __init__(
        self,
        program: Program,
        files: Mapping[str, bytes],
        core: str,
        fused: bool = False,
        patience: float = 10.0,
        flags: Sequence[str] = (),
    ) -> None:
        super().__init__(program)
        self.label = core + ", fused" * fused
        self.flags = (*core_named(core).flags(fused), *flags)
        harness = render("c/emulated.c.j2", **harness_values(program, files)).encode()
        image = link({**c_sources(program, files), "core-harness.c": harness}, self.flags)
        self.machine = Machine(core_named(core), image, f"{program.name}.c")
        self._step, self._patience = f"{program.name}_step", patience
        self._seconds_per_row = (operations(program) + self.state_width) * _SECONDS_PER_OPERATION

    def instructions(self, inputs: ArrayLike, state: ArrayLike) -> list[int]:
        """The instructions of one step from each row's canonical state."""
        rows = np.asarray(inputs)
        return self.machine.instructions(self._step, lambda: self.run(rows, np.arange(len(rows) + 1), state))

    def footprint(self, inputs: ArrayLike, state: ArrayLike) -> CoreUsage:
        """Take one step from each row's canonical state, or the first few if steps are long. Typical: the median."""
        machine, rows, states = self.machine, np.asarray(inputs), np.asarray(state)
        counted = max(_COUNTED_INSTRUCTIONS // self.instructions(rows[:1], states[:1])[0], _FEWEST_COUNTED_STEPS)
        counts = self.instructions(rows[:counted], states[:counted])
        worst = [int(np.argmax(counts))]
        stack = machine.stack(self._step, lambda: self.run(rows[worst], state=states[worst]))
        image = machine.image
        ram = image.symbols["TheState"].size + image.size(".data", ".bss")
        return CoreUsage(int(np.median(counts)), max(counts), stack, ram, image.size(".text", ".rodata", ".data"))

    def _run(self, inputs: Array, edges: Array, state: Array | None, record_states: bool) -> RunnerTrace:
        rows, runs = len(inputs), len(edges) - 1
        outputs, status = np.empty((rows, self.output_width), self.dtype), np.empty(rows, np.uint32)
        last, before = (np.empty((count, self.state_width), self.dtype) for count in (runs, rows * record_states))
        given, wanted = (
            [edges.astype(np.uint32), inputs, last[:0] if state is None else state],
            [outputs, status, last, before],
        )
        # The harness's `Job`: three numbers, and then where each array lies.
        head = [runs, state is not None, record_states]
        arrays = [np.empty(len(head) + len(given) + len(wanted), np.uint32), *given, *wanted]
        ends = np.cumsum([0, *(-(-array.nbytes // 8) * 8 for array in arrays)])
        job, *places = (self.machine.reserve(int(ends[-1])) + ends[:-1]).tolist()
        arrays[0][:] = head + places
        for place, array in zip([job, *places], [arrays[0], *given], strict=False):
            self.machine.write(place, array.tobytes())
        self.machine.call("Run", job, self._patience + rows * self._seconds_per_row)
        for place, array in zip(places[len(given) :], wanted, strict=True):
            array[:] = np.frombuffer(self.machine.read(place, array.nbytes), array.dtype).reshape(array.shape)
        return RunnerTrace(outputs, status.astype(np.int64), last, before if record_states else None)
