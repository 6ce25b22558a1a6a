"""A finished design, and `design.json`, from which every generated file can be made again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from estigen.arrays import Floats
from estigen.building.evidence import Evidence
from estigen.building.version1 import migrated
from estigen.codegen.emit import emit
from estigen.codegen.fixed_point.conversion import to_fixed
from estigen.codegen.program import Macro, Program
from estigen.codegen.storage import dumped, loaded
from estigen.destinations import DESIGN_FILE, code_files
from estigen.errors import InputError
from estigen.families.registry import core_from
from estigen.search.core import Stored
from estigen.search.estimator import Estimator
from estigen.search.guards import Envelope
from estigen.spec.elements import flag_name
from estigen.spec.reader import document_of, spec_from
from estigen.spec.schema import Spec
from estigen.stored import bad_content, json_bytes, read_versioned

FORMAT_VERSION = 2


class _DesignFile(Stored):
    format_version: int
    tool_version: str
    seed: int
    spec: dict[str, Any]
    envelope: Envelope
    error_bounds: dict[str, float]
    ranges: dict[str, list[float]]
    core: dict[str, Any]
    evidence: dict[str, Evidence] = Field(default_factory=dict)
    program: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Design:
    """An estimator as it was built into `folder`.

    `error_bounds` has, for each target, the size that its error stays under on 95 % of the samples whose status is
    valid, and `evidence` what that was measured on. `ranges` scale a fixed-point build.
    """

    estimator: Estimator
    folder: Path
    error_bounds: Mapping[str, float] = field(default_factory=dict)
    ranges: Mapping[str, list[float]] = field(default_factory=dict)
    evidence: Mapping[str, Evidence] = field(default_factory=dict)

    @property
    def spec(self) -> Spec:
        return self.estimator.spec

    def predict(self, sensors: ArrayLike) -> Floats:
        """The float64 reference for one recording from a reset: (samples, sensors) to (samples, targets).

        The columns are in the spec's order, and those of a DataFrame are found by name. A sensor that has a value only
        at times is NaN where it has none, unless the validity flags follow the values.
        """
        inputs = _input_rows(self.spec, sensors)
        return self.estimator.run(inputs, np.array([0, len(inputs)])).estimates

    @cached_property
    def program(self) -> Program:
        """What the C and the ONNX model compute."""
        description, spec = self.estimator.core.describe(), self.spec
        claims = {name: self.evidence.get(name, Evidence()).claim(spec.from_logs) for name in self.error_bounds}
        bounds = [
            f"The error of {name} was within {bound:.3g} {spec.targets[name].unit}".rstrip() + f" {claims[name]}."
            for name, bound in self.error_bounds.items()
        ]
        about = [spec.description] if spec.description else []
        channels = spec.logs.channels if spec.logs else {}
        if averaged := ", ".join(name for name, channel in channels.items() if channel.average):
            about.append(f"In the logs, {averaged} was averaged over each step. Average what a sensor reads likewise.")
        pace = f"every {spec.sample_time:g} s"
        if spec.step_range:
            pace = "every {:g} to {:g} s, with dt the seconds since the last call".format(*spec.step_range)
        program = replace(
            self.estimator.program,
            notes=(
                *about,
                f"The estimator is {description.summary}. Step it {pace}.",
                *bounds,
                "",
                *description.equations,
            ),
            macros=(
                Macro(
                    "SAMPLE_TIME",
                    spec.sample_time,
                    "The mean of dt, and its value in the first call" if spec.step_range else "Seconds between steps",
                ),
                *(
                    Macro(f"TARGET_{name}_ERROR_BOUND", bound, f"Held {claims[name].split(';')[0]}")
                    for name, bound in self.error_bounds.items()
                ),
            ),
            metadata={
                "method": self.estimator.core.method,
                "sample_time": repr(spec.sample_time),
                "error_bounds": json.dumps(dict(self.error_bounds)),
            },
        )
        return to_fixed(program, self.ranges) if spec.design.arithmetic == "fixed" else program

    def generated(self) -> dict[str, bytes]:
        """The C and ONNX files, made afresh."""
        return emit(self.program)

    def files(self) -> dict[str, bytes]:
        """The C and ONNX files that are in the folder now or, if it has none of them, those made afresh."""
        return self.stored_files() or self.generated()

    def stored_files(self) -> dict[str, bytes]:
        paths = (self.folder / name for name in code_files(self.spec.name))
        return {path.name: path.read_bytes() for path in paths if path.is_file()}

    def to_json(self) -> bytes:
        stored = _DesignFile(
            format_version=FORMAT_VERSION,
            tool_version=version("estigen"),
            seed=self.spec.seed,
            spec=document_of(self.spec),
            envelope=self.estimator.envelope,
            error_bounds=dict(self.error_bounds),
            ranges=dict(self.ranges),
            core=self.estimator.core.model_dump(mode="json"),
            evidence=dict(self.evidence),
            program=dumped(self.estimator.program),
        )
        return json_bytes(stored.model_dump(mode="json"))


def load(folder: str | PathLike[str]) -> Design:
    """The design that was built into a folder. Reading it executes nothing."""
    path = Path(folder) if Path(folder).is_file() else Path(folder) / DESIGN_FILE
    remedy = "Give the output folder of `estigen build`, or build again."
    content = read_versioned(path, FORMAT_VERSION, {1: partial(migrated, path=path)}, remedy)
    try:
        stored = _DesignFile.model_validate(content)
        spec = spec_from(stored.spec, path)
        estimator = Estimator(core_from(stored.core, spec), stored.envelope, _program_from(stored.program, spec))
        design = Design(estimator, path.parent, stored.error_bounds, stored.ranges, stored.evidence)
        # A file whose parts do not fit together fails here, and not when it is used.
        _ = design.program
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise bad_content(path, error, remedy) from error
    return design


def _program_from(content: Mapping[str, Any], spec: Spec) -> Program:
    program = loaded(content)
    ports = [port.name for port in (*program.inputs, *program.outputs)]
    if (program.name, ports) != (spec.name, [*spec.input_ports, *spec.targets]):
        raise ValueError("the program has another name or other ports than the spec")
    return program


def _input_rows(spec: Spec, sensors: Any) -> Floats:
    names, values = spec.input_columns, spec.value_columns
    try:
        columns = _named_columns(sensors, names)
    except (TypeError, ValueError) as error:
        raise InputError(f"The sensors are not a table of numbers ({error}). Give {', '.join(names)}.") from error
    if missing := [name for name in values if name not in columns]:
        raise InputError(f"The sensors have no column {missing[0]!r}. Give the columns {', '.join(names)}.")
    fresh = {flag_name(name): ~np.isnan(columns[name]) for name in spec.flagged}
    return np.column_stack([(fresh | columns)[name] for name in names])


def _named_columns(sensors: Any, names: list[str]) -> dict[str, Floats]:
    if hasattr(sensors, "columns") and any(isinstance(label, str) for label in sensors.columns):
        return {name: np.asarray(sensors[name].astype(float)) for name in names if name in sensors.columns}
    rows = np.asarray(sensors, dtype=np.float64)
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or rows.shape[1] > len(names):
        raise ValueError(f"the shape is {rows.shape}, not (samples, sensors)")
    return dict(zip(names, rows.T, strict=False))
