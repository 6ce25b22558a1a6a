"""A spec's acceptance limits, judged on an estimator's errors."""

import math
from dataclasses import dataclass

from estigen.assessment.errors import Errors
from estigen.recordings import condition_key
from estigen.spec.schema import Requirement, Spec


@dataclass(frozen=True)
class Outcome:
    """A requirement that applies to no sample has shown nothing, and so is not met."""

    target: str
    metric: str
    limit: float
    when: str | None
    after: float | None
    unit: str
    value: float
    samples: int
    passed: bool

    @property
    def demand(self) -> str:
        scope = (f" when {self.when}" if self.when else "") + (f" after {self.after:g} s" if self.after else "")
        return f"{self.target}: {self.metric} error at most {self.limit:g} {self.unit}".rstrip() + scope

    @property
    def finding(self) -> str:
        return f"{self.value:.4g} {self.unit}".rstrip() if self.samples else "it applies to no sample"

    @property
    def ratio(self) -> float:
        """The error over the limit."""
        if not self.samples:
            return 0.0
        return self.value / self.limit if self.limit else math.inf if self.value else 0.0


def judge(spec: Spec, errors: Errors) -> list[Outcome]:
    return [
        _outcome(spec, errors, name, requirement)
        for name, target in spec.targets.items()
        for requirement in target.require
    ]


def _outcome(spec: Spec, errors: Errors, name: str, requirement: Requirement) -> Outcome:
    recordings, applies = errors.recordings, errors.scored
    if requirement.after is not None:
        applies = recordings.sample_of_row[errors.rows] >= requirement.after / spec.sample_time - 1e-6
    if requirement.when is not None:
        applies = applies & (recordings.extras[condition_key(requirement.when)][errors.rows] > 0)
    summary = errors.summary(name, applies)
    value = getattr(summary, requirement.metric)
    return Outcome(
        target=name,
        **requirement.model_dump(),
        unit=spec.targets[name].unit,
        value=value,
        samples=summary.samples,
        passed=value <= requirement.limit,
    )
