"""A routine as C: its body, and a static function for each of its named parts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from estigen.codegen.c.layout import Layout, literal
from estigen.codegen.c.schedule import Nested, Schedule
from estigen.codegen.c.text import Text, code_of, indented, is_code, loop, offset, product_lines, statement
from estigen.codegen.c.values import Reader, Storage
from estigen.codegen.graph import Parts, Procedure
from estigen.codegen.names import comment
from estigen.codegen.nodes import BODY, Node, Place
from estigen.codegen.passes.placement import PER_INSTANCE

_Assignment = tuple[str, Text, int | None]
"""A target, its value, and a count where it takes a loop."""


@dataclass(frozen=True)
class StaticFunction:
    """`parameters` are declarations. One that is `reused` is called more than once."""

    name: str
    comment: str
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    reused: bool = False


@dataclass
class _Block:
    """The lines of one function or compound statement, and the comment that they are under."""

    read: Reader
    lines: list[str] = field(default_factory=list)
    section: str = ""

    def under(self, section: str) -> None:
        if section and section != self.section:
            self.lines += ["", f"/* {comment(section)} */"][not self.lines :]
            self.section = section


class Routine:
    """`inputs` and `outputs` are the C expressions of the procedure's, and `parameters` the types of what it is given.

    A parameter named `work` is the working struct, which the body declares if any function needs it.
    """

    def __init__(
        self,
        layout: Layout,
        procedure: Procedure,
        inputs: Sequence[str],
        parameters: dict[str, str],
        outputs: Sequence[str] = (),
    ) -> None:
        self._outputs = outputs
        self.layout, self.procedure, self.graph, self.parameters = layout, procedure, procedure.graph, parameters
        self.schedule = Schedule(procedure, layout.program.states)
        self.storage = Storage(layout, self.schedule, inputs)
        self.functions: dict[tuple[str, tuple[str, ...]], StaticFunction] = {}
        self._body = self._function_block(BODY)
        self._fill(self._body, BODY)

    def returning(self) -> list[str]:
        """The body of a function that returns the procedure's one output."""
        return [*self._body.lines, f"return {self._body.read(self.procedure.outputs[0][0]).code};"]

    def storing(self, bits: Sequence[str] = ()) -> list[str]:
        """The body of a function that writes the outputs, sets these bits in `status`, and updates `state`."""
        block, procedure, members = self._body, self.procedure, self.layout.members
        outputs, done = self._outputs, self.schedule.stores
        block.under("Results" if outputs else "")
        for position, (destination, parts) in enumerate(zip(outputs, procedure.outputs, strict=True)):
            if ("output", position) not in done:
                self._assign(block, *self._placed(block, destination.removesuffix("[@]"), "@" in destination, parts))
        for bit, node in zip(bits, procedure.status, strict=True):
            if self.graph.number(node) is not False:
                block.lines += [*statement(f"if ({block.read(node).code}) {{"), f"    status |= {bit};", "}"]
        stores = [
            (target, self._stable(block, text, count, members[position].state.kind), count)
            for position, parts in procedure.updates.items()
            if ("state", position) not in done
            for target, text, count in self._placed(block, position, bool(members[position].state.size), parts)
        ]
        pushed = {position: self._stable(block, block.read(node)) for position, node in procedure.pushes.items()}
        block.under("Keep the rest for the next step" if stores and outputs else "")
        self._assign(block, *stores)
        block.under("Advance the delay lines" if pushed else "")
        heads = {members[position].head: members[position].state.size for position in pushed}
        moved = {head: self._move(block, head, length) for head, length in heads.items() if head and length}
        for position, text in pushed.items():
            block.lines += self._push(position, text.code, moved)
        own = [f"{self.parameters['work']} work;", ""] if self.storage.members else []
        lines = (line.replace("work->", "work.") for line in (*block.read.prologue, *block.lines))
        return [*own, *(re.sub(r"(?<=[( ])work(?=[,)])", "&work", line) if is_code(line) else line for line in lines)]

    def _function_block(self, region: int) -> _Block:
        return _Block(
            Reader(self.storage, self.layout.local_namer(*self.parameters, "status", "record", "matches"), region)
        )

    def _fill(self, block: _Block, region: int) -> None:
        for item in self.schedule.items[region]:
            if not isinstance(item, Nested):
                if item in self.storage.variables:  # The loop of a map has reduced its own values.
                    continue
                block.under(self.graph.origins[item].comment if self.graph.origins[item].region == region else "")
                self._define(block, item)
            elif (kind := self.graph.regions[item.region].kind) == "function":
                self._call(block, item.region)
            else:
                block.under(self.graph.regions[item.region].comment)
                {"loop": self._repeat, "map": self._map, "then": self._branch}[kind](block, item.region)

    def _call(self, caller: _Block, region: int) -> None:
        entry, block = self.graph.regions[region], self._function_block(region)
        self._fill(block, region)
        body = (*block.read.prologue, *[""] * bool(block.read.prologue), *block.lines)
        code = "\n".join(code_of(body))
        used = [name for name in self.parameters if re.search(rf"(?<![\w>.]){name}\b", code)]
        if known := self.functions.get((entry.name, body)):
            function = StaticFunction(known.name, known.comment, known.parameters, body, reused=True)
        else:
            declared = tuple(self._declared(name, code) for name in used)
            function = StaticFunction(self.layout.file_name(entry.name), comment(entry.comment), declared, body)
        self.functions[entry.name, body] = function
        caller.lines.append(f"{function.name}({', '.join(used)});")

    def _declared(self, name: str, code: str) -> str:
        kind = self.parameters[name]
        if kind == self.layout.format.real:
            return f"{kind} {name}"
        called = [each for each in self.functions.values() if f"{each.name}(" in code]
        written = re.search(rf"^\s*{name}->\S+ \+?= |_put\w*\(&{name}->", code, re.MULTILINE)
        written_further = any(f"{kind} *{name}" in each.parameters for each in called)
        return f"{'' if written or written_further else 'const '}{kind} *{name}"

    def _declare(self, block: _Block, index: int, in_map: bool = False) -> str:
        """Give the node its variable. Returns the type, if the statement has to declare a local one."""
        node, schedule, storage = self.graph.nodes[index], self.schedule, self.storage
        element = "[@]" * bool(node.size and not (in_map and index not in schedule.listed))
        if index in schedule.homes:
            storage.variables[index] = storage.place(schedule.homes[index], node)
        elif index in schedule.shared:
            storage.variables[index] = storage.member(index) + element
        else:
            storage.variables[index] = block.read.namer(storage.hint(index)) + element
            return self.layout.type(node.kind)
        return ""

    def _declare_first(self, block: _Block, index: int, in_map: bool = False) -> str:
        """The variable, declared ahead of the statements that set it."""
        kind, variable = self._declare(block, index, in_map), self.storage.variables[index]
        block.lines += [f"{kind} {variable.replace('@', str(self.graph.nodes[index].size))};"] * bool(kind)
        return variable

    def _define(self, block: _Block, index: int) -> None:
        node = self.graph.nodes[index]
        if node.op not in PER_INSTANCE:
            self._vector_operation(block, self._declare_first(block, index).removesuffix("[@]"), node)
        elif node.size:
            text = block.read.computed(node)
            self._assign(block, (self._declare_first(block, index), text, node.size))
        else:
            text, kind = block.read.computed(node), self._declare(block, index)
            self._assign(block, (f"const {kind} " * bool(kind) + self.storage.variables[index], text, None))

    def _assign(self, block: _Block, *assignments: _Assignment) -> None:
        for target, text, count in (each for each in assignments if each[0] != each[1].code):
            if count is None:
                block.lines += statement(f"{target} = {text.code};")
            else:
                target, code = target.replace("@", "i"), text.at("i")
                counts = any(
                    target.startswith(f"state->{m.name}[") for m in self.layout.members if m.state.kind == "int"
                )
                copying = f"{self.layout.prefix}_put{'_count' * counts}(&{target}, {code});"
                block.lines += loop(count, [copying] if text.plain else statement(f"{target} = {code};"))

    def _placed(self, block: _Block, name: str | int, array: bool, parts: Parts) -> list[_Assignment]:
        """The assignments that put the parts end to end in a variable, or in the state at that position."""
        placed: list[_Assignment] = []
        first, whole = 0, name if isinstance(name, str) else self.layout.state_element(name)
        for part, run in groupby(parts):
            size, repeats = self.graph.nodes[part].size, len(list(run))
            if size is None and repeats > 8:
                size, repeats = repeats, 1
            for _ in range(repeats):
                target = f"{whole}[{offset('@', first) if size else first}]" if array else whole
                if isinstance(name, int) and array and not size:
                    target = self.layout.state_element(name, first)
                is_there = (part, Place(name, (first,) * array)) in self.schedule.final and not size
                if not is_there and target != block.read(part).code:
                    placed.append((target, block.read(part), size))
                first += size or 1
        return placed

    def _stable(
        self, block: _Block, text: Text, count: int | None = None, kind: str = "real", of: str = "state->"
    ) -> Text:
        """The value in a form that no store changes. A ring is read through a pointer, and so counts as the state."""
        rings = tuple(f"{line.split()[3]}[" for line in block.read.prologue)
        if not text.code.startswith((of, *rings)):
            return text
        name, real = block.read.namer("before"), self.layout.type("int" if kind == "int" else "real")
        if count is None or "@" not in text.code:
            block.lines.append(f"const {real} {name} = {text.code};")
            return Text(name)
        block.lines.append(f"{real} {name}[{count}];")
        self._assign(block, (f"{name}[@]", text, count))
        return Text(f"{name}[@]")

    def _move(self, block: _Block, head: str, length: int) -> str:
        """Move the head of some rings back by one. Whatever it held, it ends within them."""
        moved, before = block.read.namer(head), f"(state->{head} - 1U)"
        block.lines += [f"const uint32_t {moved} = ({before} < {length}U) ? {before} : {length - 1}U;"]
        block.lines += [f"state->{head} = {moved};"]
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

    def _vector_operation(self, block: _Block, name: str, node: Node) -> None:
        if node.op == "concat":
            self._assign(block, *self._placed(block, name, True, node.args))
            return
        real, zero = self.layout.format.real, literal(0.0, self.layout.format)
        length, vector = self.graph.nodes[node.args[0]].size or 1, block.read(node.args[0])
        if node.op == "linear":
            block.lines += product_lines(
                name, self.layout.matrix(node.data), vector, (node.size or 1, length), real, zero
            )
        elif node.op == "product":
            (rows, inner, columns), right = node.data, block.read(node.args[1])
            place = f"({columns} * {{}}) + j" if columns > 1 else "{}"
            term = f"sum += {vector.at(f'({inner} * i) + k')} * {right.at(place.format('k'))};"
            entry = [f"{real} sum = {zero};", *loop(inner, [term], "k"), f"{name}[{place.format('i')}] = sum;"]
            block.lines += loop(rows, loop(columns, entry, "j") if columns > 1 else entry)
        else:
            step = _reduction(node.op, name, vector.at("i"))
            block.lines += [f"{name} = {vector.at('0')};", *loop(length, [f"{name} = {step};"], first=1)]

    def _repeat(self, block: _Block, region: int) -> None:
        nodes, carried, body = (
            self.graph.nodes,
            self.schedule.carried(region),
            _Block(block.read, section=block.section),
        )
        for entry in carried:
            start = block.read(nodes[entry].args[0])
            self._assign(block, (self._declare_first(block, entry), start, nodes[entry].size))
        self._fill(body, region)
        variables = [self.storage.variables[entry] for entry in carried]
        following = []
        for (entry, value), variable in zip(carried.items(), variables, strict=True):
            text, node = body.read(value), nodes[entry]
            for other in variables if value != entry else ():
                text = self._stable(body, text, node.size, node.kind, of=other.removesuffix("@]"))
            following.append((variable, text, node.size))
        self._assign(body, *following)
        block.lines += loop(self.graph.regions[region].count, body.lines, block.read.namer("turn"))

    def _map(self, block: _Block, region: int) -> None:
        body, schedule = _Block(block.read, section=block.section), self.schedule
        self._fill_instance(block, body, region)
        for index in schedule.reductions[region]:
            node, kind = self.graph.nodes[index], self._declare(block, index)
            name, start = (
                self.storage.variables[index],
                "false" if node.op == "any" else literal(0.0, self.layout.format),
            )
            block.lines.append(f"{kind} {name} = {start};".lstrip())
            element = body.read(node.args[0]).at("i")
            if node.op == "any":
                body.lines += [f"if ({element}) {{", f"    {name} = true;", "}"]
            else:
                step = _reduction(node.op, name, element)
                step = f"(i == 0) ? {element} : ({step})" if node.op == "largest" else step
                body.lines += statement(f"{name} = {step};")
        for (kind, position), index in schedule.stores.items():
            if schedule.region[index] == region:
                target = self._outputs[position] if kind == "output" else f"{self.layout.state_element(position)}[@]"
                body.lines += statement(f"{target.replace('@', 'i')} = {body.read(index).at('i')};")
        block.lines += loop(self.graph.regions[region].count, body.lines)

    def _fill_instance(self, outer: _Block, body: _Block, region: int) -> None:
        """One turn of a map, or an arm of a branch in it. `outer` is the block around the loop."""
        nodes, listed = self.graph.nodes, self.schedule.listed
        for item in self.schedule.items[region]:
            if not isinstance(item, Nested):
                body.under(self.graph.origins[item].comment)
                code = body.read.computed(nodes[item]).at("i")
                if item in listed:
                    target = self._declare_first(outer, item).replace("@", "i")
                else:
                    target = f"const {self._declare(body, item, in_map=True)} {self.storage.variables[item]}"
                body.lines += statement(f"{target} = {code};")
                continue
            joins = self.schedule.joins[item.region]
            variables = [self._declare_first(outer if join in listed else body, join, in_map=True) for join in joins]
            arms = [_Block(body.read, section=body.section) for _ in range(2)]
            for side, arm in enumerate(arms):
                self._fill_instance(outer, arm, item.region + side)
                for join, variable in zip(joins, variables, strict=True):
                    value = arm.read(nodes[join].args[1 + side]).at("i")
                    arm.lines += statement(f"{variable.replace('@', 'i')} = {value};")
            body.lines += _if_else(body.read(nodes[joins[0]].args[0]).at("i"), *arms)

    def _branch(self, block: _Block, region: int) -> None:
        nodes, joins = self.graph.nodes, self.schedule.joins[region]
        condition = block.read(nodes[joins[0]].args[0]).code
        variables = [self._declare_first(block, join) for join in joins]
        arms = [_Block(block.read, section=block.section) for _ in range(2)]
        for side, arm in enumerate(arms):
            self._fill(arm, region + side)
            for join, variable in zip(joins, variables, strict=True):
                self._assign(arm, (variable, arm.read(nodes[join].args[1 + side]), nodes[join].size))
        block.lines += _if_else(condition, *arms)


def _if_else(condition: str, then: _Block, otherwise: _Block) -> list[str]:
    rest = ["} else {", *indented(otherwise.lines)] if otherwise.lines else []
    return [f"if ({condition}) {{", *indented(then.lines), *rest, "}"]


def _reduction(op: str, result: str, element: str) -> str:
    """The result, with one more element."""
    if op == "largest":
        return f"({result} < {element}) ? {element} : {result}"
    return f"{result} {'+' if op == 'total' else '||'} {element}"
