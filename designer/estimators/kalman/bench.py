"""Trying filters on a fixed share of the training scenarios, and tuning their noise terms there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.estimators import guards
from estigen.estimators.kalman.augmented import augment
from estigen.estimators.kalman.recipe import (
    DRIFT,
    OFF,
    PRIOR,
    START,
    UNDERWEIGHTING,
    Recipe,
    noise_knob,
    sensor_knob,
    settings_of,
)
from estigen.estimators.kalman.reference import Reference
from estigen.estimators.kalman.survey import Survey
from estigen.estimators.problem import Problem
from estigen.plant.tape import LANES
from estigen.recordings import Recordings, errors_of, summarise

_RESET_SHARE = 0.25
_SCORED_ROWS = 12_000
_GAIN = 0.997
"""A change is kept if it multiplies the loss by less than this."""
_WORK = 6e10
"""Operations of all trials together, past which tuning stops. It is a count, so that every machine agrees."""
_WORK_TO_RECORD = 40_000
"""Recording an operation takes as long as running it for this many samples."""


@dataclass(frozen=True)
class Trial:
    """`effort` is about the operations of a step, without the guards."""

    recipe: Recipe
    loss: float
    effort: int


class Scenarios:
    """About `rows` rows of training data. Most runs start cold, and the rest from a reset in mid-run."""

    def __init__(self, problem: Problem, rows: int) -> None:
        self.problem, train = problem, problem.train
        wanted = max(1, round(rows / train.lengths.mean() / LANES)) * LANES
        count = min(wanted, max(16, round(2 * rows / train.lengths.mean())), round(len(train) / (1 - _RESET_SHARE)))
        resets = max(1, round(_RESET_SHARE * count))
        longest = max(4 * rows // count, 200)
        rng = np.random.default_rng(problem.spec.seed)
        starts = [(run % len(train), 0) for run in range(count - resets)]
        starts += [(run, int(rng.uniform(0, 0.6) * train.lengths[run])) for run in np.arange(-resets, 0) % len(train)]
        plain = Recordings(train.sensors, train.targets, train.edges, train.names)
        self.recordings = recordings = plain.cut((run, first, first + longest) for run, first in starts)
        self.readings = problem.readings(recordings)
        self.is_reset = recordings.run_of_row >= count - resets
        groups = [np.flatnonzero(recordings.scored & (self.is_reset == reset)) for reset in (False, True)]
        self._groups = [np.sort(rng.permutation(group)[:_SCORED_ROWS]) for group in groups]

    def errors(self, estimates: Floats, rows: Ints | slice = slice(None)) -> Floats:
        spec = self.problem.spec
        bounded = guards.bounded(spec, self.problem.envelope, estimates[rows])
        return errors_of(bounded, self.recordings.targets[rows], spec.target_wraps)

    def loss(self, estimates: Floats) -> float:
        loss = 1.0
        for rows, weight in zip(self._groups, (1 - _RESET_SHARE, _RESET_SHARE), strict=True):
            if len(rows):
                pairs = zip(self.errors(estimates, rows).T, self.recordings.targets[rows].T, strict=True)
                loss *= self.problem.loss([summarise(*pair) for pair in pairs]) ** weight
        return loss


class Bench:
    """Remembers every trial."""

    def __init__(self, survey: Survey, scenarios: Scenarios) -> None:
        self.survey, self.scenarios = survey, scenarios
        self.trials: dict[Recipe, Trial] = {}
        self._work = 0.0

    @property
    def is_spent(self) -> bool:
        return self._work > _WORK

    def trial(self, recipe: Recipe) -> Trial:
        if recipe not in self.trials:
            reference = Reference(self.survey.spec, settings_of(self.survey, recipe))
            estimates, effort = reference.run(self.scenarios.readings, "targets")["targets"], reference.effort
            self.trials[recipe] = Trial(recipe, self.scenarios.loss(estimates), effort)
            self._work += effort * (len(estimates) + _WORK_TO_RECORD)
        return self.trials[recipe]

    def rebalanced(self, recipe: Recipe) -> Trial:
        """With the noise of all states scaled together, as a change of model needs."""
        states = augment(self.survey.spec, recipe.structure).states
        return self.along(self.trial(recipe), [noise_knob(state) for state in states], -1.0)

    def tuned(self, recipe: Recipe, step: float) -> Trial:
        """One pass over the knobs, in steps of this many powers of ten."""
        plant, best = augment(self.survey.spec, recipe.structure), self.rebalanced(recipe)
        for name in (*plant.states, *(wander.name for wander in recipe.structure.tracked)):
            best = self.along(best, [noise_knob(name)], -step)
        for name in (*plant.measured, *filter(self.survey.noise, plant.drivers)):
            best = self.along(best, [sensor_knob(name)], step / 2)
        if recipe.constants:
            best = self.along(self.along(best, [DRIFT], 2 * step), [PRIOR], -step / 2)
        best = self.along(best, [START], -step / 2)
        if best.recipe.factor(UNDERWEIGHTING):
            return self.along(best, [UNDERWEIGHTING], step / 2)
        underweighted = self.trial(best.recipe.turned({UNDERWEIGHTING: 0.0}))
        return underweighted if underweighted.loss < 0.99 * best.loss else best

    def along(self, best: Trial, knobs: Sequence[str], step: float) -> Trial:
        """Turns the knobs together for as long as that helps, first one way and then the other."""
        start = best
        for signed in (step, -step):
            for _ in range(12 if knobs and not self.is_spent else 0):
                trial = self.trial(best.recipe.turned({k: best.recipe.knobs.get(k, 0.0) + signed for k in knobs}))
                if not trial.loss < _GAIN * best.loss:
                    break
                best = trial
            if best is not start:
                break
        return best

    def trimmed(self, best: Trial) -> Trial:
        """Without the noise terms that cost operations and bring nothing."""
        plant, enough = augment(self.survey.spec, best.recipe.structure), 1.007 * best.loss
        for knob in (*map(noise_knob, plant.states), UNDERWEIGHTING):
            if not self.is_spent and (trial := self.trial(best.recipe.turned({knob: OFF}))).loss < enough:
                best = trial if trial.effort < best.effort else best
        return best
