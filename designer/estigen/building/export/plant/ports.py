"""What an exported model gives out, and under which names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import sympy

from estigen.building.export.plant.nominal import Runs
from estigen.codegen.names import Namer
from estigen.data.recordings import Wrap
from estigen.spec.elements import size_of, wholes
from estigen.spec.field_keys import PlantField
from estigen.spec.plant_keys import Ranged


@dataclass(frozen=True)
class Output:
    """`shape` is that of a field, or (). A vector has an expression for each element, and anything else has one."""

    name: str
    expressions: tuple[sympy.Expr, ...]
    shape: tuple[int, ...]
    unit: str
    description: str
    wrap: Wrap
    is_vector: bool


def c_name(namer: Namer, name: str) -> str:
    """The user's name where C allows it, and otherwise one close to it."""
    if name == "I" and name not in namer.taken:
        namer.taken[name] = 1  # A `Namer` never picks it, but a user may.
        return name
    return namer(re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_") or "value")


def outputs_of(runs: Runs) -> list[Output]:
    """The ideal sensors, the targets, and the states and fields. What two of them say alike is given once."""
    spec, model, grid = runs.spec, runs.lines.model, runs.lines.grid.shape
    kinds: list[tuple[str, dict[str, sympy.Expr], Mapping[str, Ranged | PlantField], Mapping[str, tuple[int, ...]]]] = [
        ("sensor", {name: model.sensors[name].measures for name in spec.sensors}, spec.sensors, {}),
        ("target", dict(model.targets), spec.target_elements, spec.formulas.target_shapes),
        ("state", {name: sympy.Symbol(name) for name in spec.states}, spec.states, {}),
        ("field", {name: sympy.Symbol(name) for name in spec.fields}, spec.fields, dict.fromkeys(spec.fields, grid)),
    ]
    namer = Namer()
    outputs: dict[object, Output] = {}
    for kind, formulas, entries, shapes in kinds:
        for name, elements in wholes(entries).items():
            expressions, entry, shape = tuple(map(formulas.get, elements)), entries[elements[0]], shapes.get(name, ())
            if (name, expressions, shape) not in outputs:
                member = c_name(namer, f"{name}_{kind}" if name in namer.taken else name)
                about = entry.unit, entry.description, getattr(entry, "wrap", None), bool(size_of(elements))
                outputs[name, expressions, shape] = Output(member, expressions, shape, *about)
    return list(outputs.values())
