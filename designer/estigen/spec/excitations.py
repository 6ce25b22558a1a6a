"""The keys of an input: what drives the plant in each scenario."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from estigen.spec import limits
from estigen.spec.dialect_keys import DialectKeys
from estigen.spec.field_keys import InputProfile
from estigen.spec.values import Count, Drawn, Entry, Formula, Interval, Number, Positive, Range, Size, Text


class Steps(Entry):
    """Levels drawn from `range`, each held for a time drawn from `hold`."""

    range: Range
    hold: Drawn

    @model_validator(mode="after")
    def _holds(self) -> Self:
        if self.hold[0] < 0 or self.hold[1] <= 0:
            raise ValueError("hold is a time in seconds. Make it positive")
        return self


class Sweep(Entry):
    """A sine of the given peak whose frequency, in hertz, runs through a band over the scenario."""

    amplitude: Drawn
    frequencies: Interval
    offset: Drawn = (0.0, 0.0)

    @model_validator(mode="after")
    def _band(self) -> Self:
        if self.frequencies[0] < 0:
            raise ValueError("frequencies are in hertz. Make them positive")
        return self


class Multisine(Sweep):
    """Tones at random frequencies and phases in a band, scaled to the given peak."""

    tones: Annotated[Count, Field(le=limits.TONES)] = 10


class FilteredNoise(Entry):
    """Gaussian noise through a first-order low-pass filter whose corner is at `bandwidth` hertz."""

    std: Drawn
    bandwidth: Positive
    mean: Drawn = (0.0, 0.0)

    @model_validator(mode="after")
    def _spread(self) -> Self:
        if self.std[0] < 0:
            raise ValueError("std is a standard deviation. Make it 0 or more")
        return self


class LoggedStretch(DialectKeys):
    """A stretch of a logged channel, from a random start. Once read, `values` holds it at the sample time."""

    file: str | None = None
    channel: str | None = None
    time: str | Literal[False] | None = None
    values: tuple[Number, ...] | None = None
    gain: Drawn = (1.0, 1.0)

    @model_validator(mode="after")
    def _source(self) -> Self:
        if self.given("file", "channel", "values") not in (["file", "channel"], ["values"]):
            raise ValueError("give file and channel, or values")
        return self


class Input(Entry):
    size: Size | None = None
    signal: Formula | None = None
    steps: Steps | None = None
    multisine: Multisine | None = None
    chirp: Sweep | None = None
    noise: FilteredNoise | None = None
    replay: LoggedStretch | None = None
    control: Formula | None = None
    profile: InputProfile | None = None
    draw: dict[str, Drawn] = Field(default_factory=dict)
    off: Number | None = None
    unit: Text = ""
    description: Text = ""

    @property
    def formula(self) -> str | None:
        return self.control if self.signal is None else self.signal

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        kinds = ("signal", "steps", "multisine", "chirp", "noise", "replay", "control", "profile")
        if len(given := self.given(*kinds)) != 1:
            found = f"it has {' and '.join(given)}" if given else "nothing drives it"
            raise ValueError(f"{found}. Give exactly one of: {', '.join(kinds)}")
        if self.draw and self.formula is None and self.profile is None:
            raise ValueError(f"draw has no effect on {given[0]}. Remove it, and write [low, high] for a value to draw")
        return self
