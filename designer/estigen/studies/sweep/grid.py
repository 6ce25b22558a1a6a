"""`--vary KEY=VALUES` to the specs of a grid's cells."""

import copy
import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from estigen.building.assessment.scaling import with_dispersion, with_noise
from estigen.errors import InputError, suggest
from estigen.spec.reader import document_of, read_document, spec_from
from estigen.spec.values import is_number

MOST_CELLS = 10_000
_FACTORS = {"dispersion": with_dispersion, "noise": with_noise}
_RIVALS = {"std": "rel_std", "rel_std": "std", "noise_std": "noise_rel", "noise_rel": "noise_std"}
"""Keys that say the same in two ways, so that setting one takes the other away."""


@dataclass(frozen=True)
class Cell:
    """`settings` has the value of each varied key. A cell that is no valid spec has a `fault` and no `document`."""

    settings: Mapping[str, Any]
    document: Mapping[str, Any] | None
    fault: str = ""


def cells_of(source: Path, variations: Sequence[str]) -> list[Cell]:
    """Every combination, with the last key changing fastest."""
    base, axes = read_document(source), dict(map(_axis, variations))
    spec_from(base, source)
    if len(axes) < len(variations):
        raise InputError("--vary names a key twice. Give all its values at once, separated by commas.")
    if (count := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise InputError(f"--vary gives {count:,} cells, past the limit of {MOST_CELLS:,}. Vary fewer values.")
    cells = [_cell(base, source, dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]
    if all(cell.fault for cell in cells):
        raise InputError(f"No cell of the sweep is a valid spec. {cells[0].fault}")
    return cells


def label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _axis(variation: str) -> tuple[str, list[Any]]:
    key, _, text = (part.strip() for part in variation.partition("="))
    # A bare word, such as a method or a set of sensors, needs no quotes.
    words = text.split(",") if not re.search(r"""["'\[{]""", text) else []
    listed = ",".join(word if _is_value(word) else json.dumps(word.strip()) for word in words if word.strip()) or text
    if not key or not text or not _is_value(f"[{listed}]"):
        raise InputError(f"--vary {variation}: expected a key and its values. Write it as design.budget=100,400.")
    return key, tomllib.loads(f"values = [{listed}]")["values"]


def _is_value(text: str) -> bool:
    try:
        return len(tomllib.loads(f"value = {text}")) == 1
    except (ValueError, RecursionError):
        return False


def _cell(base: Mapping[str, Any], source: Path, settings: Mapping[str, Any]) -> Cell:
    document = copy.deepcopy(dict(base))
    # Sensors go last, so that other keys may name any of them.
    for key, value in sorted(settings.items(), key=lambda setting: setting[0] == "sensors"):
        if key == "sensors":
            document["sensors"] = _subset(document["sensors"], value)
        elif key not in _FACTORS:
            _set(document, key, value)
    try:
        spec = spec_from(document, source)
        for key in (key for key in _FACTORS if key in settings):
            if not is_number(settings[key]) or not 0 <= settings[key] < math.inf or spec.from_logs:
                raise InputError(f"--vary {key}: give factors of 0 or more, on a spec that has a model.")
            spec = _FACTORS[key](spec, settings[key])
    except InputError as error:
        return Cell(settings, None, str(error))
    return Cell(settings, document_of(spec))


def _subset(sensors: Mapping[str, Any], value: Any) -> dict[str, Any]:
    kept = [str(name).strip() for name in (value if isinstance(value, list) else str(value).split("+"))]
    for name in kept:
        if name not in sensors:
            raise InputError(f"--vary sensors: {name!r} is not a sensor. {suggest(name, sensors)}")
    return {name: sensor for name, sensor in sensors.items() if name in kept}


def _set(document: dict[str, Any], key: str, value: Any) -> None:
    *path, last = key.split(".")
    tables = list(_tables(document, path, key))
    if "*" in path:
        tables = [table for table in tables if last in table or _RIVALS.get(last) in table]
        if not tables:
            raise InputError(f"--vary {key}: no entry has {last}. Add it to the spec, or name the entry in place of *.")
    for table in tables:
        table.pop(_RIVALS.get(last, last), None)
        table[last] = copy.deepcopy(value)


def _tables(table: dict[str, Any], path: Sequence[str], key: str) -> Iterator[dict[str, Any]]:
    if not path:
        yield table
        return
    if path[0] in ("design", "window"):
        table.setdefault(path[0], {})
    if path[0] != "*" and not isinstance(table.get(path[0]), dict):
        known = [name for name, entry in table.items() if isinstance(entry, dict)]
        raise InputError(f"--vary {key}: the spec has no table {path[0]!r}. {suggest(path[0], known)}")
    for entry in table.values() if path[0] == "*" else [table[path[0]]]:
        if isinstance(entry, dict):
            yield from _tables(entry, path[1:], key)
