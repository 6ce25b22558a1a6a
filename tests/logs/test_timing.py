import numpy as np
import pytest

from estigen.errors import InputError
from tests.helpers import TANK, estigen_command, written
from tests.logs.helpers import saved, signal, write_csv

ROWS = np.arange(200)


def timed(folder, name, times, choice=None):
    return signal(write_csv(folder / "log.csv", **{name: times}, x=np.sin(ROWS)), "x", choice)


@pytest.mark.parametrize("name", ["T", "Ts", "T_oil", "t_winding", "T_s", "T_min"])
def test_a_steadily_rising_temperature_is_not_taken_for_the_time(tmp_path, name):
    with pytest.raises(InputError, match=r"time or a temperature.*--time none"):
        timed(tmp_path, name, 20 + 0.05 * ROWS)
    assert timed(tmp_path, name, 20 + 0.05 * ROWS, False).clock is None
    assert timed(tmp_path, name, 20 + 0.05 * ROWS, name).clock.name == name


@pytest.mark.parametrize("name", ["T [°C]", "temps [°C]", "second_pressure"])
def test_other_ramps_are_no_clock(tmp_path, name):
    assert timed(tmp_path, name, 20 + 0.05 * ROWS).clock is None


@pytest.mark.parametrize(
    ("name", "first", "step"),
    [
        ("T [s]", 20, 0.05),
        ("t_sim", 0, 0.05),
        ("ts", 20, 0.05),
        ("t_abs", 1.7e9, 0.5),
        ("runtime_sec", 20, 0.05),
        ("time", 45352, 1),
        ("time", 45352, 0.5),
        ("time", 45352, 0.0324),
        ("timestamp", 45352, 0.1),
        ("timestamp [s]", 45352, 0.5),
    ],
)
def test_seconds_stay_seconds(tmp_path, name, first, step):
    assert timed(tmp_path, name, first + step * ROWS).clock.period == pytest.approx(step)


@pytest.mark.parametrize(("name", "hours"), [("timestamp", 12), ("timestamp", 24), ("Time stamp", 6), ("time", 2)])
def test_serial_dates_that_could_be_seconds_are_refused(tmp_path, name, hours):
    with pytest.raises(InputError, match=f"seconds or {hours} h.*time_s or time_d"):
        timed(tmp_path, name, 45352 + hours / 24 * ROWS)
    assert timed(tmp_path, "time_d", 45352 + hours / 24 * ROWS).clock.period == pytest.approx(3600 * hours)


def test_rounded_serial_dates_are_days(tmp_path):
    assert timed(tmp_path, "time", np.round(45352 + ROWS / 1440, 5)).clock.period == pytest.approx(60, abs=1)


def test_the_unit_tells_minutes_from_hours(tmp_path):
    assert signal(saved(tmp_path, "time [mm:ss],x\n00:59,1\n01:00,2\n01:01,3\n"), "x").clock.period == 1


def test_inspect_reads_what_simulate_writes(tmp_path):
    estigen_command("simulate", written(tmp_path, TANK), "-o", tmp_path / "runs.csv", "--count", 3)
    shown = estigen_command("inspect", tmp_path / "runs.csv")
    assert shown.returncode == 0, shown.stderr
    assert "3 scenarios" in shown.stdout
    assert next(line for line in shown.stdout.splitlines() if "gauge" in line).split()[2:4] == ["10", "0.1"]


def test_time_that_falls_within_a_scenario_is_still_refused(tmp_path):
    shown = estigen_command("inspect", saved(tmp_path, "scenario,time\n0,0\n0,1\n1,0\n1,2\n1,1\n"))
    assert shown.returncode == 2
    assert "line 6: the time 'time' runs backwards" in shown.stderr
