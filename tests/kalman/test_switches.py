import numpy as np
import pytest

from tests.kalman.helpers import assert_verified, compiled, estimator, p80, sources, trials

CART = """
name = "cart"
sample_time = 0.1
[parameters]
gain = { uniform = [0.7, 1.3] }
[states]
v = { rate = "gain*(push - drag) - 0.2*v", initial = [0, 2] }
[inputs]
push = { steps = { range = [0, 2], hold = [1, 3] } }
wish = { steps = { range = [-4, 2], hold = [1, 3] } }
drag = { control = "0.5 + max(wish, 0)" }
[sensors]
speed = { measures = "v", noise_std = 0.02 }
force = { measures = "push", noise_std = 0.01 }
lamp = { measures = "drag > 0.5" }
[targets]
strength = { equals = "gain" }
[scenarios]
duration = 30
count = 48
"""
INVERTED = CART.replace('measures = "drag > 0.5"', 'measures = "where(drag > 0.5, 0, 12)", noise_std = 0.2')


@pytest.mark.parametrize(("text", "found"), [(CART, (0.5, True)), (INVERTED, (6, False))], ids=["plain", "inverted"])
def test_the_switch_is_found_and_the_code_follows_it(text, found):
    chosen = estimator(text)
    switch = chosen.core.settings.structure.switches["drag"]
    assert (switch.sensor, switch.threshold, switch.above, switch.rest) == ("lamp", *found, 0.5)
    assert_verified(chosen, text)


@pytest.mark.parametrize(
    "lamp", ['"push > 1"', '"drag > 1.5"', '"drag > 0.5", noise_std = 0.3', '"drag > 0.5", delay = 0.3']
)
def test_a_sensor_that_does_not_say_when_the_input_rests_is_no_switch(lamp):
    assert trials(CART.replace('"drag > 0.5"', lamp)).survey.switch("drag") is None


def test_the_switch_more_than_halves_the_error():
    blind = CART.replace('lamp = { measures = "drag > 0.5" }', "")
    assert p80(estimator(CART), CART) < 0.5 * p80(estimator(blind), blind)


def test_while_the_switch_is_lost_the_input_may_act():
    chosen, runs = estimator(CART), sources(CART).test
    lost = runs.sensors.copy()
    lost[runs.sample_of_row >= 150, 2] = np.nan
    with compiled(chosen) as runner:
        errors = runner.run(lost, runs.edges).outputs - runs.targets
    before, after = (np.median(np.abs(errors[runs.sample_of_row == sample])) for sample in (149, 299))
    assert after < 2 * before
