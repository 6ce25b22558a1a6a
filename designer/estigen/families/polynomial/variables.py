"""The variables of a read-out, as linear functions of the features, and the polynomials fitted in them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats
from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.readout import Head, Terms
from estigen.regression.plars import Denominator, OperationCost, Path, Polynomial, Settings, fit_denominator, fit_path

_DENOMINATOR_VARIABLES = 8
_MARGIN = 0.05


@dataclass(frozen=True)
class Variables:
    """`matrix @ features + offsets`. Each costs `costs` operations if it is used, after `fixed_cost` for all.

    `carriers`, (rows, heads), are the roots of weights for the rows that the variables were learned from.
    """

    matrix: Floats
    offsets: Floats
    costs: Floats
    fixed_cost: float = 0.0
    carriers: Floats | None = None

    @classmethod
    def features_of(cls, memory: Memory) -> Self:
        """The features themselves. Each is charged half of what it is computed from, which others may share."""
        costs = memory.costs()
        chains = np.array([costs @ memory.needed(unit) for unit in np.eye(memory.size, dtype=bool)])
        return cls(np.eye(memory.size), np.zeros(memory.size), (costs + chains) / 2 if memory.filters else costs)

    def __call__(self, features: Floats) -> Floats:
        return features @ self.matrix.T + self.offsets


Learner = Callable[[Floats, Floats], Variables]
"""Finds variables from the features and the heads of some rows."""


@dataclass(frozen=True)
class Style:
    """How a head is fitted."""

    settings: Settings
    rational: bool = False


@dataclass(frozen=True)
class HeadFit:
    """A path of numerators over one denominator, if any."""

    path: Path
    denominator: Denominator | None = None

    @classmethod
    def of(cls, values: Floats, target: Floats, carrier: Floats, costs: Floats, settings: Settings) -> Self:
        """For the variables' `values`, (rows, variables), on the rows where the target is known."""
        known = np.isfinite(target)
        if not known.any():
            known, target = np.arange(len(target)) == 0, np.zeros_like(target)
        settings = replace(settings, cost=OperationCost(costs))
        return cls(fit_path(values[known], (target * carrier)[known], settings, carrier[known]))

    def divided(self, values: Floats, target: Floats, carrier: Floats, costs: Floats, settings: Settings) -> "HeadFit":
        """The rational fit in the variables that this polynomial one takes up first, or this one if none is better."""
        entries = [
            (self.path.powers[self.path.coefficients[:, step] != 0]).any(axis=0) for step in range(len(self.path))
        ]
        uses = np.sum(entries, axis=0)
        used = np.argsort(-uses, kind="stable")[: min(_DENOMINATOR_VARIABLES, np.count_nonzero(uses))]
        known: Bools = np.isfinite(target)
        low, high = values[:, used].min(axis=0), values[:, used].max(axis=0)
        box = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
        if not len(used) or not (found := fit_denominator(values[known][:, used], target[known], *box, settings)):
            return self
        powers = np.zeros((len(found.polynomial), values.shape[1]), dtype=np.int64)
        powers[:, used] = found.polynomial.powers
        denominator = replace(found, polynomial=replace(found.polynomial, powers=powers))
        divisor = denominator(values)
        return HeadFit(self.of(values, target * divisor, carrier / divisor, costs, settings).path, denominator)

    @property
    def costs(self) -> Floats:
        """Of each step."""
        return self.path.costs + (2 + 3 * len(self.denominator.polynomial) if self.denominator else 0)

    def step(self, cost: float) -> int:
        """The last step within this cost."""
        return max(0, int(np.searchsorted(self.costs, cost, side="right")) - 1)

    def predict(self, values: Floats, steps: Sequence[int]) -> Floats:
        """(rows, steps)."""
        path, chosen = self.path, list(steps)
        numerators = replace(path, coefficients=path.coefficients[:, chosen], intercepts=path.intercepts[chosen])
        return numerators.predict(values) / (self.denominator(values)[:, None] if self.denominator else 1.0)


def mean_head(parts: Sequence[tuple[HeadFit, float]]) -> Head:
    """The mean of fits over one denominator, each at its last step within the given cost."""
    numerator = Terms.of(_mean([fit.path[fit.step(cost)] for fit, cost in parts]))
    if not (denominator := parts[0][0].denominator):
        return Head(numerator=numerator)
    return Head(numerator=numerator, denominator=Terms.of(denominator.polynomial), floor=denominator.floor)


def _mean(polynomials: Sequence[Polynomial]) -> Polynomial:
    powers, places = np.unique(np.vstack([each.powers for each in polynomials]), axis=0, return_inverse=True)
    sums = np.bincount(places.ravel(), np.concatenate([each.coefficients for each in polynomials]), len(powers))
    order = np.lexsort((*-powers.T[::-1], powers.sum(axis=1)))
    intercept = float(np.mean([each.intercept for each in polynomials]))
    return Polynomial(powers[order], sums[order] / len(polynomials), intercept)
