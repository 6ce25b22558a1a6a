"""A filter's tuned numbers as named constants of its program, each with its place in the settings."""

from functools import reduce
from typing import Any

from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar
from estigen.families.kalman.settings import FilterSettings

Where = tuple[str | int, ...]
"""The attributes, keys and indices that lead from the settings to a number."""


class Tuned:
    """Declares each constant once. With `numbers`, the same program serves any settings that differ only in those."""

    def __init__(self, builder: Builder, settings: FilterSettings) -> None:
        self._builder, self._settings = builder, settings
        self._terms: dict[str, Scalar] = {}
        self._places: dict[str, Where] = {}
        self._zeros: list[Where] = []

    def __call__(self, name: str, where: Where, description: str, scale: float = 1.0, **details: Any) -> Scalar:
        """Zero stays a number, which costs nothing."""
        if name not in self._terms and (number := _found(self._settings, where)):
            description += f", counted in units of {scale:.4g}" if scale != 1 else ""
            term = self._terms[name] = self._builder.constant(name, number, description=description, **details)
            self._places[self._builder.graph.nodes[term.index].data.name] = where
        elif name not in self._terms:
            self._terms[name] = 0
            self._zeros.append(where)
        return self._terms[name]

    def of(self, index: int, field: str, name: str, description: str, power: int = 2) -> Scalar:
        """A field of one variable, which is counted in that power of its scale."""
        variable = self._settings.variables[index]
        about = description.format(variable.name)
        return self(f"{name} {variable.name}", ("variables", index, field), about, variable.scale**power)

    def fixed(self, name: str, number: float, description: str, unit: str = "") -> Scalar:
        """A number that is part of the method or of the model, and cannot be calibrated."""
        if name not in self._terms:
            self._terms[name] = self._builder.tuned(name, number, description, unit=unit, calibratable=False)
        return self._terms[name]

    def numbers(self, settings: FilterSettings) -> dict[str, float] | None:
        """By the constants' names, or None if the settings need a term that the program has left out."""
        if any(_found(settings, where) for where in self._zeros):
            return None
        return {name: _found(settings, where) for name, where in self._places.items()}


def _found(settings: FilterSettings, where: Where) -> Any:
    def inside(whole: Any, key: Any) -> Any:
        return whole[key] if isinstance(key, int) or isinstance(whole, dict) else getattr(whole, key)

    return reduce(inside, where, settings)
