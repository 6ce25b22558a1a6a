"""Parquet files, and the indexes that pandas keeps in them."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from estigen.arrays import Floats
from estigen.formats.cells import Cells, as_floats
from estigen.formats.channels import Channel, ChannelGroup, Contents, refusing, sample_place
from estigen.formats.layout import name_and_unit, text_channel
from estigen.formats.stamps import seconds_of

_UNNAMED_INDEX = "__index_level_"


def read_parquet(path: Path) -> Contents:
    metadata = pyarrow.parquet.read_metadata(path)
    schema = metadata.schema.to_arrow_schema()
    channels, indexes = [], []
    seen: Counter[str] = Counter()
    for field in schema:
        # An unnamed index of whole numbers only counts rows.
        if not (field.name.startswith(_UNNAMED_INDEX) and pa.types.is_integer(field.type)):
            channels.append(_channel(path, field, seen[field.name]))
            if field.name.startswith(_UNNAMED_INDEX) and pa.types.is_floating(field.type):
                indexes.append(channels[-1])
        seen[field.name] += 1
    clock = next((index for index in indexes if np.all(np.diff(index.values) >= 0)), None)
    channels += _range_indexes(schema, metadata.num_rows)
    return Contents([ChannelGroup(tuple(channels), metadata.num_rows, default_clock=clock)])


def _range_indexes(schema: Any, rows: int) -> list[Channel]:
    """pandas stores an evenly spaced index only as its start and step. They are stale if rows were dropped later."""
    channels = []
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and isinstance(index.get("name"), str) and index["name"] not in schema.names:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == rows:
                name, unit = name_and_unit(index["name"].strip())
                column = values.start + values.step * np.arange(rows, dtype=np.float64)
                channels.append(Channel(name, column.copy, unit, aliases=(index["name"],)))
    return channels


def _channel(path: Path, field: Any, repeat: int) -> Channel:
    """`repeat` counts the earlier columns of the same name."""

    def column() -> Any:
        with pyarrow.parquet.ParquetFile(path) as file:
            table = file.read([field.name])
        return table.column(table.schema.get_all_field_indices(field.name)[repeat])

    def seconds() -> Floats:
        return seconds_of(column().to_numpy())

    name, unit = name_and_unit(field.name.strip())
    unit = (field.metadata or {}).get(b"unit", b"").decode(errors="replace") or unit
    aliases = (field.name,)
    if pa.types.is_timestamp(field.type) or pa.types.is_duration(field.type):
        return Channel(name, seconds, unit, "stamp", aliases)
    if any(test(field.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        return Channel(name, lambda: as_floats(column()), unit, "number", aliases)
    if not pa.types.is_nested(field.type) and not isinstance(field.type, pa.BaseExtensionType):
        stored = column()
        try:
            return text_channel(Cells(stored.cast(pa.string()), name, path, sample_place), unit, aliases)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    problem = f"{path}: column {name!r} holds {field.type}. Save one number per cell."
    return Channel(name, refusing(problem), unit, "text", aliases)
