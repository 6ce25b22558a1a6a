"""The keys of a spec as a whole, and of its sensors, targets, scenarios and design."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from estigen.spec import limits, rotations
from estigen.spec.elements import elements_of, flag_name, wholes
from estigen.spec.excitations import Input
from estigen.spec.field_keys import PlantField, SpaceAxis
from estigen.spec.log_keys import Logs, OneOrMore
from estigen.spec.plant_keys import Correlation, Parameter, PlantState, Ranged, Table
from estigen.spec.values import (
    Count,
    Entry,
    Flag,
    Formula,
    Interval,
    NoiseLevel,
    NonNegative,
    Number,
    Positive,
    Text,
    Whole,
)

Method = Literal["auto", "window", "filters", "kalman", "narx"]
Arithmetic = Literal["float32", "float64", "fixed"]

STEP_PORT = "dt"
"""With `step_range`, the input that has the seconds since the last call."""
_PSEUDO_KEYS = {"measures", "reads", "noise_std", "size", "unit", "description"}


class Sensor(Ranged):
    measures: Formula
    noise_std: NoiseLevel | None = None
    noise_rel: NonNegative | None = None
    resolution: NonNegative = 0.0
    bias_std: NonNegative = 0.0
    delay: Formula = "0"
    max_delay: Positive | None = None
    period: Positive | None = None
    valid_when: Formula | None = None
    previous: Flag = False
    plausible: Interval | None = None
    reads: Number | None = None
    log: str | None = None

    @property
    def intermittent(self) -> bool:
        """Whether it has a value only at times, and so a validity flag."""
        return bool(self.given("period", "valid_when"))

    @model_validator(mode="after")
    def _one_noise(self) -> Self:
        if len(self.given("noise_std", "noise_rel")) > 1:
            raise ValueError("it has both noise_std and noise_rel. Keep one")
        return self

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.plausible and self.wrap:
            raise ValueError("every value of an angle that wraps is plausible. Keep wrap or plausible")
        if self.reads is None:
            return self
        for key in self.model_dump(exclude_defaults=True, exclude=_PSEUDO_KEYS):
            raise ValueError(f"a pseudo-measurement always reads the same, so {key} has no meaning. Remove it or reads")
        if not self.noise_std:
            raise ValueError("a pseudo-measurement needs noise_std. Give how far the truth strays from what it reads")
        return self


class Requirement(Entry):
    metric: Literal["rms", "p99", "max", "under", "over"]
    limit: NonNegative
    when: Formula | None = None
    after: NonNegative | None = None
    logs: Flag = True


class Target(Ranged):
    equals: Formula
    rotation: Flag = False
    bounds: Interval | None = None
    require: OneOrMore[Requirement] = ()
    points: OneOrMore[Annotated[Whole, Field(ge=2)]] = ()
    log: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _rotation_keys(cls, value: Any) -> Any:
        return rotations.target_keys(value)

    @model_validator(mode="after")
    def _can_rotate(self) -> Self:
        if self.rotation and (self.size, self.bounds, self.wrap) != (rotations.SIZE, (-1, 1), None):
            raise ValueError("a rotation is a unit quaternion. Remove size, bounds and wrap")
        if self.rotation and any(each.metric in ("under", "over") for each in self.require):
            raise ValueError("the error of a rotation is an angle without a sign. Require rms, p99 or max")
        return self

    @model_validator(mode="after")
    def _one_range(self) -> Self:
        if self.bounds and self.wrap and self.bounds != self.wrap:
            raise ValueError("the range of an angle is its wrap. Remove bounds")
        return self


class ScenarioKeys(Entry):
    duration: Positive
    count: Annotated[Count, Field(le=limits.SCENARIOS)] | None = None
    stop_when: Formula | None = None


class Window(Entry):
    """The samples k, k - stride, ..., k - (samples - 1) * stride of each sensor."""

    samples: Annotated[Count, Field(le=limits.WINDOW_SAMPLES)]
    stride: Count = 1

    @property
    def span(self) -> int:
        return (self.samples - 1) * self.stride + 1


class DesignSettings(Entry):
    method: Method = "auto"
    budget: Annotated[Count, Field(le=limits.BUDGET)] = 2000
    window: Window | None = None
    degree: Annotated[Count, Field(le=limits.DEGREE)] | None = None
    max_terms: Annotated[Count, Field(le=limits.TERMS)] | None = None
    arithmetic: Arithmetic = "float32"

    @property
    def has_budget(self) -> bool:
        """Whether the spec gives one. The default grows with a plant's vectors."""
        return "budget" in self.model_fields_set


_Entries: Any = Field(default_factory=dict, max_length=limits.ENTRIES)
_Needed = Field(min_length=1, max_length=limits.ENTRIES)


class SpecKeys(Entry):
    """One problem, as its TOML file states it. Expressions are text here; `Scope` turns them into SymPy."""

    name: str
    sample_time: Positive
    step_range: Interval | None = None
    seed: Annotated[Whole, Field(ge=0)] = 0
    description: Text = ""
    parameters: dict[str, Parameter] = _Entries
    correlations: OneOrMore[Correlation] = ()
    definitions: dict[str, Formula] = _Entries
    tables: dict[str, Table] = _Entries
    states: dict[str, PlantState] = _Entries
    space: dict[str, SpaceAxis] = _Entries
    fields: dict[str, PlantField] = _Entries
    inputs: dict[str, Input] = _Entries
    sensors: dict[str, Sensor] = _Needed
    targets: dict[str, Target] = _Needed
    scenarios: ScenarioKeys | None = None
    logs: Logs | None = None
    design: DesignSettings = DesignSettings()
    _pseudo_sensors: dict[str, Sensor] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _rotation_targets(cls, value: Any) -> Any:
        return rotations.with_rotation_targets(value)

    @property
    def pseudo_sensors(self) -> dict[str, Sensor]:
        """The entries of `[sensors]` that have `reads`. They are no ports, so the reader sets them apart."""
        return self._pseudo_sensors

    def with_pseudo_sensors(self, apart: bool) -> Self:
        """Apart from `sensors`, or after the others in it."""
        entries = self.sensors | self.pseudo_sensors
        ports = {name: sensor for name, sensor in entries.items() if sensor.reads is None or not apart}
        copy = self.model_copy(update={"sensors": ports})
        copy._pseudo_sensors = {name: sensor for name, sensor in entries.items() if name not in ports}
        return copy

    @property
    def from_logs(self) -> bool:
        """Whether recorded logs take the place of a model."""
        return self.logs is not None and bool(self.logs.train)

    @property
    def flagged(self) -> list[str]:
        """The sensors whose validity flags follow the values, in that order."""
        return [name for name, sensor in self.sensors.items() if sensor.intermittent]

    @property
    def value_columns(self) -> list[str]:
        """The input columns before the flags: the sensors, and the step if it varies."""
        return [*self.sensors, STEP_PORT] if self.step_range else list(self.sensors)

    @property
    def input_columns(self) -> list[str]:
        """The names of the estimator's input columns."""
        return [*self.value_columns, *(flag_name(name) for name in self.flagged)]

    @property
    def input_ports(self) -> list[str]:
        """The members of the sensors struct. A vector is one port."""
        return list(wholes(self.input_columns))

    @property
    def target_elements(self) -> dict[str, Target]:
        """The targets as a model has them: each element of a vector on its own, and a field as a whole."""
        return {key: each for name, target in self.targets.items() for key, each in elements_of(name, target).items()}

    @property
    def samples(self) -> int:
        """The samples of a scenario, from time 0 to its duration."""
        return math.floor(self.scenarios.duration / self.sample_time + 1e-6) + 1 if self.scenarios else 0
