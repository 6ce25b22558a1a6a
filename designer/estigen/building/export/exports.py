"""What `estigen export` adds to a design's folder. Nothing is written unless all of it has been checked."""

import logging
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from estigen.building.design import Design, load
from estigen.building.export.plant import model_files
from estigen.building.verification import stimulus_of, verify
from estigen.codegen.c.a2l import a2l_file
from estigen.codegen.c.files import c_files
from estigen.codegen.passes.optimiser import optimise
from estigen.data.recordings import Recordings
from estigen.destinations import DESIGN_FILE, check_folder, export_files
from estigen.errors import InputError, NoResultError
from estigen.hil.board_files import QEMU_BOARD, firmware_sources, qemu_image, qemu_port
from estigen.hil.errors import RunnerError, SetupError
from estigen.hil.extras import optional
from estigen.hil.fmu import FMI_VERSIONS, fmu_file, simulate_fmu
from estigen.hil.host import HostRunner
from estigen.output import changing, check_still, checksum
from estigen.spec.keys import STEP_PORT

_log = logging.getLogger(__name__)


def export(
    path: Path, *, fmu: bool = False, a2l: bool = False, firmware: bool = False, model: bool = False
) -> list[Path]:
    """Write the chosen exports into the folder of the design at `path`, and return their paths."""
    source = path if path.is_file() else path / DESIGN_FILE
    seen = checksum(source)
    design = load(path)
    wanted = {"fmi2": fmu, "fmi3": fmu, "a2l": a2l, "firmware": firmware, "model": model}
    names = [name for kind, files in export_files(design.spec.name).items() if wanted[kind] for name in files]
    check_folder(design.folder, names)
    if a2l:
        _check_calibratable(design)
    try:
        if fmu:
            optional("fmpy", "fmu")
        contents = model_files(design.spec, source) if model else {}
        files = design.files()
        stimulus = stimulus_of(design.folder, design.spec, design.estimator.envelope.sensors)
        if a2l:
            contents |= _inside("calibration", _calibration(design, stimulus))
        if fmu or firmware:
            _require_passing(design, files, stimulus)
        if fmu:
            contents |= _fmus(design, files, stimulus)
        if firmware:
            contents |= _inside("firmware", _firmware(design, files))
    except SetupError as error:
        raise InputError(str(error)) from error
    except RunnerError as error:
        raise NoResultError(f"{design.folder}: nothing was exported. {error}") from error
    with changing(design.folder, "export") as change:
        check_still(source, seen)
        change.write(contents)
    return [design.folder / name for name in contents]


def _inside(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": content for name, content in files.items()}


def _require_passing(design: Design, files: Mapping[str, bytes], stimulus: Recordings) -> None:
    runners = {HostRunner.label: partial(HostRunner, design.program, files)}
    verdict = verify(design.program, files, design.estimator.run, stimulus, runners)
    if not verdict.passed:
        raise RunnerError(verdict.summary)


def _check_calibratable(design: Design) -> None:
    if design.program.fixed:
        raise InputError(
            f"{design.folder}: a fixed-point build cannot be calibrated, since its scales and its freedom from "
            'overflow follow from its coefficients. Build with arithmetic = "float32" for --a2l.'
        )


def _calibration(design: Design, stimulus: Recordings) -> dict[str, bytes]:
    optimised = optimise(design.program)
    files = c_files(optimised, calibratable=True)
    _require_passing(design, files, stimulus)
    return {**files, f"{design.spec.name}.a2l": a2l_file(optimised)}


def _fmus(design: Design, files: Mapping[str, bytes], stimulus: Recordings) -> dict[str, bytes]:
    program, inputs = design.program, stimulus.sensors[stimulus.rows(0)].copy()
    spec, times, step_port = design.spec, None, STEP_PORT if design.spec.step_range else None
    if step_port:
        # The FMU takes its steps from the clock, so the C is given those very differences.
        times = np.cumsum([0, *inputs[1:, len(spec.sensors)], spec.sample_time])
        inputs[:, len(spec.sensors)] = np.append(spec.sample_time, np.diff(times[:-1]))
    with HostRunner(program, files) as runner:
        host = runner.run(inputs)
    inputs = inputs[:, [name != step_port for name in spec.input_columns]]
    fmus = {}
    for version in FMI_VERSIONS:
        _log.info("Building and checking the FMI %d FMU", version)
        fmu = fmus[f"{program.name}_fmi{version}.fmu"] = fmu_file(program, files, spec.sample_time, version, step_port)
        if not np.array_equal(simulate_fmu(fmu, inputs, times), np.column_stack([host.outputs, host.status])):
            raise RunnerError(f"The FMI {version} FMU does not give the numbers of the C.")
    return fmus


def _firmware(design: Design, files: Mapping[str, bytes]) -> dict[str, bytes]:
    program = design.program
    contents = {**firmware_sources(program, files), **qemu_port()}
    # A real board has a compiler of its own, and must not need this one.
    if find_spec("ziglang"):
        contents[f"{QEMU_BOARD}/{program.name}.elf"] = qemu_image(program, files)
    return contents
