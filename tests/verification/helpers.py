"""A small guarded estimator, as a program and as a reference that is written without it."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from estigen.codegen.builder import Builder
from estigen.codegen.functions import Clamp, Fails, Finite, Pick, Select
from estigen.data.recordings import Recordings, edges_of

LAGS, WARM_UP, ENVELOPE, BOUND = 8, 8, 2.5, 20.0
POWERS = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1], [0, 2, 0, 1]])
COEFFICIENTS = np.array([0.25, 1.5, -1.25, 0.375, 0.75, 0.002])


@dataclass(frozen=True)
class Toy:
    """A polynomial of a[k], a[k-3], a[k-8] and b, where b is low-pass filtered if `smoothing` is not zero."""

    smoothing: float = 0.0
    arithmetic: str = "float32"

    def program(self):
        b = Builder("toy", self.arithmetic)
        raw_a, raw_b = b.input("a", range=(-ENVELOPE, ENVELOPE)), b.input("b")
        past, filtered, count = b.delay_line("past", LAGS), b.state("filtered", persist=True), b.state("count")
        a = b.let("held", Select(Finite(raw_a), raw_a, Pick(past, 0)))
        target = b.let("limited", Select(Finite(raw_b), Clamp(raw_b, -9, 9), filtered))
        smooth = b.let(
            "smooth", self.smoothing * filtered + (1 - self.smoothing) * target if self.smoothing else target
        )
        fit = b.polynomial("fit", [a, Pick(past, 2), Pick(past, 7), smooth], POWERS, COEFFICIENTS)
        b.output("y", Clamp(Pick(fit, 0), -BOUND, BOUND), range=(-BOUND, BOUND))
        b.push(past, a)
        b.update(filtered, smooth)
        b.update(count, Select(count < WARM_UP, count + 1, count))
        b.status(1, "WARMING_UP", count < WARM_UP)
        b.status(2, "OUTSIDE_ENVELOPE", abs(0.1 * a) > 0.1 * ENVELOPE)
        b.status(4, "NOT_FINITE", Fails(Finite(raw_a) & Finite(raw_b)))
        return b.finish()

    def run(self, sensors, edges, state=None):
        lengths = np.diff(edges)
        state = np.zeros((len(lengths), LAGS + 2)) if state is None else state.copy()
        estimates, status = np.empty((len(sensors), 1)), np.empty(len(sensors), int)
        for sample in range(lengths.max()):
            runs = lengths > sample
            rows = edges[:-1][runs] + sample
            past, filtered, count = state[runs, :LAGS], state[runs, -2], state[runs, -1]
            good = np.isfinite(sensors[rows])
            a = np.where(good[:, 0], sensors[rows, 0], past[:, 0])
            target = np.where(good[:, 1], np.clip(sensors[rows, 1], -9, 9), filtered)
            smooth = filtered + (1 - self.smoothing) * (target - filtered)
            x = np.column_stack([a, past[:, 2], past[:, 7], smooth])
            fit = np.prod(x[:, None] ** POWERS, axis=2) @ COEFFICIENTS
            estimates[rows, 0] = np.clip(np.nan_to_num(fit, nan=-BOUND), -BOUND, BOUND)
            status[rows] = (count < WARM_UP) + 2 * (np.abs(a) > ENVELOPE) + 4 * ~good.all(axis=1)
            state[runs] = np.column_stack([a, past[:, :-1], smooth, np.minimum(count + 1, WARM_UP)])
        return SimpleNamespace(estimates=estimates, status=status, state=state)

    def recordings(self):
        rng = np.random.default_rng(0)
        sensors, edges = rng.normal(size=(1200, 2)), edges_of([300, 500, 400])
        sensors[::50, 0] = ENVELOPE  # Exactly on the threshold, where either status is right.
        truth = self.run(sensors, edges).estimates + 0.1 * rng.normal(size=(1200, 1))
        return Recordings(sensors, truth, edges, ("one", "two", "three"))
