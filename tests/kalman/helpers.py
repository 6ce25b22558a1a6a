"""Small plants, and filters for them that need no search."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from estigen.building.sources import sources_of
from estigen.codegen.emit import emit
from estigen.data.recordings import score
from estigen.families.kalman import propose
from estigen.families.kalman.augmented import augment
from estigen.families.kalman.bench import Scenarios
from estigen.families.kalman.calibration import calibrated
from estigen.families.kalman.recipe import Recipe, noise_knob, settings_of
from estigen.families.kalman.settings import Structure
from estigen.families.kalman.survey import Survey
from estigen.families.kalman.variants import first_structure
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
def survey(text):
    problem = sources(text).problem
    return Survey(problem.spec, problem.data, augment(problem.spec, Structure()).states)


def recipe(text, scheme="midpoint", knobs=(), **structure):
    """Estimates every constant, with little process noise."""
    found = survey(text)
    structure = first_structure(found).model_copy(update=structure)
    plant = augment(found.spec, structure)
    names = tuple(symbol.name for symbol in plant.constants)
    prior = np.diag([found.constants[name].variance for name in names])
    scheme = found.exponential(1) if scheme == "exponential" else Scheme(scheme) if isinstance(scheme, str) else scheme
    plain = replace(Recipe(structure, scheme), constants=names, prior=tuple(map(tuple, prior)))
    return plain.turned(dict.fromkeys(map(noise_knob, plant.states), -2.0) | dict(knobs))


def estimator(text, *arguments, **keywords):
    problem = sources(text).problem
    settings = settings_of(survey(text), recipe(text, *arguments, **keywords))
    return problem.estimator(calibrated(Scenarios(problem, 10_000), settings))


@cache
def designs(text):
    problem = sources(text).problem
    return [problem.estimator(proposal.core) for proposal in propose(problem)]


def p80(estimator, text):
    test = sources(text).test
    return score(estimator.run(test.sensors, test.edges).estimates, test, estimator.spec.target_wraps)[0].p80


def compiled(estimator):
    return HostRunner(estimator.program, emit(estimator.program))
