"""The schedule of gains: the filter is run on an ensemble, and each gain is the regression of error on innovation.

For a linear plant that is the Kalman gain. Here it also allows for all that the reduced model leaves out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.families.reduced_order.core import STAGE_LENGTHS, WATCHED_FROM, features
from estigen.families.reduced_order.reduction import Reduced, noiseless, solved
from estigen.search.guards import presence
from estigen.search.problem import Problem
from estigen.search.resets import reset_spans

_MEMBERS = 1200
_RESETS = 0.3
"""The share of members that start in mid-scenario, as after a reset."""
_LONGEST = 2 * sum(STAGE_LENGTHS)
_STAGE_OF_SAMPLE = np.repeat(np.arange(len(STAGE_LENGTHS) + 1), [*STAGE_LENGTHS, _LONGEST])


@dataclass(frozen=True)
class Ensemble:
    """Stretches of the training scenarios, the longest first, and fresh noise for each sample of each."""

    starts: Ints
    lengths: Ints
    is_reset: Bools
    sensors: Floats
    present: Bools
    noise: Floats

    @classmethod
    def of(cls, problem: Problem) -> Self:
        train, random = problem.train, np.random.default_rng(problem.spec.seed)
        cold = round((1 - _RESETS) * _MEMBERS)
        spans = np.vstack([train.spans[np.arange(cold) % len(train)], reset_spans(train, _MEMBERS - cold, random)])
        lengths = np.minimum(spans[:, 1] - spans[:, 0], _LONGEST)
        order = np.argsort(-lengths, kind="stable")
        sensors, present = noiseless(problem), presence(problem.spec, train.sensors)
        deviations = np.std(train.sensors[:, : sensors.shape[1]] - sensors, axis=0, where=present)
        # Without any noise, sensors that repeat each other would leave the gain undetermined.
        deviations = np.maximum(deviations, 1e-3 * sensors.std(axis=0))
        noise = deviations * random.standard_normal((lengths[order][_MEMBERS // 10], _MEMBERS, len(deviations)))
        return cls(spans[order, 0], lengths[order], order >= cold, sensors, present, noise)


@dataclass(frozen=True)
class GainSchedule:
    """`estimates` are some of the filter's modes on the ensemble, for the training `rows`, `ages` after the start
    of their `members`.
    """

    gains: Floats
    limits: Floats
    estimates: Floats
    rows: Ints
    ages: Ints
    members: Ints


def scheduled(model: Reduced, modes: Floats, reach: Floats, ensemble: Ensemble) -> GainSchedule:
    size, sensors = modes.shape[1], len(model.sensing)
    # The last gain stays for ever, so it is fitted to at least the last third.
    stages = np.minimum(_STAGE_OF_SAMPLE, _STAGE_OF_SAMPLE[len(ensemble.noise) * 2 // 3])[: len(ensemble.noise)]
    gains, limits = np.zeros((stages[-1] + 1, size, sensors)), np.zeros(sensors)
    grams, moments = np.zeros((len(gains), sensors, sensors)), np.zeros((len(gains), sensors, size))
    state, kept = np.zeros((_MEMBERS, size)), []
    for age, stage in enumerate(stages):
        rows = ensemble.starts[ensemble.lengths > age] + age
        state = state[: len(rows)]
        expected = features(state, model.products) @ model.sensing.T
        innovations = (ensemble.sensors[rows] + ensemble.noise[age, : len(rows)] - expected) * ensemble.present[rows]
        grams[stage] += innovations.T @ innovations
        moments[stage] += innovations.T @ (modes[rows] - state)
        gains[stage] = solved(grams[stage], moments[stage], 1e-6)
        state = np.clip(state + innovations @ gains[stage].T, -reach, reach)
        if stage >= min(WATCHED_FROM, stages[-1]):
            limits = np.maximum(limits, 1.5 * np.abs(innovations).max(axis=0))
        some = slice(age % (step := 1 + len(stages) // 24), None, step)
        kept.append((state[some], rows[some], np.full(len(rows[some]), age), np.arange(len(rows))[some]))
        state = features(state, model.products) @ model.transition.T
    return GainSchedule(gains, limits, *map(np.concatenate, zip(*kept, strict=True)))
