"""Choosing among all that the families propose, on data that no proposal was fitted to."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from joblib import Parallel, delayed

from estigen.data.recordings import errors_of
from estigen.errors import NoResultError
from estigen.search.candidates import Candidate, Validation
from estigen.search.family import Family, Offered
from estigen.search.frontier import cheapest_tie
from estigen.search.objective import Score
from estigen.search.problem import Problem, Proposal, Unsuitable
from estigen.search.shortfalls import against_baseline, against_dearer
from estigen.search.ties import beats, beats_anywhere
from estigen.spec.schema import Spec

_UNREQUIRED_SLACK = 2
_BASELINE_RUNS = 64
_MARGINS = {"rms": 1.15, "p99": 1.25, "max": 1.6, "under": 1.6, "over": 1.6}
"""How far inside a limit a design must be on validation data, to be expected inside it on other data too."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    """`left_out` says why for each family that took no part, and `warnings` what does better than the `chosen`."""

    chosen: Candidate
    reason: str
    candidates: Sequence[Candidate]
    baselines: Sequence[Candidate]
    left_out: Mapping[str, str]
    warnings: Sequence[str]


def search(problem: Problem, offered: Offered, accept: Callable[[Candidate], bool], threads: int = -1) -> Choice:
    """The best proposal within the budget that `accept` admits."""
    left_out = dict(offered.left_out)

    def explore(family: Family) -> list[Proposal]:
        _log.info("Designing %s estimators", family.method)
        try:
            return family.propose(replace(problem, threads=threads))
        except Unsuitable as reason:
            left_out[family.method] = str(reason).rstrip(".")
            return []

    with Parallel(n_jobs=threads, prefer="threads") as parallel:
        proposals = list(chain.from_iterable(parallel(delayed(explore)(family) for family in offered.families)))
        validation, glance = Validation(problem, proposals), Validation(_on_few_runs(problem), proposals)
        scored = parallel(delayed((glance if each.baseline else validation).scored)(each) for each in proposals)
    scored = [candidate for candidate in scored if np.isfinite(candidate.loss)]
    baselines = [candidate for candidate in scored if candidate.proposal.baseline]
    candidates = [candidate for candidate in scored if not candidate.proposal.baseline]
    left_out = dict(sorted(left_out.items()))
    modelled = {family.method for family in offered.families if family.needs_model}

    def holds_once_settled(candidate: Candidate) -> bool:
        # A model carries its estimate into a steady state that the data does not reach.
        return candidate.estimator.core.method in modelled or not _misleads_once_settled(problem, candidate)

    eligible = _within_budget(problem, candidates, left_out)
    eligible = list(filter(holds_once_settled, eligible)) or eligible
    while eligible and not accept(chosen := _preferred(eligible)):
        eligible = [candidate for candidate in eligible if candidate is not chosen]
        candidates = [candidate for candidate in candidates if candidate is not chosen]
    if not eligible:
        raise NoResultError(_spoilt_by_rounding(problem.spec))
    glanced = glance.scored(chosen.proposal, chosen.estimator) if baselines else chosen
    warnings = [against_baseline(glanced, baseline) for baseline in baselines]
    dearer = [each for each in candidates if each.operations > problem.spec.design.budget and holds_once_settled(each)]
    if dearer and (unlimited := _preferred([*eligible, *dearer])).operations > problem.spec.design.budget:
        warnings.append(against_dearer(chosen, unlimited))
    reason = _reason(problem, chosen, eligible)
    return Choice(chosen, reason, candidates, baselines, left_out, list(filter(None, warnings)))


def _on_few_runs(problem: Problem) -> Problem:
    """A baseline may take many times the budget, and only a clear difference from it is reported."""
    runs = problem.data.validation
    few = runs and runs.take(range(min(len(runs), _BASELINE_RUNS)))
    return replace(problem, data=replace(problem.data, validation=few))


def _spoilt_by_rounding(spec: Spec) -> str:
    design = spec.design
    remedies = [
        *(['set arithmetic = "float64"'] if design.arithmetic != "float64" else []),
        "take large offsets out of the sensors and targets",
        *(["move a threshold on which a signal rests"] if not spec.from_logs else []),
        *(["lower design.degree"] if design.method != "kalman" and design.degree != 1 else []),
    ]
    return (
        f"Rounding in {design.arithmetic} spoils every design that fits the budget. You can {', or '.join(remedies)}."
    )


def _within_budget(problem: Problem, candidates: list[Candidate], left_out: Mapping[str, str]) -> list[Candidate]:
    if not candidates:
        reasons = " ".join(f"{method} was left out because {why}." for method, why in left_out.items())
        raise NoResultError(f"No estimator could be designed. {reasons}".strip())
    budget = problem.spec.design.budget
    if fitting := [candidate for candidate in candidates if candidate.operations <= budget]:
        return fitting
    smallest = min(candidate.operations for candidate in candidates)
    raise NoResultError(
        f"No estimator fits a budget of {budget} operations a step, guards included. "
        f"The smallest that would do is budget = {smallest}."
    )


def _misleads_once_settled(problem: Problem, candidate: Candidate) -> bool:
    """Whether a fit to the scenarios is far off, with a valid status, in a steady state that they do not reach."""
    settled, spec = problem.data.settled, problem.spec
    if settled is None:
        return False
    # A fit remembers no more than a scenario, so a start in the steady state tells as much.
    further = [spec.sample_time] * bool(spec.step_range) + [1.0] * len(spec.flagged)
    inputs = np.hstack([settled.sensors, np.tile(further, (len(settled.sensors), 1))])
    edges = np.arange(len(inputs) + 1) * 2 * spec.samples
    run = candidate.estimator.run(np.repeat(inputs, 2 * spec.samples, axis=0), edges)
    errors = np.abs(errors_of(run.estimates[edges[1:] - 1], settled.targets, spec.target_wraps))
    valid = run.status[edges[1:] - 1] == 0
    return any(
        (errors[valid, span] > 2 * candidate.summaries[name].max).any() for name, span in spec.target_spans.items()
    )


def _preferred(candidates: Sequence[Candidate]) -> Candidate:
    if not candidates[0].outcomes:
        return cheapest_tie(candidates, beats_anywhere)
    passing = [candidate for candidate in candidates if candidate.passes] or candidates
    least = Score.exact(min(map(_strain, passing)))
    shortlist = [c for c in passing if _strain(c) <= 1 or not beats(least, Score.exact(_strain(c)))]
    best = min(shortlist, key=lambda candidate: candidate.loss)
    shortlist = [candidate for candidate in shortlist if _keeps_up(candidate, best)]
    return min(shortlist, key=lambda candidate: (candidate.operations, candidate.loss))


def _strain(candidate: Candidate) -> float:
    """At most 1 when every requirement is met with a margin."""
    return max(1e-12, *(outcome.ratio * _MARGINS[outcome.metric] for outcome in candidate.outcomes))


def _keeps_up(candidate: Candidate, best: Candidate) -> bool:
    """Whether the targets that have no requirement are not given up for the sake of cost."""
    return all(
        summary.rms <= _UNREQUIRED_SLACK * best.summaries[target].rms + 1e-6 * summary.spread
        for target, summary in candidate.summaries.items()
        if not candidate.estimator.spec.targets[target].require
    )


def _reason(problem: Problem, chosen: Candidate, candidates: Sequence[Candidate]) -> str:
    core, among = chosen.estimator.core, f"of {len(candidates)} within the budget of {problem.spec.design.budget}"
    if len(candidates) == 1:
        why = f"it is the only design within the budget of {problem.spec.design.budget}"
    elif chosen.outcomes and _strain(chosen) <= 1:
        why = f"it is the cheapest {among} that meets the requirements with a margin on validation data"
        if not all(target.require for target in problem.spec.targets.values()):
            why += f" and keeps the other targets within {_UNREQUIRED_SLACK} times their best error"
    elif chosen.outcomes:
        why = f"{among} it does best against the requirements on validation data"
    elif chosen.loss <= min(candidate.loss for candidate in candidates):
        why = f"it has the lowest validation error {among}"
    else:
        why = f"it is the cheapest {among} whose validation error ties with the lowest"
    rivals = [candidate for candidate in candidates if candidate.estimator.core.method != core.method]
    if rivals and not chosen.outcomes:
        rival = min(rivals, key=lambda candidate: candidate.loss)
        why += f"; the best {rival.estimator.core.method} design has {rival.loss / chosen.loss:.2f} times its error"
    return f"Chose {core.describe().summary} ({core.method}, {chosen.operations} operations a step), because {why}."
