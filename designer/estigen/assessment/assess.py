"""Everything that is measured on the chosen estimator's compiled C."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from estigen.assessment import trust
from estigen.assessment.errors import Errors
from estigen.assessment.requirements import Outcome, judge
from estigen.assessment.studies import Studies
from estigen.estimators.search import Candidate, held_out_errors
from estigen.hil.runner import Runner
from estigen.recordings import Recordings
from estigen.sources import Sources
from estigen.verification.stimulus import trimmed

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assessment:
    """`errors` are on the data that `scored_on` names. `measured` are on the test logs of a spec with a model."""

    scored_on: str
    errors: Errors
    bounds: Mapping[str, float]
    outcomes: Sequence[Outcome]
    after_reset: Errors | None = None
    measured: Errors | None = None
    stress: trust.Stress | None = None
    causes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


def assess(sources: Sources, chosen: Candidate, runner: Runner, studies: Studies | None) -> Assessment:
    """A design from logs has no `studies`."""
    spec, test = sources.problem.spec, sources.test

    def measure(recordings: Recordings) -> Errors:
        trace = runner.run(recordings.sensors, recordings.edges)
        return Errors.of(chosen.estimator, recordings, trace.outputs, trace.status)

    _log.info("Scoring the generated C")
    errors = measure(test) if test else held_out_errors(sources.problem, chosen.proposal)
    scored_on = "held-out parts of the training logs, as the spec has no test files"
    after_reset = None
    if test:
        scored_on = f"{len(test)} test scenarios" if studies else "the test logs"
        after_reset = measure(test.restarted(np.random.default_rng(spec.seed)))
    assessment = Assessment(scored_on, errors, {}, judge(spec, errors), after_reset)
    if studies is None:
        # Cross-validation knows nothing of the C's rounding, which is all the error of a target that fits exactly.
        held_out = _bounds(held_out_errors(sources.problem, chosen.proposal))
        rounded = _bounds(_rounding(chosen, runner, trimmed(sources.problem.train)))
        return replace(assessment, bounds={name: max(bound, rounded[name]) for name, bound in held_out.items()})
    calibration = measure(studies.calibration)
    return replace(
        assessment,
        bounds=_bounds(calibration),
        measured=measure(sources.logs.test) if sources.logs and sources.logs.test else None,
        stress=trust.stress(studies.doubled, calibration, measure) if studies.doubled else None,
        causes=trust.causes(studies, measure),
    )


def _rounding(chosen: Candidate, runner: Runner, recordings: Recordings) -> Errors:
    reference = chosen.estimator.run(recordings.sensors, recordings.edges).estimates
    outputs = runner.run(recordings.sensors, recordings.edges).outputs
    return Errors.of(chosen.estimator, replace(recordings, targets=reference), outputs)


def _bounds(errors: Errors) -> dict[str, float]:
    return {target: trust.error_bound(errors, target) for target in errors.columns}
