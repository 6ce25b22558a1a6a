"""How a text file or a spreadsheet is written, for where the file itself leaves that open."""

from dataclasses import dataclass, replace
from typing import Literal

Mark = Literal[".", ","]
DIALECT_KEYS = ("separator", "decimal", "header_row")
TABLE_POINTS = 100_000
"""The most that a plant's table may have."""


@dataclass(frozen=True)
class Dialect:
    """What is None is found from the file. `header_row` counts from 1, and is 0 where the columns have no names.

    An `assumed` dialect is that of other files, so its decimal mark yields to one that this file proves.
    """

    separator: str | None = None
    decimal: Mark | None = None
    header_row: int | None = None
    assumed: bool = False

    def over(self, other: "Dialect") -> "Dialect":
        """This dialect, with the other's choices where it has none."""
        chosen = {key: value for key in DIALECT_KEYS if (value := getattr(self, key)) is not None}
        return replace(other, **chosen, assumed=other.assumed and self.decimal is None)


UNSTATED = Dialect()


def separator_of(text: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0.+-':
        raise ValueError(f'{text!r} cannot separate cells. Give one character such as ";", or "tab" or "space"')
    return separator


def setting(key: str) -> str:
    """Where a user states a key, for messages."""
    return f"`{key}` in the spec, or --{key.replace('_', '-')}"
