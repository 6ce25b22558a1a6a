"""From features to heads: a linear map to a few variables, then a polynomial or a quotient of two for each head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from estigen.arrays import Bools, Floats, Ints
from estigen.codegen.builder import Builder
from estigen.codegen.jit import compiled
from estigen.codegen.terms import Scalar, clamp, select
from estigen.families.polynomial.memory import Block, MemoryValues, lower_accumulation
from estigen.regression.plars import Polynomial
from estigen.regression.plars.monomials import combine, factors_of
from estigen.search.core import Stored, StoredFloats


class Terms(Stored):
    """A stored polynomial. Each of `factors` lists a term's variables, with repeats; the constant has none."""

    factors: tuple[tuple[int, ...], ...]
    coefficients: tuple[float, ...]

    @classmethod
    def of(cls, polynomial: Polynomial) -> Self:
        factors = [tuple(np.repeat(np.arange(len(powers)), powers).tolist()) for powers in polynomial.powers]
        return cls(factors=((), *factors), coefficients=(polynomial.intercept, *polynomial.coefficients.tolist()))

    def renumbered(self, place: Sequence[int]) -> Self:
        return self.model_copy(update={"factors": tuple(tuple(place[v] for v in term) for term in self.factors)})


class Tracker(Stored):
    """Follows the head slowly, and moves by `drift` each sample: a complementary filter.

    `value += drift + gain * (head - value - drift)`. Up to the age `delay` it is the head itself, and then the mean
    since that age until `gain` is the larger.
    """

    drift: Terms
    gain: float = Field(gt=0, le=1)
    delay: int = Field(ge=0)
    compensated: bool = False


class Feedback(Stored):
    """The head's last `lags` values are features. At the start all are `start_offset + start @ features`."""

    lags: int = Field(ge=1)
    start: StoredFloats
    start_offset: float = 0.0


class Head(Stored):
    """`numerator / max(denominator, floor)`, held within `limits` if there are any, and then fed back or tracked."""

    numerator: Terms
    denominator: Terms | None = None
    floor: float = Field(default=1.0, gt=0)
    limits: tuple[float, float] | None = None
    feedback: Feedback | None = None
    tracker: Tracker | None = None

    @property
    def lags(self) -> int:
        return self.feedback.lags if self.feedback else 0

    @property
    def parts(self) -> list[Terms | None]:
        return [self.numerator, self.denominator, self.tracker.drift if self.tracker else None]

    def renumbered(self, place: Sequence[int], features: Bools) -> Self:
        """With each variable at a new place, and with only the given features."""
        changes: dict[str, Stored] = {"numerator": self.numerator.renumbered(place)}
        if self.denominator:
            changes["denominator"] = self.denominator.renumbered(place)
        if self.tracker:
            changes["tracker"] = self.tracker.model_copy(update={"drift": self.tracker.drift.renumbered(place)})
        if self.feedback:
            changes["feedback"] = self.feedback.model_copy(update={"start": self.feedback.start[features]})
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class _Stack:
    """All polynomials over one list of terms. `weights` is (heads, 3, terms), in the order of `Head.parts`."""

    powers: Ints
    weights: Floats


class Readout(Stored):
    """The variables are `projection @ [features, past values of each fed-back head, newest first] + offsets`."""

    projection: StoredFloats
    offsets: StoredFloats
    heads: tuple[Head, ...]

    @property
    def lags(self) -> int:
        return sum(head.lags for head in self.heads)

    @property
    def trackers(self) -> list[Tracker]:
        return [head.tracker for head in self.heads if head.tracker]

    @property
    def state_size(self) -> int:
        """The fed-back values, then each tracker with its carry."""
        return self.lags + sum(1 + tracker.compensated for tracker in self.trackers)

    @property
    def oldest(self) -> int:
        """How far the age has to count."""
        return max([int(self.lags > 0), *(tracker.delay + int(1 / tracker.gain) + 1 for tracker in self.trackers)])

    def used_variables(self) -> Bools:
        """At least one is marked, so that no array is empty."""
        used: Bools = np.asarray(self._stack().powers.any(axis=0))
        used[0] |= not used.any()
        return used

    def used_features(self) -> Bools:
        weights = self.projection[self.used_variables(), : self.projection.shape[1] - self.lags]
        starts = [head.feedback.start for head in self.heads if head.feedback]
        used: Bools = np.asarray(np.vstack([weights, *starts]).any(axis=0))
        used[0] |= not used.any()
        return used

    def keeping(self, features: Bools) -> Self:
        """Without unused variables, and over only the given features."""
        used = self.used_variables()
        return type(self)(
            projection=self.projection[used][:, np.append(features, np.ones(self.lags, dtype=bool))],
            offsets=self.offsets[used],
            heads=tuple(head.renumbered((np.cumsum(used) - 1).tolist(), features) for head in self.heads),
        )

    def run(self, block: Block, state: Floats) -> Floats:
        """The heads, (rows, heads). Advances `state`, (runs, size)."""
        stack, count = self._stack(), block.features.shape[1]
        variables = block.features @ self.projection[:, :count].T + self.offsets
        limits = np.array([(head.floor, *(head.limits or (-np.inf, np.inf))) for head in self.heads])
        if self.lags:
            self._feed_back(block, stack, limits, state, variables)
        parts = combine(variables, stack.powers, stack.weights.reshape(-1, len(stack.powers)).T)
        heads: Floats = parts[:, 0::3] / np.fmax(parts[:, 1::3], limits[:, 0])
        heads = np.fmin(np.fmax(heads, limits[:, 1]), limits[:, 2])
        place = self.lags
        for index, head in enumerate(self.heads):
            if tracker := head.tracker:
                own = state[:, place : place + 1 + tracker.compensated]
                gains = np.maximum(tracker.gain, 1 / np.maximum(block.ages - tracker.delay + 1, 1))
                values = own.sum(axis=1)
                heads[:, index] = track(
                    heads[:, index].copy(), parts[:, 3 * index + 2].copy(), gains, block.edges, values
                )
                own[:] = 0
                own[:, 0] = values
                place += own.shape[1]
        return np.asarray(heads)

    def _feed_back(self, block: Block, stack: _Stack, limits: Floats, state: Floats, variables: Floats) -> None:
        """Add the fed-back values' share to the variables."""
        starts = [block.features @ h.feedback.start + h.feedback.start_offset for h in self.heads if h.feedback]
        lags = np.array([head.lags for head in self.heads])
        fed, past = lags > 0, state[:, : self.lags].copy()
        mixing = np.ascontiguousarray(self.projection[:, -self.lags :])
        arguments = (factors_of(stack.powers), stack.weights[fed], limits[fed], lags[fed], mixing)
        _recur(*arguments, np.column_stack(starts), block.ages, block.edges, past, variables)
        state[:, : self.lags] = past

    def lower(self, b: Builder, memory: MemoryValues, names: Sequence[str]) -> list[Scalar]:
        b.section("The variables of the read-out")
        past = {
            index: _lower_past(b, names[index], head.feedback, memory)
            for index, head in enumerate(self.heads)
            if head.feedback
        }
        sources = [*memory.features, *(value for _, values in past.values() for value in values)]
        variables = b.linear("variables", sources, self.projection, self.offsets)
        b.section("The polynomials")
        stack = self._stack()
        present = np.array([[part is not None for part in head.parts] for head in self.heads])
        parts = iter(b.elements(b.polynomial("polynomials", variables, stack.powers, stack.weights[present])))
        heads = []
        for index, (name, head) in enumerate(zip(names, self.heads, strict=True)):
            value = next(parts)
            if head.denominator:
                divisor = next(parts)
                floor = b.tuned(f"{name}_floor", head.floor, f"The least divisor of {name}")
                value /= b.let(f"{name}_divisor", select(divisor > floor, divisor, floor))
            if head.limits:
                value = clamp(value, *b.elements(b.constant(f"{name}_limits", head.limits, description="Scaled")))
            value = b.let(f"{name}_head", value)
            if head.feedback:
                b.update(past[index][0], [value, *past[index][1][:-1]])
            heads.append(
                _lower_tracker(b, name, head.tracker, value, next(parts), memory.age) if head.tracker else value
            )
        return heads

    def _stack(self) -> _Stack:
        terms = sorted({term for head in self.heads for part in head.parts if part for term in part.factors} | {()})
        places = {term: place for place, term in enumerate(terms)}
        weights = np.zeros((len(self.heads), 3, len(terms)))
        for index, head in enumerate(self.heads):
            weights[index, 1, 0] = head.denominator is None
            for role, part in enumerate(head.parts):
                if part:
                    weights[index, role, [places[term] for term in part.factors]] = part.coefficients
        powers = np.array([np.bincount(np.array(term, dtype=np.int64), minlength=len(self.offsets)) for term in terms])
        return _Stack(powers, weights)


def _lower_past(b: Builder, name: str, feedback: Feedback, memory: MemoryValues) -> tuple[Scalar, list[Scalar]]:
    state = b.state(f"{name}_past", feedback.lags, description="Past estimates, scaled, newest first")
    (start,) = b.elements(b.linear(f"{name}_start", memory.features, feedback.start[None], feedback.start_offset))
    return state, [b.let(f"{name}_before", select(memory.starting, start, value)) for value in b.elements(state)]


def _lower_tracker(b: Builder, name: str, tracker: Tracker, head: Scalar, drift: Scalar, age: Scalar) -> Scalar:
    b.section(f"Track {name}: integrate its drift, and pull slowly towards the polynomial")
    value = b.state(f"{name}_tracked", description="The tracked estimate, scaled")
    seen = b.let(f"{name}_seen", age - b.tuned(f"{name}_delay", tracker.delay - 1, "The age at which tracking begins"))
    mean = b.let(f"{name}_mean_gain", 1 / select(seen > 1, seen, 1))
    steady = b.tuned(f"{name}_tracking_gain", tracker.gain, f"The pull of {name} towards its polynomial")
    gain = b.let(f"{name}_gain", select(mean > steady, mean, steady))
    gap = b.let(f"{name}_gap", b.let(f"{name}_lead", head - value) - drift)
    return lower_accumulation(b, value, drift + gain * gap, tracker.compensated)


@compiled
def track(heads: Floats, drifts: Floats, gains: Floats, edges: Ints, values: Floats) -> Floats:
    """A tracker's value at each row. Advances `values`, one for each run."""
    tracked = np.empty(len(heads))
    for run in range(len(edges) - 1):
        for row in range(edges[run], edges[run + 1]):
            values[run] += drifts[row] + gains[row] * (heads[row] - values[run] - drifts[row])
            tracked[row] = values[run]
    return tracked


@compiled
def _recur(
    factors: Ints,
    weights: Floats,
    limits: Floats,
    lags: Ints,
    mixing: Floats,
    starts: Floats,
    ages: Floats,
    edges: Ints,
    state: Floats,
    variables: Floats,
) -> None:
    base, monomials = np.ones(1 + variables.shape[1]), np.empty(len(factors))
    for run in range(len(edges) - 1):
        past = state[run]
        for row in range(edges[run], edges[run + 1]):
            first = 0
            for head in range(len(lags) if ages[row] == 0 else 0):
                for lag in range(lags[head]):
                    past[first + lag] = starts[row, head]
                first += lags[head]
            for variable in range(variables.shape[1]):
                for lag in range(len(past)):
                    variables[row, variable] += mixing[variable, lag] * past[lag]
                base[variable + 1] = variables[row, variable]
            for term in range(len(factors)):
                monomials[term] = 1.0
                for place in range(factors.shape[1]):
                    monomials[term] *= base[factors[term, place]]
            first = 0
            for head in range(len(lags)):
                above, below = 0.0, 0.0
                for term in range(len(factors)):
                    above += weights[head, 0, term] * monomials[term]
                    below += weights[head, 1, term] * monomials[term]
                value = above / (below if below > limits[head, 0] else limits[head, 0])
                for lag in range(lags[head] - 1, 0, -1):
                    past[first + lag] = past[first + lag - 1]
                past[first] = min(value, limits[head, 2]) if value > limits[head, 1] else limits[head, 1]
                first += lags[head]
