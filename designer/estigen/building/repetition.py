"""The search for a plant of like parts: it is made for one part, on that part's own scenarios."""

import logging
from collections.abc import Callable
from pathlib import Path

from estigen.building.sources import sources_of
from estigen.errors import NoResultError
from estigen.families.repeated.core import RepeatedCore
from estigen.families.repeated.parts import Parts, parts_of
from estigen.model.model import model_of
from estigen.search.candidates import Validation
from estigen.search.choice import Choice
from estigen.search.core import Core
from estigen.search.family import is_large
from estigen.search.problem import Problem, Proposal
from estigen.spec.elements import whole_name
from estigen.spec.schema import Spec

_log = logging.getLogger(__name__)


def parts_to_design(spec: Spec) -> Parts | None:
    """Parts that share something unmeasured say more about it together, so a small plant of those stays whole."""
    if (parts := parts_of(spec)) is None or is_large(spec):
        return parts
    model = model_of(spec)
    unmeasured = [*model.states, *(symbol for symbol, each in model.parameters.items() if each.deviation)]
    unmeasured += [symbol for symbol in model.inputs if symbol not in model.direct_sensors]
    shared = [symbol for symbol in unmeasured if symbol in model.relevant and whole_name(symbol.name) == symbol.name]
    return None if shared else parts


def budget_of(core: Core) -> int:
    """For the whole step. Where the spec gives none, each part has the default."""
    design = core.spec.design
    return design.budget * (core.parts.count if isinstance(core, RepeatedCore) and not design.has_budget else 1)


def repeated_choice(problem: Problem, parts: Parts, choose: Callable[[Problem], Choice]) -> Choice:
    spec, count = problem.spec, parts.count
    _log.info("Designing one of %d like parts", count)
    share = max(spec.design.budget // count, 1) if spec.design.has_budget else spec.design.budget
    part = parts.spec.model_copy(update={"design": spec.design.model_copy(update={"budget": share})})

    def about_a_part(message: str) -> str:
        return f"For one of the {count} parts: {message}" + f" The spec's budget is {count} times a part's." * (
            "budget" in message
        )

    try:
        choice = choose(sources_of(part, Path()).problem)
    except NoResultError as error:
        raise NoResultError(about_a_part(str(error))) from error
    one = choice.chosen.estimator.core
    keys = {"spec": spec, "warm_up": one.warm_up, "setback": one.setback, "parts": parts, "part": one}
    proposal = Proposal(RepeatedCore.model_validate(keys))
    chosen = Validation(problem, [proposal]).scored(proposal)
    if chosen.operations > (budget := budget_of(proposal.core)):
        raise NoResultError(
            f"The {count} parts and the targets of the whole plant do not fit a budget of {budget} operations a step. "
            f"Give budget = {chosen.operations}."
        )
    reason = f"The plant has {count} like parts, which take {chosen.operations} operations a step. For each: "
    return Choice(
        chosen, reason + choice.reason, [chosen], [], choice.left_out, list(map(about_a_part, choice.warnings))
    )
