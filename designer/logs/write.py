"""Columns of numbers to a CSV file."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from estigen.output import staged


def write_csv(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    """Write the whole file or nothing. Each number gets the fewest digits that give it back in its own precision."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(map(as_text, columns))
    with staged(path.parent) as stage, (stage / path.name).open("wb") as file:
        file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(dict(columns)), file, pyarrow.csv.WriteOptions(include_header=False))


def as_text(cell: str) -> str:
    """The cell in a form that a spreadsheet shows rather than evaluates."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
