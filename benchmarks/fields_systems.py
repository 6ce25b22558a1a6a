"""Two true plants, solved without estigen, each with the full-order Kalman filter that knows its equation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.interpolate import make_interp_spline
from scipy.linalg import expm

from benchmarks.discovery_systems import System, burgers, spectral


@dataclass(frozen=True)
class Scenarios:
    """`field` is (scenarios, samples, points), and `inputs` (scenarios, samples, inputs)."""

    field: np.ndarray
    inputs: np.ndarray


def reading(nodes, places):
    """The matrix that interpolates from the nodes to the places."""
    return make_interp_spline(nodes, np.eye(len(nodes)), 5)(places)


def smooth_noise(random, count, x, length):
    """Profiles of unit variance with a Gaussian correlation."""
    numbers, phases = random.standard_normal((count, 64, 1)) / length, random.uniform(0, 2 * np.pi, (count, 64, 1))
    return np.cos(numbers * x + phases).sum(axis=1) / np.sqrt(32)


def kalman_estimates(sensors, sensing, noises, starts, advance):
    """The states after each update. `advance(states)` gives the next ones, their Jacobians and the drift."""
    states, covariance, estimates = np.tile(starts.mean(axis=0), (len(sensors), 1)), np.cov(starts.T)[None], []
    for values in sensors.swapaxes(0, 1):
        across = covariance @ sensing.T
        gain = across @ np.linalg.inv(sensing @ across + np.diag(noises**2))
        states = states + (gain @ (values - states @ sensing.T)[..., None])[..., 0]
        estimates.append(states)
        covariance = covariance - gain @ across.mT
        states, slopes, added = advance(states)
        covariance = slopes @ (covariance + covariance.mT) @ slopes.mT / 2 + added
    return np.stack(estimates, axis=1)


class _OneChannel(System):
    """The input is one noisy channel, not one for each place."""

    def measured(self, noise, seed=0):
        measured = super().measured(noise, seed)
        return measured | {"inputs": {name: np.broadcast_to(u[0], u.shape) for name, u in measured["inputs"].items()}}


class HeatedBar:
    """0.3 m of aluminium that loses heat along its length, with a heater at one end and the other insulated.

    T_t = 1e-4 T_xx - 0.002 (T - 20), T_x(0) = -40 power, T_x(0.3) = 0. The power steps within 0 to 12 W.
    """

    name, field, x, step, samples = "heated bar", "T", np.linspace(0, 0.3, 121), 2.0, 601

    @cached_property
    def _transition(self):
        """Of (T - 20, power), exact in time."""
        size, dx = len(self.x), self.x[1]
        second = np.eye(size, k=1) + np.eye(size, k=-1) - 2 * np.eye(size)
        second[0, 1] = second[-1, -2] = 2
        rates = np.zeros((size + 1, size + 1))
        rates[:size, :size], rates[0, -1] = 1e-4 * second / dx**2 - 0.002 * np.eye(size), 1e-4 * 80 / dx
        return expm(rates * self.step)

    def _solved(self, random, starts):
        ends = np.cumsum(random.uniform(30, 150, (len(starts), 48)), axis=1)
        held = (np.arange(self.samples)[:, None] * self.step >= ends[:, None]).sum(axis=2)
        power, rises = np.take_along_axis(random.uniform(0, 12, ends.shape), held, axis=1), [starts - 20]
        for now in power.T[:-1]:
            rises.append(np.column_stack([rises[-1], now]) @ self._transition[:-1].T)
        return Scenarios(20 + np.stack(rises, axis=1), power[..., None])

    @cached_property
    def _recorded(self):
        return self._solved(np.random.default_rng(0), np.full((1, len(self.x)), 20.0))

    def record(self):
        field = self._recorded.field[0, :, ::2].T
        axes = {"x": self.x[::2], "t": np.arange(self.samples) * self.step}
        power = np.broadcast_to(self._recorded.inputs[0, :, 0], field.shape)
        truth = {"T_t": {"T_xx": 1e-4, "T": -0.002, "1": 0.04}}
        return _OneChannel(self.name, {"T": field}, axes, truth, inputs={"power": power})

    def scenarios(self, random, count):
        """From profiles in the first half of the record, scaled and disturbed, under other steps of power."""
        rises = self._recorded.field[0, random.integers(0, self.samples // 2, count)] - 20
        rises = rises * random.uniform(0.8, 1.2, (count, 1)) + smooth_noise(random, count, self.x, 0.03)
        return self._solved(random, 20 + rises)

    def filtered(self, sensors, places, noises, training):
        """The power is a state too, with the mean, variance and one-sample correlation that it has in `training`."""
        power, size = training.inputs[..., 0], len(self.x)
        keeps = np.corrcoef(power[:, 1:].ravel(), power[:, :-1].ravel())[0, 1]
        slopes, added = self._transition.copy(), np.zeros((size + 1, size + 1))
        slopes[-1, -1], added[-1, -1] = keeps, power.var() * (1 - keeps**2)
        rest = np.append(np.full(size, 20.0), 0.0)
        offset = rest - slopes @ rest + (1 - keeps) * power.mean() * np.eye(size + 1)[-1]
        sensing = np.vstack([np.pad(reading(self.x, places), ((0, 0), (0, 1))), np.eye(size + 1)[-1]])
        starts = np.column_stack([training.field[:, 0], power[:, 0]])
        return kalman_estimates(sensors, sensing, noises, starts, lambda z: (z @ slopes.T + offset, slopes, added))[
            ..., :-1
        ]


class Burgers:
    """u_t = -u u_x + 0.1 u_xx on a periodic line, as in the discovery benchmark."""

    name, field, x = "Burgers", "u", np.arange(256) / 16 - 8

    def record(self):
        return burgers()

    def scenarios(self, random, count):
        """From profiles in the first half of the record, scaled, moved and disturbed."""
        record, ik = self.record(), 2j * np.pi * fft.rfftfreq(256, 1 / 16)
        starts = record.fields["u"].T[random.integers(0, 51, count)] * random.uniform(0.8, 1.2, (count, 1))
        ripple = fft.irfft(fft.rfft(random.standard_normal(starts.shape)) * np.exp((1.6 * ik) ** 2 / 4))
        waves = fft.rfft(starts + 0.01 * ripple / ripple.std()) * np.exp(ik * random.uniform(-0.5, 0.5, (count, 1)))
        solved = spectral(
            0.1 * (ik**2).real, lambda v: -ik * fft.rfft(fft.irfft(v) ** 2) / 2, waves, record.axes["t"], 2
        )
        return Scenarios(fft.irfft(solved, axis=1).swapaxes(1, 2), np.empty((count, 101, 0)))

    def filtered(self, sensors, places, noises, training):
        """Extended, on every other point with spectral derivatives."""
        size, identity, ik = 128, np.eye(128), 2j * np.pi * fft.rfftfreq(128, 1 / 8)
        first, second = (fft.irfft(ik**order * fft.rfft(identity)).T for order in (1, 2))
        diffused = expm(0.05 * 0.1 * second)

        def advance(u):
            def advection(v):
                return -v * (v @ first.T)

            u = u @ diffused.T
            middle = u + 0.05 * advection(u + 0.025 * advection(u))
            slopes = -0.1 * (middle[:, :, None] * first + (middle @ first.T)[:, :, None] * identity)
            following = (u + 0.1 * advection(middle)) @ diffused.T
            return following, diffused @ (identity + slopes + slopes @ slopes / 2) @ diffused, 1e-9 * identity

        estimates = kalman_estimates(sensors, reading(self.x[::2], places), noises, training.field[:, 0, ::2], advance)
        return fft.irfft(fft.rfft(estimates), 2 * size) * 2
