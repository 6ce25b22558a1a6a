"""An MDF channel's raw counts to physical values.

Tables are applied here, since asammdf's result for a named code depends on which other codes the log happens to hold.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from asammdf.blocks import v2_v3_constants as v3
from asammdf.blocks import v4_constants as v4
from asammdf.blocks.v4_blocks import ChannelConversion
from numpy.typing import NDArray

from estigen.arrays import Floats

_UNAVAILABLE = re.compile(r"\b(?:sna|snv|n ?/?a|(?:not ?|un)avail\w*|nicht ?verf\w*|no (?:signal|value|data))\b")
_FAULTY = re.compile(
    r"(?<!no )(?<!kein )\b(?:err|fault|fail|invalid|not ?valid|init|undef|unknown|reserv|implausib|out of range|"
    r"fehler|ung[uü]e?ltig|de[fk]e[ck]t|short|open (?:circuit|load))"
)
_NO_UNITS = {"", "-", "1", "none", "na", "n/a", "enum", "bit", "state", "states"}
_ARITHMETIC = re.compile(
    r"(?:[\d.]+(?:[eE][+-]?\d+)?|X1?\b|(?:sqrt|exp|log|log10|abs|(?:arc)?(?:sin|cos|tan)h?)\(|[-+*/%()&|<>\s])*+"
)


class FormulaError(ValueError):
    """A conversion formula that is more than arithmetic. asammdf would run it as Python."""


@dataclass(frozen=True)
class _Row:
    """The counts from `low` to `high`, and their meaning: a name, a number, or a conversion of their own."""

    low: float
    high: float
    meaning: Any


def physical(raw: NDArray[Any], conversion: Any, unit: str) -> Floats:
    """A named state is its code, and a name that stands for no measurement, such as "SNA", is NaN."""
    if raw.dtype.kind in "bf" or (raw.dtype.kind in "iu" and raw.dtype.itemsize < 8):
        # A formula would otherwise overflow or round in the channel's own type.
        raw = raw.astype(np.float64 if raw.dtype.kind == "f" else np.int64)
    table = _table(conversion)
    if table is None:
        return _computed(raw, conversion)
    rows, default = table
    values = _meant(raw, default, unit)
    # A name wins over a range that includes its code.
    for row in sorted(rows, key=lambda row: isinstance(row.meaning, bytes)):
        open_end = raw.dtype.kind == "f" and row.low < row.high and isinstance(conversion, ChannelConversion)
        inside = (raw >= row.low) & ((raw < row.high) if open_end else (raw <= row.high))
        if not inside.any():
            continue
        if not isinstance(row.meaning, bytes):
            values[inside] = _meant(raw[inside], row.meaning, unit)
        elif _is_no_value(row, rows, default, unit):
            values[inside] = np.nan
    return values


def unit_of(conversion: Any) -> str:
    """A table of names has no unit, but the scale of its other counts may."""
    table = _table(conversion)
    if table is None or isinstance(table[1], float):
        return str(getattr(conversion, "unit", "") or "")
    return (conversion.unit or getattr(table[1], "unit", "")) if _is_numeric(table[1]) else ""


def is_text_to_number(conversion: Any) -> bool:
    return isinstance(conversion, ChannelConversion) and conversion.conversion_type == v4.CONVERSION_TYPE_TTAB


def _computed(raw: NDArray[Any], conversion: Any) -> Floats:
    bit_names = isinstance(conversion, ChannelConversion) and conversion.conversion_type == v4.CONVERSION_TYPE_BITFIELD
    if conversion is None or bit_names:
        return raw.astype(np.float64)
    if not _ARITHMETIC.fullmatch(formula := getattr(conversion, "formula", "") or ""):
        raise FormulaError(formula)
    with np.errstate(all="ignore"):
        return np.array(np.broadcast_to(conversion.convert(raw), raw.shape), dtype=np.float64)


def _meant(raw: NDArray[Any], meaning: Any, unit: str) -> Floats:
    if isinstance(meaning, float):
        return np.full(len(raw), meaning)
    if isinstance(meaning, tuple):
        return np.asarray(meaning[0] * raw + meaning[1], dtype=np.float64)
    return physical(raw, meaning if _is_numeric(meaning) else None, unit)


def _is_numeric(meaning: Any) -> bool:
    return meaning is not None and not isinstance(meaning, bytes)


def _table(conversion: Any) -> tuple[list[_Row], Any] | None:
    """A table's rows and what all other counts mean; None for any other conversion."""
    if conversion is None:
        return None
    kind, linked = conversion.conversion_type, conversion.referenced_blocks

    def rows(count: int, low: str, high: str, meaning: str, source: Any) -> list[_Row]:
        return [
            _Row(conversion[f"{low}_{i}"], conversion[f"{high}_{i}"], source[f"{meaning}_{i}"]) for i in range(count)
        ]

    if isinstance(conversion, ChannelConversion):
        if kind == v4.CONVERSION_TYPE_TABX:
            return rows(conversion.val_param_nr, "val", "val", "text", linked), linked["default_addr"]
        if kind == v4.CONVERSION_TYPE_RTABX:
            return rows(conversion.val_param_nr // 2, "lower", "upper", "text", linked), linked["default_addr"]
        if kind == v4.CONVERSION_TYPE_RTAB:
            return rows(conversion.val_param_nr // 3, "lower", "upper", "phys", conversion), float(conversion.default)
    elif kind == v3.CONVERSION_TYPE_TABX:
        return rows(conversion.ref_param_nr, "param_val", "param_val", "text", conversion), None
    elif kind == v3.CONVERSION_TYPE_RTABX:
        # MDF 3 writes the scale of the other counts into the default text, as "0.125*{X}+0".
        scale = re.search(rb'"([^"*]+)\*\{X\}([^"]*)"', linked["default_addr"] or b"")
        default = (float(scale[1]), float(scale[2].replace(b" ", b"").replace(b"+-", b"-") or 0)) if scale else None
        return rows(conversion.ref_param_nr - 1, "lower", "upper", "text", linked), default
    return None


def _is_no_value(row: _Row, rows: list[_Row], default: Any, unit: str) -> bool:
    """Among states, "Error" and "Init" are states like any other. For a measured quantity they replace the value."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[_.\0-]", " ", row.meaning.decode(errors="replace")).casefold()
    unavailable, faulty = bool(_UNAVAILABLE.search(name)), bool(_FAULTY.search(name))
    # "Available" and "not available" may be the two states of a flag.
    if unavailable and row.low not in (0, 1):
        return True
    if not _is_numeric(default) and not any(_is_numeric(other.meaning) for other in rows):
        return False
    zero, one, code = _meant(np.array([0, 1, row.low], dtype=np.float64), default, unit)
    is_quantity = (
        (zero, one) != (0, 1)
        or unit.casefold() not in _NO_UNITS
        or any(_is_numeric(other.meaning) for other in rows)
        or all(_is_reserved(other.low) for other in rows)
    )
    if is_quantity:
        return unavailable or faulty or (_is_reserved(row.low) and code != 0)
    return faulty and _is_reserved(row.low) and abs(row.low) > 125


def _is_reserved(code: float) -> bool:
    """Buses keep the last counts of a signal's width for faults: the last three, or in J1939 those from 0xFB on."""
    size = int(code if code >= 0 else -code - 1) if np.isfinite(code) else 0
    span = 1 << size.bit_length()
    return span >= 32 and size >= min(span - 3, span * 0xFB / 0x100)
