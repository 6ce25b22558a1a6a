"""A whole sweep. Each finished cell is on disk at once, so an interrupted sweep resumes."""

import csv
import glob
import hashlib
import io
import json
import logging
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from estigen.destinations import check_folder_without_design, check_no_design, check_writable
from estigen.formats.write import as_text
from estigen.output import changing, write_files
from estigen.spec.linked_files import linked_paths
from estigen.spec.reader import read_spec_and_inputs
from estigen.spec.schema import Spec
from estigen.studies.sweep.grid import Cell, cells_of, label
from estigen.studies.sweep.report import sweep_report
from estigen.studies.sweep.workers import build_cells

Row = dict[str, Any]

_FILES = ("sweep.csv", "report.html")

_log = logging.getLogger(__name__)


def sweep(
    source: Path, variations: Sequence[str], folder: Path, workers: int, scheduler: str | None = None
) -> list[Row]:
    """Build every cell into `folder/cells`, write `sweep.csv` and `report.html`, and return the table's rows."""
    cells = cells_of(source, variations)
    inputs = {path for cell in cells if cell.document for path in _logs_of(cell.document, source.parent)}
    check_folder_without_design(folder, _FILES, [*read_spec_and_inputs(source)[1], *inputs])
    homes = [f"cells/{_fingerprint(cell.document, source.parent)}" if cell.document else "" for cell in cells]
    documents = {home: cell.document for home, cell in zip(homes, cells, strict=True) if cell.document}
    to_do = {home: document for home, document in documents.items() if _metrics(folder / home) is None}
    faults = {}
    if to_do:
        check_writable(folder / "cells")
        _log.info("Building %d of %d cells", len(to_do), len(documents))
        for done, (home, result) in enumerate(build_cells(to_do, source.resolve(), workers, scheduler), 1):
            faults[home] = result.fault
            if result.files:
                write_files(folder / home, result.files)
            _log.info("Built %d of %d cells", done, len(to_do))
    rows = [
        _row(cell, folder, home, cell.fault or faults.get(home, "")) for cell, home in zip(cells, homes, strict=True)
    ]
    columns = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
    rows = [{column: row.get(column) for column in columns} for row in rows]
    report = sweep_report(source.name, list(cells[0].settings), rows)
    with changing(folder, "sweep") as change:
        check_no_design(folder / "report.html")
        change.write(dict(zip(_FILES, (_csv(rows), report), strict=True)))
    return rows


def _logs_of(document: Mapping[str, Any], folder: Path) -> list[Path]:
    return linked_paths(Spec.model_validate(document), folder)


def _fingerprint(document: Mapping[str, Any], folder: Path) -> str:
    """Changes with anything that the cell's result depends on: its spec, its logs and the tool."""
    logs = Spec.model_validate(document).logs
    names = sorted(
        name
        for entry in ((*logs.train, *logs.test) if logs else ())
        for name in {entry.file, *glob.glob(entry.file, root_dir=folder, recursive=True)}
    )
    stamps = [
        (name, path.stat().st_size, path.stat().st_mtime_ns) for name in names if (path := folder / name).is_file()
    ]
    return hashlib.sha256(json.dumps([document, stamps, version("estigen")]).encode()).hexdigest()[:12]


def _metrics(home: Path) -> Any:
    try:
        return json.loads((home / "metrics.json").read_bytes())
    except (OSError, ValueError):
        return None


def _row(cell: Cell, folder: Path, home: str, fault: str) -> Row:
    metrics = None if fault else _metrics(folder / home)
    if metrics is None:
        return {**cell.settings, "result": "failed", "message": fault}
    missed = [
        f"Missed {entry['demand']} ({entry['finding']})." for entry in metrics["requirements"] if not entry["passed"]
    ]
    row = {**cell.settings, "result": "missed" if missed else "ok", "method": metrics["method"]}
    row["operations"] = metrics["operations"]
    for name, target in metrics["targets"].items():
        row |= {f"{name}.{key}": target[key] for key in ("rms", "bound", "max")}
        row |= {f"{name}.relative_{key}": value for key, value in target["relative"].items()}
        row[f"{name}.limit"] = target.get("limit")
        if target["measured"]:
            row |= {f"{name}.measured_{key}": target["measured"][key] for key in ("rms", "max", "coverage")}
    return {**row, "folder": home, "message": " ".join([*missed, *metrics["warnings"]])}


def _csv(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_text, rows[0]))
    for row in rows:
        writer.writerow(
            value if isinstance(value, int | float | None) else as_text(label(value)) for value in row.values()
        )
    return text.getvalue().encode()
