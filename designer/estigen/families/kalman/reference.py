"""The float64 reference: one step of the filter in dense matrix form, written without the program."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from estigen.arrays import Floats
from estigen.families.kalman.layout import Memory, declare, own_limits, state_size
from estigen.families.kalman.linearised import Linearised, Tangent
from estigen.families.kalman.recording import Recorder, Recursion
from estigen.families.kalman.settings import ABSENT, CEILING, FLOOR, LARGEST, REFUTING, SMOOTHING, Settings, Variable
from estigen.model.schemes import Scalar, Vector
from estigen.search.core import Readings
from estigen.spec.schema import Spec

Terms = NDArray[np.object_]
RESULTS = ("targets", "unsettled", "restarted")
_NO_FRACTION = 1.5 * 2.0**52
"""Adding this rounds a float64 to a whole number."""


class Reference:
    """One step, recorded. `run` gives any of its `signals` for each row, by name:

    | `targets`, `unsettled`, `restarted`, `saturated` | the results |
    | `features` | what a correction is a polynomial in |
    | `target_variances`, `target_slopes` | the filter's own variance of each target, and the rows of C U |
    | `surprises`, `mean_surprises` | each sensor's normalised squared innovation, and its running mean |
    | `innovations`, `innovation_variances`, `innovation_slopes` | for each sensor: y - h, H P H' + R, the row H U |
    | `corrections` | what the sensors add to each variable |
    """

    def __init__(self, spec: Spec, settings: Settings) -> None:
        self.size = state_size(spec, settings)
        self._recorder = Recorder(spec, self.size + 2 * len(spec.sensors))
        step = _Step(spec, settings, self._recorder)
        self._following, self.signals = step.run().flat(), step.signals
        self._recursions: dict[tuple[str, ...], Recursion] = {}

    @property
    def effort(self) -> int:
        return self._recursion(RESULTS).effort

    def run(self, readings: Readings, *names: str, state: Floats | None = None) -> dict[str, Floats]:
        """Advances `state`, (runs, size), if one is given."""
        state = np.zeros((len(readings.edges) - 1, self.size)) if state is None else state
        watched = self._recursion(names).run(readings.values, readings.usable, readings.edges, state)
        ends = np.cumsum([len(self.signals.get(name, ())) for name in names])
        return dict(zip(names, np.split(watched, ends[:-1], axis=1), strict=True))

    def _recursion(self, names: tuple[str, ...]) -> Recursion:
        if names not in self._recursions:
            watched = [value for name in names for value in self.signals.get(name, ())]
            self._recursions[names] = self._recorder.finish(self._following, watched)
        return self._recursions[names]


def _terms(values: Any, *shape: int) -> Terms:
    array = np.array(values, dtype=object)
    return array.reshape(shape) if shape else array


def _scaled(vector: Terms, factor: Scalar) -> Terms:
    return _terms([entry * factor for entry in vector])


@dataclass
class _Belief:
    """The error of the estimate has the covariance `u @ diag(d) @ u.T`. `change` is this step's, so far."""

    u: Terms
    d: Terms
    change: Terms
    surprises: dict[str, Scalar] = field(default_factory=dict)
    leanings: dict[str, Scalar] = field(default_factory=dict)


class _Step:
    def __init__(self, spec: Spec, settings: Settings, recorder: Recorder) -> None:
        self.spec, self.settings, self.select = spec, settings, recorder.select
        arguments = iter(recorder.arguments)
        self.before = declare(spec, settings, lambda *_: next(arguments))
        self.values = {name: next(arguments) for name in spec.sensors}
        self.usable = {name: next(arguments) for name in spec.sensors}
        self.model = Linearised(spec, settings, recorder)
        self.running, self.learning = self.before.running > 0, self.before.running > settings.settling
        self.hopeful = self.before.refuted[0] < 1 if settings.probation else 0
        drivers = {name: settings.drivers[name] for name in self.model.plant.drivers}
        self.driver_variances = _terms(
            [self.select(self.usable[name], driver.variance, driver.lost_variance) for name, driver in drivers.items()]
        )
        self.signals: dict[str, list[Scalar]] = {}

    def run(self) -> Memory:
        settings, before, size = self.settings, self.before, len(self.settings.variables)
        x = _terms([self._kept(before.estimate[i], self._prior(v)[0], i) for i, v in enumerate(settings.variables)])
        now = [self.values[name] for name in before.readings]
        held = [
            value if self.spec.sensors[name].previous else self._kept(before.readings[name], value)
            for name, value in zip(before.readings, now, strict=True)
        ]
        transition = self.model.transition(list(x), held)
        change = _terms([*transition.values, *[0] * (size - settings.moving)])
        predicted = self.model.readings(list(x + change), now)
        if settings.gains is None:
            belief = self._corrected(self._propagated(transition, change), predicted)
        else:
            errors = [self._innovation(name, predicted, row) for row, name in enumerate(self.model.plant.measured)]
            belief = _Belief(_terms([]), _terms([]), change + settings.gains.astype(object) @ _terms(errors))
            belief.surprises = {n: self._smoothed(n, error) for n, error in zip(before.surprises, errors, strict=True)}
        estimate, remainders, healthy = self._moved(x, belief.change)
        for name, surprise in belief.surprises.items() if settings.gains is None else ():
            healthy = healthy * (surprise < settings.measurements[name].limit)
        on_trial = self.hopeful * (before.running < settings.probation)
        for surprise in self.signals.get("surprises", ()):
            healthy = healthy * self.select(on_trial, surprise < REFUTING, 1)
        refuted = [self.select(healthy, flag, 1) for flag in before.refuted]
        self._report(estimate, now, belief, healthy)
        factors = {place: belief.u[place] for place in before.factors}
        readings = dict(zip(before.readings, now, strict=True))
        age = healthy * self._least(before.running + 1, settings.oldest)
        return Memory(
            age, refuted, estimate, remainders, list(belief.d), factors, readings, belief.leanings, belief.surprises
        )

    def _kept(self, value: Scalar, start: Scalar, row: int = 0) -> Scalar:
        return self.select(self.running if row < self.settings.moving else self.learning, value, start)

    def _prior(self, variable: Variable) -> list[Scalar]:
        wide = variable.start, variable.variance
        return [self.select(self.hopeful, *pair) for pair in zip(variable.cold or wide, wide, strict=True)]

    def _least(self, value: Scalar, limit: Scalar) -> Scalar:
        return self.select(value < limit, value, limit)

    def _watch(self, name: str, *values: Scalar) -> None:
        self.signals.setdefault(name, []).extend(values)

    def _propagated(self, transition: Tangent, change: Terms) -> _Belief:
        """P = F P F' + G W G' + Q, by weighted Gram-Schmidt on the rows of the moving variables."""
        variables, m, n = self.settings.variables, self.settings.moving, len(change)
        u = np.eye(n, dtype=object)
        for place, factor in self.before.factors.items():
            u[place] = self._kept(factor, self.settings.prior_factor(*place), place[0])
        d = _terms([self._kept(self.before.variances[i], self._prior(v)[1], i) for i, v in enumerate(variables)])
        u[:m] = _terms(transition.variables, m, n) @ u
        noises = [v.noise + v.relative_noise * (step * step) for v, step in zip(variables[:m], change, strict=False)]
        noisy = [index for index in range(m) if noises[index] != 0]
        drivers = _terms(transition.drivers, m, len(self.driver_variances))
        rows = np.hstack([u[:m, :m], drivers, np.eye(m, dtype=object)[:, noisy]])
        weights = np.concatenate([d[:m], self.driver_variances, _terms(noises)[noisy]])
        u[:m, :m] = np.eye(m, dtype=object)
        for j in reversed(range(m)):
            weighted = weights * rows[j]
            variance = weighted @ rows[j] + FLOOR * variables[j].variance
            u[:j, j] = rows[:j] @ weighted / _terms([variance])
            rows[:j] -= np.outer(u[:j, j], rows[j])
            d[j] = self._least(variance, CEILING * variables[j].variance)
        for j in range(m, n):
            d[j] = self._least(d[j] + variables[j].noise, variables[j].variance)
        return _Belief(u, d, change)

    def _innovation(self, name: str, predicted: Tangent, row: int) -> Scalar:
        scale = self.settings.measurements[name].scale
        error = self.values[name] * (1 / scale) - predicted.values[row]
        if wrap := self.spec.sensors[name].wrap:
            turn = (wrap[1] - wrap[0]) / scale
            error = error - turn * (error / turn + _NO_FRACTION - _NO_FRACTION)
        return self.select(self.usable[name], error, 0)

    def _corrected(self, belief: _Belief, predicted: Tangent) -> _Belief:
        """P = P - P H' H P / (H P H' + R) for one sensor after another, all linearised at the prediction."""
        u, d, surprises, leanings, steady = belief.u, belief.d, {}, {}, 1
        correction = np.zeros(len(d), dtype=object)
        for row, name in enumerate(self.model.plant.measured):
            sensor, h, through = self.settings.measurements[name], _terms(predicted.variables[row]), predicted.drivers
            f = h @ u
            noise = sensor.variance + sum(_terms(through[row]) * _terms(through[row]) * self.driver_variances)
            noise = self.select(self.usable[name], noise + self.settings.underweighting * (f @ (d * f)), ABSENT)
            v = self._excited(f, d, noise)
            variances = np.cumsum(_terms([noise, *(f * v)]))
            sums = np.cumsum(np.hstack([np.zeros((len(d), 1), dtype=object), u * v]), axis=1)
            u = u - sums[:, :-1] * (f / variances[:-1])
            d = d * _terms([1 if a is b else a / b for a, b in pairwise(variances)])
            error = self._innovation(name, predicted, row) - h @ correction
            surprise = error * (error / variances[-1])
            weight = sensor.gate / self.select(surprise < sensor.gate, sensor.gate, surprise)
            correction = correction + _scaled(sums[:, -1], error / variances[-1] * weight)
            surprises[name] = self._smoothed(name, self._least(surprise, sensor.gate))
            if jumps := self.settings.jumps:
                leaning = jumps.memory * self._kept(self.before.leanings[name], 0) + error
                level = leaning * leaning < jumps.threshold / (1 - jumps.memory**2) * variances[-1]
                leanings[name], steady = self.select(level, leaning, 0), steady * level
            self._watch("surprises", surprise)
            self._watch("mean_surprises", surprises[name])
            self._watch("innovation_variances", variances[-1])
            self._watch("innovation_slopes", *f)
            self._watch("innovations", self._innovation(name, predicted, row))
        self._watch("corrections", *correction)
        d = d + _terms([self.select(steady, 0, variable.jump) for variable in self.settings.variables])
        return _Belief(u, d, belief.change + correction, surprises, leanings)

    def _excited(self, f: Terms, d: Terms, noise: Scalar) -> Terms:
        """D f, without the constants that are within their dead zones."""
        v, m = d * f, self.settings.moving
        variance = sum(f[:m] * v[:m], noise)
        for j, variable in enumerate(self.settings.variables):
            if variable.dead_zone:
                v[j] = self.select(f[j] * f[j] < variable.dead_zone * variance, 0, v[j])
        return _terms(v)

    def _smoothed(self, name: str, value: Scalar) -> Scalar:
        mean = self._kept(self.before.surprises[name], 0)
        return mean + self.select(self.usable[name], SMOOTHING, 0) * (value - mean)

    def _moved(self, x: Terms, change: Terms) -> tuple[list[Scalar], dict[int, Scalar], Scalar]:
        """The new estimate, the remainders of its compensated sums, and whether it is still made of numbers."""
        estimate, remainders, free = [], {}, 1
        for index, variable in enumerate(self.settings.variables):
            added = change[index] + self._kept(self.before.remainders.get(index, 0), 0)
            value = x[index] + added
            if variable.compensated:
                remainders[index] = added - (value - x[index])
            if variable.limits:
                low, high = variable.limits
                for inside, own in zip((low < value, value < high), own_limits(self.spec, variable), strict=True):
                    free = free * inside if own else free
                value = self.select(low < value, self._least(value, high), low)
            if variable.wrap:
                (low, high), turn = variable.wrap, variable.wrap[1] - variable.wrap[0]
                value = value + self.select(value < low, turn, self.select(value < high, 0, -turn))
            estimate.append(value)
        total = sum(change)
        self._watch("saturated", 1 - free)
        return estimate, remainders, (total < LARGEST) * (total > -LARGEST)

    def _report(self, estimate: Vector, readings: Vector, belief: _Belief, healthy: Scalar) -> None:
        targets, trusted = self.model.targets(estimate, readings), 1
        for trust, row in zip(self.settings.trust, targets.variables, strict=False):
            slopes = _terms(row) @ belief.u
            variance = slopes @ (belief.d * slopes)
            trusted = trusted * (variance < trust.limit)
            self._watch("target_variances", variance)
            self._watch("target_slopes", *slopes)
        self._watch("targets", *(value * t.scale for value, t in zip(targets.values, self.settings.trust, strict=True)))
        self._watch("unsettled", 1 - trusted)
        self._watch("restarted", 1 - healthy)
        self._watch("features", *estimate, *readings, *belief.surprises.values())
