"""The values of a program that need a measured range in fixed point. The limits of all others are proved from these."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from estigen.codegen.errors import CodegenError
from estigen.codegen.graph import Procedure
from estigen.codegen.names import identifier
from estigen.codegen.nodes import TOP
from estigen.codegen.passes.optimiser import EVERY_VECTOR, optimise
from estigen.codegen.program import Port, Program, State


def element_names(kind: str, entries: Iterable[Port | State]) -> list[str]:
    """The key in the ranges of each column of a flat row. The values of a delay line share one."""
    return [
        f"{kind} {entry.name}" + f"[{index}]" * (entry.size is not None and not getattr(entry, "line", False))
        for entry in entries
        for index in range(entry.size or 1)
    ]


@dataclass(frozen=True, eq=False)
class Scalars:
    """A program's step with every vector unrolled, and what can be told from its structure alone."""

    program: Program
    step: Procedure

    @classmethod
    def of(cls, program: Program) -> "Scalars":
        step = optimise(program, EVERY_VECTOR).step
        if program.persists or set(step.scopes) != {TOP}:
            raise CodegenError('Fixed point has no loops and no saved state. Set arithmetic = "float32".')
        return cls(program, step)

    def leaf(self, index: int) -> tuple[str, int] | None:
        """The kind and the column in its flat row, if the node is one number of an input or a state."""
        nodes = self.step.graph.nodes
        node, element = nodes[index], 0
        if node.op == "pick":
            node, element = nodes[node.args[0]], node.data
        elif node.size is not None:
            return None
        if node.op not in ("input", "state"):
            return None
        entries = self.program.inputs if node.op == "input" else self.program.states
        return node.op, sum(entry.size or 1 for entry in entries[: node.data]) + element

    def constant(self, index: int) -> float | None:
        nodes = self.step.graph.nodes
        node = nodes[index]
        if node.op == "pick" and nodes[node.args[0]].op == "constant":
            return float(nodes[node.args[0]].data.numbers[node.data])
        if node.op == "constant" and node.size is None:
            return float(node.data.numbers)
        return float(node.data) if node.op == "literal" and node.kind == "real" else None

    def stores(self) -> Iterator[tuple[int, int]]:
        """The column of the state and the node, for each number that a step stores."""
        first = 0
        for position, state in enumerate(self.program.states):
            yield from enumerate(self.step.updates.get(position, ()), first)
            if position in self.step.pushes:
                yield from ((first + lag, self.step.pushes[position]) for lag in range(state.size or 1))
            first += state.size or 1

    def thresholds(self) -> Iterator[tuple[str, int, float]]:
        """The constants that an input or a state must hold, although training may never have met them.

        They are those that it is compared with, and those that a state can be set to.
        """
        nodes = self.step.graph.nodes
        for node in (nodes[index] for index in self.step.live):
            if node.op in ("lt", "le", "eq"):
                for one, other in (node.args, node.args[::-1]):
                    if (leaf := self.leaf(one)) and (number := self.constant(other)) is not None:
                        yield from [(*leaf, number)] * math.isfinite(number)
        for column, index in self.stores():
            pending = [index]
            for choice in pending:
                if (number := self.constant(choice)) is not None:
                    yield "state", column, number
                elif nodes[choice].op == "select":
                    pending += [arg for arg in nodes[choice].args[1:] if arg not in pending]

    def feeding_state(self) -> set[int]:
        """The nodes that the next state depends on."""
        return set(self.step.graph.schedule(index for _, index in self.stores())[TOP])

    def accumulating(self) -> set[int]:
        """The nodes whose rounding a slow filter would pile up: its sums, and its products with a gain that varies.

        A product with a constant has a scale of its own, and so loses nothing until it is added.
        """
        nodes, signals = self.step.graph.nodes, self._signals()
        return {
            index
            for index in self.feeding_state() & signals
            if nodes[index].op in ("add", "sub")
            or (
                nodes[index].op == "mul"
                and any(arg not in signals and self.constant(arg) is None for arg in nodes[index].args)
            )
        }

    def measured(self) -> dict[int, str]:
        """Named quotients, and the last named values before each product of two signals, by node.

        Proved limits are wide after a sum that cancels, and a power of them would leave no bits for the result.
        Linear arithmetic loses nothing to them, and so is left to follow any signal without saturating.
        """
        graph, signals = self.step.graph, self._signals()
        found = {index for index in self.step.live if graph.nodes[index].op == "div" and index in graph.names}
        pending = [
            arg
            for node in (graph.nodes[index] for index in self.step.live)
            if node.op in ("mul", "div") and signals.issuperset(node.args)
            for arg in node.args
        ]
        seen = set()
        while pending:
            index = pending.pop()
            if index in signals and index not in seen and not self.leaf(index):
                seen.add(index)
                if index in graph.names:
                    found.add(index)
                else:
                    pending += graph.nodes[index].args
        return {index: identifier(graph.names[index]) for index in sorted(found)}

    def _signals(self) -> set[int]:
        """The nodes whose size depends on that of an input, which a counter's or a gain's does not."""
        nodes, live, stores = self.step.graph.nodes, self.step.live, list(self.stores())
        leaves = {index: self.leaf(index) for index in live}
        signals: set[int] = set()
        while True:
            known, carrying = len(signals), {column for column, index in stores if index in signals}
            for index in (index for index in live if nodes[index].kind == "real"):
                leaf = leaves[index]
                if (leaf[0] == "input" or leaf[1] in carrying) if leaf else not signals.isdisjoint(nodes[index].args):
                    signals.add(index)
            if len(signals) == known:
                return signals
