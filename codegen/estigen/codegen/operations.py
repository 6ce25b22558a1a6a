"""The elementwise primitive operations, each with its cost and its C, ONNX and NumPy form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Arithmetic = Literal["float32", "float64", "fixed"]
Kind = Literal["real", "bool", "int"]
Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """A number format, as NumPy and C know it. `word` is the unsigned C type of the same size.

    Of the properties, fixed point has only `largest` and `bytes`.
    """

    dtype: type[Any]
    real: str
    integer: str
    word: str
    suffix: str
    largest_macro: str

    @property
    def fraction_bits(self) -> int:
        return int(np.finfo(self.dtype).nmant)

    @property
    def bias(self) -> int:
        return int(np.finfo(self.dtype).maxexp) - 1

    @property
    def largest(self) -> float:
        return float(np.iinfo(np.int32).max if self.dtype is np.int32 else np.finfo(self.dtype).max)

    @property
    def smallest(self) -> float:
        return float(np.finfo(self.dtype).smallest_normal)

    @property
    def bytes(self) -> int:
        return np.dtype(self.dtype).itemsize


FORMATS: dict[Arithmetic, Format] = {
    "float32": Format(np.float32, "float", "int32_t", "uint32_t", "F", "FLT_MAX"),
    "float64": Format(np.float64, "double", "int64_t", "uint64_t", "", "DBL_MAX"),
    "fixed": Format(np.int32, "int32_t", "int32_t", "uint32_t", "", "INT32_MAX"),
}


@dataclass(frozen=True)
class Operation:
    """`cost` counts adds, multiplies, divides and compares. `kind` is the result's, or None for the last operand's.

    In `c`, `{p}` is the prefix of the file's functions. An `onnx` of None has no single operator. A real result of
    `numpy` is converted to the program's format.
    """

    cost: int
    c: str
    onnx: str | None
    numpy: Callable[..., Any]
    kind: Kind | None = None

    @property
    def operands(self) -> int:
        return sum(f"{{{place}}}" in self.c for place in range(3))


def _root_guess(x: Array) -> Array:
    info, words = np.finfo(x.dtype), x.view(f"u{x.itemsize}")
    return np.asarray((words >> 1) + ((info.maxexp - 1) << (info.nmant - 1))).view(x.dtype)


def _high(a: Array, b: Array) -> Array:
    a, b = a.astype(np.int32), b.astype(np.int32)
    return np.asarray((a >> 16) * (b >> 16) + ((a >> 16) * (b & 0xFFFF) >> 16) + ((a & 0xFFFF) * (b >> 16) >> 16))


def _high_rest(a: Array, b: Array) -> Array:
    return np.asarray(((a.astype(np.int64) * b.astype(np.int64) + (1 << 31)) >> 32) - _high(a, b))


def _quotient(a: Array, b: Array, bits: Array) -> Array:
    a, b, bits = (x.astype(np.int64) for x in (a, b, bits))
    size = np.minimum((np.abs(a) << bits) // np.maximum(np.abs(b), 1), np.iinfo(np.int32).max)
    return np.asarray(np.where((a < 0) == (b < 0), size, -size))


OPERATIONS: dict[str, Operation] = {
    "add": Operation(1, "{0} + {1}", "Add", np.add),
    "sub": Operation(1, "{0} - {1}", "Sub", np.subtract),
    "mul": Operation(1, "{0} * {1}", "Mul", np.multiply),
    "div": Operation(1, "{0} / {1}", "Div", np.divide),
    "copy": Operation(0, "{0}", "Identity", np.asarray),
    "neg": Operation(0, "-{0}", "Neg", np.negative),
    "abs": Operation(1, "{p}_abs({0})", "Abs", np.abs),
    "lt": Operation(1, "{0} < {1}", "Less", np.less, "bool"),
    "le": Operation(1, "{0} <= {1}", "LessOrEqual", np.less_equal, "bool"),
    "eq": Operation(1, "{0} == {1}", "Equal", np.equal, "bool"),
    "and": Operation(0, "{0} && {1}", "And", np.logical_and),
    "or": Operation(0, "{0} || {1}", "Or", np.logical_or),
    "not": Operation(0, "!{0}", "Not", np.logical_not),
    "select": Operation(0, "{0} ? {1} : {2}", "Where", np.where),
    "to_int": Operation(1, "({integer}){0}", "Cast", lambda x: x.astype(np.int64), "int"),
    "to_real": Operation(1, "({real}){0}", "Cast", lambda k: k.astype(np.float64), "real"),
    # The rest serve the elementary functions only.
    "odd": Operation(1, "({0} % 2) != 0", None, lambda k: k % 2 != 0, "bool"),
    "half": Operation(1, "{0} / 2", None, lambda k: np.sign(k) * (np.abs(k) // 2)),
    "exponent": Operation(1, "{p}_exponent({0})", None, lambda x: np.frexp(x)[1].astype(np.int64) - 1, "int"),
    "mantissa": Operation(1, "{p}_mantissa({0})", None, lambda x: 2 * np.abs(np.frexp(x)[0])),
    "power_of_two": Operation(1, "{p}_power_of_two({0})", None, lambda k: np.ldexp(1.0, k.astype(np.int32)), "real"),
    "root_guess": Operation(1, "{p}_root_guess({0})", None, _root_guess),
    # These serve fixed point only, where scaling and saturating are part of the operation that needs them.
    "high": Operation(1, "{p}_high({0}, {1})", None, _high),
    "high_rest": Operation(0, "{p}_high_rest({0}, {1})", None, _high_rest),
    "quotient": Operation(1, "{p}_quotient({0}, {1}, {2})", None, _quotient),
    "shift_up": Operation(0, "{p}_shift_up({0}, {1})", None, lambda x, bits: x.astype(int) << bits.astype(int)),
    "shift_down": Operation(0, "{p}_shift_down({0}, {1})", None, lambda x, bits: x.astype(int) >> bits.astype(int)),
    "saturate": Operation(0, "{p}_saturate({0}, {1}, {2})", None, np.clip),
}


@dataclass(frozen=True)
class Function:
    """An elementary function. C and the interpreter use its expansion, which errs by at most `ulps` from `exact`."""

    exact: Callable[..., Any]
    onnx: str | None
    ulps: float


FUNCTIONS: dict[str, Function] = {
    "floor": Function(np.floor, "Floor", 0),
    "sqrt": Function(np.sqrt, "Sqrt", 1),
    "exp": Function(np.exp, "Exp", 2),
    "log": Function(np.log, "Log", 2),
    "tanh": Function(np.tanh, "Tanh", 2),
    "sin": Function(np.sin, "Sin", 3),
    "cos": Function(np.cos, "Cos", 3),
    "tan": Function(np.tan, "Tan", 5),
    "atan": Function(np.arctan, "Atan", 3),
    "atan2": Function(np.arctan2, None, 4),
}
