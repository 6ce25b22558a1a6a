"""Proposing modal filters of growing size, up to the budget."""

from collections.abc import Iterator

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.families.reduced_order.core import ModalCore, features
from estigen.families.reduced_order.gains import Ensemble, GainSchedule, scheduled
from estigen.families.reduced_order.readouts import goals_of
from estigen.families.reduced_order.reduction import Reduced, best_products, ranked_modes, reduced, rows_before
from estigen.model.lines import Lines
from estigen.search.folds import blocks_of
from estigen.search.objective import RMS, Objective, Score
from estigen.search.problem import Problem, Proposal, Unsuitable
from estigen.search.ties import beats
from estigen.search.warm_up import measured_warm_up

_SIZES = (2, 4, 6, 8, 10, 12, 15, 18, 22, 28, 36, 48)
_PATIENCE = 3
"""Sizes in a row that beat no smaller one, after which larger ones are not tried."""


def propose(problem: Problem) -> list[Proposal]:
    spec = problem.spec
    if any(entry.wrap for entry in (*spec.sensors.values(), *spec.targets.values())):
        raise Unsuitable("a filter on a few modes cannot follow an angle that wraps")
    designer = _ModalDesigner(problem)
    if not designer.modes.shape[1]:
        raise Unsuitable("the sensors and targets do not vary with the plant's state")
    cores: list[ModalCore] = []
    best, stalled = Score.exact(np.inf), 0
    for size in dict.fromkeys(np.minimum(_SIZES, designer.modes.shape[1]).tolist()):
        stalled += 1
        for core, score in designer.cores(size, at_any_cost=not cores):
            if beats(score, best):
                cores.append(core)
                best, stalled = score, 0
        if stalled >= _PATIENCE:
            break
    if not cores:
        raise Unsuitable("no filter on the plant's modes was stable")
    return [Proposal(core) for core in cores]


class _ModalDesigner:
    def __init__(self, problem: Problem) -> None:
        assert problem.model
        lines = Lines(problem.model)
        self._problem, self._ensemble, self._goals = problem, Ensemble.of(problem), goals_of(problem, lines)
        self._objective: Objective | None = None
        modes = ranked_modes(problem, lines)
        # The filter starts from zero, so that is put where the plant starts on average.
        self.modes: Floats = modes - modes[self._ensemble.starts].mean(axis=0)
        self._rows = rows_before(problem.train, 1)

    def cores(self, size: int, at_any_cost: bool) -> Iterator[tuple[ModalCore, Score]]:
        """A linear filter and a quadratic one, where they fit the budget, each with its score on the ensemble."""
        modes, rows, budget = np.ascontiguousarray(self.modes[:, :size]), self._rows, self._problem.spec.design.budget
        if self._operations(size, 0, 1) > budget and not at_any_cost:
            return
        scalars = [goal.values[rows] for goal in self._goals if goal.values.shape[1] == 1]
        products = best_products(
            modes[rows], modes[rows + 1], np.hstack([self._ensemble.sensors[rows], *scalars]), 3 * size
        )
        counts = [count for count in range(len(products) + 1) if self._operations(size, count, size * 2 // 3) <= budget]
        for count in dict.fromkeys([0, max(counts, default=0) // 3, max(counts, default=0)]):
            rank = max(
                rank for rank in range(1, size + 1) if rank == 1 or self._operations(size, count, rank) <= budget
            )
            if designed := self._core(modes, products[:count], rank):
                yield designed

    def _operations(self, size: int, products: int, rank: int) -> int:
        """Close to the program's count, and not below it. It sizes a filter before there is one to lower."""
        sensors = len(self._problem.spec.sensors)
        filtering = 2 * (size + sensors) * (size + products) + 2 * products + size * (2 * sensors + 4)
        return 40 + 16 * sensors + filtering + sum(goal.operations(size, products, rank) + 2 for goal in self._goals)

    def _core(self, modes: Floats, products: Ints, rank: int) -> tuple[ModalCore, Score] | None:
        model, reach = reduced(modes, self._ensemble.sensors, self._rows, products), 2 * np.abs(modes).max(axis=0)
        with np.errstate(all="ignore"):
            schedule = scheduled(model, modes, reach, self._ensemble)
        if not np.isfinite(schedule.gains).all() or not self._settles(model, schedule):
            return None
        terms, late = features(schedule.estimates, products), schedule.ages >= min(16, schedule.ages.max() // 2)
        readouts = [goal.readout(terms[late], schedule.rows[late], len(reach), rank) for goal in self._goals]
        train, targets = self._problem.train, list(self._problem.spec.target_spans.values())
        truth, is_reset = train.targets[schedule.rows], self._ensemble.is_reset[schedule.members]
        errors = np.hstack([readout(terms) for readout in readouts]) - truth
        if self._objective is None:  # every schedule keeps the same rows
            self._objective = Objective(RMS, truth, blocks_of(train, schedule.rows), targets, is_reset, late)
        warm_up = measured_warm_up(errors, schedule.members, schedule.ages, is_reset, targets=targets)
        core = ModalCore(
            spec=self._problem.spec,
            warm_up=warm_up,
            # A lost input goes on disturbing the field for longer than it was lost.
            setback=3,
            pairs=products.ravel(),
            transition=model.transition,
            sensing=model.sensing,
            gains=schedule.gains,
            reach=reach,
            limits=schedule.limits,
            readouts=tuple(readouts),
        )
        return core, self._objective(errors)

    def _settles(self, model: Reduced, schedule: GainSchedule) -> bool:
        """Whether, about the usual late state, an error would not even double in ten times a scenario's length."""
        centre = schedule.estimates[schedule.ages >= schedule.ages.max() // 2].mean(axis=0)
        nudges = np.eye(len(centre))
        slopes = (features(centre + nudges, model.products) - features(centre - nudges, model.products)).T / 2
        correction = nudges - schedule.gains[-1] * self._ensemble.present.mean(axis=0) @ model.sensing @ slopes
        growth = np.abs(np.linalg.eigvals(model.transition @ slopes @ correction)).max()
        return bool(growth < 2 ** (0.1 / self._problem.spec.samples))
