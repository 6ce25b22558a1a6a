"""Advancing many scenarios by one sample, with controlled error, stiff or not.

The scheme is the extrapolated Euler method: a step is taken in 1, 2, 3, ... parts, and the results are extrapolated
to parts of no length. The last correction estimates the error. For a stiff plant each part is linearly implicit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.codegen.jit import compiled
from estigen.codegen.tape import LANES, blank_registers, run_tape
from estigen.model.evaluator import Evaluator
from estigen.model.lu import factor, skyline, solve
from estigen.model.model import Model
from estigen.spec.expressions import TIME

TOLERANCE = 1e-7
"""The error allowed in a step, relative to the largest value that the state has had in its scenario."""
MOST_STEPS = 1000
"""In one sample. A scenario that needs more has blown up, or moves far faster than it is sampled."""
_AT_A_JUMP = (1e-2 / TOLERANCE) ** 2
"""The squared error, in tolerances, that a short step may have where a rate jumps."""
_COSTLY = 100
"""Evaluations of the rates in one sample above which the other scheme is worth a trial."""


class _Scheme(NamedTuple):
    """`order`, `offsets` and `places` lay out the factors of I - h J. An explicit scheme has no rows there."""

    parts: Ints
    order: Ints
    offsets: Ints
    places: Ints
    fewest_columns: int
    shortest: float
    short: float
    longest: float


class _Rates(NamedTuple):
    code: Ints
    tables: Floats
    blank: Floats
    results: Ints
    lows: Floats
    highs: Floats


@dataclass(frozen=True)
class _Attempt:
    states: Floats
    steps: Floats
    work: float

    @property
    def merit(self) -> tuple[int, float]:
        return int(np.isnan(self.states[0]).sum()), self.work


class Integrator:
    """Keeps each scenario's step size from sample to sample, and switches to whichever scheme takes less work."""

    def __init__(self, model: Model, sample_time: float, count: int) -> None:
        tape = Evaluator(model.flow, model.tables, [*model.states, TIME, *model.inputs, *model.parameters]).tape
        bounds = np.array([state.bounds or (-np.inf, np.inf) for state in model.states.values()]).reshape(-1, 2)
        self._rates = _Rates(tape.code, tape.tables, tape.blank, tape.results, bounds[:, 0].copy(), bounds[:, 1].copy())
        # No step size meets the tolerance at a jump, and a step that ends early could pass over one unseen.
        jumps = model.has_jumps
        sizes = sample_time * np.array([1 / 64, 1 / 8, 1 / 2] if jumps else [0.0, 0.0, 1.0])
        # Several implicit parts damp a fast transient within the step, so that it need not be followed.
        self._scheme = _Scheme(np.array([1, 2, 3, 4, 5, 6]), *_dense(0), 6 if jumps else 2, *sizes)
        self._other = _Scheme(np.array([12, 14, 17, 21, 26, 32]), *_dense(len(model.states)), 3, *sizes)
        self._steps = np.full(count, sample_time)
        self._peaks = np.zeros((len(model.states), count))
        self._until_trial = self._between_trials = 0

    def advance(self, states: Floats, given: Floats, durations: Floats) -> Floats:
        """The states (states, scenarios) after the durations; NaN for a scenario that could not be followed.

        `given` is (1 + inputs + parameters, scenarios): the time at the start, the held inputs and the parameters.
        """
        if not len(states):
            return states
        np.fmax(self._peaks, np.abs(states), out=self._peaks)
        if self._scheme.short:
            # A state that friction holds at zero has no scale of its own.
            np.fmax(self._peaks, np.median(self._peaks, axis=1, keepdims=True), out=self._peaks)
        attempt = self._attempt(self._scheme, states, given, durations)
        self._until_trial -= 1
        if attempt.work > _COSTLY and (self._until_trial < 0 or attempt.merit[0] > np.isnan(states[0]).sum()):
            rival = self._attempt(self._other, states, given, durations)
            if rival.merit < attempt.merit:
                attempt, self._scheme, self._other = rival, self._other, self._scheme
            self._until_trial = self._between_trials = 2 * self._between_trials + 1
        self._steps = attempt.steps
        return attempt.states

    def _attempt(self, scheme: _Scheme, states: Floats, given: Floats, durations: Floats) -> _Attempt:
        states, steps = np.array(states, order="C"), self._steps.copy()
        evaluations = _advance(self._rates, scheme, states, given, durations, steps, self._peaks)
        # Solving with the factors costs about as much as this many evaluations of the rates.
        solving = len(scheme.order) ** 2 / (len(self._rates.code) + 4 * len(states))
        return _Attempt(states, steps, evaluations * (1 + solving))


def _dense(size: int) -> tuple[Ints, Ints, Ints]:
    rows, columns = np.indices((size, size)).reshape(2, -1)
    return np.arange(size), *skyline(rows, columns, size)


@compiled
def _slopes(rates: _Rates, registers: Floats, states: Floats, slopes: Floats) -> None:
    for i in range(len(states)):
        low, high = rates.lows[i], rates.highs[i]
        for k in range(states.shape[1]):
            x = states[i, k]
            registers[i, k] = low if x < low else high if x > high else x
    run_tape(rates.code, rates.tables, registers)
    for i in range(len(states)):
        row = np.uint64(rates.results[i])
        for k in range(states.shape[1]):
            slopes[i, k] = registers[row, k]


@compiled
def _step(
    rates: _Rates, scheme: _Scheme, registers: Floats, x: Floats, peaks: Floats, h: Floats, errors: Floats
) -> tuple[Floats, int]:
    """The states after a step `h`, and the evaluations that it took. `errors` are squares, in tolerances."""
    size, lanes = x.shape
    square = len(scheme.order)
    work, matrices = np.empty((len(scheme.parts) + 3, size, lanes)), np.empty((2, square * square, lanes))
    first, slopes, y, table, jacobian, factors = work[0], work[1], work[2], work[3:], matrices[0], matrices[1]
    start, part = registers[size].copy(), h.copy()
    _slopes(rates, registers, x, first)
    for j in range(square):
        nudged = x.copy()
        for k in range(lanes):
            part[k] = 1e-7 * (peaks[j, k] + abs(x[j, k])) + 1e-10
            nudged[j, k] += part[k]
        _slopes(rates, registers, nudged, slopes)
        for i in range(size):
            for k in range(lanes):
                jacobian[scheme.places[i * size + j], k] = (slopes[i, k] - first[i, k]) / part[k]
    evaluations, column = 1 + square, 0
    for column in range(len(scheme.parts)):
        parts = scheme.parts[column]
        for k in range(lanes):
            part[k], errors[k] = h[k] / parts, 0.0
        for entry in range(len(factors)):
            one = 1.0 if entry >= len(factors) - square else 0.0
            for k in range(lanes):
                factors[entry, k] = one - part[k] * jacobian[entry, k]
        factor(factors, scheme.offsets)
        for done in range(parts):
            if done:
                for k in range(lanes):
                    registers[size, k] = start[k] + done * part[k]
                _slopes(rates, registers, y, slopes)
            else:
                for i in range(size):
                    for k in range(lanes):
                        y[i, k], slopes[i, k] = x[i, k], first[i, k]
            if square:
                solve(factors, scheme.offsets, scheme.order, slopes)
            for i in range(size):
                for k in range(lanes):
                    y[i, k] += part[k] * slopes[i, k]
        evaluations += parts - 1
        for i in range(size):
            for earlier in range(column):
                weight = 1.0 / (parts / scheme.parts[column - 1 - earlier] - 1.0)
                for k in range(lanes):
                    slopes[i, k] = (y[i, k] - table[earlier, i, k]) * weight
                    table[earlier, i, k] = y[i, k]
                    y[i, k] += slopes[i, k]
            for k in range(lanes):
                table[column, i, k] = y[i, k]
                error = abs(slopes[i, k]) / (TOLERANCE * (peaks[i, k] + abs(y[i, k])) + 1e-30)
                errors[k] += error * error
        passed = 0
        for k in range(lanes):
            passed += errors[k] <= 1.0 or h[k] == 0.0
        if passed == lanes and column + 1 >= scheme.fewest_columns:
            break
    for k in range(lanes):
        registers[size, k] = start[k]
        # Extrapolation across a jump adds error. The finest parts alone slide along it as they should.
        for i in range(size if errors[k] > 1.0 else 0):
            table[column, i, k] = table[0, i, k]
    return table[column], evaluations


@compiled
def _advance(
    rates: _Rates, scheme: _Scheme, states: Floats, given: Floats, durations: Floats, steps: Floats, peaks: Floats
) -> int:
    """Advances `states` and adapts `steps` in place. Returns the most evaluations that a group of scenarios took."""
    size, count = states.shape
    most = 0
    for first in range(0, count, LANES):
        lanes = LANES if count - first > LANES else count - first
        registers = blank_registers(rates.blank, lanes)
        both, rows = np.empty((2, size, lanes)), np.empty((3, lanes))
        x, peak, left, h, errors = both[0], both[1], rows[0], rows[1], rows[2]
        for k in range(lanes):
            left[k] = durations[first + k] if states[0, first + k] == states[0, first + k] else 0.0
            for i in range(size):
                x[i, k], peak[i, k] = states[i, first + k], peaks[i, first + k]
            for i in range(len(given)):
                registers[size + i, k] = given[i, first + k]
        evaluations = 0
        for _ in range(MOST_STEPS):
            moving = 0
            for k in range(lanes):
                step = steps[first + k] if steps[first + k] < scheme.longest else scheme.longest
                h[k] = left[k] / np.ceil(left[k] / step - 0.05) if left[k] > step else left[k]
                moving += h[k] > 0.0
            if not moving:
                break
            y, used = _step(rates, scheme, registers, x, peak, h, errors)
            evaluations += used
            for k in range(lanes):
                if h[k] == 0.0:
                    continue
                # A step of a billionth of the sample passes, since a state that leaves zero has no scale yet.
                is_shortest = h[k] <= 1.06 * scheme.shortest + 1e-9 * scheme.longest
                allowed = 1e300 if is_shortest else _AT_A_JUMP if h[k] <= 1.06 * scheme.short else 1.0
                accepted = errors[k] <= allowed
                growth = 0.8 * errors[k] ** (-1 / 12) if errors[k] > 1e-8 else 4.0 if accepted else 0.1
                step = h[k] * (2.0 if accepted and growth < 2.0 and used < 8 else growth if growth > 0.1 else 0.1)
                if step < scheme.short and (errors[k] <= _AT_A_JUMP or h[k] > 1.06 * scheme.short):
                    step = scheme.short
                if not accepted or h[k] < left[k] or step > steps[first + k]:
                    steps[first + k] = step if step > scheme.shortest else scheme.shortest
                if accepted:
                    left[k] -= h[k]
                    registers[size, k] += h[k]
                    for i in range(size):
                        low, high = rates.lows[i], rates.highs[i]
                        x[i, k] = low if y[i, k] < low else high if y[i, k] > high else y[i, k]
                elif is_shortest:
                    left[k], x[0, k] = 0.0, np.nan
        for k in range(lanes):
            lost = left[k] > 0.0 or x[0, k] != x[0, k]
            for i in range(size):
                states[i, first + k] = np.nan if lost else x[i, k]
        most = evaluations if evaluations > most else most
    return most
