from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from estigen.errors import InputError
from estigen.formats.resample import TimedSignal, sampling_of
from estigen.formats.timing import Clock


def timed(times, values=None):
    """A signal whose values are, by default, their own time stamps."""
    times = np.asarray(times, dtype=float)
    return TimedSignal("x", "", times if values is None else np.asarray(values, dtype=float), Clock("t", times))


def sampled(signals, sample_time, **options):
    return sampling_of(Path("log"), signals, sample_time, **options)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(*[st.lists(st.sampled_from([0.1, 0.13, 0.2, 0.5, 9.0]), min_size=5, max_size=40)] * 2)
def test_a_sample_holds_the_newest_value_and_never_a_later_one(first, second):
    signals = [timed(np.cumsum([0, *first])), timed(np.cumsum([0, *second]))]
    sampling = sampled(signals, 0.31)
    for signal in signals:
        for time, value in zip(sampling.times, sampling.hold(signal, bridge=True).values, strict=True):
            assert np.isnan(value) or value == signal.values[signal.values <= time + 1e-6][-1]


def test_nothing_comes_before_a_channel_starts_or_after_it_ends():
    fast, slow = timed(np.arange(100) / 10), timed([2, 3, 4, 5])
    sampling = sampled([fast, slow], 0.5)
    held = sampling.hold(slow, bridge=True)
    assert sampling.times[0] == 2
    assert held.values[:8].tolist() == [2, 2, 3, 3, 4, 4, 5, 5]
    assert held.fresh[:8].tolist() == [True, False] * 4
    assert np.isnan(held.values[8:]).all()


def test_a_gap_has_no_samples_and_starts_a_new_run():
    signal = timed(np.r_[0:2:0.1, 1e6 : 1e6 + 1.95 : 0.1])
    sampling = sampled([signal], 0.5)
    assert (sampling.times % 1e6).tolist() == [0, 0.5, 1, 1.5] * 2
    assert np.flatnonzero(sampling.starts).tolist() == [0, 4]


def test_max_gap_bridges_a_longer_pause():
    assert sampled([timed(np.r_[0:2:0.1, 7:9:0.1])], 0.5, max_gap=6).starts.sum() == 1


def test_jittered_rows_at_the_sample_rate_stay_one_sample_each():
    signal = timed(np.arange(500) + np.random.default_rng(1).uniform(-0.3, 0.3, 500))
    np.testing.assert_array_equal(sampled([signal], 1.0).hold(signal, bridge=True).values, signal.values)


def test_a_dropped_or_repeated_row_does_not_disturb_the_jittered_rest():
    rows = np.r_[0:100, 101:200, 199:300]
    signal = timed(rows + np.random.default_rng(1).uniform(-0.1, 0.1, 300)[rows], rows)
    held = sampled([signal], 1.0).hold(signal, bridge=True)
    np.testing.assert_array_equal(held.values, np.r_[0:100, 99, 101:300])
    assert np.flatnonzero(~held.fresh).tolist() == [100]


def test_rounded_epoch_stamps_are_not_late():
    signal = timed(np.round(1.7e9 + np.arange(1000) * 1e-3, 3), np.arange(1000))
    np.testing.assert_array_equal(sampled([signal], 2e-3).hold(signal, bridge=True).values, np.arange(0, 1000, 2))


def test_the_last_of_repeated_stamps_counts():
    signal = timed([0, 1, 1, 2, 3], [5, 6, 7, 8, 9])
    assert sampled([signal], 1.0).hold(signal, bridge=True).values.tolist() == [5, 7, 8, 9]


def test_a_lost_value_is_bridged_only_on_request():
    signal = timed(range(6), [0, 1, np.nan, 3, 4, 5])
    sampling = sampled([signal], 1.0)
    assert sampling.hold(signal, bridge=True).values[2] == 1
    assert np.isnan(sampling.hold(signal, bridge=False).values[2])


def test_milliseconds_taken_for_seconds_are_refused():
    with pytest.raises(InputError, match="give its unit"):
        sampled([timed(np.arange(100) * 10)], 0.01)


def test_stamps_coarser_than_the_rows_are_refused():
    with pytest.raises(InputError, match="resolves only 1 s"):
        sampled([timed(np.arange(100) // 10, np.arange(100))], 0.1)
