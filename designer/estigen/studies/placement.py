"""Where to put point sensors in a field.

A set of places is judged by the error of the best linear estimate of the targets from the sensors' present values and
their recent averages, noise included. So a place counts for what it shows over time, as it does for an observer.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.signal import lfilter

from estigen.arrays import Floats, Ints
from estigen.data.recordings import Recordings
from estigen.data.scenarios.simulator import scenario_count, simulate
from estigen.errors import InputError, suggest
from estigen.model.grid import Grid
from estigen.model.lines import Lines
from estigen.model.model import Model, model_of
from estigen.spec.faults import SpecError
from estigen.spec.schema import Spec
from estigen.spec.space import At

MOST_SENSORS = 16
_MEMORIES = (1, 3, 10, 30, 100)
"""The lengths of the averages, in samples."""
_CANDIDATES = {1: 101, 2: 17}
"""Along each axis, by the number of axes."""
_ROWS = 6000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    """`points` has a row of coordinates for each sensor. `errors` are the targets' RMS errors with those sensors.

    `present_errors` are the same with the sensors that they would replace, which `replaces` names.
    """

    field: str
    points: Floats
    noise_std: float
    errors: Mapping[str, float]
    replaces: Sequence[str]
    present_errors: Mapping[str, float]

    @property
    def readings(self) -> list[str]:
        """Each sensor's `measures`."""
        return [f"{self.field}({', '.join(f'{place:.6g}' for place in point)})" for point in self.points]


def place(
    spec: Spec, count: int, field: str | None = None, noise_std: float | None = None, on_edges: bool = False
) -> Placement:
    """The best places for `count` sensors of a field, in place of the spec's point sensors of it. Others stay.

    By default the field and the noise are those of the spec's point sensors.
    """
    lines = Lines(model := model_of(spec))
    field, replaced = _field_and_sensors(model, field)
    grid = lines.grid.resized(np.minimum(lines.grid.shape, _CANDIDATES[len(lines.grid.lines)]).tolist())
    nodes = _allowed(grid, on_edges)
    if not 1 <= count <= min(MOST_SENSORS, len(nodes)):
        raise InputError(f"{count} sensors cannot be placed. Give a count from 1 to {min(MOST_SENSORS, len(nodes))}.")
    if (noise_std is None and not replaced) or not 0 <= (noise_std or 0) < np.inf:
        raise InputError(
            f"The noise of the sensors of {field} is not known. Give it with --noise, in the field's unit."
        )
    simulation = simulate(spec, min(scenario_count(spec, model), 200), model=model)
    runs = simulation.recordings
    noise_std = float(np.mean([simulation.noise_std[name] for name in replaced])) if noise_std is None else noise_std
    _log.info("Comparing %d places", len(nodes))
    candidates = (lines.grid.onto(grid)[nodes] @ runs.known_truth.states[:, lines.nodes(field)].T).T
    noises = [*simulation.noise_std.values(), *[noise_std] * len(nodes)]
    judge = _Judge(spec, runs, np.hstack([runs.known_truth.clean, candidates]), np.array(noises))
    kept = [index for index, name in enumerate(spec.sensors) if name not in replaced]
    chosen = _best(judge, kept, np.arange(len(nodes)) + len(spec.sensors), count)
    points = grid.coordinates.T[nodes[np.sort(chosen) - len(spec.sensors)]]
    errors, present = (
        dict(zip(spec.targets, judge.errors(np.array([sensors]))[0].tolist(), strict=True))
        for sensors in ([*kept, *chosen], range(len(spec.sensors)))
    )
    return Placement(field, points, noise_std, errors, replaced, present)


def _field_and_sensors(model: Model, field: str | None) -> tuple[str, list[str]]:
    if not model.fields:
        raise SpecError("fields", "this spec has none to place sensors in. Give one with [space] and [fields]")
    read = {name: each.measures.args[0].name for name, each in model.sensors.items() if isinstance(each.measures, At)}
    field = field or next((each for each in read.values() if each in model.fields), next(iter(model.fields)))
    if field not in model.fields:
        raise SpecError("fields", f"there is no field {field!r}. {suggest(field, model.fields)}")
    return field, [name for name in read if read[name] == field]


def _allowed(grid: Grid, on_edges: bool) -> Ints:
    if not on_edges:
        return np.arange(grid.size)
    edges = [grid.edge(axis, side) for axis, line in enumerate(grid.lines) if not line.periodic for side in (0, 1)]
    if not edges:
        raise SpecError("space", "it is periodic, and has no edge to put a sensor on. Leave out --edges")
    return np.unique(np.concatenate(edges))


class _Judge:
    """The second moments of every signal's averages and of the targets, from which any set's error follows."""

    def __init__(self, spec: Spec, runs: Recordings, signals: Floats, noises: Floats) -> None:
        memories = [memory for memory in _MEMORIES if memory <= max(1, runs.lengths.max() / 3)]
        rows = np.flatnonzero(runs.scored)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS)).astype(np.int64)]
        signals = signals - signals.mean(axis=0)
        averages = np.stack([_averaged(signals, runs, memory)[rows] for memory in memories], axis=2)
        averages = (averages - averages.mean(axis=0)).reshape(len(rows), -1)
        shares = 1 / np.array(memories)
        of_white_noise = np.outer(shares, shares) / (1 - np.outer(1 - shares, 1 - shares))
        noises = np.maximum(noises, 1e-3 * signals.std(axis=0) + 1e-100)
        self._gram = averages.T @ averages / len(rows) + block_diag(*(each**2 * of_white_noise for each in noises))
        self._width = len(memories)
        targets = [
            runs.targets[rows, span] - runs.targets[rows, span].mean(axis=0) for span in spec.target_spans.values()
        ]
        self._variances = np.array([np.mean(target**2) for target in targets])
        moments = [averages.T @ target / len(rows) for target in targets]
        self._products = [moment @ moment.T / moment.shape[1] for moment in moments]

    def errors(self, sets: Ints) -> Floats:
        """(sets, targets), for rows of signal numbers."""
        terms = (sets[:, :, None] * self._width + np.arange(self._width)).reshape(len(sets), -1)
        block = (terms[:, :, None], terms[:, None, :])
        inverse = np.linalg.inv(self._gram[block])
        explained = np.array([np.sum(inverse * product[block], axis=(1, 2)) for product in self._products]).T
        errors: Floats = np.sqrt(np.maximum(self._variances - explained, 1e-10 * self._variances + 1e-300))
        return errors


def _averaged(signals: Floats, runs: Recordings, memory: int) -> Floats:
    return np.vstack(
        [lfilter([1 / memory], [1, 1 / memory - 1], signals[runs.rows(k)], axis=0) for k in range(len(runs))]
    )


def _best(judge: _Judge, kept: list[int], candidates: Ints, count: int) -> list[int]:
    """Adds the best sensor in turn, and after each moves the others for as long as that helps."""

    def best_beside(others: list[int]) -> int:
        free = np.setdiff1d(candidates, others)
        sets = np.column_stack([np.tile(np.array([*kept, *others], dtype=np.int64), (len(free), 1)), free])
        return int(free[np.log(judge.errors(sets)).sum(axis=1).argmin()])

    chosen: list[int] = []
    for size in range(1, count + 1):
        chosen.append(best_beside(chosen))
        for _ in range(4 if size == count else 1):
            before = list(chosen)
            for index in range(size):
                chosen[index] = best_beside(chosen[:index] + chosen[index + 1 :])
            if chosen == before:
                break
    return chosen
