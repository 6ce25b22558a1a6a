"""The keys of a plant that varies in space: its axes, fields, boundary conditions and profiles."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from estigen.spec import limits
from estigen.spec.values import Drawn, Entry, Flag, Formula, Interval, NonNegative, Number, Positive, Range, Text, Whole

CONDITIONS = ("value", "gradient", "curvature", "third")
"""What a boundary condition can give, by the order of its derivative."""
EVERY_EDGE = "all"


class SpaceAxis(Entry):
    range: Interval
    points: Annotated[Whole, Field(ge=5, le=limits.AXIS_POINTS)] = 41
    order: Literal[2, 4, 6, 8] = 4
    unit: Text = ""
    description: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _bare_range(cls, value: Any) -> Any:
        return {"range": value} if isinstance(value, list) else value


class Edge(Entry):
    periodic: Flag = False
    value: Formula | None = None
    gradient: Formula | None = None
    curvature: Formula | None = None
    third: Formula | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_word(cls, value: Any) -> Any:
        if value != "periodic" and not isinstance(value, dict):
            raise ValueError(f'found {value!r}. Write "periodic", {{ value = ... }} or {{ gradient = ... }}')
        return {"periodic": True} if value == "periodic" else value

    @model_validator(mode="after")
    def _periodic_alone(self) -> Self:
        if self.periodic and self.given(*CONDITIONS):
            raise ValueError("a periodic axis has no ends to put a condition on. Keep one or the other")
        return self


def _by_edge(value: Any) -> Any:
    return value if isinstance(value, dict) and value.keys().isdisjoint(Edge.model_fields) else {EVERY_EDGE: value}


class Profile(Entry):
    """A function of space, drawn for each scenario: a mean, plus a random part, plus one of the snapshots."""

    mean: Range | Formula = "0"
    std: Drawn = (0.0, 0.0)
    length: Positive | None = None
    snapshots: tuple[tuple[Number, ...], ...] | tuple[tuple[tuple[Number, ...], ...], ...] = ()
    gain: Drawn = (1.0, 1.0)
    shift: Flag | NonNegative = False

    @model_validator(mode="before")
    @classmethod
    def _bare_mean(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"mean": value}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.std[0] < 0:
            raise ValueError("std is a standard deviation. Make it 0 or more")
        if not self.snapshots and (self.shift or self.gain != (1, 1)):
            raise ValueError("gain and shift act on snapshots, and there are none. Remove them")
        try:
            shape = np.shape(self.snapshots)
        except ValueError:
            raise ValueError("the snapshots differ in length. Give them all on the same points") from None
        if min(shape[1:], default=2) < 2:
            raise ValueError("a snapshot needs two or more points along each axis. For a level, use mean")
        return self


class InputProfile(Profile):
    """With a `bandwidth`, in hertz, the random part wanders."""

    bandwidth: Positive | None = None


class PlantField(Entry):
    rate: Formula
    initial: Profile
    draw: dict[str, Drawn] = Field(default_factory=dict)
    boundary: Annotated[dict[str, Edge], BeforeValidator(_by_edge)] = Field(default_factory=dict)
    process_noise: NonNegative = 0.0
    noise_length: Positive | None = None
    unit: Text = ""
    description: Text = ""

    def edge(self, axis: str, side: str) -> tuple[str, Edge]:
        """The most specific key that covers this end of the axis, with its conditions."""
        key = next((key for key in (f"{axis}_{side}", axis, EVERY_EDGE) if key in self.boundary), f"{axis}_{side}")
        return key, self.boundary.get(key, Edge())
