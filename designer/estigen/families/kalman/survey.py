"""What the training scenarios say about the plant before any filter runs: ranges, and the errors of a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy

from estigen.arrays import Floats
from estigen.data.dataset import Dataset
from estigen.data.recordings import errors_of
from estigen.families.kalman.augmented import CALLS, Function, bias_symbol, guarded, relevant
from estigen.families.kalman.settings import Wander
from estigen.model.integrator import Integrator
from estigen.model.model import model_of
from estigen.model.schemes import Dynamics, Matrix, Scheme, Vector, advance, exponential_weights
from estigen.spec.schema import Spec

_POINTS = 1000
_NEGLIGIBLE = 0.05
"""A call may be frozen if that changes no rate or reading by more than this share of its size."""


@dataclass(frozen=True)
class Spread:
    """`largest` is the largest size. `step` is the root mean square change per sample, and `creep` the median."""

    mean: float
    variance: float
    largest: float = 0.0
    step: float = 0.0
    creep: float = np.inf
    first_mean: float = 0.0
    first_variance: float = 0.0

    @property
    def scale(self) -> float:
        """One, or a power of two where the user's unit would take variances out of the range of float32."""
        exponent = round(np.log2(self.variance) / 2)
        return 2.0**exponent if abs(exponent) > 12 else 1.0


class Survey:
    """Looks at `states`, the model's states that the filter has, in its order."""

    def __init__(self, spec: Spec, data: Dataset, states: tuple[sympy.Symbol, ...]) -> None:
        self.spec, self.data, self.states = spec, data, states
        self._model, self._train = model, train = model_of(spec), data.train
        rng = np.random.default_rng(spec.seed)
        followed = np.flatnonzero(train.sample_of_row[1:] > 0)
        self._steps = np.sort(rng.choice(followed, min(len(followed), 50 * _POINTS), replace=False))
        rows = rng.choice(self._steps, _POINTS)
        self._signals = dict(zip(model.states, train.known_truth.states.T, strict=True))
        self._signals |= dict(zip(model.inputs, train.known_truth.inputs.T, strict=True))
        drawn = train.run_of_row[rows]
        self._point = {symbol: signal[rows] for symbol, signal in self._signals.items()}
        self._point |= {symbol: train.known_truth.parameters[symbol.name][drawn] for symbol in model.parameters}
        self._nominal = {**self._point, **{p: spec.parameters[p.name].mean for p in model.parameters}}
        rates = dict(zip(model.states, model.rates, strict=True))
        self._rates = Function((guarded(rates[state]) for state in states), model.tables)
        self._errors: dict[Scheme, Floats] = {}

    @cached_property
    def signals(self) -> dict[str, Spread]:
        """Of each state and input."""
        wraps = {symbol: state.wrap for symbol, state in self._model.states.items()}
        return {symbol.name: self._spread(signal, wraps.get(symbol)) for symbol, signal in self._signals.items()}

    @cached_property
    def sensors(self) -> dict[str, Spread]:
        return dict(zip(self.spec.sensors, map(self._spread, self._train.known_truth.clean.T), strict=True))

    @cached_property
    def targets(self) -> list[Spread]:
        return [self._spread(column) for column in self._train.targets.T]

    @cached_property
    def constants(self) -> dict[str, Spread]:
        """Of each uncertain parameter about its nominal value, and of each bias."""
        spreads = {bias_symbol(name).name: Spread(0.0, s.bias_std**2) for name, s in self.spec.sensors.items()}
        for name, parameter in self.spec.parameters.items():
            drawn = np.mean((self._train.known_truth.parameters[name] - parameter.mean) ** 2)
            spreads[name] = Spread(0.0, float(drawn) if parameter.bounds else parameter.deviation**2)
        return spreads

    def noise(self, sensor: str) -> float:
        """The variance of a reading's noise and quantisation."""
        return self.data.noise_std[sensor] ** 2 + self.spec.sensors[sensor].resolution ** 2 / 12

    def wander(self, name: str, smooth: bool) -> Wander:
        spread = self.signals[name]
        decay = 1 - spread.step**2 / (2 * spread.variance)
        slope_decay = float(np.clip(self.smoothness(name), 0, 0.9999)) if smooth else None
        # A slow input is not pulled towards its mean, which would leave an offset for as long as it is held.
        return Wander(
            name=name, mean=spread.mean, decay=1.0 if smooth or decay > 0.98 else decay, slope_decay=slope_decay
        )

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
        for symbol in self._model.inputs:
            signal = self._signals[symbol]
            between = np.var(np.add.reduceat(signal, train.edges[:-1]) / train.lengths)
            if signal.min() <= 0.05 * np.ptp(signal) >= -signal.max() and between < 0.9 * signal.var():
                names.append(symbol.name)
        return tuple(names)

    @cached_property
    def positive(self) -> dict[str, tuple[float, float]]:
        """Limits for states that come near zero, cannot pass it, and are divided by or under a root or logarithm."""
        model, limits = self._model, {}
        expressions = [*model.rates, *model.targets.values(), *(sensor.measures for sensor in model.sensors.values())]
        singular = [part for e in expressions for part in e.atoms(sympy.Pow, sympy.log) if not _is_monomial(part)]
        for index, symbol in enumerate(self.states):
            least, spread = float(self._signals[symbol].min()), self.signals[symbol.name]
            if least > 0 and spread.mean**2 < 25 * spread.variance and any(p.args[0].has(symbol) for p in singular):
                at_zero = self._rates.tape({**self._point, symbol: 0.0}, (_POINTS,))[index]
                if not (at_zero < 0).any():
                    limits[symbol.name] = max(least / 10, 1e-6 * spread.mean), np.inf
        return limits

    def exponential(self, substeps: int) -> Scheme:
        """With the weights for the median Jacobian. Those that hardly matter are dropped."""
        slopes: Floats = np.median(
            np.array(self._slopes(self._nominal, [self._point[x] for x in self.states])), axis=-1
        )
        weights = exponential_weights(np.nan_to_num(slopes), self.spec.sample_time / substeps)
        sizes = np.sqrt(np.mean(self._rates.tape(self._point, (_POINTS,)) ** 2, axis=1))
        shares = np.abs(weights) * sizes
        weights[shares < 1e-3 * shares.max(axis=1, keepdims=True)] = 0
        weights[np.abs(weights - 1) < 1e-3] = 1
        return Scheme("exponential", substeps, tuple(map(tuple, weights.tolist())))

    def scheme_error(self, scheme: Scheme) -> Floats:
        """The mean square error that the scheme makes in each state in one sample."""
        if scheme not in self._errors:
            state = [self._point[symbol] for symbol in self.states]
            dynamics = Dynamics(
                lambda x: list(self._at(self._rates, self._point, x)), lambda x: self._slopes(self._point, x)
            )
            moved = np.add(state, advance(scheme, dynamics, state, self.spec.sample_time).changes)
            bounds = [self._model.states[symbol].bounds or (-np.inf, np.inf) for symbol in self.states]
            errors = np.clip(moved.T, *np.transpose(bounds)).T - self._exact
            self._errors[scheme] = _usual_square(errors)
        return self._errors[scheme]

    @cached_property
    def mismatch(self) -> Floats:
        """The mean square error that nominal parameters make in each state in one sample."""
        return _usual_square(self._integrated(self._nominal) - self._exact)

    def freezable(self) -> list[tuple[str, float]]:
        """Costly calls in the rates that vary too little to matter much, each with its mean."""
        model, found = self._model, []
        outputs = [*model.targets.values(), *(part for s in model.sensors.values() for part in (s.measures, s.delay))]
        tunable = {name for name, entry in (self.spec.parameters | self.spec.tables).items() if entry.tunable}
        rates = [rate for state, rate in zip(model.states, model.rates, strict=True) if state in relevant(self.spec)]
        exact = self._values(rates)
        for call in sorted({call for rate in rates for call in rate.atoms(*CALLS)}, key=str):
            if tunable.isdisjoint(map(str, call.free_symbols)) and not any(output.has(call) for output in outputs):
                mean = float(self._values([call]).mean())
                changes = self._values([rate.xreplace({call: sympy.Float(mean)}) for rate in rates]) - exact
                if (np.abs(changes).max(axis=1) <= _NEGLIGIBLE * np.abs(exact).max(axis=1)).all():
                    found.append((str(call), mean))
        return found

    def _values(self, expressions: list[sympy.Expr]) -> Floats:
        return Function(expressions, self._model.tables).tape(self._point, (_POINTS,))

    @cached_property
    def _exact(self) -> Floats:
        return self._integrated(self._point)

    def _integrated(self, point: Mapping[sympy.Symbol, Floats | float]) -> Floats:
        model, seconds = self._model, np.full(_POINTS, self.spec.sample_time)
        given = np.array([seconds * 0, *(seconds * 0 + point[symbol] for symbol in (*model.inputs, *model.parameters))])
        start = np.array([point[symbol] for symbol in model.states]).reshape(-1, _POINTS)
        moved = Integrator(model, self.spec.sample_time, _POINTS).advance(start, given, seconds)
        return moved[[list(model.states).index(symbol) for symbol in self.states]]

    def _at(self, function: Function, point: Mapping[sympy.Symbol, Floats | float], state: Vector) -> Floats:
        return function.tape({**point, **dict(zip(self.states, state, strict=True))}, (_POINTS,))

    def _slopes(self, point: Mapping[sympy.Symbol, Floats | float], state: Vector) -> Matrix:
        columns = [self._at(self._rates.along(symbol), point, state) for symbol in self.states]
        return [list(row) for row in zip(*columns, strict=True)]

    def _spread(self, signal: Floats, wrap: tuple[float, float] | None = None) -> Spread:
        values, starts = signal[self._steps], signal[self._train.edges[:-1]]
        steps = np.abs(errors_of(signal[self._steps + 1, None], values[:, None], [wrap]))
        mean, largest = float(np.nanmean(values)), float(np.nanmax(np.abs(signal)))
        variance = max(float(np.nanvar(values)), float(np.nanmean((starts - mean) ** 2)), (1e-5 * largest) ** 2) or 1.0
        step, creep = float(np.sqrt(np.nanmean(steps**2))), float(np.nanmedian(steps))
        return Spread(mean, variance, largest, step, creep, float(np.mean(starts)), float(np.var(starts)))


def _usual_square(errors: Floats) -> Floats:
    """The mean square of each row, with its few worst capped: one runaway must not set the scale for all."""
    squares = np.minimum(np.nan_to_num(errors, nan=np.inf) ** 2, 1e200)
    return np.array(np.minimum(squares, np.quantile(squares, 0.99, axis=1, keepdims=True)).mean(axis=1))


def _is_monomial(part: sympy.Expr) -> bool:
    return bool(part.is_Pow and part.exp.is_Integer and part.exp > 0)
