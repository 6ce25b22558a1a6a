"""The report of a discovery: the equations, the data and their fit, the residual, and the terms at each stage."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from estigen.arrays import Floats
from estigen.identify.discovery.result import Discovery, Record, SimulatedRun
from estigen.report.page import ALERT, ESTIMATE, MUTED, page, picture

_MOST_POINTS = 4000
_MOST_RECORDS = 4


def discovery_report(found: Discovery, name: str, units: Mapping[str, str], without_spec: str) -> bytes:
    check = found.simulation
    checked = check.record if check else 0
    shown = sorted({checked, *range(min(len(found.records), _MOST_RECORDS))})
    draw = _field_picture if found.space else _history_picture
    pictures = {
        index: draw(found.records[index], check.runs if check and index == checked else (), units) for index in shown
    }
    return page("discovery.html.j2", found=found, name=name, units=units, pictures=pictures, without_spec=without_spec)


def _label(name: str, units: Mapping[str, str]) -> str:
    return f"{name} ({units[name]})" if units.get(name) else name


def _history_picture(record: Record, runs: tuple[SimulatedRun, ...], units: Mapping[str, str]) -> str:
    times = record.axes["t"]
    thinned = slice(None, None, 1 + len(times) // _MOST_POINTS)
    with picture(0.4 + 2.0 * len(record.fitted), kind="png") as drawn:
        rows = drawn.figure.subplots(len(record.fitted), 2, squeeze=False, sharex=True, width_ratios=[2, 1])
        for (left, right), (name, fitted) in zip(rows, record.fitted.items(), strict=True):
            measured = record.measured[name]
            left.plot(times[thinned], measured[thinned], ".", color=MUTED, markersize=2, label="data")
            left.plot(times[thinned], fitted[thinned], color=ESTIMATE, label="fit")
            left.set(ylabel=_label(name, units), ylim=left.get_ylim())
            for index, run in enumerate(runs):
                left.plot(run.times, run.fields[name], "--", color=ALERT, label=None if index else "free runs")
            right.plot(times[thinned], (measured - fitted)[thinned], ".", color=MUTED, markersize=2)
        rows[0, 0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        rows[0, 1].set_title("residual: data less fit")
        for axes in rows[-1]:
            axes.set_xlabel("t")
    return drawn.source


def _field_picture(record: Record, runs: tuple[SimulatedRun, ...], units: Mapping[str, str]) -> str:
    with picture(0.3 + 2.3 * len(record.fitted), width=11, kind="png") as drawn:
        rows = drawn.figure.subplots(len(record.fitted), 3 + len(runs), squeeze=False)
        for row, (name, fitted) in zip(rows, record.fitted.items(), strict=True):
            # In more than one dimension, all panels show the instant at which the free run ends.
            instant = runs[0].times[-1] if runs else float(np.median(record.axes["t"]))
            measured, limits = record.measured[name], (fitted.min(), fitted.max())
            _image(row[0], record.axes, measured, instant, f"{_label(name, units)}: data", limits)
            _image(row[1], record.axes, fitted, instant, "fit", limits)
            _image(row[2], record.axes, measured - fitted, instant, "residual", None)
            for run in runs:
                _image(row[3], {**record.grid, "t": run.times}, run.fields[name], instant, "free run", limits)
    return drawn.source


def _image(
    axes: Axes,
    grid: Mapping[str, Floats],
    values: Floats,
    instant: float,
    title: str,
    limits: tuple[float, float] | None,
) -> None:
    across, up = list(grid)[:2]
    if values.ndim > 2:
        index = int(np.argmin(np.abs(grid["t"] - instant)))
        values, title = values[..., index], f"{title}, t = {grid['t'][index]:.3g}"
    if values.ndim > 2:
        values = values[..., values.shape[2] // 2]
    rows, columns = (slice(None, None, 1 + length // 400) for length in values.shape)
    reach = float(np.nanmax(np.abs(values), initial=0.0))
    low, high = limits or (-reach, reach)
    colours = "viridis" if limits else "RdBu_r"
    axes.grid(False)
    mesh = axes.pcolormesh(
        grid[across][rows], grid[up][columns], values[rows, columns].T, vmin=low, vmax=high, cmap=colours
    )
    axes.set(title=title, xlabel=across, ylabel=up)
    axes.figure.colorbar(mesh, ax=axes)
