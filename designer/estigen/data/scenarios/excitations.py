"""The ready excitations, each as (samples, scenarios)."""

import numpy as np

from estigen.arrays import Floats
from estigen.data.scenarios.draws import Dice
from estigen.data.scenarios.history import History
from estigen.spec.excitations import FilteredNoise, Input, LoggedStretch, Multisine, Steps, Sweep
from estigen.spec.faults import SpecError


def excitation(name: str, entry: Input, history: History, dice: Dice) -> Floats:
    times, instants = history.times, history.instants
    if entry.steps:
        return _steps(name, entry.steps, times, instants, dice)
    if entry.multisine:
        return _scaled(name, entry.multisine, _tones(name, entry.multisine, instants, dice), dice)
    if entry.chirp:
        return _scaled(name, entry.chirp, _chirp(name, entry.chirp, times[-1], instants, dice), dice)
    if entry.noise:
        return _filtered_noise(name, entry.noise, history.steps, dice)
    assert entry.replay
    return _replay(name, entry.replay, times, instants, dice)


def _steps(name: str, steps: Steps, times: Floats, instants: Floats, dice: Dice) -> Floats:
    shortest, longest = np.maximum(steps.hold, times[1])
    # Twice the expected number of holds is ample; the last level would only be held for longer.
    count = int(4 * times[-1] / (shortest + longest)) + 8
    ends = np.cumsum(shortest + (longest - shortest) * dice.uniform(f"{name} holds", count), axis=0)
    levels = steps.range[0] + (steps.range[1] - steps.range[0]) * dice.uniform(f"{name} levels", count + 1)
    late = np.broadcast_to(instants + 1e-6 * times[1], (len(times), dice.scenarios))
    which = np.stack([np.searchsorted(*pair) for pair in zip(ends.T, late.T, strict=True)], axis=1)
    return np.take_along_axis(levels, which, axis=0)


def _scaled(name: str, sweep: Sweep, wave: Floats, dice: Dice) -> Floats:
    return dice.within(f"{name}.offset", *sweep.offset) + dice.within(f"{name}.amplitude", *sweep.amplitude) * wave


def _tones(name: str, multisine: Multisine, instants: Floats, dice: Dice) -> Floats:
    (low, high), tones = multisine.frequencies, multisine.tones
    # One tone in each equal part of the band, so that every scenario covers all of it.
    places = (np.arange(tones)[:, None] + dice.uniform(f"{name} frequencies", tones)) / tones
    frequencies = low * (high / low) ** places if low > 0 else high * places
    wave = np.zeros((len(instants), dice.scenarios))
    for frequency, phase in zip(frequencies, dice.uniform(f"{name} phases", tones), strict=True):
        wave += np.sin(2 * np.pi * (instants * frequency + phase))
    peak: Floats = np.abs(wave).max(axis=0)
    return wave / peak


def _chirp(name: str, chirp: Sweep, duration: float, instants: Floats, dice: Dice) -> Floats:
    low, high = chirp.frequencies
    cycles = low * instants + (high - low) * instants**2 / (2 * duration)
    wave: Floats = np.sin(2 * np.pi * (cycles + dice.uniform(f"{name} phase")))
    return wave


def _filtered_noise(name: str, noise: FilteredNoise, steps: Floats, dice: Dice) -> Floats:
    wave = wandering(dice.normal(f"{name} noise", len(steps)), noise.bandwidth, steps[:-1])
    return dice.within(f"{name}.mean", *noise.mean) + dice.within(f"{name}.std", *noise.std) * wave


def wandering(white: Floats, bandwidth: float, steps: Floats | float) -> Floats:
    """White noise, samples first, through a first-order low-pass filter that keeps its variance. In place."""
    decay = np.broadcast_to(np.exp(-2 * np.pi * bandwidth * steps), white[1:].shape)
    white[1:] *= np.sqrt(1 - decay**2)
    for sample in range(1, len(white)):
        white[sample] += decay[sample - 1] * white[sample - 1]
    return white


def _replay(name: str, replay: LoggedStretch, times: Floats, instants: Floats, dice: Dice) -> Floats:
    values, samples = np.array(replay.values), len(times)
    if len(values) < samples:
        raise SpecError(
            f"inputs.{name}.replay",
            f"the log holds {len(values):,} samples, and a scenario needs {samples:,}. Shorten the duration",
        )
    # All replayed inputs share this draw, so that channels of one log stay in step.
    starts = (dice.uniform("replay start") * (len(values) - samples + 1)).astype(np.int64)
    stretches: Floats = values.take((instants / times[1] + 1e-6).astype(np.int64) + starts, mode="clip")
    return dice.within(f"{name}.gain", *replay.gain) * stretches
