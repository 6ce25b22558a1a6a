"""The frontier of error against cost, for anything that has a score and a count of operations."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from estigen.search.objective import Score
from estigen.search.ties import beats


class Costed(Protocol):
    @property
    def operations(self) -> float: ...

    @property
    def score(self) -> Score: ...


_Design = TypeVar("_Design", bound=Costed)


def unbeaten(designs: Iterable[_Design], slack: float = 1.0) -> list[_Design]:
    """The Pareto front by rising cost: those whose loss is below `slack` times that of every cheaper one."""
    kept: list[_Design] = []
    least = np.inf
    for design in sorted(designs, key=_by_cost):
        if design.score.loss < slack * least or not kept:
            kept.append(design)
            least = min(least, design.score.loss)
    return kept


def best_of(designs: Iterable[_Design]) -> _Design:
    return min(designs, key=lambda design: (design.score.loss, design.operations))


def cheapest_tie(designs: Sequence[_Design], wins: Callable[[Score, Score], bool] = beats) -> _Design:
    """The cheapest over which the best does not win."""
    best = best_of(designs)
    return next(design for design in sorted(designs, key=_by_cost) if not wins(best.score, design.score))


def frontier(
    designs: Sequence[_Design], fits: Callable[[_Design], bool], spacing: float = 0.5, most: int = 5
) -> list[_Design]:
    """What a family proposes, by rising cost: the cheapest tie with the best that fits the budget, below it the best
    that costs at most `spacing` times the one before, and the cheapest of all, whether that fits or not.

    The cheaper ones must still tie in the final choice, so they give up nothing here. `fits` is asked only about
    designs that would be proposed, so it can afford to count their operations exactly.
    """
    cheapest, left = min(designs, key=_by_cost), list(designs)
    chosen: list[_Design] = []
    while left and len(chosen) < most - 1:
        if (design := best_of(left) if chosen else cheapest_tie(left)) is cheapest:
            break
        if fits(design):
            chosen.append(design)
            left = [each for each in left if each.operations <= spacing * design.operations]
        else:
            left = [each for each in left if each.operations < 0.98 * design.operations]
    return [cheapest, *reversed(chosen)]


def _by_cost(design: Costed) -> tuple[float, float]:
    return design.operations, design.score.loss
