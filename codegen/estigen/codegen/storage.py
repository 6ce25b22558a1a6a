"""A program as plain data for `design.json`, and back. This is a released format.

Nodes are listed in order, and name their operands by their place in that list. A node's region and comment are those of
the one before unless it gives its own. Reading checks every node as the builder would, and executes nothing.
"""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy.sparse import csr_array

from estigen.codegen import vectors
from estigen.codegen.errors import CodegenError
from estigen.codegen.expressions import lookup
from estigen.codegen.graph import Graph, Parts, Procedure
from estigen.codegen.names import identifier
from estigen.codegen.nodes import BODY, SECONDS_OFF, Axis, Constant, Matrix, Node, Origin, Place, Polynomials, Region
from estigen.codegen.operations import FORMATS, FUNCTIONS, OPERATIONS
from estigen.codegen.program import Macro, Port, Program, State, StatusBit, width
from estigen.codegen.terms import Term

_LARGEST = 1 << 24
_Index = Annotated[int, Field(ge=0, le=_LARGEST)]


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _StoredNode(_Entry):
    op: str
    args: tuple[_Index, ...] = ()
    data: Any = None
    name: str | None = None
    region: _Index | None = None
    comment: str | None = None


class _StoredConstant(_Entry):
    name: str
    numbers: float | tuple[float, ...]
    description: str = ""
    unit: str = ""
    tunable: bool = False
    shape: tuple[_Index, ...] = ()
    axes: tuple["_StoredConstant", ...] = ()
    labels: tuple[str, ...] = ()
    kind: Literal["real", "int"] = "real"
    calibratable: bool = True


class _StoredRoutine(_Entry):
    outputs: tuple[Parts, ...] = ()
    status: Parts = ()
    updates: dict[_Index, Parts] = {}
    pushes: dict[_Index, int] = {}


class _StoredProgram(_Entry):
    name: str
    arithmetic: Literal["float32", "float64"]
    notes: tuple[str, ...] = ()
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...]
    status: tuple[StatusBit, ...]
    macros: tuple[Macro, ...] = ()
    metadata: dict[str, str] = {}
    record_layout: Annotated[int, Field(ge=0, lt=1 << 32)] = 0
    later_status: _Index = 0
    unroll: _Index
    constants: tuple[_StoredConstant, ...]
    axes: tuple[Axis, ...] = ()
    regions: tuple[Region, ...] = ()
    nodes: tuple[_StoredNode, ...]
    step: _StoredRoutine
    restore: _StoredRoutine = _StoredRoutine()


_AS_THEY_ARE = _StoredProgram.model_fields.keys() & {each.name for each in fields(Program)} - {"step", "restore"}


def dumped(program: Program) -> dict[str, Any]:
    """Of an estimator's program in floating point, with only the nodes that it needs."""
    writer = _Writer(program)
    stored = _StoredProgram(
        **{name: getattr(program, name) for name in _AS_THEY_ARE},
        nodes=writer.nodes,
        constants=tuple(map(_stored_constant, writer.constants)),
        axes=tuple(writer.axes),
        regions=tuple(program.step.graph.regions[1:]),
        step=writer.routine(program.step),
        restore=writer.routine(program.restore),
    )
    return stored.model_dump(mode="json", exclude_defaults=True)


def loaded(content: Any) -> Program:
    """Raises pydantic's `ValidationError`, `CodegenError`, or a `LookupError`, `TypeError` or `ValueError`."""
    stored = _StoredProgram.model_validate(content)
    named: list[State | StatusBit | Axis | Region] = [*stored.states, *stored.status, *stored.axes, *stored.regions]
    _check_names(each.name for each in named if each.name)
    entries: list[Port | State] = [*stored.inputs, *stored.outputs, *stored.states]
    if any(not 0 < (1 if entry.size is None else entry.size) <= _LARGEST for entry in entries):
        raise CodegenError("A port or a state has an impossible size.")
    reader = _Reader(stored)
    step, restore = reader.routine(stored.step, stored.outputs), reader.routine(stored.restore, ())
    if len(step.status) != len(stored.status):
        raise CodegenError("The status bits and their conditions differ in number.")
    return Program(**{name: getattr(stored, name) for name in _AS_THEY_ARE}, step=step, restore=restore)


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        if name != identifier(name):
            raise CodegenError(f"{name!r} cannot be a name in C.")


def _stored_constant(constant: Constant) -> _StoredConstant:
    changes = {"numbers": constant.numbers.tolist(), "axes": tuple(map(_stored_constant, constant.axes))}
    return _StoredConstant(**vars(constant) | changes)


def _constant(stored: _StoredConstant) -> Constant:
    # The user's own names are checked with the other names of the C.
    _check_names([] if stored.tunable else [stored.name])
    numbers = np.array(stored.numbers, dtype=np.int64 if stored.kind == "int" else np.float64)
    axes = tuple(map(_constant, stored.axes))
    if numbers.size != np.prod(stored.shape) or (axes and stored.shape != tuple(a.numbers.size for a in axes)):
        raise CodegenError(f"The numbers of {stored.name} do not have its shape.")
    return Constant(**dict[str, Any](stored, numbers=numbers, axes=axes))


class _Writer:
    def __init__(self, program: Program) -> None:
        self.graph = graph = program.step.graph
        self.places = {index: place for place, index in enumerate(sorted({*program.step.live, *program.restore.live}))}
        self.constants: dict[Constant, int] = {}
        self.axes: dict[Axis, int] = {}
        nodes, before = [], Origin()
        for index in self.places:
            node, origin = graph.nodes[index], graph.origins[index]
            moved: dict[str, Any] = {
                key: new for key, new, old in zip(Origin._fields, origin, before, strict=True) if new != old
            }
            args = tuple(self.places[arg] for arg in node.args)
            nodes.append(
                _StoredNode(op=node.op, args=args, data=self._data(node), name=graph.names.get(index), **moved)
            )
            before = origin
        self.nodes = tuple(nodes)

    def routine(self, procedure: Procedure) -> _StoredRoutine:
        return _StoredRoutine(**_renumbered(procedure, self.places))

    def _data(self, node: Node) -> Any:
        data = node.data
        match node.op:
            case "literal":
                return repr(data) if node.kind == "real" and not np.isfinite(data) else data
            case "constant":
                return self.constants.setdefault(data, len(self.constants))
            case "lookup":
                return [self.constants.setdefault(data[0], len(self.constants)), data[1]]
            case "copy" if data:
                return [data.array, data.index, [self.axes.setdefault(axis, len(self.axes)) for axis in data.axes]]
            case "gather":
                return [data.start, data.stop, data.step]
            case "linear":
                arrays = (data.entries.indptr, data.entries.indices, data.entries.data, data.offset)
                return [data.name, *(array.tolist() for array in arrays)]
            case "polynomial":
                return [data.name, data.powers.tolist(), data.coefficients.tolist()]
            case "carried":
                return None
            case "repeat":
                following = self.graph.loops[data].following
                return [[self.places[a], self.places[b]] for a, b in following.items() if a in self.places]
            case "final":
                return self.places[data]
        return data


def _renumbered(routine: Procedure | _StoredRoutine, places: dict[int, int]) -> dict[str, Any]:
    return {
        "outputs": tuple(tuple(places[part] for part in parts) for parts in routine.outputs),
        "status": tuple(places[index] for index in routine.status),
        "updates": {state: tuple(places[part] for part in parts) for state, parts in routine.updates.items()},
        "pushes": {state: places[index] for state, index in routine.pushes.items()},
    }


class _Reader:
    def __init__(self, stored: _StoredProgram) -> None:
        self.stored, self.constants = stored, [_constant(constant) for constant in stored.constants]
        self.graph = graph = Graph(FORMATS[stored.arithmetic])
        for region in stored.regions:
            if not (
                BODY <= region.parent < len(graph.regions) and 0 < region.count <= _LARGEST and region.kind != "body"
            ):
                raise CodegenError("A region does not lie in an earlier one.")
            graph.open_region(region)
        self.indices: dict[int, int] = {}
        self.finals: dict[int, int] = {}
        origin = Origin()
        for place, node in enumerate(stored.nodes):
            origin = origin._replace(**node.model_dump(include={"region", "comment"}, exclude_none=True))
            if node.op == "carried" and (graph.scope < 0 or graph.loops[graph.scope].region != origin.region):
                graph.open_loop(origin.region)
            graph.origin, known = origin, len(graph.nodes)
            index = self.indices[place] = self._added(node.op, [self.indices[arg] for arg in node.args], node.data)
            graph.origins[known:] = [origin] * (len(graph.nodes) - known)
            if node.name is not None:
                graph.names[index] = node.name

    def routine(self, stored: _StoredRoutine, outputs: tuple[Port, ...]) -> Procedure:
        procedure, states = Procedure(self.graph, **_renumbered(stored, self.indices)), self.stored.states
        filled: list[tuple[Port | State, Parts]] = list(zip(outputs, procedure.outputs, strict=True))
        filled += [(states[position], parts) for position, parts in procedure.updates.items()]
        filled += [(replace(states[position], size=None), (index,)) for position, index in procedure.pushes.items()]
        for entry, parts in filled:
            if width([entry]) != sum(self.graph.nodes[part].size or 1 for part in parts):
                raise CodegenError(f"{entry.name} is given another number of values than it has.")
        return procedure

    def _added(self, op: str, args: list[int], data: Any) -> int:
        graph, stored = self.graph, self.stored
        terms = [Term(graph, arg) for arg in args]
        match op, len(args):
            case "literal", 0:
                kind: Any = {bool: "bool", int: "int"}.get(type(data), "real")
                return graph.literal(data if kind != "real" else float(data), kind)
            case "input", 0:
                port = Port("seconds") if data == SECONDS_OFF else stored.inputs[_place(data)]
                return graph.node(op, (), data, "bool" if port.flag else "real", port.size)
            case "state", 0:
                return graph.node(op, (), data, stored.states[_place(data)].kind, stored.states[data].size)
            case "constant", 0:
                return graph.constant(self.constants[data])
            case "lookup", _:
                table = Term(graph, graph.constant(self.constants[data[0]]))
                return lookup(table, terms, None if data[1] is None else _place(data[1])).index
            case "copy", 1:
                return graph.copy(args[0], data and self._place_of(*data))
            case "pick", 1:
                return graph.pick(args[0], _place(data))
            case "gather", 1:
                return vectors.part(terms[0], range(*data)).index
            case "concat", _:
                return graph.concat(args)
            case "at", 2:
                return graph.node(op, tuple(args), _place(data), terms[0].kind, terms[1].size)
            case "largest" | "total" | "any", 1:
                return int(vectors.reduced(op, terms[0]).index)
            case "product", 2:
                return vectors.product(terms[0], terms[1], _place(data[1])).index
            case "linear" | "polynomial", 1:
                return self._mapped(op, terms[0], *data)
            case "carried", 1:
                return graph.carry(args[0])
            case "repeat", 0:
                self.finals = graph.close_loop({self.indices[a]: self.indices[b] for a, b in data})
                return graph.nodes[next(iter(self.finals.values()))].args[0]
            case "final", 1:
                return self.finals[self.indices[data]]
        operands = OPERATIONS[op].operands if op in OPERATIONS else 2 if op in ("atan2", "pow") else op in FUNCTIONS
        if not args or len(args) != operands or (data is not None and graph.regions[_place(data)].kind != "then"):
            raise CodegenError(f"There is no operation {op!r} of {len(args)} operands.")
        return graph.apply(op, *args, branch=data)

    def _place_of(self, array: int | str, index: list[int], axes: list[int]) -> Place:
        _check_names([array] if isinstance(array, str) else [])
        named = tuple(self.stored.axes[axis] for axis in axes)
        sizes = [len(axis.labels) for axis in named] or [self.stored.states[_place(array)].size or 0]
        if not all(_place(place) < size for place, size in zip(index, sizes, strict=True)):
            raise CodegenError(f"A place lies outside the array {array!r}.")
        return Place(array, tuple(index), named)

    def _mapped(self, op: str, source: Term, name: str, *arrays: Any) -> int:
        _check_names([name])
        data: Matrix | Polynomials
        if op == "linear":
            starts, columns, weights, offset = arrays
            entries = csr_array((np.array(weights, float), columns, starts), shape=(rows := len(offset), source.size))
            entries.check_format(full_check=True)
            data = Matrix(name, entries, np.array(offset, float))
        else:
            data = Polynomials(name, np.array(arrays[0], np.int64), np.array(arrays[1], float))
            rows, count = data.coefficients.shape
            if data.powers.shape != (count, source.size) or not np.isin(data.powers, range(65)).all():
                raise CodegenError(f"The powers of {name} do not fit its variables.")
        return self.graph.node(op, (source.index,), data, "real", rows)


def _place(number: Any) -> int:
    if type(number) is not int or number < 0:
        raise CodegenError(f"{number!r} is no index.")
    return number
