"""The search for filters. Knobs are tuned together, and every other choice is tried in turn, all by one objective."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from estigen.families.kalman import fixed_gain, variants
from estigen.families.kalman.calibration import calibrated
from estigen.families.kalman.core import KalmanCore
from estigen.families.kalman.discretisation import Discretisation
from estigen.families.kalman.recipe import LEVEL, Knob, Recipe, process_knob
from estigen.families.kalman.roles import Roles, unknowns
from estigen.families.kalman.selection import Sensitivities
from estigen.families.kalman.settings import FilterSettings
from estigen.families.kalman.survey import Survey
from estigen.families.kalman.trials import Trial, Trials
from estigen.families.kalman.tuning import best_of, levelled, tuned, widened
from estigen.families.kalman.two_rates import serves_two_rates
from estigen.families.kalman.variants import Variant
from estigen.model.model import Model
from estigen.search.frontier import frontier
from estigen.search.problem import Problem, Proposal, Unsuitable
from estigen.search.ties import beats

Choice = Callable[[Recipe], Iterable[Variant]]

MOST_MOVING, MOST_PARAMETERS = 40, 60
_MOST_STATES_TUNED_SINGLY = 10
_PROMISING = 0.25
"""A variant has its knobs set anew if its objective is within this of the best."""
_ENOUGH_PARAMETERS = 1.03
"""The search starts with the fewest parameters whose predicted error is within this factor of that with all."""
_SWAPS = 12
_MOST_SPREAD = 8_000
"""Operations at one rate. The C of a block is written out, and takes three times as many."""
_FEWEST_BLOCKS = 12
"""In one scenario, for a filter at two rates to be tuned on it."""
_USELESS = 2.5
"""A design with this many times the loss of the filter without parameters is not worth proposing."""
_SMALL, _HOPELESS = 2_000, 20_000
"""Operations. Below the first, a filter is tuned whatever the budget. Above the second, none over the budget is."""

_log = logging.getLogger(__name__)


def propose(problem: Problem, aids: Sequence[Knob] = variants.AIDS) -> list[Proposal]:
    assert problem.model is not None
    _check_suitable(problem.model)
    with np.errstate(all="ignore"):
        return _Designer(problem, problem.model, aids).proposals()


def _check_suitable(model: Model) -> None:
    moving, count = unknowns(model)
    if not 0 < moving <= MOST_MOVING:
        raise Unsuitable(f"it serves 1 to {MOST_MOVING} states and unmeasured inputs, and the model has {moving}")
    if count > MOST_PARAMETERS:
        raise Unsuitable(f"it serves up to {MOST_PARAMETERS} uncertain parameters, and the model has {count}")


class _Designer:
    def __init__(self, problem: Problem, model: Model, aids: Sequence[Knob]) -> None:
        self.problem, self.model, self.aids = problem, model, aids
        self.survey = Survey(model, problem.data, problem.spec.seed)
        self.steps = Discretisation(self.survey)
        self.ladder = variants.scheme_ladder(self.steps)
        self.first = variants.first_recipe(self.survey, variants.sufficient(self.steps, self.ladder))
        self.trials = Trials(problem, self.steps)
        self.trials.prepare(self.first)
        self.uncertain = Roles.of(model, self.first.structure).parameters
        self.required = model.persisting.intersection(self.uncertain)
        self._sensitivities: Sensitivities | None = None
        self.textbook = self.first.turned({LEVEL: -2.0})
        if self.survey.rotations:
            self._make_room()

    def _make_room(self) -> None:
        """No fixed gain serves a rotation, so its covariance must fit. What only disturbs a sensor goes first."""
        whole = self.first.estimating(self.uncertain, np.eye(len(self.uncertain)))
        if self.trials.operations(whole) > self.trials.budget:
            self.first = variants.neglecting(self.survey, self.first)

    def proposals(self) -> list[Proposal]:
        _log.info("Tuning a Kalman filter")
        trials, inputs = self.trials, [process_knob(each.name) for each in self.first.structure.tracked]
        plain = levelled(trials, self.first)
        for knob in inputs:
            plain = levelled(trials, plain.recipe, knob)
        plain = tuned(trials, plain, [LEVEL, *inputs], 1.0, 0)
        out_of_reach = self._is_out_of_reach(plain.recipe)
        best = plain if out_of_reach else self._best_filter(plain)
        if (out_of_reach or self._is_held_back(best)) and serves_two_rates(self.model, self.first.structure):
            self._two_rate_filter(plain)
        filters = [widened(trials, each) for each in self._filters(plain)]
        settings = [*self._observers(plain, best), *(trials.settings(each.recipe) for each in filters)]
        if not settings:
            raise Unsuitable("no fixed gain serves this plant, and its covariance takes far more than the budget")
        return [*(Proposal(calibrated(trials, each)) for each in settings), *self._baselines()]

    def _leanest(self, recipe: Recipe) -> Recipe:
        order: Literal[1, 2] = 1 if self.steps.is_stable(self.ladder[0], 1) else 2
        return replace(recipe, scheme=self.ladder[0], jacobian_order=order).without(
            *map(process_knob, self.survey.states)
        )

    def _is_out_of_reach(self, plain: Recipe) -> bool:
        """Whether even the leanest covariance is far over the budget, so that only its gain is of use."""
        budget = self.trials.budget
        if self.trials.operations(plain) <= max(2 * budget, _SMALL):
            return False
        operations = self.trials.operations(self._leanest(plain))
        if self.required and operations > max(_HOPELESS, 2 * budget):
            raise Unsuitable(
                f"a parameter that persists needs a covariance, which takes about {operations:,} operations"
            )
        return not self.required and operations > max(2 * budget, _SMALL)

    def _is_held_back(self, best: Trial) -> bool:
        """Whether the budget has kept the filter from something that would be better."""
        dearer = (trial for trial in self.trials.done.values() if trial.operations > self.trials.budget)
        return best.operations > self.trials.budget or any(beats(trial.score, best.score) for trial in dearer)

    def _two_rate_filter(self, plain: Trial) -> None:
        """From the shortest block at which a filter with enough parameters fits the budget."""
        if (trials := self.trials).operations(plain.recipe) > _MOST_SPREAD:
            return
        _log.info("Tuning a Kalman filter at two rates")
        ranking = self._ranking(plain.recipe) if self.uncertain else None
        order: Literal[1, 2] = 1 if self.steps.is_stable(self.first.scheme, 1) else 2
        lean = replace(plain.recipe, jacobian_order=order).restructured(frozen=tuple(self.survey.freezable()))
        blocks = [block for block in variants.BLOCKS if _FEWEST_BLOCKS * block <= self.survey.samples]
        enough = self._enough_parameters(ranking) if ranking else 0
        for count in dict.fromkeys((enough, enough // 2, 0)):
            recipe = ranking.applied(lean, ranking.best(count)) if ranking else lean
            whole = trials.operations(recipe)
            # The work of a block is at least that of a step at one rate.
            for block in (block for block in blocks if whole / (block - 1) < trials.budget and whole < _MOST_SPREAD):
                if trials.operations(start := replace(recipe, block=block)) <= trials.budget:
                    best = levelled(trials, start)
                    # Each further shape of a large filter takes seconds to trace.
                    if whole < _SMALL:
                        self._improved(best, ranking)
                    else:
                        self._tuned(best, 1.0)
                    return

    def _ranking(self, plain: Recipe) -> Sensitivities:
        self._sensitivities = self._sensitivities or Sensitivities(self.trials, plain)
        return self._sensitivities

    def _best_filter(self, plain: Trial) -> Trial:
        if not self.uncertain:
            return self._improved(plain, None)
        _log.info("Choosing the parameters that the Kalman filter estimates")
        ranking = self._ranking(plain.recipe)
        return self._improved(levelled(self.trials, self._first_parameters(ranking, plain.recipe)), ranking)

    def _improved(self, best: Trial, ranking: Sensitivities | None) -> Trial:
        survey, model, trials = self.survey, self.model, self.trials
        parameters: list[Choice] = []
        if ranking:
            parameters = [partial(self._more_parameters, ranking), partial(self._fewer_parameters, ranking)]
        best = self._tuned(best, 1.0)
        delays = [partial(variants.delay_variants, model, name) for name, _ in self.first.structure.memories]
        inputs = [partial(variants.input_variants, survey, symbol.name) for symbol in model.inputs]
        frozen = [partial(variants.frozen_variants, call) for call in survey.freezable()]
        aids = [partial(variants.aid_variants, survey, aid) for aid in self.aids]
        schemes = partial(variants.scheme_variants, self.steps, self.ladder)
        singly = map(process_knob, survey.states[:_MOST_STATES_TUNED_SINGLY])
        leaner = [partial(variants.leaner_variants, knob) for knob in (*singly, *self.aids)]
        best = self._chosen(best, [*delays, *frozen, schemes, *aids, *inputs])
        for choice in parameters:
            while (rival := self._chosen(best, [choice])) is not best:
                best = rival
        if ranking:
            best = self._chosen(best, [partial(self._other_parameters, ranking)])
        # A simplification that did no harm to an early filter may hold back the best one.
        best = self._chosen(self._tuned(best, 0.5), [*frozen, schemes, *leaner, variants.block_variants])
        if ranking:
            count, least = len(best.recipe.parameters), len(ranking.required)
            counts = sorted({fewer for fewer in (least, count // 2, count - 2, count - 1) if least <= fewer < count})
            for trial in trials.all(ranking.applied(best.recipe, ranking.best(fewer)) for fewer in counts)[:2]:
                tuned(trials, trial, [LEVEL], 2.0, 0)
        if best.operations > trials.budget:
            trials(self._leanest(best.recipe))
        return best

    def _tuned(self, best: Trial, step: float) -> Trial:
        together = set(map(process_knob, self.survey.states[_MOST_STATES_TUNED_SINGLY:]))
        knobs = [knob for knob in best.recipe.knobs if knob not in together]
        return tuned(self.trials, best, knobs, step, 2)

    def _chosen(self, best: Trial, choices: Iterable[Choice]) -> Trial:
        """The best variant of each choice in turn."""
        for choice in choices:
            offered = [] if self.trials.is_spent else list(choice(best.recipe))
            tried = zip(self.trials.all(each.recipe for each in offered), (each.knobs for each in offered), strict=True)
            if rivals := [pair for pair in tried if pair[0] is not best]:
                rival, knobs = min(rivals, key=lambda pair: pair[0].value)
                if rival.value < best.value + _PROMISING:
                    best = best_of([best, tuned(self.trials, rival, knobs, 1.0, 1)])
        return best

    def _enough_parameters(self, ranking: Sensitivities) -> int:
        counts = range(len(ranking.required), len(ranking.names) + 1)
        return next(count for count in counts if ranking.shortfall(count) < _ENOUGH_PARAMETERS)

    def _first_parameters(self, ranking: Sensitivities, plain: Recipe) -> Recipe:
        count, least = self._enough_parameters(ranking), len(ranking.required)
        while count > least:
            lean = self.trials.operations(self._leanest(ranking.applied(plain, ranking.best(count))))
            if lean <= self.trials.budget:
                break
            count = max(least, min(count - 1, int(count * (self.trials.budget / lean) ** 0.5)))
        return ranking.applied(plain, ranking.best(count))

    def _more_parameters(self, ranking: Sensitivities, recipe: Recipe) -> Iterator[Variant]:
        count = len(recipe.parameters)
        for more in dict.fromkeys(min(count + step * (1 + count // 6), len(ranking.names)) for step in (1, 2)):
            yield Variant(ranking.applied(recipe, ranking.best(more)), (LEVEL,))

    def _fewer_parameters(self, ranking: Sensitivities, recipe: Recipe) -> Iterator[Variant]:
        fewer = max(len(recipe.parameters) - 1 - len(recipe.parameters) // 8, len(ranking.required))
        yield Variant(ranking.applied(recipe, ranking.best(fewer)), (LEVEL,))

    def _other_parameters(self, ranking: Sensitivities, recipe: Recipe) -> Iterator[Variant]:
        """The predicted best set of parameters, put to the test against its neighbours."""
        for name in recipe.parameters:
            yield from map(Variant, ranking.swaps(recipe, name, _SWAPS // len(recipe.parameters)))

    def _filters(self, plain: Trial) -> list[Trial]:
        """The frontier within the budget, and the best filter over it if that is better."""
        budget, done = self.trials.budget, self.trials.done.values()
        shapes = {t.recipe.shape: t for t in sorted(done, key=lambda trial: -trial.value)}.values()
        found = [
            t
            for t in shapes
            if self.required.issubset(t.recipe.parameters) and t.operations < max(budget + 1, _HOPELESS)
        ]
        if not found:
            return []
        worst = max(_USELESS * plain.score.loss, min(trial.score.loss for trial in found))
        useful = [trial for trial in found if trial.score.loss <= worst]
        chosen = frontier(useful, lambda trial: trial.operations <= budget, spacing=0.8)
        unlimited = min(found, key=lambda trial: trial.score.loss)
        return chosen + [unlimited] * (unlimited.operations > budget and unlimited is not chosen[0])

    def _observers(self, plain: Trial, best: Trial) -> list[FilterSettings]:
        """None where a parameter must be learnt and kept, or where no one gain serves, as on a turning rotor."""
        if self.required:
            return []
        recipe = plain.recipe.restructured(frozen=best.recipe.structure.frozen)
        worst = _USELESS * plain.score.loss if best.operations <= self.trials.budget else np.inf
        return fixed_gain.observers(self.trials, recipe, self.ladder, worst)

    def _baselines(self) -> Iterator[Proposal]:
        survey, trials = self.survey, self.trials
        # The covariance of the parameters alone takes about twice their square for each moving variable and sensor.
        size = len(self.uncertain) + trials.settings(self.first).moving
        affordable = self.uncertain if trials.operations(self.first) + size**3 < 10 * _HOPELESS else ()
        prior = np.diag([survey.parameters[name].variance for name in affordable])
        textbook = trials.settings(self.textbook.estimating(affordable, prior))
        baselines = {"the open-loop model": fixed_gain.open_loop(trials.settings(self.first))}
        if trials.operations(self.first) < _HOPELESS:
            baselines["a textbook extended Kalman filter"] = textbook
        for name, settings in baselines.items():
            core = KalmanCore(spec=self.problem.spec, model=self.model, warm_up=2, setback=1, settings=settings)
            yield Proposal(core, baseline=name)
