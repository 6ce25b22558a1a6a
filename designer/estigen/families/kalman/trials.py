"""The one objective by which filters are tuned and compared, on a fixed share of the training scenarios.

    log(loss) + 3 restarts + w (log NIS)^2 + price log(operations) - reward for the dead zone

`restarts` is the share of runs in which the filter starts again, which tuning would otherwise use in place of process
noise. NIS is each sensor's typical normalised innovation squared, over what a consistent filter has.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from joblib import effective_n_jobs

from estigen.arrays import Floats
from estigen.codegen.operations import Arithmetic
from estigen.codegen.tape import LANES
from estigen.data.recordings import SCORED_FROM
from estigen.families.kalman.core import KalmanCore
from estigen.families.kalman.discretisation import Discretisation
from estigen.families.kalman.recipe import DEAD_ZONE, Recipe, settings_of
from estigen.families.kalman.settings import MEDIAN_NIS, FilterSettings
from estigen.families.kalman.trace import Trace
from estigen.search.objective import Criterion, Objective, Score
from estigen.search.problem import Problem
from estigen.search.resets import Starts, reset_spans

_CRITERION = Criterion(p80=4, rms=1, p99=1)
"""The few large errors are noisy on so few runs, so the typical error counts for more than in the final choice."""
_RESTARTS, _CONSISTENCY = 3.0, 0.01
_PRICE = 0.05
"""A fifth more operations must lower the error by one percent."""
_DEAD_ZONE_REWARD = 0.004
"""A dead zone protects in long rests, which no scenario shows. Each tenfold is worth this share of the error."""
_OVER_BUDGET = 10.0

_RESET_SHARE = 0.3
_SCORED_ROWS, _CONSISTENCY_ROWS = 12_000, 2_000
_TRIAL_WORK = 6e7
"""Operations in one trial of the first filter, which sets how many scenarios it is tried on."""
_WORK = 6e10
"""Operations of all trials together, past which tuning stops. It is a count, so that every machine agrees."""
_WORK_TO_TRACE = 200_000
"""Tracing an operation takes as long as running it for this many samples."""


@dataclass(frozen=True)
class Trial:
    """`operations` include the guards. `value` is the objective, and `score` has its first three terms."""

    recipe: Recipe
    score: Score
    operations: int
    value: float


class Trials:
    """Remembers every trial. `runs` are `cold` runs from their start, and many short ones from a reset in mid-run."""

    def __init__(self, problem: Problem, steps: Discretisation) -> None:
        self.problem, self.steps, self.survey, self.budget = problem, steps, steps.survey, problem.spec.design.budget
        self._arithmetic: Arithmetic = "float64" if problem.spec.design.arithmetic == "float64" else "float32"
        self.done: dict[Recipe, Trial] = {}
        self._traces: dict[object, Trace] = {}
        self._work = 0.0

    def prepare(self, first: Recipe) -> None:
        """Choose the runs, by what the first filter costs."""
        problem, train, rng = self.problem, self.problem.train, np.random.default_rng(self.survey.seed)
        rows = int(np.clip(_TRIAL_WORK / self._traced(first).operations, 15_000, 230_000))
        fitting = (1 - _RESET_SHARE) * rows / train.lengths.mean()
        cold = min(round(fitting / LANES) * LANES if fitting > 0.6 * LANES else max(round(fitting), 16), len(train))
        resets = max(round(cold / LANES), 1) * 2 * LANES
        longest, short = max(4 * rows // cold, 400), max(int(_RESET_SHARE * rows / resets), 3 * SCORED_FROM)
        whole = np.minimum(train.spans[:cold], train.edges[:cold, None] + longest)
        starts = Starts(
            replace(train, conditions={}, truth=None), np.vstack([whole, reset_spans(train, resets, rng, short)]), cold
        )
        self.runs, self.cold, self.is_reset = starts.recordings, cold, starts.is_reset
        runs, self.readings = self.runs, problem.readings(self.runs)
        self.late = ~self.is_reset & (runs.sample_of_row >= runs.lengths[runs.run_of_row] // 6)
        groups = (np.flatnonzero(runs.scored & (self.is_reset == reset)) for reset in (False, True))
        self._rows = np.sort(np.concatenate([rng.permutation(group)[:_SCORED_ROWS] for group in groups]))
        self._truth, blocks = runs.targets[self._rows], runs.run_of_row[self._rows]
        self._objective = Objective(_CRITERION, self._truth, blocks, is_reset=self.is_reset[self._rows])
        self._settled_rows = np.sort(rng.permutation(np.flatnonzero(self.late))[:_CONSISTENCY_ROWS])
        core = KalmanCore(
            spec=problem.spec, model=self.survey.model, warm_up=2, setback=1, settings=self.settings(first)
        )
        self._guards = problem.estimator(core).operations - self._traced(first).operations

    @property
    def is_spent(self) -> bool:
        return self._work > _WORK

    def settings(self, recipe: Recipe) -> FilterSettings:
        return settings_of(self.steps, recipe, compensating=self._arithmetic == "float32")

    def trace(self, settings: FilterSettings, *signals: str) -> Trace:
        trace = Trace(self.survey.model, settings, self._arithmetic, signals)
        self._work += trace.work * settings.block * _WORK_TO_TRACE
        return trace

    def operations(self, recipe: Recipe) -> int:
        return self._traced(recipe).operations + self._guards

    def score(self, estimates: Floats) -> Score:
        return self._objective(self.problem.errors(estimates[self._rows], self._truth))

    def __call__(self, recipe: Recipe) -> Trial:
        return self.all([recipe])[0]

    def all(self, recipes: Iterable[Recipe]) -> list[Trial]:
        """Those that are new run side by side."""
        recipes = list(recipes)
        new = {recipe: self.settings(recipe) for recipe in recipes if recipe not in self.done}
        jobs = [(recipe, settings, self._traced(recipe, settings)) for recipe, settings in new.items()]
        with ThreadPoolExecutor(effective_n_jobs(self.problem.threads)) as pool:
            for trial in pool.map(lambda job: self._tried(*job), jobs):
                self.done[trial.recipe] = trial
                self._work += self._traced(trial.recipe).work * len(self.is_reset)
        return [self.done[recipe] for recipe in recipes]

    @np.errstate(all="ignore")
    def _tried(self, recipe: Recipe, settings: FilterSettings, trace: Trace) -> Trial:
        signals, operations = trace.run(settings, self.readings), trace.operations + self._guards
        restarts = len(np.unique(self.runs.run_of_row[(signals["restarted"][:, 0] != 0) & self.late])) / self.cold
        penalty = _RESTARTS * restarts + self._inconsistency(signals["nis"])
        score, excess = self.score(signals["targets"]).scaled(np.exp(penalty)), max(np.log(operations / self.budget), 0)
        value = np.log(score.loss) + _PRICE * np.log(operations) + _OVER_BUDGET * excess + (excess > 0)
        value -= _DEAD_ZONE_REWARD * recipe.knobs.get(DEAD_ZONE, 0.0)
        return Trial(recipe, score, operations, float(np.nan_to_num(value, nan=1e3, posinf=1e3)))

    def _inconsistency(self, nis: Floats) -> float:
        """A sensor without noise, or one that mostly has no value, says nothing of it."""
        typical = [np.median(column[column > 0]) for column in nis[self._settled_rows].T if (column > 0).any()]
        logs = np.log(np.clip(np.divide(typical, MEDIAN_NIS), 0.01, 100))
        return _CONSISTENCY * float(np.mean(logs**2)) if len(logs) else 0.0

    def _traced(self, recipe: Recipe, settings: FilterSettings | None = None) -> Trace:
        known = self._traces.get(recipe.shape)
        if known is None or (settings and not known.serves(settings)):
            known = self._traces[recipe.shape] = self.trace(settings or self.settings(recipe), "restarted", "nis")
        return known
