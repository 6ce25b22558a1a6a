import json
from dataclasses import replace
from pathlib import Path

import pytest

from estigen.building import pipeline
from estigen.building.sources import sources_of
from estigen.commands.build import build_command
from estigen.errors import NoResultError
from estigen.families.polynomial import WINDOW
from estigen.search.choice import search
from estigen.search.family import Offered
from tests.helpers import QUICK, spec_of, written


@pytest.fixture(scope="module")
def tank():
    """A problem, a poor and cheap proposal, and a good and dearer one."""
    problem = sources_of(spec_of(QUICK), Path()).problem
    poor, *_, good = WINDOW.propose(problem)
    return problem, poor, good


def offering(*proposals):
    return Offered([replace(WINDOW, propose=lambda problem: list(proposals))], {})


def choice_among(problem, *proposals, budget=1000):
    spec = problem.spec.model_copy(update={"design": problem.spec.design.model_copy(update={"budget": budget})})
    return search(replace(problem, spec=spec), offering(*proposals), lambda candidate: True, threads=1)


def test_a_better_baseline_is_not_chosen_and_is_named_whatever_it_costs(tank):
    problem, poor, good = tank
    budget = problem.estimator(poor.core).operations
    choice = choice_among(problem, poor, replace(good, baseline="a textbook filter"), budget=budget)
    (baseline,), (warning,) = choice.baselines, choice.warnings
    assert [candidate.proposal for candidate in choice.candidates] == [choice.chosen.proposal] == [poor]
    assert f"worse than a textbook filter, which takes {baseline.operations} operations" in warning
    assert f"in outflow is {choice.chosen.rms['outflow']:.3g} against {baseline.rms['outflow']:.3g} m/s" in warning


def test_a_baseline_that_ties_or_loses_gives_no_warning(tank):
    problem, poor, good = tank
    assert not choice_among(problem, good, replace(poor, baseline="poor"), replace(good, baseline="same")).warnings


def test_a_baseline_alone_is_no_design(tank):
    with pytest.raises(NoResultError, match="No estimator could be designed"):
        choice_among(tank[0], replace(tank[2], baseline="a textbook filter"))


def test_a_better_design_over_the_budget_is_named_with_the_budget_that_gets_it(tank):
    problem, poor, good = tank
    needed = problem.estimator(good.core).operations
    (warning,) = choice_among(problem, poor, good, budget=needed - 1).warnings
    assert f"budget = {needed} would allow" in warning
    choice = choice_among(problem, poor, good, budget=needed)
    assert choice.chosen.proposal is good
    assert not choice.warnings


def test_the_warning_reaches_the_terminal_the_metrics_and_the_report(tank, tmp_path, monkeypatch, capsys):
    _, poor, good = tank
    monkeypatch.setattr(pipeline, "families_for", lambda spec: offering(poor, replace(good, baseline="a plain fit")))
    build_command(written(tmp_path, QUICK), tmp_path / "out")
    metrics = json.loads((tmp_path / "out/metrics.json").read_bytes())
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    for text in (capsys.readouterr().out, metrics["warnings"][0], report):
        assert "The design is worse than a plain fit" in text
    assert [baseline["name"] for baseline in metrics["baselines"]] == ["a plain fit"]
    assert "baseline: a plain fit" in report
