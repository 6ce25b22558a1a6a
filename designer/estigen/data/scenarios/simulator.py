"""A spec to its scenarios, all simulated at once."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from estigen.arrays import Bools, Floats, Ints
from estigen.data.recordings import Recordings, Truth, edges_of, wrapped
from estigen.data.scenarios.attitudes import drawn_rotations
from estigen.data.scenarios.draws import Dice, draw_parameters
from estigen.data.scenarios.excitations import excitation
from estigen.data.scenarios.history import History
from estigen.data.scenarios.profiles import drawn_profile, smooth_shapes
from estigen.data.scenarios.sensing import SimulatedSensor
from estigen.errors import NoResultError
from estigen.memory import free_memory
from estigen.model.discrete import DiscreteStep
from estigen.model.field_integrator import Dynamics
from estigen.model.linear import LinearIntegrator
from estigen.model.lines import Lines
from estigen.model.model import Model, model_of
from estigen.model.posedness import check_well_posed, warn_if_rough
from estigen.spec import limits
from estigen.spec.elements import whole_name, wholes
from estigen.spec.faults import SpecError
from estigen.spec.formulas import SensorFormulas, names_of
from estigen.spec.keys import Sensor
from estigen.spec.schema import Spec
from estigen.spec.scope import draw_symbol, sensor_symbol

_CACHED_VALUES = 100_000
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

    `draws` has every value that was drawn, by scenario number, and `noise_std` is each sensor's, or its RMS.
    `lines` is the plant that was simulated, and says where each state and input lies in the recordings' truth.
    """

    recordings: Recordings
    count: int
    draws: Mapping[str, Floats]
    noise_std: Mapping[str, float]
    blowups: tuple[Blowup, ...]
    stopped: int
    lines: Lines


def scenario_count(spec: Spec, model: Model) -> int:
    """The spec's count, or enough to tell designs apart without making long scenarios slow."""
    if spec.scenarios and spec.scenarios.count:
        return spec.scenarios.count
    usual = min(int(np.clip(1_000_000 // spec.samples, 320, 960)), max(40, 6_000_000 // spec.samples))
    if not spec.fields and not any(state.size for state in spec.states.values()):
        return usual
    columns = _columns(spec, model)
    # Long vectors are mostly states and targets at once, and each is copied several times on its way to the report.
    affordable = (10_000_000 if columns > 100 and not spec.fields else 20_000_000) // (spec.samples * columns)
    return int(np.clip(affordable, 40, 480) if spec.fields else np.clip(affordable, 32, usual))


def _columns(spec: Spec, model: Model) -> int:
    lines = Lines(model)
    return lines.state_size + lines.input_size + len(spec.sensors) + len(spec.target_columns)


def most_scenarios(spec: Spec, model: Model) -> int:
    """That the limit on simulated values allows."""
    return _value_limit(spec) // (spec.samples * _columns(spec, model))


def _value_limit(spec: Spec) -> int:
    return limits.FIELD_SIMULATED_VALUES if spec.fields else limits.SIMULATED_VALUES


def check_size(spec: Spec, model: Model, count: int, held: int = 0) -> None:
    """Refuses `count` scenarios that are past the limit, or do not fit in memory beside `held` finished ones."""
    remedy = "Lower count or duration" + (", or the points of the grid" if spec.fields else "")
    columns = _columns(spec, model)
    if count > most_scenarios(spec, model):
        size = count * spec.samples * columns
        raise SpecError(
            "scenarios", f"{size:,} simulated values are past the limit of {_value_limit(spec):,}. {remedy}"
        )
    # A value is held in the history and in the recordings. A sensor also has its truth, its noise and its reading.
    running, finished = 2 * columns + 3 * len(spec.sensors), columns + len(spec.sensors)
    needed = 8 * spec.samples * (count * running + held * finished)
    if needed > (free := free_memory()):
        raise SpecError(
            "scenarios", f"they need about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free. {remedy}"
        )


def simulate(
    spec: Spec, count: int | None = None, pinned: Sequence[str] = (), model: Model | None = None
) -> Simulation:
    """Simulate `count` scenarios. They are then repeated for each `pinned` parameter, with that one at its mean.

    The `model` is the true plant, by default the spec's own: its equations, parameters, lumped states and sensors. The
    spec says what is done to it: the seed, the duration, the inputs, the fields' profiles and drift, and `stop_when`.
    """
    if spec.scenarios is None:
        raise SpecError("logs", "this spec has recorded logs and no model. Simulate one that has [states]")
    model = model or model_of(spec)
    _check_fits(spec, model)
    lines, dice = Lines(model), Dice(spec.seed, count or scenario_count(spec, model), 1 + len(pinned))
    check_size(spec, model, dice.scenarios)
    _log.info("Simulating %d scenarios", dice.scenarios)
    priors = spec.parameters | {s.name: each for s, each in {**model.written.exact, **model.parameters}.items()}
    parameters = draw_parameters(priors, model.correlations, dice)
    for copy, name in enumerate(pinned, 1):
        for element in wholes(priors)[name]:
            parameters[element][copy * dice.count : (copy + 1) * dice.count] = priors[element].mean
    noise_std = {name: _number(sensor.noise_std) for name, sensor in model.instruments.items()}
    with np.errstate(all="ignore"):
        batch = _Batch(spec, lines, dice, parameters, noise_std)
        noise_std = batch.noise_levels()
        # Noise that is relative to the signal is known only after a run, and under control it changes the run.
        if any(model.instruments[name].noise_rel for name in batch.fed_back):
            batch = _Batch(spec, lines, dice, parameters, noise_std)
        recordings = batch.recordings(noise_std)
    warn_if_rough(lines, recordings.known_truth.states)
    return Simulation(recordings, dice.scenarios, dice.drawn, noise_std, batch.blowups, batch.stopped, lines)


def _number(level: float | str | None) -> float:
    return level if isinstance(level, float | int) else 0.0


def _check_fits(spec: Spec, model: Model) -> None:
    """A plant may have further states and parameters, but the scenarios must be able to drive it and read it."""
    inputs = {*map(str, model.inputs), *model.space.input_fields}
    fed_back = [name for name in model.sensors if sensor_symbol(name) in spec.formulas.loop]

    def timing(formulas: SensorFormulas, sensor: Sensor) -> tuple[object, ...]:
        """What a sensor's place in the order of a control loop depends on."""
        return sensor.previous, formulas.delay, inputs & names_of(formulas.measures, formulas.valid_when)

    agrees = {
        "sample_time": model.sample_time == spec.sample_time,
        "step_range": model.step_range == spec.step_range,
        "space": model.space.axes == spec.space,
        "fields": set(model.fields) == set(spec.fields),
        "states": set(map(str, model.states)) >= set(spec.states),
        "tables": set(model.tables) >= set(spec.tables),
        "inputs": inputs == set(spec.inputs),
        "sensors": list(model.sensors) == list(spec.sensors),
        "targets": set(model.targets) == set(spec.target_elements),
    }
    for name in fed_back:
        own = timing(spec.formulas.sensors[name], spec.sensors[name])
        agrees[f"sensors.{name}"] = timing(model.sensors[name], model.instruments[name]) == own
    for key in (key for key, holds in agrees.items() if not holds):
        raise SpecError(key, "the plant to simulate does not match the spec here. Give both the same")


class _Batch:
    """One run of all the scenarios."""

    def __init__(
        self, spec: Spec, lines: Lines, dice: Dice, parameters: Mapping[str, Floats], noise_std: Mapping[str, float]
    ) -> None:
        self._spec, self._dice, self._model, self._formulas = spec, dice, lines.model, spec.formulas
        self._parameters = parameters
        constants = {sympy.Symbol(name): values for name, values in parameters.items()}
        draws = {name: each.draw for name, each in spec.inputs.items()}
        for name, ranges in (draws | {name: each.draw for name, each in spec.fields.items()}).items():
            constants |= {draw_symbol(name, key): dice.within(f"{name}.{key}", *pair) for key, pair in ranges.items()}
        self._history = history = History(spec, lines, constants, dice)
        self._sensors = {
            name: SimulatedSensor(name, sensor, history, dice) for name, sensor in lines.model.instruments.items()
        }
        history.signals |= {sensor_symbol(name): sensor.reading for name, sensor in self._sensors.items()}
        self.fed_back = {name: noise_std[name] for name in spec.sensors if sensor_symbol(name) in self._formulas.loop}
        self._excite()
        ends = self._run()
        for name, sensor in self._sensors.items():
            if name not in self.fed_back:
                sensor.sense(slice(None))
        self._targets = [column for name in self._formulas.targets for column in self._target(name)]
        self.blowups = self._blowups(ends)
        self._lengths = np.where(ends > 1, ends, 0)
        self._lengths[[blowup.scenario for blowup in self.blowups]] = 0
        self.stopped = int((ends < spec.samples).sum()) - sum(ends[b.scenario] < spec.samples for b in self.blowups)
        self._check_enough()
        self._kept: Bools = np.arange(spec.samples) < self._lengths[:, None]

    def noise_levels(self) -> dict[str, float]:
        levels = {}
        for name, entry in self._model.instruments.items():
            sensor = self._sensors[name]
            signal = sensor.truth[self._kept.T & sensor.valid] if entry.noise_rel else np.empty(0)
            spread = float((wrapped(signal, *entry.wrap) if entry.wrap else signal).std()) if len(signal) else 0.0
            levels[name] = _number(entry.noise_std) or (entry.noise_rel or 0.0) * spread
            if sensor.level is not None and len(varying := sensor.level[self._kept.T & sensor.valid]):
                levels[name] = float(np.sqrt(np.mean(varying**2)))
        return levels

    def recordings(self, noise_std: Mapping[str, float]) -> Recordings:
        history, sensors = self._history, self._sensors
        for name, sensor in sensors.items():
            if name not in self.fed_back:
                sensor.read(slice(None), noise_std[name])
        columns: list[Floats | Bools] = [sensor.reading for sensor in sensors.values()]
        if self._spec.step_range:
            columns.append(np.insert(history.steps[:-1], 0, self._spec.sample_time, axis=0))
        columns += [sensors[name].valid for name in self._spec.flagged]
        numbers, unbiased = np.flatnonzero(self._lengths), np.zeros(self._dice.scenarios)
        truth = Truth(
            self._rows(list(history.states)),
            self._rows(list(history.inputs)),
            self._rows([sensor.truth for sensor in sensors.values()]),
            {name: values[numbers] for name, values in self._parameters.items()},
            np.column_stack([self._dice.drawn.get(f"{name}.bias", unbiased)[numbers] for name in sensors]),
        )
        conditions = {
            text: self._rows([history.evaluate(when)])[:, 0] for text, when in self._formulas.conditions.items()
        }
        edges, names = edges_of(self._lengths[numbers]), tuple(map(str, numbers))
        return Recordings(self._rows(columns), self._rows(self._targets), edges, names, conditions, truth)

    def _rows(self, signals: Sequence[Floats | Bools]) -> Floats:
        scenarios, samples = self._kept.shape
        rows = np.empty((scenarios, samples, len(signals)))
        # Turned a few samples at a time, which stay in the cache meanwhile.
        block = max(4, _CACHED_VALUES // (scenarios * len(signals) + 1))
        for first in range(0, samples if signals else 0, block):
            rows[:, first : first + block] = np.array([signal[first : first + block] for signal in signals]).T
        return rows.reshape(scenarios * samples, len(signals)) if self._kept.all() else rows[self._kept]

    def _excite(self) -> None:
        history = self._history
        for name in self._formulas.input_order:
            entry, signal = self._spec.inputs[name], history.signals[sympy.Symbol(name)]
            if entry.formula is not None:
                self._apply(name, slice(None))
            elif entry.profile:
                signal[:] = drawn_profile(name, entry.profile, history, self._dice)
            else:
                signal[:] = excitation(name, entry, history, self._dice)

    def _apply(self, name: str, samples: slice) -> None:
        history = self._history
        points = history.lines.grid.shape if name in history.lines.space.input_fields else ()
        values = history.evaluate(self._formulas.inputs[name], samples, points)
        history.signals[sympy.Symbol(name)][..., samples, :] = values

    def _start_fields(self, states: Floats) -> None:
        history, lines = self._history, self._history.lines
        for name, field in self._spec.fields.items():
            states[lines.nodes(name)] = drawn_profile(name, field.initial, history, self._dice)[:, 0]
        states[:] = history.states[:, 0] = Dynamics(lines).imposed(states, history.given(0))
        check_well_posed(lines, history.frame(slice(0, 1)))

    def _run(self) -> Ints:
        """Fills in the history, and returns the sample at which each scenario stopped."""
        spec, model, history, dice = self._spec, self._model, self._history, self._dice
        states: Floats = np.zeros((history.lines.state_size, dice.scenarios))
        drifts, angles = {}, {}
        for row, (symbol, state) in enumerate(model.states.items()):
            states[row] = 0.0 if state.rotation else dice.within(f"{symbol}.initial", *state.initial)
            if state.process_noise:
                deviation = (_number(state.process_noise) or 1.0) * np.sqrt(history.steps)
                # A quaternion moves by half the angle.
                deviation = deviation / 2 if state.rotation else deviation
                drifts[row] = (deviation * dice.normal(f"{symbol} drift", spec.samples), state.bounds or (None, None))
            if state.wrap:
                angles[row] = state.wrap
        for name, rotation in model.rotations.items():
            states[rotation.rows] = drawn_rotations(name, *model.states[rotation.elements[0]].initial, dice)
        if spec.fields:
            self._start_fields(states)
        exact = None if spec.step_range else LinearIntegrator.of(model, spec.sample_time)
        integrator, discrete, field_drifts = exact or history.integrator(), DiscreteStep(model), self._field_drifts()
        levels = {row: model.process_noise[x] for row, x in enumerate(model.states) if x in model.process_noise}
        durations, ends = np.full(dice.scenarios, spec.sample_time), np.full(dice.scenarios, spec.samples)
        for k in range(spec.samples):
            for row, wrap in angles.items():
                states[row] = wrapped(states[row], *wrap)
            for rotation in model.rotations.values():
                states[rotation.rows] /= np.linalg.norm(states[rotation.rows], axis=0)
            history.states[:, k] = states
            durations = np.where(durations > 0, history.steps[k], 0.0)
            self._close_loop(slice(k, k + 1))
            if self._formulas.stop_when is not sympy.false:
                stopping = (history.evaluate(self._formulas.stop_when, slice(k, k + 1))[0] != 0) & (durations > 0)
                ends[stopping], durations[stopping] = k, 0.0
            given = history.given(k)
            states = discrete(states, given, integrator.advance(states, given, durations))
            for row, level in levels.items():
                drifts[row][0][k] *= history.evaluate(level, slice(k, k + 1))[0]
            for row, (drift, bounds) in drifts.items():
                states[row] = np.clip(states[row] + drift[k], *bounds)
            for name, (shapes, weights) in field_drifts.items():
                states[history.lines.nodes(name)] += shapes @ weights[k]
            if spec.fields and 2 * np.isnan(states[0]).sum() > dice.scenarios:
                history.states[:, k + 1 :] = states[:, None]
                break
        return ends

    def _field_drifts(self) -> dict[str, tuple[Floats, Floats]]:
        """For each field that drifts: smooth shapes, and their weights at each sample."""
        spec, drifts = self._spec, {}
        for name, field in spec.fields.items():
            if deviation := field.process_noise * np.sqrt(spec.sample_time):
                shapes = deviation * smooth_shapes(self._history.lines, name, field.noise_length)
                drifts[name] = (shapes, self._dice.normal(f"{name} drift", spec.samples, shapes.shape[1]))
        return drifts

    def _close_loop(self, now: slice) -> None:
        for symbol in self._formulas.loop:
            if symbol.name in self._formulas.inputs:
                self._apply(symbol.name, now)
            else:
                name = next(name for name in self.fed_back if sensor_symbol(name) == symbol)
                self._sensors[name].sense(now)
                self._sensors[name].read(now, self.fed_back[name])

    def _target(self, name: str) -> Floats:
        """(columns, samples, scenarios)."""
        values = self._history.evaluate(self._model.targets[name], points=self._formulas.target_shapes[name])
        wrap = self._spec.targets[whole_name(name)].wrap
        return (wrapped(values, *wrap) if wrap else values).reshape(-1, *self._history.shape)

    def _blowups(self, ends: Ints) -> tuple[Blowup, ...]:
        history = self._history
        running = np.arange(history.shape[0])[:, None] < ends
        broken = np.zeros(history.shape, dtype=bool)
        sensed = [np.where(sensor.valid, sensor.truth, 0.0) for sensor in self._sensors.values()]
        sensed += [np.where(each.valid, each.level, 0.0) for each in self._sensors.values() if each.level is not None]
        for signal in (*history.states, *history.inputs, *sensed, *self._targets):
            broken |= ~(np.abs(signal) < _LARGEST)
        for rows in history.lines.groups:
            size = np.where(running & ~broken, np.abs(history.states[rows]).max(axis=0), 0.0)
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
