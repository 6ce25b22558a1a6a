"""Delimited text: CSV, TSV and columns aligned with spaces."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from estigen.arrays import Ints
from estigen.errors import InputError
from estigen.formats.cells import Marks, marks_in
from estigen.formats.channels import ChannelGroup, Contents
from estigen.formats.dialect import Dialect, setting
from estigen.formats.layout import (
    HEAD_ROWS,
    UNNAMED,
    Row,
    channels_of,
    filled,
    find_layout,
    is_summary,
    is_value,
    trimmed,
)

COMMENT = ("#", "%", "//", "```")
_SPACES = " "
_BLOCK_BYTES = 1 << 22
_MOST_BREAKS = 20
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]")
_FORMATS = "text, Excel, Parquet, MATLAB, MDF, TDMS or .npz under that format's usual suffix"
_ALIGNED_CELL = re.compile(r'"([^"]*)"|(\S+(?: ?\[[^\]]*\]| \([^)]*\)| \d\d?:\d\d\S*(?: [AP]M)?)?)')


@dataclass(frozen=True)
class TextFile:
    """A file as UTF-8 with plain line ends, and its first lines split into cells."""

    path: Path
    data: bytes
    separator: str
    lines: list[str]
    rows: list[Row]

    def marks(self, start: int, dialect: Dialect) -> Marks:
        proved = marks_in(self.rows[start:])
        if dialect.assumed and not proved.known and self.separator == "," and b'"' not in self.data:
            return Marks()
        # Semicolons separate the cells where the comma is taken for decimals.
        guessed = not proved.known and not dialect.decimal and self.separator == ";"
        if guessed and any(re.search(r"\d,\d", line) for line in self.lines[start:]):
            return Marks(frozenset({","}))
        return proved.under(dialect)


def open_text(path: Path, dialect: Dialect, head: int = HEAD_ROWS) -> TextFile:
    """`head` is the number of lines to split, after the header's."""
    data = (UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or "").encode()
    if len(_CONTROL_BYTES.findall(data[:4096])) > max(8, min(len(data), 4096) // 50):
        raise InputError(f"{path}: the file is binary or packed. Unpack it, or export it as {_FORMATS}.")
    data = data.replace(b"\0", b"")
    if b"\r" in data:
        data = re.sub(rb"\r+\n", b"\n", data) if b"\r\r\n" in data else data.replace(b"\r\n", b"\n")
        data = data.replace(b"\r", b"\n")
    above = dialect.header_row or 0
    lines = [line.decode() for line in islice(io.BytesIO(data), above + head)]
    separator = dialect.separator or _separator(lines[max(above - 1, 0) :][:HEAD_ROWS], dialect)
    return TextFile(path, data, separator, lines, _rows(lines, separator))


def read_text(path: Path, dialect: Dialect) -> Contents:
    file = open_text(path, dialect)
    layout = find_layout(file.rows, dialect.header_row)
    if layout is None:
        where = f"below line {dialect.header_row}" if dialect.header_row else f"in the first {HEAD_ROWS} lines"
        raise InputError(
            f"{path}: no row of numbers {where}, with the separator {file.separator!r}. Check that the export has "
            f"data and is {_FORMATS}. State another separator ({setting('separator')}) or the line of the names "
            f"({setting('header_row')})."
        )
    widths = Counter(len(row) for row in file.rows[layout.start :] if any(map(is_value, row)))
    width = widths.most_common(1)[0][0]
    names, units = (_labels(file, index, layout.start, width) for index in (layout.names, layout.units))
    body = _body(file, layout.start, width, max(len(names), 1) if names else width)
    lines = body.lines

    def place(row: int) -> str:
        return f"line {lines[row]}"

    channels = channels_of(body.columns, names, units, path, place, file.marks(layout.start, dialect))
    notes = layout.unexplained(file.rows) if names else [] if dialect.header_row == 0 else [UNNAMED]
    return Contents([ChannelGroup(channels, len(lines), place=place)], [*notes, *body.notes])


def _rows(lines: Sequence[str], separator: str) -> list[Row]:
    """A row for each line. One with a line break in a quoted cell stands at its first line, and empty ones follow."""
    rows: list[Row] = []
    while (first := len(rows)) < len(lines):
        count = 1
        if lines[first].count('"') % 2 and separator != _SPACES:
            reader = csv.reader(lines[first : first + _MOST_BREAKS], delimiter=separator, skipinitialspace=True)
            next(reader)
            count = reader.line_num if reader.line_num < _MOST_BREAKS else 1
        rows += [_split("".join(lines[first : first + count]).replace("\n", " "), separator), *[()] * (count - 1)]
    return rows


def _split(line: str, separator: str) -> Row:
    line = line.rstrip("\n")
    if separator == _SPACES:
        return [quoted or bare for quoted, bare in _ALIGNED_CELL.findall(line.lstrip("#% "))]
    if '"' not in line:
        # The csv module limits a cell's length, which a wide line exceeds under another separator than its own.
        return [cell.strip() for cell in line.split(separator)] if line else []
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _separator(lines: Sequence[str], dialect: Dialect) -> str:
    """The separator under which most of the text consists of numbers and time stamps."""
    used = [line for line in lines if line.strip()]
    # The last lines weigh most, since a long preamble may stand over a few rows.
    sample = used[-20:] + used[-3:] * 5

    def merit(separator: str) -> tuple[float, int]:
        rows = [_split(line, separator) for line in sample]
        # Spaces also occur inside cells, so they must do clearly better.
        weight = 0.75 if separator == _SPACES else 1.0
        # `20,` is sooner a number and an empty cell than a number with a decimal comma.
        size = sum(len(cell.strip(",")) + 1 for row in rows for cell in row if is_value(cell))
        return weight * size, sum(map(len, rows))

    # Beside decimal commas, a comma that separates shows between names or quotes.
    comma = dialect.decimal != "," or any(re.search(r"[^\d\s,;|-],|,[^\d]", line) for line in used)
    return max("," * comma + ";\t|" + _SPACES, key=merit)


def _labels(file: TextFile, index: int | None, start: int, width: int) -> Row:
    """The names or units in a line, which must fit the data's columns."""
    if index is None:
        return []
    labels = trimmed(file.rows[index])
    if file.separator == _SPACES:
        spaced = re.split(r"\s{2,}|\t", file.lines[index].strip("#% \t\n"))
        return next((row for row in (labels, spaced) if len(row) == width), [])
    # LabVIEW names a last column for comments, and fills it only where there is one.
    if [label.casefold() for label in labels[width:]] == ["comment"]:
        labels = labels[:width]
    if len(labels) > width or len(file.rows[index]) < len(trimmed(file.rows[start])):
        raise InputError(
            f"{file.path}, line {index + 1}: {len(labels)} labels, but the rows below have {width} cells. Give each "
            f"column a name, or state the separator ({setting('separator')}) or the line of the names "
            f"({setting('header_row')}). If commas mark the decimals, they cannot also separate the cells."
        )
    return labels


@dataclass(frozen=True)
class _Body:
    columns: list[Any]
    lines: Ints
    notes: list[str]


def _body(file: TextFile, start: int, width: int, named: int) -> _Body:
    """The cells from line index `start` on, as text."""
    data, separator = _regular_bytes(file, start)
    keys = [str(index) for index in range(width)]
    quoted = b'"' in file.data
    table, irregular = _split_lines(data, separator, keys, quoted)
    irregular = {start + number: text for number, text in irregular.items()}
    lines: Ints = np.arange(start + 1, start + 1 + len(table) + len(irregular))
    lines = np.delete(lines, np.array(list(irregular), dtype=np.int64) - start - 1)
    all_lines = lines
    table, lines = _without_empty_rows(table, lines)
    last = int(lines.max(initial=0))
    mended, notes = _mend(file, irregular, separator, width, named, last)
    if empty := int(np.searchsorted(all_lines, last, side="right")) - len(lines):
        notes.append(f"Empty rows among the data were left out: {empty:,}. Write NaN where a sample has no values.")
    if mended:
        cells = zip(*mended.values(), strict=True)
        table = pa.concat_tables([table, pa.table([pa.array(column) for column in cells], names=keys)])
        lines = np.concatenate([lines, list(mended)])
        table, lines = table.take(np.argsort(lines)), np.sort(lines)
    while len(table) > 1 and is_summary([column[-1].as_py().strip() for column in table.columns]):
        notes.append(f"Line {lines[-1]}, a summary of the rows above, was left out.")
        table, lines = table[:-1], lines[:-1]
    if quoted:
        lines = _past_quoted_line_breaks(file, table, lines)
    if not file.data.endswith(b"\n") and len(table) and lines[-1] == file.data.count(b"\n") + 1:
        _check_last_cell(file.path, table.columns[-1][-21:].to_pylist(), int(lines[-1]))
    return _Body(table.columns, lines, notes)


def _split_lines(data: bytes | memoryview, separator: str, keys: list[str], quoted: bool) -> tuple[Any, dict[int, str]]:
    """A table of the lines that have one cell for each key, and the other lines by their number."""
    irregular: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        irregular[row.number] = row.text
        return "skip"

    def read(in_order: bool) -> Any:
        handler = set_aside if in_order else None
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=not in_order, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False, invalid_row_handler=handler
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
        )

    # Threads are quicker, but only when it reads in order does Arrow know the number of an irregular line.
    if len(data) > 4 * _BLOCK_BYTES:
        with suppress(pa.ArrowInvalid):
            return read(in_order=False), irregular
    return read(in_order=True), irregular


def _regular_bytes(file: TextFile, start: int) -> tuple[bytes | memoryview, str]:
    offset = sum(len(line.encode()) for line in file.lines[:start])
    if file.separator == _SPACES:
        if any(":" in cell or " " in cell for cell in file.rows[start]) or b'"' in file.data:
            rows = (_split(line, _SPACES) for line in file.data[offset:].decode().split("\n"))
            return "\n".join(map("\t".join, rows)).encode(), "\t"
        return b"\n".join(b"\t".join(line.split()) for line in io.BytesIO(file.data[offset:])), "\t"
    padded_quote = file.separator.encode() + b' "'
    if b'"' in file.data and padded_quote in file.data:
        return file.data[offset:].replace(padded_quote, padded_quote[::2]), file.separator
    return memoryview(file.data)[offset:], file.separator


def _without_empty_rows(table: Any, lines: Ints) -> tuple[Any, Ints]:
    # In a single column an empty line is a sample without a value, unless only such lines follow.
    empty = np.ones(len(table), dtype=bool)
    for column in table.columns:
        empty &= np.asarray(pc.equal(pc.ascii_trim_whitespace(column), ""))
        if not empty.any():
            return table, lines
    if table.num_columns == 1:
        empty = np.logical_and.accumulate(empty[::-1])[::-1]
    return table.filter(~empty), lines[~empty]


def _mend(
    file: TextFile, irregular: dict[int, str], separator: str, width: int, named: int, last: int
) -> tuple[dict[int, Row], list[str]]:
    """The lines that differ from the rest only by trailing separators. Comments and a footer are left out."""
    mended: dict[int, Row] = {}
    skipped = []
    for line, text in irregular.items():
        row = _split(text, separator)
        if not filled(row):
            continue
        footer = line > last and (
            is_summary(row) or (not re.match(r"[-+.\d]", row[0]) and len(row[0]) > 0 and len(row) <= 2)
        )
        if text.lstrip().startswith(COMMENT) or footer:
            skipped.append(line)
        elif len(trimmed(row)) <= min(width, named) <= len(row) and "\n" not in text:
            mended[line] = [*row, *[""] * width][:width]
        elif line > last and len(row) < width:
            raise _truncated(file.path, line, f"after {len(row)} of {width} cells")
        else:
            raise InputError(
                f"{file.path}, line {line}: {len(row)} cells, where the other rows have {width}: "
                f"{text[:60]!r}. Complete or remove the line. If {file.separator!r} is not the separator, state it: "
                f"{setting('separator')}."
            )
    listed = ", ".join(map(str, skipped[:5])) + (", ..." if len(skipped) > 5 else "")
    return mended, [f"Comment or footer lines were left out: {listed}."] if skipped else []


def _past_quoted_line_breaks(file: TextFile, table: Any, lines: Ints) -> Ints:
    if not len(lines) or file.data.count(b"\n") <= lines[-1]:
        return lines
    breaks = np.sum([np.asarray(pc.count_substring(column, "\n")) for column in table.columns], axis=0)
    if breaks.max() >= _MOST_BREAKS:
        raise InputError(f"{file.path}, line {lines[breaks.argmax()]}: a quote is not closed. Close or remove it.")
    shifted: Ints = lines + np.cumsum(breaks) - breaks
    return shifted


def _check_last_cell(path: Path, cells: list[str], line: int) -> None:
    """With no final line end, a last cell with fewer decimals than all those above it has been cut."""
    *above, last = (len(re.sub(r"^[^.,]*", "", cell.strip())) if cell.strip() else -1 for cell in cells)
    fixed_format = len(above) >= 10 and len(set(above)) == 1 and any(cell.endswith("0") for cell in cells[:-1])
    if above and ((last < 0 <= min(above)) or (fixed_format and last < above[0])):
        raise _truncated(path, line, "in its last cell")


def _truncated(path: Path, line: int, where: str) -> InputError:
    return InputError(f"{path}, line {line}: the file is truncated {where}. Copy it again, or remove that line.")
