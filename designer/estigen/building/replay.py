"""A log through a finished design: in Python, in its C or in its ONNX model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import sympy
from numpy.typing import NDArray

from estigen.arrays import Floats, Ints
from estigen.building.design import Design
from estigen.codegen.program import NOT_FINITE, OUTSIDE_ENVELOPE, WARMING_UP
from estigen.data.logs.wiring import AlignedLog, Source, Wiring, channel_symbol, units_differ, wiring_of
from estigen.data.recordings import edges_of
from estigen.errors import InputError, NoResultError
from estigen.formats.channels import Log
from estigen.formats.dialect import UNSTATED, Dialect
from estigen.formats.read import read_log
from estigen.formats.resample import stretches
from estigen.formats.timing import TimeChoice, find_time
from estigen.formats.write import unused_name
from estigen.hil.errors import RunnerError
from estigen.hil.host import HostRunner
from estigen.hil.runner import Runner
from estigen.spec.schema import Spec

_MOST_WARNINGS = 10


@dataclass(frozen=True)
class Replay:
    """An estimator's inputs, in runs that each start afresh. The `labels` say which sample a row is."""

    inputs: Floats
    edges: Ints
    labels: dict[str, NDArray[Any]]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def replay_of(spec: Spec, path: Path, time: TimeChoice = None, dialect: Dialect = UNSTATED) -> Replay:
    """A log's samples. A lost value stays NaN, for the estimator to meet as it would in service."""
    log = _log(spec, path, dialect)
    if time is None and spec.logs and (spec.logs.time is False or find_time(log, spec.logs.time or "")):
        time = spec.logs.time
    wiring, source, notes = _reading(spec, Source(log, time, max_gap=spec.logs.max_gap if spec.logs else None))
    parts = [_part(wiring, replace(source, rows=rows), number) for number, rows in _scenarios(spec, log)]
    if len(parts) > 1:
        notes.append(f"The log holds {len(parts):,} scenarios; the estimator starts afresh in each.")
    inputs = parts[0].inputs if len(parts) == 1 else np.concatenate([part.inputs for part in parts])
    edges = edges_of(np.concatenate([np.diff(part.edges) for part in parts]))
    if len(edges) - 1 > len(parts):
        notes.append(f"Gaps split the log in {len(edges) - 1:,}; the estimator starts afresh after each.")
    labels = {name: np.concatenate([part.labels[name] for part in parts]) for name in parts[0].labels}
    warnings = list(dict.fromkeys(warning for part in parts for warning in part.warnings))
    return Replay(inputs, edges, labels, (*log.notes, *notes, *parts[0].notes), tuple(warnings[:_MOST_WARNINGS]))


def replayed(design: Design, replay: Replay, backend: Literal["python", "c", "onnx"]) -> dict[str, NDArray[Any]]:
    """The output's columns: the labels, each target and the status. C and ONNX are the files now in the folder."""
    if backend == "python":
        run = design.estimator.run(replay.inputs, replay.edges)
        estimates, status = run.estimates, run.status
    else:
        try:
            with _runner(design, backend) as runner:
                trace = runner.run(replay.inputs, replay.edges)
        except RunnerError as error:
            raise NoResultError(f"{design.folder}: {error}") from error
        estimates, status = trace.outputs, trace.status
    targets = dict(zip(design.spec.target_columns, estimates.T, strict=True))
    labels = {unused_name(name, targets, "_"): column for name, column in replay.labels.items()}
    return {**labels, **targets, "status": status}


def _runner(design: Design, backend: str) -> Runner:
    if backend == "c":
        return HostRunner(design.program, design.files())
    from estigen.hil.onnx import OnnxRunner

    return OnnxRunner(design.program, design.files())


def status_counts(status: Ints) -> dict[str, int]:
    bits = {"warming up": WARMING_UP, "outside the envelope": OUTSIDE_ENVELOPE, "with a lost value": NOT_FINITE}
    counts = {meaning: int(np.count_nonzero(status & bit)) for meaning, bit in bits.items()}
    return {"valid": len(status) - int(np.count_nonzero(status)), **counts}


def _log(spec: Spec, path: Path, stated: Dialect) -> Log:
    """The log, read as the design's own logs were if that shows the sensors' channels, and else as any file is."""
    if spec.logs:
        entries = (spec.logs, *spec.logs.test, *spec.logs.train)
        own = (stated.over(replace(entry.dialect.over(spec.logs.dialect), assumed=True)) for entry in entries)
        for dialect in dict.fromkeys(own):
            if replace(dialect, assumed=False) != stated:
                with suppress(InputError):
                    log = read_log(path, dialect)
                    wiring, source, _ = _reading(spec, Source(log))
                    source.channels(wiring.channels)
                    return log
    return read_log(path, stated)


def _reading(spec: Spec, source: Source) -> tuple[Wiring, Source, list[str]]:
    """Channels named as the sensors, or else the channels that the design's own logs had."""
    direct = Wiring(spec, {name: channel_symbol(spec, name) for name in spec.sensors})
    if not spec.logs:
        return direct, source, []
    full = wiring_of(spec)
    wiring = replace(full, targets={}, conditions={}, keep=sympy.true)
    named = set(spec.sensors) <= set(source.log.names)
    # A sensor may have the name of a channel that it is computed from. A reference then tells a bench log.
    derived = [name for name in spec.sensors if name in wiring.channels and not _is_plain(wiring, name)]
    references = set(full.channels_in(*full.targets.values())) - set(spec.sensors)
    if not named or (derived and references):
        needed = {*wiring.channels, *(references if named else ())}
        # Training and test files may each have names of their own for the channels.
        for own in ({}, *(entry.channels for entry in (*spec.logs.test, *spec.logs.train))):
            aliased = replace(source, aliases=spec.logs.aliases(own))
            if all(any(map(source.log.find, aliased.spellings(name))) for name in needed):
                used = ", ".join(repr(channel.name) for channel in aliased.channels(wiring.channels).values())
                return wiring, aliased, [f"The sensors were read as the spec reads its logs, from {used}."]
    notes = [
        f"The channel {name!r} was taken as the sensor's own value, and not computed or delayed as in the spec's logs."
        for name in derived
    ]
    # What the spec says of a sensor's channel, such as its missing codes, holds under the sensor's own name too.
    codes = {
        str(direct.sensors[name]): channel.model_copy(update={"sources": ()})
        for name, expression in wiring.sensors.items()
        if (channel := spec.logs.channels.get(str(expression)))
    }
    return direct, replace(source, aliases=codes), notes


def _is_plain(wiring: Wiring, name: str) -> bool:
    """Whether a sensor is simply the channel of its own name."""
    always = wiring.valid_when.get(name, sympy.true) == sympy.true
    return always and wiring.sensors[name] == sympy.Symbol(name) and not wiring.lags.get(name)


def _scenarios(spec: Spec, log: Log) -> Iterator[tuple[float | None, tuple[int, int] | None]]:
    """`estigen simulate` writes its scenarios one after another, each with its time from zero."""
    name = unused_name("scenario", spec.input_columns, "_")
    if name not in log.names or len(log.blocks) > 1 or log.channel(name).kind != "number":
        yield None, None
        return
    numbers = np.nan_to_num(log.channel(name).values)
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]):
        yield float(numbers[first]), (first, end)


def _part(wiring: Wiring, source: Source, scenario: float | None) -> Replay:
    frame = AlignedLog(wiring, source, bridge=False)
    inputs, seen = frame.inputs(), ~frame.unseen()
    for column, name in zip(inputs[:, : len(wiring.sensors)].T, wiring.sensors, strict=True):
        if (scenario is None or not seen.any()) and not np.isfinite(column[seen]).any():
            raise InputError(f"{source.log.path}: the sensor {name!r} has no value at any sample. Check its channel.")
    rows = slice(None) if seen.all() else seen
    labels: dict[str, NDArray[Any]] = {} if scenario is None else {"scenario": np.full(seen.sum(), scenario)}
    if frame.sampling.timed:
        labels["time"] = frame.times[rows].round(9 if abs(frame.sampling.times[0]) < 1e8 else 6)
    notes = [frame.sampling.note]
    for index, (name, sensor) in enumerate(wiring.spec.sensors.items()):
        signal = frame.signals.get(str(wiring.sensors[name]))
        if signal and units_differ(sensor.unit, signal.unit):
            raise InputError(
                f"{source.log.path}: {signal.name!r} is in {signal.unit!r}, but the design takes {name} in "
                f"{sensor.unit!r}. Convert the channel or, if the two mean the same, spell its unit as the design does."
            )
        if signal and signal.slow and not sensor.intermittent and np.isfinite(inputs[seen, index]).all():
            notes.append(f"{signal.name!r} is empty in most rows. That was taken as a lower rate, and its value held.")
    if not seen.all():
        notes.append(f"Samples left out, since a sensor's channel had not started or had stopped: {np.sum(~seen):,}.")
    lengths = np.diff(stretches(seen, frame.sampling.starts)).ravel()
    return Replay(inputs[rows], edges_of(lengths), labels, tuple(notes), tuple(frame.warnings))
