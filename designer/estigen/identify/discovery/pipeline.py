"""`discover`: from measured arrays to governing equations."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np
from threadpoolctl import threadpool_limits

from estigen.arrays import Floats
from estigen.data.logs.outliers import gross_rows, listing
from estigen.data.logs.witnesses import Series
from estigen.errors import InputError, NoResultError
from estigen.identify.discovery.denoising import spikes
from estigen.identify.discovery.experiments import Arrays, Experiment, check_content, checked_experiments, listed
from estigen.identify.discovery.library import Library, default_library
from estigen.identify.discovery.patches import Patch, prepare_patches
from estigen.identify.discovery.result import Discovery
from estigen.identify.discovery.search import Selection, Stages, search
from estigen.identify.discovery.summary import sample_time, summarise
from estigen.identify.discovery.terms import TIME
from estigen.identify.discovery.verdict import (
    check_equations,
    check_signals,
    spread,
    with_probes,
    with_resolution_checked,
    without_negligible,
)

log = logging.getLogger(__name__)

MOST_OFFERED = 100
_MOST_FILTERED_NOISE = 0.2  # of a field's spread: more than that is more likely dynamics
_ALL_STAGES = Stages()


def discover(
    fields: Arrays | Sequence[Arrays],
    axes: Arrays | Sequence[Arrays],
    order: int | Mapping[str, int] = 1,
    inputs: Arrays | Sequence[Arrays] | None = None,
    terms: Sequence[str] = (),
    *,
    stages: Stages = _ALL_STAGES,
) -> Discovery:
    """Find the sparse differential equations that noisy data obey.

    `fields` and `inputs` map names to arrays, with NaN for missing values. `axes` lists the arrays' axes in order,
    and time is "t". Several experiments are lists of such dicts. `order` is that of the time derivative on the left,
    for all fields or for each. `terms` adds candidates, such as "sin(u)".

    Raises InputError for unusable data, and NoResultError when no sparse equation explains them.

    >>> import numpy as np
    >>> t = np.linspace(0, 20, 500)
    >>> u = np.exp(-0.1 * t) * np.cos(2 * t) + np.random.default_rng(0).normal(0, 0.01, 500)
    >>> found = discover({"u": u}, {"t": t}, order=2)
    >>> {each.term: round(each.value, 1) for each in found.coefficients}
    {'u': -4.0, 'u_t': -0.2}
    """
    experiments = checked_experiments(fields, axes, inputs)
    names, signals = list(listed(fields, "fields")[0]), list(experiments[0].signals)
    offered = [terms] if isinstance(terms, str) else list(terms or ())
    if len(offered) > MOST_OFFERED or not all(isinstance(text, str) for text in offered):
        raise InputError(f"terms must be at most {MOST_OFFERED} expressions, each a string such as 'sin(u)'.")
    library = default_library(_orders(order, names), signals[len(names) :], list(experiments[0].axes)[:-1])
    library = library.extended(offered)
    experiments, gross = _without_gross_values(experiments)
    experiments, warnings = _without_spikes(experiments, names)
    warnings = gross + warnings
    # The matrices are small and many, so that more threads only wait for each other.
    # A trial that overflows is simply a bad one, and the verdict says what is wrong with the data.
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        log.info("Fitting splines and estimating the noise")
        patches = prepare_patches(experiments, library, regularise=stages.srdd)
        check_signals(patches, library)
        try:
            return _discovery(patches, library, stages, warnings)
        except NoResultError:
            if found := _from_fewer_samples(experiments, patches, library, stages, warnings):
                return found
            raise
        except np.linalg.LinAlgError as error:
            raise NoResultError(f"The fit broke down on these data ({error}). Check them for jumps.") from error


def _discovery(patches: Sequence[Patch], library: Library, stages: Stages, warnings: Sequence[str]) -> Discovery:
    log.info("Choosing among %d terms", len(library.terms))
    library = with_probes(library, patches)
    outcome = search(patches, library, stages)
    held = _with_held_inputs(outcome, patches, library, stages)
    outcome = without_negligible(held or outcome)
    log.info("Checking the equations")
    found = summarise(outcome, stages, [*warnings, *check_equations(outcome, stages)], held_inputs=held is not None)
    return with_resolution_checked(found)


def _from_fewer_samples(
    experiments: Sequence[Experiment],
    patches: Sequence[Patch],
    library: Library,
    stages: Stages,
    warnings: Sequence[str],
) -> Discovery | None:
    """Filtered noise passes for signal, and is white again between samples that are far enough apart.

    It shows as a noise level that rises as the samples thin out. Only equations that then leave just noise will do.
    """
    first, shapes = _noise_shares(patches, library), [experiment.shape for experiment in experiments]
    for stride in 2 ** np.arange(1, 8):
        thinned = [experiment.thinned(int(stride)) for experiment in experiments]
        if not all(any(each.stretches()) and each.shape != shape for each, shape in zip(thinned, shapes, strict=True)):
            return None
        log.info("Trying one sample in %d, in case the noise is filtered", stride)
        fewer = prepare_patches(thinned, library, regularise=stages.srdd)
        noise, resolved = _noise_shares(fewer, library), all(patch.cell >= 3 ** len(patch.grid) for patch in fewer)
        if noise.max() > _MOST_FILTERED_NOISE:
            return None
        if resolved and (noise / first).max() > 1.2 + 2 / np.sqrt(sum(prod(each.shape) for each in thinned)):
            with suppress(NoResultError):
                note = f"The noise is correlated between samples, so one sample in {stride} was used."
                found = _discovery(fewer, library, stages, [*warnings, note])
                # A low misfit means that the noise was overrated, since the samples no longer resolve the signal.
                if not any(found.unexplained.values()):
                    return replace(found, sample_time=sample_time(patches)) if found.misfit > 0.6 else None
    return None


def _noise_shares(patches: Sequence[Patch], library: Library) -> Floats:
    return np.array([max(p.signals[name].noise for p in patches) / spread(patches, name) for name in library.fields])


def _without_gross_values(experiments: Sequence[Experiment]) -> tuple[list[Experiment], list[str]]:
    cleaned, warnings = [], []
    for number, experiment in enumerate(experiments, 1):
        # Time is the last axis, so a field's points follow each other as one record.
        signals, times = dict(experiment.signals), experiment.axes[TIME]
        series = {name: Series(np.arange(float(values.size)), values.ravel()) for name, values in signals.items()}
        for name, rows in gross_rows(series, signals, codes_only=signals if len(experiment.axes) > 1 else ()).items():
            cells = listing(series[name].values[rows], (f"t = {times[row % len(times)]:g}" for row in rows))
            where = f" in experiment {number}" if len(experiments) > 1 else ""
            warnings.append(f"Values of {name}{where} that jump far from its course were left out: {cells}.")
            signals[name] = signals[name].copy()
            signals[name].flat[rows] = np.nan
        cleaned.append(replace(experiment, signals=signals))
    return cleaned, warnings


def _without_spikes(experiments: Sequence[Experiment], fields: Sequence[str]) -> tuple[list[Experiment], list[str]]:
    cleaned, counts = [], dict.fromkeys(fields, 0)
    for experiment in experiments:
        signals = dict(experiment.signals)
        for name in fields:
            if (found := spikes(signals[name])).any():
                signals[name] = np.where(found, np.nan, signals[name])
                counts[name] += int(found.sum())
        cleaned.append(replace(experiment, signals=signals))
    check_content(cleaned)
    return cleaned, [f"Lone spikes in {name} were left out: {count}." for name, count in counts.items() if count]


def _orders(order: int | Mapping[str, int], names: Sequence[str]) -> dict[str, int]:
    orders = dict(order) if isinstance(order, Mapping) else dict.fromkeys(names, order)
    if set(orders) != set(names) or any(value not in (1, 2, 3) for value in orders.values()):
        raise InputError(f"order is {order!r}. Give 1, 2 or 3, or one of them for each of {', '.join(names)}.")
    return {name: int(orders[name]) for name in names}


def _with_held_inputs(
    sampled: Selection, patches: Sequence[Patch], library: Library, stages: Stages
) -> Selection | None:
    """The outcome if inputs are held between samples, as a controller's are, when the data favour that."""
    stepped = any(patch.signals[name].spline is None for patch in patches for name in library.inputs)
    if not library.inputs or (library.space and not stepped):
        return None
    log.info("Trying inputs that are held between samples")
    held = search([patch.with_held_inputs(library.inputs) for patch in patches], library, stages)
    handicap = 0.0 if stepped else 6.0
    return held if (held.fit.slack, held.fit.score + handicap) < (sampled.fit.slack, sampled.fit.score) else None
