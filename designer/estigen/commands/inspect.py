"""`estigen inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from estigen.commands.log_options import (
    DecimalOption,
    HeaderRowOption,
    SeparatorOption,
    TimeOption,
    dialect_of,
    time_choice,
)
from estigen.commands.terminal import say, say_table
from estigen.errors import InputError

if TYPE_CHECKING:
    from estigen.formats.survey import ChannelSurvey

_HEADER = ("channel", "unit", "samples", "rate (Hz)", "step (s)", "time (s)", "range", "gaps", "remarks")


def inspect_command(
    log: Annotated[Path, typer.Argument(help="A CSV, Excel, Parquet, MATLAB, MDF, TDMS or .npz file.")],
    time: TimeOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    header_row: HeaderRowOption = None,
) -> None:
    """List a log's channels, units, rates and gaps."""
    from estigen.formats.read import read_log
    from estigen.formats.survey import survey

    contents = read_log(log, dialect_of(separator, decimal, header_row))
    found = survey(contents, time_choice(time))
    say_table([_HEADER, *map(_row, found.channels)])
    clocks = list(dict.fromkeys(channel.time for channel in found.channels if channel.time))
    if clocks:
        say(f"Time from {', '.join(clocks)}.")
    elif not found.problems:
        say("No time channel: each row is one sample.")
    for note in (*contents.notes, *found.notes):
        say(note)
    if found.problems:
        raise InputError("\n".join(found.problems[:10]))


def _row(found: "ChannelSurvey") -> list[str]:
    gaps = ""
    if found.span:
        start, length = max(found.gaps, key=lambda gap: gap[1], default=(0, 0))
        gaps = f"{len(found.gaps)}, longest {length:.3g} s at {start:.6g} s" if found.gaps else "none"
    remarks = {
        "text": found.channel.kind == "text",
        f"array of {' by '.join(map(str, found.channel.shape))}": found.channel.kind == "array",
        "time stamps": found.channel.kind == "stamp",
        "unreadable": found.flawed,
        f"{found.absent} without a value": found.absent,
        f"{found.repeats} repeated stamps": found.repeats,
    }
    return [
        found.channel.name,
        found.channel.unit,
        str(found.samples),
        f"{1 / found.period:.5g}" if found.period else "",
        f"{found.period:.4g}" if found.period else "",
        "{:.7g} to {:.7g}".format(*found.span) if found.span else "",
        "{:.6g} to {:.6g}".format(*found.extent) if found.extent else "",
        gaps,
        ", ".join(remark for remark, applies in remarks.items() if applies),
    ]
