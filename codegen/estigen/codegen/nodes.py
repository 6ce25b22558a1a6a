"""What a graph is made of: nodes, the regions that they lie in, and the data that they carry.

Besides the elementwise `OPERATIONS` and `FUNCTIONS`, a node is one of these. The optimiser expands the last three.

| op | operands | data | value |
|---|---|---|---|
| literal | | the number | |
| input, state | | its position in the program | |
| constant | | a `Constant` | |
| copy | any | a `Place`, or None | the operand, in a statement of its own |
| select | condition, two values | a branch's first arm, or None | |
| pick | vector | an index | one element |
| gather | vector | indices: a range, or with whole tensors a tuple | some elements |
| concat | scalars and vectors | | all of them |
| at | vector, int | an offset | the element at int + offset, for one int or for a vector of them |
| search | axis, real | | the last interval that starts at or below the real; the first if none does |
| linear | vector | a `Matrix` | their product, summed along each row from its first entry |
| product | two matrices, row by row | (rows, inner, columns) | their product, summed in the same way |
| largest, total, any | vector | | taken from the first element on. For ONNX the optimiser expands `any` |
| carried | its first value | (loop, position) | a value that a loop carries |
| repeat | | a loop | runs that loop |
| final | the repeat | a carried node | its last value |
| polynomial | vector | `Polynomials` | their values |
| lookup | one or two coordinates | (a table's `Constant`, an axis or None) | its value, or its slope along that axis |
| pow | base, exponent | | |
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from scipy.sparse import csr_array

from estigen.codegen.operations import Array, Kind

TOP = -1
"""The scope of the nodes that are in no loop."""
BODY = 0
"""The region of the nodes that are in no other."""
SECONDS_OFF = -1
"""The position of the one input of a program's `restore`."""
REDUCTIONS = ("largest", "total", "any")

RegionKind = Literal["body", "function", "loop", "map", "then", "else"]


class Node(NamedTuple):
    op: str
    args: tuple[int, ...]
    data: Any
    kind: Kind
    size: int | None
    scope: int


class Origin(NamedTuple):
    """Where a node was written: its region, and its section's comment."""

    region: int = BODY
    comment: str = ""


@dataclass(frozen=True)
class Region:
    """A part of a routine. It shapes the C and its cost, and changes no value.

    A loop runs, and a map has instances, `count` times. The `else` arm of a branch follows its `then`. A function that
    is `reused` hands on only what it copies to a place, so that each of its calls is the same code.
    """

    kind: RegionKind
    parent: int
    name: str = ""
    comment: str = ""
    count: int = 1
    reused: bool = False


@dataclass
class Loop:
    """`parent` is the scope around it. `following` has each carried node's value in the next turn."""

    region: int
    count: int
    parent: int
    following: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Axis:
    """Named indices. In C each is `NAME_<name>_<label>`."""

    name: str
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Place:
    """An element of an array: of the state at the position `array`, or else of the working array of that name."""

    array: int | str
    index: tuple[int, ...] = ()
    axes: tuple[Axis, ...] = ()


@dataclass(frozen=True, eq=False)
class Constant:
    """A named scalar or flat array, which is never folded into other numbers. `shape` is what it stands for.

    A `tunable` one is the user's, and keeps its name exactly. One that is not `calibratable` is part of the code. A
    table's values have its `axes`, and a polynomial's coefficients have their terms as `labels`.
    """

    name: str
    numbers: Array
    description: str = ""
    unit: str = ""
    tunable: bool = False
    shape: tuple[int, ...] = ()
    axes: tuple["Constant", ...] = ()
    labels: tuple[str, ...] = ()
    kind: Kind = "real"
    calibratable: bool = True


@dataclass(frozen=True, eq=False)
class Matrix:
    """`entries @ x + offset`. After the optimiser there is no offset."""

    name: str
    entries: csr_array
    offset: Array | None = None


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Element i is the sum over terms k of `coefficients[i, k] * prod(x ** powers[k])`."""

    name: str
    powers: Array
    coefficients: Array
