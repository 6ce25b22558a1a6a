"""Everything that is measured on the chosen estimator's compiled C."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from estigen.building.assessment import trust
from estigen.building.assessment.studies import Studies
from estigen.building.evidence import Evidence
from estigen.building.sources import Sources
from estigen.building.verification.stimulus import trimmed
from estigen.data.recordings import Recordings
from estigen.families.kalman.limit import limits_of
from estigen.hil.runner import Runner
from estigen.search.bounds import coverage, error_bound, rarely_valid
from estigen.search.candidates import Candidate, held_out_errors
from estigen.search.problem import Problem
from estigen.search.requirements import Outcome, judge
from estigen.search.resets import after_resets
from estigen.search.scoring import Errors

_TEST_LOGS = "the test logs"
_REFUTING = 0.75
"""An error under this share of the limit is no luck: the plant is far from linear, or its inputs from Gaussian."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assessment:
    """`errors` are on the data that `scored_on` names. `measured` are on the test logs of a spec with a model."""

    scored_on: str
    errors: Errors
    bounds: Mapping[str, float]
    evidence: Mapping[str, Evidence]
    outcomes: Sequence[Outcome]
    after_reset: Errors | None = None
    measured: Errors | None = None
    stress: trust.Stress | None = None
    causes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    limits: Mapping[str, float] = field(default_factory=dict)


def assess(sources: Sources, chosen: Candidate, runner: Runner, studies: Studies | None) -> Assessment:
    """A design from logs has no `studies`."""
    spec, test = sources.problem.spec, sources.test

    def measure(recordings: Recordings) -> Errors:
        trace = runner.run(recordings.sensors, recordings.edges)
        return Errors.of(chosen.estimator, recordings, trace.outputs, trace.status)

    _log.info("Scoring the generated C")
    calibration = measure(studies.calibration) if studies else _cross_validated(sources.problem, chosen, runner)
    bounds = _bounds(calibration)
    errors, scored_on, after_reset = calibration, "held-out parts of the training logs", None
    if test:
        errors, scored_on = measure(test), f"{len(test)} test scenarios" if studies else _TEST_LOGS
        after_reset = measure(after_resets(test, np.random.default_rng(spec.seed)))
    outcomes = judge(spec, errors, scored_on)
    measured = measure(sources.logs.test) if studies and sources.logs and sources.logs.test else None
    if measured:
        outcomes += judge(spec, measured, _TEST_LOGS, measured=True)
    if studies is None:
        # Cross-validation knows nothing of the C's rounding, which is all the error of a target that fits exactly.
        rounded = _bounds(_rounding(chosen, runner, trimmed(sources.problem.train)))
        bounds = {name: max(bound, rounded[name]) for name, bound in bounds.items()}
    on_logs = errors if test and not studies else measured
    return Assessment(
        scored_on if test else f"{scored_on}, as the spec has no test files",
        errors,
        bounds,
        {name: _evidence(name, bound, calibration, on_logs) for name, bound in bounds.items()},
        outcomes,
        after_reset,
        measured,
        trust.stress(studies.doubled, calibration, measure) if studies and studies.doubled else None,
        trust.causes(studies, measure) if studies else {},
        _limits(sources.problem, errors) if studies else {},
    )


def _limits(problem: Problem, errors: Errors) -> dict[str, float]:
    limits = limits_of(problem, errors.recordings)
    return {name: limit for name, limit in limits.items() if errors.summary(name).rms > _REFUTING * limit}


def _cross_validated(problem: Problem, chosen: Candidate, runner: Runner) -> Errors:
    """The held-out errors, with the status that the finished design has at those samples."""
    errors = held_out_errors(problem, chosen.proposal)
    return replace(errors, status=runner.run(problem.train.sensors, problem.train.edges).status[errors.rows])


def _rounding(chosen: Candidate, runner: Runner, recordings: Recordings) -> Errors:
    reference = chosen.estimator.run(recordings.sensors, recordings.edges).estimates
    outputs = runner.run(recordings.sensors, recordings.edges).outputs
    return Errors.of(chosen.estimator, replace(recordings, targets=reference), outputs)


def _bounds(errors: Errors) -> dict[str, float]:
    return {target: error_bound(errors, target) for target in errors.columns}


def _evidence(target: str, bound: float, calibration: Errors, logs: Errors | None) -> Evidence:
    logged = logs.count(target, logs.valid) if logs and logs.count(target, logs.scored) else None
    return Evidence(
        rarely_valid=rarely_valid(calibration, target),
        logged=logged,
        coverage=coverage(logs, target, bound) if logs and logged else None,
    )
