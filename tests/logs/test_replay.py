import os

import numpy as np
import pandas as pd
import pytest

import estigen
from estigen.building.replay import replay_of
from estigen.commands.simulate import simulate_command
from estigen.errors import InputError
from estigen.formats.write import write_csv as write_columns
from estigen.spec.reader import read_spec
from tests.logs.helpers import saved, spec_of, write_csv

MODEL = """
name = "lag"
sample_time = 1
tables = {{ gain = {{ file = "gain.csv" }} }}
states = {{ x = {{ rate = "(gain(u) - x)/5", initial = [0, 1] }} }}
inputs = {{ u = {{ steps = {{ range = [0, 1], hold = [2, 6] }} }} }}
sensors = {{ {sensors} }}
targets = {{ level = {{ equals = "x" }}, fixed = {{ equals = "1.5" }} }}
scenarios = {{ duration = 59, count = 8 }}
design = {{ method = "window", window = {{ samples = 2 }}, degree = 1 }}
"""
ROWS = np.arange(60.0)


def model(folder, sensors='s = { measures = "x" }'):
    saved(folder, "u,gain\n0,0\n1,2\n", "gain.csv")
    return saved(folder, MODEL.format(sensors=sensors), "lag.toml")


@pytest.mark.parametrize("name", ["t", "time", "scenario", "gain"])
def test_a_sensor_may_be_named_like_the_time_the_scenario_or_a_table(tmp_path, name):
    spec = model(tmp_path, f'{name} = {{ measures = "x" }}')
    simulate_command(spec, tmp_path / "a.csv", 3)
    replay = replay_of(read_spec(spec), tmp_path / "a.csv")
    assert replay.edges.tolist() == [0, 60, 120, 180]
    np.testing.assert_allclose(replay.inputs[:, 0], pd.read_csv(tmp_path / "a.csv")["level"], rtol=1e-12)


def test_many_lost_values_are_not_taken_for_a_lower_rate(tmp_path):
    values = np.where(ROWS % 3 == 2, ROWS, np.nan)
    replay = replay_of(read_spec(model(tmp_path)), write_csv(tmp_path / "a.csv", time=ROWS, s=values))
    np.testing.assert_array_equal(replay.inputs[:, 0], values)


def test_a_design_from_logs_holds_a_slow_channel_as_in_training_and_says_so(tmp_path):
    log = write_csv(tmp_path / "a.csv", time=ROWS, s=np.where(ROWS % 3 == 0, ROWS, np.nan))
    replay = replay_of(spec_of(tmp_path, train="a.csv"), log)
    np.testing.assert_array_equal(replay.inputs[:, 0], ROWS // 3 * 3)
    assert "lower rate" in replay.notes[-1]


def test_a_value_that_is_flagged_valid_but_lost_is_a_fault(tmp_path):
    spec = read_spec(model(tmp_path, 's = { measures = "x", period = 3 }'))
    flags = ROWS % 3 == 0
    values = np.where(flags & (ROWS != 30), ROWS, np.nan)
    inputs = replay_of(spec, write_csv(tmp_path / "a.csv", time=ROWS, s=values, s_valid=flags * 1.0)).inputs
    np.testing.assert_array_equal(inputs[:, 1], flags)
    np.testing.assert_array_equal(inputs[flags, 0], values[flags])


@pytest.mark.parametrize("column", ["s", "u"])
def test_a_missing_code_is_no_value_in_a_replay(tmp_path, column):
    spec = spec_of(tmp_path, train="a.csv", channels={"u": {"missing": [-999]}})
    log = write_csv(tmp_path / "a.csv", time=ROWS, **{column: np.where(ROWS == 7, -999, ROWS)})
    np.testing.assert_array_equal(replay_of(spec, log).inputs[:, 0], np.where(ROWS == 7, np.nan, ROWS))


def test_a_constant_target_is_no_rounding_problem(tmp_path):
    design = estigen.build(model(tmp_path), tmp_path / "out")
    np.testing.assert_allclose(design.predict(ROWS / 60)[:, 1], 1.5)


def test_simulate_overwrites_neither_a_table_nor_a_folder(tmp_path):
    spec = model(tmp_path)
    for output, message in ((tmp_path / "gain.csv", "would overwrite"), (tmp_path, "is a folder")):
        with pytest.raises(InputError, match=message):
            simulate_command(spec, output, 1)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_or_a_link_is_written_through(tmp_path):
    pipe, link, columns = tmp_path / "pipe", tmp_path / "link", {"a": np.arange(2)}
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_columns(pipe, columns)
    assert os.read(reader, 100) == b"a\n0\n1\n"
    os.close(reader)
    link.symlink_to(saved(tmp_path, "old"))
    write_columns(link, columns)
    assert pipe.is_fifo()
    assert (tmp_path / "log.csv").read_text() == "a\n0\n1\n"


def test_a_reference_tells_a_bench_log_from_the_values_of_a_sensor_of_the_same_name(tmp_path):
    spec = spec_of(tmp_path, {"u": {"measures": "2*u", "previous": True}}, train="a.csv")
    bench = replay_of(spec, write_csv(tmp_path / "a.csv", u=ROWS, y=-ROWS))
    np.testing.assert_array_equal(bench.inputs[1:, 0], 2 * ROWS[:-1])
    sensors = replay_of(spec, write_csv(tmp_path / "a.csv", u=ROWS))
    np.testing.assert_array_equal(sensors.inputs[:, 0], ROWS)
    assert "the sensor's own value" in sensors.notes[0]


def test_names_for_one_file_keep_the_shared_missing_codes_in_a_replay(tmp_path):
    spec = spec_of(tmp_path, train={"file": "a.csv", "channels": {"u": "Spd"}}, channels={"u": {"missing": [7]}})
    inputs = replay_of(spec, write_csv(tmp_path / "a.csv", Spd=ROWS)).inputs
    assert np.flatnonzero(np.isnan(inputs)).tolist() == [7]


@pytest.mark.parametrize(
    ("times", "count"), [(np.round(ROWS / 3, 2), 3), ((ROWS / 10 + 30_000).astype(np.float32), 10)]
)
def test_rounded_stamps_still_give_every_nth_row(tmp_path, times, count):
    log = write_csv(tmp_path / "a.csv", time=times + np.where(ROWS >= 30, 100, 0), s=ROWS)
    replay = replay_of(read_spec(model(tmp_path)), log)
    np.testing.assert_array_equal(replay.inputs[:, 0], ROWS[::count])
    assert np.diff(replay.edges).tolist() == [30 // count] * 2


def test_a_hole_among_whole_numbers_is_no_decimal_comma_and_an_empty_row_is_told(tmp_path):
    replay = replay_of(read_spec(model(tmp_path)), saved(tmp_path, "k,s\n0,5\n,\n1,6\n2,\n3,8\n\n"))
    np.testing.assert_array_equal(replay.inputs[:, 0], [5, 6, np.nan, 8])
    assert replay.notes[0].startswith("Empty rows among the data were left out: 1.")
