"""Fixed point: from a floating-point program and the ranges of its values to a program on 32-bit counts.

The result goes through the same optimiser and C emitter as any other, and its interpreter is its bit-exact model.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from estigen.codegen.builder import Builder
from estigen.codegen.errors import CodegenError
from estigen.codegen.fixed_point.arithmetic import MOST, Count, Counting, Number, ends_of, exponent_for
from estigen.codegen.fixed_point.functions import FIXED_FUNCTIONS
from estigen.codegen.fixed_point.ranges import Scalars, element_names
from estigen.codegen.names import plain_name
from estigen.codegen.nodes import Node, Origin
from estigen.codegen.program import OUTSIDE_ENVELOPE, WARMING_UP, FixedPoint, Macro, Port, Program, spans
from estigen.codegen.terms import Scalar, any_of, apply, fails, select

Ranges = Mapping[str, Sequence[float]]

_NOTE = (
    "Fixed point: each sensor and estimate is a count, and its SCALE macro is the value of one count. A sensor of "
    "INT32_MIN has no value, as NaN would say. A variable named x_q20 holds x * 2^20, and x_qm3 holds x * 2^-3. "
    "No operation can overflow: sensors, states and the factors of products saturate far outside their training "
    "ranges. After warm-up, that sets OUTSIDE_ENVELOPE."
)
_ARITHMETIC: dict[str, Callable[..., Number]] = {
    "add": Counting.sum,
    "sub": Counting.difference,
    "mul": Counting.product,
    "neg": Counting.negated,
    "abs": Counting.absolute,
    "floor": Counting.floor,
    **FIXED_FUNCTIONS,
}


def to_fixed(program: Program, ranges: Ranges) -> Program:
    """The program in integers. `ranges` has the limits at which inputs, states and `Scalars.measured` saturate."""
    return _Conversion(program, ranges).finish()


class _Conversion:
    def __init__(self, program: Program, ranges: Ranges) -> None:
        self.program, self.ranges = program, ranges
        self.scalars = Scalars.of(program)
        self.graph = self.scalars.step.graph
        self.builder = Builder(
            program.name, "fixed", inputs_name=program.inputs_name, outputs_name=program.outputs_name
        )
        self.counting = Counting(self.builder)
        self.keys = {"input": element_names("input", program.inputs), "state": element_names("state", program.states)}
        self.measured, self.accumulating = self.scalars.measured(), self.scalars.accumulating()
        self.numbers: dict[int, Number] = {}
        self.exact: dict[int, Scalar] = {}
        self.saturated: Scalar = False
        self.overfilled: set[int] = set()
        """The columns of the state in which a step may store more than their limits."""
        self.limits = {kind: [self._range(key) for key in keys] for kind, keys in self.keys.items()}
        self.leaves = self._declared()

    def finish(self) -> Program:
        program, builder, step = self.program, self.builder, self.scalars.step
        builder.graph.regions = list(self.graph.regions)
        for index in step.live:
            node, leaf = self.graph.nodes[index], self.scalars.leaf(index)
            builder.graph.origin = self.graph.origins[index]
            if node.kind != "real":
                exact = self.leaves[leaf[0]][leaf[1]].expression if leaf else self._exact(node)
                self.exact[index] = builder.let(name, exact) if (name := self._name(index)) else exact
            elif node.size is None and leaf is None:
                self._add_number(index, node)
        builder.graph.origin = Origin()
        with builder.function(
            "rescale", "Bring the states and the estimates to their own scales, and report saturation"
        ):
            self._store_states()
            exponents = [self._output(port, parts) for port, parts in zip(program.outputs, step.outputs, strict=True)]
            for bit, index in zip(program.status, step.status, strict=True):
                builder.status(bit.mask, bit.name, self.exact[index], bit.description)
            self._report_saturation()
        inputs = [self.leaves["input"][span.start].exponent for span in spans(program.inputs)]
        macros = [*_scales("SENSOR", program.inputs, inputs), *_scales("TARGET", program.outputs, exponents)]
        given, kept = (np.array([2.0**leaf.exponent for leaf in self.leaves[kind]]) for kind in ("input", "state"))
        found = np.repeat([2.0**exponent for exponent in exponents], [port.size or 1 for port in program.outputs])
        fixed = FixedPoint(program, given, kept, found)
        notes = (*program.notes, "", _NOTE)
        return replace(builder.finish(notes=notes, macros=(*program.macros, *macros)), fixed=fixed)

    def _range(self, key: str) -> tuple[float, float]:
        ends = self.ranges.get(key, ())
        if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
            raise CodegenError(f"The design has no usable range for {key}, which fixed point needs. Build again.")
        return ends[0], ends[1]

    def _declared(self) -> dict[str, list[Count]]:
        """The columns of the inputs and of the state. Each may hold any bits at all."""
        builder, held = self.builder, {kind: [list(ends) for ends in limits] for kind, limits in self.limits.items()}
        for kind, column, number in self.scalars.thresholds():
            held[kind][column].append(number)
        leaves: dict[str, list[Count]] = {"input": [], "state": []}
        for port, span in zip(self.program.inputs, spans(self.program.inputs), strict=True):
            value = builder.input(port.name, port.size, flag=port.flag, **_details(port))
            exponent = (
                0 if port.flag else exponent_for(*(number for column in held["input"][span] for number in column))
            )
            leaves["input"] += [Count(element, exponent, -MOST - 1, MOST) for element in builder.elements(value)]
        self.states = []
        for state, span in zip(self.program.states, spans(self.program.states), strict=True):
            # The spare bit lets a state take a step without a change of scale.
            exponents = [exponent_for(*ends) + 1 for ends in self.limits["state"][span]]
            scales = ", ".join(f"2^{exponent}" for exponent in (exponents[:1] if state.line else exponents))
            description = ". ".join(filter(None, [state.description, f"In counts of {scales}"]))
            if state.kind == "int":
                value, exponents = builder.counter(state.name, description=state.description), [0]
            elif state.line:
                value = builder.delay_line(state.name, state.size or 1, unit=state.unit, description=description)
            else:
                value = builder.state(state.name, state.size, unit=state.unit, description=description)
            self.states.append(value)
            pairs = zip(builder.elements(value), exponents, strict=True)
            leaves["state"] += [Count(element, exponent, -MOST - 1, MOST) for element, exponent in pairs]
        return leaves

    def _number(self, index: int) -> Number:
        """An input or a state saturates when it is first used as a number, and so no invariant has to be trusted."""
        if index not in self.numbers and (leaf := self.scalars.leaf(index)):
            kind, column = leaf
            name = self.keys[kind][column].removeprefix(kind)
            self.numbers[index] = self._named(
                name, self.counting.within(self.leaves[kind][column], *self.limits[kind][column])
            )
        return self.numbers[index]

    def _named(self, name: str, x: Number) -> Number:
        return self.counting.named(name, x) if isinstance(x, Count) else x

    def _add_number(self, index: int, node: Node) -> None:
        number = self.scalars.constant(index)
        result = self._computed(index, node) if number is None else number
        if index in self.measured:
            limits = self._range(self.measured[index])
            self.saturated = self.builder.let("saturated", any_of([self.saturated, *self._beyond(result, *limits)]))
            result = self.counting.within(result, *limits)
        self.numbers[index] = self._named(name, result) if (name := self._name(index)) else result

    def _name(self, index: int) -> str:
        return plain_name(self.graph.names.get(index, ""))

    def _computed(self, index: int, node: Node) -> Number:
        counting = Counting(self.builder, nearest=index in self.accumulating)
        if node.op == "select":
            if limited := self._limiter(node):
                return counting.within(self._number(limited[0]), *limited[1:])
            return counting.select(self.exact[node.args[0]], *map(self._number, node.args[1:]))
        if node.op == "div":
            a, b = map(self._number, node.args)
            if index in self.measured:
                return counting.unlimited_quotient(a, b, self._range(self.measured[index]))
            if ends_of(b)[0] <= 0 <= ends_of(b)[1]:
                raise CodegenError('A divisor may be zero, which fixed point cannot scale. Set arithmetic = "float32".')
            return counting.quotient(a, b)
        if node.op not in _ARITHMETIC:
            what = "a table" if node.op == "at" else node.op
            raise CodegenError(f'Fixed point has no form for {what}. Set arithmetic = "float32".')
        return _ARITHMETIC[node.op](counting, *map(self._number, node.args))

    def _limiter(self, node: Node) -> tuple[int, float, float] | None:
        """The value and its limits, if this select holds a value on one side of a constant or between two."""
        nodes = self.graph.nodes
        if node.op != "select" or nodes[node.args[0]].op not in ("lt", "le"):
            return None
        below, above = nodes[node.args[0]].args
        for limit, value, is_floor in ((below, above, True), (above, below, False)):
            number = self.scalars.constant(limit)
            if number is None or limit not in node.args[1:]:
                continue
            other = node.args[2] if node.args[1] == limit else node.args[1]
            inner = (value, -math.inf, math.inf) if other == value else self._limiter(nodes[other])
            if inner and inner[0] == value and inner[1] <= number <= inner[2]:
                keeps_larger = is_floor == (node.args[2] == limit)
                return (value, number, inner[2]) if keeps_larger else (value, inner[1], number)
        return None

    def _exact(self, node: Node) -> Scalar:
        """A condition or a counter. Neither needs a scale."""
        if node.op == "literal":
            return node.data
        if node.op == "constant":
            return self.builder.constant(
                node.data.name, node.data.numbers, kind="int", description=node.data.description
            )
        if all(arg in self.exact for arg in node.args):
            operands = [self.exact[arg] for arg in node.args]
            return select(*operands) if node.op == "select" else apply(node.op, *operands)
        if node.op not in ("lt", "le", "eq"):
            raise CodegenError('Fixed point has no form for a table. Set arithmetic = "float32".')
        first = self.graph.nodes[node.args[0]]
        if first.op == "abs" and self.scalars.constant(node.args[1]) == self.graph.format.largest:
            leaf = self.scalars.leaf(first.args[0])
            if leaf and leaf[0] == "input":
                return apply("le", -MOST, self.leaves["input"][leaf[1]].expression)
            return True
        if any(self.scalars.constant(arg) is not None for arg in node.args):
            return self.counting.comparison(node.op, *map(self._unsaturated, node.args))
        return self.counting.comparison(node.op, *map(self._number, node.args))

    def _unsaturated(self, index: int) -> Number:
        leaf = self.scalars.leaf(index)
        return self.leaves[leaf[0]][leaf[1]] if leaf else self._number(index)

    def _store_states(self) -> None:
        step = self.scalars.step
        for position, (value, span) in enumerate(zip(self.states, spans(self.program.states), strict=True)):
            parts = (step.pushes[position],) if position in step.pushes else step.updates.get(position, ())
            if self.program.states[position].kind == "int":
                self.builder.update(value, self.exact[parts[0]] if parts else value)
                continue
            counts = [
                self.counting.at(self._number(part), leaf.exponent)
                for part, leaf in zip(parts, self.leaves["state"][span], strict=False)
            ]
            stored = [count.expression for count in counts]
            for column, count in zip(range(span.start, span.stop), cycle(counts)):
                # One count of rounding is no loss.
                slack, (low, high) = 2.0**count.exponent, self.limits["state"][column]
                if self._beyond(count, low - slack, high + slack):
                    self.overfilled.add(column)
            if position in step.pushes:
                self.builder.push(value, stored[0])
            elif stored:
                self.builder.update(value, stored if self.program.states[position].size else stored[0])

    def _beyond(self, x: Number, low: float, high: float) -> list[Scalar]:
        """The ways in which x can pass the limits."""
        ways = self.counting.comparison("lt", x, low), self.counting.comparison("lt", high, x)
        return [way for way in ways if way is not False]

    def _saturation_of(self, kind: str, column: int) -> list[Scalar]:
        """When an input or a state saturates, unless the guards report that or it is proved not to happen."""
        leaf, (low, high) = self.leaves[kind][column], self.limits[kind][column]
        if kind == "state":
            return self._beyond(leaf, low, high) * (column in self.overfilled)
        port = [port for port in self.program.inputs for _ in range(port.size or 1)][column]
        if port.range and low <= port.range[0] and port.range[1] <= high:
            return []
        return [(leaf.expression >= -MOST) & way for way in self._beyond(leaf, low, high)]

    def _report_saturation(self) -> None:
        """Warm-up has its own bit, and its transients are left out of the ranges on purpose."""
        used = filter(None, map(self.scalars.leaf, self.numbers))
        saturated = any_of([self.saturated, *(way for leaf in used for way in self._saturation_of(*leaf))])
        if saturated is False:
            return
        for bit, index in zip(self.program.status, self.scalars.step.status, strict=True):
            if bit.mask == WARMING_UP:
                saturated = self.builder.let("saturated", saturated) & fails(self.exact[index])
        self.builder.status(OUTSIDE_ENVELOPE, "OUTSIDE_ENVELOPE", saturated, "A value saturated")

    def _output(self, port: Port, parts: Sequence[int]) -> int:
        """Declare an output, and return its exponent."""
        numbers = [self._number(part) for part in parts]
        ends = port.range or [end for number in numbers for end in ends_of(number)]
        exponent = exponent_for(*ends)
        counts = [self.counting.at(number, exponent) for number in numbers]
        if port.range:
            counts = [self.counting.at(self.counting.within(count, *port.range), exponent) for count in counts]
        expressions = [count.expression for count in counts]
        self.builder.output(port.name, expressions if port.size else expressions[0], **_details(port))
        return exponent


def _details(port: Port) -> dict[str, object]:
    return {"unit": port.unit, "description": port.description, "range": port.range, "wraps": port.wraps}


def _scales(word: str, ports: Sequence[Port], exponents: Sequence[int]) -> list[Macro]:
    return [
        Macro(f"{word}_{port.name}_SCALE", math.ldexp(1.0, exponent), f"The value of one count: 2^{exponent}")
        for port, exponent in zip(ports, exponents, strict=True)
        if not port.flag
    ]
