"""The content of `metrics.json`, which the terminal and the report also show."""

from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from estigen.building.assessment.assess import Assessment
from estigen.building.design import Design
from estigen.building.repetition import budget_of
from estigen.building.sources import Sources
from estigen.building.verification import Verdict, footprint
from estigen.codegen.program import OUTSIDE_ENVELOPE, WARMING_UP
from estigen.search.bounds import coverage
from estigen.search.choice import Choice
from estigen.search.scoring import Errors

METRICS_FILE = "metrics.json"
Metrics = dict[str, Any]

_BARELY_BETTER = 0.8
"""An RMS error above this share of the target's own deviation explains about a third of its variance or less."""
_NEAR_THE_LIMIT = 1.3
_LOW_COVERAGE = 0.85
_FEW_SCENARIOS = 8
_PERCENTILES = ("p50", "p80", "p95", "p99")


def metrics_of(design: Design, sources: Sources, choice: Choice, assessment: Assessment, verdict: Verdict) -> Metrics:
    spec, core = design.spec, design.estimator.core
    targets = {name: _target(design, assessment, name) for name in spec.targets}
    return {
        "format_version": 1,
        "tool_version": version("estigen"),
        "name": spec.name,
        "passed": verdict.passed and all(outcome.passed for outcome in assessment.outcomes),
        "warnings": [*choice.warnings, *_warnings(sources, assessment, targets), *_unproven(design, assessment)],
        "method": core.method,
        "arithmetic": spec.design.arithmetic,
        "choice": choice.reason,
        "budget": budget_of(core),
        **asdict(footprint(design.program)),
        "operations": design.estimator.operations,
        "warm_up_samples": core.warm_up,
        "scored_on": assessment.scored_on,
        "targets": targets,
        "requirements": [
            {**asdict(outcome), "demand": outcome.demand, "finding": outcome.finding} for outcome in assessment.outcomes
        ],
        "verification": {**verdict.to_json(), "summary": verdict.summary},
        "cores": {},
        "candidates": [
            {
                "method": candidate.estimator.core.method,
                "summary": candidate.estimator.core.describe().summary,
                "operations": candidate.operations,
                "validation_loss": candidate.loss,
                "validation_rms": candidate.rms,
                "chosen": candidate is choice.chosen,
            }
            for candidate in sorted(choice.candidates, key=lambda candidate: candidate.operations)
        ],
        "baselines": [
            {"name": each.proposal.baseline, "operations": each.operations, "validation_rms": each.rms}
            for each in choice.baselines
        ],
        "left_out": choice.left_out,
        "scenarios": _scenarios(sources, assessment),
        "logs": [asdict(notes) for notes in sources.logs.notes] if sources.logs else [],
    }


def _target(design: Design, assessment: Assessment, name: str) -> Metrics:
    bound, reset, measured, stress = (
        design.error_bounds[name],
        assessment.after_reset,
        assessment.measured,
        assessment.stress,
    )
    return {
        "unit": design.spec.targets[name].unit,
        **_errors(assessment.errors, name, bound),
        "bound": bound,
        "limit": assessment.limits.get(name),
        "after_reset": reset
        and {"rms": reset.summary(name).rms, "rms_once_valid": reset.summary(name, reset.valid).rms},
        "measured": _errors(measured, name, bound) if measured and measured.summary(name).samples else None,
        "doubled": stress and {"rms": stress.rms[name], "growth": stress.growth[name]},
        "causes": assessment.causes.get(name, {}),
    }


def _errors(errors: Errors, name: str, bound: float) -> Metrics:
    summary = asdict(errors.summary(name))
    relative = {key: summary[key] / summary["typical"] if summary["typical"] else None for key in _PERCENTILES}
    valid = errors.count(name, errors.valid & errors.scored) / max(errors.count(name, errors.scored), 1)
    return {**summary, "relative": relative, "coverage": coverage(errors, name, bound), "valid_share": valid}


def _scenarios(sources: Sources, assessment: Assessment) -> Metrics | None:
    simulation, validation = sources.simulation, sources.problem.data.validation
    if simulation is None or validation is None or sources.test is None:
        return None
    return {
        "count": simulation.count,
        "train": len(sources.problem.train),
        "validation": len(validation),
        "test": len(sources.test),
        "stopped": int(simulation.stopped),
        "blown_up": [asdict(blowup) for blowup in simulation.blowups],
        "blown_up_when_doubled": assessment.stress and assessment.stress.blowups,
        "noise_std": simulation.noise_std,
    }


def _share_out_of_bounds(sources: Sources, errors: Errors, name: str) -> float:
    low, high = sources.problem.spec.targets[name].bounds or (-np.inf, np.inf)
    truth = errors.recordings.targets[:, errors.columns[name]]
    return float(((truth < low) | (truth > high)).sum() / max(np.isfinite(truth).sum(), 1))


def _constant_p80(errors: Errors, name: str) -> float:
    truth = errors.recordings.targets[errors.rows[errors.scored], errors.columns[name]]
    return float(np.nanpercentile(np.abs(truth - np.nanmedian(truth)), 80))


def _unproven(design: Design, assessment: Assessment) -> Iterator[str]:
    """What a reader could take for measured, and was not."""
    for name, evidence in assessment.evidence.items():
        if evidence.rarely_valid:
            yield f"The status is hardly ever valid, so the bound of {name} is over all samples. Use longer runs."
        if evidence.logged == 0:
            yield f"No sample of {name} in the test logs has a valid status, so they do not confirm its bound."
        if assessment.measured and evidence.logged is None and any(r.logs for r in design.spec.targets[name].require):
            yield f"The test logs have no reference for {name}, so only the scenarios judged its requirements."
    for outcome in assessment.outcomes:
        if outcome.undecided:
            yield (
                f"The condition {outcome.when} has no value at {outcome.undecided:,} samples of {outcome.scored_on}, "
                f"so the requirement on {outcome.target} was not judged there."
            )


def _advice(name: str, target: Metrics) -> str:
    """A further sensor is advised only where no estimator does much better with the present ones."""
    sensor = f"a sensor that responds to {name}"
    if (limit := target["limit"]) is None:
        return f"If a larger budget does not help, add {sensor}, or excite the plant more."
    if target["rms"] > _NEAR_THE_LIMIT * limit:
        return f"These sensors allow about {limit:.3g}, so the obstacle is the budget, the method or the start."
    return (
        f"These sensors allow no less than about {limit:.3g}, at any budget. "
        f"Add {sensor}, lower the noise, or excite the plant more."
    )


def _warnings(sources: Sources, assessment: Assessment, targets: Metrics) -> Iterator[str]:
    errors = assessment.errors
    missed = {outcome.target for outcome in assessment.outcomes if not (outcome.passed or outcome.measured)}
    for name, target in targets.items():
        if (share := _share_out_of_bounds(sources, errors, name)) > 0.01:
            yield f"{name} is outside its bounds on {100 * share:.0f} % of the samples, where no estimate follows."
        # A few spikes can make up the whole RMS of a target that is followed well the rest of the time.
        elif target["rms"] > _BARELY_BETTER * target["spread"] > 0 and 2 * target["p80"] > _constant_p80(errors, name):
            yield (
                f"The estimate of {name} is barely better than a constant "
                f"(RMS error {target['rms']:.3g}, against {target['spread']:.3g} for its mean). {_advice(name, target)}"
            )
        elif target["limit"] is not None and name in missed:
            yield f"{name} misses a requirement, with an RMS error of {target['rms']:.3g}. {_advice(name, target)}"
    simulation = sources.simulation
    if settled := sources.problem.data.settled:
        yield str(settled)
    if simulation and simulation.blowups:
        yield (
            f"{len(simulation.blowups)} of {simulation.count} scenarios blew up and were not used, "
            f"such as {simulation.blowups[0]}. The figures hold only for the others."
        )
    if simulation and len(errors.recordings) < _FEW_SCENARIOS:
        yield f"The errors rest on only {len(errors.recordings)} of the scenarios. Raise scenarios.count."
    if simulation and 2 * simulation.stopped > simulation.count:
        yield f"{simulation.stopped} of {simulation.count} scenarios ended early at stop_when."
    for name, target in targets.items():
        on_logs = target["measured"] if simulation else target
        if on_logs and on_logs["coverage"] < _LOW_COVERAGE:
            yield (
                f"The 95 % bound of {name} holds on only {100 * on_logs['coverage']:.0f} % of the valid samples "
                f"in the {'test' if sources.test else 'held-out training'} logs. "
                f"They differ from {'the model' if simulation else 'the logs that it was fitted to'}."
            )
    if errors.status is not None:
        for bit, meaning in ((WARMING_UP, "warming up"), (OUTSIDE_ENVELOPE, "outside the envelope")):
            if (share := float(np.mean(errors.status[errors.scored] & bit > 0))) > 0.5:
                yield f'The status is "{meaning}" on {100 * share:.0f} % of the test samples.'
    yield from sources.logs.warnings if sources.logs else ()
