"""Rotations for the dense reference, as matrices. It shares no arithmetic with the program or the simulator."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from estigen.arrays import Floats
from estigen.model.model import Model

Values = NDArray[Any]

_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).swapaxes(1, 2)
"""`_CROSS[i] @ v` is the cross product of axis i and v."""
_UNITS = np.array(
    [np.block([[0, -axis], [axis[:, None], cross]]) for axis, cross in zip(np.eye(3), _CROSS, strict=True)]
)
"""The matrices that multiply a quaternion by i, j and k from the left."""


class DenseRotations:
    """`columns` are the variables that are rotation vectors. Attitudes are (cases, quaternions end to end)."""

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        self.elements = {
            name: [x.name for x in each.elements]
            for name, each in model.rotations.items()
            if each.elements[1].name in names
        }
        self.columns = [names.index(x) for elements in self.elements.values() for x in elements[1:]]

    def usable(self, attitudes: Floats) -> Floats:
        """With no rotation in place of what is no unit quaternion."""
        q = attitudes.reshape(len(attitudes), len(self.elements), 4)
        is_unit = np.abs((q**2).sum(axis=2, keepdims=True) - 1) < 0.5
        return np.where(is_unit, q, [1.0, 0.0, 0.0, 0.0]).reshape(attitudes.shape)

    def turned(self, attitudes: Floats, point: Values) -> Values:
        """By the point's rotation vectors, each through the angle 2 atan(a/2 + a^3/24) for a length a."""
        count, cases = len(self.elements), point.shape[:-1]
        if not count:
            return np.zeros((*cases, 0))
        q = attitudes.reshape(len(attitudes), *[1] * (len(cases) - 1), count, 4)
        vector = point[..., self.columns].reshape(*cases, count, 3)
        gibbs = vector * (1 / 2 + (vector**2).sum(axis=-1, keepdims=True) / 24)
        q = q + np.einsum("...i,ijk,...k->...j", gibbs, _UNITS, q)
        return np.asarray(q / np.sqrt((q**2).sum(axis=-1, keepdims=True))).reshape(*cases, 4 * count)

    def matrices(self, attitudes: Floats) -> Iterator[tuple[list[int], Floats]]:
        """Each rotation's columns, and its matrix from body to world by Rodrigues' formula."""
        for place in range(len(self.elements)):
            w, cross = attitudes[:, 4 * place], np.tensordot(attitudes[:, 4 * place + 1 : 4 * place + 4], _CROSS, 1)
            yield self.columns[3 * place : 3 * place + 3], np.eye(3) + 2 * w[:, None, None] * cross + 2 * cross @ cross
