"""The choices that no knob reaches: step schemes, models of delays and of inputs, aids, and terms to leave out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import sympy

from estigen.families.kalman.discretisation import Discretisation
from estigen.families.kalman.recipe import (
    JUMP,
    JUMP_MEMORY,
    JUMP_THRESHOLD,
    LEVEL,
    START,
    UNDERWEIGHTING,
    Knob,
    Recipe,
    jumping,
    process_knob,
    sensor_knob,
)
from estigen.families.kalman.roles import Roles
from estigen.families.kalman.settings import Block, Structure
from estigen.families.kalman.survey import Survey
from estigen.model.model import Model
from estigen.model.schemes import Scheme, SchemeName

AIDS = (UNDERWEIGHTING, JUMP)
"""Those that an ablation defends: `benchmarks/ablation.py`."""
BLOCKS: tuple[Block, ...] = (4, 8, 16, 32, 64)
_SMOOTH = 0.8
_FINE = 0.2
_ORDERS: tuple[Literal[1, 2], ...] = (1, 2)
_EVALUATIONS: dict[SchemeName, float] = {
    "euler": 1,
    "exponential": 1.2,
    "midpoint": 2,
    "backward": 2.5,
    "trapezoid": 2.6,
    "rk4": 4,
}
"""About what a substep costs, in evaluations of the rates. It only orders the schemes that are tried."""


@dataclass(frozen=True)
class Variant:
    """A recipe, and the knobs that have to be set anew for it."""

    recipe: Recipe
    knobs: tuple[Knob, ...] = ()


def scheme_ladder(steps: Discretisation) -> list[Scheme]:
    """The stable schemes from the cheapest on, each twice as accurate as the last, up to one that is fine."""
    if not steps.survey.states:
        return [Scheme("euler")]
    errors: dict[Scheme, float] = {}
    for substeps in (1, 2, 4, 8) if len(steps.survey.states) <= 10 else (1, 2):
        schemes = [
            steps.exponential(substeps) if name == "exponential" else Scheme(name, substeps) for name in _EVALUATIONS
        ]
        errors |= {scheme: steps.coarseness(scheme) for scheme in schemes if steps.is_stable(scheme, 2)}
        if min(errors.values(), default=_FINE) < _FINE:
            break
    ladder: list[Scheme] = []
    for scheme in sorted(errors, key=lambda scheme: _EVALUATIONS[scheme.name] * scheme.substeps):
        if not ladder or errors[ladder[-1]] >= max(_FINE, 2 * errors[scheme]):
            ladder.append(scheme)
    return ladder or [Scheme("backward", 8)]


def sufficient(steps: Discretisation, ladder: Sequence[Scheme]) -> Scheme:
    return next((scheme for scheme in ladder if steps.coarseness(scheme) < 1), ladder[-1])


def first_recipe(survey: Survey, scheme: Scheme) -> Recipe:
    model, direct = survey.model, survey.model.direct_sensors
    hidden = sorted(u.name for u in model.inputs if u in model.relevant and u not in direct)
    delayed = [name for name in model.sensors if model.delay_samples(name) and name not in direct.values()]
    structure = Structure(
        tracked=tuple(survey.tracked(name, smooth=False) for name in hidden),
        memories=tuple((name, _memory_sizes(model, name)[0]) for name in delayed),
    )
    roles = Roles.of(model, structure)
    noisy = [
        name
        for name in (*model.sensors, *model.pseudo_sensors)
        if name in roles.measurements or (name in roles.measured_inputs and survey.noise(name))
    ]
    knobs = [LEVEL, START, *map(process_knob, (*survey.states, *hidden)), *map(sensor_knob, noisy)]
    return Recipe(structure, scheme, knobs=dict.fromkeys(knobs, 0.0))


def tracking_inputs(survey: Survey, recipe: Recipe) -> Recipe:
    """With the fullest model of each input that `input_variants` offers, at the levels that the scenarios show."""
    for symbol in survey.model.inputs:
        for variant in list(input_variants(survey, symbol.name, recipe))[-1:]:
            recipe = variant.recipe.turned(dict.fromkeys(variant.knobs, 0.0))
    return recipe


def neglecting(survey: Survey, recipe: Recipe) -> Recipe:
    """With the inputs that only disturb sensors taken as their noise."""
    neglected = dict(survey.negligible())
    tracked = tuple(each for each in recipe.structure.tracked if each.name not in neglected)
    return recipe.restructured(tracked=tracked, neglected=tuple(neglected.items())).without(
        *map(process_knob, neglected)
    )


def scheme_variants(steps: Discretisation, ladder: Sequence[Scheme], recipe: Recipe) -> Iterator[Variant]:
    """The schemes next to the recipe's own, and the cheapest."""
    place = ladder.index(recipe.scheme)
    for scheme in dict.fromkeys([ladder[0], *ladder[max(place - 1, 0) : place + 2]]):
        for order in _ORDERS if steps.survey.states else ():
            if steps.is_stable(scheme, order):
                yield Variant(
                    replace(recipe, scheme=scheme, jacobian_order=order), (LEVEL,) * (scheme != recipe.scheme)
                )


def delay_variants(model: Model, name: str, recipe: Recipe) -> Iterator[Variant]:
    memories = dict(recipe.structure.memories)
    for size in _memory_sizes(model, name):
        yield Variant(recipe.restructured(memories=tuple((memories | {name: size}).items())))


def input_variants(survey: Survey, name: str, recipe: Recipe) -> Iterator[Variant]:
    """A smooth input may be tracked with its slope, and a noisy reading of one may be filtered before it is used."""
    if name in recipe.structure.switches:
        return
    others, knob = tuple(each for each in recipe.structure.tracked if each.name != name), process_knob(name)
    if others != recipe.structure.tracked or _is_worth_filtering(survey, name):
        for smooth in (False, True) if survey.smoothness(name) > _SMOOTH else (False,):
            tracked = tuple(sorted((*others, survey.tracked(name, smooth)), key=lambda each: each.name))
            changed = recipe.restructured(tracked=tracked)
            if knob in recipe.knobs:
                yield Variant(changed, (knob,))
            else:
                # The sensor's noise was tuned as that of a measured input.
                sensor = {sensor_knob(survey.model.direct_sensors[sympy.Symbol(name)]): 0.0}
                yield from (Variant(changed.turned({knob: level, **sensor}), (knob,)) for level in (0.0, 1.5))


def frozen_variants(call: tuple[str, float], recipe: Recipe) -> Iterator[Variant]:
    """With a number in place of the call, or with the call again."""
    frozen = set(recipe.structure.frozen) ^ {call}
    yield Variant(recipe.restructured(frozen=tuple(sorted(frozen))))


def aid_variants(survey: Survey, aid: Knob, recipe: Recipe) -> Iterator[Variant]:
    """With the aid. A filter that notices a jump can be calmer between jumps."""
    if aid == JUMP and recipe.block == 1:
        noises = [knob for knob in map(process_knob, jumping(survey, recipe.structure)) if knob in recipe.knobs]
        # The detector needs the sensors' true noise.
        sensors = {knob: 0.0 for knob in map(sensor_knob, survey.model.sensors) if knob in recipe.knobs}
        detector = {JUMP: -0.5, JUMP_MEMORY: 0.0, JUMP_THRESHOLD: 0.0}
        for calm in (-2.0, -4.0):
            yield Variant(recipe.turned(detector | sensors | dict.fromkeys(noises, calm)), tuple(detector))
    elif aid == UNDERWEIGHTING:
        yield from (Variant(recipe.turned({aid: level})) for level in (-0.5, 0.25))


def block_variants(recipe: Recipe) -> Iterator[Variant]:
    """Of a filter at two rates, with the next shorter block and the next longer one."""
    for block in BLOCKS if recipe.block > 1 else ():
        if block in (recipe.block // 2, 2 * recipe.block):
            yield Variant(replace(recipe, block=block), (LEVEL,))


def leaner_variants(knob: Knob, recipe: Recipe) -> Iterator[Variant]:
    """Without a term that costs operations."""
    if knob in recipe.knobs:
        yield Variant(recipe.without(knob, *[JUMP_MEMORY, JUMP_THRESHOLD] * (knob == JUMP)))


def _is_worth_filtering(survey: Survey, name: str) -> bool:
    """Whether the input's sensor has more noise than the input has change from sample to sample."""
    model = survey.model
    return any(
        not (model.instruments[sensor].wrap or model.instruments[sensor].previous)
        and survey.noise(sensor) > survey.sensors[sensor].step ** 2
        for symbol, sensor in model.direct_sensors.items()
        if symbol.name == name and symbol in model.relevant
    )


def _memory_sizes(model: Model, sensor: str) -> list[int]:
    """The ways to model a sensor's delay, the first guess first."""
    # An angle cannot be averaged across its wrap.
    sizes = [0] if model.instruments[sensor].wrap else [2, 0, 1, 3, 4, 6]
    return list(dict.fromkeys(min(size, model.delay_samples(sensor)) for size in sizes))
