import tomllib

import numpy as np
import pytest
import sympy
from scipy.io import savemat
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from estigen.data.scenarios.simulator import simulate
from estigen.errors import InputError
from estigen.model.evaluator import Evaluator
from estigen.model.linear import LinearIntegrator
from estigen.model.model import model_of
from estigen.spec.reader import document_of, read_spec, spec_from
from tests.helpers import plant, written

BODY = """
[parameters]
A = [[-1, 2, 0], [-2, -1, 0.5], [0, 0, -3]]
gain = { nominal = [1, 2, 3], rel_std = 0.1 }
[states]
x = { size = 3, rate = "A @ x", initial = [-1, 1] }
q = { size = 4, rate = "0", initial = [-1, 1] }
[sensors]
y = { size = 2, measures = "x[1:]", noise_std = 0.1, bias_std = 0.1 }
[targets]
scaled = { size = 3, equals = "gain*x" }
"""
A, X = np.array([[-1, 2, 0], [-2, -1, 0.5], [0, 0, -3]]), np.array([0.3, -0.7, 0.2])
Q = np.array([1, 2, -3, 0.5]) / np.linalg.norm([1, 2, -3, 0.5])
TURN = Rotation.from_quat(np.roll(Q, -1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*x + [1, 2, 3]", 2 * X + [1, 2, 3]),
        ("x[0] - x[-1]**2", X[0] - X[-1] ** 2),
        ("x[::-1]", X[::-1]),
        ("A @ x + x @ A", A @ X + X @ A),
        ("-A @ A @ x/2", -A @ A @ X / 2),
        ("[[x[0], 1], [2, x[1]]] @ x[:2]", np.array([[X[0], 1], [2, X[1]]]) @ X[:2]),
        ("A[1, :] + A[:, 0] + A[0][1]", A[1] + A[:, 0] + 2),
        ("join(0, x[1:], 4)", [0, *X[1:], 4]),
        ("[sum(x), mean(x), min(x), max(x), norm(x)]", [X.sum(), X.mean(), X.min(), X.max(), np.linalg.norm(X)]),
        ("max(x, 0) + where(x > 0 and x < 0.25, 1, x)", np.maximum(X, 0) + np.array([0.3, -0.7, 1])),
        ("sum(x > 0)", 2),
        ("dot(x, A[0])", X @ A[0]),
        ("cross(x, A[1])", np.cross(X, A[1])),
        ("rotate(q, x)", TURN.apply(X)),
        ("rotate(inverse(q), x)", TURN.inv().apply(X)),
        ("inverse(A) @ x", np.linalg.solve(A, X)),
        ("join(asin(2*x), acos(2*x))", [*np.arcsin(np.clip(2 * X, -1, 1)), *np.arccos(np.clip(2 * X, -1, 1))]),
    ],
)
def test_an_expression_means_what_it_does_in_numpy(text, expected):
    values = {sympy.Symbol(f"{name}[{i}]"): value for name, v in {"x": X, "q": Q}.items() for i, value in enumerate(v)}
    tape = Evaluator(list(np.ravel(plant(BODY).scope.value(text, "test"))))
    assert np.ravel(tape(values)) == pytest.approx(np.ravel(expected))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("A @ x", "A @ q", "states.x.rate: @ cannot multiply a 3 by 3 matrix by a vector of 4"),
        ("A @ x", "A*x", "a 3 by 3 matrix meets a vector of 3"),
        ("x[1:]", "x", "sensors.y.measures: it is a vector of 3, and a vector of 2 is needed"),
        ("size = 3, equals", "equals", "it is a vector of 3, and a scalar is needed"),
        ("x[1:]", "x[3]", "outside a vector of 3"),
        ("x[1:]", "x[1:7]", "outside a vector of 3"),
        ("x[1:]", "x[x[0]]", "not a whole number"),
        ("x[1:]", "x[0][0]", "a scalar is given too many indices"),
        ("x[1:]", "[x, 1]", "a list has a vector of 3 and a scalar"),
        ("A @ x", "cross(x, q)", "cross is given a vector of 4. Give it a vector of 3"),
        ("size = 4", "size = 1000000000", "limit of 512"),
        ("[0, 0, -3]", "[0, -3]", "rows differ in length"),
        ("{ nominal = [1", "{ size = 4, nominal = [1", "size is [4], and its numbers are [3]"),
        ("nominal = [1, 2, 3]", "size = [100, 100], nominal = 1", "past the limit of 2,048"),
        ("\nq =", '\n"q[0]" =', "a name cannot have an index"),
    ],
)
def test_a_shape_that_does_not_fit_is_named(old, new, message):
    with pytest.raises(InputError) as raised:
        plant(BODY.replace(old, new))
    assert message in str(raised.value)


def test_a_spec_keeps_its_own_names():
    own = "[tables]\nnorm = { axes = [0, 1], values = [0, 5] }\n[definitions]\ndot = 'mean + asin'\n[parameters]"
    spec = plant(BODY.replace("[parameters]", f"{own}\nmean = 2\nasin = 3"))
    assert spec.scope.value("dot", "test") == 5
    assert type(spec.scope.value("norm(x[0])", "test")).__name__ == "Lookup"


def test_each_element_is_drawn_on_its_own_and_follows_the_matrix():
    runs = simulate(plant(BODY, count=200)).recordings
    truth = runs.known_truth
    first, last = truth.states[runs.edges[:-1], :3], truth.states[runs.edges[1:] - 1, :3]
    assert last == pytest.approx(first @ expm(A).T, abs=1e-5)
    gains = np.column_stack([truth.parameters[f"gain[{i}]"] for i in range(3)])
    assert gains.mean(axis=0) == pytest.approx([1, 2, 3], rel=0.03)
    assert runs.targets[runs.edges[:-1]] == pytest.approx(gains * first)
    noise = (runs.sensors - truth.clean)[runs.edges[:-1]] - truth.biases
    assert np.abs(np.corrcoef(np.hstack([first, gains, truth.biases, noise]).T) - np.eye(10)).max() < 0.25


def test_a_matrix_from_a_file_is_copied_into_the_document(tmp_path):
    savemat(tmp_path / "plant.mat", {"system": A, "b": np.ones((3, 1))})
    matrices = 'A = { file = "plant.mat", channel = "system" }\nb = { file = "plant.mat", size = [3, 1] }\n#'
    text = f'name = "p"\nsample_time = 0.1\n{BODY.replace("A = ", matrices)}[scenarios]\nduration = 1'
    spec = read_spec(written(tmp_path, text))
    document = document_of(spec)
    assert document["parameters"]["A"] == {"values": A.tolist()}
    assert spec.scope.value("b", "test").shape == (3, 1)
    assert spec_from(document, tmp_path / "elsewhere" / "design.json") == spec
    with pytest.raises(InputError, match=r"no array 'sytsem'.*system"):
        spec_from(tomllib.loads(text.replace("system", "sytsem")), tmp_path / "p.toml")


@pytest.mark.parametrize("rate", ["A @ (x + [1, 2, 3])/2 - 3*(x - u) + 1", "A @ x + x*u"])
def test_exact_steps_are_those_of_the_general_scheme(rate):
    body = BODY.replace("A @ x", rate) + "[inputs]\nu = { steps = { range = [-1, 1], hold = 0.2 } }"
    free, bounded = plant(body), plant(body.replace("[-1, 1] }\nq", "[-1, 1], bounds = [-99, 99] }\nq"))
    assert (LinearIntegrator.of(model_of(free), 0.01) is None) == ("x*u" in rate)
    assert LinearIntegrator.of(model_of(bounded), 0.01) is None
    assert simulate(free).recordings.targets == pytest.approx(simulate(bounded).recordings.targets, abs=1e-5)
