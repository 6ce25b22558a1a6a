import numpy as np
import pandas as pd
import pytest

from estigen.errors import InputError
from estigen.formats.read import read_grid
from tests.logs.helpers import saved, spec_of


@pytest.mark.parametrize(
    "text",
    [
        "0,3\n0.5,3.7\n1,4.2\n",
        "OCV\nsoc;ocv\n-;V\n0;3\n0,5;3,7\n1;4,2\n",
        "18650 cell,\nVersion,2\nsoc,25 °C\n1,V\n0,3\n# rest\n0.5,3.7\n\n1,4.2\nEnd\n",
        ",soc,,ocv,note\n,0,,3,empty\n,0.5,,3.7,\n,1,,4.2,full\n",
    ],
)
def test_a_grid_of_one_axis(tmp_path, text):
    grid = read_grid(saved(tmp_path, text))
    assert [axis.tolist() for axis in grid.axes] == [[0, 0.5, 1]]
    assert grid.values.tolist() == [3, 3.7, 4.2]


@pytest.mark.parametrize("corner", [",", "soc\\T,", "0,", "", "Resistance,cold,mild,hot\n,", ",Temperature,,\nsoc,"])
def test_a_grid_of_two_axes(tmp_path, corner):
    grid = read_grid(saved(tmp_path, f"{corner}10,20,30\n0,1,2,3\n1,4,5,6\n"))
    assert [axis.tolist() for axis in grid.axes] == [[0, 1], [10, 20, 30]]
    assert grid.values.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("first", ["0,x", "O.5,3", "0 %,3.0 V", "0,", ",3", "0", "ERR,ERR", "NaN,n/a", "<0,~3"])
def test_a_flawed_first_row_is_not_dropped(tmp_path, first):
    with pytest.raises(InputError, match="line 2"):
        read_grid(saved(tmp_path, f"soc,ocv\n{first}\n1,4\n2,5\n"))


@pytest.mark.parametrize(
    "text",
    [
        ",1,2\n0,,2\n1,4,5\n",
        "a,b,c\n0,1,2\n1,4,5\n2,6,7\n",
        ",10 °C,20 °C\n0,1,2\n1,4,5\n2,6,7\n",
        ",soc,ocv\n0,0,3\n1,0.5,3.7\n2,1,4.2\n",
        "0,10,20,\n0,1,2,3\n1,4,5,6\n",
    ],
)
def test_a_flawed_grid_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"line [12]"):
        read_grid(saved(tmp_path, text))


def table_of(folder, **keys):
    more = {"tables": {"curve": keys}}
    return spec_of(folder, more=more, train="log.csv").tables["curve"]


def test_a_table_file_may_be_as_long_as_the_limit(tmp_path):
    saved(tmp_path, "x,y\n" + "".join(f"{k},{2 * k}\n" for k in range(100_000)), "map.csv")
    np.testing.assert_array_equal(table_of(tmp_path, file="map.csv").values, 2 * np.arange(100_000))


def test_a_table_file_may_be_wide(tmp_path):
    row = ",".join(f"{k}.000001" for k in range(12_000))
    assert read_grid(saved(tmp_path, f",{row}\n0,{row}\n1,{row}\n")).values.shape == (2, 12_000)


@pytest.mark.parametrize("rows", [100_001, 300_000])
def test_a_longer_one_is_refused_for_its_points(tmp_path, rows):
    saved(tmp_path, "".join(f"{k},1\n" for k in range(rows)), "map.csv")
    with pytest.raises(InputError, match="limit of 100,000"):
        table_of(tmp_path, file="map.csv")


def test_a_table_states_its_decimal_mark(tmp_path):
    saved(tmp_path, "1\t1,250\n2\t1,500\n", "map.txt")
    with pytest.raises(InputError, match=r"ambiguous.*`decimal`"):
        table_of(tmp_path, file="map.txt")
    assert table_of(tmp_path, file="map.txt", decimal=",").values == (1.25, 1.5)


def test_a_table_in_a_workbook(tmp_path):
    pd.DataFrame([[1.5, 2], [3, 4]], index=[0, 1], columns=[10, 20]).to_excel(tmp_path / "a.xlsx", startcol=1)
    table = table_of(tmp_path, file="a.xlsx")
    assert (table.axes, table.values) == (((0, 1), (10, 20)), ((1.5, 2), (3, 4)))
