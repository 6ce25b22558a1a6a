"""Spreadsheets."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineWorkbook

from estigen.formats.cells import marks_in
from estigen.formats.channels import Channel, ChannelGroup, Contents
from estigen.formats.dialect import Dialect
from estigen.formats.layout import HEAD_ROWS, Row, channels_of, find_layout, is_summary


def sheets_of(path: Path, dialect: Dialect) -> Iterator[tuple[str, list[Row]]]:
    """Each sheet's name and its cells as text."""
    with CalamineWorkbook.from_path(path) as workbook:
        for sheet in workbook.sheet_names:
            cells = workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
            yield sheet, [[_cell_text(cell, dialect.decimal or ".") for cell in row] for row in cells]


def read_workbook(path: Path, dialect: Dialect) -> Contents:
    """One block for each sheet that holds numbers. Where several do, a channel is `sheet/name`."""
    blocks = {}
    notes: list[str] = []
    for sheet, rows in sheets_of(path, dialect):
        contents = _sheet(path, sheet, rows, dialect)
        if contents.blocks:
            blocks[sheet] = contents.blocks[0]
        notes += contents.notes
    if len(blocks) == 1:
        return Contents(list(blocks.values()), notes)

    def qualified(sheet: str, channel: Channel) -> Channel:
        return replace(channel, name=f"{sheet}/{channel.name}", aliases=(channel.name, *channel.aliases))

    return Contents([block.mapped(partial(qualified, sheet)) for sheet, block in blocks.items()], notes)


def _cell_text(cell: object, decimal: str) -> str:
    # The stated decimal mark is that of numbers typed as text, so true numbers are given it too.
    if isinstance(cell, float):
        return str(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell).strip()


def _sheet(path: Path, sheet: str, rows: Sequence[Row], dialect: Dialect) -> Contents:
    layout = find_layout(rows[: (dialect.header_row or 0) + HEAD_ROWS], dialect.header_row)
    if layout is None:
        return Contents([])
    kept = [index for index in range(layout.start, len(rows)) if any(rows[index])]
    notes = [f"Sheet {sheet!r}: {note}" for note in layout.unexplained(rows) if dialect.header_row != 0]
    while len(kept) > 1 and is_summary(rows[kept[-1]]):
        notes.append(f"Row {kept.pop() + 1} of sheet {sheet!r}, a summary of the rows above, was left out.")

    def place(row: int) -> str:
        return f"sheet {sheet!r}, row {kept[row] + 1}"

    columns = [pa.array(column) for column in zip(*(rows[index] for index in kept), strict=True)]
    names, units = ([] if index is None else rows[index] for index in (layout.names, layout.units))
    marks = marks_in(rows[layout.start :]).under(dialect)
    return Contents(
        [ChannelGroup(channels_of(columns, names, units, path, place, marks), len(kept), place=place)], notes
    )
