import numpy as np
import pytest

from estigen.model.schemes import Scheme
from tests.kalman.helpers import designs, trials

# An Euler step is unstable for the air above a speed of 0.95, which only the ends of a few scenarios reach.
FAN = """
name = "fan"
sample_time = 1
parameters.film = { nominal = 1, rel_std = 0.02 }
states.air = { rate = "film*(0.2 + 1.9*speed**8)*(metal - air)", initial = [20, 30] }
states.metal = { rate = "0.02*(air - metal) + 0.01*(20 - metal) + speed", initial = [20, 30] }
inputs.speed = { signal = "top*t/200", draw = { top = [0.3, 1] } }
sensors.gauge = { measures = "metal", noise_std = 0.5 }
sensors.tacho = { measures = "speed" }
targets.warmth = { equals = "air" }
scenarios = { duration = 200, count = 60 }
"""


def test_a_scheme_that_fails_only_at_the_edge_of_the_envelope_is_unstable():
    steps = trials(FAN).steps
    assert not steps.is_stable(Scheme("euler"))
    assert steps.is_stable(Scheme("euler", 2))
    assert steps.is_stable(Scheme("backward"), 2)
    assert not steps.is_stable(Scheme("backward"), 1)


def test_chatter_at_dry_friction_is_no_instability():
    sliding = FAN.replace("film*(0.2 + 1.9*speed**8)*(metal - air)", "0.2*(metal - air) - 0.01*tanh(1e4*(air - 25))")
    assert trials(sliding).steps.is_stable(Scheme("euler"))


@pytest.mark.parametrize("budget", [10, 80, 2000])
def test_every_design_holds_at_full_speed(budget):
    for design in designs(FAN + f"design.budget = {budget}"):
        estimates = design.run(np.tile([120.0, 1.0], (3000, 1)), [0, 3000]).estimates[-100:, 0]
        assert np.ptp(estimates) < 1
