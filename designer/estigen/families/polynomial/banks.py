"""The memories that a design may choose among: windows of past samples, and banks of filters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import expm1
from typing import Literal

import numpy as np

from estigen.arrays import Ints
from estigen.families.polynomial.memory import Filter, Memory, Tap
from estigen.families.polynomial.signals import Kind, Signal
from estigen.search.core import Readings
from estigen.spec.schema import Spec

_MOST_FOR_ALL_PRODUCTS = 3
_ROWS = 50_000


def stalls(spec: Spec, gain: float) -> bool:
    """Whether a filter needs compensation: uncompensated, it stops short of its input by `6e-8 / gain` of its size."""
    return spec.design.arithmetic == "float32" and gain < 1e-3


def scaled_signals(spec: Spec, readings: Readings) -> tuple[Signal, ...]:
    """Signals of zero mean and unit variance: those of each sensor, and then products of sensors."""
    signals = []
    for index, sensor in enumerate(spec.sensors.values()):
        kinds: list[Kind] = ["sine", "cosine", "advance"] if sensor.wrap else ["value"]
        if sensor.valid_when:
            kinds.append("usable")
        period = sensor.wrap[1] - sensor.wrap[0] if sensor.wrap else 0.0
        signals += [Signal(kind=kind, source=index, period=period) for kind in kinds]
    values = [index for index, signal in enumerate(signals) if signal.kind == "value"]
    products = [
        Signal(kind="product", source=first, other=second)
        for first, second in combinations_with_replacement(values, 2)
        if first == second or len(values) <= _MOST_FOR_ALL_PRODUCTS
    ]
    rows = np.unique(np.random.default_rng(0).integers(len(readings.values), size=_ROWS))
    return _scaled(_scaled((), signals, readings, rows), products, readings, rows)


def _scaled(earlier: Sequence[Signal], new: Sequence[Signal], readings: Readings, rows: Ints) -> tuple[Signal, ...]:
    values = Memory(signals=(*earlier, *new)).counting(0).at(readings, rows)[:, len(earlier) :]
    scaled = []
    for signal, centre, spread in zip(new, values.mean(axis=0), values.std(axis=0), strict=True):
        # Both are exact in float32, so that a large offset costs the generated code no accuracy.
        scale = 1 / spread if spread > 1e-7 * abs(centre) + 1e-30 else 0.0
        scaled.append(
            signal.model_copy(update={"centre": float(np.float32(centre)), "scale": float(np.float32(scale))})
        )
    return (*earlier, *scaled)


@dataclass(frozen=True)
class Bank:
    """For each signal: taps at `lags`, and a cascade of `order` filters at each of `time_constants`, in samples.

    With `products`, products of sensors are filtered too, as a temperature needs the filtered square of a current.
    """

    lags: tuple[int, ...] = ()
    time_constants: tuple[float, ...] = ()
    order: int = 1
    start: Literal["first", "mean"] = "first"
    products: bool = False

    def memory(self, spec: Spec, signals: Sequence[Signal]) -> Memory:
        signals = [signal for signal in signals if self.products or signal.kind != "product"]
        taps = [Tap(signal=index, lag=lag) for index in range(len(signals)) for lag in self.lags]
        filters: list[Filter] = []
        # Signals take turns, so that neighbouring filters do not wait for each other.
        for time_constant in self.time_constants:
            gain = float(np.float32(-expm1(-1 / time_constant)))
            latest = list(range(len(signals)))
            for _ in range(self.order):
                first = len(signals) + len(taps) + len(filters)
                filters += [Filter(source=source, gain=gain, compensated=stalls(spec, gain)) for source in latest]
                latest = list(range(first, first + len(signals)))
        awaited = [index for index, sensor in enumerate(spec.sensors.values()) if not sensor.intermittent]
        memory = Memory(
            signals=tuple(signals), taps=tuple(taps), filters=tuple(filters), start=self.start, awaited=tuple(awaited)
        )
        return memory.counting(0)
