"""The header's macros, which the user's code relies on and no run of the estimator shows."""

import math
import re
from collections.abc import Iterator, Mapping

from estigen.codegen.program import Program
from estigen.verification.verdict import Check

_DEFINE = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+\(?(-?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?)", re.MULTILINE)


def wrong_macros(program: Program, files: Mapping[str, bytes]) -> Iterator[Check]:
    """A failed check for each macro, such as a scale or the sample time, whose value is not the design's."""
    defined = {name.decode(): float(value) for name, value in _DEFINE.findall(files.get(f"{program.name}.h", b""))}
    for macro in program.macros:
        name = f"{program.name.upper()}_{macro.name}"
        if name in defined and not math.isclose(defined[name], macro.number, rel_tol=1e-6, abs_tol=1e-37):
            yield Check("C", "macros", False, f"{name} is {defined[name]:.9g}, and the design has {macro.number:.9g}.")
