"""The method of lines: a model's fields as rows of one state vector, with the operators that act on them.

The state has the lumped states and then, for each field, its nodes and the derivatives that its boundary gives. Those,
and the nodes whose value is given, are not integrated but imposed. They are kept in the state so that a sample shows
the field as the interval before it left it, whatever the inputs then jump to.
"""

from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np
import sympy
from scipy.sparse import csr_array, eye_array, hstack

from estigen.arrays import Bools, Floats, Ints
from estigen.codegen.functions import Select
from estigen.model.evaluator import Evaluator
from estigen.model.grid import Grid, Line, tensor
from estigen.model.model import Model
from estigen.spec.expressions import TIME
from estigen.spec.field_formulas import BoundaryCondition, highest_orders
from estigen.spec.space import Derivative, Reading

Rows = int | slice


class Lines:
    """`state_rows`, `input_rows` and `given_rows` say where each symbol lies. A lumped plant simply has no field.

    `groups` are the rows that share a unit: each lumped state, and each field's nodes.
    """

    def __init__(self, model: Model) -> None:
        space = model.space
        self.model, self.space = model, space
        self.grid = Grid(
            tuple(Line(name, *a.range, a.points, space.periodic[name], a.order) for name, a in space.axes.items())
        )
        self.readings: dict[sympy.Symbol, Reading] = {}
        self._operators: dict[sympy.Symbol, tuple[sympy.Symbol, csr_array]] = {}
        self._flat: dict[sympy.Basic, sympy.Basic] = {}
        self.state_rows: dict[sympy.Symbol, Rows] = {symbol: row for row, symbol in enumerate(model.states)}
        self.input_rows: dict[sympy.Symbol, Rows] = {symbol: row for row, symbol in enumerate(model.inputs)}
        self.state_size, self.input_size = len(model.states), len(model.inputs)
        for name in model.fields:
            size = self.grid.size + sum(len(self.edge(condition)) for condition in self.slopes(name))
            self.state_rows[sympy.Symbol(name)] = slice(self.state_size, self.state_size + size)
            self.state_size += size
        for name in space.input_fields:
            self.input_rows[sympy.Symbol(name)] = slice(self.input_size, self.input_size + self.grid.size)
            self.input_size += self.grid.size
        # What a rate depends on besides the state: the time, the inputs and then the parameters.
        self.given_rows: dict[sympy.Symbol, Rows] = {TIME: 0}
        for symbol, rows in self.input_rows.items():
            self.given_rows[symbol] = rows + 1 if isinstance(rows, int) else slice(rows.start + 1, rows.stop + 1)
        self.given_rows |= {symbol: row for row, symbol in enumerate(model.parameters, 1 + self.input_size)}
        self.groups = [slice(row, row + 1) for row in range(len(model.states))] + list(map(self.nodes, model.fields))
        self.saturates = any(state.bounds for state in model.states.values())
        self.pinning, self.gathering = cache(self._pinning), cache(self._gathering)
        self.freeing, self.point = cache(self._freeing), cache(self._point)

    @cached_property
    def fixed(self) -> dict[sympy.Symbol, Floats]:
        """What is known at each node beforehand: the coordinates, and the functions of them that `flat` has met."""
        return dict(zip(map(sympy.Symbol, self.space.axes), self.grid.coordinates, strict=True))

    @cached_property
    def quadrature(self) -> csr_array:
        return self.grid.quadrature()

    def rows(self, field: str) -> slice:
        """A field's nodes in the state, followed by what its boundary gives."""
        rows = self.state_rows[sympy.Symbol(field)]
        assert isinstance(rows, slice)
        return rows

    def nodes(self, field: str) -> slice:
        return slice(self.rows(field).start, self.rows(field).start + self.grid.size)

    def edge(self, condition: BoundaryCondition) -> Ints:
        return self.grid.edge(condition.axis, condition.side)

    def pins(self, field: str) -> list[BoundaryCondition]:
        """The conditions that give a value."""
        return [condition for condition in self._conditions(field) if not condition.order]

    def slopes(self, field: str) -> list[BoundaryCondition]:
        """The conditions that give a derivative."""
        return [condition for condition in self._conditions(field) if condition.order]

    @cached_property
    def free(self) -> Bools:
        """The rows of the state that are integrated."""
        free = np.arange(self.state_size) < len(self.model.states)
        for name in self.model.fields:
            free[self.nodes(name)] = True
            for pin in self.pins(name):
                free[self.nodes(name)][self.edge(pin)] = False
        return free

    def flat(self, expression: sympy.Basic) -> sympy.Basic:
        """With a symbol for each reading, and for each part that depends on position alone: see `readings`, `fixed`."""
        if expression not in self._flat:
            symbols = {reading: sympy.Symbol(str(reading)) for reading in expression.atoms(Reading)}
            self.readings |= {symbol: reading for reading, symbol in symbols.items()}
            self._flat[expression] = self._hoisted(expression.xreplace(symbols))
        return self._flat[expression]

    def _hoisted(self, node: sympy.Basic) -> sympy.Basic:
        coordinates = {sympy.Symbol(axis) for axis in self.space.axes}
        if node.is_Atom or coordinates.isdisjoint(node.free_symbols):
            return node
        if isinstance(node, sympy.Expr) and node.free_symbols <= coordinates:
            values = Evaluator([node])({symbol: self.fixed[symbol] for symbol in coordinates})[0]
            if np.isfinite(values).all():
                self.fixed[symbol := sympy.Symbol(f"shape {node}")] = values
                return symbol
        return node.func(*map(self._hoisted, node.args))

    def is_operator(self, symbol: sympy.Symbol) -> bool:
        return symbol in self._operators or symbol in self.space.derivatives

    def operator(self, symbol: sympy.Symbol) -> tuple[sympy.Symbol, csr_array]:
        """The field that a derivative is of, and the matrix that gives it from that field's rows."""
        if symbol not in self._operators:
            self._keep(symbol, self.space.derivatives[symbol].field, self._difference(self.space.derivatives[symbol]))
        return self._operators[symbol]

    def slope(self, field: str, of: Derivative) -> sympy.Expr:
        """The derivative of a field's rate with respect to a field or one of its derivatives, readings held fixed."""
        symbol = next(symbol for symbol, derivative in self.space.derivatives.items() if derivative == of)
        return self.flat(self.model.fields[field].rate).diff(symbol)

    def transported(self, axis: int) -> dict[str, Derivative]:
        """The fields whose highest derivative along this axis is the first, each with that derivative."""
        first = tuple(int(index == axis) for index in range(len(self.grid.lines)))
        fields = self.model.fields
        return {name: Derivative(name, first) for name in fields if highest_orders(self.space, fields, name)[axis] == 1}

    @cached_property
    def field_rates(self) -> Mapping[str, sympy.Expr]:
        """With pure transport damped at the scale of the grid, as upwind differences of a higher order would.

        Centred differences alone would keep the ripples that a front or an outflow edge sheds.
        """
        rates = {name: self.flat(field.rate) for name, field in self.model.fields.items()}
        for axis, line in enumerate(self.grid.lines):
            transported = self.transported(axis)
            for name, own in transported.items():
                speed = _size(self.slope(name, own))
                for other in sorted(transported.keys() - {name}):
                    speed += sympy.sqrt(_size(self.slope(name, transported[other]) * self.slope(other, own)))
                roughness = sympy.Symbol(f"{name} roughness {line.name}")
                self._keep(roughness, name, self.grid.along(axis, line.roughness() / line.spacing))
                rates[name] -= speed * roughness
        return rates

    def _pinning(self, field: str) -> csr_array:
        """The field's rows, from those and then each pinned edge's values. Where two edges meet they are averaged."""
        identity = eye_array(len(self.free[self.rows(field)]), format="csc")
        edges = hstack([identity[:, self.edge(pin)] for pin in self.pins(field)])
        counts = edges.sum(axis=1)[:, None]
        matrix = csr_array(hstack([identity.multiply(counts == 0), edges.multiply(1 / np.maximum(counts, 1))]))
        matrix.eliminate_zeros()
        return matrix

    def _gathering(self, condition: BoundaryCondition) -> csr_array:
        return eye_array(self.grid.size, format="csr")[self.edge(condition)]

    def _freeing(self, field: str) -> csr_array:
        """From a value at each node to the field's rows, with zero in those that are imposed."""
        free = np.flatnonzero(self.free[self.rows(field)])
        return csr_array((np.ones(len(free)), (free, free)), shape=(len(self.free[self.rows(field)]), self.grid.size))

    def _point(self, reading: Reading) -> tuple[sympy.Symbol, csr_array]:
        """As `operator`, for one point."""
        field, matrix = self.operator(reading.args[0])
        return field, self.grid.interpolation([float(place) for place in reading.args[1:]]) @ matrix

    def _conditions(self, field: str) -> tuple[BoundaryCondition, ...]:
        return self.model.fields[field].conditions if field in self.model.fields else ()

    def _keep(self, symbol: sympy.Symbol, field: str, matrix: csr_array) -> None:
        matrix.resize(self.grid.size, self.grid.size + sum(len(self.edge(each)) for each in self.slopes(field)))
        self._operators[symbol] = (sympy.Symbol(field), matrix)

    def _difference(self, derivative: Derivative) -> csr_array:
        grid, slopes = self.grid, self.slopes(derivative.field)
        if np.count_nonzero(derivative.orders) != 1:
            return tensor([line.difference(order) for line, order in zip(grid.lines, derivative.orders, strict=True)])
        axis = int(np.argmax(derivative.orders))
        line, own = grid.lines[axis], [condition for condition in slopes if condition.axis == axis]
        matrix = line.difference(derivative.orders[axis], [(condition.side, condition.order) for condition in own])
        blocks = [grid.along(axis, matrix[:, : line.points])]
        for condition in slopes:
            unused = csr_array((grid.size, len(self.edge(condition))))
            blocks.append(
                grid.along(axis, matrix[:, [line.points + own.index(condition)]]) if condition in own else unused
            )
        return csr_array(hstack(blocks))


def _size(value: sympy.Expr) -> sympy.Expr:
    return abs(value) if value.is_Number else Select(value < 0, -value, value)
