"""A program for one instance, written into another program for many instances at once.

Each scalar that differs between the instances becomes a vector over them. What they share stays a scalar, and is
computed once. Functions are written out and loops unrolled, since a map holds only arithmetic and branches.
"""

from collections.abc import Sequence
from dataclasses import replace

from estigen.codegen.builder import Builder
from estigen.codegen.expressions import lookup
from estigen.codegen.graph import Procedure
from estigen.codegen.interpreter import Walk
from estigen.codegen.nodes import BODY, TOP, Node, Origin
from estigen.codegen.passes.optimiser import EVERY_VECTOR, expanded
from estigen.codegen.program import Program
from estigen.codegen.terms import Scalar, Term, node_of, term_of

_Value = int | list[int]
"""A node of the outer graph, or one for each element of a vector of the instance."""


class Lifted:
    """Declares the states: for each value of the instance's canonical state, a vector over the instances."""

    def __init__(self, b: Builder, program: Program, count: int) -> None:
        self._b, self._program, self._count = b, program, count
        self._states: list[list[Term]] = []
        for state in program.states:
            labels = state.axis.labels if state.axis else map(str, range(state.size)) if state.size else [""]
            details = {key: getattr(state, key) for key in ("unit", "description", "persist", "period", "scratch")}
            self._states.append(
                [b.state(f"{state.name} {label}", count, kind=state.kind, **details) for label in labels]
            )

    def step(self, inputs: Sequence[Scalar]) -> tuple[list[Scalar], list[Scalar]]:
        """Within `Builder.instances`: the scalar outputs, and the condition of each status bit.

        An input is a vector over the instances, or a scalar that they share.
        """
        graph, ports = self._b.graph, self._program.inputs
        nodes = [node_of(graph, x, "bool" if port.flag else "real") for x, port in zip(inputs, ports, strict=True)]
        procedure, values = self._written(self._program.step, nodes)
        outputs = [term_of(graph, values[part]) for parts in procedure.outputs for part in parts]
        return outputs, [term_of(graph, values[index]) for index in procedure.status]

    def restore(self) -> None:
        if self._program.restore.updates:
            with self._b.restoring() as seconds, self._b.instances(self._count):
                self._written(self._program.restore, [seconds.index])

    def for_all(self, value: Scalar) -> Scalar:
        """As a vector over the instances, even if they share it."""
        return value if self._b.size(value) else self._b.value([value] * self._count)

    def _written(self, source: Procedure, inputs: Sequence[int]) -> tuple[Procedure, dict[int, int]]:
        b, procedure = self._b, expanded(source, EVERY_VECTOR, whole=["lookup"])
        states = [
            [term.index for term in terms] if state.size else terms[0].index
            for terms, state in zip(self._states, self._program.states, strict=True)
        ]
        values = _Lifting(b, procedure, inputs, states).scalars
        for position, parts in procedure.updates.items():
            for state, part in zip(self._states[position], parts, strict=True):
                b.update(state, term_of(b.graph, values[part]))
        for position, newest in procedure.pushes.items():
            line = self._states[position]
            for state, value in zip(line, [term_of(b.graph, values[newest]), *line], strict=False):
                b.update(state, b.define(f"{b.name_of(state)} next", value))
        return procedure, values


class _Lifting(Walk[_Value]):
    def __init__(self, b: Builder, procedure: Procedure, inputs: Sequence[int], states: Sequence[_Value]) -> None:
        super().__init__(procedure)
        self._b, self._outer = b, b.graph
        self._leaves: dict[str, Sequence[_Value]] = {"input": inputs, "state": states}
        self._indices = {id(self.graph.nodes[index]): index for index in procedure.live}
        around = b.graph.origin
        self._regions = {BODY: around.region}
        self.run()
        b.graph.origin = around
        self.scalars = {index: value for index, value in self.values.items() if isinstance(value, int)}

    def evaluate(self, node: Node, args: list[_Value]) -> _Value:
        index = self._indices[id(node)]
        region, comment = self.graph.origins[index]
        self._outer.origin = Origin(self._region(region), comment or self.graph.regions[region].comment)
        value = self._lifted(node, args)
        if index in self.graph.names and isinstance(value, int) and value not in self._outer.names:
            self._b.let(self.graph.names[index].partition("#")[0], Term(self._outer, value))
        return value

    def _region(self, region: int) -> int:
        if region not in self._regions:
            entry = self.graph.regions[region]
            parent = self._region(entry.parent)
            if entry.kind in ("then", "else"):
                first = region - (entry.kind == "else")
                for arm in (first, first + 1):
                    self._regions[arm] = self._outer.open_region(replace(self.graph.regions[arm], parent=parent))
            else:
                self._regions[region] = parent
        return self._regions[region]

    def _lifted(self, node: Node, args: list[_Value]) -> _Value:
        graph, scalars = self._outer, [arg for arg in args if isinstance(arg, int)]
        match node.op:
            case "input" | "state":
                return self._leaves[node.op][int(node.data)]
            case "literal":
                return graph.literal(node.data, node.kind)
            case "constant":
                # The weights that the optimiser makes have no shape, which a stored program needs.
                has_shape = node.data.shape or not node.size
                return graph.constant(node.data if has_shape else replace(node.data, shape=(node.size,)))
            case "pick":
                return args[0][int(node.data)] if isinstance(args[0], list) else graph.pick(args[0], node.data)
            case "concat":
                return scalars
            case "at":
                return self._at(node, args[0], scalars[-1])
            case "lookup":
                table, point = Term(graph, graph.constant(node.data[0])), [Term(graph, x) for x in scalars]
                return node_of(graph, lookup(table, point, node.data[1]))
        # The turns of a loop cannot share one branch, and what the instances share is computed ahead of them all.
        is_join = node.data is not None and node.scope == TOP and any(graph.nodes[arg].size for arg in scalars)
        return graph.apply(node.op, *scalars, branch=self._region(node.data) if is_join else None)

    def _at(self, node: Node, vector: _Value, index: int) -> int:
        graph = self._outer
        if isinstance(vector, int):
            return graph.node("at", (vector, index), node.data, node.kind, graph.nodes[index].size)
        chosen = vector[-1]
        for place in reversed(range(node.data, len(vector) - 1)):
            holds = graph.apply("eq", index, graph.literal(place - node.data, "int"))
            chosen = graph.apply("select", holds, vector[place], chosen)
        return chosen
