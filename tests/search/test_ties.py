from dataclasses import dataclass

import numpy as np
import pytest

from estigen.search.frontier import cheapest_tie, frontier, unbeaten
from estigen.search.objective import RESET_WEIGHT, RMS, TYPICAL_AND_LARGE, Criterion, Objective, Score
from estigen.search.ties import beats, beats_anywhere, standard_error, targets_won

RUNS, SAMPLES = 60, 100
BLOCKS = np.repeat(np.arange(RUNS), SAMPLES)
TRUTH = np.tile([[-2.0], [2.0]], (RUNS * SAMPLES // 2, 1))


def errors_by_run(rng, scatter):
    """Errors whose size differs from run to run."""
    return (np.exp(scatter * rng.normal(size=RUNS))[BLOCKS] * rng.normal(size=len(BLOCKS)))[:, None]


def test_a_loss_is_the_geometric_mean_of_its_statistics_over_the_spread():
    errors = errors_by_run(np.random.default_rng(0), 0.3)
    sizes = np.abs(errors)
    statistics = [sizes.mean(), np.sqrt(np.mean(sizes**2)), *np.percentile(sizes, [80, 99]), sizes.max()]
    loss = Objective(Criterion(1, 1, 1, 1, 1), TRUTH, BLOCKS)(errors).loss
    assert loss == pytest.approx(np.prod(statistics) ** 0.2 / 2, rel=1e-3)


def test_resets_count_by_their_weight_and_rows_without_a_reference_not_at_all():
    is_reset, truth = BLOCKS >= 10, TRUTH.copy()
    errors = np.where(is_reset, 8.0, 2.0)[:, None]
    truth[:2], errors[:4] = np.nan, np.nan
    objective = Objective(RMS, truth, BLOCKS, is_reset=is_reset, scored=~np.isin(np.arange(len(BLOCKS)), [2, 3]))
    assert objective(errors).loss == pytest.approx(4**RESET_WEIGHT, rel=1e-4)
    errors[9] = np.nan
    assert objective(errors).loss == np.inf


@pytest.mark.parametrize("criterion", [RMS, TYPICAL_AND_LARGE, Criterion(mean=1), Criterion(p80=1)])
def test_the_standard_error_is_the_scatter_over_fresh_scenarios(criterion):
    rng, objective = np.random.default_rng(1), Objective(criterion, TRUTH, BLOCKS)
    ratios, claimed = [], []
    for _ in range(300):
        shared = np.exp(0.2 * rng.normal(size=RUNS))[BLOCKS, None]
        one, other = (objective(shared * errors_by_run(rng, 0.2)) for _ in range(2))
        ratios.append(np.log(one.loss / other.loss))
        claimed.append(standard_error(one, other))
    assert np.mean(claimed) == pytest.approx(np.std(ratios), rel=0.15)


def test_a_gain_counts_beyond_its_standard_error_within_the_floor_and_the_cap():
    rng, objective = np.random.default_rng(2), Objective(RMS, TRUTH, BLOCKS)
    errors = errors_by_run(rng, 1.0)
    usual = objective(errors)
    # The same luck in each scenario cancels, however much the scenarios differ.
    assert beats(objective(0.96 * errors), usual)
    assert not beats(objective(0.98 * errors), usual)
    other = objective(errors_by_run(rng, 1.0))
    assert standard_error(other, usual) > 0.2
    assert not beats(other.scaled(0.93 * usual.loss / other.loss), usual)
    assert beats(other.scaled(0.88 * usual.loss / other.loss), usual)


def test_a_gain_on_one_target_is_not_hidden_by_the_others():
    one, other = (Score.joined([Score.exact(loss), *[Score.exact(1.0)] * 3]) for loss in (1.0, 1.08))
    assert not beats(one, other)
    assert beats_anywhere(one, other)
    assert targets_won(one, other) == [0]


@dataclass(frozen=True)
class Design:
    operations: int
    loss: float

    @property
    def score(self):
        return Score.exact(self.loss)


def test_the_frontier_has_the_cheapest_tie_within_the_budget_and_the_best_at_each_half():
    losses = {10: 9.0, 30: 3.0, 80: 2.02, 90: 2.0, 100: 2.5, 200: 1.02, 300: 1.0, 900: 0.5}
    designs = [Design(*entry) for entry in losses.items()]
    assert cheapest_tie(designs[:-1]).operations == 200
    assert [each.operations for each in unbeaten(designs)] == [10, 30, 80, 90, 200, 300, 900]
    assert [each.operations for each in frontier(designs, lambda each: each.operations <= 500)] == [10, 30, 90, 200]
    assert [each.operations for each in frontier(designs, lambda each: False)] == [10]
