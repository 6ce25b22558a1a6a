import numpy as np
import pytest

import estigen
from estigen.data.scenarios.simulator import simulate
from estigen.search.family import with_default_budget
from tests.helpers import ROOT, spec_of, written

CHAIN = """
name = "chain"
sample_time = 0.5
[states]
x = { size = 40, rate = "join(u, x[:-1]) - 2*x + join(x[1:], x[-1])", initial = [0, 0.1], process_noise = 0.002 }
[inputs]
u = { steps = { range = [0, 1], hold = [2, 20] } }
[sensors]
y = { size = 2, measures = "[x[1], x[8]]", noise_std = 0.01 }
[targets]
near = { size = 10, equals = "x[:10]" }
[scenarios]
duration = 60
count = 60
[design]
method = "kalman"
"""


def test_the_default_budget_grows_with_the_states_and_a_given_one_does_not():
    assert with_default_budget(spec_of(CHAIN)).design.budget == 4000
    assert with_default_budget(spec_of(CHAIN + "budget = 2000")).design.budget == 2000


def test_a_long_chain_gets_a_filter_on_a_few_modes(tmp_path):
    design = estigen.build(written(tmp_path, CHAIN), tmp_path / "out")
    assert design.estimator.core.kind == "modal"
    runs = simulate(design.spec.model_copy(update={"seed": 5}), 8).recordings
    errors = design.estimator.run(runs.sensors, runs.edges).estimates - runs.targets
    assert errors[runs.scored].std() < 0.1 * runs.targets[runs.scored].std()


def test_what_a_reduced_filter_cannot_honour_is_refused(tmp_path):
    with pytest.raises(estigen.InputError, match="persist"):
        estigen.build(written(tmp_path, CHAIN.replace("process_noise = 0.002", "persist = true")), tmp_path / "out")


def test_the_example_finds_the_hottest_node_more_closely_than_a_thermistor_reads():
    design = estigen.load(ROOT / "generated/thermal_network")
    runs = simulate(design.spec.model_copy(update={"seed": 5}), 8).recordings
    errors = design.estimator.run(runs.sensors, runs.edges).estimates - runs.targets
    assert np.sqrt(np.mean(errors[runs.scored, -1] ** 2)) < 0.12
