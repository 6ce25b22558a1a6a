"""A spec to its scenarios, all simulated at once."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from estigen.arrays import Bools, Floats, Ints
from estigen.errors import NoResultError
from estigen.plant.draws import Dice, draw_parameters
from estigen.plant.excitations import excitation
from estigen.plant.history import History
from estigen.plant.integrator import Integrator
from estigen.plant.model import model_of
from estigen.plant.sensing import SimulatedSensor
from estigen.recordings import Recordings, condition_key, edges_of, wrapped
from estigen.spec import limits
from estigen.spec.faults import SpecError
from estigen.spec.formulas import formulas_of
from estigen.spec.schema import Spec
from estigen.spec.scope import draw_symbol, sensor_symbol

_LARGEST = 1e30
_RUNAWAY = 1e4
"""A state that ends this many times larger than in most scenarios, and is still growing, has blown up."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Blowup:
    """A scenario that left the range of numbers, ran away, or could not be followed. It is never used."""

    scenario: int
    time: float
    draws: Mapping[str, float]

    def __str__(self) -> str:
        draws = ", ".join(f"{label} = {value:.4g}" for label, value in self.draws.items())
        return f"scenario {self.scenario} at {self.time:g} s" + (f", with {draws}" if draws else "")


@dataclass(frozen=True)
class Simulation:
    """`recordings` has the scenarios that held, each named by its number.

    Its extras are `states` and `inputs` (the model's, in order), `clean` (the sensors without noise, bias and
    quantisation) and the requirements' conditions. `parameters` and `draws` are indexed by scenario number, and
    `noise_std` is each sensor's in its own units.
    """

    recordings: Recordings
    count: int
    parameters: Mapping[str, Floats]
    draws: Mapping[str, Floats]
    noise_std: Mapping[str, float]
    blowups: tuple[Blowup, ...]
    stopped: int


def scenario_count(spec: Spec) -> int:
    """The spec's count, or enough to tell designs apart without making long scenarios slow."""
    if spec.scenarios and spec.scenarios.count:
        return spec.scenarios.count
    return min(int(np.clip(1_000_000 // spec.samples, 320, 960)), max(40, 6_000_000 // spec.samples))


def simulate(spec: Spec, count: int | None = None, pinned: Sequence[str] = ()) -> Simulation:
    """Simulate `count` scenarios. They are then repeated for each `pinned` parameter, with that one at its mean."""
    if spec.scenarios is None:
        raise SpecError("logs", "this spec has recorded logs and no model. Simulate one that has [states]")
    dice = Dice(spec.seed, count or scenario_count(spec), 1 + len(pinned))
    columns = len(model_of(spec).states) + len(spec.inputs) + len(spec.sensors) + len(spec.target_columns)
    if (size := dice.scenarios * spec.samples * columns) > limits.SIMULATED_VALUES:
        raise SpecError(
            "scenarios",
            f"{size:,} simulated values are past the limit of {limits.SIMULATED_VALUES:,}. Lower count or duration",
        )
    _log.info("Simulating %d scenarios", dice.scenarios)
    parameters = draw_parameters(spec, dice)
    for copy, name in enumerate(pinned, 1):
        parameters[name][copy * dice.count : (copy + 1) * dice.count] = spec.parameters[name].mean
    noise_std = {name: sensor.noise_std or 0.0 for name, sensor in spec.sensors.items()}
    with np.errstate(all="ignore"):
        batch = _Batch(spec, dice, parameters, noise_std)
        noise_std = batch.noise_levels()
        # Noise that is relative to the signal is known only after a run, and under control it changes the run.
        if any(spec.sensors[name].noise_rel for name in batch.fed_back):
            batch = _Batch(spec, dice, parameters, noise_std)
        recordings = batch.recordings(noise_std)
    return Simulation(recordings, dice.scenarios, parameters, dice.drawn, noise_std, batch.blowups, batch.stopped)


class _Batch:
    """One run of all the scenarios."""

    def __init__(
        self, spec: Spec, dice: Dice, parameters: Mapping[str, Floats], noise_std: Mapping[str, float]
    ) -> None:
        self._spec, self._dice, self._model, self._formulas = spec, dice, model_of(spec), formulas_of(spec)
        constants = {sympy.Symbol(name): values for name, values in parameters.items()}
        for name, entry in spec.inputs.items():
            constants |= {
                draw_symbol(name, key): dice.within(f"{name}.{key}", *pair) for key, pair in entry.draw.items()
            }
        self._history = history = History(spec, self._model, constants, dice.scenarios)
        self._sensors = {name: SimulatedSensor(name, sensor, history, dice) for name, sensor in spec.sensors.items()}
        history.signals |= {sensor_symbol(name): sensor.reading for name, sensor in self._sensors.items()}
        self.fed_back = {name: noise_std[name] for name in spec.sensors if sensor_symbol(name) in self._formulas.loop}
        self._excite()
        ends = self._run()
        for name, sensor in self._sensors.items():
            if name not in self.fed_back:
                sensor.sense(slice(None))
        self._targets = [self._target(name) for name in spec.targets]
        self.blowups = self._blowups(ends)
        self._lengths = np.where(ends > 1, ends, 0)
        self._lengths[[blowup.scenario for blowup in self.blowups]] = 0
        self.stopped = int((ends < spec.samples).sum()) - sum(ends[b.scenario] < spec.samples for b in self.blowups)
        self._check_enough()
        self._kept: Bools = np.arange(spec.samples) < self._lengths[:, None]

    def noise_levels(self) -> dict[str, float]:
        levels = {}
        for name, entry in self._spec.sensors.items():
            sensor = self._sensors[name]
            signal = sensor.truth[self._kept.T & sensor.valid] if entry.noise_rel else np.empty(0)
            spread = float((wrapped(signal, *entry.wrap) if entry.wrap else signal).std()) if len(signal) else 0.0
            levels[name] = entry.noise_std or (entry.noise_rel or 0.0) * spread
        return levels

    def recordings(self, noise_std: Mapping[str, float]) -> Recordings:
        history, sensors = self._history, self._sensors
        for name, sensor in sensors.items():
            if name not in self.fed_back:
                sensor.read(slice(None), noise_std[name])
        columns = [sensor.reading for sensor in sensors.values()] + [sensors[name].valid for name in self._spec.flagged]
        extras = {
            "states": self._rows(list(history.states)),
            "inputs": self._rows(list(history.inputs)),
            "clean": self._rows([sensor.truth for sensor in sensors.values()]),
        }
        for text, condition in self._formulas.conditions.items():
            extras[condition_key(text)] = self._rows([history.evaluate(condition)])[:, 0]
        numbers = np.flatnonzero(self._lengths)
        edges = edges_of(self._lengths[numbers])
        return Recordings(self._rows(columns), self._rows(self._targets), edges, tuple(map(str, numbers)), extras)

    def _rows(self, signals: Sequence[Floats | Bools]) -> Floats:
        rows = np.empty((self._lengths.sum(), len(signals)))
        for column, signal in enumerate(signals):
            rows[:, column] = signal.T[self._kept]
        return rows

    def _excite(self) -> None:
        history = self._history
        for name in self._formulas.input_order:
            formula = self._formulas.inputs.get(name)
            history.signals[sympy.Symbol(name)][:] = (
                excitation(name, self._spec.inputs[name], history.times, self._dice)
                if formula is None
                else history.evaluate(formula)
            )

    def _run(self) -> Ints:
        """Fills in the history, and returns the sample at which each scenario stopped."""
        spec, model, history, dice = self._spec, self._model, self._history, self._dice
        states: Floats = np.empty((len(model.states), dice.scenarios))
        drifts, angles = {}, {}
        for row, (symbol, state) in enumerate(model.states.items()):
            states[row] = dice.within(f"{symbol}.initial", *state.initial)
            if state.process_noise:
                deviation = state.process_noise * np.sqrt(spec.sample_time)
                drifts[row] = (deviation * dice.normal(f"{symbol} drift", spec.samples), state.bounds or (None, None))
            if state.wrap:
                angles[row] = state.wrap
        given = np.vstack(
            [np.zeros((1 + len(model.inputs), dice.scenarios)), *(history.constants[s] for s in model.parameters)]
        )
        integrator = Integrator(model, spec.sample_time, dice.scenarios)
        durations, ends = np.full(dice.scenarios, spec.sample_time), np.full(dice.scenarios, spec.samples)
        for k, time in enumerate(history.times):
            for row, wrap in angles.items():
                states[row] = wrapped(states[row], *wrap)
            history.states[:, k] = states
            self._close_loop(slice(k, k + 1))
            if self._formulas.stop_when is not sympy.false:
                stopping = (history.evaluate(self._formulas.stop_when, slice(k, k + 1))[0] != 0) & (durations > 0)
                ends[stopping], durations[stopping] = k, 0.0
            given[0], given[1 : 1 + len(model.inputs)] = time, history.inputs[:, k]
            states = integrator.advance(states, given, durations)
            for row, (drift, bounds) in drifts.items():
                states[row] = np.clip(states[row] + drift[k], *bounds)
        return ends

    def _close_loop(self, now: slice) -> None:
        for symbol in self._formulas.loop:
            if symbol.name in self._formulas.inputs:
                self._history.signals[symbol][now] = self._history.evaluate(self._formulas.inputs[symbol.name], now)
            else:
                name = next(name for name in self.fed_back if sensor_symbol(name) == symbol)
                self._sensors[name].sense(now)
                self._sensors[name].read(now, self.fed_back[name])

    def _target(self, name: str) -> Floats:
        values, wrap = self._history.evaluate(self._model.targets[name]), self._spec.targets[name].wrap
        return wrapped(values, *wrap) if wrap else values

    def _blowups(self, ends: Ints) -> tuple[Blowup, ...]:
        history = self._history
        running = np.arange(history.shape[0])[:, None] < ends
        broken = np.zeros(history.shape, dtype=bool)
        sensed = [np.where(sensor.valid, sensor.truth, 0.0) for sensor in self._sensors.values()]
        for signal in (*history.states, *history.inputs, *sensed, *self._targets):
            broken |= ~(np.abs(signal) < _LARGEST)
        for state in history.states:
            size = np.where(running & ~broken, np.abs(state), 0.0)
            peaks = size.max(axis=0)
            usual = np.median(peaks[peaks > 0]) if peaks.any() else 0.0
            early = np.where(np.arange(len(size))[:, None] < ends // 2, size, 0.0).max(axis=0)
            broken |= (size > _RUNAWAY * usual) & (peaks > 100 * early) & (early > usual)
        broken &= running
        return tuple(
            Blowup(
                int(scenario),
                float(history.times[broken[:, scenario].argmax()]),
                {label: float(values[scenario]) for label, values in self._dice.drawn.items()},
            )
            for scenario in np.flatnonzero(broken.any(axis=0))
        )

    def _check_enough(self) -> None:
        count = self._dice.scenarios
        if 2 * len(self.blowups) > count:
            raise NoResultError(
                f"{len(self.blowups)} of {count} scenarios blew up, such as {self.blowups[0]}. A value left the range "
                "of numbers or of a function, or moved far faster than the sample time. Check the signs in the rates, "
                "or add bounds or stop_when."
            )
        if not self._lengths.any():
            raise SpecError(
                "scenarios.stop_when", "it holds at the start of every scenario. Change it or the initial states"
            )
