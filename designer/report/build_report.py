"""The report of a build."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from estigen.assessment.assess import Assessment
from estigen.assessment.metrics import METRICS_FILE, Metrics
from estigen.design import Design, json_bytes
from estigen.errors import InputError
from estigen.output import write_files
from estigen.report.page import page
from estigen.report.plots import estimate_plot, frontier_plot, runs_to_show

if TYPE_CHECKING:
    from estigen.plant.simulator import Simulation

REPORT_FILE = "report.html"
_MOST_PLOTTED = 12
_CORES_SECTION = re.compile(rb"<!-- cores -->.*<!-- end of cores -->\n", re.DOTALL)


def build_report(design: Design, assessment: Assessment, metrics: Metrics, simulation: "Simulation | None") -> bytes:
    spec, errors = design.spec, assessment.errors
    plotted = list(spec.targets)[:_MOST_PLOTTED]
    worst_draws = {}
    for name in plotted if simulation else ():
        for rank, run in runs_to_show(errors, name):
            if simulation and rank == "worst":
                scenario = int(errors.recordings.names[run])
                worst_draws[name] = {label: values[scenario] for label, values in simulation.draws.items()}
    return page(
        "report.html.j2",
        spec=spec,
        metrics=metrics,
        cores=metrics["cores"],
        description=design.estimator.core.describe(),
        inputs=design.estimator.program.inputs,
        outputs=design.estimator.program.outputs,
        plots={
            name: estimate_plot(errors, name, spec.targets[name].unit, design.error_bounds[name], spec.sample_time)
            for name in plotted
        },
        worst_draws=worst_draws,
        frontier=frontier_plot(metrics["candidates"], spec.design.budget),
    )


def record_target(folder: Path, name: str, result: Mapping[str, Any]) -> None:
    """Add what was measured on a core or a board to the folder's metrics and report, where it has them."""
    metrics_path, report_path = folder / METRICS_FILE, folder / REPORT_FILE
    if not (metrics_path.is_file() and report_path.is_file()):
        return
    try:
        metrics = json.loads(metrics_path.read_bytes())
        metrics["cores"][name] = result
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{metrics_path}: it is damaged ({error}). Build again to write it.") from error
    section = page("report_cores.html.j2", cores=metrics["cores"])
    report = _CORES_SECTION.sub(lambda _: section, report_path.read_bytes())
    write_files(folder, {METRICS_FILE: json_bytes(metrics), REPORT_FILE: report})
