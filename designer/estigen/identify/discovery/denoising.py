"""The noise level of a measured field, and sequentially regularised derivatives for denoising (SRDD)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import LinearOperator, cg

from estigen.arrays import Bools, Floats
from estigen.data.logs.noise import roughness
from estigen.identify.discovery.splines import (
    DEGREE,
    Basis,
    Sparse,
    Spline,
    across,
    along,
    banded_factor,
    choose_bases,
    refined,
    solve_along,
)

# No signal is trusted beyond this share of its spread: solvers and difference stencils have errors too.
NOISE_FLOOR = 3e-4
_PENALISED_ORDERS = (5, 4, 3)
_REWEIGHTINGS = 3


@dataclass(frozen=True)
class Smoothed:
    """A field's first fit, made without any equation."""

    spline: Spline
    spacing: tuple[float, ...]  # per axis, the samples per knot span that the signal needs
    squares: float  # the residual sum of squares of a fit fine enough to leave only noise
    freedom: float  # and its degrees of freedom


def smooth(grid: Sequence[Floats], values: Floats, *, regularise: bool = True) -> Smoothed:
    """Fit a spline to values with NaN for gaps. Its knots and smoothing follow from the data's own noise."""
    observed = np.isfinite(values)
    count = int(observed.sum())
    floor = NOISE_FLOOR * float(np.nanstd(values))
    filled = _interpolated(values, observed)
    bases = choose_bases(grid, filled, count, floor)
    if count < values.size:
        filled = _imputed(bases, filled, observed)
        bases = choose_bases(grid, filled, count, floor)
        filled = _imputed(bases, filled, observed)
    fine = Spline.fit(refined(bases, 2.0, count), filled)
    squares = float(np.sum((filled - fine.sampled())[observed] ** 2))
    # The filled-in values lie on the coarser fit, so they use up none of the finer fit's freedom.
    coarse_size = prod(basis.size for basis in bases)
    freedom = max(count - coarse_size - (fine.coefficients.size - coarse_size) * count / values.size, 1.0)
    noise = max(np.sqrt(squares / freedom), floor)
    spline = srdd(fine, filled, observed, noise) if regularise and noise > floor else None
    spacing = tuple(len(basis.points) / (basis.spans + 2) for basis in bases)
    return Smoothed(spline or Spline.fit(bases, filled), spacing, squares, freedom)


def srdd(start: Spline, values: Floats, observed: Bools, noise: float) -> Spline | None:
    """Penalise the L1 norm of a high derivative along each axis, then of successively lower ones.

    An L1 penalty smooths quiet stretches hard and leaves fast ones sharp. Each penalty is that of a Laplace prior
    with the derivative's own mean size, and is minimised by reweighted least squares. The sequence stops before the
    residual outgrows the noise, which is when peaks begin to flatten. None if even the first penalty does that.
    """
    level = values.mean()
    moments = across([basis.transposed for basis in start.bases], values - level)
    coefficients = start.coefficients - level
    settled: list[_Penalty] = []
    accepted = None
    for order in _PENALISED_ORDERS:
        slopes = [_span_derivative(basis, order) for basis in start.bases]
        for _ in range(_REWEIGHTINGS):
            penalties = [_reweighted(slope, axis, coefficients, noise) for axis, slope in enumerate(slopes)]
            coefficients = _penalised_fit(start.bases, moments, settled + penalties, coefficients)
        spline = Spline(start.bases, coefficients + level)
        if np.mean((values - spline.sampled())[observed] ** 2) > noise**2:
            break
        accepted, settled = spline, settled + penalties
    return accepted


@dataclass(frozen=True)
class _Penalty:
    axis: int
    slope: Sparse
    weights: Floats


def _span_derivative(basis: Basis, order: int) -> Sparse:
    widths = np.diff(basis.breaks)
    return sparse.csr_array(sparse.diags_array(widths**order) @ basis.at(basis.breaks[:-1] + widths / 2, order))


def _reweighted(slope: Sparse, axis: int, coefficients: Floats, noise: float) -> _Penalty:
    size = np.abs(along(slope, coefficients, axis))
    typical = size.mean() + 1e-3 * noise
    # The L1 weight falls where the derivative is far above its mean, or the penalty would flatten a lone sharp peak.
    weight = noise**2 / (coefficients.ndim * (typical + 0.3 * size))
    return _Penalty(axis, slope, weight / (size + 0.1 * typical))


def _penalised_fit(bases: Sequence[Basis], moments: Floats, penalties: Sequence[_Penalty], guess: Floats) -> Floats:
    """Conjugate gradients, preconditioned by a Kronecker product of banded systems that is exact for one axis."""
    masses = [basis.gram.diagonal().mean() for basis in bases]
    factors = []
    for axis, basis in enumerate(bases):
        matrix = basis.gram
        for penalty in (penalty for penalty in penalties if penalty.axis == axis):
            weights = penalty.weights.mean(axis=tuple(set(range(len(bases))) - {axis})) * masses[axis] / prod(masses)
            matrix = matrix + penalty.slope.T @ sparse.diags_array(weights) @ penalty.slope
        factors.append(banded_factor(matrix, DEGREE))

    def precondition(array: Floats) -> Floats:
        for axis, factor in enumerate(factors):
            array = solve_along(factor, array, axis)
        return array

    def normal(array: Floats) -> Floats:
        total = across([basis.gram for basis in bases], array)
        for penalty in penalties:
            total += along(penalty.slope.T, penalty.weights * along(penalty.slope, array, penalty.axis), penalty.axis)
        return total

    def flat(apply: Callable[[Floats], Floats]) -> LinearOperator:
        return LinearOperator((guess.size,) * 2, lambda vector: apply(vector.reshape(guess.shape)).ravel(), dtype=float)

    if len(bases) == 1:
        return precondition(moments)
    solution = cg(flat(normal), moments.ravel(), guess.ravel(), rtol=1e-8, maxiter=8, M=flat(precondition))[0]
    return np.asarray(solution).reshape(guess.shape)


def _interpolated(values: Floats, observed: Bools) -> Floats:
    if observed.all():
        return values
    nearest = values[tuple(ndimage.distance_transform_edt(~observed, return_distances=False, return_indices=True))]
    return np.where(observed, values, ndimage.gaussian_filter(nearest, 1.0))


def _imputed(bases: Sequence[Basis], filled: Floats, observed: Bools) -> Floats:
    for _ in range(15):
        filled = np.where(observed, filled, Spline.fit(bases, filled).sampled())
    return filled


def spikes(values: Floats) -> Bools:
    """Lone samples far from both their neighbours in time, as a glitch leaves them. None if they are common."""
    steps = np.diff(values)
    outer, rise, fall, further = steps[..., :-3], steps[..., 1:-2], steps[..., 2:-1], steps[..., 3:]
    calm = np.max(np.abs([outer, rise + fall, further]), axis=0)  # a true peak has flanks
    least = np.maximum(max(8 * roughness(values), 0.5 * float(np.nanstd(values))), 5 * calm)
    found = np.zeros(values.shape, dtype=bool)
    found[..., 2:-2] = np.minimum(np.abs(rise), np.abs(fall)) > least
    return found if found.mean() < 0.03 else np.zeros_like(found)
