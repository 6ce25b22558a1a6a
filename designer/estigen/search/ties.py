"""The one rule for whether a difference in loss counts: it must exceed its paired standard error."""

import numpy as np

from estigen.search.objective import Score

LEAST_GAIN = 0.03
"""Hundreds of scenarios can prove a gain of half a percent, which no user would pay twice the operations for."""
WIDEST_TIE = 0.10
"""On a short log, or where one scenario makes most of the error, the standard error would let a poor design tie."""


def standard_error(one: Score, other: Score) -> float:
    """Of the logarithm of the ratio of their losses. Both saw the same blocks, so the luck that they share cancels."""
    parts = one.influence.mean(axis=0) - other.influence.mean(axis=0)
    return float(np.sqrt(parts @ parts * len(parts) / max(len(parts) - 1, 1)))


def beats(one: Score, other: Score) -> bool:
    """Whether `one` is better than `other` by more than a tie, over all targets together."""
    return bool(one.loss * (1 + np.clip(standard_error(one, other), LEAST_GAIN, WIDEST_TIE)) < other.loss)


def targets_won(one: Score, other: Score) -> list[int]:
    """The targets on which `one` beats `other`."""
    return [index for index in range(len(one.losses)) if beats(one.target(index), other.target(index))]


def beats_anywhere(one: Score, other: Score) -> bool:
    """Over all targets or on any one, so that a target that is hard to estimate hides no other."""
    return beats(one, other) or bool(targets_won(one, other))
