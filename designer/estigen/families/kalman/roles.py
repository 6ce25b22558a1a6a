"""The part that each state, input, parameter and sensor of a model plays in a filter."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import sympy

from estigen.families.kalman.settings import Structure, Variable
from estigen.model.model import Model


@dataclass(frozen=True)
class Roles:
    """The moving variables are the `states`, then the `added` ones that remember a sensor's past or track an input.

    `parameters` are the uncertain ones and the biases, any of which the filter may estimate. `measured_inputs` has the
    input that each of those sensors gives, and the `measurements` correct the estimate.
    """

    states: tuple[str, ...]
    added: tuple[str, ...]
    parameters: tuple[str, ...]
    measured_inputs: dict[str, sympy.Symbol]
    measurements: tuple[str, ...]

    @classmethod
    def of(cls, model: Model, structure: Structure) -> Self:
        tracked = {each.name for each in structure.tracked}
        given = {sensor: symbol for symbol, sensor in model.direct_sensors.items() if symbol.name not in tracked}
        taken = {*given, *(switch.sensor for switch in structure.switches.values())}
        measurements = tuple(name for name in (*model.sensors, *model.pseudo_sensors) if name not in taken)
        counts = dict(structure.memories)
        added = [memory for name in measurements for memory in memory_names(name, counts.get(name, 0))]
        for each in structure.tracked:
            added += [each.name, slope_name(each.name)][: 1 if each.slope_decay is None else 2]
        # The update is cheapest when what is measured comes last.
        seen = {symbol for sensor in model.sensors.values() for symbol in sensor.measures.free_symbols}
        seen |= {x for each in model.rotations.values() if seen & set(each.elements) for x in each.elements}
        # A rotation has three variables.
        kept = model.relevant - {each.elements[0] for each in model.rotations.values()}
        states = sorted((state for state in model.states if state in kept), key=lambda state: state in seen)
        uncertain = [p.name for p, entry in model.parameters.items() if p in model.relevant and entry.deviation]
        biases = [bias_name(name) for name, sensor in model.instruments.items() if sensor.bias_std]
        return cls(tuple(x.name for x in states), tuple(added), (*uncertain, *biases), given, measurements)

    @property
    def moving(self) -> tuple[str, ...]:
        return (*self.states, *self.added)


def unknowns(model: Model) -> tuple[int, int]:
    """How many states and unmeasured inputs reach a sensor or a target, and how many parameters."""
    moving = model.relevant & {*model.states, *model.inputs} - set(model.direct_sensors)
    return len(moving), len(model.relevant & set(model.parameters))


def bias_name(sensor: str) -> str:
    return f"{sensor} bias"


def slope_name(name: str) -> str:
    return f"{name} slope"


def memory_names(sensor: str, count: int) -> list[str]:
    return [f"{sensor} memory {number}" for number in range(1, count + 1)]


def nominal(model: Model, name: str) -> float:
    """The value from which a variable is counted."""
    parameter = model.parameters.get(sympy.Symbol(name))
    return parameter.mean if parameter else 0.0


def own_limits(model: Model, variable: Variable) -> list[bool]:
    """Whether the designer chose the variable's low limit, and its high one, where the spec gave none."""
    if not variable.limits:
        return [False, False]
    entry = model.parameters.get(symbol := sympy.Symbol(variable.name)) or model.states.get(symbol)
    given = np.subtract((entry and entry.bounds) or (-np.inf, np.inf), nominal(model, variable.name)) / variable.scale
    return [not np.isclose(*pair, atol=0) for pair in zip(variable.limits, np.clip(given, -1e30, 1e30), strict=True)]
