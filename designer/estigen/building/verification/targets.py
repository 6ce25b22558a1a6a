"""Verification away from the host: on an emulated core, and on a board."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from estigen.arrays import Ints
from estigen.building.verification.checks import Bench, Reference
from estigen.building.verification.counts import bench_of
from estigen.building.verification.verdict import Check, Verdict
from estigen.codegen.program import Program, width
from estigen.data.recordings import Recordings
from estigen.hil.board import BoardRunner
from estigen.hil.cores import core_named
from estigen.hil.emulated import EmulatedRunner
from estigen.hil.errors import RunnerError, SetupError
from estigen.hil.host import HostRunner
from estigen.hil.runner import RunnerTrace

_FEWEST_ROWS = 120
_EMULATED_INSTRUCTIONS = 50_000_000
"""Soft float is a hundred times slower, and so gets fewer rows."""

_COUNTED_STEPS = 1500
_BOARD_SECONDS, _MOST_BOARD_ROWS = 20, 1500
_FRAMING_BYTES = 70
_SAME_BITS = "same bits"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TargetResult:
    """`measured` has the figures, under their names in `metrics.json`. It lacks those that a failure prevented."""

    verdict: Verdict
    measured: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {**self.measured, **self.verdict.to_json()}


def verify_on_core(
    program: Program, files: Mapping[str, bytes], reference: Reference, recordings: Recordings, core: str
) -> TargetResult:
    """The C must pass every check and give the host's bits, and pass again with any fused multiply-add allowed."""
    checks: list[Check] = []
    measured: dict[str, Any] = {}
    _log.info("Verifying on the %s", core)
    try:
        runner = EmulatedRunner(program, files, core)
        (instructions,) = runner.instructions(recordings.sensors[:1], np.zeros((1, runner.state_width)))
        bench = bench_of(program, reference, recordings, max(_EMULATED_INSTRUCTIONS // instructions, _FEWEST_ROWS))
        checks += bench.checks(runner)
        host = _on_host(bench, program, files)
        checks.append(_same_bits(bench, core, runner.run(bench.inputs, bench.runs.edges), host))
        assert host.states is not None
        rows = _counted_rows(bench, host)
        footprint = runner.footprint(bench.inputs[rows], host.states[rows])
        measured = {"bit_exact": checks[-1].passed, **asdict(footprint), "flags": " ".join(runner.flags)}
        if core_named(core).fusing_cpu and program.arithmetic == "float32":
            checks += bench.checks(EmulatedRunner(program, files, core, fused=True))
    except SetupError:
        raise
    except RunnerError as error:
        checks.append(Check(core, "runs", False, str(error)))
    return TargetResult(Verdict(tuple(checks)), measured)


def verify_on_board(
    program: Program, files: Mapping[str, bytes], reference: Reference, recordings: Recordings, port: str, baud: int
) -> TargetResult:
    """The board must pass every check. Its compiler is the user's, so whether it gives the host's bits is only told.

    Like `verify_on_core`, it raises `SetupError` where the fault is not the code's.
    """
    row_bytes = _FRAMING_BYTES + 8 * width((*program.inputs, *program.outputs, *program.states))
    most_rows = int(np.clip(_BOARD_SECONDS * baud / 10 / row_bytes / 2, _FEWEST_ROWS, _MOST_BOARD_ROWS))
    bench = bench_of(program, reference, recordings, most_rows)
    checks: list[Check] = []
    measured: dict[str, Any] = {}
    _log.info("Verifying on the board at %s", port)
    try:
        with BoardRunner(program, files, port, baud) as runner:
            checks += bench.checks(runner)
            trace = runner.run(bench.inputs, bench.runs.edges)
        measured["bit_exact"] = _same_bits(bench, runner.label, trace, _on_host(bench, program, files)).passed
        if runner.cycles:
            measured["cycles_typical"] = int(np.median(runner.cycles[: bench.clean_rows]))
            measured["cycles_worst"] = max(runner.cycles)
    except SetupError:
        raise
    except RunnerError as error:
        checks.append(Check(BoardRunner.label, "runs", False, str(error)))
    return TargetResult(Verdict(tuple(checks)), measured)


def _on_host(bench: Bench, program: Program, files: Mapping[str, bytes]) -> RunnerTrace:
    with HostRunner(program, files) as runner:
        return runner.run(bench.inputs, bench.runs.edges, record_states=True)


def _same_bits(bench: Bench, label: str, trace: RunnerTrace, host: RunnerTrace) -> Check:
    """Cores differ in the bits of a NaN, which no estimate is and no comparison sees."""
    differs = (trace.outputs.view(np.uint8) != host.outputs.view(np.uint8)).any(axis=1) | (trace.status != host.status)
    both_lost = np.isnan(trace.state) & np.isnan(host.state)
    differs[bench.runs.edges[1:] - 1] |= ((trace.state != host.state) & ~both_lost).any(axis=1)
    if differs.any():
        where = bench.where(int(differs.argmax()))
        return Check(label, _SAME_BITS, False, f"{differs.sum()} samples differ from the host's, first {where}.")
    return Check(label, _SAME_BITS, True, f"All {len(differs)} samples are bit for bit those of the host build.")


def _counted_rows(bench: Bench, host: RunnerTrace) -> Ints:
    """Two ordinary rows for each that may take another path, so that the median of any first part is ordinary."""
    order = np.random.default_rng(0).permutation(len(bench.inputs))
    clean = order[order < bench.clean_rows]
    ordinary = np.resize(clean[host.status[clean] == host.status[clean].min()], (_COUNTED_STEPS // 3, 2))
    odd = np.flatnonzero((np.diff(host.status, prepend=0) != 0) | (bench.runs.sample_of_row == 0))
    others = np.resize(np.concatenate([order[np.isin(order, odd)], order[order >= bench.clean_rows]]), len(ordinary))
    return np.column_stack([ordinary, others]).ravel()
