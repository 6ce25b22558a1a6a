"""Trying filters on a fixed share of the training scenarios, and tuning their noise terms there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.data.recordings import SCORED_FROM
from estigen.families.kalman.augmented import augment
from estigen.families.kalman.core import KalmanCore
from estigen.families.kalman.recipe import (
    DEAD_ZONE,
    DRIFT,
    JUMP,
    JUMP_MEMORY,
    JUMP_THRESHOLD,
    OFF,
    PRIOR,
    PROBATION,
    RELATIVE,
    SETTLING,
    START,
    UNDERWEIGHTING,
    Recipe,
    jumping,
    noise_knob,
    sensor_knob,
    settings_of,
)
from estigen.families.kalman.reference import RESULTS, Reference
from estigen.families.kalman.survey import Survey
from estigen.model.tape import LANES
from estigen.search.objective import RESET_WEIGHT, Criterion, Objective
from estigen.search.problem import Problem

_RESET_SHARE = 0.3
_SCORED_ROWS = 12_000
_GAIN = 0.997
"""A change is kept if it multiplies the loss by less than this."""
_FREE = 1.007
_LITTLE = 0.95
_RESET_TOLL = 1.08
_GUARDS = 25
_MOST_KNOBS = 10
_WORK = 6e10
"""Operations of all trials together, past which tuning stops. It is a count, so that every machine agrees."""
_WORK_TO_RECORD = 40_000
"""Recording an operation takes as long as running it for this many samples."""


@dataclass(frozen=True)
class Losses:
    """Of all runs together, of the resets alone, and of the typical errors in cold runs alone."""

    whole: float
    reset: float
    typical: float


@dataclass(frozen=True)
class Trial:
    """`effort` is about the operations of a step, without the guards."""

    recipe: Recipe
    losses: Losses
    effort: int

    @property
    def loss(self) -> float:
        return self.losses.whole


class Scenarios:
    """About `rows` rows of training data: whole runs from a cold start, and many short ones from a reset in mid-run.

    A start that goes wrong is rare and costly, so it takes many starts to see one.
    """

    def __init__(self, problem: Problem, rows: int) -> None:
        self.problem, train = problem, problem.train
        length, rng = train.lengths.mean(), np.random.default_rng(problem.spec.seed)
        fitting = (1 - _RESET_SHARE) * rows / length
        cold = min(round(fitting / LANES) * LANES if fitting > 0.6 * LANES else max(round(fitting), 16), len(train))
        resets = max(round(cold / LANES), 1) * 2 * LANES
        longest, short = max(4 * rows // cold, 400), max(int(_RESET_SHARE * rows / resets), 3 * SCORED_FROM)
        runs = np.arange(-resets, 0) % len(train)
        firsts = (rng.uniform(0, 0.7, resets) * train.lengths[runs]).astype(np.int64)
        pieces = [*((run, 0, longest) for run in range(cold)), *zip(runs, firsts, firsts + short, strict=True)]
        self.recordings = recordings = replace(train, conditions={}, truth=None).cut(pieces)
        self.readings, self.cold = problem.readings(recordings), cold
        self.is_reset = recordings.run_of_row >= cold
        self.late = ~self.is_reset & (recordings.sample_of_row >= recordings.lengths[recordings.run_of_row] // 6)
        groups = [np.flatnonzero(recordings.scored & (self.is_reset == reset)) for reset in (False, True)]
        self._groups = [np.sort(rng.permutation(group)[:_SCORED_ROWS]) for group in groups]
        # The few large errors are noisy on so few runs, so the typical error counts for more than in the final choice.
        criteria = Criterion(p80=4, rms=1, p99=1), Criterion(p80=1)
        self._objectives = [
            [Objective(each, recordings.targets[rows], recordings.run_of_row[rows]) for each in criteria]
            for rows in self._groups
        ]

    def errors(self, estimates: Floats, rows: Ints | slice = slice(None)) -> Floats:
        return self.problem.errors(estimates[rows], self.recordings.targets[rows])

    def share_with(self, events: Bools) -> float:
        """The share of the cold runs that have such a row after their start."""
        return len(np.unique(self.recordings.run_of_row[events & self.late])) / self.cold

    def losses(self, estimates: Floats) -> Losses:
        (cold, typical), (reset, _) = (self._loss(estimates, group) for group in (0, 1))
        return Losses(cold ** (1 - RESET_WEIGHT) * reset**RESET_WEIGHT, reset, typical)

    def _loss(self, estimates: Floats, group: int) -> list[float]:
        errors = self.errors(estimates, self._groups[group])
        return [objective(errors).loss for objective in self._objectives[group]]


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
            signals = reference.run(self.scenarios.readings, *RESULTS)
            losses = self.scenarios.losses(signals["targets"])
            # Without a price on restarts, tuning would use them in place of process noise.
            restarts = self.scenarios.share_with(signals["restarted"][:, 0] != 0)
            self.trials[recipe] = Trial(
                recipe, replace(losses, whole=losses.whole * (1 + 2 * restarts)), reference.effort
            )
            self._work += reference.effort * (len(self.scenarios.is_reset) + _WORK_TO_RECORD)
        return self.trials[recipe]

    def fits(self, recipe: Recipe) -> bool:
        """Whether it is within the budget. Only a close call is worth lowering the filter to count exactly."""
        problem, settings = self.scenarios.problem, settings_of(self.survey, recipe)
        share = (Reference(problem.spec, settings).effort + _GUARDS) / problem.spec.design.budget
        if not 0.8 < share < 1.3:
            return share < 1
        core = KalmanCore(spec=problem.spec, warm_up=2, setback=1, settings=settings)
        return problem.estimator(core).operations <= problem.spec.design.budget

    def rebalanced(self, recipe: Recipe, levels: Sequence[float] = ()) -> Trial:
        """With the noise of all states scaled together, from the best of its own level and the given ones."""
        knobs = [noise_knob(state) for state in augment(self.survey.spec, recipe.structure).states]
        starts = [recipe, *(recipe.turned(dict.fromkeys(knobs, level)) for level in levels)]
        return self.along(min(map(self.trial, starts), key=lambda trial: trial.loss), knobs, -1.0)

    def tuned(self, best: Trial, step: float) -> Trial:
        """Passes over the knobs, in steps of this many powers of ten, for as long as a pass gains much."""
        while True:
            before, best = best.loss, self._pass(best, step)
            if not best.loss < _LITTLE * before:
                return best

    def _pass(self, best: Trial, step: float) -> Trial:
        plant = augment(self.survey.spec, best.recipe.structure)
        best = self._switched(best, UNDERWEIGHTING, [OFF, -0.5, 0.25])
        if best.recipe.constants:
            best = self._switched(best, SETTLING, [OFF, 0.7, 1.3, 1.8])
        best = self.along(
            self._with_jumps(self._with_relative_noise(best)), [noise_knob(state) for state in plant.states], -step
        )
        for name in (*plant.states[:_MOST_KNOBS], *(wander.name for wander in best.recipe.structure.tracked)):
            best = self.along(best, [noise_knob(name)], -step)
        for name in (*plant.measured, *filter(self.survey.noise, plant.drivers)):
            best = self.along(best, [sensor_knob(name)], -step / 2)
        if best.recipe.constants:
            best = self.along(self.along(best, [DRIFT], 2 * step), [PRIOR], -step / 2)
        return self.along(best, [START], -step / 2)

    def wary(self, best: Trial) -> Trial:
        """With the widest dead zone that costs next to nothing on the scenarios."""
        levels = (2.0, 1.5, 1.0, 0.5) if best.recipe.constants and not self.is_spent else ()
        trials = (self.trial(best.recipe.turned({DEAD_ZONE: level})) for level in levels)
        return next((trial for trial in trials if trial.loss < _FREE * best.loss), best)

    def hopeful(self, best: Trial) -> Trial:
        """Supposing a cold start at first, if that gains something and costs next to nothing after a reset."""
        levels = [level for level in (1.3, 1.7, 2.0) if 10**level <= self.survey.spec.samples / 4 and not self.is_spent]
        trials = [self.trial(best.recipe.turned({PROBATION: level})) for level in levels]
        safe = [trial for trial in trials if trial.losses.reset < _RESET_TOLL * best.losses.reset]
        rival = min(safe, key=lambda trial: trial.losses.reset * trial.loss, default=best)
        return rival if rival.loss < 0.98 * best.loss and self.fits(rival.recipe) else best

    def _with_relative_noise(self, best: Trial) -> Trial:
        """Where the model errs only while the plant moves fast, the noise of calm times can be lower."""
        if best.recipe.factor(RELATIVE) or self.is_spent:
            return self.along(best, [RELATIVE] if best.recipe.factor(RELATIVE) else [], -1.0)
        calm = {knob: best.recipe.knobs.get(knob, 0.0) - 2 for knob in map(noise_knob, self.survey.states)}
        trials = [self.trial(best.recipe.turned({RELATIVE: level, **calm})) for level in (-2.5, -0.5)]
        rival = min(trials, key=lambda trial: trial.loss)
        return self.along(rival, [RELATIVE], -1.0) if rival.loss < 0.98 * best.loss else best

    def _with_jumps(self, best: Trial) -> Trial:
        """A filter that notices a jump can be calmer between jumps."""
        rival = best
        if not best.recipe.factor(JUMP) and not self.is_spent:
            knobs = [noise_knob(name) for name in jumping(self.survey, best.recipe.structure)]
            calm = {knob: min(best.recipe.knobs.get(knob, 0.0), 0.0) - 2 for knob in knobs}
            rival = self.trial(best.recipe.turned({JUMP: -1.0, **calm}))
        if not rival.recipe.factor(JUMP) or rival.loss > 1.15 * best.loss:
            return best
        for knob in (JUMP, JUMP_MEMORY, JUMP_THRESHOLD):
            rival = self.along(rival, [knob], -0.5)
        return rival if rival.loss < (1 if best.recipe.factor(JUMP) else _LITTLE) * best.loss else best

    def _switched(self, best: Trial, knob: str, levels: Sequence[float]) -> Trial:
        if self.is_spent:
            return best
        rival = min((self.trial(best.recipe.turned({knob: level})) for level in levels), key=lambda trial: trial.loss)
        return rival if rival.loss < _GAIN**3 * best.loss else best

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
        plant, enough = augment(self.survey.spec, best.recipe.structure), _FREE * best.loss
        for knob in (*map(noise_knob, plant.states[:_MOST_KNOBS]), UNDERWEIGHTING, SETTLING, RELATIVE):
            if not self.is_spent and (trial := self.trial(best.recipe.turned({knob: OFF}))).loss < enough:
                best = trial if trial.effort < best.effort else best
        return best
