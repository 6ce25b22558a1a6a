"""How a family of estimators presents itself to the search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from estigen.search.core import Core
from estigen.search.problem import Problem, Proposal
from estigen.spec.faults import SpecError
from estigen.spec.schema import Spec

_LARGEST_WHOLE_STATE = 20


@dataclass(frozen=True)
class Family:
    """`propose` returns a few cores along its frontier of error against cost, and always its cheapest even when that
    is over the budget. It raises `Unsuitable` if it finds that it cannot serve. It reads `spec.design` for whatever the
    user has fixed, and is deterministic for the spec's seed.

    The rest is what the family supports. Families for different `plants` may share a `method`, and a large lumped
    plant counts as one with "fields". `design_keys` are those
    of `degree`, `max_terms` and `window` that it honours. With `physical_values`, it can persist and tune them.
    """

    method: str
    core: type[Core]
    propose: Callable[[Problem], list[Proposal]]
    plants: Literal["any", "lumped", "fields"] = "any"
    needs_model: bool = False
    fixed_point: bool = False
    physical_values: bool = False
    varying_step: bool = False
    rotations: bool = False
    large_plants: bool = True
    design_keys: tuple[str, ...] = ()

    def obstacle(self, spec: Spec) -> str | None:
        """Completes "It was left out because ...", if the spec asks for what the family does not support."""
        design = spec.design
        if design.method == "auto" and design.window and "window" not in self.design_keys:
            return "the spec fixes design.window"
        if design.method == "auto" and not design.window and not self.large_plants and is_large(spec):
            return "it is slow to design for so large a plant, and design.method does not ask for it"
        if not self.physical_values and (physical := _physical_keys(spec)):
            return f"it has no physical values for {physical[0]} to apply to"
        if spec.step_range and not self.varying_step:
            return "it counts samples, and step_range makes them uneven"
        if not self.rotations and (turning := [name for name, target in spec.targets.items() if target.rotation]):
            return f"it fits each element on its own, and the quaternion of {turning[0]} may have either sign"
        if self.needs_model and spec.from_logs:
            return "it needs a model, and the spec has logs"
        if design.arithmetic == "fixed" and not self.fixed_point:
            return "it needs floating point"
        if fixed := [key for key in design.given("degree", "max_terms") if key not in self.design_keys]:
            return f"it has no polynomial for design.{fixed[0]} to apply to"
        return None


@dataclass(frozen=True)
class Offered:
    """The families to try, and by method why each of the others is left out."""

    families: Sequence[Family]
    left_out: Mapping[str, str]


def is_large(spec: Spec) -> bool:
    """Whether vectors make the state too large for a filter on all of it. Such a plant is reduced, as a field is."""
    states = spec.states.values()
    return len(states) > _LARGEST_WHOLE_STATE and any(x.size for x in states) and not any(x.rotation for x in states)


def with_default_budget(spec: Spec) -> Spec:
    """Unless a large plant gives a budget, it has the default one for every `_LARGEST_WHOLE_STATE` of its states."""
    if not is_large(spec) or spec.design.has_budget:
        return spec
    budget = spec.design.budget * len(spec.states) // _LARGEST_WHOLE_STATE
    return spec.model_copy(update={"design": spec.design.model_copy(update={"budget": budget})})


def offered_for(spec: Spec, families: Sequence[Family]) -> Offered:
    plants = ("any", "fields" if spec.fields or is_large(spec) else "lumped")
    wanted = [each for each in families if each.plants in plants and spec.design.method in ("auto", each.method)]
    left_out = {family.method: why for family in wanted if (why := family.obstacle(spec))}
    if len(left_out) == len(wanted):
        reasons = "; ".join(f"{method}: {why}" for method, why in left_out.items())
        raise SpecError("design.method", f"no family can honour the spec ({reasons}). Remove that key or change method")
    return Offered([family for family in wanted if family.method not in left_out], left_out)


def _physical_keys(spec: Spec) -> list[str]:
    return [
        f"{table}.{name}.{key}"
        for table in ("states", "parameters", "tables")
        for name, entry in getattr(spec, table).items()
        for key in ("persist", "tunable")
        if getattr(entry, key, False)
    ]
