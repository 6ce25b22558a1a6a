"""The files that a spec points to. Their numbers move into the spec, so that a stored design stands alone."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from estigen.errors import InputError, suggest
from estigen.formats.dialect import DIALECT_KEYS
from estigen.spec import limits
from estigen.spec.excitations import LoggedStretch
from estigen.spec.faults import SpecError
from estigen.spec.schema import Spec

BACKSLASH_ADVICE = (
    "Between double quotes a backslash starts an escape. Write a path with forward slashes, or in single quotes"
)


def check_paths(spec: Spec) -> None:
    """TOML reads the backslash and the t in "logs\\test.csv" as a tab."""
    for key, name in _named_files(spec):
        if any(letter < " " for letter in name):
            raise SpecError(key, f"{name!r} holds a control character. {BACKSLASH_ADVICE}")


def check_separators(key: str, name: str, folder: Path) -> None:
    """Only for a file that is about to be read: a design that was built on Windows must open anywhere."""
    if "\\" in name and os.sep != "\\" and not (folder / name).exists():
        raise SpecError(key, f"'{name}' is a Windows path. Write it with forward slashes, relative to the spec")


def _named_files(spec: Spec) -> Iterator[tuple[str, str]]:
    for name, parameter in spec.parameters.items():
        yield f"parameters.{name}.file", parameter.file or ""
    for name, table in spec.tables.items():
        yield f"tables.{name}.file", table.file or ""
    for name, entry in spec.inputs.items():
        yield f"inputs.{name}.replay", (entry.replay.file if entry.replay else None) or ""
    for key, entries in {"train": spec.logs.train, "test": spec.logs.test}.items() if spec.logs else ():
        yield from ((f"logs.{key}", log.file) for log in entries)


def with_linked_files(spec: Spec, folder: Path) -> dict[str, Any] | None:
    """The spec's content with its matrices, table files and replayed logs read in, or None if it has none."""
    tables = {name: table.file for name, table in spec.tables.items() if table.file is not None}
    replays = {name: i.replay for name, i in spec.inputs.items() if i.replay and i.replay.file is not None}
    matrices = {name: entry for name, entry in spec.parameters.items() if entry.file is not None}
    if not tables and not replays and not matrices:
        return None
    from estigen.formats.read import read_grid

    for key, name in _named_files(spec):
        if not key.startswith("logs."):
            check_separators(key, name, folder)
    document = spec.model_dump(exclude_defaults=True)
    key = ""
    try:
        for name, parameter in matrices.items():
            key = f"parameters.{name}.file"
            numbers = _matrix(folder / str(parameter.file), parameter.channel or name, parameter.shape)
            document["parameters"][name] |= {"file": None, "channel": None, "nominal": numbers}
        for name, file in tables.items():
            key = f"tables.{name}.file"
            grid = read_grid(folder / file, spec.tables[name].dialect)
            axes = [axis.tolist() for axis in grid.axes]
            document["tables"][name] |= dict.fromkeys(("file", *DIALECT_KEYS))
            document["tables"][name] |= {"axes": axes, "values": grid.values.tolist()}
        for name, replay in replays.items():
            key = f"inputs.{name}.replay"
            values = _replayed(replay, folder, spec.sample_time)
            document["inputs"][name]["replay"] = {"values": values, "gain": replay.gain}
    except InputError as error:
        raise SpecError(key, str(error)) from error
    return document


def linked_paths(spec: Spec, folder: Path) -> list[Path]:
    """The files that a spec reads, as it is written: its matrices, tables, replayed inputs and logs."""
    logs = [*spec.logs.train, *spec.logs.test] if spec.logs else []
    names = [
        *(parameter.file for parameter in spec.parameters.values()),
        *(table.file for table in spec.tables.values()),
        *(entry.replay.file for entry in spec.inputs.values() if entry.replay),
        *(name for entry in logs for name in entry.matches(folder)),
    ]
    return [folder / name for name in names if name]


def _matrix(path: Path, channel: str, shape: tuple[int, ...]) -> Any:
    """MATLAB has no vectors, so a matrix of one row or column is taken for one unless `shape` says otherwise."""
    from estigen.formats.read import ARRAY_SUFFIXES, read_arrays

    if path.suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(f"{path}: a parameter is read from a .mat or .npz file. Save it as one, or write a list.")
    arrays = read_arrays(path)
    if not isinstance(array := arrays.get(channel), np.ndarray):
        raise InputError(f"{path}: no array {channel!r}. {suggest(channel, arrays)}")
    if array.ndim > 2 or array.size > limits.MATRIX or np.iscomplexobj(array) or not np.isfinite(array).all():
        raise InputError(
            f"{path}: {channel!r}, of the shape {list(array.shape)}, is not a vector or a matrix of at most "
            f"{limits.MATRIX:,} finite real numbers. Name another channel."
        )
    fits = array.shape == tuple(length for length in shape if length > 1)
    return array.reshape(shape if fits else array.shape).astype(float).tolist()


def _replayed(replay: LoggedStretch, folder: Path, sample_time: float) -> list[float]:
    from estigen.formats.read import read_log
    from estigen.formats.resample import sampling_of, signals_of

    log = read_log(folder / str(replay.file), replay.dialect)
    signal = signals_of(log, {"input": log.channel(str(replay.channel))}, time=replay.time)["input"]
    sampling = sampling_of(log.path, [signal], sample_time)
    values = sampling.hold(signal, bridge=True).values
    if sampling.starts[1:].any() or not np.isfinite(values).all():
        raise InputError(f"{log.path}: {replay.channel} has a gap. Replay a stretch of the log that has none.")
    return [float(value) for value in values]
