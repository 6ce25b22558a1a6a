import csv
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import estigen
from estigen.commands.run import Backend, run_command
from estigen.commands.verify import verify_command
from estigen.errors import InputError, NoResultError
from estigen.formats.write import write_csv as write_columns
from tests.logs.helpers import saved, write_csv

HOSTILE = "<script>x</script> */ =1"
SPEC = f"""
name = "lag"
sample_time = 0.5
[logs]
train = ["train.csv"]
channels = {{ u = "{HOSTILE}" }}
[sensors]
drive = {{ measures = "2*u", unit = "V" }}
[targets]
level = {{ equals = "y", unit = "{HOSTILE}" }}
[design]
method = "narx"
"""
TIME = np.arange(300) / 2
DRIVE = np.random.default_rng(1).normal(size=300)


def plant(drive):
    return lfilter([0.2], [1, -0.8], drive)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    u = np.random.default_rng(0).normal(size=600)
    write_csv(folder / "train.csv", time=np.arange(600) / 2, y=plant(2 * u), **{HOSTILE: u})
    return estigen.build(saved(folder, SPEC, "lag.toml"), folder / "out").folder


def replayed(built, folder, backend="c", **columns):
    run_command(built, write_csv(folder / "log.csv", **columns), folder / "out.csv", Backend(backend))
    return pd.read_csv(folder / "out.csv")


@pytest.mark.parametrize("backend", Backend)
def test_each_backend_gives_the_plant(built, tmp_path, backend):
    table = replayed(built, tmp_path, backend, time=TIME, drive=DRIVE)
    assert list(table) == ["time", "level", "status"]
    np.testing.assert_array_equal(table["time"], TIME)
    np.testing.assert_allclose(table["level"][50:], plant(DRIVE)[50:], atol=1e-3)
    assert table["status"][0] == 1


def test_a_log_like_the_training_logs_is_read_by_the_spec(built, tmp_path):
    table = replayed(built, tmp_path, **{HOSTILE: DRIVE / 2})
    assert list(table) == ["level", "status"]
    np.testing.assert_allclose(table["level"][50:], plant(DRIVE)[50:], atol=1e-3)


def test_a_lost_value_keeps_its_row_and_sets_the_status(built, tmp_path):
    table = replayed(built, tmp_path, time=TIME, drive=np.where(TIME == 60, np.nan, DRIVE))
    assert np.flatnonzero(table["status"] & 4).tolist() == [120]
    assert np.isfinite(table["level"]).all()


@pytest.mark.parametrize(
    "index", [{"time": np.r_[TIME, TIME + 999]}, {"scenario": np.repeat([0, 1], 300), "time": np.r_[TIME, TIME]}]
)
def test_the_estimator_starts_afresh_after_a_gap_and_in_each_scenario(built, tmp_path, index):
    table = replayed(built, tmp_path, drive=np.r_[DRIVE, DRIVE], **index)[["level", "status"]].to_numpy()
    np.testing.assert_array_equal(table[:300], table[300:])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"drvie": DRIVE}, "no channel 'drive'. Did you mean 'drvie'"),
        ({"drive [mV]": DRIVE}, "is in 'mV', but the design takes drive in 'V'"),
        ({"drive": DRIVE * np.nan}, "has no value at any sample"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(built, tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        replayed(built, tmp_path, time=TIME, **columns)
    assert not (tmp_path / "out.csv").exists()


def test_the_output_never_overwrites_an_input(built, tmp_path):
    log = write_csv(tmp_path / "log.csv", drive=DRIVE)
    for output in (tmp_path / "." / "log.csv", built / "design.json", built / "lag.c"):
        with pytest.raises(InputError, match="would overwrite"):
            run_command(built, log, output)


def test_names_and_units_stay_text(built, tmp_path):
    assert "<script>x" not in (built / "report.html").read_text(encoding="utf-8")
    assert HOSTILE not in (built / "lag.h").read_text(encoding="utf-8")
    write_columns(tmp_path / "a.csv", {"=1+1": TIME, 'a,"b"': TIME})
    assert next(csv.reader((tmp_path / "a.csv").read_text().splitlines())) == ["'=1+1", 'a,"b"']


def test_verify_notices_a_changed_macro(built, tmp_path):
    header = shutil.copytree(built, tmp_path / "copy") / "lag.h"
    header.write_bytes(header.read_bytes().replace(b"SAMPLE_TIME 0.5F", b"SAMPLE_TIME 0.25F"))
    with pytest.raises(NoResultError, match=r"LAG_SAMPLE_TIME is 0\.25, and the design has 0\.5"):
        verify_command(header.parent)
