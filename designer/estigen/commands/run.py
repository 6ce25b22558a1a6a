"""`estigen run`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from estigen.commands.log_options import (
    DecimalOption,
    HeaderRowOption,
    SeparatorOption,
    TimeOption,
    dialect_of,
    time_choice,
)
from estigen.commands.terminal import say


class Backend(StrEnum):
    python = "python"
    c = "c"
    onnx = "onnx"


def run_command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of `estigen build`.")],
    log: Annotated[Path, typer.Argument(help="A log whose channels are named as the sensors.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    backend: Annotated[Backend, typer.Option(case_sensitive=False, help="What computes the estimates.")] = Backend.c,
    time: TimeOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    header_row: HeaderRowOption = None,
) -> None:
    """Replay a log through a design, and write its estimates and status for each sample."""
    from estigen.building.design import load
    from estigen.building.replay import replay_of, replayed, status_counts
    from estigen.destinations import check_file
    from estigen.formats.write import write_csv

    design = load(folder)
    check_file(output, [log, folder])
    replay = replay_of(design.spec, log, time_choice(time), dialect_of(separator, decimal, header_row))
    columns = replayed(design, replay, backend.value)
    write_csv(output, columns)
    for warning in replay.warnings:
        say(f"Warning: {warning}")
    for note in replay.notes:
        say(note)
    counts = ", ".join(f"{count:,} {meaning}" for meaning, count in status_counts(columns["status"]).items() if count)
    say(f"Wrote {len(replay.inputs):,} samples to {output}: {counts}.")
