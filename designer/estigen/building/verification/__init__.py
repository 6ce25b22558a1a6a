"""Checking generated files against the Python reference."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

from estigen.building.verification.checks import Reference
from estigen.building.verification.counts import bench_of
from estigen.building.verification.derivation import check_derivation
from estigen.building.verification.edits import differences
from estigen.building.verification.macros import wrong_macros
from estigen.building.verification.resources import Footprint, footprint, ill_conditioned, rounding_bound
from estigen.building.verification.stimulus import STIMULUS_FILE, read_stimulus, stimulus_bytes, stimulus_of
from estigen.building.verification.verdict import Check, Verdict
from estigen.codegen.emit import emit
from estigen.codegen.program import Program
from estigen.data.recordings import Recordings
from estigen.hil.errors import RunnerError
from estigen.hil.host import HostRunner
from estigen.hil.onnx import OnnxRunner
from estigen.hil.runner import Runner

__all__ = [
    "STIMULUS_FILE",
    "Check",
    "Footprint",
    "Verdict",
    "differences",
    "footprint",
    "ill_conditioned",
    "read_stimulus",
    "rounding_bound",
    "stimulus_bytes",
    "stimulus_of",
    "verify",
]

_log = logging.getLogger(__name__)


def verify(
    program: Program,
    files: Mapping[str, bytes],
    reference: Reference,
    recordings: Recordings,
    runners: Mapping[str, Callable[[], Runner]] | None = None,
    most_rows: int | None = None,
    described: Reference | None = None,
) -> Verdict:
    """Run the files on unseen recordings and on faulty input, and compare them with the reference.

    `runners` starts each runner to check, by its label; by default the host's C and ONNX Runtime. Code that does not
    build, crashes or hangs is a failed check. For a slow runner, `most_rows` limits the clean and the faulty rows.
    `described` is the estimator written without the program. The reference, which evaluates the program, must match it.
    """
    if runners is None:
        runners = {kind.label: partial(kind, program, files) for kind in (HostRunner, OnnxRunner)}
    bench = bench_of(program, reference, recordings, most_rows)
    if program.floating.later_status and differences(emit(program), files):
        bench.optional_status = program.floating.later_status
    checks = list(wrong_macros(program, files))
    if described:
        checks.append(check_derivation(bench, described))
    for label, start in runners.items():
        _log.info("Verifying the %s", label)
        try:
            with start() as runner:
                checks.extend(bench.checks(runner))
        except RunnerError as error:
            checks.append(Check(label, "runs", False, str(error)))
    return Verdict(tuple(checks))
