"""The `kalman` family for fields: a model reduced to a few modes, corrected with gains worked out in advance."""

from estigen.families.reduced_order.core import ModalCore
from estigen.families.reduced_order.family import propose

__all__ = ["ModalCore", "propose"]
