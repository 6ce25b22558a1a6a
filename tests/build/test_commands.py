import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from estigen.spec.reader import read_spec
from tests.helpers import ROOT, TANK, estigen_command, written


def test_help_imports_nothing_heavy():
    script = "import sys, estigen.commands; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "sympy", "pydantic", "matplotlib", "rich"} & set(modules)
    assert "build" in estigen_command("--help").stdout


@pytest.mark.parametrize("text", [TANK.replace("noise_std", "noise"), TANK.replace("inflow - leak", "t - leak"), None])
def test_bad_input_gets_one_message_and_status_2(tmp_path, text):
    spec = written(tmp_path, text) if text else tmp_path / "tank.toml"
    done = estigen_command("--quiet", "build", spec, "-o", tmp_path / "out")
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {spec}: ")
    assert done.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_init_writes_a_spec_and_never_overwrites(tmp_path):
    assert estigen_command("init", "valve", "--from", "throttle", cwd=tmp_path).returncode == 0
    example = read_spec(ROOT / "examples/throttle.toml")
    assert read_spec(tmp_path / "valve.toml") == example.model_copy(update={"name": "valve"})
    assert estigen_command("init", "valve", cwd=tmp_path).returncode == 2
    assert "'throttle'" in estigen_command("init", "other", "--from", "throtle", cwd=tmp_path).stderr
    assert read_spec(tmp_path / "valve.toml").states == example.states


def test_simulated_scenarios_replay_through_the_c(tank, tmp_path):
    spec, scenarios, replayed = written(tmp_path, TANK), tmp_path / "scenarios.csv", tmp_path / "replayed.csv"
    assert estigen_command("simulate", spec, "-o", scenarios, "--count", 3).returncode == 0
    assert estigen_command("run", tank.folder, scenarios, "-o", replayed, "--backend", "c").returncode == 0
    given = pd.read_csv(scenarios)
    assert list(given) == ["scenario", "time", "gauge", "pump", "outflow"]
    expected = np.vstack([tank.predict(run) for _, run in given.groupby("scenario")])
    np.testing.assert_allclose(pd.read_csv(replayed)[["outflow"]], expected, atol=1e-3)
    assert estigen_command("simulate", spec, "-o", spec).returncode == 2
    assert spec.read_text() == TANK
