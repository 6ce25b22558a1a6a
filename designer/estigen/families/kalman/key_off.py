"""What the filter makes of a saved record after a key-off.

The plant's model runs on through the time spent off. A variable that persists keeps its estimate, and its variance
returns towards the prior's as far as it has forgotten where it was. Every other variable starts from its prior.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy

from estigen.codegen.terms import Scalar, Terms, clamp, least, terms
from estigen.families.kalman.covariance import upper_places
from estigen.families.kalman.memory import elements, update
from estigen.families.kalman.step import FilterStep
from estigen.model.schemes import Scheme

STEPS = 64
LONGEST = 1e9
"""Seconds. Any longer time off counts as this."""


def lower_restore(step: FilterStep) -> None:
    b, state, settings, kept = step.b, step.state, step.settings, step.model.persisting
    with b.restoring() as seconds_off:
        with b.function("rest", f"Run the model through the time spent off, in {STEPS} implicit steps."):
            step.plant.attitudes.resume(state.attitudes)
            seconds = b.let("seconds off", least(seconds_off, LONGEST))
            estimate, memories = _rest(step, seconds)
        with b.function("resume", "Keep what persists, and start the rest from the prior."):
            for index, variable in enumerate(settings.variables):
                held = clamp(estimate[index], *step.limits(index)) if variable.limits else estimate[index]
                estimate[index] = b.let(variable.name, held if variable.name in kept else step.prior_mean(index))
            b.update(state.x, list(estimate))
            if state.d is not None:
                b.update(state.d, _variances(step, memories, seconds))
            for array in (state.u, state.sums, state.means):
                update(b, array, [0.0] * len(elements(b, array)))


def _inputs_off(step: FilterStep) -> dict[str, float]:
    stated = {symbol.name: entry.off for symbol, entry in step.model.inputs.items() if entry.off is not None}
    return dict.fromkeys(step.settings.resting, 0.0) | stated


def _variances(step: FilterStep, memories: Sequence[Scalar], seconds: Scalar) -> list[Scalar]:
    b, variables, size = step.b, step.settings.variables, len(step.names)
    saved, first = np.eye(size, dtype=object), np.eye(size, dtype=object)
    for place, factor in zip(upper_places(size), elements(b, step.state.u), strict=True):
        saved[place], first[place] = factor, step.prior_factor(*place)
    priors = (first * first) @ terms([step.prior_variance(index) for index in range(size)])
    marginals, variances = (saved * saved) @ terms(elements(b, step.state.d)), []
    levels = {name: level for name, level in step.model.written.process_noise.items() if name in step.names}
    estimate, readings = terms(b.elements(step.state.x)), elements(b, step.state.readings)
    squares = step.plant.squares(levels, lambda: step.plant.operating(estimate, readings, _inputs_off(step)))
    for index, variable in enumerate(variables):
        memory = memories[index] * memories[index] if index < len(memories) else 1.0
        state = step.model.states.get(sympy.Symbol(variable.name))
        level = state.process_noise if state and not isinstance(state.process_noise, str) else 0.0
        drift = squares.get(variable.name, level**2) * variable.scale**-2 * seconds if state else 0.0
        grown = b.let(f"grown {variable.name}", memory * marginals[index] + (1 - memory) * priors[index] + drift)
        variance = least(grown, priors[index]) if variable.name in step.model.persisting else priors[index]
        variances.append(b.let(f"variance {variable.name}", variance))
    return variances


def _rest(step: FilterStep, seconds: Scalar) -> tuple[Terms, Sequence[Scalar]]:
    """The scaled estimate after the time off, and the share of its own past that each state still holds."""
    b, plant, states = step.b, step.plant, step.plant.roles.states
    estimate = terms(b.elements(step.state.x))
    if not states:
        return estimate, []
    at = plant.operating(estimate, elements(b, step.state.readings), _inputs_off(step))
    h = b.let("rest step", seconds * (1 / STEPS))

    def body(*carried: Scalar) -> Sequence[Scalar]:
        state, memories = terms(carried[: len(states)]), carried[len(states) :]
        now = replace(at, variables=np.append(state, at.variables[len(states) :]))
        taken = plant.stepped(now, Scheme("backward"), h, 2, resting=True)
        return [*(state + taken.changes), *(clamp(m * taken.jacobian[i, i], 0.0, 1.0) for i, m in enumerate(memories))]

    start = {f"{x} resting": value for x, value in zip(states, at.variables, strict=False)}
    finals = b.repeat(STEPS, start | {f"{x} remembered": 1.0 for x in states}, body)
    estimate[: len(states)] = [
        x * (1 / v.scale) for x, v in zip(finals[: len(states)], step.settings.variables, strict=False)
    ]
    return estimate, finals[len(states) :]
