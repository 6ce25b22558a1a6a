"""Codes and spikes are left out and named. What a plant really does stays."""

from functools import reduce

import numpy as np
import pytest
from scipy.signal import lfilter

from estigen import discover
from estigen.building.replay import replay_of
from estigen.data.logs.recordings import logged_data
from tests.logs.helpers import lag, spec_of, steps, write_csv

ROWS = 3000


def plant(rng, u=None):
    u = 10 * steps(rng, ROWS) if u is None else u
    return {"u": u, "y": 20 + lag(u) + rng.normal(0, 0.02, ROWS)}


def loaded(folder, columns, **logs):
    write_csv(folder / "a.csv", time=np.arange(ROWS), **columns)
    return logged_data(spec_of(folder, train="a.csv", **logs), folder)


def scattered(rng, count):
    return np.sort(rng.choice(ROWS, count, replace=False))


FAULTS = {
    "nines": lambda rng: (scattered(rng, 6), -9999),
    "top count": lambda rng: (scattered(rng, 6), np.float32(3276.7)),
    "one cell": lambda rng: (scattered(rng, 1), 700),
    "first and last": lambda _: ([0, ROWS - 1], 65535),
    "byte": lambda rng: (scattered(rng, 10), 255),
    "dropout": lambda _: (np.arange(1010, 1400), -999.25),
    "open circuit": lambda _: (np.r_[510:530, 2010:2100], 850),
    "two codes": lambda rng: (scattered(rng, 8), np.tile([-9999, 9.9e37], 4)),
    "a third": lambda rng: (scattered(rng, 1000), -32768),
    "equal spikes": lambda rng: (scattered(rng, 30), 80),
    "any spikes": lambda rng: (scattered(rng, 90), rng.choice([-1, 1], 90) * rng.uniform(50, 300, 90)),
    "spikes and a code": lambda rng: (scattered(rng, 21), [*rng.uniform(60, 90, 20), -9999]),
    "bursts": lambda _: (np.r_[100:103, 900:902, 2222:2225], np.linspace(70, 90, 8)),
    "long bursts": lambda rng: (np.r_[130:142, 930:935], rng.uniform(200, 800, 17)),
    "lower limit": lambda _: (np.r_[130:140, 930:938, 2210:2220], -40),
}


@pytest.mark.parametrize("channel", ["u", "y"])
@pytest.mark.parametrize("fault", FAULTS)
def test_what_is_no_measurement_counts_as_an_empty_cell_and_is_named(tmp_path, fault, channel):
    rng = np.random.default_rng(0)
    columns, (rows, values) = plant(rng), FAULTS[fault](rng)
    columns[channel][rows] = np.nan
    clean = loaded(tmp_path, columns).train
    columns[channel][rows] = values
    data = loaded(tmp_path, columns)
    np.testing.assert_array_equal(data.train.sensors, clean.sensors)
    np.testing.assert_array_equal(data.train.targets, clean.targets)
    assert data.warnings[0].startswith(f"a.csv: {channel!r}")
    assert f"at line {rows[0] + 2}" in data.warnings[0]


@pytest.mark.parametrize("rows", [np.r_[530, 1290, 2333], np.r_[530:538, 1290:1296]], ids=["cells", "runs"])
def test_a_smooth_channel_that_drops_to_zero_needs_no_far_jump(tmp_path, rows):
    columns = plant(np.random.default_rng(0))
    columns["y"] -= 19
    columns["y"][rows] = 0
    assert np.flatnonzero(np.isnan(loaded(tmp_path, columns).train.targets)).tolist() == rows.tolist()


def pulses(rng, count, height):
    return np.bincount(scattered(rng, count), np.broadcast_to(height, count), ROWS)


def switched(on, off):
    return np.where(np.arange(ROWS) % 1000 // 50 == 7, on, off).astype(float)


def slow(rng, u, *samples):
    y = reduce(lag, samples, u)
    return {"u": u, "y": y + rng.normal(0, 0.02 * y.std(), ROWS)}


def doses(rng):
    return pulses(rng, 30, 5) + rng.normal(0, 0.02, ROWS)


HEALTHY = {
    "full duty, far above the rest": lambda rng: plant(rng, switched(255, np.round(15 * steps(rng, ROWS)))),
    "full duty, slow plant": lambda rng: slow(rng, switched(255, np.round(160 * steps(rng, ROWS))), 500),
    "doses, slow plant": lambda rng: slow(rng, doses(rng), 30, 200),
    "doses, late and smooth": lambda rng: (each := slow(rng, doses(rng), 10, 30)) | {"u": np.roll(each["u"], -50)},
    "pulses on a ramp": lambda rng: slow(rng, np.arange(ROWS) / 300 + doses(rng), 50),
    "open relay": lambda rng: slow(rng, np.where(np.arange(ROWS) % 1000 // 20 == 7, 0, plant(rng)["y"]), 300),
    "cut-off": lambda rng: {"u": (u := plant(rng)["y"]), "y": np.where(u > np.quantile(u, 0.96), 0, u)},
    "rate of steps": lambda rng: {"u": (u := steps(rng, ROWS)), "y": np.diff(u, prepend=0) + rng.normal(0, 3e-3, ROWS)},
    "counter": lambda rng: {**plant(rng), "u": np.arange(ROWS) // 2 % 1000},
    "hammer": lambda rng: plant(rng, rng.normal(0, 0.01, ROWS) + pulses(rng, 8, rng.uniform(50, 60, 8))),
    "one blow": lambda rng: plant(rng, steps(rng, ROWS) + pulses(rng, 1, 40)),
    "pulses on steps": lambda rng: plant(rng, 10 * steps(rng, ROWS) + pulses(rng, 20, 60)),
    "late answer": lambda rng: {"u": (u := steps(rng, ROWS) + pulses(rng, 9, 30)), "y": np.roll(lag(u), 40)},
    "spikes in both": lambda rng: {"u": (u := steps(rng, ROWS) + pulses(rng, 9, 30)), "y": u**2 + lag(u)},
    "knocks": lambda rng: {"u": steps(rng, ROWS), "y": lag(steps(rng, ROWS)) + lag(pulses(rng, 9, 50), 1)},
    "switch": lambda rng: {**plant(rng), "u": switched(255, 0)},
    "rare flag": lambda rng: {**plant(rng), "u": pulses(rng, 5, 1)},
    "idle and run": lambda rng: plant(rng, switched(3000, 800) + rng.normal(0, 2, ROWS)),
    "full duty": lambda rng: plant(rng, switched(255, np.round(30 * steps(rng, ROWS)))),
    "one large step": lambda rng: plant(rng, switched(40, steps(rng, ROWS))),
    "short holds": lambda rng: plant(rng, np.repeat(rng.normal(size=ROWS), rng.integers(1, 20, ROWS))[:ROWS]),
    "heavy tails": lambda rng: {**plant(rng), "y": rng.standard_t(2, ROWS)},
    "heavier tails": lambda rng: {**plant(rng), "u": steps(rng, ROWS) + 0.1 * rng.standard_cauchy(ROWS)},
    "skewed": lambda rng: {**plant(rng), "u": rng.lognormal(0, 1.5, ROWS)},
    "flickering count": lambda rng: {**plant(rng), "u": np.round(rng.normal(20.4, 0.4, ROWS))},
}


@pytest.mark.parametrize("case", HEALTHY)
def test_real_steps_pulses_switches_and_tails_stay(tmp_path, case):
    columns = HEALTHY[case](np.random.default_rng(0))
    data = loaded(tmp_path, columns)
    np.testing.assert_array_equal(data.train.sensors[:, 0], columns["u"])
    np.testing.assert_array_equal(data.train.targets[:, 0], columns["y"])
    assert not any("jumps" in warning for warning in data.warnings)


def test_spikes_of_every_size_leave_none_that_is_far_outside(tmp_path):
    rng = np.random.default_rng(0)
    columns = plant(rng, rng.uniform(0, 10, ROWS))
    rows = scattered(rng, 60)
    columns["u"][rows] = rng.normal(5, 50, 60)
    sensor = loaded(tmp_path, columns).train.sensors[:, 0]
    assert -10 < sensor.min() < sensor.max() < 20
    np.testing.assert_array_equal(np.delete(sensor, rows), np.delete(columns["u"], rows))


@pytest.mark.parametrize("code", [0, 65535])
def test_a_row_that_fails_as_a_whole_is_no_real_event(tmp_path, code):
    columns = {name: values + 50 for name, values in plant(np.random.default_rng(0)).items()}
    for values in columns.values():
        values[[500, 1700]] = code
    train = loaded(tmp_path, columns).train
    assert 50 <= train.sensors.min() < train.sensors.max() <= 60
    assert np.flatnonzero(np.isnan(train.targets)).tolist() == [500, 1700]


def test_channels_that_fail_together_may_each_have_their_own_value(tmp_path):
    columns, rows = plant(np.random.default_rng(0)), [500, 1700, 2310]
    columns["u"][rows], columns["y"][rows] = 8191.875, 850
    train = loaded(tmp_path, columns).train
    assert train.sensors.max() <= 10
    assert np.flatnonzero(np.isnan(train.targets)).tolist() == rows


def test_an_angle_may_flicker_across_its_wrap(tmp_path):
    rng = np.random.default_rng(0)
    columns = {**plant(rng), "u": rng.normal(3, 1.2, ROWS) % 360}
    data = loaded(tmp_path, columns, sensors={"s": {"measures": "u", "wrap": [0, 360]}})
    assert columns["u"].max() > 350
    np.testing.assert_allclose(data.train.sensors[:, 0], columns["u"])


def test_test_rows_are_screened_and_named_by_their_line_in_the_file(tmp_path):
    columns = plant(np.random.default_rng(0))
    columns["y"][2500] = -9999
    write_csv(tmp_path / "a.csv", **columns)
    parts = {"train": {"file": "a.csv", "rows": [0, 2000]}, "test": {"file": "a.csv", "rows": [2000, 3000]}}
    data = logged_data(spec_of(tmp_path, **parts), tmp_path)
    assert np.flatnonzero(np.isnan(data.test.targets)).tolist() == [500]
    assert "-9999 at line 2502" in data.warnings[0]


def test_a_plausible_range_takes_the_place_of_the_search(tmp_path):
    columns = plant(np.random.default_rng(0))
    columns["y"][[500, 900]] = 400, 600
    data = loaded(tmp_path, columns, channels={"y": {"plausible": [0, 500]}})
    np.testing.assert_array_equal(data.train.targets[[500, 900], 0], [400, np.nan])
    assert not data.warnings


def test_a_replay_names_codes_and_changes_nothing(tmp_path):
    u = steps(np.random.default_rng(0), ROWS)
    u[[70, 900]] = -9999, 50
    replay = replay_of(spec_of(tmp_path, train="a.csv"), write_csv(tmp_path / "b.csv", s=u))
    np.testing.assert_array_equal(replay.inputs[:, 0], u)
    assert "course: -9999 at line 72." in replay.warnings[0]


def test_discovery_leaves_out_codes_in_fields_and_inputs():
    t = np.arange(1000) * 0.02
    force = np.sin(t) + np.sin(2.7 * t)
    x = lfilter([0.01, 0.01], [1.02, -0.98], force) + np.random.default_rng(0).normal(0, 0.003, 1000)
    x[300:304], force[[0, 650]] = -9999, 3276.7
    found = discover({"x": x}, {"t": t}, inputs={"f": force})
    assert {each.term: each.value for each in found.coefficients} == pytest.approx({"x": -2, "f": 1}, rel=0.03)
    assert "-9999 at t = 6," in found.warnings[0]
