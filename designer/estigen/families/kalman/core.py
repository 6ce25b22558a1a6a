"""The Kalman family's core: its settings, joined to the reference and the program."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
import sympy
from pydantic import model_validator

from estigen.arrays import Floats
from estigen.codegen.builder import Builder
from estigen.families.kalman.augmented import augment, relevant
from estigen.families.kalman.describing import describe
from estigen.families.kalman.layout import state_size
from estigen.families.kalman.lowering import lower_filter
from estigen.families.kalman.reference import RESULTS, Reference
from estigen.families.kalman.settings import Settings
from estigen.regression.plars.monomials import combine
from estigen.search.core import Core, CoreRun, CoreValues, Description, Readings


class KalmanCore(Core):
    kind: Literal["kalman"] = "kalman"
    settings: Settings

    @property
    def method(self) -> str:
        return "kalman"

    @property
    def state_size(self) -> int:
        return state_size(self.spec, self.settings)

    def run(self, readings: Readings, state: Floats) -> CoreRun:
        state, polynomial = np.array(state, dtype=np.float64, order="C"), self.settings.correction
        names = [*RESULTS, "saturated", *(["features"] if polynomial else [])]
        signals = Reference(self.spec, self.settings).run(readings, *names, state=state)
        estimates = corrected_targets(self.settings, signals)
        return CoreRun(
            estimates, state, *(signals[name][:, 0] != 0 for name in ("unsettled", "restarted", "saturated"))
        )

    def lower(self, builder: Builder, values: Sequence[sympy.Expr], usable: Sequence[sympy.Basic]) -> CoreValues:
        return lower_filter(builder, self.spec, self.settings, values, usable)

    def describe(self) -> Description:
        return describe(self.spec, self.settings)

    @model_validator(mode="after")
    def _fits_the_spec(self) -> Self:
        settings, plant = self.settings, augment(self.spec, self.settings.structure)
        symbols = [sympy.Symbol(variable.name) for variable in settings.variables]
        gains, weights = settings.gains, settings.scheme.weights
        fits = (
            tuple(symbols[: settings.moving]) == plant.moving
            and set(symbols[settings.moving :]) <= set(plant.constants)
            and all(len(row) == len(settings.coupling) for row in settings.coupling)
            and all(u in symbols for u, value in plant.inputs.items() if value == u and u in relevant(self.spec))
            and (set(settings.drivers), set(settings.measurements)) == (set(plant.drivers), set(plant.measured))
            and len(settings.trust) == len(self.spec.targets)
            and (gains is None or gains.shape == (len(symbols), len(plant.measured)))
            and (settings.scheme.name != "exponential" or np.shape(weights) == (len(plant.states),) * 2)
            and 1 <= settings.scheme.substeps <= 64
        )
        if not fits:
            raise ValueError("the filter's settings do not belong to this spec")
        return self


def corrected_targets(settings: Settings, signals: Mapping[str, Floats]) -> Floats:
    if not (polynomial := settings.correction):
        return signals["targets"]
    return signals["targets"] + combine(
        signals["features"] - polynomial.centre, polynomial.powers, polynomial.coefficients.T
    )
