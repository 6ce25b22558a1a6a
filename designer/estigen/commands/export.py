"""`estigen export`."""

from typing import Annotated

import typer

from estigen.commands.terminal import say
from estigen.commands.verify import DesignArgument
from estigen.errors import InputError


def export_command(
    folder: DesignArgument,
    fmu: Annotated[bool, typer.Option("--fmu", help="FMI 2 and FMI 3 co-simulation FMUs.")] = False,
    a2l: Annotated[bool, typer.Option("--a2l", help="C with a calibration table, and its A2L file.")] = False,
    firmware: Annotated[bool, typer.Option("--firmware", help="A board's side of `estigen verify --port`.")] = False,
    model: Annotated[bool, typer.Option("--model", help="The plant model itself, as C and ONNX.")] = False,
) -> None:
    """Add FMUs, calibration files, firmware or the plant model to a design's folder."""
    if not (fmu or a2l or firmware or model):
        raise InputError("Say what to export: --fmu, --a2l, --firmware or --model.")
    if fmu or a2l or firmware:
        from estigen.building.export.exports import export

        written = export(folder, fmu=fmu, a2l=a2l, firmware=firmware, model=model)
    else:
        from estigen.building.export.plant import export_model

        written = export_model(folder)
    for path in written:
        say(f"Wrote {path}")
