"""The program: one step of an estimator or a plant model, as ports, states and a graph.

Write one with `estigen.codegen.builder.Builder`. Every value is a scalar or a vector, and is assigned once. A routine
reads the state as it was when the step began; the state changes when the step ends.

The canonical state is the flat vector of `Program.states` in order, a delay line newest first. It starts at zero.
Rows of inputs and of outputs are flat in the same way, with a flag as 0 or 1.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from estigen.codegen.graph import Procedure
from estigen.codegen.nodes import Axis, Constant
from estigen.codegen.operations import Arithmetic, Kind

Numbers = NDArray[np.float64]

WARMING_UP, OUTSIDE_ENVELOPE, NOT_FINITE = 1, 2, 4
"""The masks of the status bits."""


@dataclass(frozen=True)
class Port:
    """An input or an output, under the user's name. `size` is None for a scalar.

    `range` is an input's envelope or an output's bounds. It is documented and verified, and the graph enforces it.
    `wraps` marks an angle whose period is that range. A `flag` is a `bool` in C.
    """

    name: str
    size: int | None = None
    unit: str = ""
    description: str = ""
    range: tuple[float, float] | None = None
    wraps: bool = False
    flag: bool = False


@dataclass(frozen=True)
class State:
    """Memory between steps. A `line` holds past values of a scalar, newest first. What `persist`s is saved.

    An array may have an `axis` of named indices. A counter is of the `kind` "int". One with a `period` counts the
    phases of a cycle, between which a `scratch` array holds nothing.
    """

    name: str
    size: int | None = None
    unit: str = ""
    description: str = ""
    line: bool = False
    persist: bool = False
    kind: Kind = "real"
    axis: Axis | None = None
    period: int = 0
    scratch: bool = False


@dataclass(frozen=True)
class StatusBit:
    mask: int
    name: str
    description: str = ""


@dataclass(frozen=True)
class Macro:
    """A number for the header, as `NAME_<name>` with NAME in upper case."""

    name: str
    number: int | float
    description: str = ""


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """The floating-point program that one on counts was made from, and the value of a count in each flat column."""

    origin: "Program"
    input_scales: Numbers
    state_scales: Numbers
    output_scales: Numbers


@dataclass(frozen=True, eq=False)
class Program:
    """One step, and what to do on restoring a saved record. The two share a graph.

    `restore` sees the saved values in the states that persist, and zero in the others. A record is accepted if it has
    the number `record_layout`. `notes` are lines of text for the top of the C files, and `metadata` is text for the
    ONNX model. `inputs_name` and `outputs_name` name the C structs and the ONNX tensors.
    """

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...]
    status: tuple[StatusBit, ...]
    step: Procedure
    restore: Procedure
    record_layout: int = 0
    arithmetic: Arithmetic = "float32"
    notes: tuple[str, ...] = ()
    macros: tuple[Macro, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    inputs_name: str = "sensors"
    outputs_name: str = "estimates"
    unroll: int = 64
    """In C, vectors of up to this many elements become scalars, which can be folded or dropped. Longer ones loop."""
    fixed: FixedPoint | None = None
    later_status: int = 0
    """The status bits that the files of an earlier release set in fewer cases than this program does."""

    @property
    def floating(self) -> "Program":
        """The program in floating point, which is what its ONNX model computes."""
        return self.fixed.origin if self.fixed else self

    @property
    def constants(self) -> list[Constant]:
        """The named constants and tables that were declared, whether or not a routine uses them."""
        return [node.data for node in self.step.graph.nodes if node.op == "constant"]

    @property
    def persists(self) -> bool:
        return any(state.persist for state in self.states)


def width(entries: Iterable[Port | State]) -> int:
    """The length of the flat row that holds these ports or states."""
    return sum(entry.size or 1 for entry in entries)


def spans(entries: Iterable[Port | State]) -> list[slice]:
    """Where each port or state lies in its flat row."""
    ends = np.cumsum([0, *(entry.size or 1 for entry in entries)]).tolist()
    return [slice(*ends[index : index + 2]) for index in range(len(ends) - 1)]
