"""One reset, step and run interface over every way of executing a program."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from estigen.codegen import interpreter, record
from estigen.codegen.interpreter import Step
from estigen.codegen.operations import FORMATS, Array
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program, spans, width
from estigen.hil.errors import RunnerError


@dataclass(frozen=True)
class RunnerTrace:
    """`outputs` (rows, outputs) and `status` (rows,); the canonical `state` (runs, states) in which each run ended;
    and, on request, the canonical `states` (rows, states) before each step."""

    outputs: Array
    status: Array
    state: Array
    states: Array | None = None


@dataclass(frozen=True)
class Sample:
    """One step's outputs, as a flat row and by name, and its status."""

    outputs: Array
    named: Mapping[str, Any]
    status: int

    def __getitem__(self, name: str) -> Any:
        return self.named[name]


class Runner(ABC):
    """Executes a program. `run` takes whole recordings; `reset` and `step` serve a loop of the caller's own.

    All numbers are in the user's units: for a fixed-point program they are converted to and from counts.
    Use it in a `with` block, or `close` it. `label` names it in a verdict, and `unroll` says which optimised form it
    executes. If it `has_records`, the generated code itself saves and restores; otherwise the interpreter does.
    `state` is the canonical state that the next `step` starts from, or None for a fresh start.
    """

    label: str
    unroll: int | None = None
    has_records = False

    def __init__(self, program: Program) -> None:
        self.program = program
        self.dtype = FORMATS[program.arithmetic].dtype
        self.input_width, self.output_width = width(program.inputs), width(program.outputs)
        self.state_width = width(program.states)
        self.state: Array | None = None
        self._outputs = list(zip(program.outputs, spans(program.outputs), strict=True))

    def run(
        self,
        inputs: ArrayLike,
        edges: ArrayLike | None = None,
        state: ArrayLike | None = None,
        record_states: bool = False,
    ) -> RunnerTrace:
        """Run k is the rows `edges[k]:edges[k + 1]`, from `state[k]` or afresh. Without edges there is one run."""
        fixed = self.program.fixed
        rows = self._matrix(inputs, self.input_width, self.program.inputs_name, fixed.input_scales if fixed else None)
        limits = np.array([0, len(rows)] if edges is None else edges, dtype=np.int64)
        if (
            limits.ndim != 1
            or not len(limits)
            or limits[0]
            or limits[-1] != len(rows)
            or (limits[1:] < limits[:-1]).any()
        ):
            raise RunnerError(f"The edges must rise from 0 to the number of rows, {len(rows)}.")
        first = (
            None
            if state is None
            else self._matrix(state, self.state_width, "state", fixed.state_scales if fixed else None)
        )
        if first is not None and len(first) != len(limits) - 1:
            raise RunnerError(f"{len(limits) - 1} runs are given {len(first)} states. Give one for each.")
        trace = self._run(rows, limits, first, record_states)
        if not fixed:
            return trace
        states = None if trace.states is None else trace.states * fixed.state_scales
        return RunnerTrace(trace.outputs * fixed.output_scales, trace.status, trace.state * fixed.state_scales, states)

    def reset(self) -> None:
        """Make the next step start afresh."""
        self.state = None

    def step(self, inputs: ArrayLike | Mapping[str, ArrayLike]) -> Sample:
        """Take one sample: a flat row, or a value for each input's name."""
        row = self._row(inputs) if isinstance(inputs, Mapping) else np.ravel(inputs)
        trace = self.run(row[None], state=None if self.state is None else self.state[None])
        self.state, outputs = trace.state[0], trace.outputs[0]
        named = {port.name: outputs[span] if port.size else float(outputs[span.start]) for port, span in self._outputs}
        return Sample(outputs, named, int(trace.status[0]))

    def save(self) -> bytes:
        """The record that `NAME_save` writes for the present state."""
        self._need_persistence()
        return self._save(
            np.zeros(self.state_width, self.dtype) if self.state is None else self.state.astype(self.dtype)
        )

    def restore(self, saved: bytes, seconds_off: float = 0.0) -> bool:
        """Continue from a record. One that does not match gives a fresh start, and False."""
        self._need_persistence()
        if len(saved) != record.record_size(self.program):
            self.reset()
            return False
        return self._restore(saved, seconds_off)

    def close(self) -> None:  # noqa: B027 - most runners hold nothing
        """Release what the runner holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _run(self, inputs: Array, edges: Array, state: Array | None, record_states: bool) -> RunnerTrace:
        """`run`, for contiguous arrays of the right type and shape."""

    def _save(self, state: Array) -> bytes:
        return record.pack(self.program, state)

    def _restore(self, saved: bytes, seconds_off: float) -> bool:
        state = record.unpack(self.program, saved)
        self.state = (
            None if state is None else interpreter.restored(optimise(self.program), state[None], seconds_off)[0]
        )
        return state is not None

    def _need_persistence(self) -> None:
        if not self.program.persists:
            raise RunnerError(f"{self.program.name} saves nothing. Mark a state or a parameter with persist = true.")

    def _row(self, inputs: Mapping[str, ArrayLike]) -> Array:
        names = [port.name for port in self.program.inputs]
        if inputs.keys() != set(names):
            raise RunnerError(f"A step takes {', '.join(names)}, and is given {', '.join(map(str, inputs))}.")
        return np.concatenate([np.zeros(0), *(np.ravel(inputs[name]) for name in names)])

    def _matrix(self, given: ArrayLike, columns: int, what: str, scales: Array | None = None) -> Array:
        with np.errstate(over="ignore"):
            matrix = np.ascontiguousarray(given, dtype=self.dtype if scales is None else np.float64)
        if matrix.ndim != 2 or matrix.shape[1] != columns:
            raise RunnerError(f"The {what} must have the shape (rows, {columns}), not {matrix.shape}.")
        return matrix if scales is None else _counts(matrix, scales)


def _counts(values: Array, scales: Array) -> Array:
    """The nearest counts. The lowest of all stands for a value that is not finite."""
    limits = np.iinfo(np.int32)
    with np.errstate(over="ignore"):
        counts = np.clip(np.rint(values / scales), -limits.max, limits.max)
    return np.where(np.isfinite(values), counts, limits.min).astype(np.int32)


class BatchRunner(Runner):
    """A runner whose one ability is a step for many rows at once. All runs advance together."""

    @abstractmethod
    def _step(self, inputs: Array, state: Array) -> Step: ...

    def _run(self, inputs: Array, edges: Array, state: Array | None, record_states: bool) -> RunnerTrace:
        lengths = np.diff(edges)
        state = np.zeros((len(lengths), self.state_width), self.dtype) if state is None else state.copy()
        outputs, status = np.empty((len(inputs), self.output_width), self.dtype), np.empty(len(inputs), np.int64)
        states = np.empty((len(inputs), self.state_width), self.dtype) if record_states else None
        for sample in range(lengths.max(initial=0)):
            runs = np.flatnonzero(lengths > sample)
            rows, before = edges[runs] + sample, state[runs]
            if states is not None:
                states[rows] = before
            step = self._step(inputs[rows], before)
            outputs[rows], status[rows], state[runs] = step.outputs, step.status, step.state
        return RunnerTrace(outputs, status, state, states)


def file_of(files: Mapping[str, bytes], name: str) -> bytes:
    if name not in files:
        raise RunnerError(f"{name} is missing. Build again to write it.")
    return files[name]
