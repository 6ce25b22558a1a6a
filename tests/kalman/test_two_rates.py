from dataclasses import replace

import numpy as np
import pytest

from estigen.building.pipeline import design_from
from estigen.building.verification import verify
from estigen.codegen.emit import emit
from estigen.codegen.program import NOT_FINITE, WARMING_UP
from estigen.codegen.storage import dumped, loaded
from estigen.families.kalman.two_rates import TwoRateStep
from tests.codegen.helpers import compile_strictly
from tests.helpers import spec_of
from tests.kalman.helpers import SPRING, compiled, designs, estimator, estimator_of, p80, recipe, sources
from tests.kalman.test_generated import LATE, WHEEL

QUICK = SPRING.replace("sample_time = 0.02", "sample_time = 0.005")


def at_two_rates(text, block, scheme="midpoint"):
    return estimator_of(text, replace(recipe(text, scheme), block=block))


def verdict_on(text, chosen, **options):
    runs = sources(text).test.take(range(2))
    return verify(chosen.program, emit(chosen.program), chosen.run, runs, described=chosen.reference, **options)


@pytest.mark.parametrize(("text", "block"), [(SPRING, 4), (LATE, 8), (WHEEL, 4)], ids=["spring", "delay", "angle"])
def test_the_program_is_the_dense_filter_and_the_code_is_the_program(text, block, tmp_path):
    chosen = at_two_rates(text, block)
    verdict = verdict_on(text, chosen)
    assert verdict.passed, verdict.summary
    compile_strictly(tmp_path, emit(chosen.program))
    assert emit(loaded(dumped(chosen.program))) == emit(chosen.program)


def test_a_mistake_in_the_work_of_a_block_fails_verification(monkeypatch):
    chosen, right = at_two_rates(SPRING, 4), TwoRateStep._over_block
    monkeypatch.setattr(TwoRateStep, "_over_block", lambda *given: (right(*given)[0], 1.001 * right(*given)[1]))
    again = sources(SPRING).problem.estimator(chosen.core)
    assert [check.name for check in verdict_on(SPRING, again, runners={}).failures] == ["derivation"]


def test_it_is_nearly_as_good_in_about_half_the_operations():
    slow, full = at_two_rates(QUICK, 16), estimator(QUICK)
    assert p80(slow, QUICK) < 1.2 * p80(full, QUICK)
    assert slow.operations < 0.55 * full.operations


def test_the_search_turns_to_it_when_the_budget_is_tight():
    text = QUICK + "[design]\nbudget = 120"
    best = min((each for each in designs(text) if each.operations <= 120), key=lambda each: p80(each, text))
    assert best.core.settings.block > 1
    assert p80(best, text) < 1.25 * p80(estimator(QUICK), QUICK)


def test_it_says_that_it_is_warming_up_until_it_has_corrected_and_rides_through_a_burst():
    chosen, test = at_two_rates(QUICK, 16), sources(QUICK).test
    burst, sensors = (test.sample_of_row >= 600) & (test.sample_of_row < 700), test.sensors.copy()
    sensors[burst] = np.nan
    with compiled(chosen) as runner:
        trace, clean = runner.run(sensors, test.edges), runner.run(test.sensors, test.edges)
    assert (clean.status[test.sample_of_row < 32] & WARMING_UP).all()
    assert (trace.status[burst] & NOT_FINITE).all()
    late = test.sample_of_row > 1500
    assert np.std((trace.outputs - test.targets)[late]) < 2 * np.std((clean.outputs - test.targets)[late])


def test_like_parts_may_each_run_at_two_rates(tmp_path):
    text = QUICK.replace("unused = { nominal = 1, rel_std = 0.1 }\n", "") + '[design]\nmethod = "kalman"\nbudget = 420'
    for name in ("stiffness", "gear", "motor", "x", "v", "position", "speed"):
        text = text.replace(f"\n{name} = {{", f"\n{name} = {{ size = 3,")
    built = design_from(spec_of(text), tmp_path / "springs.toml", tmp_path)
    assert built.design.estimator.core.part.settings.block > 1
    assert built.failure is None
    assert built.metrics["targets"]["speed"]["rms"] < 0.1 * built.metrics["targets"]["speed"]["spread"]
