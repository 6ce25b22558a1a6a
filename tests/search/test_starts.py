import numpy as np
import pytest

from estigen.data.dataset import Dataset
from estigen.data.recordings import Recordings, edges_of
from estigen.search.folds import blocks_of, held_out_folds
from estigen.search.resets import Starts
from estigen.search.warm_up import measured_warm_up


def numbered(lengths):
    rows = np.arange(float(sum(lengths)))[:, None]
    return Recordings(rows, rows, edges_of(lengths), tuple(map(str, range(len(lengths)))))


def test_resets_are_shared_among_the_runs_and_stay_inside_them():
    source = numbered([100, 400, 10])
    starts = Starts.of(source, 30, np.random.default_rng(0), longest=50)
    firsts, lasts = source.run_of_row[(starts.spans[3:] - [0, 1]).T]
    assert (firsts == lasts).all()
    assert np.bincount(firsts).tolist() == [10, 10, 10]
    assert starts.recordings.lengths[3:].max() == 50
    assert starts.recordings.sensors.ravel().tolist() == starts.rows.tolist()
    assert starts.is_reset.tolist() == (starts.recordings.run_of_row >= 3).tolist()


def test_every_fold_is_held_out_only_without_validation_runs():
    train, rows = numbered([10] * 10), np.arange(100)
    assert (np.sum(held_out_folds(Dataset(train), rows), axis=0) == 1).all()
    assert [fold.sum() for fold in held_out_folds(Dataset(train, train), rows)] == [20]
    assert [fold.sum() for fold in held_out_folds(Dataset(train), rows[:10])] == [2] * 5


def test_blocks_are_runs_or_stretches_of_few_runs():
    many = numbered([5] * 20)
    assert blocks_of(many, np.arange(100)).tolist() == many.run_of_row.tolist()
    assert blocks_of(numbered([160]), np.append(np.arange(160), 25)).tolist() == [*np.arange(160) // 10, 2]


def started(slow_until, runs=100, samples=600):
    """Half of the runs are resets, which are far off until the given age."""
    run, age = np.divmod(np.arange(runs * samples), samples)
    errors = np.random.default_rng(0).normal(size=(len(run), 2))
    errors[(run >= runs // 2) & (age < slow_until), 1] += 20
    return errors, run, age, run >= runs // 2


@pytest.mark.parametrize(("slow_until", "least", "most"), [(0, 1, 1), (10, 10, 12), (100, 100, 118), (600, 300, 300)])
def test_the_warm_up_lasts_while_either_kind_of_start_strays(slow_until, least, most):
    assert least <= measured_warm_up(*started(slow_until)) <= most


def test_samples_that_the_core_flags_need_no_warm_up():
    errors, runs, ages, is_reset = started(100)
    assert 10 <= measured_warm_up(errors, runs, ages, is_reset, flagged=is_reset & (ages >= 10)) <= 12


def test_ages_without_a_reference_are_not_trusted():
    errors, runs, ages, is_reset = started(0)
    errors[ages < 50] = np.nan
    assert 50 <= measured_warm_up(errors, runs, ages, is_reset) <= 59
    errors, runs, ages, is_reset = started(0)
    errors[ages < 50, 1] = np.nan
    assert 50 <= measured_warm_up(errors, runs, ages, is_reset) <= 59
