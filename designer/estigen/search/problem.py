"""What a family is given to design from, and what it hands back.

A family is a function `propose(problem) -> list[Proposal]`. It returns a few cores along its frontier of error against
cost, up to the budget, and always its cheapest even when that is over. It raises `Unsuitable` if it cannot honour the
spec. It reads `spec.design` for whatever the user has fixed, and is deterministic for the spec's seed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.data.recordings import ErrorSummary, Recordings
from estigen.data.scenarios.settling import Settled
from estigen.data.scenarios.simulator import Simulation
from estigen.search.core import Core, Readings
from estigen.search.estimator import Estimator
from estigen.search.guards import Envelope, screen
from estigen.spec.schema import Spec

RESET_WEIGHT = 0.2
"""The share of a score that comes from resets in mid-run. The rest comes from cold starts."""


class Unsuitable(Exception):
    """A family cannot serve this spec. The message completes the sentence "It was left out because ..."."""


@dataclass(frozen=True)
class HeldOut:
    """Estimates for some scored rows of the training data, each made by a fit that did not see that row's fold."""

    rows: Ints
    estimates: Floats


@dataclass(frozen=True)
class Proposal:
    """A core. On logs it is fitted to all the training data, and `held_out` says how good it is."""

    core: Core
    held_out: HeldOut | None = None


@dataclass(frozen=True)
class Problem:
    """With a model, `train` is simulated, and the search scores proposals on other scenarios, from cold starts and
    from resets in mid-run. `simulation` has the draws, by the number that names each run; its recordings are `train`.
    On logs there is no simulation, and `train` is all the data that may be used. `settled` has the steady states
    that the scenarios are too short to reach.
    """

    spec: Spec
    train: Recordings
    envelope: Envelope
    simulation: Simulation | None = None
    settled: Settled | None = None

    def readings(self, recordings: Recordings) -> Readings:
        return screen(self.spec, self.envelope, recordings.sensors, recordings.edges).readings

    def estimator(self, core: Core) -> Estimator:
        return Estimator(core, self.envelope)

    def loss(self, summaries: Sequence[ErrorSummary]) -> float:
        """What the search minimises: a geometric mean over targets of typical and large errors, relative to spread.

        Logs cover less of what can happen than scenarios do, so there the worst error counts.
        """
        logs = []
        for summary in summaries:
            sizes = [summary.p80, summary.rms, summary.p99] if self.simulation else [*[summary.rms] * 3, summary.max]
            scale = summary.spread or summary.typical or 1.0
            # Differences below the resolution of float32 are not worth any operation.
            logs.append(np.log(np.array(sizes) / scale + 1e-6).mean())
        return float(np.exp(np.mean(logs)))


Family = Callable[[Problem], list[Proposal]]
Offered = tuple[dict[str, Family], dict[str, str]]
"""The families to try by method, and why each of the others is left out."""
