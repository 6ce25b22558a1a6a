"""The filter as stages of a program: Thornton's time update and Bierman's measurement update of P = U D U'.

Every entry of D is a sum or a ratio of positive numbers, so no rounding can make the covariance indefinite. The
constants come last, which leaves their rows of U out of the time update.
"""

from collections.abc import Sequence

import numpy as np
import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.functions import Clamp, Fails, Select
from estigen.families.kalman.layout import Memory, declare, own_limits, persisting
from estigen.families.kalman.linearised import Linearised, Tangent
from estigen.families.kalman.restoring import lower_restore
from estigen.families.kalman.settings import ABSENT, CEILING, FLOOR, LARGEST, REFUTING, SMOOTHING, Jumps, Settings
from estigen.families.kalman.symbolic import Symbolic
from estigen.model.schemes import Scalar, Vector, dot, is_zero
from estigen.search.core import CoreValues
from estigen.spec.schema import Spec


def lower_filter(
    builder: Builder, spec: Spec, settings: Settings, values: Sequence[sympy.Expr], usable: Sequence[sympy.Basic]
) -> CoreValues:
    algebra, persist = Symbolic(spec, builder), bool(persisting(spec))
    before = declare(
        spec, settings, lambda name, text, unit="": builder.state(name, unit=unit, description=text, persist=persist)
    )
    step = _Step(builder, algebra, spec, settings, before)
    result = step.lower(dict(zip(spec.sensors, values, strict=True)), dict(zip(spec.sensors, usable, strict=True)))
    if persist:
        lower_restore(builder, algebra, spec, settings, before)
    return result


class _Step:
    """`u`, `d` and `correction` are the factors and the correction of the estimate, as far as the step has come."""

    def __init__(self, builder: Builder, algebra: Symbolic, spec: Spec, settings: Settings, before: Memory) -> None:
        self.b, self.spec, self.settings, self.before = builder, spec, settings, before
        self.let, self.select, self.model = algebra.let, algebra.select, Linearised(spec, settings, algebra)
        self.names = [variable.name for variable in settings.variables]
        builder.section("Start from the prior after a reset or a divergence")
        self.running = builder.let("is_running", before.running > 0)
        self.learning = builder.let("is_learning", before.running > settings.settling)
        self.hopeful = builder.let("may_be_cold", before.refuted[0] < 1) if before.refuted else sympy.false
        self.x = [
            self._kept(x, self._first(i, 0, settings.variables[i].start), i) for i, x in enumerate(before.estimate)
        ]
        self.priors = [
            self._tuning(f"prior variance {v.name}", v.variance, v.scale, f"The variance of {v.name} at a start")
            for v in settings.variables[: len(before.variances)]
        ]
        self.d = [self._kept(d, self._first(i, 1, self.priors[i]), i) for i, d in enumerate(before.variances)]
        self.u: list[list[Scalar]] = np.eye(len(self.d), dtype=int).tolist()
        for (row, column), factor in before.factors.items():
            self.u[row][column] = self._kept(factor, settings.prior_factor(row, column), row)
        self.correction: list[Scalar] = [0] * len(self.x)
        self.leanings: dict[str, Scalar] = {}
        self.levels: list[sympy.Basic] = []
        self.expected: list[sympy.Basic] = []
        self.free: list[sympy.Basic] = []

    def lower(self, values: dict[str, sympy.Expr], usable: dict[str, sympy.Basic]) -> CoreValues:
        b, settings, before = self.b, self.settings, self.before
        now = {name: values[name] for name in before.readings}
        held = [v if self.spec.sensors[n].previous else self._kept(before.readings[n], v) for n, v in now.items()]
        noises = [
            self.let(
                f"{name} variance", Select(usable[name], self._sensor_noise(name), settings.drivers[name].lost_variance)
            )
            for name in (now if self.d else ())
        ]
        b.section(f"Predict over one sample, with {settings.scheme}")
        transition = self.model.transition(self.x, held)
        changes = [*transition.values, *[0] * len(settings.coupling)]
        prior = [self.let(f"{n} prior", x + change) for n, x, change in zip(self.names, self.x, changes, strict=True)]
        if self.d:
            self._propagate(transition, noises)
        b.section("Predict the readings")
        predicted, surprises = self.model.readings(prior, list(now.values())), {}
        for row, name in enumerate(self.model.plant.measured):
            b.section(f"Correct with {name}")
            error = self._innovation(name, values[name], predicted.values[row])
            if settings.gains is None:
                noise = self.let(
                    f"{name} noise", self._sensor_noise(name) + self._spread(predicted.drivers[row], noises)
                )
                surprises[name] = self._update(name, error, predicted.variables[row], noise, usable[name])
            else:
                self._correct(settings.gains[:, row].tolist(), self.let("error", Select(usable[name], error, 0)))
                surprises[name] = self._smoothed(name, error, usable[name])
        for j, variable in enumerate(settings.variables):
            if variable.jump and self.levels:
                jump = self._tuning(
                    f"jump variance {variable.name}",
                    variable.jump,
                    variable.scale,
                    f"What a jump adds to the variance of {variable.name}",
                )
                self.d[j] = self.let(f"D {variable.name} opened", self.d[j] + Select(sympy.And(*self.levels), 0, jump))
        return self._finish(changes, now, surprises)

    def _kept(self, value: sympy.Symbol, start: Scalar, row: int = 0) -> Scalar:
        condition = self.running if row < self.settings.moving else self.learning
        return self.let(f"{value.name} now", Select(condition, value, start))

    def _first(self, row: int, moment: int, wide: Scalar) -> Scalar:
        cold = self.settings.variables[row].cold
        return Select(self.hopeful, cold[moment], wide) if cold and self.before.refuted else wide

    def _tuning(self, name: str, number: float, scale: float, description: str) -> Scalar:
        """A noise term, named so that it can be calibrated. Zero stays a number, which costs nothing."""
        description += f", counted in units of {scale**2:.4g}" if scale != 1 else ""
        return self.b.constant(name, number, description=description) if number else 0

    def _sensor_noise(self, name: str) -> Scalar:
        sensor = self.settings.drivers.get(name) or self.settings.measurements[name]
        return self._tuning(
            f"noise variance {name}", sensor.variance, sensor.scale, f"The variance of the noise on {name}"
        )

    def _least(self, name: str, value: Scalar, limit: Scalar) -> Scalar:
        value = self.let(f"{name} free", value)
        return self.let(name, Select(sympy.Lt(value, limit, evaluate=False), value, limit))

    def _weighted(self, row: Vector, weights: Vector) -> list[Scalar]:
        return [self.let("weighted", dot([entry], [weight])) for entry, weight in zip(row, weights, strict=True)]

    def _spread(self, row: Vector, weights: Vector) -> Scalar:
        return dot(self._weighted(row, weights), row)

    def _times_u(self, name: str, row: Vector) -> list[Scalar]:
        return [self.let(name, dot(row, column)) for column in zip(*self.u, strict=True)]

    def _propagate(self, transition: Tangent, driver_noises: Vector) -> None:
        self.b.section("Propagate the covariance U D U'")
        variables, moving = self.settings.variables, self.settings.moving
        noises = [
            self._tuning(f"process variance {v.name}", v.noise, v.scale, f"The variance that a step adds to {v.name}")
            for v in variables
        ]
        for j, change in enumerate(transition.values):
            noises[j] = self.let("process variance", noises[j] + dot([variables[j].relative_noise], [change**2]))
        noisy = [index for index in range(moving) if not is_zero(noises[index])]
        products = [self._times_u("FU", row) for row in transition.variables]
        rows = [
            [*products[i][:moving], *transition.drivers[i], *(int(i == index) for index in noisy)]
            for i in range(moving)
        ]
        weights = [*self.d[:moving], *driver_noises, *(noises[index] for index in noisy)]
        for j in reversed(range(moving)):
            name, prior, weighted = self.names[j], variables[j].variance, self._weighted(rows[j], weights)
            variance = self.let(f"{name} variance", dot(weighted, rows[j]) + FLOOR * prior)
            self.d[j] = self._least(f"D {name} prior", variance, CEILING * prior)
            self.u[j][moving:] = products[j][moving:]
            for i in range(j):
                share = self.u[i][j] = self.let(f"U {self.names[i]} {name} prior", dot(rows[i], weighted) / variance)
                rows[i] = [self.let("rest", a - dot([share], [b])) for a, b in zip(rows[i], rows[j], strict=True)]
        for j, variable in enumerate(variables[moving:], moving):
            self.d[j] = self._least(f"D {variable.name} prior", self.d[j] + noises[j], self.priors[j])

    def _innovation(self, name: str, value: sympy.Expr, predicted: Scalar) -> Scalar:
        scale = self.settings.measurements[name].scale
        error = self.let(f"{name} error", value * (1 / scale) - predicted)
        if wrap := self.spec.sensors[name].wrap:
            turn = (wrap[1] - wrap[0]) / scale
            turns = self.let(f"{name} turns", sympy.floor(self.let("half up", error / turn + 0.5)))
            return self.let(f"{name} short way", error - turn * turns)
        return error

    def _update(self, name: str, error: Scalar, slopes: Vector, noise: Scalar, usable: sympy.Basic) -> Scalar:
        """Returns the new running mean of the normalised squared innovation."""
        let, u, sensor = self.let, self.u, self.settings.measurements[name]
        f = self._times_u("HU", slopes)
        v = self._weighted(f, self.d)
        shares = self._weighted(f, v)
        if self.settings.underweighting:
            noise = noise + self.settings.underweighting * let("HPH", sum(shares))
        variance = of_states = let(f"{name} variance", Select(usable, noise, ABSENT))
        gain: list[Scalar] = [0] * len(f)
        for j in (j for j in range(len(f)) if not is_zero(f[j])):
            if j < self.settings.moving:
                of_states = let(f"{name} variance", variance + shares[j])
            elif zone := self.settings.variables[j].dead_zone:
                v[j] = let("excited", Select(sympy.Lt(f[j] ** 2, zone * of_states, evaluate=False), 0, v[j]))
                shares[j] = let("share", f[j] * v[j])
            smaller, variance = variance, let(f"{name} variance", variance + shares[j])
            self.d[j] = let(f"D {self.names[j]}", self.d[j] * let("ratio", smaller / variance))
            pull = let("pull", f[j] / smaller)
            for i in range(j + 1):
                entry = u[i][j]
                u[i][j] = let(f"U {self.names[i]} {self.names[j]}", entry - dot([gain[i]], [pull]))
                gain[i] = let(f"gain {self.names[i]}", gain[i] + dot([entry], [v[j]]))
        error = let(f"{name} innovation", Select(usable, error, 0) - dot(slopes, self.correction))
        if self.settings.jumps:
            self._watch_for_jump(name, error, variance, self.settings.jumps)
        step = let(f"{name} step", error / variance)
        surprise = let(f"{name} surprise now", error * step)
        self.expected.append(sympy.Lt(surprise, REFUTING, evaluate=False))
        ordinary = let(f"{name} ordinary", sympy.Lt(surprise, sensor.gate, evaluate=False))
        weight = let(f"{name} weight", sensor.gate / Select(ordinary, sensor.gate, surprise))
        self._correct(gain, let(f"{name} weighted step", step * weight))
        return self._smoothed(name, Select(ordinary, surprise, sensor.gate), usable)

    def _watch_for_jump(self, name: str, error: Scalar, variance: Scalar, jumps: Jumps) -> None:
        leaning = self.let(f"{name} leaning", jumps.memory * self._kept(self.before.leanings[name], 0) + error)
        level = self.let(f"{name} level", leaning**2 < jumps.threshold / (1 - jumps.memory**2) * variance)
        self.leanings[name] = Select(level, leaning, 0)
        self.levels.append(level)

    def _smoothed(self, name: str, value: Scalar, usable: sympy.Basic) -> Scalar:
        mean = self._kept(self.before.surprises[name], 0)
        return self.let(f"{name} mean", mean + Select(usable, SMOOTHING, 0) * self.let(f"{name} rise", value - mean))

    def _correct(self, gain: Vector, step: Scalar) -> None:
        parts = zip(self.names, self.correction, gain, strict=True)
        self.correction = [self.let(f"{name} correction", total + dot([k], [step])) for name, total, k in parts]

    def _finish(self, changes: Vector, readings: dict[str, Scalar], surprises: dict[str, Scalar]) -> CoreValues:
        b, settings = self.b, self.settings
        b.section("Move the estimate, and start again if the filter has diverged")
        changes = [self.let("whole change", a + c) for a, c in zip(changes, self.correction, strict=True)]
        remainders: dict[int, Scalar] = {}
        estimate = [self._moved(index, change, remainders) for index, change in enumerate(changes)]
        calm = [mean < settings.measurements[name].limit for name, mean in surprises.items() if self.d]
        if self.before.refuted:
            on_trial = b.let("on_trial", self.hopeful & (self.before.running < settings.probation))
            calm.append(b.let("unrefuted", Fails(on_trial) | sympy.And(*self.expected)))
        healthy = b.let("healthy", sympy.And(abs(b.let("total change", sum(changes))) < LARGEST, *calm))
        factors = {(row, column): self.u[row][column] for row, column in self.before.factors}
        age = self._least("age", self.before.running + 1, settings.oldest) if settings.oldest > 1 else 1
        refuted = [Select(healthy, flag, 1) for flag in self.before.refuted]
        after = Memory(
            Select(healthy, age, 0), refuted, estimate, remainders, self.d, factors, readings, self.leanings, surprises
        )
        for state, value in zip(self.before.flat(), after.flat(), strict=True):
            b.update(state, value)
        b.section("The targets, and whether the filter is sure enough of them")
        targets = self.model.targets(estimate, list(readings.values()))
        sure = [
            b.let("target variance", self._spread(self._times_u("CU", row), self.d)) < trust.limit
            for row, trust in zip(targets.variables, settings.trust, strict=False)
        ]
        results = [value * trust.scale for value, trust in zip(targets.values, settings.trust, strict=True)]
        if polynomial := settings.correction:
            offsets = zip([*estimate, *readings.values(), *surprises.values()], polynomial.centre.tolist(), strict=True)
            added = b.polynomial("correction", [x - c for x, c in offsets], polynomial.powers, polynomial.coefficients)
            results = [value + part for value, part in zip(results, b.elements(added), strict=True)]
        unsettled = Fails(sympy.And(*sure)) if sure else sympy.false
        saturated = Fails(sympy.And(*self.free)) if self.free else sympy.false
        return CoreValues([b.let("estimate", value) for value in results], unsettled, Fails(healthy), saturated)

    def _moved(self, index: int, change: Scalar, remainders: dict[int, Scalar]) -> Scalar:
        let, variable, x = self.let, self.settings.variables[index], self.x[index]
        if variable.compensated:
            change = let("carried", change + self._kept(self.before.remainders[index], 0))
        value = let(f"{variable.name} new", x + change)
        if variable.compensated:
            remainders[index] = let("remainder", change - let("taken", value - x))
        if variable.limits:
            sides = (
                sympy.Lt(variable.limits[0], value, evaluate=False),
                sympy.Lt(value, variable.limits[1], evaluate=False),
            )
            self.free += [side for side, own in zip(sides, own_limits(self.spec, variable), strict=True) if own]
            value = let(f"{variable.name} limited", Clamp(value, *variable.limits))
        if variable.wrap:
            low, high = variable.wrap
            turn = Select(value < low, high - low, Select(value < high, 0, low - high))
            value = let(f"{variable.name} wrapped", value + turn)
        return value
