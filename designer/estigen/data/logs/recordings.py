"""A spec's `[logs]` as recordings for training and testing, with an account of what was done to each file."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow

from estigen.arrays import Bools, Ints
from estigen.data.logs.audit import FileNotes, Part, Role, check_parts, warnings_of
from estigen.data.logs.conditions import with_conditions
from estigen.data.logs.copies import Track
from estigen.data.logs.wiring import AlignedLog, Source, Wiring, wiring_of
from estigen.data.recordings import Recordings, edges_of, rows_of, wrapped
from estigen.errors import InputError, suggest
from estigen.formats.read import read_log
from estigen.formats.resample import TimedSignal, stretches
from estigen.spec.faults import SpecError
from estigen.spec.linked_files import check_separators
from estigen.spec.log_keys import LogFile, Logs
from estigen.spec.schema import Spec

FEWEST_REFERENCES = 10
_SHORTEST_RUN = 4
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoggedData:
    """`train` is None for a spec with a model, and `test` for one without test files."""

    train: Recordings | None
    test: Recordings | None
    notes: tuple[FileNotes, ...]
    warnings: tuple[str, ...]


def logged_data(spec: Spec, folder: Path) -> LoggedData:
    """Read the spec's logs, whose paths are relative to `folder`."""
    if spec.logs is None:
        return LoggedData(None, None, (), ())
    wiring = wiring_of(spec)
    entries: dict[Role, Sequence[LogFile]] = {"train": spec.logs.train, "test": spec.logs.test}
    files = {role: list(_files(folder, role, listed)) for role, listed in entries.items()}
    parts = list(_parts(wiring, spec.logs, folder, files))
    # Arrow would otherwise keep the memory of the logs' text for the rest of the build.
    pyarrow.default_memory_pool().release_unused()
    train, test = ([part for part in parts if part.notes.role == role] for role in entries)
    check_parts(train, test)
    training, testing = _joined(wiring, train), _joined(wiring, test)
    warnings = tuple(warnings_of(wiring, parts, training, testing))
    return LoggedData(training, testing, tuple(part.notes for part in parts), warnings)


def _parts(
    wiring: Wiring, logs: Logs, folder: Path, files: Mapping[Role, Sequence[tuple[str, LogFile]]]
) -> Iterator[Part]:
    # One file often gives both training and test rows.
    read = lru_cache(maxsize=1)(read_log)
    for role, found in files.items():
        for name, entry in found:
            _log.info("Reading %s", name)
            aliases = logs.aliases(entry.channels)
            yield _part(
                wiring,
                Source(
                    read(folder / name, entry.dialect.over(logs.dialect)), logs.time, aliases, entry.rows, logs.max_gap
                ),
                name,
                role,
            )


def _files(folder: Path, role: Role, entries: Sequence[LogFile]) -> Iterator[tuple[str, LogFile]]:
    seen = []
    for entry in entries:
        names = entry.matches(folder)
        if not names:
            check_separators(f"logs.{role}", entry.file, folder)
            home = (folder / entry.file).parent
            advice = suggest(Path(entry.file).name, sorted(os.listdir(home))) if home.is_dir() else "No such folder."
            raise SpecError(f"logs.{role}", f"no file matches {entry.file!r} in {folder}. {advice.rstrip('.')}")
        for name in names:
            if (identity := ((folder / name).resolve(), entry.rows, entry.channels)) not in seen:
                seen.append(identity)
                yield Path(name).as_posix(), entry


def _part(wiring: Wiring, source: Source, file: str, role: Role) -> Part:
    wiring = with_conditions(wiring, source)
    spec, frame = wiring.spec, AlignedLog(wiring, source, bridge=True)
    inputs = frame.inputs()
    targets = np.full((len(inputs), len(spec.target_columns)), np.nan)
    for column, (name, target) in zip(targets.T, spec.target_columns.items(), strict=True):
        if name in wiring.targets:
            reference = frame.reference(wiring.targets[name])
            column[:] = wrapped(reference, *target.wrap) if target.wrap else reference
    complete, kept = np.isfinite(inputs.sum(axis=1)), frame.evaluate(wiring.keep) > 0
    runs = _useful(stretches(complete & kept, frame.sampling.starts), np.isfinite(targets).any(axis=1))
    lengths = runs[:, 1] - runs[:, 0]
    sentences = [*source.log.notes, frame.sampling.note, *_account(frame, source, complete, kept, int(lengths.sum()))]
    sentences += frame.warnings
    edges = edges_of(lengths)
    rows = slice(None) if edges[-1] == len(inputs) else rows_of(runs)
    for name, count in zip(spec.target_columns, np.isfinite(targets[rows]).sum(axis=0), strict=True):
        if name in wiring.targets and count < edges[-1]:
            sentences.append(f"The reference for {name} has a value at {count:,} of {edges[-1]:,} samples.")
    label = f"{file}[{source.rows[0]}:{source.rows[1]}]" if source.rows else file
    names = (label,) if len(runs) == 1 else tuple(f"{label} from {frame.times[first]:.6g} s" for first in runs[:, 0])
    conditions = {text: frame.evaluate(when)[rows] for text, when in wiring.conditions.items()}
    return Part(
        source.log.path,
        source.rows or (0, np.iinfo(np.int64).max),
        frozenset(frame.signals[name].name for name in wiring.channels_in(*wiring.targets.values())),
        {name: signal.unit for name, signal in frame.signals.items()},
        Recordings(inputs[rows], targets[rows], edges, names, conditions),
        int(np.sum(kept)),
        min((signal.clock.period for signal in frame.signals.values() if signal.clock), default=spec.sample_time),
        FileNotes(label, role, int(edges[-1]), len(runs), tuple(sentences)),
        tuple(frame.warnings),
        {
            name: _track(frame.signals[name], spec.sample_time)
            for name in frame.measured
            if spec.from_logs and spec.logs and spec.logs.test
        },
    )


def _track(signal: TimedSignal, sample_time: float) -> Track:
    rows = slice(None) if signal.complete else signal.known
    return Track(signal.times(sample_time)[rows], signal.values[rows])


def _useful(runs: Ints, has_reference: Bools) -> Ints:
    counts = np.append(0, np.cumsum(has_reference))
    useful: Ints = runs[(runs[:, 1] - runs[:, 0] >= _SHORTEST_RUN) & (counts[runs[:, 1]] > counts[runs[:, 0]])]
    return useful


def _account(frame: AlignedLog, source: Source, complete: Bools, kept: Bools, used: int) -> Iterator[str]:
    for name, signal in frame.signals.items():
        if signal.name != name:
            yield f"{name} is the channel {signal.name!r}."
        if signal.average:
            yield f"{signal.name!r} was averaged over each sample time."
        if not signal.complete and not signal.slow:
            yield f"{signal.name!r} has no value in {np.sum(~signal.known):,} of {len(signal.values):,} rows."
    if gaps := int(frame.sampling.starts.sum()) - 1:
        yield f"Gaps in time split the recording in {gaps + 1:,}."
    left_out = {
        "a sensor had no value": np.sum(~complete),
        "they fail `keep`": np.sum(complete & ~kept),
        "their stretch is too short or has no reference": np.sum(complete & kept) - used,
    }
    yield from (f"Samples left out because {reason}: {count:,}." for reason, count in left_out.items() if count)


def _joined(wiring: Wiring, parts: Sequence[Part]) -> Recordings | None:
    if not parts:
        return None
    joined = parts[0].recordings if len(parts) == 1 else Recordings.join([part.recordings for part in parts])
    role = parts[0].notes.role
    counts = (
        np.isfinite(joined.targets[joined.scored]).sum(axis=0) if len(joined) else np.zeros(joined.targets.shape[1])
    )
    for name, count in zip(wiring.spec.target_columns, counts, strict=True):
        if name in wiring.targets and count < (FEWEST_REFERENCES if role == "train" else 1):
            raise InputError(
                f"{parts[0].path}: the {role} logs give only {count:.0f} usable samples of {name!r}. "
                + " ".join(parts[0].notes.sentences)
                + " Check sample_time, `keep` and the channels, or add logs."
            )
    return joined
