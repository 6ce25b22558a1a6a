"""Periodic forcing as oscillator states, since the generated code has no clock."""

from collections.abc import Sequence

import sympy

from estigen.codegen.functions import Group, Select
from estigen.spec.expressions import TIME
from estigen.spec.plant_keys import PlantState


class Forcing:
    """Replaces `sin(w*t + phase)` and `cos(w*t + phase)` by an oscillator of two states for each `w`."""

    def __init__(self, expressions: Sequence[sympy.Expr], parameters: Sequence[sympy.Symbol]) -> None:
        self.states: dict[sympy.Symbol, PlantState] = {}
        self.rates: list[sympy.Expr] = []
        self._parameters = set(parameters)
        self._oscillators: dict[sympy.Expr, tuple[sympy.Symbol, sympy.Symbol]] = {}
        waves = {wave for expression in expressions for wave in expression.atoms(sympy.sin, sympy.cos)}
        self._replacements = {
            wave: self._replaced(wave) for wave in sorted(waves, key=sympy.default_sort_key) if wave.has(TIME)
        }

    def removed(self, expression: sympy.Expr) -> sympy.Expr:
        return expression.xreplace(self._replacements)

    def _replaced(self, wave: sympy.Expr) -> sympy.Expr:
        """A wave whose frequency is not fixed stays as it is."""
        angle = wave.args[0].replace(Group, lambda inner: inner)
        frequency = angle.diff(TIME)
        if (
            any(TIME in choice.free_symbols for choice in angle.atoms(Select))
            or frequency.free_symbols - self._parameters
        ):
            return wave
        cos, sin = self._oscillator(frequency)
        phase = angle.xreplace({TIME: sympy.S.Zero})
        along, across = (sin, cos) if isinstance(wave, sympy.sin) else (cos, -sin)
        return along * sympy.cos(phase) + across * sympy.sin(phase)

    def _oscillator(self, frequency: sympy.Expr) -> tuple[sympy.Symbol, sympy.Symbol]:
        if frequency not in self._oscillators:
            number = len(self._oscillators) + 1
            cos, sin = self._oscillators[frequency] = (
                sympy.Symbol(f"forcing {number} cos"),
                sympy.Symbol(f"forcing {number} sin"),
            )
            for symbol, rate, start in ((cos, -frequency * sin, 1.0), (sin, frequency * cos, 0.0)):
                self.states[symbol] = PlantState(rate=str(rate), initial=(start, start))
                self.rates.append(rate)
        return self._oscillators[frequency]
