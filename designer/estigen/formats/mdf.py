"""ASAM MDF files. Channels are decoded one at a time, since a vehicle log has thousands."""

import gc
import logging
import sys
import zipfile
from collections import defaultdict
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from asammdf import MDF
from asammdf.blocks import v2_v3_constants as v3
from asammdf.blocks import v4_constants as v4
from asammdf.blocks.v4_blocks import ChannelArrayBlock

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.formats.channels import Channel, ChannelGroup, Contents, Kind
from estigen.formats.mdf_conversions import FormulaError, is_text_to_number, physical, unit_of
from estigen.formats.timing import seconds_in


def read_mdf(path: Path) -> Contents:
    if path.suffix.lower() == ".mf4z":
        _check_archive(path)
    file = _opened(path)
    by_master: dict[int, list[int]] = defaultdict(list)
    for index, group in enumerate(file.groups):
        if _rows(group):
            # From MDF 4.2 on, a group may take its time from another.
            remote = getattr(group.channel_group, "cg_master_index", None)
            by_master[index if remote is None else remote].append(index)
    return Contents([_block(path, file, master, indices) for master, indices in by_master.items()])


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.lower().endswith((".mdf", ".dat", ".mf4"))]
    if len(names) > 1:
        raise InputError(f"{path}: the archive holds {len(names)} recordings. Unpack it, and name the files.")


def _opened(path: Path) -> Any:
    # The library logs tracebacks of what it also raises, and a half-opened file raises again when it is collected.
    logging.getLogger("asammdf").disabled = True
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        try:
            return MDF(path, add_array_components=True)
        except Exception as error:
            cause = str(error)
        gc.collect()
    finally:
        sys.unraisablehook = hook
    raise ValueError(cause)


def _rows(group: Any) -> int:
    return int(group.channel_group.cycles_nr) if group.channels else 0


def _block(path: Path, file: Any, master: int, indices: list[int]) -> ChannelGroup:
    channels, clock, untimed = [], None, ""
    for index in indices:
        group = file.groups[index]
        label = str(getattr(group.channel_group, "acq_name", "") or f"group{index}")
        for position in _scalars(group):
            entry = group.channels[position]
            name = entry.name
            unit = (getattr(entry, "unit", "") or unit_of(entry.conversion)).strip()
            read = partial(_values, path, file, index, position, unit)
            if (index, position) != (master, file.masters_db.get(master)):
                channels.append(Channel(name, read, unit, _kind(file, entry), (f"{label}/{name}", name.split("\\")[0])))
            elif getattr(entry, "sync_type", v4.SYNC_TYPE_TIME) in (v4.SYNC_TYPE_TIME, v4.SYNC_TYPE_NONE):
                clock = Channel(f"{label}/{name}", read, unit if seconds_in(unit) else "s", aliases=(name,))
                channels.append(clock)
            else:
                untimed = f"{label!r} is sampled by angle, distance or count"
                channels.append(Channel(f"{label}/{name}", read, unit, aliases=(name,)))
    return ChannelGroup(tuple(channels), _rows(file.groups[master]), clock, untimed=untimed)


def _scalars(group: Any) -> list[int]:
    """The positions of the channels with one value a sample. The parts of an array or a structure follow it."""
    for position, parts in enumerate(group.channel_dependencies):
        is_array = parts and all(isinstance(part, ChannelArrayBlock) for part in parts)
        if is_array and group.channels[position].data_type != v4.DATA_TYPE_BYTEARRAY:
            _place_elements(group, position)
    return [position for position, parts in enumerate(group.channel_dependencies) if not parts]


def _place_elements(group: Any, position: int) -> None:
    """asammdf takes the wrong bytes for a matrix that is not square, and names element 0 of `a[1]` as `a[0][1]`."""
    array = group.channels[position]
    shape, strides = [], []
    for part in group.channel_dependencies[position]:
        sizes = [part[f"dim_size_{axis}"] for axis in range(part.dims)]
        shape += sizes
        for axis in range(part.dims):
            faster = prod(sizes[:axis] if part.flags & v4.FLAG_CA_INVERSE_LAYOUT else sizes[axis + 1 :])
            strides.append((faster * part.byte_offset_base, faster * part.invalidation_bit_base))
    for later, index in enumerate(np.ndindex(*shape), start=position + 1):
        element = group.channels[later]
        byte, bit = np.dot(index, strides).tolist()
        element.name = array.name + "".join(f"[{number}]" for number in index)
        element.byte_offset = array.byte_offset + byte
        element.pos_invalidation_bit = array.pos_invalidation_bit + bit
    # The layout of the record is derived again at the next read.
    group.record = None


def _kind(file: Any, entry: Any) -> Kind:
    if file.version < "4":
        return "text" if entry.data_type in (v3.DATA_TYPE_STRING, v3.DATA_TYPE_BYTEARRAY) else "number"
    return "number" if entry.data_type <= v4.DATA_TYPE_REAL_MOTOROLA or is_text_to_number(entry.conversion) else "text"


def _values(path: Path, file: Any, index: int, position: int, unit: str) -> Floats:
    entry, rows = file.groups[index].channels[position], _rows(file.groups[index])
    if file.version < "4" and not entry.bit_count and position == file.masters_db.get(index):
        return np.asarray(file.get_master(index))
    if file.version >= "4" and entry.flags & v4.FLAG_CN_ALL_INVALID:
        return np.full(rows, np.nan)
    raw, invalid = file.get(group=index, index=position, raw=True, samples_only=True, ignore_invalidation_bits=True)
    if _kind(file, entry) == "text" or raw.ndim != 1 or raw.dtype.names:
        raise InputError(f"{path}: {entry.name!r} holds text or bytes, not numbers. Choose another channel.")
    if len(raw) != rows:
        raise InputError(f"{path}: the file is truncated within {entry.name!r}. Copy or export it again.")
    try:
        values = physical(raw, entry.conversion, unit)
    except FormulaError as error:
        raise InputError(
            f"{path}: {entry.name!r} is scaled by the formula {str(error)[:60]!r}, which is not plain arithmetic. "
            "Export its physical values."
        ) from error
    if invalid is not None:
        values[np.asarray(invalid, dtype=bool)] = np.nan
    return values
