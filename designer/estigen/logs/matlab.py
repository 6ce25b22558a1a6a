"""MATLAB and NumPy files: trees of structs (dicts), cells (lists) and arrays."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import scipy.io
from numpy.typing import NDArray

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.logs.cells import Cells
from estigen.logs.channels import Block, Channel, Contents, sample_place
from estigen.logs.layout import text_channel
from estigen.logs.stamps import seconds_of

_MOST_COLUMNS = 256
_MATLAB_ARRAYS = re.compile(r"double|single|logical|char|cell|struct|u?int\d+|canonical empty|")


@dataclass(frozen=True)
class Opaque:
    """An object that only its own program can read."""

    advice: str


def _matlab_object(name: str, kind: str) -> Opaque:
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
    return {field: array[field] for field in array.dtype.names} if array.dtype.names else array


def _from_mat(value: Any, name: str) -> Any:
    if isinstance(value, scipy.io.matlab.MatlabOpaque):
        texts = [part.decode() if isinstance(part, bytes) else part for part in value.ravel()[0]]
        words = [text for text in texts if isinstance(text, str) and text != "MCOS"]
        return _matlab_object(words[0] if len(words) > 1 and words[0] else name, words[-1])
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


def leaves(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Everything under a node that is not a struct, by its dotted name."""
    if isinstance(node, Mapping):
        for key, value in node.items():
            yield from leaves(value, f"{name}.{key}" if name else key)
    elif isinstance(node, list) and any(isinstance(item, Mapping) for item in node):
        for index, item in enumerate(node):
            yield from leaves(item, f"{name}[{index}]")
    else:
        yield name, node


def read_tree(path: Path) -> Contents:
    tree = load_tree(path)
    notes = [leaf.advice for _, leaf in leaves(tree) if isinstance(leaf, Opaque)]
    return Contents(list(_blocks(path, tree, "")), notes)


def _blocks(path: Path, node: Mapping[str, Any], prefix: str) -> Iterator[Block]:
    """A struct's vectors, one block for each length, then those of the structs within it."""
    if {"time", "signals"} <= node.keys():
        yield from _simulink_blocks(path, node, prefix)
        return
    if all(isinstance(entry, Mapping) and "Data" in entry for key in "XY" for entry in _listed(node.get(key))):
        yield from _dspace_blocks(path, node)
        return
    by_length: dict[int, list[Channel]] = defaultdict(list)
    inner = []
    for key, value in node.items():
        if (isinstance(value, list) and len(value) > 1 and all(isinstance(item, str) for item in value)) or (
            isinstance(value, list) and len(value) > 1 and all(isinstance(item, int | float) for item in value)
        ):
            value = np.array(value)
        items = {f"{key}[{i}]": item for i, item in enumerate(value)} if isinstance(value, list) else {key: value}
        for name, item in items.items():
            if isinstance(item, Mapping):
                inner.append((item, f"{prefix}{name}."))
            elif isinstance(item, np.ndarray) and item.size > 1:
                by_length[max(item.shape)] += _channels(path, item, prefix + name, name, max(item.shape))
    yield from (Block(tuple(channels), rows) for rows, channels in by_length.items() if channels)
    for item, name in inner:
        yield from _blocks(path, item, name)


def _listed(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [node]


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def _channels(path: Path, array: NDArray[Any], name: str, short: str, rows: int, unit: str = "") -> list[Channel]:
    """A vector's channel, or one for each column of a matrix, as `name[0]`, `name[1]` and so on."""
    if rows not in array.shape or array.size > _MOST_COLUMNS * rows:
        return []
    columns = np.moveaxis(array, array.shape.index(rows), 0).reshape(rows, -1).T
    suffixes = [""] if len(columns) == 1 else [f"[{index}]" for index in range(len(columns))]
    return [
        array_channel(path, column, name + suffix, unit, (short + suffix,))
        for column, suffix in zip(columns, suffixes, strict=True)
    ]


def array_channel(path: Path, array: NDArray[Any], name: str, unit: str, aliases: tuple[str, ...]) -> Channel:
    def real() -> Floats:
        if np.iscomplexobj(array) and np.abs(array.imag).max() > 1e-6 * np.abs(array.real).max():
            raise InputError(f"{path}: {name!r} is complex. Save its real and imaginary parts as two channels.")
        return np.asarray(array.real, dtype=np.float64)

    if array.dtype.kind in "mM":
        return Channel(name, lambda: seconds_of(array), unit, "stamp", aliases)
    if array.dtype.kind in "biufc":
        return Channel(name, real, unit, "number", aliases)
    return text_channel(Cells(pa.array(array.astype(str)), name, path, sample_place), unit, aliases)


def _simulink_blocks(path: Path, node: Mapping[str, Any], prefix: str) -> Iterator[Block]:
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
            found = [Channel(name, found[0].read, aliases=(*found[0].aliases, stored))]
        channels += found
    clock = array_channel(path, time, f"{prefix}time", "s", ("time",)) if len(time) else None
    yield Block((*channels, *([clock] if clock else [])), rows, clock)


def _dspace_blocks(path: Path, node: Mapping[str, Any]) -> Iterator[Block]:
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
        yield Block((*channels, clock), len(time), clock)
