"""The core of one part, run for all the parts, and the targets that are composed of their estimates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import sympy
from pydantic import Field, InstanceOf, model_validator

from estigen.arrays import Bools, Floats
from estigen.codegen.builder import Builder
from estigen.codegen.expressions import Translation
from estigen.codegen.lifting import Lifted
from estigen.codegen.program import Program
from estigen.codegen.terms import Scalar
from estigen.codegen.vectors import reduced
from estigen.data.recordings import edges_of
from estigen.families.kalman import KalmanCore
from estigen.families.polynomial.core import FeatureCore
from estigen.families.repeated.composing import Folding
from estigen.families.repeated.parts import Parts, parts_of
from estigen.model.evaluator import Evaluator
from estigen.search.core import Core, CoreRun, CoreValues, Description, Readings
from estigen.spec.elements import split_name, whole_name, wholes

_CONDITIONS = ("unsettled", "restarted", "saturated")


class RepeatedCore(Core):
    """Its state has each value of the part's state in turn, for all the parts. The status is that of the worst part."""

    kind: Literal["repeated"] = "repeated"
    parts: InstanceOf[Parts] = Field(exclude=True, repr=False)
    part: Annotated[KalmanCore | FeatureCore, Field(discriminator="kind")]

    @model_validator(mode="before")
    @classmethod
    def _from_stored(cls, given: Any) -> Any:
        if "parts" in given:
            return given
        if (parts := parts_of(given["spec"])) is None:
            raise ValueError("the spec has no repeated parts")
        return {**given, "parts": parts, "part": {**given["part"], "spec": parts.spec}}

    @property
    def method(self) -> str:
        return self.part.method

    @property
    def bound_margin(self) -> float:
        return self.part.bound_margin

    def reference(self, readings: Readings, state: Floats) -> CoreRun:
        count, rows, runs = self.parts.count, len(readings.values), len(state)
        columns = np.column_stack([np.broadcast_to(places, count) for places in self._sensor_columns])
        values = np.vstack([readings.values[:, part] for part in columns])
        usable = np.vstack([readings.usable[:, part] for part in columns])
        edges = edges_of(np.tile(np.diff(readings.edges), count))
        states = np.vstack([state[:, part::count] for part in range(count)])
        run = self.part.reference(Readings(values, usable, edges), states)
        estimates = dict(zip(self.parts.spec.targets, run.estimates.T.reshape(-1, count, rows), strict=True))

        def quantity(symbol: sympy.Symbol) -> Floats:
            name, index = split_name(symbol.name)
            found: Floats = estimates[self.parts.estimated[name]]
            return np.asarray(found[index] if index else found.mean(axis=0))

        def target(name: str) -> Floats:
            if name not in self.parts.composed:
                return np.asarray(estimates[name])
            evaluator = self._evaluators[name]
            return evaluator({symbol: quantity(symbol) for symbol in evaluator.arguments}, (rows,))

        def anywhere(holds: Bools | None) -> Bools | None:
            return None if holds is None else np.asarray(holds.reshape(count, rows).any(axis=0))

        following = np.moveaxis(run.state.reshape(count, runs, run.state.shape[1]), 0, -1).reshape(state.shape)
        conditions = (anywhere(getattr(run, name)) for name in _CONDITIONS)
        return CoreRun(np.vstack([target(name) for name in self.spec.targets]).T, following, *conditions)

    def lower(self, builder: Builder, values: Sequence[Scalar], usable: Sequence[Scalar]) -> CoreValues:
        b, parts, folding = builder, self.parts, Folding(self.parts.count)
        formulas = {name: list(map(folding, self._formulas(name))) for name in parts.composed}
        inputs = [b.rejoined([each[k] for k in places]) for each in (values, usable) for places in self._sensor_columns]
        lifted = Lifted(b, self._part_program(b), parts.count)
        read = {
            symbol for name in parts.composed for formula in self._formulas(name) for symbol in formula.free_symbols
        }
        known: dict[sympy.Basic, Scalar] = {
            sympy.Symbol(name): b.table(name, table.axes, table.values, unit=table.unit, description=table.description)
            for name, table in self.spec.tables.items()
            if sympy.Symbol(name) in read
        }
        vectors = sorted({whole_name(symbol.name) for symbol in read if split_name(symbol.name)[1]})
        with b.function("step_parts", f"One step of the same estimator for each of the {parts.count} parts."):
            with b.instances(parts.count):
                outputs, conditions = lifted.step(inputs)
                estimates = dict(zip(parts.spec.targets, map(lifted.for_all, outputs), strict=True))
                known |= {sympy.Symbol(name): estimates[parts.estimated[name]] for name in vectors}
                b.section("What is reduced over the parts")
                inner = Translation(b.graph, known)
                known |= {form: inner.real(form) for form in folding.reduced if form.free_symbols <= known.keys()}
            anywhere = [b.let(name, b.anywhere(holds)) for name, holds in zip(_CONDITIONS, conditions, strict=True)]
            b.section("The targets of the whole plant")
            for name, source in parts.estimated.items():
                if name not in vectors:
                    known[sympy.Symbol(name)] = reduced("total", estimates[source]) / parts.count
            translation = Translation(b.graph, known)
            results = [
                [b.let(name, translation.real(formula)) for formula in formulas[name]]
                if name in formulas
                else b.elements(estimates[name])
                for name in self.spec.targets
            ]
        lifted.restore()
        return CoreValues([value for target in results for value in target], *anywhere)

    def describe(self) -> Description:
        part, count = self.part.describe(), self.parts.count
        whole = [
            f"estimate {name} = {' '.join(self.spec.targets[name].equals.split())}" for name in self.parts.composed
        ]
        return replace(
            part,
            summary=f"{part.summary}, for each of {count} parts",
            equations=["For each part:", *part.equations, *(["", "For the whole plant:", *whole] if whole else [])],
            facts={"Parts": f"{count}, each with an estimator of its own", **part.facts},
        )

    @property
    def _sensor_columns(self) -> list[list[int]]:
        """For each sensor of a part, its column in every part, or the one that they share."""
        columns = {name: column for column, name in enumerate(self.spec.value_columns)}
        return [[columns[element] for element in elements] for elements in wholes(columns).values()]

    def _formulas(self, target: str) -> list[sympy.Expr]:
        return [formula for name, formula in self.spec.formulas.targets.items() if whole_name(name) == target]

    @cached_property
    def _evaluators(self) -> dict[str, Evaluator]:
        return {name: Evaluator(self._formulas(name), self.spec.tables) for name in self.parts.composed}

    def _part_program(self, outer: Builder) -> Program:
        spec, names = self.parts.spec, self.parts.spec.value_columns
        b = Builder(spec.name, "float64" if spec.design.arithmetic == "float64" else "float32")
        values, usable = [b.input(name) for name in names], [b.flag(f"{name}_usable") for name in names]
        result = self.part.lower(b, values, usable)
        for name, estimate in zip(spec.targets, result.estimates, strict=True):
            b.output(name, estimate)
        for place, name in enumerate(_CONDITIONS):
            b.status(1 << place, name, getattr(result, name))
        outer.record_meaning += b.record_meaning
        return b.finish()
