"""How far an estimate can be trusted: its bound, the causes of its error, and what a worse plant does to it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from estigen.arrays import Bools
from estigen.assessment.errors import Errors
from estigen.assessment.scaling import with_dispersion, with_noise
from estigen.errors import NoResultError
from estigen.plant.simulator import Simulation, simulate
from estigen.recordings import Recordings
from estigen.spec.schema import Spec

COVERAGE = 0.95
_STUDY_VALUES = 1_500_000
"""Target values simulated for the study of causes. Each cause sees the same scenarios, so few are enough."""

Measure = Callable[[Recordings], Errors]

_log = logging.getLogger(__name__)


def error_bound(errors: Errors, target: str) -> float:
    """The size that the error stays under on 95 % of the scored samples, and of those whose status is valid."""
    return max(_bound_on(errors, target, where) for where in (errors.scored, errors.valid))


def _bound_on(errors: Errors, target: str, where: Bools) -> float:
    sizes = np.abs(errors.errors[:, errors.columns[target]])
    known = sizes[where][np.isfinite(sizes[where])]
    if not len(known):
        return 0.0
    # Samples of one run err together, so the uncertainty of the coverage is that between runs.
    shares, counts = errors.mean_by_run(sizes <= np.quantile(known, COVERAGE), target, where)
    standard_error = np.linalg.norm(counts * (shares - COVERAGE)) / counts.sum()
    return float(np.quantile(known, COVERAGE + min(0.7 * standard_error, 0.02)))


def coverage(errors: Errors, target: str, bound: float) -> float:
    """The share of the scored samples whose error is within the bound."""
    shares, counts = errors.mean_by_run(np.abs(errors.errors[:, errors.columns[target]]) <= bound, target)
    return float(np.average(shares, weights=counts)) if counts.any() else float("nan")


def fresh_spec(spec: Spec, simulation: Simulation) -> Spec:
    """The same plant and the same sensor noise, with scenarios that the design has not seen."""
    sensors = {
        name: sensor.model_copy(update={"noise_std": simulation.noise_std[name], "noise_rel": None})
        for name, sensor in spec.sensors.items()
    }
    return spec.model_copy(update={"sensors": sensors, "seed": spec.seed + 2**32})


@dataclass(frozen=True)
class Stress:
    """With dispersion and noise doubled: each target's RMS error, and how many times the usual one that is."""

    scenarios: int
    blowups: int
    rms: Mapping[str, float]
    growth: Mapping[str, float]


def stress(fresh: Spec, usual: Errors, count: int, measure: Measure) -> Stress | None:
    """`usual` has the errors on `fresh`. None if most scenarios of the doubled plant blow up."""
    _log.info("Doubling dispersion and noise")
    try:
        harder = simulate(with_noise(with_dispersion(fresh, 2), 2), count)
    except NoResultError:
        return None
    # The first scenarios of a batch have the same draws whatever its size.
    same = np.isin(usual.recordings.names, harder.recordings.names)[usual.recordings.run_of_row[usual.rows]]
    before, after = usual.summaries(usual.scored & same), measure(harder.recordings).summaries()
    return Stress(
        count,
        len(harder.blowups),
        {name: summary.rms for name, summary in after.items()},
        {name: summary.rms / before[name].rms if before[name].rms else float("nan") for name, summary in after.items()},
    )


def causes(fresh: Spec, most_scenarios: int, measure: Measure) -> dict[str, dict[str, float]]:
    """For each target, the share of the mean square error that goes when one cause is taken away, largest first."""
    _log.info("Finding the causes of the error")
    uncertain = [name for name, parameter in fresh.parameters.items() if parameter.deviation]
    affordable = _STUDY_VALUES // (fresh.samples * len(fresh.target_columns) ** 0.5 * (len(uncertain) + 1))
    count = min(max(4, int(affordable)), most_scenarios)
    try:
        study = simulate(fresh, count, pinned=uncertain).recordings
    except NoResultError:
        return {name: {} for name in fresh.targets}
    copy, scenario = np.divmod(np.array(study.names, dtype=np.int64), count)
    in_every_copy = (np.bincount(scenario, minlength=count) == len(uncertain) + 1)[scenario]
    if not in_every_copy.any():
        return {name: {} for name in fresh.targets}
    pinned, base = measure(study), study.take(np.flatnonzero((copy == 0) & in_every_copy))
    cleaned = {
        f"sensor {name}": measure(_without_noise(base, column))
        for column, (name, sensor) in enumerate(fresh.sensors.items())
        if sensor.noise_std or sensor.bias_std or sensor.resolution
    }
    shares = {}
    for target in fresh.targets:
        usual, *others = pinned.mean_square_by_run(target)[in_every_copy].reshape(len(uncertain) + 1, -1).mean(axis=1)
        left = {f"parameter {name}": square for name, square in zip(uncertain, others, strict=True)}
        left |= {cause: errors.mean_square_by_run(target).mean() for cause, errors in cleaned.items()}
        shares[target] = {
            cause: float(1 - left[cause] / usual) for cause in sorted(left, key=left.__getitem__) if usual
        }
    return shares


def _without_noise(recordings: Recordings, column: int) -> Recordings:
    sensors = recordings.sensors.copy()
    sensors[:, column] = recordings.extras["clean"][:, column]
    return replace(recordings, sensors=sensors)
