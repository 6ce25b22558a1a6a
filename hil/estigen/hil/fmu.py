"""The generated C as a co-simulation FMU, with its sources and a binary for this computer."""

import io
import re
import stat
import tempfile
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from estigen.codegen.c.files import structure
from estigen.codegen.c.layout import Layout
from estigen.codegen.names import one_line
from estigen.codegen.operations import Array
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import WARMING_UP, Port, Program
from estigen.hil.board_files import fingerprint
from estigen.hil.compiler import compile_c
from estigen.hil.errors import RunnerError
from estigen.hil.extras import optional
from estigen.hil.host import c_sources
from estigen.templates import render

FMI_VERSIONS = (2, 3)


@dataclass(frozen=True)
class _Variable:
    """Its value reference is its place among the inputs, then the outputs, then the status."""

    name: str
    causality: str
    type: str
    start: float
    unit: str = ""
    description: str = ""


def fmu_file(
    program: Program, files: Mapping[str, bytes], sample_time: float, version: int, step_port: str | None = None
) -> bytes:
    """The FMU of the C among the files, for FMI 2 or 3. It fills in a `step_port` from the importer's clock."""
    fmpy, name = optional("fmpy", "fmu"), program.name
    headers = Path(fmpy.__file__).with_name("c-code")
    variables, step_place = _variables(program), None
    if step_port:
        step_place = [variable.name for variable in variables].index(f"{program.inputs_name}.{step_port}")
        variables[step_place] = replace(variables[step_place], causality="local", start=sample_time)
    values = {
        **structure(Layout(optimise(program))),
        "version": version,
        "sample_time": sample_time,
        "step_place": step_place,
        "token": f"{{{uuid.uuid5(uuid.NAMESPACE_OID, f'{fingerprint(program, files).hex()} {version}')}}}",
        "description": one_line(" ".join(program.notes[:1])),
        "variables": variables,
        "units": sorted({variable.unit for variable in variables} - {""}),
    }
    wrapper = render("fmu/wrapper.c.j2", **values)
    prototypes = (headers / f"fmi{version}FunctionTypes.h").read_text(encoding="utf-8")
    wrapper += render("fmu/refusals.c.j2", version=version, functions=_undefined(prototypes, wrapper))
    sources = {**c_sources(program, files), f"{name}_fmi{version}.c": wrapper.encode()}
    values["sources"] = [source for source in sources if source.endswith(".c")]
    library = name + fmpy.sharedLibraryExtension
    flags = [
        "-O2",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        f"-DFMI{version}_OVERRIDE_FUNCTION_PREFIX",
        f"-I{headers}",
    ]
    with tempfile.TemporaryDirectory(prefix="estigen-") as folder:
        binary = compile_c(Path(folder), sources, library, flags).read_bytes()
    contents = {
        "modelDescription.xml": render(f"fmu/description{version}.xml.j2", **values).encode(),
        f"binaries/{fmpy.platform if version == 2 else fmpy.platform_tuple}/{library}": binary,
        **{f"sources/{source}": content for source, content in sources.items()},
    }
    if version == 3:
        contents["sources/buildDescription.xml"] = render("fmu/build.xml.j2", **values).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in contents.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (stat.S_IFREG | (0o755 if path.startswith("binaries/") else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def simulate_fmu(fmu: bytes, inputs: Array, times: Array | None = None) -> Array:
    """Validate the FMU with FMPy, and step it once for each row. Returns the outputs and then the status.

    `times` has the start of each step and the end of the last. By default the steps are the FMU's own.
    """
    fmpy = optional("fmpy", "fmu")
    with tempfile.TemporaryDirectory(prefix="estigen-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.fmu")
        path.write_bytes(fmu)
        if problems := optional("fmpy.validation", "fmu").validate_fmu(str(path)):
            raise RunnerError(f"FMPy finds the FMU invalid: {problems[0]}")
        description = fmpy.read_model_description(str(path))
        model = fmpy.instantiate_fmu(fmpy.extract(str(path), Path(folder, "model")), description)
        step, rows = float(description.defaultExperiment.stepSize), []
        clock = (np.arange(len(inputs) + 1) * step if times is None else times).tolist()
        given, wanted = (
            [variable for variable in description.modelVariables if variable.causality == causality]
            for causality in ("input", "output")
        )
        try:
            model.enterInitializationMode()
            model.exitInitializationMode()
            for sample, row in enumerate(inputs.tolist()):
                for variable, value in zip(given, row, strict=True):
                    setter = getattr(model, f"set{variable.type}")
                    setter([variable.valueReference], [bool(value) if variable.type == "Boolean" else value])
                model.doStep(clock[sample], clock[sample + 1] - clock[sample])
                rows.append([getattr(model, f"get{entry.type}")([entry.valueReference])[0] for entry in wanted])
        finally:
            model.freeInstance()
    return np.array(rows)


def _variables(program: Program) -> list[_Variable]:
    def of(port: Port, group: str, causality: str) -> list[_Variable]:
        start = 1.0 if port.flag else float(np.clip(0.0, *port.range or (0.0, 0.0)))
        details = (causality, "flag" if port.flag else "real", start, one_line(port.unit), one_line(port.description))
        places = [f"[{index + 1}]" for index in range(port.size)] if port.size else [""]
        return [_Variable(f"{group}.{port.name}{place}", *details) for place in places]

    bits = ", ".join(f"{bit.mask}: {bit.name}" for bit in program.status)
    return [
        *(variable for port in program.inputs for variable in of(port, program.inputs_name, "input")),
        *(variable for port in program.outputs for variable in of(port, program.outputs_name, "output")),
        _Variable("status", "output", "status", WARMING_UP, description=f"0 if valid, or a sum of {bits}"),
    ]


def _undefined(prototypes: str, wrapper: str) -> list[tuple[str, str, str]]:
    """The result, name and parameters of each function of the standard that the wrapper lacks.

    An importer may look up every one, and then fails to load an FMU that leaves one out.
    """
    declared = re.findall(r"typedef\s+(fmi\dStatus|fmi3Instance)\s+(fmi\w+)TYPE\s*\(([^;]*)\);", prototypes)
    return [
        (result, function, " ".join(parameters.split()))
        for result, function, parameters in declared
        if f" {function}(" not in wrapper
    ]
