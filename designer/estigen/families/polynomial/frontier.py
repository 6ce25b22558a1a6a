"""From trials to a few proposals: shares the operations among the heads, and keeps the best design at each cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from estigen.arrays import Floats
from estigen.families.polynomial.core import FeatureCore
from estigen.families.polynomial.trial import Option, Trial
from estigen.search.problem import HeldOut, Problem, Proposal

Family = Literal["window", "filters"]

_NEAR_TIE = 1.01
_CONTENDER = 1.15
_SPACING = 0.5
_MOST_PROPOSALS = 5


@dataclass(frozen=True)
class _Design:
    trial: Trial
    choice: tuple[Option, ...]

    @property
    def cost(self) -> float:
        """An estimate, without the guards."""
        return self.trial.fixed_cost + sum(option.cost for option in self.choice)

    @property
    def loss(self) -> float:
        return self.trial.samples.total_loss([option.loss for option in self.choice])

    @property
    def estimates(self) -> Floats:
        return np.column_stack([option.estimates for option in self.choice])


def proposals(family: Family, trials: Sequence[Trial]) -> list[Proposal]:
    """The best design within the budget, some cheaper ones, and the cheapest."""
    problem = trials[0].samples.problem
    budget = problem.spec.design.budget
    designs = sorted((design for trial in trials for design in _designs(trial)), key=lambda design: design.cost)
    cheapest = _core(family, designs[0], averaged=False)
    overhead = problem.estimator(cheapest).operations - designs[0].cost
    chosen: list[tuple[_Design, FeatureCore]] = []
    room, least = 1.1 * budget - overhead, np.inf
    while len(chosen) < _MOST_PROPOSALS - 1 and (design := _best(designs, room)) is not designs[0]:
        least = min(least, design.loss)
        # Only a contender for the best is worth the further terms of an average.
        for averaged in [True, False] if problem.simulation is None and design.loss < _CONTENDER * least else [False]:
            core = _core(family, design, averaged)
            if _allowed(problem, core, surely_affordable=not averaged and design.cost + overhead < 0.4 * budget):
                chosen.append((design, core))
                room = _SPACING * design.cost
                break
        else:
            room = 0.98 * design.cost
    # The search has scenarios of its own, so a dearer contender that lost here gets a second hearing there.
    for trial in trials if problem.simulation and chosen else ():
        design = _best([design for design in designs if design.trial is trial], budget - overhead)
        if design.cost > chosen[0][0].cost and design.loss < _CONTENDER * least:
            core = _core(family, design, averaged=False)
            if _allowed(problem, core, surely_affordable=False):
                chosen.insert(0, (design, core))
    return [_proposal(design, core) for design, core in [(designs[0], cheapest), *reversed(chosen)]]


def _allowed(problem: Problem, core: FeatureCore, surely_affordable: bool) -> bool:
    """Counting operations exactly takes time, so it is left out for a core far below the budget."""
    design = problem.spec.design
    if design.max_terms and any(len(head.numerator.factors) - 1 > design.max_terms for head in core.readout.heads):
        return False
    return surely_affordable or problem.estimator(core).operations <= design.budget


def _best(designs: Sequence[_Design], room: float) -> _Design:
    """The cheapest design that nearly ties with the best of those that cost at most `room`."""
    fitting = [design for design in designs if design.cost <= room] or designs[:1]
    least = min(design.loss for design in fitting)
    return next(design for design in fitting if design.loss <= _NEAR_TIE * least)


def _designs(trial: Trial) -> Iterator[_Design]:
    """From one term for each target, the upgrades of one head at a time that gain the most for their cost."""
    needed = 1 if trial.samples.outputs.modal else len(trial.options)
    places = [min(int(head < needed), len(options) - 1) for head, options in enumerate(trial.options)]
    while True:
        design = _Design(trial, tuple(options[place] for options, place in zip(trial.options, places, strict=True)))
        yield design
        losses, upgrades = np.array([option.loss for option in design.choice]), []
        for head, options in enumerate(trial.options):
            now = options[places[head]]
            for option in options[places[head] + 1 :]:
                loss = trial.samples.total_loss(np.where(np.arange(len(losses)) == head, option.loss, losses))
                upgrades.append(((design.loss - loss) / (option.cost - now.cost), head))
        if not upgrades:
            return
        places[max(upgrades)[1]] += 1


def _core(family: Family, design: _Design, averaged: bool) -> FeatureCore:
    samples, readout = design.trial.samples, design.trial.readout(design.choice, averaged)
    outputs = samples.outputs
    if outputs.modal:  # modes have zero mean, so one that got no term is left out
        used = [index for index, option in enumerate(design.choice) if option.cost or not index]
        readout = readout.model_copy(update={"heads": tuple(readout.heads[index] for index in used)})
        outputs = outputs.model_copy(update={"matrix": outputs.matrix[:, used]})
    spec, memory = samples.problem.spec, design.trial.memory
    core = FeatureCore(spec=spec, warm_up=0, setback=0, family=family, memory=memory, readout=readout, outputs=outputs)
    core = core.trimmed()
    if not core.has_feedback:
        return core.model_copy(update={"warm_up": core.memory.span, "setback": core.memory.span})
    warm_up = _settling_time(design)
    return core.model_copy(update={"warm_up": warm_up, "setback": max(samples.first_scored, warm_up // 4)})


def _settling_time(design: _Design) -> int:
    """The age from which the held-out error after a restart is within twice that of an ordinary run."""
    samples = design.trial.samples
    squares, ages = (design.estimates - samples.heads[samples.judged]) ** 2, samples.ages[samples.judged]
    known, squares = np.isfinite(squares), np.nan_to_num(squares)

    def mean_squares(rows: Floats) -> Floats:
        return np.asarray(rows @ squares / np.maximum(rows @ known, 1))

    weights = samples.importance(mean_squares(1.0 * ~samples.restarted))
    age = max(samples.first_scored, 1)
    while age < samples.typical_length / 3:
        later = age + 1 + age // 2
        if weights @ mean_squares(1.0 * (samples.restarted & (ages >= age) & (ages < later))) <= 2**2:
            break
        age = later
    return age


def _proposal(design: _Design, core: FeatureCore) -> Proposal:
    samples = design.trial.samples
    if not samples.logged:
        return Proposal(core)
    rows = samples.sources[samples.judged[~samples.restarted]]
    estimates = samples.outputs.decode(samples.readings.values[rows], design.estimates[~samples.restarted])
    return Proposal(core, HeldOut(rows, estimates))
