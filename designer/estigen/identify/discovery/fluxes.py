"""The gradient at the edges of a field, from the balance that its equation keeps near them.

A fitted spline's slope at its end is mostly noise. But where u_t = c u_xx + rest, and f is a bump with f = 1 and
f' = 0 at the low end, integrating by parts gives u_x there as the integral of f'' u - f (u_t - rest) / c.
"""

import numpy as np
import sympy
from scipy.integrate import trapezoid
from scipy.ndimage import gaussian_filter1d

from estigen.arrays import Floats
from estigen.identify.discovery.result import Discovery, Record
from estigen.identify.discovery.stencils import difference_matrix
from estigen.identify.discovery.terms import TIME
from estigen.model.evaluator import Evaluator
from estigen.spec.expressions import parse

_BUMP = np.polynomial.Polynomial([1, 0, -1]) ** 4
_REACH = 0.5
"""Of the bump, as a share of the axis."""
_FEWEST_POINTS = 12


def averaged(values: Floats) -> Floats:
    """Over time, without the two ends of the record. A linear condition holds for the averages as well."""
    width = max(1.0, values.shape[-1] / 40)
    margin = min(int(3 * width) + 1, values.shape[-1] // 3)
    return np.asarray(gaussian_filter1d(values, width)[..., margin:-margin])


def edge_gradients(found: Discovery, record: Record, name: str, axis: str) -> Floats | None:
    """(ends, places along the edge, times), `averaged`. None unless the equation is of that form."""
    left, order = f"{name}_{TIME * found.orders[name]}", found.orders[name]
    terms = {each.term: each.value for each in found.coefficients if each.left == left}
    diffusivity = terms.pop(f"{name}_{axis * 2}", None)
    rest = sympy.Add(*(value * parse(term, sympy.Symbol).value for term, value in terms.items()))
    points, position = record.axes[axis], list(record.axes).index(axis)
    is_curved = any(_variable(record, symbol.name)[1].count(axis) > 1 for symbol in rest.free_symbols)
    if diffusivity is None or is_curved or len(points) < _FEWEST_POINTS:
        return None
    field = np.where(np.isfinite(record.measured[name]), record.measured[name], record.fitted[name])
    tape = Evaluator([rest])
    others = tape({symbol: _values(record, symbol.name) for symbol in tape.arguments}, field.shape)[0]
    curvature = (_derivative(record, field, TIME * order) - others) / diffusivity
    field, curvature = (np.moveaxis(averaged(each), position, -1) for each in (field, curvature))
    reach, gradients = _REACH * np.ptp(points), []
    for end, inwards in ((points[0], 1), (points[-1], -1)):
        depth = np.minimum(np.abs(points - end) / reach, 1)
        bend = _BUMP.deriv(2)(depth) / reach**2
        # The sum must give a level field no gradient, whatever its offset.
        bend -= trapezoid(bend, points) / trapezoid(_BUMP(depth), points) * _BUMP(depth)
        gradients.append(inwards * trapezoid(bend * field - _BUMP(depth) * curvature, points))
    return np.reshape(gradients, (2, -1, field.shape[-2]))


def _variable(record: Record, symbol: str) -> tuple[str, str]:
    """The signal that a symbol names, and the axes of its derivative."""
    name, _, by = symbol.rpartition("_")
    return (symbol, "") if symbol in (*record.measured, *record.axes) else (name, by)


def _values(record: Record, symbol: str) -> Floats:
    name, by = _variable(record, symbol)
    if name in record.axes:
        return np.asarray(np.meshgrid(*record.axes.values(), indexing="ij", sparse=True)[list(record.axes).index(name)])
    return _derivative(
        record, record.fitted[name] if name in record.fitted else np.nan_to_num(record.measured[name]), by
    )


def _derivative(record: Record, values: Floats, by: str) -> Floats:
    for axis in sorted(set(by)):
        lines = np.moveaxis(values, position := list(record.axes).index(axis), 0)
        matrix = difference_matrix(record.axes[axis], by.count(axis), 5)
        values = np.moveaxis((matrix @ lines.reshape(len(lines), -1)).reshape(lines.shape), 0, position)
    return values
