"""One step of the filter, as functions of a program. It is written once, for the generated code and for tuning."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar, Term, Terms, all_of, clamp, fails, floor, is_zero, least, limit, select, terms
from estigen.families.kalman.covariance import Covariance, upper_places
from estigen.families.kalman.linearised import Linearised, Tangent
from estigen.families.kalman.memory import FilterState, elements, update
from estigen.families.kalman.roles import own_limits
from estigen.families.kalman.settings import ABSENT, CEILING, FLOOR, LARGEST, REFUTING, FilterSettings
from estigen.families.kalman.tuned import Tuned
from estigen.model.model import Model
from estigen.search.core import CoreValues


class FilterStep:
    """`values` and `usable` are by sensor. `signals` has what the designer may watch, by name:

    | `targets`, `restarted` | the results |
    | `features` | what a correction is a polynomial in |
    | `target_variances`, `target_rows` | the filter's own variance of each target, and the rows of C U |
    | `nis`, `mean_nis` | each sensor's normalised innovation squared, and its running mean |
    | `innovations`, `innovation_variances`, `innovation_rows` | for each sensor: y - h, H P H' + R, the row H U |
    | `corrections` | what the sensors add to each variable |
    """

    def __init__(
        self, b: Builder, model: Model, settings: FilterSettings, values: Sequence[Scalar], usable: Sequence[Scalar]
    ) -> None:
        self.b, self.model, self.settings, self.tuned = b, model, settings, Tuned(b, settings)
        self.values, self.usable = (dict(zip(model.value_columns, each, strict=True)) for each in (values, usable))
        for name, sensor in model.pseudo_sensors.items():
            self.values[name], self.usable[name] = sensor.reads, True
        self.plant = Linearised(b, model, settings, self.tuned, values[-1] if model.step_range else None)
        self.state = FilterState.declared(b, self.plant)
        self.names, self.now = settings.names, [self.values[name] for name in settings.measured_inputs]
        self.signals: dict[str, list[Scalar]] = defaultdict(list)
        self.correction = terms([0.0] * len(self.names))
        self.squares: dict[str, Scalar] = {}
        self.healthy: list[Scalar] = []
        self.sure: list[Scalar] = []
        self.steady: list[Scalar] = []
        self.priors: dict[Term, float] = {}
        """What further arrays of the state hold at a start."""

    def lower(self) -> CoreValues:
        b, has_covariance = self.b, self.settings.gains is None
        with b.function("start", "Start from the prior after a reset or a divergence."):
            held = self._start()
        with b.function("predict", f"Move the estimate on by one sample, with {self.settings.scheme}."):
            self.plant.acting = self._acting()
            transition = self.plant.transition(self.x, held)
            changes = self._changes(transition)
        if has_covariance:
            with b.function("propagate_covariance", "P = F P F' + G W G' + Q, where W is the noise of the inputs."):
                self._propagate(transition, changes, held)
        with b.function("predict_readings", "Evaluate the sensors' model at the predicted estimate."):
            prediction = self.plant.attitudes.fold(self.x + changes)
            predicted = self.plant.readings(prediction, self.now)
            if has_covariance and (levels := self.model.written.sensor_noise):
                self.squares = self.plant.squares(levels, lambda: self.plant.operating(prediction, self.now))
                self.input_noises = self._input_noises(self.squares)
            if has_covariance:
                self.angle_variance = b.let("angle variance", sum(self.p.d[self.plant.attitudes.variables]))
        for row, name in enumerate(self.settings.measurements):
            gain = "K = P H' / S with S = H P H' + R, and P -= K S K'" if has_covariance else "The gain K is fixed"
            with b.function(f"update {name}", f"Add K (reading - prediction) of {name} to the correction. {gain}."):
                (self._update if has_covariance else self._correct_with_fixed_gain)(row, name, predicted)
        with b.function("correct", "Add the change and the correction to the estimate, and watch for divergence."):
            restarted, saturated = self._finish(changes)
        with b.function("read_targets", "The targets at the new estimate, and whether the filter is sure of them."):
            targets, unsettled = self._targets()
        self.signals["targets"], self.signals["restarted"] = targets, [restarted]
        return CoreValues(targets, unsettled, restarted, saturated)

    def prior_mean(self, index: int) -> Scalar:
        return self.tuned.of(index, "start", "initial", "The estimate of {} at a start", power=1)

    def prior_variance(self, index: int) -> Scalar:
        return self.tuned.of(index, "variance", "prior_variance", "The entry of D for {} at a start")

    def prior_factor(self, row: int, column: int) -> Scalar:
        name = f"prior_factor {self.names[row]} {self.names[column]}"
        moving = self.settings.moving
        return (
            self.tuned(name, ("coupling", row - moving, column - moving), "An entry of U at a start")
            if row >= moving
            else 0
        )

    def limits(self, index: int) -> list[Scalar]:
        variable = self.settings.variables[index]
        return [
            self.tuned(
                f"{word} {variable.name}",
                ("variables", index, "limits", side),
                f"The {word} estimate of {variable.name}",
                variable.scale,
            )
            for side, word in enumerate(("lowest", "highest"))
        ]

    def _start(self) -> list[Scalar]:
        """Returns the measured inputs that acted since the last step."""
        b, state, settings, size = self.b, self.state, self.settings, len(self.names)
        moving, covariant = settings.moving, range(size if state.d is not None else 0)
        starting = b.let("starting", state.age < 1)
        delay = self.tuned("parameter_delay", ("parameter_delay",), "Samples until parameters are learnt", kind="int")
        waiting = starting if is_zero(delay) else b.let("waiting", state.age <= delay)
        self.may_be_cold = False if state.not_cold is None else b.let("may_be_cold", state.not_cold < 1)
        # Each entry is an array of the state, an element of it, its prior, and the row that it belongs to.
        entries: list[tuple[Any, int, Scalar, int]]
        entries = [(state.x, i, self._first(i, 0, self.prior_mean(i)), i) for i in range(size)]
        entries += [(state.d, i, self._first(i, 1, self.prior_variance(i)), i) for i in covariant]
        entries += [(state.u, k, self.prior_factor(i, j), i) for k, (i, j) in enumerate(upper_places(len(covariant)))]
        for array in (state.remainders, state.sums, state.means):
            entries += [(array, k, 0.0, 0) for k in range(len(elements(b, array)))]
        entries += [(array, k, prior, 0) for array, prior in self.priors.items() for k in range(array.size or 1)]
        late = {name for name in settings.measured_inputs if self.model.instruments[name].previous}
        entries += [
            (state.readings, k, self.values[n], 0) for k, n in enumerate(settings.measured_inputs) if n not in late
        ]
        kept: dict[Any, list[Scalar]] = {array: b.elements(array) for array, *_ in entries if array is not None}
        for condition in dict.fromkeys([starting, waiting]):
            group = [entry for entry in entries if condition == (starting if entry[3] < moving else waiting)]
            priors, saved = [prior for _, _, prior, _ in group], [kept[array][k] for array, k, *_ in group]
            for (array, k, *_), value in zip(group, b.branch(condition, priors.copy, saved.copy), strict=True):
                kept[array][k] = b.store(array, k, value)
        self.kept = kept
        self.x, self.remainders, self.sums, self.means = (
            terms(kept.get(array, [])) for array in (state.x, state.remainders, state.sums, state.means)
        )
        self.x[self.plant.attitudes.variables] = 0.0
        self.plant.attitudes.resume(state.attitudes)
        if state.d is not None:
            u = np.eye(size, dtype=object)
            for place, value in zip(upper_places(size), kept.get(state.u, []), strict=True):
                u[place] = value
            self.p = Covariance(b, self.names, u, terms(kept[state.d]), state.u, state.d)
        return [
            self.values[n] if n in late else kept[state.readings][k] for k, n in enumerate(settings.measured_inputs)
        ]

    def _first(self, index: int, moment: int, wide: Scalar) -> Scalar:
        variable = self.settings.variables[index]
        if not (variable.cold and self.settings.cold_start):
            return wide
        name = f"{('cold', 'cold_variance')[moment]} {variable.name}"
        cold = self.tuned(name, ("variables", index, "cold", moment), "At a cold start", variable.scale ** (1 + moment))
        return select(self.may_be_cold, cold, wide)

    def _acting(self) -> dict[str, Scalar]:
        acting = {}
        for place, each in enumerate(self.settings.structure.tracked):
            if switch := each.switch:
                where, reading = ("structure", "tracked", place, "switch", "threshold"), self.values[switch.sensor]
                threshold = self.tuned(f"threshold {each.name}", where, f"Between the levels of {switch.sensor}")
                rests = all_of(
                    [self.usable[switch.sensor], reading < threshold if switch.above else threshold < reading]
                )
                acting[each.name] = self.b.let(f"{each.name} acts", fails(rests))
        return acting

    def _changes(self, transition: Tangent) -> Terms:
        """Of every variable. One with limits stops at them."""
        changes = [*transition.values, *[0.0] * len(self.settings.coupling)]
        self.b.section("What the step adds, within each variable's limits")
        for index, variable in enumerate(self.settings.variables):
            if variable.limits and not is_zero(changes[index]):
                changes[index] = limit(changes[index], *(end - self.x[index] for end in self.limits(index)))
        return self.b.array("change", changes, self.plant.axis)

    def _input_noises(self, squares: Mapping[str, Scalar]) -> Terms:
        noises = []
        for name, entry in self.settings.measured_inputs.items():
            usual, lost = (
                self.tuned(
                    f"{prefix} {name}",
                    ("measured_inputs", name, field),
                    about.format(name),
                    entry.scale**2,
                )
                for prefix, field, about in (
                    ("noise_variance", "variance", "The variance of the noise on {}"),
                    ("lost_variance", "lost_variance", "The variance of {} while it is lost and held"),
                )
            )
            usual += self._varying_noise("measured_inputs", name, squares)
            noises.append(self.b.let(f"noise {name}", select(self.usable[name], usual, lost)))
        return terms(noises)

    def _varying_noise(self, role: str, name: str, squares: Mapping[str, Scalar]) -> Scalar:
        if name not in squares:
            return 0.0
        about = f"The variance of {name} over the square of its noise_std"
        return self.tuned(f"noise_gain {name}", (role, name, "noise_gain"), about) * squares[name]

    def _propagate(self, transition: Tangent, changes: Terms, held: Sequence[Scalar]) -> None:
        b, tuned, moving, size = self.b, self.tuned, self.settings.moving, len(self.names)
        written, before = self.model.written, partial(self.plant.operating, self.x, held)
        of_inputs = {name: x for name, x in written.sensor_noise.items() if name in self.settings.measured_inputs}
        self.input_noises = self._input_noises(self.plant.squares(of_inputs, before))
        noises = [tuned.of(i, "noise", "process_variance", "The variance that a step adds to {}") for i in range(size)]
        drifts = self.plant.squares({n: x for n, x in written.process_noise.items() if n in self.names}, before)
        for i, variable in enumerate(self.settings.variables[:moving]):
            noises[i] += drifts.get(variable.name, 0.0) * (self.model.sample_time / variable.scale**2)
            noises[i] *= self.plant.pace
            if variable.name in self.plant.acting:
                noises[i] = select(self.plant.acting[variable.name], noises[i], 0.0)
            share = tuned.of(
                i, "relative_noise", "relative_variance", "The share of its squared change that {} gains", 0
            )
            noises[i] = b.let(f"Q {self.names[i]}", noises[i] + share * changes[i] * changes[i])
        noisy = [i for i in range(moving) if not is_zero(noises[i])]
        priors = terms([self.prior_variance(i) for i in range(size)])
        self.p.propagate(
            transition.variables,
            np.hstack([transition.inputs, np.eye(moving, dtype=object)[:, noisy]]),
            [*self.settings.measured_inputs, *(f"noise {self.names[i]}" for i in noisy)],
            np.append(self.input_noises, terms(noises)[noisy]),
            tuned.fixed("variance_floor", FLOOR, "The least entry of D, as a share of its prior") * priors,
            tuned.fixed("variance_ceiling", CEILING, "The largest entry of D, as a multiple of its prior") * priors,
        )
        b.section("A parameter is a random walk that never passes its prior")
        for i in range(moving, size):
            self.p.set_d(i, least(self.p.d[i] + noises[i] * self.plant.pace, priors[i]))

    def _residual(self, name: str, predicted: Scalar) -> Scalar:
        """The reading less its prediction. That of an angle is taken the short way round."""
        scale = self.settings.measurements[name].scale
        error = self.values[name] * (1 / scale) - predicted
        if wrap := self.model.instrument(name).wrap:
            turn = (wrap[1] - wrap[0]) / scale
            error = self.b.let("unwrapped", error) - turn * floor(self.b.let("turns", error * (1 / turn) + 0.5))
        return self.b.let("residual", select(self.usable[name], error, 0.0))

    def _measurement(self, name: str, field: str, prefix: str, about: str, scale: float = 1.0) -> Scalar:
        return self.tuned(f"{prefix} {name}", ("measurements", name, field), about.format(name), scale)

    def _update(self, row: int, name: str, predicted: Tangent) -> None:
        residual = self._residual(name, predicted.values[row])
        self._weigh(row, name, residual, predicted.variables[row], predicted.inputs[row])

    def _weigh(self, row: int, name: str, residual: Scalar, h: Terms, through: Terms, averaging: Scalar = 1.0) -> None:
        """`through` has the derivatives along the measured inputs. `averaging` multiplies the sensor's variance."""
        b, p, scale = self.b, self.p, self.settings.measurements[name].scale
        f = p.named("HU", h @ p.u)
        noise = self._measurement(name, "variance", "noise_variance", "The variance of the noise on {}", scale**2)
        noise = averaging * (noise + self._varying_noise("measurements", name, self.squares))
        bend = self._measurement(
            name, "curvature", "curvature", "What the squared variance of the angles adds to that of {}"
        )
        noise += 0.0 if is_zero(bend) else bend * (self.angle_variance * self.angle_variance)
        noise += through * self.input_noises @ through
        share = self.tuned("underweighting", ("underweighting",), "The share of H P H' that is added to R")
        noise += 0.0 if is_zero(share) else share * b.let("HPH", p.d * f @ f)
        absent = self.tuned.fixed("absent_variance", ABSENT, "The variance of a sensor without a value")
        zones = [
            self.tuned.of(i, "dead_zone", "dead_zone", "Below this times S, (H U)^2 teaches {} nothing", -2)
            for i in range(len(f))
        ]
        noise = b.let("R", select(self.usable[name], noise, absent))
        gain, variance = p.update(f, noise, terms(zones), self.settings.moving)
        b.section("The innovation, given the earlier sensors. An outlier beyond the gate counts for less")
        innovation = b.let("innovation", residual - h @ self.correction)
        step = b.let("innovation over S", innovation / variance)
        nis, gate = (
            b.let("nis", innovation * step),
            self._measurement(name, "gate", "gate", "A larger NIS of {} is an outlier"),
        )
        ordinary = b.let("ordinary", nis < gate)
        self._add_correction(gain, b.let("weight", step * (gate / select(ordinary, gate, nis))))
        # Half a turn from the truth the corrections vanish, and only the innovations show that the attitude is wrong.
        self.sure += [] if is_zero(bend) else [ordinary]
        b.section("Watch the innovations")
        mean = self._smoothed(row, name, select(ordinary, nis, gate))
        divergence = self._measurement(name, "limit", "nis_limit", "A larger mean NIS of {} is divergence")
        self.healthy.append(b.let(f"{name} consistent", mean < divergence))
        if self.settings.cold_start:
            length = self.tuned("cold_start", ("cold_start",), "Samples for which a start may prove warm", kind="int")
            expected = nis < self.tuned.fixed("cold_start_gate", REFUTING, "A larger NIS shows a warm start")
            self.healthy.append(
                b.let(f"{name} fits start", fails(self.may_be_cold & (self.state.age < length)) | expected)
            )
        if self.settings.jumps:
            self._watch_for_jump(row, name, innovation, variance)
        watched = {"nis": [nis], "mean_nis": [mean], "innovations": [residual], "innovation_variances": [variance]}
        for signal, values in (watched | {"innovation_rows": list(f)}).items():
            self.signals[signal] += values

    def _watch_for_jump(self, row: int, name: str, innovation: Scalar, variance: Scalar) -> None:
        assert self.state.sums is not None
        memory = self.tuned("jump_memory", ("jumps", "memory"), "The share that the innovations' sum keeps")
        threshold = self.tuned(
            "jump_threshold", ("jumps", "threshold"), "A larger normalised square of that sum is a jump"
        )
        total = self.b.let("innovation sum", memory * self.sums[row] + innovation)
        steady = self.b.let(f"{name} steady", total * total < threshold / (1 - memory * memory) * variance)
        self.sums[row] = self.b.store(self.state.sums, row, select(steady, total, 0.0))
        self.steady.append(steady)

    def _correct_with_fixed_gain(self, row: int, name: str, predicted: Tangent) -> None:
        gains = [
            self.tuned(f"gain {variable} {name}", ("gains", i, row), f"From {name} to {variable}")
            for i, variable in enumerate(self.names)
        ]
        residual = self._residual(name, predicted.values[row])
        self._add_correction(terms(gains), residual)
        self._smoothed(row, name, residual)

    def _add_correction(self, gain: Terms, step: Scalar) -> None:
        self.correction = self.b.array("correction", self.correction + gain * step, self.plant.axis)

    def _smoothed(self, row: int, name: str, value: Scalar) -> Scalar:
        assert self.state.means is not None
        weight = select(
            self.usable[name],
            self.tuned.fixed("smoothing", self.settings.smoothing, "The weight of a sample in a running mean"),
            0.0,
        )
        self.means[row] = self.b.store(self.state.means, row, self.means[row] + weight * (value - self.means[row]))
        return self.means[row]

    def _finish(self, changes: Terms) -> tuple[Scalar, Scalar]:
        """Whether the filter starts again, and whether a variable is at a limit of the designer's."""
        b, state, free = self.b, self.state, list[Scalar]()
        whole = [b.let(f"step {name}", x) for name, x in zip(self.names, changes + self.correction, strict=True)]
        attitudes = self.plant.attitudes
        for index, change in enumerate(whole):
            if index not in attitudes.variables:
                self.x[index] = b.store(state.x, index, self._moved(index, change, free))
        attitudes.fold(self.correction)
        for name, rows in attitudes.rows.items() if state.d is not None else ():
            b.section(f"A correction of {name} is right to first order, and leaves an error of about its square")
            left = b.let(f"{name} curvature", self.correction[rows] @ self.correction[rows]) ** 2
            for row in rows:
                self.p.set_d(row, self.p.d[row] + left)
        update(b, state.attitudes, list(attitudes.values.values()))
        b.section("After a jump, the variables that may have jumped are learnt afresh")
        for index in range(len(self.names)) if self.steady else ():
            jump = self.tuned.of(index, "jump", "jump_variance", "What a jump adds to the variance of {}")
            self.p.set_d(index, self.p.d[index] + select(b.let("no jump", all_of(self.steady)), 0.0, jump))
        b.section("Start again if the innovations do not fit, or the step is not a number")
        in_range = abs(sum(whole)) < self.tuned.fixed("largest_step", LARGEST, "A larger step has left the numbers")
        healthy = b.let("healthy", all_of([in_range, *self.healthy]))
        oldest = self.tuned("oldest_age", ("oldest_age",), "The age stops one past this", kind="int")
        b.update(
            state.age, select(healthy, least(state.age, oldest) + 1 if isinstance(oldest, Term) else b.index(1), 0)
        )
        if state.not_cold is not None:
            b.update(state.not_cold, select(healthy, state.not_cold, 1))
        readings = [b.store(state.readings, k, value) for k, value in enumerate(self.now) if state.readings is not None]
        update(b, state.readings, readings)
        arrays = (state.x, state.remainders, state.sums, state.means)
        for array, values in zip(arrays, (self.x, self.remainders, self.sums, self.means), strict=True):
            update(b, array, list(values))
        if state.d is not None:
            update(b, state.d, list(self.p.d))
            update(b, state.u, [self.p.u[place] for place in upper_places(len(self.names))])
        self.signals["corrections"], self.signals["features"] = list(self.correction), [*self.x, *self.now, *self.means]
        return b.let("restarted", fails(healthy)), b.let("saturated", fails(all_of(free)))

    def _moved(self, index: int, change: Scalar, free: list[Scalar]) -> Scalar:
        b, variable, x = self.b, self.settings.variables[index], self.x[index]
        slow = sum(each.compensated for each in self.settings.variables[:index])
        if variable.compensated:
            change = b.let(f"owed {variable.name}", change + self.remainders[slow])
        value = b.let(f"new {variable.name}", x + change)
        if variable.compensated and self.state.remainders is not None:
            self.remainders[slow] = b.store(self.state.remainders, slow, change - (value - x))
        return self._held(index, value, free)

    def _held(self, index: int, value: Scalar, free: list[Scalar]) -> Scalar:
        """Within the variable's limits, or its turn."""
        b, variable = self.b, self.settings.variables[index]
        if variable.limits:
            low, high = self.limits(index)
            sides = b.let(f"{variable.name} above", low < value), b.let(f"{variable.name} below", value < high)
            free += [side for side, own in zip(sides, own_limits(self.model, variable), strict=True) if own]
            value = clamp(value, low, high)
        if variable.wrap:
            low, high = variable.wrap
            value += select(value < low, high - low, select(value < high, 0.0, low - high))
        return value

    def _variance_limit(self, place: int) -> Scalar:
        name, scale = list(self.model.targets)[place], self.settings.targets[place].scale
        about = f"Above this variance, {name} is not valid"
        return self.tuned(f"variance_limit {name}", ("targets", place, "limit"), about, scale**2)

    def _targets(self) -> tuple[list[Scalar], Scalar]:
        b, settings, sure = self.b, self.settings, self.sure
        targets = self.plant.targets(self.x, self.now)
        for place, (name, row) in enumerate(zip(self.model.targets, targets.variables, strict=False)):
            variance = b.let(f"variance {name}", self.p.variance(f"C {name}", row))
            sure.append(variance < self._variance_limit(place))
            self.signals["target_variances"].append(variance)
            self.signals["target_rows"] += list(row @ self.p.u)
        results = [value * target.scale for value, target in zip(targets.values, settings.targets, strict=True)]
        if polynomial := settings.correction:
            b.section("The polynomial correction")
            centre = b.constant("centre", polynomial.centre, description="Taken from the variables of the correction")
            added = b.polynomial(
                "fit", b.value(self.signals["features"]) - centre, polynomial.powers, polynomial.coefficients
            )
            results = [value + part for value, part in zip(results, b.elements(added), strict=True)]
        named = [b.let(f"estimate {name}", value) for name, value in zip(self.model.targets, results, strict=True)]
        return named, b.let("unsure", fails(all_of(sure)))
