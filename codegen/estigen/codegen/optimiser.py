"""From a program's stages to primitive operations, and their count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce

import numpy as np
import sympy
from scipy.sparse import csr_array

from estigen.codegen import horner, tables
from estigen.codegen.elementary import expansion
from estigen.codegen.errors import CodegenError
from estigen.codegen.expressions import Expressions, Lowered
from estigen.codegen.graph import TOP, Graph, Matrix, Named, Node, Origin, Parts, Procedure
from estigen.codegen.operations import FORMATS, FUNCTIONS, OPERATIONS, Format
from estigen.codegen.program import (
    SECONDS_OFF,
    Block,
    Delay,
    Linear,
    Polynomial,
    Program,
    Repeat,
    Routine,
    Stage,
    Value,
)

WHOLE_TENSORS = 0
"""The `unroll` for ONNX: every vector stays one tensor, and a polynomial becomes products and a matrix."""


@dataclass(frozen=True, eq=False)
class Optimised:
    """A program with its two routines as primitive operations. The one input of `restore` is the seconds off."""

    program: Program
    step: Procedure
    restore: Procedure

    @property
    def format(self) -> Format:
        return self.step.graph.format


@lru_cache(maxsize=8)
def optimise(program: Program, unroll: int | None = None) -> Optimised:
    """Fold constants, share common operations, factor polynomials, and drop what no output or state needs."""
    unroll = program.unroll if unroll is None else unroll
    return Optimised(program, _Lowering(program, unroll).step(), _Lowering(program, unroll).restore())


def operations(program: Program) -> int:
    """Adds, multiplies, divides and compares in one step of the C. An elementary function counts as its expansion."""
    return cost(optimise(program).step)


def cost(procedure: Procedure, scope: int = TOP) -> int:
    graph = procedure.graph
    total = 0
    for index in procedure.scopes[scope]:
        node = graph.nodes[index]
        if node.op == "repeat":
            total += graph.loops[node.data].count * cost(procedure, node.data)
        else:
            total += _node_cost(graph, node)
    return total


def _node_cost(graph: Graph, node: Node) -> int:
    elements = node.size or 1
    if node.op in OPERATIONS:
        return elements * OPERATIONS[node.op].cost
    if node.op in FUNCTIONS:
        return elements * _function_cost(node.op, graph.format)
    if node.op == "linear":
        return 2 * int(node.data.entries.nnz)
    if node.op in ("largest", "total", "search"):
        length = graph.nodes[node.args[0]].size or 1
        return elements * math.ceil(math.log2(length - 1)) if node.op == "search" else length - 1
    return 0


@cache
def _function_cost(function: str, number_format: Format) -> int:
    return cost(expansion(function, number_format))


class _Lowering:
    def __init__(self, program: Program, unroll: int) -> None:
        self.program = program
        self.graph = graph = Graph(FORMATS[program.arithmetic])
        self.values = Expressions(graph, unroll)
        self.pushes: dict[Value, int] = {}
        for position, state in enumerate(program.states):
            self._define(state.value, graph.node("state", (), position, "real", state.size))
        for entry in program.constants:
            numbers = entry.numbers.ravel() if entry.numbers.ndim else entry.numbers
            named = Named(entry.name, numbers, entry.description, entry.unit, entry.tunable, entry.numbers.shape)
            self._define(entry.value, graph.constant(named))
        self.values.tables = {table.value: tables.declare(graph, table) for table in program.tables}

    def step(self) -> Procedure:
        program, graph = self.program, self.graph
        for position, port in enumerate(program.inputs):
            self._define(port.value, graph.node("input", (), position, "bool" if port.flag else "real", port.size))
        self._run(program.step.stages)
        graph.origin = Origin("Status", "status")
        status = tuple(
            reduce(lambda a, b: graph.apply("or", a, b), map(self._anywhere, bit.conditions)) for bit in program.status
        )
        outputs = tuple(self._stored(port.value, port.size, port.name) for port in program.outputs)
        pushes = {
            index: self.pushes[state.value] for index, state in enumerate(program.states) if state.value in self.pushes
        }
        updates = self._updates(program.step)
        if len(pushes) < len(self.pushes) or any(
            not program.states[index].line or index in updates for index in pushes
        ):
            raise CodegenError("Only a delay line takes a push, and then it takes no update.")
        return Procedure(graph, outputs, status, updates, pushes)

    def restore(self) -> Procedure:
        graph = self.graph
        seconds = graph.node("input", (), 0, "real", None)
        self._name(SECONDS_OFF, graph.clamp(seconds, graph.literal(0), graph.literal(graph.format.largest)))
        self._run(self.program.restore.stages)
        return Procedure(graph, (), (), self._updates(self.program.restore))

    def _anywhere(self, condition: sympy.Basic) -> int:
        graph, holds = self.graph, self.values.condition(condition)
        if isinstance(holds, list) or self.values.size(holds) is None:
            return reduce(lambda a, b: graph.apply("or", a, b), self.values.elements(holds))
        count = graph.node(
            "total", (graph.apply("select", holds, graph.literal(1), graph.literal(0)),), None, "real", None
        )
        return graph.apply("lt", graph.literal(0), count)

    def _updates(self, routine: Routine) -> dict[int, Parts]:
        states = self.program.states
        if strangers := set(routine.updates) - {state.value for state in states}:
            raise CodegenError(f"{strangers.pop()} is updated, but is not a state.")
        return {
            position: self._stored(routine.updates[state.value], state.size, state.name)
            for position, state in enumerate(states)
            if state.value in routine.updates
        }

    def _stored(self, expression: sympy.Basic, size: int | None, name: str) -> Parts:
        """As `_sized`, but the pieces of a concatenation go straight to their places."""
        nodes = self.graph.nodes
        parts = self._sized(expression, size, name)
        return nodes[parts[0]].args if nodes[parts[0]].op == "concat" else parts

    def _sized(self, expression: sympy.Basic, size: int | None, name: str) -> Parts:
        """The parts of a value that must have this size. A scalar fills a vector."""
        value = self.values.real(expression)
        given = self.values.size(value)
        if given is None and size is not None:
            value = self.values.joined([value] * size)
        elif (given or 1) != (size or 1):
            raise CodegenError(f"{name} has {size or 1} elements, and is given {given}.")
        return tuple(self.values.elements(value)) if size is None else self.values.parts(value)

    def _define(self, value: Value, node: int) -> None:
        self.values.known[value] = self.values.settled(node)

    def _name(self, value: Value, lowered: Lowered) -> None:
        self.values.known[value] = lowered
        if isinstance(lowered, list):
            for index, node in enumerate(lowered):
                self.graph.names.setdefault(node, f"{value.name}_{index}")
        else:
            self.graph.names.setdefault(lowered, value.name)

    def _run(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            self.graph.origin = Origin(
                stage.comment, stage.result.name if isinstance(stage, Linear | Polynomial) else ""
            )
            match stage:
                case Block():
                    for value, expression in stage.assignments:
                        self.graph.origin = Origin(stage.comment, value.name)
                        self._name(value, self.values.lower(expression))
                case Linear():
                    self._name(stage.result, self._linear(stage))
                case Polynomial():
                    self._name(stage.result, self._polynomial(stage))
                case Repeat():
                    self._repeat(stage)
                case Delay():
                    if stage.line in self.pushes:
                        raise CodegenError(f"The delay line {stage.line} is pushed twice.")
                    (self.pushes[stage.line],) = self._sized(stage.newest, None, stage.line.name)

    def _source(self, stage: Linear | Polynomial, columns: int) -> Lowered:
        source = self.values.real(stage.source)
        if (self.values.size(source) or 1) != columns:
            raise CodegenError(f"{stage.result} takes {columns} values, and is given {self.values.size(source) or 1}.")
        return source

    def _linear(self, stage: Linear) -> Lowered:
        graph, values, matrix, name = self.graph, self.values, stage.matrix, stage.result.name
        rows, columns = matrix.shape
        source = self._source(stage, columns)
        offset = graph.constant(Named(f"{name}_offsets", stage.offset, f"Added to {name}", shape=(rows,)))
        if rows > values.unroll or matrix.nnz > values.unroll**2:
            product = self._product(name, graph.concat(values.parts(source)), matrix)
            return values.settled(graph.apply("add", product, offset) if stage.offset.any() else product)
        weights = graph.constant(Named(f"{name}_weights", matrix.data, f"The non-zero weights of {name}, row by row"))
        starts, indices, numbers = matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()
        sums = []
        for row in range(rows):
            graph.origin = Origin(stage.comment, f"{name}_{row}")
            total = graph.pick(offset, row) if stage.offset[row] else graph.literal(0)
            for entry in range(starts[row], starts[row + 1]):
                weight = graph.literal(numbers[entry]) if abs(numbers[entry]) == 1 else graph.pick(weights, entry)
                x = source[indices[entry]] if isinstance(source, list) else graph.pick(source, indices[entry])
                total = graph.apply("add", total, graph.apply("mul", weight, x))
            sums.append(total)
        return sums

    def _product(self, name: str, vector: int, matrix: csr_array) -> int:
        if not matrix.nnz:
            return self.graph.concat([self.graph.literal(0)] * matrix.shape[0])
        return self.graph.node("linear", (vector,), Matrix(name, matrix), "real", matrix.shape[0])

    def _polynomial(self, stage: Polynomial) -> Lowered:
        if stage.powers.ndim != 2 or len(stage.powers) != stage.coefficients.shape[1] or (stage.powers < 0).any():
            raise CodegenError(f"{stage.result} needs one row of powers, none negative, for each coefficient.")
        source = self._source(stage, stage.powers.shape[1])
        variables = np.arange(stage.powers.shape[1])
        monomials = [tuple(np.repeat(variables, powers).tolist()) for powers in stage.powers]
        polynomials: list[dict[horner.Monomial, float]] = [{} for _ in stage.coefficients]
        for terms, row in zip(polynomials, stage.coefficients.tolist(), strict=True):
            for monomial, coefficient in zip(monomials, row, strict=True):
                if coefficient:
                    terms[monomial] = terms.get(monomial, 0.0) + coefficient
        if self.values.unroll == WHOLE_TENSORS:
            return self._by_degree(stage.result.name, self.graph.concat(self.values.parts(source)), polynomials)
        return self.values.joined(self._factored(stage.result.name, self.values.elements(source), polynomials))

    def _factored(self, name: str, variables: list[int], polynomials: list[dict[horner.Monomial, float]]) -> list[int]:
        graph = self.graph
        names = [self._described(node) or f"variable {place}" for place, node in enumerate(variables)]
        trees = horner.cheapest_forms(polynomials)
        factors = horner.chains(horner.quotients(trees))

        @cache
        def product(monomial: horner.Monomial) -> int:
            if not monomial:
                return graph.literal(1)
            (variable,) = horner.quotient(monomial, factors[monomial])
            return graph.apply("mul", product(factors[monomial]), variables[variable])

        def evaluated(label: str, terms: dict[horner.Monomial, float], tree: horner.Tree) -> int:
            numbers = np.array(list(terms.values()))
            graph.origin = graph.origin._replace(value=label)
            texts = tuple(horner.spelt(monomial, names) for monomial in terms)
            weights = graph.constant(Named(f"{label}_coefficients", numbers, f"The terms of {label}", labels=texts))
            places = {monomial: place for place, monomial in enumerate(terms)}
            children: dict[horner.Monomial, list[horner.Monomial]] = {}
            for child, parent in tree.items():
                children.setdefault(parent, []).append(child)

            def value(node: horner.Monomial) -> int:
                total = graph.pick(weights, places[node]) if node in places else graph.literal(0)
                for child in children.get(node, ()):
                    total = graph.apply(
                        "add", total, graph.apply("mul", value(child), product(horner.quotient(child, node)))
                    )
                return total

            return value(())

        labels = [name] if len(trees) == 1 else [f"{name}_{index}" for index in range(len(trees))]
        return [evaluated(*parts) for parts in zip(labels, polynomials, trees, strict=True)]

    def _described(self, index: int) -> str | None:
        node = self.graph.nodes[index]
        if node.op in ("input", "state"):
            entries = self.program.inputs if node.op == "input" else self.program.states
            return str(entries[node.data].name)
        if node.op == "pick" and (vector := self._described(node.args[0])):
            return f"{vector}[{node.data}]"
        return self.graph.names.get(index)

    def _by_degree(self, name: str, variables: int, polynomials: list[dict[horner.Monomial, float]]) -> int:
        """Each degree's monomials from those of the degree below, and one matrix product for each degree."""
        graph = self.graph
        parents = horner.chains(monomial for terms in polynomials for monomial in terms)
        # A zero weight for each monomial on the way to a term saves a gather. If it overflows, so does the term.
        padded = [dict.fromkeys(horner.ancestors(parents, terms), 0.0) | terms for terms in polynomials]
        total = graph.constant(Named(f"{name}_constants", np.array([terms.get((), 0.0) for terms in polynomials])))
        level = variables
        monomials: list[horner.Monomial] = [(variable,) for variable in range(graph.nodes[variables].size or 1)]
        for degree in range(1, max(map(len, parents), default=0) + 1):
            if degree > 1:
                places = {monomial: place for place, monomial in enumerate(monomials)}
                monomials = sorted(monomial for monomial in parents if len(monomial) == degree)
                lower = graph.gather(level, tuple(places[parents[monomial]] for monomial in monomials))
                last = tuple(horner.quotient(monomial, parents[monomial])[0] for monomial in monomials)
                level = graph.apply("mul", lower, graph.gather(variables, last))
            used = np.nonzero([[monomial in terms for monomial in monomials] for terms in padded])
            weights = [padded[row][monomials[column]] for row, column in zip(*used, strict=True)]
            matrix = csr_array((weights, used), shape=(len(padded), len(monomials)))
            total = graph.apply("add", total, self._product(f"{name}_degree_{degree}", level, matrix))
        return total

    def _repeat(self, stage: Repeat) -> None:
        graph, values = self.graph, self.values
        if stage.count < 1:
            raise CodegenError(f"A repeat runs at least once, not {stage.count} times.")
        initial = [values.real(entry.initial) for entry in stage.carried]
        outer = dict(values.known)
        graph.open_loop(stage.count)
        currents = [values.each(graph.carry, start) for start in initial]
        for entry, current in zip(stage.carried, currents, strict=True):
            self._name(entry.current, current)
        self._run(stage.stages)
        following: dict[int, int] = {}
        for entry, current in zip(stage.carried, currents, strict=True):
            parts = self._sized(entry.following, values.size(current), entry.current.name)
            following.update(zip(values.parts(current), parts, strict=True))
        graph.origin = Origin(stage.comment, "")
        finals = graph.close_loop(following)
        values.known = outer
        for entry, current in zip(stage.carried, currents, strict=True):
            self._name(entry.final, values.each(finals.__getitem__, current))
