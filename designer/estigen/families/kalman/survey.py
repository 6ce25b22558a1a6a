"""What the training scenarios say about the plant before any filter runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy

from estigen.arrays import Bools, Floats
from estigen.data.dataset import Dataset
from estigen.data.recordings import errors_of
from estigen.families.kalman.equations import calls_in_rates, guarded
from estigen.families.kalman.roles import Roles, bias_name
from estigen.families.kalman.settings import Structure, Switch, TrackedInput
from estigen.model.evaluator import Evaluator
from estigen.model.model import Model
from estigen.model.written import CALLS, spoken
from estigen.spec.formulas import names_of
from estigen.spec.rotations import conjugate, product, turned, turning_rate

Points = Mapping[sympy.Symbol, Floats]
"""Values of the states, the inputs and the parameters, for `POINTS` cases."""

POINTS = 1000
_PROBING_ANGLE = 0.3
_CLEAR = 12
"""The levels of a switch lie this many deviations of its noise apart, so that it is never misread."""
_NEGLIGIBLE = 0.05
"""A call may be frozen if that changes no rate by more than this share of its size."""


@dataclass(frozen=True)
class Spread:
    """`largest` is the largest size. `step` is the root mean square change per sample, and `creep` the median."""

    mean: float
    variance: float
    largest: float = 0.0
    step: float = 0.0
    creep: float = np.inf

    @property
    def scale(self) -> float:
        """One, or a power of two where the user's unit would take variances out of the range of float32."""
        exponent = round(np.log2(self.variance) / 2)
        return 2.0**exponent if abs(exponent) > 12 else 1.0


class Survey:
    """`states` are those of the model that a filter has, in its order. `usual` are points of the scenarios."""

    def __init__(self, model: Model, data: Dataset, seed: int) -> None:
        self.model, self.seed, self._train, self._noise_std = model, seed, data.train, data.noise_std
        self.states = tuple(map(sympy.Symbol, Roles.of(model, Structure()).states))
        train, truth, rng = data.train, data.train.known_truth, np.random.default_rng(seed)
        self.samples, self.draws = int(train.lengths.max()), truth.parameters
        followed = np.flatnonzero(train.sample_of_row[1:] > 0)
        self._steps = np.sort(rng.choice(followed, min(len(followed), 50 * POINTS), replace=False))
        rows = rng.choice(self._steps, POINTS)
        self._signals = dict(zip([*model.states, *model.inputs], [*truth.states.T, *truth.inputs.T], strict=True))
        self.usual = {symbol: signal[rows] for symbol, signal in self._signals.items()}
        self.usual |= {symbol: self.draws[symbol.name][train.run_of_row[rows]] for symbol in model.parameters}
        self.nominal = self.usual | {symbol: np.full(POINTS, each.mean) for symbol, each in model.parameters.items()}
        rates = dict(zip(model.states, model.rates, strict=True))
        self._disturbances: dict[tuple[str, str], float] = {}
        self.rotations = [
            (each, [self.states.index(x) for x in each.elements[1:]])
            for each in model.rotations.values()
            if each.elements[0] in model.relevant
        ]
        rates |= {
            x: part for each, _ in self.rotations for x, part in zip(each.elements[1:], each.velocity, strict=True)
        }
        self._rates = Evaluator([guarded(rates[state]) for state in self.states], model.tables)

    def rates(self, points: Points, state: Floats) -> Floats:
        """At the points, with `state` in place of their own states. Both are (states, ..., cases).

        As in the filter, a rotation's three states are a rotation vector that turns it from where the points have it.
        """
        values = {**points, **dict(zip(self.states, state, strict=True)), **self._turned(points, state)}
        rates = self._rates(values, state.shape[1:])
        for each, rows in self.rotations:
            rates[rows] = turning_rate([values[x] for x in each.elements], list(state[rows]), list(rates[rows]))
        return rates

    def state_at(self, points: Points, origin: Points | None = None) -> Floats:
        """Rotations are counted from those of the `origin`, which by default is the points themselves."""
        state = np.reshape([points[symbol] for symbol in self.states], (-1, POINTS))
        for each, rows in self.rotations:
            state[rows] = _turn(*(np.array([at[x] for x in each.elements]) for at in (points, origin or points)))
        return state

    @cached_property
    def extreme(self) -> Points:
        """Points at which the inputs and the parameters are often at the ends of their ranges, whatever the states."""
        rng, points = np.random.default_rng(self.seed), dict(self.usual)
        for symbol in (*self.model.inputs, *self.model.parameters):
            values = self._signals[symbol] if symbol in self._signals else self.draws[symbol.name]
            low, high = np.nanmin(values), np.nanmax(values)
            # The envelope is a little wider than the scenarios, but a signal keeps its sign.
            margin = 0.05 * (high - low)
            low, high = max(low - margin, low / 2 if low >= 0 else -np.inf), high + margin
            points[symbol] = np.choose(rng.integers(3, size=POINTS), [low, high, points[symbol]])
        return points

    @cached_property
    def signals(self) -> dict[str, Spread]:
        """Of each state and input."""
        wraps = {symbol: state.wrap for symbol, state in self.model.states.items()}
        spreads = {symbol.name: self._spread(signal, wraps.get(symbol)) for symbol, signal in self._signals.items()}
        for each, _ in self.rotations:
            q, none = self._train.known_truth.states[:, each.rows].T, np.eye(4)[:, :1]
            pairs = (
                (q[:, self._steps], none),
                (q[:, self._steps + 1], q[:, self._steps]),
                (q[:, self._train.edges[:-1]], none),
            )
            variance, step, first = (float(np.mean(_turn(*pair) ** 2)) for pair in pairs)
            spread = Spread(0.0, max(variance, first, 1e-6), np.pi, step**0.5)
            spreads |= {x.name: spread for x in each.elements}
        return spreads

    @cached_property
    def sensors(self) -> dict[str, Spread]:
        spreads = dict(zip(self.model.sensors, map(self._spread, self._train.known_truth.clean.T), strict=True))
        for name, measures in self.model.assumed.items():
            (values,) = self._values([measures])
            spreads[name] = Spread(float(values.mean()), float(values.var()) or 1.0, float(np.abs(values).max()))
        return spreads

    @cached_property
    def targets(self) -> list[Spread]:
        return [self._spread(column) for column in self._train.targets.T]

    @cached_property
    def parameters(self) -> dict[str, Spread]:
        """Of each uncertain parameter about its nominal value, and of each bias."""
        spreads = {bias_name(name): Spread(0.0, each.bias_std**2) for name, each in self.model.instruments.items()}
        for symbol, parameter in self.model.parameters.items():
            drawn = np.mean((self.draws[symbol.name] - parameter.mean) ** 2)
            spreads[symbol.name] = Spread(0.0, float(drawn) if parameter.bounds else parameter.deviation**2)
        return spreads

    def noise(self, sensor: str) -> float:
        """The variance of a reading's noise and quantisation."""
        if pseudo := self.model.pseudo_sensors.get(sensor):
            return float(np.mean(self._squares(self.model.sensor_noise.get(sensor, pseudo.noise_std))))
        return self._noise_std[sensor] ** 2 + self.model.instruments[sensor].resolution ** 2 / 12

    @cached_property
    def curvatures(self) -> dict[str, float]:
        """Of each sensor that sees a rotation: its mean square second-order change, over that of the squared angle."""
        elements = {x for each, _ in self.rotations for x in each.elements}
        seeing = {
            n: x.expression for n, x in self.model.written.sensors.items() if elements & x.expression.free_symbols
        }
        if not seeing:
            return {}
        angles = _PROBING_ANGLE * np.random.default_rng(self.seed).normal(size=(len(self.states), POINTS))
        below, at, above = (
            self._values(list(seeing.values()), self._turned(self.usual, side * angles)) for side in (-1, 0, 1)
        )
        wraps = [self.model.instrument(name).wrap for name in seeing]
        bends = (errors_of(above.T, at.T, wraps) + errors_of(below.T, at.T, wraps)) / 2
        return dict(zip(seeing, (np.mean(bends**2, axis=0) / (3 * _PROBING_ANGLE**2) ** 2).tolist(), strict=True))

    def negligible(self) -> tuple[tuple[str, float], ...]:
        """The unmeasured inputs that disturb only sensors and are quick beside a scenario, each with its mean."""
        model = self.model
        others = (*model.rates, *model.targets.values(), *model.process_noise.values(), *model.sensor_noise.values())
        names = {u.name for u in model.inputs if u in model.relevant and u not in model.direct_sensors} - names_of(
            *others
        )
        return tuple((u, self.signals[u].mean) for u in sorted(names) if self._memory(u) < self.samples / 10)

    def disturbance(self, sensor: str, name: str) -> float:
        """The variance of the white noise that is as strong, at low frequencies, as that input is in the sensor."""
        if (key := (sensor, name)) not in self._disturbances:
            measures = self.model.written.sensors[sensor].expression
            steady = measures.xreplace({sympy.Symbol(name): sympy.Float(self.signals[name].mean)})
            self._disturbances[key] = float(np.mean(np.diff(self._values([measures, steady]), axis=0) ** 2))
        return self._disturbances[key] * self._memory(name)

    def _memory(self, name: str) -> float:
        """The samples of a Gauss-Markov input that are worth one independent value."""
        return max(4 * self.signals[name].variance / (self.signals[name].step ** 2 + 1e-300) - 1, 1.0)

    def drift(self, state: sympy.Symbol) -> float:
        """The variance that the spec's `process_noise` usually adds in a sample."""
        level = self.model.process_noise.get(state, self.model.states[state].process_noise)
        return float(np.median(self._squares(level))) * self.model.sample_time

    def tracked(self, name: str, smooth: bool) -> TrackedInput:
        spread = self.signals[name]
        decay = 1 - spread.step**2 / (2 * spread.variance)
        slope_decay = float(np.clip(self.smoothness(name), 0, 0.9999)) if smooth else None
        # A slow input is not pulled towards its mean, which would leave an offset for as long as it is held.
        decay = 1.0 if smooth or decay > 0.98 else decay
        return TrackedInput(name=name, mean=spread.mean, decay=decay, slope_decay=slope_decay, switch=self.switch(name))

    def switch(self, name: str) -> Switch | None:
        """Of the switches at one of whose levels an unmeasured input always rests, the one that is there most."""
        signal, found = self._signals[sympy.Symbol(name)], []
        for sensor, (is_high, threshold) in self._two_levels.items() if signal.min() < signal.max() else ():
            for above in (True, False):
                resting = signal[is_high != above]
                # Two rare events may miss each other by chance.
                if resting.min() == resting.max() and len(resting) > 0.5 * np.sum(signal == resting[0]):
                    found.append(
                        (len(resting), Switch(sensor=sensor, threshold=threshold, above=above, rest=resting[0]))
                    )
        is_hidden = sympy.Symbol(name) not in self.model.direct_sensors
        return max(found, key=lambda pair: pair[0])[1] if found and is_hidden else None

    @cached_property
    def _two_levels(self) -> dict[str, tuple[Bools, float]]:
        """For each sensor that is a switch: where it is high, and the middle. It takes some other sensor to correct."""
        model, found = self.model, {}
        for name, clean in zip(model.sensors, self._train.known_truth.clean.T, strict=True):
            low, high = clean.min(), clean.max()
            error = (self.noise(name) + model.instruments[name].bias_std ** 2) ** 0.5
            if (
                high - low > _CLEAR * error
                and not model.delay_samples(name)
                and ((clean == low) | (clean == high)).all()
            ):
                found[name] = clean == high, float(low + high) / 2
        return found if set(model.sensors) - set(found) - set(model.direct_sensors.values()) else {}

    def moves_in_steps(self, name: str) -> bool:
        return self.signals[name].creep < 0.1 * self.signals[name].step

    def smoothness(self, name: str) -> float:
        """The correlation of an input's change with its change one sample before."""
        signal, rows = self._signals[sympy.Symbol(name)], self._steps[self._train.sample_of_row[self._steps] > 0]
        later, earlier = signal[rows + 1] - signal[rows], signal[rows] - signal[rows - 1]
        return float(later @ earlier / (np.linalg.norm(later) * np.linalg.norm(earlier) or 1.0))

    @cached_property
    def resting(self) -> tuple[str, ...]:
        """The inputs that reach zero and move within a scenario. The others are surroundings, which stay at key-off."""
        names, train = [], self._train
        for symbol in self.model.inputs:
            signal = self._signals[symbol]
            between = np.var(np.add.reduceat(signal, train.edges[:-1]) / train.lengths)
            if signal.min() <= 0.05 * np.ptp(signal) >= -signal.max() and between < 0.9 * signal.var():
                names.append(symbol.name)
        return tuple(names)

    @cached_property
    def positive(self) -> dict[str, tuple[float, float]]:
        """Limits for states that come near zero, cannot pass it, and are divided by or under a root or logarithm."""
        model, limits = self.model, {}
        expressions = [*model.rates, *model.targets.values(), *(sensor.measures for sensor in model.sensors.values())]
        singular = [part for e in expressions for part in e.atoms(sympy.Pow, sympy.log) if not _is_monomial(part)]
        for index, symbol in enumerate(self.states):
            least, spread = float(self._signals[symbol].min()), self.signals[symbol.name]
            if model.states[symbol].rotation:
                continue
            if least > 0 and spread.mean**2 < 25 * spread.variance and any(p.args[0].has(symbol) for p in singular):
                at_zero = self._rates({**self.usual, symbol: 0.0}, (POINTS,))[index]
                if not (at_zero < 0).any():
                    limits[symbol.name] = max(least / 10, 1e-6 * spread.mean), np.inf
        return limits

    def freezable(self) -> list[tuple[str, float]]:
        """Costly calls in the rates that vary too little to matter much, each with its mean."""
        model, written, found = self.model, self.model.written, []
        outputs = (*written.sensors.values(), *written.delays.values(), *written.targets.values())
        outputs += (*written.sensor_noise.values(), *written.process_noise.values())
        needed = {spoken(call) for each in outputs for call in each.expression.atoms(*CALLS)}
        tunable = {name for name, table in model.tables.items() if table.tunable}
        tunable |= {symbol.name for symbol, parameter in model.parameters.items() if parameter.tunable}
        rates = [guarded(written.rates[state].expression) for state in self.states]
        exact = self._values(rates)
        for call in calls_in_rates(model):
            if tunable.isdisjoint(map(str, call.free_symbols)) and spoken(call) not in needed:
                mean = float(self._values([call]).mean())
                changes = self._values([rate.xreplace({call: sympy.Float(mean)}) for rate in rates]) - exact
                if (np.abs(changes).max(axis=1) <= _NEGLIGIBLE * np.abs(exact).max(axis=1)).all():
                    found.append((spoken(call), mean))
        return found

    def _turned(self, points: Points, state: Floats) -> Points:
        """The points' quaternions, turned by their rows of `state`."""
        found: dict[sympy.Symbol, Floats] = {}
        for each, rows in self.rotations:
            found |= zip(each.elements, turned([points[x] for x in each.elements], list(state[rows])), strict=True)
        return found

    def _squares(self, level: sympy.Expr | float) -> Floats | float:
        return level**2 if isinstance(level, float | int) else self._values([level])[0] ** 2

    def _values(self, expressions: Sequence[sympy.Expr], changed: Points | None = None) -> Floats:
        exact = {symbol: entry.mean for symbol, entry in self.model.written.exact.items()}
        return Evaluator(expressions, self.model.tables)({**exact, **self.usual, **(changed or {})}, (POINTS,))

    def _spread(self, signal: Floats, wrap: tuple[float, float] | None = None) -> Spread:
        values, starts = signal[self._steps], signal[self._train.edges[:-1]]
        steps = np.abs(errors_of(signal[self._steps + 1, None], values[:, None], [wrap]))
        mean, largest = float(np.nanmean(values)), float(np.nanmax(np.abs(signal)))
        variance = max(float(np.nanvar(values)), float(np.nanmean((starts - mean) ** 2)), (1e-5 * largest) ** 2) or 1.0
        step, creep = float(np.sqrt(np.nanmean(steps**2))), float(np.nanmedian(steps))
        return Spread(mean, variance, largest, step, creep)


def _turn(to: Floats, origin: Floats) -> Floats:
    """The rotation vectors, in world axes, from some quaternions to others. The cases come last."""
    w, *axis = product(list(to), conjugate(list(origin)))
    sine = np.linalg.norm(axis, axis=0) + 1e-300
    return np.asarray(np.array(axis) * np.copysign(2, w) * np.arctan2(sine, np.abs(w)) / sine)


def _is_monomial(part: sympy.Expr) -> bool:
    return bool(part.is_Pow and part.exp.is_Integer and part.exp > 0)
