"""Spreading a long computation over the steps of a cycle, so that the worst step is cheap."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from estigen.codegen.builder import Builder
from estigen.codegen.expressions import as_condition, as_real
from estigen.codegen.names import plain_name
from estigen.codegen.nodes import Origin
from estigen.codegen.operations import OPERATIONS
from estigen.codegen.passes.placement import node_cost
from estigen.codegen.terms import Scalar, Term, apply, node_of, term_of

CYCLE = "cycle"
"""The name of the branches of which one step takes at most one."""
_UNEXPANDED = {"lookup": 14, "pow": 60}


@dataclass(frozen=True)
class Result:
    """An element of a state, with its value `before` the job and `after` it."""

    state: Term
    index: int
    before: Scalar
    after: Scalar


class Job:
    """Whatever is written between making this and calling `spread` is computed in phases 1 to `count - 1`.

    The job sees each earlier value as it was in phase 0. Its results are complete when the cycle ends.
    """

    def __init__(self, b: Builder, count: int) -> None:
        self._b, self._graph, self._count = b, b.graph, count
        self._graph.forget_arithmetic()
        self._first = len(self._graph.nodes)

    def spread(self, phase: Scalar, results: Sequence[Result], unchanging: Collection[Scalar]) -> list[Scalar]:
        """The value of each result's element after this step. The `unchanging` values last for the whole cycle."""
        graph, results = self._graph, list(results)
        afters = [self._original(node_of(graph, each.after)) for each in results]
        owners = {each.before.index: place for place, each in enumerate(results)}
        work, given = self._behind(afters)
        lasting = {value.index for value in unchanging if isinstance(value, Term)} | owners.keys()
        made = self._phases(work) | {index: 0 for index in given if index not in lasting}
        needed: dict[int, int] = defaultdict(int)
        for index in work:
            for arg in self._operands(index):
                needed[arg] = max(needed[arg], made[index])
        # An element is overwritten once its old value has been read for the last time.
        written = [
            max(made.get(after, 1), needed[each.before.index], 1) for after, each in zip(afters, results, strict=True)
        ]
        for after, when in zip(afters, written, strict=True):
            needed[after] = max(needed[after], when)
        slots = _slots(made, needed, self._count)
        about = "What the work in hand has reached. It means nothing between cycles"
        scratch = self._b.state("pending", max(slots.values(), default=0) + 1, description=about, scratch=True)
        held, values = self._b.elements(scratch), [each.before for each in results]
        for turn in range(self._count):
            places = [(scratch, slot, held, slot, index) for index, slot in slots.items() if made[index] == turn]
            places += [(r.state, r.index, values, k, afters[k]) for k, r in enumerate(results) if written[k] == turn]
            known = {index: values[place] for index, place in owners.items()} | {
                index: held[slot] for index, slot in slots.items() if made[index] < turn <= needed[index]
            }
            self._take_turn(turn, phase, [index for index in work if made[index] == turn], known, places)
        self._b.update(scratch, held)
        return values

    def _take_turn(
        self,
        turn: int,
        phase: Scalar,
        work: Sequence[int],
        known: dict[int, Scalar],
        places: Sequence[tuple[Term, int, list[Scalar], int, int]],
    ) -> None:
        """Each place is a state's element, the list and the position that follow its value, and the node it gets."""
        b, graph = self._b, self._graph
        graph.forget_arithmetic()

        def arm() -> list[Scalar]:
            values = dict(known)
            for index in work:
                self._repeated(index, values)
            # Each has a statement, so that no store can come before the reading of what it overwrites.
            names = [plain_name(graph.names.get(index, "kept")) for *_, index in places]
            kept = (as_real(self._repeated(index, values)) for *_, index in places)
            return [b.define(name, value) for name, value in zip(names, kept, strict=True)]

        with b.function(f"phase {turn}", f"In phase {turn} of the cycle, go on with the work in hand."):
            kept = [following[position] for _, _, following, position, _ in places]
            joined = b.branch(apply("eq", phase, turn), arm, kept.copy, CYCLE)
            for (state, element, following, position, _), value in zip(places, joined, strict=True):
                following[position] = b.store(state, element, value)

    def _repeated(self, index: int, values: dict[int, Scalar]) -> Scalar:
        """The node again, in the present arm."""
        graph, node = self._graph, self._graph.nodes[index]
        if index in values:
            return as_condition(values[index]) if node.kind == "bool" else values[index]
        if not self._is_own(index):
            return term_of(graph, index)
        args = tuple(
            node_of(graph, self._repeated(arg, values), graph.nodes[arg].kind) for arg in self._operands(index)
        )
        graph.origin = Origin(graph.origin.region, graph.origins[index].comment)
        again = graph.apply(node.op, *args) if node.op in OPERATIONS else graph.node(node.op, args, *node[2:5])
        value = values[index] = term_of(graph, again)
        return self._b.let(plain_name(graph.names[index]), value) if index in graph.names else value

    def _is_own(self, index: int) -> bool:
        node = self._graph.nodes[index]
        return index >= self._first and bool(node.args) and node.op != "pick"

    def _original(self, index: int) -> int:
        """The job's copies only keep values in places, which the phases do in their own way."""
        graph = self._graph
        while index >= self._first and graph.nodes[index].op == "copy":
            name, index = graph.names.get(index), graph.nodes[index].args[0]
            if name and self._is_own(index):
                graph.names.setdefault(index, name)
        return index

    def _operands(self, index: int) -> list[int]:
        return [self._original(arg) for arg in self._graph.nodes[index].args]

    def _behind(self, results: Sequence[int]) -> tuple[list[int], list[int]]:
        """The job's own nodes, and the earlier values that they read, without those that are constant."""
        found = set(results)
        pending = list(found)
        for index in pending:
            if self._is_own(index):
                pending += (fresh := set(self._operands(index)) - found)
                found |= fresh
        varying = sorted(found - self._graph.steady)
        return [index for index in varying if self._is_own(index)], [i for i in varying if not self._is_own(i)]

    def _phases(self, work: Sequence[int]) -> dict[int, int]:
        """In the order written, with about the same cost in each."""
        graph, done, phases = self._graph, 0.0, {}
        costs = [_UNEXPANDED.get(graph.nodes[index].op) or node_cost(graph, index) for index in work]
        share = (sum(costs) + 1) / (self._count - 1)
        for index, cost in zip(work, costs, strict=True):
            phases[index] = 1 + int((done + cost / 2) / share)
            done += cost
        return phases


def _slots(made: dict[int, int], needed: dict[int, int], count: int) -> dict[int, int]:
    """A place for each value that a later phase needs. It is free again in the last such phase."""
    slots: dict[int, int] = {}
    free, size = list[int](), 0
    for turn in range(count):
        free += [slot for index, slot in slots.items() if needed[index] == turn]
        for index in (index for index, when in made.items() if when == turn < needed[index]):
            slots[index] = free.pop() if free else size
            size = max(size, slots[index] + 1)
    return slots
