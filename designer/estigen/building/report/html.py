"""The report of a build."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from estigen.building.assessment.assess import Assessment
from estigen.building.assessment.metrics import METRICS_FILE, Metrics
from estigen.building.design import Design
from estigen.building.report.field import field_plot
from estigen.building.report.plots import estimate_plot, frontier_plot, runs_to_show
from estigen.data.scenarios.simulator import Simulation
from estigen.destinations import DESIGN_FILE
from estigen.errors import InputError
from estigen.output import changing, check_still
from estigen.report.page import page
from estigen.search.scoring import Errors
from estigen.stored import json_bytes

REPORT_FILE = "report.html"
_MOST_PLOTTED = 12
_MOST_DRAWS = 60
_CORES_SECTION = re.compile(rb"<!-- cores -->.*<!-- end of cores -->\n", re.DOTALL)


def build_report(design: Design, assessment: Assessment, metrics: Metrics, simulation: Simulation | None) -> bytes:
    spec, errors = design.spec, assessment.errors
    plotted = list(spec.targets)[:_MOST_PLOTTED]
    return page(
        "report.html.j2",
        spec=spec,
        metrics=metrics,
        cores=metrics["cores"],
        description=design.estimator.core.describe(),
        inputs=design.estimator.program.inputs,
        outputs=design.estimator.program.outputs,
        plots={name: _plot(design, errors, name, simulation) for name in plotted},
        worst_draws={name: _worst_draws(errors, name, simulation) for name in plotted if simulation},
        frontier=frontier_plot(metrics["candidates"], metrics["budget"]),
    )


def _plot(design: Design, errors: Errors, target: str, simulation: Simulation | None) -> str:
    spec = design.spec
    if spec.fields and simulation and spec.target_shapes[target]:
        return field_plot(errors, spec, simulation.lines, target)
    if spec.targets[target].rotation:
        # Its error is an angle, which is shown from a truth of zero.
        errors = replace(errors, recordings=replace(errors.recordings, targets=0 * errors.recordings.targets))
    return estimate_plot(errors, target, spec.targets[target].unit, design.error_bounds[target], spec.sample_time)


def _worst_draws(errors: Errors, target: str, simulation: Simulation) -> dict[str, float]:
    if (run := dict(runs_to_show(errors, target)).get("worst")) is None:
        return {}
    number = int(errors.recordings.names[run])
    return {label: values[number] for label, values in islice(simulation.draws.items(), _MOST_DRAWS)}


def record_target(folder: Path, name: str, result: Mapping[str, Any], seen: str | None = None) -> None:
    """Add what was measured on a core or a board to the folder's metrics and report, where it has them.

    `seen` is the checksum of the design that was measured.
    """
    metrics_path, report_path = folder / METRICS_FILE, folder / REPORT_FILE
    if not (metrics_path.is_file() and report_path.is_file()):
        return
    with changing(folder, "build") as change:
        if seen:
            check_still(folder / DESIGN_FILE, seen)
        try:
            metrics = json.loads(metrics_path.read_bytes())
            metrics["cores"][name] = result
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{metrics_path}: it is damaged ({error}). Build again to write it.") from error
        section = page("report_cores.html.j2", cores=metrics["cores"])
        report = _CORES_SECTION.sub(lambda _: section, report_path.read_bytes())
        change.amend({METRICS_FILE: json_bytes(metrics), REPORT_FILE: report})
