"""The names of a vector's elements, `name[0]`, `name[1]` and so on, and of a matrix's, `name[0][0]` and so on."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

import numpy as np

Shape = tuple[int, ...]
_Value = TypeVar("_Value")
_ELEMENT = re.compile(r"(.+?)((?:\[\d+\])*)", re.DOTALL)


class ElementText(str):
    """The expression of a whole vector of `size`, standing for the element at `place`."""

    place: int
    size: int

    @classmethod
    def of(cls, text: str, place: int, size: int) -> Self:
        element = cls(text)
        element.place, element.size = place, size
        return element


def element_names(name: str, shape: Shape) -> list[str]:
    """Row by row. A scalar has only its own name."""
    return [name + "".join(f"[{place}]" for place in index) for index in np.ndindex(shape)]


def elements_of(name: str, entry: Any) -> dict[str, Any]:
    """A state, an input, a sensor or a target, as one entry for each element."""
    if entry.size is None:
        return {name: entry}
    texts = {key: text for key, text in entry if isinstance(text, str)}
    elements = {}
    for place, element in enumerate(element_names(name, (entry.size,))):
        own: dict[str, str] = {key: ElementText.of(text, place, entry.size) for key, text in texts.items()}
        if "log" in texts:
            own["log"] = f"{entry.log}[{place}]"
        own |= {"unit": entry.unit, "description": entry.description}
        elements[element] = entry.model_copy(update=own)
    return elements


def split_name(name: str) -> tuple[str, Shape]:
    """The name of the whole, and the element's index in it."""
    found = _ELEMENT.fullmatch(name)
    return (found[1], tuple(map(int, re.findall(r"\d+", found[2])))) if found else (name, ())


def whole_name(name: str) -> str:
    return split_name(name)[0]


def flag_name(sensor: str) -> str:
    """The column that says whether a sensor has a value."""
    whole = whole_name(sensor)
    return f"{whole}_valid{sensor.removeprefix(whole)}"


def wholes(names: Iterable[str]) -> dict[str, list[str]]:
    """The elements of each vector and matrix among the names, and each scalar alone."""
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(whole_name(name), []).append(name)
    return found


def shape_of(elements: list[str]) -> Shape:
    return tuple(last + 1 for last in split_name(elements[-1])[1])


def size_of(elements: list[str]) -> int | None:
    """As a port has it: None for a scalar."""
    return len(elements) if shape_of(elements) else None


def first_elements(entries: Mapping[str, _Value]) -> dict[str, _Value]:
    """One entry for each whole, under its name."""
    return {name: entries[elements[0]] for name, elements in wholes(entries).items()}
