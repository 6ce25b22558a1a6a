"""Signals that float32 cannot resolve, and signals that rest on a threshold."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import sympy
from onnx import TensorProto, helper

import estigen
from estigen.building.verification import ill_conditioned, verify
from estigen.codegen.builder import Builder
from estigen.codegen.emit import emit
from estigen.codegen.functions import Lookup, Select
from estigen.data.recordings import Recordings, edges_of
from estigen.errors import NoResultError
from tests.helpers import TANK, written

ODOMETER = 1e6 + np.random.default_rng(0).uniform(0, 0.01, (200, 1))

RELAY = """
name = "relay"
sample_time = 0.02
[states]
speed = { rate = "3*(where(demand > 0.3, 1, 0) - speed)", initial = 0 }
[inputs]
lever = { steps = { range = [0, 1], hold = [0.2, 0.6] } }
demand = { signal = "where(lever > 0.5, 0.9, 0.3)" }
[sensors]
tacho = { measures = "speed", noise_std = 0.05 }
request = { measures = "demand" }
[targets]
smooth = { equals = "speed" }
[scenarios]
duration = 2
count = 20
[design]
method = "kalman"
"""


def static(formula, exact, x, arithmetic="float32"):
    """A program without memory, with its reference and a recording."""
    b = Builder("static", arithmetic)
    b.output("y", formula(b, b.input("x")))

    def reference(sensors, edges, state=None):
        state = np.zeros((len(edges) - 1, 0))
        return SimpleNamespace(estimates=exact(sensors), status=np.zeros(len(sensors), int), state=state)

    return b.finish(), reference, Recordings(x, exact(x), edges_of([len(x)]), ("run",))


def trip(arithmetic):
    return static(lambda b, x: x - 1e6, lambda x: x - 1e6, ODOMETER, arithmetic)


def test_a_float64_model_has_float64_ports():
    session = onnxruntime.InferenceSession(emit(trip("float64")[0])["static.onnx"])
    assert {port.type for port in (*session.get_inputs(), *session.get_outputs())} == {"tensor(double)"}
    estimates = session.run(None, {"sensors": ODOMETER, "state": np.zeros((200, 0))})[0]
    np.testing.assert_array_equal(estimates, ODOMETER - 1e6)


def test_verification_sees_a_float64_model_round_its_input():
    program, reference, recordings = trip("float64")
    files = emit(program)
    assert verify(program, files, reference, recordings).passed
    model = onnx.load_from_string(files["static.onnx"])
    for node in model.graph.node:
        node.input[:] = ["rounded" if name == "sensors" else name for name in node.input]
    port = model.graph.input[0].type.tensor_type.elem_type
    model.graph.node.insert(0, helper.make_node("Cast", ["narrow"], ["rounded"], to=port))
    model.graph.node.insert(0, helper.make_node("Cast", ["sensors"], ["narrow"], to=TensorProto.FLOAT))
    verdict = verify(program, files | {"static.onnx": model.SerializeToString()}, reference, recordings)
    assert {(check.runner, check.name) for check in verdict.failures} == {
        ("ONNX", "single steps"),
        ("ONNX", "free runs"),
    }


def test_a_float32_port_that_cannot_resolve_its_signal_is_rejected_and_fails_verification():
    program, reference, recordings = trip("float32")
    assert ill_conditioned(program, recordings, np.array([1e-4]), reference)
    assert "float32 rounds the inputs" in verify(program, emit(program), reference, recordings).summary


def test_rounding_of_the_ports_that_is_small_beside_the_error_passes():
    x = 1e3 + np.random.default_rng(0).uniform(0, 1, (200, 1))
    program, reference, recordings = static(lambda b, x: x - 1e3, lambda x: x - 1e3, x)
    assert verify(program, emit(program), reference, replace(recordings, targets=recordings.targets + 1e-4)).passed


@pytest.mark.parametrize(
    ("formula", "exact", "spoilt"),
    [
        (lambda b, x: Select(x > 0.1, 1, 0), lambda x: 1.0 * (x > 0.1), False),
        (lambda b, x: sympy.floor(10 * x), lambda x: np.floor(10 * x), False),
        (lambda b, x: Lookup(b.table("map", [[0, 0.1, 0.2]], [0, 1, 2]), x), lambda x: 10 * x, False),
        # 3 * 0.1 is above 0.3 in float64, and not in float32.
        (lambda b, x: Select(b.let("thrice", 3 * x) > 0.3, 1, 0), lambda x: 1.0 * (3 * x > 0.3), True),
    ],
)
def test_a_signal_on_a_threshold_spoils_a_design_only_if_it_falls_the_other_way(formula, exact, spoilt):
    program, reference, recordings = static(
        formula, exact, np.resize([0.1, 0.1, 0.15, 0.25, 0.05], (203, 1)).clip(0, 0.2)
    )
    assert ill_conditioned(program, recordings, np.array([0.01]), reference) is spoilt


@pytest.mark.parametrize("arithmetic", ["float32", "float64"])
def test_a_plant_whose_input_rests_on_a_threshold_builds(arithmetic, tmp_path):
    design = estigen.build(written(tmp_path, f'{RELAY}arithmetic = "{arithmetic}"'), tmp_path / "out")
    with estigen.Stepper(design) as stepper:
        estimates = [stepper.step({"tacho": 0.0, "request": 0.3})["smooth"] for _ in range(100)]
    assert abs(estimates[-1]) < 0.01


def test_the_advice_on_rounding_leaves_out_what_is_already_set(tmp_path, monkeypatch):
    monkeypatch.setattr("estigen.building.pipeline.ill_conditioned", lambda *_: True)
    spec = written(tmp_path, f'{TANK}[design]\nmethod = "window"\ndegree = 1\narithmetic = "float64"\nbudget = 60')
    with pytest.raises(NoResultError, match="Rounding in float64") as refusal:
        estigen.build(spec, tmp_path / "out")
    assert "arithmetic =" not in str(refusal.value)
    assert "degree" not in str(refusal.value)
