import numpy as np
import pytest
import sympy
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import kstest, truncnorm

from estigen.codegen.functions import Lookup
from estigen.data.scenarios.simulator import simulate
from estigen.model.evaluator import Evaluator
from estigen.spec.plant_keys import Table
from tests.helpers import TANK, plant, spec_of

T = np.linspace(0, 1, 101)


def sensed(sensor, count=4):
    """The sensor's columns for x = exp(-5 t) and u = t, as (columns, scenarios, samples)."""
    spec = plant(
        f"""
        [states]
        x = {{ rate = "-5*x", initial = 1 }}
        [inputs]
        u = {{ signal = "t" }}
        [sensors]
        y = {{ {sensor} }}
        [targets]
        z = {{ equals = "x" }}""",
        count=count,
    )
    return simulate(spec).recordings.sensors.T.reshape(-1, count, len(T))


def excited(kind, count=50):
    spec = plant(
        f'[inputs]\nu = {{ {kind} }}\n[sensors]\ny.measures = "u"\n[targets]\nz.equals = "u"', 9.99, count=count
    )
    return simulate(spec).recordings.targets.reshape(count, -1)


@pytest.mark.parametrize(
    ("sensor", "expected"),
    [
        ('measures = "x", delay = 0.03', np.exp(-5 * np.maximum(T - 0.03, 0))),
        ('measures = "x", delay = 0.0234', np.exp(-5 * np.maximum(T - 0.0234, 0))),
        ('measures = "x", delay = "u/2", max_delay = 0.3', np.exp(-5 * (T - np.minimum(T / 2, 0.3)))),
        ('measures = "u", delay = 0.004', np.maximum(T - 0.01, 0)),
        ('measures = "u", previous = true', np.maximum(T - 0.01, 0)),
        ('measures = "x", resolution = 0.25', np.round(4 * np.exp(-5 * T)) / 4),
        ('measures = "u + 0.001", wrap = [0, 0.3]', (T + 0.001) % 0.3),
    ],
)
def test_sensor_options(sensor, expected):
    np.testing.assert_allclose(sensed(sensor)[0, 0], expected, atol=1e-6)


def test_a_slow_sensor_holds_its_value_and_flags_fresh_ones():
    values, valid = sensed('measures = "u", period = 0.1, valid_when = "u > 0.25"')[:, 0]
    assert np.flatnonzero(valid).tolist() == list(range(30, 101, 10))
    np.testing.assert_allclose(values[30:], np.arange(30, 101) // 10 / 10)


def test_noise_and_bias_have_their_sizes():
    truth = np.exp(-5 * T)
    assert (sensed('measures = "x", noise_rel = 0.1', 200)[0] - truth).std() == pytest.approx(
        0.1 * truth.std(), rel=0.03
    )
    biases = sensed('measures = "x", bias_std = 2', 1000)[0] - truth
    assert np.ptp(biases, axis=1).max() < 1e-6
    assert biases[:, 0].std() == pytest.approx(2, rel=0.08)


def test_steps_keep_to_their_range_and_holds():
    steps = excited("steps = { range = [2, 5], hold = [0.3, 0.6] }")
    holds = np.concatenate([np.diff(np.flatnonzero(np.diff(run))) for run in steps])
    assert (steps.min(), steps.max()) == pytest.approx((2, 5), abs=0.05)
    assert (holds.min(), holds.max()) == pytest.approx((30, 60), abs=1)


@pytest.mark.parametrize("kind", ["multisine", "chirp"])
def test_sines_have_their_peak_and_band(kind):
    waves = excited(f"{kind} = {{ amplitude = 3, offset = 1, frequencies = [5, 15] }}") - 1
    power = (np.abs(np.fft.rfft(waves)) ** 2).sum(axis=0)
    np.testing.assert_allclose(np.abs(waves).max(axis=1), 3, rtol=1e-3)
    assert power[45:156].sum() > 0.98 * power.sum()
    assert min(power[50:100].sum(), power[100:150].sum()) > 0.3 * power.sum()


def test_filtered_noise_has_its_size_and_bandwidth():
    noise = excited("noise = { std = 2, mean = 7, bandwidth = 3 }") - 7
    assert noise.std() == pytest.approx(2, rel=0.03)
    assert (noise[:, 5:] * noise[:, :-5]).mean() / noise.var() == pytest.approx(np.exp(-2 * np.pi * 0.15), abs=0.03)


def test_replay_gives_stretches_of_the_log():
    replayed = excited(f"replay = {{ values = {list(range(1500))} }}")
    assert (np.diff(replayed) == 1).all()
    assert len(set(replayed[:, 0])) > 40


def test_parameters_are_truncated_and_correlated():
    spec = plant(
        """
        [parameters]
        a = { nominal = 1, std = 2, bounds = [0, inf] }
        b = { nominal = 5, rel_std = 0.1 }
        c = { nominal = 0, std = 3 }
        d = { uniform = [2, 3] }
        [[correlations]]
        parameters = ["b", "c"]
        matrix = [[1, -0.8], [-0.8, 1]]
        [sensors]
        y.measures = "a"
        [targets]
        z.equals = "b" """,
        duration=0.05,
        count=4000,
    )
    a, b, c, d = simulate(spec).recordings.truth.parameters.values()
    assert kstest(a, truncnorm(-0.5, np.inf, 1, 2).cdf).pvalue > 0.001
    assert kstest(d, "uniform", (2, 1)).pvalue > 0.001
    np.testing.assert_allclose(np.cov(b, c), [[0.25, -1.2], [-1.2, 9]], rtol=0.08)


def test_a_control_law_closes_the_loop_on_the_noisy_sensor():
    spec = plant("""
        [states]
        x = { rate = "u", initial = 0 }
        [inputs]
        u = { control = "20*(goal - y) + 0.1*last" }
        goal = { signal = "r", draw = { r = [1, 2] } }
        [sensors]
        y = { measures = "x", noise_rel = 0.1 }
        last = { measures = "u", previous = true }
        [targets]
        z = { equals = "x" }""")
    simulation = simulate(spec)
    run = simulation.recordings.take([1])
    (y, last), (u, goal), x = run.sensors.T, run.truth.inputs.T, run.targets[:, 0]
    np.testing.assert_allclose(u, 20 * (goal - y) + 0.1 * last)
    np.testing.assert_allclose(last, [0, *u[:-1]])
    np.testing.assert_allclose(np.diff(x), 0.01 * u[:-1], atol=1e-12)
    assert (y - x).std() == pytest.approx(simulation.noise_std["y"], rel=0.25)


def test_maps_and_their_slopes_agree_with_scipy():
    rng = np.random.default_rng(0)
    axes, values = [np.array([0, 1, 1.5, 4.0]), np.array([-2, 0, 3.0])], rng.normal(size=(4, 3))
    tables = {
        "two": Table(axes=[axis.tolist() for axis in axes], values=values.tolist()),
        "one": Table(axes=[axes[0].tolist()], values=values[:, 0].tolist()),
    }
    x, y, one, two = sympy.symbols("x y one two")
    tape = Evaluator([Lookup(one, x), Lookup(two, x, y), Lookup(two, x, y).diff(x), Lookup(two, x, y).diff(y)], tables)
    xs, ys = rng.uniform(-3, 5, (2, 200))

    def exact(xs, ys):
        return RegularGridInterpolator(axes, values)((xs.clip(0, 4), ys.clip(-2, 3)))

    slopes = [(exact(xs + 1e-7, ys) - exact(xs, ys)) / 1e-7, (exact(xs, ys + 1e-7) - exact(xs, ys)) / 1e-7]
    np.testing.assert_allclose(
        tape({x: xs, y: ys}), [np.interp(xs, axes[0], values[:, 0]), exact(xs, ys), *slopes], atol=1e-6
    )


def test_scenarios_follow_the_seed_and_not_the_sensors():
    first, again = (simulate(spec_of(TANK)).recordings for _ in range(2))
    fewer = simulate(spec_of(TANK.replace("gauge =", "# gauge ="))).recordings
    other = simulate(spec_of("seed = 1" + TANK)).recordings
    assert np.array_equal(first.sensors, again.sensors)
    assert np.array_equal(first.sensors[:, 1:], fewer.sensors)
    assert not np.allclose(first.targets, other.targets)
