import json
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest

from estigen.errors import InputError
from estigen.studies.sweep import workers as sweep_workers
from estigen.studies.sweep.grid import cells_of
from tests.helpers import QUICK, TANK, estigen_command, written

GRID = ["--vary", "noise=1,5", "--vary", "sensors=gauge+pump,pump,gauge", "--vary", "design.budget=3,500"]


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    done = estigen_command("sweep", written(folder, QUICK), *GRID, "--workers", 1, "-o", folder / "out")
    assert done.returncode == 1
    assert "6 of 12 cells failed" in done.stderr
    return folder


def started(stack, *arguments):
    process = stack.enter_context(
        subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stderr=subprocess.DEVNULL)
    )
    stack.callback(process.kill)
    return process


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def finished_cells(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("cells/*/verification.npz")}


def test_the_table_answers_which_sensors_matter(serial):
    table = pd.read_csv(serial / "out/sweep.csv")
    assert (table["result"] == "failed").tolist() == (table["design.budget"] == 3).tolist()
    assert table["message"][0].startswith("No estimator fits a budget of 3")
    rms = table[table["result"] == "ok"].set_index(["sensors", "noise"])["outflow.rms"]
    assert rms["gauge+pump", 1] < rms["gauge+pump", 5] < rms["pump", 5]
    limit = table[table["result"] == "ok"].set_index(["sensors", "noise"])["outflow.limit"]
    assert limit["gauge+pump", 1] < limit["gauge+pump", 5] < limit["pump", 5]
    metrics = json.loads((serial / "out" / table["folder"][1] / "metrics.json").read_bytes())
    assert metrics["targets"]["outflow"]["rms"] == pytest.approx(rms["gauge+pump", 1])


def test_a_killed_sweep_resumes_and_survives_a_killed_process(serial, tmp_path):
    command = ["estigen", "sweep", serial / "tank.toml", *GRID, "--workers", 2, "-o", tmp_path]
    with ExitStack() as stack:
        started(stack, *command)
        wait_until(lambda: finished_cells(tmp_path))
    kept = finished_cells(tmp_path)
    assert 0 < len(kept) < 6
    with ExitStack() as stack:
        sweep = started(stack, *command)

        def workers():
            return [
                child for child in psutil.Process(sweep.pid).children() if "spawn_main" in " ".join(child.cmdline())
            ]

        wait_until(lambda: len(workers()) == 2)
        time.sleep(0.5)
        workers()[0].kill()
        assert sweep.wait(300) == 1
    assert kept.items() <= finished_cells(tmp_path).items()
    assert (tmp_path / "sweep.csv").read_bytes() == (serial / "out/sweep.csv").read_bytes()


def test_a_dask_cluster_gives_the_same_although_a_worker_dies(serial, tmp_path):
    pytest.importorskip("distributed")
    card, local = (
        tmp_path / "scheduler.json",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with ExitStack() as stack:
        started(stack, "distributed.cli.dask_scheduler", *local, "--port", 0, "--scheduler-file", card)
        wait_until(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        options = [address, *local, "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path]
        workers = [started(stack, "distributed.cli.dask_worker", *options) for _ in range(2)]
        sweep = started(stack, "estigen", "sweep", serial / "tank.toml", *GRID, "--scheduler", address, "-o", tmp_path)
        wait_until(lambda: finished_cells(tmp_path))
        workers[0].send_signal(signal.SIGKILL)
        assert len(finished_cells(tmp_path)) < 6
        assert sweep.wait(300) == 1
    assert (tmp_path / "sweep.csv").read_bytes() == (serial / "out/sweep.csv").read_bytes()


def test_keys_and_values(tmp_path):
    variations = [
        "sensors.*.noise_rel=0.5",
        "dispersion=3",
        "design.method=window, filters",
        "states.level.initial=[1,2],0",
    ]
    cells = cells_of(written(tmp_path, TANK), variations)
    assert [cell.document["design"]["method"] for cell in cells] == ["window", "window", "filters", "filters"]
    assert [cell.document["states"]["level"]["initial"] for cell in cells[:2]] == [[1, 2], [0, 0]]
    assert cells[0].document["sensors"]["pump"] == {"measures": "inflow", "noise_rel": 0.5}
    assert cells[0].document["parameters"]["leak"]["rel_std"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("variation", "cause"),
    [
        ("design.budgte=1,2", "'budget'"),
        ("sensors.gage.noise_std=1", "'gauge'"),
        ("sensors=gauge+pmp", "'pump'"),
        ("sensors.*.bias_std=1", "no entry has"),
        ("noise=-1", "0 or more"),
        ("design.budget", "design.budget=100,400"),
    ],
)
def test_a_bad_variation_is_refused(tmp_path, variation, cause):
    with pytest.raises(InputError, match=cause):
        cells_of(written(tmp_path, TANK), [variation])


def test_workers_get_nothing_that_belongs_to_one_operating_system(tmp_path, monkeypatch):
    sent = []

    class Cluster(ThreadPoolExecutor):
        def submit(self, _, *arguments):
            sent.append(pickle.dumps(arguments))
            return super().submit(sweep_workers.Result)

    monkeypatch.setattr(sweep_workers, "_cluster", lambda _: Cluster())
    list(sweep_workers.build_cells({"cell": {}}, tmp_path / "tank.toml", 1, "cluster"))
    assert [b"pathlib" in each for each in sent] == [False]
