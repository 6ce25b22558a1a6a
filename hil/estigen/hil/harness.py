"""What the C around a generated estimator needs to know of its header."""

import re
from collections.abc import Mapping
from itertools import accumulate

from estigen.codegen.c.files import structure
from estigen.codegen.c.layout import Layout, Member
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program, State, width


def harness_values(program: Program, files: Mapping[str, bytes]) -> dict[str, object]:
    """For a template. The header may name and group the state's members in its own way, if it keeps their order."""
    values = structure(Layout(optimise(program)))
    header = re.sub(r"/\*.*?\*/", "", files.get(f"{program.name}.h", b"").decode(errors="replace"), flags=re.DOTALL)
    struct = re.search(rf"\{{([^{{}}]*)\}} {program.name}_state;", header)
    declared = re.findall(r"(\w+)(?:\[(\d+)\])?;", struct[1], flags=re.ASCII) if struct else []
    states = [State(name, int(size) if size else None) for name, size in declared]
    if width(states) == width(program.states) and {state.name for state in states} != {s.name for s in program.states}:
        firsts = accumulate((state.size or 1 for state in states), initial=0)
        values["members"] = [
            Member(state.name, state, first, None) for state, first in zip(states, firsts, strict=False)
        ]
    return values
