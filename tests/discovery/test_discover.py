from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.signal import lfilter, lsim
from sympy import sin

from benchmarks import discovery_systems as systems
from estigen.errors import InputError, NoResultError
from estigen.identify.discovery import Stages, discover
from tests.discovery.helpers import assert_finds, lorenz, noisy, spring, x, x_t

SHARED = Path(__file__).parents[3] / "shared" / "data"
T = np.linspace(0, 20, 1001)


@pytest.mark.parametrize(
    ("simulator", "tolerance"),
    list(zip(systems.SIMULATORS, [0.03, 0.06, 0.012, 0.004, 0.003, 0.004, 0.025], strict=True)),
)
def test_the_seven_systems_at_ten_percent_noise(simulator, tolerance):
    system = simulator()
    found = discover(**system.measured(0.1))
    assert_finds(found, system.truth, tolerance)
    name, values = next(iter(system.fields.items()))
    assert found.noise[name] == pytest.approx(0.1 * values.std(), rel=0.05)
    assert not found.rivals
    assert not found.simulation.departs


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_burgers_without_noise_and_drowned_in_it(noise):
    assert_finds(discover(**systems.burgers().measured(noise)), systems.burgers().truth, 1e-4 + 0.15 * noise)


def test_the_stages_of_the_paper_alone_find_duffing():
    found = discover(**systems.duffing().measured(0.1), stages=Stages(swaps=False))
    assert_finds(found, systems.duffing().truth, 0.03)
    counts = [len(terms) for terms in found.stages["u_tt"].values()]
    assert counts == sorted(counts, reverse=True)


def test_implicit_terms_can_be_offered():
    found = discover(**spring().measured(0.05) | {"terms": ["x_ttt", "x**2*x_tt", "x_tt"]})
    assert_finds(found, spring().truth, 0.03)


def test_standard_errors_match_the_scatter():
    draws = [discover(**spring().measured(0.1, seed)).coefficients for seed in range(12)]
    scores = [(each.value - spring().truth["x_tt"][each.term]) / each.standard_error for draw in draws for each in draw]
    assert 0.65 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_units_change_the_coefficients_only():
    arguments = lorenz().measured(0.05)
    scales = {"x": 1e-7, "y": 1e6, "z": 1.0}
    fields = {name: scales[name] * values for name, values in arguments["fields"].items()}
    plain, scaled = discover(**arguments), discover(fields, {"t": 50 + 1e-3 * arguments["axes"]["t"]})
    assert_finds(plain, lorenz().truth, 0.1)
    assert [each.term for each in scaled.coefficients] == [each.term for each in plain.coefficients]
    assert scaled.terms("x_t")[1].value == pytest.approx(plain.terms("x_t")[1].value * 1e3 * 1e-13, rel=1e-4)


def test_an_offset_as_in_kelvin():
    assert_finds(
        discover({"T": noisy(293 + 40 * np.exp(-0.2 * T), 0.01)}, {"t": T}), {"T_t": {"1": 58.6, "T": -0.2}}, 0.01
    )


def test_uneven_unordered_samples_with_gaps_and_spikes():
    random, values = np.random.default_rng(0), noisy(spring().fields["x"], 0.02)
    values[400:520] = np.nan
    values[[100, 700]] += 9
    kept = random.permutation(1001)[:800]
    found = discover({"x": values[kept]}, {"t": T[kept]}, order=2)
    assert_finds(found, spring().truth, 0.02)
    assert len(found.records) == 2


def test_filtered_noise():
    t = np.linspace(0, 20, 8000)
    noise = lfilter([1], [1, -0.8], np.random.default_rng(0).standard_normal(8000))
    found = discover({"x": np.exp(-0.1 * t) * np.cos(2 * t) + 0.02 * noise}, {"t": t}, order=2)
    assert_finds(found, {"x_tt": {"x": -4.01, "x_t": -0.2}}, 0.03)
    assert found.sample_time == pytest.approx(t[1], rel=1e-6)


def test_experiments_on_different_grids_with_missing_values():
    system = systems.burgers()
    values, (space, t) = noisy(system.fields["u"], 0.05), system.axes.values()
    values[np.random.default_rng(1).random(values.shape) < 0.2] = np.nan
    fields = [{"u": values[::2, :50]}, {"u": values[::3, 50:].T}]
    assert_finds(discover(fields, [{"x": space[::2], "t": t[:50]}, {"t": t[50:], "x": space[::3]}]), system.truth, 0.02)


def test_coupled_fields():
    u, v, u_xx, v_xx = systems.sympy.symbols("u v u_xx v_xx")
    space = np.arange(64) * 2 * np.pi / 64
    start = [np.sin(space) + np.cos(3 * space), np.exp(np.cos(2 * space))]
    system = systems.periodic(
        "", {u: 0.1 * u_xx - u * v, v: 0.03 * v_xx + u**2}, start, space, np.linspace(0, 3, 60), 5
    )
    assert_finds(discover(**system.measured(0.02)), system.truth, 0.03)


def test_three_space_dimensions():
    points = np.linspace(0, 1, 14)
    a, b, c, t = np.meshgrid(*[points] * 4, indexing="ij", sparse=True)
    modes = [(3, 3, 3), (6, 2, 3), (1, 5, 2), (2, 2, 6), (5, 4, 1), (1, 1, 2)]
    heat = sum(
        np.sin(i * a + 1) * np.sin(j * b + 2) * np.sin(k * c) * np.exp(-0.05 * (i * i + j * j + k * k) * t)
        for i, j, k in modes
    )
    found = discover({"u": noisy(heat, 0.02)}, dict.fromkeys("xyzt", points))
    assert_finds(found, {"u_t": dict.fromkeys(["u_xx", "u_yy", "u_zz"], 0.05)}, 0.03)


@pytest.mark.parametrize("held", [True, False])
def test_inputs_held_or_continuous(held):
    force = np.repeat(np.random.default_rng(0).uniform(-1, 1, 26), 40)[:1001] if held else np.sin(0.2 * T**2)
    position = noisy(lsim(([3], [1, 0.6, 9]), force, T, interp=not held)[1], 0.02)
    found = discover({"x": position}, {"t": T}, order=2, inputs={"f": force})
    assert_finds(found, {"x_tt": {"x": -9, "x_t": -0.6, "f": 3}}, 0.01)
    assert found.held_inputs == held


def test_a_rival_that_one_mode_cannot_rule_out_is_named():
    space, t = np.linspace(0, 6, 60), np.linspace(0, 5, 50)
    found = discover({"u": noisy(np.sin(space[:, None]) * np.exp(-0.3 * t), 0.01)}, {"x": space, "t": t})
    assert [(rival.removed, rival.added) for rival in found.rivals][:1] == [(("u",), ("u_xx",))]
    assert found.warnings


def _pendulum():
    return systems.ode("", {x: -9 * sin(x) - 0.2 * x_t}, [2.5, 0], T, order=2).measured(0.02)


def _without_z():
    arguments = lorenz().measured(0.05)
    del arguments["fields"]["z"]
    return arguments


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda: {"fields": {"u": np.random.default_rng(0).standard_normal(1001)}, "axes": {"t": T}}, "noise only"),
        (
            lambda: {"fields": {"u": np.random.default_rng(0).standard_normal(1001).cumsum()}, "axes": {"t": T}},
            "error of",
        ),
        (lambda: systems.duffing().measured(0.1) | {"terms": ()}, "error of"),
        (lambda: spring().measured(0.02) | {"order": 1}, "other order"),
        (lambda: {"fields": {"u": 1.0 * (T[:200] > 2)}, "axes": {"t": T[:200]}}, "too coarse"),
        (_without_z, "No sparse equation"),
        (_pendulum, r"better with sin\(x\)"),
    ],
)
def test_no_equation_rather_than_a_wrong_one(arguments, cause):
    with pytest.raises(NoResultError, match=cause):
        discover(**arguments())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"fields": {"u": np.sin(T[:8])}, "axes": {"t": T[:8]}}, "Too few samples: 8 along 't'"),
        ({"fields": {"u": np.sin(T[:20])}, "axes": {"t": T[:20]}}, "Too few samples: 20"),
        ({"fields": {"u": np.full(1001, np.nan)}}, "Too few samples"),
        ({"fields": {"u": np.full(1001, 3.0)}}, "'u' is constant"),
        ({"fields": {"u": np.sin(T[1:])}}, r"shape \(1000,\)"),
        ({"fields": {"u": np.zeros((1001, 20))}, "axes": {"x": T[:20], "t": T}}, "in the order of the array's"),
        ({"axes": {"t": np.round(T, 1)}}, "repeated value"),
        ({"axes": {"time": T}}, "none is time"),
        ({"fields": {"u": np.exp(1j * T)}}, "complex"),
        ({"fields": {"u": np.where(T > 5, np.inf, T)}}, "infinite"),
        ({"fields": {"u": ["a"] * 1001}}, "not an array of numbers"),
        ({"fields": np.sin(T)}, "must be a dict"),
        ({"fields": {"u": np.sin(T), "u_t": np.cos(T)}}, "derivative of 'u'"),
        ({"fields": [{"u": np.sin(T)}, {"v": np.sin(T)}]}, "Experiment 2"),
        ({"inputs": {"u": T}}, "names two"),
        ({"fields": {"u": 1.0 * (T == 5)}}, "'u' is constant"),
        ({"fields": {"u": 1e80 * np.sin(T)}}, "Change its unit"),
        ({"order": 0}, "order is 0"),
        ({"terms": ["log(u - 5)"]}, "no finite value"),
    ],
)
def test_bad_input_is_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        discover(**{"fields": {"u": np.sin(T)}, "axes": {"t": T}} | changes)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public data")
def test_the_measured_pendulum():
    arrays = loadmat(SHARED / "pendulum" / "single.mat")
    fields, axes = [{"u": y[0]} for y in arrays["Y_id"].ravel()], [{"t": t} for t in arrays["Time_id"].ravel()]
    terms = {each.term: each.value for each in discover(fields, axes, 2, terms=["sin(u)", "cos(u)"]).coefficients}
    assert terms["sin(u)"] == pytest.approx(64.22, rel=0.01)
    assert terms["u_t"] < 0
    assert len(terms) <= 4


def test_data_that_make_trials_overflow_leak_no_numpy_warning(recwarn):
    size = 1e4
    t, force = np.arange(1000) * 0.02, np.sin(np.arange(1000) * 0.02)
    x = np.cos(t) + np.random.default_rng(0).normal(0, 0.003, 1000)
    x[300:304], force[[0, 650]] = -size * np.array([1, 1.01, 1.02, 1]), 0.3 * size
    x[650] = size
    with suppress(NoResultError):
        discover({"x": x}, {"t": t}, inputs={"f": force})
    assert not [str(each.message) for each in recwarn if each.category is RuntimeWarning]
