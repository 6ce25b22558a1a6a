"""The model as the filter uses it: its step, its readings and its targets, with their Jacobians, in scaled units."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.derivatives import Gradients
from estigen.codegen.nodes import Axis
from estigen.codegen.terms import Scalar, Terms, identity, is_zero, least, select, terms
from estigen.families.kalman import delays
from estigen.families.kalman.attitudes import Attitudes, Quaternions
from estigen.families.kalman.equations import Point, Symbols
from estigen.families.kalman.roles import Roles, bias_name, memory_names, slope_name
from estigen.families.kalman.settings import FilterSettings
from estigen.families.kalman.tuned import Tuned
from estigen.model.model import Model
from estigen.model.schemes import Scheme, Transition, advance
from estigen.model.written import Equation
from estigen.spec.elements import split_name


@dataclass(frozen=True)
class Tangent:
    """Values, and their derivatives along each variable and along each measured input. A fixed gain needs none."""

    values: Terms
    variables: Terms
    inputs: Terms


@dataclass(frozen=True)
class _Operating:
    """The variables in the spec's units, the measured inputs' readings, and every input and quaternion by name."""

    variables: Terms
    readings: Sequence[Scalar]
    inputs: Mapping[str, Scalar]
    quaternions: Quaternions


class Linearised:
    def __init__(
        self, b: Builder, model: Model, settings: FilterSettings, tuned: Tuned, step: Scalar | None = None
    ) -> None:
        """`step` is the seconds since the last call, if that varies."""
        self._step = step
        self.b, self.model, self.settings, self.tuned = b, model, settings, tuned
        self.roles = roles = Roles.of(model, settings.structure)
        self.symbols = Symbols(b, model, settings.structure, tuned)
        self.axis, self.input_axis = Axis("X", settings.names), Axis("READ", tuple(roles.measured_inputs))
        self.attitudes = Attitudes(b, model, settings.names)
        self.measurement_axis = Axis("Y", roles.measurements)
        self.columns = [*settings.names, *(f"{name} reading" for name in roles.measured_inputs)]
        scales = [each.scale for each in settings.variables]
        self._scales = np.array(scales + [each.scale for each in settings.measured_inputs.values()])
        self._linearises = settings.gains is None
        self.acting: dict[str, Scalar] = {}
        """For each input that has a switch, whether it acts now."""

    @cached_property
    def pace(self) -> Scalar:
        """This step, in sample times."""
        return 1.0 if self._step is None else self.b.let("pace", self._step * (1 / self.model.sample_time))

    def without_jacobians(self) -> Self:
        plain = copy(self)
        plain._linearises = False
        return plain

    def transition(self, estimate: Terms, readings: Sequence[Scalar]) -> Tangent:
        """The change of each moving variable over one sample, and the derivatives of its new value."""
        settings, at = self.settings, self.operating(estimate, readings)
        seconds = self.tuned.fixed("sample_time", self.model.sample_time, "Seconds between steps", "s")
        seconds = seconds if self._step is None else self._step
        stepped = self.stepped(at, settings.scheme, seconds, settings.jacobian_order * self._linearises)
        stepped = self._with_updates(at, stepped)
        added, jacobian = self._added_changes(at)
        if self._linearises:
            jacobian = np.vstack(
                [stepped.jacobian, jacobian + identity(len(jacobian), len(self.columns), len(stepped.changes))]
            )
        return self._scaled(np.append(stepped.changes, added), jacobian, self._scales[: settings.moving])

    def stepped(self, at: _Operating, scheme: Scheme, seconds: Scalar, order: int, resting: bool = False) -> Transition:
        """The states' step, in the spec's units. Discrete states are held.

        With `resting`, as at key-off, they move at their mean rates, and the Jacobian has only the states' own columns.
        """
        states, b = self.roles.states, self.b
        if not states:
            return Transition(terms([]), terms([], 0, len(self.columns)))
        own = resting or not order
        columns = self.columns[: len(states)] if own else self.columns

        def rates(state: Terms, h: Scalar | None) -> tuple[Terms, Terms]:
            variables = self._placed(np.append(state, at.variables[len(states) :]))
            stage = _Operating(variables, at.readings, at.inputs, self.attitudes.at(variables))
            about = "The rates of the states" + (", and their Jacobian times the step" if h is not None else "")
            with b.function("rates" if h is None else "linearised_rates", f"{about}.", reused=True):
                point, gradients = self._point(stage, len(columns))
                slopes = terms([self._rate(point, name, resting) for name in states])
                b.section("The Jacobian")
                rows = (
                    []
                    if h is None
                    else [self._row("A", self.axis, i, gradients.of(x, h)) for i, x in enumerate(slopes)]
                )
            slopes, jacobian = (
                terms([b.define(f"rate {n}", x) for n, x in zip(states, slopes, strict=True)]),
                terms(rows),
            )
            self.attitudes.in_world_axes(stage.quaternions, state, slopes, jacobian)
            return slopes, jacobian

        def named(name: str, values: Terms) -> Terms:
            for index in np.ndindex(values.shape):
                b.let(" ".join([name, *(self.columns[place] for place in index)]), values[index])
            return values

        weights = [
            [
                self.tuned(f"weight {x} {y}", ("scheme", "weights", i, j), "Of the exponential step") if w != 1 else 1
                for j, (y, w) in enumerate(zip(states, row, strict=True))
            ]
            for i, (x, row) in enumerate(zip(states, scheme.weights, strict=False))
        ]
        return advance(
            scheme, rates, at.variables[: len(states)], seconds, named, order, terms(weights) if weights else None
        )

    def _with_updates(self, at: _Operating, stepped: Transition) -> Transition:
        """With the rows of the discrete states."""
        changes, jacobian, updates = stepped.changes.copy(), stepped.jacobian.copy(), self.model.written.updates
        point, gradients = self._point(at)
        for row, name in enumerate(self.roles.states):
            if update := updates.get(sympy.Symbol(name)):
                value = self.b.define(f"next {name}", point(update))
                changes[row] = value - at.variables[row]
                if self._linearises:
                    self.b.section("Its row of the Jacobian")
                    jacobian[row] = self._row("F", self.axis, row, gradients.of(value))
        return Transition(changes, jacobian)

    def squares(self, levels: Mapping[str, Equation], at: Callable[[], _Operating]) -> dict[str, Scalar]:
        """Of noise levels that are expressions. The point is only worked out if there are any."""
        if not levels:
            return {}
        point = self._point(at())[0]
        return {name: self.b.let(f"squared {level.left}", point(level) ** 2) for name, level in levels.items()}

    def readings(self, estimate: Terms, readings: Sequence[Scalar]) -> Tangent:
        """What each measurement should read."""
        at, names = self.operating(estimate, readings), self.roles.measurements
        with self.b.function("sensor_model", "What the sensors should read, and the Jacobian H of that.", reused=True):
            point, gradients = self._point(at)
            scales = [self.settings.measurements[name].scale for name in names]
            values = [
                (self._reading(name, at, point, gradients), scale) for name, scale in zip(names, scales, strict=True)
            ]
            return self._output("predicted", "H", self.measurement_axis, values, gradients)

    def targets(self, estimate: Terms, readings: Sequence[Scalar]) -> Tangent:
        at, equations = self.operating(estimate, readings), self.model.written.targets
        with self.b.function("target_model", "The targets, and their Jacobian C.", reused=True):
            point, gradients = self._point(at)
            values = [
                (self.b.define(name, point(equation)), target.scale)
                for (name, equation), target in zip(equations.items(), self.settings.targets, strict=True)
            ]
            return self._output("target", "C", Axis("Z", tuple(equations)), values, gradients)

    def operating(
        self, estimate: Terms, readings: Sequence[Scalar], off: Mapping[str, float] | None = None
    ) -> _Operating:
        """The inputs in `off` have those values, whatever is read or estimated."""
        b, names = self.b, self.settings.names
        offsets = [self.symbols.values.get(sympy.Symbol(name), 0.0) for name in names]
        variables = self._placed(terms(offsets) + self._scales[: len(names)].astype(object) * estimate)
        known = dict(zip(names, variables, strict=True))
        point, inputs = Point(self.symbols, known, Gradients({})), {}
        for (sensor, symbol), reading in zip(self.roles.measured_inputs.items(), readings, strict=True):
            line, unbiased = self.model.sensors[sensor].measures, reading - known.get(bias_name(sensor), 0.0)
            intercept, gain = line.xreplace({symbol: sympy.S.Zero}), line.diff(symbol)
            inputs[symbol.name] = (unbiased - point.plain(intercept)) * point.plain(1 / gain)
        placed = b.array("u", list(inputs.values()), Axis("IN", tuple(inputs)))
        return _Operating(
            variables, readings, dict(zip(inputs, placed, strict=True)) | dict(off or {}), self.attitudes.at(variables)
        )

    def _placed(self, variables: Terms) -> Terms:
        """Where the model's functions read them. One that is there already stays."""
        return self.b.array("at", variables, self.axis)

    def _point(self, at: _Operating, columns: int | None = None) -> tuple[Point, Gradients]:
        variables = list(zip(self.columns, [*at.variables, *at.readings], strict=True))[:columns]
        gradients = self.attitudes.gradients(dict(variables), at.quaternions)
        values = dict(zip(self.settings.names, at.variables, strict=True)) | dict(at.inputs) | dict(at.quaternions)
        return Point(self.symbols, values, gradients), gradients

    def _rate(self, point: Point, state: str, resting: bool) -> Scalar:
        if sympy.Symbol(state) in self.model.updates and not resting:
            return 0.0
        equation = self.model.written.rates[sympy.Symbol(state)]
        if self.model.states[sympy.Symbol(state)].rotation:
            if resting:
                return 0.0
            rotation, (element,) = split_name(state)
            equation = self.model.written.angular_velocities[rotation][element - 1]
        value = point(equation)
        return self.b.element("rate", value, (self.axis, self.settings.names.index(state)))

    def _row(self, matrix: str, axis: Axis, row: int, gradient: Sequence[Scalar]) -> list[Scalar]:
        """A row of a Jacobian, kept in one array for the variables and in another for the measured inputs."""
        size = len(self.axis.labels)
        return [
            self.b.element(matrix, entry, (axis, row), (self.axis, column))
            if column < size
            else self.b.element(f"{matrix}u", entry, (axis, row), (self.input_axis, column - size))
            for column, entry in enumerate(gradient)
        ]

    def _output(
        self, name: str, matrix: str, axis: Axis, scaled: Sequence[tuple[Scalar, float]], gradients: Gradients
    ) -> Tangent:
        values = self.b.array(name, [value * (1 / scale) for value, scale in scaled], axis)
        self.b.section("The Jacobian")
        rows = [
            self._row(matrix, axis, row, list(terms(gradients.of(value, 1 / scale)) * self._scales.astype(object)))
            for row, (value, scale) in enumerate(scaled if self._linearises else ())
        ]
        jacobian = terms(rows, len(rows), len(self.columns))
        return Tangent(values, *np.hsplit(jacobian, [len(self.axis.labels)]))

    def _scaled(self, changes: Terms, jacobian: Terms, scales: Sequence[float] | Terms) -> Tangent:
        rows = np.array(scales, dtype=np.float64)
        jacobian = jacobian * (self._scales / rows[:, None]).astype(object) if self._linearises else terms([], 0, 0)
        return Tangent(changes * (1 / rows).astype(object), *np.hsplit(jacobian, [len(self.axis.labels)]))

    def _reading(self, name: str, at: _Operating, point: Point, gradients: Gradients) -> Scalar:
        model, known = self.model, dict(zip(self.settings.names, at.variables, strict=True))
        equation, span = model.written.sensors[name], model.delay_samples(name)
        memory = terms(
            [known[each] for each in memory_names(name, dict(self.settings.structure.memories).get(name, 0))]
        )
        if not span:
            value = point(equation)
        elif len(memory):
            value = delays.remembered(point(equation), memory, span, delays.age_of(model, name, point))
        else:
            back = self.pace * model.sample_time * delays.age_of(model, name, point)
            known |= at.quaternions
            earlier = {
                x: self.b.let(f"earlier {x}", known[x] - back * point(model.written.rates[sympy.Symbol(x)]))
                for x in dict.fromkeys([*self.roles.states, *at.quaternions])
            }
            value = Point(self.symbols, known | dict(at.inputs) | earlier, gradients)(equation)
        return self.b.define(name, value + known.get(bias_name(name), 0.0))

    def _paced(self, share: Scalar) -> Scalar:
        """What is lost in this step, of a share that is lost in a sample time. It is never more than all."""
        return share if self._step is None or is_zero(share) else least(share * self.pace, 1.0)

    def _added_changes(self, at: _Operating) -> tuple[Terms, Terms]:
        """What a step adds to the variables that remember a sensor's past or track an input, and its Jacobian."""
        model, structure, known = (
            self.model,
            self.settings.structure,
            dict(zip(self.settings.names, at.variables, strict=True)),
        )
        (point, gradients), changes = self._point(at), dict[str, Scalar]()
        for name, count in structure.memories:
            if names := memory_names(name, count):
                now, memory = point(model.written.sensors[name]), terms([known[each] for each in names])
                changes |= zip(names, delays.memory_changes(now, memory, model.delay_samples(name)), strict=True)
        for place, each in enumerate(structure.tracked):
            self.b.section(f"The input {each.name} is a Gauss-Markov process")
            name, slope, where = each.name, slope_name(each.name), ("structure", "tracked", place)
            pull = self.tuned(
                f"pull {name}", (*where, "pull"), f"The share of its distance from its mean that {name} loses"
            )
            mean = 0.0 if is_zero(pull) else self.tuned(f"mean {name}", (*where, "mean"), f"The mean of {name}")
            changes[name] = known.get(slope, 0.0) * self.pace - self._paced(pull) * (known[name] - mean)
            if each.switch:
                rest = self.tuned(
                    f"rest {name}", (*where, "switch", "rest"), f"The value of {name} while it does not act"
                )
                changes[name] = select(self.acting[name], changes[name], rest - known[name])
            if each.slope_decay is not None:
                changes[slope] = (
                    -self._paced(self.tuned(f"pull {slope}", (*where, "slope_pull"), f"The share that {slope} loses"))
                    * known[slope]
                )
        values = terms([self.b.let(f"change {name}", changes[name]) for name in self.roles.added])
        rows = [gradients.of(value) for value in values] if self._linearises else []
        return values, terms(rows, len(rows), len(self.columns))
