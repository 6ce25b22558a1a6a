"""Rows that are uneven or faster than the samples, as a build, a replay and a replayed input see them."""

import numpy as np
import pytest

from estigen.building.replay import replay_of
from estigen.data.logs.recordings import logged_data
from estigen.spec.faults import SpecError
from tests.logs.helpers import lag, spec_of, steps, write_csv

ROWS = 3000
UNEVEN = {
    "wide": lambda rng: rng.uniform(0.4, 1.6, ROWS),
    "narrow": lambda rng: rng.uniform(0.8, 1.2, ROWS),
    "fast, then slow": lambda _: np.repeat([0.93, 1.07], ROWS // 2),
    "in bursts": lambda _: np.tile([0.3, 0.3, 1.7, 1.7], ROWS // 4),
    "some dropped": lambda rng: rng.uniform(0.7, 1.3, ROWS) + (np.arange(ROWS) % 50 == 0),
}


@pytest.mark.parametrize("case", UNEVEN)
def test_uneven_rows_get_a_true_grid(tmp_path, case):
    lengths = UNEVEN[case](np.random.default_rng(0))
    time = np.append(0, np.cumsum(lengths * round(lengths.sum()) / lengths.sum()))
    log, spec = write_csv(tmp_path / "a.csv", time=time, u=time, y=np.sin(time)), spec_of(tmp_path, train="a.csv")
    grid = np.arange(round(time[-1]) + 1)
    newest = time[np.searchsorted(time, grid + 1e-4) - 1]
    np.testing.assert_array_equal(logged_data(spec, tmp_path).train.sensors[:, 0], newest)
    replay = replay_of(spec, log)
    np.testing.assert_array_equal(replay.inputs[:, 0], newest)
    np.testing.assert_array_equal(replay.labels["time"], grid)


def test_jitter_with_a_drifting_clock_and_a_late_stamp_is_not_uneven(tmp_path):
    rows = np.arange(20_000.0)
    time = 1.001 * rows + np.random.default_rng(0).uniform(-0.25, 0.25, len(rows))
    time[5000] = time[5001] - 0.15
    time[4999] = time[5000] - 1.5
    replay = replay_of(spec_of(tmp_path, train="a.csv"), write_csv(tmp_path / "a.csv", time=time, u=rows))
    np.testing.assert_array_equal(replay.inputs[:, 0], rows)


FINE = np.arange(20_000) / 10


def fast_log(folder, extra, **keys):
    course = lag(steps(np.random.default_rng(0), 2000).repeat(10), 30)
    write_csv(folder / "a.csv", time=FINE, u=course + extra, y=lag(course, 900))
    return spec_of(folder, train="a.csv", **keys), course


@pytest.mark.parametrize(
    ("extra", "finding"),
    [
        (np.cos(2 * np.pi * FINE), "a ripple at 1 Hz"),
        (0.03 * np.sin(2 * np.pi * 2.3 * FINE), "a ripple at 2.3 Hz"),
        (0.5 * np.sin(2 * np.pi * (FINE + FINE**2 / 2000)), "of its variance"),
    ],
)
def test_an_aliased_channel_is_held_and_named(tmp_path, extra, finding):
    spec, course = fast_log(tmp_path, extra)
    data = logged_data(spec, tmp_path)
    np.testing.assert_array_equal(data.train.sensors[:, 0], (course + extra)[::10])
    (warning,) = data.warnings
    assert "'u' is aliased" in warning
    assert finding in warning
    assert replay_of(spec, tmp_path / "a.csv").warnings == (warning.removeprefix("a.csv: "),)


@pytest.mark.parametrize(
    "extra", [0, np.random.default_rng(1).normal(0, 0.02, 20_000), np.sin(2 * np.pi * 0.4 * FINE), FINE // 10 % 2]
)
def test_noise_steps_and_what_the_samples_can_show_are_not_called_aliased(tmp_path, extra):
    assert not logged_data(fast_log(tmp_path, extra)[0], tmp_path).warnings


def test_a_sample_can_average_the_rows_since_the_one_before(tmp_path):
    spec, course = fast_log(tmp_path, np.cos(2 * np.pi * FINE), channels={"u": {"average": True}})
    data = logged_data(spec, tmp_path)
    np.testing.assert_allclose(data.train.sensors[1:, 0], course[1:-9].reshape(-1, 10).mean(axis=1), atol=1e-9)
    np.testing.assert_array_equal(replay_of(spec, tmp_path / "a.csv").inputs, data.train.sensors)
    assert not data.warnings


def test_an_angle_is_not_averaged(tmp_path):
    spec, _ = fast_log(tmp_path, 0, sensors={"s": {"measures": "u", "wrap": [0, 1]}}, channels={"u": {"average": True}})
    with pytest.raises(SpecError, match="no plain mean"):
        logged_data(spec, tmp_path)
