"""Rotations, against SciPy's."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import kstest

import estigen
from estigen.building.export.plant import exported
from estigen.data.recordings import errors_of
from estigen.data.scenarios.simulator import simulate
from estigen.errors import InputError
from estigen.families.registry import families_for
from estigen.hil.host import HostRunner
from estigen.model.schemes import Scheme
from estigen.spec.reader import document_of, spec_from
from tests.helpers import ROOT, spec_of
from tests.kalman.helpers import assert_verified, compiled, estimator, p80, sources

TURNING = """
name = "turning"
sample_time = 0.05
[states]
q = { rotation = true, rate = "w", initial = "any" }
[inputs]
w = { size = 3, steps = { range = [-2, 2], hold = [0.3, 1] } }
[sensors]
gyro = { size = 3, measures = "w", noise_std = 0.02 }
up = { size = 3, measures = "rotate(inverse(q), [0, 0, 1])", noise_std = 0.02 }
north = { size = 3, measures = "rotate(inverse(q), [1, 0, 0])", noise_std = 0.05 }
[targets]
pose = { equals = "q" }
[scenarios]
duration = 8
count = 16
"""

HANGING = """
name = "hanging"
sample_time = 0.02
[parameters]
weight = { nominal = 4, rel_std = 0.1 }
[definitions]
down = "rotate(inverse(q), [0, 0, 1])"
[states]
heat = { rate = "0.1*(down[2] - heat)", initial = [0, 1], persist = true }
q = { rotation = true, rate = "w", initial = 0.5, process_noise = 0.01 }
w = { size = 3, rate = "weight*cross([0, 0, 1], down) - w + push", initial = [-1, 1] }
[inputs]
push = { size = 3, steps = { range = [-1, 1], hold = [0.5, 1] } }
[sensors]
drive = { size = 3, measures = "push", noise_std = 0.01 }
tilt = { size = 2, measures = "down[:2]", noise_std = 0.01 }
bearing = { measures = "rotate(q, [1, 0, 0])[1]", noise_std = 0.01, delay = 0.03 }
[targets]
spin = { equals = "w[0]" }
warmth = { equals = "heat" }
[scenarios]
duration = 4
count = 16
"""


def scipys(quaternions):
    return Rotation.from_quat(np.roll(quaternions, -1, axis=-1))


def test_a_rotation_turns_about_the_axes_of_its_body():
    runs = simulate(spec_of(TURNING), 2).recordings.take([1])
    q, w = scipys(runs.truth.states), runs.truth.inputs
    assert (q[1:].inv() * (q * Rotation.from_rotvec(0.05 * w))[:-1]).magnitude().max() < 1e-6
    assert np.allclose(runs.truth.clean[:, 3:6], q.inv().apply([0, 0, 1]))
    assert np.allclose(np.linalg.norm(runs.truth.states, axis=1), 1, atol=1e-14)


def test_starts_are_uniform_among_the_rotations_that_are_allowed():
    def starts(text):
        runs = simulate(spec_of(text.replace("duration = 8", "duration = 0.2")), 1000).recordings
        return scipys(runs.truth.states[runs.edges[:-1]])

    found, uniform = starts(TURNING), Rotation.random(4000, np.random.default_rng(0))
    assert kstest(found.magnitude(), uniform.magnitude()).pvalue > 0.01
    assert kstest(found.apply([0, 0, 1])[:, 0], "uniform", (-1, 2)).pvalue > 0.01
    assert starts(TURNING.replace('"any"', "0.3")).magnitude().max() == pytest.approx(0.3, abs=0.002)


def test_process_noise_is_an_angle_about_each_axis():
    runs = simulate(spec_of(TURNING.replace('rate = "w"', "rate = 0, process_noise = 0.1"))).recordings
    q = scipys(runs.truth.states)
    turns = (q[:-1].inv() * q[1:]).as_rotvec()[runs.sample_of_row[1:] > 0]
    assert turns.std(axis=0) == pytest.approx([0.1 * np.sqrt(0.05)] * 3, rel=0.06)


def test_the_error_of_a_rotation_is_the_angle_whatever_the_signs():
    a, b = np.random.default_rng(0).normal(size=(2, 50, 4))
    errors = errors_of(a, b, spec_of(TURNING).target_wraps)
    assert np.allclose(errors, (scipys(a) * scipys(b).inv()).magnitude()[:, None])
    assert np.allclose(errors_of(-a, a, spec_of(TURNING).target_wraps), 0)


def textbook(rows, q):
    """A multiplicative filter with its error in body axes, started at the truth."""
    p, held = 1e-3 * np.eye(3), np.zeros(3)
    for row in rows:
        turn = Rotation.from_rotvec(0.05 * held)
        q, p, held = q * turn, turn.as_matrix().T @ p @ turn.as_matrix() + (0.05 * 0.02) ** 2 * np.eye(3), row[:3]
        seen = q.inv().apply([[0, 0, 1], [1, 0, 0]])
        h = np.vstack([np.cross(np.eye(3), each) for each in seen])
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + np.diag(np.repeat([0.02, 0.05], 3) ** 2))
        q, p = q * Rotation.from_rotvec(gain @ (row[3:] - seen.ravel())), p - gain @ h @ p
        yield q


def test_the_filter_comes_to_agree_with_a_textbook_one():
    text = TURNING.replace("duration = 8", "duration = 30")
    run = sources(text).test.take([0])
    expected = Rotation.concatenate(list(textbook(run.sensors, scipys(run.targets[0]))))
    found = scipys(estimator(text, "euler").run(run.sensors, run.edges).estimates)
    assert (found * expected.inv()).magnitude()[400:].max() < 2e-4


@pytest.mark.parametrize(
    ("text", "scheme", "memory"),
    [
        (TURNING.replace("[states]", "step_range = [0.03, 0.07]\n[states]"), "euler", None),
        (HANGING, Scheme("midpoint", 2), 0),
        (HANGING, "trapezoid", 2),
    ],
    ids=range(3),
)
def test_c_onnx_and_the_dense_reference_agree(text, scheme, memory):
    chosen = estimator(text, scheme, memories=() if memory is None else (("bearing", memory),))
    assert_verified(chosen, text)
    assert p80(chosen, text) < 0.02


def test_the_attitude_is_held_while_the_key_is_off():
    run = sources(HANGING).test.take([0])
    with compiled(estimator(HANGING)) as runner:
        runner.state = runner.run(run.sensors).state[0]
        assert runner.restore(runner.save(), 1e4)
        assert runner.step(run.sensors[-1])["warmth"] == pytest.approx(
            scipys(run.truth.states[-1, 1:5]).as_matrix()[2, 2], abs=0.01
        )


def test_the_example_finds_any_attitude_and_says_when_it_has():
    design, random = estigen.load(ROOT / "generated/attitude"), np.random.default_rng(0)
    poses = Rotation.concatenate([Rotation.random(200, random), Rotation.from_rotvec(np.pi * np.eye(3))])
    still = np.hstack([np.zeros((len(poses), 3)), -poses.inv().apply([0, 0, 9.81]), poses.inv().apply([19, 0, 45])])
    rows = np.repeat(still, 150, axis=0) + np.repeat([0.005, 0.05, 0.4], 3) * random.normal(size=(150 * len(poses), 9))
    with HostRunner(design.program, design.files()) as runner:
        trace = runner.run(rows, np.arange(len(poses) + 1) * 150)
    errors = (scipys(trace.outputs) * poses[np.repeat(np.arange(len(poses)), 150)].inv()).magnitude()
    assert errors[149::150].max() < 0.05
    assert errors[trace.status == 0].max() < 0.1
    assert np.mean(trace.status[149::150] == 0) > 0.95


def test_the_exported_plant_turns_as_scipy_does():
    model, w = exported(spec_of(TURNING)), np.tile([1.0, -2.0, 0.5], (2000, 1))
    with HostRunner(model.program, model.files) as runner:
        q = runner.run(w).outputs[:, -4:]
    assert model.verdict.passed
    assert (scipys(q) * Rotation.from_rotvec(0.05 * np.arange(2000)[:, None] * w).inv()).magnitude().max() < 5e-3
    assert np.allclose(np.linalg.norm(q, axis=1), 1, atol=1e-6)


def test_polynomials_are_left_out_only_for_a_target_that_is_a_rotation():
    spec = spec_of(TURNING)
    assert "either sign" in families_for(spec).left_out["window"]
    assert not families_for(spec_of(TURNING.replace('"q" }', '"rotate(q, [1, 0, 0])[2]" }'))).left_out
    assert spec_from(document_of(spec), ROOT / "plant.toml") == spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('rate = "w"', 'rate = "q"', r"states\.q\.rate.*vector of 4.*vector of 3"),
        ('rate = "w"', 'next = "q"', "Remove next"),
        ('"any"', "90", "radians"),
        ('"any"', '"all"', '"any"'),
        ('"any"', '"any", persist = true', "Remove persist"),
        ('"any"', '"any", process_noise = "q"', r"process_noise.*scalar"),
        ('"q" }', '"q", require = { metric = "over", limit = 1 } }', "without a sign"),
    ],
)
def test_bad_keys_are_named(old, new, message):
    with pytest.raises(InputError, match=message):
        spec_of(TURNING.replace(old, new))
