"""The search for filters: one good filter first, then every way to make it cheaper or better."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from estigen.families.kalman import fixed_gain
from estigen.families.kalman.augmented import augment, direct_sensors, relevant
from estigen.families.kalman.bench import Bench, Scenarios, Trial
from estigen.families.kalman.calibration import calibrated
from estigen.families.kalman.core import KalmanCore
from estigen.families.kalman.layout import persisting
from estigen.families.kalman.recipe import JUMP, OFF, PRIOR, RELATIVE, Recipe, noise_knob, settings_of
from estigen.families.kalman.selection import Sensitivities
from estigen.families.kalman.settings import Structure
from estigen.families.kalman.survey import Survey
from estigen.families.kalman.variants import (
    Variant,
    coarseness,
    delay_variants,
    effort_of,
    first_structure,
    input_variants,
    restructured,
    scheme_ladder,
)
from estigen.model.model import model_of
from estigen.search.problem import Problem, Proposal, Unsuitable

MOST_MOVING, MOST_CONSTANTS = 40, 60
_TRIAL_WORK = 6e7
"""Operations in one trial of a filter without constants, which sets how many scenarios it is tried on."""
_LEVELS = (2.0, 0.0, -2.0, -4.0)
"""Powers of ten of process noise to start from. The loss is flat where there is too little, and a walk would stall."""
_ORDERS: tuple[Literal[1, 2], ...] = (1, 2)
_TIE = 1.01
_SAVING = 0.87
_SWAPS = 27
_USELESS = 2.5
"""A design with this many times the loss of the filter without constants is not worth proposing."""
_SMALL, _HOPELESS = 2_000, 20_000

_log = logging.getLogger(__name__)


def propose(problem: Problem) -> list[Proposal]:
    _check_suitable(problem)
    with np.errstate(all="ignore"):
        cores = _Designer(problem).cores()
    if not cores:
        raise Unsuitable("no fixed gain serves this plant, and its covariance takes far more than the budget")
    return [Proposal(core) for core in cores]


def _check_suitable(problem: Problem) -> None:
    spec = problem.spec
    model, needed = model_of(spec), relevant(spec)
    moving = len(needed & {*model.states, *model.inputs} - set(direct_sensors(spec)))
    if not 0 < moving <= MOST_MOVING:
        raise Unsuitable(f"it serves 1 to {MOST_MOVING} states and unmeasured inputs, and the model has {moving}")
    if (count := len(needed & set(model.parameters))) > MOST_CONSTANTS:
        raise Unsuitable(f"it serves up to {MOST_CONSTANTS} uncertain parameters, and the model has {count}")


class _Designer:
    """`found` has every filter that may earn a place on the frontier, and `worst` is the highest loss that can."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.spec = problem, problem.spec
        self.survey = Survey(self.spec, problem.data, augment(self.spec, Structure()).states)
        structure = first_structure(self.survey)
        self.schemes = scheme_ladder(self.survey, structure)
        sufficient = (scheme for scheme in self.schemes[:-1] if coarseness(self.survey, scheme) < 1)
        self.first = Recipe(structure, next(sufficient, self.schemes[-1]))
        rows = int(np.clip(_TRIAL_WORK / effort_of(self.survey, self.first), 15_000, 230_000))
        self.bench = Bench(self.survey, Scenarios(problem, rows))
        self.found: list[Trial] = []
        self.worst = np.inf
        self.must_learn = not persisting(self.spec).isdisjoint(c.name for c in augment(self.spec, structure).constants)

    def cores(self) -> list[KalmanCore]:
        bench = self.bench
        _log.info("Tuning a Kalman filter")
        plain = bench.rebalanced(self.first, _LEVELS)
        for wander in plain.recipe.structure.tracked:
            plain = bench.along(plain, [noise_knob(wander.name)], 1.0)
        if not self.must_learn:
            self.found.append(plain)
        self.worst = _USELESS * plain.loss
        if self._is_out_of_reach(plain.recipe):
            return self._observers(plain) or self._frontier()
        if augment(self.spec, plain.recipe.structure).constants:
            _log.info("Choosing the parameters that the Kalman filter estimates")
            self._choose_constants(plain)
        else:
            self._cheapened(bench.tuned(plain, 1.0))
        if best := self._best_within_budget():
            best = bench.trimmed(bench.tuned(self._varied(self._challenged(best), input_variants), 0.5))
            self.found += [best, bench.hopeful(best)]
        return self._observers(plain) + self._frontier()

    def _is_out_of_reach(self, plain: Recipe) -> bool:
        """Whether even the leanest covariance is far over the budget, so that only its gain is of use."""
        quiet = dict.fromkeys(map(noise_knob, augment(self.spec, plain.structure).states), OFF)
        effort = effort_of(self.survey, replace(plain, scheme=self.schemes[0], jacobian_order=1).turned(quiet))
        if self.must_learn and effort > max(_HOPELESS, 2 * self.spec.design.budget):
            raise Unsuitable(f"a parameter that persists needs a covariance, which takes about {effort:,} operations")
        return not self.must_learn and effort > max(2 * self.spec.design.budget, _SMALL)

    def _choose_constants(self, plain: Trial) -> None:
        bench = self.bench
        choice = Sensitivities(self.survey, bench.scenarios, plain.recipe)
        counts = self._counts(choice, replace(plain.recipe, scheme=self.schemes[0], jacobian_order=1))
        place = next((i for i, count in enumerate(counts) if choice.shortfall(count) < 1.03), len(counts) - 1)
        start = bench.rebalanced(choice.applied(plain.recipe, choice.best(counts[place])), _LEVELS)
        last = centre = self._cheapened(bench.tuned(start, 1.0))
        for count in counts[place + 1 :]:
            trial = bench.trimmed(bench.rebalanced(choice.applied(last.recipe, choice.best(count))))
            self.found.append(trial)
            if bench.is_spent or (trial.loss * _TIE > last.loss and choice.shortfall(count) < 1.01):
                break
            last = trial
        for count in counts[:place]:
            self.found.append(bench.rebalanced(choice.applied(centre.recipe, choice.best(count)), _LEVELS[:2]))
        if best := self._best_within_budget():
            whole = choice.applied(best.recipe, list(range(len(choice.names)))).turned({PRIOR: 0.0})
            if bench.fits(whole) and not bench.is_spent:
                self._try_textbook(whole, best)
            else:
                self.found.append(self._swapped(choice, best))

    def _try_textbook(self, whole: Recipe, best: Trial) -> None:
        """A few wild scenarios can lead tuning to so much process noise that nothing is learnt in the calm ones."""
        bench = self.bench
        self.found.append(bench.trimmed(bench.rebalanced(whole)))
        quiet = dict.fromkeys(map(noise_knob, self.survey.states), -2.0)
        starts = [
            replace(whole, knobs=self.first.knobs, jacobian_order=2, scheme=self.first.scheme).turned(quiet | aid)
            for aid in ({}, {RELATIVE: -1.0}, {RELATIVE: -1.0, JUMP: 0.0})
        ]
        trials = [bench.trial(recipe) for recipe in starts if bench.fits(recipe)]
        if promising := [trial for trial in trials if _TIE**5 * trial.losses.typical < best.losses.typical]:
            self._cheapened(bench.tuned(min(promising, key=lambda trial: trial.loss), 1.0))

    def _counts(self, choice: Sensitivities, cheap: Recipe) -> list[int]:
        """The numbers of constants to try: up to all of them, or to what the budget may just allow."""
        counts, most = [len(choice.required)], len(choice.names)
        while counts[-1] < most:
            count = min(most, counts[-1] + 1 + counts[-1] // 4)
            if effort_of(self.survey, choice.applied(cheap, choice.best(count))) > 1.2 * self.spec.design.budget:
                break
            counts.append(count)
        return counts

    def _swapped(self, choice: Sensitivities, best: Trial) -> Trial:
        """The predicted best set of constants, put to the test against its neighbours."""
        names = best.recipe.constants
        for name in names:
            for recipe in () if self.bench.is_spent else choice.swaps(best.recipe, name, max(_SWAPS // len(names), 2)):
                trial = self.bench.trial(recipe)
                best = trial if _TIE * trial.loss < best.loss and self.bench.fits(recipe) else best
        return best

    def _cheapened(self, best: Trial) -> Trial:
        """The filter with its best model of each delay, and without whatever costs operations and brings nothing."""
        bench = self.bench
        best = self._varied(best, delay_variants)
        enough = _TIE * best.loss
        for call in self.survey.freezable():
            trial = bench.trial(restructured(best.recipe, frozen=(*best.recipe.structure.frozen, call)))
            best = trial if trial.loss < enough else best
        enough = _TIE * best.loss
        options = [replace(best.recipe, scheme=s, jacobian_order=order) for s in self.schemes for order in _ORDERS]
        for recipe in sorted(options, key=lambda recipe: effort_of(self.survey, recipe)):
            trial = bench.trial(recipe)
            trial = bench.rebalanced(recipe) if enough <= trial.loss < 3 * enough else trial
            self.found.append(trial)
            if trial.loss < enough:
                best = trial
                break
        self.found.append(bench.trimmed(best))
        return self.found[-1]

    def _challenged(self, best: Trial) -> Trial:
        """A simplification that did no harm to an early filter may hold back the best one."""
        finer = self.schemes[self.schemes.index(best.recipe.scheme) :]
        for scheme in dict.fromkeys((finer[0], *finer[1:2], finer[-1])):
            recipe = restructured(replace(best.recipe, scheme=scheme, jacobian_order=2), frozen=())
            if not self.bench.is_spent and self.bench.fits(recipe):
                trial = self.bench.rebalanced(recipe)
                best = trial if _TIE**2 * trial.loss < best.loss else best
        return best

    def _varied(self, best: Trial, variants: Callable[[Survey, Recipe, str], Iterator[Variant]]) -> Trial:
        bench = self.bench
        for name in dict.fromkeys((*self.spec.inputs, *self.spec.sensors)):
            for variant in variants(self.survey, best.recipe, name):
                is_cheaper = effort_of(self.survey, variant.recipe) < best.effort
                if not bench.is_spent and (is_cheaper or bench.fits(variant.recipe)):
                    trial = bench.along(bench.trial(variant.recipe), variant.knobs, 1.0)
                    best = trial if trial.loss < (_TIE if is_cheaper else _TIE**-2) * best.loss else best
        return best

    def _best_within_budget(self) -> Trial | None:
        return next((trial for trial in self._front() if self.bench.fits(trial.recipe)), None)

    def _front(self) -> list[Trial]:
        """The filters that no cheaper one matches, the best first."""
        front: list[Trial] = []
        worst = max(self.worst, _USELESS * min(trial.loss for trial in self.found))
        for trial in sorted(self.found, key=lambda trial: (trial.effort, trial.loss)):
            if trial.loss * _TIE**0.5 < (front[-1].loss if front else worst):
                front.append(trial)
        return front[::-1]

    def _frontier(self) -> list[KalmanCore]:
        """The best filter within the budget, and cheaper ones that save a fair share each."""
        front, chosen = self._front(), list[Trial]()
        for trial in front:
            if trial.effort < _SAVING * chosen[-1].effort if chosen else self.bench.fits(trial.recipe):
                chosen.append(self.bench.wary(trial))
        if not chosen and front[-1].effort < _HOPELESS:
            chosen = front[-1:]
        return [calibrated(self.bench.scenarios, settings_of(self.survey, trial.recipe)) for trial in chosen[::-1]]

    def _observers(self, plain: Trial) -> list[KalmanCore]:
        """None where a parameter must be learnt and kept, or where no one gain serves, as on a turning rotor."""
        if self.must_learn:
            return []
        recipe = restructured(plain.recipe, frozen=self._front()[-1].recipe.structure.frozen)
        found = fixed_gain.observers(self.bench, recipe, self.schemes, self.worst)
        return [calibrated(self.bench.scenarios, settings) for settings in found]
