"""A spec: its keys, and what their expressions parse to."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

from estigen.spec.formulas import Formulas, parsed_formulas
from estigen.spec.keys import SpecKeys, Target
from estigen.spec.scope import Scope


class Spec(SpecKeys):
    """Its expressions are parsed once, when they are first needed."""

    @cached_property
    def scope(self) -> Scope:
        return Scope(self)

    @cached_property
    def formulas(self) -> Formulas:
        return parsed_formulas(self, self.scope)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Pydantic would copy what was parsed along with the keys, and leave the old equations in the new spec."""
        copy = super().model_copy(update=update, deep=deep)
        for name in copy.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[name]
        return copy

    @property
    def target_shapes(self) -> dict[str, tuple[int, ...]]:
        """The points along each axis of a whole field, the size of a vector, and () for any other target."""
        if self.fields:
            return dict(self.formulas.target_shapes)
        return {name: (target.size,) if target.size else () for name, target in self.targets.items()}

    @property
    def target_columns(self) -> dict[str, Target]:
        """The output columns, each with its target. A field or a vector has `name[0]`, `name[1]` and so on."""
        return {
            f"{name}[{index}]" if shape else name: self.targets[name]
            for name, shape in self.target_shapes.items()
            for index in range(math.prod(shape))
        }

    @property
    def target_spans(self) -> dict[str, slice]:
        """Each target's place among the columns."""
        ends = accumulate(map(math.prod, self.target_shapes.values()), initial=0)
        return {name: slice(*pair) for name, pair in zip(self.targets, pairwise(ends), strict=True)}

    @property
    def target_wraps(self) -> list[tuple[float, float] | tuple[()] | None]:
        """By column: the range of an angle, () for an element of a rotation, and otherwise None."""
        return [() if target.rotation else target.wrap for target in self.target_columns.values()]
