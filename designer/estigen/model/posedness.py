"""Whether the equations of fields have a solution to simulate, and whether the grid resolves it."""

import logging
from collections.abc import Mapping

import numpy as np
import sympy

from estigen.arrays import Floats
from estigen.model.frames import Frame
from estigen.model.lines import Lines
from estigen.spec.faults import SpecError
from estigen.spec.field_formulas import highest_orders
from estigen.spec.space import SIDES, Derivative

_ROUGH = 0.01
"""The share of a field's spread in the shortest waves of the grid, above which it is not resolved."""
_CHECKED_NODES = 24

_log = logging.getLogger(__name__)


def check_well_posed(lines: Lines, frame: Frame[Floats]) -> None:
    """With coefficients frozen at the frame, shorter waves must not grow ever faster, and inflows must be given."""
    names = list(lines.model.fields)
    used = {symbol for field in lines.model.fields.values() for symbol in lines.space.varying(field.rate)}
    derivatives = [lines.space.derivatives[s] for s in sorted(used, key=str) if s in lines.space.derivatives]
    coefficients = {
        (name, derivative): np.nan_to_num(frame.field(slope), nan=0.0, posinf=0.0, neginf=0.0)
        for name in names
        for derivative in derivatives
        if derivative.field in names and (slope := lines.slope(name, derivative)) is not sympy.S.Zero
    }
    if coefficients:
        _check_growth(lines, coefficients)
    for axis, line in enumerate(lines.grid.lines):
        if not line.periodic:
            _check_inflow(lines, coefficients, axis)
            _check_dispersion(lines, coefficients, axis)


def _check_growth(lines: Lines, coefficients: Mapping[tuple[str, Derivative], Floats]) -> None:
    names, grid = list(lines.model.fields), lines.grid
    inner = np.flatnonzero(np.all([lines.free[lines.nodes(name)] for name in names], axis=0))
    nodes = inner[np.linspace(0, len(inner) - 1, _CHECKED_NODES).astype(np.int64)]
    directions = [[1.0]] if len(grid.lines) == 1 else [[1, 0], [0, 1], [1, 1], [1, -1]]
    spacings = np.array([line.spacing for line in grid.lines])
    cases = next(iter(coefficients.values()))[nodes].shape
    for direction in directions:
        symbols = np.zeros((2, *cases, len(names), len(names)), dtype=complex)
        for (name, derivative), values in coefficients.items():
            waves = np.prod((1j * np.outer([30, 300], direction) / spacings) ** derivative.orders, axis=1)
            symbols[..., names.index(name), names.index(derivative.field)] += np.multiply.outer(waves, values[nodes])
        rates, modes = np.linalg.eig(symbols)
        short, shorter = rates.real.max(axis=-1)
        growing = (shorter > 5 * np.abs(short)) & (shorter > 1e-9 * np.abs(rates[1]).max(axis=-1))
        if growing.any():
            case = tuple(np.argwhere(growing)[0])
            mode = modes[1][case][:, rates[1][case].real.argmax()]
            share = growing.any(axis=0).mean()
            remedy = "Check the sign of the highest derivative"
            if share < 1:
                remedy = (
                    f"That is so in {share:.1%} of the scenarios. "
                    "Keep the coefficient's sign with bounds on its parameters, or narrow the initial profile"
                )
            raise SpecError(
                f"fields.{names[np.abs(mode).argmax()]}.rate",
                "the equation is ill-posed: the shorter a ripple, the faster it grows, as with negative diffusion, "
                f"so no grid can simulate it. {remedy}",
            )


def _check_inflow(lines: Lines, coefficients: Mapping[tuple[str, Derivative], Floats], axis: int) -> None:
    """Each wave of pure transport that enters at an end needs a condition there."""
    transported, letter = lines.transported(axis), lines.grid.lines[axis].name
    for side, word in enumerate(SIDES):
        nodes = lines.grid.edge(axis, side)
        slopes = {pair: values[nodes] for pair, values in coefficients.items() if pair[1] in transported.values()}
        slopes = {pair: values for pair, values in slopes.items() if pair[0] in transported}
        if not slopes:
            return
        zero = np.zeros_like(next(iter(slopes.values())))
        matrices = np.array([[slopes.get((name, of), zero) for of in transported.values()] for name in transported])
        inwards = np.linalg.eigvals(np.moveaxis(matrices, (0, 1), (2, 3))).real * (2 * side - 1)
        entering = int((inwards > 1e-9 * np.abs(matrices).max()).sum(axis=-1).max())
        open_ended = [name for name in transported if not lines.model.fields[name].orders_at(axis, side)]
        if entering > len(transported) - len(open_ended):
            own = [np.max((2 * side - 1) * slopes.get((name, transported[name]), zero)) for name in open_ended]
            raise SpecError(
                f"fields.{open_ended[int(np.argmax(own))]}.boundary",
                f"a boundary condition is missing at {letter}_{word}, where the flow enters. "
                f'Add {letter}_{word} = {{ value = ... }}, or write "periodic"',
            )


def _check_dispersion(lines: Lines, coefficients: Mapping[tuple[str, Derivative], Floats], axis: int) -> None:
    """A third derivative needs two of its three conditions at the end where its short waves enter."""
    for (name, derivative), values in coefficients.items():
        highest = highest_orders(lines.space, lines.model.fields, name)[axis]
        if derivative.field == name and derivative.orders[axis] == highest == 3:
            for side, word in enumerate(SIDES):
                enters = (values[lines.grid.edge(axis, side)] * (1 - 2 * side) > 0).any()
                if enters and len(lines.model.fields[name].orders_at(axis, side)) < 2:
                    raise SpecError(
                        f"fields.{name}.boundary",
                        f"a boundary condition is missing at {lines.grid.lines[axis].name}_{word}: with this sign, "
                        "the third derivative needs two there and one at the other end. Move one",
                    )


def warn_if_rough(lines: Lines, states: Floats) -> None:
    """`states` is (rows, state), from all over the scenarios."""
    for name in lines.model.fields:
        values = states[:: max(1, len(states) // 500), lines.nodes(name)].T
        for axis, line in enumerate(lines.grid.lines):
            ripple = lines.grid.along(axis, line.roughness()) @ values
            if (share := np.sqrt(np.mean(ripple**2)) / (values.std() + 1e-9 * np.abs(values).max() + 1e-300)) > _ROUGH:
                _log.warning(
                    "The grid may be too coarse for %s: %.0f %% of its spread is ripple from point to point. "
                    "Raise space.%s.points",
                    name,
                    100 * share,
                    line.name,
                )
