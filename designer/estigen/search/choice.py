"""Choosing among all that the families propose, on data that no proposal was fitted to."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from joblib import Parallel, delayed

from estigen.data.recordings import ErrorSummary, Recordings, errors_of
from estigen.errors import NoResultError
from estigen.search import guards
from estigen.search.estimator import Estimator
from estigen.search.problem import RESET_WEIGHT, Offered, Problem, Proposal, Unsuitable
from estigen.search.requirements import Outcome, judge
from estigen.search.scoring import Errors
from estigen.spec.schema import Spec

NEAR_TIE = 1.03
_UNREQUIRED_SLACK = 2
_MARGINS = {"rms": 1.15, "p99": 1.25, "max": 1.6, "under": 1.6, "over": 1.6}
"""How far inside a limit a design must be on validation data, to be expected inside it on other data too."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A proposal with its errors on validation data. `summaries` is by target, from cold starts."""

    estimator: Estimator
    proposal: Proposal
    loss: float
    summaries: Mapping[str, ErrorSummary]
    outcomes: Sequence[Outcome]

    @property
    def operations(self) -> int:
        return self.estimator.operations

    @property
    def rms(self) -> dict[str, float]:
        return {target: summary.rms for target, summary in self.summaries.items()}

    def ties_with(self, best: "Candidate") -> bool:
        """Nearly as good in all, and for each target too, so that one that is hard to estimate hides no other."""
        return self.loss <= NEAR_TIE * best.loss and all(
            summary.p80 <= NEAR_TIE * best.summaries[target].p80 + 1e-6 * summary.spread
            for target, summary in self.summaries.items()
        )

    def keeps_up_with(self, best: "Candidate") -> bool:
        """Whether the targets that have no requirement are not given up for the sake of cost."""
        return all(
            summary.rms <= _UNREQUIRED_SLACK * best.summaries[target].rms + 1e-6 * summary.spread
            for target, summary in self.summaries.items()
            if not self.estimator.spec.targets[target].require
        )

    @property
    def strain(self) -> float:
        """At most 1 when every requirement is met with a margin."""
        return max((outcome.ratio * _MARGINS[outcome.metric] for outcome in self.outcomes), default=0.0)


@dataclass(frozen=True)
class Choice:
    """`left_out` says why for each family that took no part."""

    chosen: Candidate
    reason: str
    candidates: Sequence[Candidate]
    left_out: Mapping[str, str]


def search(
    problem: Problem,
    offered: Offered,
    validation: Recordings | None,
    accept: Callable[[Candidate], bool],
    threads: int = -1,
) -> Choice:
    """The best proposal within the budget that `accept` admits. On logs, proposals bring their own validation."""
    families, left_out = offered[0], dict(offered[1])
    resets = validation and validation.restarted(np.random.default_rng(problem.spec.seed))

    def explore(method: str) -> list[Proposal]:
        _log.info("Designing %s estimators", method)
        try:
            return families[method](problem)
        except Unsuitable as reason:
            left_out[method] = str(reason).rstrip(".")
            return []

    with Parallel(n_jobs=threads, prefer="threads") as parallel:
        proposals = chain.from_iterable(parallel(delayed(explore)(method) for method in families))
        scored = parallel(delayed(_scored)(problem, proposal, validation, resets) for proposal in proposals)
    candidates = [candidate for candidate in scored if np.isfinite(candidate.loss)]
    left_out = dict(sorted(left_out.items()))
    eligible = _within_budget(problem, candidates, left_out)
    eligible = [candidate for candidate in eligible if not _misleads_once_settled(problem, candidate)] or eligible
    while eligible:
        chosen = _preferred(eligible)
        if accept(chosen):
            return Choice(chosen, _reason(problem, chosen, eligible), candidates, left_out)
        eligible = [candidate for candidate in eligible if candidate is not chosen]
        candidates = [candidate for candidate in candidates if candidate is not chosen]
    raise NoResultError(_spoilt_by_rounding(problem.spec))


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


def held_out_errors(problem: Problem, proposal: Proposal) -> Errors:
    held_out = proposal.held_out
    assert held_out is not None
    estimates = guards.bounded(problem.spec, problem.envelope, held_out.estimates)
    return Errors.of(problem.estimator(proposal.core), problem.train, estimates, rows=held_out.rows)


def _scored(
    problem: Problem, proposal: Proposal, validation: Recordings | None, resets: Recordings | None
) -> Candidate:
    estimator = problem.estimator(proposal.core)

    def errors_on(recordings: Recordings) -> Errors:
        return Errors.of(estimator, recordings, estimator.run(recordings.sensors, recordings.edges).estimates)

    errors = errors_on(validation) if validation else held_out_errors(problem, proposal)
    summaries = errors.summaries()
    loss = problem.loss(list(summaries.values()))
    if resets:
        loss *= (problem.loss(list(errors_on(resets).summaries().values())) / loss) ** RESET_WEIGHT
    return Candidate(estimator, proposal, loss, summaries, judge(problem.spec, errors))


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
    settled, spec = problem.settled, problem.spec
    # A model carries its estimate there. A fit remembers no more than a scenario, so a start there tells as much.
    if settled is None or candidate.estimator.core.method == "kalman":
        return False
    inputs = np.pad(settled.sensors, [(0, 0), (0, len(spec.flagged))], constant_values=1)
    edges = np.arange(len(inputs) + 1) * 2 * spec.samples
    run = candidate.estimator.run(np.repeat(inputs, 2 * spec.samples, axis=0), edges)
    errors = np.abs(errors_of(run.estimates[edges[1:] - 1], settled.targets, spec.target_wraps))
    valid = run.status[edges[1:] - 1] == 0
    return any(
        (errors[valid, span] > 2 * candidate.summaries[name].max).any() for name, span in spec.target_spans.items()
    )


def _preferred(candidates: Sequence[Candidate]) -> Candidate:
    if candidates[0].outcomes:
        passing = [c for c in candidates if all(outcome.ratio <= 1 for outcome in c.outcomes)] or candidates
        enough = max(1.0, NEAR_TIE * min(candidate.strain for candidate in passing))
        shortlist = [candidate for candidate in passing if candidate.strain <= enough]
        shortlist = [c for c in shortlist if c.keeps_up_with(min(shortlist, key=lambda other: other.loss))]
    else:
        best = min(candidates, key=lambda candidate: candidate.loss)
        shortlist = [candidate for candidate in candidates if candidate.ties_with(best)]
    return min(shortlist, key=lambda candidate: (candidate.operations, candidate.loss))


def _reason(problem: Problem, chosen: Candidate, candidates: Sequence[Candidate]) -> str:
    core, among = chosen.estimator.core, f"of {len(candidates)} within the budget of {problem.spec.design.budget}"
    if len(candidates) == 1:
        why = f"it is the only design within the budget of {problem.spec.design.budget}"
    elif chosen.outcomes and chosen.strain <= 1:
        why = f"it is the cheapest {among} that meets the requirements with a margin on validation data"
        if not all(target.require for target in problem.spec.targets.values()):
            why += f" and keeps the other targets within {_UNREQUIRED_SLACK} times their best error"
    elif chosen.outcomes:
        why = f"{among} it does best against the requirements on validation data"
    elif chosen.loss <= min(candidate.loss for candidate in candidates):
        why = f"it has the lowest validation error {among}"
    else:
        why = f"it is the cheapest {among} whose validation error is within {NEAR_TIE - 1:.0%} of the lowest"
    rivals = [candidate for candidate in candidates if candidate.estimator.core.method != core.method]
    if rivals and not chosen.outcomes:
        rival = min(rivals, key=lambda candidate: candidate.loss)
        why += f"; the best {rival.estimator.core.method} design has {rival.loss / chosen.loss:.2f} times its error"
    return f"Chose {core.describe().summary} ({core.method}, {chosen.operations} operations a step), because {why}."
