"""The one list of estimator families."""

from collections.abc import Mapping
from typing import Any, get_args

from estigen.families.kalman import KALMAN
from estigen.families.polynomial import FILTERS, NARX, WINDOW
from estigen.families.reduced_order import REDUCED_ORDER
from estigen.families.repeated.core import RepeatedCore
from estigen.search.core import Core
from estigen.search.family import Offered, offered_for
from estigen.spec.schema import Spec

# The slowest to design come first, so that the others fill in beside them.
_FAMILIES = (KALMAN, REDUCED_ORDER, FILTERS, NARX, WINDOW)

CORES: dict[str, type[Core]] = {
    get_args(family.core.model_fields["kind"].annotation)[0]: family.core for family in _FAMILIES
} | {"repeated": RepeatedCore}


def core_from(stored: Mapping[str, Any], spec: Spec) -> Core:
    return CORES[stored["kind"]].model_validate({**stored, "spec": spec})


def families_for(spec: Spec) -> Offered:
    return offered_for(spec, _FAMILIES)
