"""A filter at two rates: the estimate moves at every sample, and the covariance once in a block of N samples.

During a block the residuals are added up. During the next, their mean updates the error that the estimate had at the
block's start, with F and H from the block's middle. That work is spread over the samples. Its correction is two blocks
old when it is complete, so it is carried forward by F^N twice.
"""

from collections.abc import Sequence

import numpy as np

from estigen.codegen.builder import Builder
from estigen.codegen.nodes import Axis
from estigen.codegen.spreading import CYCLE, Job, Result
from estigen.codegen.terms import Scalar, Term, Terms, all_of, apply, fails, identity, select, terms
from estigen.families.kalman.covariance import upper_places
from estigen.families.kalman.linearised import Tangent
from estigen.families.kalman.memory import elements, update
from estigen.families.kalman.settings import LARGEST, MEDIAN_NIS, FilterSettings, Structure
from estigen.families.kalman.step import FilterStep
from estigen.model.model import Model
from estigen.search.core import CoreValues


def serves_two_rates(model: Model, structure: Structure) -> bool:
    """A block has one length and one noise level, turns no rotation, and is not saved at key-off."""
    varying_noise = model.written.sensor_noise or model.written.process_noise or structure.switches
    return not (model.persisting or model.step_range or model.rotations or varying_noise)


def step_of(
    b: Builder, model: Model, settings: FilterSettings, values: Sequence[Scalar], usable: Sequence[Scalar]
) -> FilterStep:
    return (TwoRateStep if settings.block > 1 else FilterStep)(b, model, settings, values, usable)


class TwoRateStep(FilterStep):
    def lower(self) -> CoreValues:
        b, settings, slow = self.b, self.settings, self.plant
        self._declare()
        self.plant = fast = slow.without_jacobians()
        with b.function("start", "Start from the prior after a reset or a divergence."):
            held = self._start()
        with b.function("apply_correction", "In phase 0, add the correction that the last block has worked out."):
            consistent, flags = self._apply_correction()
        last_block = [terms(b.elements(array)) for array in (self.middle, self.totals, self.counts)]
        before, parameters = self.x.copy(), self.x[settings.moving :]
        with b.function("predict", f"Move the estimate on by one sample, with {settings.scheme}."):
            changes = self._changes(fast.transition(self.x, held))
        with b.function("advance", "Add the change to the estimate."):
            free: list[Scalar] = []
            for index in range(settings.moving):
                self.x[index] = b.store(self.state.x, index, self._moved(index, changes[index], free))
            largest = self.tuned.fixed("largest_step", LARGEST, "A larger estimate has left the numbers")
            healthy = b.let("healthy", consistent & (abs(sum(self.x[: settings.moving])) < largest))
            unsure = b.let("unsure", flags[0] < 1)
            saturated = b.let("saturated", fails(all_of(free)) | (flags[1] > 0))
        with b.function("read_targets", "The targets at the new estimate."):
            self.signals["targets"] = targets = self._targets()[0]
        self.plant = slow
        self._work_on_last_block(np.append(last_block[0], parameters), *last_block[1:])
        with b.function("add_up", "Add this sample to the block's sums."):
            self._add_up(before, fast.readings(self.x, self.now).values, held)
        with b.function("count_phases", "Count the samples of a block. The first block has none before it."):
            self._count(healthy)
        self.signals["restarted"] = [fails(healthy)]
        return CoreValues(targets, unsure, fails(healthy), saturated)

    def _declare(self) -> None:
        b, settings = self.b, self.settings
        moving = Axis("MOVING", settings.names[: settings.moving])
        summed = Axis("SUM", (*settings.measurements, *settings.measured_inputs))
        self.phase = b.cycle("phase", settings.block, description="The place of the next sample in its block")
        self.primed = b.counter("primed", description="1 once a whole block has been added up")
        self.flags = b.state("flags", Axis("FLAG", ("sure", "at_limit")), description="As of the last correction")
        self.due = b.state("due", self.plant.axis, description="The correction for the start of the next block")
        self.owed = b.state("owed", moving, description="The estimated error at the start of the last block")
        self.variances = b.state("variance", Axis("Z", tuple(self.model.targets)), description="Of each target")
        self.middle = b.state("middle", moving, description="The estimate in the middle of the block")
        self.totals = b.state("total", summed, description="The block's sums of residuals and of measured inputs")
        self.counts = b.state("count", summed, description="The block's usable readings")
        self.priors = {self.flags: 0.0, self.due: 0.0, self.owed: 0.0, self.variances: LARGEST}

    def _apply_correction(self) -> tuple[Scalar, list[Scalar]]:
        """Whether the innovations fit the filter, and the flags."""
        b, settings, kept = self.b, self.settings, self.kept

        def applied() -> list[Scalar]:
            free: list[Scalar] = []
            moved = [
                self._held(i, b.let(f"corrected {self.names[i]}", x), free)
                for i, x in enumerate(self.x + kept[self.due])
            ]
            limits = [
                self._measurement(name, "limit", "nis_limit", "A larger mean NIS of {} is divergence")
                for name in settings.measurements
            ]
            fits = all_of(mean < limit for mean, limit in zip(self.means, limits, strict=True))
            sure = all_of(variance < self._variance_limit(place) for place, variance in enumerate(kept[self.variances]))
            return [*moved, select(sure, 1.0, 0.0), select(all_of(free), 0.0, 1.0), select(fits, 1.0, 0.0)]

        unchanged = [*self.x, *kept[self.flags], 1.0]
        *moved, sure, at_limit, fits = b.branch(apply("eq", self.phase, 0), applied, unchanged.copy, CYCLE)
        self.x = terms([b.store(self.state.x, index, x) for index, x in enumerate(moved)])
        flags = [b.store(self.flags, index, flag) for index, flag in enumerate((sure, at_limit))]
        b.update(self.flags, flags)
        return fits > 0, flags

    def _work_on_last_block(self, point: Terms, totals: Terms, counts: Terms) -> None:
        b, settings, state, kept = self.b, self.settings, self.state, self.kept
        moving, size, sensors = settings.moving, len(self.names), len(settings.measurements)
        phase = b.let("working phase", select(self.primed > 0, self.phase, -1))
        job, usable = Job(b, settings.block), self.usable
        inputs = list(totals[sensors:] * (1 / settings.block))
        least = [0.5] * sensors + [settings.block - 0.5] * len(inputs)
        self.usable = {
            name: count > enough
            for name, count, enough in zip(
                (*settings.measurements, *settings.measured_inputs), counts, least, strict=True
            )
        }
        b.section("The Jacobians of one sample, in the middle of the block")
        power, rows = self._over_block(self.plant.transition(point, inputs), self.plant.readings(point, inputs))
        self.input_noises, due = self._input_noises({}), terms(kept[self.due])
        self.correction = np.append(terms(kept[self.owed]), due[moving:])
        for row, name in enumerate(settings.measurements):
            b.section(f"The update with the mean residual of {name}")
            share = b.let(f"share {name}", 1.0 / select(self.usable[name], counts[row], 1.0))
            self._weigh(row, name, totals[row] * share, rows[row, :size], rows[row, size:], share)
        b.section("The error at the block's end, less what has been corrected since, and that one block later")
        owed = np.append(power[:, :size] @ self.correction, self.correction[moving:]) - due
        carried = np.append(power[:, :size] @ self.p.named("owed", owed), owed[moving:])
        self._propagate(Tangent(terms([]), power[:, :size], power[:, size:]), terms([0.0] * size), inputs)
        b.section("The variance of each target")
        targets = zip(self.model.targets, self.plant.targets(point, inputs).variables, strict=True)
        variances = [self.p.variance(f"C {name}", row) for name, row in targets]
        upper = [self.p.u[place] for place in upper_places(size)]
        arrays = {
            state.d: self.p.d,
            state.u: upper,
            state.means: self.means,
            self.due: carried,
            self.owed: owed[:moving],
            self.variances: variances,
        }
        written = {array: list(values) for array, values in arrays.items() if array is not None}
        results = [
            Result(array, k, kept[array][k], value)
            for array, values in written.items()
            for k, value in enumerate(values)
        ]
        values = iter(job.spread(phase, results, unchanging=list(point[moving:])))
        for array, old in written.items():
            written[array] = [next(values) for _ in old]
            b.update(array, written[array])
        means = written.get(state.means, []) if state.means is not None else []
        self.signals |= {
            "mean_nis": means,
            "nis": [MEDIAN_NIS * mean for mean in means],
            "target_variances": written[self.variances],
        }
        self.usable = usable

    def _over_block(self, step: Tangent, readings: Tangent) -> tuple[Terms, Terms]:
        """The moving rows of F^N, and the mean of H F^k, by doubling. The measured inputs have the last columns."""
        power, rows = np.hstack([step.variables, step.inputs]), np.hstack([readings.variables, readings.inputs])
        moving, width = power.shape

        def times(left: Terms, name: str) -> Terms:
            product = left[:, :moving] @ power + left[:, moving:] @ identity(width - moving, width, moving)
            return terms([self.b.let(name, entry) for entry in product.flat], *product.shape)

        rows = times(rows, "HF")
        for level in range(self.settings.block.bit_length() - 1):
            self.b.section(f"The same over {2 << level} samples")
            rows, power = rows + times(rows, "HF"), times(power, "F")
        return power, rows * (1 / self.settings.block)

    def _add_up(self, before: Terms, predicted: Terms, held: Sequence[Scalar]) -> None:
        b, settings, first = self.b, self.settings, self.b.let("first", apply("eq", self.phase, 0))
        residuals = [self._residual(name, value) for name, value in zip(settings.measurements, predicted, strict=True)]
        fresh = [select(self.usable[name], 1.0, 0.0) for name in (*settings.measurements, *settings.measured_inputs)]
        for array, values in ((self.totals, [*residuals, *held]), (self.counts, fresh)):
            pairs = enumerate(zip(b.elements(array), values, strict=True))
            b.update(array, [b.store(array, k, select(first, 0.0, total) + value) for k, (total, value) in pairs])
        halfway = b.let("halfway", apply("eq", self.phase, settings.block // 2))
        middle = b.branch(halfway, lambda: list(before[: settings.moving]), lambda: b.elements(self.middle))
        b.update(self.middle, [b.store(self.middle, k, x) for k, x in enumerate(middle)])

    def _count(self, healthy: Term) -> None:
        b, state = self.b, self.state
        going_on = b.let("going on", self.phase < self.settings.block - 1)
        b.update(state.age, select(healthy, b.index(1), 0))
        b.update(self.phase, select(healthy & going_on, select(going_on, self.phase, 0) + 1, 0))
        b.update(self.primed, select(healthy, select(going_on, self.primed, 1), 0))
        update(b, state.readings, self.now)
        for array, values in ((state.x, self.x), (state.remainders, self.remainders)):
            update(b, array, list(values)[: len(elements(b, array))])
