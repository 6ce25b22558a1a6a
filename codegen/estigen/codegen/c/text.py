"""Pieces of C text: expressions, loops and matrix products."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from estigen.codegen.c.layout import Rows

_WIDTH = 112
_BEFORE_OPERATOR = re.compile(r" (?=(?:[-+*/?:]|&&|\|\|) )")


@dataclass(frozen=True)
class Text:
    """A C expression. That of a vector is its element `@`. A `plain` one is a variable, an element or a constant.

    `chain` is its outermost operator, or what stands for those of that precedence.
    """

    code: str
    plain: bool = True
    chain: str = ""

    @property
    def operand(self) -> str:
        return f"({self.code})" if self.chain else self.code

    def at(self, index: str) -> str:
        """The element at an index, which is bracketed where it is only part of the subscript."""
        if "[@]" in self.code or " " not in index:
            return self.code.replace("@", index)
        return self.code.replace("@", f"({index})")


def statement(code: str, width: int = _WIDTH) -> list[str]:
    """A long one goes on in further lines. It is broken before its outermost operators, and only then further in."""
    breaks = {found.start(): _depth(code[: found.start()]) for found in _BEFORE_OPERATOR.finditer(code)}
    if len(code) <= width or not breaks:
        return [code]
    edges = [-1, *(place for place, depth in breaks.items() if depth == min(breaks.values())), len(code)]
    first, *pieces = (code[before + 1 : end] for before, end in pairwise(edges))
    lines, is_whole = statement(first, width), len(first) <= width
    for piece in pieces:
        if is_whole and len(lines[-1]) + len(piece) < width:
            lines[-1] += f" {piece}"
        else:
            lines += indented(statement(piece, width - 4))
            is_whole = len(piece) <= width - 4
    return lines


def _depth(code: str) -> int:
    return code.count("(") + code.count("[") - code.count(")") - code.count("]")


def is_code(line: str) -> bool:
    return not line.lstrip().startswith("/*")


def code_of(lines: Iterable[str]) -> list[str]:
    return list(filter(is_code, lines))


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def loop(count: int, body: Iterable[str], counter: str = "i", first: int = 0) -> list[str]:
    return [f"for (int32_t {counter} = {first}; {counter} < {count}; {counter}++) {{", *indented(body), "}"]


def offset(index: str, by: int) -> str:
    return f"{index} {'-' if by < 0 else '+'} {abs(by)}" if by else index


def product_lines(name: str, rows: Rows, vector: Text, shape: tuple[int, int], real: str, zero: str) -> list[str]:
    """Fills the array `name` with a matrix times the vector."""
    if rows.bands:
        lines = []
        for band in rows.bands:
            row = "i" if len(band.rows) > 1 else str(band.rows.start)
            places = [offset(row, shift) if row == "i" else str(band.rows.start + shift) for shift in band.shifts]
            terms = [f"{rows.weights}[{band.start + entry}] * {vector.at(place)}" for entry, place in enumerate(places)]
            body = [f"{name}[{row}] = {terms[0]};", *(f"{name}[{row}] += {term};" for term in terms[1:])]
            lines += loop(band.rows.stop, body, first=band.rows.start) if row == "i" else body
        return lines
    if rows.pattern:
        pattern = f"{rows.pattern}[i]"
        inner = [
            f"for (int32_t k = {rows.starts}[{pattern}]; k < {rows.starts}[{pattern} + 1]; k++) {{",
            f"    sum += {rows.weights}[k] * {vector.at(f'i + {rows.shifts}[k]')};",
            "}",
        ]
    else:
        inner = loop(shape[1], [f"sum += {rows.weights}[({shape[1]} * i) + k] * {vector.at('k')};"], "k")
    return loop(shape[0], [f"{real} sum = {zero};", *inner, f"{name}[i] = sum;"])
