"""What an estimator is designed from, and what that data declares about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from estigen.data.recordings import Recordings
from estigen.data.scenarios.settling import Settled


@dataclass(frozen=True)
class Dataset:
    """All that may shape a design, so it has no test data. Families ask what it declares, never where it came from.

    `validation` has separate runs to choose on. Without them, folds of `train` are held out in turn.

    With `starts_cold`, each run starts where the plant does, so a reset in mid-run is a case of its own. Otherwise a
    run starts wherever the recording did.

    With `representative`, the runs are independent draws from all that the spec allows. Otherwise the estimator will
    have to extrapolate, so the worst error counts and designs are kept plainer.

    `noise_std` has the sensors whose noise is known. `settled` has steady states that the runs are too short to reach.
    The true states and the draws of each run, where they are known, are in `train.truth`.
    """

    train: Recordings
    validation: Recordings | None = None
    starts_cold: bool = False
    representative: bool = False
    noise_std: Mapping[str, float] = field(default_factory=dict)
    settled: Settled | None = None

    @property
    def cross_validated(self) -> bool:
        """Whether proposals must bring their own held-out estimates, and are then fitted to all of `train`."""
        return self.validation is None
