"""A mistake in deriving the program reaches the C and the ONNX model alike. The dense reference must see it."""

from dataclasses import replace

import pytest

from estigen.building.verification import verify
from estigen.codegen import derivatives
from estigen.codegen.emit import emit
from estigen.codegen.terms import Term
from estigen.families.kalman import delays, linearised
from estigen.families.kalman.covariance import Covariance
from estigen.families.kalman.step import FilterStep
from estigen.model import schemes
from estigen.search import guard_code
from tests.kalman.helpers import SPRING, estimator, sources

LATE = SPRING.replace("noise_std = 0.05", "noise_std = 0.05, delay = 0.06")


def failures(text, sound):
    """Of the same design, with its program derived afresh."""
    again = sources(text).problem.estimator(sound.core)
    runs = sources(text).test.take(range(2))
    verdict = verify(again.program, emit(again.program), again.run, runs, runners={}, described=again.reference)
    return [check.name for check in verdict.failures]


def assert_found(monkeypatch, text, sound, owner, name, wrong):
    assert failures(text, sound) == []
    monkeypatch.setattr(owner, name, wrong)
    assert failures(text, sound) == ["derivation"]


@pytest.mark.parametrize("scheme", ["euler", "exponential", "midpoint", "trapezoid", "backward", "rk4"])
def test_a_flipped_sign_in_a_scheme(monkeypatch, scheme):
    tableau = schemes._TABLEAUX[scheme]
    weights = tableau.weights.copy()
    weights[-1] *= -1
    wrong = schemes._TABLEAUX | {scheme: replace(tableau, weights=weights)}
    assert_found(monkeypatch, SPRING, estimator(SPRING, scheme), schemes, "_TABLEAUX", wrong)


def test_a_wrong_jacobian_entry(monkeypatch):
    """The sine is a thousandth of its rate."""
    wrong = derivatives._RULES | {"sin": derivatives._RULES["cos"]}
    assert_found(monkeypatch, SPRING, estimator(SPRING), derivatives, "_RULES", wrong)


def test_a_dropped_process_noise(monkeypatch):
    right = Covariance.propagate

    def wrong(self, f, g, labels, noises, *limits):
        noises[-1] = 0.0
        right(self, f, g, labels, noises, *limits)

    assert_found(monkeypatch, SPRING, estimator(SPRING), Covariance, "propagate", wrong)


@pytest.mark.parametrize("memory", [0, 2, 3])
def test_a_delayed_sensor_that_is_taken_to_be_one_sample_fresher(monkeypatch, memory):
    right, sound = delays.age_of, estimator(LATE, memories=(("position", memory),))
    assert_found(monkeypatch, LATE, sound, linearised.delays, "age_of", lambda *given: right(*given) - 1)


def test_a_measured_input_that_acts_one_sample_early(monkeypatch):
    right = FilterStep._start
    assert_found(monkeypatch, SPRING, estimator(SPRING), FilterStep, "_start", lambda self: right(self) and self.now)


def test_a_sensor_one_sample_late(monkeypatch):
    """The filter is given the value that the guards held from the step before."""
    right = guard_code.check_sensors

    def wrong(b, spec, envelope):
        checked = right(b, spec, envelope)
        before = Term(b.graph, b.graph.node("state", (), 0, "real", None)) + float(envelope.fallback[0])
        return replace(checked, values=[before, *checked.values[1:]])

    assert_found(monkeypatch, SPRING, estimator(SPRING), guard_code, "check_sensors", wrong)
