import datetime
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from estigen.commands.inspect import inspect_command
from estigen.errors import InputError
from estigen.formats.read import read_arrays, read_log
from tests.logs.helpers import SHARED, elapsed, needs_shared, saved, signal

TIME = np.arange(400) * 0.25
SPEED = np.random.default_rng(0).normal(size=400).round(6)


def excel(path):
    stamps = [datetime.datetime(2024, 1, 31, 23, 59, 30) + datetime.timedelta(seconds=t) for t in TIME]
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["Bench 4"]}).to_excel(book, sheet_name="Cover", index=False)
        pd.DataFrame({"at": stamps, "speed [rpm]": SPEED}).to_excel(book, index=False, startrow=2, startcol=1)


def parquet(path):
    pd.DataFrame({"speed": SPEED}, index=pd.to_datetime(TIME, unit="s", utc=True)).to_parquet(path)


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_group("run").attrs["MATLAB_class"] = np.bytes_("struct")
        for name, values in {"Time": TIME, "speed": SPEED}.items():
            file["run"].create_dataset(name, data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")


def simulink(path):
    signals = np.array([(-SPEED, "load"), (SPEED, "<speed>")], dtype=[("values", "O"), ("label", "O")])
    scipy.io.savemat(path, {"scope": {"time": TIME, "signals": signals}})


def mdf(path, **options):
    asammdf = pytest.importorskip("asammdf")
    with asammdf.MDF() as file:
        file.append([asammdf.Signal(TIME[::4], TIME[::4], name="slow")])
        file.append([asammdf.Signal(SPEED, TIME, name="speed", unit="rpm", **options)])
        file.save(path)


def mdf_3(path):
    asammdf = pytest.importorskip("asammdf")
    with asammdf.MDF(version="3.30") as file:
        file.append([asammdf.Signal(SPEED, TIME, name="speed\\ETKC:1")])
        file.save(path).rename(path)


def tdms(path):
    nptdms = pytest.importorskip("nptdms")
    with nptdms.TdmsWriter(path) as file:
        file.write_segment([nptdms.ChannelObject("Bench", "speed", SPEED, {"wf_increment": 0.25})])


WRITERS = {
    "a.xlsx": excel,
    "a.parquet": parquet,
    "struct.mat": lambda path: scipy.io.savemat(path, {"run": {"Time": TIME, "speed": SPEED, "gain": 2}}),
    "beside.mat": lambda path: scipy.io.savemat(path, {"tout": TIME, "run": {"speed": SPEED}}),
    "simulink.mat": simulink,
    "v73.MAT": matlab_73,
    "a.npz": lambda path: np.savez(path, t=TIME, speed=SPEED),
    "a.mf4": mdf,
    "a.dat": mdf_3,
    "a.tdms": tdms,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_values_and_their_time(tmp_path, name):
    WRITERS[name](tmp_path / name)
    speed = signal(tmp_path / name, "speed")
    np.testing.assert_array_equal(speed.values, SPEED)
    np.testing.assert_allclose(elapsed(speed), TIME, atol=1e-6)


WITHOUT_PANDAS = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
import numpy
from pathlib import Path
from estigen.commands.inspect import inspect_command
from estigen.formats.write import write_csv
for path in Path().iterdir():
    inspect_command(path)
write_csv(Path("out.csv"), {"x": numpy.ones(3)})
"""


def test_only_mdf_needs_pandas(tmp_path):
    names = WRITERS.keys() - {"a.mf4", "a.dat"}
    for name in names:
        WRITERS[name](tmp_path / name)
    pd.DataFrame({"at": pd.to_datetime(TIME, unit="s"), "speed": SPEED}).to_csv(tmp_path / "a.csv", index=False)
    done = subprocess.run([sys.executable, "-c", WITHOUT_PANDAS], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.count("0.25 ") >= len(names) + 1, done.stderr
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(tmp_path, name, share, capfd):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        signal(path, "speed")
    assert capfd.readouterr() == ("", "")


def test_whole_numbers_beside_decimal_commas_in_a_workbook(tmp_path):
    pd.DataFrame({"speed": [1, "1,5", 2]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert signal(tmp_path / "a.xlsx", "speed").values.tolist() == [1, 1.5, 2]


def test_invalid_mdf_samples_have_no_value(tmp_path):
    mdf(tmp_path / "a.mf4", invalidation_bits=SPEED > 1)
    np.testing.assert_array_equal(signal(tmp_path / "a.mf4", "speed").values, np.where(SPEED > 1, np.nan, SPEED))


def test_pickled_objects_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", speed=np.array([{}, {}], dtype=object))
    with pytest.raises(InputError, match="pickled"):
        read_log(tmp_path / "a.npz")


def test_arrays_keep_their_axes_cells_and_complex_values(tmp_path):
    field = np.arange(24).reshape(2, 3, 4) + 1j
    cell = np.array([np.ones((2, 5)), np.zeros((2, 3)), None], dtype=object)[:2]
    scipy.io.savemat(tmp_path / "a.mat", {"s": {"u": field}, "runs": cell, "title": "x"})
    arrays = read_arrays(tmp_path / "a.mat")
    assert arrays.keys() == {"s.u", "runs"}
    np.testing.assert_array_equal(arrays["s.u"], field)
    assert [run.shape for run in arrays["runs"]] == [(2, 5), (2, 3)]


def test_inspect_shows_units_rates_and_gaps(tmp_path, capsys):
    rows = "".join(f"{t},1\n" for t in [0, 0.1, 0.2, 0.3, 5.3, 5.4])
    inspect_command(saved(tmp_path, "time,\x1b[2Joil [bold]\n" + rows))
    line = capsys.readouterr().out.splitlines()[2]
    assert line.split()[:4] == ["\\x1b[2Joil", "bold", "6", "10"]
    assert "1, longest 5 s at 0.3 s" in line


@needs_shared
@pytest.mark.parametrize(
    ("file", "name", "unit", "rows", "start", "step"),
    [
        ("551_Cap_1C.csv", "Voltage", "V", 397, 7616.735, 10),
        ("ASAP2_Demo_V171.mf4", "ASAM.M.SCALAR.UBYTE.FORM_X_PLUS_4", "rpm", 1240, 0.0226568, 0.01),
        ("ASAP2_Demo_V171.mf4", "ASAM.M.SCALAR.SBYTE.LINEAR_MUL_2", "m/s", 12402, 0.0134136, 0.001),
        ("raw1.tdms", "First Channel", "Volts", 2000, 0, 2e-5),
        ("SingleDataFreeSwing_1_Dt_0_0001.mat", "Theta1", "", 231757, 60, 1e-4),
        ("aquisicao_02_mpc_modelo_NARX.mat", "In2", "", 56748, 0, 1e-3),
    ],
)
def test_files_from_instruments(file, name, unit, rows, start, step):
    if file.endswith(("mf4", "tdms")):
        pytest.importorskip("asammdf" if file.endswith("mf4") else "nptdms")
    found = signal(SHARED / "log_formats" / file, name)
    assert (found.unit, len(found.values)) == (unit, rows)
    assert (found.clock.seconds[0], found.clock.period) == pytest.approx((start, step), rel=1e-3)


@needs_shared
def test_a_simulink_dataset_gets_advice():
    with pytest.raises(InputError, match=r"Simulink\.SimulationData\.Dataset.*Structure with time"):
        read_log(SHARED / "log_formats" / "SinglePendulumArm_RawData_1.mat")
