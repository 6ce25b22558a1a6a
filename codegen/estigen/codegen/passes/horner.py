"""Cheap evaluation orders for sparse polynomials.

A monomial is the sorted tuple of its variables, with repeats. A Horner form is a tree of monomials in which each
divides its children: a node's value is its coefficient plus each child's value times their quotient. It costs one
multiplication for each edge, and those of the quotients, which all the polynomials of a stage share.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from heapq import heapify, heappop, heappush

Monomial = tuple[int, ...]
Tree = dict[Monomial, Monomial]
"""The parent of every node but the root, which is the empty monomial."""


def quotient(monomial: Monomial, divisor: Monomial) -> Monomial:
    rest = list(monomial)
    for variable in divisor:
        rest.remove(variable)
    return tuple(rest)


def spelt(monomial: Monomial, names: Sequence[str]) -> str:
    powers = Counter(monomial).items()
    return " * ".join(names[variable] + f"^{power}" * (power > 1) for variable, power in powers) or "1"


def chains(monomials: Iterable[Monomial]) -> Tree:
    """A small tree that holds the monomials, and in which each node is its parent times one variable."""
    levels: dict[int, set[Monomial]] = {0: {()}}
    for monomial in monomials:
        levels.setdefault(len(monomial), set()).add(monomial)
    tree: Tree = {}
    for degree in range(max(levels), 0, -1):
        below = levels.setdefault(degree - 1, set())
        adopters: dict[Monomial, list[Monomial]] = {}
        for monomial in sorted(levels[degree]):
            divisors = _divisors(monomial)
            if present := [divisor for divisor in divisors if divisor in below]:
                tree[monomial] = present[0]
            else:
                for divisor in divisors:
                    adopters.setdefault(divisor, []).append(monomial)
        below.update(_adopt(adopters, tree, levels.get(degree - 2, ())))
    return tree


def ancestors(tree: Tree, nodes: Iterable[Monomial]) -> set[Monomial]:
    found: set[Monomial] = set()
    for node in nodes:
        while node and (node := tree[node]) not in found:
            found.add(node)
    return found


def _divisors(monomial: Monomial) -> list[Monomial]:
    return list(dict.fromkeys(monomial[:place] + monomial[place + 1 :] for place in reversed(range(len(monomial)))))


def _adopt(adopters: dict[Monomial, list[Monomial]], tree: Tree, further: Collection[Monomial]) -> list[Monomial]:
    """Give the orphans new parents: first those that take the most, then those with a parent of their own."""
    queue = [
        (-len(orphans), not any(divisor in further for divisor in _divisors(parent)), parent)
        for parent, orphans in adopters.items()
    ]
    heapify(queue)
    added = []
    while queue:
        promised, rootless, parent = heappop(queue)
        orphans = [orphan for orphan in adopters[parent] if orphan not in tree]
        if len(orphans) == -promised:
            tree.update(dict.fromkeys(orphans, parent))
            added.append(parent)
        elif orphans:
            heappush(queue, (-len(orphans), rootless, parent))
    return added


def _by_commonest_variable(terms: Collection[Monomial]) -> Tree:
    tree: Tree = {}
    pending: list[tuple[Monomial, list[Monomial]]] = [((), [term for term in terms if term])]
    while pending:
        node, rests = pending.pop()
        while rests:
            counts = Counter(variable for rest in rests for variable in set(rest))
            variable = min(counts, key=lambda candidate: (-counts[candidate], candidate))
            child = tuple(sorted((*node, variable)))
            tree.setdefault(child, node)
            pending.append((child, [quotient(rest, (variable,)) for rest in rests if variable in rest and rest[1:]]))
            rests = [rest for rest in rests if variable not in rest]
    return tree


def _by_variable_order(terms: Collection[Monomial]) -> Tree:
    return {term[:length]: term[: length - 1] for term in terms for length in range(1, len(term) + 1)}


def _by_largest_divisor(terms: Collection[Monomial]) -> Tree:
    tree: Tree = {}
    for term in filter(None, terms):
        level = _divisors(term)
        while not (present := [divisor for divisor in level if divisor in terms or not divisor]):
            level = list(dict.fromkeys(lower for divisor in level for lower in _divisors(divisor)))
        tree[term] = present[0]
    return tree


def _flat(terms: Collection[Monomial]) -> Tree:
    return {term: () for term in terms if term}


def _compressed(tree: Tree, terms: Collection[Monomial]) -> Tree:
    """Without the nodes that only pass one child on: the longer quotient costs no more, and may be shared."""
    children = Counter(tree.values())
    kept = {node for node in tree if node in terms or children[node] > 1}
    shorter: Tree = {}
    for node in sorted(kept):
        parent = tree[node]
        while parent and parent not in kept:
            parent = tree[parent]
        shorter[node] = parent
    return shorter


def quotients(trees: Iterable[Tree]) -> set[Monomial]:
    return {quotient(node, parent) for tree in trees for node, parent in tree.items()}


def _multiplications(trees: Sequence[Tree]) -> int:
    return sum(map(len, trees)) + sum(len(product) > 1 for product in chains(quotients(trees)))


def cheapest_forms(polynomials: Sequence[Collection[Monomial]]) -> list[Tree]:
    """A Horner form for each polynomial, by whichever strategy is cheapest for all of them together."""
    floor = sum(bool(term) for terms in polynomials for term in terms)
    strategies: list[Callable[[Collection[Monomial]], Tree]] = [
        chains,
        _by_largest_divisor,
        _flat,
        _by_commonest_variable,
        _by_variable_order,
    ]
    tried = []
    for strategy in strategies:
        trees = [_compressed(strategy(terms), terms) for terms in polynomials]
        tried.append((_multiplications(trees), trees))
        if tried[-1][0] == floor:
            break
    return min(tried, key=lambda entry: entry[0])[1]
