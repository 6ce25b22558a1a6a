"""Arithmetic on a block of neighbouring numbers of an array, as SIMD instructions inside a compiled loop.

A plain loop is vectorised too, but tests first whether its operands overlap, which takes longer than its work.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

BLOCK = 4

_VECTOR = ir.VectorType(ir.DoubleType(), BLOCK)
_ZEROS, _ONES = (ir.Constant(_VECTOR, [number] * BLOCK) for number in (0.0, 1.0))


def _on_blocks(emit: Callable[..., Any]) -> Any:
    """A function of a contiguous float64 array and four flat indices: of the result and of three operands."""

    @intrinsic
    def operation(_context: Any, array: Any, out: Any, a: Any, b: Any, c: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
            result, *operands = (builder.bitcast(builder.gep(data, [at]), _VECTOR.as_pointer()) for at in arguments[1:])
            builder.store(emit(builder, *(builder.load(at, align=8) for at in operands)), result, align=8)

        return types.void(array, out, a, b, c), generate

    return operation


def _compared(relation: str) -> Any:
    return _on_blocks(lambda b, x, y, _: b.select(b.fcmp_ordered(relation, x, y), _ONES, _ZEROS))


add = _on_blocks(lambda b, x, y, _: b.fadd(x, y))
subtract = _on_blocks(lambda b, x, y, _: b.fsub(x, y))
multiply = _on_blocks(lambda b, x, y, _: b.fmul(x, y))
divide = _on_blocks(lambda b, x, y, _: b.fdiv(x, y))
add_product = _on_blocks(lambda b, x, y, z: b.fadd(x, b.fmul(y, z)))
subtract_product = _on_blocks(lambda b, x, y, z: b.fsub(x, b.fmul(y, z)))
select = _on_blocks(lambda b, holds, x, y: b.select(b.fcmp_unordered("!=", holds, _ZEROS), x, y))
either = _on_blocks(lambda b, x, y, _: b.fsub(b.fadd(x, y), b.fmul(x, y)))
absolute = _on_blocks(lambda b, x, *_: b.select(b.fcmp_ordered("<", x, _ZEROS), b.fsub(_ZEROS, x), x))
less, at_most, equal = map(_compared, ("<", "<=", "=="))
