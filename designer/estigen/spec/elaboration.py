"""Vectors and matrices to their scalar elements, and back. Past this point a model has only scalars.

A target stays one entry, whose elements are scored together. So does an exact vector or matrix, whose numbers go
straight into the expressions.
"""

import math
from typing import Any, TypeVar

import numpy as np

from estigen.spec import limits
from estigen.spec.elements import ElementText, element_names, elements_of, shape_of, whole_name, wholes
from estigen.spec.faults import SpecError
from estigen.spec.keys import SpecKeys
from estigen.spec.plant_keys import Parameter
from estigen.spec.values import Entry

_TABLES = ("parameters", "states", "inputs", "sensors")
_Keys = TypeVar("_Keys", bound=SpecKeys)


def elaborated(spec: _Keys) -> _Keys:
    for table in (*_TABLES, "targets"):
        _check(spec, table)
    tables = {
        table: {
            element: each
            for name, entry in getattr(spec, table).items()
            for element, each in (_parameters if table == "parameters" else elements_of)(name, entry).items()
        }
        for table in _TABLES
    }
    return spec.model_copy(update=tables)


def folded(spec: SpecKeys) -> dict[str, Any]:
    """The spec's content, with its vectors as they were written."""
    tables = {
        table: {name: _whole(entries, elements) for name, elements in wholes(entries).items()}
        for table in _TABLES
        for entries in [getattr(spec, table)]
    }
    document = spec.model_copy(update=tables).model_dump(mode="json", exclude_defaults=True)
    if spec.design.has_budget and any(entry.size for entry in (*spec.states.values(), *spec.sensors.values())):
        document.setdefault("design", {})["budget"] = spec.design.budget
    return document


def _parameters(name: str, entry: Any) -> dict[str, Parameter]:
    if not entry.shape or entry.is_exact_array:
        return {name: entry}
    names = element_names(name, entry.shape)
    nominals = np.ravel(entry.values).tolist() if entry.values else [entry.nominal] * len(names)
    return {
        element: entry.model_copy(update={"nominal": nominal, "values": None, "size": None})
        for element, nominal in zip(names, nominals, strict=True)
    }


def _whole(entries: dict[str, Any], elements: list[str]) -> Entry:
    first: Entry = entries[elements[0]]
    if not (shape := shape_of(elements)):
        return first
    if not isinstance(first, Parameter):
        texts = {key: str(text) for key, text in first if isinstance(text, ElementText)}
        log = getattr(first, "log", None)
        return first.model_copy(update=texts | ({"log": log.removesuffix("[0]")} if log else {}))
    nominals = [entries[element].nominal for element in elements]
    own = {"nominal": np.reshape(nominals, shape).tolist()} if len(set(nominals)) > 1 else {}
    return Parameter.model_validate(first.model_dump(exclude_defaults=True) | {"size": shape} | own)


def _check(spec: SpecKeys, table: str) -> None:
    count = 0
    for name, entry in getattr(spec, table).items():
        if whole_name(name) != name:
            raise SpecError(f"{table}.{name}", "a name cannot have an index. For a vector, give it a size")
        if isinstance(entry, Parameter) and entry.is_exact_array:
            continue
        shape = entry.shape if isinstance(entry, Parameter) else (entry.size,) if entry.size else ()
        if shape and spec.fields:
            raise SpecError(f"{table}.{name}.size", "a plant with fields has no vectors. Write each element")
        count += math.prod(shape)
    if count > limits.ELEMENTS:
        raise SpecError(
            table, f"{count:,} elements are past the limit of {limits.ELEMENTS:,}. Make the vectors shorter"
        )
