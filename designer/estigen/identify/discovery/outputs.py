"""The folder that `estigen discover` writes."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from estigen.codegen.errors import CodegenError
from estigen.codegen.names import check_names
from estigen.data.scenarios.simulator import simulate
from estigen.destinations import check_no_design, exports_in
from estigen.errors import InputError, NoResultError
from estigen.identify.discovery.plant_spec import NoSpec, plant_toml
from estigen.identify.discovery.report import discovery_report
from estigen.identify.discovery.result import Discovery
from estigen.output import changing
from estigen.spec import limits
from estigen.spec.reader import document_from, read_spec, spec_from

_SPEC_FILE = "plant.toml"
DISCOVERY_FILES = ("equations.json", _SPEC_FILE, "report.html")

log = logging.getLogger(__name__)


def write_discovery(found: Discovery, folder: Path, name: str, units: Mapping[str, str]) -> str:
    """Write `equations.json`, `report.html` and `plant.toml`. Returns why there is no spec, if there is none."""
    contents, reason = {"equations.json": found.to_json()}, ""
    try:
        contents[_SPEC_FILE] = _working_spec(found, _c_name(name), units).encode()
    except NoSpec as error:
        reason = str(error)
    log.info("Writing the report")
    contents["report.html"] = discovery_report(found, name, units, reason)
    with changing(folder, "discover") as change:
        check_no_design(folder / "report.html")
        change.write(contents)
        if change.alters([_SPEC_FILE]):
            with suppress(InputError):
                change.retire(exports_in(folder, read_spec(folder / _SPEC_FILE).name))
    return reason


def _c_name(name: str) -> str:
    try:
        check_names(name, [], [])
    except CodegenError:
        return "plant"
    return name[: limits.NAME_LENGTH]


def _working_spec(found: Discovery, name: str, units: Mapping[str, str]) -> str:
    """A spec that reads back and, for ODEs, simulates.

    The corners of the states' ranges may lie where the plant never goes, and run away. Then the ranges are drawn in.
    """
    problem, path = "", Path(_SPEC_FILE)
    for reach in (1.0, 0.5, 0.2, 0.05):
        text = plant_toml(found, name, units, reach)
        try:
            spec = spec_from(document_from(text, path), path)
            if not found.space:
                log.info("Simulating the spec")
                simulate(spec, 32)
        except (InputError, NoResultError) as error:
            problem = str(error).rstrip(".")
        else:
            return text
    raise NoSpec(f"it would not build ({problem})")
