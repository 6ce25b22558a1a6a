"""`step_range`: the simulator, the filter, the guard on `dt`, logs and the FMU."""

import numpy as np
import pytest
from scipy.linalg import expm

import estigen
from estigen.building.export.plant import exported
from estigen.codegen.program import NOT_FINITE, OUTSIDE_ENVELOPE, WARMING_UP
from estigen.data.scenarios.simulator import simulate
from estigen.errors import InputError
from estigen.families.kalman.recipe import LEVEL, process_knob
from estigen.families.registry import families_for
from estigen.model.schemes import Scheme
from tests.helpers import TANK, spec_of, written
from tests.kalman.helpers import assert_verified, compiled, estimator, sources, trials

UNEVEN = """
name = "uneven"
sample_time = 0.05
step_range = [0.025, 0.1]
[states]
x = { rate = "v", initial = [-1, 1] }
v = { rate = "u - 4*x - v", initial = [-1, 1], process_noise = 0.1 }
[inputs]
u = { signal = "2*sin(3*t)" }
[sensors]
position = { measures = "x", noise_std = 0.02, period = 0.2 }
drive = { measures = "u" }
[targets]
speed = { equals = "v" }
[scenarios]
duration = 10
count = 24
"""
FLOW = np.array([[0, 1, 0], [-4, -1, 1], [0, 0, 0]])


def test_the_scenarios_follow_their_own_clock():
    runs = simulate(spec_of(UNEVEN)).recordings
    steps, (_, u, dt, fresh), states = runs.sensors[:, 2], runs.take([3]).sensors.T, runs.take([3]).truth.states
    assert [steps.min(), steps.mean(), steps.max()] == pytest.approx([0.025, 0.05, 0.1], rel=0.02)
    times = np.cumsum(dt) - dt[0]
    assert np.allclose(u, 2 * np.sin(3 * times))
    assert np.array_equal(fresh[1:], np.diff(times // 0.2) > 0)
    moved = np.array([expm(FLOW * h) @ [*x, held] for h, x, held in zip(dt[1:], states, u, strict=False)])
    assert np.allclose(moved[:, 0], states[1:, 0], atol=1e-6)
    assert np.std((states[1:, 1] - moved[:, 1]) / np.sqrt(dt[1:])) == pytest.approx(0.1, rel=0.15)


def test_the_filter_is_the_textbook_one_for_those_steps():
    rows, x, p, held, expected = sources(UNEVEN).test.take([0]).sensors, np.zeros(2), np.eye(2), 0.0, []
    for y, u, dt, fresh in rows:
        flow = expm(FLOW * dt)[:2]
        x, p, held = flow @ [*x, held], flow[:, :2] @ p @ flow[:, :2].T + np.diag([0, 0.1**2 * dt]), u
        gain = fresh * p[:, 0] / (p[0, 0] + 0.02**2)
        x, p = x + gain * (y - x[0]), p - np.outer(gain, p[0])
        expected.append(x[1])
    found = estimator(UNEVEN, Scheme("rk4", 2), {LEVEL: -9.0}).run(rows, [0, len(rows)]).estimates[:, 0]
    assert np.allclose(found[60:], expected[60:], atol=3e-4)


def test_a_scheme_must_be_stable_at_the_longest_step():
    stiff = UNEVEN.replace('rate = "v"', 'rate = "30*(v - x)"')
    assert trials(stiff.replace("step_range", "# ")).steps.is_stable(Scheme("euler"))
    assert not trials(stiff).steps.is_stable(Scheme("euler"))


@pytest.mark.parametrize("smooth", [False, True])
def test_c_onnx_and_the_dense_reference_agree(smooth):
    text = UNEVEN.replace("period = 0.2", "previous = true, bias_std = 0.1").replace('"u" }', '"u", noise_std = 0.3 }')
    tracked, memories = (trials(text).survey.tracked("u", smooth),), (("position", int(smooth)),)
    chosen = estimator(text, "trapezoid", {process_knob("u"): 0.0}, tracked=tracked, memories=memories)
    assert_verified(chosen, text)


@pytest.mark.parametrize(
    ("given", "taken", "bit", "is_lost"),
    [
        (np.nan, 0.05, NOT_FINITE, True),
        (np.inf, 0.05, NOT_FINITE, True),
        (-0.01, 0.05, OUTSIDE_ENVELOPE, True),
        (30.0, 0.1001, OUTSIDE_ENVELOPE, True),
        (0.0, 1e-9, OUTSIDE_ENVELOPE, False),
    ],
)
def test_a_bad_step_is_replaced_and_flagged(given, taken, bit, is_lost):
    bad, good = (sources(UNEVEN).test.take([0]).sensors for _ in range(2))
    bad[150, 2], good[150, 2] = given, taken
    with compiled(estimator(UNEVEN)) as runner:
        first, second = runner.run(bad), runner.run(good)
    assert np.allclose(first.outputs, second.outputs, atol=1e-5)
    assert (first.status[149], first.status[150], first.status[-1]) == (0, bit, 0)
    assert bool(first.status[151] & WARMING_UP) == is_lost


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    return estigen.build(written(folder, UNEVEN), folder / "out")


def test_dt_is_a_port_between_the_values_and_the_flags(built):
    assert [port.name for port in built.program.inputs] == ["position", "drive", "dt", "position_valid"]
    rows = sources(UNEVEN).test.take([0]).sensors[:30]
    with estigen.Stepper(built) as stepper:
        stepped = [stepper.step(dict(zip(built.spec.input_columns, row, strict=True)))["speed"] for row in rows]
        with pytest.raises(InputError, match="seconds since the last call"):
            stepper.step({"drive": 0})
    assert np.allclose(stepped, built.predict(rows)[:, 0], atol=1e-4)


def test_run_takes_the_step_from_the_time_of_the_log(built, command, tmp_path):
    rows, log = sources(UNEVEN).test.take([0]).sensors, tmp_path / "log.csv"
    table = np.column_stack([100 + np.cumsum(rows[:, 2]), rows[:, [0, 1, 3]]])
    np.savetxt(log, table, delimiter=",", header="time,position,drive,position_valid", comments="")
    assert command("run", built.folder, log, "-o", tmp_path / "estimates.csv")[0] == 0
    found = np.genfromtxt(tmp_path / "estimates.csv", delimiter=",", names=True)
    assert np.allclose(found["speed"], built.predict(rows)[:, 0], atol=1e-4)
    np.savetxt(log, table * [0.01, 1, 1, 1], delimiter=",", header="time,position,drive,position_valid", comments="")
    status, printed = command("run", built.folder, log, "-o", tmp_path / "estimates.csv")
    assert status == 2
    assert "step_range" in printed


def test_the_fmu_takes_the_step_from_its_clock(built, command):
    pytest.importorskip("fmpy")
    status, printed = command("export", built.folder, "--fmu", "--a2l")
    assert status == 0, printed
    assert "dt_range" in next(built.folder.rglob("*.a2l")).read_text()


def test_the_exported_plant_has_even_steps():
    assert exported(spec_of(UNEVEN)).verdict.passed


def test_families_that_count_samples_are_left_out():
    offered = families_for(spec_of(UNEVEN))
    assert [family.method for family in offered.families] == ["kalman"]
    assert "step_range" in offered.left_out["filters"]
    assert not families_for(spec_of(TANK)).left_out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.025,", "0.06,", "mean step"),
        ("drive =", "dt =", "Rename the sensor"),
        ('rate = "v"', 'next = "v"', r"states\.x\.next"),
        ("period", "delay", r"sensors\.position\.delay"),
    ],
)
def test_what_cannot_vary_is_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        spec_of(UNEVEN.replace(old, new))
