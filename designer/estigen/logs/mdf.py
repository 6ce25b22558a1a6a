"""ASAM MDF files. Channels are decoded one at a time, since a vehicle log has thousands."""

import gc
import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from asammdf import MDF

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.logs.channels import Block, Channel, Contents, refusing

_TIME_SYNC = 1
_TEXT_AND_BYTES = range(6, 15)


def read_mdf(path: Path) -> Contents:
    file = _opened(path)
    return Contents([_block(path, file, index) for index, group in enumerate(file.groups) if _rows(group)])


def _opened(path: Path) -> Any:
    # The library logs tracebacks of what it also raises, and a half-opened file raises again when it is collected.
    logging.getLogger("asammdf").disabled = True
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        try:
            return MDF(path)
        except Exception as error:
            cause = str(error)
        gc.collect()
    finally:
        sys.unraisablehook = hook
    raise ValueError(cause)


def _rows(group: Any) -> int:
    return int(group.channel_group.cycles_nr) if group.channels else 0


def _block(path: Path, file: Any, index: int) -> Block:
    group = file.groups[index]
    label = str(getattr(group.channel_group, "acq_name", "") or f"group{index}")
    channels, clock = [], None
    for position, entry in enumerate(group.channels):
        unit = (getattr(entry, "unit", "") or getattr(entry.conversion, "unit", "")).strip()
        aliases = (f"{label}/{entry.name}", entry.name.split("\\")[0])
        read: Callable[[], Floats] = partial(_values, path, file, index, position)
        if position == file.masters_db.get(index):
            if getattr(entry, "sync_type", _TIME_SYNC) != _TIME_SYNC:
                read = refusing(f"{path}: {label!r} is sampled by angle or distance. Export it against time.")
            clock = Channel(aliases[0], read, "s", aliases=(entry.name,))
            channels.append(clock)
        elif group.channel_dependencies[position]:
            elements = _numbers(file.get(group=index, index=position, record_count=1).samples)
            for element in np.ndindex(elements.shape[1:]) if elements.ndim > 1 else ():
                name = entry.name + "".join(f"[{number}]" for number in element)
                channels.append(Channel(name, partial(_values, path, file, index, position, element), unit))
        else:
            wordy = file.version >= "4" and entry.data_type in _TEXT_AND_BYTES
            channels.append(Channel(entry.name, read, unit, "text" if wordy else "number", aliases))
    return Block(tuple(channels), _rows(group), clock)


def _numbers(samples: Any) -> Any:
    """An array channel's values come first in a record that also holds its axes."""
    return samples[samples.dtype.names[0]] if samples.dtype.names else samples


def _values(path: Path, file: Any, index: int, position: int, element: tuple[int, ...] = ()) -> Floats:
    get = partial(file.get, group=index, index=position, ignore_invalidation_bits=True)
    signal = get()
    if signal.samples.dtype.kind in "SUO":
        # States that the file shows as words, such as a gear, are read as their codes.
        signal = get(raw=True)
    samples = _numbers(signal.samples)[(slice(None), *element)]
    if samples.dtype.kind not in "biuf" or samples.ndim != 1:
        raise InputError(f"{path}: {signal.name!r} holds text or bytes, not numbers. Choose another channel.")
    if len(samples) != _rows(file.groups[index]):
        raise InputError(f"{path}: the file is truncated within {signal.name!r}. Copy or export it again.")
    values = np.array(samples, dtype=np.float64)
    if signal.invalidation_bits is not None:
        values[np.asarray(signal.invalidation_bits, dtype=bool)] = np.nan
    return values
