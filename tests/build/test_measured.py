"""What a build claims, against measured test logs and against the status."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import estigen
from estigen.data.scenarios.simulator import simulate
from estigen.studies.sweep.run import sweep
from tests.helpers import TANK, estigen_command, spec_of, written

QUICK = '[design]\nmethod = "window"\nwindow = { samples = 4, stride = 2 }\ndegree = 1\n'


def bench(folder, limits, logs=""):
    """The tank, with a log whose reference is 0.5 off while the level is above 1."""
    rng = np.random.default_rng(0)
    pump = np.repeat(rng.uniform(size=40), 30)
    level = lfilter([0, 2 * (1 - np.exp(-0.05))], [1, -np.exp(-0.05)], pump)
    log = pd.DataFrame({"time": np.arange(1200) / 10, "gauge": level + rng.normal(0, 0.002, 1200), "pump": pump})
    log["flow"] = 0.5 * level + 0.5 * (log["gauge"] > 1)
    log["Leak rate"] = np.where(np.arange(1200) < 900, 0.5, np.nan)
    log.to_csv(folder / "bench.csv", index=False)
    text = TANK.replace('unit = "m/s"', f'unit = "m/s", log = "flow", require = [{limits}]')
    return written(folder, f'{text}{QUICK}[logs]\ntest = "bench.csv"\n{logs}'), log


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_bytes())


def test_a_requirement_that_the_test_log_misses_fails_the_build_everywhere(tmp_path):
    spec, log = bench(tmp_path, '{ metric = "rms", limit = 0.15 }')
    done = estigen_command("build", spec, "-o", tmp_path / "out", "--junit", tmp_path / "junit.xml")
    assert done.returncode == 1
    design, metrics = estigen.load(tmp_path / "out"), metrics_in(tmp_path / "out")
    run = design.estimator.run(log[["gauge", "pump"]].to_numpy(), np.array([0, len(log)]))
    errors = run.estimates[:, 0] - log["flow"].to_numpy()
    simulated, measured = metrics["requirements"]
    assert (metrics["passed"], simulated["passed"], measured["passed"]) == (False, True, False)
    assert measured["value"] == pytest.approx(np.sqrt(np.mean(errors[50:] ** 2)), rel=1e-4)
    assert re.search(r"Met: .* test scenarios\)\nMISSED: .* on the test logs", done.stdout)
    assert "1 of 2 requirements missed, on the test logs" in (tmp_path / "out/report.html").read_text()
    (failure,) = ElementTree.parse(tmp_path / "junit.xml").findall(".//failure")
    assert "on the test logs" in failure.get("message")
    held = np.mean(np.abs(errors[run.status == 0]) <= design.error_bounds["outflow"])
    (macro,) = re.findall(r"ERROR_BOUND .*", (tmp_path / "out/tank.h").read_text())
    assert held < 0.7
    assert f"{100 * held:.0f} % of valid samples in the test logs" in macro
    assert design.generated() == design.files()


def test_when_and_after_choose_the_samples_of_the_log(tmp_path):
    scopes = ['when = "level < 1"', 'when = "gauge > 1", after = 10', 'when = "outflow > 0.8 and inflow > 0.5"']
    scopes += ['when = "leak > 0.4"', 'when = "leak*inflow > 0", logs = false']
    limits = ", ".join(f'{{ metric = "rms", limit = 0.15, {scope} }}' for scope in scopes)
    spec, log = bench(tmp_path, limits, 'channels = { leak = "Leak rate" }')
    with pytest.raises(estigen.NoResultError, match="on the test logs"):
        estigen.build(spec, tmp_path / "out")
    metrics = metrics_in(tmp_path / "out")
    measured, late = metrics["requirements"][5:], log[50:]
    counts = [(late.gauge < 1).sum(), (log.gauge[100:] > 1).sum(), ((late.flow > 0.8) & (late.pump > 0.5)).sum(), 850]
    assert [outcome["samples"] for outcome in measured] == counts
    assert [outcome["passed"] for outcome in measured] == [True, False, False, False]
    assert any("leak > 0.4 has no value at 300 samples" in warning for warning in metrics["warnings"])


def test_a_condition_that_the_log_cannot_give_is_refused(tmp_path):
    spec, _ = bench(tmp_path, '{ metric = "rms", limit = 9, when = "leak > 0.4" }')
    with pytest.raises(estigen.InputError, match=r"bench\.csv, which does not give leak.*logs = false"):
        estigen.build(spec, tmp_path / "out")


def test_a_sweep_counts_a_miss_on_the_test_log(tmp_path):
    spec, _ = bench(tmp_path, '{ metric = "rms", limit = 0.15 }')
    (row,) = sweep(spec, ["design.budget=500"], tmp_path / "out", 1)
    assert row["result"] == "missed"
    assert "on the test logs" in row["message"]
    assert row["outflow.rms"] < 0.15 < row["outflow.measured_rms"]
    assert "RMS on the test logs" in (tmp_path / "out/report.html").read_text()


LATE = """
name = "late"
sample_time = 0.05
states = { angle = { rate = "u", initial = [-180, 180], wrap = [-180, 180] } }
inputs.u = { steps = { range = [-60, 60], hold = [1, 4] } }
inputs.sky = { steps = { range = [-1, 1], hold = [2, 8] } }
targets = { course = { equals = "angle", wrap = [-180, 180] } }
scenarios = { duration = 30, count = 40 }
design = { method = "kalman" }
[sensors]
gyro = { measures = "u", noise_std = 0.5, bias_std = 1 }
fix = { measures = "angle", noise_std = 2, wrap = [-180, 180], valid_when = "sky > 0" }
"""


def test_the_bound_is_about_valid_samples(tmp_path):
    design = estigen.build(written(tmp_path, LATE), tmp_path / "out")
    fresh = simulate(spec_of("seed = 5" + LATE), 200).recordings
    run = design.estimator.run(fresh.sensors, fresh.edges)
    sizes = np.abs((run.estimates - fresh.targets + 180) % 360 - 180)
    assert design.error_bounds["course"] == pytest.approx(np.quantile(sizes[run.status == 0], 0.95), rel=0.3)
    assert design.error_bounds["course"] < 0.1 * np.quantile(sizes, 0.95)
    reported = metrics_in(design.folder)["targets"]["course"]
    assert reported["coverage"] > 0.9
    assert reported["valid_share"] < 0.95


def test_the_bound_from_logs_leaves_out_the_warm_up(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(8):
        u = rng.normal(size=400)
        y = np.append(rng.normal(size=100), u[:-100]) + rng.normal(0, 0.01, 400)
        pd.DataFrame({"u": u, "y": y}).to_csv(tmp_path / f"run{index}.csv", index=False)
    text = """
    name = "delay"
    sample_time = 1
    logs = { train = "run[0-5].csv", test = "run[67].csv" }
    sensors = { u = { measures = "u" } }
    targets = { y = { equals = "y" } }
    design = { method = "window", window = { samples = 3, stride = 50 }, degree = 1 }
    """
    design = estigen.build(written(tmp_path, text), tmp_path / "out")
    assert design.error_bounds["y"] == pytest.approx(0.0196, rel=0.2)
    assert metrics_in(design.folder)["targets"]["y"]["coverage"] == pytest.approx(0.95, abs=0.04)
