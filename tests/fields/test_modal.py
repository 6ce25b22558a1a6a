"""The filter on a field's modes, against the full-order Kalman filter."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks.fields_systems import HeatedBar, reading
from estigen.building.sources import sources_of
from estigen.building.verification import ill_conditioned, verify
from estigen.codegen.emit import emit
from estigen.codegen.program import WARMING_UP
from estigen.data.recordings import edges_of
from estigen.families.reduced_order import ModalCore, propose
from tests.fields.helpers import line
from tests.helpers import plant

BAR = """
[space]
x = { range = [0, 0.3], points = 25 }
[inputs]
power = { steps = { range = [0, 12], hold = [30, 150] } }
[fields.T]
rate = "1e-4*T_xx - 0.002*(T - 20)"
initial = { mean = [20, 60], std = 8, length = 0.08 }
boundary = { x_low = { gradient = "-40*power" }, x_high = { gradient = 0 } }
[sensors]
near = { measures = "T(0)", noise_std = 1 }
far = { measures = "T(0.3)", noise_std = 1 }
heater = { measures = "power", noise_std = 0.4 }
[targets]
T = { equals = "T" }
hottest = { equals = "max(T)" }
coldest = { equals = "min(T)" }
[design]
budget = 1500
"""


def designed(spec):
    sources = sources_of(spec, Path())
    return sources, [sources.problem.estimator(proposal.core) for proposal in propose(sources.problem)]


@cache
def bar():
    return designed(plant(BAR, duration=400, sample_time=2, count=120))


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_it_is_nearly_as_good_as_the_full_filter_within_its_budget():
    (_, estimators), true, random = bar(), HeatedBar(), np.random.default_rng(0)
    training, test, noises = true.scenarios(random, 40), true.scenarios(random, 12), np.array([1, 1, 0.4])
    sensors = np.concatenate([test.field[..., [0, -1]], test.inputs], axis=2) + noises * random.normal(
        size=(12, 601, 3)
    )
    run = estimators[-1].run(np.vstack(sensors), edges_of([601] * 12))
    estimates, onto = run.estimates.reshape(12, 601, -1), reading(true.x, np.linspace(0, 0.3, 25))
    best = true.filtered(sensors, [0, 0.3], noises, training)
    assert rms((estimates[..., :25] - test.field @ onto.T)[:, 50:]) < 1.2 * rms((best - test.field)[:, 50:])
    for column, extreme in ((25, np.max), (26, np.min)):
        ours, theirs = (each - extreme(test.field, axis=2) for each in (estimates[..., column], extreme(best, axis=2)))
        assert rms(ours[:, 50:]) < 1.3 * rms(theirs[:, 50:])
    assert not (run.status.reshape(12, -1)[:, 100:] & WARMING_UP).any()
    assert max(estimator.operations for estimator in estimators) <= 1500


def test_its_c_and_onnx_pass_verification():
    sources, estimators = bar()
    estimator = estimators[-1]
    verdict = verify(estimator.program, emit(estimator.program), estimator.run, sources.test.take(range(4)))
    assert verdict.passed, verdict.summary
    assert not ill_conditioned(estimator.program, sources.test, np.full(27, 0.1), estimator.run)


def test_it_starts_afresh_and_says_so_when_the_plant_jumps():
    sources, estimators = bar()
    runs, last = sources.test, sources.test.targets[sources.test.edges[1:] - 1, -1]
    first = runs.targets[runs.edges[:-1], -1]
    joined = runs.take([last.argmax(), first.argmin()])
    run = estimators[-1].run(joined.sensors, np.array([0, 402]))
    assert not run.status[200] & WARMING_UP
    assert run.status[206] & WARMING_UP
    assert rms((run.estimates - joined.targets)[300:]) < 0.4


def test_a_damaged_core_is_refused():
    core = bar()[1][-1].core
    stored = core.model_dump() | {"spec": core.spec}
    assert np.array_equal(ModalCore(**stored).gains, core.gains)
    with pytest.raises(ValueError, match="do not agree"):
        ModalCore(**stored | {"pairs": [0, 99]})


def test_products_of_modes_follow_a_nonlinear_plant_on_a_tight_budget():
    spec = line(
        'rate = "0.02*u_xx + u*(1 - u)", initial = { mean = [0.05, 0.3], std = 0.01 }, boundary = { gradient = 0 }',
        "range = [0, 1], points = 80",
        '[sensors]\nend = { measures = "u(0)", noise_std = 0.05 }\n'
        '[targets]\nu = { equals = "u" }\n[design]\nbudget = 700',
        duration=3,
        sample_time=0.05,
        count=80,
    )
    sources, estimators = designed(spec)
    test = sources.test
    errors = [rms((each.run(test.sensors, test.edges).estimates - test.targets)[test.scored]) for each in estimators]
    assert not len(estimators[0].core.products)
    assert errors[-1] < 0.9 * errors[0]
    assert estimators[-1].operations <= 700
    verdict = verify(estimators[-1].program, emit(estimators[-1].program), estimators[-1].run, test.take([0, 1]))
    assert verdict.passed, verdict.summary
