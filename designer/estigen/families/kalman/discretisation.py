"""How well each fixed-step scheme follows the plant: its error in the scenarios, and its stability beyond them."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from scipy.linalg import expm

from estigen.arrays import Bools, Floats, inverses
from estigen.data.steps import drawn_steps
from estigen.families.kalman.survey import POINTS, Points, Survey
from estigen.model.discrete import DiscreteStep
from estigen.model.integrator import Integrator
from estigen.model.schemes import Scheme, SchemeName, exponential_weights

_TANGENT, _CHORD = 1e-6, 0.05
"""Shares of a state's spread over which a slope is taken. A scheme may chatter within the second, as at friction."""
_SLOW_GROWTH = 1.02
"""By step. An explicit scheme makes an undamped oscillation grow a little, which any sensor corrects."""
_PROBES = 256
_COVARIANCE_SCHEMES: dict[SchemeName, SchemeName] = {"rk4": "midpoint"}


def grows(maps: Floats, allowed: Floats) -> Bools:
    """For each of some linear maps of one step, whether a mode grows faster than by the `allowed` factor."""
    known = np.isfinite(maps).all(axis=(1, 2), keepdims=True)
    modes = np.linalg.eigvals(np.where(known, maps, 0.0))
    limits = np.fmax(allowed, 1.0)[:, None] * np.where(modes.real > 0, _SLOW_GROWTH, 1 + 1e-6)
    return np.asarray((np.abs(modes) > limits).any(axis=1))


def largest_mode(maps: Floats) -> Floats:
    return np.asarray(np.abs(np.linalg.eigvals(np.nan_to_num(maps, posinf=0.0, neginf=0.0))).max(axis=1, initial=0.0))


class Discretisation:
    """Errors are mean squares, for each of the survey's states and one sample."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self._seconds = survey, survey.model.sample_time
        self._steps, step_range = np.full(POINTS, self._seconds), survey.model.step_range
        if step_range:
            self._steps = drawn_steps(np.random.default_rng(survey.seed).random(POINTS), self._seconds, step_range)
        self._longest = step_range[1] if step_range else self._seconds
        self._spreads = [survey.signals[state.name] for state in survey.states]
        bounds = [survey.model.states[state].bounds or (-np.inf, np.inf) for state in survey.states]
        self._bounds = np.reshape(bounds, (-1, 2)).T[..., None]
        self._flowing = np.array([state not in survey.model.updates for state in survey.states], dtype=bool)
        self.error, self._is_stable = cache(self._error), cache(self._stable)

    @cached_property
    def mismatch(self) -> Floats:
        """The error that nominal parameters make."""
        return _usual_square(self._integrated(self.survey.nominal) - self._exact)

    def coarseness(self, scheme: Scheme) -> float:
        """Below one, the scheme's error is lost in that of nominal parameters."""
        enough = 1e-3 * self.mismatch + [1e-8 * each.step**2 + 1e-16 * each.variance for each in self._spreads]
        return float(np.sqrt(np.max(self.error(scheme) / enough, initial=0.0)))

    def is_stable(self, scheme: Scheme, jacobian_order: int = 0) -> bool:
        """Whether what decays in the plant decays in its step, and in the covariance, over the whole envelope.

        A step that varies is taken at its longest.
        """
        name = (scheme.name, "euler", _COVARIANCE_SCHEMES.get(scheme.name, scheme.name))[jacobian_order]
        linearised = scheme if name == scheme.name else Scheme(name, scheme.substeps)
        return not self.survey.states or (self._is_stable(scheme) and self._is_stable(linearised))

    def exponential(self, substeps: int) -> Scheme:
        """With the weights for the median Jacobian. Those that hardly matter are dropped."""
        survey, state = self.survey, self.survey.state_at(self.survey.usual)
        slopes = np.median(np.nan_to_num(self._jacobians(survey.nominal, state, _TANGENT)), axis=0)
        weights = exponential_weights(slopes * self._flowing[:, None], self._seconds / substeps)
        shares = np.abs(weights) * np.sqrt(np.mean(survey.rates(survey.usual, state) ** 2, axis=1))
        weights[shares < 1e-3 * shares.max(axis=1, keepdims=True)] = 0
        weights[np.abs(weights - 1) < 1e-3] = 1
        return Scheme("exponential", substeps, tuple(map(tuple, weights.tolist())))

    def _error(self, scheme: Scheme) -> Floats:
        survey, points = self.survey, self.survey.usual
        moved = self._stepped(
            scheme,
            lambda x: survey.rates(points, x[..., 0].T).T[..., None],
            lambda x: self._jacobians(points, x[..., 0].T, _TANGENT),
            survey.state_at(points).T[..., None],
            self._steps[:, None, None],
        )
        return np.where(self._flowing, _usual_square(np.clip(moved[..., 0].T, *self._bounds) - self._exact), 0.0)

    def _stable(self, scheme: Scheme) -> bool:
        jacobians, growth = self._extreme
        start = np.broadcast_to(np.eye(jacobians.shape[1]), jacobians.shape)
        maps = self._stepped(scheme, lambda x: jacobians @ x, lambda _: jacobians, start, self._longest)
        return not grows(maps + self._updates(jacobians), growth).any()

    def _updates(self, jacobians: Floats) -> Floats:
        """What the discrete states add to the linear map of a sample."""
        return np.asarray(self._seconds * jacobians * ~self._flowing[:, None])

    @cached_property
    def _extreme(self) -> tuple[Floats, Floats]:
        """The Jacobians at the fastest of the extreme points and at some others, and the plant's own growth there."""
        jacobians = self._jacobians(self.survey.extreme, self.survey.state_at(self.survey.extreme), _CHORD)
        jacobians = jacobians[np.isfinite(jacobians).all(axis=(1, 2))]
        modes = np.linalg.eigvals(jacobians)
        fastest = np.argsort(-np.abs(modes).max(axis=1))
        chosen = np.union1d(fastest[: _PROBES // 2], fastest[:: 2 * POINTS // _PROBES])
        if not self._flowing.all():
            flows = expm(self._seconds * jacobians[chosen] * self._flowing[:, None])
            return jacobians[chosen], largest_mode(flows + self._updates(jacobians[chosen]))
        return jacobians[chosen], np.exp(self._longest * modes[chosen].real.max(axis=1))

    def _stepped(
        self,
        scheme: Scheme,
        rates: Callable[[Floats], Floats],
        jacobians: Callable[[Floats], Floats],
        x: Floats,
        seconds: Floats | float,
    ) -> Floats:
        """`x` is (cases, states, columns). Discrete states are held."""
        flowing = self._flowing[:, None]
        h, tableau, eye = seconds / scheme.substeps, scheme.tableau, np.eye(x.shape[1])
        for _ in range(scheme.substeps):
            weights = np.array(scheme.weights or eye)
            if tableau.gamma:
                weights = inverses(eye - tableau.gamma * h * jacobians(x) * flowing)
            x = x + tableau.increment(lambda _, at: rates(at) * flowing, weights.__matmul__, x, h)[0]
        return x

    def _jacobians(self, points: Points, state: Floats, share: float) -> Floats:
        """(cases, rates, states), as slopes between points on either side that stay within the states' limits."""
        steps = np.diag([share * each.variance**0.5 for each in self._spreads])[..., None]
        least = np.reshape([self.survey.positive.get(x.name, [-np.inf])[0] for x in self.survey.states], (-1, 1))
        low, high = np.maximum(self._bounds[0], least)[:, None], self._bounds[1][:, None]
        above, below = (np.clip(state[:, None] + side * steps, low, high) for side in (1, -1))
        rise = self.survey.rates(points, above) - self.survey.rates(points, below)
        return np.asarray((rise / np.einsum("iic->ic", above - below)).transpose(2, 0, 1))

    @cached_property
    def _exact(self) -> Floats:
        return self._integrated(self.survey.usual)

    def _integrated(self, points: Points) -> Floats:
        model, seconds = self.survey.model, self._steps
        given = np.array([seconds * 0, *(points[symbol] for symbol in (*model.inputs, *model.parameters))])
        start = np.array([points[symbol] for symbol in model.states]).reshape(-1, POINTS)
        moved = DiscreteStep(model)(
            start, given, Integrator(model, self._seconds, POINTS).advance(start, given, seconds)
        )
        return self.survey.state_at(dict(zip(model.states, moved, strict=True)), points)


def _usual_square(errors: Floats) -> Floats:
    """The mean square of each row, with its few worst capped: one runaway must not set the scale for all."""
    squares = np.minimum(np.nan_to_num(errors, nan=np.inf) ** 2, 1e200)
    return np.array(np.minimum(squares, np.quantile(squares, 0.99, axis=1, keepdims=True)).mean(axis=1))
