"""Rotations as unit quaternions (w, x, y, z), of numbers, arrays, expressions or a program's terms."""

import math
from collections.abc import Sequence
from typing import Any

from estigen.spec.values import is_number

Parts = Sequence[Any]

SIZE = 4


def cross(a: Parts, b: Parts) -> list[Any]:
    return [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]


def product(p: Parts, q: Parts) -> list[Any]:
    """The rotation q, and then p."""
    (a, *u), (b, *v) = p, q
    scalar = a * b - (u[0] * v[0] + u[1] * v[1] + u[2] * v[2])
    return [scalar, *(a * y + b * x + z for x, y, z in zip(u, v, cross(u, v), strict=True))]


def conjugate(q: Parts) -> list[Any]:
    return [q[0], *(-part for part in q[1:])]


def matrix(q: Parts) -> list[list[Any]]:
    """From body to world axes."""
    w, x, y, z = q
    xx, xy, xz, yy, yz, zz = 2 * x * x, 2 * x * y, 2 * x * z, 2 * y * y, 2 * y * z, 2 * z * z
    wx, wy, wz = 2 * x * w, 2 * y * w, 2 * z * w
    return [[1 - (yy + zz), xy - wz, xz + wy], [xy + wz, 1 - (xx + zz), yz - wx], [xz - wy, yz + wx, 1 - (xx + yy)]]


def normalised(q: Parts) -> list[Any]:
    factor = sum(part * part for part in q) ** -0.5
    return [part * factor for part in q]


def turned(q: Parts, angle: Parts) -> list[Any]:
    """By a rotation vector in world axes. The tangent of half of it is a series, so a huge one is under half a turn."""
    factor = 0.5 + sum(part * part for part in angle) * (1 / 24)
    return normalised(product([1, *(part * factor for part in angle)], q))


def turning_rate(q: Parts, angle: Parts, velocity: Parts) -> list[Any]:
    """Of the rotation vector by which q has been `turned`, to third order, for an angular velocity in body axes."""
    world = [sum(entry * part for entry, part in zip(row, velocity, strict=True)) for row in matrix(q)]
    return [part - 0.5 * other for part, other in zip(world, cross(angle, world), strict=True)]


def state_keys(keys: Any) -> Any:
    """A rotation's size, and its `initial` as a range of angles."""
    if not (isinstance(keys, dict) and keys.get("rotation") is True):
        return keys
    initial = keys.get("initial")
    if isinstance(initial, str) and initial != "any":
        raise ValueError('initial is "any", or the largest angle in radians. Write one of those')
    angle = math.pi if initial == "any" else initial
    return {"size": SIZE} | keys | ({"initial": (0, angle)} if is_number(angle) else {})


def target_keys(keys: Any) -> Any:
    return {"size": SIZE, "bounds": (-1, 1)} | keys if isinstance(keys, dict) and keys.get("rotation") is True else keys


def with_rotation_targets(document: Any) -> Any:
    """A target that simply equals a rotation is one."""
    if not (isinstance(document, dict) and all(isinstance(document.get(key), dict) for key in ("states", "targets"))):
        return document
    rotations = [name for name, keys in document["states"].items() if isinstance(keys, dict) and keys.get("rotation")]
    targets = {
        name: {"rotation": True} | keys
        for name, keys in document["targets"].items()
        if isinstance(keys, dict) and str(keys.get("equals")).strip() in rotations
    }
    return document | {"targets": document["targets"] | targets}
