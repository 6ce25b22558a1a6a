"""What a discovery returns, and its file `equations.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import sympy
from pydantic import Field, TypeAdapter, ValidationError
from sympy.printing.str import StrPrinter

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.identify.discovery.denoising import NOISE_FLOOR
from estigen.identify.discovery.terms import Quantity
from estigen.spec.expressions import ExpressionError, parse
from estigen.spec.operators import as_number
from estigen.stored import bad_content, json_bytes, read_versioned

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Coefficient:
    """One term of one equation. `share` is its RMS over that of the left side."""

    left: str
    term: str
    value: float
    standard_error: float
    share: float

    @property
    def interval(self) -> tuple[float, float]:
        """The 95 % confidence interval."""
        return self.value - 1.96 * self.standard_error, self.value + 1.96 * self.standard_error


@dataclass(frozen=True)
class Rival:
    """A change of terms that the data do not rule out. `odds` are those against it."""

    left: str
    removed: tuple[str, ...]
    added: tuple[str, ...]
    odds: float

    def __str__(self) -> str:
        removed, added = " and ".join(self.removed), " and ".join(self.added)
        change = (
            f"{added} in place of {removed}" if added and removed else f"also {added}" if added else f"no {removed}"
        )
        return f"{self.left} with {change} (odds of {self.odds:.0f} to 1 against)"


@dataclass(frozen=True)
class SimulatedRun:
    """One free simulation: its times, and each field on the record's grid."""

    times: Floats
    fields: Mapping[str, Floats]


@dataclass(frozen=True)
class SimulationCheck:
    """Free runs of the equations against the data. `error` and `noise` are RMS shares of the fields' spread."""

    duration: float
    count: int
    error: float
    noise: float
    record: int
    runs: Annotated[Any, Field(exclude=True)] = field(default=(), repr=False, compare=False)  # of SimulatedRun

    @property
    def departs(self) -> bool:
        return self.error > 2 * self.noise + 0.25

    def __str__(self) -> str:
        runs = "A free run" if self.count == 1 else f"{self.count} free runs"
        return (
            f"{runs} of {self.duration:.3g} time units: {100 * self.error:.2g} % from the data, "
            f"where noise alone gives {100 * self.noise:.2g} %."
        )


@dataclass(frozen=True)
class Record:
    """One stretch of data, with space axes first and time last."""

    experiment: int
    axes: Mapping[str, Floats]
    measured: Mapping[str, Floats]
    fitted: Mapping[str, Floats]  # the fields' splines at the same points
    grid: Mapping[str, Floats]  # the working grid
    smooth: Mapping[Quantity, Floats]  # on it: the states and inputs


@dataclass(frozen=True)
class Discovery:
    """The governing equations of some data, and how far to trust them."""

    orders: Mapping[str, int]
    inputs: tuple[str, ...]
    space: tuple[str, ...]
    sample_time: float  # the typical step of the data
    coefficients: tuple[Coefficient, ...]
    covariance: tuple[tuple[float, ...], ...]  # of the coefficients, in their order
    noise: Mapping[str, float]  # the standard deviation of each signal's samples
    misfit: float  # chi-square per degree of freedom: near 1 when only noise is left
    unexplained: Mapping[str, float]  # per left side, the share of it that neither its terms nor noise explain
    process_noise: Mapping[str, float]  # per left side, the same as drift per square root of time
    held_inputs: bool  # whether each input keeps its value until the next sample
    rivals: tuple[Rival, ...]
    simulation: SimulationCheck | None
    stages: Mapping[str, Mapping[str, tuple[str, ...]]]  # per left side, the terms kept by each stage
    warnings: tuple[str, ...]
    records: Annotated[Any, Field(exclude=True)] = field(default=(), repr=False, compare=False)  # of Record

    @property
    def left_sides(self) -> list[str]:
        return [f"{name}_{'t' * order}" for name, order in self.orders.items()]

    @property
    def barely_resolved(self) -> bool:
        """Whether signal too fast for the splines was taken for noise, which leaves a misfit far below 1."""
        above_floor = self.simulation is not None and self.simulation.noise > 10 * NOISE_FLOOR
        return self.misfit < 0.3 and above_floor and not self.inputs

    def terms(self, left: str) -> list[Coefficient]:
        return [coefficient for coefficient in self.coefficients if coefficient.left == left]

    @cached_property
    def equations(self) -> dict[str, sympy.Expr]:
        """The right side of each equation, by its left side."""
        return {
            left: sympy.Add(*(each.value * term_expression(each.term) for each in self.terms(left)))
            for left in self.left_sides
        }

    def equation_text(self, left: str) -> str:
        products = [times(f"{each.value:.5g}", each.term) for each in self.terms(left)]
        return f"{left} = " + (
            "".join(f" - {p[1:]}" if k and p[0] == "-" else f" + {p}" for k, p in enumerate(products))[3:] or "0"
        )

    def __str__(self) -> str:
        return "\n".join(map(self.equation_text, self.left_sides))

    def to_json(self) -> bytes:
        """The content of `equations.json`. The data are left out."""
        equations = dict(self.equation_text(left).split(" = ", 1) for left in self.left_sides)
        content = {"format_version": FORMAT_VERSION, "equations": equations}
        return json_bytes(content | TypeAdapter(Discovery).dump_python(self, mode="json"), keep_non_finite=True)


def load_discovery(path: str | Path) -> Discovery:
    """Read `equations.json`, or the folder that holds it. The result has no records."""
    path = Path(path) / "equations.json" if Path(path).is_dir() else Path(path)
    remedy = "Give the output folder of `estigen discover`, or discover again."
    content = read_versioned(path, FORMAT_VERSION, {}, remedy)
    try:
        found = TypeAdapter(Discovery).validate_python(content)
        for coefficient in found.coefficients:
            term_expression(coefficient.term)
    except ValidationError as error:
        raise bad_content(path, error, remedy) from None
    except ExpressionError as error:
        raise InputError(f"{path}: a term cannot be read: {error}.") from None
    return found


def term_expression(text: str) -> sympy.Expr:
    return as_number(parse(text, sympy.Symbol, textbook=True).value)


def term_text(expression: sympy.Expr) -> str:
    """The expression as a spec writes it."""
    return str(_SpecPrinter().doprint(expression))


def times(coefficient: str, term: str) -> str:
    """The text of a coefficient's product with a term."""
    if term == "1":
        return coefficient
    return f"{coefficient}*({term})" if term_expression(term).is_Add else f"{coefficient}*{term}"


class _SpecPrinter(StrPrinter):  # type: ignore[misc]
    def _print_Function(self, call: sympy.Expr) -> str:
        return f"{call.func.__name__.lower()}({self.stringify(call.args, ', ')})"

    _print_LatticeOp = _print_Function

    def _print_Piecewise(self, choice: sympy.Expr) -> str:
        text = self._print(choice.args[-1].expr)
        for value, condition in reversed(choice.args[:-1]):
            text = f"where({self._print(condition)}, {self._print(value)}, {text})"
        return str(text)

    def _print_Relational(self, relation: sympy.Expr) -> str:
        return f"({self._print(relation.lhs)} {relation.rel_op} {self._print(relation.rhs)})"

    def _print_Not(self, negation: sympy.Expr) -> str:
        return f"!({self._print(negation.args[0])})"

    def _print_Float(self, number: sympy.Expr) -> str:
        return f"{float(number):.15g}"
