"""Whether rounding errors can pile up from step to step."""

import numpy as np

from estigen.codegen.graph import Graph
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program

_EXACT = {"copy", "select", "pick", "gather", "concat", "at", "neg", "abs"}


def feeds_back(program: Program) -> bool:
    """Whether a state depends on its own past through an operation that rounds. Holding and counting do not."""
    step, count = optimise(program).step, len(program.states)
    if len(step.scopes) > 1:
        return True
    graph = step.graph
    reached: dict[int, int] = {}
    rounded: dict[int, int] = {}
    for index in step.live:
        node = graph.nodes[index]
        reached[index], rounded[index] = (1 << node.data if node.op == "state" else 0), 0
        if node.kind == "real":
            through = rounded if node.op in _EXACT or _counts(graph, index) else reached
            for arg in node.args:
                reached[index] |= reached[arg]
                rounded[index] |= through[arg]
    depends, depends_rounded = np.eye(count, dtype=bool), np.zeros((count, count), dtype=bool)
    for position, parts in (*step.updates.items(), *((line, (node,)) for line, node in step.pushes.items())):
        for matrix, masks in ((depends, reached), (depends_rounded, rounded)):
            for part in parts:
                matrix[position] |= [bool(masks[part] >> state & 1) for state in range(count)]
    for _ in range(count.bit_length()):
        depends = depends @ depends
    return bool((depends_rounded & depends.T).any())


def _counts(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    return node.op in ("add", "sub") and any((graph.number(arg) or 0.5) % 1 == 0 for arg in node.args)
