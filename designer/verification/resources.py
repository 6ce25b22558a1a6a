"""What a program takes on an ECU, and whether its arithmetic can hold it. Neither needs a compiler."""

from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats
from estigen.codegen.c_files import state_bytes
from estigen.codegen.c_layout import Layout
from estigen.codegen.elementary import expansion
from estigen.codegen.graph import Procedure
from estigen.codegen.operations import FUNCTIONS
from estigen.codegen.optimiser import operations, optimise
from estigen.codegen.program import Program
from estigen.hil.interpreted import InterpretedRunner
from estigen.recordings import Recordings
from estigen.verification.rounding import rounding_bounds

_CODE_BYTES_PER_NODE = {4: 6, 8: 18}
_CODE_BYTES_PER_LOOP = 32
_CODE_BYTES_OF_FRAME = 48
_PROBED_RUNS, _PROBED_SAMPLES = 32, 64


@dataclass(frozen=True)
class Footprint:
    """`ram_bytes` is the size of the state, and `constant_bytes` that of the named constants.

    `flash_bytes`, code and constants together, is an estimate for a Cortex-M4F. Only a cross-compiler can measure it.
    """

    operations: int
    ram_bytes: int
    constant_bytes: int
    flash_bytes: int


def footprint(program: Program) -> Footprint:
    optimised = optimise(program)
    layout, size = Layout(optimised), optimised.format.bytes
    constants = sum(entry.numbers.size * size if entry.source else entry.numbers.nbytes for entry in layout.definitions)
    code = _code_bytes(optimised.step, set()) + _code_bytes(optimised.restore, set())
    return Footprint(operations(program), state_bytes(layout), constants, constants + code + _CODE_BYTES_OF_FRAME)


def _code_bytes(procedure: Procedure, counted: set[str]) -> int:
    graph, total = procedure.graph, 0
    for node in (graph.nodes[index] for index in procedure.live):
        if node.op in FUNCTIONS and node.op not in counted:
            counted.add(node.op)
            total += _code_bytes(expansion(node.op, graph.format), counted)
        if node.op not in ("constant", "gather", "state"):
            total += _CODE_BYTES_PER_NODE[graph.format.bytes] + _CODE_BYTES_PER_LOOP * (node.size is not None)
    return total


def rounding_bound(program: Program, recordings: Recordings) -> Floats:
    """For each output column, the rounding bound of one step that holds for 95 % of some rows of the recordings."""
    longest_line = max((state.size or 1 for state in program.states if state.line), default=0)
    length = min(_PROBED_SAMPLES + longest_line, int(recordings.lengths.max()))
    runs = np.arange(_PROBED_RUNS) % len(recordings)
    firsts = np.linspace(0, 1, _PROBED_RUNS) * np.maximum(recordings.lengths[runs] - length, 0)
    probe = recordings.cut(
        (run, int(first), int(first) + length) for run, first in zip(runs.tolist(), firsts, strict=True)
    )
    states = InterpretedRunner(program).run(probe.sensors, probe.edges, record_states=True).states
    assert states is not None
    late = probe.sample_of_row >= probe.lengths[probe.run_of_row] - _PROBED_SAMPLES // 4
    return np.quantile(
        rounding_bounds(program, probe.sensors[late], states[late]).outputs, 0.95, axis=0, method="lower"
    )


def ill_conditioned(program: Program, recordings: Recordings, errors: Floats) -> bool:
    """Whether the rounding bound of some target exceeds both a tenth of its error and 0.1 % of its range."""
    ranges = np.nanmax(recordings.targets, axis=0) - np.nanmin(recordings.targets, axis=0)
    bound = rounding_bound(program, recordings)
    return bool(((bound > 0.1 * np.asarray(errors)) & (bound > 1e-3 * ranges)).any())
