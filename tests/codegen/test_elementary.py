import mpmath
import numpy as np
import pytest
import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.c.files import c_files
from estigen.codegen.operations import FORMATS, FUNCTIONS
from estigen.codegen.passes.elementary import exact_angles, parameters
from estigen.codegen.passes.optimiser import optimise
from estigen.hil.host import HostRunner
from estigen.hil.interpreted import InterpretedRunner

PERIODIC = ("sin", "cos", "tan")


@pytest.fixture(scope="module", params=["float32", "float64"])
def results(request):
    """The format, arguments over its whole range, and what the compiled C makes of them."""
    form, b = FORMATS[request.param], Builder("functions", request.param)
    x, y = b.input("x"), b.input("y")
    for name in FUNCTIONS:
        b.output(f"{name}_of", getattr(sympy, name)(*(x, y)[: len(parameters(name))]))
    program, rng, count = b.finish(), np.random.default_rng(0), 20_000
    special = [0.0, 1.0, -1.0, 4.0, np.inf, -np.inf, np.nan, form.largest, -form.largest, form.smallest / 8]
    parts = [
        *(rng.uniform(-reach, reach, (count, 2)) for reach in (2, 100, exact_angles(form))),
        rng.integers(0, 2 ** (8 * form.bytes), (count, 2), dtype=f"u{form.bytes}").view(form.dtype),
        np.arange(5200).reshape(2, -1).T * np.pi / 2,
        np.reshape(np.meshgrid(special, special), (2, -1)).T,
    ]
    arguments = np.concatenate([np.asarray(part, form.dtype) for part in parts])
    with HostRunner(program, c_files(optimise(program))) as runner:
        computed = runner.run(arguments).outputs
    interpreted = InterpretedRunner(program).run(arguments, np.arange(len(arguments) + 1)).outputs
    np.testing.assert_array_equal(interpreted, computed)
    return form, arguments, dict(zip(FUNCTIONS, computed.T, strict=True))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_within_its_stated_ulps(results, name):
    form, arguments, computed = results
    rows = np.abs(arguments[:, 0]) <= exact_angles(form) if name in PERIODIC else np.ones(len(arguments), bool)
    with np.errstate(all="ignore"):
        given, used = computed[name][rows], arguments[rows, : len(parameters(name))].astype(np.float64)
        exact = FUNCTIONS[name].exact(*used.T)
        rounded = exact.astype(form.dtype)
        finite = np.isfinite(rounded)
        spacing = np.spacing(np.minimum(np.abs(rounded), form.largest / 2) + 0) * (
            1 + (np.abs(rounded) > form.largest / 2)
        )
    np.testing.assert_array_equal(given[~finite], rounded[~finite])
    ulps = np.abs(given[finite] - exact[finite]) / spacing[finite]
    if form.bytes == 8:
        # NumPy's own result is rounded, so the worst cases are judged again in high precision.
        with mpmath.workprec(120):
            worst = np.flatnonzero(finite)[np.argsort(ulps)[-100:]]
            ulps = [abs(getattr(mpmath, name)(*used[row]) - given[row]) / spacing[row] for row in worst]
    assert max(ulps) <= FUNCTIONS[name].ulps


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_sinusoid_of_any_finite_angle_is_within_one_and_errs_by_at_most_an_ulp_of_it(results, name):
    _, arguments, computed = results
    angles, finite = arguments[:, 0], np.isfinite(arguments[:, 0])
    assert np.isnan(computed[name][~finite]).all()
    assert (np.abs(computed[name][finite]) <= 1).all()
    large = finite & (np.abs(np.where(finite, angles, 0)) > 100) & (np.abs(np.where(finite, angles, 0)) < 2**20)
    errors = np.abs(computed[name][large] - FUNCTIONS[name].exact(angles[large].astype(np.float64)))
    assert (errors <= np.spacing(np.abs(angles[large]))).all()
