"""What the filter makes of a saved record after a key-off.

The plant's model runs on through the time spent off. A variable that persists keeps its estimate, and its variance
returns towards the prior's as far as it has forgotten where it was. Every other variable starts from its prior.
"""

from collections.abc import Sequence

import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.functions import Clamp, Select
from estigen.families.kalman.augmented import Function, guarded
from estigen.families.kalman.layout import Memory, persisting
from estigen.families.kalman.linearised import Linearised
from estigen.families.kalman.settings import Settings
from estigen.families.kalman.symbolic import Symbolic
from estigen.model.model import model_of
from estigen.model.schemes import Dynamics, Matrix, Scalar, Scheme, Vector, advance
from estigen.spec.schema import Spec

_STEPS = 64
_LONGEST = 1e9
"""Seconds. Any longer time off counts as this."""


def lower_restore(b: Builder, algebra: Symbolic, spec: Spec, settings: Settings, saved: Memory) -> None:
    kept = persisting(spec)
    with b.restoring() as seconds_off:
        b.section("Let the plant rest for the time spent off")
        seconds = b.let("seconds", Clamp(seconds_off, 0, _LONGEST))
        rested, memories = _rest(b, algebra, spec, settings, saved, seconds)
        b.section("Keep what persists, and start the rest from the prior")
        for index, variable in enumerate(settings.variables):
            value = rested[index] if index < len(rested) else saved.estimate[index]
            value = Clamp(value, *variable.limits) if variable.limits else value
            b.update(saved.estimate[index], value if variable.name in kept else variable.start)
        for index, variance in enumerate(saved.variances):
            variable = settings.variables[index]
            prior = variable.variance + sum(
                settings.prior_factor(index, later) ** 2 * settings.variables[later].variance
                for later in range(index + 1, len(saved.variances))
            )
            memory = memories[index] ** 2 if index < len(memories) else 1
            state = spec.states.get(variable.name)
            drift = (state.process_noise / variable.scale) ** 2 * seconds if state else 0
            grown = b.let("grown", memory * _marginal(saved, index) + (1 - memory) * prior + drift)
            b.update(variance, Select(grown < prior, grown, prior) if variable.name in kept else prior)
        for value in (*saved.factors.values(), *saved.leanings.values(), *saved.surprises.values()):
            b.update(value, 0)


def _marginal(saved: Memory, index: int) -> Scalar:
    later = range(index + 1, len(saved.variances))
    return saved.variances[index] + sum(saved.factors[index, j] ** 2 * saved.variances[j] for j in later)


def _rest(
    b: Builder, algebra: Symbolic, spec: Spec, settings: Settings, saved: Memory, seconds: sympy.Expr
) -> tuple[Vector, Vector]:
    """The scaled states after the time off, and the share of each one's own past that it still holds."""
    model, linearised = model_of(spec), Linearised(spec, settings, algebra)
    states, point = linearised.plant.states, linearised.point(saved.estimate, list(saved.readings.values()))
    if not states:
        return [], []
    inputs = {u: sympy.S.Zero if u.name in settings.resting else value for u, value in linearised.plant.inputs.items()}
    given = dict(zip(model.states, model.rates, strict=True))
    rates = Function((guarded(given[state]).xreplace(inputs) for state in states), model.tables)
    step = b.let("rest step", seconds / _STEPS)

    def call(function: Function, state: Vector) -> Vector:
        return algebra.call(function, {**point, **dict(zip(states, state, strict=True))})

    def slopes(state: Vector) -> Matrix:
        return list(zip(*(call(rates.along(symbol), state) for symbol in states), strict=True))

    def body(*carried: sympy.Expr) -> Sequence[sympy.Expr]:
        state, memories = carried[: len(states)], carried[len(states) :]
        taken = advance(Scheme("backward"), Dynamics(lambda x: call(rates, x), slopes), state, step, algebra.let, 2)
        moved = [x + change for x, change in zip(state, taken.changes, strict=True)]
        return [*moved, *(Clamp(memory * taken.jacobian[i][i], 0, 1) for i, memory in enumerate(memories))]

    start = {f"{x} resting": point[x] for x in states} | {f"{x} remembered": 1 for x in states}
    finals = b.repeat(_STEPS, start, body)
    scaled = [x / variable.scale for x, variable in zip(finals[: len(states)], settings.variables, strict=False)]
    return scaled, finals[len(states) :]
