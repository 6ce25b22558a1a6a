"""What a family is given to design from, and what it hands back."""

from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.data.dataset import Dataset
from estigen.data.recordings import Recordings, errors_of
from estigen.model.model import Model
from estigen.search.core import Core, Readings
from estigen.search.estimator import Estimator
from estigen.search.folds import blocks_of
from estigen.search.guards import Envelope, bounded, screen
from estigen.search.objective import TYPICAL_AND_LARGE, WITH_THE_WORST, Criterion, Objective
from estigen.search.resets import Starts
from estigen.spec.schema import Spec


class Unsuitable(Exception):
    """A family cannot serve this spec. The message completes the sentence "It was left out because ..."."""


@dataclass(frozen=True)
class HeldOut:
    """Estimates for some scored rows of the training data, each made by a fit that did not see that row's fold."""

    rows: Ints
    estimates: Floats


@dataclass(frozen=True)
class Proposal:
    """A core. On cross-validated data it is fitted to all the training rows, and `held_out` says how good it is.

    A `baseline`, named as in "the open-loop model", is scored whatever its cost and is never chosen. The build warns
    if the chosen design is worse.
    """

    core: Core
    held_out: HeldOut | None = None
    baseline: str | None = None


@dataclass(frozen=True)
class Problem:
    """`model` is what an estimator may know of the plant's equations. `threads` is -1 for one on each core."""

    spec: Spec
    data: Dataset
    envelope: Envelope
    model: Model | None = None
    threads: int = 1

    @property
    def train(self) -> Recordings:
        return self.data.train

    @property
    def criterion(self) -> Criterion:
        """Where the data covers only some of what can happen, the worst error counts."""
        return TYPICAL_AND_LARGE if self.data.representative else WITH_THE_WORST

    def readings(self, recordings: Recordings) -> Readings:
        return screen(self.spec, self.envelope, recordings.sensors, recordings.edges).readings

    def estimator(self, core: Core) -> Estimator:
        return Estimator(core, self.envelope)

    def errors(self, estimates: Floats, truth: Floats) -> Floats:
        """Of a core's estimates, once the guards have bounded them."""
        return errors_of(bounded(self.spec, self.envelope, estimates), truth, self.spec.target_wraps)

    def objective(self, starts: Starts, criterion: Criterion | None = None) -> Objective:
        """For errors on all the rows of `starts.recordings`. It leaves out those that are not scored."""
        runs, targets = starts.recordings, list(self.spec.target_spans.values())
        blocks = np.zeros(len(runs.scored), dtype=np.int64)
        blocks[runs.scored] = blocks_of(starts.source, starts.rows[runs.scored])
        return Objective(criterion or self.criterion, runs.targets, blocks, targets, starts.is_reset, runs.scored)
