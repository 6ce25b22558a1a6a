"""The filter at two rates in dense form. It does a block's whole work at once, so the states agree at a block's end."""

from dataclasses import dataclass

import numpy as np

from estigen.arrays import Bools, Floats
from estigen.families.kalman.dense import DenseFilter, DenseState
from estigen.families.kalman.settings import LARGEST


@dataclass
class _BlockState(DenseState):
    phase: Floats
    primed: Floats
    flags: Floats
    due: Floats
    owed: Floats
    variances: Floats
    middle: Floats
    totals: Floats
    counts: Floats
    pending: Floats


class DenseTwoRateFilter(DenseFilter):
    def _unpacked(self, state: Floats) -> _BlockState:
        *plain, rest = vars(super()._unpacked(state)).values()
        moving, summed = self.settings.moving, len(self.sensors) + len(self.inputs)
        sizes = [0, 1, 1, 2, self.size, moving, len(self.model.targets), moving, summed, summed]
        return _BlockState(*plain, *np.hsplit(rest, np.cumsum(sizes)))

    def _step(self, memory: DenseState, values: Floats, usable: Bools) -> tuple[Floats, tuple[Bools, Bools, Bools]]:
        assert isinstance(memory, _BlockState)
        settings, now, moving, first = self.settings, values[:, self.inputs], self.settings.moving, memory.phase == 0
        for name, prior in (("flags", 0.0), ("due", 0.0), ("owed", 0.0), ("variances", LARGEST)):
            setattr(memory, name, np.where(memory.age < 1, prior, getattr(memory, name)))
        u = self._start(memory, now, np.zeros(len(now), dtype=bool))
        corrected, at_limit = self._held(memory.x + memory.due)
        sure = (memory.variances < [target.limit for target in settings.targets]).all(axis=1)
        memory.x = np.where(first, corrected, memory.x)
        memory.flags = np.where(first, np.column_stack([sure, at_limit]), memory.flags)
        healthy = ~first[:, 0] | (memory.means < [each.limit for each in settings.measurements.values()]).all(axis=1)
        memory.upper = u[:, self.rows, self.columns]
        if (working := np.flatnonzero(first & (memory.primed > 0))).size:
            part = _BlockState(*(array[working] for array in vars(memory).values()))
            self._work_on_last_block(part, u[working])
            for name, array in vars(part).items():
                getattr(memory, name)[working] = array
        memory.middle = np.where(memory.phase == settings.block // 2, memory.x[:, :moving], memory.middle)
        held = self._acting(memory, now)
        saturated = self._move(memory, self._change(memory.x, self._point(memory.x, held))[0], moving)
        point = self._point(memory.x, now)
        residuals = self._residuals(values, usable, self.plant.readings(point).real)
        memory.totals = np.where(first, 0.0, memory.totals) + np.hstack([residuals, held])
        memory.counts = np.where(first, 0.0, memory.counts) + usable[:, [*self.sensors, *self.inputs]]
        healthy &= np.abs(memory.x[:, :moving].sum(axis=1)) < LARGEST
        memory.age, memory.readings = 1.0 * healthy[:, None], now
        memory.primed = memory.age * np.where(memory.phase == settings.block - 1, 1.0, memory.primed)
        memory.phase = memory.age * ((memory.phase + 1) % settings.block)
        flags = (memory.flags[:, 0] == 0, ~healthy, saturated | (memory.flags[:, 1] > 0))
        return self.plant.targets(point).real, flags

    def _work_on_last_block(self, memory: _BlockState, u: Floats) -> None:
        settings, size, moving, sensors = self.settings, self.size, self.settings.moving, len(self.sensors)
        x = np.hstack([memory.middle, memory.x[:, moving:]])
        point = self._point(x, memory.totals[:, sensors:] / settings.block)
        f = np.tile(np.eye(point.shape[1]), (len(x), 1, 1))
        f[:, :moving] = self._change(x, point)[1]
        powers = [np.linalg.matrix_power(f, k + 1) for k in range(settings.block)]
        lost = [each.lost_variance for each in settings.measured_inputs.values()]
        whole = memory.counts[:, sensors:] == settings.block
        noises = np.where(whole, self._variances(self.plant, settings.measured_inputs, point), lost)
        counts = np.maximum(memory.counts[:, :sensors], 1)
        u, error, _ = self._updated(
            memory,
            u,
            self._rows(point) @ np.mean(powers, axis=0),
            self._variances(self.plant, settings.measurements, point) / counts,
            memory.totals[:, :sensors] / counts,
            noises,
            memory.counts[:, :sensors] > 0,
            np.hstack([memory.owed, memory.due[:, moving:]]),
        )
        over_block = powers[-1][:, :size, :size]
        owed = (over_block @ error[..., None])[..., 0] - memory.due
        memory.owed, memory.due = owed[:, :moving], (over_block @ owed[..., None])[..., 0]
        u, memory.d = self._propagated(u, memory.d, powers[-1][:, :moving], noises, np.tile(self.noise, (len(x), 1)))
        memory.upper, memory.variances = u[:, self.rows, self.columns], self._target_variances(point, u, memory.d)
