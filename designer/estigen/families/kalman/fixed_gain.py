"""An observer with the tuned filter's average gain and no covariance, and a polynomial that corrects its targets."""

from collections.abc import Sequence

import numpy as np

from estigen.families.kalman.augmented import augment
from estigen.families.kalman.bench import Bench, Scenarios
from estigen.families.kalman.recipe import Recipe, noise_knob, settings_of
from estigen.families.kalman.reference import Reference
from estigen.families.kalman.settings import Correction, Settings
from estigen.model.schemes import Scheme
from estigen.regression.plars import OperationCost, fit_path
from estigen.regression.plars import Settings as Search

_TIE = 1.03
_POLYNOMIAL_COST = 60
_WORTHWHILE = 0.9
"""A correction is kept if it multiplies the mean square error on held-out scenarios by less than this."""


def observers(bench: Bench, recipe: Recipe, schemes: Sequence[Scheme], worst: float) -> list[Settings]:
    """The observer with the cheapest scheme that does well, plain and corrected, unless its loss is above `worst`."""
    spec, scenarios = bench.survey.spec, bench.scenarios

    def loss(settings: Settings) -> float:
        return scenarios.losses(Reference(spec, settings).run(scenarios.readings, "targets")["targets"]).whole

    # A fixed gain must also serve the start, so gains from more process noise are tried too.
    knobs = [noise_knob(symbol) for symbol in augment(spec, recipe.structure).moving]
    turned = [recipe.turned({knob: recipe.knobs.get(knob, 0) + more for knob in knobs}) for more in (0, 1, 2)]
    best = min((_averaged(scenarios, settings_of(bench.survey, recipe)) for recipe in turned), key=loss)
    enough = min(_TIE * loss(best), worst)
    for scheme in schemes:
        if loss(plain := best.model_copy(update={"scheme": scheme})) <= enough:
            return [settings for settings in (plain, _corrected(scenarios, plain)) if settings]
    return []


def _averaged(scenarios: Scenarios, settings: Settings) -> Settings:
    signals = Reference(scenarios.problem.spec, settings).run(scenarios.readings, "innovations", "corrections")
    rows = scenarios.recordings.scored & np.isfinite(signals["corrections"]).all(axis=1)
    innovations, corrections = signals["innovations"][rows], signals["corrections"][rows]
    sizes = np.linalg.norm(innovations, axis=0) + 1e-300
    gains = np.linalg.lstsq(innovations / sizes, corrections)[0].T / sizes
    return settings.model_copy(update={"gains": gains, "jumps": None, "probation": 0, "settling": 0})


def _corrected(scenarios: Scenarios, settings: Settings) -> Settings | None:
    """With a correction fitted on two scenarios in three, if it helps on the third."""
    recordings, spec = scenarios.recordings, scenarios.problem.spec
    signals = Reference(spec, settings).run(scenarios.readings, "targets", "features")
    rows = np.flatnonzero(recordings.scored & np.isfinite(signals["features"]).all(axis=1))
    rows = rows[:: len(rows) // 12_000 + 1]
    held = recordings.run_of_row[rows] % 3 == 0
    if held.all() or not held.any():
        return None
    centre, missing = signals["features"][rows].mean(axis=0), -scenarios.errors(signals["targets"], rows)
    data, terms = signals["features"][rows] - centre, dict[tuple[int, ...], dict[int, float]]()
    search = Search(3 if len(centre) < 12 else 2, max_cost=_POLYNOMIAL_COST, cost=OperationCost(1.0), seed=spec.seed)
    for target, wanted in enumerate(missing.T):
        path = fit_path(data[~held], wanted[~held], search)
        errors = np.mean((path.predict(data[held]) - wanted[held, None]) ** 2, axis=0)
        if errors.min() < _WORTHWHILE * np.mean(wanted[held] ** 2):
            best = path[int(np.argmax(errors <= 1.03 * errors.min()))]
            for powers, value in zip(
                [[0] * len(centre), *best.powers.tolist()], [best.intercept, *best.coefficients], strict=True
            ):
                terms.setdefault(tuple(powers), {})[target] = value
    if not terms:
        return None
    coefficients = [[term.get(target, 0.0) for term in terms.values()] for target in range(missing.shape[1])]
    correction = Correction(centre=centre, powers=np.array(list(terms)), coefficients=np.array(coefficients))
    return settings.model_copy(update={"correction": correction})
