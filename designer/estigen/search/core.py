"""What an estimator family provides: a core, which the guards then wrap."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from estigen.arrays import Bools, Floats, Ints
from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar
from estigen.spec.schema import Spec


def _finite_array(values: Any) -> Floats:
    array = np.array(values, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError("expected finite numbers")
    return array


_AS_LISTS = PlainSerializer(lambda array: array.tolist())
StoredFloats = Annotated[Floats, PlainValidator(_finite_array), _AS_LISTS]
StoredInts = Annotated[Ints, PlainValidator(lambda values: np.array(values, dtype=np.int64)), _AS_LISTS]


class Stored(BaseModel):
    """A frozen value that goes into `design.json`. Its fields are a released format."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Readings:
    """The sensors behind the guards, (rows, sensors), for runs stored end to end as in `Recordings`.

    `usable` is false for a value that is absent, not finite or implausible. `values` then holds the last usable one.
    A step that varies is a further column, and always usable.
    """

    values: Floats
    usable: Bools
    edges: Ints

    @cached_property
    def columns(self) -> Floats:
        """The values, and then whether each is usable."""
        return np.hstack([self.values, self.usable])


@dataclass(frozen=True)
class CoreRun:
    """`estimates` is (rows, targets), before wrapping and bounds. `state` is (runs, size), after each run's end.

    Where `unsettled` holds the status says "warming up". Where `restarted` holds, the warm-up count starts again too.
    Where `saturated` holds, a variable is at a limit that the spec did not give.
    """

    estimates: Floats
    state: Floats
    unsettled: Bools | None = None
    restarted: Bools | None = None
    saturated: Bools | None = None


@dataclass(frozen=True)
class CoreValues:
    """`CoreRun`, for one step of a program: a term for each target column, and three conditions."""

    estimates: Sequence[Scalar]
    unsettled: Scalar = False
    restarted: Scalar = False
    saturated: Scalar = False


@dataclass(frozen=True)
class Description:
    """For the report and the C header. `summary` is a noun phrase, such as "a 40-term polynomial over 12 filters"."""

    summary: str
    equations: Sequence[str]
    facts: Mapping[str, str] = field(default_factory=dict)


class Core(Stored):
    """The arithmetic of one estimator. A subclass has a literal field `kind`, which names it in `design.json`.

    The first `warm_up` samples after a reset are marked "warming up". Each lost sample takes `setback` samples off the
    count, and the status says "outside the envelope" for `setback` samples after a sensor was.
    """

    spec: Spec = Field(exclude=True, repr=False)
    warm_up: int = Field(ge=0)
    setback: int = Field(ge=0)

    @property
    @abstractmethod
    def method(self) -> str:
        """The family, as `design.method` names it."""

    @property
    def bound_margin(self) -> float:
        """The share of its default bounds' span within which an estimate counts as held at one of them."""
        return 0.0

    @abstractmethod
    def reference(self, readings: Readings, state: Floats) -> CoreRun:
        """What the core is meant to compute, in float64 and without the program. Every build is checked against it.

        `state` is (runs, size) and is not changed. It need only be quick for many runs of one sample.
        """

    @abstractmethod
    def lower(self, builder: Builder, values: Sequence[Scalar], usable: Sequence[Scalar]) -> CoreValues:
        """Add the states and the arithmetic of one step, given each sensor's guarded value and whether it is usable.

        A step that varies follows the sensors.
        """

    @abstractmethod
    def describe(self) -> Description: ...
