"""Gradients of terms, as further terms.

Each is found in one sweep from the result back to the variables. A sweep stops at a named definition, whose own
gradient then serves every equation that uses it, and at a choice, so that a NaN in the other branch does no harm.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from estigen.codegen.nodes import Node
from estigen.codegen.terms import Scalar, Term, apply, is_zero, node_of, select, term_of

_Rule = Callable[..., Scalar]
"""From the weight of a result, the result and its operands to the weight of one operand."""

_RULES: dict[str, tuple[_Rule, ...]] = {
    "add": (lambda w, *_: w, lambda w, *_: w),
    "sub": (lambda w, *_: w, lambda w, *_: -w),
    "neg": (lambda w, *_: -w,),
    "copy": (lambda w, *_: w,),
    "mul": (lambda w, _, a, b: w * b, lambda w, _, a, b: w * a),
    "div": (lambda w, _, a, b: w / b, lambda w, y, a, b: -(w / b * y)),
    "abs": (lambda w, _, x: select(x < 0, -w, w),),
    "sqrt": (lambda w, y, _: 0.5 * w / y,),
    "exp": (lambda w, y, _: w * y,),
    "log": (lambda w, _, x: w / x,),
    "tanh": (lambda w, y, _: w * (1 - y * y),),
    "sin": (lambda w, _, x: w * apply("cos", x),),
    "cos": (lambda w, _, x: -w * apply("sin", x),),
    "tan": (lambda w, y, _: w * (1 + y * y),),
    "atan": (lambda w, _, x: w / (1 + x * x),),
    "atan2": (lambda w, _, y, x: w / (x * x + y * y) * x, lambda w, _, y, x: -(w / (x * x + y * y) * y)),
    "pow": (lambda w, y, x, n: w * n * y / x, lambda w, y, x, _: w * y * _log(y, x)),
}


class Gradients:
    """`variables` has a term for each name. `let(name, value)` is given the derivatives of each named definition."""

    def __init__(self, variables: dict[str, Scalar], let: Callable[[str, Scalar], Scalar] = lambda _, x: x) -> None:
        self._names, self._let = list(variables), let
        self._columns: dict[int, list[int]] = defaultdict(list)
        for column, variable in enumerate(variables.values()):
            self._columns[variable.index].append(column)
        self._definitions: dict[int, str] = {}
        self._known: dict[int, list[Scalar]] = {}
        self._varies: dict[int, bool] = dict.fromkeys(self._columns, True)

    def define(self, name: str, value: Scalar) -> None:
        if isinstance(value, Term):
            self._definitions[value.index] = name

    def of(self, value: Scalar, weight: Scalar = 1.0) -> list[Scalar]:
        """The derivatives of `weight * value`, with the weight held fixed."""
        return self._swept(value, weight)

    def _swept(self, value: Scalar, weight: Scalar = 1.0) -> list[Scalar]:
        gradient: list[Scalar] = [0.0] * len(self._names)
        if not isinstance(value, Term):
            return gradient
        graph, weights = value.graph, {value.index: weight}
        for index in self._behind(value):
            node, weight = graph.nodes[index], weights.get(index, 0.0)
            if is_zero(weight):
                continue
            if index in self._columns:
                for column in self._columns[index]:
                    gradient[column] += weight
            elif node.op == "select" or index in self._definitions:
                gradient = [g + weight * own for g, own in zip(gradient, self._own(Term(graph, index)), strict=True)]
            else:
                operands = [term_of(graph, arg) for arg in node.args]
                for arg, rule in zip(node.args, _rules(node), strict=False):
                    if self._varies[arg]:
                        weights[arg] = weights.get(arg, 0.0) + rule(weight, Term(graph, index), *operands)
        return gradient

    def _own(self, value: Term) -> list[Scalar]:
        graph, index = value.graph, value.index
        if index not in self._known:
            node = graph.nodes[index]
            if node.op == "select":
                holds, a, b = (term_of(graph, arg) for arg in node.args)
                self._known[index] = [select(holds, *pair) for pair in zip(self._swept(a), self._swept(b), strict=True)]
            else:
                name = self._definitions.pop(index)
                pairs = zip(self._names, self._swept(value), strict=True)
                self._known[index] = [self._let(f"d {name} d {variable}", entry) for variable, entry in pairs]
                self._definitions[index] = name
        return self._known[index]

    def _behind(self, value: Term) -> Sequence[int]:
        """The nodes between the value and the variables, the last first."""
        nodes, found, pending = value.graph.nodes, {value.index}, [value.index]
        first = min(self._columns, default=value.index)
        for index in pending:
            if index not in self._columns and index > first:
                pending += (fresh := set(nodes[index].args) - found)
                found |= fresh
        for index in sorted(found):
            node = nodes[index]
            if index not in self._varies:
                self._varies[index] = index > first and node.kind == "real" and any(self._varies[a] for a in node.args)
        return sorted((index for index in found if self._varies[index]), reverse=True)


def _rules(node: Node) -> Sequence[_Rule]:
    """Whatever has no rule is constant between its jumps."""
    if node.op == "lookup" and node.data[1] is None:
        return [lambda w, y, *_, axis=axis: w * _slope(y, axis) for axis in range(len(node.args))]
    return _RULES.get(node.op, ())


def _slope(lookup: Term, axis: int) -> Term:
    node = lookup.graph.nodes[lookup.index]
    return Term(lookup.graph, lookup.graph.node("lookup", node.args, (node.data[0], axis), "real", node.size))


def _log(beside: Term, x: Scalar) -> Scalar:
    return term_of(beside.graph, beside.graph.apply("log", node_of(beside.graph, x)))
