import numpy as np
import pytest
import sympy
from sklearn.linear_model import Lasso

from estigen.errors import InputError
from estigen.identify.discovery.library import default_library
from estigen.identify.discovery.regression import thresholded_regression, weighted_lasso
from estigen.identify.discovery.result import term_expression, term_text
from estigen.identify.discovery.uca import uncorrelated_components
from tests.regression.helpers import ROWS, random_columns, subset_problem


def test_the_weighted_lasso_agrees_with_scikit_learn():
    problem, weights = subset_problem(random_columns(6), [50, 0, 0, -20, 0, 8]), np.array([1.0, 2, 3, 4, 5, 6])
    scaled = Lasso(1 / ROWS, fit_intercept=False, tol=1e-10).fit(problem.columns / weights, problem.target).coef_
    np.testing.assert_allclose(
        weighted_lasso(problem.columns, problem.target, weights, 300), scaled / weights, atol=1e-3
    )


def test_thresholding_keeps_a_term_that_is_small_but_significant():
    problem = subset_problem(random_columns(8), [5000, 0, 0, 20, 0, 0, 0, 0])
    assert thresholded_regression(problem, np.full(8, 1 / 5000), np.zeros(8)) == {0, 3}


def test_uca_drops_a_cancelling_pair_and_the_false_one_of_two_look_alikes():
    base, own = random_columns(3), random_columns(2, seed=2)
    columns = np.column_stack(
        [base[:, 0], base[:, 0] + 0.02 * own[:, 0], base[:, 1], base[:, 1] + 0.01 * own[:, 1], base[:, 2]]
    )
    assert uncorrelated_components(subset_problem(columns, [1000, 0, 0, 0, 30]), frozenset(range(5))) == {0, 4}


def _names(library):
    return {str(term.expression) for term in library.terms}


def test_the_default_library_is_rich_explicit_and_thins_out():
    line = default_library({"u": 1}, [], ["x"])
    assert {"1", "u**5", "u_xxxx", "u*u_x", "u**5*u_xxxx", "u_x**2"} <= _names(line)
    assert {"u_xy", "u_xxyy", "u_xt", "u*u_t"} <= _names(default_library({"u": 2}, [], ["x", "y"]))
    for library in (line, default_library({"a": 2, "b": 1}, ["f"], []), default_library({"u": 2}, [], "xyz")):
        assert all(map(library.is_explicit, library.terms))
    assert len(default_library(dict.fromkeys("abcd", 1), [], []).terms) == 35


def test_offered_terms_are_not_repeated_however_they_are_spelt():
    library = default_library({"u": 2}, [], ["x"])
    extended = library.extended(["u_tx", "2*u^2", "u_x*u", "sin(u)", "-3*sin(u)", "u_ttt"])
    assert _names(extended) - _names(library) == {"sin(u)", "u_ttt"}
    assert len(extended.terms) == len(library.terms) + 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sin(w)", "'w' is not defined"),
        ("u_y", "'u_y' is not defined"),
        ("u_xxxxxx", "limit"),
        ("__import__('os')", "not allowed"),
    ],
)
def test_a_bad_term_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        default_library({"u": 1}, [], ["x"]).extended([text])


@pytest.mark.parametrize(
    "text", ["u*abs(v)", "max(u, 0.25)", "where(u > 1 & v != 2, u, -v)", "sqrt(u)/(1 + v^2)", "atan2(u, v)", "E*I"]
)
def test_a_term_reads_back_from_its_text(text):
    expression = term_expression(text)
    assert sympy.srepr(term_expression(term_text(expression))) == sympy.srepr(expression)
