"""What `estigen export` adds to a design's folder. Nothing is written unless all of it has been checked."""

import logging
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from estigen.codegen.a2l import a2l_file
from estigen.codegen.c_files import c_files
from estigen.codegen.optimiser import optimise
from estigen.design import Design
from estigen.errors import InputError, NoResultError
from estigen.hil.board_files import QEMU_BOARD, firmware_sources, qemu_image, qemu_port
from estigen.hil.errors import RunnerError, SetupError
from estigen.hil.fmu import FMI_VERSIONS, fmu_file, simulate_fmu
from estigen.hil.host import HostRunner
from estigen.output import write_files
from estigen.verification import read_stimulus, verify

_log = logging.getLogger(__name__)


def export(design: Design, *, fmu: bool = False, a2l: bool = False, firmware: bool = False) -> list[Path]:
    """Write the chosen exports into the design's folder, and return their paths."""
    contents: dict[str, bytes] = {}
    try:
        if a2l:
            contents |= _inside("calibration", _calibration(design))
        if fmu or firmware:
            _require_passing(design, design.files())
        if fmu:
            contents |= _fmus(design)
        if firmware:
            contents |= _inside("firmware", _firmware(design))
    except SetupError as error:
        raise InputError(str(error)) from error
    except RunnerError as error:
        raise NoResultError(f"{design.folder}: nothing was exported. {error}") from error
    write_files(design.folder, contents)
    return [design.folder / name for name in contents]


def _inside(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": content for name, content in files.items()}


def _require_passing(design: Design, files: Mapping[str, bytes]) -> None:
    runners = {HostRunner.label: partial(HostRunner, design.program, files)}
    verdict = verify(design.program, files, design.estimator.run, read_stimulus(design.folder), runners)
    if not verdict.passed:
        raise RunnerError(verdict.summary)


def _calibration(design: Design) -> dict[str, bytes]:
    if design.program.fixed:
        raise InputError(
            f"{design.folder}: a fixed-point build cannot be calibrated, since its scales and its freedom from "
            'overflow follow from its coefficients. Build with arithmetic = "float32" for --a2l.'
        )
    optimised = optimise(design.program)
    files = c_files(optimised, calibratable=True)
    _require_passing(design, files)
    return {**files, f"{design.spec.name}.a2l": a2l_file(optimised)}


def _fmus(design: Design) -> dict[str, bytes]:
    program, files, stimulus = design.program, design.files(), read_stimulus(design.folder)
    inputs = stimulus.sensors[stimulus.rows(0)]
    with HostRunner(program, files) as runner:
        host = runner.run(inputs)
    fmus = {}
    for version in FMI_VERSIONS:
        _log.info("Building and checking the FMI %d FMU", version)
        fmu = fmus[f"{program.name}_fmi{version}.fmu"] = fmu_file(program, files, design.spec.sample_time, version)
        if not np.array_equal(simulate_fmu(fmu, inputs), np.column_stack([host.outputs, host.status])):
            raise RunnerError(f"The FMI {version} FMU does not give the numbers of the C.")
    return fmus


def _firmware(design: Design) -> dict[str, bytes]:
    program, files = design.program, design.files()
    contents = {**firmware_sources(program, files), **qemu_port()}
    # A real board has a compiler of its own, and must not need this one.
    if find_spec("ziglang"):
        contents[f"{QEMU_BOARD}/{program.name}.elf"] = qemu_image(program, files)
    return contents
