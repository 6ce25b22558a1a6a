"""`estigen simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from estigen.commands.build import SpecArgument
from estigen.commands.terminal import say

_BLOWUPS_SHOWN = 20


def simulate_command(
    spec: SpecArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    count: Annotated[int | None, typer.Option(min=1, help="The number of scenarios, in place of the spec's.")] = None,
) -> None:
    """Write the spec's scenarios, with their sensors and true targets, as CSV."""
    import numpy as np

    from estigen.data.scenarios.simulator import simulate
    from estigen.data.steps import elapsed
    from estigen.destinations import check_file
    from estigen.formats.write import unused_name, write_csv
    from estigen.spec.faults import naming_file
    from estigen.spec.reader import read_spec_and_inputs

    plant, inputs = read_spec_and_inputs(spec)
    check_file(output, inputs)
    with naming_file(spec):
        simulation = simulate(plant, count)
    runs = simulation.recordings
    sensors = dict(zip(plant.input_columns, runs.sensors.T, strict=True))
    # Sensors keep their names before all else, so that the file can be replayed.
    columns = {
        unused_name("scenario", sensors, "_"): np.array(runs.names, dtype=np.int64)[runs.run_of_row],
        unused_name("time", sensors, "_"): np.round(elapsed(plant, runs), 12),
        **sensors,
    }
    for name, column in zip(plant.target_columns, runs.targets.T, strict=True):
        columns[unused_name(name, columns, "_true")] = column
    write_csv(output, columns)
    say(f"Wrote {len(runs)} of {simulation.count} scenarios, {len(runs.sensors):,} rows, to {output}.")
    if simulation.stopped:
        say(f"{simulation.stopped} ended early at stop_when.")
    if simulation.blowups:
        say(f"{len(simulation.blowups)} blew up and are left out:")
        for blowup in simulation.blowups[:_BLOWUPS_SHOWN]:
            say(f"  {blowup}")
