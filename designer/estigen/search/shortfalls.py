"""What the user is told when something that was not chosen does better than the design that was."""

from collections.abc import Iterable

from estigen.search.candidates import Candidate
from estigen.search.ties import beats, targets_won


def against_baseline(chosen: Candidate, baseline: Candidate) -> str | None:
    if not (won := targets_won(baseline.rms_score, chosen.rms_score)):
        return None
    return (
        f"The design is worse than {baseline.proposal.baseline}, which takes {baseline.operations} operations a step. "
        f"On validation data, its RMS error {_compared(chosen, baseline, won)}."
    )


def against_dearer(chosen: Candidate, dearer: Candidate) -> str | None:
    """`dearer` is over the budget, and would be chosen without it."""
    meets = dearer.passes and not chosen.passes
    if not (meets or beats(dearer.score, chosen.score)):
        return None
    core, everything = dearer.estimator.core, range(len(chosen.rms))
    won = targets_won(dearer.rms_score, chosen.rms_score) or everything
    return (
        f"The budget holds the design back: budget = {dearer.operations} would allow {core.describe().summary} "
        f"({core.method}){', which meets the requirements' * meets}. "
        f"On validation data, the chosen design's RMS error {_compared(chosen, dearer, won)}."
    )


def _compared(chosen: Candidate, other: Candidate, targets: Iterable[int]) -> str:
    entries = list(chosen.estimator.spec.targets.items())
    return ", and ".join(
        f"in {name} is {chosen.rms[name]:.3g} against {other.rms[name]:.3g} {target.unit}".rstrip()
        for name, target in (entries[index] for index in targets)
    )
