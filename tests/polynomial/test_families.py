import numpy as np
import pytest
from scipy.signal import lfilter

from estigen.building.verification import verify
from estigen.codegen.emit import emit
from estigen.data.recordings import score, wrapped
from estigen.families.polynomial import propose_filters, propose_window
from estigen.hil.host import HostRunner
from estigen.search.problem import Unsuitable
from tests.polynomial.helpers import log_problem, recordings_of


def low_pass(signal, samples):
    return lfilter([1 / samples], [1, 1 / samples - 1], signal, axis=0)


def smooth_noise(rng, length, columns=1, samples=10):
    return low_pass(rng.normal(size=(length, columns)), samples) * np.sqrt(2 * samples)


def designed(family, plant, runs=3, wraps=None, **design):
    """The family's best estimator for logs of `plant(rng) -> (sensors, targets)`, and fresh logs to test it on."""
    rng = np.random.default_rng(0)
    problem = log_problem(*zip(*(plant(rng) for _ in range(runs)), strict=True), wraps, **design)
    return problem.estimator(family(problem)[-1].core), recordings_of(
        *zip(*(plant(rng) for _ in range(2)), strict=True)
    )


def rms_errors(estimator, test):
    estimates = estimator.run(test.sensors, test.edges).estimates
    return np.array([summary.rms for summary in score(estimates, test, estimator.spec.target_wraps)])


def assert_verified(estimator, test):
    verdict = verify(estimator.program, emit(estimator.program), estimator.run, test)
    assert verdict.passed, verdict.summary


def delayed_product(rng):
    x = rng.normal(size=(600, 2))
    return x + np.array([0, 300]), np.column_stack([np.roll(x[:, 0], 4) * x[:, 1], np.roll(x[:, 1], 2)])


def test_a_given_window_recovers_an_exact_relation():
    estimator, test = designed(propose_window, delayed_product, window={"samples": 4, "stride": 2}, degree=2)
    assert rms_errors(estimator, test).max() < 1e-6
    assert {(tap.signal, tap.lag) for tap in estimator.core.memory.taps} == {(0, 4), (1, 2)}
    assert estimator.core.warm_up == 4
    assert_verified(estimator, test)


def test_the_window_and_the_degree_are_found():
    assert rms_errors(*designed(propose_window, delayed_product)).max() < 1e-6


def test_a_quotient_gets_a_rational_read_out():
    def plant(rng):
        x = rng.uniform([-1, 1], [1, 6], (500, 2))
        return x, x[:, :1] / x[:, 1:]

    estimator, test = designed(propose_window, plant)
    assert rms_errors(estimator, test)[0] < 1e-5
    assert estimator.core.readout.heads[0].denominator
    assert_verified(estimator, test)


def heater(rng):
    current = smooth_noise(rng, 1500, samples=3)
    return current, 20 + low_pass(current**2, 30)


def test_filters_follow_a_temperature_that_no_window_can():
    estimator, test = designed(propose_filters, heater)
    assert rms_errors(estimator, test)[0] < 0.1 * test.targets.std()
    assert_verified(estimator, test)


@pytest.mark.parametrize("budget", [40, 70])
def test_the_budget_holds_and_the_frontier_rises(budget):
    problem = log_problem(*zip(*(heater(np.random.default_rng(seed)) for seed in range(3)), strict=True), budget=budget)
    operations = [problem.estimator(proposal.core).operations for proposal in propose_filters(problem)]
    assert len(operations) > 1
    assert operations == sorted(operations)
    assert operations[-1] <= budget


def tank(rng):
    flow = smooth_noise(rng, 6000, samples=30)
    level = 1e-3 * flow.cumsum(axis=0)
    level -= level.mean()
    return np.hstack([flow, level + 0.2 * smooth_noise(rng, 6000, samples=40)]), level


def test_an_integral_is_tracked_and_does_not_stall_in_float32():
    estimator, test = designed(propose_filters, tank, runs=4)
    tracker = estimator.core.readout.heads[0].tracker
    assert tracker.gain < 1 / 500
    assert rms_errors(estimator, test)[0] < 0.07
    assert_verified(estimator, test)

    slow = tracker.model_copy(update={"gain": 1e-6, "compensated": True})
    heads = (estimator.core.readout.heads[0].model_copy(update={"tracker": slow}),)
    core = estimator.core.model_copy(update={"readout": estimator.core.readout.model_copy(update={"heads": heads})})
    estimator = type(estimator)(core.trimmed(), estimator.envelope)
    steady = np.repeat([[0.0, 0.5], [0.0, 0.51]], 1_000_000, axis=0)
    expected = estimator.run(steady, np.array([0, len(steady)])).estimates
    with HostRunner(estimator.program, emit(estimator.program)) as runner:
        np.testing.assert_allclose(runner.run(steady).outputs, expected, atol=1e-5)


def test_angles_are_estimated_across_the_wrap():
    def plant(rng):
        speed = 0.3 + 0.05 * smooth_noise(rng, 1000, samples=100)
        angle = speed.cumsum(axis=0)
        seen = wrapped(angle + 0.05 * rng.normal(size=angle.shape), -np.pi, np.pi)
        return seen, np.hstack([wrapped(np.degrees(3 * angle), 0, 360), speed])

    estimator, test = designed(propose_filters, plant, wraps={"s0": [-np.pi, np.pi], "t0": [0, 360]})
    angle_error, speed_error = rms_errors(estimator, test)
    assert angle_error < 0.8 * np.degrees(3 * 0.05)
    assert speed_error < 0.02
    assert_verified(estimator, test)


def test_an_angle_is_found_from_its_sine_and_cosine():
    def plant(rng):
        angle = rng.uniform(-np.pi, np.pi, (500, 1))
        return np.hstack([2 + np.sin(angle), np.cos(angle) - np.sin(angle)]), angle

    estimator, test = designed(propose_window, plant, wraps={"t0": [-np.pi, np.pi]})
    assert rms_errors(estimator, test)[0] < 1e-5
    assert_verified(estimator, test)


def test_a_field_of_targets_shares_a_few_modes():
    def plant(rng):
        x, grid = rng.normal(size=(400, 2)), np.linspace(0, 1, 40)
        return x, np.column_stack([x[:, 0], x[:, 0] * x[:, 1], x[:, 1] ** 2]) @ np.vstack([grid, grid**2, 1 - grid**3])

    estimator, test = designed(propose_window, plant, budget=600)
    assert len(estimator.core.readout.heads) == 3
    assert rms_errors(estimator, test).max() < 1e-5
    assert_verified(estimator, test)


@pytest.mark.parametrize("family", [propose_window, propose_filters])
def test_rare_references_and_useless_columns_are_ordinary(family):
    def plant(rng):
        x = smooth_noise(rng, 1200)
        laboratory = np.where(np.arange(1200)[:, None] % 50 == 0, 2 * x, np.nan)
        return np.hstack([np.full_like(x, 7), x, x]), np.hstack([laboratory, np.full_like(x, 3)])

    estimator, test = designed(family, plant, runs=1)
    assert rms_errors(estimator, test).max() < 1e-5


def test_max_terms_holds_although_fits_are_averaged():
    def plant(rng):
        x = rng.uniform(-1, 1, (300, 3))
        return x, np.exp(x.sum(axis=1, keepdims=True))

    estimator, _ = designed(propose_window, plant, runs=1, max_terms=6)
    assert 3 <= len(estimator.core.readout.heads[0].numerator.factors) - 1 <= 6


def test_the_same_problem_gives_the_same_core():
    first, second = (designed(propose_filters, delayed_product, runs=1)[0].core.model_dump_json() for _ in range(2))
    assert first == second


def test_too_little_data_is_refused():
    with pytest.raises(Unsuitable, match="only 4 samples"):
        propose_filters(log_problem([np.arange(8.0)[:, None]], [np.arange(8.0)[:, None]]))
