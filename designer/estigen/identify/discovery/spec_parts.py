"""The pieces of a written spec: TOML values, and excitations like the recorded inputs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from estigen.arrays import Floats

Entry = dict[str, Any]


def toml(value: Any, digits: int = 4) -> str:
    """A value as inline TOML. Entries that are empty strings are left out."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", " ")
    if isinstance(value, Mapping):
        items = [
            f"{key} = {toml(item, digits)}" for key, item in value.items() if not (isinstance(item, str) and not item)
        ]
        return "{ " + ", ".join(items) + " }"
    if isinstance(value, Sequence | np.ndarray):
        return "[" + ", ".join(toml(item, digits) for item in value) + "]"
    return str(value) if isinstance(value, int) else f"{float(f'{value:.{digits}g}') + 0.0:.15g}"


def rounded(values: Floats | Sequence[float], scale: float) -> Floats:
    """Values to a thousandth of a scale, however large their offset."""
    return np.round(values, 3 - int(np.floor(np.log10(scale)))) if scale > 0 else np.asarray(values)


def excitation(histories: Sequence[Floats], step: float, noise: float) -> Entry:
    """Random excitation with the range and the time scales of some recorded histories, and somewhat more."""
    low, high = float(min(map(np.min, histories))), float(max(map(np.max, histories)))
    longest = max(histories, key=len)
    changes = np.abs(np.diff(longest))
    jumps = np.flatnonzero(changes > max(8 * noise, 1e-6 * (high - low)))
    stepped = changes[jumps].sum() > 0.7 * np.ptp(longest) and np.mean(np.diff(jumps, prepend=-2) > 1) > 0.7
    if stepped or np.ptp(longest) == 0:
        holds = np.diff([-1, *jumps, len(longest) - 1]) * step
        return {"steps": {"range": rounded([low, high], high - low), "hold": rounded([holds.min(), holds.max()], step)}}
    power = np.abs(np.fft.rfft((longest - longest.mean()) * np.hanning(len(longest)))) ** 2
    frequencies = np.fft.rfftfreq(len(longest), step)
    slowest, middle, fastest = np.interp([0.05, 0.5, 0.95], np.cumsum(power) / power.sum(), frequencies)
    offset = rounded([(low + high) / 2], high - low)[0]
    if fastest > 0.1 / step:
        spread = float(longest.std())
        return {
            "noise": {"std": rounded([0.7 * spread, 1.2 * spread], spread), "bandwidth": _short(middle), "mean": offset}
        }
    band = [_short(max(slowest, frequencies[1]) / 2), _short(2 * max(fastest, frequencies[1]))]
    amplitude = rounded([0.3 * (high - low), 0.6 * (high - low)], high - low)
    return {"multisine": {"amplitude": amplitude, "frequencies": band, "offset": offset, "tones": 3}}


def _short(value: float) -> float:
    return float(f"{value:.3g}")
