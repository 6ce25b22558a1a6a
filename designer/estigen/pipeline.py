"""The main job: a spec to a verified design in a folder."""

import logging
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from estigen.assessment.assess import Assessment, assess
from estigen.assessment.metrics import METRICS_FILE, Metrics, metrics_of
from estigen.assessment.studies import studies_of
from estigen.codegen.errors import CodegenError
from estigen.design import DESIGN_FILE, Design, json_bytes
from estigen.errors import InputError, NoResultError
from estigen.estimators.families import families_for
from estigen.estimators.search import Candidate, search
from estigen.hil.compiler import host_compiler
from estigen.hil.errors import RunnerError
from estigen.hil.host import HostRunner
from estigen.output import write_files
from estigen.scaling import measure_ranges
from estigen.sources import Sources, sources_of
from estigen.spec.faults import naming_file
from estigen.spec.reader import read_spec
from estigen.spec.schema import Spec
from estigen.verification import STIMULUS_FILE, ill_conditioned, stimulus_bytes, verify

FAILED_FOLDER = "failed"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Built:
    """A design that has been measured and verified, whatever the verdict, with its C and ONNX `files`."""

    design: Design
    sources: Sources
    assessment: Assessment
    metrics: Metrics
    files: dict[str, bytes]

    @property
    def failure(self) -> str | None:
        """Why the design is not acceptable."""
        if not self.metrics["verification"]["passed"]:
            return str(self.metrics["verification"]["summary"])
        misses = [
            f"Requirement missed: {outcome.demand}. Best reached: {outcome.finding}."
            for outcome in self.assessment.outcomes
            if not outcome.passed
        ]
        return "\n".join(misses) or None


def build(spec: str | PathLike[str], output: str | PathLike[str]) -> Design:
    """Design, generate and verify the estimator of a spec file, and write it into the output folder.

    Raises `InputError` for a bad spec, and `NoResultError` when no design is acceptable.
    """
    built = build_into(Path(spec), Path(output))
    for warning in built.metrics["warnings"]:
        _log.warning(warning)
    raise_if_failed(built)
    return built.design


def build_into(source: Path, folder: Path) -> Built:
    """`build`, which returns a design that failed as well."""
    spec = read_spec(source)
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"{folder}: a file is in the way. Give a folder for the output.")
    built = design_from(spec, source, folder)
    # A failure never replaces an earlier design, and code that failed verification is never where a user would take it.
    if built.failure and ((folder / DESIGN_FILE).exists() or not built.metrics["verification"]["passed"]):
        built = replace(built, design=replace(built.design, folder=folder / FAILED_FOLDER))
    write_files(built.design.folder, contents_of(built))
    return built


def raise_if_failed(built: Built) -> None:
    if built.failure:
        raise NoResultError(f"{built.failure}\nSee {built.design.folder / 'report.html'}.")


def design_from(spec: Spec, source: Path, folder: Path, threads: int = -1) -> Built:
    """Everything but writing. `source` is the spec's file. By default there is a thread for each core."""
    # One thread for linear algebra gives the same bytes on any number of cores. The search runs families side by side.
    with threadpool_limits(1), naming_file(source):
        try:
            # What would end the build anyway ends it before any work.
            families_for(spec)
            host_compiler()
            return _designed(sources_of(spec, source.parent), folder, threads)
        except (CodegenError, RunnerError) as error:
            raise NoResultError(f"{source}: {error}") from error


def contents_of(built: Built) -> dict[str, bytes]:
    """Every file of the output folder."""
    from estigen.report.build_report import REPORT_FILE, build_report

    _log.info("Writing the report")
    return {
        **built.files,
        DESIGN_FILE: built.design.to_json(),
        STIMULUS_FILE: stimulus_bytes(built.assessment.errors.recordings),
        METRICS_FILE: json_bytes(built.metrics),
        REPORT_FILE: build_report(built.design, built.assessment, built.metrics, built.sources.problem.simulation),
    }


def _designed(sources: Sources, folder: Path, threads: int) -> Built:
    problem = sources.problem

    def survives_rounding(candidate: Candidate) -> bool:
        estimator = candidate.estimator
        widths = [columns.stop - columns.start for columns in estimator.spec.target_spans.values()]
        errors = np.repeat(list(candidate.rms.values()), widths)
        return not ill_conditioned(estimator.program, sources.validation or problem.train, errors, estimator.run)

    with ThreadPoolExecutor(1) as beside:
        pending = problem.simulation and beside.submit(studies_of, problem.spec, problem.simulation)
        if pending and threads == 1:
            wait([pending])
        choice = search(problem, sources.validation, survives_rounding, threads)
    design = Design(choice.chosen.estimator, folder)
    if problem.spec.design.arithmetic == "fixed":
        design = replace(
            design, ranges=measure_ranges(design.estimator.program, problem.train.sensors, problem.train.edges)
        )
    _log.info("Generating C and ONNX")
    with HostRunner(design.program, design.generated()) as runner:
        assessment = assess(sources, choice.chosen, runner, pending.result() if pending else None)
    design = replace(design, error_bounds=assessment.bounds, evidence=assessment.evidence)
    files = design.generated()
    verdict = verify(design.program, files, design.estimator.run, assessment.errors.recordings)
    return Built(design, sources, assessment, metrics_of(design, sources, choice, assessment, verdict), files)
