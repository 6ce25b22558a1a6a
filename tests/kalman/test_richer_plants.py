"""Discrete states, noise that varies, pseudo-measurements, plausible ranges and inputs at key-off."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import dlsim

import estigen
from estigen.building.export.plant import exported
from estigen.codegen.emit import emit
from estigen.codegen.program import OUTSIDE_ENVELOPE
from estigen.data.scenarios.simulator import simulate
from estigen.errors import InputError
from estigen.families.kalman.recipe import LEVEL
from estigen.hil.host import HostRunner
from estigen.model.schemes import Scheme
from estigen.spec.reader import document_of, spec_from
from tests.helpers import spec_of, written
from tests.kalman.helpers import SPRING, WINDING, assert_verified, compiled, estimator, p80, sources, trials

DISCRETE = """
name = "discrete"
sample_time = 0.25
[states]
a = { next = "0.9*a + 0.3*b", initial = [-1, 1] }
b = { next = "-0.4*a - 0.6*b + u", initial = [-1, 1], process_noise = 0.2 }
[inputs]
u = { steps = { range = [-1, 1], hold = [1, 4] } }
[sensors]
y = { measures = "a", noise_std = 0.05 }
drive = { measures = "u" }
[targets]
hidden = { equals = "b" }
[scenarios]
duration = 50
count = 24
"""
A, B = np.array([[0.9, 0.3], [-0.4, -0.6]]), np.array([[0.0], [1.0]])

HYBRID = """
name = "hybrid"
sample_time = 0.1
[parameters]
gain = { nominal = 0.2, rel_std = 0.1 }
[states]
level = { rate = "valve - 2*level", initial = [0, 1] }
valve = { next = "valve + gain*(goal - level)", initial = [0, 1], bounds = [0, 3], persist = true }
[inputs]
goal = { steps = { range = [0, 2], hold = [2, 5] } }
[sensors]
gauge = { measures = "level", noise_std = 0.02 }
late = { measures = "valve", noise_std = 0.3, delay = 0.15 }
wanted = { measures = "goal" }
[targets]
opening = { equals = "valve" }
[scenarios]
duration = 20
count = 24
"""

BRAKING = """
name = "braking"
sample_time = 0.1
[states]
v = { rate = "push - 0.1*v", initial = [-1, 1], process_noise = "where(brake > 0.8, 2, 0.01)" }
[inputs]
push = { steps = { range = [-1, 1], hold = [1, 3] } }
brake = { steps = { range = [0, 1], hold = [2, 4] } }
[sensors]
wheel = { measures = "v", noise_std = "where(brake < 0.3, 2, 0.2)" }
drive = { measures = "push", noise_std = "0.1*abs(push)" }
pedal = { measures = "brake" }
[targets]
speed = { equals = "v" }
[scenarios]
duration = 30
count = 48
"""

SHAKEN = """
name = "shaken"
sample_time = 0.02
[states]
x = { rate = "v", initial = 0 }
v = { rate = "a", initial = 0 }
[inputs]
force = { multisine = { amplitude = 5, frequencies = [1, 3] } }
a = { control = "force - 4*x - 3*v" }
[sensors]
home = { measures = "x", reads = 0, noise_std = 0.05 }
meter = { measures = "a", noise_std = 0.05, bias_std = 0.1 }
[targets]
speed = { equals = "v" }
[scenarios]
duration = 20
count = 24
"""


def test_a_discrete_plant_is_simulated_as_scipy_does():
    runs = simulate(spec_of(DISCRETE.replace(", process_noise = 0.2", "")), 2).recordings.take([1])
    states, inputs = runs.truth.states, runs.truth.inputs
    assert np.allclose(states, dlsim((A, B, np.eye(2), 0 * B, 0.25), inputs, x0=states[0])[1], atol=1e-13)


def test_a_discrete_state_is_held_while_a_continuous_one_moves():
    runs = simulate(spec_of(HYBRID), 2).recordings.take([0])
    (level, valve), goal, gain = runs.truth.states.T, runs.truth.inputs[:, 0], runs.truth.parameters["gain"]
    assert np.allclose(level[1:], (valve / 2 + (level - valve / 2) * np.exp(-0.2))[:-1], atol=1e-6)
    assert np.allclose(valve[1:], np.clip(valve + gain * (goal - level), 0, 3)[:-1], atol=1e-13)
    assert np.array_equal(runs.truth.clean[2:, 1], valve[:-2])


def test_the_filter_of_a_discrete_plant_is_the_textbook_one():
    rows, x, p, expected = sources(DISCRETE).test.take([0]).sensors, np.zeros(2), np.eye(2), []
    for y, u in rows:
        gain = p[:, 0] / (p[0, 0] + 0.05**2)
        x, p = x + gain * (y - x[0]), p - np.outer(gain, p[0])
        expected.append(x[1])
        x, p = A @ x + B[:, 0] * u, A @ p @ A.T + np.diag([0, 0.2**2 * 0.25])
    found = estimator(DISCRETE, "euler", {LEVEL: -9.0}).run(rows, [0, len(rows)]).estimates[:, 0]
    assert np.allclose(found[40:], expected[40:], atol=1e-4)


def test_a_scheme_that_makes_a_sampled_loop_unstable_is_refused():
    # The plant's own step damps this loop, and Euler's, which is stable by itself, does not.
    text = HYBRID.replace('"valve - 2*level"', '"15*(valve - level)"').replace(
        "nominal = 0.2, rel_std = 0.1", "nominal = 0.95"
    )
    steps = trials(text.replace('"valve + gain*', '"gain*').replace("bounds = [0, 3], ", "")).steps
    assert steps.is_stable(Scheme("rk4", 2))
    assert not steps.is_stable(Scheme("euler"))


def test_the_exported_plant_follows_a_discrete_and_a_mixed_one():
    assert exported(spec_of(HYBRID)).verdict.passed
    model = exported(spec_of(DISCRETE))
    inputs = np.sin(np.arange(30.0))[:, None]
    with HostRunner(model.program, model.files) as runner:
        outputs = runner.run(inputs).outputs[:, -2:]
    assert model.verdict.passed
    assert np.allclose(outputs, dlsim((A, B, np.eye(2), 0 * B, 0.25), inputs)[1], atol=1e-5)


def test_a_discrete_state_runs_on_while_the_key_is_off():
    text = WINDING.replace('rate = "heating*load**2 -', 'next = "heat + heating*load**2 -')
    assert temperature_after(text, 300) == pytest.approx(30 + 50 * (1 - 1 / 600) ** 300, abs=0.4)


def temperature_after(text, seconds):
    with compiled(estimator(text, "euler")) as runner:
        runner.state = runner.run(np.tile([0.8, np.sqrt(50 / 1.2), 30], (5000, 1))).state[0]
        assert runner.restore(runner.save(), seconds)
        return runner.step([np.nan, 0, 30])["temperature"]


def test_an_input_has_its_stated_value_while_the_key_is_off():
    text = WINDING.replace("hold = [20, 100] }", "hold = [20, 100] }, off = 2").replace("40] } }", "40] }, off = 5 }")
    text = text.replace("200], persist", '200], process_noise = "0.001*load", persist')
    assert temperature_after(text, 1e6) == pytest.approx(5 + 0.002 * 2**2 * 600, abs=0.3)


def test_simulated_noise_follows_its_expression():
    runs = simulate(spec_of(BRAKING)).recordings
    (push, brake), v = runs.truth.inputs.T, runs.truth.states[:, 0]
    noise, followed = runs.sensors[:, 0] - v, runs.sample_of_row[1:] > 0
    drift = v[1:] - (10 * push + (v - 10 * push) * np.exp(-0.01))[:-1]
    assert [noise[brake < 0.3].std(), noise[brake > 0.3].std()] == pytest.approx([2, 0.2], rel=0.05)
    found = [drift[followed & rows[:-1]].std() / np.sqrt(0.1) for rows in (brake > 0.8, brake < 0.8)]
    assert found == pytest.approx([2, 0.01], rel=0.05)


def test_the_filter_follows_varying_noise_as_a_textbook_one_does():
    rows, x, p, expected = sources(BRAKING).test.take([0]).sensors, 0.0, 10.0, []
    keep, through = np.exp(-0.01), 10 * (1 - np.exp(-0.01))
    for y, push, brake in rows:
        gain = p / (p + (2 if brake < 0.3 else 0.2) ** 2)
        expected.append(x := x + gain * (y - x))
        drift = 0.1 * (2 if brake > 0.8 else 0.01) ** 2 + (through * 0.1 * push) ** 2
        x, p = keep * x + through * push, keep**2 * (1 - gain) * p + drift
    found = estimator(BRAKING, "rk4", {LEVEL: -9.0}).run(rows, [0, len(rows)]).estimates[:, 0]
    assert np.allclose(found[150:], expected[150:], atol=1e-3)


def test_a_pseudo_measurement_stops_the_drift_and_is_no_port():
    chosen, without = estimator(SHAKEN), SHAKEN.replace("home =", "# ")
    assert [port.name for port in chosen.program.inputs] == ["meter"]
    assert p80(chosen, SHAKEN) < 0.1 * p80(estimator(without), without)
    assert spec_from(document_of(chosen.spec), Path()) == chosen.spec


def test_a_value_outside_the_plausible_range_is_lost_and_flagged():
    text = SPRING.replace('"u", noise_std = 0.02', '"u", noise_std = 0.02, plausible = [-2.125, 2.125]')
    chosen, rows = estimator(text), sources(text).test.take([0]).sensors
    wild, lost = rows.copy(), rows.copy()
    wild[300:310, 1], lost[300:310, 1] = 2.13, np.nan
    with HostRunner(chosen.program, emit(chosen.program)) as runner:
        first, second = runner.run(wild), runner.run(lost)
    assert np.array_equal(first.outputs, second.outputs)
    assert (first.status[300:310] & OUTSIDE_ENVELOPE).all()
    assert np.array_equal(chosen.reference(wild, [0, len(wild)]).status, first.status)


@pytest.mark.parametrize(
    "case", [(HYBRID, "trapezoid"), (HYBRID, "exponential"), (BRAKING, "euler"), (SHAKEN, "midpoint")], ids=range(4)
)
def test_c_onnx_and_the_dense_reference_agree(case):
    assert_verified(estimator(*case), case[0])


def test_a_whole_build_takes_every_key(tmp_path):
    text = HYBRID.replace("noise_std = 0.02 }", 'noise_std = "0.01 + 0.01*goal", plausible = [-1, 5] }')
    text = text.replace("[targets]", 'usual = { measures = "valve - 2*level", reads = 0, noise_std = 1 }\n[targets]')
    built = estigen.build(written(tmp_path, text), tmp_path / "out")
    assert estigen.load(tmp_path / "out").spec == built.spec
    assert built.error_bounds["opening"] < 0.05


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (DISCRETE, "a = { next", 'a = { rate = "0", next', "both rate and next"),
        (DISCRETE, "0.3*b", "0.3*c", r"states\.a\.next"),
        (BRAKING, "0.1*abs(push)", "t", r"drive\.noise_std.*no clock"),
        (BRAKING, '"0.1*abs(push)"', "-1", r"drive\.noise_std"),
        (SHAKEN, "reads = 0,", "reads = 0, period = 1,", "period has no meaning"),
        (SHAKEN, "reads = 0, noise_std = 0.05", "reads = 0", "needs noise_std"),
        (SHAKEN, "meter =", "# ", "all of them are pseudo-measurements"),
        (SPRING, '"x", noise', '"x", wrap = [0, 1], plausible = [0, 1], noise', "wrap or plausible"),
    ],
    ids=range(8),
)
def test_bad_keys_are_named(text, old, new, message):
    with pytest.raises(InputError, match=message):
        spec_of(text.replace(old, new))


def test_the_keys_apply_to_each_element_of_a_vector():
    text = """
        name = "pair"
        sample_time = 0.1
        states.x = { size = 2, next = "0.9*x + u", initial = [-1, 1], process_noise = "[0.01, 0.1]*(1 + u*u)" }
        inputs.u = { steps = { range = [-1, 1], hold = [1, 2] } }
        sensors.level = { size = 2, measures = "x - mean(x)", reads = 0, noise_std = "[0.1, 0.2]" }
        sensors.y = { size = 2, measures = "x", noise_std = "[0.1, 0.3]", plausible = [-12, 12] }
        sensors.drive = { measures = "u" }
        targets.both = { size = 2, equals = "x" }
        scenarios = { duration = 20, count = 24 }
    """
    test, chosen = sources(text).test, estimator(text, "euler")
    assert (test.sensors[:, :2] - test.targets).std(axis=0) == pytest.approx([0.1, 0.3], rel=0.08)
    assert spec_from(document_of(chosen.spec), Path()) == chosen.spec
    assert_verified(chosen, text)


def test_implausible_values_in_a_training_log_stay_out_of_the_design(tmp_path):
    time = np.arange(1500) * 0.1
    level = np.sin(0.3 * time) + 0.5 * np.sin(0.11 * time)
    read = np.where(np.arange(1500) % 50 == 7, 2.5, level)
    np.savetxt(
        tmp_path / "log.csv", np.column_stack([time, read, 2 * level]), delimiter=",", header="time,a,b", comments=""
    )
    text = """
        name = "logged"
        sample_time = 0.1
        sensors.gauge = { measures = "a", plausible = [-2, 2] }
        targets.twice = { equals = "b" }
        logs = { train = "log.csv", channels = { a = { plausible = [-9, 9] } } }
        design = { method = "window", window = { samples = 2 }, degree = 1 }
    """
    design = estigen.build(written(tmp_path, text), tmp_path / "out")
    assert design.estimator.envelope.sensors.max() < 1.7
    assert np.abs(design.predict(read)[10:, 0] - 2 * level[10:]).max() < 0.1
