"""The C says what it computes, and a key-off record keeps its meaning."""

import re

import pytest

import estigen
from tests.helpers import ROOT, written

CELL = """
name = "cell"
sample_time = 1
parameters.capacity = { nominal = 2.9, std = 0.2, persist = true, unit = "A h" }
states.charge = { rate = "-load/(36*capacity)", initial = [0.4, 0.6], persist = true }
inputs.load = { steps = { range = [-1, 1], hold = [5, 20] } }
sensors.current = { measures = "load" }
sensors.voltage = { measures = "3 + charge", noise_std = 0.003 }
targets.size = { equals = "capacity" }
scenarios = { duration = 150, count = 24 }
"""


def test_the_comment_names_each_call_that_a_number_replaces_and_each_parameter_that_is_held():
    source = estigen.load(ROOT / "tests/stored/version1/throttle").generated()["throttle.c"].decode()
    comment = source[: source.index("*/")]
    assert re.search(r"0\.26483\d* in place of cos\(theta\)", comment)
    assert re.search(r"La is not estimated, and stays at 0\.003", comment)


@pytest.mark.parametrize("change", [("2.9", "3.4"), ("A h", "kC")])
def test_a_record_is_refused_once_a_nominal_value_or_a_unit_has_changed(change, tmp_path):
    before = estigen.build(written(tmp_path, CELL), tmp_path / "before")
    after = estigen.build(written(tmp_path, CELL.replace(*change)), tmp_path / "after")
    with estigen.Stepper(before) as old, estigen.Stepper(after) as new:
        for sample in range(40):
            old.step({"current": 1, "voltage": 3.6 - sample / (36 * 3.1)})
        record = old.save()
        assert old.restore(record)
        assert not new.restore(record)
