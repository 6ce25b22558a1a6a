"""A Kalman filter on a few modes, whose gain follows a schedule in place of a covariance.

With f(z) = (z, chosen products of z, 1), a step is

    z += K[stage] (y - C f(z));  estimates = D f(z);  z = A f(z)
"""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from estigen.arrays import Bools, Floats, Ints
from estigen.codegen.builder import Builder
from estigen.codegen.jit import compiled
from estigen.codegen.terms import Scalar, Term, any_of, clamp, fails, least, select
from estigen.codegen.vectors import part, pick, product, reduced, taken
from estigen.search.core import Core, CoreRun, CoreValues, Description, Readings, Stored, StoredFloats, StoredInts

STAGE_LENGTHS = (1, 1, 1, 1, 2, 2, 4, 4, 8, 8, 16, 16, 32, 32, 64, 64)
"""The samples for which each gain is used. The last gain stays."""
WATCHED_FROM = 8
"""The stage from which innovations are held against their limits."""
STRIKES = 4
"""After so many samples in a row that the model cannot explain, the filter starts afresh."""
_UNROLLED = 8
"""For a plant from matrices, any longer vector is worked on in loops."""


def features(modes: Floats, products: Ints) -> Floats:
    """f(z), for rows of modes."""
    return np.hstack([modes, modes[:, products[:, 0]] * modes[:, products[:, 1]], np.ones((len(modes), 1))])


class ModalReadout(Stored):
    """One target: `weights` @ f(z), spread over points as `shapes` @ (that, 1), of which `extreme` takes one.

    `extreme` is 1 for the largest, -1 for the largest with its sign changed, and 0 to keep them all.
    """

    weights: StoredFloats
    shapes: StoredFloats | None = None
    extreme: Literal[-1, 0, 1] = 0

    def __call__(self, terms: Floats) -> Floats:
        values = terms @ self.weights.T
        if self.shapes is not None:
            values = values @ self.shapes[:, :-1].T + self.shapes[:, -1]
        return self.extreme * values.max(axis=1, keepdims=True) if self.extreme else values

    def lower(self, b: Builder, name: str, terms: Sequence[Scalar]) -> list[Scalar]:
        values = _affine(b, f"{name} weights", terms, self.weights)
        if self.shapes is not None:
            values = _affine(b, f"{name} points", [values], self.shapes)
        return [self.extreme * reduced("largest", values)] if self.extreme else b.elements(values)


class ModalCore(Core):
    """`transition` is A and `sensing` C. `gains` is (stages, modes, sensors). `pairs` lists the products' modes.

    The modes are held within `reach` either way, and an innovation beyond its `limits` is a strike.
    """

    kind: Literal["modal"] = "modal"
    pairs: StoredInts
    transition: StoredFloats
    sensing: StoredFloats
    gains: StoredFloats
    reach: StoredFloats
    limits: StoredFloats
    readouts: tuple[ModalReadout, ...]

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        modes, sensors = len(self.reach), len(self.spec.sensors)
        terms = modes + len(self.products) + 1
        shapes = (self.transition.shape, self.sensing.shape, self.gains.shape[1:], self.limits.shape)
        if (
            shapes != ((modes, terms), (sensors, terms), (modes, sensors), (sensors,))
            or not 0 < len(self.gains) <= len(STAGE_LENGTHS) + 1
            or not np.isin(self.pairs, range(modes)).all()
            or sum(each(np.zeros((1, terms))).size for each in self.readouts) != len(self.spec.target_columns)
        ):
            raise ValueError("the sizes of the filter's matrices do not agree")
        return self

    @property
    def products(self) -> Ints:
        return self.pairs.reshape(-1, 2)

    @property
    def method(self) -> str:
        return "kalman"

    @property
    def _lengths(self) -> Floats:
        return np.array([*STAGE_LENGTHS[: len(self.gains) - 1], 1], dtype=np.float64)

    def reference(self, readings: Readings, state: Floats) -> CoreRun:
        state, rows = np.array(state, dtype=np.float64, order="C"), len(readings.values)
        modes, restarted = np.empty((rows, len(self.reach))), np.zeros(rows, dtype=bool)
        model = (self.products, self.transition, self.sensing, self.gains, self._lengths, self.reach, self.limits)
        arguments: list[Any] = [readings.values, readings.usable, readings.edges, *model, state, modes, restarted]
        _filter(*(np.ascontiguousarray(each) for each in arguments))
        terms = features(modes, self.products)
        estimates, saturated = np.hstack([readout(terms) for readout in self.readouts]), np.abs(modes) >= self.reach
        return CoreRun(estimates, state, restarted=restarted, saturated=np.asarray(saturated.any(axis=1)))

    def lower(self, builder: Builder, values: Sequence[Scalar], usable: Sequence[Scalar]) -> CoreValues:
        b = builder
        b.unroll = b.unroll if self.spec.fields else _UNROLLED
        prior = b.state("modes", len(self.reach), description="The modes that the model expects")
        stage = b.counter("stage", description="The place in the schedule of gains")
        done = b.counter("done", description="Samples of this stage that are done")
        strikes = b.counter("strikes", description="Samples in a row that the model could not explain")
        with b.function("correct", "z += K[stage] (sensors - C f(z))"):
            expected = b.elements(_affine(b, "expected", self._terms(b, prior), self.sensing))
            innovations = [
                b.let(f"{name}_innovation", select(is_usable, value - guess, 0))
                for name, value, is_usable, guess in zip(self.spec.sensors, values, usable, expected, strict=True)
            ]
            reach = b.constant("reach", self.reach, description="The bound on each mode")
            free = b.let("unbounded", prior + b.let("correction", self._correction(b, stage, innovations)))
            modes = b.let("corrected", clamp(free, -reach, reach))
            saturated = b.let("saturated", b.anywhere(fails((-reach < free) & (free < reach))))
            terms = self._terms(b, modes)
        with b.function("read_targets", "estimates = D f(z)"):
            pairs = zip(self.spec.targets, self.readouts, strict=True)
            estimates = [estimate for name, readout in pairs for estimate in readout.lower(b, name, terms)]
        with b.function("predict", "Start afresh if the model has lost the plant. Otherwise next z = A f(z)."):
            limits = b.constant("innovation_limits", self.limits, description="An innovation beyond these is a strike")
            beyond = any_of(abs(each) > limit for each, limit in zip(innovations, b.elements(limits), strict=True))
            struck = b.let("struck", select(beyond & (stage >= WATCHED_FROM), least(strikes, STRIKES) + 1, 0))
            lost, last = b.let("lost_track", struck >= STRIKES), len(self.gains) - 1
            b.update(prior, select(lost, 0, _affine(b, "predicted", terms, self.transition)))
            lengths = b.constant("stage_lengths", self._lengths, kind="int", description="The samples of each stage")
            counted = b.let("counted", least(done, max(STAGE_LENGTHS)) + 1)
            ends = b.let("stage_ends", counted >= pick(lengths, stage))
            b.update(stage, select(lost, 0, select(ends, least(stage, last - 1) + 1, stage)))
            b.update(done, select(lost | ends, 0, counted))
            b.update(strikes, select(lost, 0, struck))
        return CoreValues(estimates, restarted=lost, saturated=saturated)

    def describe(self) -> Description:
        modes, products = len(self.reach), len(self.products)
        model = f"quadratic, with {products} products of modes" if products else "linear"
        return Description(
            f"a Kalman filter on {modes} modes with scheduled gains",
            [
                "f(z) = (z, products of z, 1)" if products else "f(z) = (z, 1)",
                "z += K[stage] (sensors - C f(z))",
                "estimates = D f(z)",
                "next z = A f(z)",
            ],
            {
                "Reduced model": f"{modes} modes, {model}",
                "Gains": f"{len(self.gains)}, constant after {sum(STAGE_LENGTHS[: len(self.gains) - 1])} samples",
            },
        )

    def _terms(self, b: Builder, modes: Scalar) -> list[Scalar]:
        return [modes, *(b.let("product", pick(modes, i) * pick(modes, j)) for i, j in self.products.tolist())]

    def _correction(self, b: Builder, stage: Scalar, innovations: Sequence[Scalar]) -> Term:
        gains = b.constant("gains", np.moveaxis(self.gains, 0, -1).ravel(), description="By mode, sensor and stage")
        starts = len(self.gains) * np.arange(self.gains[0].size)
        if self.spec.fields:
            now = b.value(
                [pick(part(gains, range(first, first + len(self.gains))), stage) for first in starts.tolist()]
            )
        else:
            firsts = b.constant("gain_starts", starts, kind="int", calibratable=False, description="Of each schedule")
            held = b.let("stage_held", least(select(stage > 0, stage, 0), len(self.gains) - 1))
            now = b.let("gain", taken(gains, firsts + held))
        return product(now, b.value(list(innovations)), len(innovations))


def _affine(b: Builder, name: str, terms: Sequence[Scalar], matrix: Floats) -> Scalar:
    return b.linear(name, list(terms) if terms[1:] else terms[0], matrix[:, :-1], matrix[:, -1])


@compiled
def _apply(matrix: Floats, products: Ints, modes: Floats, result: Floats) -> None:
    for row in range(len(matrix)):
        total = matrix[row, -1]
        for i in range(len(modes)):
            total += matrix[row, i] * modes[i]
        for p in range(len(products)):
            total += matrix[row, len(modes) + p] * modes[products[p, 0]] * modes[products[p, 1]]
        result[row] = total


@compiled
def _filter(
    values: Floats,
    usable: Bools,
    edges: Ints,
    products: Ints,
    transition: Floats,
    sensing: Floats,
    gains: Floats,
    lengths: Floats,
    reach: Floats,
    limits: Floats,
    states: Floats,
    modes: Floats,
    restarted: Bools,
) -> None:
    size, innovations = len(reach), np.empty(len(limits))
    for run in range(len(edges) - 1):
        state = states[run]
        for row in range(edges[run], edges[run + 1]):
            stage, beyond = min(max(int(state[size]), 0), len(gains) - 1), False
            _apply(sensing, products, state[:size], innovations)
            for s in range(len(limits)):
                innovations[s] = values[row, s] - innovations[s] if usable[row, s] else 0.0
                beyond |= abs(innovations[s]) > limits[s]
            for i in range(size):
                mode = state[i]
                for s in range(len(limits)):
                    mode += gains[stage, i, s] * innovations[s]
                modes[row, i] = min(mode, reach[i]) if mode > -reach[i] else -reach[i]
            _apply(transition, products, modes[row], state[:size])
            state[size + 2] = state[size + 2] + 1 if beyond and stage >= WATCHED_FROM else 0.0
            state[size + 1] += 1
            if state[size + 1] >= lengths[stage]:
                state[size], state[size + 1] = min(stage + 1, len(gains) - 1), 0.0
            if state[size + 2] >= STRIKES:
                restarted[row] = True
                for i in range(len(state)):
                    state[i] = 0.0
