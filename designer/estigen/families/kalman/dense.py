"""The filter that the settings describe, in dense textbook form. It is slow, and shares no derivation with the program.

Arrays have the cases first. The state is laid out as the program's, so that single steps can be compared.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.families.kalman.dense_model import DenseModel, jacobian
from estigen.families.kalman.roles import own_limits
from estigen.families.kalman.settings import (
    ABSENT,
    CEILING,
    FLOOR,
    LARGEST,
    REFUTING,
    FilterSettings,
    MeasuredInput,
    Measurement,
)
from estigen.model.model import Model
from estigen.search.core import CoreRun, Readings

_KNOWN = 1e-60


@dataclass
class DenseState:
    age: Floats
    not_cold: Floats
    x: Floats
    remainders: Floats
    d: Floats
    upper: Floats
    readings: Floats
    sums: Floats
    means: Floats
    attitudes: Floats


def factorised(root: Floats, weights: Floats, floors: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """U and D of P = root diag(weights) root' = U D U'. Forming P itself would lose half the digits.

    Each floor is added to its entry of D before that divides anything.
    """
    root, u, d = root.copy(), np.tile(np.eye(root.shape[1]), (len(root), 1, 1)), np.zeros(root.shape[:2])
    for j, floor in reversed(list(enumerate(np.broadcast_to(floors, root.shape[1])))):
        column = np.einsum("cik,ck,ck->ci", root[:, : j + 1], weights, root[:, j])
        d[:, j] = column[:, j] + floor
        u[:, :j, j] = column[:, :j] / d[:, j, None]
        root[:, :j] -= u[:, :j, j, None] * root[:, None, j]
    return u, d


class DenseFilter:
    def __init__(self, model: Model, settings: FilterSettings) -> None:
        self.model, self.settings, self.plant = model, settings, DenseModel(model, settings)
        variables, self.size = settings.variables, len(settings.variables)
        self.scale, self.start, self.prior, self.noise, self.relative, self.jump, self.dead_zone = (
            np.array([getattr(variable, field) for variable in variables])
            for field in ("scale", "start", "variance", "noise", "relative_noise", "jump", "dead_zone")
        )
        self.scales = np.append(self.scale, [each.scale for each in settings.measured_inputs.values()])
        self.low, self.high = np.array([variable.limits or (-np.inf, np.inf) for variable in variables]).T
        self.slow = np.flatnonzero([variable.compensated for variable in variables])
        self.covariant = self.size if settings.gains is None else 0
        self.columns, self.rows = np.tril_indices(self.covariant, -1)
        sensors = [*model.value_columns, *model.pseudo_sensors]
        self.inputs = [sensors.index(name) for name in settings.measured_inputs]
        self.sensors = [sensors.index(name) for name in settings.measurements]

    def run(self, readings: Readings, state: Floats) -> CoreRun:
        state, lengths = state.copy(), np.diff(readings.edges)
        estimates = np.empty((len(readings.values), len(self.model.targets)))
        flags = np.zeros((3, len(estimates)), dtype=bool)
        for sample in range(lengths.max()):
            runs = np.flatnonzero(lengths > sample)
            rows, memory = readings.edges[runs] + sample, self._unpacked(state[runs])
            estimates[rows], flags[:, rows] = self._step(memory, *self._readings(readings, rows))
            state[runs] = np.hstack(list(vars(memory).values()))
        return CoreRun(estimates, state, *flags)

    def _readings(self, readings: Readings, rows: Ints) -> tuple[Floats, Bools]:
        """With the pseudo-measurements after the sensors."""
        reads = np.tile(np.array([each.reads for each in self.model.pseudo_sensors.values()]), (len(rows), 1))
        return np.hstack([readings.values[rows], reads]), np.hstack([readings.usable[rows], np.isfinite(reads)])

    def _unpacked(self, state: Floats) -> DenseState:
        settings, watched = self.settings, len(self.sensors)
        sizes = [
            1,
            bool(settings.cold_start),
            self.size,
            len(self.slow),
            self.covariant,
            len(self.rows),
            len(self.inputs),
        ]
        return DenseState(*np.hsplit(state, np.cumsum([*sizes, watched * bool(settings.jumps), watched])))

    def _point(self, x: Floats, readings: Floats) -> Floats:
        return np.hstack([self.plant.offsets + self.scale * x, readings])

    def _step(self, memory: DenseState, values: Floats, usable: Bools) -> tuple[Floats, tuple[Bools, Bools, Bools]]:
        settings, now = self.settings, values[:, self.inputs]
        may_be_cold = memory.not_cold.sum(axis=1) < memory.not_cold.shape[1]
        u = self._start(memory, now, may_be_cold)
        pace = (
            values[:, len(self.model.sensors)] / self.model.sample_time if self.model.step_range else np.ones(len(now))
        )
        self.plant.pace, self.plant.attitudes = pace, self.plant.rotations.usable(memory.attitudes)
        self.plant.resting = self._resting(values, usable)
        memory.x[:, self.plant.rotations.columns] = 0.0
        point = self._point(memory.x, self._acting(memory, now))
        change, f = self._change(memory.x, point)
        before, (self.plant, predicted) = self.plant, self.plant.folded(self._point(memory.x + change, now))
        residuals = self._residuals(values, usable, self.plant.readings(predicted).real)
        astray = np.zeros(len(now), dtype=bool)
        if settings.gains is None:
            lost = [each.lost_variance for each in settings.measured_inputs.values()]
            held, noises = (
                np.where(usable[:, self.inputs], self._variances(plant, settings.measured_inputs, at), lost)
                for plant, at in ((before, point), (self.plant, predicted))
            )
            drift = before.squares(self.model.written.process_noise, settings.names, point) / self.scale**2
            added = (self.noise + drift * self.model.sample_time) * pace[:, None] + self.relative * change**2
            for name, resting in self.plant.resting.items():
                added[resting, settings.names.index(name)] = 0.0
            u, memory.d = self._propagated(u, memory.d, f, held, added)
            variances, fresh = self._variances(self.plant, settings.measurements, predicted), usable[:, self.sensors]
            angles = memory.d[:, self.plant.rotations.columns].sum(axis=1, keepdims=True)
            variances = variances + angles**2 * [each.curvature for each in settings.measurements.values()]
            rows, zero = self._rows(predicted), np.zeros_like(change)
            u, correction, nis = self._updated(memory, u, rows, variances, residuals, noises, fresh, zero)
            healthy = (memory.means < [each.limit for each in settings.measurements.values()]).all(axis=1)
            healthy &= ~(may_be_cold & (memory.age[:, 0] < settings.cold_start)) | (nis < REFUTING).all(axis=1)
            for columns in np.reshape(self.plant.rotations.columns, (-1, 3)):
                memory.d[:, columns] += np.linalg.norm(correction[:, columns], axis=1, keepdims=True) ** 4
            gates = [each.gate if each.curvature else np.nan for each in settings.measurements.values()]
            astray[:] = ~((nis < gates) | np.isnan(gates)).all(axis=1)
            memory.upper = u[:, self.rows, self.columns]
        else:
            correction, healthy = residuals @ settings.gains.T, np.ones(len(now), dtype=bool)
            memory.means += settings.smoothing * usable[:, self.sensors] * (residuals - memory.means)
        healthy &= np.abs((change + correction).sum(axis=1)) < LARGEST
        saturated = self._move(memory, change + correction, self.size)
        self.plant = self.plant.folded(correction)[0]
        memory.attitudes, memory.x[:, self.plant.rotations.columns] = self.plant.attitudes, 0.0
        memory.age = healthy[:, None] * (np.minimum(memory.age, settings.oldest_age) + 1)
        memory.not_cold, memory.readings = np.where(healthy[:, None], memory.not_cold, 1.0), now
        estimates, unsure = self._targets(memory, u)
        return estimates, (unsure | astray, ~healthy, saturated)

    def _resting(self, values: Floats, usable: Bools) -> dict[str, Bools]:
        resting = {}
        for name, switch in self.settings.structure.switches.items():
            column = list(self.model.sensors).index(switch.sensor)
            resting[name] = usable[:, column] & (np.sign(switch.threshold - values[:, column]) == 2 * switch.above - 1)
        return resting

    def _acting(self, memory: DenseState, now: Floats) -> Floats:
        """The measured inputs since the last step."""
        late = [self.model.instruments[name].previous for name in self.settings.measured_inputs]
        return np.where(late, now, memory.readings)

    def _change(self, x: Floats, point: Floats) -> tuple[Floats, Floats]:
        """What a step adds to each variable, and the moving rows of its Jacobian."""
        moving, (change, f) = self.settings.moving, self.plant.step(point)
        change = np.hstack([change, self.plant.added_values(point).real - point[:, change.shape[1] : moving]])
        change = np.pad(change / self.scale[:moving], [(0, 0), (0, self.size - moving)])
        change[:, :moving] = np.clip(change, self.low - x, self.high - x)[:, :moving]
        f = np.hstack([f, jacobian(self.plant.added_values, point)]) * self.scales / self.scale[:moving, None]
        return change, f

    def _rows(self, point: Floats) -> Floats:
        """H, and its columns for the measured inputs."""
        scales = np.array([sensor.scale for sensor in self.settings.measurements.values()])
        return np.asarray(jacobian(self.plant.readings, point) * self.scales / scales[:, None])

    def _start(self, memory: DenseState, now: Floats, may_be_cold: Bools) -> Floats:
        """Returns U."""
        settings, starting = self.settings, memory.age < 1
        afresh = np.where(np.arange(self.size) < settings.moving, starting, memory.age <= settings.parameter_delay)
        cold = np.array([variable.cold or (variable.start, variable.variance) for variable in settings.variables]).T
        memory.x = np.where(afresh, np.where(may_be_cold[:, None], cold[0], self.start), memory.x)
        memory.readings = np.where(starting, now, memory.readings)
        for name in ("remainders", "sums", "means"):
            setattr(memory, name, np.where(starting, 0.0, getattr(memory, name)))
        u = np.tile(np.eye(self.covariant), (len(now), 1, 1))
        if self.covariant:
            memory.d = np.where(afresh, np.where(may_be_cold[:, None], cold[1], self.prior), memory.d)
            factors = list(map(settings.prior_factor, self.rows.tolist(), self.columns.tolist()))
            u[:, self.rows, self.columns] = np.where(afresh[:, self.rows], factors, memory.upper)
        return u

    def _variances(
        self, plant: DenseModel, sensors: Mapping[str, MeasuredInput | Measurement], point: Floats
    ) -> Floats:
        squares = plant.squares(self.model.written.sensor_noise, list(sensors), point)
        gains, variances = [x.noise_gain for x in sensors.values()], [x.variance for x in sensors.values()]
        return np.asarray(squares * gains + variances)

    def _propagated(self, u: Floats, d: Floats, f: Floats, noises: Floats, added: Floats) -> tuple[Floats, Floats]:
        """P = F P F' + G W G' + Q. A parameter's noise, and every limit, act on D."""
        moving, size = self.settings.moving, self.size
        eye = np.tile(np.eye(size), (len(u), 1, 1))
        whole, g = eye.copy(), np.zeros((len(u), size, noises.shape[1]))
        whole[:, :moving], g[:, :moving] = f[:, :, :size], f[:, :, size:]
        is_moving = np.arange(size) < moving
        weights = np.hstack([d, noises, added * is_moving])
        u, d = factorised(np.concatenate([whole @ u, g, eye], axis=2), weights, FLOOR * self.prior * is_moving)
        d[:, moving:] += added[:, moving:]
        return u, np.fmin(d, self.prior * np.where(is_moving, CEILING, 1))

    def _residuals(self, values: Floats, usable: Bools, predicted: Floats) -> Floats:
        residuals = values[:, self.sensors] - predicted
        for column, (name, entry) in enumerate(self.settings.measurements.items()):
            if wrap := self.model.instrument(name).wrap:
                turn = wrap[1] - wrap[0]
                residuals[:, column] -= turn * np.floor(residuals[:, column] / turn + 0.5)
            residuals[:, column] /= entry.scale
        return np.where(usable[:, self.sensors], residuals, 0.0)

    def _updated(
        self,
        memory: DenseState,
        u: Floats,
        rows: Floats,
        variances: Floats,
        residuals: Floats,
        noises: Floats,
        usable: Bools,
        correction: Floats,
    ) -> tuple[Floats, Floats, Floats]:
        """One sensor after another, all with the same H. Returns U, `correction` after them, and each NIS."""
        settings, size, moving = self.settings, self.size, self.settings.moving
        nis, jumped = np.zeros_like(residuals), np.zeros(len(u), dtype=bool)
        for k, sensor in enumerate(settings.measurements.values()):
            h, through = np.hsplit(rows[:, k], [size])
            f = np.einsum("ci,cij->cj", h, u)
            r = (
                variances[:, k]
                + (through**2 * noises).sum(axis=1)
                + settings.underweighting * (f**2 * memory.d).sum(axis=1)
            )
            r = np.where(usable[:, k], r, ABSENT)
            # A parameter within its dead zone counts as known for this reading, and keeps its variance.
            dead = f**2 < self.dead_zone * (r + (f**2 * memory.d)[:, :moving].sum(axis=1))[:, None]
            d = memory.d * np.where(dead, _KNOWN, 1.0)
            s = r + (f**2 * d).sum(axis=1)
            inner_gain = (d * f / s[:, None])[:, :, None]
            gain = (u @ inner_gain)[:, :, 0]
            # Joseph's form, (I - K H) P (I - K H)' + K R K', with U taken out on both sides.
            root = np.concatenate([np.eye(size) - inner_gain * f[:, None, :], inner_gain], axis=2)
            inner, d = factorised(root, np.column_stack([d, r]))
            u, memory.d = u @ inner, np.where(dead, memory.d, d)
            innovation = residuals[:, k] - (h * correction).sum(axis=1)
            nis[:, k] = innovation**2 / s
            correction += gain * (innovation * sensor.gate / np.maximum(nis[:, k], sensor.gate))[:, None]
            memory.means[:, k] += (
                settings.smoothing * usable[:, k] * (np.fmin(nis[:, k], sensor.gate) - memory.means[:, k])
            )
            if jumps := settings.jumps:
                total = jumps.memory * memory.sums[:, k] + innovation
                steady = total**2 * (1 - jumps.memory**2) < jumps.threshold * s
                memory.sums[:, k], jumped = np.where(steady, total, 0.0), jumped | ~steady
        memory.d += jumped[:, None] * self.jump
        return u, correction, nis

    def _move(self, memory: DenseState, change: Floats, watched: int) -> Bools:
        """Whether one of the first variables is at a limit of the designer's. Float64 leaves no remainder."""
        x = memory.x + change
        x[:, self.slow] += memory.remainders
        (memory.x, saturated), memory.remainders = self._held(x, watched), 0 * memory.remainders
        return saturated

    def _held(self, x: Floats, watched: int | None = None) -> tuple[Floats, Bools]:
        own_low, own_high = np.array([own_limits(self.model, variable) for variable in self.settings.variables]).T
        saturated = ((own_low & ~(x > self.low)) | (own_high & ~(x < self.high)))[:, :watched].any(axis=1)
        x = np.clip(x, self.low, self.high)
        for index, variable in enumerate(self.settings.variables):
            if variable.wrap:
                low, high = variable.wrap
                x[:, index] += (high - low) * (1.0 * (x[:, index] < low) - (x[:, index] >= high))
        return x, np.asarray(saturated)

    def _targets(self, memory: DenseState, u: Floats) -> tuple[Floats, Bools]:
        settings, point = self.settings, self._point(memory.x, memory.readings)
        estimates, unsure = self.plant.targets(point).real, np.zeros(len(point), dtype=bool)
        if settings.gains is None:
            limits = [target.limit for target in settings.targets]
            unsure |= ~(self._target_variances(point, u, memory.d) < limits).all(axis=1)
        if polynomial := settings.correction:
            features = np.hstack([memory.x, memory.readings, memory.means]) - polynomial.centre
            estimates += np.prod(features[:, None, :] ** polynomial.powers, axis=2) @ polynomial.coefficients.T
        return estimates, unsure

    def _target_variances(self, point: Floats, u: Floats, d: Floats) -> Floats:
        c = jacobian(self.plant.targets, point)[:, :, : self.size] * self.scale
        return np.asarray(((c @ u) ** 2 * d[:, None, :]).sum(axis=2) / [t.scale**2 for t in self.settings.targets])
