"""The thresholds of a tuned filter: outliers, divergence, trust and the length of the warm-up."""

from collections.abc import Mapping

import numpy as np

from estigen.arrays import Floats
from estigen.families.kalman.bench import Scenarios
from estigen.families.kalman.core import KalmanCore, corrected_targets
from estigen.families.kalman.reference import Reference
from estigen.families.kalman.settings import Measurement, Settings, Trust
from estigen.search.warm_up import measured_warm_up

_HEADROOM = 8.0
"""Over the usual peak of a squared innovation. Twice the noise and dispersion must not look like divergence."""
_UNSURE = 5.0
"""A variance this many times a high settled one marks an estimate as not to be trusted."""


def calibrated(scenarios: Scenarios, settings: Settings) -> KalmanCore:
    """The thresholds are wide while they are measured, and so act on few of the samples that set them."""
    spec, late = scenarios.problem.spec, scenarios.late
    names = (
        ("targets", "features")
        if settings.correction
        else ("targets", "surprises", "mean_surprises", "target_variances")
    )
    signals = Reference(spec, settings).run(scenarios.readings, *names)
    errors = np.abs(scenarios.errors(corrected_targets(settings, signals)))
    usual, unsure = np.quantile(errors[late][::3], 0.8, axis=0), None
    if settings.gains is None:
        variances = np.nan_to_num(signals["target_variances"])
        # The filter's doubt matters only where it is large beside the error that the target has anyway.
        usual = usual / [trust.scale for trust in settings.trust]
        limits = np.clip(np.maximum(_UNSURE * np.quantile(variances[late][::3], 0.9, axis=0), usual**2), 1e-30, 1e30)
        unsure = (variances >= limits).any(axis=1)
        trust = tuple(Trust(scale=old.scale, limit=limit) for old, limit in zip(settings.trust, limits, strict=True))
        settings = settings.model_copy(update={"measurements": _gated(scenarios, settings, signals), "trust": trust})
    runs = scenarios.recordings
    measured = measured_warm_up(errors, runs.run_of_row, runs.sample_of_row, scenarios.is_reset, unsure)
    warm_up = max(2, measured, settings.probation, settings.settling)
    return KalmanCore(spec=spec, warm_up=warm_up, setback=max(1, warm_up // 8), settings=settings)


def _gated(scenarios: Scenarios, settings: Settings, signals: Mapping[str, Floats]) -> dict[str, Measurement]:
    gates, limits = (_usual_peaks(signals[name], scenarios) for name in ("surprises", "mean_surprises"))
    return {
        name: sensor.model_copy(update={"gate": max(gate, 4 * limit), "limit": limit})
        for (name, sensor), gate, limit in zip(settings.measurements.items(), gates, limits, strict=True)
    }


def _usual_peaks(values: Floats, scenarios: Scenarios) -> list[float]:
    """With headroom, the peak that most runs stay under. Runs that truly diverge are among the rest."""
    peaks = np.maximum.reduceat(np.nan_to_num(values), scenarios.recordings.edges[:-1])
    return [_HEADROOM * max(float(peak), 1.0) for peak in np.quantile(peaks[: scenarios.cold], 0.75, axis=0)]
