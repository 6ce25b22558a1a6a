"""What is random in a scenario: parameters, initial states and noise."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri

from estigen.arrays import Floats
from estigen.spec.faults import SpecError
from estigen.spec.plant_keys import Correlation, Parameter


@dataclass(frozen=True)
class Dice:
    """Seeded draws whose last axis is the scenarios, the same `count` repeated `copies` times.

    Each label has a stream of its own, so a change to one part of a spec leaves the draws of the rest as they were.
    `drawn` keeps the values that describe a scenario to the user.
    """

    seed: int
    count: int
    copies: int = 1
    drawn: dict[str, Floats] = field(default_factory=dict)

    @property
    def scenarios(self) -> int:
        return self.count * self.copies

    def uniform(self, label: str, *shape: int) -> Floats:
        return self._spread(self._stream(label).random((self.count, *shape)))

    def normal(self, label: str, *shape: int) -> Floats:
        return self._spread(self._stream(label).standard_normal((self.count, *shape)))

    def within(self, label: str, low: float, high: float) -> Floats:
        values = low + (high - low) * self.uniform(label)
        if high > low:
            self.drawn[label] = values
        return values

    def _stream(self, label: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(label.encode())])

    def _spread(self, values: Floats) -> Floats:
        return np.tile(np.moveaxis(values, 0, -1), self.copies)


def draw_parameters(
    parameters: Mapping[str, Parameter], correlations: Sequence[Correlation], dice: Dice
) -> dict[str, Floats]:
    """Every parameter's value in each scenario. Correlated ones are correlated before they are truncated."""
    scores = {name: dice.normal(name) for name in parameters}
    for correlation in correlations:
        variances, axes = np.linalg.eigh(np.array(correlation.matrix))
        root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
        mixed = root @ np.array([scores[name] for name in correlation.parameters])
        scores.update(zip(correlation.parameters, mixed, strict=True))
    values = {}
    for name, parameter in parameters.items():
        low, high = parameter.support
        if not parameter.deviation:
            values[name] = np.full(dice.scenarios, parameter.mean)
            continue
        if parameter.uniform:
            value = low + (high - low) * ndtr(scores[name])
        else:
            below, above = ndtr((np.array([low, high]) - parameter.mean) / parameter.deviation)
            value = parameter.mean + parameter.deviation * ndtri(below + (above - below) * ndtr(scores[name]))
        if not np.isfinite(value).all():
            raise SpecError(f"parameters.{name}", "its draws are too large to compute with. Rescale its unit")
        values[name] = dice.drawn[name] = np.clip(value, low, high)
    return values
