"""The program: one step of an estimator or a plant model, as ports, constants and ordered stages.

Write one with `estigen.codegen.builder.Builder`. Every value is a scalar or a vector, is assigned once, and is
named by a `Value`. Nothing is reassociated or substituted across assignments; within one expression the order of a
sum or a product is SymPy's. Stages read the state as it was when the step began; it changes when the step ends.

The canonical state is the flat vector of `Program.states` in order, a delay line newest first. It starts at zero.
Rows of inputs and of outputs are flat in the same way, with a flag as 0 or 1.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import sympy
from numpy.typing import NDArray
from scipy.sparse import csr_array

Numbers = NDArray[np.float64]
Arithmetic = Literal["float32", "float64", "fixed"]

WARMING_UP, OUTSIDE_ENVELOPE, NOT_FINITE = 1, 2, 4
"""The masks of the status bits."""


class Value(sympy.Symbol):  # type: ignore[misc]
    """The name of a value in a program. It never equals a plain symbol, such as one of the user's."""

    __slots__ = ()


@dataclass(frozen=True)
class Port:
    """An input or an output, under the user's name. `size` is None for a scalar.

    `range` is an input's envelope or an output's bounds. It is documented and verified, and the stages enforce it.
    `wraps` marks an angle whose period is that range. A `flag` is a `bool` in C.
    """

    name: str
    value: Value
    size: int | None = None
    unit: str = ""
    description: str = ""
    range: tuple[float, float] | None = None
    wraps: bool = False
    flag: bool = False


@dataclass(frozen=True)
class State:
    """Memory between steps. A `line` holds past values of a scalar, newest first. What `persist`s is saved."""

    value: Value
    size: int | None = None
    unit: str = ""
    description: str = ""
    line: bool = False
    persist: bool = False

    @property
    def name(self) -> str:
        return str(self.value.name)


@dataclass(frozen=True)
class StatusBit:
    """A bit of the status, set when any of the conditions holds."""

    mask: int
    name: str
    description: str
    conditions: tuple[sympy.Basic, ...]


@dataclass(frozen=True, eq=False)
class Constant:
    """A named scalar or vector. It is never folded into other numbers, so it can be calibrated.

    A `tunable` one is the user's: it keeps `name` exactly, as `NAME_<name>` in C.
    """

    name: str
    value: Value
    numbers: Numbers
    unit: str = ""
    description: str = ""
    tunable: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    """A map over one or two rising axes, for `Lookup` and `Slope`. `numbers[i, j]` is at `axes[0][i], axes[1][j]`."""

    name: str
    value: Value
    axes: tuple[Numbers, ...]
    numbers: Numbers
    unit: str = ""
    description: str = ""
    tunable: bool = False


@dataclass(frozen=True)
class Block:
    """Ordered assignments, over scalars or elementwise over vectors."""

    assignments: tuple[tuple[Value, sympy.Basic], ...]
    comment: str = ""


@dataclass(frozen=True, eq=False)
class Linear:
    """The vector `matrix @ source + offset`."""

    result: Value
    source: sympy.Basic
    matrix: csr_array
    offset: Numbers
    comment: str = ""


@dataclass(frozen=True, eq=False)
class Polynomial:
    """The vector whose element i is the sum over terms k of `coefficients[i, k] * prod(source ** powers[k])`."""

    result: Value
    source: sympy.Basic
    powers: NDArray[np.int64]
    coefficients: Numbers
    comment: str = ""


@dataclass(frozen=True)
class Delay:
    """When the step ends, `newest` enters the delay line and its oldest value leaves."""

    line: Value
    newest: sympy.Basic
    comment: str = ""


@dataclass(frozen=True)
class Carried:
    """A value that a repeat carries: `current` starts as `initial`, becomes `following`, and ends as `final`."""

    current: Value
    initial: sympy.Basic
    following: sympy.Basic
    final: Value


@dataclass(frozen=True)
class Repeat:
    """Stages that run a fixed number of times."""

    count: int
    carried: tuple[Carried, ...]
    stages: tuple["Stage", ...]
    comment: str = ""


Stage = Block | Linear | Polynomial | Delay | Repeat


@dataclass(frozen=True)
class Routine:
    """Stages, and the new value of each state that they change."""

    stages: tuple[Stage, ...] = ()
    updates: Mapping[Value, sympy.Basic] = field(default_factory=dict)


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


SECONDS_OFF = Value("seconds_off")
"""The one input of `Program.restore`."""


@dataclass(frozen=True, eq=False)
class Program:
    """One step, and what to do on restoring a saved record.

    `restore` sees the saved values in the states that persist, and zero in the others. `notes` are lines of text
    for the top of the C files, and `metadata` is text for the ONNX model. `inputs_name` and `outputs_name` name the
    C structs and the ONNX tensors.
    """

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...]
    status: tuple[StatusBit, ...]
    constants: tuple[Constant, ...]
    tables: tuple[Table, ...]
    step: Routine
    restore: Routine = Routine()
    arithmetic: Arithmetic = "float32"
    notes: tuple[str, ...] = ()
    macros: tuple[Macro, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    inputs_name: str = "sensors"
    outputs_name: str = "estimates"
    unroll: int = 64
    """In C, vectors of up to this many elements become scalars, which can be folded or dropped. Longer ones loop."""
    fixed: FixedPoint | None = None

    @property
    def floating(self) -> "Program":
        """The program in floating point, which is what its ONNX model computes."""
        return self.fixed.origin if self.fixed else self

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
