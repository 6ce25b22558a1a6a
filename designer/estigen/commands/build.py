"""`estigen build`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from estigen.commands.terminal import say, say_table

SpecArgument = Annotated[Path, typer.Argument(help="The spec, a TOML file.")]
FolderOption = Annotated[Path, typer.Option("--output", "-o", help="The folder to write into.")]


def build_command(
    spec: SpecArgument,
    output: FolderOption,
    junit: Annotated[Path | None, typer.Option(help="Also write the checks and requirements as JUnit XML.")] = None,
) -> None:
    """Design an estimator, generate its C and ONNX, and verify both."""
    from estigen.building.pipeline import build_into, raise_if_failed

    built = build_into(spec, output, junit)
    _say_results(built.metrics)
    raise_if_failed(built)
    say(built.metrics["verification"]["summary"])
    say(f"Wrote {', '.join(built.files)} and report.html in {output}.")


def _say_results(metrics: dict[str, Any]) -> None:
    from estigen.report.page import shown

    for warning in metrics["warnings"]:
        say(f"Warning: {warning}")
    say(metrics["choice"])
    for method, why in metrics["left_out"].items():
        say(f"{method} was left out because {why}.")
    say(f"\nErrors on {metrics['scored_on']}:")
    rows = [
        [
            name,
            *(shown(target[key]) for key in ("rms", "limit", "bound", "max")),
            shown(target["relative"]["p80"]),
            target["unit"],
        ]
        for name, target in metrics["targets"].items()
    ]
    say_table([["target", "RMS", "limit", "95 % bound", "worst", "relative p80", "unit"], *rows])
    if any(target["limit"] is not None for target in metrics["targets"].values()):
        say("The limit is about the least RMS error that these sensors allow, at any budget.")
    valid = min(target["valid_share"] for target in metrics["targets"].values())
    say(f"The bound is for samples whose status is valid: {100 * valid:.0f} % of these. The other figures are of all.")
    for name, target in metrics["targets"].items():
        if measured := target["measured"]:
            held = f"its bound holds on {100 * measured['coverage']:.0f} % of the valid samples"
            held = held if measured["coverage"] >= 0 else "no sample is valid"
            say(f"On the test logs, {name} has an RMS error of {shown(measured['rms'])}, and {held}.")
    say("")
    for entry in metrics["requirements"]:
        say(f"{'Met' if entry['passed'] else 'MISSED'}: {entry['demand']} ({entry['finding']})")
