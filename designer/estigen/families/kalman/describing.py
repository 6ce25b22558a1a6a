"""A filter in words and in the user's own equations, for the report and the C."""

from collections.abc import Iterator

import numpy as np
import sympy

from estigen.families.kalman.equations import guarded
from estigen.families.kalman.roles import Roles, nominal
from estigen.families.kalman.settings import FilterSettings
from estigen.model.model import Model
from estigen.search.core import Description
from estigen.spec.expressions import names_in


def describe(model: Model, settings: FilterSettings) -> Description:
    roles, estimated = Roles.of(model, settings.structure), settings.names[settings.moving :]
    counts = _counted(settings.moving, "state") + f" and {_counted(len(estimated), 'parameter')}" * bool(estimated)
    if settings.gains is None:
        summary, gain = f"an extended Kalman filter over {counts}", "K = P H' / (H P H' + R) with P = U D U'"
    else:
        polynomial = settings.correction
        terms = f" with a {np.count_nonzero(polynomial.coefficients)}-term correction" if polynomial else ""
        summary, gain = f"a fixed-gain observer of {counts}{terms}", "K is fixed"
    discrete = [name for name in roles.states if sympy.Symbol(name) in model.updates]
    flows = not discrete or len(discrete) < len(roles.states)
    moves = [f"integrates the rates with {settings.scheme}"] * flows + ["evaluates each next value"] * bool(discrete)
    step = [
        f"Each step {' and '.join(moves)},",
        "then adds K * (reading - prediction) for each sensor that corrects,",
        f"where {gain}.",
    ]
    if settings.block > 1:
        summary += f", corrected once in {settings.block} samples"
        step[1:] = [
            "and adds up reading - prediction for each sensor that corrects.",
            f"Once in N = {settings.block} samples, the mean of those updates the filter,",
            "with F^N for F, the mean of H F^k for H, and R / N for R,",
            f"where {gain}. That work is spread over the next N samples,",
            "and the correction is then carried forward by F^N twice and added to the estimate.",
        ]
    facts = {
        "States": ", ".join(roles.moving),
        "Estimated parameters": ", ".join(estimated),
        "Held at their nominal values": ", ".join(name for name in roles.parameters if name not in estimated),
        "Sensors taken as inputs": ", ".join(roles.measured_inputs),
        "Sensors that correct": ", ".join(roles.measurements),
        "Delays": ", ".join(_delay(model, *memory) for memory in settings.structure.memories),
        "Replaced by numbers": ", ".join(f"{call} = {value:.4g}" for call, value in settings.structure.frozen),
        "Discretisation": f"{settings.scheme} per sample" * flows,
    }
    lines = [*_equations(model, roles), "", *step, *_simplifications(model, settings, roles)]
    return Description(summary, lines, {name: text for name, text in facts.items() if text})


def _equations(model: Model, roles: Roles) -> list[str]:
    """As the spec has them, with the definitions that they use, and then the names of those that play no part."""
    written = model.written
    rates = [
        rate for state, rate in written.rates.items() if state.name in roles.states and not model.states[state].rotation
    ]
    turning = [name for name, each in model.rotations.items() if each.elements[0] in model.relevant]
    rates += [part for name in turning for part in written.angular_velocities[name]]
    delays = [written.delays[name] for name, sensor in model.sensors.items() if sensor.longest_delay]
    equations = [*rates, *written.sensors.values(), *delays, *written.targets.values()]
    equations += [*written.sensor_noise.values(), *(x for n, x in written.process_noise.items() if n in roles.states)]
    used: set[str] = set()
    texts = [equation.text for equation in equations if not equation.left.startswith("d(forcing ")]
    while new := {name for text in texts for name in names_in(text)} & written.definitions.keys() - used:
        used, texts = used | new, [written.definitions[name] for name in new]
    lines = [*(f"{name} = {text}" for name, text in written.definitions.items() if name in used), *map(str, equations)]
    unused = [
        *(state.name for state in model.states if state not in model.relevant),
        *(n for n in written.definitions if n not in used),
    ]
    return lines + [f"No sensor or target depends on {', '.join(unused)}, which the code leaves out."] * bool(unused)


def _simplifications(model: Model, settings: FilterSettings, roles: Roles) -> Iterator[str]:
    """Where the code computes something else than the equations say."""
    for call, value in settings.structure.frozen:
        yield f"The code has the number {value:.7g} in place of {call}."
    for name in roles.parameters:
        if name not in settings.names:
            yield f"{name} is not estimated, and stays at {nominal(model, name):.7g}."
    for each in settings.structure.tracked:
        kind = "a random walk" if each.decay == 1 else f"a Gauss-Markov process about {each.mean:.4g}"
        yield f"The input {each.name} is estimated as {kind}{' with a slope' * (each.slope_decay is not None)}."
        if switch := each.switch:
            side = "below" if switch.above else "above"
            yield f"While {switch.sensor} reads {side} {switch.threshold:.4g}, {each.name} is {switch.rest:.7g}."
    for name in (name for name, each in model.rotations.items() if each.elements[0] in model.relevant):
        yield (
            f"The rotation {name} is kept as a unit quaternion. The variables {name}[1] to {name}[3] are a small "
            "rotation about the world's axes, by which each step turns it, and the covariance is theirs."
        )
    if model.step_range:
        yield f"The step h is dt. The noise that a step adds is stated for {model.sample_time:g} s, and grows with dt."
    for name, sensor in model.pseudo_sensors.items():
        yield f"The pseudo-measurement {name} reads {sensor.reads:.7g} in every step."
    if settings.gains is not None and (model.sensor_noise or model.process_noise):
        yield "The gain does not follow the noise levels."
    for name, mean in settings.structure.neglected:
        yield f"The input {name} is not estimated. It stays at {mean:.4g}, and counts as noise of the sensors."
    for memory in settings.structure.memories:
        yield f"The code models the delay of {_delay(model, *memory)}."
    if settings.gains is None and set(roles.states) - set(map(str, model.updates)):
        order = "I + A h" if settings.jacobian_order == 1 else "that of the scheme, to second order in the step h"
        yield f"The Jacobian F of a step is {order}, where A is that of the rates."
    expressions = [
        *(model.rates[i] for i, x in enumerate(model.states) if x.name in roles.states),
        *model.targets.values(),
    ]
    if any(guarded(each) != each for each in (*expressions, *(sensor.measures for sensor in model.sensors.values()))):
        yield "A root of a negative number counts as zero."


def _delay(model: Model, sensor: str, count: int) -> str:
    kind = "past samples" if count >= model.delay_samples(sensor) else "Legendre terms"
    return f"{sensor} by {count} {kind}" if count else f"{sensor} by stepping back along the rates"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
