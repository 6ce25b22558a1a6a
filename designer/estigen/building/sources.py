"""A spec to the data that it is designed, chosen and tested on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from estigen.data.dataset import Dataset
from estigen.data.recordings import Recordings
from estigen.data.scenarios.settling import late_steady_states
from estigen.data.scenarios.simulator import Simulation, check_size, most_scenarios, scenario_count, simulate
from estigen.errors import NoResultError
from estigen.model.model import Model, check_no_clock, model_of
from estigen.search.folds import split_runs
from estigen.search.guards import Envelope
from estigen.search.problem import Problem
from estigen.spec.faults import SpecError
from estigen.spec.schema import Spec

if TYPE_CHECKING:
    from estigen.data.logs.recordings import LoggedData

SHARES = (0.5, 0.25, 0.25)
"""Of the scenarios: to train on, to choose on, and to report on."""
FEWEST_SCENARIOS = 5
_CALIBRATION_SHARE, ENOUGH_TO_CALIBRATE = 1.5, 1500
"""The further scenarios that calibrate the error bounds: as a share of the spec's count, and at most."""


@dataclass(frozen=True)
class Sources:
    """The search sees only the `problem`. `simulation` is the account of the scenarios, with the training ones."""

    problem: Problem
    test: Recordings | None
    simulation: Simulation | None
    logs: "LoggedData | None"


def sources_of(spec: Spec, folder: Path) -> Sources:
    """`folder` is where the spec's paths start."""
    if spec.from_logs:
        logs = _logs_of(spec, folder)
        assert logs is not None
        assert logs.train is not None
        return Sources(Problem(spec, Dataset(logs.train), Envelope.of(spec, logs.train)), logs.test, None, logs)
    model = model_of(spec)
    count = scenario_count(spec, model)
    check_size(spec, model, count)
    check_size(spec, model, calibration_count(spec, model, count), held=count)
    logs = _logs_of(spec, folder)
    check_no_clock(model)
    if spec.scenarios and (spec.scenarios.count or FEWEST_SCENARIOS) < FEWEST_SCENARIOS:
        raise SpecError("scenarios.count", f"too few to train, choose and test on. Give {FEWEST_SCENARIOS} or more")
    simulation = simulate(spec, count, model=model)
    scenarios = simulation.recordings
    if len(scenarios) < FEWEST_SCENARIOS:
        raise NoResultError(
            f"Only {len(scenarios)} of {simulation.count} scenarios ran past their start. "
            "Raise scenarios.count, or check stop_when and the initial states."
        )
    train, validation, test = map(scenarios.take, split_runs(len(scenarios), SHARES))
    data = Dataset(
        train,
        validation,
        starts_cold=True,
        representative=True,
        noise_std=simulation.noise_std,
        settled=late_steady_states(spec, simulation.lines, train),
    )
    problem = Problem(spec, data, Envelope.of(spec, train), model)
    return Sources(problem, test, replace(simulation, recordings=train), logs)


def calibration_count(spec: Spec, model: Model, count: int) -> int:
    return min(round(_CALIBRATION_SHARE * count), ENOUGH_TO_CALIBRATE, most_scenarios(spec, model))


def _logs_of(spec: Spec, folder: Path) -> "LoggedData | None":
    if spec.logs is None:
        return None
    from estigen.data.logs.recordings import logged_data

    return logged_data(spec, folder)
