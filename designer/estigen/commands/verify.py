"""`estigen verify`."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from estigen.commands.terminal import say, say_table
from estigen.errors import InputError, NoResultError

if TYPE_CHECKING:
    from estigen.building.verification.targets import TargetResult

DesignArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of `estigen build`.")]

_FIGURES = {
    "instructions_typical": "instructions",
    "instructions_worst": "worst seen",
    "cycles_typical": "cycles",
    "cycles_worst": "worst seen",
    "stack_bytes": "stack (bytes)",
    "ram_bytes": "RAM (bytes)",
    "flash_bytes": "flash (bytes)",
}


class Platform(StrEnum):
    HOST = "host"
    CORTEX_M4F = "cortex-m4f"
    CORTEX_M0 = "cortex-m0"
    CORTEX_R5 = "cortex-r5"
    RV32 = "rv32"


def verify_command(
    folder: DesignArgument,
    target: Annotated[
        list[Platform] | None, typer.Option(help="Where to run the C. It may be given several times. [default: host]")
    ] = None,
    port: Annotated[str | None, typer.Option(help="The serial port of a board that holds this design.")] = None,
    baud: Annotated[int, typer.Option(min=1, help="The baud rate of that port.")] = 115200,
) -> None:
    """Check the files now in DIR against the Python reference: on this computer, an emulated core or a board."""
    from estigen.building.design import load
    from estigen.building.report.html import record_target
    from estigen.building.verification import Verdict, differences, stimulus_of, verify
    from estigen.building.verification.macros import wrong_macros
    from estigen.building.verification.targets import verify_on_board, verify_on_core
    from estigen.destinations import DESIGN_FILE
    from estigen.hil.errors import SetupError
    from estigen.output import checksum

    seen = checksum(folder / DESIGN_FILE)
    design = load(folder)
    subject = (
        design.program,
        design.files(),
        design.estimator.run,
        stimulus_of(design.folder, design.spec, design.estimator.envelope.sensors),
    )
    if not design.stored_files():
        say(f"{design.folder} holds no C or ONNX, so this checks the files that its design generates.")
    targets = list(dict.fromkeys(target or [Platform.HOST] * (port is None)))
    try:
        results = {} if port is None else {"board": verify_on_board(*subject, port, baud)}
        results |= {core.value: verify_on_core(*subject, core.value) for core in targets if core != Platform.HOST}
    except SetupError as error:
        raise InputError(str(error)) from error
    host = verify(*subject, described=design.estimator.reference) if Platform.HOST in targets else None
    checks = list(host.checks if host else wrong_macros(*subject[:2]))
    for name, result in results.items():
        try:
            record_target(design.folder, name, result.to_json(), seen)
        except InputError as error:
            say(f"warning: the result on {name} was not added to the report. {error}", error=True)
        checks += result.verdict.checks
    verdict = Verdict(tuple(checks))
    say_table([[check.runner, check.name, "passed" if check.passed else "FAILED", check.detail] for check in checks])
    _say_figures({name: result for name, result in results.items() if result.measured})
    edits = differences(design.generated(), subject[1])
    if not verdict.passed:
        raise NoResultError("\n".join([verdict.summary, *edits]))
    say("\n".join([f"\nAll {len(checks)} checks passed.", *edits]))
    if edits:
        say(
            "That is an edit, or the work of another version of estigen. Review it: the checks can miss a small change."
        )


def _say_figures(results: Mapping[str, "TargetResult"]) -> None:
    if not results:
        return
    keys = [key for key in _FIGURES if any(key in result.measured for result in results.values())]
    rows = [
        [name, "yes" if result.measured["bit_exact"] else "no", *(str(result.measured.get(key, "")) for key in keys)]
        for name, result in results.items()
    ]
    say("")
    say_table([["one step on", "host's bits", *map(_FIGURES.__getitem__, keys)], *rows])
