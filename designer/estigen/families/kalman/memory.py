"""What the filter remembers from step to step, in the order of the program's state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.nodes import Axis
from estigen.codegen.terms import Scalar, Term
from estigen.families.kalman.covariance import upper_places
from estigen.families.kalman.linearised import Linearised
from estigen.families.kalman.roles import nominal


@dataclass(frozen=True)
class FilterState:
    """The covariance is U D U', where U has ones on its diagonal. An array that would be empty is None.

    `remainders` has what rounding has so far kept out of each slow variable, and `readings` each measured input's last.
    """

    age: Term
    not_cold: Term | None
    x: Term
    remainders: Term | None
    d: Term | None
    u: Term | None
    readings: Term | None
    sums: Term | None
    means: Term | None
    attitudes: Term | None

    @classmethod
    def declared(cls, b: Builder, plant: Linearised) -> Self:
        model, settings = plant.model, plant.settings
        names, persist, has_covariance = settings.names, bool(model.persisting), settings.gains is None

        def array(name: str, axis: Axis, description: str, wanted: bool = True) -> Term | None:
            return b.state(name, axis, description=description, persist=persist) if axis.labels and wanted else None

        entries = {**model.parameters, **model.states, **model.inputs}
        units = [getattr(entries.get(sympy.Symbol(name)), "unit", "") for name in names]
        b.record_meaning += [
            (v.scale, nominal(model, v.name), unit) for v, unit in zip(settings.variables, units, strict=True)
        ]
        scaled = "".join(f"; {v.name} in units of {v.scale:g}" for v in settings.variables if v.scale != 1)
        offsets = "; a parameter less its nominal value" * bool(settings.coupling)
        slow = Axis("SLOW", tuple(variable.name for variable in settings.variables if variable.compensated))
        upper = Axis("U", tuple(f"{names[row]} {names[column]}" for row, column in upper_places(len(names))))
        averaged = "normalised innovation squared" if has_covariance else "innovation"
        return cls(
            b.counter("age", description="Samples since the start, for as long as that matters", persist=persist),
            b.counter("not_cold", description="1 once the start is known not to be cold", persist=persist)
            if settings.cold_start
            else None,
            b.state("x", plant.axis, description=f"The estimate{offsets}{scaled}", persist=persist),
            array("remainder", slow, "What rounding has so far kept out of the estimate"),
            array("D", plant.axis, "The diagonal factor of the covariance P = U D U'", has_covariance),
            array("U", upper, "The unit triangular factor of P, above its diagonal", has_covariance),
            array("last_input", plant.input_axis, "The measured inputs of the last step"),
            array("innovation_sum", plant.measurement_axis, "A fading sum of the innovations", bool(settings.jumps)),
            array("running_mean", plant.measurement_axis, f"The running mean of the {averaged}"),
            array("attitude", plant.attitudes.axis, "Each rotation as a unit quaternion. Its entries of x are zero"),
        )


def elements(b: Builder, array: Term | None) -> list[Scalar]:
    return [] if array is None else b.elements(array)


def update(b: Builder, array: Term | None, values: Sequence[Scalar]) -> None:
    if array is not None:
        b.update(array, list(values))
