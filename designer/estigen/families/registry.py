"""The one list of estimator families."""

from typing import get_args

from estigen.families.kalman import KalmanCore
from estigen.families.kalman import propose as propose_kalman
from estigen.families.polynomial import FeatureCore, propose_filters, propose_narx, propose_window
from estigen.families.reduced_order import ModalCore
from estigen.families.reduced_order import propose as propose_modal
from estigen.search.core import Core
from estigen.search.problem import Family, Offered
from estigen.spec.faults import SpecError
from estigen.spec.schema import Spec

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


def families_for(spec: Spec) -> Offered:
    wanted = list(_FAMILIES) if spec.design.method == "auto" else [spec.design.method]
    left_out = {method: why for method in wanted if (why := _obstacle(spec, method))}
    if len(left_out) == len(wanted):
        reasons = "; ".join(f"{method}: {why}" for method, why in left_out.items())
        raise SpecError("design.method", f"no family can honour the spec ({reasons}). Remove that key or change method")
    return {method: _FAMILIES[method] for method in wanted if method not in left_out}, left_out


def _obstacle(spec: Spec, method: str) -> str | None:
    design = spec.design
    if design.method == "auto" and design.window and method != "window":
        return "the spec fixes design.window"
    if (method != "kalman" or spec.fields) and (physical := _physical_keys(spec)):
        return f"it has no physical values for {physical[0]} to apply to"
    if method != "kalman":
        return None
    if spec.from_logs:
        return "it needs a model, and the spec has logs"
    if design.arithmetic == "fixed":
        return "it needs floating point"
    if fixed := design.given("degree", "max_terms"):
        return f"it has no polynomial for design.{fixed[0]} to apply to"
    return None


def _physical_keys(spec: Spec) -> list[str]:
    return [
        f"{table}.{name}.{key}"
        for table in ("states", "parameters", "tables")
        for name, entry in getattr(spec, table).items()
        for key in ("persist", "tunable")
        if getattr(entry, key, False)
    ]
