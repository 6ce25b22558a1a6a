"""Designs a head's tracker. A target that is slow, or the integral of its sensors, is known best by its history."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.families.polynomial.banks import stalls
from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.readout import Terms, Tracker, track
from estigen.families.polynomial.samples import Samples
from estigen.regression.plars import Polynomial, Settings, fit_path
from estigen.regression.plars.monomials import all_factors, powers_of, tabulate, with_constant
from estigen.search.objective import RMS
from estigen.search.ties import beats

_STRETCH = 32
"""Drift is fitted to the change over this many samples. Over one, noise and timing would bias it."""

_MOST_FOR_PRODUCTS = 6
_MOST_TERMS = 4
_SHORTEST, _LONGEST = 8, 2_000_000


@dataclass(frozen=True)
class Drift:
    """A head's change per sample as a polynomial of the plain signals, and how to try trackers with it.

    `moves` is its held-out sum from each judged row's predecessor, and `error` what it misses over a stretch.
    """

    samples: Samples
    head: int
    polynomial: Polynomial
    moves: Floats
    error: float

    @property
    def cost(self) -> float:
        return 13 + 2 * len(self.polynomial)

    def best(self, estimates: Floats) -> tuple[Tracker, Floats] | None:
        """The tracker that best improves these estimates of the judged rows, with its own, if any helps."""
        samples = self.samples
        least, found = samples.score(self.head, estimates, RMS), None
        if self.error > least.loss:
            return None
        pieces, ages = samples.piece_of_row[samples.judged], samples.ages[samples.judged] - samples.first_scored + 1
        edges = np.append(np.flatnonzero(np.diff(pieces, prepend=-1)), len(pieces))
        gaps = np.diff(ages, prepend=0)
        gaps[edges[:-1]] = ages[edges[:-1]]
        means, time_constant = gaps / ages, _SHORTEST
        while time_constant <= min(samples.typical_length / 2, _LONGEST):
            gains = np.maximum(-np.expm1(-gaps / time_constant), means)
            tracked = track(estimates, self.moves, gains, edges, np.zeros(len(edges) - 1))
            # A slower tracker must earn its place: it takes longer to forget a fault, and integrates a sensor's bias.
            if beats(score := samples.score(self.head, tracked, RMS), least):
                least, found = score, (1 / time_constant, tracked)
            time_constant *= 2
        if found is None:
            return None
        gain, tracked = found
        compensated = stalls(samples.problem.spec, gain)
        drift = Terms.of(self.polynomial)
        return Tracker(drift=drift, gain=gain, delay=samples.first_scored, compensated=compensated), tracked


@dataclass(frozen=True)
class Integrals:
    """Running sums along the pieces, (rows, terms), of the monomials of the plain signals."""

    samples: Samples
    powers: Ints
    sums: Floats

    @classmethod
    def of(cls, samples: Samples) -> Self:
        memory = Memory(signals=tuple(signal for signal in samples.signals if signal.kind != "product")).counting(0)
        factors = all_factors(memory.size, 2 if memory.size <= _MOST_FOR_PRODUCTS else 1)[1:]
        state = np.zeros((len(samples.pieces), memory.state_size))
        sums, total, first = [], np.zeros((len(factors), 1)), 0
        for block in memory.blocks(samples.readings, state, pieces=samples.pieces):
            running = np.cumsum(tabulate(with_constant(block.features), factors), axis=1)
            rows = samples.rows[slice(*np.searchsorted(samples.rows, [first, first + len(block.ages)]))]
            sums.append(total + running[:, rows - first])
            total, first = total + running[:, -1:], first + len(block.ages)
        return cls(samples, powers_of(factors, memory.size), np.hstack(sums).T)

    def drift(self, head: int) -> Drift | None:
        samples = self.samples
        known = np.isfinite(samples.heads[:, head])
        moves, sums = np.zeros(len(samples.judged)), np.diff(self.sums[samples.judged], axis=0, prepend=0)
        steps = np.diff(samples.rows[samples.judged], prepend=0)
        for split in samples.splits:
            if (fit := self._fit(head, known & split.fitted)) is None:
                return None
            rate = fit[0]
            terms = rate.powers.argmax(axis=1)
            moves[split.held] = (sums[:, terms] @ rate.coefficients + steps * rate.intercept)[split.held]
        if (fit := self._fit(head, known)) is None:
            return None
        rate, error = fit
        polynomial = Polynomial(self.powers[rate.powers.argmax(axis=1)], rate.coefficients, rate.intercept)
        return Drift(samples, head, polynomial, moves, error)

    def _fit(self, head: int, usable: Bools) -> tuple[Polynomial, float] | None:
        """The change per sample as a linear function of the monomials, and its error over a stretch."""
        samples, firsts = self.samples, np.flatnonzero(usable)
        later = np.searchsorted(samples.rows[firsts], samples.rows[firsts] + _STRETCH)
        firsts, lasts = firsts[later < len(firsts)], firsts[later[later < len(firsts)]]
        paired = samples.piece_of_row[firsts] == samples.piece_of_row[lasts]
        if paired.sum() < 20:
            return None
        firsts, lasts = firsts[paired], lasts[paired]
        lengths = samples.rows[lasts] - samples.rows[firsts]
        means = (self.sums[lasts] - self.sums[firsts]) / lengths[:, None]
        changes = samples.heads[lasts, head] - samples.heads[firsts, head]
        path = fit_path(means, changes / np.sqrt(lengths), Settings(1, _MOST_TERMS, ridge=1e-9), np.sqrt(lengths))
        step = int(np.argmax(path.errors <= 1.1 * path.errors[-1]))
        return path[step], float(np.sqrt(path.errors[step] * _STRETCH))
