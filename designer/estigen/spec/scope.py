"""What the names in a spec's expressions stand for."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

import sympy
from sympy.core.symbol import Str

from estigen.codegen.functions import Defined, DefinedCondition, Lookup
from estigen.spec import limits
from estigen.spec.expressions import RESERVED, Parsed, is_name, names_in, parse
from estigen.spec.faults import SpecError, at_key
from estigen.spec.keys import SpecKeys
from estigen.spec.operators import SpecFunction, as_condition, as_number, is_condition, number
from estigen.spec.space import Space

_LOGIC = ("and", "or", "not")


def sensor_symbol(name: str) -> sympy.Symbol:
    """A sensor's reading. Its name may repeat a state's, so the symbol's cannot be typed."""
    return sympy.Symbol(f"sensor {name}")


def draw_symbol(owner: str, name: str) -> sympy.Symbol:
    """A value that one input draws. Another input may draw its own under the same name."""
    return sympy.Symbol(f"{owner}.{name}")


def in_order(needs: Mapping[str, Iterable[str]], key: str, fault: str) -> list[str]:
    """The names, each after those that it needs. `fault` words a cycle, whose members it gets as `{}`."""
    try:
        graph = {name: sorted(set(needed) & set(needs)) for name, needed in needs.items()}
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise SpecError(f"{key}.{cycle[0].split()[-1]}", fault.format(" -> ".join(cycle))) from error


class Scope:
    """Turns a spec's expressions into SymPy, with definitions written out.

    A state, an input, or an uncertain or tunable parameter is `Symbol(name)`, and any other parameter is its value. A
    table is `Lookup(Symbol(name), ...)`. In a spec that is built from logs, any other name is a channel's symbol.

    `as_written` keeps what a reader looks for in generated code: brackets, definitions as `Defined`, and the symbols of
    exact parameters other than zero.
    """

    def __init__(self, spec: SpecKeys, as_written: bool = False) -> None:
        self._spec, self._as_written = spec, as_written
        self.space = Space(spec)
        _check_distinct(spec, self.space)
        self._names = {name: Parsed(sympy.Symbol(name)) for name in (*spec.parameters, *spec.states, *spec.inputs)}
        self._names |= {name: Parsed(symbol) for name, symbol in self.space.names.items()}
        for name, parameter in spec.parameters.items():
            if not parameter.deviation and not parameter.tunable and not (as_written and parameter.mean):
                self._names[name] = Parsed(number(float(parameter.mean)))
        self._calls = self.space.calls | {
            name: SpecFunction(partial(Lookup, sympy.Symbol(name)), len(table.axes), len(table.axes))
            for name, table in spec.tables.items()
        }
        needs = {}
        for name, text in spec.definitions.items():
            with at_key(f"definitions.{name}"):
                needs[name] = names_in(text)
        for name in in_order(needs, "definitions", "the definitions form a cycle, {}. Break it"):
            self._names[name] = self._parse(spec.definitions[name], f"definitions.{name}", {})
            if as_written:
                value = self._names[name].value
                named = (DefinedCondition if is_condition(value) else Defined)(Str(name), value)
                self._names[name] = replace(self._names[name], value=named)

    def number(self, text: str, key: str, local: Mapping[str, sympy.Basic] | None = None) -> sympy.Expr:
        """The expression at `key`. `local` adds names, but does not hide those of the spec."""
        value = self.profile(text, key, local)
        self.space.check_lumped(value, key)
        return value

    def profile(self, text: str, key: str, local: Mapping[str, sympy.Basic] | None = None) -> sympy.Expr:
        """As `number`, but it may vary in space."""
        return as_number(self._parse(text, key, local or {}).value)

    def condition(self, text: str, key: str, local: Mapping[str, sympy.Basic] | None = None) -> sympy.Basic:
        value = as_condition(self._parse(text, key, local or {}).value)
        self.space.check_lumped(value, key)
        return value

    def _parse(self, text: str, key: str, local: Mapping[str, sympy.Basic]) -> Parsed:
        with at_key(key):
            channels = names_in(text) if self._spec.from_logs else ()
            names = {
                **{name: Parsed(sympy.Symbol(name)) for name in channels if name not in (*self._calls, *_LOGIC)},
                **{name: Parsed(value) for name, value in local.items()},
                **self._names,
            }
            return parse(text, names, self._calls, keep_brackets=self._as_written)


def _check_distinct(spec: SpecKeys, space: Space) -> None:
    owners = {name: "fields" for name in space.names if name not in (*spec.space, *spec.fields, *space.input_fields)}
    for table in ("space", "fields", "parameters", "tables", "definitions", "states", "inputs"):
        for name in getattr(spec, table):
            _check_name(name, f"{table}.{name}", owners)
            owners[name] = table
    for table in ("inputs", "fields"):
        for owner, entry in getattr(spec, table).items():
            for name in entry.draw:
                _check_name(name, f"{table}.{owner}.draw.{name}", owners)


def _check_name(name: str, key: str, owners: Mapping[str, str]) -> None:
    if not is_name(name) or len(name) > limits.NAME_LENGTH:
        raise SpecError(
            key,
            f"an expression cannot use this name. Use at most {limits.NAME_LENGTH} letters, digits and underscores, "
            "starting with a letter",
        )
    if name in RESERVED:
        raise SpecError(key, f"{name!r} is built into expressions. Choose another name")
    if name in owners:
        raise SpecError(key, f"[{owners[name]}] has this name too. Rename one of them")
