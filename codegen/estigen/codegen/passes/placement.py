"""Which region each node is computed in, and what a step then costs."""

import math
from functools import cache, lru_cache

from estigen.codegen.errors import CodegenError
from estigen.codegen.graph import Graph, Procedure
from estigen.codegen.nodes import BODY, Node
from estigen.codegen.operations import FUNCTIONS, OPERATIONS, Format
from estigen.codegen.passes.elementary import expansion
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program

PER_INSTANCE = {*OPERATIONS, *FUNCTIONS, "at", "search"}


def ancestors(graph: Graph, region: int) -> list[int]:
    """The region, and those around it from the inside out."""
    chain = [region]
    while chain[-1] != BODY:
        chain.append(graph.regions[chain[-1]].parent)
    return chain


def is_join(node: Node) -> bool:
    """Whether the node takes the value of one arm of a branch."""
    return node.op == "select" and node.data is not None


@lru_cache(maxsize=8)
def placed(procedure: Procedure) -> dict[int, int]:
    """Each node stays where it was written, unless it is read where an arm, a map or a reused function hides it."""
    graph, places = procedure.graph, {}
    around = [ancestors(graph, region) for region in range(len(graph.regions))]
    readers: dict[int, set[tuple[int, int]]] = {index: {(BODY, BODY)} for index in procedure.results}
    for index in reversed(procedure.live):
        node, written = graph.nodes[index], graph.origins[index].region
        place = written
        for region in around[written][:-1]:
            outside = [reader for reader in readers.get(index, ()) if region not in around[reader[0]]]
            entry = graph.regions[region]
            if entry.kind == "map":
                hidden = node.op not in PER_INSTANCE or node.size != entry.count
                hidden |= is_join(node) and graph.map_around(node.data) != region
            else:
                hidden = bool(outside) and (entry.kind in ("then", "else") or (entry.reused and not _is_kept(node)))
            # What has moved ahead of a region takes its operands along.
            if hidden or (entry.kind != "loop" and any(region in around[origin] for _, origin in outside)):
                place = entry.parent
        if place != written and (is_join(node) or node.op in ("carried", "repeat", "final")):
            raise CodegenError("A loop or a branch is read outside the arm or the function that it is written in.")
        places[index] = place
        for position, arg in enumerate(node.args):
            reader = node.data + position - 1 if position and is_join(node) else place
            reader = graph.regions[place].parent if node.op == "carried" else reader
            readers.setdefault(arg, set()).add((reader, written))
        if node.op == "repeat":
            inside = graph.loops[node.data].region
            for following in procedure.carried(node.data).values():
                readers.setdefault(following, set()).add((inside, inside))
    return places


def _is_kept(node: Node) -> bool:
    return node.op == "copy" and node.data is not None


def operations(program: Program) -> int:
    """Adds, multiplies, divides and compares in the worst step of the C. A function counts as its expansion."""
    return cost(optimise(program).step)


def cost(procedure: Procedure) -> int:
    graph = procedure.graph
    regions = graph.regions
    totals, groups = [0] * len(regions), dict[str, int]()
    has_arms = any(region.kind == "then" for region in regions)
    for index in procedure.live:
        if index not in graph.steady:
            totals[placed(procedure)[index] if has_arms else graph.origins[index].region] += node_cost(graph, index)
    for index, region in reversed(list(enumerate(regions))[1:]):
        if region.kind == "then" and region.name:
            groups[region.name] = max(groups.get(region.name, 0), totals[index])
        elif region.kind == "then":
            totals[region.parent] += max(totals[index : index + 2])
        elif region.kind != "else":
            totals[region.parent] += totals[index] * (region.count if region.kind == "loop" else 1)
    return totals[BODY] + sum(groups.values())


def node_cost(graph: Graph, index: int) -> int:
    node = graph.nodes[index]
    elements = node.size or 1
    if node.op in OPERATIONS:
        return elements * OPERATIONS[node.op].cost
    if node.op in FUNCTIONS:
        return elements * _function_cost(node.op, graph.format)
    if node.op == "linear":
        return 2 * int(node.data.entries.nnz)
    if node.op == "product":
        return 2 * math.prod(map(int, node.data))
    if node.op in ("largest", "total", "search"):
        length = graph.nodes[node.args[0]].size or 1
        return elements * math.ceil(math.log2(length - 1)) if node.op == "search" else length - 1
    return 0


@cache
def _function_cost(function: str, number_format: Format) -> int:
    return cost(expansion(function, number_format))
