from itertools import combinations_with_replacement

import numpy as np
import pytest
import scipy.interpolate
import sympy

from benchmarks.codegen_polynomials import polynomial_program, random_powers, sympy_horner_operations
from estigen.codegen.builder import Builder
from estigen.codegen.emit import emit
from estigen.codegen.errors import CodegenError
from estigen.codegen.functions import Clamp, Fails, Group, Lookup, Pick, Select, Slice, Slope
from estigen.codegen.passes.placement import operations
from estigen.hil.interpreted import InterpretedRunner
from estigen.hil.onnx import OnnxRunner


def program_of(function, inputs=2, arithmetic="float32"):
    b = Builder("f", arithmetic)
    b.output("y", function(b, *(b.input(f"x{index}") for index in range(inputs))))
    return b.finish()


def outputs(program, rows):
    """The interpreter's, once ONNX Runtime has been seen to agree."""
    interpreted = InterpretedRunner(program).run(rows, np.arange(len(rows) + 1)).outputs
    from_onnx = OnnxRunner(program, emit(program)).run(rows, np.arange(len(rows) + 1)).outputs
    np.testing.assert_allclose(from_onnx, interpreted, rtol=1e-5, atol=1e-6)
    return interpreted


@pytest.mark.parametrize("seed", range(4))
def test_a_polynomial_takes_no_more_operations_than_sympys_horner_form(seed):
    powers = random_powers(5, 5, 60, seed)
    coefficients = np.random.default_rng(seed).normal(size=60)
    assert operations(polynomial_program(powers, coefficients)) <= sympy_horner_operations(powers, coefficients)


def test_a_polynomial_whose_terms_all_have_a_parent_takes_two_operations_a_term():
    rng, terms = np.random.default_rng(0), {()}
    while len(terms) < 101:
        terms.add(tuple(sorted((*sorted(terms)[rng.integers(len(terms))], int(rng.integers(30))))))
    powers = [np.bincount(np.array(term, dtype=int), minlength=30) for term in terms]
    assert operations(polynomial_program(powers, rng.normal(size=101))) == 200


def test_targets_share_their_monomials():
    powers = 3 * np.eye(6, dtype=int) + np.roll(np.eye(6, dtype=int), 1, axis=1)
    coefficients = np.random.default_rng(0).normal(size=(4, 6))
    assert operations(polynomial_program(powers, coefficients)) == 6 * 3 + 4 * 11


def test_polynomials_have_the_value_of_their_terms():
    rng, powers = np.random.default_rng(0), random_powers(4, 6, 50, 0)
    powers = np.vstack([powers, powers[:2]])
    coefficients = rng.normal(size=(3, 52)) * (rng.random((3, 52)) < 0.6)
    rows = rng.uniform(-1, 1, (200, 4))
    expected = np.prod(rows[:, None] ** powers, axis=2) @ coefficients.T
    np.testing.assert_allclose(outputs(polynomial_program(powers, coefficients, "float64"), rows), expected, atol=1e-13)


def test_an_overflow_in_one_target_leaves_the_other_alone():
    program = polynomial_program([[3, 0], [0, 3]], [[1, 0], [0, 1]])
    for runner in (InterpretedRunner(program), OnnxRunner(program, emit(program))):
        spoilt, other = runner.step([1e30, 2.0]).outputs
        assert (np.isfinite(spoilt), other) == (False, 8.0)


def test_dense_polynomials_take_two_operations_a_term():
    terms = [term for degree in range(4) for term in combinations_with_replacement(range(4), degree)]
    powers = [np.bincount(np.array(term, dtype=int), minlength=4) for term in terms]
    assert operations(polynomial_program(powers, np.arange(2.0, 2 + len(terms)))) == 2 * (len(terms) - 1)


def test_shared_dead_and_constant_work_is_free():
    def wasteful(b, x, y):
        b.let("dead", sympy.sin(x))
        zero, one = b.let("zero", 0.0), b.let("one", sympy.cos(b.let("angle", 0.0)))
        return b.let("first", x * y) + b.let("second", one * y * b.let("same", x)) + zero * sympy.exp(y)

    assert operations(program_of(wasteful)) == 2


def test_unused_features_cost_nothing():
    def two_of_five(b, x, y):
        features = b.linear("features", [x, y], np.arange(2.0, 12).reshape(5, 2))
        return b.polynomial("fit", features, [[1, 0, 0, 0, 1]], [2.0])

    assert operations(program_of(two_of_five)) == 2 * 3 + 2


def test_a_loop_is_counted_for_each_turn_and_its_invariants_once():
    program = program_of(lambda b, x, y: b.repeat(10, {"sum": x, "dead": y}, lambda s, d: [s + y * y, d * d])[0])
    assert operations(program) == 11
    assert outputs(program, [[1, 2]]).item() == 41


def test_nested_loops_that_swap_their_values():
    def fibonacci(b, x, y):
        return b.repeat(3, {"a": x, "b": y}, lambda a, c: b.repeat(4, {"p": a, "q": c}, lambda p, q: [q, p + q]))

    assert outputs(program_of(fibonacci), [[0, 1]]).tolist() == [[144, 233]]


def test_a_compensated_sum_keeps_its_order():
    def lost_part(b, x, y):
        return y - b.let("added", b.let("total", x + y) - x)

    assert outputs(program_of(lost_part), [[1.0, 2.0**-30]]).item() == 2.0**-30


def test_a_group_is_evaluated_as_a_whole():
    program = program_of(lambda b, x: sympy.exp(Group(x - 300.0)), 1)
    assert outputs(program, [[301.0]]).item() == pytest.approx(np.e)


def test_comparisons_with_nan_are_false():
    program = program_of(
        lambda b, x: [x < 1, x >= 1, Fails(x < 1), sympy.Ne(x, 1), Clamp(x, -2, 3), Select(x > 0, x, 7)], 1
    )
    assert outputs(program, [[np.nan]]).tolist() == [[0, 0, 1, 1, -2, 7]]


def test_expressions_have_sympys_values():
    x, y = sympy.symbols("x y")
    cases = [
        *(x**power for power in (-3, -1.5, -0.5, 0.5, 1.7, 2.0, 2.5, 7)),
        *(2**y, x**y, x / (y * (x + 1)), -x - y, sympy.pi * x, sympy.sign(y), sympy.Heaviside(y)),
        *(sympy.Max(x, y, 1), sympy.Min(x, y), sympy.Piecewise((x, y < 0), (y, (y < 1) | (x > 2)), (3, True))),
    ]
    program = program_of(lambda b, u, v: [case.xreplace({x: u, y: v}) for case in cases], 2, "float64")
    rows = np.random.default_rng(0).uniform([0.1, -2], [3, 2], (100, 2))
    expected = np.transpose([sympy.lambdify((x, y), case)(*rows.T) for case in cases])
    np.testing.assert_allclose(outputs(program, rows), expected, rtol=1e-13)


def test_tables_interpolate_and_have_the_slopes_of_their_values():
    rng = np.random.default_rng(0)
    axes, values = [np.sort(rng.uniform(-1, 1, points)) for points in (7, 2)], rng.normal(size=(7, 2))

    def lookups(b, x, y):
        curve, surface = b.table("curve", axes[:1], values[:, 0]), b.table("surface", axes, values)
        both = Lookup(surface, x, y)
        return [Lookup(curve, x), both, Slope(curve, 0, x), both.diff(x), both.diff(y)]

    def exact(rows):
        held = np.clip(rows, [axis[0] for axis in axes], [axis[-1] for axis in axes])
        return np.transpose(
            [np.interp(rows[:, 0], axes[0], values[:, 0]), scipy.interpolate.interpn(axes, values, held)]
        )

    program, rows = program_of(lookups, 2, "float64"), rng.uniform(-1.5, 1.5, (300, 2))
    slopes = [(exact(rows + step) - exact(rows - step)) / 2e-7 for step in 1e-7 * np.eye(2)]
    expected = np.column_stack([exact(rows), slopes[0], slopes[1][:, 1]])
    np.testing.assert_allclose(outputs(program, rows), expected, atol=1e-6)
    assert np.isnan(outputs(program, [[np.nan, 0.0]])[0, :2]).all()


def test_a_varying_index_stays_within_the_vector():
    program = program_of(lambda b, x, y: Pick(b.let("v", [y, 2 * y, 3 * y]), x))
    rows = [[index, 1] for index in (-5, 0.9, 1, 2.5, 1e30, np.nan)]
    assert outputs(program, rows).ravel().tolist() == [1, 1, 2, 3, 3, 1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, x, y: x + sympy.Symbol("x0"), "no value"),
        (lambda b, x, y: b.let("two", [x, y]) + b.let("three", [x, y, x]), "meet in one expression"),
        (lambda b, x, y: Pick(b.let("two", [x, y]), 2), "no element 2"),
        (lambda b, x, y: Slice(b.let("two", [x, y]), 1, 3), "does not have the elements"),
        (lambda b, x, y: sympy.gamma(x), "no form in generated code"),
        (lambda b, x, y: b.linear("sum", [x, y], [[1, 2, 3]]), "takes 3 values"),
        (lambda b, x, y: Lookup(b.table("map", [[1, 1 + 1e-9]], [0, 1]), x), "rise even when rounded"),
        (lambda b, x, y: 1e50 * x, "float cannot hold"),
        (lambda b, x, y: b.constant("gain", np.nan) * x, "must be finite"),
    ],
)
def test_a_program_that_is_not_well_formed_is_refused(function, message):
    with pytest.raises(CodegenError, match=message):
        emit(program_of(function))
