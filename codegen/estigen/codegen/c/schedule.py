"""The order of a routine's statements, and where each keeps its value.

A value lives in the expression that reads it, in a local variable, in the working struct if another function reads it,
or in its place in an array or in the state. It takes a place only if what was there has been read for the last time.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from estigen.codegen.graph import Procedure
from estigen.codegen.nodes import BODY, REDUCTIONS, Place
from estigen.codegen.passes.placement import PER_INSTANCE, ancestors, is_join, placed
from estigen.codegen.program import State

_WITHOUT_STATEMENT = {"literal", "input", "constant", "state", "pick", "gather", "final", "repeat"}
_HEAVIEST_EXPRESSION, _WEIGHT_OF_SELECT = 24, 7
_WHOLE = -1

_Storage = int | tuple[int, int]
"""A node's own, or (a state's position, an element or `_WHOLE`) for what the state held when the step began."""


@dataclass(frozen=True)
class Nested:
    """A region among the statements of its parent. A branch is named by its first arm."""

    region: int


class Schedule:
    """`items` has each region's statements in order. `joins` has the values of each branch.

    `homes` has the nodes that are written straight to a place, and `final` those of them that the step leaves there.
    `shared` has the other ones that a second function reads, and `listed` the vectors that are read after their map.

    A map's loop also does what would take another loop: `reductions` has those of its values, and `stores` the outputs
    and the states, by position, that it writes.
    """

    def __init__(self, procedure: Procedure, states: Sequence[State] = ()) -> None:
        self.procedure, self.graph, self.region = procedure, procedure.graph, placed(procedure)
        self.users: dict[int, list[int]] = defaultdict(list)
        for index in procedure.live:
            for arg in self.graph.needs(index):
                self.users[arg].append(index)
        self.inlined = self._inlined()
        self.items: dict[int, list[int | Nested]] = defaultdict(list)
        self.joins: dict[int, list[int]] = defaultdict(list)
        self._order()
        self.time: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._clock(BODY)
        self.shared: set[int] = set()
        self.listed: set[int] = set()
        self._last_read: dict[_Storage, float] = defaultdict(float)
        self.reductions: dict[int, list[int]] = defaultdict(list)
        self.stores: dict[tuple[str, int], int] = {}
        self._find_reads()
        self._find_stores()
        self.homes: dict[int, Place] = {}
        self.final: set[tuple[int, Place]] = set()
        self._occupants: dict[Place, int] = {}
        self._house_copies()
        self._house_updates(states)

    def function_of(self, region: int) -> int:
        return next(r for r in ancestors(self.graph, region) if self.graph.regions[r].kind in ("function", "body"))

    def _inlined(self) -> set[int]:
        graph, procedure, region = self.graph, self.procedure, self.region
        results, inlined = Counter(procedure.results), set[int]()
        # The status is put together at the end.
        pending = [index for index in procedure.status if results[index] == 1 and not self.users[index]]
        for index in pending:
            if graph.nodes[index].op == "or" and index not in graph.names:
                inlined.add(index)
                pending += [arg for arg in graph.nodes[index].args if len(self.users[arg]) + results[arg] == 1]
        weights: dict[int, int] = {}
        for index in procedure.live:
            node, users = graph.nodes[index], self.users[index]
            weight = _WEIGHT_OF_SELECT if node.op == "select" else 1
            weights[index] = weight + sum(weights[arg] for arg in node.args if arg in inlined)
            if len(users) != 1 or results[index] or node.op not in PER_INSTANCE or node.op == "copy" or is_join(node):
                continue
            user = graph.nodes[users[0]]
            if is_join(user):
                beside = index in user.args[1:] and region[index] == user.data + user.args[1:].index(index)
            else:
                # cppcheck overlooks the brackets around such a choice, and reports it under MISRA rule 12.1.
                chosen = user.op == "select" and user.args[1] == index and node.op in ("add", "sub", "mul", "div")
                beside = (
                    region[index] == region[users[0]] and users[0] not in inlined and not (chosen and not node.size)
                )
            fits = user.op in PER_INSTANCE and user.size == node.size and weights[index] < _HEAVIEST_EXPRESSION
            if beside and fits and (index not in graph.names or user.op == "copy"):
                inlined.add(index)
        return inlined

    def _order(self) -> None:
        """A region comes where its last statement was written."""
        graph, last = self.graph, dict[int, int]()
        entries: dict[int, list[tuple[int, int | Nested]]] = defaultdict(list)
        for index in self.procedure.live:
            node, region = graph.nodes[index], self.region[index]
            if is_join(node):
                self.joins[region := node.data].append(index)
            elif node.op == "repeat":
                region = graph.loops[node.data].region
            elif node.op in _WITHOUT_STATEMENT or node.op == "carried" or index in self.inlined:
                continue
            else:
                entries[region].append((index, index))
            last.update(dict.fromkeys(ancestors(graph, region)[:-1], index))
        for region, index in last.items():
            if graph.regions[region].kind != "else":
                entries[graph.regions[region].parent].append((index, Nested(region)))
        for region, pairs in entries.items():
            self.items[region] = [item for _, item in sorted(pairs, key=lambda pair: pair[0])]

    def carried(self, region: int) -> dict[int, int]:
        """Of the loop that the region is."""
        return self.procedure.carried(next(i for i, loop in enumerate(self.graph.loops) if loop.region == region))

    def _clock(self, region: int) -> None:
        kind = self.graph.regions[region].kind
        items = [*(self.carried(region) if kind == "loop" else ()), *self.items[region]]
        if kind == "then":
            items += [Nested(region + 1), *self.joins[region]]
        for item in items:
            if isinstance(item, Nested):
                self._clock(item.region)
            else:
                self.time[item] = len(self.time) + 1
        self._ends[region] = len(self.time)

    def _find_reads(self) -> None:
        graph = self.graph
        for index, time in self.time.items():
            node, region = graph.nodes[index], self.region[index]
            inside = self._map_of(node.args[0]) if node.op in REDUCTIONS else None
            if inside is not None and graph.regions[inside].parent == region:
                self.reductions[inside].append(index)
                continue
            loops = [r for r in ancestors(graph, region) if graph.regions[r].kind in ("loop", "map")]
            for arg in graph.needs(index):
                self._read(arg, region, self._ends[loops[-1]] if loops else time, node.op in PER_INSTANCE)

    def _map_of(self, index: int) -> int | None:
        return self.graph.map_around(self.region[index]) if index in self.time else None

    def _find_stores(self) -> None:
        """A loop writes a state if nothing reads that later, and the loop reads each element only in its own turn."""
        graph, procedure = self.graph, self.procedure
        wanted = {("output", position): parts for position, parts in enumerate(procedure.outputs)}
        wanted |= {("state", position): parts for position, parts in procedure.updates.items()}
        whole = {key: parts[0] for key, parts in wanted.items() if not parts[1:] and self._runs_once(parts[0])}
        for index in Counter(procedure.results) - Counter(whole.values()):
            self._read(index, BODY, math.inf)
        mixed = {
            graph.nodes[index].data
            for index in procedure.live
            if graph.nodes[index].op == "state"
            and any(graph.nodes[user].op in ("pick", "gather", "at", "search") for user in self.users[index])
        }
        for (kind, position), index in whole.items():
            last = self._last_read[position, _WHOLE] if position not in mixed else math.inf
            if kind == "output" or last <= self._ends[self.region[index]]:
                self.stores[kind, position] = index
            else:
                self._read(index, BODY, math.inf)

    def _runs_once(self, index: int) -> bool:
        """Whether it is a statement of a map that runs once in every step."""
        if self._map_of(index) != self.region[index]:
            return False
        around = (self.graph.regions[region] for region in ancestors(self.graph, self.region[index])[1:])
        return all(region.kind in ("function", "body") and not region.reused for region in around)

    def _read(self, index: int, region: int, time: float, elementwise: bool = False, element: int = _WHOLE) -> None:
        node = self.graph.nodes[index]
        if index in self.time:
            self._last_read[index] = max(self._last_read[index], time)
            if self.function_of(region) != self.function_of(self.region[index]):
                self.shared.add(index)
            if self.graph.map_around(region) != self._map_of(index) or not elementwise:
                self.listed.add(index)
        elif node.op == "state":
            self._last_read[node.data, element] = max(self._last_read[node.data, element], time)
        else:
            for arg in (node.data,) if node.op == "final" else node.args:
                exact = node.op == "pick" and self.graph.nodes[arg].op == "state"
                self._read(arg, region, time, elementwise and index in self.inlined, node.data if exact else _WHOLE)

    def _is_free(self, place: Place, index: int) -> bool:
        """Whether this statement always runs, once, and after the last reading of what is in the place."""
        regions = self.graph.regions
        around = ancestors(self.graph, self.region[index])
        if self.graph.nodes[index].size or any(regions[r].kind not in ("function", "body") for r in around):
            return False
        if place in self._occupants:
            last = max(self._last_read[self._occupants[place]], self.time[self._occupants[place]])
        elif isinstance(place.array, int):
            last = max(self._last_read[place.array, element] for element in (_WHOLE, *place.index))
        else:
            last = 0
        return last <= self.time[index]

    def _house_copies(self) -> None:
        nodes, results = self.graph.nodes, set(self.procedure.results)
        for index in self.time:
            place = nodes[index].data if nodes[index].op == "copy" else None
            if place is None or (isinstance(place.array, int) and place.array not in self.procedure.updates):
                continue
            (source,) = nodes[index].args
            # The arms of a branch can write to the place themselves.
            alone = is_join(nodes[source]) and self.users[source] == [index] and source not in results
            if joined := alone and self._is_free(place, source):
                self.homes[source] = place
            if joined or self._is_free(place, index):
                self.homes[index], self._occupants[place] = place, index

    def _house_updates(self, states: Sequence[State]) -> None:
        graph = self.graph
        for position, parts in self.procedure.updates.items():
            is_array, first = states[position].size is not None, 0
            for part in parts:
                place = Place(position, (first,) if is_array else ())
                first += graph.nodes[part].size or 1
                fresh = part in self.time and part not in self.homes and graph.nodes[part].op != "carried"
                if fresh and not graph.regions[self.region[part]].reused and self._is_free(place, part):
                    self.homes[part], self._occupants[place] = place, part
                if self._occupants.get(place) == part:
                    self.final.add((part, place))
