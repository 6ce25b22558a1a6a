from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from estigen.regression.subsets import beam_search, eliminate, improve
from tests.regression.helpers import ROWS, random_columns, subset_problem


def test_elimination_stops_at_the_true_terms():
    problem = subset_problem(random_columns(15), 9 * (np.arange(15) % 5 == 0))
    assert eliminate(problem, frozenset(range(15))) == {
        0,
        5,
        10,
    }


def test_a_swap_replaces_a_term_that_imitates_another():
    base = random_columns(4)
    columns = np.column_stack([base[:, 0], base[:, 1], base[:, 0] + base[:, 1] + 0.3 * base[:, 2], base[:, 3]])
    scores = improve(subset_problem(columns, [100, 100, 0, 0]), frozenset({0, 2}))
    assert min(scores, key=scores.get) == {0, 1}


@pytest.mark.parametrize("seed", range(4))
def test_the_beam_finds_what_an_exhaustive_search_finds(seed):
    columns = np.vander(np.random.default_rng(seed).uniform(0, 1, ROWS), 9)
    problem = subset_problem(columns, [0, 0, 900, 0, 0, -1200, 0, 400, 0], seed)
    every = [frozenset(chosen) for size in range(5) for chosen in combinations(range(9), size)]
    assert min(beam_search(problem).values()) == pytest.approx(min(map(problem.score, every)))


@pytest.mark.parametrize("seed", range(6))
def test_scores_are_true_and_no_neighbour_beats_an_improved_subset(seed):
    rng = np.random.default_rng(seed)
    columns = random_columns(8, seed) @ (np.eye(8) + rng.normal(size=(8, 8)))
    problem = subset_problem(columns, 1e4 * rng.normal(size=8) * (rng.random(8) < 0.5), seed)
    problem = replace(problem, prices=rng.uniform(5, 20, 8), most=3)
    scores = improve(problem, frozenset({0}))
    best = min(scores, key=scores.get)
    near = [set(each) for size in range(4) for each in combinations(range(8), size)]
    near = [each for each in near if len(each - best) <= 1 and len(best - each) <= 1]
    assert scores[best] == pytest.approx(min(map(problem.score, near)))
    for subset, score in (scores | beam_search(problem)).items():
        assert len(subset) <= 3
        assert score == pytest.approx(problem.score(subset), abs=1e-3)


def test_precise_data_tell_close_look_alikes_apart():
    base = random_columns(3)
    problem = subset_problem(np.column_stack([base[:, 0] + 1e-5 * base[:, 1], base[:, 0], base[:, 2]]), [0, 1e6, 30])
    scores = beam_search(problem)
    assert min(scores, key=scores.get) == eliminate(problem, frozenset(range(3))) == {1, 2}


def test_of_equal_columns_the_cheapest_stays():
    problem = replace(subset_problem(random_columns(2)[:, [0, 0, 1]], [50, 0, 50]), prices=np.array([13.0, 12, 12]))
    assert eliminate(problem, frozenset(range(3))) == {1, 2}
