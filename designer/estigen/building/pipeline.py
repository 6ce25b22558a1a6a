"""The main job: a spec to a verified design in a folder."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from estigen.building.assessment.assess import Assessment, assess
from estigen.building.assessment.metrics import METRICS_FILE, Metrics, metrics_of
from estigen.building.assessment.studies import studies_of
from estigen.building.design import Design
from estigen.building.repetition import parts_to_design, repeated_choice
from estigen.building.report.junit import junit_xml
from estigen.building.scaling import measure_ranges
from estigen.building.sources import Sources, sources_of
from estigen.building.verification import STIMULUS_FILE, ill_conditioned, stimulus_bytes, verify
from estigen.codegen.errors import CodegenError
from estigen.destinations import (
    DESIGN_FILE,
    build_files,
    check_apart_from_design,
    check_file,
    check_folder,
    check_writable,
    code_files,
    design_name,
    exports_in,
)
from estigen.errors import NoResultError
from estigen.families.registry import families_for
from estigen.families.repeated.parts import Parts
from estigen.hil.compiler import host_compiler
from estigen.hil.errors import RunnerError
from estigen.hil.host import HostRunner
from estigen.output import Change, changing, output_file
from estigen.search.candidates import Candidate
from estigen.search.choice import Choice, search
from estigen.search.family import with_default_budget
from estigen.search.problem import Problem
from estigen.spec.faults import naming_file
from estigen.spec.reader import read_spec_and_inputs
from estigen.spec.schema import Spec
from estigen.stored import json_bytes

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


def build_into(source: Path, folder: Path, junit: Path | None = None) -> Built:
    """`build`, which returns a design that failed as well."""
    spec, inputs = read_spec_and_inputs(source)
    check_folder(folder, build_files(spec.name), inputs)
    if junit:
        check_file(junit, inputs)
        for home in (folder, folder / FAILED_FOLDER):
            check_apart_from_design(junit, home, spec.name)
    built = _written(design_from(spec, source, folder), inputs)
    if junit:
        with output_file(junit) as file:
            file.write(junit_xml(built.metrics))
    return built


def _written(built: Built, inputs: Sequence[Path]) -> Built:
    """A failure never replaces an earlier design, and code that failed verification is never where a user takes it."""
    folder, contents = built.design.folder, contents_of(built)
    if built.metrics["verification"]["passed"]:
        with changing(folder, "build") as change:
            if not (built.failure and (folder / DESIGN_FILE).exists()):
                _replace_design(change, built.design, contents)
                return built
    failed = replace(built.design, folder=folder / FAILED_FOLDER)
    check_folder(failed.folder, contents, inputs)
    with changing(failed.folder, "build") as change:
        _replace_design(change, failed, contents)
    return replace(built, design=failed)


def _replace_design(change: Change, design: Design, contents: Mapping[str, bytes]) -> None:
    change.write(contents)
    if (former := design_name(design.folder)) is None:
        return
    exports = exports_in(design.folder, former)
    if former != design.spec.name:
        change.keep_copies([*build_files(former), *exports])
    if change.alters([DESIGN_FILE, *code_files(design.spec.name)]):
        change.retire(exports)


def raise_if_failed(built: Built) -> None:
    if built.failure:
        raise NoResultError(f"{built.failure}\nSee {built.design.folder / 'report.html'}.")


def design_from(spec: Spec, source: Path, folder: Path, threads: int = -1) -> Built:
    """Everything but writing. `source` is the spec's file. By default there is a thread for each core."""
    # One thread for linear algebra gives the same bytes on any number of cores. The search runs families side by side.
    with threadpool_limits(1), naming_file(source):
        try:
            # What would end the build anyway ends it before any work.
            parts = parts_to_design(spec)
            spec = spec if parts else with_default_budget(spec)
            families_for(parts.spec if parts else spec)
            host_compiler()
            check_writable(Path(tempfile.gettempdir()))
            return _designed(sources_of(spec, source.parent), parts, folder, threads)
        except (CodegenError, RunnerError) as error:
            raise NoResultError(f"{source}: {error}") from error


def contents_of(built: Built) -> dict[str, bytes]:
    """Every file of the output folder."""
    from estigen.building.report.html import REPORT_FILE, build_report

    _log.info("Writing the report")
    return {
        **built.files,
        DESIGN_FILE: built.design.to_json(),
        STIMULUS_FILE: stimulus_bytes(built.assessment.errors.recordings),
        METRICS_FILE: json_bytes(built.metrics),
        REPORT_FILE: build_report(built.design, built.assessment, built.metrics, built.sources.simulation),
    }


def _chosen(problem: Problem, threads: int) -> Choice:
    def survives_rounding(candidate: Candidate) -> bool:
        estimator = candidate.estimator
        widths = [columns.stop - columns.start for columns in estimator.spec.target_spans.values()]
        errors = np.repeat(list(candidate.rms.values()), widths)
        return not ill_conditioned(estimator.program, problem.data.validation or problem.train, errors, estimator.run)

    return search(problem, families_for(problem.spec), survives_rounding, threads)


def _designed(sources: Sources, parts: Parts | None, folder: Path, threads: int) -> Built:
    problem, choose = sources.problem, partial(_chosen, threads=threads)
    with ThreadPoolExecutor(1) as beside:
        pending = sources.simulation and beside.submit(studies_of, problem.spec, sources.simulation)
        if pending and threads == 1:
            wait([pending])
        choice = repeated_choice(problem, parts, choose) if parts else choose(problem)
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
    estimator, runs = design.estimator, assessment.errors.recordings
    verdict = verify(design.program, files, estimator.run, runs, described=estimator.reference)
    return Built(design, sources, assessment, metrics_of(design, sources, choice, assessment, verdict), files)
