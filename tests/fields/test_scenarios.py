"""Fields with lumped states, inputs, sensors and random profiles."""

import logging
from pathlib import Path

import numpy as np
import pytest

from estigen.data.scenarios.simulator import simulate
from estigen.errors import NoResultError
from estigen.spec.reader import document_of, spec_from
from tests.fields.helpers import READ_U, line

RING = "range = [0, 1], points = 50"


def starts(spec):
    runs = simulate(spec).recordings
    return runs.targets[runs.edges[:-1]]


def test_heat_that_leaves_a_field_arrives_in_a_stiff_lumped_state():
    spec = line(
        'rate = "u_xx", initial = 0, '
        'boundary = { x_low = { gradient = "-power" }, x_high = { gradient = "50*(block - u)" } }',
        rest="""
        [states]
        block = { rate = "-u_x(1)/0.01", initial = 0 }
        [inputs]
        power = { steps = { range = [0, 2], hold = 0.2 } }
        [sensors]
        power = { measures = "power" }
        [targets]
        energy = { equals = "integral(u) + 0.01*block" }
        """,
        sample_time=0.05,
    )
    runs = simulate(spec).recordings
    assert runs.targets[1:, 0] == pytest.approx(0.05 * np.cumsum(runs.sensors[:-1, 0]), abs=2e-3)


def test_a_controller_reads_a_point_and_drives_an_input_field():
    spec = line(
        'rate = "u_xx + source", initial = 0, boundary = { value = 0 }',
        rest="""
        [inputs]
        power = { control = "10*(1 - middle)" }
        source = { signal = "power*sin(pi*x)" }
        [sensors]
        middle = { measures = "u(0.5)" }
        [targets]
        supplied = { equals = "integral(source)" }
        """,
    )
    runs, level = simulate(spec).recordings, 10 / (10 + np.pi**2)
    assert (runs.sensors[-1, 0], runs.targets[-1, 0]) == pytest.approx((level, 20 * (1 - level) / np.pi), rel=1e-4)


def test_a_sensor_may_lag_by_part_of_a_sample():
    rest = '[sensors]\nlate = { measures = "u(0.5)", delay = 0.025 }\n[targets]\nu = { equals = "u", points = 3 }'
    spec = line('rate = "u_xx", initial = "sin(pi*x)", boundary = { value = 0 }', rest=rest, duration=0.1)
    runs = simulate(spec).recordings
    assert runs.sensors[-1, 0] == pytest.approx(np.exp(-0.075 * np.pi**2), abs=1e-4)
    assert runs.targets[-1] == pytest.approx([0, np.exp(-0.1 * np.pi**2), 0], abs=1e-4)
    assert list(spec.target_columns) == ["u[0]", "u[1]", "u[2]"]


def test_a_random_profile_has_its_deviation_and_correlation_length():
    field = 'rate = "0", initial = { mean = 3, std = 2, length = 0.1 }, boundary = "periodic"'
    profiles = starts(line(field, RING, duration=0.03, count=600)) - 3
    assert profiles.std(axis=0) == pytest.approx(2, rel=0.12)
    assert np.mean(profiles * np.roll(profiles, 5, axis=1)) == pytest.approx(4 * np.exp(-0.5), rel=0.1)


def test_drift_grows_with_the_root_of_time_and_spares_a_held_edge():
    field = 'rate = "0", initial = 0, process_noise = 0.5, boundary = { x_low = { value = 0 } }'
    runs = simulate(line(field, duration=4, sample_time=0.5, count=600)).recordings
    spread = runs.targets[runs.edges[1:] - 1].std(axis=0)
    assert (spread[0], spread[10]) == pytest.approx((0, 1), abs=0.1)


def test_snapshots_are_chosen_scaled_and_moved():
    wave = np.sin(np.arange(20) * np.pi / 10)
    initial = f"{{ snapshots = {[wave.tolist(), (10 * wave).tolist()]}, gain = [1, 2], shift = true }}"
    spec = line(f'rate = "0", initial = {initial}, boundary = "periodic"', RING, duration=0.03, count=100)
    waves = np.fft.rfft(starts(spec)) / 25
    sizes = np.abs(waves[:, 1])
    assert np.abs(waves[:, 2:]).max() < 0.02
    assert ((sizes > 0.99) & (sizes < 2) | (sizes > 9.9) & (sizes < 20)).all()
    assert 30 < (sizes < 5).sum() < 70
    assert np.ptp(np.angle(waves[:, 1])) > 5.5
    assert spec_from(document_of(spec), Path("plant.toml")) == spec


def test_an_input_profile_wanders_at_its_bandwidth():
    rest = READ_U.replace('equals = "u"', 'equals = "wind(0.5)"')
    rest += "[inputs]\nwind = { profile = { std = 1, bandwidth = 1 } }"
    wind = simulate(line('rate = "wind", initial = 0', rest=rest, count=200, duration=0.1)).recordings.targets
    wind = wind.reshape(200, -1)
    assert np.corrcoef(wind[:, 0], wind[:, 10])[0, 1] == pytest.approx(np.exp(-0.2 * np.pi), abs=0.12)


def test_scenarios_that_blow_up_are_reported_and_the_rest_kept():
    field = 'rate = "0.01*u_xx + u^2", initial = LEVELS, boundary = "periodic"'
    simulation = simulate(line(field.replace("LEVELS", "[-4, 2]"), sample_time=0.1, count=12))
    assert [blowup.scenario for blowup in simulation.blowups] == list(np.flatnonzero(simulation.draws["u.mean"] > 1))
    assert simulation.blowups
    with pytest.raises(NoResultError, match="blew up"):
        simulate(line(field.replace("LEVELS", "3"), sample_time=0.1))


def test_a_grid_that_is_too_coarse_is_warned_of(caplog):
    field = 'rate = "-u*u_x + 0.004*u_xx", initial = "sin(2*pi*x)", boundary = "periodic"'
    with caplog.at_level(logging.WARNING):
        simulate(line(field, "range = [0, 1], points = 400", duration=0.4))
        assert not caplog.text
        simulate(line(field, "range = [0, 1], points = 24", duration=0.4))
    assert "Raise space.x.points" in caplog.text
