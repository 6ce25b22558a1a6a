"""Further scenarios on which a design is judged. They do not depend on it, so they are simulated beside the search."""

from contextlib import suppress
from dataclasses import dataclass, replace

from estigen.building.assessment.scaling import with_dispersion, with_noise
from estigen.building.sources import ENOUGH_TO_CALIBRATE, calibration_count
from estigen.data.recordings import Recordings
from estigen.data.scenarios.simulator import Simulation, simulate
from estigen.errors import NoResultError
from estigen.spec.elements import wholes
from estigen.spec.schema import Spec

_DOUBLED_SHARE, _PINNED_SHARE = 0.25, 0.125
"""As shares of the spec's count of scenarios."""
_PINNED_VALUES = 1_500_000
"""Target values simulated for the study of causes. Each cause sees the same scenarios, so few are enough."""


@dataclass(frozen=True)
class Studies:
    """`spec` is the plant with the design's sensor noise and a new seed, and `calibration` has its scenarios.

    `doubled` has the first of those again, with twice the dispersion and noise. `pinned` has the first few as they are,
    and then once for each of `uncertain` with that parameter at its mean. Either is None if most scenarios blow up.
    """

    spec: Spec
    calibration: Recordings
    doubled: Simulation | None
    uncertain: list[str]
    pinned: Simulation | None


def studies_of(spec: Spec, simulation: Simulation) -> Studies:
    sensors = {
        name: sensor.model_copy(update={"noise_std": simulation.noise_std[name], "noise_rel": None})
        if sensor.noise_rel
        else sensor
        for name, sensor in spec.sensors.items()
    }
    fresh, count = spec.model_copy(update={"sensors": sensors, "seed": spec.seed + 2**32}), simulation.count
    model = replace(simulation.lines.model, instruments=sensors)
    calibration = simulate(fresh, calibration_count(spec, model, count), model=model).recordings
    calibration = replace(calibration, conditions={}, truth=None)
    count = min(count, ENOUGH_TO_CALIBRATE)
    uncertain = list(wholes(name for name, parameter in spec.parameters.items() if parameter.deviation))
    affordable = _PINNED_VALUES // (spec.samples * len(spec.target_columns) ** 0.5 * (len(uncertain) + 1))
    doubled = pinned = None
    with suppress(NoResultError):
        doubled = simulate(with_noise(with_dispersion(fresh, 2), 2), max(4, round(_DOUBLED_SHARE * count)))
    with suppress(NoResultError):
        pinned = simulate(fresh, max(4, min(int(affordable), round(_PINNED_SHARE * count))), uncertain, model)
    return Studies(fresh, calibration, doubled, uncertain, pinned)
