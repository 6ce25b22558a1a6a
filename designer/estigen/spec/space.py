"""What space adds to expressions: coordinates, derivatives, and readings that turn a field into a number."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product

import sympy

from estigen.codegen.functions import Inert
from estigen.errors import suggest
from estigen.spec import limits
from estigen.spec.expressions import names_in
from estigen.spec.faults import SpecError, at_key
from estigen.spec.field_keys import EVERY_EDGE
from estigen.spec.keys import SpecKeys
from estigen.spec.operators import FUNCTIONS, ExpressionError, SpecFunction

HIGHEST_DERIVATIVE = 4
SIDES = ("low", "high")


class Reading(Inert):
    """One number, read from something that varies in space."""


class At(Reading):
    """`At(symbol, x[, y])`: a field or one of its derivatives, at a fixed point."""


class Accumulated(Reading):
    """`Accumulated(expression)`: over the whole space."""


class Peak(Reading):
    """`Peak(expression)`: the largest value on the grid."""


@dataclass(frozen=True)
class Derivative:
    """`orders` has one entry for each axis. With all of them zero, this is the field itself."""

    field: str
    orders: tuple[int, ...]


class Space:
    """The names that `[space]` and `[fields]` give to expressions. It is empty for a lumped plant."""

    def __init__(self, spec: SpecKeys) -> None:
        _check_axes(spec)
        self.axes = spec.space
        self.periodic = {axis: _is_periodic(spec, axis) for axis in spec.space}
        self.input_fields = _input_fields(spec)
        self.derivatives: dict[sympy.Symbol, Derivative] = {}
        self.names = {axis: sympy.Symbol(axis) for axis in spec.space}
        self.calls: dict[str, SpecFunction] = {}
        for field in (*spec.fields, *self.input_fields):
            for orders in product(range(HIGHEST_DERIVATIVE + 1), repeat=len(spec.space)):
                if sum(orders) <= HIGHEST_DERIVATIVE:
                    self._add(Derivative(field, orders))
        if spec.space:
            volume = math.prod(axis.range[1] - axis.range[0] for axis in spec.space.values())
            self.calls |= {
                "integral": SpecFunction(Accumulated),
                "mean": SpecFunction(lambda inner: Accumulated(inner) / volume),
                "max": SpecFunction(partial(self._extreme, "max", 1), 1, 8, copies=2),
                "min": SpecFunction(partial(self._extreme, "min", -1), 1, 8, copies=2),
            }
        self._symbols = set(self.names.values())

    def varying(self, expression: sympy.Basic) -> set[sympy.Symbol]:
        """The coordinates, fields and derivatives that make the expression vary in space."""
        if not self._symbols:
            return set()
        outside = expression.xreplace({reading: sympy.Dummy() for reading in expression.atoms(Reading)})
        return self._symbols.intersection(outside.free_symbols)

    def check_lumped(self, expression: sympy.Basic, key: str) -> None:
        if varying := self.varying(expression):
            name = min(varying, key=lambda symbol: (symbol.name in self.axes, symbol.name)).name
            point = ", ".join(f"{sum(axis.range) / 2:g}" for axis in self.axes.values())
            remedy = "Put it inside" if name in self.axes else f"Read a point, as {name}({point}), or use"
            raise SpecError(key, f"{name} varies in space, and one number is needed. {remedy} mean, integral or max")

    def _add(self, derivative: Derivative) -> None:
        letters = "".join(axis * order for axis, order in zip(self.axes, derivative.orders, strict=True))
        symbol = sympy.Symbol(f"{derivative.field}_{letters}" if letters else derivative.field)
        self.derivatives[symbol] = derivative
        for spelling in sorted(set(permutations(letters))):
            name = f"{derivative.field}_{''.join(spelling)}" if letters else derivative.field
            if name in self.names:
                raise SpecError("fields", f"{name!r} is both a name and a derivative. Rename the field")
            self.names[name] = symbol
            self.calls[name] = SpecFunction(partial(self._point, symbol), len(self.axes), len(self.axes))

    def _point(self, symbol: sympy.Symbol, *point: sympy.Expr) -> sympy.Expr:
        for (name, axis), coordinate in zip(self.axes.items(), point, strict=True):
            if not coordinate.is_Number:
                raise ExpressionError(f"{symbol} is read at a point that is not fixed. Give {name} as a number")
            low, high = axis.range
            if abs(coordinate - (low + high) / 2) > (high - low) * (0.5 + 1e-6):
                raise ExpressionError(
                    f"{symbol} is read at {name} = {float(coordinate):g}, outside the space. "
                    f"Give a point from {low:g} to {high:g}"
                )
        return At(symbol, *point)

    def _extreme(self, name: str, sign: int, *arguments: sympy.Expr) -> sympy.Expr:
        return FUNCTIONS[name].build(*arguments) if arguments[1:] else sign * Peak(sign * arguments[0])


def _check_axes(spec: SpecKeys) -> None:
    if bool(spec.space) != bool(spec.fields):
        missing, present = ("fields", "space") if spec.space else ("space", "fields")
        raise SpecError(missing, f"this is missing, and [{present}] needs it. Add [{missing}]")
    if len(spec.space) > 2:
        raise SpecError("space", f"{len(spec.space)} axes are past the limit of two. Model a line or a plane")
    for name in spec.space:
        if len(name) != 1:
            raise SpecError(f"space.{name}", "an axis is named by one letter, as in the derivative T_x. Rename it")
    if (size := len(spec.fields) * math.prod(axis.points for axis in spec.space.values())) > limits.FIELD_VALUES:
        raise SpecError(
            "space", f"{size:,} grid values in all fields are past the limit of {limits.FIELD_VALUES:,}. Lower points"
        )
    edges = [f"{axis}{side}" for axis in spec.space for side in ("_low", "_high", "")]
    for name, field in spec.fields.items():
        for key in field.boundary:
            if key not in (*edges, EVERY_EDGE):
                raise SpecError(f"fields.{name}.boundary.{key}", f"there is no such edge. {suggest(key, edges)}")


def _is_periodic(spec: SpecKeys, axis: str) -> bool:
    edges = [(name, *field.edge(axis, side)) for name, field in spec.fields.items() for side in SIDES]
    periodic = any(edge.periodic for *_, edge in edges)
    for name, key, edge in edges:
        if periodic and not edge.periodic and key in spec.fields[name].boundary:
            raise SpecError(
                f"fields.{name}.boundary",
                f"{axis} is periodic elsewhere, but not here. Make it periodic at both ends of all fields, or none",
            )
    if not periodic and spec.space[axis].order > 4:
        raise SpecError(f"space.{axis}.order", "an order above 4 is unstable at an edge. Give 2 or 4")
    return periodic


def _input_fields(spec: SpecKeys) -> tuple[str, ...]:
    """The inputs with a profile, and those whose signal leads to one or to a coordinate."""
    found = {name for name, entry in spec.inputs.items() if entry.profile}
    if found and not spec.space:
        raise SpecError(f"inputs.{min(found)}.profile", "a profile varies in space. Add [space] and [fields]")
    if not spec.space:
        return ()
    uses = _names_used("definitions.{}", spec.definitions)
    uses |= _names_used("inputs.{}.signal", {name: entry.signal or "" for name, entry in spec.inputs.items()})
    found |= set(spec.space)
    while more := {name for name, used in uses.items() if name not in found and used & found}:
        found |= more
    return tuple(name for name in spec.inputs if name in found)


def _names_used(key: str, texts: Mapping[str, str]) -> dict[str, set[str]]:
    uses = {}
    for name, text in texts.items():
        with at_key(key.format(name)):
            uses[name] = set(names_in(text))
    return uses
