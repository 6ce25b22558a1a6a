import numpy as np
import pytest
from scipy.linalg import expm

from estigen.families.kalman import KalmanCore
from tests.kalman.helpers import SPRING, estimator, p80, recipe, sources, trials

LINEAR = """
name = "linear"
sample_time = 0.05
[states]
x = { rate = "v", initial = [-1, 1] }
v = { rate = "u - 4*x - v", initial = [-1, 1], process_noise = 0.1 }
[inputs]
u = { steps = { range = [-2, 2], hold = [0.5, 2] } }
[sensors]
position = { measures = "x", noise_std = 0.05, bias_std = 0.1, period = 0.5 }
mixed = { measures = "v + 0.5*u", noise_std = 0.1 }
drive = { measures = "u", noise_std = 0.05 }
[targets]
speed = { equals = "v" }
[scenarios]
duration = 10
count = 12
"""


def textbook(rows, start, covariance, noise):
    """Over (x, v, bias), updating on fresh samples only."""
    flow = expm(0.05 * np.array([[0, 1, 0, 0], [-4, -1, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]]))
    f, g, z, held = flow[:3, :3], flow[:3, 3], start, rows[0, 2]
    for position, mixed, drive, fresh in rows:
        z, covariance = f @ z + g * held, f @ covariance @ f.T + 0.05**2 * np.outer(g, g) + noise
        keep = [0, 1] if fresh else [1]
        h, y = np.array([[1, 0, 1], [0, 1, 0]])[keep], np.array([position, mixed - 0.5 * drive])[keep]
        gain = (
            covariance
            @ h.T
            @ np.linalg.inv(h @ covariance @ h.T + np.diag([0.05**2, 0.1**2 + 0.025**2])[keep][:, keep])
        )
        z, covariance, held = z + gain @ (y - h @ z), covariance - gain @ h @ covariance, drive
        yield z[1]


def test_matches_a_textbook_filter_with_a_slow_biased_sensor_and_a_noisy_input():
    problem, rows = sources(LINEAR).problem, sources(LINEAR).test.take([0]).sensors
    settings = trials(LINEAR).settings(recipe(LINEAR, "exponential"))
    core = KalmanCore(spec=problem.spec, warm_up=0, setback=0, settings=settings)
    variables = [next(v for v in settings.variables if v.name == name) for name in ("x", "v", "position bias")]
    start, prior, noise = np.transpose([(v.start, v.variance, v.noise) for v in variables])
    expected = list(textbook(rows, start, np.diag(prior), np.diag(noise)))
    for run in (problem.estimator(core).run, problem.estimator(core).reference):
        assert np.allclose(run(rows, [0, len(rows)]).estimates[:, 0], expected, atol=2e-4)


def test_a_run_in_pieces_equals_the_run_as_a_whole():
    chosen, test = estimator(SPRING), sources(SPRING).test.take([0, 1])
    whole = chosen.run(test.sensors, test.edges)
    first = chosen.run(test.sensors[:100], [0, 100])
    rest = chosen.run(test.sensors[100:], [0, *(test.edges[1:] - 100)], np.vstack([first.state, 0 * first.state]))
    assert np.array_equal(np.vstack([first.estimates, rest.estimates]), whole.estimates)
    assert np.array_equal(rest.state, whole.state)


@pytest.mark.parametrize("delay", ["0.11", '"0.11 + 0.02*u", max_delay = 0.16'])
@pytest.mark.parametrize("memory", [0, 3, 8])
def test_each_model_of_a_delay_beats_ignoring_it(delay, memory):
    late = SPRING.replace("noise_std = 0.05", f"noise_std = 0.05, delay = {delay}")
    size = min(memory, 6) if delay == "0.11" else memory
    assert p80(estimator(late, memories=(("position", size),)), late) < 0.3 * p80(estimator(SPRING), late)


@pytest.mark.parametrize(
    "drive",
    [
        '{ measures = "3*u - 1", noise_std = 0.06 }',
        '{ measures = "u", noise_std = 0.02, previous = true }',
        '{ measures = "u + 0.1*u**3", noise_std = 0.02 }',
    ],
)
def test_an_input_may_be_read_through_any_expression(drive):
    text = SPRING.replace('{ measures = "u", noise_std = 0.02 }', drive)
    assert p80(estimator(text), text) < 1.5 * p80(estimator(SPRING), SPRING)
