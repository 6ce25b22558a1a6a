"""Where the names, the units and the data are in the first rows of a text file or a spreadsheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path
from statistics import median_high
from typing import Any

import pyarrow.compute as pc

from estigen.formats.cells import Cells, Marks, is_absent, is_number
from estigen.formats.channels import Channel, Kind, Place, folded
from estigen.formats.dialect import setting
from estigen.formats.stamps import is_stamp, read_stamps

Row = Sequence[str]

HEAD_ROWS = 1000
"""The data must start within this many rows."""

UNNAMED = (
    "The file names no columns: they are column1, column2, ... "
    f"If it does, give the line of the names: {setting('header_row')}."
)

_SYMBOL = (
    r"(?:[kmMcdhnpuµμG]?(?:s|m|g|V|A|W|J|N|Pa|Hz|Ah|Wh|Nm|bar|[lL]|Ohm|Ω|F|H|T|VA|mol|rad)|[°º]\s?[CFK]?|℃|%|‰|K|C|h|"
    r"(?i:deg\s?[CF]?|degrees?|celsius|kelvin|sec|secs|seconds?|min|hours?|rpm|volts?|amps?|amperes?|ohms?|psi|mph|kph|"
    r"ppm|db|ft|in|lbf?|hp|counts?|bool|units?|none|n/a|hh:mm:ss|hh:mm|mm:ss)|U|1|-+)(?:\^?-?[23²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|{_SYMBOL}(?:\s?[/*·.]\s?{_SYMBOL})*")
_NAME_AND_UNIT = re.compile(rf"(.*?\S)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\)|(?:\s/\s?|\sin\s)({_UNIT.pattern}))")
_TIME, _TIME_UNIT = re.compile(r"t|(?i:time|timestamp|zeit)"), re.compile(r"[muµ]?s|sec|TS")
_TIME_PER_UNIT = re.compile(r"(t|(?i:time|zeit))/([muµμn]?s|sec|min|h|d)")
_MOST_LABEL_ROWS = 4
_SUMMARY = re.compile(r"(?:grand )?(?:totals?|sum|summe|gesamt|average|avg|mean|mittelwert|min|max|count):?", re.I)


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    return is_number(cell) or is_stamp(cell)


def is_unit(cell: str) -> bool:
    return _UNIT.fullmatch(cell) is not None


def filled(row: Row) -> int:
    return sum(map(bool, row))


def trimmed(row: Row) -> Row:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell), default=0)]


def is_summary(row: Row) -> bool:
    """A row of totals or the like, as spreadsheet users put below their data."""
    return _SUMMARY.fullmatch(next((cell for cell in row if cell), "")) is not None


@dataclass(frozen=True)
class RowLayout:
    """Indices of the first data row, and of the rows of names and units where there are any."""

    start: int
    names: int | None
    units: int | None

    def unexplained(self, rows: Sequence[Row]) -> list[str]:
        """A note if there are no names, or on each row between them and the data that is not the units."""
        if self.names is None:
            return [UNNAMED]
        between = range(self.names + 1, self.start)
        skipped = [index for index in between if index != self.units and filled(rows[index])]
        return [f"Line {index + 1}, between the names and the data, was left out." for index in skipped]


def find_layout(rows: Sequence[Row], header_row: int | None = None) -> RowLayout | None:
    """None if no row holds a value. `header_row` counts from 1, and is 0 where the columns have no names."""
    if header_row is None:
        return _judged_layout(rows)
    below = [index for index in range(header_row, len(rows)) if filled(rows[index])]
    if not any(is_value(cell) for index in below for cell in rows[index]):
        return None
    if not header_row:
        return RowLayout(next(index for index in below if any(map(is_value, rows[index]))), None, None)
    labels = list(takewhile(lambda index: _is_words(rows[index]) or _is_units(rows, index), below))
    if len(labels) >= _MOST_LABEL_ROWS or len(labels) == len(below):
        labels = [index for index in labels[:1] if _is_units(rows, index)]
    units = next((index for index in labels if _is_units(rows, index)), None)
    return RowLayout(below[len(labels)], header_row - 1, units) if len(labels) < len(below) else None


def _is_words(row: Row) -> bool:
    return not any(map(is_value, row)) and not all(map(is_absent, row))


def _judged_layout(rows: Sequence[Row]) -> RowLayout | None:
    """The layout, judged by which columns hold values further down."""
    with_values = [row for row in rows if any(map(is_value, row))]
    if not with_values:
        return None
    usual = median_high(len(row) for row in with_values[-5:])
    alike = [row for row in with_values if len(row) == usual]
    typical = alike[len(alike) // 2 :][-30:]
    votes: Counter[int] = Counter()
    for row in typical:
        votes.update({column: 1 if is_value(cell) else -1 for column, cell in enumerate(row) if not is_absent(cell)})
    wordy = {column for column, vote in votes.items() if vote < 0}

    def tally(row: Row) -> tuple[int, int]:
        """The numbers of values, and of words where values belong."""
        cells = [cell for column, cell in enumerate(row) if column not in wordy and not is_absent(cell)]
        values = sum(map(is_value, cells))
        return values, len(cells) - values

    def is_data(row: Row) -> bool:
        values, words = tally(row)
        # A unit may be "1", as in "s,1,V".
        return values >= max(words, 1) and not (words and all(is_unit(cell) for cell in row if cell))

    fewest = sorted(map(filled, typical))[len(typical) // 4]
    clean = (index for index, row in enumerate(rows) if filled(row) >= fewest and is_data(row) and not tally(row)[1])
    start = next(clean, None)
    if start is None:
        start = next((index for index, row in enumerate(rows) if is_data(row)), None)
    if start is None:
        return None
    above = [index for index in range(start) if filled(rows[index])]
    width = len(trimmed(rows[start]))

    # Rows with holes or a flawed cell may come before the first clean one.
    def is_blank_data(row: Row) -> bool:
        return tally(row) == (0, 0) and not set(row) <= {"", "-"} and len(row) >= width

    flawed = _wordy_samples(rows, above, width)
    del above[len(above) - len(flawed) :]
    while above and (is_data(rows[above[-1]]) or is_blank_data(rows[above[-1]])):
        flawed.append(above.pop())
    labels = [index for index in above[-_MOST_LABEL_ROWS:] if not is_data(rows[index])]
    names, units = _label_rows(rows, labels, width)
    if names is not None:
        # Below the labels, a row with any number is data, however flawed.
        flawed += [index for index in labels if index > max(names, units or 0) and tally(rows[index])[0]]
        return RowLayout(min(flawed, default=start), names, units)
    # Without a row of words, a row such as "time,1,2,3" holds the names, and shorter ones are a preamble.
    for index in flawed:
        if len(rows[index]) < width:
            break
        if tally(rows[index])[1]:
            return RowLayout(start, index if filled(rows[index]) >= width else None, None)
        start = index
    return RowLayout(start, None, None)


def _wordy_samples(rows: Sequence[Row], above: Sequence[int], width: int) -> list[int]:
    """The last rows above the first clean one, if they are samples with words such as "ERR" for their values.

    Such rows keep their time or repeat one another, and they have names above them.
    """
    found: list[int] = []
    for order in reversed(range(1, len(above))):
        index, row = above[order], rows[above[order]]
        if len(row) < width or _names_time(row):
            break
        if not is_value(row[0]):
            neighbours = [rows[other] for other in (above[order - 1], *found[-1:])]
            has_value = any(map(is_value, row))
            alike = any(any(map(is_value, other)) if has_value else other == row for other in neighbours)
            if not alike or _is_units(rows, index):
                break
        found.append(index)
    labels = above[: len(above) - len(found)][-_MOST_LABEL_ROWS:]
    return found if _label_rows(rows, labels, width)[0] is not None else []


def _is_units(rows: Sequence[Row], index: int) -> bool:
    """A unit may be "1", as in "s,1,V", but some other unit must then stand beside it."""
    row = rows[index]
    named = any(is_unit(cell) and not is_value(cell) for cell in row)
    return named and not is_value(row[0]) and _unit_share(rows, index) >= 0.5


def _names_time(row: Row) -> bool:
    return any(_TIME.fullmatch(cell) for cell in row)


def _unit_share(rows: Sequence[Row], index: int) -> float:
    if _names_time(rows[index]):
        return 0.0
    pairs = zip(rows[index - 1], rows[index], strict=False)
    timed = any(_TIME.fullmatch(name) and _TIME_UNIT.fullmatch(cell) for name, cell in pairs)
    return 1.0 if timed else sum(map(is_unit, rows[index])) / filled(rows[index])


def _label_rows(rows: Sequence[Row], labels: Sequence[int], width: int) -> tuple[int | None, int | None]:
    unit_share = partial(_unit_share, rows)
    wide = [index for index in labels if filled(rows[index]) >= min(width, max(2, width // 2))]
    if not wide:
        return None, None
    below_names = [index for index in labels if index > wide[0] and unit_share(index) >= 0.5]
    units = max(below_names, key=unit_share, default=None)
    candidates = [index for index in wide if units is None or index < units]
    names = max(candidates, key=lambda i: (min(len(set(rows[i]) - {""}), width), _names_time(rows[i]), i))
    if units is not None and filled(rows[names]) < filled(rows[units]):
        return units, None
    return names, units


def channels_of(
    columns: Sequence[Any], names: Row, units: Row, path: Path, place: Place, marks: Marks
) -> tuple[Channel, ...]:
    """A channel for each column of text that has a name or a value."""
    headers = [*names, *[""] * len(columns)][: len(columns)]
    headers[0] = headers[0].lstrip("#% ")
    split = [name_and_unit(header) for header in headers]
    repeats = Counter(folded(name) for name, _ in split)
    channels = []
    for index, (column, header, (name, unit)) in enumerate(zip(columns, headers, split, strict=True)):
        if not header and not pc.any(pc.not_equal(column, "")).as_py():
            continue
        # "Temp (inlet)" beside "Temp (outlet)": the brackets are part of the names.
        if repeats[folded(name)] > 1 and headers.count(header) == 1:
            name, unit = header, unit if is_unit(unit) else ""
        if index < len(units) and units[index]:
            unit = re.sub(r"^\[(.*)\]$|^\((.*)\)$", r"\1\2", units[index]).strip()
        name = name or f"column{index + 1}"
        channels.append(text_channel(Cells(column, name, path, place, marks), unit, (header,) if header else ()))
    return tuple(channels)


def name_and_unit(header: str) -> tuple[str, str]:
    """`Speed [rpm]`, `Speed (rpm)` and `Speed / rpm` give a unit, as does `time/ms`; `x[0]` does not."""
    if time := _TIME_PER_UNIT.fullmatch(header):
        return time[1], time[2]
    match = _NAME_AND_UNIT.fullmatch(header)
    unit = next((group for group in match.groups()[1:] if group), "").strip() if match else ""
    return (match[1], unit) if match and not re.fullmatch(r"[\d,: ]+", unit) else (header, "")


def text_channel(cells: Cells, unit: str = "", aliases: tuple[str, ...] = ()) -> Channel:
    sample = [cell.strip() for cell in cells.text[:HEAD_ROWS].to_pylist() if cell]
    sample = [cell for cell in sample if not is_absent(cell)]
    sample = sample[:: len(sample) // 20 + 1]
    kind: Kind = "number" if 2 * sum(map(is_number, sample)) >= len(sample) else "text"
    if 2 * sum(map(is_stamp, sample)) > len(sample):
        return Channel(cells.name, partial(read_stamps, cells, unit), unit, "stamp", aliases)
    return Channel(cells.name, cells.numbers, unit, kind, aliases)
