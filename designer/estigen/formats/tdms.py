"""National Instruments TDMS files."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager
from nptdms.scaling import get_scaling

from estigen.errors import InputError
from estigen.formats.channels import Channel, ChannelGroup, Contents, refusing
from estigen.formats.matlab import array_channel
from estigen.formats.timing import seconds_in

_LEAD_IN_BYTES = 28
_BIG_ENDIAN = 1 << 6
_NEVER_CLOSED = 2**64 - 1
_EPOCH = np.datetime64("1904-01-01")


@dataclass(frozen=True)
class _Axis:
    """A waveform's start and step in seconds, with a step of 0 if it has none; or what it runs over instead."""

    start: float = 0.0
    step: float = 0.0
    other: str = ""


def read_tdms(path: Path) -> Contents:
    """A channel is `group/name`. A waveform's time comes from its start and increment."""
    log_manager.set_level("ERROR")
    # Given a path, npTDMS would trust an index file beside it, which may be from an earlier recording.
    with path.open("rb") as stream:
        closed = _was_closed(path, stream)
        stream.seek(0)
        file = TdmsFile.read(stream)
    found = [channel for group in file.groups() for channel in group.channels() if len(channel)]
    starts = [channel.properties.get("wf_start_time") for channel in found]
    earliest = min(filter(_is_date, starts), default=None)
    axes = [_axis(channel.properties, earliest) for channel in found]
    # LabVIEW gives plain arrays an increment of 1, so these share their rows with channels that have none.
    plain = {(each.group_name, len(each)): axis for each, axis in zip(found, axes, strict=True) if axis.step == 1}
    blocks: dict[tuple[str, int, _Axis], list[Channel]] = defaultdict(list)
    for channel, axis in zip(found, axes, strict=True):
        key = (channel.group_name, len(channel))
        blocks[*key, plain.get(key, axis) if axis == _Axis() else axis].append(_channel(path, file, channel))
    notes = [] if closed else ["The logger did not close the file. It was read as far as it was written."]
    return Contents([_block(channels, rows, axis) for (_, rows, axis), channels in blocks.items()], notes)


def _was_closed(path: Path, stream: BinaryIO) -> bool:
    """Follows the segments' lengths, since npTDMS reads a cut file like one whose last length was never filled in."""
    position, size = 0, path.stat().st_size
    while position < size:
        stream.seek(position)
        lead_in = stream.read(_LEAD_IN_BYTES)
        if not b"TDSm".startswith(lead_in[:4]):
            raise ValueError(f"no TDMS segment at byte {position}")
        order: Literal["big", "little"] = "big" if int.from_bytes(lead_in[4:8], "little") & _BIG_ENDIAN else "little"
        length = int.from_bytes(lead_in[12:20], order)
        if length == _NEVER_CLOSED:
            return False
        position += _LEAD_IN_BYTES + length
    if position > size:
        raise InputError(f"{path}: the file is truncated in its last segment. Copy or export it again.")
    return True


def _channel(path: Path, file: Any, channel: Any) -> Channel:
    name, unit = f"{channel.group_name}/{channel.name}", str(channel.properties.get("unit_string", "")).strip()
    try:
        _check_scales(channel.properties, file[channel.group_name].properties, file.properties)
        values = channel[:]
    except Exception as error:
        # For a scale that is incomplete, npTDMS raises anything from KeyError to a bare Exception.
        problem = f"{path}: {name!r} holds raw counts, and its scale cannot be applied ({error}). Export it scaled."
        return Channel(name, refusing(problem), unit, aliases=(channel.name,))
    return array_channel(path, values, name, unit, (channel.name,))


def _check_scales(*levels: Mapping[str, Any]) -> None:
    """npTDMS passes over a kind of scale that it lacks, and returns the counts."""
    for properties in levels:
        if get_scaling(properties, {}, {}):
            return
        kinds = [str(value) for key, value in properties.items() if re.fullmatch(r"NI_Scale\[\d+\]_Scale_Type", key)]
        if kinds and properties.get("NI_Scaling_Status") != "scaled" and properties.get("NI_Number_Of_Scales") != 0:
            raise ValueError(f"the kind {' and '.join(kinds)} is not supported")


def _is_date(start: Any) -> bool:
    """A waveform with relative time counts from LabVIEW's epoch."""
    return isinstance(start, np.datetime64) and bool(start > np.datetime64("1905"))


def _axis(properties: Mapping[str, Any], earliest: Any) -> _Axis:
    step = float(properties.get("wf_increment", 0.0))
    unit, quantity = (str(properties.get(key, "")).strip() for key in ("wf_xunit_string", "wf_xname"))
    if not step > 0 or unit.casefold() in ("sample", "samples"):
        return _Axis()
    scale = seconds_in(unit) if unit else None if re.match(r"(?i)freq|angle|dist|pos", quantity) else 1.0
    if scale is None:
        return _Axis(other=unit or quantity)
    offset, start = scale * float(properties.get("wf_start_offset", 0.0)), properties.get("wf_start_time")
    if isinstance(start, np.datetime64) and start >= _EPOCH:
        offset += float((start - (earliest if _is_date(start) else _EPOCH)) / np.timedelta64(1, "s"))
    return _Axis(offset, scale * step)


def _block(channels: list[Channel], rows: int, axis: _Axis) -> ChannelGroup:
    if axis.other:
        return ChannelGroup(tuple(channels), rows, untimed=f"{channels[0].name!r} is sampled by {axis.other!r}")
    clock = Channel("wf_increment", lambda: axis.start + axis.step * np.arange(rows), "s") if axis.step else None
    return (
        ChannelGroup(tuple(channels), rows, default_clock=clock)
        if axis.step == 1
        else ChannelGroup(tuple(channels), rows, clock)
    )
