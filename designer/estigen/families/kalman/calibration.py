"""The thresholds of a tuned filter: outliers, divergence, each target's variance, and the warm-up."""

from collections.abc import Mapping

import numpy as np

from estigen.arrays import Bools, Floats
from estigen.families.kalman.core import KalmanCore
from estigen.families.kalman.settings import FilterSettings, Measurement, TargetLimit
from estigen.families.kalman.trials import Trials
from estigen.search.warm_up import measured_warm_up

_HEADROOM = 8.0
"""Over the usual peak of a squared innovation. Twice the noise and dispersion must not look like divergence."""
_UNSURE = 5.0
"""A variance this many times a high settled one marks an estimate as not to be trusted."""


def calibrated(trials: Trials, settings: FilterSettings) -> KalmanCore:
    """The thresholds are wide while they are measured, and so act on few of the samples that set them."""
    problem, runs, late, unsure = trials.problem, trials.runs, trials.late, None
    signals = trials.trace(settings, "nis", "mean_nis", "target_variances").run(settings, trials.readings)
    errors = np.abs(problem.errors(signals["targets"], runs.targets))
    if settings.gains is None:
        late = _informed(trials)
        variances = np.nan_to_num(signals["target_variances"])
        # The filter's doubt matters only where it is large beside the error that the target has anyway.
        usual = np.quantile(errors[late][::3], 0.8, axis=0) / [target.scale for target in settings.targets]
        limits = np.clip(np.maximum(_UNSURE * np.quantile(variances[late][::3], 0.9, axis=0), usual**2), 1e-30, 1e30)
        unsure = (variances >= limits).any(axis=1)
        targets = [
            TargetLimit(scale=old.scale, limit=limit) for old, limit in zip(settings.targets, limits, strict=True)
        ]
        changes = {"measurements": _gated(trials, settings, signals), "targets": tuple(targets)}
        settings = settings.model_copy(update=changes)
    measured = measured_warm_up(errors, runs.run_of_row, runs.sample_of_row, trials.is_reset, unsure)
    warm_up = max(2, measured, settings.oldest_age)
    setback = max(1, warm_up // 8)
    return KalmanCore(spec=problem.spec, model=trials.survey.model, warm_up=warm_up, setback=setback, settings=settings)


def _informed(trials: Trials) -> Bools:
    """The late rows of cold runs in which every sensor has had a value, if there are enough of those."""
    runs, counts = trials.runs, np.cumsum(trials.readings.usable, axis=0)
    informed = trials.late & (counts > (counts - trials.readings.usable)[runs.edges[runs.run_of_row]]).all(axis=1)
    return informed if informed.sum() > 0.1 * trials.late.sum() else trials.late


def _gated(trials: Trials, settings: FilterSettings, signals: Mapping[str, Floats]) -> dict[str, Measurement]:
    gates, limits = (_usual_peaks(signals[name], trials) for name in ("nis", "mean_nis"))
    return {
        name: sensor.model_copy(update={"gate": max(gate, 4 * limit), "limit": limit})
        for (name, sensor), gate, limit in zip(settings.measurements.items(), gates, limits, strict=True)
    }


def _usual_peaks(values: Floats, trials: Trials) -> list[float]:
    """With headroom, the peak that most runs stay under. Runs that truly diverge are among the rest."""
    peaks = np.maximum.reduceat(np.nan_to_num(values), trials.runs.edges[:-1])
    return [_HEADROOM * max(float(peak), 1.0) for peak in np.quantile(peaks[: trials.cold], 0.75, axis=0)]
