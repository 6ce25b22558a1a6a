"""A procedure as C statements. A named or shared value gets a variable, and the rest is written where it is used."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from estigen.codegen.c_layout import Layout, literal
from estigen.codegen.c_text import WHOLE, Reads, Text, loop, offset, product_lines
from estigen.codegen.graph import TOP, Node, Parts, Procedure
from estigen.codegen.names import comment
from estigen.codegen.operations import FUNCTIONS, OPERATIONS

_LONGEST_INLINED = 56


@dataclass
class _Statement:
    lines: list[str]
    reads: Reads = frozenset()
    stores: list[str] = field(default_factory=list)


class Statements:
    """Writes one function's body. `inputs` are the C expressions of the procedure's inputs."""

    def __init__(self, layout: Layout, procedure: Procedure, inputs: Sequence[str], parameters: Sequence[str]) -> None:
        self.layout, self.procedure, self.graph, self.inputs = layout, procedure, procedure.graph, inputs
        self.namer = layout.local_namer(*parameters)
        self.texts: dict[int, Text] = {}
        self.statements: list[_Statement] = []
        self.defined_at: dict[str, int] = {}
        self._comment = ""
        self._inlinable = self._find_inlinable()
        self._run(TOP)

    def returning(self) -> list[str]:
        """The body of a function that returns the procedure's one output."""
        return [*self._lines(), f"return {self.texts[self.procedure.outputs[0][0]].code};"]

    def storing(self, outputs: Sequence[str] = (), bits: Sequence[str] = ()) -> list[str]:
        """The body of a function that writes these outputs, sets these bits in `status`, and updates `state`."""
        procedure, members = self.procedure, self.layout.members
        stores = [
            store
            for position, parts in procedure.updates.items()
            for store in self._stores(f"state->{members[position].name}", members[position].state.size, parts)
        ]
        pushed = {position: self._stable(node) for position, node in procedure.pushes.items()}
        self._section("Results" if outputs else "")
        for destination, parts in zip(outputs, procedure.outputs, strict=True):
            for target, text, count in self._placed(destination.removesuffix("[@]"), "@" in destination, parts):
                self._add(self._assignment(target, text, count), text.reads)
        for bit, node in zip(bits, procedure.status, strict=True):
            if self.graph.number(node) is not False:
                self._add([f"if ({self.texts[node].code}) {{", f"    status |= {bit};", "}"], self.texts[node].reads)
        self._store_early(stores)
        self._section("Advance the delay lines" if pushed else "")
        heads = {members[position].head: members[position].state.size for position in pushed}
        moved = {head: self._move(head, length) for head, length in heads.items() if head and length}
        for position, text in pushed.items():
            self._add(self._push(position, text.code, moved))
        return self._lines()

    def _find_inlinable(self) -> set[int]:
        graph = self.graph
        uses = Counter(self.procedure.results)
        kept = set()
        for index in self.procedure.live:
            node = graph.nodes[index]
            for arg in graph.needs(index):
                uses[arg] += 1
                elementwise = node.op in OPERATIONS or node.op in FUNCTIONS
                if not elementwise or (graph.nodes[arg].size, graph.nodes[arg].scope) != (node.size, node.scope):
                    kept.add(arg)
            if node.op == "select" and node.size is None:
                # cppcheck overlooks the brackets around such a branch, and reports it under MISRA rule 12.1.
                kept.update(arg for arg in node.args[1:2] if graph.nodes[arg].op in ("add", "sub", "mul", "div"))
        outputs = {part for parts in self.procedure.outputs for part in parts}
        return {
            index
            for index, count in uses.items()
            if count == 1 and index not in kept and (index not in graph.names or index in outputs)
        }

    def _lines(self) -> list[str]:
        return [line for statement in self.statements for line in (*statement.lines, *statement.stores)]

    def _add(self, lines: list[str], reads: Reads = frozenset()) -> None:
        self.statements.append(_Statement(lines, reads))

    def _section(self, text: str) -> None:
        if text and text != self._comment:
            self._add(["", f"/* {comment(text)} */"][not self.statements :])
            self._comment = text

    def _run(self, scope: int) -> None:
        for index in self.procedure.scopes[scope]:
            node = self.graph.nodes[index]
            if node.op == "repeat":
                self._repeat(index, node.data)
            elif node.op != "carried":
                self.texts[index] = self._text(
                    index, node, [self.texts[arg] for arg in node.args if node.op != "final"]
                )

    def _text(self, index: int, node: Node, args: list[Text]) -> Text:
        reads: Reads = frozenset().union(*(arg.reads for arg in args))
        element = "[@]" if node.size else ""
        match node.op:
            case "literal":
                return self._literal(node)
            case "input":
                return Text(self.inputs[node.data] + element)
            case "constant":
                return Text(self.layout.constant(node.data) + element)
            case "state":
                return self._state(node)
            case "final":
                return Text(self.texts[node.data].code)
            case "pick":
                exact = self.graph.nodes[node.args[0]].op == "state"
                return Text(
                    args[0].at(str(node.data)), frozenset((name, node.data) for name, _ in reads) if exact else reads
                )
            case "gather":
                start, step = node.data.start, node.data.step
                steps = "@" if abs(step) == 1 else f"({abs(step)} * @)"
                return Text(args[0].at(offset(steps, start) if step > 0 else f"{start} - {steps}"), reads)
            case "concat" | "linear" | "largest" | "total":
                name = self._name(index)
                self._define(name, self._vector_operation(name, node, args), reads)
                return Text(name + element)
        text = self._elementwise(node, args, reads)
        inline = index in self._inlinable and len(text.code) <= _LONGEST_INLINED
        return text if inline else self._variable(index, text)

    def _literal(self, node: Node) -> Text:
        number, form = node.data, self.layout.format
        if node.kind != "real":
            return Text(str(number).lower(), bracket=number < 0)
        if math.isfinite(number):
            return Text(literal(number, form), bracket=number < 0)
        bits = np.array(number if math.isinf(number) else np.nan, form.dtype).view(f"u{form.bytes}")
        return Text(f"{self.layout.prefix}_from_bits(0x{int(bits):X}U)")

    def _state(self, node: Node) -> Text:
        member = self.layout.members[node.data]
        storage = f"state->{member.name}"
        if member.head is None:
            return Text(storage + "[@]" * bool(node.size), frozenset([(storage, WHOLE)]))
        taps = self.namer(member.name)
        head = f"(state->{member.head} < {node.size}U) ? state->{member.head} : 0U"
        self._add([f"const {self.layout.format.real} *const {taps} = &{storage}[{head}];"])
        return Text(f"{taps}[@]", frozenset([(storage, WHOLE)]))

    def _elementwise(self, node: Node, args: list[Text], reads: Reads) -> Text:
        prefix, form = self.layout.prefix, self.layout.format
        if node.op == "at":
            return Text(args[0].at(offset(args[1].code, node.data)), reads, plain=False)
        if node.op == "search":
            intervals = (self.graph.nodes[node.args[0]].size or 1) - 1
            return Text(
                f"{prefix}_interval({args[0].code.removesuffix('[@]')}, {intervals}, {args[1].code})", reads, False
            )
        if node.op in FUNCTIONS:
            return Text(f"{prefix}_{node.op}({', '.join(arg.code for arg in args)})", reads, plain=False)
        pattern = OPERATIONS[node.op].c
        if node.op in ("lt", "le") and self.graph.number(node.args[0]) is not None:
            pattern, args = pattern.replace("<", ">"), args[::-1]
        call = pattern.startswith("{p}")
        operands = [arg.code if call else arg.operand for arg in args]
        code = pattern.format(*operands, p=prefix, real=form.real, integer=form.integer)
        return Text(code, reads, plain=False, bracket=not call)

    def _name(self, index: int) -> str:
        origin = self.graph.origins[index]
        self._section(origin.comment)
        return self.namer(self.graph.names.get(index) or f"{origin.value}_part".lstrip("_"))

    def _define(self, name: str, lines: list[str], reads: Reads) -> None:
        self._add(lines, reads)
        self.defined_at[name] = len(self.statements) - 1

    def _variable(self, index: int, text: Text, constant: bool = True) -> Text:
        node, name = self.graph.nodes[index], self._name(index)
        kind = self.layout.type(node.kind)
        if node.size is None:
            self._define(name, [f"{'const ' * constant}{kind} {name} = {text.code};"], text.reads)
            return Text(name)
        self._define(
            name, [f"{kind} {name}[{node.size}];", *self._assignment(f"{name}[@]", text, node.size)], text.reads
        )
        return Text(f"{name}[@]")

    def _stable(self, index: int) -> Text:
        """The node's value in a form that no store changes."""
        if self.texts[index].reads:
            return self._variable(index, self.texts[index])
        return self.texts[index]

    def _assignment(self, target: str, text: Text, count: int | None) -> list[str]:
        if count is None:
            return [f"{target} = {text.code};"]
        target, code = target.replace("@", "i"), text.at("i")
        return loop(count, [f"{self.layout.prefix}_put(&{target}, {code});" if text.plain else f"{target} = {code};"])

    def _placed(self, name: str, array: bool, parts: Parts, stable: bool = False) -> list[tuple[str, Text, int | None]]:
        """The assignments that put the parts end to end in `name`: target, value, and a count where it takes a loop."""
        placed: list[tuple[str, Text, int | None]] = []
        first = 0
        for part, run in groupby(parts):
            size, repeats = self.graph.nodes[part].size, len(list(run))
            if size is None and repeats > 8:
                size, repeats = repeats, 1
            for _ in range(repeats):
                target = f"{name}[{offset('@', first) if size else first}]" if array else name
                if target != self.texts[part].code:
                    placed.append((target, self._stable(part) if stable else self.texts[part], size))
                first += size or 1
        return placed

    def _stores(self, name: str, size: int | None, parts: Parts) -> list[tuple[str, Text, int | None]]:
        return self._placed(name, size is not None, parts, stable=True)

    def _store_early(self, stores: list[tuple[str, Text, int | None]]) -> None:
        """Store each value once it is known and the old one has been read, which frees its register."""
        last_read = {read: place for place, statement in enumerate(self.statements) for read in statement.reads}
        for target, text, count in stores:
            name, _, element = target.removesuffix("]").partition("[")
            place = len(self.statements) - 1
            if count is None and text.code in self.defined_at:
                reads = [(name, WHOLE), (name, int(element or 0))]
                place = max(self.defined_at[text.code], *(last_read.get(read, 0) for read in reads))
            if place < 0:
                self._add([])
            self.statements[place].stores += self._assignment(target, text, count)

    def _move(self, head: str, length: int) -> str:
        """Move the head of some rings back by one. Whatever it held, it ends within them."""
        moved, before = self.namer(head), f"(state->{head} - 1U)"
        self._add([f"const uint32_t {moved} = ({before} < {length}U) ? {before} : {length - 1}U;"])
        self._add([f"state->{head} = {moved};"])
        return moved

    def _push(self, position: int, newest: str, heads: dict[str, str]) -> list[str]:
        member = self.layout.members[position]
        line, length = f"state->{member.name}", member.state.size or 1
        if member.head is not None:
            return [f"{line}[{heads[member.head]}{twin}] = {newest};" for twin in ("", f" + {length}U")]
        if length > 8:
            shift = loop(
                length - 1, [f"{self.layout.prefix}_put(&{line}[{length - 1} - i], {line}[{length - 2} - i]);"]
            )
        else:
            shift = [f"{line}[{index}] = {line}[{index - 1}];" for index in range(length - 1, 0, -1)]
        return [*shift, f"{line}[0] = {newest};"]

    def _vector_operation(self, name: str, node: Node, args: list[Text]) -> list[str]:
        real, zero = self.layout.format.real, literal(0.0, self.layout.format)
        length, element = self.graph.nodes[node.args[0]].size or 1, args[0].at("i")
        if node.op == "concat":
            copies = [line for store in self._placed(name, True, node.args) for line in self._assignment(*store)]
            return [f"{real} {name}[{node.size}];", *copies]
        if node.op != "linear":
            step = f"{name} + {element}" if node.op == "total" else f"({name} < {element}) ? {element} : {name}"
            return [f"{real} {name} = {args[0].at('0')};", *loop(length, [f"{name} = {step};"], first=1)]
        product = product_lines(name, self.layout.matrix(node.data), args[0], (node.size or 1, length), real, zero)
        return [f"{real} {name}[{node.size}];", *product]

    def _repeat(self, index: int, scope: int) -> None:
        nodes, carried = self.graph.nodes, self.procedure.carried(scope)
        for entry in carried:
            code = self._variable(entry, self.texts[nodes[entry].args[0]], constant=False).code
            self.texts[entry] = Text(code, frozenset([(code, WHOLE)]))
        self._section(self.graph.origins[index].comment)
        outer, self.statements = self.statements, []
        self._run(scope)
        following = {entry: self._stable(value) for entry, value in carried.items() if value != entry}
        for entry, text in following.items():
            self._add(self._assignment(self.texts[entry].code, text, nodes[entry].size))
        lines = loop(self.graph.loops[scope].count, self._lines(), self.namer("turn"))
        reads: Reads = frozenset().union(*(statement.reads for statement in self.statements))
        self.statements = outer
        self._add(lines, reads)
        for entry in carried:
            self.defined_at[self.texts[entry].code] = len(outer) - 1
