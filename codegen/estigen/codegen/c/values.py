"""The C expression of each node of a routine, as one function reads it."""

import math
from collections.abc import Sequence

import numpy as np

from estigen.codegen.c.layout import Layout, literal
from estigen.codegen.c.schedule import Schedule
from estigen.codegen.c.text import Text, offset
from estigen.codegen.names import Namer, identifier, plain_name
from estigen.codegen.nodes import Node, Place
from estigen.codegen.operations import FUNCTIONS, OPERATIONS

_CHAINS = {"add": "+", "sub": "+", "mul": "*", "div": "*"}


class Storage:
    """What the functions of a routine share: each value's variable, and the members of the working struct."""

    def __init__(self, layout: Layout, schedule: Schedule, inputs: Sequence[str]) -> None:
        self.layout, self.schedule, self.inputs = layout, schedule, inputs
        self.variables: dict[int, str] = {}
        self.members: list[str] = []
        self._namer, self._arrays = layout.local_namer(), dict[str, str]()
        graph, procedure = schedule.graph, schedule.procedure
        self._owners = {
            index: bit.name.lower() for bit, index in zip(layout.program.status, procedure.status, strict=False)
        }
        self._owners |= {index: plain_name(name) for index, name in graph.names.items()}
        self._parts = {index for index in procedure.live if index not in self._owners}
        for index in reversed(procedure.live):
            users = schedule.users[index]
            self._owners.setdefault(index, self._owners.get(users[0], "value") if users else "value")

    def hint(self, index: int) -> str:
        """A value without a name is a part of the first that needs it."""
        return identifier(self._owners[index] + " part" * (index in self._parts))

    def place(self, place: Place, node: Node) -> str:
        layout = self.layout
        if isinstance(place.array, int):
            return layout.state_element(place.array, *place.index)
        if place.array not in self._arrays:
            name = self._arrays[place.array] = self._namer(place.array)
            self.members.append(f"{layout.type(node.kind)} {name}" + "".join(f"[{len(a.labels)}]" for a in place.axes))
        indices = (layout.axes[axis][index] for axis, index in zip(place.axes, place.index, strict=True))
        return f"work->{self._arrays[place.array]}" + "".join(f"[{index}]" for index in indices)

    def member(self, index: int) -> str:
        node, name = self.schedule.graph.nodes[index], self._namer(self.hint(index))
        self.members.append(f"{self.layout.type(node.kind)} {name}" + f"[{node.size}]" * bool(node.size))
        return f"work->{name}"


class Reader:
    """`prologue` gathers the declarations that the function needs first.

    In a reused function, whatever it is given gets a local name, so that its arithmetic reads as the user's.
    """

    def __init__(self, storage: Storage, namer: Namer, region: int) -> None:
        self._storage, self._layout, self._graph = storage, storage.layout, storage.schedule.graph
        self.namer, self.region, self.prologue = namer, region, list[str]()
        self._local: dict[int, Text] = {}

    def __call__(self, index: int) -> Text:
        node, storage = self._graph.nodes[index], self._storage
        if index in self._local:
            return self._local[index]
        if index in storage.variables:
            text = Text(storage.variables[index])
            is_given = storage.schedule.function_of(storage.schedule.region[index]) != self.region
            if is_given and self._graph.regions[self.region].reused and not node.size:
                return self._alias(index, text)
            return text
        element = "[@]" if node.size else ""
        match node.op:
            case "literal":
                return self._literal(node)
            case "input":
                return Text(storage.inputs[node.data] + element)
            case "constant":
                return Text(self._layout.constant(node.data) + element)
            case "state":
                return self._state(index)
            case "final":
                return self(node.data)
            case "pick":
                source = self._graph.nodes[node.args[0]]
                if source.op == "state" and self._layout.members[source.data].head is None:
                    return Text(self._layout.state_element(source.data, node.data))
                return Text(self(node.args[0]).at(str(node.data)))
            case "gather":
                start, step = node.data.start, node.data.step
                steps = "@" if abs(step) == 1 else f"({abs(step)} * @)"
                return Text(self(node.args[0]).at(offset(steps, start) if step > 0 else f"{start} - {steps}"))
        return self.computed(node)

    def computed(self, node: Node) -> Text:
        """The expression of an elementwise node."""
        prefix, form, args = self._layout.prefix, self._layout.format, [self(arg) for arg in node.args]
        if node.op == "copy":
            return args[0]
        if node.op == "at":
            return Text(args[0].at(offset(args[1].code, node.data)), plain=False)
        if node.op == "search":
            intervals = (self._graph.nodes[node.args[0]].size or 1) - 1
            return Text(f"{prefix}_interval({args[0].code.removesuffix('[@]')}, {intervals}, {args[1].code})", False)
        if node.op in FUNCTIONS:
            return Text(f"{prefix}_{node.op}({', '.join(arg.code for arg in args)})", plain=False)
        pattern, chain = OPERATIONS[node.op].c, _CHAINS.get(node.op, node.op)
        if node.op in ("lt", "le") and node.args[0] in self._graph.steady:
            pattern, args = pattern.replace("<", ">"), args[::-1]
        if node.op in ("add", "mul") and args[1].chain == chain != args[0].chain:
            args = args[::-1]
        call = pattern.startswith("{p}")
        operands = [arg.code if call else arg.operand for arg in args]
        if node.op == "select" and node.kind == "int" and node.size:
            # To MISRA, a choice between two small literals is narrower than the counter that takes it.
            literals = [self._graph.number(arg) is not None for arg in node.args[1:]]
            operands[1:] = [f"({form.integer})" * all(literals) + operand for operand in operands[1:]]
        if chain in ("+", "*", "and", "or") and args[0].chain == chain:
            operands[0] = args[0].code
        code = pattern.format(*operands, p=prefix, real=form.real, integer=form.integer)
        return Text(code, plain=False, chain="" if call else chain)

    def _alias(self, index: int, text: Text) -> Text:
        node, home = self._graph.nodes[index], self._storage.schedule.homes.get(index)
        label = identifier(home.axes[-1].labels[home.index[-1]]) if home and home.axes else self._storage.hint(index)
        self._local[index] = Text(self.namer(label))
        self.prologue.append(f"const {self._layout.type(node.kind)} {self._local[index].code} = {text.code};")
        return self._local[index]

    def _literal(self, node: Node) -> Text:
        number, form = node.data, self._layout.format
        if node.kind != "real":
            return Text(str(number).lower(), chain="neg" * (number < 0))
        if math.isfinite(number):
            return Text(literal(number, form), chain="neg" * (number < 0))
        bits = np.array(number if math.isinf(number) else np.nan, form.dtype).view(f"u{form.bytes}")
        return Text(f"{self._layout.prefix}_from_bits(0x{int(bits):X}U)")

    def _state(self, index: int) -> Text:
        node = self._graph.nodes[index]
        member = self._layout.members[node.data]
        if member.head is None:
            return Text(f"state->{member.name}" + "[@]" * bool(node.size))
        taps, head = self.namer(member.name), f"(state->{member.head} < {node.size}U) ? state->{member.head} : 0U"
        self.prologue.append(f"const {self._layout.format.real} *const {taps} = &state->{member.name}[{head}];")
        self._local[index] = Text(f"{taps}[@]")
        return self._local[index]
