"""The folder that `estigen discover` writes."""

import logging
from collections.abc import Mapping
from pathlib import Path

from estigen.codegen.errors import CodegenError
from estigen.codegen.names import check_names
from estigen.discovery.plant_spec import NoSpec, plant_toml
from estigen.discovery.result import Discovery
from estigen.errors import InputError, NoResultError
from estigen.output import staged
from estigen.plant.simulator import simulate
from estigen.report.discovery import discovery_report
from estigen.spec import limits
from estigen.spec.reader import read_spec

log = logging.getLogger(__name__)


def write_discovery(found: Discovery, folder: Path, name: str, units: Mapping[str, str]) -> str:
    """Write `equations.json`, `report.html` and `plant.toml`. Returns why there is no spec, if there is none."""
    with staged(folder) as stage:
        reason = ""
        try:
            _write_spec(found, stage / "plant.toml", _c_name(name), units)
        except NoSpec as error:
            (stage / "plant.toml").unlink(missing_ok=True)
            reason = str(error)
        log.info("Writing the report")
        (stage / "equations.json").write_bytes(found.to_json())
        (stage / "report.html").write_bytes(discovery_report(found, name, units, reason))
    return reason


def _c_name(name: str) -> str:
    try:
        check_names(name, [], [])
    except CodegenError:
        return "plant"
    return name[: limits.NAME_LENGTH]


def _write_spec(found: Discovery, path: Path, name: str, units: Mapping[str, str]) -> None:
    """Write a spec that reads back and, for ODEs, simulates.

    The corners of the states' ranges may lie where the plant never goes, and run away. Then the ranges are drawn in.
    """
    problem = ""
    for reach in (1.0, 0.5, 0.2, 0.05):
        path.write_bytes(plant_toml(found, name, units, reach).encode())
        try:
            spec = read_spec(path)
            if not found.space:
                log.info("Simulating the spec")
                simulate(spec, 32)
        except (InputError, NoResultError) as error:
            problem = str(error).replace(str(path), path.name).rstrip(".")
        else:
            return
    raise NoSpec(f"it would not build ({problem})")
