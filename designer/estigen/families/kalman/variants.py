"""The alternatives that the search tries: step schemes, and models of delays and of inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from estigen.families.kalman.augmented import delay_samples, direct_sensors, relevant
from estigen.families.kalman.recipe import Recipe, noise_knob, settings_of
from estigen.families.kalman.reference import Reference
from estigen.families.kalman.settings import Structure
from estigen.families.kalman.survey import Survey
from estigen.model.model import model_of
from estigen.model.schemes import Scheme
from estigen.spec.schema import Spec

_SMOOTH = 0.8
_FINE = 0.2


@dataclass(frozen=True)
class Variant:
    """A recipe, and the knobs that have to be set anew for it."""

    recipe: Recipe
    knobs: tuple[str, ...] = ()


def effort_of(survey: Survey, recipe: Recipe) -> int:
    return Reference(survey.spec, settings_of(survey, recipe)).effort


def first_structure(survey: Survey) -> Structure:
    spec, direct = survey.spec, direct_sensors(survey.spec)
    hidden = sorted(u.name for u in model_of(spec).inputs if u in relevant(spec) and u not in direct)
    delayed = [name for name in spec.sensors if delay_samples(spec, name) and name not in direct.values()]
    return Structure(
        tracked=tuple(survey.wander(name, smooth=False) for name in hidden),
        memories=tuple((name, _memory_sizes(spec, name)[0]) for name in delayed),
    )


def coarseness(survey: Survey, scheme: Scheme) -> float:
    """Below one, the scheme's error is lost in that of nominal parameters."""
    spreads = [survey.signals[state.name] for state in survey.states]
    enough = 1e-3 * survey.mismatch + [1e-8 * spread.step**2 + 1e-16 * spread.variance for spread in spreads]
    return float(np.sqrt(np.max(survey.scheme_error(scheme) / enough)))


def scheme_ladder(survey: Survey, structure: Structure) -> list[Scheme]:
    """From the cheapest on, each at least twice as accurate as the last, up to one that is fine beyond doubt."""
    if not survey.states:
        return [Scheme("euler")]
    errors: dict[Scheme, float] = {}
    for substeps in (1, 2, 4, 8) if len(survey.states) <= 10 else (1, 2):
        others = (Scheme(name, substeps) for name in ("euler", "midpoint", "trapezoid", "backward", "rk4"))
        errors |= {scheme: coarseness(survey, scheme) for scheme in (survey.exponential(substeps), *others)}
        if min(errors.values()) < _FINE:
            break
    cheapest, *dearer = sorted(errors, key=lambda scheme: _stepping_effort(survey, Recipe(structure, scheme)))
    ladder = [cheapest]
    for scheme in dearer:
        if errors[ladder[-1]] >= max(_FINE, 2 * errors[scheme]):
            ladder.append(scheme)
    return ladder


def delay_variants(survey: Survey, recipe: Recipe, name: str) -> Iterator[Variant]:
    memories = dict(recipe.structure.memories)
    for size in _memory_sizes(survey.spec, name) if name in memories else ():
        yield Variant(restructured(recipe, memories=tuple((memories | {name: size}).items())))


def input_variants(survey: Survey, recipe: Recipe, name: str) -> Iterator[Variant]:
    """A smooth input may be tracked with its slope, and a noisy reading of one may be filtered before it is used."""
    others = tuple(wander for wander in recipe.structure.tracked if wander.name != name)
    if others != recipe.structure.tracked or _is_worth_filtering(survey, name):
        for smooth in (False, True) if survey.smoothness(name) > _SMOOTH else (False,):
            tracked = tuple(sorted((*others, survey.wander(name, smooth)), key=lambda wander: wander.name))
            yield Variant(restructured(recipe, tracked=tracked), (noise_knob(name),))


def restructured(recipe: Recipe, **changes: object) -> Recipe:
    return replace(recipe, structure=recipe.structure.model_copy(update=changes))


def _stepping_effort(survey: Survey, recipe: Recipe) -> int:
    """Of the scheme alone, which is quick to find however large the covariance."""
    settings = settings_of(survey, recipe)
    gains = np.zeros((len(settings.variables), len(settings.measurements)))
    return Reference(survey.spec, settings.model_copy(update={"gains": gains})).effort


def _is_worth_filtering(survey: Survey, name: str) -> bool:
    """Whether the input's sensor has more noise than the input has change from sample to sample."""
    spec = survey.spec
    sensors = [
        sensor for symbol, sensor in direct_sensors(spec).items() if symbol.name == name and symbol in relevant(spec)
    ]
    return any(
        not spec.sensors[sensor].wrap
        and not spec.sensors[sensor].previous
        and survey.noise(sensor) > survey.sensors[sensor].step ** 2
        for sensor in sensors
    )


def _memory_sizes(spec: Spec, sensor: str) -> list[int]:
    """The ways to model a sensor's delay, the first guess first."""
    # An angle cannot be averaged across its wrap.
    sizes = [0] if spec.sensors[sensor].wrap else [2, 0, 1, 3, 4, 6]
    return list(dict.fromkeys(min(size, delay_samples(spec, sensor)) for size in sizes))
