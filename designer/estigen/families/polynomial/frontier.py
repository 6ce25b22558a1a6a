"""From trials to a few proposals: shares the operations among the heads, and keeps the best design at each cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from estigen.arrays import Floats
from estigen.families.polynomial.core import FeatureCore
from estigen.families.polynomial.trial import Option, ReadoutTrial
from estigen.search.frontier import cheapest_tie, frontier
from estigen.search.objective import Score
from estigen.search.problem import HeldOut, Problem, Proposal
from estigen.search.warm_up import measured_warm_up

Method = Literal["window", "filters"]

_CONTENDER = 1.15


@dataclass(frozen=True, eq=False)
class _Design:
    trial: ReadoutTrial
    choice: tuple[Option, ...]

    @cached_property
    def operations(self) -> float:
        """An estimate, without the guards. There are hundreds of designs, and only those proposed are lowered."""
        return self.trial.fixed_cost + sum(option.operations for option in self.choice)

    @cached_property
    def score(self) -> Score:
        return self.trial.samples.total_score([option.score for option in self.choice])

    @cached_property
    def loss(self) -> float:
        return self.trial.samples.total_loss([option.loss for option in self.choice])

    @property
    def estimates(self) -> Floats:
        return np.column_stack([option.estimates for option in self.choice])


def proposals(family: Method, trials: Sequence[ReadoutTrial]) -> list[Proposal]:
    """The best design within the budget, some cheaper ones, and the cheapest."""
    problem = trials[0].samples.problem
    budget = problem.spec.design.budget
    designs = sorted((design for trial in trials for design in _designs(trial)), key=lambda design: design.operations)
    cheapest = _core(family, designs[0], averaged=False)
    overhead = problem.estimator(cheapest).operations - designs[0].operations
    cores, room = {designs[0]: cheapest}, budget - overhead

    def fits(design: _Design) -> bool:
        # Only a contender for the best is worth the further terms of an average.
        contends = design.loss < _CONTENDER * min(each.loss for each in [design, *cores])
        for averaged in [True, False] if problem.data.cross_validated and contends else [False]:
            core = _core(family, design, averaged)
            if _allowed(problem, core, surely_affordable=not averaged and design.operations + overhead < 0.4 * budget):
                cores[design] = core
                return True
        return False

    chosen = frontier([each for each in designs if each.operations <= room + 0.1 * budget] or designs[:1], fits)
    best = chosen[-1]
    # The search has validation runs of its own, so a dearer contender that lost here gets a second hearing there.
    for trial in trials if not problem.data.cross_validated and len(chosen) > 1 else ():
        if own := [design for design in designs if design.trial is trial and design.operations <= room]:
            design = cheapest_tie(own)
            if design.operations > chosen[-1].operations and design.loss < _CONTENDER * best.loss and fits(design):
                chosen.append(design)
    return [_proposal(design, cores[design]) for design in chosen]


def _allowed(problem: Problem, core: FeatureCore, surely_affordable: bool) -> bool:
    """Counting operations exactly takes time, so it is left out for a core far below the budget."""
    design = problem.spec.design
    if design.max_terms and any(len(head.numerator.factors) - 1 > design.max_terms for head in core.readout.heads):
        return False
    return surely_affordable or problem.estimator(core).operations <= design.budget


def _designs(trial: ReadoutTrial) -> Iterator[_Design]:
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
                upgrades.append(((design.loss - loss) / (option.operations - now.operations), head))
        if not upgrades:
            return
        places[max(upgrades)[1]] += 1


def _core(family: Method, design: _Design, averaged: bool) -> FeatureCore:
    samples, readout = design.trial.samples, design.trial.readout(design.choice, averaged)
    outputs = samples.outputs
    if outputs.modal:  # modes have zero mean, so one that got no term is left out
        used = [index for index, option in enumerate(design.choice) if option.operations or not index]
        readout = readout.model_copy(update={"heads": tuple(readout.heads[index] for index in used)})
        outputs = outputs.model_copy(update={"matrix": outputs.matrix[:, used]})
    spec, memory = samples.problem.spec, design.trial.memory
    core = FeatureCore(spec=spec, warm_up=0, setback=0, family=family, memory=memory, readout=readout, outputs=outputs)
    core = core.trimmed()
    if not core.has_feedback:
        return core.model_copy(update={"warm_up": core.memory.span, "setback": core.memory.span})
    warm_up = max(_warm_up(design), core.memory.span)
    return core.model_copy(update={"warm_up": warm_up, "setback": max(samples.first_scored, warm_up // 4)})


def _warm_up(design: _Design) -> int:
    samples = design.trial.samples
    problem, judged, rows = samples.problem, samples.judged, samples.sources[samples.judged]
    estimates = samples.outputs.decode(samples.readings.values[rows], design.estimates)
    errors, targets = problem.errors(estimates, problem.train.targets[rows]), list(problem.spec.target_spans.values())
    return measured_warm_up(
        errors, samples.piece_of_row[judged], samples.ages[judged], samples.restarted, targets=targets
    )


def _proposal(design: _Design, core: FeatureCore) -> Proposal:
    samples = design.trial.samples
    if not samples.data.cross_validated:
        return Proposal(core)
    rows = samples.sources[samples.judged[~samples.restarted]]
    estimates = samples.outputs.decode(samples.readings.values[rows], design.estimates[~samples.restarted])
    return Proposal(core, HeldOut(rows, estimates))
