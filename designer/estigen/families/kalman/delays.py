"""A delayed sensor's reading, from variables that remember its past."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import expm

from estigen.codegen.terms import Scalar, Terms, clamp, terms
from estigen.model.model import Model
from estigen.model.written import Equation
from estigen.spec.expressions import TIME


def age_of(model: Model, name: str, evaluate: Callable[[Equation], Scalar]) -> Scalar:
    """The age of a reading, in samples. A delay that depends on the time counts as half its longest."""
    sensor, previous = model.sensors[name], int(model.instruments[name].previous)
    longest = sensor.longest_delay / model.sample_time
    if sensor.delay.is_Number or TIME in sensor.delay.free_symbols:
        age = longest if sensor.delay.is_Number else longest / 2
        is_held = sensor.measures.free_symbols.isdisjoint(model.states.keys() - model.updates.keys())
        return float((math.ceil(age - 1e-6) if is_held else round(age, 6)) + previous)
    return clamp(evaluate(model.written.delays[name]) * (1 / model.sample_time), 0.0, longest) + previous


def memory_changes(now: Scalar, memory: Terms, span: int) -> Terms:
    """What a step adds to each. Fewer variables than the `span` hold a series of Legendre polynomials."""
    if len(memory) >= span:
        return terms(terms([now, *memory[:-1]]) - memory)
    row, column = np.indices((len(memory),) * 2)
    signs = np.where(row < column, -1.0, (-1.0) ** (row - column + 1))
    leak = expm((2 * row + 1) * signs / span) - np.eye(len(memory))
    # A constant signal is the first polynomial alone, and changes nothing.
    return terms(leak.astype(object) @ terms([memory[0] - now, *memory[1:]]))


def remembered(now: Scalar, memory: Terms, span: int, age: Scalar) -> Scalar:
    """Interpolated between past samples, or from the series. At its far end that is a Padé approximant."""
    if len(memory) >= span:
        weights = [clamp(age - lag + 1, 0.0, 1.0) - clamp(age - lag, 0.0, 1.0) for lag in range(len(memory) + 1)]
        return terms(weights) @ terms([now, *memory])
    place = (2 * age - 1) * (1 / span) - 1
    polynomials = [1.0, place]
    for n in range(1, len(memory) - 1):
        polynomials.append((2 * n + 1) / (n + 1) * place * polynomials[n] - n / (n + 1) * polynomials[n - 1])
    return terms(polynomials[: len(memory)]) @ memory
