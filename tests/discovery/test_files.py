import numpy as np
import pandas as pd
import pytest

from estigen.errors import InputError
from estigen.identify.discovery.files import named, named_axes, read_tables

TIME, SPACE = np.arange(5) * 0.5, np.arange(3.0)


def tables(folder, fields, axes, **columns):
    pd.DataFrame(columns).to_csv(folder / "a.csv", index=False)
    return read_tables(folder / "a.csv", named(fields, ""), named_axes(axes, []))


def test_the_axis_t_is_not_the_temperature(tmp_path):
    (wide,) = tables(tmp_path, "T", "t", time=TIME, T=20 + TIME**2)
    time = np.repeat(TIME, 3)
    (long,) = tables(tmp_path, "T", "x,t", time=time, x=np.tile(SPACE, 5), T=20 + time)
    np.testing.assert_array_equal([wide.axes["t"], long.axes["t"]], [TIME, TIME])


def test_the_field_capital_t_is_not_the_time(tmp_path):
    with pytest.raises(InputError, match="no channel 'T'"):
        tables(tmp_path, "T", "", t=TIME, temperature=TIME**2)


def test_each_scenario_is_an_experiment(tmp_path):
    found = tables(tmp_path, "u", "", scenario=np.repeat([0, 1], 5), time=np.tile(TIME, 2), u=np.arange(10))
    assert [table.signals["u"].tolist() for table in found] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
