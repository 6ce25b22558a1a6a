import numpy as np
import pytest

from estigen.errors import InputError
from estigen.studies.placement import place
from tests.fields.helpers import line
from tests.helpers import TANK, estigen_command, plant, spec_of, written

SPOTS = """
[space]
x = { range = [0, 1], points = 21 }
y = { range = [0, 2], points = 11 }
[inputs]
a = { noise = { std = 1, bandwidth = 1 } }
b = { noise = { std = 1, bandwidth = 1 } }
[fields.u]
rate = "a*exp(-20*((x - 0.25)^2 + (y - 0.4)^2)) + b*exp(-20*((x - 0.75)^2 + (y - 1.6)^2)) - 5*u"
initial = 0
[sensors]
old = { measures = "u(0.5, 1)", noise_std = 0.05 }
[targets]
u = { equals = "u" }
"""


def test_sensors_go_where_each_source_is_strongest():
    placement = place(plant(SPOTS, duration=2, sample_time=0.05, count=30), 2)
    assert placement.points == pytest.approx(np.array([[0.25, 0.4], [0.75, 1.6]]))
    assert placement.errors["u"] < 0.5 * placement.present_errors["u"]


def test_a_measured_source_needs_no_sensor():
    spec = plant(
        SPOTS.replace("[targets]", 'a = { measures = "a" }\n[targets]'), duration=2, sample_time=0.05, count=30
    )
    assert place(spec, 1).readings == ["u(0.75, 1.6)"]


def test_a_surface_sensor_avoids_the_edge_that_is_held():
    field = 'rate = "u_xx", initial = { std = 1 }, boundary = { x_low = { value = 0 }, x_high = { gradient = 0 } }'
    spec = line(
        field, rest='[sensors]\ny = { measures = "u(0.1)", noise_std = 0.1 }\n[targets]\nu = { equals = "u" }', count=30
    )
    assert place(spec, 1, on_edges=True).readings == ["u(1)"]


def test_what_cannot_be_placed_is_named():
    spec = line('rate = "-u", initial = 1')
    for arguments, message in [((0,), "count from 1"), ((1,), "--noise"), ((1, "v"), "no field 'v'")]:
        with pytest.raises(InputError, match=message):
            place(spec, *arguments)
    with pytest.raises(InputError, match="none to place sensors in"):
        place(spec_of(TANK), 1)


def test_the_command_prints_lines_for_the_spec(tmp_path):
    text = f'name = "spots"\nsample_time = 0.05\n{SPOTS}[scenarios]\nduration = 2\ncount = 30'
    result = estigen_command("place", written(tmp_path, text), "--count", 2)
    assert 'u_1 = { measures = "u(0.25, 0.4)", noise_std = 0.05 }' in result.stdout
