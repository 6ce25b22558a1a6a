"""How far an estimate can be trusted: its bound, the causes of its error, and what a worse plant does to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from estigen.building.assessment.studies import Studies
from estigen.data.recordings import Recordings
from estigen.data.scenarios.simulator import Simulation
from estigen.search.scoring import Errors

COVERAGE = 0.95
_FEWEST_VALID = 20
"""Fewer samples have no 95th percentile."""

Measure = Callable[[Recordings], Errors]


def rarely_valid(errors: Errors, target: str) -> bool:
    return errors.count(target, errors.valid) < _FEWEST_VALID


def error_bound(errors: Errors, target: str) -> float:
    """The size that the error stays under on 95 % of the valid samples; if those are too few, of the scored ones."""
    where = errors.scored if rarely_valid(errors, target) else errors.valid
    sizes = np.abs(errors.errors[:, errors.columns[target]])
    known = sizes[where][np.isfinite(sizes[where])]
    if not len(known):
        return 0.0
    # Samples of one run err together, so the uncertainty of the coverage is that between runs.
    shares, counts = errors.mean_by_run(sizes <= np.quantile(known, COVERAGE), target, where)
    standard_error = np.linalg.norm(counts * (shares - COVERAGE)) / counts.sum()
    return float(np.quantile(known, COVERAGE + min(0.7 * standard_error, 0.02)))


def coverage(errors: Errors, target: str, bound: float) -> float:
    """The share of the valid samples whose error is within the bound; NaN if none is valid."""
    within = np.abs(errors.errors[:, errors.columns[target]]) <= bound
    shares, counts = errors.mean_by_run(within, target, errors.valid)
    return float(np.average(shares, weights=counts)) if counts.any() else float("nan")


@dataclass(frozen=True)
class Stress:
    """With dispersion and noise doubled: each target's RMS error, and how many times the usual one that is."""

    blowups: int
    rms: Mapping[str, float]
    growth: Mapping[str, float]


def stress(harder: Simulation, usual: Errors, measure: Measure) -> Stress:
    """`usual` has the errors on the scenarios of which `harder` doubles the first."""
    # The first scenarios of a batch have the same draws whatever its size.
    same = np.isin(usual.recordings.names, harder.recordings.names)[usual.recordings.run_of_row[usual.rows]]
    before, after = usual.summaries(usual.scored & same), measure(harder.recordings).summaries()
    return Stress(
        len(harder.blowups),
        {name: summary.rms for name, summary in after.items()},
        {name: summary.rms / before[name].rms if before[name].rms else float("nan") for name, summary in after.items()},
    )


def causes(studies: Studies, measure: Measure) -> dict[str, dict[str, float]]:
    """For each target, the share of the mean square error that goes when one cause is taken away, largest first."""
    if studies.pinned is None:
        return {}
    fresh, uncertain, study = studies.spec, studies.uncertain, studies.pinned.recordings
    count = studies.pinned.count // (len(uncertain) + 1)
    copy, scenario = np.divmod(np.array(study.names, dtype=np.int64), count)
    in_every_copy = (np.bincount(scenario, minlength=count) == len(uncertain) + 1)[scenario]
    if not in_every_copy.any():
        return {}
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
