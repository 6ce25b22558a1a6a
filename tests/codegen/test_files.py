import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import sympy

from estigen.building.verification import footprint
from estigen.codegen.builder import Builder
from estigen.codegen.c.files import c_files
from estigen.codegen.emit import emit
from estigen.codegen.errors import CodegenError
from estigen.codegen.functions import Lookup, Pick
from estigen.codegen.names import check_names
from estigen.codegen.passes.optimiser import optimise
from estigen.hil.compiler import STRICT, compile_c
from estigen.hil.host import HostRunner
from estigen.hil.interpreted import InterpretedRunner
from estigen.hil.onnx import OnnxRunner
from tests.codegen.helpers import compile_strictly, everything, inputs_for_everything

HOSTILE = 'a */ b /* c // d ??/ "e" \\\n#error f\r\x00\u202e °C {{ g }} \\'


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"needs {program}")


def named(name="demo", sensor="a", target="b", tunable="gain", text=""):
    b = Builder(name)
    x, past = b.input(sensor, unit=text, description=text), b.delay_line(sensor, 9, description=text)
    b.section(text)
    gain = b.constant(tunable, 2.0, unit=text, description=text, tunable=True)
    y = b.let(target, gain * sympy.exp(x) + Pick(past, 8) + b.state(target, persist=True, description=text))
    b.push(past, y)
    b.output(target, y * y, unit=text, description=text)
    b.status(1, "WARMING_UP", y < 1, text)
    return b.finish(notes=[text], metadata={"about": text})


@needs("nm")
@pytest.mark.parametrize(("arithmetic", "level"), [("float32", "-O0"), ("float32", "-O3"), ("float64", "-O2")])
def test_the_c_has_no_warning_no_library_call_and_no_mutable_global(tmp_path, arithmetic, level):
    code = compile_strictly(tmp_path, emit(everything(arithmetic)), level, "-fno-stack-protector")
    symbols = [line.split()[-2:] for line in subprocess.check_output(["nm", code], text=True).splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtRr")
    assert {name for kind, name in symbols if kind.isupper()} == {
        f"every_{f}" for f in ("init", "step", "save", "restore")
    }


@needs("cc")
def test_the_c_is_clean_under_the_sanitizers_for_any_input():
    program, inputs = everything(), inputs_for_everything(600)
    rng = np.random.default_rng(0)
    wild = rng.choice([np.nan, np.inf, -np.inf, 1e30, -3e38, 1e-44], inputs.shape)
    inputs = np.where(rng.random(inputs.shape) < 0.2, wild, inputs)
    flags = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    with HostRunner(program, emit(program), flags) as runner:
        trace = runner.run(inputs)
        assert runner.restore(runner.save(), np.nan)
    np.testing.assert_array_equal(trace.outputs, InterpretedRunner(program).run(inputs).outputs)


@needs("c++")
def test_two_estimators_link_into_one_cpp_program(tmp_path):
    objects = []
    for name in ("first", "second"):
        compile_strictly(tmp_path, emit(named(name))).rename(tmp_path / f"{name}.o")
        objects.append(f"{name}.o")
    (tmp_path / "main.cpp").write_text(
        '#include <cmath>\n#include <cstdio>\n#include "first.h"\n#include "second.h"\n'
        "int main() { first_state a; second_state b; first_init(&a); second_init(&b); first_sensors in = {0.0F};\n"
        'first_estimates out; first_step(&a, &in, &out); std::printf("%g %zu", double(out.b), sizeof a); }\n'
    )
    subprocess.run(
        ["c++", "-Wall", "-Werror", "-pedantic", "main.cpp", *objects, "-o", "main"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output([tmp_path / "main"], text=True) == f"4 {footprint(named()).ram_bytes}"


def test_fast_math_is_refused(tmp_path):
    with pytest.raises(Exception, match="rely on NaN"):
        compile_strictly(tmp_path, emit(named()), "-ffast-math")


def test_the_same_program_gives_the_same_bytes_in_another_process():
    script = (
        "import hashlib; from estigen.codegen.emit import emit; from tests.codegen.helpers import everything; "
        "print(hashlib.sha256(b''.join(emit(everything()).values())).hexdigest())"
    )
    root = Path(__file__).parents[2]
    digests = {
        subprocess.check_output([sys.executable, "-c", script], cwd=root, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(digests) == 1


@pytest.mark.parametrize(
    "name",
    [
        "state",
        "status",
        "sensors",
        "i",
        "k",
        "sum",
        "I",
        "exp",
        "y1",
        "main",
        "demo_step",
        "demo_fn_exp",
        "demo_state",
        "seconds",
    ],
)
def test_names_that_the_generated_code_also_uses_are_ordinary(tmp_path, name):
    tunable = "gain" if name in ("state", "status", "sensors") else name
    files = emit(named(sensor=name, target=name, tunable=tunable))
    assert f"float {name};".encode() in files["demo.h"]
    compile_strictly(tmp_path, files)


@pytest.mark.parametrize(
    "name",
    [
        "int",
        "class",
        "and",
        "NAN",
        "FLT_MAX",
        "INT8_MAX",
        "uint32_t",
        "linux",
        "DEMO_VALID",
        "ESTIGEN_H_demo",
        "oil temp",
        "2x",
        "_x",
        "θ",
        "",
        "x" * 64,
    ],
)
def test_names_that_c_cannot_take_are_refused_early_and_late(name):
    with pytest.raises(CodegenError):
        check_names("demo", [name], ["b"])
    with pytest.raises(CodegenError):
        emit(named(target=name))


@pytest.mark.parametrize(
    "arguments",
    [
        ("stdint", [], []),
        ("a-b", [], []),
        ("demo", ["a", "a_valid", "a_valid"], []),
        ("demo", [], [], ["step"]),
        ("size", [], [], ["t"]),
    ],
)
def test_clashing_names_are_refused(arguments):
    with pytest.raises(CodegenError):
        check_names(*arguments)


def test_a_tunable_value_cannot_take_the_name_of_a_tables_axis():
    b = Builder("demo")
    b.output("y", Lookup(b.table("map", [[0, 1]], [0, 1], tunable=True), b.constant("map_x", 1.0, tunable=True)))
    with pytest.raises(CodegenError, match="map_x"):
        emit(b.finish())


def test_users_text_stays_text(tmp_path):
    files, plain = emit(named(text=HOSTILE)), emit(named())
    assert (
        compile_strictly(tmp_path, files, "-O1").read_bytes() == compile_strictly(tmp_path, plain, "-O1").read_bytes()
    )
    metadata = {entry.key: entry.value for entry in onnx.load_from_string(files["demo.onnx"]).metadata_props}
    assert metadata["about"] == json.loads(metadata["sensors"])[0]["unit"] == HOSTILE


def test_the_onnx_model_has_the_documented_form():
    model = onnx.load_from_string(emit(everything())["every.onnx"])
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(entry.domain, entry.version) for entry in model.opset_import]) == (7, [("", 13)])
    assert [entry.name for entry in model.graph.input] == ["sensors", "state"]
    assert [entry.name for entry in model.graph.output] == ["estimates", "status", "next_state"]


def test_every_onnx_node_has_a_name_of_its_own():
    graph = onnx.load_from_string(emit(everything())["every.onnx"]).graph
    (loop,) = (node for node in graph.node if node.op_type == "Loop")
    names = [node.name for node in (*graph.node, *loop.attribute[0].g.node)]
    assert all(names)
    assert len(set(names)) == len(names)


def test_a_model_without_inputs_or_status_has_its_own_struct_names(tmp_path):
    b = Builder("clock", inputs_name="inputs", outputs_name="outputs")
    ticks = b.state("ticks", 100)
    b.update(ticks, ticks + 1)
    b.output("ticks", ticks)
    b.output("constant", 3.0)
    program = b.finish()
    files = emit(program)
    assert b"clock_outputs *outputs" in files["clock.h"]
    for runner in (HostRunner(program, files), OnnxRunner(program, files)):
        with runner:
            assert runner.run(np.zeros((3, 0))).outputs[:, -2:].tolist() == [[0, 3], [1, 3], [2, 3]]
    compile_strictly(tmp_path, files)


def test_the_calibratable_variant_reads_its_values_from_a_file_of_their_own(tmp_path):
    program = replace(named(), notes=())
    files = c_files(optimise(program), calibratable=True)
    compile_c(tmp_path, {**files, "main.c": b"int main(void) { return 0; }\n"}, "main", STRICT)
    files["demo_calibration.c"] = files["demo_calibration.c"].replace(b"demo_gain = 2.0F", b"demo_gain = 3.0F")
    with HostRunner(program, files) as runner:
        assert runner.step([0.0])["b"] == 9


def test_delay_lines_of_any_length_give_their_past_values():
    b, lengths = Builder("lines"), (1, 5, 6, 6, 12, 100)
    x = b.input("x")
    for index, length in enumerate(lengths):
        line = b.delay_line("past", length, persist=length == 12)
        b.push(line, x + index)
        b.output(f"oldest_{index}", Pick(line, length - 1))
    program, ramp = b.finish(), np.arange(1.0, 251)
    expected = np.transpose([np.pad(ramp + index, (length, 0))[:250] for index, length in enumerate(lengths)])
    for kind in (HostRunner, OnnxRunner):
        with kind(program, emit(program)) as runner:
            np.testing.assert_array_equal(runner.run(ramp[:, None]).outputs, expected)


def test_equal_matrices_are_stored_once():
    b, matrix = Builder("twice"), np.random.default_rng(0).normal(size=(70, 70))
    b.output("y", b.linear("second", b.linear("first", b.input("x", 70), matrix), matrix))
    program = b.finish()
    assert footprint(program).constant_bytes == 4 * matrix.size
    assert len(emit(program)["twice.onnx"]) < 1.2 * 4 * matrix.size
