"""A filter as the designer varies it, a few choices and factors, and the settings that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from estigen.arrays import Floats
from estigen.families.kalman.augmented import Augmented, augment, delay_samples, memory_symbols, slope_symbol
from estigen.families.kalman.settings import Driver, Jumps, Measurement, Settings, Structure, Trust, Variable
from estigen.families.kalman.survey import Spread, Survey
from estigen.model.schemes import Scheme

DRIFT, PRIOR, START, PROBATION = "drift", "prior", "start", "probation"
UNDERWEIGHTING, SETTLING, RELATIVE = "underweighting", "settling", "relative noise"
JUMP, JUMP_MEMORY, JUMP_THRESHOLD = "jump", "jump memory", "jump threshold"
DEAD_ZONE = "dead zone"
OFF = -np.inf
_LEAST_DRIFT = 1e-5
"""The share of its prior variance that a constant regains over one scenario, so that its gain never dies out."""
_DEAD_ZONE = 0.3
"""A constant is unexcited if a whole scenario at that level would tell less than this share of what its prior does."""
_LOST = 25.0
"""A held input is wrong in the same way for many samples, so it counts as noise this many times its variance."""
_SLOW = 1e-4
"""A state that typically moves less than this share of its size in a step loses digits in float32."""


@dataclass(frozen=True)
class Recipe:
    """`knobs` are powers of ten by which first guesses are multiplied. `prior` is the covariance of the `constants`."""

    structure: Structure
    scheme: Scheme
    jacobian_order: Literal[1, 2] = 2
    constants: tuple[str, ...] = ()
    prior: tuple[tuple[float, ...], ...] = ()
    knobs: Mapping[str, float] = field(
        default_factory=lambda: dict.fromkeys((UNDERWEIGHTING, SETTLING, PROBATION, JUMP, RELATIVE), OFF)
    )

    def __hash__(self) -> int:
        return hash((self.scheme, self.constants, *sorted(self.knobs.items())))

    def factor(self, knob: str) -> float:
        return float(10.0 ** self.knobs.get(knob, 0.0))

    def turned(self, knobs: Mapping[str, float]) -> Self:
        return replace(self, knobs={**self.knobs, **knobs})


def noise_knob(variable: object) -> str:
    return f"noise of {variable}"


def sensor_knob(sensor: str) -> str:
    return f"variance of {sensor}"


def jumping(survey: Survey, structure: Structure) -> list[str]:
    """The tracked inputs that move in steps. Without any, a jump is an event in the states that the model misses."""
    inputs = [w.name for w in structure.tracked if w.slope_decay is None and survey.moves_in_steps(w.name)]
    return inputs or [state.name for state in survey.states]


def settings_of(survey: Survey, recipe: Recipe) -> Settings:
    """With thresholds so wide that only plain divergence passes them. Calibration sets them afterwards."""
    plant = augment(survey.spec, recipe.structure)
    scales = np.array([survey.constants[name].scale for name in recipe.constants])
    prior = np.reshape(recipe.prior, (len(scales),) * 2) * recipe.factor(PRIOR)
    coupling, variances = _factorised(prior / np.outer(scales, scales))
    constants = [
        _constant(survey, recipe, name, variance) for name, variance in zip(recipe.constants, variances, strict=True)
    ]
    names, share = jumping(survey, recipe.structure), min(recipe.factor(JUMP), 1.0)
    moving = [
        variable.model_copy(update={"jump": share * variable.variance * (variable.name in names)})
        for variable in (*_states(survey, recipe, plant), *_added(survey, recipe, plant))
    ]
    return Settings(
        structure=recipe.structure,
        scheme=recipe.scheme,
        jacobian_order=recipe.jacobian_order,
        variables=(*moving, *constants),
        coupling=coupling.tolist(),
        drivers={name: _driver(survey, recipe, name) for name in plant.drivers},
        measurements={name: _measurement(survey, recipe, name) for name in plant.measured},
        trust=tuple(Trust(scale=spread.scale, limit=1e30) for spread in survey.targets),
        underweighting=recipe.factor(UNDERWEIGHTING),
        settling=min(round(recipe.factor(SETTLING)), survey.spec.samples // 8, 10_000) if constants else 0,
        jumps=Jumps(
            memory=1 - min(0.25 / recipe.factor(JUMP_MEMORY), 1), threshold=10 + 4 * recipe.factor(JUMP_THRESHOLD)
        )
        if recipe.factor(JUMP)
        else None,
        probation=min(round(recipe.factor(PROBATION)), 10_000),
        resting=survey.resting,
        stamped=True,
    )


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


def _states(survey: Survey, recipe: Recipe, plant: Augmented) -> list[Variable]:
    variables, spec = [], survey.spec
    errors = survey.mismatch + survey.scheme_error(recipe.scheme) if plant.states else np.zeros(0)
    for symbol, error in zip(plant.states, errors, strict=True):
        spread, state = survey.signals[symbol.name], spec.states.get(symbol.name)
        stated = state.process_noise**2 * spec.sample_time if state else 0.0
        noise = stated + recipe.factor(noise_knob(symbol)) * (error + (1e-3 * spread.step) ** 2 + 0.1 * stated)
        variable = _variable(symbol.name, spread, max(recipe.factor(START), 1.0), noise)
        is_slow = spread.creep < _SLOW * spread.largest or bool(state and state.persist)
        details: dict[str, object] = {"compensated": is_slow and spec.design.arithmetic == "float32"}
        details["relative_noise"] = recipe.factor(RELATIVE)
        if recipe.factor(PROBATION):
            # The first step predicts too, and so moves the estimate away from where the plant is.
            variance = spread.first_variance + spread.step**2 + 1e-6 * spread.variance
            details["cold"] = spread.first_mean / variable.scale, variance / variable.scale**2
        for key, ends in (
            ("limits", state and (state.bounds or survey.positive.get(symbol.name))),
            ("wrap", state and state.wrap),
        ):
            details[key] = tuple(np.clip(np.divide(ends, variable.scale), -1e30, 1e30).tolist()) if ends else None
        variables.append(variable.model_copy(update=details))
    return variables


def _added(survey: Survey, recipe: Recipe, plant: Augmented) -> list[Variable]:
    found = {}
    for wander in recipe.structure.tracked:
        name, spread, slope = wander.name, survey.signals[wander.name], slope_symbol(wander.name).name
        noise = recipe.factor(noise_knob(name)) * (spread.step**2 + 1e-10 * spread.variance)
        found[name] = _variable(name, spread, 1.0, noise if wander.slope_decay is None else 0.0)
        if wander.slope_decay is not None:
            found[slope] = _variable(slope, Spread(0.0, spread.step**2), 1.0, noise * (1 - wander.slope_decay**2))
    for sensor, count in recipe.structure.memories:
        spread, is_register = survey.sensors[sensor], count >= delay_samples(survey.spec, sensor)
        for number, symbol in enumerate(memory_symbols(sensor, count)):
            own = spread if is_register or not number else Spread(0.0, spread.variance / 4)
            found[symbol.name] = _variable(symbol.name, own, 1.0, 0.0)
    return [found[symbol.name] for symbol in plant.added]


def _constant(survey: Survey, recipe: Recipe, name: str, variance: float) -> Variable:
    scale, index = survey.constants[name].scale, recipe.constants.index(name)
    reach = 8 * np.sqrt(max(recipe.prior[index][index], survey.constants[name].variance))
    low, high = -reach, reach
    if parameter := survey.spec.parameters.get(name):
        nominal, (least, most) = parameter.mean, parameter.bounds or (-np.inf, np.inf)
        low, high = max(low, least - nominal), min(high, most - nominal)
        # A parameter that keeps its sign in every scenario may be a divisor, or make the plant stable.
        if (smallest := np.min(survey.data.train.known_truth.parameters[name] * np.sign(nominal))) > 0:
            edge = np.sign(nominal) * smallest / 4 - nominal
            low, high = (max(low, edge), high) if nominal > 0 else (low, min(high, edge))
    drift = _LEAST_DRIFT * max(recipe.factor(DRIFT), 1.0) / survey.spec.samples
    # Noise does not excite a bias, and what persists is there to be learnt slowly, over many scenarios.
    least = 0.0 if not parameter or parameter.persist else _DEAD_ZONE * recipe.factor(DEAD_ZONE) / survey.spec.samples
    return Variable(
        name=name,
        scale=scale,
        start=0.0,
        variance=variance,
        noise=drift * variance,
        dead_zone=least / variance,
        limits=(low / scale, high / scale),
    )


def _driver(survey: Survey, recipe: Recipe, name: str) -> Driver:
    spread = survey.sensors[name]
    variance = recipe.factor(sensor_knob(name)) * survey.noise(name) / spread.scale**2
    return Driver(scale=spread.scale, variance=variance, lost_variance=_LOST * spread.variance / spread.scale**2)


def _measurement(survey: Survey, recipe: Recipe, name: str) -> Measurement:
    spread = survey.sensors[name]
    # Even a perfect sensor is compared with a prediction that has been rounded.
    least = 0.5 * survey.noise(name) + (1e-7 * spread.largest) ** 2
    variance = max(recipe.factor(sensor_knob(name)) * (survey.noise(name) + 1e-8 * spread.variance), least)
    return Measurement(scale=spread.scale, variance=variance / spread.scale**2, gate=400.0, limit=50.0)
