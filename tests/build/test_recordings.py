import numpy as np
import pytest

from estigen.data.recordings import Recordings, Truth, edges_of, errors_of, score
from estigen.search.folds import fold_of_row, split_runs


def numbered(lengths):
    rows = np.arange(float(sum(lengths)))[:, None]
    runs = np.arange(len(lengths))
    truth = Truth(2 * rows, 3 * rows, 4 * rows, {"mass": 10 + runs}, runs[:, None])
    return Recordings(rows, rows + 1, edges_of(lengths), tuple("abcdefg"[: len(lengths)]), {"x > 0": -rows}, truth)


def test_pieces_keep_their_rows_together():
    pieces = numbered([3, 5, 2]).cut([(1, 2, 99), (0, 0, 2)])
    assert pieces.names == ("b", "a")
    assert pieces.sensors.ravel().tolist() == (-pieces.conditions["x > 0"]).ravel().tolist() == [5, 6, 7, 0, 1]
    assert pieces.sample_of_row.tolist() == [0, 1, 2, 0, 1]
    assert pieces.truth.states.ravel().tolist() == [10, 12, 14, 0, 2]
    assert pieces.truth.parameters["mass"].tolist() == [11, 10]


@pytest.mark.parametrize("count", [3, 4, 5, 100])
def test_a_split_gives_each_run_to_exactly_one_part(count):
    parts = split_runs(count, (0.5, 0.25, 0.25))
    assert [run for part in parts for run in part] == list(range(count))
    assert all(parts)
    assert abs(len(parts[0]) - count / 2) <= 1


def test_folds_are_whole_runs_or_contiguous_blocks():
    assert fold_of_row(numbered([2, 3, 2]), 2).tolist() == [1, 1, 0, 0, 0, 1, 1]
    assert fold_of_row(numbered([6]), 3).tolist() == [0, 0, 1, 1, 2, 2]


def test_an_angle_errs_the_short_way_round():
    assert errors_of(np.array([[179.0, 179]]), np.array([[-179.0, -179]]), [(-180, 180), None]).tolist() == [[-2, 358]]


def test_scores_skip_the_start_and_rows_without_a_reference():
    runs = numbered([151])
    estimates = runs.targets + np.arange(-50, 101)[:, None]
    runs.targets[150] = np.nan
    (summary,) = score(estimates, runs, [None])
    assert (summary.samples, summary.max, summary.under, summary.over) == (100, 99, 0, 99)
    assert summary.relative_p80 == pytest.approx(0.8 * 99 / 100.5)
