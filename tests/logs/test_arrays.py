"""MATLAB, NumPy and Parquet files in the shapes that users save."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse

from estigen.commands.inspect import inspect_command
from estigen.errors import InputError
from estigen.formats.read import read_arrays, read_log
from tests.logs.helpers import signal

TIME = np.arange(50) * 0.01
X = np.sin(100 * TIME)


def cell(*items):
    return np.array([*items, None], dtype=object)[:-1]


def matrix(columns, axis=1):
    return np.stack([k * X for k in range(columns)], axis)


TREES = {
    "signals[1]": {"time": TIME, "signals": matrix(2)},
    "log.signals.x": {"log": {"time": TIME, "signals": {"x": X}}},
    "beside": {"time": TIME, "signals": {"values": -X}, "beside": X},
    "wide[1]": {"t": TIME, "wide": matrix(300)},
    "run.rows[1]": {"t": TIME, "run": {"rows": matrix(300, axis=0)}},
    "nested[1][0]": {"t": TIME, "nested": cell("title", cell(X, -X))},
    "samples.x": {"samples": np.array(list(zip(TIME, X, strict=True)), dtype=[("t", "O"), ("x", "O")])},
}


@pytest.mark.parametrize("name", TREES)
def test_a_signal_is_found_wherever_matlab_keeps_it(tmp_path, name):
    scipy.io.savemat(tmp_path / "a.mat", TREES[name])
    found = signal(tmp_path / "a.mat", name)
    np.testing.assert_array_equal([found.clock.seconds, found.values], [TIME, X])


def test_inspect_lists_what_is_no_channel(tmp_path, capsys):
    field = np.ones((20, 30, 50))
    scipy.io.savemat(tmp_path / "a.mat", {"t": TIME, "runs": cell(field, field), "links": scipy.sparse.eye(3)})
    inspect_command(tmp_path / "a.mat")
    lines = capsys.readouterr().out.splitlines()
    assert "20 by 30 by 50" in next(line for line in lines if "runs[1]" in line)
    assert "'links' is a sparse matrix" in lines[-1]


def test_a_field_beside_text_in_a_cell_is_an_array(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"t": TIME, "run": cell("title", np.ones((2, 3, 4)))})
    assert read_arrays(tmp_path / "a.mat")["run[1]"].shape == (2, 3, 4)


def test_a_vector_between_two_clocks_is_not_left_untimed(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": X, "a": {"t": TIME}, "b": {"t": TIME}, "c": {"t": 2 * TIME}})
    with pytest.raises(InputError, match=r"'a\.t' and 'c\.t' could each be the time"):
        signal(tmp_path / "a.mat", "x")


def test_bytes_in_an_unused_array_stop_nothing(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, labels=np.array([b"\xd6l"] * 50))
    np.testing.assert_array_equal(signal(tmp_path / "a.npz", "x").values, X)


def test_parquet_columns_of_one_name_keep_their_own_data(tmp_path):
    table = pa.table([TIME, X, [b"\xff\0"] * 50, -X, 2 * X], names=["time", "V", "payload", "V", "V#1"])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    log = read_log(tmp_path / "a.parquet")
    np.testing.assert_array_equal([log.channel(name).values for name in ("V#2", "V#3", "V#1")], [X, -X, 2 * X])


def test_parquet_numbers_its_repeated_names(tmp_path):
    pyarrow.parquet.write_table(pa.table([X, -X], names=["V", "V"]), tmp_path / "a.parquet")
    np.testing.assert_array_equal(signal(tmp_path / "a.parquet", "V#2").values, -X)


@pytest.mark.parametrize("index", [pd.RangeIndex(0, 500, 10, name="time_ms"), pd.Index(TIME)])
def test_a_pandas_index_is_the_time(tmp_path, index):
    pd.DataFrame({"x": X}, index=index).to_parquet(tmp_path / "a.parquet")
    np.testing.assert_allclose(signal(tmp_path / "a.parquet", "x").clock.seconds, TIME)
