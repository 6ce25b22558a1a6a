"""Where a program's values live in C: the names of its constants, the members of its state, and its literals."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, chain, count, pairwise, takewhile

import numpy as np

from estigen.codegen.errors import CodegenError
from estigen.codegen.names import LINKED_CHARACTERS, Namer, check_names, identifier
from estigen.codegen.nodes import Axis, Constant, Matrix
from estigen.codegen.operations import Array, Format, Kind
from estigen.codegen.passes.optimiser import Optimised
from estigen.codegen.program import Macro, Port, Program, State, spans

LONGEST_SHIFTED_LINE = 5
"""Shifting a longer delay line takes more instructions than a ring does."""

_MOST_BANDS, _WIDEST_BAND = 12, 16
_LIMITS = ("_envelope", "_plausible", "_bounds")
"""Users know the constants whose names end so, as they know the tunable ones."""


@dataclass(frozen=True)
class Member:
    """A state as a member of the C struct; `first` is its place in the canonical state.

    A ring holds every value twice, so that its taps are at fixed offsets from the member `head`. Rings of one length
    share their head.
    """

    name: str
    state: State
    first: int
    head: str | None

    @property
    def length(self) -> int:
        return (self.state.size or 1) * (2 if self.head else 1)


@dataclass(frozen=True, eq=False)
class Definition:
    """A constant of the C file. Those with a `source` are numbers of the design; the others index them."""

    name: str
    type: str
    numbers: Array
    description: str
    source: Constant | None = None

    @property
    def calibratable(self) -> bool:
        return self.source is not None and self.source.calibratable


@dataclass(frozen=True)
class Band:
    """Consecutive rows of one pattern, whose weights begin at `start`."""

    rows: range
    start: int
    shifts: tuple[int, ...]


@dataclass(frozen=True)
class Rows:
    """The names of a matrix's arrays. A full matrix has only `weights`, row by row.

    Otherwise row i has the entries from `starts[pattern[i]]` to the next start, and an entry lies in column
    `i + shifts[entry]`. Rows that are the same but for that shift share a pattern, so a stencil is stored once.
    A matrix of a few `bands` needs no index arrays: each band is a loop with its shifts written out.
    """

    weights: str
    bands: tuple[Band, ...] = ()
    shifts: str = ""
    starts: str = ""
    pattern: str = ""


def literal(number: float, number_format: Format, what: str = "A number of the design") -> str:
    """The shortest C constant that gives the nearest number of the format."""
    if number_format.dtype is np.int32:
        return str(int(number)) if number > np.iinfo(np.int32).min else "INT32_MIN"
    if abs(number) == number_format.largest:
        return "-" * (number < 0) + number_format.largest_macro
    if not abs(number) < number_format.largest:
        remedy = 'Rescale its units, or set arithmetic = "float64".' if math.isfinite(number) else "It must be finite."
        raise CodegenError(f"{what} is {number:g}, which a {number_format.real} cannot hold. {remedy}")
    return str(number_format.dtype(number)) + number_format.suffix


class Layout:
    """What the functions of one C file share."""

    def __init__(self, optimised: Optimised) -> None:
        self.program = program = optimised.program
        self.format = optimised.format
        self.prefix = f"{program.name}_fn"
        procedures = (optimised.step, optimised.restore)
        data = [procedure.graph.nodes[index].data for procedure in procedures for index in procedure.live]
        constants = [entry.name for entry in data if isinstance(entry, Constant) and entry.tunable]
        inputs, outputs = ([port.name for port in ports] for ports in (program.inputs, program.outputs))
        check_names(program.name, inputs, outputs, _tunable_names(program))
        self.macros = _macros(program)
        macro_names = [f"{program.name.upper()}_{name}" for name in ("RECORD_LAYOUT", *self.macros)]
        if clashes := set(macro_names) & {*inputs, *outputs, *(f"{program.name}_{name}" for name in constants)}:
            raise CodegenError(f"{min(clashes)!r} is a macro of the generated header. Choose another name.")
        own = (
            "init",
            "step",
            "save",
            "restore",
            "state",
            "status",
            "record",
            program.inputs_name,
            program.outputs_name,
        )
        self._namer = Namer(
            [*macro_names, *(f"{program.name}_{name}" for name in (*own, *constants))], f"{self.prefix}_"
        )
        limits = [entry.name for entry in data if isinstance(entry, Constant) and entry.name.endswith(_LIMITS)]
        self._linked = {f"{program.name}_{name}"[:LINKED_CHARACTERS] for name in (*own, *constants, *limits)}
        self.axes: dict[Axis, list[str]] = {}
        for axis in (*(state.axis for state in program.states), *(a for d in data for a in getattr(d, "axes", ()))):
            if isinstance(axis, Axis) and axis not in self.axes:
                hints = (f"{program.name.upper()}_{axis.name}_{identifier(label)}" for label in axis.labels)
                self.axes[axis] = list(map(self._namer, hints))
        self.members = _members(optimised, self.local_namer())
        self.definitions: list[Definition] = []
        self._constants: dict[tuple[str, bool, bytes], str] = {}
        self._matrices: dict[tuple[object, ...], Rows] = {}
        for entry in data:
            if isinstance(entry, Matrix):
                self.matrix(entry)
            if isinstance(entry, Constant):
                self.constant(entry)

    def constant(self, named: Constant) -> str:
        """The constant's name in C."""
        key = (named.name, named.tunable, named.numbers.tobytes())
        if key not in self._constants:
            hint = f"{self.program.name}_{named.name}"
            namer = self._linked_name if named.calibratable else self.file_name
            self._constants[key] = name = hint if named.tunable else namer(named.name)
            self.definitions.append(Definition(name, self.type(named.kind), named.numbers, named.description, named))
        return self._constants[key]

    def matrix(self, matrix: Matrix) -> Rows:
        """The matrix's arrays in C. Equal matrices share them."""
        entries = matrix.entries
        key = (entries.shape, *(array.tobytes() for array in (entries.indptr, entries.indices, entries.data)))
        if key not in self._matrices:
            self._matrices[key] = self._matrix(matrix)
        return self._matrices[key]

    def state_element(self, position: int, element: int | None = None) -> str:
        member = self.members[position]
        if element is None:
            return f"state->{member.name}"
        return f"state->{member.name}[{self.axes[member.state.axis][element] if member.state.axis else element}]"

    def local_namer(self, *parameters: str) -> Namer:
        return Namer([*self._namer.taken, *parameters, "i", "j", "k", "sum"], self._namer.kept)

    def type(self, kind: Kind) -> str:
        return {"real": self.format.real, "int": self.format.integer, "bool": "bool"}[kind]

    def file_name(self, hint: str) -> str:
        return self._namer(f"{self.program.name}_{hint}")

    def _linked_name(self, hint: str) -> str:
        """A calibration build makes the constant external. A number goes where a linker that cuts names sees it."""
        room = LINKED_CHARACTERS - len(self.program.name) - 1
        if hint.endswith(_LIMITS):
            return self.file_name(hint)
        numbered = (f"{number}_{hint}" for number in takewhile(lambda number: len(str(number)) <= room, count(2)))
        for attempt in chain([hint], numbered):
            name = self.file_name(attempt)
            if name[:LINKED_CHARACTERS] not in self._linked:
                self._linked.add(name[:LINKED_CHARACTERS])
                return name
        return self.file_name(hint)

    def _matrix(self, matrix: Matrix) -> Rows:
        entries, name = matrix.entries, matrix.name
        if entries.nnz == math.prod(entries.shape):
            full = Constant(f"{name}_weights", entries.data, f"The weights of {name}", shape=entries.shape)
            return Rows(self.constant(full))
        patterns: dict[tuple[tuple[int, ...], tuple[float, ...]], int] = {}
        pattern_of_row = []
        for row in range(entries.shape[0]):
            span = slice(entries.indptr[row], entries.indptr[row + 1])
            key = (tuple((entries.indices[span] - row).tolist()), tuple(entries.data[span].tolist()))
            pattern_of_row.append(patterns.setdefault(key, len(patterns)))
        shifts, numbers = zip(*patterns, strict=True)
        weights = self.constant(
            Constant(f"{name}_weights", np.concatenate(numbers), f"The weights of {name}, by pattern")
        )
        starts = [0, *accumulate(map(len, shifts))]
        edges = [*np.flatnonzero(np.diff(pattern_of_row, prepend=-1)).tolist(), len(pattern_of_row)]
        # A band of empty rows would be a loop that compilers turn into a call of memset.
        if len(edges) - 1 <= _MOST_BANDS and all(0 < len(pattern) <= _WIDEST_BAND for pattern in shifts):
            bands = [(range(first, stop), pattern_of_row[first]) for first, stop in pairwise(edges)]
            return Rows(weights, tuple(Band(rows, starts[pattern], shifts[pattern]) for rows, pattern in bands))
        return Rows(
            weights,
            shifts=self._indices(f"{name}_shifts", list(chain(*shifts)), "Each weight's column minus its row"),
            starts=self._indices(f"{name}_starts", starts, "Where each pattern starts"),
            pattern=self._indices(f"{name}_pattern", pattern_of_row, "The pattern of each row"),
        )

    def _indices(self, hint: str, indices: list[int], description: str) -> str:
        dtype = next(dtype for dtype in (np.int8, np.int16, np.int32) if max(map(abs, indices)) <= np.iinfo(dtype).max)
        name = self.file_name(hint)
        self.definitions.append(Definition(name, f"{dtype.__name__}_t", np.array(indices, dtype), description))
        return name


def _tunable_names(program: Program) -> list[str]:
    return [each.name for entry in program.constants if entry.tunable for each in (entry, *entry.axes)]


def _members(optimised: Optimised, namer: Namer) -> list[Member]:
    members = []
    heads: dict[int | None, str] = {}
    states = optimised.program.states
    for position, (state, span) in enumerate(zip(states, spans(states), strict=True)):
        only_pushed = (
            position in optimised.step.pushes and not state.persist and position not in optimised.restore.updates
        )
        ring = only_pushed and (state.size or 1) > LONGEST_SHIFTED_LINE
        if ring and state.size not in heads:
            heads[state.size] = namer(f"head_of_{state.size}")
        members.append(Member(namer(state.name), state, span.start, heads[state.size] if ring else None))
    return members


def _macros(program: Program) -> dict[str, Macro]:
    def of_ports(word: str, ports: tuple[Port, ...]) -> list[Macro]:
        sizes = [Macro(f"{word}_{port.name}_SIZE", port.size) for port in ports if port.size]
        return [Macro(f"{word}_COUNT", sum(not port.flag for port in ports)), *sizes]

    words = ("SENSOR", "TARGET") if program.inputs_name == "sensors" else ("INPUT", "OUTPUT")
    macros = [
        Macro("VALID", 0, "The status when no bit is set"),
        *(Macro(bit.name, bit.mask, bit.description) for bit in program.status),
        *of_ports(words[0], program.inputs),
        *of_ports(words[1], program.outputs),
        *program.macros,
    ]
    for name, uses in Counter(macro.name for macro in macros).items():
        if uses > 1 or not (name.isascii() and f"_{name}".isidentifier()):
            raise CodegenError(f"{name!r} cannot be a macro of the generated header: it is taken, or not a name in C.")
    return {macro.name: macro for macro in macros}
