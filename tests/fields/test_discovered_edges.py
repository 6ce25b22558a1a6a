"""The boundaries that discovery writes for noisy fields."""

import numpy as np
import pytest
import sympy

from benchmarks.discovery_systems import periodic, u, u_x, u_xx
from benchmarks.fields import discovered
from benchmarks.fields_systems import HeatedBar
from estigen.model.model import model_of


def test_a_heater_and_an_insulated_end_are_found():
    spec = discovered(HeatedBar().record(), seed=3)
    heated, insulated = model_of(spec).fields["T"].conditions
    values = {sympy.Symbol(name): parameter.mean for name, parameter in spec.parameters.items()}
    assert spec.sensors["power"].noise_std == pytest.approx(0.39, rel=0.15)
    assert (heated.order, insulated.order, insulated.equals) == (1, 1, 0)
    assert float(heated.equals.subs(values | {sympy.Symbol("power"): 6})) == pytest.approx(-240, rel=0.02)


def test_a_wave_that_crosses_the_ends_makes_them_periodic():
    x = np.arange(96) * 2 * np.pi / 96
    ring = periodic("ring", {u: 0.05 * u_xx - u_x}, [np.exp(2 * np.cos(x - 1))], x, np.linspace(0, 8, 80), 2)
    spec = discovered(ring, seed=0)
    assert spec.fields["u"].boundary["all"].periodic
    assert spec.space["x"].range == pytest.approx((0, 2 * np.pi))
