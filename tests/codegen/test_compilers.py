"""The generated C under compilers' floating-point modes, and beside other designs."""

import numpy as np
import pytest

import estigen
from estigen.codegen.builder import Builder
from estigen.codegen.c.files import c_files
from estigen.codegen.emit import emit
from estigen.codegen.functions import Fails, Finite
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Macro
from estigen.hil.compiler import STRICT, compile_c, zig_compiler
from estigen.hil.errors import RunnerError
from estigen.hil.host import HostRunner
from estigen.spec.elements import wholes
from tests.codegen.helpers import compile_strictly
from tests.ecu.helpers import EXAMPLES, needs

UNSAFE = ["-funsafe-math-optimizations", "-ffast-math -fno-finite-math-only", "-freciprocal-math", "-ffast-math"]


def counter(arithmetic="float32", name="counter", sample_time=0.1):
    """A compensated sum, which reassociation undoes."""
    b = Builder(name, arithmetic)
    current, total, lost = b.input("current"), b.state("total"), b.state("lost")
    step = b.let("step", b.let("charge", b.constant("gain", 1.0, tunable=True) * current) - lost)
    following = b.let("following", total + step)
    b.update(lost, b.let("added", following - total) - step)
    b.update(total, following)
    b.output("total", following)
    b.status(4, "NOT_FINITE", Fails(Finite(current)))
    return b.finish(macros=[Macro("SAMPLE_TIME", sample_time)])


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        *(pytest.param("gcc", flags, marks=needs("gcc")) for flags in UNSAFE),
        *(("clang", flags) for flags in (*UNSAFE, "-fno-honor-nans")),
    ],
)
def test_an_unsafe_mode_is_refused_or_does_no_harm(compiler, flags):
    program, command = counter(), ["gcc"] if compiler == "gcc" else zig_compiler()
    try:
        runner = HostRunner(program, emit(program), ["-O2", *flags.split()], command)
    except RunnerError as error:
        refusal = str(error)
    else:
        with runner:
            trace = runner.run([[1.0], *[[1e-8]] * 1000, [np.nan]])
        assert trace.outputs[-2, 0] == pytest.approx(1.00001, abs=2e-7)
        assert trace.status[-1] == 4
        return
    assert "rely on NaN" in refusal


@pytest.mark.parametrize("macro", ["_M_FP_FAST", "__FP_FAST", "__ARM_FP_FAST", "__TI_STRICT_FP_MODE__=0"])
def test_the_fast_modes_of_vendors_compilers_are_refused(macro, tmp_path):
    with pytest.raises(RunnerError, match="rely on NaN"):
        compile_strictly(tmp_path, emit(counter()), f"-D{macro}")


@pytest.mark.parametrize("source", ["counter.c", "counter_calibration.c"])
def test_a_double_of_32_bits_is_refused_only_where_it_is_used(source, tmp_path):
    def compile_for_avr(arithmetic):
        files = c_files(optimise(counter(arithmetic)), calibratable=True)
        files = {name: content for name, content in files.items() if name == source or name.endswith(".h")}
        compile_c(tmp_path, files, "code.i", ["-target", "avr-freestanding", "-E"], zig_compiler())

    compile_for_avr("float32")
    with pytest.raises(RunnerError, match="needs a double of 64 bits"):
        compile_for_avr("float64")


@needs("gcc")
def test_float64_refuses_constants_in_single_precision(tmp_path):
    files = c_files(optimise(counter("float64")))
    with pytest.raises(RunnerError, match="single_precision_constant"):
        compile_c(tmp_path, files, "code.o", ["-c", "-fsingle-precision-constant"], ["gcc"])


def compile_together(folder, *programs):
    files = {f"{index}.h": emit(program)[f"{program.name}.h"] for index, program in enumerate(programs)}
    lines = [f'#include "{header}"' for header in (*files, *files)]
    lines += [f"{program.name}_state state_{index};" for index, program in enumerate(programs)]
    return compile_c(folder, {**files, "user.c": "\n".join([*lines, ""]).encode()}, "user.o", [*STRICT, "-c"])


def test_names_that_differ_in_case_can_be_included_together_unless_their_macros_disagree(tmp_path):
    assert compile_together(tmp_path, counter(name="m"), counter(name="M")).exists()
    with pytest.raises(RunnerError, match="start with M_ too"):
        compile_together(tmp_path, counter(name="m"), counter(name="M", sample_time=0.2))


def test_a_header_of_the_users_own_may_have_the_usual_guard(tmp_path):
    assert compile_strictly(tmp_path, emit(counter()), "-DCOUNTER_H=").exists()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_external_names_differ_within_31_characters(example):
    design = estigen.load(example)
    header = c_files(optimise(design.program), calibratable=True)[f"{example.name}_calibration.h"].decode()
    names = [line.split()[3].split("[")[0].rstrip(";") for line in header.splitlines() if "extern const" in line]
    assert len({name[:31] for name in names}) == len(names)
    assert {f"{example.name}_{sensor}_envelope" for sensor in wholes(design.spec.sensors)} <= set(names)
