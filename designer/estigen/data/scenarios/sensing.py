"""What a sensor reports: the true value, delayed, biased, noisy, quantised and at times absent."""

import numpy as np
import sympy

from estigen.arrays import Bools, Floats
from estigen.data.recordings import wrapped
from estigen.data.scenarios.draws import Dice
from estigen.data.scenarios.history import History
from estigen.spec.keys import Sensor


class SimulatedSensor:
    """`sense` fills in `truth` and `valid`, and `read` then `reading`. All three are (samples, scenarios).

    So is `level`, the standard deviation of the noise, where the spec has an expression for it.
    """

    def __init__(self, name: str, sensor: Sensor, history: History, dice: Dice) -> None:
        self._sensor, self._history, self._formulas = sensor, history, history.model.sensors[name]
        is_noisy = bool(sensor.noise_std or sensor.noise_rel)
        self._noise = dice.normal(f"sensor {name} noise", history.shape[0]) if is_noisy else np.zeros(history.shape)
        self._bias = sensor.bias_std * dice.normal(f"sensor {name} bias")
        if sensor.bias_std:
            dice.drawn[f"{name}.bias"] = self._bias
        ticks = np.floor(history.instants / sensor.period + 1e-6) if sensor.period else history.times[:, None]
        self._fresh = np.diff(ticks, axis=0, prepend=-1) > 0
        self._level = history.model.sensor_noise.get(name)
        self.level = None if self._level is None else np.zeros(history.shape)
        self.truth: Floats = np.zeros(history.shape)
        self.reading: Floats = np.zeros(history.shape)
        self.valid: Bools = np.ones(history.shape, dtype=bool)

    def sense(self, samples: slice) -> None:
        history, formulas = self._history, self._formulas
        if not self._sensor.previous and not formulas.longest_delay:
            self.truth[samples] = history.evaluate(formulas.measures, samples)
        else:
            delay = np.clip(np.nan_to_num(self._when_sampled(formulas.delay, samples)), 0, formulas.longest_delay)
            positions = self._positions(samples) - delay / history.sample_time
            self.truth[samples] = history.evaluate_at(formulas.measures, positions)
        if self.level is not None:
            self.level[samples] = np.abs(self._when_sampled(self._level, samples))
        if self._sensor.intermittent:
            self.valid[samples] = self._fresh[samples] & (self._when_sampled(formulas.valid_when, samples) != 0)

    def read(self, samples: slice, noise_std: float) -> None:
        sensor, level = self._sensor, noise_std if self.level is None else self.level[samples]
        reading = self.truth[samples] + self._bias + level * self._noise[samples]
        if sensor.resolution:
            reading = np.round(reading / sensor.resolution) * sensor.resolution
        self.reading[samples] = wrapped(reading, *sensor.wrap) if sensor.wrap else reading
        if sensor.intermittent:
            # A bus holds the last value, and zero before the first.
            for k in range(*samples.indices(len(self.reading))):
                self.reading[k] = np.where(self.valid[k], self.reading[k], self.reading[k - 1] if k else 0.0)

    def _positions(self, samples: slice) -> Floats:
        count, scenarios = self._history.shape
        return np.tile(np.arange(*samples.indices(count))[:, None] - float(self._sensor.previous), scenarios)

    def _when_sampled(self, expression: sympy.Basic, samples: slice) -> Floats:
        if self._sensor.previous:
            return self._history.evaluate_at(expression, self._positions(samples))
        return self._history.evaluate(expression, samples)
