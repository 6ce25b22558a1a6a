"""Text to SymPy, by a parser of our own: an expression is never executed."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import sympy

from estigen.codegen.functions import Fails, Group
from estigen.errors import suggest
from estigen.spec import limits
from estigen.spec.operators import (
    COMPARISONS,
    FUNCTIONS,
    TEXTBOOK_FUNCTIONS,
    UNRESERVED_FUNCTIONS,
    ExpressionError,
    SpecFunction,
    as_condition,
    as_number,
    number,
    power,
)
from estigen.spec.vector_operators import VECTOR_FUNCTIONS, Value, each, indexed, is_exact, product, shape, stacked

__all__ = ["RESERVED", "TIME", "ExpressionError", "Parsed", "is_name", "names_in", "parse"]

TIME = sympy.Symbol("t")
RESERVED = frozenset({"pi", "t", *FUNCTIONS})

_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{_NAME})"
    r"|(?P<operator>\*\*|[<>=!]=|&&|\|\||[-+*/^<>(),&|!@\[\]:])|(?P<stray>\S))"
)
# What word processors and typeset papers put in place of the plain operators.
_TYPESET = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u00b7": "*", "\u2264": "<=", "\u2265": ">=", "²": "^2", "³": "^3"}
)


@dataclass(frozen=True)
class Parsed:
    """An expression with its size and depth, which count towards those of any expression that uses it.

    The size of a vector or a matrix is that of one element.
    """

    value: Value
    tokens: int = 1
    depth: int = 0


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    column: int


def is_name(text: str) -> bool:
    return re.fullmatch(_NAME, text) is not None and text == text.translate(_TYPESET)


def names_in(text: str) -> list[str]:
    """Every name in the text that is not built in, once each, in order."""
    calls = {(name, "(") for name in (*VECTOR_FUNCTIONS, *UNRESERVED_FUNCTIONS)}
    pairs = pairwise(_tokens(text, vectors=True))
    names = (token.text for token, after in pairs if token.kind == "name" and (token.text, after.text) not in calls)
    return list(dict.fromkeys(name for name in names if name not in RESERVED))


def parse(
    text: str,
    names: Mapping[str, Parsed] | Callable[[str], sympy.Basic],
    calls: Mapping[str, SpecFunction] | None = None,
    textbook: bool = False,
    keep_brackets: bool = False,
    vectors: bool = False,
) -> Parsed:
    """The expression, with each name replaced by what `names` gives for it.

    `calls` adds functions, such as tables. With `textbook`, the result is made of SymPy's usual functions. With
    `keep_brackets`, a sum in brackets is evaluated as a whole. With `vectors`, it may hold vectors and matrices.
    """
    functions = {**(TEXTBOOK_FUNCTIONS if textbook else FUNCTIONS), **(calls or {})}
    return _Parser(_tokens(text, vectors), names, functions, textbook, keep_brackets, vectors).whole()


def _tokens(text: str, vectors: bool) -> list[_Token]:
    if len(text) > limits.EXPRESSION_LENGTH:
        raise ExpressionError(
            f"{len(text):,} characters are past the limit of {limits.EXPRESSION_LENGTH:,}. Split it into definitions"
        )
    plain = text.translate(_TYPESET).rstrip()
    tokens = [
        _Token(kind, match[kind], match.start(kind) + 1)
        for match in _TOKEN.finditer(plain)
        if (kind := match.lastgroup)
    ]
    for token in tokens:
        if token.kind == "stray" or (token.text in "@[]:" and not vectors):
            remedy = "Compare with ==" if token.text == "=" else "An expression is arithmetic on names, not code"
            raise ExpressionError(f"{token.text!r} at character {token.column} is not allowed. {remedy}")
    return [*tokens, _Token("end", "", len(plain) + 1)]


class _Parser:
    """Recursive descent, one method for each level of precedence from the loosest to the tightest."""

    def __init__(
        self,
        tokens: list[_Token],
        names: Mapping[str, Parsed] | Callable[[str], sympy.Basic],
        functions: Mapping[str, SpecFunction],
        textbook: bool,
        keep_brackets: bool,
        vectors: bool,
    ) -> None:
        self._keep_brackets, self._vectors = keep_brackets, vectors
        functions = {**(UNRESERVED_FUNCTIONS if vectors else {}), **functions}
        self._tokens, self._names, self._functions, self._textbook = tokens, names, functions, textbook
        self._position = self._size = self._depth = self._deepest = 0

    def whole(self) -> Parsed:
        value = self._either()
        if self._next.kind != "end":
            raise self._unexpected("an operator")
        self._check_total(math.prod(shape(value)))
        parts = value.flat if shape(value) else [value]
        if any(not math.isfinite(float(constant)) for part in parts for constant in part.atoms(sympy.Number)):
            raise ExpressionError("a number in it is too large. Rescale the units")
        return Parsed(value, self._size, self._deepest)

    @property
    def _next(self) -> _Token:
        return self._tokens[self._position]

    def _take(self, *texts: str) -> str | None:
        if self._next.text not in texts:
            return None
        self._position += 1
        return self._tokens[self._position - 1].text

    def _unexpected(self, wanted: str) -> ExpressionError:
        token = self._next
        if token.kind == "end":
            return ExpressionError(f"it ends where {wanted} should follow. Complete the expression")
        remedy = "Correct the expression"
        if token.text == ",":
            remedy = "Write decimals with a point"
        elif token.kind in ("name", "number") or token.text == "(":
            remedy = "Write a product with *, and a choice with where(condition, a, b)"
        return ExpressionError(f"found {token.text!r} at character {token.column}, expected {wanted}. {remedy}")

    def _grow(self, tokens: int, depth: int = 0) -> None:
        self._size += tokens
        self._deepest = max(self._deepest, self._depth + depth)
        if self._size > limits.EXPRESSION_TOKENS:
            raise ExpressionError(
                f"written out, it is past the limit of {limits.EXPRESSION_TOKENS:,} terms. Simplify it"
            )
        if self._deepest > limits.EXPRESSION_DEPTH:
            raise ExpressionError(f"it nests past the limit of {limits.EXPRESSION_DEPTH} levels. Flatten it")

    def _check_total(self, elements: int) -> None:
        if self._size * elements > limits.VECTOR_TOKENS:
            raise ExpressionError(
                f"with every element written out, it is past the limit of {limits.VECTOR_TOKENS:,} terms. Simplify it"
            )

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        self._grow(1)
        yield
        self._depth -= 1

    def _either(self) -> Value:
        parts = [self._both()]
        while self._take("or", "|", "||"):
            parts.append(self._both())
        return each(lambda *xs: sympy.Or(*map(as_condition, xs)), *parts) if parts[1:] else parts[0]

    def _both(self) -> Value:
        parts = [self._comparison()]
        while self._take("and", "&", "&&"):
            parts.append(self._comparison())
        return each(lambda *xs: sympy.And(*map(as_condition, xs)), *parts) if parts[1:] else parts[0]

    def _comparison(self) -> Value:
        # `not` is an ordinary name wherever the user has defined it.
        is_defined = isinstance(self._names, Mapping) and "not" in self._names
        if self._take("!") or (not is_defined and self._take("not")):
            with self._nested():
                condition = each(as_condition, self._comparison())
            return each(lambda x: sympy.Not(x) if self._textbook or x.is_Atom else Fails(x), condition)
        sides, relations = [self._sum()], []
        while relation := self._take(*COMPARISONS):
            relations.append(COMPARISONS[relation])
            sides.append(self._sum())
        if not relations:
            return sides[0]
        pairs = zip(relations, pairwise(each(as_number, side) for side in sides), strict=True)
        return each(sympy.And, *(each(relation, *pair) for relation, pair in pairs))

    def _sum(self) -> Value:
        terms = [self._product()]
        while operator := self._take("+", "-"):
            term = each(as_number, self._product())
            terms.append(term if operator == "+" else -term)
        return each(lambda *xs: sympy.Add(*map(as_number, xs)), *terms) if terms[1:] else terms[0]

    def _product(self) -> Value:
        start, factors = self._size, [self._signed()]
        while operator := self._take("*", "/", "@"):
            factor = each(as_number, self._signed())
            if operator == "@":
                factors = [self._matrix_product(each(_multiplied, *factors), factor, start)]
            else:
                factors.append(factor if operator == "*" else each(_reciprocal, factor))
        return each(_multiplied, *factors) if factors[1:] else factors[0]

    def _matrix_product(self, left: Value, right: Value, start: int) -> Value:
        if shape(left) and shape(right) and not (is_exact(left) and is_exact(right)):
            terms = int((left != 0).sum(axis=-1).max())
            self._grow((self._size - start) * max(terms - 1, 0))
            self._check_total(math.prod((*left.shape[:-1], *right.shape[1:])))
        return product(left, right)

    def _signed(self) -> Value:
        if sign := self._take("-", "+"):
            with self._nested():
                operand = each(as_number, self._signed())
            return -operand if sign == "-" else operand
        base = self._atom()
        while self._take("["):
            base = indexed(base, self._listed(self._index, "]"))
        if not self._take("**", "^"):
            return base
        with self._nested():
            return each(self._power, base, self._signed())

    def _power(self, base: sympy.Basic, exponent: sympy.Basic) -> sympy.Basic:
        # Powers of powers multiply out in SymPy's own forms, so those are held to the limit again.
        result = power(as_number(base), as_number(exponent), grouped=not self._textbook)
        for factor in sympy.Mul.make_args(result):
            if factor.is_Pow:
                power(*factor.args)
        return result

    def _index(self) -> int | slice:
        ends = [self._whole_number()]
        while len(ends) < 3 and self._take(":"):
            ends.append(self._whole_number())
        if ends[1:]:
            return slice(*ends)
        if ends[0] is None:
            raise self._unexpected("an index")
        return ends[0]

    def _whole_number(self) -> int | None:
        if self._next.text in (":", ",", "]"):
            return None
        value = self._sum()
        if shape(value) or not value.is_Integer:
            raise ExpressionError("an index is not a whole number. Write one, such as x[0] or x[1:]")
        return int(value)

    def _atom(self) -> Value:
        token = self._next
        if self._take("("):
            (inner,) = self._listed(self._either, ")", most=1)
            return each(lambda x: Group(x) if self._keep_brackets and x.is_Add else x, inner)
        if self._take("["):
            return self._list()
        if token.kind not in ("number", "name"):
            raise self._unexpected("a number, a name or a bracket")
        self._position += 1
        self._grow(1)
        if token.kind == "number":
            return number(float(token.text))
        return self._call(token.text) if self._take("(") else self._named(token.text)

    def _list(self) -> Value:
        before, sizes = self._size, []

        def item() -> Value:
            self._size = before
            value = self._either()
            sizes.append(self._size)
            return value

        items = self._listed(item, "]")
        self._size = max(sizes)
        return stacked(items)

    def _listed(self, item: Callable[[], Value], closing: str, most: float = math.inf) -> list[Value]:
        with self._nested():
            values = [item()]
            while len(values) < most and self._take(","):
                values.append(item())
        if not self._take(closing):
            raise self._unexpected(repr(closing))
        return values

    def _named(self, name: str) -> sympy.Basic:
        if name in ("pi", "t"):
            return TIME if name == "t" else sympy.Float(math.pi)
        if callable(self._names):
            if name not in self._functions:
                return self._names(name)
        elif name in self._names:
            named = self._names[name]
            self._grow(named.tokens, named.depth)
            return named.value
        if name in self._functions:
            raise ExpressionError(f"{name!r} is a function. Call it, as {name}(...)")
        assert isinstance(self._names, Mapping)
        raise ExpressionError(f"{name!r} is not defined. {suggest(name, self._names)}")

    def _call(self, name: str) -> Value:
        of_vectors = VECTOR_FUNCTIONS if self._vectors else {}
        if name not in self._functions and name not in of_vectors:
            if isinstance(self._names, Mapping) and name in self._names:
                raise ExpressionError(f"{name!r} is not a function. Write a product as {name}*(...)")
            raise ExpressionError(f"{name!r} is not a known function. {suggest(name, [*self._functions, *of_vectors])}")
        before, arguments = self._size, self._listed(self._either, ")")
        of_one = name in ("min", "max") and len(arguments) == 1 and bool(shape(arguments[0]))
        takes_vectors = of_one or name not in self._functions
        function = (of_vectors if takes_vectors else self._functions)[name]
        if not function.fewest <= len(arguments) <= function.most:
            wanted = f"{function.fewest}" + (f" to {function.most}" if function.most > function.fewest else "")
            raise ExpressionError(f"{name} is given {len(arguments)} arguments. Give it {wanted}")
        if takes_vectors:
            self._grow((self._size - before) * ((function.copies or math.prod(shape(arguments[0]))) - 1))
            return function.build(*arguments)
        self._grow((self._size - before) * (function.copies ** max(1, len(arguments) - 1) - 1))

        def applied(first: sympy.Basic, *rest: sympy.Basic) -> sympy.Basic:
            return function.build(first if name == "where" else as_number(first), *map(as_number, rest))

        return each(applied, *arguments)


def _multiplied(*factors: sympy.Basic) -> sympy.Expr:
    return sympy.Mul(*map(as_number, factors))


def _reciprocal(factor: sympy.Expr) -> sympy.Expr:
    if factor.is_zero:
        raise ExpressionError("it divides by zero. Correct the denominator")
    return 1 / factor
