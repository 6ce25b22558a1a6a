"""`estigen discover`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from estigen.commands.log_options import DecimalOption, HeaderRowOption, SeparatorOption, dialect_of
from estigen.commands.terminal import say, say_table
from estigen.errors import InputError

if TYPE_CHECKING:
    from estigen.identify.discovery import Discovery


def discover_command(
    data: Annotated[list[Path], typer.Argument(help="One file per experiment: CSV, .npz, .mat or any other log.")],
    fields: Annotated[str, typer.Option(help="The measured variables, as u,v. Write u=NAME to rename a channel.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")],
    inputs: Annotated[str, typer.Option(help="Measured inputs, which get no equation.")] = "",
    axes: Annotated[str, typer.Option(help="The axes of a field, as x,t. By default, the file's time alone.")] = "",
    order: Annotated[str, typer.Option(help="The order of the time derivative on the left, or one per field.")] = "1",
    terms: Annotated[list[str] | None, typer.Option(help='Further candidates, as "sin(u),cos(t)".')] = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    header_row: HeaderRowOption = None,
) -> None:
    """Find the differential equations that recorded data obey."""
    from estigen.destinations import check_folder_without_design
    from estigen.identify.discovery import discover
    from estigen.identify.discovery.files import named, named_axes, read_tables, split_list
    from estigen.identify.discovery.outputs import DISCOVERY_FILES, write_discovery

    check_folder_without_design(output, DISCOVERY_FILES, data)
    measured, driving = named(fields, "--fields"), named(inputs, "--inputs")
    if not measured or measured.keys() & driving.keys():
        raise InputError("--fields needs at least one name, and none that is also under --inputs.")
    orders = _orders(order, list(measured))
    grid = named_axes(axes, [*measured, *driving])
    dialect = dialect_of(separator, decimal, header_row)
    tables = [table for path in data for table in read_tables(path, measured | driving, grid, dialect)]
    try:
        found = discover(
            [{name: table.signals[name] for name in measured} for table in tables],
            [table.axes for table in tables],
            orders,
            [{name: table.signals[name] for name in driving} for table in tables],
            [term.strip() for text in terms or () for term in split_list(text) if term.strip()],
        )
    except InputError as error:
        raise InputError(f"{', '.join(map(str, data))}: {error}") from None
    without_spec = write_discovery(found, output, data[0].stem, tables[0].units)
    _show(found)
    if without_spec:
        stale = " The one in that folder is from an earlier run." if (output / "plant.toml").exists() else ""
        say(f"Wrote equations.json and report.html to {output}. No plant.toml: {without_spec}.{stale}")
    else:
        say(f"Wrote equations.json, plant.toml and report.html to {output}.")


def _orders(text: str, names: list[str]) -> dict[str, int]:
    parts = [part.strip() for part in text.split(",")]
    if len(parts) not in (1, len(names)) or not set(parts) <= {"1", "2", "3"}:
        raise InputError(f"--order {text}: give 1, 2 or 3, or one of them for each of the {len(names)} fields.")
    return dict(zip(names, map(int, parts * len(names)), strict=False))


def _show(found: "Discovery") -> None:
    say(f"{found}\n")
    rows = [(each.left, each.term, f"{each.value: .6g}", f"{each.standard_error:.2g}") for each in found.coefficients]
    say_table([("equation", "term", "coefficient", "standard error"), *rows])
    say("\nNoise: " + ", ".join(f"{name} {noise:.3g}" for name, noise in found.noise.items()) + ".")
    if found.simulation:
        say(str(found.simulation))
    for warning in found.warnings:
        say(f"Warning: {warning}")
    for rival in found.rivals:
        say(f"Rival: {rival}")
