"""What a program takes on an ECU, and whether its arithmetic can hold it. Neither needs a compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.building.verification.checks import Reference, ReferenceRun
from estigen.building.verification.rounding import rounding_bounds
from estigen.building.verification.stimulus import trimmed
from estigen.codegen.c.files import state_bytes
from estigen.codegen.c.layout import Layout
from estigen.codegen.graph import Procedure
from estigen.codegen.operations import FUNCTIONS
from estigen.codegen.passes.elementary import expansion
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.passes.placement import operations
from estigen.codegen.program import Program
from estigen.data.recordings import Recordings, errors_of
from estigen.hil.interpreted import InterpretedRunner
from estigen.hil.runner import RunnerTrace

_CODE_BYTES_PER_NODE = {4: 6, 8: 18}
_CODE_BYTES_PER_LOOP = 32
_CODE_BYTES_OF_FRAME = 48
_PROBES_PER_RUN = 24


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
        if node.op not in ("constant", "copy", "gather", "state"):
            total += _CODE_BYTES_PER_NODE[graph.format.bytes] + _CODE_BYTES_PER_LOOP * (node.size is not None)
    return total


def rounding_bound(program: Program, recordings: Recordings, reference: Reference | None = None) -> Floats:
    """For each output column, a bound on one step's rounding that holds at 95 % of rows spread over the recordings.

    A signal may rest on a threshold, where no analysis can tell which way a comparison goes. So that is measured
    against the reference, and with it what the ports and the state cannot resolve.
    """
    interpreter = InterpretedRunner(program)
    inputs, states = _probes(recordings, reference or interpreter.run)
    bounds = rounding_bounds(program, inputs, states, jumps=False).outputs
    if reference:
        edges = np.arange(len(inputs) + 1)
        wraps = [port.range if port.wraps else None for port in program.outputs for _ in range(port.size or 1)]
        given, exact = interpreter.run(inputs, edges, states).outputs, reference(inputs, edges, states).estimates
        bounds = np.fmax(bounds, np.abs(errors_of(given, exact, wraps)))
    usual: Floats = np.quantile(bounds, 0.95, axis=0, method="lower")
    return usual


def _probes(
    recordings: Recordings, run: Callable[[Floats, Ints, Floats | None], RunnerTrace | ReferenceRun]
) -> tuple[Floats, Floats]:
    """The inputs of rows spread over the recordings, and the states before them."""
    runs = trimmed(recordings)
    runs = runs.take(np.flatnonzero(runs.lengths > runs.lengths.max() // 2))
    probes = min(_PROBES_PER_RUN, int(runs.lengths.min()) - 1)
    stops = (runs.lengths - 1) * np.arange(probes + 1)[:, None] // probes
    state, inputs, states = None, [], []
    for firsts, ends in pairwise(stops.tolist()):
        pieces = runs.cut(zip(range(len(runs)), firsts, ends, strict=True))
        state = run(pieces.sensors, pieces.edges, state).state
        inputs.append(runs.sensors[runs.edges[:-1] + ends])
        states.append(state)
    return np.concatenate(inputs), np.concatenate(states)


def ill_conditioned(
    program: Program, recordings: Recordings, errors: Floats, reference: Reference | None = None
) -> bool:
    """Whether the rounding bound of some target exceeds both a tenth of its error and 0.1 % of its range."""
    ranges = np.nanmax(recordings.targets, axis=0) - np.nanmin(recordings.targets, axis=0)
    # A target that never changes has no range, so its size stands in.
    ranges = np.where(ranges > 0, ranges, np.fmax(np.nanmax(np.abs(recordings.targets), axis=0), 1.0))
    bound = rounding_bound(program, recordings, reference)
    return bool(((bound > 0.1 * np.asarray(errors)) & (bound > 1e-3 * ranges)).any())
