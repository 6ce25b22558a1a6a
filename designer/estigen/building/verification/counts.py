"""Checking fixed-point C: bit for bit against its model, and by its error against the reference."""

from collections.abc import Iterator

import numpy as np

from estigen.arrays import Ints
from estigen.building.verification.checks import Bench, Reference, typical_errors
from estigen.building.verification.verdict import Check
from estigen.codegen.program import OUTSIDE_ENVELOPE, Program
from estigen.data.recordings import Recordings, errors_of
from estigen.hil.interpreted import InterpretedRunner
from estigen.hil.runner import Runner, RunnerTrace

_REMEDY = ' Fixed point saturates or is too coarse here: lower design.degree, or set arithmetic = "float32".'
_RANDOM_STEPS = 1000
_MOST_ERROR_RATIO = 1.05
_NEGLIGIBLE_SHARE_OF_RANGE = 1e-5
_MOST_DOUBTFUL_STATUS = 0.01
"""The share of samples that may be within one count of a threshold, or follow one that was."""


class CountsBench(Bench):
    """The bench of a fixed-point program. Its ONNX model is in floating point, and is checked as any other."""

    def __init__(
        self, program: Program, reference: Reference, recordings: Recordings, most_rows: int | None = None
    ) -> None:
        super().__init__(program.floating, reference, recordings, most_rows)
        self._model = InterpretedRunner(program)
        # What a slow filter piles up shows only in whole runs.
        self._longest = recordings if most_rows is None else self.clean

    def checks(self, runner: Runner) -> Iterator[Check]:
        if not runner.program.fixed:
            yield from super().checks(runner)
            return
        trace = runner.run(self.inputs, self.runs.edges, record_states=True)
        assert trace.states is not None
        with np.errstate(all="ignore"):
            findings = {
                "start": self._start(trace.states),
                "single steps": self._follows_model(trace),
                "limits": self._any_counts(runner),
                "free runs": self._as_accurate(runner),
                "status": self._same_status(trace, self.reference(self.inputs, self.runs.edges).status),
                "bounded output": self._bounded(trace),
            }
        for name, (passed, detail) in findings.items():
            yield Check(runner.label, name, passed, detail)

    def _owed(self, status: Ints, given: Ints) -> Ints:
        return status & (given | ~self.optional_status)

    def _follows_model(self, trace: RunnerTrace) -> tuple[bool, str]:
        assert trace.states is not None
        model = self._model.run(self.inputs, np.arange(len(self.inputs) + 1), trace.states)
        after = np.roll(trace.states, -1, axis=0)
        after[self.runs.edges[1:] - 1] = trace.state
        given = np.column_stack([trace.outputs, after, trace.status])
        wanted = np.column_stack([model.outputs, model.state, self._owed(model.status, trace.status)])
        if len(wrong := np.argwhere(given != wanted)):
            row, column = wrong[0]
            return False, (
                f"At {self.where(row)}, {[*self.labels, 'the status'][column]} is {given[row, column]:.10g} "
                f"and the fixed-point model has {wanted[row, column]:.10g}."
            )
        return True, f"All {len(given)} steps give the very counts of the fixed-point model."

    def _any_counts(self, runner: Runner) -> tuple[bool, str]:
        """Real runs reach no saturation, so these steps start from counts of every size."""
        fixed, rng = self._model.program.fixed, np.random.default_rng(0)
        assert fixed is not None
        rows = min(len(self.inputs), _RANDOM_STEPS)
        inputs, states = (
            (rng.integers(-(2**31), 2**31, (rows, len(scales))) >> rng.integers(8, size=(rows, len(scales)))) * scales
            for scales in (fixed.input_scales, fixed.state_scales)
        )
        traces = (one.run(inputs, np.arange(rows + 1), states) for one in (runner, self._model))
        given, wanted = (np.column_stack([trace.outputs, trace.state, trace.status]) for trace in traces)
        wanted[:, -1] = self._owed(wanted[:, -1].astype(np.int64), given[:, -1].astype(np.int64))
        if (wrong := given != wanted).any():
            label = [*self.labels, "the status"][wrong.any(axis=0).argmax()]
            return False, f"{wrong.any(axis=1).sum()} of {rows} steps from random counts differ, first in {label}."
        return True, f"{rows} steps from random counts are those of the fixed-point model."

    def _as_accurate(self, runner: Runner) -> tuple[bool, str]:
        runs = self._longest
        given, expected = (
            runner.run(runs.sensors, runs.edges).outputs,
            self.reference(runs.sensors, runs.edges).estimates,
        )
        truth = np.where(runs.scored[:, None], runs.targets, np.nan)
        ours, theirs = (typical_errors(errors_of(outputs, truth, self.wraps)) for outputs in (given, expected))
        apart, negligible = typical_errors(errors_of(given, expected, self.wraps)), _NEGLIGIBLE_SHARE_OF_RANGE
        # Without a truth, the two can only be compared with each other.
        passed = np.where(
            np.isnan(theirs),
            apart <= 100 * negligible * self._ranges(expected),
            ours <= _MOST_ERROR_RATIO * theirs + negligible * self._ranges(expected),
        )
        column = int(np.argmax(np.nan_to_num(ours / theirs)) if passed.all() else np.argmin(passed))
        return bool(passed.all()), (
            f"The p80 error of {self.labels[column]} is {ours[column]:.4g}, and the reference's {theirs[column]:.4g}. "
            f"They are within {apart[column]:.2g} of each other on 80 % of samples." + ("" if passed.all() else _REMEDY)
        )

    def _same_status(self, trace: RunnerTrace, expected: Ints) -> tuple[bool, str]:
        expected = self._owed(expected.astype(np.int64), trace.status)
        saturated = (trace.status != expected) & (trace.status == expected | OUTSIDE_ENVELOPE)
        differing = np.flatnonzero((trace.status != expected) & ~saturated)
        if len(differing) > _MOST_DOUBTFUL_STATUS * len(expected):
            row = differing[0]
            return False, (
                f"The status differs in {len(differing)} of {len(expected)} samples. At {self.where(row)} it is "
                f"{trace.status[row]} and the reference has {expected[row]}."
            )
        same = f"The status is the reference's in {(trace.status == expected).sum()} of {len(expected)} samples"
        return True, same + f", and reports saturation in {saturated.sum()} more" * bool(saturated.any()) + "."


def bench_of(program: Program, reference: Reference, recordings: Recordings, most_rows: int | None = None) -> Bench:
    """The bench that suits the program's arithmetic."""
    return (CountsBench if program.fixed else Bench)(program, reference, recordings, most_rows)
