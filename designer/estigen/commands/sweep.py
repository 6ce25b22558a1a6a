"""`estigen sweep`."""

from typing import Annotated

import typer

from estigen.commands.build import FolderOption, SpecArgument
from estigen.commands.terminal import say, say_table
from estigen.errors import NoResultError

_VARY = (
    "KEY=VALUE,VALUE,... once for each axis. KEY is a spec key such as design.budget or sensors.*.noise_rel; "
    "dispersion or noise, with factors; or sensors, with subsets such as angle+drive."
)


def sweep_command(
    spec: SpecArgument,
    vary: Annotated[list[str], typer.Option(help=_VARY)],
    output: FolderOption,
    workers: Annotated[int | None, typer.Option(min=1, help="Local processes. Default: one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler to use instead.")] = None,
) -> None:
    """Design over a grid of spec keys. Run it again to resume."""
    from joblib import cpu_count

    from estigen.report.page import shown
    from estigen.studies.sweep.grid import label
    from estigen.studies.sweep.run import sweep

    rows = sweep(spec, vary, output, workers or cpu_count(), scheduler)
    keys = list(rows[0])[: len(vary)]
    words = [*keys, *(column for column in ("result", "method") if column in rows[0])]
    figures = [column for column in rows[0] if column == "operations" or column.endswith((".rms", ".relative_p80"))]
    lines = [
        [*("-" if row[word] is None else label(row[word]) for word in words), *(shown(row[f]) for f in figures)]
        for row in rows
    ]
    say_table([[*words, *figures], *lines])
    say(f"Wrote sweep.csv and report.html in {output}.")
    if failed := [row for row in rows if row["result"] == "failed"]:
        reasons = (", ".join(f"{key}={label(row[key])}" for key in keys) + f": {row['message']}" for row in failed[:10])
        raise NoResultError("\n".join([f"{len(failed)} of {len(rows)} cells failed.", *reasons]))
