"""The inputs of a verification: unseen runs, kept with the design, and faulty ones made from them."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from estigen.arrays import Floats
from estigen.codegen.program import Program, spans
from estigen.data.recordings import Recordings, edges_of
from estigen.data.scenarios.simulator import scenario_count, simulate
from estigen.errors import InputError
from estigen.model.model import model_of
from estigen.spec.schema import Spec

STIMULUS_FILE = "verification.npz"

_LONGEST_RUN = 1500
_MOST_RUNS = 16
_MOST_SCENARIOS = 160
_MOST_NUMBERS = 100_000
_LONGEST_FAULTY_RUN = 240
_BURSTS = (1, 1, 2, 5, 20)


def trimmed(recordings: Recordings, most_rows: int | None = None) -> Recordings:
    """As much of the recordings as a verification needs: the start of each run, then later pieces of long ones."""
    rows = max(_MOST_NUMBERS // (recordings.sensors.shape[1] + recordings.targets.shape[1]), 100)
    rows = min(rows, most_rows or rows)
    length = min(_LONGEST_RUN, rows, int(recordings.lengths.max()))
    pieces = [
        (run, first, first + length)
        for first in range(0, min(int(recordings.lengths.max()), _MOST_RUNS * length), length)
        for run in np.flatnonzero(recordings.lengths > first)[:_MOST_RUNS].tolist()
    ]
    return recordings.cut(pieces[: min(_MOST_RUNS, rows // length)])


def stimulus_bytes(recordings: Recordings) -> bytes:
    """The content of `STIMULUS_FILE` for these unseen runs."""
    kept, file = trimmed(recordings), io.BytesIO()
    np.savez_compressed(file, sensors=kept.sensors, targets=kept.targets, edges=kept.edges)
    return file.getvalue()


def stimulus_of(folder: Path, spec: Spec, sensor_ranges: Floats) -> Recordings:
    """The runs that the build kept or, in a folder without them, runs that need nothing but the design."""
    if (folder / STIMULUS_FILE).exists():
        return read_stimulus(folder)
    if spec.from_logs:
        return trimmed(_wandering(spec, sensor_ranges))
    model = model_of(spec)
    runs = simulate(spec, min(scenario_count(spec, model), _MOST_SCENARIOS), model=model).recordings
    return trimmed(runs.take(range(len(runs))[-_MOST_RUNS:]))


def _wandering(spec: Spec, sensor_ranges: Floats) -> Recordings:
    """Sensors that swing inside their ranges, each run at a pace of its own. There is no truth for them."""
    rng, (low, high) = np.random.default_rng(0), sensor_ranges.T
    samples, runs = np.arange(_LONGEST_RUN)[:, None, None], []
    for period in np.geomspace(20, _LONGEST_RUN, 6):
        paces, phases = rng.uniform(0.5, 2, (2, len(low), 3))
        swing = np.sin(2 * np.pi * (paces * samples / period + phases)).mean(axis=2)
        flags = rng.random((_LONGEST_RUN, len(spec.flagged))) < 0.7
        runs.append(np.hstack([low + (high - low) * (0.5 + 0.4 * swing), flags]))
    targets = np.full((len(runs) * _LONGEST_RUN, len(spec.target_columns)), np.nan)
    names = tuple(f"run {run}" for run in range(len(runs)))
    return Recordings(np.vstack(runs), targets, edges_of([_LONGEST_RUN] * len(runs)), names)


def read_stimulus(folder: Path) -> Recordings:
    """The runs that the build kept in its folder."""
    path = folder / STIMULUS_FILE
    try:
        with path.open("rb") as file:
            if zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile("wrong checksum")
            stored = np.lib.npyio.NpzFile(file)
            sensors, targets = (stored[name].astype(np.float64) for name in ("sensors", "targets"))
            edges = stored["edges"].astype(np.int64)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Build again to write it.") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path}: is damaged ({error}). Build again to write it.") from error
    rising = edges.ndim == 1 and len(edges) > 1 and edges[0] == 0 and (np.diff(edges) > 0).all()
    if not (rising and sensors.ndim == targets.ndim == 2 and len(sensors) == len(targets) == edges[-1]):
        raise InputError(f"{path}: its arrays do not fit together. Build again to write it.")
    return Recordings(sensors, targets, edges, tuple(f"run {run}" for run in range(len(edges) - 1)))


def with_faults(program: Program, clean: Recordings, most_rows: int | None = None) -> Recordings:
    """Runs that start in mid-run, as after a reset, with bursts of one kind of bad value each, and lost samples."""
    rng = np.random.default_rng(0)
    located = list(zip(program.inputs, spans(program.inputs), strict=True))
    flags = [column for port, span in located if port.flag for column in range(span.start, span.stop)]
    values = [span for port, span in located if not port.flag]
    usual = np.nan_to_num(clean.sensors, posinf=0.0, neginf=0.0)
    middle, reach = usual.mean(axis=0), np.ptp(usual, axis=0) + 1e-3
    extremes = (np.nan, np.inf, -np.inf, 1e30, -1e30, float(np.finfo(np.float32).max), 1e-42, 0.0)
    faults: list[Floats] = [np.full_like(middle, extreme) for extreme in extremes]
    faults += [middle + factor * reach for factor in (-1.0, 1.0, 3.0, -100.0)]
    longest = _LONGEST_FAULTY_RUN if most_rows is None else min(_LONGEST_FAULTY_RUN, -(-most_rows // len(faults)))
    pieces = []
    for run in (index % len(clean) for index in range(len(faults))):
        first = int(rng.integers(clean.lengths[run] // 2 + 1))
        pieces.append((run, first, first + longest))
    faulty = clean.cut(pieces)
    for run, fault in enumerate(faults):
        sensors = faulty.sensors[faulty.rows(run)]
        # The first burst of every other run meets the cold start. The last hits every sensor.
        starts = np.sort(rng.integers(len(sensors), size=len(_BURSTS))) * (np.arange(len(_BURSTS)) >= run % 2)
        for turn, (start, length) in enumerate(zip(starts, _BURSTS, strict=True)):
            for span in values if length == _BURSTS[-1] or not values else [values[(run + turn) % len(values)]]:
                sensors[start : start + length, span] = fault[span]
            sensors[start : start + length, flags] = rng.random(len(flags)) < 0.7
    return faulty
