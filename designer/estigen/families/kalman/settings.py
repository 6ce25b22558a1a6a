"""The choices and numbers that, with the spec, define a filter. Variances are in the filter's scaled units."""

from typing import Annotated, Literal

from pydantic import Field

from estigen.model.schemes import Scheme
from estigen.search.core import Stored, StoredFloats, StoredInts

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]

ABSENT = 1e24
"""The noise variance of a sensor that has no usable value. The update then changes nothing."""
FLOOR, CEILING = 1e-14, 100.0
"""The limits of a moving variable's conditional variance, relative to its prior."""
LARGEST = 1e18
"""A step that changes the estimate by more than this has left the range of numbers."""
REFUTING = 16.0
"""A normalised squared innovation above this refutes a cold start."""
SMOOTHING = 1 / 32
"""The weight of one normalised squared innovation in the running mean that reveals divergence."""


class Wander(Stored):
    """How an input moves when the filter tracks it: back towards its mean, and along a slope if it is smooth."""

    name: str
    mean: float
    decay: float
    slope_decay: float | None = None


class Structure(Stored):
    """What the plant's model is extended or simplified by.

    `memories` has the number of variables that hold a delayed sensor's past. With none, the state is moved back along
    its rate. `frozen` has function calls, as text, that matter so little that a number replaces them.
    """

    tracked: tuple[Wander, ...] = ()
    memories: tuple[tuple[str, Annotated[int, Field(ge=0, le=32)]], ...] = ()
    frozen: tuple[tuple[str, float], ...] = ()


class Variable(Stored):
    """One estimated quantity, counted in `scale`s. A parameter or a bias is counted from its nominal value.

    `variance` is the prior's, given the later variables. A step adds the variance `noise`, and `relative_noise` times
    the square of its change. `cold` is the mean and variance at the start of a scenario.

    A constant learns nothing from a reading whose squared sensitivity to it is below `dead_zone` times the reading's
    variance. At rest only noise excites it, and hours of that would teach it a wrong value with confidence.
    """

    name: str
    scale: Positive
    start: float
    variance: Positive
    noise: NonNegative
    relative_noise: NonNegative = 0.0
    jump: NonNegative = 0.0
    dead_zone: NonNegative = 0.0
    cold: tuple[float, Positive] | None = None
    limits: tuple[float, float] | None = None
    wrap: tuple[float, float] | None = None
    compensated: bool = False


class Driver(Stored):
    """A sensor that gives an input: the variance of its reading, and of the held one while it is lost."""

    scale: Positive
    variance: NonNegative
    lost_variance: NonNegative


class Measurement(Stored):
    """A sensor that corrects the estimate.

    A normalised squared innovation above `gate` is an outlier, and a running mean above `limit` is divergence.
    """

    scale: Positive
    variance: Positive
    gate: Positive
    limit: Positive


class Jumps(Stored):
    """A variable that moves in jumps is followed slowly, until the innovations of a sensor lean one way.

    Their sum, which keeps `memory` of itself per sample, then passes `threshold` when squared and normalised. Each
    variable's `jump` is then added to its entry of D, as if it had jumped a while ago and the plant had responded.
    """

    memory: float = Field(ge=0, lt=1)
    threshold: Positive


class Trust(Stored):
    """A target cannot be trusted while the filter's own variance of it, counted in `scale`s, is above `limit`."""

    scale: Positive
    limit: Positive


class Correction(Stored):
    """Polynomials that are added to the targets, in the variables, readings and mean innovations, less `centre`."""

    centre: StoredFloats
    powers: StoredInts
    coefficients: StoredFloats


class Settings(Stored):
    """`variables` has the moving ones first. `coupling` is the unit triangular factor of the other ones' prior.

    `underweighting` adds that share of a predicted reading's variance to the sensor's, against linearisation error.
    For `settling` samples after a start the constants stay at their prior, while the states are still far off.
    With a `probation`, the filter first supposes a cold start. One surprise within that many samples refutes it, and
    it starts again from the wide prior.
    With `gains`, (variables, measurements), there is no covariance. `resting` has the inputs that are zero at key-off.
    If `stamped`, a key-off record is refused by a design that counts a variable in another unit or from another value.
    """

    structure: Structure
    scheme: Scheme
    jacobian_order: Literal[1, 2]
    variables: tuple[Variable, ...]
    coupling: tuple[tuple[float, ...], ...]
    drivers: dict[str, Driver]
    measurements: dict[str, Measurement]
    trust: tuple[Trust, ...]
    underweighting: NonNegative = 0.0
    settling: int = Field(default=0, ge=0, le=10_000)
    jumps: Jumps | None = None
    probation: int = Field(default=0, ge=0, le=10_000)
    resting: tuple[str, ...] = ()
    gains: StoredFloats | None = None
    correction: Correction | None = None
    stamped: bool = False

    @property
    def moving(self) -> int:
        return len(self.variables) - len(self.coupling)

    @property
    def oldest(self) -> int:
        """The count of samples since a start stops here."""
        return max(self.settling, self.probation) + 1

    def prior_factor(self, row: int, column: int) -> float:
        """An entry above the diagonal of U, where the prior's covariance is U D U'."""
        return self.coupling[row - self.moving][column - self.moving] if row >= self.moving else 0.0
