"""A feature estimator in words and equations, for the report and the C header."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.outputs import Outputs
from estigen.families.polynomial.readout import Head, Readout, Terms
from estigen.search.core import Description
from estigen.spec.schema import Spec


def describe(spec: Spec, memory: Memory, readout: Readout, outputs: Outputs) -> Description:
    """In the equations `x` are the scaled sensors, `f` the filters, `v` the variables and `h` the heads."""
    signals = [f"x{index + 1}" for index in range(len(memory.signals))]
    filters = [f"f{index + 1}" for index in range(len(memory.filters))]
    heads = [f"h{index + 1}" for index in range(len(readout.heads))]
    features = [*signals, *(f"{signals[tap.signal]}[k-{tap.lag}]" for tap in memory.taps), *filters]
    features += [f"{name}[k-{lag + 1}]" for name, h in zip(heads, readout.heads, strict=True) for lag in range(h.lags)]

    equations = [
        f"{x} = {s.formula(list(spec.sensors), signals)}" for x, s in zip(signals, memory.signals, strict=True)
    ]
    for name, stage in zip(filters, memory.filters, strict=True):
        equations.append(f"{name} += {stage.gain:.7g}*({features[stage.source]} - {name})")
    variables, combinations = [], 0
    for row, offset in zip(readout.projection, readout.offsets, strict=True):
        if (formula := _sum([*zip(row, features, strict=True), (offset, "")])) not in features:
            combinations += 1
            equations.append(f"v{combinations} = {formula}")
        variables.append(formula if formula in features else f"v{combinations}")
    for name, head in zip(heads, readout.heads, strict=True):
        equations += _head_equations(name, head, variables)
    finals = [f"{name}_tracked" if head.tracker else name for name, head in zip(heads, readout.heads, strict=True)]
    equations += _target_equations(spec, outputs, finals)
    return Description(_summary(memory, readout, outputs, combinations), equations, _facts(spec, memory, readout))


def _head_equations(name: str, head: Head, variables: Sequence[str]) -> Iterator[str]:
    formula = _polynomial(head.numerator, variables)
    if head.denominator:
        formula = f"({formula})/max({_polynomial(head.denominator, variables)}, {head.floor:.7g})"
    yield (
        f"{name} = clamp({formula}, {head.limits[0]:.7g}, {head.limits[1]:.7g})"
        if head.limits
        else f"{name} = {formula}"
    )
    if head.tracker:
        yield f"{name}_drift = {_polynomial(head.tracker.drift, variables)}"
        yield f"{name}_tracked += {name}_drift + {head.tracker.gain:.7g}*({name} - {name}_tracked - {name}_drift)"


def _target_equations(spec: Spec, outputs: Outputs, heads: Sequence[str]) -> list[str]:
    if outputs.modal:
        return [f"{', '.join(spec.targets)} = a fixed linear map of {', '.join(heads)}"]
    sums = [list(zip(row, heads, strict=True)) for row in outputs.matrix]
    for anchor in outputs.anchors:
        sums[anchor.target].append((anchor.ratio, list(spec.sensors)[anchor.sensor]))
    for phase in outputs.phases:
        sums[phase.target].append((phase.period / (2 * np.pi), f"atan2({heads[phase.head]}, {heads[phase.head + 1]})"))
    return [
        f"{name} = {_sum([*parts, (offset, '')])}"
        for name, parts, offset in zip(spec.target_columns, sums, outputs.offsets, strict=True)
    ]


def _polynomial(terms: Terms, variables: Sequence[str]) -> str:
    monomials = [
        "*".join(variables[variable] + (f"^{power}" if power > 1 else "") for variable, power in Counter(term).items())
        for term in terms.factors
    ]
    return _sum(zip(terms.coefficients, monomials, strict=True))


def _sum(parts: Iterable[tuple[float, str]]) -> str:
    texts = [name if weight == 1 and name else f"{weight:.7g}*{name}".rstrip("*") for weight, name in parts if weight]
    return " + ".join(texts).replace("+ -", "- ") or "0"


def _summary(memory: Memory, readout: Readout, outputs: Outputs, combinations: int) -> str:
    terms = sum(len(part.factors) - 1 for head in readout.heads for part in head.parts[:2] if part)
    shape = "rational function" if any(head.denominator for head in readout.heads) else "polynomial"
    count = len(readout.heads)
    text = (
        f"a {shape} of {_some(terms, 'term')}" if count == 1 else f"{count} {shape}s of {_some(terms, 'term')} in all"
    )
    sizes = {"past sample": len(memory.taps), "low-pass filter": len(memory.filters), "past estimate": readout.lags}
    sources = " and ".join(_some(size, noun) for noun, size in sizes.items() if size) or "the present sample"
    text += f", over {_some(combinations, 'combination')} of {sources}" if combinations else f", over {sources}"
    if outputs.modal:
        text += f", mapped to {len(outputs.offsets)} targets"
    return text + (", smoothed along a learned drift" if readout.trackers else "")


def _facts(spec: Spec, memory: Memory, readout: Readout) -> dict[str, str]:
    facts = {"Degree": str(max(len(term) for head in readout.heads for term in head.numerator.factors))}
    if memory.taps:
        facts["Window"] = f"{memory.span + 1} samples ({memory.span * spec.sample_time:.4g} s)"
    if constants := sorted({stage.time_constant * spec.sample_time for stage in memory.filters}):
        facts["Time constants"] = ", ".join(f"{seconds:.3g}" for seconds in constants) + " s"
    if floors := [head.floor for head in readout.heads if head.denominator]:
        facts["Least denominator"] = f"{min(floors):.3g}"
    if readout.trackers:
        facts["Smoothing time"] = ", ".join(f"{spec.sample_time / t.gain:.3g}" for t in readout.trackers) + " s"
    return facts


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
