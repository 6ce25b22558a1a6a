"""The header's macros, which the user's code relies on and no run of the estimator shows."""

import math
from collections.abc import Iterator, Mapping

from estigen.building.verification.verdict import Check
from estigen.codegen.c.layout import Layout
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program
from estigen.hil.errors import RunnerError
from estigen.hil.host import macro_values


def wrong_macros(program: Program, files: Mapping[str, bytes]) -> Iterator[Check]:
    """A failed check for each macro, such as a scale or the sample time, whose value is not the design's."""
    macros = Layout(optimise(program)).macros
    designed = {f"{program.name.upper()}_{name}": macro.number for name, macro in macros.items()}
    try:
        found = macro_values(program, files, designed)
    except RunnerError as error:
        yield Check("C", "macros", False, str(error))
        return
    tolerance = 2.0**-23 if program.arithmetic == "float32" else 2.0**-52
    for name, value in found.items():
        if not math.isclose(value, designed[name], rel_tol=tolerance, abs_tol=1e-37):
            yield Check("C", "macros", False, f"{name} is {value:.9g}, and the design has {designed[name]:.9g}.")
