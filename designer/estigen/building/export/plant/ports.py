"""What an exported model gives out, and under which names."""

import re
from dataclasses import dataclass

import sympy

from estigen.building.export.plant.nominal import Runs
from estigen.codegen.names import Namer
from estigen.data.recordings import Wrap
from estigen.spec.field_keys import PlantField
from estigen.spec.plant_keys import Ranged


@dataclass(frozen=True)
class Output:
    """`shape` is () for a scalar."""

    name: str
    expression: sympy.Expr
    shape: tuple[int, ...]
    unit: str
    description: str
    wrap: Wrap


def c_name(namer: Namer, name: str) -> str:
    """The user's name where C allows it, and otherwise one close to it."""
    if name == "I" and name not in namer.taken:
        namer.taken[name] = 1  # A `Namer` never picks it, but a user may.
        return name
    return namer(re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_") or "value")


def outputs_of(runs: Runs) -> list[Output]:
    """The ideal sensors, the targets, and the states and fields. What two of them say alike is given once."""
    spec, model, grid = runs.spec, runs.lines.model, runs.lines.grid.shape
    wanted: list[tuple[str, sympy.Expr, tuple[int, ...], Ranged | PlantField, str]]
    wanted = [(name, model.sensors[name].measures, (), entry, "sensor") for name, entry in spec.sensors.items()]
    wanted += [
        (name, model.targets[name], shape, spec.targets[name], "target") for name, shape in spec.target_shapes.items()
    ]
    wanted += [(name, sympy.Symbol(name), (), entry, "state") for name, entry in spec.states.items()]
    wanted += [(name, sympy.Symbol(name), grid, entry, "field") for name, entry in spec.fields.items()]
    namer = Namer()
    outputs: dict[object, Output] = {}
    for name, expression, shape, entry, kind in wanted:
        if (name, expression, shape) not in outputs:
            member = c_name(namer, f"{name}_{kind}" if name in namer.taken else name)
            wrap = getattr(entry, "wrap", None)
            outputs[name, expression, shape] = Output(member, expression, shape, entry.unit, entry.description, wrap)
    return list(outputs.values())
