"""Small plants, and filters for them that need no search."""

from functools import cache
from pathlib import Path

import numpy as np

from estigen.building.sources import sources_of
from estigen.building.verification import verify
from estigen.codegen.emit import emit
from estigen.data.recordings import score
from estigen.families.kalman import propose
from estigen.families.kalman.calibration import calibrated
from estigen.families.kalman.discretisation import Discretisation
from estigen.families.kalman.recipe import LEVEL
from estigen.families.kalman.roles import Roles
from estigen.families.kalman.survey import Survey
from estigen.families.kalman.trials import Trials
from estigen.families.kalman.variants import first_recipe
from estigen.hil.host import HostRunner
from estigen.model.schemes import Scheme
from tests.helpers import spec_of

SPRING = """
name = "spring"
sample_time = 0.02
[parameters]
stiffness = { nominal = 4, rel_std = 0.15 }
gear = { nominal = 2, rel_std = 0.1 }
motor = { nominal = 1.5, rel_std = 0.1 }
unused = { nominal = 1, rel_std = 0.1 }
[states]
x = { rate = "v", initial = [-1, 1] }
v = { rate = "gear*motor*u - stiffness*x - v - 0.001*sin(x)", initial = [-1, 1] }
[inputs]
u = { steps = { range = [-2, 2], hold = [0.5, 2] } }
[sensors]
position = { measures = "x", noise_std = 0.05 }
drive = { measures = "u", noise_std = 0.02 }
[targets]
speed = { equals = "v" }
[scenarios]
duration = 10
count = 48
"""

WINDING = """
name = "winding"
sample_time = 1
[parameters]
cooling = { nominal = 600, tunable = true }
heating = { nominal = 0.002, rel_std = 0.1, persist = true }
[tables]
response = { axes = [[0, 100, 200]], values = [0, 1, 2.5], tunable = true }
[states]
heat = { rate = "heating*load**2 - (heat - air)/cooling", initial = [20, 90], bounds = [-40, 200], persist = true }
[inputs]
load = { steps = { range = [0, 10], hold = [20, 100] } }
air = { signal = "level", draw = { level = [-10, 40] } }
[sensors]
probe = { measures = "response(heat)", noise_std = 0.05 }
current = { measures = "load", noise_std = 0.05 }
ambient = { measures = "air" }
[targets]
temperature = { equals = "heat" }
[scenarios]
duration = 600
count = 40
"""


@cache
def sources(text):
    return sources_of(spec_of(text), Path())


@cache
def trials(text):
    problem = sources(text).problem
    survey = Survey(problem.model, problem.data, problem.spec.seed)
    found = Trials(problem, Discretisation(survey))
    found.prepare(first_recipe(survey, Scheme("euler")))
    return found


def recipe(text, scheme="midpoint", knobs=(), **structure):
    """Estimates every parameter, with little process noise."""
    steps, survey = trials(text).steps, trials(text).survey
    scheme = steps.exponential(1) if scheme == "exponential" else Scheme(scheme) if isinstance(scheme, str) else scheme
    plain = first_recipe(survey, scheme).restructured(**structure)
    names = Roles.of(survey.model, plain.structure).parameters
    every = plain.estimating(names, np.diag([survey.parameters[name].variance for name in names]))
    return every.turned({LEVEL: -2.0, **dict(knobs)})


def estimator_of(text, recipe):
    return sources(text).problem.estimator(calibrated(trials(text), trials(text).settings(recipe)))


def estimator(text, *arguments, **keywords):
    return estimator_of(text, recipe(text, *arguments, **keywords))


@cache
def designs(text):
    """By rising cost, without the baselines."""
    problem = sources(text).problem
    found = [problem.estimator(proposal.core) for proposal in propose(problem) if not proposal.baseline]
    return sorted(found, key=lambda design: design.operations)


def p80(estimator, text):
    test = sources(text).test
    return score(estimator.run(test.sensors, test.edges).estimates, test, estimator.spec.target_wraps)[0].p80


def assert_verified(chosen, text):
    runs = sources(text).test.take(range(3))
    verdict = verify(chosen.program, emit(chosen.program), chosen.run, runs, described=chosen.reference)
    assert verdict.passed, verdict.summary


def compiled(estimator):
    return HostRunner(estimator.program, emit(estimator.program))
