"""Writing a program. A fragment is a plain function that takes the builder and values, and returns values.

>>> from estigen.codegen.functions import Clamp, Fails, Finite, Pick, Select
>>> b = Builder("demo")
>>> angle = b.input("angle", unit="rad")
>>> past = b.delay_line("angle_past", 2)
>>> b.section("Hold the last good sample")
>>> good = b.let("good", Finite(angle))
>>> held = b.let("held", Select(good, angle, Pick(past, 0)))
>>> b.push(past, held)
>>> rate = b.linear("rate", [held, past], [[50.0, 0.0, -50.0]])
>>> b.output("speed", Clamp(Pick(rate, 0), -9, 9), unit="rad/s", range=(-9, 9))
>>> b.status(4, "NOT_FINITE", Fails(good), "A sensor value was not finite")
>>> program = b.finish(notes=["speed = (angle[k] - angle[k-2]) / 0.02"])

The names of inputs, outputs and tunable values are the user's, and are kept exactly. Any other name is a hint: any
text will do, and one that is taken gets a number. Wherever a vector is wanted, a list of scalars and vectors will do.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from estigen.codegen.errors import CodegenError
from estigen.codegen.functions import Concat, Largest, Pick, Slice, Total
from estigen.codegen.program import (
    SECONDS_OFF,
    Arithmetic,
    Block,
    Carried,
    Constant,
    Delay,
    Linear,
    Macro,
    Polynomial,
    Port,
    Program,
    Repeat,
    Routine,
    Stage,
    State,
    StatusBit,
    Table,
    Value,
)

Expression = Any
"""A SymPy expression or condition, a number, or a list of those for a vector."""


class Builder:
    """Collects ports, constants and stages, in the order in which they are declared."""

    def __init__(
        self,
        name: str,
        arithmetic: Arithmetic = "float32",
        *,
        inputs_name: str = "sensors",
        outputs_name: str = "estimates",
    ) -> None:
        self._empty = Program(
            name, (), (), (), (), (), (), Routine(), Routine(), arithmetic, (), (), {}, inputs_name, outputs_name
        )
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []
        self._states: list[State] = []
        self._status: dict[int, StatusBit] = {}
        self._constants: list[Constant] = []
        self._tables: list[Table] = []
        self._stages: list[Stage] = []
        self._assignments: list[tuple[Value, sympy.Basic]] = []
        self._updates: dict[Value, sympy.Basic] = {}
        self._restore = Routine()
        self._comment = ""
        self._uses = {SECONDS_OFF.name: 1}
        self._sizes: dict[Value, int] = {}

    def input(self, name: str, size: int | None = None, **details: Any) -> Value:
        """The next input. `details` are `unit`, `description`, `range` and `wraps`, as in `Port`."""
        self._inputs.append(Port(name, self._fresh(name, size), size, **details))
        return self._inputs[-1].value

    def flag(self, name: str, description: str = "") -> Value:
        """The next input, a `bool` such as `<sensor>_valid`. It is a condition."""
        return self.input(name, description=description, flag=True)

    def output(self, name: str, expression: Expression, **details: Any) -> None:
        """The next output, an array if the expression is a vector. `details` are as for `input`."""
        value = self.let(name, expression)
        self._outputs.append(Port(name, value, self.size(value), **details))

    def status(self, mask: int, name: str, condition: Expression, description: str = "") -> None:
        """Set a bit of the status, `NAME_<name>` in C, when the condition holds. Calls for the same bit add up."""
        bit = self._status.get(mask, StatusBit(mask, name, description, ()))
        self._status[mask] = replace(bit, conditions=(*bit.conditions, _expression(condition)))

    def state(
        self, name: str, size: int | None = None, *, unit: str = "", description: str = "", persist: bool = False
    ) -> Value:
        """The next entry of the canonical state, as it is when the step begins. Without an `update` it stays."""
        self._states.append(State(self._fresh(name, size), size, unit, description, persist=persist))
        return self._states[-1].value

    def update(self, state: Value, expression: Expression) -> None:
        """Give a state its value for the next step. A later call replaces an earlier one."""
        self._updates[state] = self.let(f"{state.name}_next", expression)

    def updated(self, state: Value) -> Value:
        """The value that the state is to have in the next step, so far. A guard can wrap it in a new `update`."""
        following: Value = self._updates.get(state, state)
        return following

    def delay_line(
        self, name: str, length: int, *, unit: str = "", description: str = "", persist: bool = False
    ) -> Value:
        """The next entry of the canonical state: a vector whose element i was pushed i + 1 steps ago."""
        self._states.append(State(self._fresh(name, length), length, unit, description, True, persist))
        return self._states[-1].value

    def push(self, line: Value, newest: Expression) -> None:
        """Give a delay line this step's scalar. Once for each line, before or after it is read."""
        self._add(Delay(line, _expression(newest), self._comment))

    def constant(
        self, name: str, numbers: ArrayLike, *, unit: str = "", description: str = "", tunable: bool = False
    ) -> Value:
        """A named scalar or vector, for fitted or calibratable numbers. Plain numbers in expressions are folded."""
        array = np.array(numbers, dtype=np.float64)
        value = self._fresh(name, array.size if array.ndim else None)
        self._constants.append(Constant(name if tunable else value.name, value, array, unit, description, tunable))
        return value

    def table(
        self,
        name: str,
        axes: Sequence[ArrayLike],
        numbers: ArrayLike,
        *,
        unit: str = "",
        description: str = "",
        tunable: bool = False,
    ) -> Value:
        """A map of one or two axes: the first argument of `Lookup` and `Slope`."""
        value = self._fresh(name, None)
        points = tuple(np.array(axis, dtype=np.float64) for axis in axes)
        array = np.array(numbers, dtype=np.float64)
        self._tables.append(Table(name if tunable else value.name, value, points, array, unit, description, tunable))
        return value

    def section(self, comment: str) -> None:
        """Say what the following stages do. The C has it as a comment."""
        self._close_block()
        self._comment = comment

    def let(self, name: str, expression: Expression) -> Value:
        """Evaluate a scalar, a vector or a condition here, and name it."""
        expression = _expression(expression)
        value = self._fresh(name, self.size(expression))
        self._assignments.append((value, expression))
        return value

    def linear(self, name: str, source: Expression, matrix: Any, offset: ArrayLike = 0.0) -> Value:
        """The vector `matrix @ source + offset`, from a dense or SciPy sparse matrix. Zeros cost nothing."""
        sparse = csr_array(matrix if issparse(matrix) else np.asarray(matrix), dtype=np.float64, copy=True)
        sparse.sum_duplicates()
        sparse.eliminate_zeros()
        result = self._fresh(name, sparse.shape[0])
        offsets = np.broadcast_to(np.asarray(offset, dtype=np.float64), sparse.shape[:1])
        self._add(Linear(result, _expression(source), sparse, offsets, self._comment))
        return result

    def polynomial(self, name: str, source: Expression, powers: ArrayLike, coefficients: ArrayLike) -> Value:
        """A vector of polynomials: `powers` is (terms, variables), and `coefficients` (outputs, terms).

        A row of zero powers is the constant term. A zero coefficient costs nothing, and neither does a variable that
        no term uses, or whatever computes it.
        """
        weights = np.atleast_2d(np.asarray(coefficients, dtype=np.float64))
        result = self._fresh(name, len(weights))
        self._add(Polynomial(result, _expression(source), np.asarray(powers, dtype=np.int64), weights, self._comment))
        return result

    def repeat(
        self, count: int, initial: Mapping[str, Expression], body: Callable[..., Sequence[Expression]]
    ) -> list[Value]:
        """Apply `body` `count` times in a loop, and return the final values.

        `body` is called once, with one value for each entry of `initial`, and returns their following values in that
        order. It may add stages and read earlier values. What it names cannot be read after the loop.
        """
        starts = {name: _expression(start) for name, start in initial.items()}
        currents = [self._fresh(name, self.size(start)) for name, start in starts.items()]
        comment = self._comment
        with self._nested() as stages:
            following = [_expression(value) for value in body(*currents)]
        finals = [self._fresh(f"{current.name}_final", self.size(current)) for current in currents]
        carried = tuple(Carried(*parts) for parts in zip(currents, starts.values(), following, finals, strict=True))
        self._add(Repeat(count, carried, tuple(stages), comment))
        return finals

    @contextmanager
    def restoring(self) -> Iterator[Value]:
        """Stages and updates in this block run in `NAME_restore`. Yields the seconds spent off: finite, at least 0.

        They read constants and states, which hold the saved values if they persist, and otherwise zero.
        """
        step_updates, self._updates = self._updates, dict(self._restore.updates)
        with self._nested() as stages:
            self._comment = ""
            yield SECONDS_OFF
        self._restore = Routine((*self._restore.stages, *stages), self._updates)
        self._updates = step_updates

    def size(self, expression: Expression) -> int | None:
        """The length of a vector, or None for a scalar."""
        expression = _expression(expression)
        if not expression.args:
            return self._sizes.get(expression)
        if isinstance(expression, Pick | Largest | Total):
            return None
        if isinstance(expression, Slice):
            return len(range(*map(int, expression.args[1:])))
        sizes = [self.size(argument) for argument in expression.args]
        return sum(size or 1 for size in sizes) if isinstance(expression, Concat) else next(filter(None, sizes), None)

    def elements(self, vector: Expression) -> list[sympy.Expr]:
        """The scalars of a vector."""
        vector = _expression(vector)
        size = self.size(vector)
        return [vector] if size is None else [Pick(vector, index) for index in range(size)]

    def finish(
        self, *, notes: Sequence[str] = (), macros: Sequence[Macro] = (), metadata: Mapping[str, str] | None = None
    ) -> Program:
        """The program so far. To add notes once its cost is known, use `dataclasses.replace`."""
        self._close_block()
        return replace(
            self._empty,
            inputs=tuple(self._inputs),
            outputs=tuple(self._outputs),
            states=tuple(self._states),
            status=tuple(self._status[mask] for mask in sorted(self._status)),
            constants=tuple(self._constants),
            tables=tuple(self._tables),
            step=Routine(tuple(self._stages), dict(self._updates)),
            restore=self._restore,
            notes=tuple(notes),
            macros=tuple(macros),
            metadata=dict(metadata or {}),
        )

    def _fresh(self, hint: str, size: int | None) -> Value:
        if size == 0:
            raise CodegenError(f"{hint!r} is a vector without elements.")
        name = stem = "_".join(re.findall("[A-Za-z0-9]+", hint)) or "value"
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 1
        value = Value(name)
        if size is not None:
            self._sizes[value] = size
        return value

    def _add(self, stage: Stage) -> None:
        self._close_block()
        self._stages.append(stage)

    def _close_block(self) -> None:
        if self._assignments:
            self._stages.append(Block(tuple(self._assignments), self._comment))
            self._assignments = []

    @contextmanager
    def _nested(self) -> Iterator[list[Stage]]:
        self._close_block()
        outer, comment = self._stages, self._comment
        self._stages = []
        yield self._stages
        self._close_block()
        self._stages, self._comment = outer, comment


def _expression(given: Expression) -> sympy.Basic:
    if isinstance(given, sympy.Basic) and not isinstance(given, sympy.MatrixBase):
        return given
    if isinstance(given, list | tuple | np.ndarray | sympy.MatrixBase):
        return Concat(*map(_expression, given))
    return sympy.true if given is True else sympy.false if given is False else sympy.Float(float(given))
