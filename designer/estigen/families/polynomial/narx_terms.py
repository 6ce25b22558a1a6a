"""Which terms a fed-back polynomial has, chosen by their effect on its free run.

A term that fits one step well may do nothing for the run, or wreck it. So each round linearises the run about the
present model, takes in the candidates whose effects explain its error on blocks that they were not fitted to, drops
those that no longer do, and refines the result on the true run.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.families.polynomial.narx_loop import FreeRun, fragile, refined
from estigen.regression.stepwise import Stepwise, screened_gains

_BLOCKS = 8
_SCREENED, _SCREENING_ROWS, _POOL = 800, 4000, 80
_PRICE_OF_A_FACTOR = 0.1
_MOST_ROUNDS = 30


@dataclass(frozen=True)
class NarxModel:
    factors: Ints
    coefficients: Floats
    error: float


def grow(run: FreeRun, max_terms: int, rng: np.random.Generator) -> list[NarxModel]:
    """The models from the given one on, each better than the last. `max_terms` does not count the constant."""
    # What a term must gain, as a share of the error: about what the best useless one would, on few rows.
    bar = float(np.clip(15 / np.count_nonzero(run.loop.weights), 0.001, 0.03))
    if len(run.factors) > max_terms + 1:
        run = _round(run, run.factors[:0], max_terms + 1, bar) or run
    path, misses = [NarxModel(run.factors, run.coefficients, run.error)], 0
    shunned = run.factors[:0]
    for _ in range(_MOST_ROUNDS):
        candidates = _without(_neighbours(run.factors, run.loop.variables), np.vstack([run.factors, shunned]))
        trial = _round(run, _most_promising(run, candidates, rng), max_terms + 1, bar)
        if trial is None or trial.error >= run.error * (1 + bar / 2) ** (len(run.factors) - len(trial.factors)):
            misses += 1
        elif len(added := _without(trial.factors, run.factors)) and fragile(trial):
            # The likeliest cause is the new term with the most fed-back factors.
            risks = 2 * np.sum(added >= run.loop.first_fed_back, axis=1) + np.count_nonzero(added, axis=1)
            shunned = np.vstack([shunned, added[risks.argmax()]])
        else:
            run, misses = trial, 0
            path.append(NarxModel(run.factors, run.coefficients, run.error))
        # Screening sees some of the rows and candidates, so another round may find what this one missed.
        exhaustive = len(candidates) <= _SCREENED and len(run.residuals) <= _SCREENING_ROWS
        if misses > (0 if exhaustive else 1) or run.error < 1e-13 * len(run.residuals):
            break
    return path


def _without(terms: Ints, others: Ints) -> Ints:
    """The distinct terms that are not among the others."""
    both = np.vstack([others, terms])
    _, firsts = np.unique(both @ (both.max() + 1) ** np.arange(both.shape[1]), return_index=True)
    new: Ints = both[firsts[firsts >= len(others)]]
    return new


def _neighbours(factors: Ints, variables: int) -> Ints:
    """The terms that differ from one of the model's by a factor, and the powers of its variables."""
    degree = factors.shape[1]
    changed = np.tile(factors[:, None, None], (1, degree, variables, 1))
    for place in range(degree):
        changed[:, place, :, place] = np.arange(variables)
    powers = (np.unique(factors)[:, None, None] * np.tri(degree, dtype=np.int64)).reshape(-1, degree)
    return np.sort(np.vstack([changed.reshape(-1, degree), powers]), axis=1)


def _most_promising(run: FreeRun, candidates: Ints, rng: np.random.Generator) -> Ints:
    if len(candidates) <= _POOL:
        return candidates
    # Linear terms and those in the model's own variables go first.
    novelty = ~np.isin(candidates, run.factors).all(axis=1) & (np.count_nonzero(candidates, axis=1) > 1)
    candidates = candidates[np.argsort(rng.random(len(candidates)) + 0.7 * novelty)[:_SCREENED]]
    known = np.flatnonzero(run.loop.weights)
    first = int(np.clip(rng.choice(known) - _SCREENING_ROWS // 2, 0, max(len(run.residuals) - _SCREENING_ROWS, 0)))
    rows = slice(first, first + _SCREENING_ROWS)
    present, effects = run.effects(run.factors, rows), run.effects(candidates, rows)
    gains = screened_gains(present, effects, run.residuals[rows], run.shrinkage(candidates))
    return candidates[np.argsort(-gains)[:_POOL]]


def _round(run: FreeRun, candidates: Ints, size: int, bar: float) -> FreeRun | None:
    pool, present = np.vstack([run.factors, candidates]), list(range(len(run.factors)))
    linearised = _Linearised(run, pool)
    chosen = linearised.selected(len(present), size, bar)
    if chosen == present:
        return None
    trial = run.loop.run(pool[chosen], linearised.fit(chosen))
    if trial.error > run.error:
        # The linearised step went too far: get there by damped steps with all the terms, and drop afterwards.
        both = sorted({*present, *chosen})
        whole = refined(run.loop.run(pool[both], np.pad(run.coefficients, (0, len(both) - len(present)))), 4)
        trial = run.loop.run(pool[chosen], _Linearised(whole, pool[both]).fit([both.index(term) for term in chosen]))
    return refined(trial, 4)


class _Linearised:
    """The run as a linear regression on a pool's effects, whose first terms are the model's, in blocks of rows."""

    def __init__(self, run: FreeRun, pool: Ints) -> None:
        effects = run.effects(pool)
        self._scales = np.sqrt(np.einsum("ij,ij->j", effects, effects)) + 1e-150
        effects /= self._scales
        self._present = np.pad(run.coefficients, (0, len(pool) - len(run.factors))) * self._scales
        known = np.flatnonzero(run.loop.weights)
        blocks = [slice(a, b) for a, b in pairwise([*known[np.arange(_BLOCKS) * len(known) // _BLOCKS], None])]
        # Sums are of the residual rather than the target, which keeps their digits when the fit is close.
        self._grams = np.array([effects[rows].T @ effects[rows] for rows in blocks])
        self._moments = np.array([run.residuals[rows] @ effects[rows] for rows in blocks])
        self._error, self._ridge = run.error, run.shrinkage(pool) + 1e-11
        self._gram = self._grams.sum(axis=0) + np.diag(self._ridge)
        self._pulls = self._moments + self._grams @ self._present
        self._pull = self._pulls.sum(axis=0)
        self._prices = 1 + _PRICE_OF_A_FACTOR * np.count_nonzero(pool, axis=1)

    def fit(self, chosen: list[int]) -> Floats:
        fitted: Floats = np.linalg.solve(self._gram[np.ix_(chosen, chosen)], self._pull[chosen]) / self._scales[chosen]
        return fitted

    def held_out_error(self, chosen: Ints) -> float:
        """The squared error of each block under a fit to the others."""
        grams = self._gram[np.ix_(chosen, chosen)] - self._grams[:, chosen][:, :, chosen]
        steps = np.tile(-self._present, (_BLOCKS, 1))
        steps[:, chosen] += np.linalg.solve(grams, (self._pull - self._pulls)[:, chosen, None])[..., 0]
        return self._error + float(np.sum(steps * ((self._grams @ steps[..., None])[..., 0] - 2 * self._moments)))

    def selected(self, present: int, size: int, bar: float) -> list[int]:
        """The first `present` terms with a few more that lower the held-out error, less those that do not."""
        fit = Stepwise(self._gram, self._pull, tolerance=0.0).include(range(present))
        error = self.held_out_error(fit.chosen)
        for _ in range(max(2, present // 4)):
            gains = fit.gains() / self._prices
            for term in np.argsort(-gains)[: min(6, np.count_nonzero(gains))]:
                if (trial := self.held_out_error(np.append(fit.chosen, term))) < (1 - bar) * error:
                    fit.toggle(term)
                    error = trial
                    break
            else:
                break
        while len(chosen := fit.chosen) > 2:
            weakest = 1 + int(fit.losses()[1:].argmin())  # never the constant
            trial = self.held_out_error(np.delete(chosen, weakest))
            if trial > (1 + bar / 2) * error and len(chosen) <= size:
                break
            fit.toggle(chosen[weakest])
            error = trial
        return [int(term) for term in fit.chosen]
