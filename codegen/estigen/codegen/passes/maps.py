"""Linear maps and polynomials in primitive operations: written out for the C, and as whole tensors for ONNX."""

from functools import cache

import numpy as np
from scipy.sparse import csr_array

from estigen.codegen.graph import Graph
from estigen.codegen.names import identifier
from estigen.codegen.nodes import Constant, Matrix, Polynomials
from estigen.codegen.passes import horner

Coefficients = dict[horner.Monomial, float]


def affine(graph: Graph, matrix: Matrix, vector: int) -> int:
    """As one product, and the offset."""
    rows = matrix.entries.shape[0]
    if matrix.entries.nnz:
        product = graph.node("linear", (vector,), Matrix(matrix.name, matrix.entries), "real", rows)
    else:
        product = graph.concat([graph.literal(0)] * rows)
    return (
        product
        if matrix.offset is None or not matrix.offset.any()
        else graph.apply("add", product, _offsets(graph, matrix))
    )


def written_out(graph: Graph, matrix: Matrix, source: int | list[int]) -> list[int]:
    """A sum for each row."""
    entries, name, offsets = matrix.entries, matrix.name, _offsets(graph, matrix)
    weights = graph.constant(Constant(f"{name}_weights", entries.data, f"The non-zero weights of {name}, row by row"))
    starts, indices, numbers = entries.indptr.tolist(), entries.indices.tolist(), entries.data.tolist()
    sums = []
    for row in range(entries.shape[0]):
        total = graph.pick(offsets, row) if matrix.offset is not None and matrix.offset[row] else graph.literal(0)
        for entry in range(starts[row], starts[row + 1]):
            weight = graph.literal(numbers[entry]) if abs(numbers[entry]) == 1 else graph.pick(weights, entry)
            x = source[indices[entry]] if isinstance(source, list) else graph.pick(source, indices[entry])
            total = graph.apply("add", total, graph.apply("mul", weight, x))
        sums.append(total)
    return sums


def _offsets(graph: Graph, matrix: Matrix) -> int:
    numbers = np.zeros(matrix.entries.shape[0]) if matrix.offset is None else matrix.offset
    return graph.constant(Constant(f"{matrix.name}_offsets", numbers, f"Added to {matrix.name}", shape=numbers.shape))


def factored(graph: Graph, polynomials: Polynomials, variables: list[int]) -> list[int]:
    """Each polynomial in its cheapest Horner form, with products shared among them."""
    names = [_described(graph, node) or f"variable {place}" for place, node in enumerate(variables)]
    every = _coefficients(polynomials)
    trees = horner.cheapest_forms(every)
    factors = horner.chains(horner.quotients(trees))

    @cache
    def product(monomial: horner.Monomial) -> int:
        if not monomial:
            return graph.literal(1)
        (variable,) = horner.quotient(monomial, factors[monomial])
        return graph.apply("mul", product(factors[monomial]), variables[variable])

    def evaluated(label: str, terms: Coefficients, tree: horner.Tree) -> int:
        numbers, texts = np.array(list(terms.values())), tuple(horner.spelt(monomial, names) for monomial in terms)
        weights = graph.constant(Constant(f"{label}_coefficients", numbers, f"The terms of {label}", labels=texts))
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

    name = polynomials.name
    labels = [name] if len(trees) == 1 else [f"{name}_{index}" for index in range(len(trees))]
    return [evaluated(*parts) for parts in zip(labels, every, trees, strict=True)]


def by_degree(graph: Graph, polynomials: Polynomials, variables: int) -> int:
    """Each degree's monomials from those of the degree below, and one matrix product for each degree."""
    name, every = polynomials.name, _coefficients(polynomials)
    parents = horner.chains(monomial for terms in every for monomial in terms)
    # A zero weight for each monomial on the way to a term saves a gather. If it overflows, so does the term.
    padded = [dict.fromkeys(horner.ancestors(parents, terms), 0.0) | terms for terms in every]
    total = graph.constant(Constant(f"{name}_constants", np.array([terms.get((), 0.0) for terms in every])))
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
        matrix = Matrix(f"{name}_degree_{degree}", csr_array((weights, used), shape=(len(padded), len(monomials))))
        total = graph.apply("add", total, affine(graph, matrix, level))
    return total


def _coefficients(polynomials: Polynomials) -> list[Coefficients]:
    variables = np.arange(polynomials.powers.shape[1])
    monomials = [tuple(np.repeat(variables, powers).tolist()) for powers in polynomials.powers]
    every: list[Coefficients] = [{} for _ in polynomials.coefficients]
    for terms, row in zip(every, polynomials.coefficients.tolist(), strict=True):
        for monomial, coefficient in zip(monomials, row, strict=True):
            if coefficient:
                terms[monomial] = terms.get(monomial, 0.0) + coefficient
    return every


def _described(graph: Graph, index: int) -> str | None:
    node = graph.nodes[index]
    if node.op == "pick" and (vector := _described(graph, node.args[0])):
        return f"{vector}[{node.data}]"
    return identifier(graph.names[index]) if index in graph.names else None
