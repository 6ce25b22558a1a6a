from pathlib import Path

import numpy as np

from estigen.data.dataset import Dataset
from estigen.data.recordings import Recordings, edges_of
from estigen.search.guards import Envelope
from estigen.search.problem import Problem
from estigen.spec.reader import spec_from


def log_problem(sensors, targets, wraps=None, **design):
    """A problem from lists of (samples, columns) arrays. `wraps` maps names such as "s0" and "t1" to their range."""

    def entries(prefix, count, key):
        names = [f"{prefix}{index}" for index in range(count)]
        return {name: {key: name} | ({"wrap": wraps[name]} if name in (wraps or {}) else {}) for name in names}

    document = {
        "name": "rig",
        "sample_time": 0.01,
        "logs": {"train": ["run.csv"]},
        "sensors": entries("s", sensors[0].shape[1], "measures"),
        "targets": entries("t", targets[0].shape[1], "equals"),
        "design": design,
    }
    spec, train = spec_from(document, Path("rig.toml")), recordings_of(sensors, targets)
    return Problem(spec, Dataset(train), Envelope.of(spec, train))


def recordings_of(sensors, targets):
    names = tuple(map(str, range(len(sensors))))
    return Recordings(np.vstack(sensors), np.vstack(targets), edges_of([len(run) for run in sensors]), names)
