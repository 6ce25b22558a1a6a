"""Programs that use every kind of stage, and ways to run them."""

import numpy as np
import scipy.sparse
import sympy

from estigen.codegen.builder import Builder
from estigen.codegen.functions import Clamp, Concat, Fails, Finite, Largest, Lookup, Pick, Select, Slice, Slope, Total
from estigen.codegen.program import Macro
from estigen.hil.compiler import STRICT, compile_c


def compile_strictly(folder, files, *flags):
    """The one object file of the C, with every warning an error."""
    sources = {name: content for name, content in files.items() if name.endswith((".c", ".h"))}
    return compile_c(folder, sources, "code.o", [*STRICT, "-Wshadow", "-c", *flags])


def everything(arithmetic="float32", cells=80, name="every", gain=0.5, about=None):
    """Delay lines, tables, functions, a polynomial, a stencil in a loop, a flag, a field and persistence."""
    rng = np.random.default_rng(0)
    b = Builder(name, arithmetic)
    angle = b.input("angle", unit="rad", description="Shaft angle", range=(-3.0, 3.0))
    load, heating = b.input("load"), b.input("heating", cells)
    fresh = b.flag("load_valid")
    long_line, short_line = b.delay_line("angle_past", 9), b.delay_line("load_past", 2)
    charge, pair, field = b.state("charge", persist=True), b.state("pair", 2, persist=True), b.state("field", cells)
    gain = b.constant("gain", gain, unit=about or "V/A", description=about or "A gain", tunable=True)
    curve = b.table("curve", [[-1, 0, 0.5, 2]], [3.0, 3.7, 3.9, 4.2], tunable=True)
    surface = b.table("surface", [[-1, 0, 1], [-2, -1, 0, 3]], rng.normal(size=(3, 4)))

    b.section("Hold the last good sample")
    x = b.let("x", Select(Finite(angle), Clamp(angle, -9, 9), Pick(long_line, 0)))
    y = b.let("y", Select(fresh & Finite(load), Clamp(load, -9, 9), Pick(short_line, 0)))
    b.push(long_line, x)
    b.push(short_line, y)

    b.section("Read out")
    mixed = b.linear("mixed", [x, Slice(long_line, 1, 9, 2), short_line], rng.normal(size=(3, 7)) / 3, [0.1, 0, 0.2])
    fit = b.polynomial("fit", mixed, [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 2, 1]], [[1, 2, 0, 0.3], [0, 1, -1, 0.5]])
    b.output("fit", Clamp(fit, -50, 50), range=(-50.0, 50.0))
    b.output("maps", gain * Lookup(curve, x) + Lookup(surface, x, y) + Slope(curve, 0, y) + Slope(surface, 1, x, y))
    waves = sympy.sin(x) * sympy.cos(y) + sympy.tan(x / 8) + sympy.atan2(x, y) + sympy.tanh(y) + sympy.floor(x)
    b.output(
        "functions", waves + sympy.exp(-(x**2)) + sympy.log(1 + y**2) + sympy.sqrt(abs(x)) + Pick(long_line, 4 + y)
    )
    b.update(charge, 0.9 * charge + x)
    b.update(pair, [Pick(pair, 1), 0.5 * Pick(pair, 0) + y])

    b.section("Diffuse")
    stencil = scipy.sparse.diags([0.2, -0.45, 0.2], [-1, 0, 1], shape=(cells, cells))
    source = b.let("source", 0.1 * Clamp(heating, -1, 1))
    (warmed,) = b.repeat(6, {"warm": field}, lambda warm: [warm + b.linear("flow", warm, stencil) + source])
    b.update(field, warmed)
    b.output("profile", Concat(Slice(warmed, cells - 1, 0, -1), charge))
    b.output("summary", [Largest(warmed), Total(warmed), Pick(pair, 0)])
    b.status(2, "OUTSIDE_ENVELOPE", abs(x) > 3)
    b.status(4, "NOT_FINITE", Fails(Finite(angle)))
    b.status(4, "NOT_FINITE", Fails(Finite(heating)))
    with b.restoring() as seconds_off:
        b.update(charge, charge * sympy.exp(-seconds_off / 100))
    return b.finish(notes=["A bit of everything."], macros=[Macro("SAMPLE_TIME", 0.01, "Seconds")])


def inputs_for_everything(rows, cells=80):
    rng = np.random.default_rng(1)
    return np.column_stack([2 * rng.normal(size=(rows, 2 + cells)), rng.random(rows) < 0.7])
