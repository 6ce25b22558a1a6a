"""Minimising the objective over a recipe's knobs."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.optimize import minimize

from estigen.arrays import Floats
from estigen.families.kalman.recipe import DEAD_ZONE, LEVEL, RANGES, Knob, Recipe
from estigen.families.kalman.trials import Trial, Trials

_INERT = 0.002
_HARMLESS = 1.015
_FINEST = 0.2
"""Powers of ten. The objective is flat near its least, and a finer step would only fit the scenarios at hand."""


def best_of(trials: Iterable[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.value)


def levelled(trials: Trials, recipe: Recipe, knob: Knob = LEVEL) -> Trial:
    """At the best of a few levels of process noise. The loss is flat where there is too little, so none is skipped."""
    return best_of(trials.all(recipe.turned({knob: level}) for level in (2.0, 0.0, -2.0, -4.0)))


def widened(trials: Trials, start: Trial) -> Trial:
    """With the widest dead zone that does the scenarios no harm. They are too short to show what it is for."""
    present = start.recipe.knobs.get(DEAD_ZONE, np.inf)
    wider = trials.all(start.recipe.turned({DEAD_ZONE: level}) for level in (2.0, 1.5, 1.0, 0.5) if level > present)
    return next((trial for trial in wider if trial.score.loss < _HARMLESS * start.score.loss), start)


def tuned(trials: Trials, start: Trial, knobs: Sequence[Knob], step: float, rounds: int) -> Trial:
    """With SciPy's COBYQA, which first tries each knob a `step` either way, and then has `rounds` trials for each.

    Those first trials are made here, side by side, and a knob that changes nothing in them is left as it is.
    """
    if trials.is_spent:
        return start
    recipe = start.recipe
    tried = trials.all(recipe.turned({knob: recipe.knobs[knob] + side}) for knob in knobs for side in (step, -step))
    effects = np.abs([trial.value - start.value for trial in tried]).reshape(-1, 2).max(axis=1)
    knobs, tried = [knob for knob, effect in zip(knobs, effects, strict=True) if effect > _INERT], [start, *tried]
    if not (knobs and rounds):
        return best_of(tried)
    levels = np.array([recipe.knobs[knob] for knob in knobs])
    ranges = np.array([RANGES[kind] for kind, _ in knobs])

    def objective(shifts: Floats) -> float:
        wanted = levels + shifts
        tried.append(trials(recipe.turned(dict(zip(knobs, wanted, strict=True)))))
        beyond = wanted - np.clip(wanted, *ranges.T)
        # A filter that diverges must not bend the quadratic model.
        return float(np.arcsinh(3 * (tried[-1].value - start.value)) / 3 + 0.01 * beyond @ beyond)

    options = {"initial_tr_radius": step, "final_tr_radius": _FINEST, "maxfev": (2 + rounds) * len(knobs) + 3}
    minimize(objective, np.zeros(len(knobs)), method="COBYQA", options=options)
    return best_of(tried)
