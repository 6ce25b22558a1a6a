"""The keys that describe the plant: parameters, tables and states."""

import math
from itertools import pairwise
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from estigen.formats.dialect import TABLE_POINTS
from estigen.spec import limits, rotations
from estigen.spec.dialect_keys import DialectKeys
from estigen.spec.log_keys import OneOrMore
from estigen.spec.values import (
    Bounds,
    Drawn,
    Entry,
    Flag,
    Formula,
    Interval,
    NoiseLevel,
    NonNegative,
    Number,
    Range,
    Size,
    Text,
    is_number,
)


class Parameter(Entry):
    """A `nominal` that is a list is kept as `values`. A `file` and its `channel` become those as the spec is read."""

    size: OneOrMore[Size] | None = None
    nominal: Number | None = None
    values: tuple[Number, ...] | tuple[tuple[Number, ...], ...] | None = None
    file: str | None = None
    channel: str | None = None
    rel_std: NonNegative | None = None
    std: NonNegative | None = None
    uniform: Range | None = None
    bounds: Bounds | None = None
    persist: Flag = False
    tunable: Flag = False
    unit: Text = ""
    description: Text = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size or np.shape(self.values or 0)

    @property
    def is_exact_array(self) -> bool:
        """Whether it is a vector or a matrix of plain numbers."""
        return bool(self.shape) and not (self.std or self.rel_std or self.uniform or self.tunable)

    @property
    def mean(self) -> float:
        """The nominal value, or the middle of a uniform range."""
        if self.uniform is None:
            return self.nominal or 0.0
        return sum(self.support) / 2

    @property
    def deviation(self) -> float:
        """The standard deviation, before a normal distribution is truncated. Zero for an exact value."""
        if self.uniform is None:
            return self.std or (self.rel_std or 0.0) * abs(self.mean)
        return (self.support[1] - self.support[0]) / math.sqrt(12)

    @property
    def support(self) -> tuple[float, float]:
        """The values that a draw can take."""
        ranges = [(-math.inf, math.inf), *(pair for pair in (self.uniform, self.bounds) if pair)]
        return max(low for low, _ in ranges), min(high for _, high in ranges)

    @model_validator(mode="before")
    @classmethod
    def _bare_number(cls, value: Any) -> Any:
        if isinstance(value, str | bool):
            raise ValueError(
                "expected a number, a list, { nominal, rel_std }, { nominal, std } or { uniform = [low, high] }. "
                "An expression belongs in [definitions]"
            )
        value = {"nominal": value} if is_number(value) or isinstance(value, list) else value
        if isinstance(value, dict) and isinstance(value.get("nominal"), list) and "values" not in value:
            return {"values" if key == "nominal" else key: each for key, each in value.items()}
        return value

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if self.values is not None:
            widths = {len(row) if isinstance(row, tuple) else None for row in self.values}
            if len(widths) != 1 or 0 in widths:
                raise ValueError("it is empty, or its rows differ in length. Give a list of numbers, or of equal rows")
            if np.shape(self.values) != self.shape:
                raise ValueError(
                    f"size is {list(self.shape)}, and its numbers are {list(np.shape(self.values))}. Make them agree"
                )
        if len(self.shape) > 2 or max(self.shape, default=0) > limits.VECTOR or math.prod(self.shape) > limits.MATRIX:
            raise ValueError(
                f"{list(self.shape)} is past the limit of two sides of {limits.VECTOR}, and {limits.MATRIX:,} numbers "
                "in all. Make it smaller"
            )
        if self.channel is not None and self.file is None:
            raise ValueError("a channel is read from a file. Add file")
        return self

    @model_validator(mode="after")
    def _one_distribution(self) -> Self:
        given = self.given("nominal", "values", "file", "rel_std", "std", "uniform")
        kinds = ["nominal" if key in ("values", "file") else key for key in given]
        if kinds not in (["nominal"], ["nominal", "rel_std"], ["nominal", "std"], ["uniform"]):
            raise ValueError(
                f"{' with '.join(given) or 'an empty table'} is no distribution. "
                "Write { nominal, rel_std }, { nominal, std } or { uniform = [low, high] }"
            )
        if self.rel_std and self.file is None and not np.any(self.values or self.nominal or 0):
            raise ValueError("rel_std of a nominal 0 is no spread at all. Give std instead")
        means = np.ravel(self.values or self.mean)
        if self.file is None and not self.support[0] <= means.min() <= means.max() <= self.support[1]:
            raise ValueError("the value lies outside its bounds. Change one or the other")
        return self


class Correlation(Entry):
    """The correlation matrix of some normally distributed parameters."""

    parameters: tuple[str, ...]
    matrix: tuple[tuple[Number, ...], ...]

    @model_validator(mode="after")
    def _is_correlation(self) -> Self:
        size = len(self.parameters)
        if len(set(self.parameters)) != size or size < 2:
            raise ValueError("name two or more different parameters")
        if len(self.matrix) != size or any(len(row) != size for row in self.matrix):
            raise ValueError(f"the matrix must be {size} by {size}, one row and column for each parameter")
        matrix = np.array(self.matrix)
        if not np.allclose(matrix, matrix.T) or not np.allclose(np.diag(matrix), 1):
            raise ValueError(
                "the matrix must be symmetric with ones on its diagonal. Give correlations, not covariances"
            )
        # The slack admits a singular matrix that was rounded for printing.
        if np.linalg.eigvalsh(matrix)[0] < -1e-4:
            raise ValueError("no distribution has these correlations (an eigenvalue is negative). Reduce them")
        return self


class Table(DialectKeys):
    """A map of one or two axes. With two, `values[i][j]` belongs to `axes[0][i]` and `axes[1][j]`."""

    axes: tuple[tuple[Number, ...], ...] = ()
    values: tuple[Number, ...] | tuple[tuple[Number, ...], ...] = ()
    file: str | None = None
    tunable: Flag = False
    unit: Text = ""
    description: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _bare_axis(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(axes := value.get("axes"), list) and all(map(is_number, axes)):
            return {**value, "axes": [axes]}
        return value

    @model_validator(mode="after")
    def _is_grid(self) -> Self:
        if self.file is not None:
            if self.axes or self.values:
                raise ValueError("give a file, or axes and values, but not both")
            return self
        shape = [len(axis) for axis in self.axes]
        if len(shape) not in (1, 2) or min(shape) < 2:
            raise ValueError(
                "a table has one or two axes of two or more points. Write axes = [[...]] or [[...], [...]]"
            )
        if math.prod(shape) > TABLE_POINTS:
            raise ValueError(f"{math.prod(shape):,} points are past the limit of {TABLE_POINTS:,}. Thin the table")
        for number, axis in enumerate(self.axes, 1):
            for before, after in pairwise(axis):
                if after <= before:
                    raise ValueError(
                        f"axis {number} is not in increasing order: {after:g} follows {before:g}. "
                        "Sort it with its values, and remove repeated points"
                    )
        widths = {len(row) if isinstance(row, tuple) else None for row in self.values}
        if len(self.values) != shape[0] or widths != {shape[1] if shape[1:] else None}:
            wanted = f"{shape[0]} rows of {shape[1]} numbers" if shape[1:] else f"a list of {shape[0]} numbers"
            raise ValueError(f"values has the wrong shape for the axes. Give {wanted}")
        return self


class Ranged(Entry):
    """A quantity that may be a vector, and may be an angle."""

    size: Size | None = None
    wrap: Interval | None = None
    unit: Text = ""
    description: Text = ""


class PlantState(Ranged):
    rate: Formula | None = None
    next: Formula | None = None
    rotation: Flag = False
    initial: Drawn
    bounds: Bounds | None = None
    process_noise: NoiseLevel = 0.0
    persist: Flag = False

    @property
    def formula(self) -> str:
        return self.rate or self.next or ""

    @model_validator(mode="before")
    @classmethod
    def _rotation_keys(cls, value: Any) -> Any:
        return rotations.state_keys(value)

    @model_validator(mode="after")
    def _can_rotate(self) -> Self:
        if not self.rotation:
            return self
        for key in [
            *self.given("next", "bounds", "wrap"),
            *["persist"] * self.persist,
            *["size"] * (self.size != rotations.SIZE),
        ]:
            raise ValueError(f"a rotation is a unit quaternion with an angular velocity as its rate. Remove {key}")
        if not 0 <= self.initial[0] <= self.initial[1] <= math.pi:
            raise ValueError('initial is an angle in radians, from 0 to pi. For all rotations, write "any"')
        return self

    @model_validator(mode="after")
    def _moves_one_way(self) -> Self:
        if len(given := self.given("rate", "next")) != 1:
            found = "it has both rate and next" if given else "rate is missing"
            raise ValueError(f"{found}. Give rate for its time derivative, or next for its value one sample later")
        return self

    @model_validator(mode="after")
    def _starts_inside(self) -> Self:
        if self.bounds and self.wrap:
            raise ValueError("an angle that wraps cannot saturate too. Keep wrap or bounds")
        if self.bounds and not self.bounds[0] <= self.initial[0] <= self.initial[1] <= self.bounds[1]:
            raise ValueError("initial reaches outside bounds. Narrow the one or widen the other")
        return self
