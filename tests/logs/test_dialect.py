"""The separator, the decimal mark and the header row, where a spec or an option states them."""

import numpy as np
import pandas as pd
import pytest

from estigen.building.replay import replay_of
from estigen.data.logs.recordings import logged_data
from estigen.errors import InputError
from estigen.formats.dialect import Dialect
from estigen.formats.read import read_log
from tests.helpers import estigen_command
from tests.logs.helpers import saved, spec_of

U = 1 + np.random.default_rng(0).integers(0, 1000, 40) / 1000


def bench(separator, decimal, head="t,u,y"):
    rows = [f"{k},{u:.3f},{u * u + k % 3:.3f}" for k, u in enumerate(U)]
    return "\n".join([head, *rows, ""]).translate(str.maketrans(",.", separator + decimal))


CASES = {
    "decimal": (bench("\t", ","), {"decimal": ","}),
    "separator": (bench("~", "."), {"separator": "~"}),
    "header_row": (bench(",", ".", "t,u,y\nTime of day,Drive,Level\nclock,input,time"), {"header_row": 1}),
}


@pytest.mark.parametrize("key", CASES)
@pytest.mark.parametrize("per_file", [False, True])
def test_a_key_settles_a_file_for_build_and_run(tmp_path, key, per_file):
    text, keys = CASES[key]
    path = saved(tmp_path, text)
    with pytest.raises(InputError, match="no channel" if key == "header_row" else f"`{key}`"):
        logged_data(spec_of(tmp_path, train="log.csv"), tmp_path)
    spec = spec_of(tmp_path, **({"train": {"file": "log.csv", **keys}} if per_file else {"train": "log.csv", **keys}))
    np.testing.assert_allclose(logged_data(spec, tmp_path).train.sensors[:, 0], U)
    np.testing.assert_allclose(replay_of(spec, path).inputs[:, 0], U)


@pytest.mark.parametrize(
    "keys", [{"decimal": ","}, {"separator": ";", "decimal": ","}, {"header_row": 3}, {"header_row": 0}]
)
@pytest.mark.parametrize("text", [bench(",", "."), bench(";", ".") + "40;0.5;1\n"])
def test_run_reads_a_file_of_another_kind_as_it_is(tmp_path, keys, text):
    spec = spec_of(tmp_path, train="bench.csv", **keys)
    np.testing.assert_allclose(replay_of(spec, saved(tmp_path, text)).inputs[:40, 0], U)


def test_an_option_wins_over_the_design(tmp_path):
    spec, path = spec_of(tmp_path, train="bench.csv", decimal=","), saved(tmp_path, bench("\t", ","))
    np.testing.assert_allclose(replay_of(spec, path, None, Dialect(decimal=".")).inputs[:, 0], 1000 * U)


def test_a_cell_that_contradicts_the_stated_mark_is_refused(tmp_path):
    log = read_log(saved(tmp_path, "t;u\n0;1,5\n1;2.5\n"), Dialect(decimal=","))
    with pytest.raises(InputError, match=r"line 3: '2\.5' in column 'u' does not have the decimal mark"):
        log.channel("u").read()


@pytest.mark.parametrize(
    ("text", "dialect", "name", "unit"),
    [
        ("0,1\n1.5,0\n2.5,0\n", Dialect(header_row=1), "0", ""),
        ("x\n" * 1500 + "u,v\nV,1\n1.5,0\n2.5,0\n", Dialect(header_row=1501), "u", "V"),
        ("u,v\n1.5,0\n2.5,0\n", Dialect(header_row=0), "column1", ""),
        ("u\n1,5\n2,5\n", Dialect(decimal=","), "u", ""),
        ('u,v\n"1,500",0\n"2,500",0\n', Dialect(decimal=","), "u", ""),
    ],
    ids=["numbers as names", "long preamble", "no names", "one column", "quoted commas"],
)
def test_files_that_cannot_be_judged(tmp_path, text, dialect, name, unit):
    channel = read_log(saved(tmp_path, text), dialect).channel(name)
    assert (channel.values.tolist(), channel.unit) == ([1.5, 2.5], unit)


def test_a_workbook_keeps_its_true_numbers_under_a_stated_mark(tmp_path):
    pd.DataFrame({"u": [1.234, "1,234", "1.234"]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_log(tmp_path / "a.xlsx", Dialect(decimal=",")).channel("u").values.tolist() == [1.234, 1.234, 1234]


def test_inspect_takes_the_options(tmp_path):
    path = saved(tmp_path, "rig 4\n0~1\n1,250~7\n2,500~8\n")
    shown = estigen_command("inspect", path, "--separator", "~", "--decimal", ",", "--header-row", 2)
    assert "1.25 to 2.5" in shown.stdout
    refused = estigen_command("inspect", path, "--separator", "semi")
    assert refused.returncode == 2
    assert "Give one character" in refused.stderr
