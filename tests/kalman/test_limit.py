import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from estigen.building.pipeline import design_from
from estigen.families.kalman.limit import limits_of
from tests.helpers import spec_of
from tests.kalman.helpers import SPRING, sources

LINEAR = """
name = "linear"
sample_time = 1
[states]
a = { next = "0.9*a + 0.2*b", initial = [-1, 1], process_noise = 0.05 }
b = { next = "0.8*b - 0.1*a", initial = [-1, 1], process_noise = 0.2 }
[sensors]
y = { measures = "a", noise_std = 0.1 }
[targets]
hidden = { equals = "b" }
[scenarios]
duration = 200
count = 24
"""

LEVEL = """
name = "level"
sample_time = 1
[states]
x = { rate = "0", initial = [-100, 100] }
[sensors]
y = { measures = "x", noise_std = 1, bias_std = BIAS }
[targets]
height = { equals = "x" }
[scenarios]
duration = 200
count = 24
"""


def limits(text):
    return limits_of(sources(text).problem, sources(text).test)


def test_on_a_linear_plant_it_solves_the_riccati_equation():
    f, h, r = np.array([[0.9, 0.2], [-0.1, 0.8]]), np.array([[1.0, 0.0]]), 0.1**2
    prior = solve_discrete_are(f.T, h.T, np.diag([0.05, 0.2]) ** 2, r)
    posterior = prior[1, 1] - prior[0, 1] ** 2 / (prior[0, 0] + r)
    assert limits(LINEAR)["hidden"] == pytest.approx(posterior**0.5, rel=1e-3)


@pytest.mark.parametrize("bias", [0.0, 0.5])
def test_a_constant_is_known_as_well_as_the_mean_of_its_readings(bias):
    text = LEVEL.replace("BIAS", str(bias))
    readings = np.arange(50, sources(text).test.lengths[0]) + 1
    assert limits(text)["height"] == pytest.approx(np.sqrt(bias**2 + np.mean(1 / readings)), rel=0.01)


@pytest.mark.parametrize(
    ("limit", "design", "advice"),
    [
        (0.001, 'method = "kalman"', "Add a sensor"),
        (0.05, 'method = "window"\nmax_terms = 2', "the obstacle is the budget"),
    ],
)
def test_a_further_sensor_is_advised_only_when_the_sensors_are_the_obstacle(limit, design, advice, tmp_path):
    text = (
        SPRING.replace('equals = "v"', f'equals = "v", require = {{ metric = "rms", limit = {limit} }}')
        + f"[design]\n{design}"
    )
    built = design_from(spec_of(text), tmp_path / "spring.toml", tmp_path)
    (warning,) = [each for each in built.metrics["warnings"] if "misses a requirement" in each]
    assert advice in warning
    assert warning.count("Add a sensor") == (advice == "Add a sensor")
