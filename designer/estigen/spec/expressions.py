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
    ExpressionError,
    SpecFunction,
    as_condition,
    as_number,
    is_condition,
    number,
    power,
)

__all__ = ["RESERVED", "TIME", "ExpressionError", "Parsed", "is_name", "names_in", "parse"]

TIME = sympy.Symbol("t")
RESERVED = frozenset({"pi", "t", *FUNCTIONS})

_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{_NAME})"
    r"|(?P<operator>\*\*|[<>=!]=|&&|\|\||[-+*/^<>(),&|!])|(?P<stray>\S))"
)
# What word processors and typeset papers put in place of the plain operators.
_TYPESET = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u00b7": "*", "\u2264": "<=", "\u2265": ">=", "²": "^2", "³": "^3"}
)


@dataclass(frozen=True)
class Parsed:
    """An expression with its size and depth, which count towards those of any expression that uses it."""

    value: sympy.Basic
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
    return list(dict.fromkeys(t.text for t in _tokens(text) if t.kind == "name" and t.text not in RESERVED))


def parse(
    text: str,
    names: Mapping[str, Parsed] | Callable[[str], sympy.Basic],
    calls: Mapping[str, SpecFunction] | None = None,
    textbook: bool = False,
    keep_brackets: bool = False,
) -> Parsed:
    """The expression, with each name replaced by what `names` gives for it.

    `calls` adds functions, such as tables. With `textbook`, the result is made of SymPy's usual functions. With
    `keep_brackets`, a sum in brackets is evaluated as a whole.
    """
    functions = {**(TEXTBOOK_FUNCTIONS if textbook else FUNCTIONS), **(calls or {})}
    return _Parser(_tokens(text), names, functions, textbook, keep_brackets).whole()


def _tokens(text: str) -> list[_Token]:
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
        if token.kind == "stray":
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
    ) -> None:
        self._keep_brackets = keep_brackets
        self._tokens, self._names, self._functions, self._textbook = tokens, names, functions, textbook
        self._position = self._size = self._depth = self._deepest = 0

    def whole(self) -> Parsed:
        value = self._either()
        if self._next.kind != "end":
            raise self._unexpected("an operator")
        if any(not math.isfinite(float(constant)) for constant in value.atoms(sympy.Number)):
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

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        self._grow(1)
        yield
        self._depth -= 1

    def _either(self) -> sympy.Basic:
        parts = [self._both()]
        while self._take("or", "|", "||"):
            parts.append(self._both())
        return sympy.Or(*map(as_condition, parts)) if parts[1:] else parts[0]

    def _both(self) -> sympy.Basic:
        parts = [self._comparison()]
        while self._take("and", "&", "&&"):
            parts.append(self._comparison())
        return sympy.And(*map(as_condition, parts)) if parts[1:] else parts[0]

    def _comparison(self) -> sympy.Basic:
        # `not` is an ordinary name wherever the user has defined it.
        is_defined = isinstance(self._names, Mapping) and "not" in self._names
        if self._take("!") or (not is_defined and self._take("not")):
            with self._nested():
                condition = as_condition(self._comparison())
            return sympy.Not(condition) if self._textbook or condition.is_Atom else Fails(condition)
        sides, relations = [self._sum()], []
        while relation := self._take(*COMPARISONS):
            relations.append(COMPARISONS[relation])
            sides.append(self._sum())
        if not relations:
            return sides[0]
        pairs = zip(relations, pairwise(map(as_number, sides)), strict=True)
        return sympy.And(*(relation(*pair) for relation, pair in pairs))

    def _sum(self) -> sympy.Basic:
        terms = [self._product()]
        while operator := self._take("+", "-"):
            term = as_number(self._product())
            terms.append(term if operator == "+" else -term)
        return sympy.Add(*map(as_number, terms)) if terms[1:] else terms[0]

    def _product(self) -> sympy.Basic:
        factors = [self._signed()]
        while operator := self._take("*", "/"):
            factor = as_number(self._signed())
            if operator == "/" and factor.is_zero:
                raise ExpressionError("it divides by zero. Correct the denominator")
            factors.append(factor if operator == "*" else 1 / factor)
        return sympy.Mul(*map(as_number, factors)) if factors[1:] else factors[0]

    def _signed(self) -> sympy.Basic:
        if sign := self._take("-", "+"):
            with self._nested():
                operand = as_number(self._signed())
            return -operand if sign == "-" else operand
        base = self._atom()
        if not self._take("**", "^"):
            return base
        with self._nested():
            exponent = as_number(self._signed())
        # Powers of powers multiply out in SymPy's own forms, so those are held to the limit again.
        result = power(as_number(base), exponent, grouped=not self._textbook)
        for factor in sympy.Mul.make_args(result):
            if factor.is_Pow:
                power(*factor.args)
        return result

    def _atom(self) -> sympy.Basic:
        token = self._next
        if self._take("("):
            (inner,) = self._bracketed(most=1)
            return Group(inner) if self._keep_brackets and inner.is_Add else inner
        if token.kind not in ("number", "name"):
            raise self._unexpected("a number, a name or a bracket")
        self._position += 1
        self._grow(1)
        if token.kind == "number":
            return number(float(token.text))
        return self._call(token.text) if self._take("(") else self._named(token.text)

    def _bracketed(self, most: float) -> list[sympy.Basic]:
        with self._nested():
            values = [self._either()]
            while len(values) < most and self._take(","):
                values.append(self._either())
        if not self._take(")"):
            raise self._unexpected("')'")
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

    def _call(self, name: str) -> sympy.Basic:
        if name not in self._functions:
            if isinstance(self._names, Mapping) and name in self._names:
                raise ExpressionError(f"{name!r} is not a function. Write a product as {name}*(...)")
            raise ExpressionError(f"{name!r} is not a known function. {suggest(name, self._functions)}")
        function, before = self._functions[name], self._size
        arguments = self._bracketed(most=math.inf)
        if not function.fewest <= len(arguments) <= function.most:
            wanted = f"{function.fewest}" + (f" to {function.most}" if function.most > function.fewest else "")
            raise ExpressionError(f"{name} is given {len(arguments)} arguments. Give it {wanted}")
        self._grow((self._size - before) * (function.copies ** max(1, len(arguments) - 1) - 1))
        keeps_condition = name == "where" and is_condition(arguments[0])
        return function.build(*(a if keeps_condition and not k else as_number(a) for k, a in enumerate(arguments)))
