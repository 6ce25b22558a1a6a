import numpy as np

from estigen.data.scenarios.simulator import simulate
from tests.helpers import plant

READ_U = '[sensors]\nlevel = { measures = "mean(u)" }\n[targets]\nu = { equals = "u" }\n'


def line(field, axis="range = [0, 1], points = 21", rest=READ_U, **timing):
    """A spec with one field `u` on the axis `x`."""
    return plant(f"[space]\nx = {{ {axis} }}\n[fields]\nu = {{ {field} }}\n{rest}", **{"count": 1, **timing})


def last_targets(spec):
    return simulate(spec).recordings.targets[-1]


def observed_order(error_of, coarse, fine):
    return np.log2(error_of(coarse) / error_of(fine))
