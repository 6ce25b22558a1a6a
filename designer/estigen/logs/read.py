"""The one way from a path to a file's contents. Each format's library is imported when a file needs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.logs.channels import Channel, Contents, Log, with_unique_names

if TYPE_CHECKING:
    from estigen.logs.tables import Grid

ARRAY_SUFFIXES = (".mat", ".npz")
_READERS = {
    **dict.fromkeys(ARRAY_SUFFIXES, ("matlab", "read_tree")),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), ("tables", "read_workbook")),
    **dict.fromkeys((".parquet", ".pq"), ("tables", "read_parquet")),
    **dict.fromkeys((".mf4", ".mdf"), ("mdf", "read_mdf")),
    ".tdms": ("tdms", "read_tdms"),
}


def read_log(path: Path | str) -> Log:
    """A file's channels. The suffix gives the format, and any other suffix means delimited text."""
    path = Path(path)
    with _reading(path):
        module, function = _READERS.get(_suffix(path), ("text", "read_text"))
        contents: Contents = getattr(import_module(f"estigen.logs.{module}"), function)(path)
    blocks = [block for block in contents.blocks if block.rows and block.channels]
    if not blocks:
        raise InputError(" ".join([f"{path}: no channel has data.", *(contents.notes or ["Check the export."])]))
    guarded = [block.mapped(partial(_guarded, path)) for block in blocks]
    return Log(path, with_unique_names(guarded), tuple(contents.notes))


def read_arrays(path: Path | str) -> dict[str, NDArray[Any] | list[NDArray[Any]]]:
    """The numeric arrays of a .mat or .npz file, by dotted name and without axes of length one. A cell is a list."""
    from estigen.logs.matlab import Opaque, leaves, load_tree

    path = Path(path)
    with _reading(path):
        found = dict(leaves(load_tree(path)))

    def numeric(value: Any) -> bool:
        return not isinstance(value, list) and np.asarray(value).dtype.kind in "biufc"

    arrays: dict[str, NDArray[Any] | list[NDArray[Any]]] = {}
    for name, value in found.items():
        if numeric(value):
            arrays[name] = np.squeeze(value)
        elif isinstance(value, list) and value and all(map(numeric, value)):
            arrays[name] = [np.squeeze(item) for item in value]
    if not arrays:
        advice = [value.advice for value in found.values() if isinstance(value, Opaque)]
        raise InputError(" ".join([f"{path}: no array of numbers.", *(advice or ["Check the export."])]))
    return arrays


def read_grid(path: Path | str) -> "Grid":
    """A table file: two columns, or a grid whose first column is the first axis and first row the second."""
    from estigen.logs.tables import grid_of

    with _reading(Path(path)):
        return grid_of(Path(path))


def _suffix(path: Path) -> str:
    """Calibration tools save MDF as .dat, a suffix that text files have too."""
    with path.open("rb") as file:
        return ".mdf" if file.read(8) == b"MDF     " else path.suffix.lower()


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
