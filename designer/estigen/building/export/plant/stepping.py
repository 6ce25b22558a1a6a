"""The fixed step of an exported model: the cheapest that is stable and follows the simulator."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from estigen.arrays import Floats
from estigen.building.export.plant.nominal import WINDOW, Runs
from estigen.data.recordings import errors_of, wrapped
from estigen.errors import NoResultError
from estigen.model.field_integrator import STEP_COUNTS, Dynamics
from estigen.model.tableaux import EXPLICIT, EXPLICIT_REACH, IMPLICIT, Tableau

ALLOWED = 1e-2
"""The departure beyond which a model is refused."""
_AIM_LUMPED, _AIM_FIELDS, _AIM_JUMPS = 1e-5, 3e-4, 2e-3
"""A grid has errors of its own, and at a jump in a rate the error falls only in proportion to the step.
The aim also yields as the steps grow many."""
_DENSE_STATES, _MOST_WEIGHTS = 2_500, 200_000
_MOST_WORK = 20_000_000
"""Roughly in operations a sample."""


@dataclass(frozen=True, eq=False)
class FixedStep:
    """`count` equal steps a sample. `damping` is W, for one fixed Jacobian; an explicit scheme has none."""

    tableau: Tableau
    count: int
    damping: csr_array | None = None

    def __str__(self) -> str:
        return f"{self.count} step{'s' * (self.count > 1)} of {self.tableau.name}"

    def advance(self, runs: Runs, dynamics: Dynamics, states: Floats, given: Floats) -> Floats:
        """The float64 reference of one sample, for (state, cases)."""

        def solve(vectors: Floats) -> Floats:
            return vectors if self.damping is None else self.damping @ vectors

        durations = np.full(states.shape[1], runs.spec.sample_time)
        flowed = dynamics.steps(self.tableau, self.count, states, given, durations, solve)[0]
        states = runs.discrete(states, given, flowed)
        for row, state in enumerate(runs.lines.model.states.values()):
            states[row] = wrapped(states[row], *state.wrap) if state.wrap else states[row]
        for row in oscillator_rows(runs):
            states[row : row + 2] *= 1.5 - 0.5 * (states[row] ** 2 + states[row + 1] ** 2)
        for rotation in runs.lines.model.rotations.values():
            states[rotation.rows] /= np.linalg.norm(states[rotation.rows], axis=0)
        return states


def oscillator_rows(runs: Runs) -> range:
    """The first of each pair of states that makes a periodic forcing. Each sample puts it back on the unit circle."""
    return range(len(runs.spec.states), len(runs.lines.model.states), 2)


def departure(runs: Runs, states: Floats) -> float:
    """The worst RMS error of a state or field over its spread, for states (samples, windows, state)."""
    truth, wraps = runs.varied.known_truth.states, [state.wrap for state in runs.lines.model.states.values()]
    errors = errors_of(states.reshape(-1, truth.shape[1]), truth[runs.windows.ravel()], wraps)
    shares = [np.sqrt(np.mean(errors[:, rows] ** 2)) / _spread(truth[:, rows]) for rows in runs.lines.groups]
    return float(np.nan_to_num(np.max(shares), nan=np.inf, posinf=np.inf))


def cheapest_step(runs: Runs) -> FixedStep:
    dynamics, model = Dynamics(runs.lines), runs.lines.model
    aim = _AIM_JUMPS if model.has_jumps else _AIM_FIELDS if model.fields else _AIM_LUMPED
    tried: dict[FixedStep, float] = {}
    with np.errstate(all="ignore"):
        for fixed_step in _candidates(runs, dynamics):
            tried[fixed_step] = _trial(runs, dynamics, fixed_step)
            # More steps no longer help where the simulator's own error, or chaos, is what is left.
            coarser = [
                each for each in tried if each.tableau is fixed_step.tableau and 4 * each.count <= fixed_step.count
            ]
            if tried[fixed_step] <= max(aim, min(_AIM_LUMPED * fixed_step.count**2, ALLOWED / 4)):
                return fixed_step
            if coarser and tried[coarser[-1]] < min(ALLOWED / 4, 1.5 * tried[fixed_step]):
                return coarser[-1]
    if min(tried.values(), default=np.inf) > ALLOWED / 2:
        raise NoResultError(
            f"No fixed step follows the simulator to within {ALLOWED:.0%} over {WINDOW} samples: the plant is too "
            "stiff, or too fast for its sample time. Shorten sample_time, or use fewer grid points."
        )
    return min(tried, key=tried.__getitem__)


def _spread(values: Floats) -> float:
    return float(values.std() + 1e-3 * np.abs(values).max() + 1e-9)


def _trial(runs: Runs, dynamics: Dynamics, fixed_step: FixedStep) -> float:
    truth = runs.varied.known_truth
    states = [truth.states[runs.windows[0]].T]
    for rows in runs.windows[:-1]:
        states.append(fixed_step.advance(runs, dynamics, states[-1], runs.given(truth.inputs[rows])))
        if not np.isfinite(states[-1]).all():
            return np.inf
    return departure(runs, np.transpose(states, (0, 2, 1)))


def _candidates(runs: Runs, dynamics: Dynamics) -> Iterator[FixedStep]:
    """The stable ones, by rising cost."""
    truth, size, seconds = runs.varied.known_truth, runs.lines.state_size, runs.spec.sample_time
    rows = runs.windows[:: WINDOW // 4].ravel()
    values = dynamics.jacobian(truth.states[rows].T.copy(), runs.given(truth.inputs[rows]))
    jacobians = dynamics.jacobians
    fewest = jacobians.radius(values) * seconds / EXPLICIT_REACH
    rate_cost = 2 * len(values) + 10 * size
    explicit = [FixedStep(EXPLICIT, count) for count in STEP_COUNTS if count >= fewest]
    scales = np.ones(size)
    for group in runs.lines.groups:
        scales[group] = _spread(truth.states[:, group])

    # That of level fields is the same at every point, and short to store. The stiffest suits varying coefficients.
    level = truth.states[rows].mean(axis=0)
    for group in runs.lines.groups:
        level[group] = level[group].mean()
    usual_inputs = runs.given(truth.inputs[rows].mean(axis=0, keepdims=True))
    matrices = [jacobians.matrix(dynamics.jacobian(level[:, None], usual_inputs)), jacobians.matrix(values)]
    matrices = matrices[: 1 if abs(matrices[0] - matrices[1]).max() < 0.05 * abs(matrices[1]).max() else 2]

    def cost(fixed_step: FixedStep) -> float:
        solving = 0 if fixed_step.damping is None else 2 * fixed_step.damping.nnz
        return float(fixed_step.count * len(fixed_step.tableau.times) * (rate_cost + solving))

    for count in STEP_COUNTS if size <= _DENSE_STATES else ():
        if count >= fewest or (explicit and 4 * count * rate_cost > cost(explicit[0]) * 2):
            break
        for matrix in matrices:
            fixed_step = FixedStep(IMPLICIT, count, _damping(matrix * (IMPLICIT.gamma * seconds / count), scales))
            while explicit and cost(explicit[0]) <= min(cost(fixed_step), _MOST_WORK):
                yield explicit.pop(0)
            if (
                fixed_step.damping is not None
                and fixed_step.damping.nnz <= _MOST_WEIGHTS
                and cost(fixed_step) <= _MOST_WORK
            ):
                yield fixed_step
    yield from (fixed_step for fixed_step in explicit if cost(fixed_step) <= _MOST_WORK)


def _damping(scaled: csr_array, scales: Floats) -> csr_array:
    """(I - scaled)^-1, without the weights that are too faint for float32 to carry."""
    inverse = np.linalg.inv(np.eye(len(scales)) - scaled.toarray())
    effects = np.abs(inverse) * scales
    return csr_array(np.where(effects > 1e-7 * effects.max(axis=1, keepdims=True), inverse, 0.0))
