"""The files that give a plant's tables: two columns, or a grid with its axes in the first row and column."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.formats.cells import Cells, Marks, is_absent, is_number, marks_in
from estigen.formats.dialect import TABLE_POINTS, Dialect
from estigen.formats.layout import HEAD_ROWS, Row, filled, is_unit, trimmed
from estigen.formats.text import COMMENT, open_text
from estigen.formats.workbooks import sheets_of

_FORMS = "Write two columns, or a grid whose first row and first column are the axes."
_MOST_LINES = 2 * TABLE_POINTS + HEAD_ROWS
"""Some programs write an empty line after each row."""
_NUMBER_AND_REST = re.compile(r"\W*\d[\d.,]*\s*(.*)")


@dataclass(frozen=True)
class StoredMap:
    """A map of one or two axes; `values` has one dimension for each."""

    axes: tuple[Floats, ...]
    values: Floats


def text_grid(path: Path, dialect: Dialect) -> StoredMap:
    file = open_text(path, dialect, _MOST_LINES)
    if len(file.rows) >= _MOST_LINES:
        raise InputError(f"{path}: the table is past the limit of {TABLE_POINTS:,} points. Thin it.")
    return _grid(path, file.rows, dialect, "line", lambda first: file.marks(first, dialect))


def workbook_grid(path: Path, dialect: Dialect) -> StoredMap:
    sheets = {name: rows for name, rows in sheets_of(path, dialect) if any(map(_is_numbers, rows))}
    if len(sheets) > 1:
        raise InputError(f"{path}: the sheets {', '.join(map(repr, sheets))} each hold numbers. Save one on its own.")
    rows = next(iter(sheets.values()), [])
    return _grid(path, rows, dialect, "row", lambda first: marks_in(rows[first:]).under(dialect))


def _grid(path: Path, rows: Sequence[Row], dialect: Dialect, line: str, marks: Callable[[int], Marks]) -> StoredMap:
    header_row = dialect.header_row or 0
    columns = _table_columns(rows[header_row:])
    rows = [[row[column] for column in columns if column < len(row)] for row in rows]
    used = _table_rows(path, rows, header_row, line)
    width = _width(rows, used)
    table = [list(trimmed(rows[index])) for index in used]
    if width > 2:
        # The corner may be left out, but not where the row then ends in an empty cell of its own.
        cornerless = len(rows[used[0]]) < width
        table[0] = ["0", *table[0][not cornerless :]]
    for index, row in zip(used, table, strict=True):
        if len(row) != width:
            raise InputError(
                f"{path}, {line} {index + 1}: {len(row)} cells, where the table has {width}. Fill each one."
            )
    text = pa.array([cell for row in table for cell in row])

    def place(position: int) -> str:
        return f"{line} {used[position // width] + 1}, cell {columns[position % width] + 1}"

    cells = Cells(text, "", path, place, marks(used[0]))
    numbers = cells.numbers()
    for position in np.flatnonzero(~np.isfinite(numbers))[:1]:
        raise cells.error(int(position), "is not a finite number. A table needs every value.")
    grid = numbers.reshape(-1, width)
    return StoredMap((grid[:, 0],), grid[:, 1]) if width == 2 else StoredMap((grid[1:, 0], grid[0, 1:]), grid[1:, 1:])


def _table_columns(rows: Sequence[Row]) -> list[int]:
    """Without the columns that are empty beside the numbers, and those on the right that hold only remarks."""
    numeric = [row for row in rows if filled(row) > 1 and any(map(is_number, row))]
    columns = sorted({column for row in numeric for column, cell in enumerate(row) if cell})
    while len(columns) > 2 and not any(
        _NUMBER_AND_REST.match(row[columns[-1]]) for row in numeric if columns[-1] < len(row)
    ):
        columns.pop()
    return columns


def _table_rows(path: Path, rows: Sequence[Row], header_row: int, line: str) -> list[int]:
    """The indices of the rows below the titles, names and units. A flawed row is among them, to be refused."""
    used = [index for index in range(header_row, len(rows)) if filled(rows[index]) and not _is_comment(rows[index])]
    while used and filled(rows[used[-1]]) == 1 and not _is_like_values(rows[used[-1]], 2):
        used.pop()
    first = next((order for order, index in enumerate(used) if _is_numbers(rows[index])), None)
    if first is None or len(used) < 2:
        raise InputError(f"{path}: no table. {_FORMS} If the file is one, state its `separator` beside `file`.")
    width = _width(rows, used[first:])
    while first and _is_like_values(rows[used[first - 1]], width):
        first -= 1
    if first == len(used) - 1:
        raise InputError(f"{path}: no table, but one row of numbers. {_FORMS}")
    top = rows[used[first]]
    # Without an empty or named corner, the top row may be the first row of values.
    may_be_values = filled(top) == width and is_number(top[0])
    if width > 2 and first and may_be_values and filled(rows[used[first - 1]]) >= width - 1:
        raise InputError(f"{path}, {line} {used[first - 1] + 1}: names over {width} columns are not a table. {_FORMS}")
    return used[first:]


def _width(rows: Sequence[Row], used: Sequence[int]) -> int:
    return max(2, *(len(trimmed(rows[index])) for index in used[-2:]))


def _is_comment(row: Row) -> bool:
    return row[0].startswith(COMMENT) and not is_absent(row[0]) and not any(map(is_number, row[1:]))


def _is_numbers(row: Row) -> bool:
    return filled(row) > 1 and all(is_number(cell) for cell in row if cell)


def _is_like_values(row: Row, width: int) -> bool:
    """Whether a row is meant as part of the table, as `0 %,3.0 V`, `0,` and `ERR,ERR` are."""
    cells = [cell for cell in row if cell]
    if all(is_unit(cell) for cell in cells) and not all(map(is_number, cells)):
        return False
    if len(cells) >= width and (len(set(cells)) == 1 or all(map(is_absent, cells))):
        return True
    # The name of the values may be a condition, as in `soc,25 °C`.
    candidates = [_NUMBER_AND_REST.fullmatch(cell) for cell in (row[:1] if width == 2 else row)]
    return any(map(is_number, cells)) or any(match and (len(match[1]) < 4 or is_unit(match[1])) for match in candidates)
