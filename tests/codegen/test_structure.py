"""Functions, branches, maps, loops and products: the same numbers in every evaluator, and the structure in the C."""

import numpy as np
import pytest
import sympy

from estigen.codegen import vectors
from estigen.codegen.builder import Builder
from estigen.codegen.derivatives import Gradients
from estigen.codegen.emit import emit
from estigen.codegen.errors import CodegenError
from estigen.codegen.expressions import Translation
from estigen.codegen.passes.optimiser import EVERY_VECTOR, expanded
from estigen.codegen.passes.placement import operations
from estigen.codegen.storage import dumped, loaded
from estigen.codegen.tape import Tape
from estigen.codegen.terms import apply, select
from estigen.hil.host import HostRunner
from estigen.hil.interpreted import InterpretedRunner
from estigen.hil.onnx import OnnxRunner
from tests.codegen.helpers import compile_strictly, everything


def taped(program, rows):
    tape = Tape.of(expanded(program.step, EVERY_VECTOR), program.inputs, program.states)
    size = sum(state.size or 1 for state in program.states)
    return tape.recur(rows, np.array([0, len(rows)]), np.zeros((1, size)))


def assert_all_give(program, rows, expected, folder):
    """Returns the C."""
    files = emit(program)
    compile_strictly(folder, files)
    assert emit(loaded(dumped(program))) == files
    np.testing.assert_allclose(taped(program, rows), expected, rtol=1e-11, atol=1e-12)
    with HostRunner(program, files) as host, OnnxRunner(program, files) as onnx:
        outputs = host.run(rows).outputs
        assert np.array_equal(outputs, InterpretedRunner(program).run(rows).outputs)
        for given in (outputs, onnx.run(rows).outputs):
            np.testing.assert_allclose(given, expected, rtol=1e-4, atol=1e-4)
    return files[f"{program.name}.c"].decode()


def random_rows(columns):
    return np.random.default_rng(0).normal(size=(12, columns))


@pytest.mark.parametrize("shape", [(2, 3, 2), (9, 10, 11)])
def test_a_product_of_variable_matrices(shape, tmp_path):
    (rows, inner, columns), b = shape, Builder("times")
    b.output("result", vectors.product(b.input("left", rows * inner), b.input("right", inner * columns), inner))
    given = random_rows(inner * (rows + columns))
    left, right = np.hsplit(given, [rows * inner])
    expected = (left.reshape(-1, rows, inner) @ right.reshape(-1, inner, columns)).reshape(len(given), -1)
    source = assert_all_give(b.finish(), given, expected, tmp_path)
    assert ("sum +=" in source) == (rows > 2)


def test_a_map_over_instances_is_one_loop(tmp_path):
    b = Builder("pack")
    load, voltages, charges = b.input("load"), b.input("voltages", 96), b.state("charges", 96)
    with b.function("update_cells", "Each cell on its own."), b.instances(96):
        error = b.let("error", voltages - apply("tanh", charges))
        following = b.let("following", charges - 0.01 * load + select(abs(error) < 1, 0.1 * error, 0.0))
    b.update(charges, following)
    b.output("fullest", vectors.reduced("largest", following))
    given, state, expected = random_rows(97), np.zeros(96), []
    for row in given:
        wrong = row[1:] - np.tanh(state)
        state = state - 0.01 * row[0] + 0.1 * wrong * (abs(wrong) < 1)
        expected.append([state.max()])
    source = assert_all_give(b.finish(), given, expected, tmp_path)
    assert source.split("static void pack_update_cells")[1].split("\n}")[0].count("for (") == 1


def test_phases_take_turns_and_cost_as_the_dearest(tmp_path):
    b = Builder("turns")
    x, phase = b.input("x"), b.counter("phase")
    (result,) = b.phases(phase, [lambda: [x + 1], lambda: [(x * 3 + 2) * x * x], lambda: [x / 7]])
    b.update(phase, select(phase < 2, phase + 1, 0))
    b.output("result", result)
    given, program = random_rows(1), b.finish()
    expected = [[(v + 1, (v * 3 + 2) * v * v, v / 7)[k % 3]] for k, (v,) in enumerate(given)]
    assert "} else {" in assert_all_give(program, given, expected, tmp_path)
    # Two tests of the phase, four operations of the second arm, and two to count on.
    assert operations(program) == 8


def test_a_loop_with_an_index(tmp_path):
    b = Builder("horner")
    x, weights = b.input("x"), b.input("weights", 5)
    total, _ = b.repeat(
        5, {"total": 0.0, "k": b.index()}, lambda total, k: [total * x + vectors.pick(weights, k), k + 1]
    )
    b.output("value", total)
    given = random_rows(6)
    assert_all_give(b.finish(), given, [[np.polyval(row[1:], row[0])] for row in given], tmp_path)


def test_gradients_are_those_of_sympy():
    x, y = symbols = sympy.symbols("x y")
    expression = (
        sympy.sin(x * y) / (1 + x**2) + sympy.exp(-y) * sympy.log(2 + sympy.cos(x))
        - sympy.sqrt(1 + y**2) * sympy.tanh(x)
        + sympy.atan2(y, 3 + x**2) + sympy.atan(x) * sympy.tan(y / 9) + (2 + x**2) ** y
    )  # fmt: skip
    b = Builder("slopes", "float64")
    variables = {symbol.name: b.input(symbol.name) for symbol in symbols}
    value = Translation(b.graph, dict(zip(symbols, variables.values(), strict=True)))(expression)
    b.output("gradient", Gradients(variables).of(value))
    given, exact = random_rows(2), sympy.lambdify(symbols, [expression.diff(symbol) for symbol in symbols])
    np.testing.assert_allclose(taped(b.finish(), given), np.transpose(exact(*given.T)), rtol=1e-11)


def test_a_program_with_everything_is_stored_whole():
    program = everything()
    assert emit(loaded(dumped(program))) == emit(program)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored["nodes"][-1].update(op="system"),
        lambda stored: stored["nodes"][-1].update(args=[10**6]),
        lambda stored: stored["states"][0].update(name="x; abort()"),
        lambda stored: stored["constants"][0].update(shape=[7, 7]),
        lambda stored: stored["step"]["outputs"].pop(),
    ],
)
def test_a_damaged_program_is_refused(damage):
    damage(stored := dumped(everything()))
    with pytest.raises((CodegenError, LookupError, ValueError)):
        loaded(stored)
