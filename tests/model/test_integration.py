import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from estigen.data.scenarios.simulator import simulate
from estigen.errors import InputError, NoResultError
from estigen.model.model import check_no_clock, model_of
from estigen.spec.reader import read_spec
from tests.helpers import ROOT, plant

WATCH_X = '[sensors]\ny = { measures = "x" }\n[targets]\nz = { equals = "x" }'


def states_of(simulation, run=0):
    return simulation.recordings.truth.states[simulation.recordings.rows(run)]


def test_lorenz_follows_scipy():
    simulation = simulate(read_spec(ROOT / "examples/lorenz.toml"), 3)
    for run in range(3):
        states = states_of(simulation, run)
        s, r, b = (simulation.recordings.truth.parameters[name][run] for name in ("sigma", "rho", "beta"))

        def rates(_, x, s=s, r=r, b=b):
            return [s * (x[1] - x[0]), x[0] * (r - x[2]) - x[1], x[0] * x[1] - b * x[2]]

        exact = solve_ivp(rates, (0, 4), states[0], "DOP853", np.linspace(0, 4, 401), rtol=1e-12, atol=1e-12).y.T
        assert np.abs(states - exact).max() < 1e-5 * np.abs(exact).max()


@pytest.mark.parametrize("inductance", [1e-2, 1e-4, 1e-6, 1e-9])
def test_a_stiff_motor_follows_its_exact_solution(inductance):
    spec = plant(f"""
        [states]
        x = {{ rate = "(0.5*i - 0.1*x)/0.02", initial = [-1, 1] }}
        i = {{ rate = "(u - i - 0.5*x)/{inductance}", initial = [-1, 1] }}
        [inputs]
        u = {{ steps = {{ range = [-12, 12], hold = [0.01, 0.1] }} }}
        {WATCH_X}""")
    simulation = simulate(spec)
    step = expm(0.01 * np.array([[-5, 25, 0], np.array([-0.5, -1, 1]) / inductance, [0, 0, 0]]))[:2]
    states, inputs = states_of(simulation), simulation.recordings.truth.inputs
    exact = [states[0]]
    for held in inputs[: len(states) - 1]:
        exact.append(step @ [*exact[-1], *held])
    assert not simulation.blowups
    assert np.abs(states - exact).max() < 1e-5 * np.abs(exact).max()


def test_stiff_kinetics_follow_radau():
    spec = plant(
        f"""
        [states]
        x = {{ rate = "-0.04*x + 1e4*b*c", initial = 1 }}
        b = {{ rate = "0.04*x - 1e4*b*c - 3e7*b^2", initial = 0 }}
        c = {{ rate = "3e7*b^2", initial = 0 }}
        {WATCH_X}""",
        duration=100,
        sample_time=1,
    )

    def rates(_, y):
        return [-0.04 * y[0] + 1e4 * y[1] * y[2], 0.04 * y[0] - 1e4 * y[1] * y[2] - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2]

    exact = solve_ivp(rates, (0, 100), [1, 0, 0], "Radau", np.arange(101), rtol=1e-10, atol=1e-14).y.T
    np.testing.assert_allclose(states_of(simulate(spec)), exact, rtol=1e-4)


def test_coulomb_friction_stops_a_mass_where_it_should():
    spec = plant(f"""
        [states]
        x = {{ rate = "v", initial = 0 }}
        v = {{ rate = "-3*sign(v)", initial = 1 }}
        {WATCH_X}""")
    np.testing.assert_allclose(states_of(simulate(spec))[-1], [1 / 6, 0], atol=1e-3)


def test_periodic_forcing_becomes_an_oscillator():
    spec = plant(f"""
        [parameters]
        w = {{ nominal = 7, std = 1 }}
        [states]
        x = {{ rate = "cos(w*t + 1) + 2*sin(w*t)", initial = 0 }}
        {WATCH_X}""")
    check_no_clock(model_of(spec))
    simulation, t = simulate(spec), np.linspace(0, 1, 101)
    w = simulation.recordings.truth.parameters["w"][0]
    assert len(model_of(spec).states) == 3
    np.testing.assert_allclose(
        states_of(simulation)[:, 0], (np.sin(w * t + 1) - np.sin(1) + 2 - 2 * np.cos(w * t)) / w, atol=1e-6
    )


def test_other_uses_of_time_simulate_but_cannot_be_built():
    spec = plant(f'[states]\nx = {{ rate = "sin(t^2)*2*t", initial = 0 }}\n{WATCH_X}')
    np.testing.assert_allclose(states_of(simulate(spec))[:, 0], 1 - np.cos(np.linspace(0, 1, 101) ** 2), atol=1e-6)
    with pytest.raises(InputError, match=r"states\.x\.rate.*no clock"):
        check_no_clock(model_of(spec))


def test_blowups_are_counted_with_their_draws_and_left_out():
    simulation = simulate(plant(f'[states]\nx = {{ rate = "x^2", initial = [-2, 2] }}\n{WATCH_X}', count=60))
    starts = simulation.draws["x.initial"]
    assert [blowup.scenario for blowup in simulation.blowups] == np.flatnonzero(starts > 1).tolist()
    assert len(simulation.recordings) == (starts < 1).sum()
    for blowup in simulation.blowups:
        assert blowup.time == pytest.approx(1 / blowup.draws["x.initial"], abs=0.011)


def test_an_unstable_draw_counts_as_a_blowup():
    body = f'[parameters]\na = {{ uniform = [-60, 25] }}\n[states]\nx = {{ rate = "a*x", initial = 1 }}\n{WATCH_X}'
    simulation = simulate(plant(body, count=60))
    blown = [blowup.scenario for blowup in simulation.blowups]
    assert set(np.flatnonzero(simulation.draws["a"] > 12)) <= set(blown)
    assert blown
    assert simulation.draws["a"][blown].min() > 5


def test_a_plant_that_mostly_blows_up_is_no_result():
    with pytest.raises(NoResultError, match="4 of 4 scenarios blew up"):
        simulate(plant(f'[states]\nx = {{ rate = "x^2", initial = 2 }}\n{WATCH_X}'))


def test_a_bounded_state_saturates_without_winding_up():
    spec = plant(f"""
        [states]
        x = {{ rate = "u", initial = 0, bounds = [-1, 0.25] }}
        [inputs]
        u = {{ signal = "where(t < 0.495, 1, -1)" }}
        {WATCH_X}""")
    t = np.linspace(0, 1, 101)
    np.testing.assert_allclose(states_of(simulate(spec))[:, 0], np.minimum(np.minimum(t, 0.25), 0.75 - t), atol=1e-9)


def test_an_angle_wraps():
    spec = plant(f'[states]\nx = {{ rate = "17", initial = 0.05, wrap = [-3, 3] }}\n{WATCH_X}')
    np.testing.assert_allclose(states_of(simulate(spec))[:, 0], (17 * np.linspace(0, 1, 101) + 3.05) % 6 - 3, atol=1e-9)


def test_stop_when_ends_a_scenario():
    body = f'[states]\nx = {{ rate = "1", initial = [0, 1] }}\n{WATCH_X}'
    simulation = simulate(plant(body, count=30, scenarios='stop_when = "x > 1.5"'))
    assert simulation.stopped == (simulation.draws["x.initial"] > 0.5).sum()
    assert 1.49 < simulation.recordings.targets.max() <= 1.5


def test_process_noise_is_a_random_walk():
    spec = plant(f'[states]\nx = {{ rate = "0", initial = 0, process_noise = 0.3 }}\n{WATCH_X}', 4, 0.1, 2000)
    runs = simulate(spec).recordings
    assert runs.targets[runs.edges[1:] - 1].std() == pytest.approx(0.6, rel=0.05)


DECAY = """
    [parameters]
    k = {k}
    [states]
    x = {{ rate = "{rate}", initial = 1 }}
    [sensors]
    seen = {{ measures = "x", noise_std = {noise} }}
    [targets]
    level = {{ equals = "x" }}"""


def test_the_simulated_plant_may_differ_from_the_spec():
    spec = plant(DECAY.format(k=1, rate="-k*x", noise=0), count=50)
    other = model_of(plant(DECAY.format(k="{ uniform = [2, 3] }", rate="-k*x^2", noise=0.1)))
    runs, t = simulate(spec, model=other).recordings, np.linspace(0, 1, 101)
    k = runs.truth.parameters["k"]
    assert 2 <= k.min() < k.max() <= 3
    np.testing.assert_allclose(runs.targets.reshape(50, -1), 1 / (1 + np.outer(k, t)), rtol=1e-5)
    assert np.std(runs.sensors - runs.targets) == pytest.approx(0.1, rel=0.05)
    np.testing.assert_allclose(simulate(spec, 1).recordings.targets[:, 0], np.exp(-t), rtol=1e-5)


def test_a_plant_with_other_sensors_is_refused():
    text = DECAY.format(k=1, rate="-k*x", noise=0)
    with pytest.raises(InputError, match=r"sensors.*does not match"):
        simulate(plant(text), model=model_of(plant(text.replace("seen", "heard"))))


def test_a_changed_copy_of_a_spec_has_its_own_equations():
    slow, fast = (plant(DECAY.format(k=k, rate="-k*x", noise=0)) for k in (1, 5))
    copy = slow.model_copy(update={"parameters": fast.parameters})
    assert copy == fast
    assert model_of(copy).rates == model_of(fast).rates != model_of(slow).rates
