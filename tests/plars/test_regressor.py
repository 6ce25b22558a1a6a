import doctest
import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.plars_speed import sparse_problem
from estigen.errors import InputError
from estigen.regression.plars import regressor
from estigen.regression.plars.regressor import PlarsRegressor


def terms_of(model):
    return set(map(tuple, model.powers_.tolist()))


def test_passes_scikit_learns_checks():
    check_estimator(PlarsRegressor(degree=2), on_skip=None)


def test_the_docstring_example_runs():
    assert doctest.testmod(regressor) == (0, 3)


def test_the_kernels_import_without_scikit_learn():
    code = "import sys, estigen.regression.plars; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize(("variables", "degree", "seed"), [(30, 4, 1), (30, 3, 2), (8, 6, 3), (25, 1, 4), (100, 2, 5)])
def test_finds_exactly_the_true_terms(variables, degree, seed, noise):
    data, target, truth = sparse_problem(5000, variables, degree, noise, seed)
    assert terms_of(PlarsRegressor(degree).fit(data, target)) == truth


@pytest.mark.parametrize("shape", ["positive", "lags", "offset"])
def test_noise_free_terms_come_back_from_collinear_variables(shape):
    rng = np.random.default_rng(1)
    data = {
        "positive": rng.uniform(0, 1, (3000, 12)),
        "lags": rng.normal(size=(3000, 1)) + 0.1 * rng.normal(size=(3000, 12)).cumsum(axis=1),
        "offset": rng.uniform(2, 4, (3000, 12)),
    }[shape]
    powers = np.array([np.bincount(rng.integers(12, size=size), minlength=12) for size in (1, 2, 3, 3, 4, 4)])
    target = 3 + np.prod(data[:, None] ** powers, axis=2) @ [1, -2, 0.5, 1e-3, 1.5, -1]
    model = PlarsRegressor(4).fit(data, target)
    assert terms_of(model) == set(map(tuple, powers.tolist()))
    assert not model.center_.any()
    np.testing.assert_allclose(model.predict(data), target, atol=1e-9)


def test_kelvin_and_pascal_get_their_own_origin():
    rng = np.random.default_rng(0)
    kelvin, pascal, flow = rng.uniform(280, 320, 2000), rng.normal(101_000, 500, 2000), rng.normal(size=2000)
    target = 1e-3 * (kelvin - 293.15) ** 3 + 1e-2 * (pascal - 101_325) * flow
    model = PlarsRegressor(4).fit(np.column_stack([kelvin, pascal, flow]), target)
    assert terms_of(model) == {(3, 0, 0), (0, 1, 1)}
    np.testing.assert_allclose(model.center_, [293.15, 101_325, 0], rtol=1e-9)


def test_constant_duplicated_and_binary_columns_are_ordinary():
    rng = np.random.default_rng(0)
    x, switch = rng.normal(size=500), rng.choice([-1.0, 1.0], 500)
    model = PlarsRegressor(4).fit(np.column_stack([np.full(500, 7.0), x, x, switch, np.zeros(500)]), x**2 * switch + x)
    assert terms_of(model) == {(0, 1, 0, 0, 0), (0, 2, 0, 1, 0)}


def test_pure_noise_gives_a_constant():
    rng = np.random.default_rng(0)
    model = PlarsRegressor(3).fit(rng.normal(size=(2000, 10)), 5 + rng.normal(size=2000))
    assert model.powers_.shape == (0, 10)
    assert model.predict(np.zeros((1, 10))) == pytest.approx(5, abs=0.1)


def test_groups_keep_it_from_learning_each_groups_offset():
    rng = np.random.default_rng(0)
    groups = rng.integers(30, size=3000)
    data = np.column_stack([rng.normal(size=3000), rng.normal(size=(30, 4))[groups]])
    target = 3 * data[:, 0] + rng.normal(size=30)[groups]
    assert len(PlarsRegressor(3).fit(data, target, groups).coef_) < 5 < len(PlarsRegressor(3).fit(data, target).coef_)


def test_the_same_seed_gives_the_same_bytes():
    data, target, _ = sparse_problem(30_000, 10, 4, noise=0.5)
    first, second = (PlarsRegressor(4, random_state=3).fit(data, target) for _ in range(2))
    assert first.coef_.tobytes() == second.coef_.tobytes()


def test_works_in_a_pipeline_and_a_grid_search():
    data = np.random.default_rng(0).normal(size=(300, 3))
    search = GridSearchCV(make_pipeline(StandardScaler(), PlarsRegressor()), {"plarsregressor__degree": [1, 2, 3]})
    assert search.fit(data, data[:, 0] ** 2 * data[:, 1]).best_params_ == {"plarsregressor__degree": 3}


def test_too_many_candidates_are_refused_at_once():
    with pytest.raises(InputError, match="Lower the degree"):
        PlarsRegressor(9).fit(np.ones((20, 200)), np.ones(20))
