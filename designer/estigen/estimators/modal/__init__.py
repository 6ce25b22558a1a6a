"""The `kalman` family for fields: a model reduced to a few modes, corrected with gains worked out in advance."""

from estigen.estimators.modal.core import ModalCore
from estigen.estimators.modal.family import propose

__all__ = ["ModalCore", "propose"]
