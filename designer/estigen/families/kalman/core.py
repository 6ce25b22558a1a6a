"""The Kalman family's core: its model and settings, joined to the program and the dense reference."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, InstanceOf, model_validator

from estigen.arrays import Floats
from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar
from estigen.families.kalman.dense import DenseFilter
from estigen.families.kalman.dense_two_rates import DenseTwoRateFilter
from estigen.families.kalman.describing import describe
from estigen.families.kalman.key_off import lower_restore
from estigen.families.kalman.roles import Roles
from estigen.families.kalman.settings import FilterSettings
from estigen.families.kalman.two_rates import serves_two_rates, step_of
from estigen.model.model import Model, model_of
from estigen.search.core import Core, CoreRun, CoreValues, Description, Readings


class KalmanCore(Core):
    """A stored design has the model of its spec."""

    kind: Literal["kalman"] = "kalman"
    model: InstanceOf[Model] = Field(default_factory=lambda given: model_of(given["spec"]), exclude=True, repr=False)
    settings: FilterSettings

    @property
    def method(self) -> str:
        return "kalman"

    def reference(self, readings: Readings, state: Floats) -> CoreRun:
        dense = DenseTwoRateFilter if self.settings.block > 1 else DenseFilter
        return dense(self.model, self.settings).run(readings, state)

    def lower(self, builder: Builder, values: Sequence[Scalar], usable: Sequence[Scalar]) -> CoreValues:
        step = step_of(builder, self.model, self.settings, values, usable)
        result = step.lower()
        if self.model.persisting:
            lower_restore(step)
        return result

    def describe(self) -> Description:
        return describe(self.model, self.settings)

    @model_validator(mode="after")
    def _fits_the_model(self) -> Self:
        settings, model, roles = self.settings, self.model, Roles.of(self.model, self.settings.structure)
        gains, known = settings.gains, {*settings.names, *(symbol.name for symbol in roles.measured_inputs.values())}
        known |= dict(settings.structure.neglected).keys()
        fits = (
            settings.names[: settings.moving] == roles.moving
            and set(settings.names[settings.moving :]) <= set(roles.parameters)
            and all(len(row) == len(settings.coupling) for row in settings.coupling)
            and all(symbol.name in known for symbol in model.inputs if symbol in model.relevant)
            and (tuple(settings.measured_inputs), tuple(settings.measurements))
            == (tuple(roles.measured_inputs), roles.measurements)
            and len(settings.targets) == len(model.targets)
            and all(switch.sensor in model.sensors for switch in settings.structure.switches.values())
            and (gains is None or gains.shape == (len(settings.variables), len(roles.measurements)))
            and np.shape(settings.scheme.weights)
            == ((len(roles.states),) * 2 if settings.scheme.name == "exponential" else (0,))
            and (
                settings.block == 1
                or (serves_two_rates(model, settings.structure) and gains is None and not settings.jumps)
            )
            and 1 <= settings.scheme.substeps <= 64
        )
        if not fits:
            raise ValueError("the filter's settings do not belong to this spec")
        return self
