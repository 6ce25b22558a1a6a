"""Measured arrays, checked and put in one order: space axes first, time last, every axis increasing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.identify.discovery.terms import TIME
from estigen.spec.expressions import RESERVED

Arrays = Mapping[str, ArrayLike]

MOST_FIELDS = 12
FEWEST_ALONG_AXIS = 12
MOST_VALUES = 20_000_000
FEWEST_SAMPLES = 30
_GAP_STEPS = 12  # a step this many times its neighbours' ends a stretch of data


@dataclass(frozen=True)
class Experiment:
    """Fields and inputs on one grid. NaN marks a missing value."""

    axes: Mapping[str, Floats]
    signals: Mapping[str, Floats]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(points) for points in self.axes.values())

    def take(self, axis: str, indices: Any) -> "Experiment":
        where = (slice(None),) * list(self.axes).index(axis) + (indices,)
        signals = {name: values[where] for name, values in self.signals.items()}
        return Experiment({**self.axes, axis: self.axes[axis][indices]}, signals)

    def thinned(self, stride: int) -> "Experiment":
        """Every `stride`-th sample, along each axis that keeps enough."""
        result = self
        for axis, points in self.axes.items():
            if len(points) >= stride * FEWEST_ALONG_AXIS * (12 if len(self.axes) == 1 else 2):
                result = result.take(axis, slice(None, None, stride))
        return result

    def stretches(self) -> Iterator["Experiment"]:
        """The parts between long gaps, without those too short to differentiate."""
        if min(self.shape) < FEWEST_ALONG_AXIS:
            return
        for axis, points in self.axes.items():
            steps = np.diff(points)
            ends = np.flatnonzero(steps > _GAP_STEPS * ndimage.median_filter(steps, 41, mode="mirror")) + 1
            if len(ends):
                for start, stop in zip([0, *ends], [*ends, len(points)], strict=True):
                    yield from self.take(axis, slice(start, stop)).stretches()
                return
        if all(np.isfinite(values).sum() >= FEWEST_ALONG_AXIS ** len(self.axes) for values in self.signals.values()):
            yield self


def checked_experiments(
    fields: Arrays | Sequence[Arrays], axes: Arrays | Sequence[Arrays], inputs: Arrays | Sequence[Arrays] | None
) -> list[Experiment]:
    """The arguments of `discover` as experiments. Each has the fields first, then the inputs."""
    measured = listed(fields, "fields")
    grids, driving = listed(axes, "axes", len(measured)), listed(inputs or {}, "inputs", len(measured))
    experiments = []
    for index, parts in enumerate(zip(measured, grids, driving, strict=True)):
        try:
            for kind, part, first in zip(("fields", "axes", "inputs"), parts, (measured, grids, driving), strict=True):
                if set(part) != set(first[0]):
                    raise InputError(f"its {kind} are {list(part)}, but the first experiment's are {list(first[0])}.")
            _check_names(*parts)
            signals = {name: parts[0][name] for name in measured[0]}
            signals |= {name: _spread(name, parts[2][name], parts[1]) for name in driving[0]}
            experiments.append(_experiment(signals, parts[1], [name for name in grids[0] if name != TIME]))
        except InputError as error:
            if len(measured) == 1:
                raise
            raise InputError(f"Experiment {index + 1}: {error}") from None
    check_content(experiments)
    return experiments


def listed(value: Arrays | Sequence[Arrays], kind: str, count: int | None = None) -> list[Arrays]:
    """One mapping per experiment. A single mapping serves them all."""
    if isinstance(value, Mapping):
        return [value] * (count or 1)
    if not isinstance(value, list | tuple) or not value or not all(isinstance(item, Mapping) for item in value):
        raise InputError(f"{kind} must be a dict of named arrays, or a list of such dicts with one per experiment.")
    if count not in (None, len(value)):
        raise InputError(f"There are {count} experiments in fields but {len(value)} in {kind}. Give one for each.")
    return list(value)


def _check_names(fields: Arrays, axes: Arrays, inputs: Arrays) -> None:
    if not 0 < len(fields) <= MOST_FIELDS or len(inputs) > MOST_FIELDS:
        raise InputError(
            f"There are {len(fields)} fields and {len(inputs)} inputs. "
            f"Give 1 to {MOST_FIELDS} fields and at most {MOST_FIELDS} inputs."
        )
    if TIME not in axes:
        raise InputError(f"The axes are {list(axes)}, and none is time. Name the time axis {TIME!r}.")
    if len(axes) > 4:
        raise InputError(f"There are {len(axes) - 1} space axes. The limit is three.")
    names = [*fields, *inputs, *axes]
    for name in names:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"{name!r} cannot be a symbol. Use a name of letters, digits and underscores.")
        if name in RESERVED and not (name == TIME and names.count(name) == 1):
            raise InputError(f"{name!r} has its own meaning in expressions. Rename it.")
        if names.count(name) > 1:
            raise InputError(f"{name!r} names two of the fields, inputs and axes. Rename one.")
        stem, _, suffix = name.rpartition("_")
        if stem in fields and suffix and set(suffix) <= set(axes):
            raise InputError(f"{name!r} is also the symbol of a derivative of {stem!r}. Rename it.")


def _spread(name: str, source: ArrayLike, axes: Arrays) -> Floats:
    """An input that is a function of time alone, repeated over space."""
    values, shape = _real(name, source), [np.size(points) for points in axes.values()]
    if values.squeeze().shape != (np.size(axes[TIME]),):
        return values
    return np.broadcast_to(values.reshape([-1 if axis == TIME else 1 for axis in axes]), shape)


def _experiment(signals: Arrays, axes: Arrays, space: Sequence[str]) -> Experiment:
    grid = {name: _axis(name, points) for name, points in axes.items()}
    order = [list(grid).index(name) for name in (*space, TIME)]
    arrays = {name: _on_grid(name, _real(name, values), grid).transpose(order) for name, values in signals.items()}
    experiment = Experiment({name: grid[name] for name in (*space, TIME)}, arrays)
    for position, (name, points) in enumerate(experiment.axes.items()):
        others = tuple(set(range(len(grid))) - {position})
        present = np.any([np.isfinite(values).any(axis=others) for values in arrays.values()], axis=0)
        ranked = np.argsort(points, kind="stable")
        experiment = experiment.take(name, ranked[present[ranked]])
        if (count := len(experiment.axes[name])) < FEWEST_ALONG_AXIS:
            raise InputError(f"Too few samples: {count} along {name!r}. At least {FEWEST_ALONG_AXIS} are needed.")
    return experiment


def _real(name: str, values: ArrayLike) -> Floats:
    try:
        given: Any = np.ma.asarray(values)
        if given.dtype.kind in "mM":
            given = (given - given.min()) / np.timedelta64(1, "s")
        array = np.ma.filled(given.astype(complex if given.dtype.kind == "c" else float), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"{name!r} is not an array of numbers.") from None
    if np.isinf(array).any():
        raise InputError(f"{name!r} has infinite values. Mark missing samples with NaN.")
    if np.iscomplexobj(array) and np.nanmax(np.abs(array.imag), initial=0) > 1e-5 * np.nanmax(np.abs(array), initial=0):
        raise InputError(f"{name!r} is complex. Give its real and imaginary parts as two fields.")
    return np.asarray(array.real, dtype=float)


def _axis(name: str, values: ArrayLike) -> Floats:
    points = np.atleast_1d(_real(name, values).squeeze())
    if points.ndim > 1:
        raise InputError(f"Axis {name!r} has shape {points.shape}. Give its values as a vector, not as a mesh.")
    if np.isnan(points).any():
        raise InputError(
            f"Axis {name!r} has a missing value at index {np.argmax(np.isnan(points))}. Remove that sample."
        )
    ranked = np.sort(points)
    if (repeats := ranked[1:][np.diff(ranked) == 0]).size:
        raise InputError(
            f"Axis {name!r} has the repeated value {repeats[0]:g}. "
            "Remove repeated samples, and give separate runs as separate experiments."
        )
    return points


def _on_grid(name: str, values: Floats, grid: Mapping[str, Floats]) -> Floats:
    shape = tuple(len(points) for points in grid.values())
    if values.squeeze().shape == tuple(length for length in shape if length != 1):
        return values.reshape(shape)
    remedy = (
        "List the axes in the order of the array's." if sorted(values.shape) == sorted(shape) else "They must agree."
    )
    raise InputError(
        f"{name!r} has shape {values.shape}, but the axes {', '.join(grid)} have lengths {shape}. {remedy}"
    )


def check_content(experiments: Sequence[Experiment]) -> None:
    """Refuse too many values, too few, and signals that are constant or of a size whose powers would overflow."""
    limit = MOST_VALUES if len(experiments[0].axes) > 1 else MOST_VALUES // 10
    if (count := sum(values.size for each in experiments for values in each.signals.values())) > limit:
        raise InputError(f"{count:,} values are past the limit of {limit:,}. Average neighbours, or use a part.")
    stretches = [stretch for experiment in experiments for stretch in experiment.stretches()]
    for name in experiments[0].signals:
        values = np.concatenate([np.empty(0), *(stretch.signals[name].ravel() for stretch in stretches)])
        values = values[np.isfinite(values)]
        if len(values) < FEWEST_SAMPLES:
            raise InputError(
                f"Too few samples: {len(values)} usable ones of {name!r}. At least {FEWEST_SAMPLES} are needed, "
                f"in stretches of {FEWEST_ALONG_AXIS} or more."
            )
        if np.ptp(values) <= 1e-12 * np.abs(values).max():
            raise InputError(f"{name!r} is constant ({values[0]:g}), so it says nothing of the dynamics. Leave it out.")
        if not 1e-22 < (size := np.abs(values).max()) < 1e22:
            raise InputError(f"{name!r} reaches {size:.2g}, outside the limits of 1e-22 and 1e22. Change its unit.")
