"""The generated float32 C: equal to the reference, and sound when things go wrong."""

import numpy as np
import pytest

from estigen.codegen.program import NOT_FINITE, OUTSIDE_ENVELOPE, WARMING_UP
from estigen.families.kalman.recipe import (
    DEAD_ZONE,
    JUMP,
    JUMP_MEMORY,
    JUMP_THRESHOLD,
    UNDERWEIGHTING,
)
from estigen.model.schemes import Scheme
from tests.kalman.helpers import (
    SPRING,
    WINDING,
    assert_verified,
    compiled,
    designs,
    estimator,
    estimator_of,
    recipe,
    sources,
)

WHEEL = """
name = "wheel"
sample_time = 0.01
[parameters]
drag = { nominal = 2e-9, rel_std = 0.1 }
[states]
angle = { rate = "speed", initial = [0, 6], wrap = [0, 6.283185307179586] }
speed = { rate = "push - 1e9*drag*speed", initial = [10, 40] }
[inputs]
push = { steps = { range = [20, 80], hold = [0.5, 2] } }
[sensors]
encoder = { measures = "angle", wrap = [0, 6.283185307179586], noise_std = 0.02, delay = 0.004, period = 0.02 }
[targets]
phase = { equals = "angle", wrap = [0, 6.283185307179586] }
[scenarios]
duration = 4
count = 24
"""
LATE = SPRING.replace("noise_std = 0.05", 'noise_std = 0.05, delay = "0.11 + 0.02*u", max_delay = 0.16')
CASES = {
    "underweighting": lambda: (SPRING, estimator(SPRING, Scheme("rk4", 2), {UNDERWEIGHTING: 0.0})),
    "fixed gain": lambda: (SPRING, designs(SPRING)[1]),
    "angle and jumps": lambda: (
        WHEEL,
        estimator(WHEEL, "exponential", {JUMP: -1.0, JUMP_MEMORY: 0.0, JUMP_THRESHOLD: 0.0}),
    ),
    "maps and bounds": lambda: (WINDING, estimator(WINDING, "trapezoid")),
    "delay in float64": lambda: (text := LATE + '[design]\narithmetic = "float64"', estimator(text)),
}


@pytest.mark.parametrize("case", CASES)
def test_c_and_onnx_equal_the_reference(case):
    text, chosen = CASES[case]()
    assert_verified(chosen, text)


@pytest.fixture(scope="module")
def spring():
    with compiled(estimator(SPRING)) as runner:
        yield runner


def column(runner, prefix):
    states = runner.program.states
    names = [f"{state.name}_{label}" for state in states for label in (state.axis.labels if state.axis else [""])]
    return [index for index, name in enumerate(names) if name.startswith(prefix)]


def late_error(trace, test):
    return np.sqrt(np.mean((trace.outputs - test.targets)[test.sample_of_row > 400] ** 2))


@pytest.mark.parametrize(("value", "bit"), [(np.nan, NOT_FINITE), (np.inf, NOT_FINITE), (1e30, OUTSIDE_ENVELOPE)])
def test_a_burst_is_reported_and_ridden_through(spring, value, bit):
    test = sources(SPRING).test
    burst, sensors = (test.sample_of_row >= 150) & (test.sample_of_row < 200), test.sensors.copy()
    sensors[burst] = value
    trace = spring.run(sensors, test.edges)
    assert np.isfinite(trace.outputs).all()
    assert (trace.status[burst] & bit).all()
    assert (trace.status[test.sample_of_row == 200] & WARMING_UP).all()
    assert late_error(trace, test) < 2 * late_error(spring.run(test.sensors, test.edges), test)


def test_one_plausible_spike_hardly_moves_the_estimate(spring):
    test = sources(SPRING).test
    sensors = test.sensors.copy()
    sensors[test.sample_of_row == 300, 0] += 10
    moved = spring.run(sensors, test.edges).outputs - spring.run(test.sensors, test.edges).outputs
    assert np.abs(moved).max() < 0.02


@pytest.mark.parametrize(("entry", "value"), [("x_stiffness", -3.0), ("x_v", np.nan), ("U_", np.inf)])
def test_a_filter_that_has_lost_track_starts_again(spring, entry, value):
    test = sources(SPRING).test
    before, after = (test.cut((run, *span) for run in range(len(test))) for span in ((0, 50), (50, 501)))
    state = spring.run(before.sensors, before.edges).state
    state[:, column(spring, entry)], state[:, column(spring, "D_")] = value, 1e-12
    trace = spring.run(after.sensors, after.edges, state, record_states=True)
    restarts = np.flatnonzero(trace.states[:, column(spring, "age")[0]] == 0)
    assert set(after.run_of_row[restarts]) == set(range(len(test)))
    assert (trace.status[restarts - 1] & WARMING_UP).all()
    assert late_error(trace, after) < 2 * late_error(spring.run(test.sensors, test.edges), test)


def test_the_covariance_neither_winds_up_nor_collapses_at_rest(spring):
    rest = np.random.default_rng(0).normal(0, [0.05, 0.02], (2_000_000, 2))
    trace = spring.run(rest)
    priors = [variable.variance for variable in estimator(SPRING).core.settings.variables]
    variances = trace.state[0, column(spring, "D_")]
    assert (variances > 0).all()
    assert (variances <= np.float32(priors)).all()
    assert np.abs(trace.outputs[-10_000:]).max() < 0.1


def test_an_angle_is_as_good_at_the_wrap_and_after_many_turns():
    angle = 30 * 0.01 * np.arange(1_000_000)
    fresh = np.arange(len(angle)) % 2 == 0
    with compiled(estimator(WHEEL)) as runner:
        estimates = runner.run(np.transpose([(angle - 30 * 0.004) % (2 * np.pi), fresh])).outputs[:, 0]
    assert np.abs(np.angle(np.exp(1j * (estimates - angle))))[500:].max() < 2e-3


@pytest.fixture(scope="module")
def winding():
    with compiled(estimator(WINDING, "euler")) as runner:
        yield runner


def warm_record(runner):
    """Settled at 80 degrees, in air of 30."""
    runner.reset()
    runner.state = runner.run(np.tile([0.8, np.sqrt(50 / 1.2), 30], (5000, 1))).state[0]
    return runner.save()


@pytest.mark.parametrize("seconds", [0, 300, 3000, 1e30])
def test_restoring_lets_the_plant_cool_to_the_air_for_the_time_off(winding, seconds):
    assert winding.restore(warm_record(winding), seconds)
    assert winding.step([np.nan, 0, 30])["temperature"] == pytest.approx(30 + 50 * np.exp(-seconds / 600), abs=0.4)


def test_a_restored_estimate_is_doubted_more_the_longer_it_was_off(winding):
    record, pulls = warm_record(winding), []
    for seconds in (0, 300):
        winding.restore(record, seconds)
        expected = 30 + 50 * np.exp(-seconds / 600)
        pulls.append(winding.step([expected / 100 + 0.1, 0, 30])["temperature"] - expected)
    assert abs(pulls[0]) < 0.1
    assert pulls[1] > 5


def test_a_corrupted_record_gives_a_cold_start(winding):
    record = bytearray(warm_record(winding))
    record[20] ^= 1
    assert not winding.restore(bytes(record), 0)
    first = winding.step([0.5, 0, 30])
    assert first["temperature"] == winding.run([[0.5, 0, 30]]).outputs[0, 0]
    assert first.status & WARMING_UP


def test_tunable_values_keep_their_names(winding):
    program = winding.program
    assert {entry.name for entry in program.constants if entry.tunable} == {"cooling", "response"}


def test_a_drain_far_below_the_resolution_of_float32_still_adds_up():
    cell = """
        name = "cell"
        sample_time = 0.01
        states.charge = { rate = "-load/10440", initial = [0.3, 0.9], bounds = [0, 1] }
        inputs.load = { steps = { range = [-3, 3], hold = [1, 2] } }
        sensors.current = { measures = "load" }
        targets.soc = { equals = "charge" }
        scenarios = { duration = 4, count = 12 }
    """
    with compiled(estimator(cell, "euler")) as runner:
        estimates = runner.run(np.full((360_001, 1), 0.02)).outputs[:, 0]
    assert estimates[0] - estimates[-1] == pytest.approx(0.02 * 3600 / 10440, rel=1e-3)


def resting(steps):
    return np.random.default_rng(0).normal(0, [0.05, 0.02], (steps, 2))


def test_a_dead_zone_keeps_noise_at_rest_from_teaching_a_wrong_parameter():
    drifts = []
    for chosen in (recipe(SPRING).without(DEAD_ZONE), recipe(SPRING, knobs={DEAD_ZONE: 2.0})):
        with compiled(estimator_of(SPRING, chosen)) as runner:
            early = runner.run(resting(1000)).state
            late = runner.run(resting(1_000_000), state=early).state
            drifts.append(abs(late - early)[0, column(runner, "x_stiffness")[0]])
    assert drifts[0] > 0.5
    assert drifts[1] < 0.01


def test_it_is_as_good_as_new_when_the_plant_moves_after_a_long_rest():
    test = sources(SPRING.replace("initial = [-1, 1]", "initial = 0")).test
    with compiled(designs(SPRING)[-1]) as runner:
        rested = np.repeat(runner.run(resting(2_000_000)).state, len(test), axis=0)
        trace = runner.run(test.sensors, test.edges, rested)
        assert late_error(trace, test) < 1.5 * late_error(runner.run(test.sensors, test.edges), test)
