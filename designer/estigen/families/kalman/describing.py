"""A filter in words and in the user's own equations, for the report and the C."""

import numpy as np

from estigen.families.kalman.augmented import Augmented, augment, delay_samples, guarded
from estigen.families.kalman.settings import Settings
from estigen.model.model import model_of
from estigen.search.core import Description
from estigen.spec.expressions import names_in
from estigen.spec.schema import Spec


def describe(spec: Spec, settings: Settings) -> Description:
    plant = augment(spec, settings.structure)
    constants = [variable.name for variable in settings.variables[settings.moving :]]
    estimated = _counted(settings.moving, "state") + f" and {_counted(len(constants), 'parameter')}" * bool(constants)
    if settings.gains is None:
        summary, gain = f"an extended Kalman filter over {estimated}", "K = P H' / (H P H' + R) with P = U D U'"
    else:
        polynomial = settings.correction
        terms = f" with a {np.count_nonzero(polynomial.coefficients)}-term correction" if polynomial else ""
        summary, gain = f"a fixed-gain observer of {estimated}{terms}", "K is fixed"
    step = [
        f"Each step integrates the rates with {settings.scheme},",
        f"then adds K * (reading - prediction) for each sensor that corrects, where {gain}.",
    ]
    facts = {
        "States": ", ".join(map(str, plant.moving)),
        "Estimated parameters": ", ".join(constants),
        "Held at their nominal values": ", ".join(str(c) for c in plant.constants if c.name not in constants),
        "Sensors taken as inputs": ", ".join(plant.drivers),
        "Sensors that correct": ", ".join(plant.measured),
        "Delays": ", ".join(_delay(spec, *memory) for memory in settings.structure.memories),
        "Replaced by numbers": ", ".join(f"{call} = {value:.4g}" for call, value in settings.structure.frozen),
        "Discretisation": f"{settings.scheme} per sample",
    }
    equations = [*_equations(spec, plant), *_simplifications(spec, settings, plant), *step]
    return Description(summary, equations, {name: text for name, text in facts.items() if text})


def _equations(spec: Spec, plant: Augmented) -> list[str]:
    """As the spec has them, with the definitions that they use."""
    states = model_of(spec).states
    formulas = {f"d({symbol})/dt": state.rate for symbol, state in states.items() if symbol in plant.states}
    formulas |= {f"sensor {name}": sensor.measures for name, sensor in spec.sensors.items()}
    formulas |= {f"estimate {name}": target.equals for name, target in spec.targets.items()}
    used: set[str] = set()
    texts = [text for label, text in formulas.items() if not label.startswith("d(forcing ")]
    while new := {name for text in texts for name in names_in(text)} & set(spec.definitions) - used:
        used, texts = used | new, [spec.definitions[name] for name in new]
    formulas = {name: text for name, text in spec.definitions.items() if name in used} | formulas
    return [f"{label} = {' '.join(text.split())}" for label, text in formulas.items()]


def _simplifications(spec: Spec, settings: Settings, plant: Augmented) -> list[str]:
    """Where the code computes something else than the equations say."""
    estimated = {variable.name for variable in settings.variables}
    lines = [f"The code has the number {value:.7g} in place of {call}." for call, value in settings.structure.frozen]
    for symbol in plant.constants:
        if symbol.name not in estimated:
            nominal = spec.parameters[symbol.name].mean if symbol.name in spec.parameters else 0.0
            lines.append(f"{symbol} is not estimated, and stays at {nominal:.7g}.")
    for wander in settings.structure.tracked:
        kind = "a random walk" if wander.decay == 1 else f"a Gauss-Markov process about {wander.mean:.4g}"
        lines.append(f"The input {wander.name} is estimated as {kind}{' with a slope' * bool(wander.slope_decay)}.")
    lines += [f"The code models the delay of {_delay(spec, *memory)}." for memory in settings.structure.memories]
    if any(guarded(rate) != rate for rate in model_of(spec).rates):
        lines.append("A root of a negative number counts as zero.")
    return lines


def _delay(spec: Spec, sensor: str, count: int) -> str:
    kind = "past samples" if count >= delay_samples(spec, sensor) else "Legendre terms"
    return f"{sensor} by {count} {kind}" if count else f"{sensor} by stepping back along the rates"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
