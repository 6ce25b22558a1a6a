"""The expressions of fields and their boundaries, and the rules on how many conditions an equation needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy

from estigen.spec.expressions import TIME
from estigen.spec.faults import SpecError
from estigen.spec.field_keys import CONDITIONS, Profile
from estigen.spec.keys import SpecKeys
from estigen.spec.scope import Scope, draw_symbol
from estigen.spec.space import SIDES, Reading, Space

_ORDINALS = ("no", "a first", "a second", "a third", "a fourth")


@dataclass(frozen=True)
class BoundaryCondition:
    """At the low (0) or high (1) `side` of the `axis`, the derivative of this `order` along it `equals` something."""

    axis: int
    side: int
    order: int
    equals: sympy.Expr


@dataclass(frozen=True)
class FieldFormulas:
    rate: sympy.Expr
    conditions: tuple[BoundaryCondition, ...]

    @property
    def expressions(self) -> list[sympy.Expr]:
        return [self.rate, *(condition.equals for condition in self.conditions)]

    def rewritten(self, change: Callable[[sympy.Expr], sympy.Expr]) -> "FieldFormulas":
        conditions = tuple(replace(condition, equals=change(condition.equals)) for condition in self.conditions)
        return FieldFormulas(change(self.rate), conditions)

    def orders_at(self, axis: int, side: int) -> list[int]:
        return [condition.order for condition in self.conditions if (condition.axis, condition.side) == (axis, side)]


def field_formulas(spec: SpecKeys, scope: Scope) -> dict[str, FieldFormulas]:
    fields = {
        name: FieldFormulas(scope.profile(field.rate, f"fields.{name}.rate"), _conditions(spec, scope, name))
        for name, field in spec.fields.items()
    }
    for name, field in fields.items():
        for axis, order in enumerate(highest_orders(scope.space, fields, name)):
            _check_count(scope.space, name, field, axis, order)
    return fields


def profile_means(spec: SpecKeys, scope: Scope) -> dict[str, sympy.Expr]:
    """The expression in each field's initial profile and each input's profile, where it has one."""
    owners = [(name, f"fields.{name}.initial", field.initial, field.draw) for name, field in spec.fields.items()]
    owners += [(name, f"inputs.{name}.profile", e.profile, e.draw) for name, e in spec.inputs.items() if e.profile]
    means = {}
    for name, key, profile, draws in owners:
        _check_snapshots(scope.space, profile, key)
        if isinstance(profile.mean, str):
            local = {draw: draw_symbol(name, draw) for draw in draws}
            means[name] = mean = scope.profile(profile.mean, key, local)
            allowed = {*spec.parameters, *spec.tables, *spec.space, *map(str, local.values())}
            if others := sorted({symbol.name for symbol in mean.free_symbols} - allowed):
                remedy = "Use signal for a function of time" if others == [TIME.name] else "Use a parameter or a draw"
                raise SpecError(
                    key, f"a profile is fixed before the scenario starts, and cannot use {others[0]}. {remedy}"
                )
    return means


def target_shape(spec: SpecKeys, space: Space, name: str, expression: sympy.Expr) -> tuple[int, ...]:
    target, grid = spec.targets[name], tuple(axis.points for axis in spec.space.values())
    if not space.varying(expression):
        if target.points:
            raise SpecError(f"targets.{name}.points", "only a whole field has points. Remove this key")
        return ()
    for key in target.given("wrap", "log"):
        raise SpecError(f"targets.{name}.{key}", "a whole field cannot have this key. Remove it, or read a point")
    shape = (target.points * len(grid) if len(target.points) == 1 else target.points) or grid
    if len(shape) != len(grid) or np.greater(shape, grid).any():
        raise SpecError(f"targets.{name}.points", f"give a count for each axis, at most the grid's {list(grid)}")
    return shape


def highest_orders(space: Space, fields: Mapping[str, FieldFormulas], name: str) -> list[int]:
    """Along each axis, the highest derivative of this field in the fields' rates."""
    used = [space.derivatives.get(symbol) for field in fields.values() for symbol in space.varying(field.rate)]
    orders = [derivative.orders for derivative in used if derivative and derivative.field == name]
    return [max((each[axis] for each in orders), default=0) for axis in range(len(space.axes))]


def _conditions(spec: SpecKeys, scope: Scope, name: str) -> tuple[BoundaryCondition, ...]:
    conditions = []
    for axis, letter in enumerate(spec.space):
        for side, word in enumerate(SIDES):
            place, edge = spec.fields[name].edge(letter, word)
            for kind in edge.given(*CONDITIONS):
                key = f"fields.{name}.boundary.{place}.{kind}"
                conditions.append(
                    BoundaryCondition(axis, side, CONDITIONS.index(kind), scope.profile(getattr(edge, kind), key))
                )
                _check_uses(spec, scope.space, conditions[-1], key)
    return tuple(conditions)


def _check_uses(spec: SpecKeys, space: Space, condition: BoundaryCondition, key: str) -> None:
    used = [space.derivatives[symbol] for symbol in condition.equals.free_symbols if symbol in space.derivatives]
    if any(sum(derivative.orders) for derivative in used):
        raise SpecError(key, "a boundary condition cannot use a derivative. Solve it for the one that it gives")
    if not condition.order and any(derivative.field in spec.fields for derivative in used):
        readings = "Pass a reading through a fast state" if condition.equals.has(Reading) else "Give a gradient"
        raise SpecError(key, f"a value at the boundary cannot depend on a field. {readings} instead")


def _check_count(space: Space, name: str, field: FieldFormulas, axis: int, order: int) -> None:
    letter, key = list(space.axes)[axis], f"fields.{name}.boundary"
    if space.axes[letter].points <= order + space.axes[letter].order:
        raise SpecError(f"space.{letter}.points", f"they are too few for the differences of {name}. Add points")
    if space.periodic[letter]:
        return
    given = [field.orders_at(axis, side) for side in (0, 1)]
    reason = f"the rates take {_ORDINALS[order]} derivative of {name} along {letter}"
    for orders, side in zip(given, SIDES, strict=True):
        if len(orders) < order // 2 or (order == 3 and sum(map(len, given)) < 3):
            needed = ("", "", "one at each end", "three in all", "two at each end")[order]
            raise SpecError(
                key,
                f"a boundary condition is missing at {letter}_{side}: {reason}, which needs {needed}. "
                f'Add {letter}_{side} = {{ value = ... }} or {{ gradient = ... }}, or write "periodic"',
            )
        # A value where no derivative needs one only pins the edge, as for the rate of a string's fixed end.
        if len(orders) > max((order + 1) // 2, 1) or max(orders, default=0) >= max(order, 2):
            raise SpecError(key, f"{letter}_{side} has too many conditions, or too high a one: {reason}. Remove one")
    if order == 3 and sum(map(len, given)) > 3:
        raise SpecError(key, f"there are too many conditions: {reason}, which needs three in all. Remove one")


def _check_snapshots(space: Space, profile: Profile, key: str) -> None:
    if profile.snapshots and np.ndim(profile.snapshots) != 1 + len(space.axes):
        form = "[[...], [...]]" if len(space.axes) == 1 else "[[[...], [...]], ...]"
        raise SpecError(f"{key}.snapshots", f"they do not have one level of lists for each axis. Write {form}")
    if profile.shift and not any(space.periodic.values()):
        raise SpecError(f"{key}.shift", "a snapshot can only move along a periodic axis. Remove shift")
