"""The plant itself as C and ONNX, for a user's own simulation rig."""

import logging
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from threadpoolctl import threadpool_limits

from estigen.building.design import load
from estigen.building.export.plant.checks import verified
from estigen.building.export.plant.lowering import model_program
from estigen.building.export.plant.nominal import nominal_runs
from estigen.building.export.plant.stepping import FixedStep, cheapest_step
from estigen.building.verification import Verdict, footprint
from estigen.codegen.emit import emit
from estigen.codegen.errors import CodegenError
from estigen.codegen.program import Program
from estigen.destinations import DESIGN_FILE, check_apart_from_design, check_folder, design_name, export_files
from estigen.errors import InputError, NoResultError
from estigen.model.model import check_no_clock, model_of
from estigen.output import changing, check_still, checksum
from estigen.spec.faults import SpecError, naming_file
from estigen.spec.reader import read_spec_and_inputs
from estigen.spec.schema import Spec
from estigen.stored import json_bytes

__all__ = ["ExportedModel", "export_model", "exported", "model_files"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportedModel:
    """`departure` is how far the C strays from the simulator, as `stepping.departure` measures it."""

    program: Program
    fixed_step: FixedStep
    files: dict[str, bytes]
    verdict: Verdict
    departure: float


def export_model(path: str | PathLike[str]) -> list[Path]:
    """Write `NAME_model.c`, `.h`, `.onnx` and `.json` into a build or discovery folder, or beside a spec file."""
    source = _source(Path(path))
    seen = checksum(source)
    spec, inputs = (load(source).spec, []) if source.name == DESIGN_FILE else read_spec_and_inputs(source)
    names = export_files(spec.name)["model"]
    check_folder(source.parent, names, inputs)
    if source.name != DESIGN_FILE and (built := design_name(source.parent)) == f"{spec.name}_model":
        check_apart_from_design(source.parent / f"{built}.c", source.parent, built)
    files = model_files(spec, source)
    with changing(source.parent, "export") as change:
        check_still(source, seen)
        change.write(files)
    return [source.parent / name for name in files]


def model_files(spec: Spec, source: Path) -> dict[str, bytes]:
    """The verified model, and its record. Messages name `source`."""
    try:
        with threadpool_limits(1), naming_file(source):
            model = exported(spec)
    except CodegenError as error:
        raise InputError(f"{source}: {error}") from error
    if not model.verdict.passed:
        raise NoResultError(f"{source}: the model was not written. {model.verdict.summary}")
    record = {
        "step": str(model.fixed_step),
        "operations": footprint(model.program).operations,
        "departure": model.departure,
        "verification": model.verdict.to_json(),
    }
    return model.files | {f"{model.program.name}.json": json_bytes(record)}


def exported(spec: Spec) -> ExportedModel:
    """Everything but writing."""
    if spec.from_logs:
        raise SpecError("logs", "this spec has recorded logs and no model to export. Discover one from the logs first")
    if not spec.states and not spec.fields:
        raise SpecError("states", "without a state or a field there is no model to export. Add one")
    check_no_clock(model_of(spec))
    runs = nominal_runs(spec)
    _log.info("Choosing the model's time step")
    fixed_step = cheapest_step(runs)
    program = model_program(runs, fixed_step)
    files = emit(program)
    return ExportedModel(program, fixed_step, files, *verified(runs, fixed_step, program, files))


def _source(path: Path) -> Path:
    if not path.is_dir():
        return path
    if source := next(filter(Path.is_file, (path / DESIGN_FILE, path / "plant.toml")), None):
        return source
    raise InputError(
        f"{path}: it has no {DESIGN_FILE} or plant.toml. Give a build or discovery folder, or a spec file."
    )
