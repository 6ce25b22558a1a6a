"""From the filter's modes to the targets. Each is fitted to the modes as the filter estimates them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import sympy

from estigen.arrays import Floats, Ints
from estigen.codegen.functions import Greatest
from estigen.families.reduced_order.core import ModalReadout
from estigen.families.reduced_order.reduction import fitted
from estigen.model.frames import Frame, Numbers
from estigen.model.lines import Lines
from estigen.search.problem import Problem
from estigen.spec.space import Peak

_PEAK_PLACES = 24


@dataclass(frozen=True)
class Goal:
    """What a target's read-out must give, (rows, points). For an `extreme`, it is the field where that may lie."""

    values: Floats
    extreme: Literal[-1, 0, 1] = 0

    def operations(self, modes: int, products: int, rank: int) -> int:
        points = self.values.shape[1]
        return 2 * (modes + products) if points == 1 else 2 * min(points * modes, rank * (points + modes)) + 4 * points

    def readout(self, terms: Floats, rows: Ints, modes: int, rank: int) -> ModalReadout:
        """A field uses only the modes themselves, and of those `rank` combinations where that is cheaper."""
        values = self.values[rows]
        if values.shape[1] == 1:
            return ModalReadout(weights=fitted(terms, values, 1e-8), extreme=self.extreme)
        linear = [*range(modes), -1]
        weights = np.zeros((values.shape[1], terms.shape[1]))
        weights[:, linear] = fitted(terms[:, linear], values)
        if rank * (len(weights) + modes) >= weights[:, :modes].size:
            return ModalReadout(weights=weights, extreme=self.extreme)
        spread = np.linalg.qr(terms[:, :modes] - terms[:, :modes].mean(axis=0)).R
        shapes = np.linalg.svd(weights[:, :modes] @ spread.T, full_matrices=False)[0][:, :rank]
        level = values.mean(axis=0)
        shapes = np.column_stack([shapes, level - shapes @ (shapes.T @ level)])
        return ModalReadout(weights=shapes[:, :-1].T @ weights, shapes=shapes, extreme=self.extreme)


def goals_of(problem: Problem, lines: Lines) -> list[Goal]:
    return [
        _peak(problem, lines, name) or Goal(problem.train.targets[:, span])
        for name, span in problem.spec.target_spans.items()
    ]


def _peak(problem: Problem, lines: Lines, name: str) -> Goal | None:
    """No polynomial follows a maximum that moves from place to place, so the places are estimated instead."""
    truth, scenarios = problem.train.known_truth, problem.train.run_of_row
    sign, peak = lines.model.targets.get(name, sympy.S.Zero).as_coeff_Mul()
    if not isinstance(peak, Peak | Greatest) or sign not in (1, -1):
        return None
    values = {symbol: truth.states.T[rows] for symbol, rows in lines.state_rows.items()}
    values |= {symbol: truth.inputs.T[rows] for symbol, rows in lines.input_rows.items()}
    values |= {symbol: truth.parameters[symbol.name][scenarios] for symbol in lines.model.parameters}
    frame = Frame(lines, Numbers(lines.model.tables, {}, scenarios.shape), values.__getitem__)
    field = frame.field(peak.args[0]) if isinstance(peak, Peak) else np.vstack([frame.output(x, ()) for x in peak.args])
    sample = field[:, :: 1 + field.size // 500_000]
    shortfalls = sample.max(axis=0) - sample
    places: list[int] = []
    left = np.full(sample.shape[1], np.inf)
    while len(places) < _PEAK_PLACES and np.mean(left**2) > 1e-6 * sample.var():
        places.append(int((np.minimum(left, shortfalls) ** 2).sum(axis=1).argmin()))
        left = np.minimum(left, shortfalls[places[-1]])
    return Goal(field[sorted(places) or [0]].T, 1 if sign == 1 else -1)
