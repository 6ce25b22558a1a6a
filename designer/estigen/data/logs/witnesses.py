"""Whether another channel bears out some suspect values, as it does a real pulse or step."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from estigen.arrays import Floats, Ints
from estigen.formats.timing import typical_step

FEWEST_ROWS = 30
CHANCE = 1e-3
"""What is less likely than this is not put down to chance."""

_STRIDES = (1, 4, 16)
_LAGS, _LEADS = 8, 3
_MOST_ROWS = 4000
_REACH = 50_000
"""A model sees this many rows on each side of the middle suspect."""


@dataclass(frozen=True)
class Series:
    """A channel's values, NaN where it has none, at times that never decrease."""

    times: Floats
    values: Floats

    def at(self, rows: Ints) -> "Series":
        return Series(self.times[rows], self.values[rows])


def stirs(witness: Series, moments: Floats) -> bool:
    """Whether a channel bends more around those moments than elsewhere, by Fisher's method at a few time scales."""
    count, times = len(witness.times), witness.times
    if count < FEWEST_ROWS or not typical_step(times):
        return False
    elsewhere = times[:: count // _MOST_ROWS + 1]
    following = np.searchsorted(moments, elsewhere)
    distances = np.minimum(*(np.abs(moments.take(following - back, mode="clip") - elsewhere) for back in (0, 1)))
    for stride in _STRIDES:
        offsets = np.arange(-4, 5) * stride * typical_step(times)
        # Where the moments leave little else, the comparison is with the quarter that is furthest from them.
        calm = elsewhere[distances >= min(1.2 * offsets[-1], np.quantile(distances, 0.75))]
        # Moments that share a bend are not independent.
        apart = moments[np.unique(moments // (2 * offsets[-1]), return_index=True)[1]]
        around, usual = (
            np.abs(np.diff(np.interp(at[:, None] + offsets, times, witness.values), 2)).max(axis=1)
            for at in (apart[:: len(apart) // 100 + 1], calm)
        )
        shares = 1 - np.searchsorted(np.sort(usual), around * (1 - 1e-9)) / len(usual)
        # Even the largest bend of a short log is near a given moment fairly often, but is still worth believing.
        shares = np.maximum(shares, 8 * stride / count if stride > 1 else CHANCE)
        if special.gammaincc(len(shares), -np.log(np.minimum(shares, 1)).sum()) < 3 * CHANCE / np.sqrt(len(shares)):
            return True
    return False


def follows(witness: Series, suspects: Series, rows: Ints, like_the_rest: bool) -> bool:
    """Whether a linear model predicts a channel better from the `rows` of another than from their neighbours.

    This finds a weak, slow or late response. The model is never fitted to the rows that it judges: it learns from the
    rest of the channel, and unless they must act `like_the_rest`, also from the other half of the suspects.
    """
    first = max(int(rows[len(rows) // 2]) - _REACH, 0)
    near = np.arange(first, min(first + 2 * _REACH, len(suspects.times)))
    suspects, rows = suspects.at(near), rows[(rows >= first) & (rows <= near[-1])] - first
    if min(len(witness.times), len(near) - len(rows)) < FEWEST_ROWS or not (step := typical_step(suspects.times)):
        return False
    times, rest = suspects.times, np.delete(np.arange(len(suspects.times)), rows)
    bridged = np.interp(times, times[rest], suspects.values[rest])
    signals = np.stack([np.interp(times, witness.times, witness.values), bridged, suspects.values - bridged])
    rows_per_value = max(round(typical_step(witness.times[:_REACH]) / step), 1)
    for stride in _STRIDES:
        width = stride * rows_per_value
        if (count := len(times) // width) < 2 * FEWEST_ROWS:
            break
        means = signals[:, : count * width].reshape(3, count, width).mean(axis=2)
        own, usual, excess = sliding_window_view(means, _LAGS + 1 + _LEADS, axis=1)
        hit, calm = (np.flatnonzero(excess.any(axis=1) == wanted) for wanted in (True, False))
        hit, calm = hit[:_MOST_ROWS], calm[:: len(calm) // _MOST_ROWS + 1]
        chosen = np.append(hit, calm)
        base = np.column_stack([usual[chosen], own[chosen, :_LAGS]])
        base, goal = base - base.mean(axis=0), own[chosen, _LAGS] - own[chosen, _LAGS].mean()
        base, extra = (
            np.pad(base, ((0, 0), (0, 1)), constant_values=1),
            np.pad(excess[chosen], ((0, 0), (0, _LAGS + 1))),
        )
        for folds in (1,) if like_the_rest else (1, 2):
            if _predicts(base, extra, goal, np.array_split(np.arange(len(hit)), folds)):
                return True
    return False


def _predicts(base: Floats, extra: Floats, goal: Floats, folds: list[Ints]) -> bool:
    """Whether, on each fold's rows, a regression on the other rows gains by the `extra` part of its inputs."""
    gain = effect = doubt = 0.0
    for fold in folds:
        inputs, known = np.delete(base + extra, fold, axis=0), np.delete(goal, fold)
        if not len(fold) or len(known) < 2 * inputs.shape[1]:
            return False
        plain = np.delete(base, fold, axis=0)
        inverse = _inverse_gram(inputs)
        weights = inverse @ (known @ inputs)
        noise = np.mean((known - inputs @ weights) ** 2) + 1e-12 * goal.var() + 1e-300
        without = np.sum((goal[fold] - base[fold] @ (_inverse_gram(plain) @ (known @ plain))) ** 2)
        left = np.sum((goal[fold] - (base[fold] + extra[fold]) @ weights) ** 2)
        gain += (without - left) / max(noise, left / len(fold))
        effect += np.sum((extra[fold] @ weights) ** 2) / noise
        doubt += np.sum(extra[fold] @ inverse * extra[fold])
    # The gain is five standard errors, and the response is more than the weights' own errors would make.
    return gain > 25 and effect > 3 * doubt


def _inverse_gram(inputs: Floats) -> Floats:
    scales = 1 / (np.linalg.norm(inputs, axis=0) + 1e-100)
    gram = (inputs * scales).T @ (inputs * scales)
    inverse: Floats = np.linalg.pinv(gram, 1e-12, hermitian=True) * np.outer(scales, scales)
    return inverse


def switches(witness: Series, suspects: Series, rows: Ints) -> bool:
    """Whether the rows come back whenever a channel is in a certain band, as those of a cut-off do."""
    if len(witness.times) < FEWEST_ROWS or rows[-1] - rows[0] < len(rows) or len(rows) < FEWEST_ROWS / 3:
        return False
    levels = np.interp(suspects.times, witness.times, witness.values)
    return bool(np.count_nonzero((levels >= levels[rows].min()) & (levels <= levels[rows].max())) < 1.5 * len(rows))
