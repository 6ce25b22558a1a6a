import numpy as np
import pytest

from benchmarks.discovery_systems import burgers
from estigen.identify.discovery.experiments import checked_experiments
from estigen.identify.discovery.library import default_library
from estigen.identify.discovery.patches import prepare_patches
from estigen.identify.discovery.pisf import Expansion, Fit, Setting
from estigen.identify.discovery.stencils import AxisTests, WeakForm, difference_matrix
from estigen.identify.discovery.terms import Quantity
from estigen.identify.discovery.weak import Trajectory


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_differences_are_exact_for_polynomials_on_uneven_points(order):
    points = np.linspace(1, 2, 20) ** 2
    polynomial = np.polynomial.Polynomial(np.arange(1.0, 9.0))
    np.testing.assert_allclose(
        difference_matrix(points, order) @ polynomial(points), polynomial.deriv(order)(points), rtol=1e-5
    )


def test_the_banded_covariance_is_that_of_the_dense_operator_and_spread_is_its_adjoint():
    random, shape = np.random.default_rng(0), (14, 31)
    form = WeakForm([AxisTests(np.arange(14.0), 3, 2), AxisTests(np.arange(31.0) ** 1.1, 2.5, 1)], equations=2)
    gains = {orders: random.standard_normal((*shape, 2, 3)) for orders in [(0, 0), (2, 0), (1, 1)]}

    def residual(noise):
        rows = [sum(form.test((gain[..., i, :] * noise).sum(-1), by) for by, gain in gains.items()) for i in range(2)]
        return np.stack(rows, axis=1).ravel()

    dense = np.column_stack([residual(unit.reshape(*shape, 3)) for unit in np.eye(14 * 31 * 3)])
    expected, bands = dense @ dense.T, form.covariance(gains)
    for offset in range(len(expected)):
        band = bands[offset, : len(expected) - offset] if offset < len(bands) else 0
        np.testing.assert_allclose(np.diagonal(expected, -offset), band, atol=1e-9 * expected.max())
    weights = random.standard_normal(len(dense))
    adjoint = sum(np.einsum("...i,...is->...s", form.spread(weights, by), gain) for by, gain in gains.items())
    np.testing.assert_allclose(adjoint.ravel(), weights @ dense, atol=1e-9 * np.abs(adjoint).max())


def _fitted(fields, axes, order, wanted):
    """The first fit, and PISF with the given terms as the equation tightens."""
    library = default_library({"u": order}, [], list(axes)[:-1])
    first = Trajectory.first(prepare_patches(checked_experiments(fields, axes, None), library)[0], library)
    support = np.array([[str(term.expression) in wanted for term in library.terms]])
    setting = Setting(
        library,
        np.array([first.value(library.left_sides[0]).std()]),
        np.ones(len(library.terms)),
        0.0 * support,
        first.patch.form.count,
        True,
    )
    fit = Fit(setting, [first], np.zeros(support.shape), 1.0)
    for slack in (0.3, 0.03, 0.003, 0.0003):
        fit = Expansion(fit, support).step(support, slack)
    return first, fit.converged(8)


def test_pisf_gives_the_least_squares_solution_of_an_oscillator():
    from scipy.optimize import curve_fit

    def solution(t, stiffness, damping, cosine, sine):
        rate = np.sqrt(-stiffness - damping**2 / 4)
        return np.exp(damping * t / 2) * (cosine * np.cos(rate * t) + sine * np.sin(rate * t))

    t = np.linspace(0, 20, 1000)
    noisy = solution(t, -4, -0.2, 1, 0) + 0.1 * np.random.default_rng(0).standard_normal(1000)
    best, covariance = curve_fit(solution, t, noisy, [-4, -0.2, 1, 0])
    first, fit = _fitted({"u": noisy}, {"t": t}, 2, {"u", "u_t"})
    errors = np.sqrt(np.diag(covariance))[:2]
    assert np.all(np.abs(fit.coefficients[fit.support] - best[:2]) < 0.5 * errors)
    np.testing.assert_allclose(np.sqrt(np.diag(Expansion(fit, fit.support).covariance(fit.support))), errors, rtol=0.15)
    truth = solution(first.patch.grid[0], -4, -0.2, 1, 0)
    before, after = (np.std((each.value(Quantity("u")) - truth)[20:-20]) for each in (first, fit.trajectories[0]))
    assert after < 0.6 * before


@pytest.mark.parametrize(("terms", "low", "high"), [({"u_xx", "u*u_x"}, 0.85, 1.15), ({"u_xx", "u_x"}, 2, np.inf)])
def test_the_misfit_is_chi_square_for_the_true_terms_only(terms, low, high):
    arguments = burgers().measured(0.1)
    fit = _fitted(arguments["fields"], arguments["axes"], 1, terms)[1]
    assert low < fit.misfit / fit.setting.freedom < high
