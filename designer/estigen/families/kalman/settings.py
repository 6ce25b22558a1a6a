"""The choices and numbers that, with the model, define a filter. Variances are in the filter's scaled units."""

from typing import Annotated, Literal

from pydantic import Field

from estigen.model.schemes import Scheme
from estigen.search.core import Stored, StoredFloats, StoredInts

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Block = Literal[1, 4, 8, 16, 32, 64]

ABSENT = 1e24
"""The noise variance of a sensor that has no usable value. The update then changes nothing."""
FLOOR, CEILING = 1e-14, 100.0
"""The limits of a moving variable's conditional variance, relative to its prior."""
LARGEST = 1e18
"""A step that changes the estimate by more than this has left the range of numbers."""
REFUTING = 16.0
"""A normalised innovation squared (NIS) above this shows that a start was not cold."""
MEDIAN_NIS = 0.455
"""Of a consistent filter."""


class Switch(Stored):
    """A sensor that says when an input acts: when it reads `above` the threshold, or else below it, or has no value.

    At all other times the input is at `rest`.
    """

    sensor: str
    threshold: float
    above: bool
    rest: float


class TrackedInput(Stored):
    """An input that the filter estimates: a Gauss-Markov process about `mean`, with a slope if it is smooth."""

    name: str
    mean: float
    decay: float
    slope_decay: float | None = None
    switch: Switch | None = None

    @property
    def pull(self) -> float:
        return 1 - self.decay

    @property
    def slope_pull(self) -> float:
        return 1 - (self.slope_decay or 0.0)


class Structure(Stored):
    """What the plant's model is extended or simplified by.

    `memories` has the number of variables that hold a delayed sensor's past. With none, the state is moved back along
    its rate. `frozen` has function calls, as text, that matter so little that a number replaces them.
    `neglected` has unmeasured inputs that stay at their means, and count as noise of the sensors that they disturb.
    """

    tracked: tuple[TrackedInput, ...] = ()
    memories: tuple[tuple[str, Annotated[int, Field(ge=0, le=32)]], ...] = ()
    frozen: tuple[tuple[str, float], ...] = ()
    neglected: tuple[tuple[str, float], ...] = ()

    @property
    def switches(self) -> dict[str, Switch]:
        """By the input that each belongs to."""
        return {each.name: each.switch for each in self.tracked if each.switch}


class Variable(Stored):
    """One estimated quantity, counted in `scale`s. A parameter or a bias is counted from its nominal value.

    `variance` is the prior's, given the later variables. A step adds the variance `noise`, and `relative_noise` times
    the square of its change. `cold` is the mean and variance at the start of a scenario.

    A parameter learns nothing from a reading whose squared sensitivity to it is below `dead_zone` times the reading's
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


class MeasuredInput(Stored):
    """A sensor that gives an input: the variance of its reading, and of the held one while it is lost.

    Where the spec has an expression for the noise, `noise_gain` times its square is added to `variance`.
    """

    scale: Positive
    variance: NonNegative
    lost_variance: NonNegative
    noise_gain: NonNegative = 0.0


class Measurement(Stored):
    """A sensor that corrects the estimate. A NIS above `gate` is an outlier, and a mean above `limit` is divergence.

    `noise_gain` is as for a measured input. `curvature` times the squared variance of the rotations' angles is added
    to `variance` too: it is what the linearised model misses while the attitude is far from known.
    """

    scale: Positive
    variance: Positive
    gate: Positive
    limit: Positive
    noise_gain: NonNegative = 0.0
    curvature: NonNegative = 0.0


class JumpDetector(Stored):
    """A variable that moves in jumps is followed slowly, until the innovations of a sensor keep one sign.

    Their sum, which keeps `memory` of itself per sample, then passes `threshold` when squared and normalised. Each
    variable's `jump` is then added to its entry of D, as if it had jumped a while ago and the plant had responded.
    """

    memory: float = Field(ge=0, lt=1)
    threshold: Positive


class TargetLimit(Stored):
    """A target is not valid while the filter's own variance of it, counted in `scale`s, is above `limit`."""

    scale: Positive
    limit: Positive


class Correction(Stored):
    """Polynomials that are added to the targets, in the variables, readings and mean innovations, less `centre`."""

    centre: StoredFloats
    powers: StoredInts
    coefficients: StoredFloats


class FilterSettings(Stored):
    """`variables` has the moving ones first. `coupling` is the unit triangular factor of the parameters' prior.

    `underweighting` adds that share of a predicted reading's variance to the sensor's, against linearisation error.
    For `parameter_delay` samples after a start the parameters stay at their prior, while the states are still far off.
    With a `cold_start`, the filter first takes the plant to be at its initial values. One large NIS within that many
    samples shows that it was not, and the filter starts again from the wide prior.
    The designer no longer chooses these two, nor a variable's `relative_noise`. Stored designs may have them.
    With a `block` above 1 the covariance is updated once in so many samples, and the noise terms are those of a block.
    With `gains`, (variables, measurements), there is no covariance. `resting` has the inputs that are zero at key-off,
    unless the spec gives them a value.
    """

    structure: Structure
    scheme: Scheme
    jacobian_order: Literal[1, 2]
    variables: tuple[Variable, ...]
    coupling: tuple[tuple[float, ...], ...]
    measured_inputs: dict[str, MeasuredInput]
    measurements: dict[str, Measurement]
    targets: tuple[TargetLimit, ...]
    underweighting: NonNegative = 0.0
    parameter_delay: int = Field(default=0, ge=0, le=10_000)
    jumps: JumpDetector | None = None
    cold_start: int = Field(default=0, ge=0, le=10_000)
    resting: tuple[str, ...] = ()
    block: Block = 1
    gains: StoredFloats | None = None
    correction: Correction | None = None

    @property
    def moving(self) -> int:
        return len(self.variables) - len(self.coupling)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    @property
    def smoothing(self) -> float:
        """The weight of one update in the running mean that reveals divergence."""
        return min(self.block / 32, 0.25)

    @property
    def oldest_age(self) -> int:
        """The samples since a start are counted to one past this."""
        return max(self.parameter_delay, self.cold_start)

    def prior_factor(self, row: int, column: int) -> float:
        """An entry above the diagonal of U, where the prior's covariance is U D U'."""
        return self.coupling[row - self.moving][column - self.moving] if row >= self.moving else 0.0
