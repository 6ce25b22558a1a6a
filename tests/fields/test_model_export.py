"""Exported models, against exact solutions and SciPy."""

import json
import shutil

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from estigen.building.export.plant import export_model, exported
from estigen.building.export.plant.checks import verified
from estigen.building.export.plant.nominal import nominal_runs
from estigen.errors import InputError
from estigen.hil.host import HostRunner
from estigen.hil.onnx import OnnxRunner
from tests.fields.helpers import READ_U, line
from tests.helpers import ROOT, TANK, estigen_command, plant, written


def passing(spec):
    model = exported(spec)
    assert model.verdict.passed, model.verdict.summary
    return model


def test_a_stiff_field_gets_a_stable_step_in_loops():
    field = 'rate = "u_xx", initial = "sin(pi*x)", boundary = { x_low = { value = 0 }, x_high = { gradient = "flux" } }'
    rest = READ_U + "[inputs]\nflux = { steps = { range = [0, 1], hold = 0.3 } }"
    model = passing(line(field, "range = [0, 1], points = 60", rest, sample_time=0.02))
    x = np.linspace(0, 1, 60)
    for kind in (HostRunner, OnnxRunner):
        with kind(model.program, model.files) as runner:
            assert runner.step({"flux": 0})["u"] == pytest.approx(np.sin(np.pi * x), abs=1e-6)
            runner.state = np.concatenate([2 * x + np.sin(np.pi * x / 2), [0, 1]])
            fields = [runner.step({"flux": 2})["u"] for _ in range(21)]
        assert fields[-1] == pytest.approx(2 * x + np.sin(np.pi * x / 2) * np.exp(-0.1 * np.pi**2), abs=3e-4)
    assert model.fixed_step.count < 8
    assert model.files["plant_model.c"].count(b";") < 700


def test_an_input_field_is_an_array():
    spec = plant(
        """
        [space]
        x = { range = [0, 6.283185307179586], points = 24 }
        y = { range = [0, 6.283185307179586], points = 20 }
        [inputs]
        v = { profile = { std = 0.5, length = 2 } }
        [fields]
        w = { rate = "0.1*(w_xx + w_yy) - v*w_y", initial = "sin(y)", boundary = "periodic" }
        [sensors]
        w = { measures = "w(0, 0)" }
        [targets]
        peak = { equals = "max(w)" }
        """,
        sample_time=0.1,
    )
    model = passing(spec)
    with HostRunner(model.program, model.files) as runner:
        sample = [runner.step({"v": np.ones(480)}) for _ in range(11)][-1]
    exact = np.sin(np.arange(20) * np.pi / 10 - 1) * np.exp(-0.1)
    assert sample["w_field"] == pytest.approx(np.tile(exact, 24), abs=1e-3)
    assert (sample["w"], sample["peak"]) == pytest.approx((exact[0], exact.max()), abs=1e-3)


def test_a_forced_plant_with_an_angle_a_table_and_a_bound():
    spec = plant(
        """
        [parameters]
        drag = { nominal = 0.5, rel_std = 0.1, tunable = true }
        [tables]
        drive = { axes = [0, 1], values = [1, 3] }
        [inputs]
        int = { steps = { range = [0, 1], hold = 1 } }
        [states]
        angle = { rate = "speed", initial = [0, 1], wrap = [0, 6.283185307179586] }
        speed = { rate = "drive(int) + cos(2*t) - drag*speed - sin(angle)", initial = 0 }
        wear = { rate = "speed^2", initial = 0, bounds = [0, 5] }
        [sensors]
        angle = { measures = "angle", wrap = [0, 6.283185307179586], noise_std = 0.1 }
        [targets]
        speed = { equals = "speed" }
        """,
        duration=10,
        sample_time=0.05,
    )
    model = passing(spec)
    exact = solve_ivp(
        lambda t, s: [s[1], 2 + np.cos(2 * t) - 0.5 * s[1] - np.sin(s[0])], (0, 10), [0.5, 0], rtol=1e-10, atol=1e-12
    ).y[:, -1]
    with HostRunner(model.program, model.files) as runner:
        outputs = runner.run(np.full((201, 1), 0.5)).outputs[-1]
    assert outputs == pytest.approx([exact[0] % (2 * np.pi), exact[1], 5], abs=1e-3)


def test_a_stiff_lumped_plant_takes_few_steps():
    states = '[states]\nfast = { rate = "1e6*(slow - fast)", initial = 0 }\nslow = { rate = "-fast^3", initial = 1 }\n'
    model = passing(plant(states + '[sensors]\ny = { measures = "fast" }\n[targets]\nz = { equals = "slow" }'))
    with HostRunner(model.program, model.files) as runner:
        assert runner.run(np.zeros((101, 0))).outputs[-1] == pytest.approx(3**-0.5, abs=1e-3)
    assert model.fixed_step.count <= 32


def test_the_code_of_another_plant_fails_verification():
    right, wrong = (line(f'rate = "{a}*u_xx", initial = "sin(pi*x)", boundary = {{ value = 0 }}') for a in (0.5, 0.6))
    model, other = passing(right), passing(wrong)
    verdict, _ = verified(nominal_runs(right), model.fixed_step, model.program, other.files)
    assert {"single steps", "follows the simulator"} <= {check.name for check in verdict.failures}


def test_the_command_writes_into_a_discovery_folder(tmp_path):
    shutil.copy(ROOT / "examples/heated_bar.toml", tmp_path / "plant.toml")
    result = estigen_command("export", tmp_path, "--model")
    assert result.returncode == 0, result.stderr
    assert {path.suffix for path in tmp_path.glob("heated_bar_model.*")} == {".c", ".h", ".onnx", ".json"}
    assert json.loads((tmp_path / "heated_bar_model.json").read_text())["verification"]["passed"]


def test_what_cannot_be_exported_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no design\.json or plant\.toml"):
        export_model(tmp_path)
    with pytest.raises(InputError, match=r"tank\.toml: states\.level\.rate: the generated code has no clock"):
        export_model(written(tmp_path, TANK.replace("inflow - leak", "t*inflow - leak")))
    assert [path.name for path in tmp_path.iterdir()] == ["tank.toml"]


@pytest.mark.parametrize("kind", [HostRunner, OnnxRunner])
def test_a_value_that_is_not_finite_sets_the_status(kind):
    model = passing(
        plant(
            """
            [states]
            level = { rate = "where(valve > 0, 1, 0) + 1/gap - level", initial = 1, bounds = [0, 5] }
            [inputs]
            valve = { steps = { range = [-1, 1], hold = 0.3 } }
            gap = { steps = { range = [1, 2], hold = 0.3 } }
            [sensors]
            gauge = { measures = "level" }
            [targets]
            root = { equals = "sqrt(gap)" }
            """
        )
    )
    with kind(model.program, model.files) as runner:
        # The where() hides the NaN, and the bound the infinity. A root of a negative number spoils only itself.
        for bad, after in (([np.nan, 1], 4), ([1, np.inf], 4), ([1, 0], 4), ([1, -1], 0)):
            assert runner.run([[1, 1], bad, [1, 1], [1, 1]]).status.tolist() == [0, 4, after, after]
        assert runner.run([[1, 1]], state=[[np.inf, 1]]).status.tolist() == [4]
