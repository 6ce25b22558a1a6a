"""The kinds of value that the tables of a spec are made of."""

import math
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    WrapValidator,
)

from estigen.spec import limits

Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Text = Annotated[str, Field(max_length=2000)]
Flag = Annotated[bool, Field(strict=True)]


class Entry(BaseModel):
    """A TOML table. A key that it does not know is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True, serialize_by_alias=True)

    def given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) is not None]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _pair(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("expected two numbers. Write [low, high]")
    return value


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError(f"the low end {pair[0]:g} is above the high end {pair[1]:g}. Write [low, high]")
    return pair


def _apart(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] < pair[1]:
        raise ValueError(f"[{pair[0]:g}, {pair[1]:g}] holds no range. Write [low, high] with low below high")
    return pair


Whole = Annotated[int, Field(strict=True), BeforeValidator(_whole)]
Count = Annotated[Whole, Field(ge=1)]
Size = Annotated[Count, Field(le=limits.VECTOR)]
Range = Annotated[tuple[Number, Number], BeforeValidator(_pair), AfterValidator(_ordered)]
Interval = Annotated[Range, AfterValidator(_apart)]
Drawn = Annotated[Range, BeforeValidator(lambda value: (value, value) if is_number(value) else value)]
"""A number, or a range from which each scenario draws uniformly."""

# JSON has no infinity, so a stored design holds an open end as text.
_End = Annotated[
    float,
    Field(strict=True),
    BeforeValidator(lambda end: float(end) if end in ("inf", "-inf") else end),
    PlainSerializer(lambda end: end if math.isfinite(end) else str(end), when_used="json"),
]
Bounds = Annotated[tuple[_End, _End], BeforeValidator(_pair), AfterValidator(_ordered), AfterValidator(_apart)]
"""An interval whose ends may be `-inf` and `inf`."""

Formula = Annotated[str, BeforeValidator(lambda value: repr(value) if is_number(value) else value)]
"""The text of an expression. A bare number is one too."""

# A union would report a negative number once for each of its members.
_NumberOrText = Annotated[
    NonNegative,
    WrapValidator(lambda value, as_number: value if isinstance(value, str) else as_number(value)),
    PlainSerializer(lambda value: value),
]
NoiseLevel = Annotated[float | str, GetPydanticSchema(lambda _, handler: handler(_NumberOrText))]
"""A standard deviation: a number, or the text of an expression."""
