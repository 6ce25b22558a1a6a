"""The picture of a whole-field target: the truth, the estimate and the error."""

from typing import Any

import numpy as np

from estigen.arrays import Floats
from estigen.building.report.plots import runs_to_show
from estigen.model.lines import Lines
from estigen.report.page import picture
from estigen.search.scoring import Errors
from estigen.spec.schema import Spec
from estigen.spec.space import At

_MOST_TIMES = 600


def field_plot(errors: Errors, spec: Spec, lines: Lines, target: str) -> str:
    """A typical run and the worst. A line is shown over time, and a plane at its last sample. Marks are sensors."""
    runs = runs_to_show(errors, target)[:2]
    if not runs:
        return ""
    unit, columns = spec.targets[target].unit[:20], errors.columns[target]
    with picture(2.5 * len(runs), kind="png") as drawn:
        for row, (rank, run) in zip(drawn.figure.subplots(len(runs), 3, squeeze=False, sharey=True), runs, strict=True):
            shown = errors.recordings.run_of_row[errors.rows] == run
            truth, error = errors.recordings.targets[errors.rows[shown], columns], errors.errors[shown, columns]
            scored = error[errors.scored[shown] if len(spec.space) == 1 else -1]
            largest = float(np.abs(scored).max(initial=0.0)) or 1.0
            ends = truth if len(spec.space) == 1 else truth[-1]
            style = {"vmin": ends.min(), "vmax": ends.max(), "cmap": "viridis"}
            _draw(row[0], spec, lines, target, truth, f"truth ({rank}: {errors.recordings.names[run]})", style)
            drawn.figure.colorbar(_draw(row[1], spec, lines, target, truth + error, "estimate", style), label=unit)
            style = {"vmin": -largest, "vmax": largest, "cmap": "RdBu_r"}
            drawn.figure.colorbar(_draw(row[2], spec, lines, target, error, "error", style), label=unit)
            row[0].set_ylabel(_label(spec, list(spec.space)[-1]))
    return drawn.source


def _draw(axes: Any, spec: Spec, lines: Lines, target: str, values: Floats, title: str, style: dict[str, Any]) -> Any:
    shape = spec.target_shapes[target]
    positions = [line.positions for line in lines.grid.resized(shape).lines]
    points = {at.args[1:] for sensor in lines.model.sensors.values() for at in sensor.measures.atoms(At)}
    places = np.array(sorted(points), dtype=np.float64).reshape(-1, len(shape))
    if len(shape) == 1:
        samples = np.arange(0, len(values), 1 + len(values) // _MOST_TIMES)
        mesh = axes.pcolormesh(samples * spec.sample_time, positions[0], values[samples].T, **style)
        places = np.column_stack([np.zeros(len(places)), places])
    else:
        mesh = axes.pcolormesh(*positions, values[-1].reshape(shape).T, **style)
    axes.plot(*places.T, "o", markersize=5, color="white", markeredgecolor="black", clip_on=False)
    axes.set(title=title, xlabel="time (s)" if len(shape) == 1 else _label(spec, next(iter(spec.space))))
    axes.grid(visible=False)
    return mesh


def _label(spec: Spec, axis: str) -> str:
    unit = spec.space[axis].unit[:20]
    return f"{axis} ({unit})" if unit else axis
