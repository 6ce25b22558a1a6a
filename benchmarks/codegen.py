"""The back end: its code beside SymPy, CasADi and skl2onnx, its elementary functions, and its own speed."""

import argparse

import numpy as np
import onnxruntime
import sympy

from benchmarks.codegen_polynomials import casadi_function, polynomial_program, random_powers, sympy_horner_operations
from benchmarks.common import table, timed
from estigen.codegen.builder import Builder
from estigen.codegen.c.files import c_files
from estigen.codegen.emit import emit
from estigen.codegen.operations import FORMATS, FUNCTIONS
from estigen.codegen.passes.elementary import exact_angles, parameters
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.passes.placement import operations
from estigen.hil.host import HostRunner

SEEDS = range(5)


def operation_rows():
    for variables, degree, terms, seeds in ((5, 5, 60, SEEDS), (5, 7, 60, SEEDS), (30, 3, 100, SEEDS[:2])):
        counts, seconds = [], []
        for seed in seeds:
            powers, weights = (
                random_powers(variables, degree, terms, seed),
                np.random.default_rng(seed).normal(size=terms),
            )
            ours, our_time = timed(lambda p=powers, w=weights: operations(polynomial_program(p, w)))
            theirs, their_time = timed(lambda p=powers, w=weights: sympy_horner_operations(p, w))
            counts.append((ours, theirs, casadi_operations(powers, weights)))
            seconds.append((our_time, their_time))
        worst = max(ours / theirs for ours, theirs, _ in counts)
        means, times = np.mean(counts, axis=0), 1000 * np.median(seconds, axis=0)
        yield f"{variables} variables, degree {degree}, {terms} terms", 2 * terms - 1, *means, worst, *times


def casadi_operations(powers, weights):
    import casadi

    function = casadi_function(powers, weights)
    moves = (casadi.OP_CONST, casadi.OP_INPUT, casadi.OP_OUTPUT)
    return sum(function.instruction_id(index) not in moves for index in range(function.n_instructions()))


def skl2onnx_model(powers, weights):
    """The same polynomial as a scikit-learn pipeline, which expands every monomial up to its degree."""
    from skl2onnx import to_onnx
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    sample = np.random.default_rng(0).normal(size=(400, powers.shape[1])).astype(np.float32)
    pipeline = make_pipeline(PolynomialFeatures(int(powers.sum(axis=1).max())), LinearRegression()).fit(
        sample, sample[:, 0]
    )
    by_powers = dict(zip(map(tuple, powers), weights, strict=True))
    pipeline[1].coef_ = np.array([by_powers.get(tuple(row), 0.0) for row in pipeline[0].powers_])
    pipeline[1].intercept_ = 0.0
    return to_onnx(pipeline, sample[:1]).SerializeToString()


def onnx_rows():
    powers, weights = random_powers(5, 5, 60, 0), np.random.default_rng(0).normal(size=60)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    models = (emit(polynomial_program(powers, weights))["poly.onnx"], skl2onnx_model(powers, weights))
    ours, theirs = (onnxruntime.InferenceSession(model, options) for model in models)
    for rows in (1, 1000, 10_000, 100_000):
        x = np.random.default_rng(1).uniform(-1, 1, (rows, 5)).astype(np.float32)
        feed, repeat = {"sensors": x, "state": x[:, :0]}, max(3, min(200, 200_000 // rows))
        (our_values, *_), our_time = timed(lambda feed=feed: ours.run(None, feed), repeat)
        (their_values,), their_time = timed(lambda x=x: theirs.run(None, {"X": x}), repeat)
        np.testing.assert_allclose(our_values, their_values, atol=1e-4)
        yield rows, rows / our_time, rows / their_time, their_time / our_time


def function_program(name, arithmetic):
    b = Builder("f", arithmetic)
    b.output("result", getattr(sympy, name)(*map(b.input, parameters(name))))
    return b.finish()


def worst_ulps(name, arithmetic, count=500_000):
    """Over ordinary and arbitrary arguments, against NumPy's long double (which is only a double on some computers)."""
    form, rng, program = FORMATS[arithmetic], np.random.default_rng(0), function_program(name, arithmetic)
    shape = (count, len(program.inputs))
    parts = [rng.uniform(-reach, reach, shape).astype(form.dtype) for reach in (2, 100, exact_angles(form))]
    x = np.concatenate([*parts, rng.integers(0, 2 ** (8 * form.bytes), shape, dtype=f"u{form.bytes}").view(form.dtype)])
    x = x[np.abs(x[:, 0]) <= exact_angles(form)] if name in ("sin", "cos", "tan") else x
    with HostRunner(program, c_files(optimise(program))) as runner, np.errstate(all="ignore"):
        exact = FUNCTIONS[name].exact(*x.astype(np.longdouble).T)
        ulps = np.abs(runner.run(x).outputs[:, 0] - exact) / np.spacing(np.abs(exact.astype(form.dtype)))
    return operations(program), float(ulps[np.isfinite(ulps)].max())


def speed_rows():
    program = polynomial_program(random_powers(5, 5, 60, 0), np.random.default_rng(0).normal(size=60))
    x = np.random.default_rng(1).uniform(-1, 1, (2_000_000, 5)).astype(np.float32)
    with HostRunner(program, emit(program)) as runner:
        yield "Samples a second through the C, 60 terms", len(x) / timed(lambda: runner.run(x), 3)[1]
        yield "Single steps a second through the C", 2000 / timed(lambda: [runner.step(row) for row in x[:2000]], 3)[1]
    for size in (5, 11):
        b = Builder("filter")
        a, p = (sympy.Matrix(size, size, lambda i, j, b=b, n=name: b.input(f"{n}_{i}_{j}")) for name in "ap")
        half = (a * p).applyfunc(lambda entry, b=b: b.let("half", entry))
        b.output("propagated", half * a.T)
        count, seconds = timed(lambda b=b: operations(b.finish()), 3)
        yield f"Milliseconds to optimise and count {count:,} operations", 1000 * seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="Not needed by this benchmark.")
    parser.parse_args()
    header = (
        "polynomial",
        "floor",
        "estigen",
        "SymPy horner",
        "CasADi",
        "worst estigen / SymPy",
        "estigen ms",
        "SymPy ms",
    )
    table(header, operation_rows())
    table(("rows a call", "estigen rows/s", "skl2onnx rows/s", "ratio"), onnx_rows())
    table(
        ("function", "stated ulp", "float32 operations", "worst ulp", "float64 operations", "worst ulp"),
        (
            (name, entry.ulps, *worst_ulps(name, "float32"), *worst_ulps(name, "float64"))
            for name, entry in FUNCTIONS.items()
        ),
    )
    table(("back end", "measured"), speed_rows())
