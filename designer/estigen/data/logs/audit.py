"""What must hold between a spec's log files, and what in them deserves a warning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from estigen.data.logs.copies import Originals, Tracks
from estigen.data.logs.leaks import Repetition, giveaways, shared_share
from estigen.data.logs.wiring import Wiring, units_differ
from estigen.data.recordings import SCORED_FROM, Recordings, edges_of
from estigen.errors import InputError
from estigen.spec.schema import Spec

Role = Literal["train", "test"]

_NOTABLE_SHARE = 0.2
_MOST_FILE_WARNINGS = 10


@dataclass(frozen=True)
class FileNotes:
    """What became of one file: `samples` in `runs` unbroken recordings."""

    file: str
    role: Role
    samples: int
    runs: int
    sentences: tuple[str, ...]


@dataclass(frozen=True)
class Part:
    """One file as it was read. `wanted` samples pass `keep`, and `row_step` is the seconds between its rows.

    `tracks` has the rows themselves, where a test log could be a copy of a training log.
    """

    path: Path
    rows: tuple[int, int]
    references: frozenset[str]
    units: dict[str, str]
    recordings: Recordings
    wanted: int
    row_step: float
    notes: FileNotes
    warnings: tuple[str, ...]
    tracks: Tracks


def check_parts(train: Sequence[Part], test: Sequence[Part]) -> None:
    _check_units([*train, *test])
    _check_rows_apart(train, test)
    _check_rows_once(train)


def warnings_of(
    wiring: Wiring, parts: Sequence[Part], training: Recordings | None, testing: Recordings | None
) -> Iterator[str]:
    """Raises `InputError` for a test log that is mostly a copy of a training log."""
    train, test = ([part for part in parts if part.notes.role == role] for role in ("train", "test"))
    yield from _file_warnings(parts)
    yield from _unit_warnings(wiring, parts)
    yield from _slow_rows(wiring.spec, parts)
    yield from _losses(train, "are not used")
    yield from _losses(test, "are not scored")
    if testing:
        yield from _unscored(test, testing)
    if training:
        yield from _copies(wiring, training, train, test)
        yield from _twins(train)
        yield from giveaways(wiring, training)
        yield from _oddities(wiring.spec, training)


def _file_warnings(parts: Sequence[Part]) -> Iterator[str]:
    warnings = [f"{part.notes.file}: {warning}" for part in parts for warning in part.warnings]
    yield from warnings[:_MOST_FILE_WARNINGS]
    if rest := warnings[_MOST_FILE_WARNINGS:]:
        yield f"The report's table of logs has {len(rest):,} more warnings about single files."


def _slow_rows(spec: Spec, parts: Sequence[Part]) -> Iterator[str]:
    slowest = max(parts, key=lambda part: part.row_step, default=None)
    if slowest and not spec.step_range and slowest.row_step > 1.5 * spec.sample_time:
        yield (
            f"The rows of {slowest.notes.file} are {slowest.row_step:.3g} s apart and sample_time is "
            f"{spec.sample_time:g} s, so each was held for several samples. If its time is not in seconds, give the "
            "unit in the header; if each row is one sample, set `time = false`."
        )


def _twins(train: Sequence[Part]) -> Iterator[str]:
    first: dict[bytes, Part] = {}
    for part in train:
        step = part.notes.samples // 1000 + 1
        rows = np.hstack([part.recordings.sensors[::step], part.recordings.targets[::step]])
        if len(rows) and (twin := first.setdefault(rows.tobytes(), part)) is not part:
            yield f"The training log {part.notes.file} repeats {twin.notes.file}, which flatters the validation."


def _check_units(parts: Sequence[Part]) -> None:
    first: dict[str, Part] = {}
    for part in parts:
        for name, unit in part.units.items():
            other = first.setdefault(name, part) if unit.strip("-") else part
            if units_differ(unit, other.units[name]):
                raise InputError(
                    f"{part.path}: the unit of {name!r} is {unit!r}, but in {other.path} it is {other.units[name]!r}. "
                    "Convert one of the files, so that all have the same unit."
                )


def _unit_warnings(wiring: Wiring, parts: Sequence[Part]) -> Iterator[str]:
    for entries, expressions in ((wiring.spec.sensors, wiring.sensors), (wiring.spec.target_elements, wiring.targets)):
        for name, expression in expressions.items():
            logged = next((unit for part in parts if (unit := part.units.get(str(expression)))), "")
            if units_differ(entries[name].unit, logged):
                yield f"The spec has {name} in {entries[name].unit!r}, the logs in {logged!r}. Nothing is converted."


def _losses(parts: Sequence[Part], fate: str) -> Iterator[str]:
    wanted, used = sum(part.wanted for part in parts), sum(part.notes.samples for part in parts)
    if used < (1 - _NOTABLE_SHARE) * wanted:
        worst = max(parts, key=lambda part: part.wanted - part.notes.samples).notes
        yield (
            f"{1 - used / wanted:.0%} of the samples in the {worst.role} logs {fate}, most of them in {worst.file}: "
            "a sensor has no value there, or their stretch is too short or has no reference."
        )


def _unscored(test: Sequence[Part], testing: Recordings) -> Iterator[str]:
    counts = np.append(0, np.cumsum(testing.scored & np.isfinite(testing.targets).any(axis=1)))
    scored = np.diff(counts[edges_of([part.notes.samples for part in test])])
    if files := [part.notes.file for part, count in zip(test, scored, strict=True) if not count]:
        listed = ", ".join(files[:5]) + (f" and {len(files) - 5} more" if files[5:] else "")
        yield f"The errors leave out {listed}: no unbroken stretch there has a reference past sample {SCORED_FROM}."


def _oddities(spec: Spec, training: Recordings) -> Iterator[str]:
    """What points to a wrong channel."""
    for name, values in zip(spec.sensors, training.sensors.T, strict=False):
        if not np.ptp(values):
            yield f"The sensor {name} is {values[0]:g} throughout the training logs. Check its channel."
    for name, column in zip(spec.target_columns, training.targets.T, strict=True):
        values = column[np.isfinite(column)]
        if not np.ptp(values):
            yield f"The reference for {name} is {values[0]:g} throughout the training logs. Check its channel."


def _first_shared_row(one: Part, other: Part) -> int | None:
    first, end = max(one.rows[0], other.rows[0]), min(one.rows[1], other.rows[1])
    return first if first < end and one.references == other.references and one.path.samefile(other.path) else None


def _check_rows_once(train: Sequence[Part]) -> None:
    by_file: dict[Path, list[Part]] = {}
    for part in train:
        earlier = by_file.setdefault(part.path.resolve(), [])
        for other in earlier:
            if (first := _first_shared_row(part, other)) is not None:
                raise InputError(
                    f"{part.path}: its rows from {first} on are in logs.train twice, which would flatter the "
                    "validation. Give each entry its own `rows`, or narrow the pattern."
                )
        earlier.append(part)


def _check_rows_apart(train: Sequence[Part], test: Sequence[Part]) -> None:
    for tested in test:
        for trained in train:
            if (first := _first_shared_row(tested, trained)) is not None:
                what = "it is" if tested.rows == trained.rows else f"its rows from {first} on overlap, and so are"
                raise InputError(
                    f"{tested.path}: {what} in both logs.train and logs.test, which would flatter the test. "
                    "Take it out of one, or give each its own `rows`."
                )


def _copies(wiring: Wiring, training: Recordings, train: Sequence[Part], test: Sequence[Part]) -> Iterator[str]:
    if not test:
        return
    originals = Originals([part.tracks for part in train], wiring.channels_in(*wiring.targets.values()))
    for part, found in zip(test, shared_share(training, [part.recordings for part in test]), strict=True):
        share, source = originals.copied(part.tracks)
        if share > found.share:
            found = Repetition(share, f"{train[source].notes.file}, apart from rounding, units or sampling")
        message = f"{found.share:.0%} of the test log {part.notes.file} repeats the training log {found.run}"
        if found.share > 0.5:
            raise InputError(f"{part.path}: {message}. Remove the copy from train or test.")
        if found.share > 0.02:
            yield f"{message}, which flatters the test."
