"""Columns of text to numbers, whichever decimal mark they use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.formats.channels import Place
from estigen.formats.dialect import Dialect, Mark, setting

ABSENT = ["", "-", "--", "---", "na", "n/a", "n.a.", "#n/a", "#nv", "nan", "-nan", "nat", "null", "none", "<na>"]
_GROUP_SPACE = "[ '\u00a0\u2009\u202f\u2019]"
_EXPONENT = r"(?:e[+-]?\d+)?"
_WHOLE = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:GROUP|{_GROUP_SPACE})\d{{3}})+)"
_NUMBER = {
    mark: rf"[+-]?(?:{_WHOLE.replace('GROUP', f'[{group}]')}(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    for mark, group in (".,", ",.")
}
_WORDS = r"[+-]?inf(?:inity)?|true|false"
_IS_NUMBER = re.compile("|".join([*_NUMBER.values(), _WORDS]), re.IGNORECASE | re.ASCII)
_FITS = {mark: re.compile(pattern, re.IGNORECASE) for mark, pattern in _NUMBER.items()}


def is_absent(cell: str) -> bool:
    return cell.lower() in ABSENT


def is_number(cell: str) -> bool:
    return _IS_NUMBER.fullmatch(cell.replace("\u2212", "-")) is not None


@dataclass(frozen=True)
class Marks:
    """The decimal marks that a file is known to use, whether it groups thousands with the other, and whether the
    user has stated its one mark."""

    known: frozenset[Mark] = frozenset()
    grouped: bool = False
    stated: bool = False

    def under(self, dialect: Dialect) -> "Marks":
        if dialect.decimal is None or (dialect.assumed and self.known - {dialect.decimal}):
            return self
        return Marks(frozenset({dialect.decimal}), stated=True)


def marks_in(rows: Sequence[Sequence[str]]) -> Marks:
    """What the first rows prove: `0,5` and `1.234,5` prove the comma, while `1,234` proves nothing."""
    proved: set[Mark] = set()
    grouped = False
    for cell in {cell for row in rows[:100] for cell in row}:
        point, comma = bool(_FITS["."].fullmatch(cell)), bool(_FITS[","].fullmatch(cell))
        if point != comma:
            proved.add("." if point else ",")
            grouped |= "." in cell and "," in cell
    return Marks(frozenset(proved), grouped and len(proved) == 1)


@dataclass(frozen=True)
class Cells:
    """A column of text, with what its messages need."""

    text: Any
    name: str
    path: Path
    place: Place
    marks: Marks = Marks()

    def error(self, row: int, problem: str) -> InputError:
        cell = self.text[row].as_py().strip()
        column = f" in column {self.name!r}" if self.name else ""
        return InputError(f"{self.path}, {self.place(row)}: {cell[:60]!r}{column} {problem}")

    def cleaned(self) -> Any:
        """Trimmed and in lower case, with nulls for the usual spellings of an absent value."""
        text = pc.ascii_lower(pc.utf8_trim_whitespace(self.text))
        return pc.if_else(pc.is_in(text, pa.array(ABSENT)), None, text)

    def numbers(self) -> Floats:
        if (plain := self._plain(self.text)) is not None:
            return plain
        text = self.cleaned()
        if (plain := self._plain(text)) is not None:
            return plain
        text = pc.replace_substring(text, "\u2212", "-")
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        mark = self._mark(text)
        for grouping in ("," if mark == "." else ".") + _GROUP_SPACE[1:-1]:
            text = pc.replace_substring(text, grouping, "")
        return as_floats(pc.replace_substring(text, ",", "."))

    def _plain(self, text: Any) -> Floats | None:
        """The quick way, for numbers that have nothing but the file's one decimal mark."""
        if len(self.marks.known) > 1:
            return None
        try:
            # A failing cast is slow for each cell that fails, so try a few first.
            for part in (text[:200], text):
                values = as_floats(_marks_swapped(part) if "," in self.marks.known else part)
        except pa.ArrowInvalid:
            return None
        return values

    def _mark(self, text: Any) -> Mark:
        misfits = {
            mark: pc.invert(pc.match_substring_regex(text, f"^(?:{pattern}|{_WORDS})$"))
            for mark, pattern in _NUMBER.items()
        }
        if (row := first_true(pc.and_(*misfits.values()))) is not None:
            # Only a named column of a log may have holes.
            hole = ", or leave the cell empty if there is no value" if self.name else ""
            raise self.error(row, f"is not a number. Correct it{hole}.")
        known = self.marks.known
        if self.marks.stated:
            (mark,) = known
            if (row := first_true(misfits[mark])) is not None:
                raise self.error(row, f"does not have the decimal mark {mark!r}. Correct it, or {setting('decimal')}.")
            return mark
        not_point, not_comma = first_true(misfits["."]), first_true(misfits[","])
        if not_point is not None and not_comma is not None:
            earlier, later = sorted((not_point, not_comma))
            raise self.error(later, f"has another decimal mark than {self.place(earlier)}. Use one mark throughout.")
        if not_point is not None or not_comma is not None:
            return "." if not_point is None else ","
        for sign in "" if self.marks.grouped else ",.":
            row = first_true(pc.match_substring(text, sign))
            if row is not None and known != {sign} and (sign == "," or "," in known):
                raise self.error(
                    row, f"is ambiguous: {sign!r} may mark decimals or thousands. State the decimal mark: "
                    f"{setting('decimal')}.",
                )  # fmt: skip
        return "," if known == {","} else "."


def first_true(flags: Any) -> int | None:
    row: int = pc.index(flags, True).as_py()
    return row if row >= 0 else None


def as_floats(column: Any) -> Floats:
    """An Arrow column as float64, with NaN for nulls."""
    return np.asarray(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _marks_swapped(text: Any) -> Any:
    """Commas for points and points for commas, in one pass over the bytes."""

    def swapped(chunk: Any) -> Any:
        nulls, offsets, data = chunk.buffers()
        data = pa.py_buffer(bytes(data or b"").translate(bytes.maketrans(b",.", b".,")))
        return pa.Array.from_buffers(chunk.type, len(chunk), [nulls, offsets, data], offset=chunk.offset)

    return pa.chunked_array(map(swapped, getattr(text, "chunks", [text])), text.type)
