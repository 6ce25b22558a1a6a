"""The check by simulation: run the equations freely from the fitted state, and compare with the data."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.integrate import LSODA, RK45, OdeSolution
from scipy.interpolate import make_interp_spline

from estigen.arrays import Floats, Ints
from estigen.identify.discovery.patches import Patch
from estigen.identify.discovery.pisf import Fit
from estigen.identify.discovery.result import SimulatedRun, SimulationCheck
from estigen.identify.discovery.stencils import STENCIL
from estigen.identify.discovery.terms import TIME, Quantity
from estigen.identify.discovery.weak import Trajectory

_SPANS = 20  # the length of a run in knot spans: a few periods, short enough for chaos not to part it from the data
_MOST_RUNS = 8
_MOST_EVALUATIONS = 1200


def simulation_check(fit: Fit) -> SimulationCheck | None:
    """Runs on the longest stretch of data. A field's edges follow the data. None if an equation is implicit."""
    library = fit.setting.library
    if not all(library.is_explicit(library.terms[index]) for index in np.flatnonzero(fit.support.any(axis=0))):
        return None
    trajectory = max(fit.trajectories, key=lambda each: each.patch.holes.size)
    patch, times = trajectory.patch, trajectory.patch.grid[-1]
    first = len(times) // 20
    in_field = min(len(times) // 4, 5 * len(times) // patch.bases[-1].spans)
    length = in_field if library.space else min(int(_SPANS * patch.cell), len(times) - first - 1)
    count = 1 if library.space else min(_MOST_RUNS, (len(times) - first - 1) // length)
    starts = np.linspace(first, len(times) - length - 1, count).astype(int)
    model = _FirstOrderSystem(trajectory, fit.coefficients, times[starts])
    solution = _integrate(model, float(np.min(times[starts + length] - times[starts])))
    runs, errors = [], []
    for run, start in enumerate(starts):
        reached = np.flatnonzero((times >= times[start]) & (times - times[start] <= solution.t_max))
        states = np.moveaxis(solution(times[reached] - times[start]).reshape(*model.shape, -1)[..., run, :, :], -2, 0)
        simulated = {name: states[model.states.index(Quantity(name))] for name in library.fields}
        runs.append(SimulatedRun(times[reached], simulated))
        errors.append(np.sqrt(np.mean([_squares(patch, *item, reached) for item in simulated.items()], axis=0)))
    # The median, since a chaotic system loses some runs however right its equations are.
    error, floor = map(float, np.median(errors, axis=0))
    return SimulationCheck(solution.t_max, count, error, floor, fit.trajectories.index(trajectory), tuple(runs))


def _squares(patch: Patch, name: str, simulated: Floats, reached: Ints) -> Floats:
    """The mean squares of a run's error and of the noise, relative to the field's variance."""
    signal, weights = patch.signals[name], ~patch.holes[..., reached] + 1e-12
    parts = (simulated - signal.values[..., reached], signal.deviation[..., reached])
    squares: Floats = np.array([np.average(part**2, weights=weights) for part in parts]) / float(signal.values.var())
    return squares


class _FirstOrderSystem:
    """The equations as first-order rates of an array (space..., run, state), by the method of lines."""

    def __init__(self, trajectory: Trajectory, coefficients: Floats, starts: Floats) -> None:
        self._trajectory, self._coefficients, self._starts = trajectory, coefficients, starts
        orders, space = trajectory.library.orders, trajectory.patch.holes.shape[:-1]
        self.states = [Quantity(name, (TIME,) * lower) for name, order in orders.items() for lower in range(order)]
        self.shape = (*space, len(starts), len(self.states))
        self.sizes = np.array([np.std(trajectory.value(state)) for state in self.states])
        self._edges = np.ones(space, dtype=bool)
        self._edges[(slice(STENCIL // 2, -(STENCIL // 2)),) * len(space)] = False
        self._recorded = cache(self._interpolant)

    def start(self) -> Floats:
        return np.stack([self._recorded(state)(self._starts) for state in self.states], axis=-1).ravel()

    def rates(self, elapsed: float, flat: Floats) -> Floats:
        library, state, now = self._trajectory.library, flat.reshape(self.shape), self._starts + elapsed
        known = {Quantity(TIME): now}

        def value(variable: Quantity) -> Floats:
            if variable not in known:
                in_time = Quantity(variable.name, (TIME,) * variable.by.count(TIME))
                if in_time in self.states:
                    orders = (*self._trajectory.orders(variable.by)[:-1], 0)
                    known[variable] = self._trajectory.patch.form.differentiate(
                        state[..., self.states.index(in_time)], orders
                    )
                else:
                    known[variable] = self._recorded(variable)(now)
            return known[variable]

        rates = np.zeros(self.shape)
        for index, (name, by) in enumerate(self.states):
            if (rate := Quantity(name, (*by, TIME))) in self.states:
                rates[..., index] = value(rate)
                continue
            row = self._coefficients[library.fields.index(name)]
            for term in np.flatnonzero(row):
                rates[..., index] += row[term] * library.terms[term].value(value)
            if library.space:
                rates[self._edges, :, index] = self._recorded(rate)(now)[self._edges]
        return rates.ravel()

    def _interpolant(self, variable: Quantity) -> Callable[[Floats], Floats]:
        trajectory = self._trajectory
        rough = variable.name in trajectory.library.inputs and variable.name not in trajectory.splines
        values = trajectory.full(trajectory.value(variable))
        spline: Callable[[Floats], Floats] = make_interp_spline(
            trajectory.patch.grid[-1], values, 1 if rough else 3, axis=-1
        )
        return spline


def _integrate(model: _FirstOrderSystem, duration: float) -> OdeSolution:
    """Integrate until the end, a blow-up, or the end of the evaluations allowed."""
    sizes = np.broadcast_to(model.sizes, model.shape).ravel()
    problem = (model.rates, 0.0, model.start(), duration)
    tolerances = {"rtol": 1e-6, "atol": (1e-5 if len(model.shape) == 2 else 1e-4) * sizes}
    if len(model.shape) == 3:
        # Lines of one dimension are often stiff, and their Jacobian is banded.
        band = (STENCIL // 2 + 1) * len(model.states)
        solver = LSODA(*problem, **tolerances, lband=band, uband=band)
    else:
        solver = RK45(*problem, **tolerances)
    ends, pieces = [0.0], []
    with np.errstate(all="ignore"):
        while solver.status == "running" and solver.nfev < _MOST_EVALUATIONS and not solver.step():
            ends.append(solver.t)
            pieces.append(solver.dense_output())
            if not np.all(np.abs(solver.y - problem[2]) < 100 * sizes):
                break
    return OdeSolution(ends, pieces)
