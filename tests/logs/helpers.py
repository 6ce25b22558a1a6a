"""Small logs for the tests."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

from estigen.formats.read import read_log
from estigen.formats.resample import signals_of
from estigen.spec.reader import spec_from

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data is absent")


def saved(folder, text, name="log.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(text.encode(encoding))
    return path


def write_csv(path, **columns):
    rows = zip(*columns.values(), strict=True)
    lines = [",".join(columns), *(",".join("" if np.isnan(v) else repr(float(v)) for v in row) for row in rows)]
    return saved(path.parent, "\n".join(lines) + "\n", path.name)


def spec_of(folder, sensors=None, targets=None, more=None, **logs):
    """By default, the target `out` is the channel y and the sensor `s` the channel u."""
    entries = {"sensors": sensors or {"s": {"measures": "u"}}, "targets": targets or {"out": {"equals": "y"}}}
    return spec_from({"name": "bench", "sample_time": 1.0, "logs": logs, **entries, **(more or {})}, folder / "a.toml")


def signal(path, name, time=None):
    log = read_log(path)
    return signals_of(log, {name: log.channel(name)}, time)[name]


def elapsed(found):
    return found.clock.seconds - found.clock.seconds[0]


def steps(rng, rows):
    return np.repeat(rng.uniform(size=rows // 40 + 1), 40)[:rows]


def lag(values, samples=25):
    pole = np.exp(-1 / samples)
    return lfilter([0, 1 - pole], [1, -pole], values)
