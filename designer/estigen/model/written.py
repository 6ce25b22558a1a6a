"""A lumped model's equations as the user wrote them, so that a reader can find each in the generated code."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import sympy

from estigen.codegen.functions import Defined, DefinedCondition, Group, Lookup
from estigen.model.forcing import Forcing
from estigen.spec.elements import ElementText, first_elements, whole_name
from estigen.spec.expressions import TIME
from estigen.spec.formulas import mean_rate, quaternion_rates, velocity_texts
from estigen.spec.operators import number, power
from estigen.spec.plant_keys import Parameter
from estigen.spec.schema import Spec
from estigen.spec.scope import Scope

CALLS = (sympy.sin, sympy.cos, sympy.tan, sympy.atan, sympy.atan2, sympy.exp, sympy.log, sympy.tanh, Lookup)
DEFINITIONS = (Defined, DefinedCondition)


@dataclass(frozen=True)
class Equation:
    """`expression` keeps brackets, definitions and the symbols of exact parameters."""

    left: str
    text: str
    expression: sympy.Expr

    def __str__(self) -> str:
        element = f", element {self.text.place}" if isinstance(self.text, ElementText) else ""
        return f"{self.left} = {' '.join(self.text.split())}{element}"


class Written:
    """Parsed when it is first needed. An equation that uses the time is written out, with its oscillators in place."""

    def __init__(self, spec: Spec, forcing: Forcing) -> None:
        self._spec, self._forcing = spec, forcing
        self.definitions = {name: " ".join(text.split()) for name, text in spec.definitions.items()}
        self.exact: dict[sympy.Symbol, Parameter] = {
            sympy.Symbol(name): each
            for name, each in spec.parameters.items()
            if not (each.deviation or each.tunable or each.is_exact_array)
        }

    @cached_property
    def rates(self) -> dict[sympy.Symbol, Equation]:
        """A discrete state has the text of its `next`, and the expression of its mean rate."""
        plain, forcing, own = self._spec.formulas.rates, self._forcing, {}
        for name, state in self._spec.states.items():
            if update := self.updates.get(symbol := sympy.Symbol(name)):
                own[symbol] = replace(update, expression=mean_rate(name, update.expression, self._spec.sample_time))
            elif state.rotation:
                whole = whole_name(name)
                rate = quaternion_rates(whole, [each.expression for each in self.angular_velocities[whole]])[name]
                own[symbol] = Equation(f"d({name})/dt", f"that of {whole} times [0, its angular velocity] / 2", rate)
            else:
                own[symbol] = self._equation(f"d({name})/dt", state.formula, plain[name])
        return own | {
            x: Equation(f"d({x})/dt", str(rate), rate) for x, rate in zip(forcing.states, forcing.rates, strict=True)
        }

    @cached_property
    def angular_velocities(self) -> dict[str, list[Equation]]:
        states = first_elements(self._spec.states)
        return {
            name: [
                self._equation(f"angular velocity of {name}", text, part)
                for text, part in zip(velocity_texts(states[name]), plain, strict=True)
            ]
            for name, plain in self._spec.formulas.angular_velocities.items()
        }

    @cached_property
    def updates(self) -> dict[sympy.Symbol, Equation]:
        states, plain = self._spec.states, self._spec.formulas.updates
        return {sympy.Symbol(n): self._equation(f"next {n}", states[n].formula, value) for n, value in plain.items()}

    @cached_property
    def sensors(self) -> dict[str, Equation]:
        """The pseudo-measurements come last."""
        spec, plain = self._spec, self._spec.formulas
        ports = {
            n: self._equation(f"sensor {n}", s.measures, plain.sensors[n].measures) for n, s in spec.sensors.items()
        }
        return ports | {
            n: self._equation(f"pseudo-measurement {n}", s.measures, plain.pseudo_sensors[n])
            for n, s in spec.pseudo_sensors.items()
        }

    @cached_property
    def sensor_noise(self) -> dict[str, Equation]:
        sensors, plain = self._spec.sensors | self._spec.pseudo_sensors, self._spec.formulas.sensor_noise
        return {n: self._equation(f"noise of {n}", cast(str, sensors[n].noise_std), x) for n, x in plain.items()}

    @cached_property
    def process_noise(self) -> dict[str, Equation]:
        states, plain = self._spec.states, self._spec.formulas.process_noise
        return {n: self._equation(f"drift of {n}", cast(str, states[n].process_noise), x) for n, x in plain.items()}

    @cached_property
    def delays(self) -> dict[str, Equation]:
        plain = self._spec.formulas.sensors
        return {n: self._equation(f"delay of {n}", s.delay, plain[n].delay) for n, s in self._spec.sensors.items()}

    @cached_property
    def targets(self) -> dict[str, Equation]:
        plain = self._spec.formulas.targets
        return {n: self._equation(f"estimate {n}", t.equals, plain[n]) for n, t in self._spec.target_elements.items()}

    def written_out(self, expression: sympy.Basic) -> sympy.Basic:
        """Without definitions, and with the values of exact parameters."""
        values = {symbol: number(float(entry.mean)) for symbol, entry in self.exact.items()}
        return expression.replace(lambda part: isinstance(part, DEFINITIONS), lambda part: part.args[1]).xreplace(
            values
        )

    @cached_property
    def _scope(self) -> Scope:
        return Scope(self._spec, as_written=True)

    def _equation(self, left: str, text: str, plain: sympy.Expr) -> Equation:
        if TIME in plain.free_symbols:
            return Equation(left, text, self._forcing.removed(plain))
        return Equation(left, text, self._scope.number(text, left).replace(self._is_foldable, self._folded))

    def _is_foldable(self, part: sympy.Basic) -> bool:
        """A compiler does arithmetic on constants, but may not do a function of them. An exponent must be a number."""
        if part.is_Pow and not part.exp.is_Integer:
            return bool(
                part.free_symbols <= self.exact.keys()
                or (not part.exp.is_Number and part.exp.free_symbols <= self.exact.keys())
            )
        return isinstance(part, CALLS) and part.free_symbols <= self.exact.keys()

    def _folded(self, part: sympy.Expr) -> sympy.Expr:
        if part.free_symbols <= self.exact.keys():
            return number(float(self.written_out(part)))
        return power(part.base, number(float(self.written_out(part.exp))))


def spoken(expression: sympy.Basic) -> str:
    """In the user's names."""
    named = expression.replace(lambda part: isinstance(part, DEFINITIONS), lambda part: sympy.Symbol(part.args[0].name))
    text = str(named.replace(Group, lambda inner: inner))
    return text.removeprefix("Lookup(").replace(", ", "(", 1) if isinstance(expression, Lookup) else text


def definitions_in(expression: sympy.Basic) -> list[sympy.Basic]:
    """Each after those that it uses."""
    return list(dict.fromkeys(part for part in sympy.postorder_traversal(expression) if isinstance(part, DEFINITIONS)))
