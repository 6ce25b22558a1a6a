import numpy as np
import pytest
from scipy.optimize import approx_fprime, least_squares

from estigen.regression.marquardt import NormalEquations, levenberg_marquardt

TIMES = np.linspace(0, 4, 60)


def minimised(residual, start, moved=np.add, allowed=lambda point: True, steps=200, costs=None):
    def cost(point):
        return np.sum(residual(point) ** 2) if allowed(point) else np.nan

    def linearised(point):
        if costs is not None:
            costs.append(cost(point))
        jacobian = approx_fprime(point, residual, 1e-8 * (np.abs(point) + 1e-3)).reshape(-1, len(point))
        return NormalEquations(jacobian.T @ jacobian, -jacobian.T @ residual(point), cost)

    return levenberg_marquardt(np.array(start, dtype=float), linearised, moved, steps, tolerance=1e-12)


def rosenbrock(point):
    return np.array([10 * (point[1] - point[0] ** 2), 1 - point[0]])


@pytest.mark.parametrize("seed", range(8))
def test_it_reaches_the_minimum_that_scipy_finds_whatever_the_units(seed):
    rng = np.random.default_rng(seed)
    units, truth = 10.0 ** rng.uniform(-3, 6, 4), rng.uniform(0.5, 2, 4)

    def curve(size, decay, frequency, level):
        return size * np.exp(-decay * TIMES) * np.cos(frequency * TIMES) + level

    measured, start = curve(*truth) + 0.01 * rng.normal(size=60), truth * rng.uniform(0.6, 1.5, 4)
    expected = least_squares(lambda point: curve(*point) - measured, start, xtol=1e-14, ftol=1e-14).x
    found = minimised(lambda point: curve(*point / units) - measured, start * units)
    np.testing.assert_allclose(found / units, expected, rtol=1e-4)


def test_every_step_along_a_curved_valley_lowers_the_cost():
    costs = []
    np.testing.assert_allclose(minimised(rosenbrock, [-1.2, 1], costs=costs), [1, 1], atol=1e-6)
    assert np.all(np.diff(costs) < 0)


def test_a_refused_point_is_never_returned():
    found = minimised(lambda point: point - 3, [0], allowed=lambda point: point[0] < 2)
    assert 1.99 < found[0] < 2


def test_a_projection_holds_the_point_within_bounds():
    found = minimised(lambda point: point - [3, 0.5], [0, 0], moved=lambda point, step: np.clip(point + step, -1, 1))
    np.testing.assert_allclose(found, [1, 0.5], atol=1e-6)


def test_a_parameter_without_effect_stays_where_it_is():
    found = minimised(lambda point: rosenbrock(point[:2]), [0, 0, 7])
    np.testing.assert_allclose(found, [1, 1, 7], atol=1e-6)


@pytest.mark.parametrize("gram", [np.zeros((0, 0)), np.full((1, 1), np.inf), np.full((1, 1), np.nan), np.zeros((1, 1))])
def test_equations_that_give_no_step_leave_the_start(gram):
    equations = NormalEquations(gram, np.zeros(len(gram)), lambda point: 1.0)
    assert levenberg_marquardt("start", lambda point: equations, lambda point, step: "moved", 5) == "start"
