import json

import numpy as np
import pytest
from pydantic import ValidationError

from estigen.families.kalman import KALMAN, KalmanCore, propose
from estigen.families.kalman.recipe import DEAD_ZONE
from estigen.families.kalman.tuning import widened
from estigen.hil.interpreted import InterpretedRunner
from estigen.search.choice import search
from estigen.search.family import Offered
from estigen.search.problem import Unsuitable
from tests.kalman.helpers import SPRING, WINDING, designs, estimator, p80, recipe, sources, trials

LOAD = """
name = "load"
sample_time = 0.01
states.speed = { rate = "-speed - load", initial = [-1, 1] }
inputs.load = { steps = { range = [-5, 5], hold = [2, 4] } }
sensors.tacho = { measures = "speed", noise_std = 0.01 }
targets.torque = { equals = "load" }
scenarios = { duration = 8, count = 32 }
"""
STIFF = """
name = "stiff"
sample_time = 0.01
states.fast = { rate = "5000*(u - fast - 0.2*fast**3)", initial = 0 }
states.slow = { rate = "fast - slow", initial = [-1, 1] }
inputs.u = { multisine = { amplitude = 2, frequencies = [0.1, 1] } }
sensors.gauge = { measures = "slow", noise_std = 0.01 }
sensors.drive = { measures = "u" }
targets.hidden = { equals = "fast" }
scenarios = { duration = 3, count = 16 }
"""


def parameters(design):
    settings = design.core.settings
    return {variable.name for variable in settings.variables[settings.moving :]}


def chain(length):
    states = "".join(f'states.x{k} = {{ rate = "x{k + 1} - x{k}", initial = [0, 1] }}\n' for k in range(length - 1))
    return f"""
        name = "chain"
        sample_time = 0.1
        {states}
        states.x{length - 1} = {{ rate = "u - x{length - 1}", initial = [0, 1] }}
        inputs.u = {{ steps = {{ range = [0, 5], hold = [2, 5] }} }}
        sensors = {{ a = {{ measures = "x0", noise_std = 0.01 }}, b = {{ measures = "u" }} }}
        targets.middle = {{ equals = "x{length - 3}" }}
        scenarios = {{ duration = 20, count = 12 }}
    """


def test_two_parameters_stand_in_for_three_and_match_the_filter_with_all():
    best, full = designs(SPRING)[-1], estimator(SPRING, "rk4")
    assert parameters(best) in ({"stiffness", "gear"}, {"stiffness", "motor"})
    assert [call for call, _ in best.core.settings.structure.frozen] == ["sin(x)"]
    assert p80(best, SPRING) < 1.05 * p80(full, SPRING)
    assert best.operations < 0.6 * full.operations


def test_the_frontier_runs_from_a_fixed_gain_to_the_best_within_the_budget():
    text = SPRING + "[design]\nbudget = 170"
    cheapest, *_, best = (design for design in designs(text) if design.operations <= 170)
    assert cheapest.core.settings.gains is not None
    assert cheapest.operations < best.operations
    assert p80(best, text) < 0.7 * p80(cheapest, text)


def test_the_cheapest_design_is_proposed_even_over_the_budget():
    found = designs(WINDING + "[design]\nbudget = 10")
    assert found[0].operations > 10
    assert all("heating" in parameters(design) for design in found)


def test_units_do_not_matter():
    tiny = SPRING.replace('"v", initial = [-1, 1]', '"1e-15*v", initial = [-1e-15, 1e-15]').replace("0.05", "5e-17")
    tiny = tiny.replace("stiffness*x", "1e15*stiffness*x").replace("sin(x)", "sin(1e15*x)")
    test, scaled = sources(tiny).test, estimator(tiny)
    in_float32 = InterpretedRunner(scaled.program).run(test.sensors, test.edges).outputs
    assert np.allclose(in_float32, estimator(SPRING).run(sources(SPRING).test.sensors, test.edges).estimates, atol=2e-3)


def test_steps_of_a_disturbance_are_detected():
    best = designs(LOAD)[-1]
    assert best.core.settings.jumps
    assert p80(best, LOAD) < 0.2 * p80(estimator(LOAD), LOAD)


def test_a_stiff_plant_gets_a_stable_scheme():
    assert p80(designs(STIFF)[-1], STIFF) < 0.002


def test_a_large_plant_gets_a_fixed_gain():
    found = [design for design in designs(chain(16)) if design.operations <= design.spec.design.budget]
    assert all(design.core.settings.gains is not None for design in found)
    assert p80(found[0], chain(16)) < 0.1


def test_a_fixed_gain_is_proposed_however_much_better_a_filter_over_the_budget_is():
    assert designs(chain(8).replace("duration = 20", "duration = 8") + "design.budget = 150")[0].operations <= 150


def test_a_design_that_is_worse_than_a_textbook_filter_says_so():
    problem = sources(SPRING + "[design]\nbudget = 80").problem
    warnings = " ".join(search(problem, Offered([KALMAN], {}), lambda _: True).warnings)
    assert "worse than a textbook extended Kalman filter" in warnings
    assert "open-loop" not in warnings


def test_a_plant_past_the_limit_is_refused():
    with pytest.raises(Unsuitable, match="1 to 40 states"):
        propose(sources(chain(41)).problem)


def test_a_design_is_repeatable_and_survives_json():
    again = {proposal.core.model_dump_json() for proposal in propose(sources(LOAD).problem) if not proposal.baseline}
    assert again == {design.core.model_dump_json() for design in designs(LOAD)}
    for design in designs(LOAD):
        text = design.core.model_dump_json()
        loaded = KalmanCore.model_validate(json.loads(text) | {"spec": design.spec})
        assert p80(sources(LOAD).problem.estimator(loaded), LOAD) == p80(design, LOAD)
        assert loaded.describe() == design.core.describe()


def test_settings_of_another_plant_are_refused():
    stored = json.loads(designs(LOAD)[-1].core.model_dump_json())
    with pytest.raises(ValidationError, match="do not belong"):
        KalmanCore.model_validate(stored | {"spec": sources(SPRING).problem.spec})


ODD_PLANTS = {
    "no sensor corrects": """
        states.x = { rate = "u - x", initial = [0, 1] }
        sensors.drive = { measures = "u", noise_std = 0.01, bias_std = 0.01 }
        targets.out = { equals = "x" }
        scenarios = { duration = 20, count = 12 }""",
    "no state": """
        parameters.gain = { nominal = 1, rel_std = 0.01 }
        sensors.gauge = { measures = "gain*exp(u)", noise_std = 0.05 }
        targets.out = { equals = "u" }
        scenarios = { duration = 20, count = 12 }""",
    "a few short scenarios": """
        states.x = { rate = "u - x", initial = [0, 1] }
        sensors.gauge = { measures = "x", noise_std = 0.01 }
        targets.out = { equals = "x" }
        scenarios = { duration = 0.4, count = 5 }""",
    "a parameter as the target, and an empty tank": """
        parameters.leak = { uniform = [0.5, 1.5] }
        states.x = { rate = "max(u - 0.4, 0) - leak*sqrt(max(x, 0))", initial = [0, 1], bounds = [0, 9] }
        sensors = { gauge = { measures = "x", noise_std = 0.002 }, drive = { measures = "u" } }
        targets.out = { equals = "leak" }
        scenarios = { duration = 20, count = 24 }""",
}


@pytest.mark.parametrize("case", ODD_PLANTS)
def test_odd_plants(case):
    head = 'name = "odd"\nsample_time = 0.1\ninputs.u = { steps = { range = [0, 1], hold = [1, 3] } }'
    text = head + ODD_PLANTS[case]
    best = designs(text)[-1]
    assert best.operations > 0
    assert p80(best, text) < 0.06


def test_the_dead_zone_is_as_wide_as_does_no_harm():
    narrow = trials(SPRING)(recipe(SPRING))
    wide = widened(trials(SPRING), narrow)
    wider = trials(SPRING)(wide.recipe.turned({DEAD_ZONE: wide.recipe.knobs[DEAD_ZONE] + 0.5}))
    assert wide.recipe.knobs[DEAD_ZONE] > narrow.recipe.knobs[DEAD_ZONE]
    assert wide.score.loss < 1.015 * narrow.score.loss < wider.score.loss
