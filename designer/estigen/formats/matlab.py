"""MATLAB and NumPy files: trees of structs (dicts), cells (lists) and arrays."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.formats.cells import Cells
from estigen.formats.channels import Channel, ChannelGroup, Contents, refusing, sample_place
from estigen.formats.layout import text_channel
from estigen.formats.stamps import seconds_of
from estigen.formats.timing import names_time

_MOST_COLUMNS = 20_000
_MOST_FLATTENED = 256
"""An array of three or more axes is a field, unless it is as small as a logged matrix signal."""
_MATLAB_ARRAYS = re.compile(r"double|single|logical|char|cell|struct|u?int\d+|canonical empty|")


@dataclass(frozen=True)
class Opaque:
    """An object that only its own program can read."""

    advice: str


def _matlab_object(name: str, kind: str) -> Opaque:
    if kind == "sparse":
        return Opaque(f"{name!r} is a sparse matrix. In MATLAB, save full({name}).")
    remedy = (
        "In Simulink, set the logging format to 'Structure with time' or 'Array'. Or, in MATLAB, save plain arrays: "
        f"s = {name}{{1}}.Values; time = s.Time; signal = s.Data; save('log.mat', 'time', 'signal')."
        if kind.startswith("Simulink")
        else "In MATLAB, save its time and data as plain arrays or a struct (table2struct with 'ToScalar', true), or "
        "export it with writetable or writetimetable."
    )
    return Opaque(f"{name!r} is a {kind} object, which only MATLAB can read. {remedy}")


def load_tree(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npz":
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return {name: _from_npz(arrays, name) for name in arrays}
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            return {name: _from_hdf5(file[name], name) for name in file if not name.startswith("#")}
    with warnings.catch_warnings(action="ignore"):
        variables = scipy.io.loadmat(path, squeeze_me=True, struct_as_record=False)
    return {name: _from_mat(value, name) for name, value in variables.items() if not name.startswith("__")}


def _from_npz(arrays: Any, name: str) -> Any:
    try:
        array = arrays[name]
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        return Opaque(f"{name!r} holds pickled objects, which are never loaded. Save plain arrays of numbers.")
    return _from_records(array)


def _from_records(array: Any) -> Any:
    names = array.dtype.names if isinstance(array, np.ndarray) else None
    return {field: _from_records(array[field]) for field in names} if names else array


def _from_mat(value: Any, name: str) -> Any:
    if isinstance(value, scipy.io.matlab.MatlabOpaque):
        texts = [part.decode() if isinstance(part, bytes) else part for part in value.ravel()[0]]
        words = [text for text in texts if isinstance(text, str) and text != "MCOS"]
        return _matlab_object(words[0] if len(words) > 1 and words[0] else name, words[-1])
    if scipy.sparse.issparse(value):
        return _matlab_object(name, "sparse")
    if isinstance(value, scipy.io.matlab.mat_struct):
        return {field: _from_mat(getattr(value, field), field) for field in value._fieldnames}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [item if isinstance(item, str) else _from_mat(item, name) for item in value.ravel(order="F")]
    return value


def _from_hdf5(node: Any, name: str) -> Any:
    kind = node.attrs.get("MATLAB_class", b"")
    kind = kind.decode() if isinstance(kind, bytes) else kind
    if not _MATLAB_ARRAYS.fullmatch(kind) or "MATLAB_sparse" in node.attrs:
        return _matlab_object(name, "sparse" if "MATLAB_sparse" in node.attrs else kind)
    if isinstance(node, h5py.Group):
        fields = {field: _from_hdf5(node[field], field) for field in node}
        # An array of structs is stored as one struct whose fields are lists without a class.
        if fields and all(isinstance(fields[f], list) and "MATLAB_class" not in node[f].attrs for f in fields):
            return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
        return fields
    if node.attrs.get("MATLAB_empty"):
        return "" if kind == "char" else np.empty(0)
    array = np.asarray(node[()])
    if h5py.check_ref_dtype(node.dtype):
        return [_from_hdf5(node.file[reference], name) for reference in array.ravel()]
    if kind == "char":
        return array.T.astype("<u2").tobytes().decode("utf-16-le", errors="replace")
    if array.dtype.names == ("real", "imag"):
        array = array["real"] + 1j * array["imag"]
    return array.T.squeeze()


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.number | int | float | complex) and np.asarray(value).dtype.kind in "biufc"


def _is_words(cell: list[Any]) -> bool:
    return all(isinstance(item, str) for item in cell)


def leaves(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Everything under a node by its dotted name. A cell of only arrays or only text stays whole."""
    if isinstance(node, Mapping):
        for key, value in node.items():
            yield from leaves(value, f"{name}.{key}" if name else key)
    elif isinstance(node, list) and not (all(map(is_numeric, node)) or _is_words(node)):
        for index, item in enumerate(node):
            yield from leaves(item, f"{name}[{index}]")
    else:
        yield name, node


def read_tree(path: Path) -> Contents:
    tree = load_tree(path)
    notes = [leaf.advice for _, leaf in leaves(tree) if isinstance(leaf, Opaque)]
    return Contents(list(_blocks(path, tree, "", _time_lengths(tree))), notes)


def _time_lengths(node: Any) -> set[int]:
    """The lengths of the time vectors under a node, by which a matrix's axis of time is known."""
    times = [item for name, leaf in leaves(node) if names_time(re.sub(r"\[\d+]", "", name)) for item in _listed(leaf)]
    return {item.size for item in times if isinstance(item, np.ndarray) and item.size in item.shape and item.size > 2}


def _blocks(path: Path, node: Mapping[str, Any], prefix: str, times: set[int]) -> Iterator[ChannelGroup]:
    """A struct's vectors, one block for each length, then those of the structs within it."""
    if "time" in node and _are_structs(node.get("signals"), "values") and is_numeric(node["time"]):
        yield _simulink_block(path, node, prefix)
        node = {key: value for key, value in node.items() if key not in ("time", "signals")}
    elif _are_structs(node.get("X"), "Data") and _are_structs(node.get("Y"), "Data"):
        yield from _dspace_blocks(path, node)
        return
    by_length: dict[int, list[Channel]] = defaultdict(list)
    inner = []
    for name, item in (member for key, value in node.items() for member in _members(key, value)):
        if isinstance(item, Mapping):
            inner.append((item, f"{prefix}{name}."))
        elif isinstance(item, np.ndarray) and item.size > 1:
            rows = max(times.intersection(item.shape) or item.shape)
            by_length[rows] += _channels(path, item, prefix + name, name, rows)
    yield from (ChannelGroup(tuple(channels), rows) for rows, channels in by_length.items())
    for item, name in inner:
        yield from _blocks(path, item, name, _time_lengths(item) or times)


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A cell's items, as `name[0]` and so on. A cell or a struct array with one sample in each item is columns."""
    if not isinstance(value, list):
        yield name, value
    elif len(value) > 1 and (_is_words(value) or all(is_numeric(item) and np.size(item) < 2 for item in value)):
        yield name, np.array([np.ravel(item)[0] if np.size(item) else np.nan for item in value])
    elif len(value) > 1 and all(map(_is_record, value)) and all(item.keys() == value[0].keys() for item in value):
        yield name, {field: [item[field] for item in value] for field in value[0]}
    else:
        for index, item in enumerate(value):
            yield from _members(f"{name}[{index}]", item)


def _is_record(item: Any) -> bool:
    return isinstance(item, Mapping) and all(
        isinstance(value, str) or (is_numeric(value) and np.size(value) < 2) for value in item.values()
    )


def _are_structs(node: Any, field: str) -> bool:
    items = _listed(node)
    return bool(items) and all(isinstance(item, Mapping) and is_numeric(item.get(field)) for item in items)


def _listed(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [node]


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def _channels(path: Path, array: NDArray[Any], name: str, short: str, rows: int, unit: str = "") -> list[Channel]:
    """A vector's channel, or one for each column of a matrix, as `name[0]`, `name[1]` and so on."""
    if rows not in array.shape or array.size > (_MOST_COLUMNS if array.ndim < 3 else _MOST_FLATTENED) * rows:
        problem = f"{path}: {name!r} is an array of shape {array.shape}. Save the signals as vectors beside their time."
        return [Channel(name, refusing(problem), unit, "array", (short,), array.shape)]
    # MATLAB logs a vector signal with time first, and a matrix signal with time last.
    axis = -1 if array.ndim > 2 and array.shape[-1] == rows else array.shape.index(rows)
    columns = (
        np.moveaxis(array.real if np.iscomplexobj(array) and _is_real(array) else array, axis, 0).reshape(rows, -1).T
    )
    suffixes = [""] if len(columns) == 1 else [f"[{index}]" for index in range(len(columns))]
    return [
        array_channel(path, column, name + suffix, unit, (short + suffix,))
        for column, suffix in zip(columns, suffixes, strict=True)
    ]


def _is_real(array: NDArray[Any]) -> bool:
    """A spectral solver leaves imaginary parts at the level of its rounding."""
    if not np.iscomplexobj(array):
        return True
    finite = array[np.isfinite(array)]
    return bool(np.abs(finite.imag).max(initial=0) <= 1e-6 * np.abs(finite.real).max(initial=0))


def array_channel(path: Path, array: NDArray[Any], name: str, unit: str, aliases: tuple[str, ...]) -> Channel:
    def real() -> Floats:
        if not _is_real(array):
            raise InputError(f"{path}: {name!r} is complex. Save its real and imaginary parts as two channels.")
        return np.asarray(array.real, dtype=np.float64)

    if array.dtype.kind in "mM":
        return Channel(name, lambda: seconds_of(array), unit, "stamp", aliases)
    if array.dtype.kind in "biufc":
        return Channel(name, real, unit, "number", aliases)
    text = np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array.astype(str)
    return text_channel(Cells(pa.array(text), name, path, sample_place), unit, aliases)


def _simulink_block(path: Path, node: Mapping[str, Any], prefix: str) -> ChannelGroup:
    """Simulink's "structure with time". A lone signal takes the variable's name, several their labels."""
    signals, time = _listed(node["signals"]), np.ravel(node["time"])
    rows = len(time) or max(np.shape(signals[0]["values"]), default=0)
    channels = []
    for index, signal in enumerate(signals):
        label = _text(signal.get("label")).strip("<>")
        stored = f"{prefix}signals.values" if len(signals) == 1 else f"{prefix}signals[{index}].values"
        name = prefix[:-1] if len(signals) == 1 and prefix else prefix + label if label else stored
        found = _channels(path, np.asarray(signal["values"]), name, label or name, rows)
        if len(found) == 1:
            found = [replace(found[0], aliases=(*found[0].aliases, stored))]
        channels += found
    clock = array_channel(path, time, f"{prefix}time", "s", ("time",)) if len(time) else None
    return ChannelGroup((*channels, *([clock] if clock else [])), rows, clock)


def _dspace_blocks(path: Path, node: Mapping[str, Any]) -> Iterator[ChannelGroup]:
    """A ControlDesk export: `X` lists the time axes, and each signal in `Y` gives the number of its own."""
    for number, axis in enumerate(_listed(node["X"]), start=1):
        time = np.ravel(axis["Data"])
        channels = []
        for signal in _listed(node["Y"]):
            if int(signal.get("XIndex", 1)) == number:
                short = _text(signal.get("Name"))
                name = "/".join(filter(None, [_text(signal.get("Path")), short]))
                channels += _channels(
                    path, np.asarray(signal["Data"]), name, short, len(time), _text(signal.get("Unit"))
                )
        clock = array_channel(path, time, "time", _text(axis.get("Unit")) or "s", ())
        yield ChannelGroup((*channels, clock), len(time), clock)
