"""A plant and its fixed step as a program."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import sympy
from scipy.sparse import csr_array

from estigen.arrays import Floats
from estigen.building.export.plant.nominal import Runs
from estigen.building.export.plant.ports import c_name, outputs_of
from estigen.building.export.plant.stepping import Stepper, oscillator_rows
from estigen.codegen.builder import Builder
from estigen.codegen.functions import Concat, Fails, Finite, Largest, Pick, Select, Slice, Total
from estigen.codegen.names import Namer
from estigen.codegen.program import NOT_FINITE, Arithmetic, Macro, Program
from estigen.data.recordings import Wrap
from estigen.model.frames import Frame, imposed, rates
from estigen.model.lines import Rows
from estigen.search.guards import lower_wrap

FRESH, GIVEN, RUNNING, SPOILT = range(4)
"""The values of the state's last member, `phase`. With `GIVEN` the caller has filled in the others.

`SPOILT` remembers a value that was not finite, which a bound or a `where` may since have hidden.
"""
_UNROLLED = 4
"""Any longer vector, and so every grid, is worked on in loops."""
_NOT_FINITE = "An output is not finite, or an input or a state has not been since the start"


class _Values:
    """The algebra of a program's values."""

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._constants: dict[str, sympy.Expr] = {}

    def constant(self, name: str, numbers: Floats) -> sympy.Expr:
        if name not in self._constants:
            self._constants[name] = self._b.constant(name[:24], numbers)
        return self._constants[name]

    def part(self, vector: sympy.Expr, rows: Rows) -> sympy.Expr:
        if isinstance(rows, int):
            return Pick(vector, rows)
        return vector if rows == slice(0, self._b.size(vector)) else Slice(vector, rows.start, rows.stop)

    def join(self, parts: Sequence[sympy.Expr]) -> sympy.Expr:
        return parts[0] if len(parts) == 1 and self._b.size(parts[0]) else Concat(*parts)

    def linear(self, name: str, matrix: csr_array, vector: sympy.Expr) -> sympy.Expr:
        return self._b.linear(name, vector, matrix)

    def largest(self, vector: sympy.Expr) -> sympy.Expr:
        return self._b.let("largest", Largest(vector))

    def evaluate(
        self, name: str, expression: sympy.Basic, value: Callable[[sympy.Symbol], sympy.Expr], size: int | None
    ) -> sympy.Expr:
        # Naming each argument keeps SymPy from reordering the user's arithmetic around it.
        symbols = sorted(expression.free_symbols, key=str)
        named = {s: v if (v := value(s)).is_Symbol else self._b.let(s.name, v) for s in symbols}
        result = self._b.let(name, expression.xreplace(named))
        return result if size is None or self._b.size(result) else Concat(*[result] * size)


def model_program(runs: Runs, stepper: Stepper) -> Program:
    spec, lines = runs.spec, runs.lines
    arithmetic: Arithmetic = "float64" if spec.design.arithmetic == "float64" else "float32"
    b = Builder(f"{spec.name}_model", arithmetic, inputs_name="inputs", outputs_name="outputs")
    values, given = _Values(b), _declare_given(b, runs)
    members = _declare_states(b, runs)
    phase = b.state("phase", description="0 starts from the spec's initial state, 1 from the members above")

    b.section("Start from the spec's initial state, or from the caller's")
    start = b.let("start", Select(phase < GIVEN, b.constant("initial", runs.start), values.join(list(members))))
    state = b.let(
        "now", Select(phase < RUNNING, values.join(list(imposed(lines, values, start, given).values())), start)
    )

    b.section("Give the outputs of this instant")
    frame = Frame(
        lines, values, {**given, **{s: values.part(state, r) for s, r in lines.state_rows.items()}}.__getitem__
    )
    for output in outputs_of(runs):
        value = b.let(output.name, frame.output(output.expression, output.shape, output.name))
        b.status(NOT_FINITE, "NOT_FINITE", Fails(Finite(value)), _NOT_FINITE)
        value = _wrapped(b, value, output.wrap)
        angle = {"range": output.wrap, "wraps": True} if output.wrap else {}
        b.output(output.name, value, unit=output.unit, description=output.description, **angle)

    b.section(f"Advance by one sample, in {stepper}")

    def checked(vector: sympy.Expr, health: sympy.Expr) -> sympy.Expr:
        return b.let("health", Select(Finite(Total(vector)), health, SPOILT))

    def substep(y: sympy.Expr, health: sympy.Expr) -> list[sympy.Expr]:
        y = _substep(b, values, runs, stepper, y, given)
        held = values.join(list(imposed(lines, values, y, given).values())) if lines.saturates else y
        return [held, checked(y, health)]

    inputs = [given[symbol] for symbol in lines.input_rows]
    first = {"state": state, "health": checked(Concat(start, *inputs), Select(phase < SPOILT, RUNNING, SPOILT))}
    state, health = b.repeat(stepper.count, first, substep) if stepper.count > 1 else substep(*first.values())
    state = _tidied(b, values, runs, b.let("advanced", state), given)
    for member, rows in members.items():
        b.update(member, values.part(state, rows))
    b.update(phase, health)
    b.status(NOT_FINITE, "NOT_FINITE", health > RUNNING, _NOT_FINITE)
    macros = [Macro("SAMPLE_TIME", spec.sample_time, "Seconds between steps")]
    macros += [
        Macro(f"POINTS_{axis + 1}", line.points, f"Grid points along {line.name}")
        for axis, line in enumerate(lines.grid.lines)
    ]
    program = b.finish(notes=_notes(runs, stepper), macros=macros, metadata={"sample_time": repr(spec.sample_time)})
    return replace(program, unroll=_UNROLLED) if spec.fields else program


def _declare_given(b: Builder, runs: Runs) -> dict[sympy.Symbol, sympy.Expr]:
    spec, lines, namer, given = runs.spec, runs.lines, Namer(), {}
    for symbol, rows in lines.input_rows.items():
        entry, size = spec.inputs[symbol.name], None if isinstance(rows, int) else lines.grid.size
        given[symbol] = b.input(c_name(namer, symbol.name), size, unit=entry.unit, description=entry.description)
    for symbol in lines.model.parameters:
        each = spec.parameters[symbol.name]
        given[symbol] = b.constant(symbol.name, each.mean, unit=each.unit, description=each.description, tunable=True)
    for name, table in spec.tables.items():
        given[sympy.Symbol(name)] = b.table(
            name, table.axes, table.values, unit=table.unit, description=table.description, tunable=table.tunable
        )
    return given


def _declare_states(b: Builder, runs: Runs) -> dict[sympy.Expr, Rows]:
    """The members of the state, each with its rows in the simulator's."""
    lines = runs.lines
    members: dict[sympy.Expr, Rows] = {
        b.state(symbol.name, unit=state.unit, description=state.description): row
        for row, (symbol, state) in enumerate(lines.model.states.items())
    }
    for name, field in runs.spec.fields.items():
        members[b.state(name, lines.grid.size, unit=field.unit, description=field.description)] = lines.nodes(name)
        if size := lines.rows(name).stop - lines.nodes(name).stop:
            edges = b.state(f"{name}_edges", size, description="The derivatives that the boundary last gave")
            members[edges] = slice(lines.nodes(name).stop, lines.rows(name).stop)
    return members


def _substep(
    b: Builder, values: _Values, runs: Runs, stepper: Stepper, y: sympy.Expr, given: dict[sympy.Symbol, sympy.Expr]
) -> sympy.Expr:
    tableau, h = stepper.tableau, runs.spec.sample_time / stepper.count
    stages: list[sympy.Expr] = []

    def plus(start: sympy.Expr, weights: Floats) -> sympy.Expr:
        terms = [
            weight * stage
            for weight, stage in zip(weights.tolist(), stages, strict=False)
            if abs(weight) > 1e-14 * np.abs(weights).max()
        ]
        # The small terms are summed first, so that only one rounding is at the size of the state.
        return b.let("sum", start + b.let("change", sympy.Add(*terms))) if terms else start

    for ahead, carried in zip(tableau.ahead, tableau.carried, strict=True):
        stage = b.let("slope", rates(runs.lines, values, plus(y, h * ahead), given))
        stages.append(stage if stepper.damping is None else b.linear("damped", plus(stage, carried), stepper.damping))
    return plus(y, h * tableau.weights)


def _tidied(
    b: Builder, values: _Values, runs: Runs, state: sympy.Expr, given: dict[sympy.Symbol, sympy.Expr]
) -> sympy.Expr:
    """With its boundary conditions imposed, its angles wrapped and its oscillators on their circles."""
    parts = list(imposed(runs.lines, values, state, given).values())
    for row, entry in enumerate(runs.lines.model.states.values()):
        parts[row] = _wrapped(b, parts[row], entry.wrap)
    for row in oscillator_rows(runs):
        scale = b.let("onto circle", 1.5 - 0.5 * b.let("radius squared", parts[row] ** 2 + parts[row + 1] ** 2))
        parts[row : row + 2] = [parts[row] * scale, parts[row + 1] * scale]
    return b.let("next", values.join(parts))


def _wrapped(b: Builder, angle: sympy.Expr, wrap: Wrap) -> sympy.Expr:
    return angle if wrap is None else lower_wrap(b, "angle", angle, wrap)


def _notes(runs: Runs, stepper: Stepper) -> list[str]:
    spec = runs.spec
    notes = [f"The plant {spec.name}, at its nominal parameters and without noise.", ""]
    notes += [f"d{name}/dt = {state.rate}" for name, state in spec.states.items()]
    notes += [f"d{name}/dt = {field.rate}" for name, field in spec.fields.items()]
    notes += [f"{name} = {text}" for name, text in spec.definitions.items()]
    notes += [f"{name} = {entry.mean:.9g}" for name, entry in spec.parameters.items()]
    for line in runs.lines.grid.lines:
        kind = "periodic, " * line.periodic
        notes.append(f"{line.name}[i] = {line.low:.9g} + {line.spacing:.9g} i: {kind}differences of order {line.order}")
    return [
        *notes,
        "",
        f"A step gives the outputs of this instant, then holds the inputs for {spec.sample_time:g} s.",
        f"It takes {stepper}.",
    ]
