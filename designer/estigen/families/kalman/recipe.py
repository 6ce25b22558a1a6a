"""A filter as the designer varies it, a few choices and factors, and the settings that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import sympy

from estigen.arrays import Floats
from estigen.families.kalman.discretisation import Discretisation
from estigen.families.kalman.roles import Roles, memory_names, slope_name
from estigen.families.kalman.settings import (
    Block,
    FilterSettings,
    JumpDetector,
    MeasuredInput,
    Measurement,
    Structure,
    TargetLimit,
    Variable,
)
from estigen.families.kalman.survey import Spread, Survey
from estigen.model.schemes import Scheme

Knob = tuple[str, str]
"""A kind of tuned factor, and the variable or the sensor that it belongs to, if any."""

LEVEL, START, PRIOR, DRIFT = ((kind, "") for kind in ("level", "start", "prior", "drift"))
UNDERWEIGHTING, DEAD_ZONE = ("underweighting", ""), ("dead zone", "")
JUMP, JUMP_MEMORY, JUMP_THRESHOLD = ((kind, "") for kind in ("jump", "jump memory", "jump threshold"))

RANGES = {
    "level": (-9.0, 5.0),
    "process noise": (-7.0, 6.0),
    "sensor noise": (-0.3, 5.0),
    "start": (0.0, 2.0),
    "prior": (-2.0, 1.0),
    "drift": (0.0, 8.0),
    "underweighting": (-2.0, 1.0),
    "jump": (-4.0, 0.0),
    "jump memory": (-0.5, 1.5),
    "jump threshold": (-1.0, 1.5),
    "dead zone": (0.0, 2.0),
}
"""Of each kind of knob, in powers of ten. `level` multiplies the process noise of all states."""

_LEAST_DRIFT = 1e-5
"""The share of its prior variance that a parameter regains over one scenario, so that its gain never dies out."""
_DEAD_ZONE = 0.3
"""A parameter is unexcited if a whole scenario at that level would tell less than this share of what its prior does."""
_LOST = 25.0
"""A held input is wrong in the same way for many samples, so it counts as noise this many times its variance."""
_SLOW = 1e-4
"""A state that typically moves less than this share of its size in a step loses digits in float32."""


@dataclass(frozen=True)
class Recipe:
    """`knobs` are powers of ten by which first guesses are multiplied. A term whose knob is absent is left out.

    `prior` is the covariance of the estimated `parameters`.
    """

    structure: Structure
    scheme: Scheme
    jacobian_order: Literal[1, 2] = 2
    parameters: tuple[str, ...] = ()
    prior: tuple[tuple[float, ...], ...] = ()
    knobs: Mapping[Knob, float] = field(default_factory=dict)
    block: Block = 1

    def __hash__(self) -> int:
        return hash((self.shape, *sorted(self.knobs.items())))

    @property
    def shape(self) -> tuple[object, ...]:
        """Recipes of one shape have the same program, but for its constants."""
        return self.structure, self.scheme, self.jacobian_order, self.parameters, self.block, frozenset(self.knobs)

    def factor(self, knob: Knob) -> float:
        return float(10.0 ** self.knobs.get(knob, -np.inf))

    def turned(self, knobs: Mapping[Knob, float]) -> Self:
        held = {knob: round(float(np.clip(level, *RANGES[knob[0]])), 6) for knob, level in knobs.items()}
        return replace(self, knobs={**self.knobs, **held})

    def without(self, *knobs: Knob) -> Self:
        return replace(self, knobs={knob: level for knob, level in self.knobs.items() if knob not in knobs})

    def restructured(self, **changes: object) -> Self:
        return replace(self, structure=self.structure.model_copy(update=changes))

    def estimating(self, parameters: tuple[str, ...], prior: Floats) -> Self:
        knobs = {PRIOR: 0.0, DRIFT: 0.0, DEAD_ZONE: 0.0, **self.knobs}
        recipe = replace(self, parameters=parameters, prior=tuple(map(tuple, prior.tolist())), knobs=knobs)
        return recipe if parameters else recipe.without(PRIOR, DRIFT, DEAD_ZONE)


def process_knob(variable: object) -> Knob:
    return "process noise", str(variable)


def sensor_knob(sensor: str) -> Knob:
    return "sensor noise", sensor


def jumping(survey: Survey, structure: Structure) -> list[str]:
    """The tracked inputs that move in steps. Without any, a jump is an event in the states that the model misses."""
    plain = [each.name for each in structure.tracked if each.slope_decay is None and not each.switch]
    inputs = list(filter(survey.moves_in_steps, plain))
    return inputs or [state.name for state in survey.states]


def settings_of(steps: Discretisation, recipe: Recipe, compensating: bool) -> FilterSettings:
    """With thresholds so wide that only plain divergence passes them. Calibration sets them afterwards."""
    survey, roles = steps.survey, Roles.of(steps.survey.model, recipe.structure)
    scales = np.array([survey.parameters[name].scale for name in recipe.parameters])
    prior = np.reshape(recipe.prior, (len(scales),) * 2) * recipe.factor(PRIOR)
    coupling, variances = _factorised(prior / np.outer(scales, scales))
    parameters = [_parameter(survey, recipe, *pair) for pair in zip(recipe.parameters, variances, strict=True)]
    names = jumping(survey, recipe.structure)
    moving = [
        variable.model_copy(update={"jump": recipe.factor(JUMP) * variable.variance * (variable.name in names)})
        for variable in (*_states(steps, recipe, compensating), *_added(survey, recipe, roles))
    ]
    jumps = None
    if JUMP in recipe.knobs:
        jumps = JumpDetector(
            memory=1 - 0.25 / recipe.factor(JUMP_MEMORY), threshold=10 + 4 * recipe.factor(JUMP_THRESHOLD)
        )
    return FilterSettings(
        structure=recipe.structure,
        scheme=recipe.scheme,
        jacobian_order=recipe.jacobian_order,
        variables=tuple(_for_block(each, recipe.block) for each in (*moving, *parameters)),
        coupling=coupling.tolist(),
        measured_inputs={name: _measured_input(survey, recipe, name) for name in roles.measured_inputs},
        measurements={name: _measurement(survey, recipe, name) for name in roles.measurements},
        targets=tuple(TargetLimit(scale=spread.scale, limit=1e30) for spread in survey.targets),
        underweighting=recipe.factor(UNDERWEIGHTING),
        jumps=jumps,
        resting=survey.resting,
        block=recipe.block,
    )


def _for_block(variable: Variable, block: int) -> Variable:
    noise = min(block * variable.noise, 10 * variable.variance) if block > 1 else variable.noise
    return variable.model_copy(update={"noise": noise, "dead_zone": block * variable.dead_zone})


def _factorised(covariance: Floats) -> tuple[Floats, list[float]]:
    """U and the diagonal of D, where the covariance is U D U'."""
    root = np.linalg.cholesky((covariance + 1e-6 * np.diag(np.diag(covariance)))[::-1, ::-1])[::-1, ::-1]
    return root / np.diag(root), (np.diag(root) ** 2).tolist()


def _variable(name: str, spread: Spread, widening: float, noise: float) -> Variable:
    scale = spread.scale
    variance = spread.variance * widening / scale**2
    return Variable(
        name=name, scale=scale, start=spread.mean / scale, variance=variance, noise=min(noise / scale**2, 10 * variance)
    )


def _states(steps: Discretisation, recipe: Recipe, compensating: bool) -> list[Variable]:
    variables, survey, model = [], steps.survey, steps.survey.model
    for symbol, error in zip(survey.states, steps.mismatch + steps.error(recipe.scheme), strict=True):
        spread, state = survey.signals[symbol.name], model.states[symbol]
        stated = survey.drift(symbol)
        guess = error + (1e-3 * spread.step) ** 2 + 0.1 * stated
        # The program evaluates a level that is an expression in each step.
        fixed = 0.0 if symbol in model.process_noise else stated
        noise = fixed + recipe.factor(LEVEL) * recipe.factor(process_knob(symbol)) * guess
        variable = _variable(symbol.name, spread, recipe.factor(START), noise)
        is_slow = spread.creep < _SLOW * spread.largest or state.persist
        details: dict[str, object] = {
            "compensated": is_slow and compensating,
        }
        for key, ends in (("limits", state.bounds or survey.positive.get(symbol.name)), ("wrap", state.wrap)):
            details[key] = tuple(np.clip(np.divide(ends, variable.scale), -1e30, 1e30).tolist()) if ends else None
        variables.append(variable.model_copy(update=details))
    return variables


def _added(survey: Survey, recipe: Recipe, roles: Roles) -> list[Variable]:
    found = {}
    for each in recipe.structure.tracked:
        name, spread, slope = each.name, survey.signals[each.name], slope_name(each.name)
        noise = recipe.factor(process_knob(name)) * (spread.step**2 + 1e-10 * spread.variance)
        found[name] = _variable(name, spread, 1.0, noise if each.slope_decay is None else 0.0)
        if each.slope_decay is not None:
            found[slope] = _variable(slope, Spread(0.0, spread.step**2), 1.0, noise * (1 - each.slope_decay**2))
    for sensor, count in recipe.structure.memories:
        spread, is_register = survey.sensors[sensor], count >= survey.model.delay_samples(sensor)
        for number, name in enumerate(memory_names(sensor, count)):
            own = spread if is_register or not number else Spread(0.0, spread.variance / 4)
            found[name] = _variable(name, own, 1.0, 0.0)
    return [found[name] for name in roles.added]


def _parameter(survey: Survey, recipe: Recipe, name: str, variance: float) -> Variable:
    scale, index = survey.parameters[name].scale, recipe.parameters.index(name)
    reach = 8 * np.sqrt(max(recipe.prior[index][index], survey.parameters[name].variance))
    low, high = -reach, reach
    if parameter := survey.model.parameters.get(sympy.Symbol(name)):
        nominal, (least, most) = parameter.mean, parameter.bounds or (-np.inf, np.inf)
        low, high = max(low, least - nominal), min(high, most - nominal)
        # A parameter that keeps its sign in every scenario may be a divisor, or make the plant stable.
        if (smallest := np.min(survey.draws[name] * np.sign(nominal))) > 0:
            edge = np.sign(nominal) * smallest / 4 - nominal
            low, high = (max(low, edge), high) if nominal > 0 else (low, min(high, edge))
    drift = _LEAST_DRIFT * recipe.factor(DRIFT) / survey.samples
    # Noise does not excite a bias, and what persists is there to be learnt slowly, over many scenarios.
    least = 0.0 if not parameter or parameter.persist else _DEAD_ZONE * recipe.factor(DEAD_ZONE) / survey.samples
    return Variable(
        name=name,
        scale=scale,
        start=0.0,
        variance=variance,
        noise=drift * variance,
        dead_zone=least / variance,
        limits=(low / scale, high / scale),
    )


def _measured_input(survey: Survey, recipe: Recipe, name: str) -> MeasuredInput:
    spread, (noise, gain) = survey.sensors[name], _sensor_noise(survey, recipe, name)
    variance = recipe.factor(sensor_knob(name)) * noise / (recipe.block * spread.scale**2)
    lost = max(_LOST / recipe.block, 1.0) * spread.variance / spread.scale**2
    return MeasuredInput(scale=spread.scale, variance=variance, lost_variance=lost, noise_gain=gain)


def _sensor_noise(survey: Survey, recipe: Recipe, name: str) -> tuple[float, float]:
    """The variance that is always there, and the gain of a level that is an expression."""
    if name not in survey.model.sensor_noise:
        return survey.noise(name), 0.0
    gain = recipe.factor(sensor_knob(name)) / survey.sensors[name].scale ** 2
    return survey.model.instrument(name).resolution ** 2 / 12, gain


def _measurement(survey: Survey, recipe: Recipe, name: str) -> Measurement:
    spread, (noise, gain) = survey.sensors[name], _sensor_noise(survey, recipe, name)
    noise += sum(survey.disturbance(name, each) for each, _ in recipe.structure.neglected)
    # Even a perfect sensor is compared with a prediction that has been rounded.
    rounding = (1e-7 * spread.largest) ** 2
    variance = recipe.factor(sensor_knob(name)) * (noise + 1e-8 * spread.variance) + rounding
    return Measurement(
        scale=spread.scale,
        variance=variance / spread.scale**2,
        gate=400.0,
        limit=50.0,
        noise_gain=gain,
        curvature=survey.curvatures.get(name, 0.0) / spread.scale**2,
    )
