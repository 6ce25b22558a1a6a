"""The loss that every choice minimises, with what is needed to tell a real difference from luck."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats, Ints

RESET_WEIGHT = 0.2
"""The share of a loss that comes from resets in mid-run. The rest comes from cold starts."""
_RESOLUTION = 1e-6
"""Of float32, as a share of a target's spread. Differences below it are not worth any operation."""


@dataclass(frozen=True)
class Criterion:
    """A target's loss is the geometric mean of these statistics of its absolute error, with these weights."""

    mean: float = 0.0
    rms: float = 0.0
    p80: float = 0.0
    p99: float = 0.0
    max: float = 0.0


TYPICAL_AND_LARGE = Criterion(rms=1, p80=1, p99=1)
WITH_THE_WORST = Criterion(rms=3, max=1)
RMS = Criterion(rms=1)


@dataclass(frozen=True)
class Score:
    """`losses` has one for each target. `influence`, (targets, blocks), is each block's part in the sampling error of
    their logarithms: the infinitesimal jackknife. Scores can be compared if they come from the same rows and blocks.
    """

    losses: Floats
    influence: Floats

    @classmethod
    def exact(cls, loss: float) -> Self:
        """A loss with no known sampling error."""
        return cls(np.array([loss]), np.zeros((1, 1)))

    @classmethod
    def joined(cls, scores: Sequence["Score"]) -> Self:
        """With the targets of all of them."""
        return cls(np.concatenate([s.losses for s in scores]), np.vstack([s.influence for s in scores]))

    @cached_property
    def loss(self) -> float:
        """The geometric mean over the targets."""
        return float(np.exp(np.log(self.losses).mean()))

    def target(self, index: int) -> "Score":
        return Score(self.losses[index : index + 1], self.influence[index : index + 1])

    def scaled(self, factor: float | Floats) -> "Score":
        return Score(self.losses * factor, self.influence)

    def pooled(self, weights: Floats) -> "Score":
        """As one target, whose squared loss is the weighted sum of these, as for the modes of a field."""
        squares = weights * self.losses**2
        return Score(np.sqrt([squares.sum()]), (squares / squares.sum() @ self.influence)[None])


class Objective:
    """Scores errors on fixed rows, relative to each target's spread. It is set up once, and is then quick to call.

    `truth` is (rows, columns), and NaN without a reference. `blocks` numbers the rows that err together, from 0.
    `targets` has each target's columns, which are pooled; by default each column is a target. Only the `scored` rows
    count, and those that follow a reset count by `RESET_WEIGHT`.
    """

    def __init__(
        self,
        criterion: Criterion,
        truth: Floats,
        blocks: Ints,
        targets: Sequence[slice] | None = None,
        is_reset: Bools | None = None,
        scored: Bools | None = None,
    ) -> None:
        self._criterion, self._blocks = criterion, int(blocks.max(initial=0)) + 1
        known = np.isfinite(truth) if scored is None else np.isfinite(truth) & scored[:, None]
        is_reset = np.zeros(len(truth), dtype=bool) if is_reset is None else is_reset
        self._groups: list[list[tuple[float, _Group]]] = []
        scales = []
        for span in targets or [slice(column, column + 1) for column in range(truth.shape[1])]:
            parts = [(1 - RESET_WEIGHT, ~is_reset), (RESET_WEIGHT, is_reset)]
            masks = [(weight, mask) for weight, rows in parts if (mask := known[:, span] & rows[:, None]).any()]
            total = sum(weight for weight, _ in masks)
            self._groups.append([(w / total, _Group(mask, span, truth.shape[1], blocks)) for w, mask in masks])
            values = truth[:, span][masks[0][1]] if masks else np.ones(1)
            scales.append(float(values.std() or np.abs(values).max() or 1.0))
        self.scales: Floats = np.array(scales)

    def __call__(self, errors: Floats) -> Score:
        """`errors` has the shape of the truth. A target with an error that is not finite has an infinite loss."""
        logs, influence = np.zeros(len(self.scales)), np.zeros((len(self.scales), self._blocks))
        flat = np.ravel(errors)
        for target, (groups, scale) in enumerate(zip(self._groups, self.scales, strict=True)):
            for weight, group in groups:
                log, parts = group.log_loss(self._criterion, flat, scale)
                logs[target] += weight * log
                influence[target, group.blocks] += weight * parts
        return Score(np.exp(logs), influence)


class _Group:
    """One target's values in the cold runs or in the resets, in order of their blocks."""

    def __init__(self, mask: Bools, span: slice, width: int, blocks: Ints) -> None:
        order = np.argsort(blocks, kind="stable")
        places, columns = np.nonzero(mask[order])
        self._places = order[places] * width + span.start + columns
        self._firsts = np.flatnonzero(np.diff(numbers := blocks[order[places]], prepend=-1))
        self.blocks = numbers[self._firsts]
        self._shares = np.diff(self._firsts, append=len(places)) / len(places)

    def log_loss(self, criterion: Criterion, errors: Floats, scale: float) -> tuple[float, Floats]:
        """The logarithm of the loss, and each block's influence on it."""
        sizes, floor = np.abs(errors.take(self._places)), _RESOLUTION * scale
        if not (largest := float(sizes.max())) < 1e150:
            return np.inf, np.zeros(len(self.blocks))
        terms = []
        if criterion.mean:
            terms.append((criterion.mean, *self._mean(sizes)))
        if criterion.rms or criterion.max:
            square, parts = self._mean(sizes * sizes)
            # A maximum has no influence function, so it borrows that of the RMS.
            terms += [(criterion.rms, square**0.5, parts / 2), (criterion.max, largest, parts / 2)]
        if criterion.p80 or criterion.p99:
            ordered = np.sort(sizes)
            terms.append((criterion.p80, *self._quantile(sizes, ordered, 0.8, floor)))
            terms.append((criterion.p99, *self._quantile(sizes, ordered, 0.99, floor)))
        total = sum(weight for weight, _, _ in terms)
        log = sum(weight * np.log((value + floor) / scale) for weight, value, _ in terms)
        influence = sum(weight * value / (value + floor) * parts for weight, value, parts in terms)
        return float(log / total), np.asarray(influence / total)

    def _mean(self, values: Floats) -> tuple[float, Floats]:
        sums = np.add.reduceat(values, self._firsts)
        total = float(sums.sum())
        return total / len(values), sums / total - self._shares if total else sums

    def _quantile(self, sizes: Floats, ordered: Floats, level: float, floor: float) -> tuple[float, Floats]:
        """A block moves a quantile by its excess of values above it, over the density there."""
        step = (1 - level) / 2
        below, value, above = ordered[np.rint((level + step * np.arange(-1, 2)) * (len(sizes) - 1)).astype(np.int64)]
        beyond = np.add.reduceat(sizes > value, self._firsts, dtype=np.int32) / len(sizes)
        slope = np.log((above + floor) / (below + floor)) / (2 * step)
        return float(value), slope * (beyond - beyond.sum() * self._shares)
