"""National Instruments TDMS files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager

from estigen.errors import InputError
from estigen.logs.channels import Block, Channel, Contents
from estigen.logs.matlab import array_channel


def read_tdms(path: Path) -> Contents:
    """A channel is `group/name`. A waveform's time comes from its start and increment."""
    log_manager.set_level("ERROR")
    file = TdmsFile.read(path)
    if file.file_status.incomplete_final_segment:
        raise InputError(f"{path}: the file is truncated in its last segment. Copy or export it again.")
    found = [channel for group in file.groups() for channel in group.channels() if len(channel)]
    earliest = min((start for channel in found if (start := _start(channel)) is not None), default=None)
    blocks: dict[tuple[str, int, float, float], list[Channel]] = defaultdict(list)
    for channel in found:
        properties = channel.properties
        offset = float(properties.get("wf_start_offset", 0.0))
        if (start := _start(channel)) is not None:
            offset += float((start - earliest) / np.timedelta64(1, "s"))
        name, unit = f"{channel.group_name}/{channel.name}", str(properties.get("unit_string", "")).strip()
        key = (channel.group_name, len(channel), offset, float(properties.get("wf_increment", 0.0)))
        blocks[key].append(array_channel(path, channel[:], name, unit, (channel.name,)))
    return Contents([Block(tuple(channels), key[1], _clock(*key[1:])) for key, channels in blocks.items()])


def _start(channel: Any) -> Any:
    """LabVIEW writes its epoch, 1904, for a waveform with relative time."""
    start = channel.properties.get("wf_start_time")
    return start if isinstance(start, np.datetime64) and start > np.datetime64("1905") else None


def _clock(rows: int, offset: float, step: float) -> Channel | None:
    return Channel("wf_increment", lambda: offset + step * np.arange(rows), "s") if step > 0 else None
