"""What expressions mean on vectors and matrices, which are NumPy arrays of scalar SymPy expressions."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy

from estigen.codegen.functions import Greatest, Group
from estigen.spec import limits
from estigen.spec.elements import Shape
from estigen.spec.operators import ExpressionError, SpecFunction, as_number, number, power

Value = Any
"""A scalar SymPy expression, or an array of them."""


def shape(value: Value) -> Shape:
    return value.shape if isinstance(value, np.ndarray) else ()


def spoken_shape(lengths: Shape) -> str:
    if len(lengths) < 2:
        return f"a vector of {lengths[0]}" if lengths else "a scalar"
    return f"a {' by '.join(map(str, lengths))} matrix"


def array_of(values: Any, lengths: Shape) -> Value:
    if not lengths:
        return values[0]
    if max(lengths) > limits.VECTOR or math.prod(lengths) > limits.MATRIX:
        raise ExpressionError(
            f"{spoken_shape(lengths)} is past the limit of {limits.VECTOR} a side, or {limits.MATRIX:,} in all. "
            "Make it smaller"
        )
    return np.fromiter(values, dtype=object).reshape(lengths)


def numbers(values: Any) -> Value:
    return array_of([number(float(value)) for value in np.ravel(values)], np.shape(values))


def each(function: Callable[..., sympy.Basic], *values: Value) -> Value:
    """Elementwise, with scalars broadcast."""
    shapes = list(dict.fromkeys(filter(None, map(shape, values))))
    if not shapes:
        return function(*values)
    if shapes[1:]:
        first, second = map(spoken_shape, shapes[:2])
        raise ExpressionError(f"{first} meets {second}. Give them one shape, or write a matrix product with @")
    columns = [value.flat if shape(value) else [value] * math.prod(shapes[0]) for value in values]
    return array_of([function(*row) for row in zip(*columns, strict=True)], shapes[0])


def stacked(items: list[Value]) -> Value:
    """`[a, b, c]`: a vector of scalars, or a matrix of rows."""
    first = shape(items[0])
    if others := [shape(item) for item in items if shape(item) != first or len(first) > 1]:
        raise ExpressionError(
            f"a list has {spoken_shape(first)} and {spoken_shape(others[0])}. "
            "List scalars, or rows of one length. To put vectors end to end, use join"
        )
    return array_of([part for item in items for part in (item if first else [item])], (len(items), *first))


def indexed(value: Value, index: list[int | slice]) -> Value:
    lengths = shape(value)
    if len(index) > len(lengths):
        raise ExpressionError(f"{spoken_shape(lengths)} is given too many indices. Remove one")
    for place, length in zip(index, lengths, strict=False):
        if isinstance(place, int):
            fits = -length <= place < length
        else:
            ends = [end for end in (place.start, place.stop) if end is not None]
            fits = place.step != 0 and all(abs(end) <= length for end in ends) and bool(range(length)[place])
        if not fits:
            raise ExpressionError(
                f"an index is outside {spoken_shape(lengths)}, or a slice is empty. Count from 0 to {length - 1}"
            )
    return value[tuple(index)]


def is_exact(value: Value) -> bool:
    return all(part.is_Number for part in value.flat)


def product(left: Value, right: Value) -> Value:
    """`left @ right`."""
    if not shape(left) or not shape(right) or left.shape[-1] != right.shape[0]:
        raise ExpressionError(
            f"@ cannot multiply {spoken_shape(shape(left))} by {spoken_shape(shape(right))}. "
            "The left one needs a column for each row of the right one. For a scalar, use *"
        )
    left, right = each(as_number, left), each(as_number, right)
    if is_exact(left) and is_exact(right):
        with np.errstate(all="ignore"):
            return numbers(left.astype(float) @ right.astype(float))
    sums = [
        sympy.Add(*(a * Group(b) if b.is_Add else a * b for a, b in zip(row, column, strict=True) if a != 0 and b != 0))
        for row in np.atleast_2d(left)
        for column in np.atleast_2d(right.T)
    ]
    return array_of(sums, (*left.shape[:-1], *right.shape[1:]))


def _vector(function: str, value: Value, length: int | None = None) -> list[sympy.Expr]:
    if len(shape(value)) != 1 or len(value) != (length or len(value)):
        wanted = spoken_shape((length,)) if length else "a vector"
        raise ExpressionError(f"{function} is given {spoken_shape(shape(value))}. Give it {wanted}")
    return list(map(as_number, value))


def _join(*values: Value) -> Value:
    parts = [part for value in values for part in (_vector("join", value) if shape(value) else [value])]
    return array_of(parts, (len(parts),))


def _greatest(parts: list[sympy.Expr]) -> sympy.Expr:
    return max(parts) if all(part.is_Number for part in parts) or not parts[1:] else Greatest(*parts)


def _sum(x: Value) -> sympy.Expr:
    return Group(sympy.Add(*_vector("sum", x)))


def _dot(a: Value, b: Value) -> sympy.Expr:
    return product(a, array_of(_vector("dot", b, len(_vector("dot", a))), a.shape))


def _cross(a: Value, b: Value) -> Value:
    a, b = _vector("cross", a, 3), _vector("cross", b, 3)
    return array_of([Group(a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2]) for i in range(3)], (3,))


def _rotate(q: Value, v: Value) -> Value:
    """By the unit quaternion (w, x, y, z)."""
    w, x, y, z = _vector("rotate", q, 4)
    matrix = [
        *(1 - 2 * Group(y * y + z * z), 2 * Group(x * y - w * z), 2 * Group(x * z + w * y)),
        *(2 * Group(x * y + w * z), 1 - 2 * Group(x * x + z * z), 2 * Group(y * z - w * x)),
        *(2 * Group(x * z - w * y), 2 * Group(y * z + w * x), 1 - 2 * Group(x * x + y * y)),
    ]
    return product(array_of(list(map(Group, matrix)), (3, 3)), array_of(_vector("rotate", v, 3), (3,)))


def _inverse(q: Value) -> Value:
    """Of a unit quaternion, or of an exact square matrix."""
    if len(shape(q)) < 2:
        w, *axis = _vector("inverse", q, 4)
        return array_of([w, *(-part for part in axis)], (4,))
    if len(q) != len(q.T) or not is_exact(q) or np.linalg.matrix_rank(q.astype(float)) < len(q):
        raise ExpressionError(
            f"inverse is given {spoken_shape(q.shape)}. Give it one that is square, exact and not singular"
        )
    return numbers(np.linalg.inv(q.astype(float)))


def _mean(x: Value) -> sympy.Expr:
    return sympy.Rational(1, len(_vector("mean", x))) * _sum(x)


def _min(x: Value) -> sympy.Expr:
    return -_greatest([-part for part in _vector("min", x)])


def _max(x: Value) -> sympy.Expr:
    return _greatest(_vector("max", x))


def _norm(x: Value) -> sympy.Expr:
    return power(sympy.Add(*(power(part, sympy.Integer(2)) for part in _vector("norm", x))), sympy.S.Half)


VECTOR_FUNCTIONS: Mapping[str, SpecFunction] = {
    "join": SpecFunction(_join, 1, limits.VECTOR),
    "sum": SpecFunction(_sum, copies=0),
    "mean": SpecFunction(_mean, copies=0),
    "min": SpecFunction(_min, copies=0),
    "max": SpecFunction(_max, copies=0),
    "norm": SpecFunction(_norm, copies=0),
    "dot": SpecFunction(_dot, 2, 2, copies=0),
    "cross": SpecFunction(_cross, 2, 2, copies=2),
    "rotate": SpecFunction(_rotate, 2, 2, copies=12),
    "inverse": SpecFunction(_inverse),
}
"""The functions of whole vectors. Where `copies` is 0, there is one for each element of the first argument."""
