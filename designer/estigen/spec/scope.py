"""What the names in a spec's expressions stand for."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

import numpy as np
import sympy
from sympy.core.symbol import Str

from estigen.codegen.functions import Defined, DefinedCondition, Group, Lookup
from estigen.spec import limits
from estigen.spec.elements import ElementText, Shape, element_names, first_elements, shape_of, wholes
from estigen.spec.expressions import RESERVED, Parsed, is_name, names_in, parse
from estigen.spec.faults import SpecError, at_key
from estigen.spec.keys import SpecKeys
from estigen.spec.operators import SpecFunction, as_condition, as_number, is_condition, number
from estigen.spec.space import Space
from estigen.spec.vector_operators import Value, array_of, each, numbers, shape, spoken_shape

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
        values = {name: sympy.Symbol(name) for name in (*spec.parameters, *spec.states, *spec.inputs)}
        for name, parameter in spec.parameters.items():
            if parameter.is_exact_array:
                values[name] = numbers(np.broadcast_to(parameter.values or parameter.mean, parameter.shape))
            elif not parameter.deviation and not parameter.tunable and not (as_written and parameter.mean):
                values[name] = number(float(parameter.mean))
        self._names = _named(values | dict(self.space.names))
        self._vectors: dict[object, Value] = {}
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
            value = self._names[name].value
            if as_written and shape(value):
                self._names[name] = replace(self._names[name], value=each(lambda x: Group(x) if x.is_Add else x, value))
            elif as_written:
                named = (DefinedCondition if is_condition(value) else Defined)(Str(name), value)
                self._names[name] = replace(self._names[name], value=named)

    def number(self, text: str, key: str, local: Mapping[str, sympy.Basic] | None = None) -> sympy.Expr:
        """The expression at `key`. `local` adds names, but does not hide those of the spec."""
        value = self.profile(text, key, local)
        self.space.check_lumped(value, key)
        return value

    def profile(self, text: str, key: str, local: Mapping[str, sympy.Basic] | None = None) -> sympy.Expr:
        """As `number`, but it may vary in space."""
        return as_number(self._scalar(text, key, local or {}))

    def condition(self, text: str, key: str, local: Mapping[str, sympy.Basic] | None = None) -> sympy.Basic:
        value = as_condition(self._scalar(text, key, local or {}))
        self.space.check_lumped(value, key)
        return value

    def value(self, text: str, key: str) -> Value:
        """The expression, whatever its shape."""
        return self._parse(text, key, {}).value

    def _scalar(self, text: str, key: str, local: Mapping[str, sympy.Basic]) -> sympy.Basic:
        """The expression of a scalar, or one element of a vector's."""
        wanted: Shape = ()
        if isinstance(text, ElementText):
            key, wanted, known = re.sub(r"\[\d+\]", "", key), (text.size,), (str(text), text.size, *local.items())
            if known not in self._vectors:
                self._vectors[known] = self._parse(text, key, local).value
            value = self._vectors[known]
        else:
            value = self._parse(text, key, local).value
        if not shape(value):
            return value
        if shape(value) != (wanted or (1,)):
            raise SpecError(
                key,
                f"it is {spoken_shape(shape(value))}, and {spoken_shape(wanted)} is needed. "
                "Give the entry that size, or take an element, a slice or a sum",
            )
        return value[text.place if isinstance(text, ElementText) else 0]

    def _columns(self, text: str) -> list[str]:
        """In a log, a vector is the columns of a sensor or a target that has a size, or of the one name that it is."""
        names = [name for name in names_in(text) if name not in (*self._calls, *_LOGIC)]
        entries = (*first_elements(self._spec.sensors).items(), *self._spec.targets.items())
        shapes = {name: (entry.size,) for name, entry in entries if entry.size}
        if isinstance(text, ElementText) and names == [text.strip()]:
            shapes[names[0]] = (text.size,)
        return [column for name in names for column in element_names(name, shapes.get(name, ()))]

    def _parse(self, text: str, key: str, local: Mapping[str, sympy.Basic]) -> Parsed:
        with at_key(key):
            channels = self._columns(text) if self._spec.from_logs else ()
            names = _named({name: sympy.Symbol(name) for name in channels}) | _named(local) | self._names
            return parse(text, names, self._calls, keep_brackets=self._as_written, vectors=True)


def _named(values: Mapping[str, Value]) -> dict[str, Parsed]:
    """With the elements of each vector and matrix together, under its name."""
    return {
        name: Parsed(array_of([values[element] for element in elements], shape_of(elements)))
        for name, elements in wholes(values).items()
    }


def _check_distinct(spec: SpecKeys, space: Space) -> None:
    owners = {name: "fields" for name in space.names if name not in (*spec.space, *spec.fields, *space.input_fields)}
    for table in ("space", "fields", "parameters", "tables", "definitions", "states", "inputs"):
        names = getattr(spec, table)
        for name in wholes(names) if table in ("parameters", "states", "inputs") else names:
            _check_name(name, f"{table}.{name}", owners)
            owners[name] = table
    for table in ("inputs", "fields"):
        for owner, entry in first_elements(getattr(spec, table)).items():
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
