"""The A2L file (ASAM MCD-2 MC 1.7.1) that describes a program's calibration table."""

import math
from dataclasses import dataclass

from estigen.codegen.c_layout import Layout
from estigen.codegen.graph import Named
from estigen.codegen.names import one_line
from estigen.codegen.optimiser import Optimised
from estigen.templates import render

_LONGEST_STRING = 255


@dataclass(frozen=True)
class _Object:
    """A constant. `kind` is its A2L type, and `dimensions` start with the one that varies fastest."""

    symbol: str
    kind: str
    source: Named
    dimensions: tuple[int, ...]
    axes: tuple[tuple[str, int], ...]


def a2l_file(optimised: Optimised) -> bytes:
    """For the calibratable C. Every address is zero, with a link to the symbol that a tool then finds in the image."""
    layout = Layout(optimised)
    constants = {entry.name: entry.source for entry in layout.definitions if entry.source}
    axes = {layout.constant(axis) for source in constants.values() for axis in source.axes}
    objects = [
        _Object(
            symbol,
            "AXIS_PTS" if symbol in axes else _kind(source),
            source,
            source.shape[::-1] or (source.numbers.size,),
            tuple((layout.constant(axis), axis.numbers.size) for axis in source.axes),
        )
        for symbol, source in constants.items()
    ]
    text = render(
        "a2l/file.a2l.j2",
        name=optimised.program.name,
        objects=objects,
        datatype=f"FLOAT{8 * layout.format.bytes}_IEEE",
        limit=f"1e{math.floor(math.log10(layout.format.largest))}",
        quoted=_quoted,
    )
    # Without a byte order mark, a calibration tool reads Latin-1.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _kind(source: Named) -> str:
    return ("VAL_BLK" if source.numbers.ndim else "VALUE", "CURVE", "MAP")[len(source.axes)]


def _quoted(text: str) -> str:
    return '"' + one_line(text)[:_LONGEST_STRING].replace("\\", "\\\\").replace('"', '\\"') + '"'
