"""The thresholds of a tuned filter: outliers, divergence, trust and the length of the warm-up."""

import numpy as np

from estigen.arrays import Bools, Floats
from estigen.estimators.kalman.bench import Scenarios
from estigen.estimators.kalman.core import KalmanCore
from estigen.estimators.kalman.reference import Reference
from estigen.estimators.kalman.settings import Settings

_HEADROOM = 8.0
"""Over the usual peak of a squared innovation. Twice the noise and dispersion must not look like divergence."""
_UNSURE = 5.0
"""A variance this many times a high settled one marks an estimate as not to be trusted."""
_STRAYS = 0.1
"""After the warm-up, at most this share of the errors may exceed twice the settled 95th percentile."""


def calibrated(scenarios: Scenarios, settings: Settings) -> KalmanCore:
    spec, recordings = scenarios.problem.spec, scenarios.recordings
    late = ~scenarios.is_reset & (recordings.sample_of_row >= recordings.lengths[recordings.run_of_row] // 3)
    if settings.gains is None:
        signals = Reference(spec, settings).run(scenarios.readings, "surprises", "mean_surprises", "target_variances")
        gates, limits = (_usual_peaks(signals[name], scenarios) for name in ("surprises", "mean_surprises"))
        measurements = {
            name: sensor.model_copy(update={"gate": max(gate, 4 * limit), "limit": limit})
            for (name, sensor), gate, limit in zip(settings.measurements.items(), gates, limits, strict=True)
        }
        settled = np.quantile(np.nan_to_num(signals["target_variances"][late]), 0.9, axis=0)
        trust = tuple(
            entry.model_copy(update={"limit": float(np.clip(_UNSURE * variance, 1e-30, 1e30))})
            for entry, variance in zip(settings.trust, settled, strict=True)
        )
        settings = settings.model_copy(update={"measurements": measurements, "trust": trust})
    core = KalmanCore(spec=spec, warm_up=0, setback=0, settings=settings)
    result = core.run(scenarios.readings, np.zeros((len(recordings), core.state_size)))
    errors = np.abs(scenarios.errors(result.estimates))
    strays = (errors > 2 * np.quantile(errors[late], 0.95, axis=0)).any(axis=1)
    warm_up = max(_warm_up(scenarios, strays & np.logical_not(result.unsettled)), settings.probation)
    return core.model_copy(update={"warm_up": warm_up, "setback": max(1, warm_up // 8)})


def _usual_peaks(values: Floats, scenarios: Scenarios) -> list[float]:
    """With headroom, the peak that most runs stay under. Runs that truly diverge are among the rest."""
    peaks = np.maximum.reduceat(np.nan_to_num(values), scenarios.recordings.edges[:-1])
    return [_HEADROOM * max(float(peak), 1.0) for peak in np.quantile(peaks[: scenarios.cold], 0.75, axis=0)]


def _warm_up(scenarios: Scenarios, unflagged_strays: Bools) -> int:
    recordings, samples = scenarios.recordings, scenarios.recordings.sample_of_row
    latest = max(int(recordings.lengths.max()) // 2, 2)
    warm_up = 2
    for group in (scenarios.is_reset, ~scenarios.is_reset):
        counts = np.bincount(samples[group], minlength=latest)[:latest]
        strays = np.bincount(samples[group], unflagged_strays[group], minlength=latest)[:latest]
        starts = np.unique(np.geomspace(1, latest, 40).astype(np.int64)) - 1
        failing = np.add.reduceat(strays, starts) > _STRAYS * np.add.reduceat(counts, starts)
        warm_up = max(warm_up, int(np.append(starts[1:], latest)[failing].max(initial=0)))
    return warm_up
