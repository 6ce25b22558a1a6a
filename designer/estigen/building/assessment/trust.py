"""How far an estimate can be trusted: the causes of its error, and what a worse plant does to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from estigen.building.assessment.studies import Studies
from estigen.data.recordings import Recordings
from estigen.data.scenarios.simulator import Simulation
from estigen.search.scoring import Errors
from estigen.spec.elements import first_elements, whole_name

Measure = Callable[[Recordings], Errors]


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
        f"sensor {name}": measure(_without_noise(base, [whole_name(each) == name for each in fresh.sensors]))
        for name, sensor in first_elements(fresh.sensors).items()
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


def _without_noise(recordings: Recordings, chosen: list[bool]) -> Recordings:
    sensors, columns = recordings.sensors.copy(), np.flatnonzero(chosen)
    sensors[:, columns] = recordings.known_truth.clean[:, columns]
    return replace(recordings, sensors=sensors)
