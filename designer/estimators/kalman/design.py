"""The search for filters: one good filter first, then every way to make it cheaper or better."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from estigen.estimators.kalman import fixed_gain
from estigen.estimators.kalman.augmented import augment, delay_samples, direct_sensors, relevant
from estigen.estimators.kalman.bench import Bench, Scenarios, Trial
from estigen.estimators.kalman.calibration import calibrated
from estigen.estimators.kalman.core import KalmanCore
from estigen.estimators.kalman.recipe import Recipe, noise_knob, settings_of
from estigen.estimators.kalman.reference import Reference
from estigen.estimators.kalman.restoring import persisting
from estigen.estimators.kalman.selection import Sensitivities
from estigen.estimators.kalman.settings import Structure
from estigen.estimators.kalman.survey import Survey
from estigen.estimators.problem import Problem, Proposal, Unsuitable
from estigen.plant.model import model_of
from estigen.plant.schemes import Scheme
from estigen.spec.schema import Spec

MOST_MOVING, MOST_CONSTANTS = 40, 60
_TRIAL_WORK = 8e7
"""Operations in one trial of a typical filter, which sets how many scenarios it is tried on."""
_TIE = 1.01
_PROPOSALS = 5

_Variants = Callable[[Structure, str], Iterator[tuple[Structure, Sequence[str]]]]

_log = logging.getLogger(__name__)


def propose(problem: Problem) -> list[Proposal]:
    _check_suitable(problem)
    with np.errstate(all="ignore"):
        return [Proposal(core) for core in _Designer(problem).cores()]


def _check_suitable(problem: Problem) -> None:
    spec = problem.spec
    if problem.simulation is None:
        raise Unsuitable("it needs a model, and this spec has only logs")
    if spec.design.arithmetic == "fixed":
        raise Unsuitable("a covariance spans more orders of magnitude than fixed point holds")
    model, needed = model_of(spec), relevant(spec)
    moving = len(needed & {*model.states, *model.inputs} - set(direct_sensors(spec)))
    if not 0 < moving <= MOST_MOVING:
        raise Unsuitable(f"it serves 1 to {MOST_MOVING} states and unmeasured inputs, and the model has {moving}")
    if (count := len(needed & set(model.parameters))) > MOST_CONSTANTS:
        raise Unsuitable(f"it serves up to {MOST_CONSTANTS} uncertain parameters, and the model has {count}")


def _memory_sizes(spec: Spec, sensor: str) -> list[int]:
    """The ways to model a sensor's delay, the first guess first."""
    span = delay_samples(spec, sensor)
    # An angle cannot be averaged across its wrap.
    sizes = [0] if spec.sensors[sensor].wrap else [2, 0, 1, 3, 4, 6]
    return list(dict.fromkeys(min(size, span) for size in sizes))


class _Designer:
    def __init__(self, problem: Problem) -> None:
        assert problem.simulation
        self.problem, self.spec = problem, problem.spec
        spec, direct = self.spec, direct_sensors(self.spec)
        delayed = [name for name in spec.sensors if delay_samples(spec, name) and name not in direct.values()]
        self.survey = survey = Survey(spec, problem.simulation, augment(spec, Structure()).states)
        hidden = [u.name for u in model_of(spec).inputs if u in relevant(spec) and u not in direct]
        structure = Structure(
            tracked=tuple(survey.wander(name, smooth=False) for name in hidden),
            memories=tuple((name, _memory_sizes(spec, name)[0]) for name in delayed),
        )
        self.schemes = self._schemes(structure)
        self.first = Recipe(structure, self.schemes[-1])
        typical = 2 * self._effort(self.first)
        self.rows = int(np.clip(_TRIAL_WORK / typical, 10_000, 200_000))
        self.bench = Bench(survey, Scenarios(problem, self.rows))

    def cores(self) -> list[KalmanCore]:
        bench = self.bench
        _log.info("Tuning a Kalman filter over the states")
        plain = bench.tuned(self.first, 1.0)
        plain = bench.trial(self._restructured(plain, self._delays).recipe)
        if augment(self.spec, plain.recipe.structure).constants:
            _log.info("Choosing the parameters that the Kalman filter estimates")
            finished = self._with_constants(plain)
        else:
            finished = self._refined(plain)
        cores = self._frontier(finished)
        if not persisting(self.spec) & set(self.spec.parameters):
            cores += self._observers(
                replace(min(finished, key=lambda t: t.effort).recipe, constants=(), prior=(), knobs=plain.recipe.knobs)
            )
        return cores

    def _effort(self, recipe: Recipe) -> int:
        return Reference(self.spec, settings_of(self.survey, recipe)).effort

    def _schemes(self, structure: Structure) -> list[Scheme]:
        """From the cheapest on, each at least twice as accurate as the last, until accuracy no longer matters."""
        survey, states = self.survey, augment(self.spec, structure).states
        if not states:
            return [Scheme("euler")]
        steps = np.array(
            [survey.signals[state.name].step ** 2 + 1e-14 * survey.signals[state.name].variance for state in states]
        )
        enough = 1e-3 * survey.mismatch + 1e-9 * steps
        kept: list[tuple[float, Scheme]] = []
        for substeps in (1, 2, 4, 8) if len(states) <= 10 else (1, 2):
            names = ("euler", "midpoint", "trapezoid", "backward", "rk4")
            for scheme in (survey.exponential(substeps), *(Scheme(name, substeps) for name in names)):
                kept.append((float(np.sqrt(np.max(survey.scheme_error(scheme) / enough))), scheme))
            if min(error for error, _ in kept) < 1:
                break
        ranked = sorted(kept, key=lambda pair: self._effort(Recipe(structure, pair[1], 1)))
        ladder = ranked[:1]
        for error, scheme in ranked[1:]:
            if ladder[-1][0] >= 1 and error < ladder[-1][0] / 2:
                ladder.append((error, scheme))
        return [scheme for _, scheme in ladder]

    def _with_constants(self, plain: Trial) -> list[Trial]:
        bench, budget = self.bench, self.spec.design.budget
        choice = Sensitivities(self.survey, bench.scenarios, plain.recipe)
        fewest, most = len(choice.required), len(choice.names)
        cheap = replace(plain.recipe, scheme=self.schemes[0], jacobian_order=1)
        counts = [fewest]
        while counts[-1] < most and self._effort(choice.applied(cheap, counts[-1])) < budget:
            counts.append(min(most, counts[-1] + 1 + counts[-1] // 4))
        # The last count is past the budget, unless it is all there is.
        central = next(
            (count for count in counts[:-1] if choice.shortfall(count) < 1.05),
            counts[max(len(counts) - 1 - (counts[-1] < most), 0)],
        )
        finished = self._refined(bench.tuned(choice.applied(plain.recipe, central), 1.0))
        centre, place = finished[0], counts.index(central)
        for onward in (counts[place + 1 :], counts[:place][::-1]):
            last = centre
            for count in onward:
                start = (
                    last.recipe if count > central else last.recipe.turned(self._reopened(last.recipe, plain.recipe))
                )
                trial = bench.rebalanced(choice.applied(start, count))
                if count > central and trial.loss * _TIE > last.loss and choice.shortfall(count) < 1.01:
                    break
                last = bench.trimmed(bench.tuned(trial.recipe, 0.5)) if self._deserves_tuning(trial, centre) else trial
                finished.append(last)
        return finished

    def _deserves_tuning(self, trial: Trial, centre: Trial) -> bool:
        return trial.loss < 1.3 * centre.loss and trial.effort < 1.1 * self.spec.design.budget

    def _reopened(self, recipe: Recipe, plain: Recipe) -> dict[str, float]:
        """A filter with fewer constants needs the process noise again that a larger one could do without."""
        knobs = map(noise_knob, augment(self.spec, recipe.structure).states)
        return {knob: plain.knobs.get(knob, 0.0) - 1 for knob in knobs if not recipe.factor(knob)}

    def _refined(self, best: Trial) -> list[Trial]:
        """The best structure with the cheapest scheme that does as well, and then the filters that it passed over."""
        bench, others = self.bench, []
        best = self._restructured(self._restructured(best, self._inputs), self._delays)
        enough = _TIE * best.loss
        for call in self.survey.freezable():
            structure = best.recipe.structure
            trial = bench.trial(
                replace(best.recipe, structure=structure.model_copy(update={"frozen": (*structure.frozen, call)}))
            )
            best = trial if trial.loss < enough else best
        enough = _TIE * best.loss
        cheaper = [
            replace(best.recipe, scheme=scheme, jacobian_order=order) for scheme in self.schemes for order in (1, 2)
        ]
        for recipe in sorted(cheaper, key=self._effort):
            trial = bench.trial(recipe)
            trial = bench.rebalanced(recipe) if enough <= trial.loss < 3 * enough else trial
            if trial.loss < enough:
                best = trial
                break
            others.append(trial)
        return [bench.trimmed(bench.tuned(best.recipe, 0.5)), *others]

    def _restructured(self, best: Trial, variants: _Variants) -> Trial:
        for name in (*self.spec.inputs, *self.spec.sensors):
            for structure, knobs in variants(best.recipe.structure, name):
                if structure != best.recipe.structure and not self.bench.is_spent:
                    trial = self.bench.along(self.bench.trial(replace(best.recipe, structure=structure)), knobs, 1.0)
                    margin = 1.02 if trial.effort < best.effort else 0.97
                    is_affordable = trial.effort <= max(best.effort, 0.9 * self.spec.design.budget)
                    best = trial if trial.loss < margin * best.loss and is_affordable else best
        return best

    def _delays(self, structure: Structure, name: str) -> Iterator[tuple[Structure, Sequence[str]]]:
        if name in dict(structure.memories):
            for size in _memory_sizes(self.spec, name):
                memories = tuple((dict(structure.memories) | {name: size}).items())
                yield structure.model_copy(update={"memories": memories}), []

    def _inputs(self, structure: Structure, name: str) -> Iterator[tuple[Structure, Sequence[str]]]:
        """A smooth input may be tracked with its slope, and a measured one may be filtered rather than believed."""
        others = tuple(wander for wander in structure.tracked if wander.name != name)
        sensor = {symbol.name: sensor for symbol, sensor in direct_sensors(self.spec).items()}.get(name)
        entry = self.spec.sensors[sensor] if sensor else None
        is_noisy = (
            sensor
            and entry
            and not entry.wrap
            and not entry.previous
            and self.survey.noise(sensor) > self.survey.signals[name].step ** 2
        )
        if is_noisy or others != structure.tracked:
            for smooth in (False, True) if self.survey.smoothness(name) > 0.8 else (False,):
                tracked = tuple(sorted((*others, self.survey.wander(name, smooth)), key=lambda wander: wander.name))
                yield structure.model_copy(update={"tracked": tracked}), [noise_knob(name)]

    def _frontier(self, trials: Sequence[Trial]) -> list[KalmanCore]:
        """The best filter within the budget, and a few cheaper ones."""
        problem, scenarios = self.problem, self.bench.scenarios
        front: list[Trial] = []
        for trial in sorted(trials, key=lambda trial: (trial.effort, trial.loss)):
            if not front or _TIE * trial.loss < front[-1].loss:
                front.append(trial)
        cores: list[KalmanCore] = []
        while front and len(cores) < _PROPOSALS:
            trial = front.pop()
            if trial.effort < 1.3 * self.spec.design.budget:
                core = calibrated(scenarios, settings_of(self.survey, trial.recipe))
                if cores or problem.estimator(core).operations <= self.spec.design.budget:
                    cores.append(core)
        return cores[::-1]

    def _observers(self, recipe: Recipe) -> list[KalmanCore]:
        scenarios = self.bench.scenarios
        plain = fixed_gain.observer(self.bench, recipe)
        return [
            calibrated(scenarios, settings) for settings in (plain, fixed_gain.corrected(scenarios, plain)) if settings
        ]
