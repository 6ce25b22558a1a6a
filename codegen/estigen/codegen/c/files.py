"""The C header and source of a program."""

import re
import textwrap
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from estigen.codegen import record
from estigen.codegen.c.layout import Definition, Layout, literal
from estigen.codegen.c.statements import Routine
from estigen.codegen.c.text import code_of
from estigen.codegen.names import comment
from estigen.codegen.operations import FORMATS, FUNCTIONS
from estigen.codegen.passes.elementary import expansion, parameters
from estigen.codegen.passes.optimiser import Optimised
from estigen.codegen.passes.placement import cost
from estigen.codegen.program import Macro, Port, State, width
from estigen.templates import render

_WIDTH = 112
_MOST_LISTED = 16
_BUILT_ON_BITS = {"abs", "exponent", "mantissa", "power_of_two", "root_guess"}


@dataclass(frozen=True)
class _Function:
    name: str
    parameters: tuple[str, ...]
    ulps: float
    body: list[str]


def c_files(optimised: Optimised, *, calibratable: bool = False) -> dict[str, bytes]:
    """`NAME.h` and `NAME.c`. If `calibratable`, every named constant is in `NAME_calibration.c` and `.h` instead."""
    program, layout = optimised.program, Layout(optimised)
    name, inputs, outputs = program.name, program.inputs_name, program.outputs_name
    state, work, rest = f"{name}_state", layout.file_name("work"), layout.file_name("restore_work")
    stepping = Routine(
        layout,
        optimised.step,
        [f"{inputs}->{port.name}" for port in program.inputs],
        {"state": state, inputs: f"{name}_{inputs}", outputs: f"{name}_{outputs}", "work": work},
        [f"{outputs}->{port.name}" + "[@]" * bool(port.size) for port in program.outputs],
    )
    step = stepping.storing([f"{name.upper()}_{bit.name}" for bit in program.status])
    restoring = Routine(
        layout, optimised.restore, ["seconds"], {"state": state, "seconds": layout.format.real, "work": rest}
    )
    restore = restoring.storing()
    parts = [*stepping.functions.values(), *restoring.functions.values()]
    own = [*step, *restore, *(line for part in parts for line in part.body)]
    words = set(re.findall(r"\w+", "\n".join(code_of(own))))
    functions = _functions(layout, own)
    called = _called(layout, [*own, *(line for function in functions for line in function.body)])
    called |= {"put"} if any(state.kind == "real" for state in program.states) else set()
    called |= {"put_count"} if any(state.kind == "int" and state.size for state in program.states) else set()
    on_bits = set() if program.fixed else called & _BUILT_ON_BITS
    called |= {"to_bits"} if program.persists or on_bits - {"power_of_two"} else set()
    called |= {"from_bits"} if on_bits - {"exponent"} else set()
    macros = [_macro(layout, macro) for macro in layout.macros.values()]
    defined = repr((macros, program.persists and program.record_layout))
    values = {
        **structure(layout),
        "notes": [line for note in program.notes for line in _wrapped(note)],
        "operations": cost(optimised.step),
        "state_bytes": state_bytes(layout),
        "macros": macros,
        "macros_checksum": f"0x{zlib.crc32(defined.encode()):08X}U",
        "constants": [_constant(layout, definition) for definition in layout.definitions],
        "calibratable": calibratable,
        "called": called,
        "functions": functions,
        "indices": [names for names in layout.axes.values() if not words.isdisjoint(names)],
        "works": {kind: each.storage.members for kind, each in ((work, stepping), (rest, restoring))},
        "pieces": parts,
        "step": step,
        "restore": restore,
        "unused": [
            word for word in ("state", inputs) if not re.search(rf"(?<![\w>.]){word}\b", "\n".join(code_of(step)))
        ],
        "reads_seconds": any(optimised.restore.graph.nodes[index].op == "input" for index in optimised.restore.live),
        "describe": _description,
    }
    templates = {f"{name}.h": "c/header.h.j2", f"{name}.c": "c/source.c.j2"}
    if calibratable:
        templates |= {f"{name}_calibration.h": "c/calibration.h.j2", f"{name}_calibration.c": "c/calibration.c.j2"}
    return {file: render(template, **values).encode() for file, template in templates.items()}


def structure(layout: Layout) -> dict[str, object]:
    """What any template needs to know to use the generated header."""
    program = layout.program
    return {
        "program": program,
        "name": program.name,
        "NAME": program.name.upper(),
        "p": layout.prefix,
        "format": layout.format,
        "real": layout.format.real,
        "zero": literal(0.0, layout.format),
        "members": layout.members,
        "widths": {part: width(getattr(program, part)) for part in ("inputs", "outputs", "states")},
        "saved": len(record.saved_places(program)),
        "layout_identifier": program.record_layout,
    }


def state_bytes(layout: Layout) -> int:
    """`sizeof(NAME_state)`."""
    size = layout.format.bytes
    heads = {member.head for member in layout.members if member.head}
    used = size * sum(member.length for member in layout.members) + 4 * len(heads)
    return -(-used // size) * size or 1


def _called(layout: Layout, lines: Sequence[str]) -> set[str]:
    return set(re.findall(rf"\b{layout.prefix}_(\w+)\(", "\n".join(code_of(lines))))


def _functions(layout: Layout, lines: Sequence[str]) -> list[_Function]:
    """The elementary functions that these lines need, each after those that it calls."""
    functions: dict[str, _Function] = {}
    for name in sorted(_called(layout, lines) & FUNCTIONS.keys()):
        body = Routine(
            layout, expansion(name, layout.format), parameters(name), dict.fromkeys(parameters(name), "")
        ).returning()
        for function in (*_functions(layout, body), _Function(name, parameters(name), FUNCTIONS[name].ulps, body)):
            functions.setdefault(function.name, function)
    return list(functions.values())


def _wrapped(note: str) -> list[str]:
    return [
        piece
        for line in note.splitlines() or [""]
        for piece in textwrap.wrap(
            comment(line), _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
        or [""]
    ]


def _description(entry: Port | State) -> str:
    """A trailing comment with the description, unit and range, or nothing."""
    parts = [entry.description, f"[{entry.unit}]" if entry.unit else ""]
    if isinstance(entry, State) and entry.axis and len(entry.axis.labels) <= _MOST_LISTED:
        parts.append(f"({', '.join(entry.axis.labels)})")
    if isinstance(entry, Port) and entry.range is not None:
        parts.append(f"({'wraps, ' * entry.wraps}{entry.range[0]:.6g} to {entry.range[1]:.6g})")
    return _trailing(" ".join(filter(None, parts)))


def _trailing(text: str) -> str:
    return f" /* {comment(text)} */" if text else ""


def _macro(layout: Layout, macro: Macro) -> str:
    number = macro.number
    # A scale may be beyond float, and only ever meets the constants and the test code of a fixed-point build.
    form = FORMATS["float64"] if layout.program.fixed else layout.format
    text = literal(number, form, macro.name) if isinstance(number, float) else f"{number}{'U' * (number >= 0)}"
    operand = f"({text})" if number < 0 else text
    return f"{layout.program.name.upper()}_{macro.name} {operand}{_trailing(macro.description)}"


def _constant(layout: Layout, definition: Definition) -> dict[str, object]:
    source, numbers = definition.source, definition.numbers
    flat = numbers.ravel().tolist()
    is_real = source is not None and source.kind == "real"
    texts = [literal(x, layout.format, f"A value of {source.name!r}") if source and is_real else str(x) for x in flat]
    if source and source.labels:
        rows = [f"{text + ',':<16}{_trailing(label)}" for text, label in zip(texts, source.labels, strict=True)]
    else:
        columns = source.shape[-1] if source and len(source.shape) == 2 else len(texts)
        lines = (", ".join(texts[first : first + columns]) + "," for first in range(0, len(texts), columns))
        rows = [piece for line in lines for piece in textwrap.wrap(line, _WIDTH, break_on_hyphens=False)]
    about = [
        "Tunable:" * bool(source and source.tunable),
        definition.description,
        f"[{source.unit}]" if source and source.unit else "",
    ]
    return {
        "declaration": f"const {definition.type} {definition.name}" + f"[{numbers.size}]" * numbers.ndim,
        "about": comment(" ".join(filter(None, about)).removesuffix(":")),
        "scalar": None if numbers.ndim else texts[0],
        "rows": rows,
        "of_design": definition.calibratable,
    }
