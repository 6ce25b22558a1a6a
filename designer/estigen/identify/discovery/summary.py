"""From the search's outcome to the result that the user reads."""

from collections.abc import Iterator, Sequence

import numpy as np

from estigen.arrays import Bools
from estigen.data.logs.noise import roughness
from estigen.identify.discovery.patches import Patch
from estigen.identify.discovery.pisf import Fit
from estigen.identify.discovery.result import Coefficient, Discovery, Record, Rival, SimulationCheck, term_text
from estigen.identify.discovery.search import Selection, Stages, stage_subsets
from estigen.identify.discovery.simulation import simulation_check
from estigen.identify.discovery.terms import TIME, Quantity
from estigen.identify.discovery.verdict import Unexplained, unexplained
from estigen.identify.discovery.weak import Trajectory

_RIVAL_LAG = 2 * np.log(100)  # odds of 100 to 1


def summarise(outcome: Selection, stages: Stages, warnings: Sequence[str], *, held_inputs: bool) -> Discovery:
    fit, library = outcome.fit, outcome.fit.setting.library
    patches = [trajectory.patch for trajectory in fit.trajectories]
    lefts = [str(left) for left in library.left_sides]
    # A systematic misfit does not average out over the samples.
    covariance = outcome.expansion.covariance(fit.support) * (1 + fit.excess / fit.setting.criterion.independent)
    sizes, missed, check = fit.shares(), unexplained(fit), simulation_check(fit)
    coefficients = tuple(
        Coefficient(
            lefts[row],
            term_text(library.terms[k].expression),
            float(fit.coefficients[row, k]),
            float(error),
            float(sizes[row, k]),
        )
        for (row, k), error in zip(np.argwhere(fit.support), np.sqrt(np.diag(covariance)), strict=True)
    )
    # An error that keeps its sign for a few knot spans adds up like white noise of this density.
    persistence = 3 * np.mean([np.ptp(p.grid[-1]) / p.bases[-1].spans for p in patches])
    drift = np.maximum(missed.rates, fit.slack) * fit.setting.scales * np.sqrt(2 * persistence)
    rivals = tuple(sorted(_rivals(outcome), key=lambda rival: rival.odds))[:8]
    return Discovery(
        orders=library.orders,
        inputs=library.inputs,
        space=library.space,
        sample_time=sample_time(patches),
        coefficients=coefficients,
        covariance=tuple(map(tuple, covariance.tolist())),
        noise={name: float(np.sqrt(np.mean([_noise(p, name) ** 2 for p in patches]))) for name in patches[0].signals},
        misfit=fit.misfit / fit.setting.freedom,
        unexplained=dict(zip(lefts, missed.rates.tolist(), strict=True)),
        process_noise=dict(zip(lefts, drift.tolist(), strict=True)),
        held_inputs=held_inputs,
        rivals=rivals,
        simulation=check,
        stages={left: _stages(outcome, row, stages) for row, left in enumerate(lefts)},
        warnings=(*_warnings(fit, missed, rivals, check), *warnings),
        records=tuple(map(_record, fit.trajectories)),
    )


def sample_time(patches: Sequence[Patch]) -> float:
    return float(f"{np.median(np.concatenate([np.diff(patch.measured.axes[TIME]) for patch in patches])):.7g}")


def _names(fit: Fit, chosen: Bools) -> tuple[str, ...]:
    return tuple(term_text(fit.setting.library.terms[index].expression) for index in np.flatnonzero(chosen))


def _rivals(outcome: Selection) -> Iterator[Rival]:
    """Other terms that fit about as well. A rival's odds leave out the preference for simple terms of equal number."""
    fit = outcome.fit
    for other in outcome.tried:
        changed = np.flatnonzero((other.support != fit.support).any(axis=1))
        if len(changed) != 1 or not (fit.support & ~other.support).any():
            continue
        lag = other.lag
        if other.support.sum() == fit.support.sum():
            lag = min(lag, lag - fit.setting.prices[other.support].sum() + fit.setting.prices[fit.support].sum())
        if lag < _RIVAL_LAG:
            ours, theirs = fit.support[changed[0]], other.support[changed[0]]
            left = str(fit.setting.library.left_sides[changed[0]])
            yield Rival(left, _names(fit, ours & ~theirs), _names(fit, theirs & ~ours), float(np.exp(max(lag, 0) / 2)))


def _stages(outcome: Selection, equation: int, stages: Stages) -> dict[str, tuple[str, ...]]:
    fit, expansion = outcome.fit, outcome.expansion
    kept = {
        stage: expansion.with_subset(equation, fit.support, subset)[equation]
        for stage, subset in stage_subsets(expansion, equation, fit.support, stages).items()
    }
    kept = {"Library": expansion.offered[equation], **kept, "Swaps and refits": fit.support[equation]}
    return {stage: _names(fit, chosen) for stage, chosen in kept.items()}


def _warnings(fit: Fit, missed: Unexplained, rivals: tuple[Rival, ...], check: SimulationCheck | None) -> Iterator[str]:
    if fit.excess:
        yield (
            f"The equations are approximate. Beyond noise, they miss {100 * missed.rates.max():.2g} % of a left side "
            f"and {100 * missed.fields.max():.2g} % of a field. The standard errors are widened for that."
        )
    if rivals:
        yield "The data do not rule out other terms. A wider range or another start would tell them apart."
    if check is None:
        yield "An equation is implicit, so it was not checked by simulation."
    elif check.departs:
        yield "A free run leaves the data. The system may be chaotic or unstable, or the equations ill-posed."


def _noise(patch: Patch, name: str) -> float:
    """A signal of time alone repeats its noise all over space, where a spline takes it for signal."""
    values = patch.measured.signals[name]
    history = values.reshape(-1, values.shape[-1])[0]
    repeated = values.ndim > 1 and np.array_equal(values, np.broadcast_to(history, values.shape), equal_nan=True)
    return roughness(history) if repeated else patch.signals[name].estimate


def _record(trajectory: Trajectory) -> Record:
    patch, library = trajectory.patch, trajectory.library
    axes = patch.measured.axes
    fitted = {name: trajectory.splines[name].at(list(axes.values())) for name in library.fields}
    states = [Quantity(name, (TIME,) * lower) for name, order in library.orders.items() for lower in range(order)]
    # The equations have no hold on a spline's first and last span, so its rates there are mostly noise.
    margin = min(2 * len(patch.grid[-1]) // patch.bases[-1].spans, len(patch.grid[-1]) // 10)
    kept = slice(margin, -margin) if max(library.orders.values()) > 1 else slice(None)
    smooth = {each: trajectory.value(each)[..., kept] for each in (*states, *map(Quantity, library.inputs))}
    grid = dict(zip(axes, (*patch.grid[:-1], patch.grid[-1][kept]), strict=True))
    return Record(patch.experiment, axes, patch.measured.signals, fitted, grid, smooth)
