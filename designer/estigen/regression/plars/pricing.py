"""What a term costs. Selection takes the term that removes the most error for its price."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from estigen.arrays import Floats, Ints


class Prices(Protocol):
    """The prices within one pool of terms. `chosen` indexes the pool."""

    def marginal(self, chosen: Ints) -> Floats:
        """For every term of the pool, what adding it costs or, if it is chosen, what dropping it saves. Positive."""

    def total(self, chosen: Ints) -> float:
        """The cost of the chosen terms together."""


TermCost = Callable[[Ints], Prices]
"""Given a pool's powers, (terms, variables), returns its prices."""


class TermCount:
    """Every term costs one."""

    def __init__(self, powers: Ints) -> None:
        self._ones = np.ones(len(powers))

    def marginal(self, chosen: Ints) -> Floats:
        return self._ones

    def total(self, chosen: Ints) -> float:
        return len(chosen)


@dataclass(frozen=True)
class OperationCost:
    """Arithmetic operations in Horner form.

    A term costs one add, and one multiply for each factor that it has beyond its largest divisor in the model. The
    first term to use variable `v` also pays `variable_costs[v]`, the work of computing that variable.
    """

    variable_costs: Floats | float = 0.0

    def __call__(self, powers: Ints) -> Prices:
        return _HornerPrices(powers, np.broadcast_to(self.variable_costs, powers.shape[1]))


class _HornerPrices:
    def __init__(self, powers: Ints, variable_costs: Floats) -> None:
        self._degrees = powers.sum(axis=1)
        self._uses = (powers > 0).astype(np.float64)
        self._variable_costs = variable_costs
        # With exponents in unary, a divides b exactly when they share all of a's digits.
        digits = np.hstack([powers > level for level in range(powers.max(initial=1))]).astype(np.float32)
        divides = digits @ digits.T == self._degrees[:, None]
        np.fill_diagonal(divides, False)
        self._inherited = divides * self._degrees[:, None].astype(np.int8)

    def marginal(self, chosen: Ints) -> Floats:
        inherited = self._inherited[chosen]
        multiplies = self._degrees - inherited.max(axis=0, initial=0)
        users = self._uses[chosen].sum(axis=0)
        prices: Floats = 1 + multiplies + self._uses @ (self._variable_costs * (users == 0))
        if len(chosen):
            among = inherited[:, chosen]
            parents = chosen[among.argmax(axis=0)[among.any(axis=0)]]
            prices[parents] = 1  # its children still need its multiplies
            prices[chosen] += self._uses[chosen] @ (self._variable_costs * (users == 1))
        return prices

    def total(self, chosen: Ints) -> float:
        multiplies = self._degrees[chosen] - self._inherited[chosen][:, chosen].max(axis=0, initial=0)
        return float(len(chosen) + multiplies.sum() + self._variable_costs @ self._uses[chosen].any(axis=0))
