import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import scipy.sparse
from onnx import numpy_helper

from benchmarks.codegen_polynomials import polynomial_program
from estigen.building.verification import STIMULUS_FILE, ill_conditioned, read_stimulus, stimulus_bytes, verify
from estigen.building.verification.feedback import feeds_back
from estigen.building.verification.rounding import rounding_bounds
from estigen.codegen.builder import Builder
from estigen.codegen.emit import emit
from estigen.data.recordings import Recordings, edges_of
from estigen.errors import InputError
from estigen.hil.interpreted import InterpretedRunner
from tests.verification.helpers import Toy


def verdict_of(toy, files=None, reference=None):
    program = toy.program()
    return verify(program, files or emit(program), reference or toy.run, toy.recordings())


def failed(verdict):
    return {(check.runner, check.name) for check in verdict.failures}


@pytest.mark.parametrize("toy", [Toy(), Toy(0.99), Toy(0.9, "float64")])
def test_a_correct_build_passes(toy):
    verdict = verdict_of(toy)
    assert verdict.passed, verdict.summary
    assert json.loads(json.dumps(verdict.to_json()))["passed"] is True
    assert len(verdict.checks) == 13


@pytest.mark.parametrize(
    ("edits", "check"),
    [
        ({"1.5F,": "1.50002F,"}, "single steps"),
        ({"0.002F,": "0.00201F,"}, "single steps"),
        ({"past[2]": "past[3]"}, "single steps"),
        ({"sensors->a": "sensors->@", "sensors->b": "sensors->a", "sensors->@": "sensors->b"}, "single steps"),
        ({"count < 8.0F": "count < 7.0F"}, "single steps"),
        ({"status |= TOY_OUTSIDE_ENVELOPE;": ""}, "single steps"),
        ({"head_of_8 + 8U]": "head_of_8 + 7U]"}, "single steps"),
        ({"toy_fn_abs(sensors->b) <= FLT_MAX": "true"}, "faulty input"),
        ({"> 0.25F": "> 0.2501F"}, "limits"),
        ({"(-20.0F)": "(-1.0e35F)"}, "bounded output"),
        ({"toy_fn_put(&state->count, 0.0F);": ""}, "start"),
        ({"(record->checksum == toy_fn_checksum(record))": "true"}, "save and restore"),
        ({"return status;": "return status"}, "runs"),
        ({"return status;": "return *(volatile uint32_t *)0;"}, "runs"),
    ],
)
def test_an_edit_of_the_c_is_caught(edits, check):
    toy = Toy(0.9)
    files = emit(toy.program())
    source = files["toy.c"].decode()
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    verdict = verdict_of(toy, files | {"toy.c": source.encode()})
    assert ("C", check) in failed(verdict)
    assert {runner for runner, _ in failed(verdict)} == {"C"}
    assert check in verdict.summary


def test_sensors_swapped_in_the_header_are_caught():
    files = emit(Toy().program())
    header = (
        files["toy.h"]
        .replace(b"float a;", b"float @;")
        .replace(b"float b;", b"float a;")
        .replace(b"float @;", b"float b;")
    )
    assert header != files["toy.h"]
    assert not verdict_of(Toy(), files | {"toy.h": header}).passed


def test_a_changed_weight_of_the_onnx_model_is_caught():
    files = emit(Toy().program())
    model = onnx.load_from_string(files["toy.onnx"])
    weights = next(tensor for tensor in model.graph.initializer if tensor.name.startswith("fit_degree_1"))
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * np.float32(1.0001), weights.name))
    verdict = verdict_of(Toy(), files | {"toy.onnx": model.SerializeToString()})
    assert ("ONNX", "single steps") in failed(verdict)


def test_a_mistake_in_lowering_fails_both():
    assert {("C", "single steps"), ("ONNX", "single steps")} <= failed(verdict_of(Toy(0.9), reference=Toy(0.9001).run))


def test_a_reference_whose_runs_differ_from_its_steps_fails_the_free_runs():
    def reference(sensors, edges, state=None):
        return Toy(0.8 if state is None else 0.9).run(sensors, edges, state)

    toy = Toy(0.9)
    recordings = toy.recordings()
    truth = replace(recordings, targets=reference(recordings.sensors, recordings.edges).estimates)
    verdict = verify(toy.program(), emit(toy.program()), reference, truth)
    assert failed(verdict) == {("C", "free runs"), ("ONNX", "free runs")}


def test_a_missing_file_is_a_failed_check():
    files = emit(Toy().program())
    del files["toy.h"]
    assert "toy.h is missing" in verdict_of(Toy(), files).summary


def test_holding_and_counting_are_not_feedback():
    assert (feeds_back(Toy().program()), feeds_back(Toy(0.5).program())) == (False, True)


def test_the_bound_stays_tight_through_a_long_loop():
    b, stencil = Builder("bar"), scipy.sparse.diags([0.4, -0.8, 0.4], [-1, 0, 1], shape=(100, 100)).toarray()
    (final,) = b.repeat(200, {"u": b.input("u", 100)}, lambda u: [u + b.linear("flow", u, stencil)])
    b.output("u", final)
    program, start = b.finish(), np.random.default_rng(0).uniform(1, 2, (8, 100)).astype(np.float32)
    exact = start @ np.linalg.matrix_power(np.eye(100) + stencil, 200)
    errors = np.abs(InterpretedRunner(program).run(start, np.arange(9)).outputs - exact)
    bound = rounding_bounds(program, start, np.zeros((8, 0))).outputs
    assert (errors <= bound).all()
    assert bound.max() < 1e-3


@pytest.mark.parametrize(("arithmetic", "rejected"), [("float32", True), ("float64", False)])
def test_a_fit_that_cancels_is_ill_conditioned_only_in_float32(arithmetic, rejected):
    x = np.random.default_rng(0).uniform(99, 101, (500, 1))
    recordings = Recordings(x, (x - 100) ** 3, edges_of([500]), ("run",))
    program = polynomial_program([[0], [1], [2], [3]], np.polynomial.polynomial.polypow([-100, 1], 3), arithmetic)
    assert ill_conditioned(program, recordings, np.array([0.01])) is rejected


def test_the_stored_runs_come_back_and_stay_small(tmp_path):
    rng = np.random.default_rng(0)
    long = Recordings(rng.normal(size=(200_000, 2)), rng.normal(size=(200_000, 1)), edges_of([200_000]), ("log",))
    content = stimulus_bytes(long)
    (tmp_path / STIMULUS_FILE).write_bytes(content)
    kept = read_stimulus(tmp_path)
    np.testing.assert_array_equal(kept.sensors, long.sensors[: len(kept.sensors)])
    assert len(content) < 1e6
    assert stimulus_bytes(kept) == content


@pytest.mark.parametrize(
    "damage",
    [lambda data: None, lambda data: b"", lambda data: data[:500], lambda data: data[:200] + bytes(99) + data[299:]],
)
def test_missing_or_damaged_stored_runs_are_bad_input(tmp_path, damage):
    if (content := damage(stimulus_bytes(Toy().recordings()))) is not None:
        (tmp_path / STIMULUS_FILE).write_bytes(content)
    with pytest.raises(InputError, match="Build again"):
        read_stimulus(tmp_path)
