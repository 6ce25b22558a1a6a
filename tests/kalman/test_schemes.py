import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from estigen.codegen.terms import terms
from estigen.model.schemes import Scheme, advance, exponential_weights

START = [1.0, 0.5]


def pendulum(gravity=3.0):
    """The last column of its Jacobian is the derivative along gravity."""
    return (
        lambda x: [x[1], -gravity * np.sin(x[0]) - 0.4 * x[1]],
        lambda x: [[0, 1, 0], [-gravity * np.cos(x[0]), -0.4, -np.sin(x[0])]],
    )


def stepped(scheme, plant, seconds, order=0):
    """Terms that are all numbers give numbers."""
    rates, jacobian = plant
    weights = terms(scheme.weights) if scheme.weights else None
    step = advance(
        scheme,
        lambda x, h: (terms(rates(x)), terms(jacobian(x)) * (h or 0)),
        terms(START),
        seconds,
        lambda _, x: x,
        order,
        weights,
    )
    return START + step.changes.astype(float), step.jacobian.astype(float)


def exact(start, gravity, seconds):
    return solve_ivp(lambda t, x: pendulum(gravity)[0](x), (0, seconds), start, rtol=1e-12, atol=1e-13).y[:, -1]


@pytest.mark.parametrize(
    ("name", "order"), [("euler", 1), ("backward", 1), ("midpoint", 2), ("trapezoid", 2), ("rk4", 4)]
)
def test_order_of_convergence(name, order):
    coarse, fine = (
        np.linalg.norm(stepped(Scheme(name, steps), pendulum(), 0.5)[0] - exact(START, 3, 0.5)) for steps in (16, 32)
    )
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize(
    ("name", "order", "tolerance"), [("rk4", 1, 1e-2), ("midpoint", 2, 2e-4), ("trapezoid", 2, 2e-3)]
)
def test_jacobian_matches_differences_of_the_exact_flow(name, order, tolerance):
    point = np.array([*START, 3.0])
    columns = [(exact((point + d)[:2], (point + d)[2], 0.1) - exact(START, 3, 0.1)) / 1e-6 for d in 1e-6 * np.eye(3)]
    _, jacobian = stepped(Scheme(name, 4), pendulum(), 0.1, order)
    assert np.allclose(jacobian, np.transpose(columns), atol=tolerance)


def test_exponential_is_exact_and_backward_is_stable_on_a_stiff_plant():
    slopes = np.array([[-1e4, 1e4], [3.0, -5.0]])
    linear = (lambda x: slopes @ x, lambda x: slopes)
    weights = tuple(map(tuple, exponential_weights(slopes, 0.01)))
    moved, jacobian = stepped(Scheme("exponential", 1, weights), linear, 0.01, 2)
    assert np.allclose(jacobian, expm(0.01 * slopes))
    assert np.allclose(moved, expm(0.01 * slopes) @ START)
    damped, _ = stepped(Scheme("backward"), linear, 0.01)
    assert np.allclose(damped, expm(0.01 * slopes) @ START, atol=0.01)
