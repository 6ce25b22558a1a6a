import shutil

import numpy as np
import pandas as pd
import pytest

from estigen.data.logs.recordings import logged_data
from estigen.errors import InputError
from estigen.spec.faults import SpecError
from tests.logs.helpers import spec_of, write_csv

ROWS = 200


def bench(path, seed=0, **changes):
    u, y = np.random.default_rng(seed).normal(size=(2, ROWS))
    columns = {"time": np.arange(ROWS), "u": u, "y": y, **changes}
    write_csv(path, **{name: values for name, values in columns.items() if values is not None})
    return columns


def loaded(folder, sensors=None, targets=None, **logs):
    return logged_data(spec_of(folder, sensors, targets, **logs), folder)


def test_patterns_give_each_file_once_and_expressions_apply(tmp_path):
    first, second = bench(tmp_path / "a1.csv"), bench(tmp_path / "a2.csv", seed=1)
    target = {"equals": "2*y + t", "require": {"metric": "max", "limit": 1, "when": "u > 0"}}
    train = loaded(tmp_path, targets={"out": target}, train=["a*.csv", "a1.csv"]).train
    assert train.names == ("a1.csv", "a2.csv")
    np.testing.assert_array_equal(train.sensors[:, 0], np.r_[first["u"], second["u"]])
    np.testing.assert_allclose(train.targets[:ROWS, 0], 2 * first["y"] + first["time"])
    np.testing.assert_array_equal(train.conditions["u > 0"], train.sensors[:, 0] > 0)


def test_gaps_and_failed_keep_split_a_file(tmp_path):
    time = np.arange(ROWS) + 50 * (np.arange(ROWS) >= 120)
    bench(tmp_path / "a.csv", time=time, gear=(np.arange(ROWS) // 10 != 7) * 1)
    data = loaded(tmp_path, train="a.csv", keep="gear > 0")
    assert data.train.lengths.tolist() == [70, 40, 80]
    assert "Samples left out because they fail `keep`: 10." in data.notes[0].sentences


def test_a_rare_reference_labels_only_its_own_rows(tmp_path):
    columns = bench(tmp_path / "a.csv", y=np.where(np.arange(ROWS) % 7 == 3, np.arange(ROWS), np.nan))
    np.testing.assert_array_equal(loaded(tmp_path, train="a.csv").train.targets[:, 0], columns["y"])


def test_a_hole_in_the_reference_is_not_filled_when_resampling(tmp_path):
    y = np.where(np.arange(ROWS) == 40, np.nan, np.arange(ROWS))
    bench(tmp_path / "a.csv", time=np.arange(ROWS) / 2, y=y)
    np.testing.assert_array_equal(loaded(tmp_path, train="a.csv").train.targets[:, 0], y[::2])


def test_aliases_and_missing_codes(tmp_path):
    speed = np.arange(ROWS, dtype=float)
    speed[[20, *range(100, 110)]] = np.float32(3276.7)
    bench(tmp_path / "a.csv", u=None, Spd=speed)
    bench(tmp_path / "b.csv", seed=1, u=None, n_mot=-np.arange(ROWS))
    train = loaded(tmp_path, train="*.csv", channels={"u": {"from": ["Spd", "n_mot"], "missing": [3276.7]}}).train
    assert train.lengths.tolist() == [100, 90, 200]
    assert train.sensors[19:22, 0].tolist() == [19, 19, 21]


def test_flags_for_sensors_that_have_a_value_only_at_times(tmp_path):
    k = np.arange(ROWS)
    bench(tmp_path / "a.csv", gps=np.where((k % 5 == 2) & (k < 100), k, np.nan), count=k)
    sensors = {
        "s": {"measures": "u"},
        "gps": {"measures": "gps", "period": 5},
        "tick": {"measures": "count", "period": 4, "valid_when": "count > 9"},
        "last": {"measures": "count", "previous": True},
    }
    _, gps, tick, last, gps_valid, tick_valid = loaded(tmp_path, sensors, train="a.csv").train.sensors.T
    np.testing.assert_array_equal(gps_valid, (k % 5 == 2) & (k < 100))
    np.testing.assert_array_equal(tick_valid, (k % 4 == 0) & (k > 9))
    assert (gps[:4].tolist(), gps[-1], tick[11:14].tolist(), last[:3].tolist()) == (
        [0, 0, 2, 2],
        97,
        [0, 12, 12],
        [0, 0, 1],
    )


def test_one_file_may_give_other_rows_or_other_channels_to_the_test(tmp_path):
    columns = bench(tmp_path / "a.csv", u2=np.sin(np.arange(ROWS)), y2=np.cos(np.arange(ROWS)))
    data = loaded(tmp_path, train={"file": "a.csv", "rows": [0, 120]}, test={"file": "a.csv", "rows": [120, 200]})
    np.testing.assert_array_equal(data.test.targets[:, 0], columns["y"][120:])
    data = loaded(tmp_path, train="a.csv", test={"file": "a.csv", "channels": {"u": "u2", "y": "y2"}})
    np.testing.assert_array_equal(data.test.targets[:, 0], columns["y2"])


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        ({"train": "a*.csv", "test": "./a.csv"}, "in both logs.train and logs.test"),
        ({"train": {"file": "a.csv", "rows": [0, 120]}, "test": {"file": "a.csv", "rows": [119, 200]}}, "overlap"),
        ({"train": "a.csv", "test": "copy.txt"}, "repeats the training log a.csv"),
        ({"train": "a.csv", "test": "part.parquet"}, "repeats the training log a.csv"),
        ({"train": ["a.csv", "b.csv"]}, "the unit of 'u' is 'mV', but in .* it is 'V'"),
        ({"train": "aa.csv"}, "no file matches 'aa.csv'.*Did you mean 'a.csv'"),
        ({"train": {"file": "a.csv", "rows": [0, 201]}}, "the file has 200 rows"),
        ({"train": "a.csv", "keep": "u > 99"}, "only 0 usable samples.*fail `keep`"),
        ({"train": "a.csv", "keep": "U > u"}, "no channel 'U'"),
    ],
)
def test_refusals(tmp_path, logs, message):
    u = np.random.default_rng(5).normal(size=ROWS)
    bench(tmp_path / "a.csv", u=None, **{"u [V]": u})
    bench(tmp_path / "b.csv", seed=1, u=None, **{"u [mV]": u[::-1]})
    shutil.copy(tmp_path / "a.csv", tmp_path / "copy.txt")
    pd.read_csv(tmp_path / "a.csv")[37:150].astype("float32").to_parquet(tmp_path / "part.parquet")
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, **logs)


def test_a_temperature_is_not_read_from_the_time(tmp_path):
    bench(tmp_path / "a.csv", time=None, t=np.arange(ROWS))
    with pytest.raises(InputError, match="no channel 'T'"):
        loaded(tmp_path, {"s": {"measures": "T"}}, train="a.csv")


@pytest.mark.parametrize(("measures", "warned"), [("y/2", True), ("energy", True), ("u", False)])
def test_a_sensor_that_gives_the_target_away_is_pointed_out(tmp_path, measures, warned):
    y = np.linspace(1, 2, ROWS)
    bench(tmp_path / "a.csv", y=y, energy=y**2)
    warnings = loaded(tmp_path, {"s": {"measures": measures}}, train="a.csv").warnings
    assert ["gives the target out away" in warning for warning in warnings] == [True] * warned


def test_a_model_is_scored_on_the_channels_that_log_names(tmp_path):
    columns = bench(tmp_path / "a.csv", **{"Speed ref": np.arange(ROWS)})
    model = {"states": {"x": {"rate": "-x", "initial": 1}}, "scenarios": {"duration": 10}}
    targets = {"out": {"equals": "x", "log": "Speed ref"}, "unlogged": {"equals": "2*x"}}
    data = logged_data(spec_of(tmp_path, {"s": {"measures": "x", "log": "u"}}, targets, model, test="a.csv"), tmp_path)
    assert data.train is None
    np.testing.assert_array_equal(data.test.sensors[:, 0], columns["u"])
    np.testing.assert_array_equal(data.test.targets.T, [np.arange(ROWS), np.full(ROWS, np.nan)])


def test_training_rows_may_not_be_listed_twice(tmp_path):
    bench(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"rows from 150 on are in logs\.train twice"):
        loaded(tmp_path, train=["*.csv", {"file": "a.csv", "rows": [150, 200]}])


@pytest.mark.parametrize(
    ("changes", "entries", "message"),
    [
        ({"time": 10 * np.arange(ROWS)}, {}, "The rows of a.csv are 10 s apart"),
        ({"seed": 1}, {"train": "[ab].csv"}, "The training log b.csv repeats a.csv"),
        ({"u": np.full(ROWS, 2.5)}, {}, "The sensor s is 2.5 throughout"),
        ({"y": np.zeros(ROWS)}, {}, "The reference for out is 0 throughout"),
        ({"u": np.arange(ROWS) - 100}, {"sensors": {"s": {"measures": "sqrt(u)"}}}, "50% of the samples in the train"),
        ({}, {"test": ["b.csv", {"file": "c.csv", "rows": [0, 40]}]}, "The errors leave out c.csv[0:40]:"),
    ],
)
def test_data_that_is_lost_or_looks_wrong_gets_a_warning(tmp_path, changes, entries, message):
    bench(tmp_path / "a.csv", **changes)
    bench(tmp_path / "b.csv", seed=1)
    bench(tmp_path / "c.csv", seed=2)
    (warning,) = loaded(tmp_path, **{"train": "a.csv", **entries}).warnings
    assert message in warning


def test_a_sensor_is_not_taken_for_the_reference_of_its_namesake(tmp_path):
    bench(tmp_path / "a.csv")
    model = {"states": {"x": {"rate": "-x", "initial": 1}}, "scenarios": {"duration": 10}}
    with pytest.raises(SpecError, match="is a sensor, not a reference"):
        logged_data(spec_of(tmp_path, {"u": {"measures": "x"}}, {"u": {"equals": "x"}}, model, test="a.csv"), tmp_path)


def test_previous_shifts_a_named_channel_but_not_the_sensor_itself(tmp_path):
    u = bench(tmp_path / "a.csv")["u"]
    model = {"states": {"x": {"rate": "-x", "initial": 1}}, "scenarios": {"duration": 10}}
    sensors = {"u": {"measures": "x", "previous": True}, "last": {"measures": "x", "previous": True, "log": "u"}}
    data = logged_data(spec_of(tmp_path, sensors, {"y": {"equals": "x"}}, model, test="a.csv"), tmp_path)
    np.testing.assert_array_equal(data.test.sensors[1:].T, [u[1:], u[:-1]])


def test_a_single_analysis_in_a_file_survives_resampling(tmp_path):
    bench(tmp_path / "a.csv")
    bench(tmp_path / "b.csv", seed=1, time=np.arange(ROWS) / 2, y=np.where(np.arange(ROWS) == 151, 7.0, np.nan))
    reference = loaded(tmp_path, train="a.csv", test="b.csv").test.targets[:, 0]
    np.testing.assert_array_equal(reference, np.where(np.arange(100) == 76, 7.0, np.nan))
