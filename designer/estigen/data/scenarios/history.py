"""The signals of a batch of scenarios, and expressions evaluated on them."""

from collections.abc import Callable, Mapping

import numpy as np
import sympy

from estigen.arrays import Floats, Ints
from estigen.data.scenarios.draws import Dice
from estigen.data.steps import drawn_steps
from estigen.model.evaluator import Evaluator
from estigen.model.field_integrator import FieldIntegrator
from estigen.model.frames import Frame, Numbers
from estigen.model.integrator import Integrator
from estigen.model.lines import Lines
from estigen.spec.expressions import TIME
from estigen.spec.formulas import names_of
from estigen.spec.schema import Spec


class History:
    """`signals` are (samples, scenarios), filled in as the simulation goes on. `constants` are (scenarios,).

    A field's signal has its rows as a further axis in front. `steps` has the seconds that follow each sample,
    and `instants` its time. They have one column, unless the step varies about that of the even `times`.
    """

    def __init__(self, spec: Spec, lines: Lines, constants: Mapping[sympy.Symbol, Floats], dice: Dice) -> None:
        self.lines, self.formulas = lines, spec.formulas
        self.model, self.constants, self.sample_time = self.lines.model, constants, spec.sample_time
        self.shape = (spec.samples, dice.scenarios)
        self.times = np.arange(spec.samples) * spec.sample_time
        self.steps, self.instants = np.full((spec.samples, 1), spec.sample_time), self.times[:, None]
        if spec.step_range:
            self.steps = drawn_steps(dice.uniform("time steps", spec.samples), spec.sample_time, spec.step_range)
            self.instants = np.cumsum(self.steps, axis=0) - self.steps
        self.states = np.zeros((self.lines.state_size, *self.shape))
        self.inputs = np.zeros((self.lines.input_size, *self.shape))
        self.signals: dict[sympy.Symbol, Floats] = {
            **{symbol: self.states[rows] for symbol, rows in self.lines.state_rows.items()},
            **{symbol: self.inputs[rows] for symbol, rows in self.lines.input_rows.items()},
            TIME: np.broadcast_to(self.instants, self.shape),
        }
        self._commands = {sympy.Symbol(name) for name, entry in spec.inputs.items() if entry.control is not None}
        self._tapes: dict[sympy.Basic, Evaluator] = {}
        self._between: Integrator | FieldIntegrator | None = None

    def integrator(self) -> Integrator | FieldIntegrator:
        if self.model.fields:
            return FieldIntegrator(self.lines, self.sample_time, self.shape[1])
        return Integrator(self.model, self.sample_time, self.shape[1])

    def frame(self, samples: slice) -> Frame[Floats]:
        return self._frame(lambda symbol: self.signals[symbol][..., samples, :], len(self.times[samples]))

    def evaluate(self, expression: sympy.Basic, samples: slice = slice(None), points: tuple[int, ...] = ()) -> Floats:
        """The expression at these samples, (samples, scenarios). With `points` it is a field on a grid of so many."""
        return self.frame(samples).output(expression, points)

    def evaluate_at(self, expression: sympy.Basic, positions: Floats) -> Floats:
        """The expression at positions (any, scenarios), counted in samples and not always whole.

        Before the start the plant rests in its initial state, and no command has been given.
        """
        samples = np.floor(np.maximum(positions, 0) + 1e-9).astype(np.int64)
        seconds = np.where(positions - samples > 1e-9, positions - samples, 0.0) * self.sample_time
        values = {TIME: self._at(TIME, samples) + seconds}
        for command in self._commands & expression.free_symbols:
            values[command] = np.where(positions < -1e-9, 0.0, self._at(command, samples))
        if seconds.any() and (self.model.fields or names_of(expression) & names_of(*self.model.states)):
            states = self._states_between(samples, seconds)
            values |= {symbol: states[rows] for symbol, rows in self.lines.state_rows.items()}
        return self._frame(lambda s: values[s] if s in values else self._at(s, samples), len(samples)).scalar(
            expression
        )

    def given(self, samples: int | Ints) -> Floats:
        """The time, inputs and parameters of each scenario at its sample, as an integrator takes them."""
        inputs = self.inputs[:, samples, np.arange(self.shape[1])]
        times = self.signals[TIME][samples, np.arange(self.shape[1])]
        return np.ascontiguousarray(
            np.vstack([times, inputs, *(self.constants[symbol] for symbol in self.model.parameters)])
        )

    def _frame(self, signal: Callable[[sympy.Symbol], Floats], samples: int) -> Frame[Floats]:
        numbers = Numbers(self.model.tables, self._tapes, (samples, self.shape[1]))
        return Frame(self.lines, numbers, lambda s: self.constants[s] if s in self.constants else signal(s))

    def _at(self, symbol: sympy.Symbol, samples: Ints) -> Floats:
        return self.signals[symbol][..., samples, np.arange(self.shape[1])]

    def _states_between(self, samples: Ints, seconds: Floats) -> Floats:
        """Integrated from the sample before, since no interpolation is right for a stiff plant."""
        self._between = self._between or self.integrator()
        states = self.states[:, samples, np.arange(self.shape[1])]
        for row, durations in enumerate(seconds):
            states[:, row] = self._between.advance(states[:, row], self.given(samples[row]), durations)
        return states
