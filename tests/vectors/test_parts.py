import numpy as np
import pytest

import estigen
from estigen.building.repetition import parts_to_design
from estigen.building.verification.targets import verify_on_core
from estigen.codegen.interpreter import restored
from estigen.codegen.passes.optimiser import optimise
from estigen.data.scenarios.simulator import simulate
from estigen.search.estimator import Estimator
from estigen.search.guards import Envelope
from tests.helpers import spec_of, written

TANKS = """
name = "tanks"
sample_time = 0.1
[parameters]
leak = { size = 12, nominal = 0.5, rel_std = 0.1 }
[tables]
volume = { axes = [0, 1, 3], values = [0, 2, 3] }
[definitions]
outflow = "leak*level"
lowest = "min(level)"
[states]
level = { size = 12, rate = "inflow - outflow", initial = [0, 1] }
[inputs]
inflow = { steps = { range = [0, 1], hold = [1, 4] } }
[sensors]
pump = { measures = "inflow", noise_std = 0.01 }
gauge = { size = 12, measures = "level", noise_std = 0.02 }
[targets]
outflow = { size = 12, equals = "outflow" }
spread = { equals = "max(level) - lowest + level[1]" }
stock = { equals = "sum(volume(level)) + inflow" }
excess = { size = 12, equals = "level - mean(level)" }
[scenarios]
duration = 12
count = 24
stop_when = "lowest > 5"
[design]
"""
WINDOW = "window = { samples = 7 }\ndegree = 2\n"


@pytest.mark.parametrize(
    ("old", "new", "repeats"),
    [
        ("", "", True),
        ("steps = { range = [0, 1], hold = [1, 4] }", 'control = "1 - mean(gauge)"', True),
        ("inflow - outflow", "inflow - outflow + 0.1*mean(level)", False),
        ("inflow - outflow", "inflow - outflow[::-1]", False),
        ('measures = "level"', 'measures = "level + 0.1*level[0]"', False),
        ('measures = "inflow"', 'measures = "sum(level)"', False),
        ("size = 12, nominal = 0.5", "nominal = 0.5", False),
        ("nominal = 0.5", f"nominal = {[0.5] * 11 + [0.6]}", False),
    ],
)
def test_only_independent_parts_of_one_form_repeat(old, new, repeats):
    assert (parts_to_design(spec_of(TANKS.replace(old, new))) is not None) == repeats


@pytest.mark.parametrize(
    "text",
    [
        TANKS.replace("[0, 1] }\n[inputs]", "[0, 1], persist = true }\n[inputs]").replace("0.02", "0.02, period = 0.2"),
        TANKS.replace("size = 12", "size = 2").replace("sample_time", "step_range = [0.05, 0.15]\nsample_time"),
        TANKS + WINDOW,
        TANKS.replace("size = 12", "size = 3").replace("volume(level)", "level")
        + WINDOW.replace("2", "1")
        + 'arithmetic = "fixed"',
    ],
    ids=["persisting", "two parts", "window", "fixed point"],
)
def test_each_part_gets_the_estimates_that_it_would_get_alone(tmp_path, text):
    design = estigen.load(estigen.build(written(tmp_path, text), tmp_path / "out").folder)
    core, envelope, runs = design.estimator.core, design.estimator.envelope, simulate(design.spec, 2).recordings
    count, last = core.parts.count, core.parts.count - 1
    together = design.estimator.run(runs.sensors, runs.edges).estimates
    wide = [[-1e6, 1e6]] * len(core.part.spec.targets)
    alone = Estimator(core.part, Envelope(sensors=envelope.sensors[:2], targets=wide))
    own = runs.sensors[:, [0, count, -1][: len(core.part.spec.input_columns)]]
    expected = alone.run(own, runs.edges).estimates[:, core.part.spec.target_spans["outflow"].start]
    assert together[runs.scored, last] == pytest.approx(expected[runs.scored], rel=1e-9)
    if design.program.persists:
        state = design.estimator.run(runs.sensors, runs.edges).state
        part = restored(optimise(alone.program), alone.run(own, runs.edges).state, 3.0)[:, 2:-2]
        whole = restored(optimise(design.program), state, 3.0)[:, 1 + count : -2]
        assert whole[:, last::count] == pytest.approx(part, rel=1e-5)
    errors = (together - runs.targets)[runs.scored]
    assert (errors.std(axis=0)[count:] < [0.05, 0.15, *[0.03] * count]).all()
    assert verify_on_core(design.program, design.generated(), design.estimator.run, runs, "cortex-m4f").verdict.passed


def test_the_code_does_not_grow_with_the_parts_and_a_budget_is_for_all_of_them(tmp_path):
    text = TANKS.replace('excess = { size = 12, equals = "level - mean(level)" }', "") + WINDOW
    few, many = (
        estigen.build(written(tmp_path, text.replace("size = 12", f"size = {count}")), tmp_path / str(count))
        for count in (70, 140)
    )
    assert few.generated()["tanks.c"].count(b"\n") == pytest.approx(many.generated()["tanks.c"].count(b"\n"), abs=3)
    assert many.estimator.operations > 2000
    assert np.isclose(many.estimator.operations, 2 * few.estimator.operations, rtol=0.05)
    with pytest.raises(estigen.NoResultError, match="one of the 12 parts"):
        estigen.build(written(tmp_path, text + "budget = 240"), tmp_path / "tight")
