"""What the filter remembers from step to step, in the order of the program's state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from estigen.families.kalman.augmented import augment
from estigen.families.kalman.settings import Settings, Variable
from estigen.model.schemes import Scalar
from estigen.spec.schema import Spec


@dataclass(frozen=True)
class Memory:
    """The covariance is U D U', where U has ones on its diagonal and `factors[row, column]` above it.

    `remainders` has what rounding has so far kept out of a slow variable, and `readings` each driver's last one.
    """

    running: Scalar
    refuted: list[Scalar]
    estimate: list[Scalar]
    remainders: dict[int, Scalar]
    variances: list[Scalar]
    factors: dict[tuple[int, int], Scalar]
    readings: dict[str, Scalar]
    leanings: dict[str, Scalar]
    surprises: dict[str, Scalar]

    def flat(self) -> list[Scalar]:
        return [
            self.running,
            *self.refuted,
            *self.estimate,
            *self.remainders.values(),
            *self.variances,
            *self.factors.values(),
            *self.readings.values(),
            *self.leanings.values(),
            *self.surprises.values(),
        ]


def declare(spec: Spec, settings: Settings, entry: Callable[..., Scalar]) -> Memory:
    """Calls `entry(name, description, unit)` for each part of the state, in order."""
    plant, variables = augment(spec, settings.structure), settings.variables
    names = [variable.name for variable in variables]
    covariant = names if settings.gains is None else []
    averaged = "normalised squared innovation" if covariant else "innovation"

    def meaning(index: int) -> str:
        offset = ", less its nominal value" if index >= settings.moving and names[index] in spec.parameters else ""
        scale = f", in units of {variables[index].scale:g}" if variables[index].scale != 1 else ""
        return f"The estimate of {names[index]}{offset}{scale}"

    def unit(index: int) -> str:
        source = spec.parameters.get(names[index]) or spec.states.get(names[index]) or spec.inputs.get(names[index])
        origin = f" from {spec.parameters[names[index]].mean!r}" if names[index] in spec.parameters else ""
        return f"{variables[index].scale!r} {source.unit if source else ''}".rstrip() + origin if stamped else ""

    stamped = settings.stamped and bool(persisting(spec))
    return Memory(
        running=entry("running", "Counts the first samples. At zero the filter starts from its prior"),
        refuted=[entry("refuted", "Whether the start is known not to be cold")] if settings.probation else [],
        estimate=[entry(f"x {name}", meaning(index), unit(index)) for index, name in enumerate(names)],
        remainders={
            index: entry(f"x {name} remainder", f"What rounding has kept out of {name}")
            for index, name in enumerate(names)
            if variables[index].compensated
        },
        variances=[entry(f"D {name}", f"The variance of {name}, given the later estimates") for name in covariant],
        factors={
            (row, column): entry(f"U {names[row]} {name}", f"How the error of {names[row]} follows that of {name}")
            for column, name in enumerate(covariant)
            for row in range(column)
        },
        readings={name: entry(f"{name} before", f"The value of {name} in the last step") for name in plant.drivers},
        leanings={
            name: entry(f"{name} leaning", f"A fading sum of the innovations of {name}")
            for name in (plant.measured if settings.jumps else ())
        },
        surprises={
            name: entry(f"{name} surprise", f"The running mean of the {averaged} of {name}") for name in plant.measured
        },
    )


def persisting(spec: Spec) -> set[str]:
    uncertain = {name for name, parameter in spec.parameters.items() if parameter.persist and parameter.deviation}
    return uncertain | {name for name, state in spec.states.items() if state.persist}


def own_limits(spec: Spec, variable: Variable) -> tuple[bool, bool]:
    """Whether the designer chose the variable's low limit, and its high one, where the spec gave none."""
    if parameter := spec.parameters.get(variable.name):
        given = np.subtract(parameter.bounds or (-np.inf, np.inf), parameter.mean) / variable.scale
    else:
        given = np.divide(getattr(spec.states.get(variable.name), "bounds", None) or (-np.inf, np.inf), variable.scale)
    low, high = ~np.isclose(variable.limits, np.clip(given, -1e30, 1e30), atol=0) if variable.limits else (False, False)
    return bool(low), bool(high)


def state_size(spec: Spec, settings: Settings) -> int:
    return len(declare(spec, settings, lambda *_: 0).flat())
