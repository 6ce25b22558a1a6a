"""Whether a plant falls into independent parts of one form, and the spec of one of them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sympy

from estigen.codegen.names import identifier
from estigen.errors import InputError
from estigen.spec.elements import first_elements, split_name, whole_name, wholes
from estigen.spec.expressions import TIME
from estigen.spec.reader import document_of, spec_from
from estigen.spec.schema import Spec
from estigen.spec.vector_operators import shape

_TABLES = ("parameters", "states", "inputs", "sensors")


@dataclass(frozen=True)
class Parts:
    """`count` parts, each of which is the plant of `spec`.

    A target that has an element for each part is a target of `spec` too. Any other is `composed` of quantities of the
    parts, and `estimated` has the target of `spec` that gives each of those.
    """

    count: int
    spec: Spec
    composed: tuple[str, ...]
    estimated: Mapping[str, str]


def parts_of(spec: Spec) -> Parts | None:
    """None unless element i of every vector belongs to part i alone, and all the parts have the same equations."""
    vectors = {
        (table, name): elements
        for table in _TABLES
        for name, elements in wholes(getattr(spec, table)).items()
        if elements != [name]
    }
    counts = {len(elements) for elements in vectors.values()}
    if spec.from_logs or len(counts) != 1 or (count := min(counts)) < 2 or "sensors" not in dict(vectors.keys()):
        return None
    if any(entry.rotation for entry in spec.states.values()) or any(entry.rotation for entry in spec.targets.values()):
        return None
    parameters = [[spec.parameters[e] for e in each] for (table, _), each in vectors.items() if table == "parameters"]
    if any(each.tunable or each != elements[0] for elements in parameters for each in elements):
        return None
    formulas = spec.formulas.targets
    own = [
        name
        for name, target in spec.targets.items()
        if target.size == count and common_form([formulas[f"{name}[{i}]"] for i in range(count)]) is not None
    ]
    composed = tuple(name for name in spec.targets if name not in own)
    read = {s for name, formula in formulas.items() if whole_name(name) in composed for s in formula.free_symbols}
    if not all(_can_be_composed(spec, symbol) for symbol in read):
        return None
    given = {in_part(formulas[f"{name}[0]"], 0): name for name in own}
    quantities = sorted({whole_name(symbol.name) for symbol in read} - spec.tables.keys())
    estimated = {
        name: given.get(sympy.Symbol(name)) or _unused(f"each_{identifier(name)}_{place}", own)
        for place, name in enumerate(quantities)
    }
    try:
        part = spec_from(_document(spec, count, own, estimated), Path(spec.name))
    except InputError:
        return None
    plain = dict(_equations(part))
    for key, formula in _equations(spec):
        name, index = split_name(key[1])
        if key[0] == "target" and name in composed:
            continue
        if (in_part(formula, *index) if index else formula) != plain.get((key[0], name)):
            return None
    return Parts(count, part, composed, estimated)


def in_part(formula: sympy.Basic, place: int) -> sympy.Basic | None:
    """The formula in the names of one part's spec, or None if it reads another part than that at `place`."""
    elements = {symbol: split_name(symbol.name) for symbol in formula.free_symbols}
    if any(index not in ((), (place,)) for _, index in elements.values()):
        return None
    return formula.xreplace({symbol: sympy.Symbol(name) for symbol, (name, _) in elements.items()})


def common_form(formulas: Sequence[sympy.Basic]) -> sympy.Basic | None:
    """The one formula that these are, each in its own part."""
    forms = {in_part(formula, place) for place, formula in enumerate(formulas)}
    return forms.pop() if len(forms) == 1 else None


def _can_be_composed(spec: Spec, symbol: sympy.Symbol) -> bool:
    """A tunable value is declared by the part's estimator alone, and an angle's estimate may be off by turns."""
    entry = {**spec.parameters, **spec.tables, **spec.states}.get(symbol.name)
    return symbol != TIME and not getattr(entry, "tunable", False) and not getattr(entry, "wrap", None)


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _equations(spec: Spec) -> Iterator[tuple[tuple[str, str], sympy.Basic]]:
    """All that an estimator may rely on, by kind and name."""
    formulas = spec.formulas
    kinds = {
        "rate": formulas.rates,
        "target": formulas.targets,
        "pseudo-measurement": formulas.pseudo_sensors,
        "noise": formulas.sensor_noise,
        "drift": formulas.process_noise,
        "sensor": {name: sympy.Tuple(s.measures, s.delay, s.valid_when) for name, s in formulas.sensors.items()},
    }
    return (((kind, name), formula) for kind, group in kinds.items() for name, formula in group.items())


def _document(spec: Spec, count: int, own: list[str], estimated: Mapping[str, str]) -> dict[str, Any]:
    """The spec without its sizes. Where a scalar such as `stop_when` reads all the parts, each is like this one."""
    document = document_of(spec)
    named = [*first_elements(spec.parameters), *spec.definitions, *wholes(spec.states), *wholes(spec.inputs)]
    vectors = {name for name in named if shape(spec.scope.value(name, name)) == (count,)}
    vectors |= {name for name, sensor in first_elements(spec.sensors).items() if sensor.size and name not in named}
    zeros = _unused("all_parts", [*named, *spec.tables, *spec.sensors])

    def over_all(text: str) -> str:
        return re.sub(r"\w+", lambda name: f"({name[0]} + {zeros})" if name[0] in vectors else name[0], text)

    for name, entry in document.get("inputs", {}).items():
        entry |= {key: over_all(entry[key]) for key in ("signal", "control") if key in entry and name not in vectors}
    definitions = document.get("definitions", {})
    definitions |= {name: over_all(text) for name, text in definitions.items() if name not in vectors}
    if "stop_when" in document["scenarios"]:
        document["scenarios"]["stop_when"] = over_all(document["scenarios"]["stop_when"])
    for table in (*_TABLES, "targets"):
        for name, entry in document.get(table, {}).items():
            if table != "parameters" or name in vectors:
                entry.pop("size", None)
                if len(set(entry.get("values", ()))) == 1:
                    entry["nominal"] = entry.pop("values")[0]
    if any(zeros in str(document.get(table)) for table in ("inputs", "definitions", "scenarios")):
        document.setdefault("parameters", {})[zeros] = {"size": count, "nominal": 0}
    # A cheaper design that just meets the part's requirements could miss those on the whole plant.
    local = all(name in own and r.when is None for name, target in spec.targets.items() for r in target.require)
    targets = {name: document["targets"][name] | ({} if local else {"require": []}) for name in own}
    document["targets"] = {target: {"equals": name} for name, target in estimated.items()} | targets
    return {table: content for table, content in document.items() if table != "logs"}
