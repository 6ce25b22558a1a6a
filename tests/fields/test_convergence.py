"""The simulator against exact solutions."""

import numpy as np
import pytest
from scipy.optimize import brentq

from estigen.data.scenarios.simulator import simulate
from estigen.model import field_integrator
from estigen.model.field_integrator import Dynamics
from estigen.model.lines import Lines
from estigen.model.model import model_of
from estigen.model.tableaux import EXPLICIT, IMPLICIT
from tests.fields.helpers import READ_U, last_targets, line, observed_order
from tests.helpers import plant

ROBIN = brentq(lambda k: k * np.tan(k) - 2, 0.1, 1.5)
BOUNDED = {
    "value": ("0.1*u_xx", "sin(pi*x)", "{ value = 0 }", lambda x, t: np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2 * t)),
    "gradient": (
        "0.1*u_xx",
        "exp(2*x)",
        '{ gradient = "2*exp(2*x)*growth" }',
        lambda x, t: np.exp(2 * x + 0.4 * t),
    ),
    "convection": (
        "0.1*u_xx",
        f"cos({ROBIN}*x)",
        '{ x_low = { gradient = 0 }, x_high = { gradient = "-2*u" } }',
        lambda x, t: np.cos(ROBIN * x) * np.exp(-0.1 * ROBIN**2 * t),
    ),
    "hinged": (
        "-0.01*u_xxxx",
        "sin(pi*x)",
        "{ value = 0, curvature = 0 }",
        lambda x, t: np.sin(np.pi * x) * np.exp(-0.01 * np.pi**4 * t),
    ),
    "transport": ("-u_x", "sin(3*x)", '{ x_low = { value = "-sin(3*t)" } }', lambda x, t: np.sin(3 * (x - t))),
}


@pytest.fixture
def exact_in_time(monkeypatch):
    monkeypatch.setattr(field_integrator, "TOLERANCE", 1e-9)


@pytest.mark.parametrize("order", [2, 4])
@pytest.mark.parametrize("case", BOUNDED)
def test_the_error_falls_at_the_stated_order_between_edges(case, order, exact_in_time):
    rate, initial, boundary, exact = BOUNDED[case]
    rest = READ_U + '[states]\ngrowth = { rate = "0.4*growth", initial = 1 }'

    def error(points):
        field = f'rate = "{rate}", initial = "{initial}", boundary = {boundary}'
        spec = line(field, f"range = [0, 1], points = {points}, order = {order}", rest, duration=0.5, sample_time=0.1)
        return np.abs(last_targets(spec) - exact(np.linspace(0, 1, points), 0.5)).max()

    assert order - 0.35 < observed_order(error, 17, 33) < order + 2


@pytest.mark.parametrize("order", [2, 4, 6, 8])
def test_the_error_falls_at_the_stated_order_on_a_periodic_line(order, exact_in_time):
    def error(points):
        field = 'rate = "-u_x - u_xxx - 0.01*u_xxxx + 0.01*u_xx", initial = "sin(2*x)", boundary = "periodic"'
        axis = f"range = [0, {2 * np.pi}], points = {points}, order = {order}"
        exact = np.sin(2 * np.arange(points) * 2 * np.pi / points + 6 * 0.15) * np.exp(-0.2 * 0.15)
        return np.abs(last_targets(line(field, axis, duration=0.15, sample_time=0.05)) - exact).max()

    assert observed_order(error, 16, 32) == pytest.approx(order, abs=0.35)


@pytest.mark.parametrize("order", [2, 4])
def test_a_plane_with_a_mixed_derivative_and_its_readings(order, exact_in_time):
    def errors(points):
        spec = plant(
            f"""
            [space]
            x = {{ range = [0, 1], points = {points}, order = {order} }}
            y = {{ range = [0, 2], points = {points + 4 * (points // 8)}, order = {order} }}
            [states]
            growth = {{ rate = "0.25*growth", initial = 1 }}
            [fields.u]
            rate = "0.1*(u_xx + u_yy + 0.5*u_yx)"
            initial = "exp(x + y)"
            boundary = {{ x = {{ value = "growth*exp(x + y)" }}, y = {{ gradient = "u" }} }}
            [sensors]
            point = {{ measures = "u(0.5, 1)" }}
            [targets]
            total = {{ equals = "integral(u)" }}
            flux = {{ equals = "u_x(0, 1)" }}
            u = {{ equals = "u" }}
            """,
            duration=0.3,
            sample_time=0.1,
            count=1,
        )
        total, flux, *field = last_targets(spec) / np.exp(0.075)
        exact = np.exp(np.add.outer(np.linspace(0, 1, points), np.linspace(0, 2, len(field) // points)))
        return np.abs([total - np.expm1(1) * np.expm1(2), flux - np.e, np.abs(field - exact.ravel()).max()])

    assert (observed_order(errors, 17, 33) > order - 0.5).all()


@pytest.mark.parametrize(("tableau", "order"), [(EXPLICIT, 4), (IMPLICIT, 3)])
def test_the_time_steps_keep_their_order_with_a_wrong_jacobian(tableau, order):
    dynamics = Dynamics(Lines(model_of(line('rate = "u^2*cos(t^2)*t", initial = 1'))))

    def error(count):
        def solve(vectors):
            return vectors / (1 + 0.7 * tableau.gamma / count)

        states, _ = dynamics.steps(tableau, count, np.ones((21, 1)), np.zeros((1, 1)), np.ones(1), solve)
        return abs(states[0, 0] - 1 / (1 - np.sin(1) / 2))

    assert observed_order(error, 32, 64) == pytest.approx(order, abs=0.3)


def test_stiff_scenarios_each_follow_their_own_parameter():
    rest = READ_U + "[parameters]\nalpha = { uniform = [0.01, 1] }"
    field = 'rate = "alpha*u_xx", initial = "300 + sin(pi*x)", boundary = { value = 300 }'
    simulation = simulate(line(field, "range = [0, 1], points = 401", rest, duration=0.5, sample_time=0.05, count=20))
    exact = 300 + np.exp(-(np.pi**2) * np.outer(simulation.recordings.truth.parameters["alpha"], np.arange(11) * 0.05))
    assert simulation.recordings.targets[:, 200] == pytest.approx(exact.ravel(), abs=1e-4)


def test_a_soliton_keeps_its_shape_and_speed():
    field = 'rate = "-6*u*u_x - u_xxx", initial = "0.5*(1 - tanh((x + 5)/2)^2)", boundary = "periodic"'
    spec = line(field, "range = [-20, 20], points = 256, order = 6", duration=10, sample_time=0.5)
    assert last_targets(spec) == pytest.approx(0.5 / np.cosh((np.arange(256) * 40 / 256 - 25) / 2) ** 2, abs=1e-3)


def test_a_membrane_is_two_fields():
    spec = plant(
        """
        [space]
        x = { range = [0, 1], points = 21 }
        y = { range = [0, 1], points = 21 }
        [fields]
        u = { rate = "u_t", initial = "sin(pi*x)*sin(2*pi*y)", boundary = { value = 0 } }
        u_t = { rate = "u_xx + u_yy", initial = 0, boundary = { value = 0 } }
        [sensors]
        height = { measures = "u(0.5, 0.25)" }
        [targets]
        top = { equals = "max(u^2)" }
        """,
        duration=2,
        sample_time=0.05,
        count=1,
    )
    runs, exact = simulate(spec).recordings, np.cos(np.sqrt(5) * np.pi * np.arange(41) * 0.05)
    assert runs.sensors[:, 0] == pytest.approx(exact, abs=3e-3)
    assert runs.targets[:, 0] == pytest.approx(exact**2, abs=6e-3)
