"""The pictures in a build's report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estigen.arrays import Floats
from estigen.report.page import ALERT, ESTIMATE, MUTED, TRUTH, picture, plain_log_ticks
from estigen.search.scoring import Errors

_MOST_POINTS = 1200


def runs_to_show(errors: Errors, target: str) -> list[tuple[str, int]]:
    """A typical run, and then the worst ones."""
    squares, counts = errors.mean_by_run(errors.errors[:, errors.columns[target]] ** 2, target)
    ranked = [int(run) for run in np.argsort(-squares, kind="stable") if counts[run]]
    if len(ranked) < 2:
        return [("only", run) for run in ranked]
    worst = ranked[: min(2, len(ranked) // 2)]
    return [("typical", ranked[len(ranked) // 2]), *zip(("worst", "second worst"), worst, strict=False)]


def estimate_plot(errors: Errors, target: str, unit: str, bound: float, sample_time: float) -> str:
    """The estimate and the truth over time, with the error and its bound below. A vector shows its first element."""
    recordings, runs, column = errors.recordings, runs_to_show(errors, target), errors.columns[target].start
    if not runs:
        return ""
    with picture(3.9) as drawn:
        axes = drawn.figure.subplots(2, len(runs), sharex="col", sharey="row", squeeze=False, height_ratios=(2, 1))
        for (top, bottom), (rank, run) in zip(axes.T, runs, strict=True):
            shown = (recordings.run_of_row[errors.rows] == run) & np.isfinite(errors.errors[:, column])
            times = recordings.sample_of_row[errors.rows[shown]] * sample_time
            truth, error = recordings.targets[errors.rows[shown], column], errors.errors[shown, column]
            top.plot(*_thinned(times, truth + error), color=ESTIMATE, label="estimate")
            top.plot(*_thinned(times, truth), color=TRUTH, linewidth=0.8, label="truth")
            top.set_title(f"{rank}: " * (len(runs) > 1) + recordings.names[run][-28:])
            bottom.axhspan(-bound, bound, color=MUTED, alpha=0.25, linewidth=0, label="95 % bound")
            scored = errors.scored[shown]
            bottom.plot(*_thinned(times[scored], error[scored]), color=ALERT, linewidth=0.7)
            edges = np.flatnonzero(np.diff(scored & ~errors.valid[shown], prepend=False, append=False)).reshape(-1, 2)
            spans = [(times[first], times[end - 1] - times[first]) for first, end in edges[:_MOST_POINTS]]
            if spans:
                strip = bottom.get_xaxis_transform()
                bottom.broken_barh(spans, (0, 0.06), transform=strip, color=TRUTH, label="status not valid")
            bottom.set_xlabel("time (s)")
        label = target + "[0]" * (errors.columns[target].stop > column + 1)
        axes[0, 0].set_ylabel(f"{label} ({unit[:20]})" if unit else label)
        axes[1, 0].set_ylabel("error")
        drawn.figure.legend(*_legend_entries(axes.T.ravel()), loc="outside lower center", ncols=4)
    return drawn.source


def frontier_plot(candidates: Sequence[dict[str, Any]], budget: int) -> str:
    """Validation error against cost, for every family."""
    with picture(3.4, 7.0) as drawn:
        axes = drawn.figure.subplots()
        for method in sorted({candidate["method"] for candidate in candidates}):
            points = [(c["operations"], c["validation_loss"]) for c in candidates if c["method"] == method]
            axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=method)
        chosen = next(candidate for candidate in candidates if candidate["chosen"])
        axes.plot(chosen["operations"], chosen["validation_loss"], "o", ms=12, mfc="none", color=TRUTH, label="chosen")
        axes.axvline(budget, color=MUTED, linestyle="--", label="budget")
        axes.set(xscale="log", yscale="log", xlabel="operations a step", ylabel="validation error / target's deviation")
        plain_log_ticks(axes.xaxis)
        plain_log_ticks(axes.yaxis)
        drawn.figure.legend(loc="outside right upper")
    return drawn.source


def _legend_entries(axes: Any) -> tuple[list[Any], list[str]]:
    entries = {label: handle for each in axes for handle, label in zip(*each.get_legend_handles_labels(), strict=True)}
    return list(entries.values()), list(entries)


def _thinned(times: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The lowest and the highest point of each stretch, so that no peak is lost."""
    width = -(-2 * len(values) // _MOST_POINTS)
    if width <= 2:
        return times, values
    blocks = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    kept = np.sort([blocks.argmin(axis=1), blocks.argmax(axis=1)], axis=0) + width * np.arange(len(blocks))
    return times[kept.T.ravel()], values[kept.T.ravel()]
