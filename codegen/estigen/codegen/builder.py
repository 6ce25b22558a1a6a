"""Writing a program. A fragment is a plain function that takes the builder and terms, and returns terms.

>>> from estigen.codegen.terms import clamp, fails, finite, select
>>> b = Builder("demo")
>>> angle = b.input("angle", unit="rad")
>>> past = b.delay_line("angle_past", 2)
>>> with b.function("check_sensor", "Hold the last good sample"):
...     good = b.let("good", finite(angle))
...     held = b.let("held", select(good, angle, b.elements(past)[0]))
>>> b.push(past, held)
>>> (rate,) = b.elements(b.linear("rate", [held, past], [[50.0, 0.0, -50.0]]))
>>> b.output("speed", clamp(rate, -9, 9), unit="rad/s", range=(-9, 9))
>>> b.status(4, "NOT_FINITE", fails(good), "A sensor value was not finite")
>>> program = b.finish(notes=["speed = (angle[k] - angle[k-2]) / 0.02"])

The names of inputs, outputs and tunable values are the user's, and are kept exactly. Any other name is a hint: any
text will do, and one that is taken gets a number. Wherever a term is wanted, a SymPy expression in terms will do, and
for a vector a list of scalars and vectors.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from estigen.codegen import vectors
from estigen.codegen.errors import CodegenError
from estigen.codegen.expressions import Translation, as_condition, as_real
from estigen.codegen.graph import Graph, Parts, Procedure
from estigen.codegen.names import Hints, identifier
from estigen.codegen.nodes import SECONDS_OFF, Axis, Constant, Matrix, Origin, Place, Polynomials, Region
from estigen.codegen.operations import FORMATS, Arithmetic, Kind
from estigen.codegen.program import Macro, Port, Program, State, StatusBit
from estigen.codegen.record import layout_identifier
from estigen.codegen.terms import Scalar, Term, Terms, apply, clamp, node_of, select, term_of, terms

Expression = Any
"""A term, a number, a SymPy expression or condition in terms, or a list of those for a vector."""


class Builder:
    """Collects ports and states in the order in which they are declared, and the graph between them."""

    def __init__(
        self,
        name: str,
        arithmetic: Arithmetic = "float32",
        *,
        inputs_name: str = "sensors",
        outputs_name: str = "estimates",
    ) -> None:
        self.graph = Graph(FORMATS[arithmetic])
        self._name, self._arithmetic, self._structs = name, arithmetic, (inputs_name, outputs_name)
        self._inputs: list[Port] = []
        self._outputs: list[tuple[Port, Parts]] = []
        self._states: list[State] = []
        self._status: dict[int, tuple[StatusBit, Scalar]] = {}
        self._updates: dict[int, Scalar] = {}
        self._pushes: dict[int, int] = {}
        self._restored: dict[int, Scalar] = {}
        self._hints = Hints()
        self.record_meaning: list[object] = []
        """Whatever else a saved record depends on. A program in which it differs refuses the record."""
        self.unroll = Program.unroll

    def input(self, name: str, size: int | None = None, **details: Any) -> Term:
        """The next input. `details` are `unit`, `description`, `range` and `wraps`, as in `Port`."""
        self._inputs.append(port := Port(name, size, **details))
        return self._leaf("input", len(self._inputs) - 1, name, "bool" if port.flag else "real", size)

    def flag(self, name: str, description: str = "") -> Term:
        """The next input, a `bool` such as `<sensor>_valid`. It is a condition."""
        return self.input(name, description=description, flag=True)

    def output(self, name: str, expression: Expression, **details: Any) -> None:
        """The next output, an array if the expression is a vector. `details` are as for `input`."""
        value = self.let(name, as_real(self.value(expression)))
        self._outputs.append((Port(name, self.size(value), **details), (node_of(self.graph, value),)))

    def status(self, mask: int, name: str, condition: Expression, description: str = "") -> None:
        """Set a bit of the status, `NAME_<name>` in C, when the condition holds anywhere. Calls for a bit add up."""
        bit, before = self._status.get(mask, (StatusBit(mask, name, description), False))
        self._status[mask] = bit, before | self.anywhere(condition)

    def anywhere(self, condition: Expression) -> Scalar:
        """Whether a condition holds, or any of a vector of them."""
        return vectors.reduced("any", as_condition(self.value(condition)))

    def state(self, name: str, size: int | Axis | None = None, **details: Any) -> Term:
        """The next entry of the canonical state, as it is when the step begins. Without an `update` it stays.

        `details` are as in `State`. With an axis in place of a size, the elements have its names.
        """
        axis, size = (size, len(size.labels)) if isinstance(size, Axis) else (None, size)
        leaf = self._leaf("state", len(self._states), name, details.get("kind", "real"), size)
        self._states.append(State(self.name_of(leaf), size, axis=axis, **details))
        return leaf

    def counter(self, name: str, **details: Any) -> Term:
        """A state that is an integer."""
        return self.state(name, kind="int", **details)

    def cycle(self, name: str, period: int, **details: Any) -> Term:
        """A counter that the caller takes from 0 to `period - 1` and round again."""
        return self.counter(name, period=period, **details)

    def update(self, state: Term, expression: Expression) -> None:
        """Give a state its value for the next step. A later call replaces an earlier one."""
        position = self._position(state)
        self._updates[position] = self.let(f"{self._states[position].name}_next", expression)

    def updated(self, state: Term) -> Scalar:
        """The value that the state is to have in the next step, so far."""
        return self._updates.get(self._position(state), state)

    def delay_line(self, name: str, length: int, **details: Any) -> Term:
        """The next entry of the canonical state: a vector whose element i was pushed i + 1 steps ago."""
        return self.state(name, length, line=True, **details)

    def push(self, line: Term, newest: Expression) -> None:
        """Give a delay line this step's scalar. Once for each line, before or after it is read."""
        position, value = self._position(line), as_real(self.value(newest))
        if position in self._pushes or not self._states[position].line or self.size(value):
            raise CodegenError(f"{self._states[position].name} takes no push here. A delay line takes one scalar.")
        self._pushes[position] = node_of(self.graph, value)

    def constant(self, name: str, numbers: ArrayLike, *, tunable: bool = False, **details: Any) -> Term:
        """A named scalar or vector, for tuned numbers. `details` are as in `Constant`. Plain numbers are folded."""
        array = np.array(numbers, dtype=np.int64 if details.get("kind") == "int" else np.float64)
        hint = identifier(self._hints.fresh(name))
        flat = array.ravel() if array.ndim else array
        constant = Constant(name if tunable else hint, flat, tunable=tunable, shape=array.shape, **details)
        return Term(self.graph, self.graph.constant(constant))

    def tuned(self, name: str, number: float, description: str, **details: Any) -> Scalar:
        """A named scalar, unless it is 0 or 1, which cost nothing."""
        return number if number in (0, 1) else self.constant(name, number, description=description, **details)

    def table(self, name: str, axes: Sequence[ArrayLike], numbers: ArrayLike, **details: Any) -> Term:
        """A map of one or two rising axes, for `Lookup` and `Slope`. `numbers[i, j]` is at point i of the first."""
        points, tunable = [np.array(axis, dtype=np.float64) for axis in axes], details.get("tunable", False)
        if len(points) not in (1, 2) or np.shape(numbers) != tuple(map(len, points)):
            raise CodegenError(f"The table {name!r} needs one or two axes, and one value for each of their points.")
        stem = name if tunable else identifier(name)
        named = tuple(
            Constant(f"{stem}_{letter}", axis, f"Axis {letter} of {stem}", "", tunable, axis.shape)
            for letter, axis in zip("xy", points, strict=False)
        )
        return self.constant(name, numbers, axes=named, **details)

    def section(self, comment: str) -> None:
        """Say what the following statements do. The C has it as a comment."""
        self.graph.origin = self.graph.origin._replace(comment=comment)

    def value(self, expression: Expression) -> Scalar:
        """The expression as a term or a number."""
        if isinstance(expression, list | tuple | np.ndarray | sympy.MatrixBase):
            return vectors.joined(self.graph, [as_real(self.value(piece)) for piece in expression])
        return Translation(self.graph)(expression) if isinstance(expression, sympy.Basic) else expression

    def let(self, name: str, expression: Expression) -> Scalar:
        """Evaluate a scalar, a vector or a condition here, and name it."""
        value, name = self.value(expression), self._hints.fresh(name)
        if isinstance(value, Term):
            self.graph.names.setdefault(value.index, name)
        return value

    def name_of(self, term: Term) -> str:
        return identifier(self.graph.names.get(term.index, "value"))

    def array(self, name: str, values: Any, *axes: Axis) -> Terms:
        """The values as a working array with named indices. The C keeps those that another function reads there."""
        array = terms(values, *(len(axis.labels) for axis in axes))
        for index in np.ndindex(array.shape):
            array[index] = self.element(name, array[index], *zip(axes, index, strict=True))
        return array

    def element(self, name: str, value: Scalar, *indices: tuple[Axis, int]) -> Scalar:
        """One value of a working array."""
        if not isinstance(value, Term):
            return value
        axes, index = zip(*indices, strict=True)
        labels = (axis.labels[place] for axis, place in indices)
        return self._copy(value, Place(identifier(name), index, axes), " ".join([name, *labels]))

    def store(self, state: Term, index: int, value: Scalar) -> Scalar:
        """The value, kept for now in an element of a state's array, as an algorithm that works in place does."""
        entry = self._states[position := self._position(state)]
        label = entry.axis.labels[index] if entry.axis else str(index)
        return self._copy(value, Place(position, (index,)), f"{entry.name} {label}")

    def define(self, name: str, value: Scalar) -> Scalar:
        """As `let`, but the C has a statement of that name even if the value already has another."""
        return self._copy(value, None, name)

    def linear(self, name: str, source: Expression, matrix: Any, offset: ArrayLike = 0.0) -> Term:
        """The vector `matrix @ source + offset`, from a dense or SciPy sparse matrix. Zeros cost nothing."""
        sparse = csr_array(matrix if issparse(matrix) else np.asarray(matrix), dtype=np.float64, copy=True)
        sparse.sum_duplicates()
        sparse.eliminate_zeros()
        offsets = np.broadcast_to(np.asarray(offset, dtype=np.float64), sparse.shape[:1])
        name = self._hints.fresh(name)
        return self._mapped("linear", name, source, Matrix(identifier(name), sparse, offsets), sparse.shape)

    def polynomial(self, name: str, source: Expression, powers: ArrayLike, coefficients: ArrayLike) -> Term:
        """A vector of polynomials: `powers` is (terms, variables), and `coefficients` (outputs, terms).

        A row of zero powers is the constant term. A zero coefficient costs nothing, and neither does a variable that
        no term uses, or whatever computes it.
        """
        weights, exponents = np.atleast_2d(np.asarray(coefficients, dtype=np.float64)), np.asarray(powers, np.int64)
        if exponents.ndim != 2 or len(exponents) != weights.shape[1] or (exponents < 0).any():
            raise CodegenError(f"{name} needs one row of powers, none negative, for each coefficient.")
        name = self._hints.fresh(name)
        data = Polynomials(identifier(name), exponents, weights)
        return self._mapped("polynomial", name, source, data, (len(weights), exponents.shape[1]))

    @contextmanager
    def function(self, name: str, comment: str, reused: bool = False) -> Iterator[None]:
        """What is computed in this block is a function of the C. Blocks that come out the same share one.

        A block that is `reused` takes and gives what differs from call to call through an `array`.
        """
        region = Region("function", self.graph.origin.region, identifier(name), comment, reused=reused)
        with self._inside(self.graph.open_region(region)):
            yield

    def repeat(
        self, count: int, initial: Mapping[str, Expression], body: Callable[..., Sequence[Expression]]
    ) -> list[Term]:
        """Apply `body` `count` times in a loop, and return the final values.

        `body` is called once, with one value for each entry of `initial`, and returns their following values in that
        order. It may read earlier values. An entry that starts as `index()` counts the turns, and can pick elements.
        """
        graph, origin = self.graph, self.graph.origin
        if count < 1:
            raise CodegenError(f"A repeat runs at least once, not {count} times.")
        starts = {name: node_of(graph, self.value(start)) for name, start in initial.items()}
        graph.open_loop(graph.open_region(Region("loop", origin.region, comment=origin.comment, count=count)))
        currents = [self.let(name, Term(graph, graph.carry(start))) for name, start in starts.items()]
        following = {
            current.index: self._sized(self.value(value), current, self.name_of(current))
            for current, value in zip(currents, body(*currents), strict=True)
        }
        finals = graph.close_loop(following)
        graph.origin = origin
        return [Term(graph, finals[current.index]) for current in currents]

    def index(self, first: int = 0) -> Term:
        """An integer for a loop to start counting from."""
        return Term(self.graph, self.graph.literal(first, "int"))

    @contextmanager
    def instances(self, count: int) -> Iterator[None]:
        """Write one instance's arithmetic in this block, on vectors of `count`. The C has one loop over them all."""
        origin = self.graph.origin
        with self._inside(self.graph.open_region(Region("map", origin.region, comment=origin.comment, count=count))):
            yield

    def branch(
        self,
        condition: Expression,
        then: Callable[[], Sequence[Scalar]],
        otherwise: Callable[[], Sequence[Scalar]],
        group: str = "",
    ) -> list[Scalar]:
        """The values of one arm or of the other. The C computes only those, and a step costs as the dearer arm.

        Of the branches of one `group`, a step takes the first arm of at most one, and their other arms compute nothing.
        """
        holds, origin = as_condition(self.value(condition)), self.graph.origin
        if self.size(holds):
            raise CodegenError("A branch needs one condition, and not a vector of them.")
        first = self.graph.open_region(Region("then", origin.region, group, comment=origin.comment))
        self.graph.open_region(Region("else", origin.region))
        arms = []
        for region, arm in enumerate((then, otherwise), first):
            with self._inside(region):
                arms.append([self.value(value) for value in arm()])
        return [select(holds, a, b, branch=first) for a, b in zip(*arms, strict=True)]

    def phases(self, counter: Term, arms: Sequence[Callable[[], Sequence[Scalar]]], first: int = 0) -> list[Scalar]:
        """The values of the arm that the counter names, or else of the last."""
        if len(arms) == 1:
            return list(arms[0]())
        return self.branch(apply("eq", counter, first), arms[0], lambda: self.phases(counter, arms[1:], first + 1))

    @contextmanager
    def restoring(self) -> Iterator[Scalar]:
        """What is written in this block runs in `NAME_restore`. Yields the seconds spent off: finite, at least 0.

        It reads constants and states, which hold the saved values if they persist, and otherwise zero.
        """
        graph, origin = self.graph, self.graph.origin
        graph.forget_arithmetic()
        graph.origin, step_updates, self._updates = Origin(), self._updates, self._restored
        seconds = Term(graph, graph.node("input", (), SECONDS_OFF, "real", None))
        yield self.let("seconds_off", clamp(seconds, 0.0, graph.format.largest))
        graph.forget_arithmetic()
        graph.origin, self._updates = origin, step_updates

    def size(self, expression: Expression) -> int | None:
        """The length of a vector, or None for a scalar."""
        return vectors.size_of(self.value(expression))

    def elements(self, vector: Expression) -> list[Scalar]:
        """The scalars of a vector."""
        return vectors.elements(self.value(vector))

    def rejoined(self, elements: Sequence[Scalar]) -> Scalar:
        """The vector, of numbers or of conditions, that these are the elements of. One scalar stays one."""
        return vectors.joined(self.graph, elements) if elements[1:] else elements[0]

    def finish(
        self, *, notes: Sequence[str] = (), macros: Sequence[Macro] = (), metadata: Mapping[str, str] | None = None
    ) -> Program:
        """The program so far. To add notes once its cost is known, use `dataclasses.replace`."""
        graph, status = self.graph, [self._status[mask] for mask in sorted(self._status)]
        if self._pushes.keys() & self._updates.keys():
            raise CodegenError("A delay line that takes a push takes no update.")
        step = Procedure(
            graph,
            tuple(parts for _, parts in self._outputs),
            tuple(node_of(graph, holds, "bool") for _, holds in status),
            self._stored(self._updates),
            dict(sorted(self._pushes.items())),
        )
        saved = [(state.name, state.size, state.unit, state.axis) for state in self._states if state.persist]
        return Program(
            self._name,
            tuple(self._inputs),
            tuple(port for port, _ in self._outputs),
            tuple(self._states),
            tuple(bit for bit, _ in status),
            step,
            Procedure(graph, updates=self._stored(self._restored)),
            layout_identifier(self._name, self._arithmetic, saved, self.record_meaning) if saved else 0,
            self._arithmetic,
            tuple(notes),
            tuple(macros),
            dict(metadata or {}),
            *self._structs,
            unroll=self.unroll,
        )

    def _leaf(self, op: str, position: int, name: str, kind: Kind, size: int | None) -> Term:
        if size == 0:
            raise CodegenError(f"{name!r} is a vector without elements.")
        leaf: Term = self.let(name, Term(self.graph, self.graph.node(op, (), position, kind, size)))
        return leaf

    def _position(self, state: Term) -> int:
        node = self.graph.nodes[state.index]
        if node.op != "state":
            raise CodegenError(f"{self.name_of(state)} is updated, but is not a state.")
        return int(node.data)

    def _copy(self, value: Scalar, place: Place | None, name: str) -> Scalar:
        if not isinstance(value, Term) or (place and self.graph.nodes[value.index].data == place):
            return value
        return self.let(name, term_of(self.graph, self.graph.copy(value.index, place)))

    def _mapped(self, op: str, name: str, source: Expression, data: object, shape: tuple[int, ...]) -> Term:
        vector = self.value([source])
        if vector.size != shape[1]:
            raise CodegenError(f"{identifier(name)} takes {shape[1]} values, and is given {vector.size}.")
        index = self.graph.node(op, (vector.index,), data, "real", shape[0])
        self.graph.names[index] = name
        return Term(self.graph, index)

    def _sized(self, value: Scalar, like: Term, name: str) -> int:
        """The node of a value of that size and kind. A scalar fills a vector."""
        graph, given = self.graph, self.size(value)
        if like.kind == "real":
            value = as_real(value)
        elif isinstance(value, Term) and value.kind != like.kind:
            value = apply("to_int", as_real(value))
        index = node_of(graph, value, like.kind)
        if given is None and like.size is not None:
            return graph.concat([index] * like.size)
        if (given or 1) != (like.size or 1):
            raise CodegenError(f"{name} has {like.size or 1} elements, and is given {given}.")
        return index if like.size else graph.pick(index, 0)

    def _stored(self, updates: Mapping[int, Scalar]) -> dict[int, Parts]:
        stored: dict[int, Parts] = {}
        for position, state in enumerate(self._states):
            if position in updates:
                like = Term(self.graph, self.graph.node("state", (), position, state.kind, state.size))
                stored[position] = (self._sized(updates[position], like, state.name),)
        return stored

    @contextmanager
    def _inside(self, region: int) -> Iterator[None]:
        outer, self.graph.origin = self.graph.origin, Origin(region)
        yield
        self.graph.origin = outer
