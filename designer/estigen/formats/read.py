"""The one way from a path to a file's contents. Each format's library is imported when a file needs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.formats.channels import Channel, Contents, Log, with_unique_names
from estigen.formats.dialect import UNSTATED, Dialect

if TYPE_CHECKING:
    from estigen.formats.grids import StoredMap

ARRAY_SUFFIXES = (".mat", ".npz")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_log(path: Path | str, dialect: Dialect = UNSTATED) -> Log:
    """A file's channels. The suffix gives the format, and any other suffix means delimited text."""
    path = Path(path)
    with _reading(path):
        contents = _reader(path, dialect)(path)
    blocks = [block for block in contents.blocks if block.rows and block.channels]
    if not blocks:
        raise InputError(" ".join([f"{path}: no channel has data.", *(contents.notes or ["Check the export."])]))
    guarded = [block.mapped(partial(_guarded, path)) for block in blocks]
    return Log(path, with_unique_names(guarded), tuple(contents.notes))


def read_arrays(path: Path | str) -> dict[str, NDArray[Any] | list[NDArray[Any]]]:
    """The numeric arrays of a .mat or .npz file, by dotted name and without axes of length one. A cell is a list."""
    from estigen.formats.matlab import Opaque, is_numeric, leaves, load_tree

    path = Path(path)
    with _reading(path):
        found = dict(leaves(load_tree(path)))

    arrays: dict[str, NDArray[Any] | list[NDArray[Any]]] = {}
    for name, value in found.items():
        if is_numeric(value):
            arrays[name] = np.squeeze(value)
        elif isinstance(value, list) and value and all(map(is_numeric, value)):
            arrays[name] = [np.squeeze(item) for item in value]
    if not arrays:
        advice = [value.advice for value in found.values() if isinstance(value, Opaque)]
        raise InputError(" ".join([f"{path}: no array of numbers.", *(advice or ["Check the export."])]))
    return arrays


def read_grid(path: Path | str, dialect: Dialect = UNSTATED) -> "StoredMap":
    """A table file: two columns, or a grid whose first column is the first axis and first row the second."""
    from estigen.formats.grids import text_grid, workbook_grid

    path = Path(path)
    with _reading(path):
        return (workbook_grid if path.suffix.lower() in _WORKBOOK_SUFFIXES else text_grid)(path, dialect)


def _reader(path: Path, dialect: Dialect) -> Callable[[Path], Contents]:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        # Calibration tools save MDF as .dat, a suffix that text files have too.
        is_mdf = file.read(8) in (b"MDF     ", b"UnFinMF ")
    if is_mdf or suffix in (".mf4", ".mdf", ".mf4z"):
        from estigen.formats.mdf import read_mdf

        return read_mdf
    if suffix == ".tdms":
        from estigen.formats.tdms import read_tdms

        return read_tdms
    if suffix in ARRAY_SUFFIXES:
        from estigen.formats.matlab import read_tree

        return read_tree
    if suffix in (".parquet", ".pq"):
        from estigen.formats.parquet import read_parquet

        return read_parquet
    if suffix in _WORKBOOK_SUFFIXES:
        from estigen.formats.workbooks import read_workbook

        return partial(read_workbook, dialect=dialect)
    from estigen.formats.text import read_text

    return partial(read_text, dialect=dialect)


def _guarded(path: Path, channel: Channel) -> Channel:
    read: Callable[[], Floats] = _reading(path)(channel.read)
    return replace(channel, read=read)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with path.open("rb") as file:
            empty = not file.read(1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if empty:
        raise InputError(f"{path}: the file is empty. Export it again.")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{path}: this format needs {error.name}. Run: pip install 'estigen[logs]'") from error
    except Exception as error:
        # On a damaged file the libraries raise anything from struct.error to IndexError.
        raise InputError(
            f"{path}: the file is truncated, damaged or not in the format that its name says "
            f"({str(error)[:200] or type(error).__name__}). Copy or export it again."
        ) from error
