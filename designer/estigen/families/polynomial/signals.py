"""What a feature estimator remembers of its sensors: each one, or a simple function of it, centred and scaled."""

from collections.abc import Sequence
from math import tau
from typing import Literal

import numpy as np

from estigen.arrays import Bools, Floats
from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar, apply, floor, select
from estigen.data.recordings import wrapped
from estigen.search.core import Stored

Kind = Literal["value", "usable", "product", "sine", "cosine", "advance"]


class Signal(Stored):
    """`(quantity - centre) * scale`, where the quantity depends on `kind`.

    It is the `source` sensor's value, or 1 while it is usable; for an angle with this `period`, its sine, its cosine
    or its advance since the last sample, the short way round; or the product of the signals `source` and `other`.
    """

    kind: Kind
    source: int
    other: int = 0
    period: float = 0.0
    centre: float = 0.0
    scale: float = 1.0

    def quantity(self, values: Floats, usable: Bools, signals: Floats, previous: Floats) -> Floats:
        """Per row, from (rows, sensors), the earlier signals as (rows, signals), and the source's previous value."""
        match self.kind:
            case "value":
                return values[:, self.source]
            case "usable":
                return usable[:, self.source].astype(np.float64)
            case "product":
                return signals[:, self.source] * signals[:, self.other]
            case "sine" | "cosine":
                function = np.sin if self.kind == "sine" else np.cos
                return np.asarray(function(values[:, self.source] * (tau / self.period)))
            case "advance":
                return wrapped(values[:, self.source] - previous, -self.period / 2, self.period / 2)

    def lower(
        self,
        b: Builder,
        name: str,
        values: Sequence[Scalar],
        usable: Sequence[Scalar],
        signals: Sequence[Scalar],
        starting: Scalar,
    ) -> Scalar:
        match self.kind:
            case "value":
                quantity = values[self.source]
            case "usable":
                quantity = select(usable[self.source], 1, 0)
            case "product":
                quantity = signals[self.source] * signals[self.other]
            case "sine" | "cosine":
                quantity = apply(self.kind[:3], b.let(f"{name}_radians", values[self.source] * (tau / self.period)))
            case "advance":
                previous = b.state(f"{name}_from", description="The angle one sample ago")
                b.update(previous, values[self.source])
                change = b.let(f"{name}_change", select(starting, 0, values[self.source] - previous))
                quantity = change - self.period * floor(b.let(f"{name}_turns", change * (1 / self.period) + 0.5))
        centred = b.let(f"{name}_centred", quantity - b.tuned(f"{name}_centre", self.centre, f"Taken from {name}"))
        return b.let(f"{name}_scaled", centred * b.tuned(f"{name}_scale", self.scale, f"Multiplies the centred {name}"))

    def name(self, sensors: Sequence[str], signals: Sequence[str]) -> str:
        if self.kind == "product":
            return f"{signals[self.source]}_by_{signals[self.other]}"
        return sensors[self.source] + ("" if self.kind == "value" else f"_{self.kind}")

    def formula(self, sensors: Sequence[str], signals: Sequence[str]) -> str:
        if self.kind == "product":
            quantity = f"{signals[self.source]}*{signals[self.other]}"
        else:
            sensor = sensors[self.source]
            quantity = {
                "value": sensor,
                "usable": f"{sensor}_valid",
                "sine": f"sin(2*pi*{sensor}/{self.period:.7g})",
                "cosine": f"cos(2*pi*{sensor}/{self.period:.7g})",
                "advance": f"wrap({sensor}[k] - {sensor}[k-1])",
            }[self.kind]
        return f"({quantity} {'-' if self.centre >= 0 else '+'} {abs(self.centre):.7g})*{self.scale:.7g}"
