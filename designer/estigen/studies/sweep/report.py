"""The report of a sweep."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import nan
from typing import Any

from estigen.report.page import COLOURS, page, picture, plain_log_ticks
from estigen.studies.sweep.grid import label

_MOST_PLOTTED = 8
_MOST_LABELLED = 12
_STROKES = ("-", "--", ":", "-.")


def sweep_report(spec_name: str, keys: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> bytes:
    targets = [column.removesuffix(".rms") for column in rows[0] if column.endswith(".rms") and column not in keys]
    varied = [key for key in keys if len({label(row[key]) for row in rows}) > 1] or keys[:1]
    plots = {target: [_plot(rows, target, key, varied) for key in varied] for target in targets[:_MOST_PLOTTED]}
    measured = [target for target in targets if f"{target}.measured_rms" in rows[0]]
    return page(
        "sweep.html.j2",
        spec_name=spec_name,
        keys=keys,
        rows=rows,
        targets=targets,
        measured=measured,
        plots=plots,
        label=label,
    )


def _plot(rows: Sequence[Mapping[str, Any]], target: str, key: str, varied: Sequence[str]) -> str:
    """The error along one key, with a line for each combination of the others."""
    ticks = list(dict.fromkeys(label(row[key]) for row in rows))
    lines = defaultdict(list)
    for row in rows:
        if row[f"{target}.rms"]:
            others = ", ".join(f"{other} = {label(row[other])}" for other in varied if other != key)
            lines[others].append((ticks.index(label(row[key])), row[f"{target}.rms"], row[f"{target}.limit"] or nan))
    with picture(3.0) as drawn:
        axes = drawn.figure.subplots()
        for number, (others, points) in enumerate(lines.items()):
            stroke = _STROKES[number // len(COLOURS) % len(_STROKES)]
            places, errors, limits = zip(*points, strict=True)
            (line,) = axes.plot(places, errors, linestyle=stroke, marker="o", markersize=4, label=others[:70])
            axes.plot(places, limits, linestyle="", marker="_", markersize=14, color=line.get_color())
        axes.set_xticks(range(len(ticks)), [tick[:24] for tick in ticks])
        axes.set(xlabel=key, ylabel=f"RMS error of {target}")
        if lines:
            axes.set_yscale("log")
            plain_log_ticks(axes.yaxis)
        if varied[1:] and 0 < len(lines) <= _MOST_LABELLED:
            drawn.figure.legend(loc="outside right upper")
    return drawn.source
