"""Advancing many scenarios of a plant with fields by one sample, with controlled error, stiff or not.

A sample is taken in equal steps, of whichever scheme is cheaper. A scenario whose estimated error at the end of the
sample is too large takes it again in more. A fast transient that has died out by then need not be followed.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import sympy

from estigen.arrays import Floats, Ints
from estigen.model.evaluator import Evaluator
from estigen.model.frames import Numbers, imposed, rates
from estigen.model.jacobians import Jacobians
from estigen.model.lines import Lines
from estigen.model.tableaux import EXPLICIT, EXPLICIT_REACH, IMPLICIT, Tableau, combination

TOLERANCE = 5e-5
"""The root-mean-square error allowed in a sample, relative to the range that the field has covered in its scenario."""
STEP_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
_RUNGS_AHEAD = 12
"""A scenario that needs this many rungs of `STEP_COUNTS` more than most, 64 times the steps, has blown up."""
_JACOBIAN_LIFE = 12
"""In samples."""


class Dynamics:
    """A plant's rates over many scenarios. `given` is (1 + inputs + parameters, scenarios), with the time first."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self._tapes: dict[sympy.Basic, Evaluator] = {}

    @cached_property
    def jacobians(self) -> Jacobians:
        return Jacobians(self.lines)

    def slopes(self, states: Floats, given: Floats) -> Floats:
        return rates(self.lines, self.numbers(given), states, self.by_symbol(given))

    def imposed(self, states: Floats, given: Floats) -> Floats:
        numbers = self.numbers(given)
        return numbers.join(list(imposed(self.lines, numbers, states, self.by_symbol(given)).values()))

    def jacobian(self, states: Floats, given: Floats) -> Floats:
        nudges = np.empty_like(states)
        for rows in self.lines.groups:
            nudges[rows] = 1e-6 * np.abs(states[rows]).max(axis=0) + 1e-8
        return self.jacobians.at(lambda nudged: self.slopes(nudged, given), states, nudges)

    def steps(
        self,
        tableau: Tableau,
        count: int,
        states: Floats,
        given: Floats,
        durations: Floats,
        solve: Callable[[Floats], Floats],
    ) -> tuple[Floats, Floats]:
        """The states after `count` equal steps, and the estimate of their error. `solve` multiplies by W."""
        h, start, given = durations / count, given[0], given.copy()
        room, error = np.empty((len(tableau.times), *states.shape)), np.zeros_like(states)

        def slopes(step: int, stage: int, at: Floats) -> Floats:
            given[0] = start + (step + tableau.times[stage]) * h
            return self.slopes(at, given)

        for step in range(count):
            change, stages = tableau.increment(partial(slopes, step), solve, states, h, room)
            states = states + change
            # What an earlier step got wrong decays as the plant's own transients do.
            error += combination(tableau.errors, stages)
            error = solve(error)
            if self.lines.saturates:
                states = self.imposed(states, given)
        given[0] = start + durations
        return self.imposed(states, given), h * error

    def numbers(self, given: Floats) -> Numbers:
        return Numbers(self.lines.model.tables, self._tapes, given.shape[1:])

    def by_symbol(self, given: Floats) -> dict[sympy.Symbol, Floats]:
        return {symbol: given[rows] for symbol, rows in self.lines.given_rows.items()}


class FieldIntegrator:
    """Keeps the Jacobian, its factors and the number of steps from sample to sample."""

    def __init__(self, lines: Lines, sample_time: float, count: int) -> None:
        self.dynamics, self._sample_time = Dynamics(lines), sample_time
        self._lows, self._highs = np.full((2, len(lines.groups), count), np.inf) * [[[1]], [[-1]]]
        self._tableau, self._rungs, self._lowest = IMPLICIT, {IMPLICIT: 1, EXPLICIT: 0}, 0
        self._jacobian: Floats = np.empty((0, count))
        self._age = _JACOBIAN_LIFE
        self._stable = 0.0  # The steps that the explicit scheme needs.
        self._factors: dict[int, Floats] = {}

    def advance(self, states: Floats, given: Floats, durations: Floats) -> Floats:
        """As `Integrator.advance`."""
        lanes = np.flatnonzero(np.isfinite(states).all(axis=0) & (durations > 0))
        result = states.copy()
        if not len(lanes):
            return result
        for index, rows in enumerate(self.dynamics.lines.groups):
            self._lows[index] = np.fmin(self._lows[index], states[rows].min(axis=0))
            self._highs[index] = np.fmax(self._highs[index], states[rows].max(axis=0))
        self._age += 1
        if self._age > _JACOBIAN_LIFE:
            self._linearise(states, given)
        rung, total, needed = max(self._rungs[self._tableau], self._lowest), len(lanes), []
        highest = len(STEP_COUNTS) - 1
        while len(lanes) and rung <= highest:
            result[:, lanes], errors = self._attempt(STEP_COUNTS[rung], lanes, states, given, durations)
            passed = errors <= 1
            # Each rung divides the error by about 3, and a margin keeps the next sample from failing.
            needed.append(rung - (errors[passed] < 0.2))
            lanes = lanes[~passed]
            if 2 * len(lanes) < total:
                highest = min(highest, rung + _RUNGS_AHEAD)
            if len(lanes) and rung < highest:
                ahead = np.nan_to_num(np.log(errors[~passed]) / math.log(2.8), nan=4.0)
                rung = min(rung + int(np.clip(np.quantile(ahead.clip(max=9), 0.8), 0, 3)), highest - 1)
            rung += 1
        result[:, lanes] = np.nan
        # The first sample smooths out the initial profile, and is no guide to the others.
        if len(lanes) < total and given[0].any():
            self._adapt(int(np.quantile(np.concatenate(needed), 0.85, method="higher")))
        return result

    def _adapt(self, rung: int) -> None:
        if rung > max(self._rungs[self._tableau], self._lowest) + 1:
            self._age = _JACOBIAN_LIFE
        self._rungs[self._tableau] = max(rung, 0)

    def _linearise(self, states: Floats, given: Floats) -> None:
        jacobians = self.dynamics.jacobians
        self._jacobian, self._age, self._factors = self.dynamics.jacobian(states, given), 0, {}
        stable = self._stable = jacobians.radius(self._jacobian) * self._sample_time / EXPLICIT_REACH
        if self._tableau is EXPLICIT:
            # The implicit steps that a transient once took are no guide for ever.
            self._rungs[IMPLICIT] = max(self._rungs[IMPLICIT] - 1, 0)
        # A solve costs about as much as the rates do when the factors have this many numbers in a row.
        implicit = STEP_COUNTS[self._rungs[IMPLICIT]] * (4 + 5 * jacobians.fill / 25)
        self._tableau = EXPLICIT if 5 * math.ceil(stable) <= implicit and stable < STEP_COUNTS[-3] else IMPLICIT
        self._lowest = int(np.searchsorted(STEP_COUNTS, stable)) if self._tableau is EXPLICIT else 0

    def _attempt(
        self, count: int, lanes: Ints, states: Floats, given: Floats, durations: Floats
    ) -> tuple[Floats, Floats]:
        """The states of these scenarios, and their errors in tolerances."""
        # With steps this short there is nothing to gain from solving.
        tableau = EXPLICIT if count >= self._stable and (self._tableau is EXPLICIT or count > 16) else IMPLICIT
        solve = self._solver(count, lanes) if tableau is IMPLICIT else lambda vectors: vectors
        states, given = states.take(lanes, axis=1), given.take(lanes, axis=1)
        states, error = self.dynamics.steps(tableau, count, states, given, durations[lanes], solve)
        groups = self.dynamics.lines.groups
        lows = np.minimum(self._lows[:, lanes], [states[rows].min(axis=0) for rows in groups])
        highs = np.maximum(self._highs[:, lanes], [states[rows].max(axis=0) for rows in groups])
        # The floors are for a field that is level, or that only the rounding of another moves.
        sizes = np.maximum(-lows, highs)
        scales = highs - lows + 1e-4 * sizes + 1e-7 * sizes.max(axis=0) + 1e-30
        errors = np.sqrt([np.einsum("ij,ij->j", error[rows], error[rows]) / len(error[rows]) for rows in groups])
        return states, (errors / scales).max(axis=0) / TOLERANCE

    def _solver(self, count: int, lanes: Ints) -> Callable[[Floats], Floats]:
        jacobians, scale = self.dynamics.jacobians, IMPLICIT.gamma * self._sample_time / count
        if 4 * len(lanes) < self._jacobian.shape[1] and not jacobians.shared(self._jacobian.shape[1]):
            factors = jacobians.factors(self._jacobian[:, lanes], scale)
        else:
            if count not in self._factors:
                self._factors[count] = jacobians.factors(self._jacobian, scale)
            factors = self._factors[count]
            factors = factors if factors.shape[1] in (1, len(lanes)) else factors.take(lanes, axis=1)
        return partial(jacobians.solve, factors)
