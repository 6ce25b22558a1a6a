"""The states and inputs of all scenarios over time, and expressions evaluated on them."""

from collections.abc import Mapping

import numpy as np
import sympy

from estigen.arrays import Floats, Ints
from estigen.plant.integrator import Integrator
from estigen.plant.model import Model
from estigen.plant.tape import Tape
from estigen.spec.expressions import TIME
from estigen.spec.schema import Spec


class History:
    """`signals` are (samples, scenarios), filled in as the simulation goes on. `constants` are (scenarios,)."""

    def __init__(self, spec: Spec, model: Model, constants: Mapping[sympy.Symbol, Floats], scenarios: int) -> None:
        self.model, self.constants, self.sample_time = model, constants, spec.sample_time
        self.shape = (spec.samples, scenarios)
        self.times = np.arange(spec.samples) * spec.sample_time
        self.states = np.zeros((len(model.states), *self.shape))
        self.inputs = np.zeros((len(model.inputs), *self.shape))
        self.signals: dict[sympy.Symbol, Floats] = {
            **dict(zip(model.states, self.states, strict=True)),
            **dict(zip(model.inputs, self.inputs, strict=True)),
            TIME: np.broadcast_to(self.times[:, None], self.shape),
        }
        self._commands = {sympy.Symbol(name) for name, entry in spec.inputs.items() if entry.control is not None}
        self._tapes: dict[sympy.Basic, Tape] = {}
        self._between: Integrator | None = None

    def evaluate(self, expression: sympy.Basic, samples: slice = slice(None)) -> Floats:
        """The expression at these samples, (samples, scenarios)."""
        tape = self._tape(expression)
        values = {s: self.constants[s] if s in self.constants else self.signals[s][samples] for s in tape.arguments}
        result: Floats = tape(values, (len(self.times[samples]), self.shape[1]))[0]
        return result

    def evaluate_at(self, expression: sympy.Basic, positions: Floats) -> Floats:
        """The expression at positions (any, scenarios), counted in samples and not always whole.

        Before the start the plant rests in its initial state, and no command has been given.
        """
        tape = self._tape(expression)
        samples = np.floor(np.maximum(positions, 0) + 1e-9).astype(np.int64)
        values = {s: self.constants[s] if s in self.constants else self._at(s, samples) for s in tape.arguments}
        for command in self._commands.intersection(values):
            values[command] = np.where(positions < -1e-9, 0.0, values[command])
        seconds = np.where(positions - samples > 1e-9, positions - samples, 0.0) * self.sample_time
        values[TIME] = samples * self.sample_time + seconds
        if seconds.any() and not self.model.states.keys().isdisjoint(tape.arguments):
            values.update(zip(self.model.states, self._states_between(samples, seconds), strict=True))
        result: Floats = tape(values, positions.shape)[0]
        return result

    def _tape(self, expression: sympy.Basic) -> Tape:
        if expression not in self._tapes:
            self._tapes[expression] = Tape([expression], self.model.tables)
        return self._tapes[expression]

    def _at(self, symbol: sympy.Symbol, samples: Ints) -> Floats:
        return self.signals[symbol][samples, np.arange(self.shape[1])]

    def _states_between(self, samples: Ints, seconds: Floats) -> Floats:
        """Integrated from the sample before, since no interpolation is right for a stiff plant."""
        model = self.model
        self._between = self._between or Integrator(model, self.sample_time, self.shape[1])
        parameters = [self.constants[symbol] for symbol in model.parameters]
        states = np.array([self._at(symbol, samples) for symbol in model.states])
        held = np.array([self._at(symbol, samples) for symbol in (TIME, *model.inputs)])
        for row, durations in enumerate(seconds):
            given = np.vstack([held[:, row], *parameters])
            states[:, row] = self._between.advance(states[:, row], given, durations)
        return states
