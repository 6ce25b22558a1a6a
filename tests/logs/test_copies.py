"""A test log that was made from a training log is refused, and a repeat of the same test is not."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from estigen.data.logs.recordings import logged_data
from estigen.errors import InputError
from tests.logs.helpers import lag, spec_of, steps, write_csv

ROWS = 3000


def bench(u, noise, rng, step=1.0):
    """Rows of time, command and reference."""
    return np.c_[np.arange(len(u)) * step, u, lag(u**2) + rng.normal(0, noise, len(u))]


def loaded(folder, train, test):
    for name, rows in (
        ("other", bench(steps(np.random.default_rng(99), 500), 0.01, np.random.default_rng(98))),
        ("a", train),
        ("test", test),
    ):
        write_csv(folder / f"{name}.csv", **dict(zip(("time", "u", "y"), rows.T, strict=True)))
    return logged_data(spec_of(folder, train=["other.csv", "a.csv"], test="test.csv"), folder)


def interpolated(log, times):
    return np.column_stack([np.interp(times, log[:, 0], column) for column in log.T])


COPIES = {
    "rounded": lambda log: log.round(3),
    "coarsely rounded": lambda log: log.round(2),
    "five digits": lambda log: np.vectorize(lambda value: float(f"{value:.5g}"))(log),
    "other units": lambda log: (log * [1, 1000, 1.8] + [0, 0, 32]).round(3),
    "shifted part": lambda log: (log[777:2000] + np.array([1234.56, 0, 0])).round(4),
    "every third row": lambda log: log[1::3].round(4),
    "block means": lambda log: log.reshape(-1, 4, 3).mean(axis=1),
    "between the rows": lambda log: interpolated(log, log[:-1, 0] + 0.4 * log[1, 0]),
    "finer": lambda log: interpolated(log, np.arange(0, log[-1, 0], 0.37 * log[1, 0])).round(5),
    "coarser, from zero": lambda log: interpolated(log, np.arange(200, 2900, 1.3) * log[1, 0]) - [log[200, 0], 0, 0],
    "mostly": lambda log: np.c_[log[:, 0], np.r_[log[::-1, 1:][:900], log[:2100, 1:]]].round(3),
}


@pytest.mark.parametrize(("noise", "step"), [(0.0, 1.0), (0.01, 1.0), (0.01, 0.2)])
@pytest.mark.parametrize("copy", COPIES)
def test_a_near_copy_is_refused(tmp_path, copy, noise, step):
    rng = np.random.default_rng(0)
    train = bench(steps(rng, ROWS), noise, rng, step)
    with pytest.raises(InputError, match=r"repeats the training log a\.csv"):
        loaded(tmp_path, train, COPIES[copy](train))


def test_a_spline_through_the_rows_and_the_original_of_a_rounded_log_are_copies(tmp_path):
    rng = np.random.default_rng(0)
    log = bench(steps(rng, ROWS), 0.003, rng)
    for train, test in ((log, CubicSpline(log[:, 0], log)(np.arange(0, 2999, 0.8))), (log.round(2), log)):
        with pytest.raises(InputError, match="repeats the training log"):
            loaded(tmp_path, train, test)


@pytest.mark.parametrize("u", [np.sin(np.arange(600) / 9), np.arange(600) > 20], ids=["sine", "step"])
def test_a_rounded_copy_of_a_plain_test_without_noise_is_refused(tmp_path, u):
    train = bench(1.0 * u, 0, np.random.default_rng(0))
    with pytest.raises(InputError, match=r"repeats the training log a\.csv"):
        loaded(tmp_path, train, train.round(3))


def test_a_small_copied_part_gets_a_warning(tmp_path):
    rng = np.random.default_rng(0)
    train, test = (bench(steps(rng, ROWS), 0.01, rng) for _ in range(2))
    test[1500:2400, 1:] = train[100:1000, 1:].round(3)
    (warning,) = loaded(tmp_path, train, test).warnings
    assert warning.startswith("30% of the test log test.csv repeats the training log a.csv")


COMMANDS = {
    "steps": lambda rng: steps(rng, ROWS),
    "white": lambda rng: rng.normal(size=ROWS),
    "binary": lambda rng: np.round(steps(rng, ROWS)),
    "noisy steps": lambda rng: steps(rng, ROWS) + rng.normal(0, 0.01, ROWS),
    "sines": lambda rng: np.sin(np.arange(ROWS)[:, None] * rng.uniform(0.01, 0.3, 8)).sum(axis=1) / 2,
}


@pytest.mark.parametrize(("noise", "decimals"), [(0.05, 9), (1e-4, 9), (0.002, 3), (0.003, 2)])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_repeat_with_the_same_command_is_accepted(tmp_path, command, noise, decimals):
    rng = np.random.default_rng(0)
    u = COMMANDS[command](rng)
    data = loaded(tmp_path, *(bench(u, noise, rng).round(decimals) for _ in range(2)))
    assert len(data.test.sensors) == ROWS
    assert not any("apart from rounding" in warning for warning in data.warnings)


@pytest.mark.parametrize("command", [*COMMANDS, "one step", "one sine"])
def test_other_tests_of_a_plant_without_noise_are_accepted(tmp_path, command):
    rng, k = np.random.default_rng(0), np.arange(ROWS)
    simple = {
        "one step": lambda rng: rng.uniform(1, 2) * (k > 100),
        "one sine": lambda rng: rng.uniform(1, 2) * np.sin(k / 9),
    }
    data = loaded(tmp_path, *(bench((COMMANDS | simple)[command](rng), 0, rng).round(4) for _ in range(2)))
    assert len(data.test.sensors) == ROWS
