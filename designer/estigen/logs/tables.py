"""Spreadsheets, Parquet files, and the small grids that give a plant's tables."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineWorkbook

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.logs.cells import Cells, as_floats, is_number, marks_in
from estigen.logs.channels import Block, Channel, Contents, refusing, sample_place
from estigen.logs.layout import (
    HEAD_ROWS,
    Row,
    channels_of,
    filled,
    find_layout,
    is_summary,
    name_and_unit,
    text_channel,
    trimmed,
)
from estigen.logs.stamps import seconds_of
from estigen.logs.text import open_text

_GRID_FORMS = "Write two columns, or a grid whose first row and first column are the axes."


def read_workbook(path: Path) -> Contents:
    """One block for each sheet that holds numbers. Where several do, a channel is `sheet/name`."""
    blocks = {}
    notes: list[str] = []
    with CalamineWorkbook.from_path(path) as workbook:
        for sheet in workbook.sheet_names:
            cells = workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
            contents = _sheet(path, sheet, [[_cell_text(cell) for cell in row] for row in cells])
            if contents.blocks:
                blocks[sheet] = contents.blocks[0]
            notes += contents.notes
    if len(blocks) == 1:
        return Contents(list(blocks.values()), notes)

    def qualified(sheet: str, channel: Channel) -> Channel:
        return replace(channel, name=f"{sheet}/{channel.name}", aliases=(channel.name, *channel.aliases))

    return Contents([block.mapped(partial(qualified, sheet)) for sheet, block in blocks.items()], notes)


def _cell_text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell).strip()


def _sheet(path: Path, sheet: str, rows: Sequence[Row]) -> Contents:
    layout = find_layout(rows[:HEAD_ROWS])
    if layout is None:
        return Contents([])
    kept = [index for index in range(layout.start, len(rows)) if any(rows[index])]
    notes = layout.unexplained(rows)
    while len(kept) > 1 and is_summary(rows[kept[-1]]):
        notes.append(f"Row {kept.pop() + 1} of sheet {sheet!r}, a summary of the rows above, was left out.")

    def place(row: int) -> str:
        return f"sheet {sheet!r}, row {kept[row] + 1}"

    columns = [pa.array(column) for column in zip(*(rows[index] for index in kept), strict=True)]
    names, units = ([] if index is None else rows[index] for index in (layout.names, layout.units))
    marks = marks_in(cell for index in kept[:100] for cell in rows[index])
    return Contents([Block(channels_of(columns, names, units, path, place, marks), len(kept), place=place)], notes)


def read_parquet(path: Path) -> Contents:
    metadata = pyarrow.parquet.read_metadata(path)
    fields = metadata.schema.to_arrow_schema()
    channels = tuple(_parquet_channel(path, field) for field in fields if not _is_row_index(field))
    return Contents([Block(channels, metadata.num_rows)])


def _is_row_index(field: Any) -> bool:
    return bool(field.name.startswith("__index_level_") and pa.types.is_integer(field.type))


def _parquet_channel(path: Path, field: Any) -> Channel:
    def column() -> Any:
        with pyarrow.parquet.ParquetFile(path) as file:
            return file.read([field.name]).column(0)

    def seconds() -> Floats:
        return seconds_of(column().to_numpy())

    name, unit = name_and_unit(field.name.strip())
    unit = (field.metadata or {}).get(b"unit", b"").decode(errors="replace") or unit
    channel = partial(Channel, name, unit=unit, aliases=(field.name,))
    if pa.types.is_nested(field.type):
        return channel(refusing(f"{path}: column {name!r} is nested. Save one number per cell."), kind="text")
    if pa.types.is_timestamp(field.type) or pa.types.is_duration(field.type):
        return channel(seconds, kind="stamp")
    if any(test(field.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        return channel(lambda: as_floats(column()))
    return text_channel(Cells(column().cast(pa.string()), name, path, sample_place), unit, (field.name,))


@dataclass(frozen=True)
class Grid:
    """A map of one or two axes; `values` has one dimension for each."""

    axes: tuple[Floats, ...]
    values: Floats


def grid_of(path: Path) -> Grid:
    file = open_text(path)
    if len(file.rows) == HEAD_ROWS:
        raise InputError(f"{path}: a table file must have under {HEAD_ROWS} lines. Use fewer points.")
    used = [index for index, row in enumerate(file.rows) if filled(row)]
    numeric = [index for index in used if filled(file.rows[index]) > 1 and any(map(is_number, file.rows[index]))]
    if len(numeric) < 2:
        raise InputError(f"{path}: no table. {_GRID_FORMS}")
    width = max(len(trimmed(file.rows[index])) for index in numeric[-2:])
    first = numeric[0]
    if width > 2 and first and filled(file.rows[first - 1]) == width:
        raise InputError(f"{path}, line {first}: names over {width} columns are not a table. {_GRID_FORMS}")
    lines = [index for index in used if index >= first]
    rows = [list(trimmed(file.rows[index])) for index in lines]
    if width > 2:
        rows[0] = ["0", *rows[0][len(rows[0]) == width :]]
    for index, row in zip(lines, rows, strict=True):
        if len(row) != width:
            raise InputError(f"{path}, line {index + 1}: {len(row)} cells, where the table has {width}. Fill each one.")
    columns = [
        Cells(pa.array(column), str(number), path, lambda row: f"line {lines[row] + 1}", file.marks(first))
        for number, column in enumerate(zip(*rows, strict=True), start=1)
    ]
    table = np.column_stack([column.numbers() for column in columns])
    for row_index, column_index in np.argwhere(~np.isfinite(table))[:1]:
        raise columns[column_index].error(int(row_index), "is not a finite number. A table needs every value.")
    return Grid((table[:, 0],), table[:, 1]) if width == 2 else Grid((table[1:, 0], table[0, 1:]), table[1:, 1:])
