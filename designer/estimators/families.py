"""The one list of estimator families."""

from collections.abc import Callable
from typing import get_args

from estigen.estimators.core import Core
from estigen.estimators.features import FeatureCore, propose_filters, propose_narx, propose_window
from estigen.estimators.kalman import KalmanCore
from estigen.estimators.kalman import propose as propose_kalman
from estigen.estimators.modal import ModalCore
from estigen.estimators.modal import propose as propose_modal
from estigen.estimators.problem import Problem, Proposal
from estigen.spec.schema import Spec

Family = Callable[[Problem], list[Proposal]]

CORES: dict[str, type[Core]] = {
    get_args(core.model_fields["kind"].annotation)[0]: core for core in (FeatureCore, KalmanCore, ModalCore)
}

# The slowest to design come first, so that the others fill in beside them.
_FAMILIES: dict[str, Family] = {
    "kalman": lambda problem: (propose_modal if problem.spec.fields else propose_kalman)(problem),
    "filters": propose_filters,
    "narx": propose_narx,
    "window": propose_window,
}


def families_for(spec: Spec) -> tuple[dict[str, Family], dict[str, str]]:
    """The families to try, and why each of the others is left out."""
    design = spec.design
    if design.method != "auto":
        return {design.method: _FAMILIES[design.method]}, {}
    left_out = {}
    if design.window:
        left_out = dict.fromkeys(("kalman", "filters", "narx"), "the spec fixes design.window")
    elif spec.from_logs:
        left_out["kalman"] = "it needs a model, and the spec has logs"
    elif design.arithmetic == "fixed":
        left_out["kalman"] = "it needs floating point"
    elif fixed := design.given("degree", "max_terms"):
        left_out["kalman"] = f"it has no polynomial for design.{fixed[0]} to apply to"
    return {method: family for method, family in _FAMILIES.items() if method not in left_out}, left_out
