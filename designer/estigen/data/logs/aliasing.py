"""Channels that move faster than the sample rate can show."""

import numpy as np
from scipy import ndimage
from scipy.fft import rfft

from estigen.formats.resample import TimedSignal

_BROAD_SHARE, _TONE_SHARE = 0.1, 1e-3
"""Of a channel's variance: above half the sample rate in all, and in one line of the spectrum there."""
_PROMINENCE = 20
_MOST_SEGMENTS = 256


def aliasing(name: str, signal: TimedSignal, sample_time: float) -> str | None:
    """A warning if holding the signal folds a notable part of it into lower frequencies."""
    if signal.clock is None or signal.average or not 0 < signal.clock.period < 0.7 * sample_time:
        return None
    times, values = signal.clock.seconds[signal.known], signal.values[signal.known]
    steps = np.diff(times)
    steps = steps[steps < 3 * sample_time]
    # A value that changes at most once a sample loses nothing by being held.
    if len(steps) < 64 or not 0 < 1.2 * steps.sum() < sample_time * np.count_nonzero(np.diff(values)):
        return None
    width = min(int(64 * sample_time / steps.mean()), len(values) // 4)
    starts = np.linspace(0, len(values) - width, min(2 * len(values) // width, _MOST_SEGMENTS)).astype(np.int64)
    segments, window = values[starts[:, None] + np.arange(width)], np.hanning(width)
    spectra = rfft((segments - segments.mean(axis=1, keepdims=True)) * window)
    shares = 2 * np.mean(np.abs(spectra) ** 2, axis=0) / (width * (window @ window) * values.var())
    frequencies = np.arange(len(shares)) / (width * steps.mean())
    above = frequencies > 0.5 / sample_time
    tones = above & (shares > _PROMINENCE * ndimage.median_filter(shares, 17, mode="mirror"))
    # The harmonics of a slow square wave fall steadily through half the sample rate, and are no ripple.
    tones &= shares > shares[~above & (frequencies > 0.25 / sample_time)].max(initial=0)
    if shares[tones].sum() > _TONE_SHARE:
        what = f"a ripple at {frequencies[np.argmax(shares * tones)]:.3g} Hz"
    elif shares[above].sum() > _BROAD_SHARE:
        what = f"{min(shares[above].sum(), 1):.0%} of its variance"
    else:
        return None
    return (
        f"The channel {signal.name!r} is aliased: it has {what} above half the sample rate, {0.5 / sample_time:g} Hz, "
        "and each sample holds only its newest value. Shorten sample_time or, if the controller averages it over each "
        f"step, say so under [logs]: channels = {{ {name.rstrip()} = {{ average = true }} }}."
    )
