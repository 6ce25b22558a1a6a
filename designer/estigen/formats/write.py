"""Columns of numbers to a CSV file."""

import csv
import io
from collections.abc import Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from estigen.output import output_file

_ROWS = 100_000


def write_csv(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    """Write the whole file or nothing. Each number gets the fewest digits that give it back in its own precision."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(map(as_text, columns))
    table = pa.table(dict(columns))

    def formatted(first: int) -> Any:
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table[first : first + _ROWS], text, pyarrow.csv.WriteOptions(include_header=False))
        return text.getvalue()

    with output_file(path) as file, ThreadPoolExecutor(pa.cpu_count()) as pool:
        file.write(header.getvalue().encode())
        file.writelines(pool.map(formatted, range(0, len(table), _ROWS)))


def unused_name(name: str, taken: Container[str], suffix: str) -> str:
    return unused_name(name + suffix, taken, suffix) if name in taken else name


def as_text(cell: str) -> str:
    """The cell in a form that a spreadsheet shows rather than evaluates."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
