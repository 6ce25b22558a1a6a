"""An estimate that the design cannot vouch for never has a valid status."""

import json

import numpy as np
import pytest

import estigen
from tests.helpers import ROOT, written

OVEN = """
name = "oven"
sample_time = 2
parameters.lag = { nominal = 2400, rel_std = 0.02 }
states.wall = { rate = "(20 + 4*power - wall)/lag", initial = [19, 21] }
inputs.power = { steps = { range = [0, 50], hold = [20, 80] } }
sensors.meter = { measures = "power", noise_std = 0.2 }
targets.heat = { equals = "wall" }
scenarios = { duration = 500, count = 32 }
"""
STORED = ROOT / "tests" / "stored" / "version1"


def stepped(design, sensors, backend="c"):
    with estigen.Stepper(design, backend) as estimator:
        samples = [estimator.step(dict(zip(design.spec.sensors, row, strict=True))) for row in sensors]
    return np.array([sample.outputs for sample in samples]), np.array([sample.status for sample in samples])


def regenerated(name, folder):
    (folder / "design.json").write_bytes((STORED / name / "design.json").read_bytes())
    for file, content in estigen.load(folder).generated().items():
        (folder / file).write_bytes(content)
    return estigen.load(folder)


@pytest.fixture(scope="module")
def oven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oven")
    return estigen.build(written(folder, OVEN), folder / "out")


@pytest.mark.parametrize("backend", ["c", "onnx"])
@pytest.mark.parametrize("power", [8, 45])
def test_a_plant_that_settles_after_the_scenarios_is_followed_or_flagged(oven, power, backend):
    estimates, status = stepped(oven, np.full((5000, 1), power), backend)
    truth = 20 + 4 * power * (1 - np.exp(-2 * np.arange(5000) / 2400))
    assert np.abs(estimates[:, 0] - truth)[status == 0].max() < 2 * oven.error_bounds["heat"]
    assert status[-1] == (2 if power == 45 else 0)


def test_the_build_says_that_its_scenarios_end_before_the_plant_settles(oven):
    warnings = json.loads((oven.folder / "metrics.json").read_text())["warnings"]
    assert any("end before the plant settles" in warning and "heat" in warning for warning in warnings)


def test_a_bound_that_the_spec_gives_sets_no_bit(tmp_path):
    text = OVEN.replace('equals = "wall"', 'equals = "wall", bounds = [0, 100]') + 'design.method = "kalman"'
    estimates, status = stepped(estigen.build(written(tmp_path, text), tmp_path / "out"), np.full((3000, 1), 45))
    assert (estimates[-1, 0], status[-1]) == (100, 0)


def test_a_rotor_that_turns_backwards_is_flagged(tmp_path):
    speed, angle = -800, -800 * 1e-4 * np.arange(3000)
    voltages = 0.02 * speed * np.column_stack([-np.sin(angle - speed * 0.5e-4), np.cos(angle - speed * 0.5e-4)])
    estimates, status = stepped(regenerated("rotor", tmp_path), np.hstack([0 * voltages, voltages]))
    assert status[-500:].all()
    assert not (np.abs(estimates[:, 1] - speed) > 100)[status == 0].any()


@pytest.mark.parametrize("name", ["logs_narx", "narx", "narx_fixed"])
def test_a_loop_that_stops_at_its_own_limits_is_flagged(name, tmp_path):
    stored = json.loads((STORED / name / "design.json").read_text())
    # As if the training data had covered only the middle of the range.
    (head,), outputs = stored["core"]["readout"]["heads"], stored["core"]["outputs"]
    head["limits"] = [-0.5, 0.5]
    stored["envelope"]["targets"] = [
        [outputs["offsets"][0] + 0.5001 * side * outputs["matrix"][0][0] for side in (-1, 1)]
    ]
    (tmp_path / "design.json").write_text(json.dumps(stored))
    high = np.array(stored["envelope"]["sensors"]) @ [0.1, 0.9]
    assert stepped(estigen.load(tmp_path), np.tile(high, (600, 1)), "python")[1][-1] == 2


def test_a_parameter_that_is_held_at_the_designers_limit_is_flagged(tmp_path):
    stored = json.loads((STORED / "kalman_key_off" / "design.json").read_text())
    stored["core"]["settings"]["variables"][1]["limits"][1] = 1e-6
    (tmp_path / "design.json").write_text(json.dumps(stored))
    heating = 0.0021
    settled = np.tile([(30 + 600 * heating * 36) / 100, 6, 30], (1500, 1))
    assert stepped(estigen.load(tmp_path), settled, "python")[1][-1] == 2
