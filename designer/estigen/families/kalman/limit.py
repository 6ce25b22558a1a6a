"""The least error that the sensors allow: the linearised form of the posterior Cramér-Rao bound.

It is the covariance of a Kalman filter over every state, parameter and bias, with the spec's own noise levels and the
Jacobians of each true trajectory. The filter is kept on that trajectory, and nothing in it is tuned.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import sympy

from estigen.arrays import Floats
from estigen.data.recordings import Recordings, edges_of, rows_of
from estigen.families.kalman import variants
from estigen.families.kalman.discretisation import Discretisation
from estigen.families.kalman.recipe import DEAD_ZONE, DRIFT, LEVEL, settings_of
from estigen.families.kalman.roles import Roles, nominal, unknowns
from estigen.families.kalman.selection import correlation
from estigen.families.kalman.settings import FilterSettings
from estigen.families.kalman.survey import Survey
from estigen.families.kalman.trace import Trace
from estigen.model.model import Model
from estigen.search.core import Readings
from estigen.search.problem import Problem

MOST_VARIABLES = 24
"""States, unmeasured inputs and uncertain parameters. The work grows with their cube."""
_ROWS, _FEWEST_RUNS = 60_000, 32
_ANCHOR = 10
"""The estimate is put back on the truth after this many samples."""


@np.errstate(all="ignore")
def limits_of(problem: Problem, scenarios: Recordings) -> dict[str, float]:
    """The RMS error of each target over the scored rows. Empty for fields, and for more than `MOST_VARIABLES`."""
    model, spec = problem.model, problem.spec
    if model is None or spec.fields:
        return {}
    moving, parameters = unknowns(model)
    if not moving or moving + parameters > MOST_VARIABLES:
        return {}
    settings = _ideal_filter(Survey(model, problem.data, spec.seed))
    runs = scenarios.take(range(min(len(scenarios), max(_FEWEST_RUNS, _ROWS // spec.samples))))
    variances = np.mean(_variances_on_truth(problem, model, settings, runs)[runs.scored], axis=0)
    variances *= [target.scale**2 for target in settings.targets]
    # A small turn moves a quaternion by half its angle.
    return {
        name: float(np.sqrt(4 * variances[span].sum() if spec.targets[name].rotation else variances[span].mean()))
        for name, span in spec.target_spans.items()
        if np.isfinite(variances[span]).all()
    }


def _ideal_filter(survey: Survey) -> FilterSettings:
    steps, model = Discretisation(survey), survey.model
    recipe = variants.first_recipe(survey, variants.sufficient(steps, variants.scheme_ladder(steps)))
    recipe = variants.tracking_inputs(survey, recipe)
    names = Roles.of(model, recipe.structure).parameters
    deviations = np.sqrt([survey.parameters[name].variance for name in names])
    recipe = recipe.estimating(names, correlation(model, list(names)) * np.outer(deviations, deviations))
    settings = settings_of(steps, recipe.without(LEVEL, DRIFT, DEAD_ZONE), compensating=False)
    never = {"gate": 1e30, "limit": 1e30}
    trusted = {name: each.model_copy(update=never) for name, each in settings.measurements.items()}
    return settings.model_copy(update={"measurements": trusted})


def _variances_on_truth(problem: Problem, model: Model, settings: FilterSettings, runs: Recordings) -> Floats:
    truth, trace = runs.known_truth, Trace(model, settings, "float64", ["target_variances"])
    sensors, count = runs.sensors.copy(), truth.clean.shape[1]
    sensors[:, :count] = np.where(np.isfinite(sensors[:, :count]), truth.clean, sensors[:, :count])
    readings = problem.readings(replace(runs, sensors=sensors))
    true = dict(zip(map(str, [*model.states, *model.inputs]), [*truth.states.T, *truth.inputs.T], strict=True))
    true |= {
        name: (values - nominal(model, name))[runs.run_of_row]
        for name, values in truth.parameters.items()
        if sympy.Symbol(name) in model.parameters
    }
    places = {
        trace.estimate.start + k: true[v.name] / v.scale for k, v in enumerate(settings.variables) if v.name in true
    }
    places |= {place: true[name] for name, place in trace.attitudes.items()}
    state, variances = np.zeros((len(runs), trace.state_size)), np.empty((len(sensors), len(settings.targets)))
    marks = [0, *range(1, int(runs.lengths.max()) + _ANCHOR, _ANCHOR)]
    for piece in pairwise(marks):
        spans = runs.edges[:-1, None] + np.minimum(piece, runs.lengths[:, None])
        rows, edges = rows_of(spans), edges_of(spans[:, 1] - spans[:, 0])
        part = Readings(readings.values[rows], readings.usable[rows], edges)
        variances[rows] = trace.run(settings, part, state)["target_variances"]
        for place, values in places.items():
            state[:, place] = values[spans[:, 1] - 1]
    return variances
