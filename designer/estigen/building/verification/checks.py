"""Comparing one runner with the reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.building.verification.feedback import feeds_back
from estigen.building.verification.limits import check_limits
from estigen.building.verification.rounding import rounding_bounds
from estigen.building.verification.stimulus import trimmed, with_faults
from estigen.building.verification.verdict import Check
from estigen.codegen import record
from estigen.codegen.operations import FORMATS
from estigen.codegen.passes.placement import operations
from estigen.codegen.program import Port, Program, State, width
from estigen.data.recordings import Recordings, Wrap, errors_of
from estigen.errors import InputError
from estigen.hil.interpreted import InterpretedRunner
from estigen.hil.runner import Runner, RunnerTrace

_MOST_STEPS, _FEWEST_STEPS = 4000, 24
_STEP_OPERATIONS = 4_000_000
"""Single steps are compared on as many rows as take about this many operations."""

_REFERENCE_ROUNDING = 1e-11
_DRIFT = {"float32": 1e-5, "float64": 1e-10}
"""The share of its size by which an output may drift in a free run."""

_NEGLIGIBLE_SHARE_OF_RANGE = 1e-3
_SECONDS_OFF = (0.0, 60.0, 1e6)


class ReferenceRun(Protocol):
    @property
    def estimates(self) -> Floats: ...
    @property
    def status(self) -> Ints: ...
    @property
    def state(self) -> Floats: ...


class Reference(Protocol):
    """An estimator in float64. `state` and the result's are (runs, canonical states)."""

    def __call__(self, sensors: Floats, edges: Ints, state: Floats | None = None, /) -> ReferenceRun: ...


@dataclass(frozen=True)
class _Steps:
    """Single steps of a runner beside the reference's from the same states: outputs, then next states."""

    rows: Ints
    given: Floats
    expected: Floats
    tolerance: Floats
    wrong_status: Ints
    expected_status: Ints


class Bench:
    """A program with its reference and the runs to try: the clean ones, then faulty ones if it guards its inputs."""

    def __init__(
        self, program: Program, reference: Reference, recordings: Recordings, most_rows: int | None = None
    ) -> None:
        self.program, self.reference = program, reference
        self.optional_status = 0
        """The bits that the code need not set where the reference does."""
        shapes = (recordings.sensors.shape[1], recordings.targets.shape[1])
        if shapes != (width(program.inputs), width(program.outputs)):
            raise InputError(f"The stored runs have other columns than {program.name} has. Build again.")
        self.clean = trimmed(recordings, most_rows)
        # A plant model reports bad input, but promises no numbers after it.
        self.guarded = bool(program.status) and program.inputs_name == "sensors"
        faulty = [with_faults(program, self.clean, most_rows)] if self.guarded else []
        self.runs = Recordings.join([self.clean, *faulty])
        with np.errstate(over="ignore"):
            # In a single step, the reference gets the very numbers that the ports hold.
            self.inputs: Floats = self.runs.sensors.astype(FORMATS[program.arithmetic].dtype).astype(np.float64)
        self.clean_rows = len(self.clean.sensors)
        self.ports = [port for port in program.outputs for _ in range(port.size or 1)]
        self.labels = [*_labels(program.outputs, ""), *_labels(program.states, "state ")]
        self.wraps: list[Wrap] = [port.range if port.wraps else None for port in self.ports]

    def checks(self, runner: Runner) -> Iterator[Check]:
        """Raises `RunnerError` if the runner fails."""
        trace = runner.run(self.inputs, self.runs.edges, record_states=True)
        assert trace.states is not None
        with np.errstate(all="ignore"):
            steps = self._steps(runner, trace, trace.states)
            clean = steps.rows < self.clean_rows
            findings = {
                "start": self._start(trace.states),
                "single steps": self._single_steps(trace, steps, np.flatnonzero(clean)),
                "free runs": self._free_runs(trace, steps.tolerance[clean, : len(self.ports)]),
            }
            if self.guarded:
                findings["faulty input"] = self._single_steps(trace, steps, np.flatnonzero(~clean))
                usual = steps.rows[clean]
                findings["limits"] = check_limits(
                    runner, self.inputs[usual], trace.states[usual], self.labels, self.optional_status
                )
            if any(port.range for port in self.ports):
                findings["bounded output"] = self._bounded(trace)
        for name, (passed, detail) in findings.items():
            yield Check(runner.label, name, passed, detail)
        if self.program.persists and runner.has_records:
            yield Check(runner.label, "save and restore", *self._persistence(runner, trace.state[0]))

    def where(self, row: int) -> str:
        return f"sample {self.runs.sample_of_row[row]} of run {self.runs.run_of_row[row]}"

    def _start(self, states: Floats) -> tuple[bool, str]:
        unset = np.flatnonzero((states[self.runs.edges[:-1]] != 0).any(axis=0))
        if len(unset):
            return False, f"The {self.labels[len(self.ports) + unset[0]]} is not zero at the start."
        return True, "Every run starts from the zero state."

    def _chosen_rows(self, trace: RunnerTrace) -> Ints:
        """Random rows, with starts, changes of status and faults ahead of the rest."""
        count = int(np.clip(_STEP_OPERATIONS // (operations(self.program) + 1), _FEWEST_STEPS, _MOST_STEPS))
        change = np.diff(trace.status, prepend=0) != 0
        notable = (
            change | np.roll(change, -1) | (self.runs.sample_of_row < 2) | ~(np.abs(self.inputs) < 1e20).all(axis=1)
        )
        order = np.random.default_rng(0).permutation(len(self.inputs))
        first = order[notable[order]][: count // 3]
        clean = order[order < self.clean_rows][: count // 3]
        faulty = order[order >= self.clean_rows][: count // 3]
        return np.unique(np.concatenate([first, clean, faulty]))

    def _steps(self, runner: Runner, trace: RunnerTrace, states: Floats) -> _Steps:
        rows = self._chosen_rows(trace)
        inputs, before = self.inputs[rows], states[rows].astype(np.float64)
        runs = self.runs.run_of_row[rows]
        ends = rows + 1 == self.runs.edges[runs + 1]
        after = np.where(ends[:, None], trace.state[runs], states[np.minimum(rows + 1, len(states) - 1)])
        bounds = rounding_bounds(self.program, inputs, before, runner.unroll)
        wanted = self.reference(inputs, np.arange(len(rows) + 1), before)
        expected = np.hstack([wanted.estimates, wanted.state])
        size = np.nan_to_num(np.abs(expected), posinf=0.0)
        tolerance = np.hstack([bounds.outputs, bounds.state]) + _REFERENCE_ROUNDING * (size + np.median(size, axis=0))
        status = np.asarray(wanted.status, dtype=np.int64)
        wrong_status = (trace.status[rows] ^ status) & ~(bounds.doubtful_status | (status & self.optional_status))
        return _Steps(rows, np.hstack([trace.outputs[rows], after]), expected, tolerance, wrong_status, status)

    def _single_steps(self, trace: RunnerTrace, steps: _Steps, among: Ints) -> tuple[bool, str]:
        given, expected, tolerance, rows = (
            steps.given[among],
            steps.expected[among],
            steps.tolerance[among],
            steps.rows[among],
        )
        same = (given == expected) | (np.isnan(given) & np.isnan(expected)) | np.isinf(tolerance)
        share = np.where(same, 0.0, np.abs(errors_of(given, expected, self.wraps)) / tolerance)
        wrong = ~(share <= 1)
        if wrong.any():
            step, column = np.argwhere(wrong)[0]
            return False, (
                f"{wrong.any(axis=1).sum()} of {len(rows)} steps differ. At {self.where(rows[step])}, "
                f"{self.labels[column]} is {given[step, column]:.9g} and the reference has "
                f"{expected[step, column]:.9g}; rounding explains at most {tolerance[step, column]:.2g}."
            )
        if len(differing := among[steps.wrong_status[among] != 0]):
            row = steps.rows[differing[0]]
            return False, (
                f"The status differs in {len(differing)} of {len(rows)} steps. At {self.where(row)} it is "
                f"{trace.status[row]} and the reference has {steps.expected_status[differing[0]]}."
            )
        known = np.isfinite(tolerance[:, : len(self.ports)]).all(axis=1)
        if rows[0] < self.clean_rows and not known.any():
            return (
                False,
                f"Rounding or overflow in {self.program.arithmetic} may spoil every step. Rescale, or use float64.",
            )
        return True, (
            f"{known.sum()} steps give the reference's outputs, status and next state, "
            f"using at most {share.max(initial=0.0):.0%} of the rounding bound."
        )

    @cached_property
    def _free_reference(self) -> Floats:
        """On the sensors as they were recorded, so that what the ports cannot resolve shows."""
        return self.reference(self.clean.sensors, self.clean.edges).estimates

    @cached_property
    def _free_reference_on_ports(self) -> Floats:
        return self.reference(self.inputs[: self.clean_rows], self.clean.edges).estimates

    def _apart(self, given: Floats, expected: Floats) -> Floats:
        large: Floats = np.percentile(
            np.nan_to_num(np.abs(errors_of(given, expected, self.wraps)), nan=1e300), 99, axis=0
        )
        return large

    def _free_runs(self, trace: RunnerTrace, tolerance: Floats) -> tuple[bool, str]:
        given, expected = trace.outputs[: self.clean_rows].astype(np.float64), self._free_reference
        truth = np.where(self.clean.scored[:, None], self.clean.targets, np.nan)
        apart = self._apart(given, expected)
        ours, theirs = (typical_errors(errors_of(estimates, truth, self.wraps)) for estimates in (given, expected))
        rounding = 16 * np.median(tolerance, axis=0) + _DRIFT[self.program.arithmetic] * np.abs(expected).max(axis=0)
        allowed = rounding + 0.01 * np.nan_to_num(theirs)
        agree = apart <= allowed
        if agree.all():
            return (
                True,
                f"{len(self.clean)} runs of {self.clean_rows} samples in all follow the reference's sample by sample.",
            )
        negligible = rounding + _NEGLIGIBLE_SHARE_OF_RANGE * self._ranges(expected)
        drifts = feeds_back(self.program)
        by_ports = self._apart(given, self._free_reference_on_ports) <= allowed
        passed = agree | ((drifts | by_ports) & ((apart <= negligible) | (ours <= 1.1 * theirs + negligible)))
        column = int(np.argmin(agree if passed.all() else passed))
        cause = (
            f", since {self.program.arithmetic} rounds the inputs" if by_ports[column] else " under feedback" * drifts
        )
        return bool(passed.all()), (
            f"{self.labels[column]} drifts {apart[column]:.2g} from the reference{cause}. "
            f"Its p80 error against the truth is {ours[column]:.3g}, and the reference's {theirs[column]:.3g}."
        )

    def _ranges(self, outputs: Floats) -> Floats:
        """The range that each output column covers. A field has one range for all its points."""
        names = np.array([port.name for port in self.ports])
        ranges = {port.name: np.ptp(outputs[:, names == port.name]) for port in self.program.outputs}
        return np.array([ranges[name] for name in names])

    def _bounded(self, trace: RunnerTrace) -> tuple[bool, str]:
        for column, port in enumerate(self.ports):
            if port.range is not None:
                values, (low, high) = trace.outputs[:, column], np.array(port.range).astype(trace.outputs.dtype)
                if len(outside := np.flatnonzero(~(np.isfinite(values) & (low <= values) & (values <= high)))):
                    found = f"{self.labels[column]} is {values[outside[0]]:.9g}"
                    return False, f"At {self.where(outside[0])}, {found}, outside {low:.9g} to {high:.9g}."
        return True, f"All {len(self.inputs)} samples, faulty ones included, give finite outputs within their bounds."

    def _persistence(self, runner: Runner, state: Floats) -> tuple[bool, str]:
        runner.state = state
        saved, model = runner.save(), InterpretedRunner(self.program)
        if saved != record.pack(self.program, state):
            return False, "The saved record does not hold the state, its layout and its checksum."
        for seconds in _SECONDS_OFF:
            model.restore(saved, seconds)
            if not runner.restore(saved, seconds):
                return False, "A good record is refused."
            assert model.state is not None
            if not np.allclose(runner.state, model.state, rtol=1e-4, atol=1e-30):
                return False, f"The state restored after {seconds:g} s is not the design's."
        for place in np.unique(np.linspace(0, len(saved) - 1, 32).astype(int)):
            damaged = bytearray(saved)
            damaged[place] ^= 1 << place % 8
            if runner.restore(bytes(damaged)) or np.any(runner.state):
                return False, f"A record with byte {place} damaged does not give a cold start."
        return True, "A record comes back as designed, and a damaged one gives a cold start."


def _labels(entries: Sequence[Port | State], prefix: str) -> list[str]:
    return [prefix + entry.name + f"[{i}]" * bool(entry.size) for entry in entries for i in range(entry.size or 1)]


def typical_errors(errors: Floats) -> Floats:
    """Each column's p80 over the rows that have a truth, or NaN."""
    known = [np.abs(column[~np.isnan(column)]) for column in errors.T]
    return np.array([np.percentile(column, 80) if len(column) else np.nan for column in known])
