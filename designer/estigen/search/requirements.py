"""A spec's acceptance limits, judged on an estimator's errors."""

import math
from dataclasses import dataclass

import numpy as np

from estigen.data.steps import elapsed
from estigen.search.scoring import Errors
from estigen.spec.keys import Requirement
from estigen.spec.schema import Spec


@dataclass(frozen=True)
class Outcome:
    """A requirement that applies to no sample has shown nothing, and so is not met.

    `measured` marks the verdict on the test logs of a spec with a model. At `undecided` samples, `when` had no value.
    """

    target: str
    metric: str
    limit: float
    when: str | None
    after: float | None
    unit: str
    value: float
    samples: int
    passed: bool
    scored_on: str
    measured: bool
    undecided: int

    @property
    def demand(self) -> str:
        scope = (f" when {self.when}" if self.when else "") + (f" after {self.after:g} s" if self.after else "")
        return f"{self.target}: {self.metric} error at most {self.limit:g} {self.unit}".rstrip() + scope

    @property
    def finding(self) -> str:
        found = f"{self.value:.4g} {self.unit}".rstrip() + " on" if self.samples else "it applies to no sample of"
        unknown = f"; its condition has no value at {self.undecided:,} samples" if self.undecided else ""
        return f"{found} {self.scored_on}{unknown}"

    @property
    def ratio(self) -> float:
        """The error over the limit."""
        if not self.samples:
            return 0.0
        return self.value / self.limit if self.limit else math.inf if self.value else 0.0


def judge(spec: Spec, errors: Errors, scored_on: str = "validation data", measured: bool = False) -> list[Outcome]:
    """`measured` errors, those of a model's design on test logs, judge the targets that have a reference there."""
    return [
        _outcome(spec, errors, name, requirement, scored_on, measured)
        for name, target in spec.targets.items()
        for requirement in target.require
        if not measured or (requirement.logs and errors.count(name, errors.scored))
    ]


def _outcome(
    spec: Spec, errors: Errors, name: str, requirement: Requirement, scored_on: str, measured: bool
) -> Outcome:
    recordings, applies, undecided = errors.recordings, errors.scored, 0
    if requirement.after is not None:
        applies = elapsed(spec, recordings)[errors.rows] >= requirement.after - 1e-6 * spec.sample_time
    if requirement.when is not None:
        condition = recordings.conditions[requirement.when][errors.rows]
        undecided = errors.count(name, applies & np.isnan(condition))
        applies = applies & (condition > 0)
    summary = errors.summary(name, applies)
    value = getattr(summary, requirement.metric)
    return Outcome(
        target=name,
        **requirement.model_dump(exclude={"logs"}),
        unit=spec.targets[name].unit,
        value=value,
        samples=summary.samples,
        passed=value <= requirement.limit,
        scored_on=scored_on,
        measured=measured,
        undecided=undecided,
    )
