from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from estigen.data.dataset import Dataset
from estigen.data.recordings import Recordings
from estigen.families.polynomial.narx import propose_narx
from estigen.families.polynomial.narx_loop import FeedbackLoop
from estigen.search.guards import Envelope
from estigen.search.problem import Problem
from tests.logs.helpers import spec_of


def resonator(u):
    y = np.zeros(len(u))
    for k in range(2, len(u)):
        y[k] = 1.5 * y[k - 1] - 0.9 * y[k - 2] - 0.04 * y[k - 1] ** 3 + 0.2 * u[k - 1]
    return y


def overflowing(u):
    y = np.zeros(len(u))
    for k in range(1, len(u)):
        y[k] = min(0.97 * y[k - 1] + 0.03 * u[k - 1], 0.3)
    return y


def recorded(plant, rows, seed, hold=1, noise=0.0, every=1):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.normal(size=rows // hold), hold)
    y = np.where(np.arange(rows) % every, np.nan, plant(u) + noise * rng.normal(size=rows))
    return Recordings(u[:, None], y.reshape(-1, 1), np.array([0, rows]), ("log",))


def designed(folder, train, targets=None, **design):
    spec = spec_of(folder, targets=targets, more={"design": design}, train="log.csv")
    problem = Problem(spec, Dataset(train), Envelope.of(spec, train))
    proposals = propose_narx(problem)
    best = min(proposals, key=lambda p: np.nanmean((p.held_out.estimates - train.targets[p.held_out.rows]) ** 2))
    return problem.estimator(best.core), best.held_out


def error_on(estimator, test):
    return np.sqrt(np.mean((estimator.run(test.sensors, test.edges).estimates - test.targets)[200:] ** 2, axis=0))


@pytest.mark.filterwarnings("error")
def test_an_unstable_loop_has_finite_effects_and_no_warning():
    ages, zeros = np.arange(2000), np.zeros(2000)
    loop = FeedbackLoop(np.ones((2000, 1)), ages, zeros, zeros, (ages % 2) * 1.0, np.array([[1.0]]), (-1, 1))
    effects = loop.run(np.array([[1], [2]]), np.array([0.0, 2.0])).effects(np.array([[1]]))
    assert np.isfinite(effects).all()
    assert not effects[::2].any()


def test_effects_are_the_derivatives_of_the_free_run():
    rng = np.random.default_rng(0)
    given = (rng.normal(size=(60, 1)), np.arange(60) % 30, np.full(60, 0.2), np.zeros(60), np.ones(60))
    loop = FeedbackLoop(*given, np.array([[1.0, 0], [1, -1]]), (-0.5, 0.6))
    factors, coefficients = np.array([[0, 1], [0, 2], [2, 3], [1, 2]]), np.array([0.3, 0.8, -0.2, 0.1])
    run = loop.run(factors, coefficients)
    differences = [
        (loop.run(factors, coefficients + 1e-7 * step).estimates - run.estimates) / 1e-7 for step in np.eye(4)
    ]
    assert (run.estimates == 0.6).any()
    np.testing.assert_allclose(run.effects(factors), np.transpose(differences), atol=1e-5)


def test_a_noisy_reference_does_not_bias_the_dynamics(tmp_path):
    # A one-step fit is biased by this noise; the free-run error is not.
    train = recorded(resonator, 3000, 0, noise=0.1)
    estimator, held_out = designed(tmp_path, train)
    assert error_on(estimator, recorded(resonator, 2000, 1)) < 0.02
    assert np.std(held_out.estimates - train.targets[held_out.rows]) == pytest.approx(0.1, rel=0.1)


def test_a_rare_reference_is_enough(tmp_path):
    def heated(u):
        return lfilter([0.01], [1, -0.99], u + 0.5 * u**2)

    estimator, _ = designed(tmp_path, recorded(heated, 6000, 0, hold=50, noise=0.01, every=30))
    assert error_on(estimator, recorded(heated, 3000, 1, hold=50)) < 0.03


def test_the_loop_saturates_where_the_reference_does(tmp_path):
    estimator, _ = designed(tmp_path, recorded(overflowing, 2000, 0, hold=40))
    assert error_on(estimator, recorded(overflowing, 2000, 1, hold=40)) < 1e-3


def test_it_recovers_from_a_burst_far_outside_the_training_data(tmp_path):
    estimator, _ = designed(tmp_path, recorded(resonator, 2000, 0))
    test = recorded(resonator, 1000, 1)
    test.sensors[10:30, 0] = 40 * np.sin(np.arange(20))
    assert error_on(estimator, test) < 0.01


def test_each_target_has_its_own_loop(tmp_path):
    def both(recordings):
        return replace(
            recordings, targets=np.hstack([recordings.targets, lfilter([1], [1, -0.9], recordings.sensors, 0)])
        )

    estimator, _ = designed(tmp_path, both(recorded(resonator, 2000, 0)), {"a": {"equals": "a"}, "b": {"equals": "b"}})
    assert (error_on(estimator, both(recorded(resonator, 1000, 1))) < 0.01).all()


@pytest.mark.parametrize(("degree", "max_terms"), [(1, 3), (3, 2), (4, 4)])
def test_the_degree_and_the_number_of_terms_are_honoured(tmp_path, degree, max_terms):
    estimator, _ = designed(tmp_path, recorded(resonator, 1000, 0), degree=degree, max_terms=max_terms)
    factors = estimator.core.readout.heads[0].numerator.factors
    assert len(factors) - 1 <= max_terms
    assert max(map(len, factors)) <= degree


@pytest.mark.parametrize("plant", [np.ones_like, lambda u: 2 * u])
def test_a_constant_or_static_target_is_exact(tmp_path, plant):
    estimator, _ = designed(tmp_path, recorded(plant, 400, 0))
    assert error_on(estimator, recorded(plant, 400, 1)) < 1e-4
