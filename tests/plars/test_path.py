from itertools import product

import numpy as np
import pytest

from estigen.regression.plars import OperationCost, Polynomial, Settings, fit_denominator, fit_path, refit
from estigen.regression.plars.monomials import all_factors, powers_of, with_constant
from estigen.regression.plars.rational import LEAST_DENOMINATOR, lower_bound
from estigen.regression.plars.screening import best_aligned


def expand(data, powers):
    return np.prod(data[:, None] ** powers, axis=2)


def smooth_problem(rows=3000, variables=5):
    data = np.random.default_rng(0).uniform(-1, 1, (rows, variables))
    return data, np.sin(2 * data[:, 0] + data[:, 1] * data[:, 2]) * np.exp(data[:, 3] - data[:, 4] / 2)


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
def test_screening_ranks_like_the_full_correlation_matrix(degree):
    rng = np.random.default_rng(degree)
    data, residual = rng.normal(0.3, 1, (400, 9)), rng.normal(size=400)
    powers = powers_of(all_factors(9, degree)[1:], 9)
    scores = [abs(np.corrcoef(column, residual)[0, 1]) for column in expand(data, powers).T]
    found = best_aligned(with_constant(data), np.ones(400), residual, degree, 5)
    np.testing.assert_array_equal(powers_of(found, 9), powers[np.argsort(scores)[::-1][:5]])


def test_every_step_is_the_weighted_least_squares_fit_of_its_terms():
    data, target = smooth_problem()
    carrier = 1 + data[:, 0] ** 2
    path = fit_path(data, target, Settings(5, max_terms=40), carrier)
    assert np.all(np.diff(path.errors) < 0)
    assert len(path[0]) == 0
    assert len(path[-1]) == 40
    for step in (3, len(path) // 2, -1):
        columns = np.column_stack([np.ones(len(data)), expand(data, path[step].powers)]) * carrier[:, None]
        expected = columns @ np.linalg.lstsq(columns, target)[0]
        np.testing.assert_allclose(path.predict(data)[:, step] * carrier, expected, atol=1e-9)
        assert path.errors[step] == pytest.approx(np.mean((expected - target) ** 2))


def test_operations_are_counted_as_in_horner_form():
    # x*(a + y*(b + c*y*z)): three adds with the intercept's, four multiplies, and 10 to compute z.
    prices = OperationCost(np.array([0, 0, 10.0]))(np.array([[1, 0, 0], [1, 1, 0], [1, 2, 1], [0, 0, 3]]))
    assert prices.total(np.arange(3)) == 17
    assert prices.marginal(np.arange(2)).tolist() == [1, 2, 13, 14]


def test_pricing_gives_less_error_for_the_same_operations():
    data, target = smooth_problem()
    cost = OperationCost(np.array([0, 0, 0, 0, 30.0]))
    priced = fit_path(data, target, Settings(7, cost=cost, max_cost=40))
    plain = fit_path(data, target, Settings(7, max_terms=30))
    affordable = [k for k in range(len(plain)) if cost(plain[k].powers).total(np.arange(len(plain[k]))) <= 40]
    assert priced.costs[-1] <= 40
    assert priced.errors[-1] < plain.errors[affordable].min()


def test_ridge_keeps_large_terms_from_cancelling():
    rng = np.random.default_rng(0)
    x, difference = rng.normal(size=(2, 1000))
    data = np.column_stack([x, x + 1e-5 * difference])
    assert np.abs(fit_path(data, x + difference, Settings(1))[-1].coefficients).max() > 1e4
    assert np.abs(fit_path(data, x + difference, Settings(1, ridge=1e-6))[-1].coefficients).max() < 100


def test_refit_over_blocks_matches_least_squares():
    data, target = smooth_problem(150_000)
    powers = powers_of(all_factors(5, 2)[1:], 5)
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(data)), expand(data, powers)]), target)[0]
    fitted = refit(powers, data, target)
    np.testing.assert_allclose([fitted.intercept, *fitted.coefficients], expected, atol=1e-12)


def test_gradient_matches_differences():
    data, target = smooth_problem(500)
    polynomial = fit_path(data, target, Settings(4, max_terms=20))[-1]
    differences = [(polynomial(data + step) - polynomial(data - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(polynomial.gradient(data), np.transpose(differences), atol=1e-7)


def test_a_sparse_rational_function_comes_back():
    data = np.random.default_rng(0).uniform(-1, 1, (2000, 4))
    target = (1 + 2 * data[:, 0] * data[:, 1]) / (1 + 0.7 * data[:, 2] + 4 * data[:, 3] ** 2)
    denominator = fit_denominator(data, target, -np.ones(4), np.ones(4), Settings(3))
    assert denominator.polynomial.powers.tolist() == [[0, 0, 1, 0], [0, 0, 0, 2]]
    np.testing.assert_allclose(denominator.polynomial.coefficients, [0.7, 4], rtol=1e-6)
    assert denominator.floor == pytest.approx(0.3)
    path = fit_path(data, target, Settings(3, max_terms=1), 1 / denominator(data))
    assert path.errors[-1] < 1e-12


def test_a_pole_inside_the_box_is_never_fitted():
    data = np.random.default_rng(0).uniform(-0.5, 0.5, (2000, 2))
    denominator = fit_denominator(data, data[:, 1] / (1 + 1.8 * data[:, 0]), -np.ones(2), np.ones(2), Settings(2))
    grid = np.array(list(product(np.linspace(-1, 1, 101), repeat=2)))
    assert denominator.polynomial(grid).min() >= denominator.floor - 1e-12 >= LEAST_DENOMINATOR - 1e-9


@pytest.mark.parametrize("seed", range(5))
def test_the_lower_bound_holds_on_any_box(seed):
    rng = np.random.default_rng(seed)
    low, high = np.sort(rng.normal(size=(2, 3)), axis=0)
    polynomial = Polynomial(rng.integers(4, size=(4, 3)), rng.normal(size=4), 1.0)
    assert polynomial(rng.uniform(low, high, (20_000, 3))).min() >= lower_bound(polynomial, low, high)
