"""Cramer-Rao bounds: the least standard deviation that an unbiased estimate of each coefficient can have."""

import numpy as np
import sympy
from scipy import fft
from scipy.interpolate import make_interp_spline
from scipy.linalg import expm

from benchmarks.discovery_systems import spectral, time, u, u_t

_FORMS = {"u": u, "u_t": u_t, "u**3": u**3, "u**2*u_t": u**2 * u_t, "cos(t)": sympy.cos(time)}


def relative_bounds(system, noise):
    """Per coefficient, with the initial state unknown. None for Navier-Stokes, whose start has too many unknowns."""
    (truth,) = system.truth.values()
    if system.inputs:
        return None
    method = (_oscillator, _periodic, _modes)[len(system.axes) - 1]
    return noise * system.fields["u"].std() * np.sqrt(method(system, truth)) / np.abs(list(truth.values()))


def _oscillator(system, truth):
    """The covariance recursion along the true path. Sensitivities to the start of a chaotic path would overflow."""
    t, weights = system.axes["t"], sympy.symbols(f"c:{len(truth)}")
    rate = sum(weight * _FORMS[term] for weight, term in zip(weights, truth, strict=True))
    slopes = sympy.lambdify([time, u, u_t, *weights], [rate.diff(each) for each in (u, u_t, *weights)])
    path, middles = make_interp_spline(t, system.fields["u"], 5), (t[1:] + t[:-1]) / 2
    jacobians = np.zeros((len(middles), len(truth) + 2, len(truth) + 2))
    jacobians[:, 0, 1] = 1
    jacobians[:, 1] = np.column_stack(
        np.broadcast_arrays(*slopes(middles, path(middles), path(middles, 1), *truth.values()))
    )
    covariance = 1e6 * np.eye(len(truth) + 2)
    for transition in expm(jacobians * (t[1] - t[0])):
        covariance -= np.outer(covariance[0], covariance[0]) / (covariance[0, 0] + 1)
        covariance = transition @ (covariance + covariance.T) / 2 @ transition.T
    return np.diag(covariance)[2:]


def _periodic(system, truth, points=256, modes=48):
    """Differences of solutions, by each coefficient and each of the start's first Fourier modes."""
    x, t, field = system.axes["x"], system.axes["t"], system.fields["u"]
    ik = 2j * np.pi * fft.rfftfreq(points, (x[1] - x[0]) * len(x) / points)
    nudge, count = 1e-7, len(truth)
    moves = nudge * np.eye(count + 2 * modes + 1, count + 2 * modes, -1)
    weights = dict(zip(truth, (moves[:, :count] + list(truth.values())).T[..., None], strict=True))
    start = np.tile(fft.rfft(field[:: len(x) // points, 0]), (len(moves), 1))
    start[:, :modes] += moves[:, count::2] + 1j * moves[:, count + 1 :: 2]
    linear = sum(weight * ik ** term.count("x") for term, weight in weights.items() if term != "u*u_x")
    solutions = fft.irfft(
        spectral(linear, lambda v: weights["u*u_x"] * ik / 2 * fft.rfft(fft.irfft(v) ** 2), start, t, 5), axis=1
    )
    return _variances((solutions[1:] - solutions[0]) / nudge)[:count] * points / len(x)


def _modes(system, truth):
    """The wave's three modes, each of unknown amplitude and phase."""
    x, y, t = np.meshgrid(*system.axes.values(), indexing="ij", sparse=True)
    by_x, by_y, starts = 0, 0, []
    for m, n in [(1, 1), (2, 1), (1, 3)]:
        shape, rate = np.sin(m * np.pi * x) * np.sin(n * np.pi * y), np.pi * np.hypot(m, n)
        by_rate = -shape * t * np.sin(rate * t) * np.pi**2 / (2 * rate)
        by_x, by_y = by_x + m**2 * by_rate, by_y + n**2 * by_rate
        starts += [shape * np.cos(rate * t), shape * np.sin(rate * t)]
    return _variances(np.array([by_x, by_y, *starts]))[: len(truth)]


def _variances(sensitivities):
    return np.sum(np.linalg.pinv(sensitivities.reshape(len(sensitivities), -1).T, rcond=1e-11) ** 2, axis=1)
