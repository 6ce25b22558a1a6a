"""The A2L file (ASAM MCD-2 MC 1.7.1) that describes a program's calibration table."""

import math
from dataclasses import dataclass

import numpy as np

from estigen.codegen.c.layout import Layout
from estigen.codegen.names import one_line
from estigen.codegen.nodes import Constant
from estigen.codegen.operations import Array, Format
from estigen.codegen.passes.optimiser import Optimised
from estigen.templates import render

_LONGEST_STRING = 255
_SHOWN_DIGITS = 7


@dataclass(frozen=True)
class _Display:
    """A calibration tool warns beyond `limits`, and refuses a value beyond `extended_limits`."""

    limits: str
    extended_limits: str
    format: str


_COUNT = _Display("0 1000000000", "0 1000000000", "%10.0")


@dataclass(frozen=True)
class _Object:
    """A constant. `kind` is its A2L type, and `dimensions` start with the one that varies fastest."""

    symbol: str
    kind: str
    source: Constant
    dimensions: tuple[int, ...]
    display: _Display
    axes: tuple[tuple[str, int, _Display], ...]


def a2l_file(optimised: Optimised) -> bytes:
    """For the calibratable C. Every address is zero, with a link to the symbol that a tool then finds in the image."""
    layout = Layout(optimised)
    constants = {entry.name: entry.source for entry in layout.definitions if entry.source and entry.calibratable}
    axes = {layout.constant(axis) for source in constants.values() for axis in source.axes}
    objects = [
        _Object(
            symbol,
            "AXIS_PTS" if symbol in axes else _kind(source),
            source,
            source.shape[::-1] or (source.numbers.size,),
            _COUNT if source.kind == "int" else _display(source.numbers, layout.format),
            tuple(
                (layout.constant(axis), axis.numbers.size, _display(axis.numbers, layout.format))
                for axis in source.axes
            ),
        )
        for symbol, source in constants.items()
    ]
    text = render(
        "a2l/file.a2l.j2",
        name=optimised.program.name,
        objects=objects,
        datatype=f"FLOAT{8 * layout.format.bytes}_IEEE",
        integer_type="SLONG" if layout.format.bytes == 4 else "A_INT64",
        quoted=_quoted,
    )
    # Without a byte order mark, a calibration tool reads Latin-1.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _display(numbers: Array, number_format: Format) -> _Display:
    """Limits 10 to 100 times the largest value, which keep a sign that all values share, and digits for the least."""
    sizes = np.abs(numbers[np.abs(numbers) >= number_format.smallest])
    least, most = (math.floor(math.log10(size)) for size in ((sizes.min(), sizes.max()) if sizes.size else (1, 1)))
    usual, extended = (min(float(f"1e{most + decades}"), number_format.largest) for decades in (2, 5))
    low, high = 0 if (numbers > 0).all() else -usual, 0 if (numbers < 0).all() else usual
    decimals = max(_SHOWN_DIGITS - 1 - max(least, most - _SHOWN_DIGITS), 0)
    length = len("-0.") + max(most + 2, 0) + decimals
    return _Display(f"{low!r} {high!r}", f"{-extended!r} {extended!r}", f"%{length}.{decimals}")


def _kind(source: Constant) -> str:
    return ("VAL_BLK" if source.numbers.ndim else "VALUE", "CURVE", "MAP")[len(source.axes)]


def _quoted(text: str) -> str:
    return '"' + one_line(text)[:_LONGEST_STRING].replace("\\", "\\\\").replace('"', '\\"') + '"'
