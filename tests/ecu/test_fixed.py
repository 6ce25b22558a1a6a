import json
import re
from dataclasses import replace

import numpy as np
import pytest
import sympy

import estigen
from benchmarks.codegen_polynomials import random_powers
from estigen.building.scaling import measure_ranges
from estigen.building.verification import read_stimulus, verify
from estigen.building.verification.targets import verify_on_core
from estigen.codegen.builder import Builder
from estigen.codegen.emit import emit
from estigen.codegen.errors import CodegenError
from estigen.codegen.fixed_point.conversion import to_fixed
from estigen.codegen.functions import Clamp, Pick, Select
from estigen.hil.cores import CORES
from estigen.hil.emulated import EmulatedRunner
from estigen.hil.host import HostRunner
from estigen.hil.interpreted import InterpretedRunner
from tests.codegen.helpers import compile_strictly
from tests.ecu.helpers import edited
from tests.helpers import written

TRAPPING = ("-O1", "-fsanitize=undefined", "-fno-sanitize-recover=all")


def converted(program, inputs):
    return to_fixed(program, measure_ranges(program, inputs, np.array([0, len(inputs)])))


def of_two(**formulas):
    b = Builder("pair", "float64")
    x, y = b.input("x"), b.input("y")
    for name, formula in formulas.items():
        b.output(name, formula(b, x, y))
    return b.finish()


def any_counts(rng, rows, scales):
    """Extremes, small counts and everything between, as the values that they stand for."""
    counts = rng.integers(-(2**31), 2**31, (rows, len(scales))) >> rng.integers(0, 8, (rows, len(scales)))
    extremes = rng.choice([-(2.0**31) + 1, 2.0**31 - 1, np.nan, 0, -1, 1], counts.shape)
    return np.where(rng.random(counts.shape) < 0.3, extremes, counts) * scales


def assert_c_is_the_model_for_any_bits(program, rows=3000):
    rng = np.random.default_rng(0)
    inputs, states = (any_counts(rng, rows, s) for s in (program.fixed.input_scales, program.fixed.state_scales))
    with HostRunner(program, emit(program), TRAPPING) as host:
        found = host.run(inputs, np.arange(rows + 1), states)
    expected = InterpretedRunner(program).run(inputs, np.arange(rows + 1), states)
    for part in ("outputs", "status", "state"):
        assert np.array_equal(getattr(found, part), getattr(expected, part))
    for column, port in zip(found.outputs.T, program.outputs, strict=True):
        assert port.range is None or port.range[0] <= column.min() <= column.max() <= port.range[1]


@pytest.mark.parametrize(("size_x", "size_y"), [(7, 3), (1e-9, 1e-7), (1e12, 1e11)])
def test_each_operation_matches_numpy_at_any_size(size_x, size_y, tmp_path):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 4000)) * [[size_x], [size_y]]
    cases = {
        "line": (lambda b, x, y: 0.3 * x - y / 4 + size_x, 0.3 * x - y / 4 + size_x),
        "product": (lambda b, x, y: -x * abs(y), -x * abs(y)),
        "ratio": (lambda b, x, y: x / (abs(y) + size_y / 50), x / (abs(y) + size_y / 50)),
        "chosen": (lambda b, x, y: Select(x < y, x, -y), np.where(x < y, x, -y)),
        "limited": (lambda b, x, y: Clamp(x, -size_x / 3, size_x / 5), np.clip(x, -size_x / 3, size_x / 5)),
        "least": (lambda b, x, y: Select(x < size_x / 3, x, size_x / 3), np.minimum(x, size_x / 3)),
        "most": (lambda b, x, y: Select(x < size_x / 3, size_x / 3, x), np.maximum(x, size_x / 3)),
        "whole": (lambda b, x, y: sympy.floor(x * (5 / size_x)), np.floor(x * (5 / size_x))),
        "sine": (lambda b, x, y: sympy.sin(x * (9 / size_x)), np.sin(x * (9 / size_x))),
        "cosine": (lambda b, x, y: sympy.cos(x * (9 / size_x)), np.cos(x * (9 / size_x))),
    }
    if size_x == 7:
        cases["angle"] = (lambda b, x, y: sympy.atan2(y, x), np.arctan2(y, x))
    inputs = np.column_stack([x, y])
    program = converted(of_two(**{name: case[0] for name, case in cases.items()}), inputs)
    found = InterpretedRunner(program).run(inputs).outputs
    for column, (name, (_, exact)) in zip(found.T, cases.items(), strict=True):
        assert np.abs(column - exact).max() < 1e-6 * np.abs(exact).max(), name
    assert_c_is_the_model_for_any_bits(program)
    compile_strictly(tmp_path, emit(program), "-O2")


def random_estimator(seed):
    """Filters, taps and a fed-back estimate under a rational read-out, on sensors of any size and offset."""
    rng, b = np.random.default_rng(seed), Builder("random", "float64")
    sizes = 10 ** rng.uniform(-6, 6, 2)
    offsets = sizes * rng.choice([0, 1, 100], 2)
    scaled = [b.let("scaled", (b.input(f"u{i}") - offsets[i]) * (1 / sizes[i])) for i in range(2)]
    line, slow, past = b.delay_line("line", 7), b.state("slow"), b.state("past")
    b.push(line, scaled[0])
    b.update(slow, slow + rng.uniform(0.01, 0.5) * (scaled[1] - slow))
    variables = b.linear("variables", [*scaled, Pick(line, 6), slow, 0.05 * past], rng.normal(size=(4, 5)) / 2)
    above, below = b.elements(b.polynomial("fit", variables, random_powers(4, 4, 12, seed), rng.normal(size=(2, 12))))
    divisor = b.let("divisor", Select(below > 0.5, below, 0.5)) if seed % 2 else 1
    estimate = b.let("estimate", Clamp(above / divisor, -9, 9))
    b.update(past, estimate)
    b.output("y", estimate * sizes[0], range=(-9 * sizes[0], 9 * sizes[0]))
    return b.finish(), offsets + sizes * rng.uniform(-1, 1, (1200, 2))


@pytest.mark.parametrize("seed", range(10))
def test_random_estimators_are_precise_on_unseen_input_and_never_overflow(seed):
    program, inputs = random_estimator(seed)
    fixed = converted(program, inputs[:1000])
    exact, found = (InterpretedRunner(form).run(inputs[1000:]).outputs for form in (program, fixed))
    assert np.percentile(np.abs(found - exact), 80) < 1e-4 * np.ptp(exact)
    assert_c_is_the_model_for_any_bits(fixed)


def test_a_value_far_beyond_training_saturates_and_keeps_its_sign():
    program = converted(of_two(cube=lambda b, x, y: x**3 + y), np.array([[-1.0, 0], [1, 1]]))
    inside, beyond, far, farther = (
        InterpretedRunner(program).run([[1, 0], [2.5, 0], [1e6, 0], [-1e30, 0]]).outputs[:, 0]
    )
    assert [inside, beyond, far, farther] == pytest.approx([1, 2.5**3, 27, -27], rel=1e-5)


def test_a_sensor_that_saturates_sets_the_status():
    program = converted(of_two(cube=lambda b, x, y: x**3 + y), np.array([[-1.0, 0], [1, 1]]))
    with HostRunner(program, emit(program)) as host:
        assert host.run([[1, 0], [2.9, 0], [3.1, 0], [0, -1.1], [0, 0]]).status.tolist() == [0, 0, 2, 2, 0]


@pytest.mark.parametrize("kind", ["state", "factor", "quotient"])
def test_a_value_that_saturates_while_the_sensors_are_usual_sets_the_status(kind):
    b = Builder("inner", "float64")
    x, y, total = b.input("x", range=(0, 2)), b.input("y", range=(0, 2)), b.state("total")
    gap = b.let("gap", x - y)
    b.update(total, total + gap if kind == "state" else 0)
    b.output("z", {"state": total, "factor": gap**2, "quotient": b.let("ratio", x / y)}[kind])
    alike = np.linspace(0.1, 2, 50)[:, None] + np.resize([[0.01, 0], [0, 0.01]], (50, 2))
    program, apart = converted(b.finish(), alike), np.column_stack([np.linspace(1, 2, 200), np.ones(200)])
    with HostRunner(program, emit(program)) as host:
        assert not host.run(alike).status.any()
        trace = host.run(apart)
    wrong = np.abs(trace.outputs - InterpretedRunner(b.finish()).run(apart).outputs)[:, 0] > 1e-6
    assert 0 < wrong.sum() < 200
    assert trace.status.tolist() == (2 * wrong).tolist()


def test_a_counter_holds_what_training_never_made_it_reach():
    b = Builder("alarm")
    left = b.state("left")
    b.update(left, Select(b.input("x") > 100, 5000, Select(left > 0, left - 1, left)))
    b.output("y", left)
    program = converted(b.finish(), np.array([[0.0], [1.0]]))
    assert InterpretedRunner(program).run([[99], [101], [0], [0]]).outputs.ravel().tolist() == [0, 0, 5000, 4999]


@pytest.mark.parametrize(
    ("formula", "message"), [(lambda b, x, y: sympy.exp(x), "no form for exp"), (lambda b, x, y: 1 + x / y, "divisor")]
)
def test_what_cannot_be_scaled_is_refused(formula, message):
    with pytest.raises(CodegenError, match=message):
        converted(of_two(z=formula), np.array([[-1.0, -1], [1, 1]]))


def test_a_build_is_integer_only_as_accurate_and_three_times_cheaper_on_an_m0(fixed_design):
    design, stimulus = fixed_design, read_stimulus(fixed_design.folder)
    files, floating = design.files(), design.program.floating
    code = re.sub(r"/\*.*?\*/", "", (files["tank.c"] + files["tank.h"]).decode(), flags=re.DOTALL)
    assert not re.search(r"\b(float|double)\b", code)
    assert "TANK_SENSOR_gauge_SCALE" in code
    assert "TANK_TARGET_outflow_SCALE" in code
    counts, soft = (
        EmulatedRunner(design.program, files, "cortex-m0"),
        EmulatedRunner(floating, emit(floating), "cortex-m0"),
    )
    assert [name for name in counts.machine.image.symbols if not re.match("tank_|The|Run|Spoil|Load|Store", name)] == []
    inputs, truth = stimulus.sensors[stimulus.rows(0)], stimulus.targets[stimulus.rows(0)]
    traces = [runner.run(inputs, record_states=True) for runner in (counts, soft)]
    errors = [np.percentile(np.abs(trace.outputs - truth)[50:], 80) for trace in traces]
    assert errors[0] <= 1.05 * errors[1]
    costs = [runner.footprint(inputs[50:80], traces[1].states[50:80]).instructions_typical for runner in (counts, soft)]
    assert 3 * costs[0] <= costs[1]
    assert_c_is_the_model_for_any_bits(design.program)


def test_a_build_passes_on_every_core(fixed_tank):
    design = estigen.load(fixed_tank)
    for core in CORES:
        result = verify_on_core(design.program, design.files(), design.estimator.run, read_stimulus(fixed_tank), core)
        assert result.verdict.passed, result.verdict.summary


def test_verification_sees_one_count_and_a_range_that_is_too_narrow(fixed_tank):
    design, stimulus = estigen.load(fixed_tank), read_stimulus(fixed_tank)

    def failed(design, files):
        return {check.name for check in verify(design.program, files, design.estimator.run, stimulus).failures}

    assert not failed(design, design.files())
    off_by_one = edited(design.files(), "tank.c", "return status;", "estimates->outflow ^= 1; return status;")
    assert "single steps" in failed(design, off_by_one)
    narrow = replace(design, ranges={**design.ranges, "input gauge": [0.4, 0.5]})
    assert failed(narrow, narrow.generated()) == {"free runs"}


def test_a_design_without_its_ranges_is_bad_input(fixed_tank, tmp_path, command):
    stored = json.loads((fixed_tank / "design.json").read_text())
    del stored["ranges"]["input gauge"]
    (tmp_path / "design.json").write_text(json.dumps(stored))
    status, printed = command("verify", tmp_path)
    assert status == 2
    assert "no usable range for input gauge" in printed


@pytest.mark.parametrize("varying", [False, True])
def test_rounding_does_not_pile_up_in_a_very_slow_filter(varying):
    b = Builder("slow", "float64")
    x, level, started = b.input("x"), b.state("level"), b.state("started")
    b.update(started, 1)
    gain = b.let("gain", Select(started < 0.5, 1, 1e-5)) if varying else 1e-5
    b.update(level, level + gain * b.let("gap", x - level))
    b.output("y", level)
    inputs = np.sin(np.arange(400_000) * 1e-5)[:, None] + np.random.default_rng(0).normal(0, 0.1, (400_000, 1))
    traces = []
    for program in (b.finish(), converted(b.finish(), inputs)):
        with HostRunner(program, emit(program)) as host:
            traces.append(host.run(inputs).outputs)
    assert np.abs(traces[1] - traces[0]).max() < 1e-4


WHEEL = """
name = "wheel"
sample_time = 0.01
[states]
theta = { rate = "omega", initial = [-3, 3], wrap = [-3.141592653589793, 3.141592653589793] }
omega = { rate = "2*(u - omega)", initial = [5, 15] }
[inputs]
u = { steps = { range = [5, 15], hold = [0.3, 1] } }
[sensors]
encoder = { measures = "theta", noise_std = 0.05, wrap = [-3.141592653589793, 3.141592653589793] }
tacho = { measures = "omega", noise_std = 0.5, period = 0.05 }
[targets]
angle = { equals = "theta", wrap = [-3.141592653589793, 3.141592653589793] }
speed = { equals = "omega" }
[scenarios]
duration = 3
count = 30
[design]
arithmetic = "fixed"
budget = 400
"""


def test_angles_and_a_slow_sensor_work_and_auto_leaves_out_the_kalman_filter(tmp_path):
    design = estigen.build(written(tmp_path, WHEEL), tmp_path / "out")
    assert design.estimator.core.method != "kalman"
    assert_c_is_the_model_for_any_bits(design.program)
    sensors = read_stimulus(design.folder).sensors[:100]
    with estigen.Stepper(design) as stepper:
        speeds = [stepper.step({"encoder": a, "tacho": b if fresh else None})["speed"] for a, b, fresh in sensors]
    assert speeds[50:] == pytest.approx(design.predict(sensors)[50:, 1], abs=1e-3)
