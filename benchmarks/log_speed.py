"""Reading each log format, at two sizes, beside the bare library call: python -m benchmarks.log_speed"""

import argparse
import tempfile
from pathlib import Path

import asammdf
import h5py
import nptdms
import numpy as np
import pandas as pd
import scipy.io

from benchmarks.common import table, timed
from estigen.formats.read import read_log
from estigen.formats.resample import sampling_of, signals_of
from estigen.formats.write import write_csv

NAMES = ["speed", "load", "pressure", "flow"]
STEP = 0.01


def frame_of(rows):
    values = np.random.default_rng(0).normal(size=(rows, len(NAMES))).round(5) * 100
    return pd.DataFrame({"time": (np.arange(rows) * STEP).round(2), **dict(zip(NAMES, values.round(3).T, strict=True))})


def arrays(frame):
    return {name: frame[name].to_numpy() for name in frame}


def write_german(frame, path):
    write_csv(path, arrays(frame))
    path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")).replace(b"\n", b"\r\n"))


def write_stamped(frame, path):
    stamps = np.datetime64("2024-01-31") + (frame["time"].to_numpy() * 1000).round().astype("timedelta64[ms]")
    write_csv(path, arrays(frame) | {"time": stamps})


def write_aligned(frame, path):
    write_csv(path, arrays(frame))
    path.write_bytes(path.read_bytes().replace(b",", b"   "))


def write_hdf5(frame, path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays(frame).items():
            file.create_dataset(name, data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")


def read_hdf5(path):
    with h5py.File(path) as file:
        return [file[name][()] for name in file]


def write_mdf(frame, path):
    with asammdf.MDF() as file:
        file.append([asammdf.Signal(frame[name].to_numpy(), frame["time"].to_numpy(), name=name) for name in NAMES])
        file.save(path)


def read_mdf(path):
    with asammdf.MDF(path) as file:
        return file.select(NAMES)


def write_tdms(frame, path):
    with nptdms.TdmsWriter(path) as file:
        file.write_segment([nptdms.ChannelObject("log", n, frame[n].to_numpy(), {"wf_increment": STEP}) for n in NAMES])


# Label: file name, share of the rows, writer, bare reader and its name.
FORMATS = {
    "CSV": ("a.csv", 1, lambda frame, path: write_csv(path, arrays(frame)), pd.read_csv, "pandas"),
    "CSV, decimal commas": ("b.csv", 1, write_german, lambda path: pd.read_csv(path, sep=";", decimal=","), "pandas"),
    "CSV, date stamps": ("c.csv", 1, write_stamped, lambda path: pd.read_csv(path, parse_dates=["time"]), "pandas"),
    "aligned text": ("d.txt", 1, write_aligned, lambda path: pd.read_csv(path, sep=r"\s+"), "pandas"),
    "Excel": (
        "a.xlsx",
        0.05,
        lambda frame, path: frame.to_excel(path, index=False),
        lambda path: pd.read_excel(path, engine="calamine"),
        "pandas, calamine",
    ),
    "Parquet": ("a.parquet", 1, lambda frame, path: frame.to_parquet(path), pd.read_parquet, "pandas"),
    "MATLAB v5": ("a.mat", 1, lambda frame, path: scipy.io.savemat(path, arrays(frame)), scipy.io.loadmat, "SciPy"),
    "MATLAB v7.3": ("b.mat", 1, write_hdf5, read_hdf5, "h5py"),
    "MDF 4": ("a.mf4", 1, write_mdf, read_mdf, "asammdf"),
    "TDMS": ("a.tdms", 1, write_tdms, nptdms.TdmsFile.read, "npTDMS"),
    ".npz": ("a.npz", 1, lambda frame, path: np.savez(path, **arrays(frame)), lambda p: dict(np.load(p)), "NumPy"),
}


def read_timed(path):
    log = read_log(path)
    return signals_of(log, {name: log.channel(name) for name in NAMES})


def resample(path, signals):
    sampling = sampling_of(path, list(signals.values()), 2 * STEP)
    return [sampling.hold(signal, bridge=True) for signal in signals.values()]


def measure(label, rows, folder):
    name, share, write, bare, library = FORMATS[label]
    path, frame = folder / f"{rows}{name}", frame_of(int(rows * share))
    write(frame, path)
    signals, ours = timed(lambda: read_timed(path), repeat=3)
    np.testing.assert_allclose(signals["flow"].values, frame["flow"])
    theirs = timed(lambda: bare(path), repeat=3)[1]
    resampling = timed(lambda: resample(path, signals), repeat=3)[1]
    path.unlink()
    return label, len(frame), 1e3 * ours, 1e3 * theirs, library, 1e3 * resampling


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the smaller size")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        table(
            ["format", "rows", "estigen (ms)", "bare call (ms)", "library", "resampling (ms)"],
            (measure(label, size, Path(folder)) for label in FORMATS for size in (rows, 10 * rows)),
        )


if __name__ == "__main__":
    main()
