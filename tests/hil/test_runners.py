import struct
import sys
import zlib

import numpy as np
import pytest

from benchmarks.codegen_polynomials import polynomial_program
from estigen.codegen.emit import emit
from estigen.hil import compiler
from estigen.hil.errors import RunnerError
from estigen.hil.host import HostRunner
from estigen.hil.interpreted import InterpretedRunner
from estigen.hil.onnx import OnnxRunner
from tests.codegen.helpers import everything, inputs_for_everything

PROGRAM, INPUTS, EDGES = everything(), inputs_for_everything(40), [0, 25, 25, 40]
CHARGE = 11
LINE = polynomial_program([[0], [1]], [1.0, 2.0])


@pytest.fixture(scope="module", params=[HostRunner, OnnxRunner, InterpretedRunner])
def runner(request):
    with (
        InterpretedRunner(PROGRAM)
        if request.param is InterpretedRunner
        else request.param(PROGRAM, emit(PROGRAM)) as runner
    ):
        yield runner


def edited(statement):
    files = emit(LINE)
    return files | {
        "poly.c": b"#include <stdio.h>\n" + files["poly.c"].replace(b"return status;", statement + b" return status;")
    }


def test_runs_are_independent_and_start_afresh(runner):
    together, last = runner.run(INPUTS, EDGES), runner.run(INPUTS[25:])
    np.testing.assert_allclose(together.outputs[25:], last.outputs, rtol=1e-4, atol=1e-5)
    assert not together.state[1].any()


def test_stepping_gives_what_running_does(runner):
    whole = runner.run(INPUTS)
    for _ in range(2):
        runner.reset()
        samples = [runner.step(row) for row in INPUTS]
        np.testing.assert_array_equal([sample.outputs for sample in samples], whole.outputs)
        assert [sample.status for sample in samples] == whole.status.tolist()


def test_a_step_takes_and_gives_values_by_name(runner):
    row = INPUTS[0]
    runner.reset()
    sample = runner.step({"load": row[1], "angle": row[0], "load_valid": bool(row[-1]), "heating": row[2:-1]})
    expected = runner.run([row]).outputs[0]
    assert (sample["maps"], sample["fit"].tolist()) == (expected[2], expected[:2].tolist())


def test_recorded_states_are_canonical_with_a_line_newest_first(runner):
    states = runner.run(INPUTS, record_states=True).states
    np.testing.assert_array_equal(states[30, :9], INPUTS[29:20:-1, 0].astype(np.float32))
    resumed = runner.run(INPUTS[30:], state=states[30:31])
    np.testing.assert_array_equal(resumed.outputs, runner.run(INPUTS).outputs[30:])


def test_a_record_has_its_documented_bytes_and_comes_back_aged(runner):
    runner.reset()
    runner.step(INPUTS[0])
    before, record = runner.state.copy(), runner.save()
    _, checksum, *values = struct.unpack("<IIfff", record)
    assert (checksum, values) == (zlib.crc32(record[:4] + record[8:]), before[CHARGE : CHARGE + 3].tolist())
    assert runner.restore(record, 100.0)
    expected = np.zeros_like(before)
    expected[CHARGE : CHARGE + 3] = values * np.array([np.exp(-1), 1, 1])
    np.testing.assert_allclose(runner.state, expected, rtol=1e-6)


def test_a_damaged_or_foreign_record_gives_a_cold_start(runner):
    runner.step(INPUTS[0])
    record, foreign = runner.save(), InterpretedRunner(everything(name="other")).save()
    flipped = [(int.from_bytes(record) ^ 1 << bit).to_bytes(len(record)) for bit in range(8 * len(record))]
    for bad in (*flipped, foreign, bytes(len(record)), b"\xff" * len(record), record[:-1]):
        runner.state = np.ones(runner.state_width)
        assert not runner.restore(bad)
        assert not np.any(runner.state)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.run(INPUTS[:, :5]), "must have the shape"),
        (lambda r: r.run(INPUTS, [0, 50]), "edges must rise"),
        (lambda r: r.run(INPUTS, [0, 30, 20, 40]), "edges must rise"),
        (lambda r: r.run(INPUTS, EDGES, np.zeros((2, r.state_width))), "one for each"),
        (lambda r: r.step({"angle": 1.0}), "A step takes angle, load"),
    ],
)
def test_a_wrong_call_names_its_cause(runner, call, message):
    with pytest.raises(RunnerError, match=message):
        call(runner)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (b"*(volatile int *)0 = 1;", "crashed"),
        (b"for (volatile int i = 0; i < 1;) {}", "hangs"),
        (b'puts("debug");', "writes to the standard output"),
        (b"oops", "does not compile"),
    ],
)
def test_broken_c_ends_in_an_error(statement, message):
    with pytest.raises(RunnerError, match=message), HostRunner(LINE, edited(statement), patience=2) as runner:
        runner.run(np.ones((100_000, 1)))


def test_a_closed_runner_says_so():
    with HostRunner(LINE, emit(LINE)) as runner:
        assert runner.step([3.0])["y0"] == 7
    with pytest.raises(RunnerError, match="closed"):
        runner.step([3.0])


@pytest.mark.parametrize("files", [{}, {"poly.onnx": b"not a model"}, {"poly.onnx": emit(PROGRAM)["every.onnx"]}])
def test_a_missing_damaged_or_foreign_model_ends_in_an_error(files):
    with pytest.raises(RunnerError, match=r"poly\.onnx"):
        OnnxRunner(LINE, files).run([[1.0]])


def test_cc_names_the_compiler_and_may_have_options(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(RunnerError, match="Correct or unset CC"):
        compiler.host_compiler()
    monkeypatch.setenv("CC", f"'{sys.executable}' -m ziglang cc")
    assert compiler.host_compiler() == [sys.executable, "-m", "ziglang", "cc"]


def test_without_any_compiler_the_remedy_is_named(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(compiler, "find_spec", lambda name: None)
    with pytest.raises(RunnerError, match=r"estigen\[ecu\]"):
        compiler.host_compiler()
