"""A plant and its fixed step as a program."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import sympy
from scipy.sparse import csr_array

from estigen.arrays import Floats
from estigen.building.export.plant.nominal import Runs
from estigen.building.export.plant.ports import c_name, outputs_of
from estigen.building.export.plant.stepping import FixedStep, oscillator_rows
from estigen.codegen.builder import Builder
from estigen.codegen.expressions import Translation
from estigen.codegen.names import Namer
from estigen.codegen.operations import Arithmetic
from estigen.codegen.program import NOT_FINITE, Macro, Program
from estigen.codegen.terms import Scalar, fails, finite, select
from estigen.codegen.vectors import part, pick, reduced
from estigen.data.recordings import Wrap
from estigen.model.frames import Frame, imposed, rates
from estigen.model.lines import Rows
from estigen.model.parameters import tunable_constants
from estigen.search.guard_code import wrap_angle
from estigen.spec.elements import first_elements, wholes
from estigen.spec.rotations import normalised

GIVEN, RUNNING, SPOILT = 1, 2, 3
"""The values of the state's last member, `phase`, which starts at 0. With `GIVEN` the caller has filled in the others.

`SPOILT` remembers a value that was not finite, which a bound or a `where` may since have hidden.
"""
_UNROLLED = 4
"""Any longer vector, and so every grid, is worked on in loops."""
_NOT_FINITE = "An output is not finite, or an input or a state has not been since the start"


class _Values:
    """The algebra of a program's values."""

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._constants: dict[str, Scalar] = {}

    def constant(self, name: str, numbers: Floats) -> Scalar:
        if name not in self._constants:
            self._constants[name] = self._b.constant(name[:24], numbers)
        return self._constants[name]

    def part(self, vector: Scalar, rows: Rows) -> Scalar:
        if isinstance(rows, int):
            return pick(vector, rows)
        return vector if rows == slice(0, self._b.size(vector)) else part(vector, range(rows.start, rows.stop))

    def join(self, parts: Sequence[Scalar]) -> Scalar:
        return parts[0] if len(parts) == 1 and self._b.size(parts[0]) else self._b.value(list(parts))

    def linear(self, name: str, matrix: csr_array, vector: Scalar) -> Scalar:
        return self._b.linear(name, vector, matrix)

    def largest(self, vector: Scalar) -> Scalar:
        return self._b.let("largest", reduced("largest", vector))

    def evaluate(
        self, name: str, expression: sympy.Basic, value: Callable[[sympy.Symbol], Scalar], size: int | None
    ) -> Scalar:
        b, values = self._b, {symbol: value(symbol) for symbol in sorted(expression.free_symbols, key=str)}
        with b.instances(size) if size else nullcontext():
            result = b.let(name, Translation(b.graph, values).real(expression))
        return result if size is None or b.size(result) else b.value([result] * size)


def model_program(runs: Runs, fixed_step: FixedStep) -> Program:
    spec, lines = runs.spec, runs.lines
    arithmetic: Arithmetic = "float64" if spec.design.arithmetic == "float64" else "float32"
    b = Builder(f"{spec.name}_model", arithmetic, inputs_name="inputs", outputs_name="outputs")
    values, given = _Values(b), _declare_given(b, runs)
    members = _declare_states(b, runs)
    phase = b.state("phase", description="0 starts from the spec's initial state, 1 from the members above")

    b.section("Start from the spec's initial state, or from the caller's")
    start = b.let("start", select(phase < GIVEN, b.constant("initial", runs.start), values.join(list(members))))
    state = b.let(
        "now", select(phase < RUNNING, values.join(list(imposed(lines, values, start, given).values())), start)
    )

    b.section("Give the outputs of this instant")
    frame = Frame(
        lines, values, {**given, **{s: values.part(state, r) for s, r in lines.state_rows.items()}}.__getitem__
    )
    for output in outputs_of(runs):
        parts = [frame.output(expression, output.shape, output.name) for expression in output.expressions]
        value = b.let(output.name, parts if output.is_vector else parts[0])
        b.status(NOT_FINITE, "NOT_FINITE", fails(abs(value) <= b.graph.format.largest), _NOT_FINITE)
        value = _wrapped(b, value, output.wrap)
        angle = {"range": output.wrap, "wraps": True} if output.wrap else {}
        b.output(output.name, value, unit=output.unit, description=output.description, **angle)

    b.section("Advance by one sample" + f", in {fixed_step}" * _flows(runs))

    def checked(vector: Scalar, health: Scalar) -> Scalar:
        return b.let("health", select(finite(reduced("total", vector)), health, SPOILT))

    def substep(y: Scalar, health: Scalar) -> list[Scalar]:
        y = _substep(b, values, runs, fixed_step, y, given)
        held = values.join(list(imposed(lines, values, y, given).values())) if lines.saturates else y
        return [held, checked(y, health)]

    inputs = [given[symbol] for symbol in lines.input_rows]
    first = {"state": state, "health": checked(b.value([start, *inputs]), select(phase < SPOILT, RUNNING, SPOILT))}
    state, health = first.values()
    if _flows(runs):
        state, health = b.repeat(fixed_step.count, first, substep) if fixed_step.count > 1 else substep(state, health)
    if updates := lines.model.updates:
        rows_now = enumerate(lines.model.states)
        state = values.join(
            [frame.scalar(updates[x], f"next {x}") if x in updates else pick(state, i) for i, x in rows_now]
        )
        health = checked(state, health)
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
    program = b.finish(notes=_notes(runs, fixed_step), macros=macros, metadata={"sample_time": repr(spec.sample_time)})
    return replace(program, unroll=_UNROLLED) if spec.fields else program


def _flows(runs: Runs) -> bool:
    """Whether anything moves between the samples."""
    return len(runs.lines.model.updates) < runs.lines.state_size


def _declare_given(b: Builder, runs: Runs) -> dict[sympy.Symbol, Scalar]:
    spec, lines, namer, given = runs.spec, runs.lines, Namer(), dict[sympy.Symbol, Scalar]()
    for name, elements in wholes(symbol.name for symbol in lines.input_rows).items():
        entry, symbols = spec.inputs[elements[0]], list(map(sympy.Symbol, elements))
        size = entry.size if isinstance(lines.input_rows[symbols[0]], int) else lines.grid.size
        port = b.input(c_name(namer, name), size, unit=entry.unit, description=entry.description)
        given |= zip(symbols, b.elements(port) if entry.size else [port], strict=True)
    given |= tunable_constants(b, {symbol: spec.parameters[symbol.name] for symbol in lines.model.parameters})
    for name, table in spec.tables.items():
        given[sympy.Symbol(name)] = b.table(
            name, table.axes, table.values, unit=table.unit, description=table.description, tunable=table.tunable
        )
    return given


def _declare_states(b: Builder, runs: Runs) -> dict[Scalar, Rows]:
    """The members of the state, each with its rows in the simulator's."""
    lines = runs.lines
    members: dict[Scalar, Rows] = {}
    row = 0
    for name, state in first_elements({symbol.name: each for symbol, each in lines.model.states.items()}).items():
        member = b.state(name, state.size, unit=state.unit, description=state.description)
        members[member] = slice(row, row + state.size) if state.size else row
        row += state.size or 1
    for name, field in runs.spec.fields.items():
        members[b.state(name, lines.grid.size, unit=field.unit, description=field.description)] = lines.nodes(name)
        if size := lines.rows(name).stop - lines.nodes(name).stop:
            edges = b.state(f"{name}_edges", size, description="The derivatives that the boundary last gave")
            members[edges] = slice(lines.nodes(name).stop, lines.rows(name).stop)
    return members


def _substep(
    b: Builder, values: _Values, runs: Runs, fixed_step: FixedStep, y: Scalar, given: dict[sympy.Symbol, Scalar]
) -> Scalar:
    tableau, h = fixed_step.tableau, runs.spec.sample_time / fixed_step.count

    def slope(_stage: int, at: Scalar) -> Scalar:
        return b.let("slope", rates(runs.lines, values, b.let("stage", at), given))

    def damped(stage: Scalar) -> Scalar:
        return stage if fixed_step.damping is None else b.linear("damped", stage, fixed_step.damping)

    # The small terms are summed first, so that only one rounding is at the size of the state.
    return b.let("sum", y + b.let("change", tableau.increment(slope, damped, y, h)[0]))


def _tidied(b: Builder, values: _Values, runs: Runs, state: Scalar, given: dict[sympy.Symbol, Scalar]) -> Scalar:
    """With its boundary conditions imposed, its angles wrapped, and its oscillators and rotations of length 1."""
    parts = list(imposed(runs.lines, values, state, given).values())
    for row, entry in enumerate(runs.lines.model.states.values()):
        parts[row] = _wrapped(b, parts[row], entry.wrap)
    for row in oscillator_rows(runs):
        scale = b.let("onto circle", 1.5 - 0.5 * b.let("radius squared", parts[row] ** 2 + parts[row + 1] ** 2))
        parts[row : row + 2] = [parts[row] * scale, parts[row + 1] * scale]
    for rotation in runs.lines.model.rotations.values():
        parts[rotation.rows] = normalised(parts[rotation.rows])
    return b.let("next", values.join(parts))


def _wrapped(b: Builder, angle: Scalar, wrap: Wrap) -> Scalar:
    return wrap_angle(b, "angle", angle, wrap) if wrap else angle


def _notes(runs: Runs, fixed_step: FixedStep) -> list[str]:
    spec = runs.spec
    notes = [f"The plant {spec.name}, at its nominal parameters and without noise.", ""]
    states = first_elements(spec.states)
    notes += [f"d{name}/dt = {x.rate}" if x.rate else f"next {name} = {x.next}" for name, x in states.items()]
    notes += [
        f"{name} is a unit quaternion, and that rate its angular velocity." for name in runs.lines.model.rotations
    ]
    notes += [f"d{name}/dt = {field.rate}" for name, field in spec.fields.items()]
    notes += [f"{name} = {text}" for name, text in spec.definitions.items()]
    notes += [f"{name} = {entry.mean:.9g}" for name, entry in spec.parameters.items() if not entry.shape]
    for line in runs.lines.grid.lines:
        kind = "periodic, " * line.periodic
        notes.append(f"{line.name}[i] = {line.low:.9g} + {line.spacing:.9g} i: {kind}differences of order {line.order}")
    return [
        *notes,
        "",
        f"A step gives the outputs of this instant, then holds the inputs for {spec.sample_time:g} s.",
        *[f"It takes {fixed_step}."] * _flows(runs),
    ]
