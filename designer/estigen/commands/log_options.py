"""The options of the commands that read a log."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from estigen.errors import InputError

if TYPE_CHECKING:
    from estigen.formats.dialect import Dialect
    from estigen.formats.timing import TimeChoice


class DecimalMark(StrEnum):
    point = "."
    comma = ","


TimeOption = Annotated[str | None, typer.Option(help="The time channel, or 'none' if each row is one sample.")]
SeparatorOption = Annotated[
    str | None, typer.Option(help="What separates a text file's cells: a character, 'tab' or 'space'.")
]
DecimalOption = Annotated[DecimalMark | None, typer.Option(help="The decimal mark, if the file leaves it open.")]
HeaderRowOption = Annotated[
    int | None, typer.Option(min=0, help="The line with the columns' names, counted from 1; 0 if there is none.")
]


def time_choice(time: str | None) -> "TimeChoice":
    return False if time == "none" else time


def dialect_of(separator: str | None, decimal: DecimalMark | None, header_row: int | None) -> "Dialect":
    from estigen.formats.dialect import Dialect, separator_of

    mark: Literal[".", ","] | None = None if decimal is None else "," if decimal == DecimalMark.comma else "."
    try:
        return Dialect(None if separator is None else separator_of(separator), mark, header_row)
    except ValueError as error:
        raise InputError(f"--separator: {error}.") from error
