"""The `kalman` family for fields and long vectors: a few modes, corrected with gains worked out in advance."""

from estigen.families.reduced_order.core import ModalCore
from estigen.families.reduced_order.family import propose
from estigen.search.family import Family

REDUCED_ORDER = Family("kalman", ModalCore, propose, plants="fields", needs_model=True)

__all__ = ["REDUCED_ORDER", "ModalCore", "propose"]
