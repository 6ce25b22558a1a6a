"""A stretch of data on the working grid: as fine as the signal needs, and no finer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import ndimage, sparse

from estigen.arrays import Bools, Floats
from estigen.data.logs.noise import roughness
from estigen.identify.discovery.denoising import NOISE_FLOOR, Smoothed, smooth
from estigen.identify.discovery.experiments import FEWEST_ALONG_AXIS, Experiment
from estigen.identify.discovery.library import Library
from estigen.identify.discovery.splines import Basis, Sparse, Spline, across
from estigen.identify.discovery.stencils import STENCIL, AxisTests, WeakForm

# Operations allowed for one factorisation of the covariance, by the number of space axes, for all patches together.
_FACTORING_BUDGET = (np.inf, 4e8, 6e9, 6e9)


@dataclass(frozen=True)
class PatchSignal:
    """A field or an input on a patch's grid."""

    values: Floats
    deviation: Floats  # the standard deviation of each value
    noise: float  # that of one measured sample, but no less than the floor of trust
    estimate: float  # the same without the floor
    spline: Spline | None  # None for an input too rough to smooth


@dataclass(frozen=True, eq=False)
class Patch:
    """One stretch of one experiment, with its test functions."""

    experiment: int
    measured: Experiment
    grid: tuple[Floats, ...]
    signals: Mapping[str, PatchSignal]
    form: WeakForm
    bases: tuple[Basis, ...]  # for refitting the fields under an equation
    cell: float  # grid points per independent piece of signal
    holes: Bools  # where the data say too little to hold an equation to

    def with_held_inputs(self, inputs: Sequence[str]) -> "Patch":
        """The patch if each input keeps its value until the next sample, which delays it by half a sample."""
        signals = dict(self.signals)
        delay = 0.5 * len(self.grid[-1]) / self.measured.shape[-1]
        for name in inputs:
            values = signals[name].values
            steps = np.diff(values, axis=-1, prepend=2 * values[..., :1] - values[..., 1:2])
            signals[name] = replace(signals[name], values=values - delay * steps)
        return replace(self, signals=signals)


def prepare_patches(experiments: Sequence[Experiment], library: Library, *, regularise: bool = True) -> list[Patch]:
    """Smooth every stretch of every experiment and lay its grid. The stretches of an experiment share a noise level."""
    spreads = {
        name: float(np.nanstd(np.concatenate([experiment.signals[name].ravel() for experiment in experiments])))
        for name in experiments[0].signals
    }
    samples = sum(prod(experiment.shape) for experiment in experiments)
    budget = _FACTORING_BUDGET[len(library.space)] * max(1.0, samples / 1e6) * len(library.fields)
    patches = []
    for index, experiment in enumerate(experiments):
        stretches = list(experiment.stretches())
        fits = [
            {name: smooth(list(each.axes.values()), each.signals[name], regularise=regularise) for name in spreads}
            for each in stretches
        ]
        estimates = {name: _pooled([fit[name] for fit in fits]) for name in spreads if fits}
        noise = {name: max(estimate, NOISE_FLOOR * spreads[name]) for name, estimate in estimates.items()}
        for stretch, fit in zip(stretches, fits, strict=True):
            patch = _patch(index, stretch, fit, noise, library, budget * prod(stretch.shape) / samples)
            signals = {
                k: replace(signal, estimate=min(signal.noise, estimates[k])) for k, signal in patch.signals.items()
            }
            patches.append(replace(patch, signals=signals))
    return patches


def _pooled(fits: Sequence[Smoothed]) -> float:
    return float(np.sqrt(sum(fit.squares for fit in fits) / sum(fit.freedom for fit in fits)))


def _patch(
    index: int,
    stretch: Experiment,
    fits: Mapping[str, Smoothed],
    noise: Mapping[str, float],
    library: Library,
    budget: float,
) -> Patch:
    rough = {name for name in library.inputs if _is_rough(stretch.signals[name], noise[name])}
    # An ODE is cheap enough to test at frequencies where the signal alone is lost in the noise. Stiff ones need that.
    tests_per_span, points_per_span = (1.4, 3.5) if library.space else (6.0, 12.0)
    spans = np.min([fit.spacing for name, fit in fits.items() if name not in rough], axis=0)
    fewest = FEWEST_ALONG_AXIS * (4 if library.space else 16)
    blocks = np.maximum(np.minimum(spans / points_per_span, np.array(stretch.shape) / fewest).astype(int), 1)
    if rough:
        blocks = np.maximum(blocks // 2, 1)
    averages = [_block_average(length, block) for length, block in zip(stretch.shape, blocks, strict=True)]
    grid = tuple(_evened(mean @ points) for mean, points in zip(averages, stretch.axes.values(), strict=True))
    spans = np.minimum(spans / blocks, [len(points) / 6 for points in grid])
    signals, holes = {}, np.zeros([len(points) for points in grid], dtype=bool)
    for name, fit in fits.items():
        signals[name], empty = _resampled(stretch.signals[name], fit.spline, noise[name], averages, grid, spans)
        holes |= empty
        if name in rough:
            signals[name] = _unsmoothed(signals[name], stretch.signals[name], averages)
    orders = [library.highest_order(axis) for axis in library.axes]
    spacing = _affordable(np.maximum(spans / tests_per_span, 2.0), grid, orders, len(library.fields), budget)
    form = WeakForm([AxisTests(*axis) for axis in zip(grid, spacing, orders, strict=True)], len(library.fields))
    refit_spans = np.maximum(np.minimum(spans, 1.5 * spacing), 1.5)
    bases = tuple(
        Basis.spread(points, max(1, min(int(len(points) / span), len(points) - 8)))
        for points, span in zip(grid, refit_spans, strict=True)
    )
    return Patch(index, stretch, grid, signals, form, bases, float(np.prod(spans)), holes)


def _is_rough(values: Floats, noise: float) -> bool:
    """Whether what a spline leaves of an input is signal: steps, or broadband excitation."""
    spread = float(np.nanstd(values))
    return noise > 0.75 * spread or noise > max(1.3 * roughness(values), 2 * NOISE_FLOOR * spread)


def _unsmoothed(signal: PatchSignal, measured: Floats, averages: Sequence[Sparse]) -> PatchSignal:
    noise = roughness(measured)
    if noise > 0.3 * np.nanstd(measured):
        noise = 0.0
    means = across(averages, measured)
    return PatchSignal(
        np.where(np.isnan(means), signal.values, means), signal.deviation * noise / signal.noise, noise, noise, None
    )


def _block_average(length: int, block: int) -> Sparse:
    count = length // block
    used = np.arange(count * block)
    return sparse.csr_array((np.full(len(used), 1 / block), (used // block, used)), shape=(count, length))


def _evened(points: Floats) -> Floats:
    """The points without their jitter, which difference stencils would turn into noise."""
    padded = np.pad(points - points[0], 10, mode="reflect", reflect_type="odd")
    return np.asarray(points[0] + ndimage.gaussian_filter1d(padded, 2.5)[10:-10])


def _resampled(
    measured: Floats, spline: Spline, noise: float, averages: Sequence[Sparse], grid: Sequence[Floats], spans: Floats
) -> tuple[PatchSignal, Bools]:
    """The spline on the grid plus the nearby residuals. That keeps the noise white, and undoes the smoothing's bias."""
    observed = np.isfinite(measured)
    residual = across(averages, np.where(observed, measured - spline.sampled(), 0.0))
    variance = np.full(residual.shape, noise**2 * prod(mean.data[0] for mean in averages))
    holes = np.zeros(residual.shape, dtype=bool)
    if not observed.all():
        share = across(averages, observed.astype(float))
        density = ndimage.gaussian_filter(share, np.maximum(spans / 2, 1.0))
        holes = density < 0.3 * np.median(density[share > 0])
        density = np.maximum(density, 0.01)
        residual /= density
        variance *= (share / density + 0.3 * (1 - share / density) ** 2) / density
    return PatchSignal(spline.at(grid) + residual, np.sqrt(variance), noise, noise, spline), holes


def _affordable(
    spacing: Floats, grid: Sequence[Floats], orders: Sequence[int], equations: int, budget: float
) -> Floats:
    """Widen the test functions until their covariance can be factored within the budget."""
    lengths = np.array([len(points) for points in grid])
    while True:
        counts = np.maximum(lengths / spacing + 2 - np.array(orders), 2)
        longest, unknowns = int(np.argmax(counts)), equations * np.prod(counts)
        band = unknowns * min(1.0, (orders[longest] + 3 + STENCIL / spacing[longest]) / counts[longest])
        if unknowns * band**2 <= budget or counts.max() <= 5:
            return spacing
        spacing = np.where(counts > 5, spacing * 1.05, spacing)
