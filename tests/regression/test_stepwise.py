import numpy as np
import pytest

from estigen.regression.stepwise import Stepwise, screened_gains


def problem(seed, targets=()):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(40, 8)) @ (np.eye(8) + 0.5 * rng.normal(size=(8, 8))) * 10.0 ** rng.uniform(-4, 4, 8)
    return columns, rng.normal(size=(40, *targets))


def fit_of(columns, target):
    return Stepwise(columns.T @ columns, columns.T @ target, np.sum(target**2))


def error_of(columns, target, chosen):
    basis = np.linalg.qr(columns[:, sorted(chosen)])[0]
    return np.sum((target - basis @ (basis.T @ target)) ** 2)


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_of_changes_agrees_with_fresh_least_squares(seed, targets):
    columns, target = problem(seed, targets)
    fit, chosen = fit_of(columns, target), set()
    for column in np.random.default_rng(seed).integers(8, size=25):
        fit.toggle(column)
        chosen ^= {column}
        error = error_of(columns, target, chosen)
        changes = np.array([error_of(columns, target, chosen ^ {other}) - error for other in range(8)])
        assert fit.chosen.tolist() == sorted(chosen)
        assert fit.error == pytest.approx(error)
        np.testing.assert_allclose(fit.gains(), np.maximum(-changes, 0), atol=1e-7)
        np.testing.assert_allclose(fit.losses(), changes[fit.chosen], atol=1e-7)
        np.testing.assert_allclose(fit.coefficients, np.linalg.lstsq(columns[:, fit.chosen], target)[0], rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_forward_selection_takes_the_best_column_each_time(seed):
    columns, target = problem(seed, (2,))
    chosen = set()
    for column in fit_of(columns, target).forward(least_gain=1.5):
        assert column == min(range(8), key=lambda other: error_of(columns, target, chosen | {other}))
        assert error_of(columns, target, chosen) - error_of(columns, target, chosen | {column}) > 1.5
        chosen.add(column)
    assert error_of(columns, target, chosen) - min(error_of(columns, target, chosen | {k}) for k in range(8)) <= 1.5


def test_the_weakest_column_is_judged_for_its_price():
    fit = fit_of(np.eye(3), np.array([1.0, 2, 3])).include(range(3))
    assert (fit.weakest(), fit.weakest(np.array([1, 1, 10.0]))) == (0, 2)


def test_dependent_and_empty_columns_are_never_taken():
    columns, target = problem(0)
    columns = np.column_stack([columns[:, :2], columns[:, 0] / columns[0, 0] + columns[:, 1] / columns[0, 1], [0] * 40])
    assert fit_of(columns, target).include(range(4)).chosen.tolist() == [0, 1]
    assert len(list(fit_of(columns, target).forward())) == 2


def test_resuming_from_a_residual_wins_back_the_digits_that_the_gram_matrix_loses():
    columns, truth = np.vander(np.linspace(0, 1, 100), 8), np.arange(1.0, 9)
    rough = fit_of(columns, columns @ truth).include(range(8)).coefficients
    refined = fit_of(columns, columns @ truth - columns @ rough).resume(rough).coefficients
    assert np.abs(refined - truth).max() < 1e-10 < np.abs(rough - truth).max()


@pytest.mark.parametrize("seed", range(3))
def test_screening_gives_the_gains_without_the_gram_matrix(seed):
    columns, target = problem(seed)
    gains = [error_of(columns, target, [0, 1]) - error_of(columns, target, [0, 1, k]) for k in range(2, 8)]
    np.testing.assert_allclose(screened_gains(columns[:, :2], columns[:, 2:], target), gains, rtol=1e-6)
