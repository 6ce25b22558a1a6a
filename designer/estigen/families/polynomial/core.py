"""The one estimator behind `window`, `filters` and `narx`: features under a polynomial or rational read-out."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from estigen.arrays import Floats
from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar
from estigen.families.polynomial.description import describe
from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.outputs import Outputs
from estigen.families.polynomial.readout import Readout
from estigen.search.core import Core, CoreRun, CoreValues, Description, Readings


class FeatureCore(Core):
    """Sensors -> `memory` -> features -> `readout` -> heads -> `outputs` -> estimates."""

    kind: Literal["features"] = "features"
    family: Literal["window", "filters", "narx"]
    memory: Memory
    readout: Readout
    outputs: Outputs

    def trimmed(self) -> Self:
        """The same estimates, without the features and variables that nothing uses. Every new core goes through it."""
        kept = self.memory.needed(self.readout.used_features())
        memory = self.memory.keeping(kept).counting(self.readout.oldest)
        return self.model_copy(update={"memory": memory, "readout": self.readout.keeping(kept)})

    @property
    def method(self) -> str:
        return self.family

    @property
    def has_feedback(self) -> bool:
        return bool(self.memory.filters or self.readout.state_size)

    @property
    def bound_margin(self) -> float:
        """A head with limits stops at the bounds by itself, and rounding or a tracker may leave it just inside."""
        return 0.05 * any(head.limits for head in self.readout.heads)

    def reference(self, readings: Readings, state: Floats) -> CoreRun:
        remembered, fed = (np.array(part, order="C") for part in np.split(state, [self.memory.state_size], axis=1))
        estimates, first = np.empty((len(readings.values), len(self.outputs.offsets))), 0
        for block in self.memory.blocks(readings, remembered):
            rows = slice(first, first + len(block.ages))
            estimates[rows] = self.outputs.decode(readings.values[rows], self.readout.run(block, fed[block.runs]))
            first = rows.stop
        return CoreRun(estimates, np.hstack([remembered, fed]))

    def lower(self, builder: Builder, values: Sequence[Scalar], usable: Sequence[Scalar]) -> CoreValues:
        memory = self.memory.lower(builder, list(self.spec.sensors), values, usable)
        with builder.function("read_out", "Compute the targets from the features."):
            heads = self.readout.lower(builder, memory, self.outputs.head_names(list(self.spec.target_columns)))
            return CoreValues(self.outputs.lower(builder, values, heads))

    def describe(self) -> Description:
        return describe(self.spec, self.memory, self.readout, self.outputs)
