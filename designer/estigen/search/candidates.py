"""Proposals with their errors on data that they were not fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from estigen.arrays import Ints
from estigen.data.recordings import ErrorSummary
from estigen.search import guards
from estigen.search.estimator import Estimator
from estigen.search.folds import blocks_of
from estigen.search.objective import RMS, Objective, Score
from estigen.search.problem import Problem, Proposal
from estigen.search.requirements import Outcome, judge
from estigen.search.resets import Starts
from estigen.search.scoring import Errors


@dataclass(frozen=True)
class Candidate:
    """`score` is what the search minimises. `rms_score` and `summaries` are by target, and leave out the resets."""

    estimator: Estimator
    proposal: Proposal
    score: Score
    rms_score: Score
    summaries: Mapping[str, ErrorSummary]
    outcomes: Sequence[Outcome]

    @property
    def operations(self) -> int:
        return self.estimator.operations

    @property
    def loss(self) -> float:
        return self.score.loss

    @property
    def rms(self) -> dict[str, float]:
        return {target: summary.rms for target, summary in self.summaries.items()}

    @property
    def passes(self) -> bool:
        return all(outcome.ratio <= 1 for outcome in self.outcomes)


class Validation:
    """Scores proposals on the same rows, so that they can be compared in pairs.

    Those are the validation runs, from cold starts and from resets, or else the rows that the proposals held out.
    """

    def __init__(self, problem: Problem, proposals: Sequence[Proposal]) -> None:
        self._problem, self._starts = problem, None
        if runs := problem.data.validation:
            self._starts = Starts.of(runs, len(runs), np.random.default_rng(problem.spec.seed))
            self._objective = problem.objective(self._starts)
            self._rms = problem.objective(Starts(runs, runs.spans, len(runs)), RMS)
        else:
            # Families hold out different samples of the rows, so each is scored on its own, in blocks that they share.
            rows = [proposal.held_out.rows for proposal in proposals if proposal.held_out]
            self._rows: Ints = reduce(np.union1d, rows, np.zeros(0, dtype=np.int64))
            self._blocks = blocks_of(problem.train, self._rows)

    def scored(self, proposal: Proposal, estimator: Estimator | None = None) -> Candidate:
        problem, estimator = self._problem, estimator or self._problem.estimator(proposal.core)
        if self._starts:
            runs, cold = self._starts.recordings, self._starts.source
            estimates = estimator.run(runs.sensors, runs.edges).estimates
            errors = Errors.of(estimator, cold, estimates[: cold.edges[-1]])
            score, rms = self._objective(Errors.of(estimator, runs, estimates).errors), self._rms(errors.errors)
        else:
            errors = held_out_errors(problem, proposal)
            score, rms = self._held_out_scores(errors)
        return Candidate(estimator, proposal, score, rms, errors.summaries(), judge(problem.spec, errors))

    def _held_out_scores(self, errors: Errors) -> tuple[Score, Score]:
        places, shape = np.searchsorted(self._rows, errors.rows), (len(self._rows), errors.errors.shape[1])
        truth, values = np.full(shape, np.nan), np.zeros(shape)
        truth[places], values[places] = self._problem.train.targets[errors.rows], errors.errors
        targets, scored = list(errors.columns.values()), self._problem.train.scored[self._rows]
        score, rms = (
            Objective(criterion, truth, self._blocks, targets, scored=scored)(values)
            for criterion in (self._problem.criterion, RMS)
        )
        return score, rms


def held_out_errors(problem: Problem, proposal: Proposal) -> Errors:
    held_out = proposal.held_out
    assert held_out is not None
    estimates = guards.bounded(problem.spec, problem.envelope, held_out.estimates)
    return Errors.of(problem.estimator(proposal.core), problem.train, estimates, rows=held_out.rows)
