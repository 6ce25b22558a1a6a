"""An observer with the tuned filter's average gain and no covariance, and a polynomial that corrects its targets."""

from collections.abc import Mapping, Sequence

import numpy as np

from estigen.arrays import Floats
from estigen.data.recordings import errors_of
from estigen.families.kalman.discretisation import grows, largest_mode
from estigen.families.kalman.recipe import LEVEL, Recipe, process_knob
from estigen.families.kalman.settings import Correction, FilterSettings
from estigen.families.kalman.trace import Trace
from estigen.families.kalman.trials import Trials
from estigen.model.schemes import Scheme
from estigen.regression.plars import OperationCost, Settings, fit_path
from estigen.search.core import Readings
from estigen.search.ties import beats

_PROBES = 128
_CHORD = 0.05
_POLYNOMIAL_COST = 60
_WORTHWHILE = 0.9
"""A correction is kept if it multiplies the mean square error on held-out scenarios by less than this."""


def observers(trials: Trials, recipe: Recipe, schemes: Sequence[Scheme], worst: float) -> list[FilterSettings]:
    """The stable observer with the cheapest scheme that does well, plain and corrected, if it beats `worst`."""
    if trials.survey.rotations:
        return []  # The gain would have to turn with the body.
    # A fixed gain must also serve the start, so gains from more process noise are tried too.
    knobs = [LEVEL, *(process_knob(each.name) for each in recipe.structure.tracked)]
    filters = [trials.settings(recipe.turned({k: recipe.knobs[k] + more for k in knobs})) for more in (0, 1, 2)]
    trace = trials.trace(filters[0], "innovations", "corrections")
    averaged = [_averaged(trials, trace, settings) for settings in filters]
    trace = trials.trace(averaged[0].model_copy(update={"gains": np.ones_like(averaged[0].gains)}))
    scored = [(trials.score(trace.run(each, trials.readings)["targets"]), each) for each in averaged]
    stable = (pair for pair in sorted(scored, key=lambda pair: pair[0].loss) if _is_stable(trials, trace, pair[1]))
    score, best = next(stable, scored[0])
    for scheme in schemes[: schemes.index(recipe.scheme) + 1] if score.loss < worst else ():
        trace = trials.trace(plain := best.model_copy(update={"scheme": scheme}), "features")
        signals = trace.run(plain, trials.readings)
        if not beats(score, trials.score(signals["targets"])) and _is_stable(trials, trace, plain):
            return [settings for settings in (plain, _corrected(trials, plain, signals)) if settings]
    return []


def open_loop(settings: FilterSettings) -> FilterSettings:
    return settings.model_copy(update={"gains": np.zeros((len(settings.variables), len(settings.measurements)))})


def _averaged(trials: Trials, trace: Trace, settings: FilterSettings) -> FilterSettings:
    signals = trace.run(settings, trials.readings)
    rows = trials.runs.scored & np.isfinite(signals["corrections"]).all(axis=1)
    innovations, corrections = signals["innovations"][rows], signals["corrections"][rows]
    sizes = np.linalg.norm(innovations, axis=0) + 1e-300
    return settings.model_copy(update={"gains": np.linalg.lstsq(innovations / sizes, corrections)[0].T / sizes})


def _is_stable(trials: Trials, trace: Trace, settings: FilterSettings) -> bool:
    """Whether the gain makes no error grow that the model alone would not, with the measured inputs at their extremes.

    The step is linearised over states that the observer reaches.
    """
    rng, readings, sensors = np.random.default_rng(0), trials.readings, list(trials.survey.model.sensors)
    state = np.zeros((len(trials.runs), trace.state_size))
    trace.run(settings, readings, state)
    runs = rng.choice(len(state), _PROBES)
    state, values = state[runs], readings.values[readings.edges[runs + 1] - 1]
    for column in map(sensors.index, settings.measured_inputs):
        ends = readings.values[:, column].min(), readings.values[:, column].max()
        values[:, column] = np.choose(rng.integers(3, size=_PROBES), [*ends, values[:, column]])
    if step_range := trials.survey.model.step_range:
        values[:, -1] = rng.choice(step_range, _PROBES)
    # The measured inputs act one step later.
    held = Readings(values, np.ones(values.shape, dtype=bool), np.arange(_PROBES + 1))
    trace.run(open_loop(settings), held, state)
    closed, opened = (_linearised(trace, each, held, state) for each in (settings, open_loop(settings)))
    return not grows(closed, largest_mode(opened)).any()


def _linearised(trace: Trace, settings: FilterSettings, held: Readings, state: Floats) -> Floats:
    """(cases, variables, variables), from chords."""
    steps, columns = np.diag([_CHORD * variable.variance**0.5 for variable in settings.variables]), []
    for step in steps:
        above, below = state.copy(), state.copy()
        for moved, side in ((above, step), (below, -step)):
            moved[:, trace.estimate] += side
            trace.run(settings, held, moved)
        wraps = [variable.wrap for variable in settings.variables]
        columns.append(errors_of(above[:, trace.estimate], below[:, trace.estimate], wraps) / (2 * step.sum()))
    return np.stack(columns, axis=2)


def _corrected(trials: Trials, settings: FilterSettings, signals: Mapping[str, Floats]) -> FilterSettings | None:
    """With a correction fitted on two scenarios in three, if it helps on the third."""
    recordings, spec = trials.runs, trials.problem.spec
    rows = np.flatnonzero(recordings.scored & np.isfinite(signals["features"]).all(axis=1))
    rows = rows[:: len(rows) // 12_000 + 1]
    held = recordings.run_of_row[rows] % 3 == 0
    if held.all() or not held.any():
        return None
    centre, missing = (
        signals["features"][rows].mean(axis=0),
        -trials.problem.errors(signals["targets"][rows], recordings.targets[rows]),
    )
    data, terms = signals["features"][rows] - centre, dict[tuple[int, ...], dict[int, float]]()
    search = Settings(3 if len(centre) < 12 else 2, max_cost=_POLYNOMIAL_COST, cost=OperationCost(1.0), seed=spec.seed)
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
