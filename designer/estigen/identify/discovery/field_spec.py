"""The `[space]`, `[fields]` and point sensors of a discovered PDE."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy
from scipy.interpolate import make_interp_spline
from scipy.linalg import qr

from estigen.arrays import Floats
from estigen.identify.discovery.boundaries import Edges, FittedCondition
from estigen.identify.discovery.result import Discovery, Record
from estigen.identify.discovery.spec_parts import Entry, rounded
from estigen.identify.discovery.terms import TIME, Quantity

SENSORS = 4
_UNRESOLVED = 0.01
"""The share of a field's range that a grid of half the points may lose."""
_ENDS = ("low", "high")


@dataclass(frozen=True)
class GridAxis:
    low: float
    high: float
    points: int
    periodic: bool

    def nodes(self, count: int | None = None) -> Floats:
        return np.linspace(self.low, self.high, count or self.points, endpoint=not self.periodic)


@dataclass
class FieldLayout:
    """The grid and boundaries that the records suggest. `unknown_edges` gathers edges that follow no condition."""

    found: Discovery
    records: Sequence[Record]
    drives: Sequence[str]  # the inputs that vary in time alone
    axes: dict[str, GridAxis] = field(default_factory=dict)
    unknown_edges: dict[str, Entry] = field(default_factory=dict)
    edge_parameters: dict[str, Entry] = field(default_factory=dict)

    def __post_init__(self) -> None:
        flat = len(self.found.space) == 1
        self._edges = {
            (name, axis): Edges(self.found, self.records, name, axis, self.drives)
            for name in self.found.orders
            for axis in self.found.space
        }
        for axis in self.found.space:
            gaps = [self._edges[name, axis].period_gap() for name in self.found.orders]
            periodic, points = None not in gaps, self.records[0].axes[axis]
            most = 256 if flat else 48
            high = points[-1] + (gaps[0] or 0.0) * periodic
            self.axes[axis] = GridAxis(float(points[0]), float(high), self._points(axis, most), periodic)

    def _points(self, axis: str, most: int) -> int:
        """The fewest that resolve the fitted fields: between every other one, a spline is still close."""
        record = self.records[0]
        grid, position = record.grid[axis], list(record.axes).index(axis)
        fields = [np.moveaxis(record.smooth[Quantity(name)], position, 0) for name in self.found.orders]

        def resolves(count: int, values: Floats) -> bool:
            coarse = np.linspace(grid[0], grid[-1], count // 2)
            rebuilt = make_interp_spline(coarse, make_interp_spline(grid, values, 3)(coarse), 3)(grid)
            return bool(np.quantile(np.abs(rebuilt - values), 0.999) < _UNRESOLVED * np.ptp(values))

        counts = [count for count in (32, 48, 64, 96, 128, 192) if count < most]
        return next((count for count in counts if all(resolves(count, values) for values in fields)), most)

    def space(self) -> dict[str, Entry]:
        return {
            name: {"range": [axis.low, axis.high], "points": axis.points, "order": 6 if axis.periodic else 4}
            for name, axis in self.axes.items()
        }

    def boundary(self, name: str) -> Entry | str:
        """As many conditions as the field's highest derivative along each axis needs."""
        if all(axis.periodic for axis in self.axes.values()):
            return "periodic"
        sides: Entry = {}
        for axis in self.axes:
            if self.axes[axis].periodic:
                sides[axis] = "periodic"
                continue
            for end, needed in enumerate(self._needed(name, axis)):
                ranked = sorted(self._edges[name, axis].conditions(end)[: needed + 1], key=lambda each: each.doubt)
                if needed and ranked[0].doubt > 1:
                    ranked.sort(key=lambda each: each.kind != "value")
                if needed:
                    side = f"{axis}_{_ENDS[end]}"
                    sides[side] = {each.kind: self._stated(each, f"{name}_at_{side}") for each in ranked[:needed]}
        return sides or ""

    def _needed(self, name: str, axis: str) -> tuple[int, int]:
        right = sympy.Tuple(*self.found.equations.values())
        used = {symbol.name: symbol for symbol in right.free_symbols}
        order = max((key.rpartition("_")[2].count(axis) for key in used if key.rpartition("_")[0] == name), default=0)
        if order % 2 == 0:
            return order // 2, order // 2
        # An odd order needs one more condition where its short waves come in.
        rate = self.found.equations[f"{name}_{TIME * self.found.orders[name]}"]
        means = {
            symbol: self.records[0].fitted[key].mean() if key in self.found.orders else 0
            for key, symbol in used.items()
        }
        slope = rate.diff(sympy.Symbol(f"{name}_{axis * order}")).subs(means)
        from_low = (slope.is_negative is True) == (order == 1)
        return order // 2 + from_low, order // 2 + (not from_low)

    def _stated(self, condition: FittedCondition, edge: str) -> float | str:
        if condition.doubt > 1 and condition.kind == "value":
            spread, duration = float(condition.values.std()), float(np.ptp(self.records[0].axes[TIME]))
            mean, std = rounded([condition.values.mean(), spread], spread)
            self.unknown_edges[edge] = {"noise": {"mean": mean, "std": std, "bandwidth": float(f"{1 / duration:.2g}")}}
            return edge
        if not condition.weights:
            return float(f"{condition.constant:.5g}")
        # About the means of its sources, the errors of a fit's level and slopes are independent.
        parts = [self._uncertain(f"{edge}_{condition.kind}", float(condition.values.mean()), condition.error)]
        for name, weight in condition.weights.items():
            source = condition.sources[name]
            slope = self._uncertain(f"{edge}_per_{name}", weight, condition.error / float(source.std() or np.inf))
            parts.append(f"{slope}*({name} {'-' if source.mean() > 0 else '+'} {abs(source.mean()):.7g})")
        return " + ".join(parts)

    def _uncertain(self, hint: str, value: float, error: float) -> str:
        name = hint if hint not in self.edge_parameters else f"{hint}_{len(self.edge_parameters)}"
        self.edge_parameters[name] = {"nominal": float(f"{value:.6g}"), "std": float(f"{error:.2g}")}
        return name

    def profile(self, variable: Quantity) -> Entry:
        """Denoised profiles from the first half of each record, varied a little."""
        count = max(1, (12 if len(self.axes) == 1 else 2) // len(self.records))
        snapshots = np.array([
            self._on_grid(record, record.smooth[variable][..., index])
            for record in self.records[:12]
            for index in np.linspace(0, len(record.grid[TIME]) // 2, count).astype(int)
        ])  # fmt: skip
        spread = float(snapshots.std())
        # The gain must not scale an offset, such as that of a temperature in kelvin.
        level = float(rounded([float(np.median(snapshots))], spread)[0]) * bool(abs(np.median(snapshots)) > spread)
        entry: Entry = {"mean": level, "gain": [0.8, 1.2], "std": float(f"{0.05 * spread:.2g}")}
        if periods := [axis.high - axis.low for axis in self.axes.values() if axis.periodic]:
            entry["shift"] = float(f"{0.03 * min(periods):.2g}")
        return entry | {"snapshots": rounded(snapshots - level, spread)}

    def _on_grid(self, record: Record, values: Floats) -> Floats:
        for position, (name, axis) in enumerate(self.axes.items()):
            values = make_interp_spline(record.grid[name], values, 3, axis=position)(axis.nodes())
        return values

    def sensors(self, name: str) -> Iterator[str]:
        """Readings at the points that best pin down the field's leading modes."""
        first = self.records[0]
        histories = [record.fitted[name].reshape(-1, len(record.axes[TIME])) for record in self.records]
        snapshots = np.hstack(
            [each[:, :: 1 + each.shape[1] // 100] for each in histories if len(each) == len(histories[0])]
        )
        modes = np.linalg.svd(snapshots - snapshots.mean(axis=1, keepdims=True), full_matrices=False)[0]
        count = max(1, SENSORS // len(self.found.orders))
        for flat in sorted(qr(modes[:, :count].T, pivoting=True, mode="r")[1][:count]):
            indices = np.unravel_index(flat, first.fitted[name].shape[:-1])
            places = [self._inside(axis, first.axes[axis][i]) for axis, i in zip(self.axes, indices, strict=True)]
            yield f"{name}({', '.join(f'{place:.12g}' for place in places)})"

    def _inside(self, name: str, place: float) -> float:
        axis = self.axes[name]
        margin = 0.02 * (axis.high - axis.low)
        return float(rounded([np.clip(place, axis.low + margin, axis.high - margin)], axis.high - axis.low)[0])

    def target_points(self) -> int | list[int]:
        counts = [min(axis.points, 64 if len(self.axes) == 1 else 16) for axis in self.axes.values()]
        return counts[0] if len(counts) == 1 else counts


def varies_in_space(records: Sequence[Record], name: str, noise: Mapping[str, float]) -> bool:
    """Whether an input differs from place to place by more than its noise."""
    spreads = [np.nanstd(record.measured[name], axis=tuple(range(len(record.axes) - 1))).mean() for record in records]
    return bool(max(spreads) > 1.2 * noise[name] + 1e-9 * np.nanstd(records[0].measured[name]))
