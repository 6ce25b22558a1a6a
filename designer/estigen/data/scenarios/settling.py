"""Whether the scenarios end before the plant settles, found by holding their inputs for much longer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy

from estigen.arrays import Floats
from estigen.data.recordings import Recordings
from estigen.model.field_integrator import Dynamics, FieldIntegrator
from estigen.model.frames import Frame
from estigen.model.integrator import Integrator
from estigen.model.linear import LinearIntegrator
from estigen.model.lines import Lines
from estigen.spec.schema import Spec

_HELD = 24
_HORIZONS = 3.0 ** np.arange(9)
"""How long the inputs are held, in durations of a scenario."""
_LARGEST_PLANT = 400
_STILL, _FAR = 0.02, 0.1
"""Shares of a target's range in the scenarios."""


@dataclass(frozen=True)
class Settled:
    """Steady states that the scenarios are too short to reach: their true `sensors` and `targets`, a row each.

    The plant is there after `seconds`. `beyond` has, for each target that leaves its range in the scenarios, the value
    furthest from it and the nearest end of that range.
    """

    seconds: float
    sensors: Floats
    targets: Floats
    beyond: Mapping[str, tuple[float, float]]

    def __str__(self) -> str:
        name, (value, end) = next(iter(self.beyond.items()))
        return (
            f"The scenarios end before the plant settles. With the inputs held, {name} goes on to {value:.4g} within "
            f"{self.seconds:.3g} s, and in the scenarios it gets no further than {end:.4g}. The figures hold only for "
            "the range that they cover. Raise scenarios.duration, or widen the initial states."
        )


def late_steady_states(spec: Spec, lines: Lines, runs: Recordings) -> Settled | None:
    """None if the plant settles within a scenario, within their range, or not at all."""
    truth = runs.known_truth
    if not 0 < lines.state_size <= _LARGEST_PLANT:
        return None
    chosen = np.arange(min(_HELD, len(runs)))
    rows = runs.edges[chosen + 1] - 1
    parameters = [truth.parameters[symbol.name][chosen] for symbol in lines.model.parameters]
    given = np.vstack([runs.sample_of_row[rows] * spec.sample_time, truth.inputs[rows].T, *parameters])
    states, path = np.ascontiguousarray(truth.states[rows].T), []
    low, high = runs.targets.min(axis=0), runs.targets.max(axis=0)
    span = np.where([wrap is not None for wrap in spec.target_wraps], np.inf, high - low + 1e-9 * np.abs(high))
    duration = (spec.samples - 1) * spec.sample_time
    with np.errstate(all="ignore"):
        for seconds in np.diff(_HORIZONS, prepend=0) * duration:
            states = _advanced(lines, states, given, seconds)
            path.append(_targets(spec, lines, states, given))
        moves = np.abs(np.array(path) - path[-1]) / span
        outside = np.maximum(low - path[-1], path[-1] - high) / span
        # A plant that runs into a bound or into `stop_when` has no steady state that a longer scenario would show.
        ends = _frame(lines, states, given).scalar(spec.formulas.stop_when) != 0
        for row, state in enumerate(lines.model.states.values()):
            ends = ends | np.isin(states[row], state.bounds or ())
        late = (moves[-2] < _STILL) & (moves[0] > _FAR) & (outside > _FAR) & ~ends[:, None]
    if not late.any():
        return None
    beyond = {}
    for name, columns in spec.target_spans.items():
        if late[:, columns].any():
            case, column = np.argwhere(late & (outside == outside[:, columns][late[:, columns]].max()))[0]
            value = float(path[-1][case, column])
            beyond[name] = value, float(np.clip(value, low[column], high[column]))
    cases, frame = late.any(axis=1), _frame(lines, states, given)
    sensors = np.array([frame.scalar(sensor.measures) for sensor in lines.model.sensors.values()]).T
    seconds = _HORIZONS[np.argmax((moves[:, late] < _FAR).all(axis=1))] * duration
    return Settled(float(seconds), sensors[cases], path[-1][cases], beyond)


def _advanced(lines: Lines, states: Floats, given: Floats, seconds: float) -> Floats:
    """Discrete states move at their mean rates."""
    count, model = states.shape[1], replace(lines.model, updates={})
    integrator = (
        FieldIntegrator(lines, seconds, count)
        if model.fields
        else LinearIntegrator.of(model, seconds) or Integrator(model, seconds, count)
    )
    return integrator.advance(states, given, np.full(count, seconds))


def _frame(lines: Lines, states: Floats, given: Floats) -> Frame[Floats]:
    dynamics = Dynamics(lines)
    values: dict[sympy.Symbol, Floats] = {symbol: states[rows] for symbol, rows in lines.state_rows.items()}
    return Frame(lines, dynamics.numbers(given), (values | dynamics.by_symbol(given)).__getitem__)


def _targets(spec: Spec, lines: Lines, states: Floats, given: Floats) -> Floats:
    frame, targets = _frame(lines, states, given), lines.model.targets
    return np.vstack([frame.output(targets[name], shape) for name, shape in spec.formulas.target_shapes.items()]).T
