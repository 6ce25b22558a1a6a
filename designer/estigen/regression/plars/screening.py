"""Two ways to nominate terms for exact selection, neither of which forms the candidate matrix."""

from math import comb

import numpy as np
from scipy.linalg import qr

from estigen.arrays import Floats, Ints
from estigen.regression.plars.monomials import all_factors, tabulate

_TAILS_PER_BLOCK = 128
_MOST_HEAD_VALUES = 25_000_000
_SCREEN_WORK = 1e8
_NEIGHBOUR_WORK = 1.5e9


def screening_rows(variables: int, degree: int) -> int:
    """The rows in one window: many where candidates are few, and never more than the tables have room for."""
    affordable = max(2000, int(_SCREEN_WORK / comb(variables + degree, degree)))
    return min(affordable, max(200, _MOST_HEAD_VALUES // comb(variables + degree // 2, degree // 2)))


def best_aligned(base: Floats, carrier: Floats, residual: Floats, degree: int, count: int) -> Ints:
    """The `count` monomials, out of all up to `degree`, that correlate best with the residual.

    A monomial's sorted factors split into a head and a tail of half the degree each. Products of the two half-degree
    tables then hold every candidate's correlation, mean and norm.
    """
    base = base.astype(np.float32)
    heads = all_factors(len(base) - 1, degree // 2)
    head_ends = heads.max(axis=1, initial=0)
    heads, head_ends = heads[np.argsort(head_ends, kind="stable")], np.sort(head_ends)
    tails = all_factors(len(base) - 1, degree - degree // 2)

    unit = carrier / np.linalg.norm(carrier)
    residual = residual - unit * (unit @ residual)
    probes = (np.stack([residual / (np.linalg.norm(residual) or 1.0), unit]) * unit).astype(np.float32)
    head_table = tabulate(base, heads)
    probed = head_table[:, None, :] * probes
    head_table *= head_table * probes[1]

    best_scores, best = np.zeros(0, dtype=np.float32), np.zeros((0, degree), dtype=np.int64)
    for start in range(0, len(tails), _TAILS_PER_BLOCK):
        block = tails[start : start + _TAILS_PER_BLOCK]
        reach = int(np.searchsorted(head_ends, block[-1, 0], side="right"))
        scores = _alignments(probed[:reach], head_table[:reach], tabulate(base, block))
        bar = best_scores[-1] if len(best) == count else 0.0
        head, tail = np.nonzero((scores > bar) & (head_ends[:reach, None] <= block[:, 0]))
        best_scores = np.concatenate([best_scores, scores[head, tail]])
        order = np.argsort(-best_scores, kind="stable")[:count]
        best_scores, best = best_scores[order], np.vstack([best, np.hstack([heads[head], block[tail]])])[order]
    return best


def _alignments(probed_heads: Floats, squared_heads: Floats, tails: Floats) -> Floats:
    """Squared correlations, (heads, tails). A candidate that overflows float32 scores NaN or 0, and is passed over."""
    with np.errstate(all="ignore"):
        products = probed_heads.reshape(-1, tails.shape[1]) @ tails.T
        norms = squared_heads @ np.square(tails, out=tails).T
        scores: Floats = products[0::2] ** 2 / np.maximum(norms - products[1::2] ** 2, 1e-5 * norms)
    return scores


def best_neighbours(
    base: Floats, carrier: Floats, residual: Floats, chosen: Ints, count: int, rng: np.random.Generator
) -> Ints:
    """The best monomials that differ from a chosen one by a factor added, removed or replaced.

    Among nearly collinear variables plain correlation says little, so these are scored by what their part orthogonal
    to the chosen terms explains.
    """
    model = np.vstack([carrier, tabulate(base, chosen) * carrier])
    basis = qr(model.T, mode="economic", overwrite_a=True, check_finite=False)[0]
    probes = np.column_stack([residual - basis @ (basis.T @ residual), basis])
    stems = _stems(chosen)
    affordable = max(8, int(_NEIGHBOUR_WORK / (base.size * (probes.shape[1] + 16))))
    stems = stems[rng.permutation(len(stems))[:affordable]]
    stem_table = tabulate(base, stems) * carrier
    norms = stem_table**2 @ (base**2).T
    group = max(1, 96 // len(base))
    products = np.vstack(
        [
            (stem_table[start : start + group, None] * base).reshape(-1, base.shape[1]) @ probes
            for start in range(0, len(stems), group)
        ]
    )
    free = norms.ravel() - np.sum(products[:, 1:] ** 2, axis=1)
    scores = np.divide(products[:, 0] ** 2, free, out=np.zeros_like(free), where=free > 1e-13 * norms.ravel())
    stem, variable = np.divmod(np.argsort(-scores, kind="stable")[: 4 * count], len(base))
    return distinct(np.sort(np.column_stack([stems[stem], variable]), axis=1))[:count]


def _stems(chosen: Ints) -> Ints:
    """The constant, and each chosen monomial with one factor (or one place of its padding) left out."""
    degree = chosen.shape[1]
    parents = [np.delete(chosen, place, axis=1) for place in range(degree)]
    return distinct(np.vstack([np.zeros((1, degree - 1), dtype=np.int64), *parents]))


def distinct(factors: Ints) -> Ints:
    """Each monomial once, in order of first appearance."""
    terms = list(dict.fromkeys(map(tuple, factors.tolist())))
    return np.array(terms, dtype=np.int64).reshape(len(terms), factors.shape[1])
