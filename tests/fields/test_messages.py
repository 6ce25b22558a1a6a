"""What a user is told about a bad field."""

import pytest

from estigen.data.scenarios.simulator import simulate
from estigen.errors import InputError
from tests.fields.helpers import READ_U, line
from tests.helpers import ROOT, estigen_command, plant, written

HEAT = 'rate = "u_xx", initial = 1, boundary = { value = 0 }'


@pytest.mark.parametrize(
    ("rate", "boundary", "message"),
    [
        ("-0.1*u_xx", "{ value = 0 }", r"fields\.u\.rate: the equation is ill-posed.*negative diffusion"),
        ("u_xx + 1e-4*u_xxxx", '"periodic"', "ill-posed"),
        ("(x - 0.5)*u_xx - u_x", "{ value = 0 }", "ill-posed"),
        ("u_xx", "{}", r"fields\.u\.boundary: a boundary condition is missing at x_low"),
        ("u_xx", "{ x_low = { value = 0 } }", "missing at x_high"),
        ("-u_xxxx", "{ value = 0 }", "missing at x_low.*two at each end"),
        ("-u_xxx", "{ value = 0 }", "missing.*three in all"),
        ("u_xxx", "{ x_low = { value = 0 }, x_high = { value = 0, gradient = 0 } }", "missing at x_low"),
        ("-u_x", "{ x_high = { value = 0 } }", "missing at x_low, where the flow enters"),
        ("u_xx", "{ value = 0, gradient = 0 }", "too many conditions"),
        ("u_xx", "{ left = { value = 0 } }", "no such edge.*x_low"),
        ("u_xx", "{ x_low = 0 }", r"boundary\.x_low: found 0"),
        ("u_xx", '"insulated"', "periodic"),
        ("u_xx", '{ x_low = "periodic", x_high = { value = 0 } }', "periodic elsewhere"),
        ("u_xx", '{ value = "2*u" }', "cannot depend on a field"),
        ("u_xx", '{ gradient = "u_x" }', "cannot use a derivative"),
        ("u_xxxxx", '"periodic"', "'u_xxxxx' is not defined"),
        ("u_yy", '"periodic"', "'u_yy' is not defined"),
    ],
)
def test_a_bad_equation_or_boundary_is_named(rate, boundary, message):
    with pytest.raises(InputError, match=message):
        simulate(line(f'rate = "{rate}", initial = 1, boundary = {boundary}'))


@pytest.mark.parametrize("rate", ["-u_xx - u_xxxx - u*u_x", "-u_xxx + 5*u", "-u*u_x"])
def test_growth_that_is_bounded_is_well_posed(rate):
    spec = line(
        f'rate = "{rate}", initial = "sin(x)", boundary = "periodic"', "range = [0, 6.283185307]", duration=0.03
    )
    assert not simulate(spec).blowups


def test_a_wave_equation_of_the_wrong_sign_is_ill_posed():
    rest = 'v = { rate = "-u_xx", initial = 0 }\n' + READ_U
    with pytest.raises(InputError, match="ill-posed"):
        simulate(line('rate = "v", initial = 0, boundary = { value = 0 }', rest=rest))


def test_a_diffusivity_that_is_only_sometimes_negative_asks_for_bounds():
    rest = READ_U + "[parameters]\nalpha = { nominal = 1, std = 1 }"
    with pytest.raises(InputError, match=r"% of the scenarios.*bounds"):
        simulate(line(HEAT.replace("u_xx", "alpha*u_xx"), rest=rest, count=50))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mean(u)", "u", r"sensors\.level\.measures: u varies in space.*u\(0\.5\)"),
        ("mean(u)", "u(1.5)", "outside the space"),
        ("mean(u)", "u(t)", "not fixed"),
        ("mean(u)", "u(0.1, 0.2)", "given 2 arguments"),
        ('"u" }', '"u(0)", points = 5 }', "only a whole field"),
        ('"u" }', '"u", points = 50 }', "at most the grid's"),
        ("[sensors]", "[parameters]\nu_x = 1\n[sensors]", r"parameters\.u_x.*has this name too"),
        ("[sensors]", '[inputs]\nf = { signal = "u(0)" }\n[sensors]', "use control"),
    ],
)
def test_a_bad_reading_is_named(old, new, message):
    with pytest.raises(InputError, match=message):
        line(HEAT, rest=READ_U.replace(old, new))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("x = { range = [0, 1], points = 100000 }", "limit of 1,024"),
        ("x = { range = [0, 1], points = 200 }\ny = { range = [0, 1], points = 200 }", "limit of 10,000"),
        ("x = [0, 1]\ny = [0, 1]\nz = [0, 1]", "limit of two"),
        ("x = { range = [0, 1], order = 6 }", "unstable at an edge"),
        ("x = { range = [0, 1], points = 5 }", "too few"),
        ("depth = [0, 1]", "one letter"),
        ("", "space: this is missing"),
    ],
)
def test_a_bad_space_is_refused(space, message):
    with pytest.raises(InputError, match=message):
        plant(f"[space]\n{space}\n[fields]\nu = {{ {HEAT} }}\n{READ_U}")


def test_too_much_simulation_is_refused_before_it_starts():
    with pytest.raises(InputError, match="points of the grid"):
        simulate(line(HEAT, "range = [0, 1], points = 1000", duration=100, count=100))


def test_the_command_names_the_file_of_an_ill_posed_plant(tmp_path):
    text = (ROOT / "examples/heated_bar.toml").read_text().replace("diffusivity*T_xx", "-diffusivity*T_xx")
    result = estigen_command("build", written(tmp_path, text, "bar.toml"), "-o", tmp_path / "out")
    assert result.returncode == 2
    assert "bar.toml: fields.T.rate: the equation is ill-posed" in result.stderr
