import numpy as np
import pytest
from scipy.interpolate import BSpline

from estigen.data.logs.noise import roughness
from estigen.identify.discovery.denoising import smooth, spikes
from estigen.identify.discovery.splines import Basis, Spline, choose_bases


@pytest.mark.parametrize("order", range(6))
def test_derivatives_match_scipy_on_uneven_knots(order):
    random = np.random.default_rng(0)
    points = np.sort(random.uniform(2, 5, 200))
    basis = Basis.spread(points, 11)
    coefficients = random.standard_normal(basis.size)
    expected = BSpline(np.pad(basis.breaks, 5, mode="edge"), coefficients, 5)(points, order)
    np.testing.assert_allclose(basis.sampled(order) @ coefficients, expected, atol=1e-9 * np.abs(expected).max())


def test_a_polynomial_in_three_space_axes_and_time_has_exact_derivatives():
    grid = [np.linspace(0, 1 + axis, 12 + axis) for axis in range(4)]
    x, y, z, t = np.meshgrid(*grid, indexing="ij")
    spline = Spline.fit([Basis.spread(points, 2) for points in grid], x**4 * y + y**2 * z**3 * t**5)
    np.testing.assert_allclose(spline.sampled((4, 1, 0, 0)), 24, rtol=1e-3)
    np.testing.assert_allclose(spline.sampled((0, 1, 2, 1)), 60 * y * z * t**4, rtol=1e-5, atol=1e-2)


def test_a_basis_with_nearly_one_function_per_sample_stays_calm_at_its_ends():
    points = np.arange(100.0)
    spline = Spline.fit([Basis.spread(points, 85)], np.random.default_rng(0).standard_normal(100))
    assert np.abs(spline.sampled((1,))).max() < 30


def test_knots_follow_the_signal_along_each_axis_and_the_noise():
    grid = [np.linspace(0, 1, 200)] * 2
    clean = np.sin(40 * grid[0][:, None]) * np.cos(4 * grid[1])
    noise = np.random.default_rng(0).standard_normal(clean.shape)
    quiet, loud = (choose_bases(grid, clean + level * noise, clean.size, 0.0) for level in (0.001, 0.5))
    assert loud[0].size > 2 * loud[1].size
    assert quiet[0].size > loud[0].size


@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_the_noise_level_is_estimated(missing):
    random, grid = np.random.default_rng(1), [np.linspace(0, 1, 80), np.linspace(0, 1, 60)]
    values = np.sin(9 * grid[0][:, None] + 5 * grid[1]) + 0.2 * random.standard_normal((80, 60))
    fit = smooth(grid, np.where(random.random(values.shape) < missing, np.nan, values))
    assert np.sqrt(fit.squares / fit.freedom) == pytest.approx(0.2, rel=0.05)


def test_srdd_gives_better_derivatives_of_a_stiff_signal_and_keeps_its_peak():
    t = np.linspace(-10, 10, 2000)
    values, slope = np.tanh(5 * t) + 0.05 * np.random.default_rng(2).standard_normal(2000), 5 / np.cosh(5 * t) ** 2
    plain, denoised = (smooth([t], values, regularise=flag).spline.sampled((1,)) for flag in (False, True))
    assert np.std((denoised - slope)[100:-100]) < 0.75 * np.std((plain - slope)[100:-100])
    assert denoised.max() == pytest.approx(5, rel=0.15)


def test_steps_are_not_noise():
    random = np.random.default_rng(3)
    steps = np.repeat(random.uniform(-1, 1, 40), 50)
    assert roughness(steps) == 0
    assert roughness(steps + 0.01 * random.standard_normal(2000)) == pytest.approx(0.01, rel=0.2)


def test_a_glitch_is_a_spike_and_a_sharp_peak_is_not():
    t = np.arange(300.0)
    values = np.sin(t / 20) + 4 * np.exp(-((t - 200) ** 2) / 2)
    values[77] += 3
    assert np.flatnonzero(spikes(values)).tolist() == [77]
