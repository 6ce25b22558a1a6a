"""`estigen place`."""

from typing import Annotated

import typer

from estigen.commands.build import SpecArgument
from estigen.commands.terminal import say, say_table


def place_command(
    spec: SpecArgument,
    count: Annotated[int, typer.Option(help="The number of point sensors.")],
    field: Annotated[str | None, typer.Option(help="The field to read. Default: that of the spec's sensors.")] = None,
    noise: Annotated[float | None, typer.Option(help="Their noise_std. Default: that of the spec's sensors.")] = None,
    edges: Annotated[bool, typer.Option("--edges", help="Only on the boundary, as surface sensors are.")] = False,
) -> None:
    """Propose where to put point sensors in a field."""
    from estigen.spec.faults import naming_file
    from estigen.spec.reader import read_spec
    from estigen.studies.placement import place

    plant = read_spec(spec)
    with naming_file(spec):
        placement = place(plant, count, field, noise, edges)
    say(f"Under [sensors], in place of {', '.join(placement.replaces)}:" if placement.replaces else "Under [sensors]:")
    stem = placement.field if placement.field.isascii() else "point"
    for number, reading in enumerate(placement.readings, 1):
        say(f'  {stem}_{number} = {{ measures = "{reading}", noise_std = {placement.noise_std:.3g} }}')
    say("\nRMS error of a simple linear estimator:")
    rows = [
        [name, f"{placement.present_errors[name]:.3g}", f"{placement.errors[name]:.3g}", target.unit]
        for name, target in plant.targets.items()
    ]
    say_table([["target", "present sensors", "proposed", "unit"], *rows])
