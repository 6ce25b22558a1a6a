"""Random programs, each with a NumPy twin that is written without the program."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from estigen.building.verification.checks import Bench
from estigen.codegen.builder import Builder
from estigen.codegen.emit import emit
from estigen.codegen.functions import Clamp, Concat, Fails, Finite, Group, Largest, Lookup, Pick, Select, Slice, Total
from estigen.data.recordings import Recordings, edges_of
from estigen.hil.compiler import STRICT
from estigen.hil.host import HostRunner
from estigen.hil.interpreted import InterpretedRunner
from estigen.hil.onnx import OnnxRunner
from tests.codegen.helpers import compile_strictly

INPUTS, LIMIT = 3, 50.0
ELEMENTWISE = [
    (lambda a, b: a + b, np.add),
    (lambda a, b: a - 0.7 * b, lambda a, b: a - 0.7 * b),
    (lambda a, b: -a * b, lambda a, b: -a * b),
    (lambda a, b: a / (1.5 + b**2), lambda a, b: a / (1.5 + b**2)),
    (lambda a, b: a, lambda a, b: a),
    (lambda a, b: Select(a < b + 0.1, a, -b), lambda a, b: np.where(a < b + 0.1, a, -b)),
    (lambda a, b: sympy.sin(a) * sympy.cos(b), lambda a, b: np.sin(a) * np.cos(b)),
    (lambda a, b: sympy.tanh(a) + sympy.atan(b), lambda a, b: np.tanh(a) + np.arctan(b)),
    (lambda a, b: sympy.exp(Group(-abs(a))) + sympy.floor(b), lambda a, b: np.exp(-abs(a)) + np.floor(b)),
    (lambda a, b: sympy.log(2 + a**2) - sympy.sqrt(1 + abs(b)), lambda a, b: np.log(2 + a**2) - np.sqrt(1 + abs(b))),
    (lambda a, b: sympy.atan2(a, b + 0.3), lambda a, b: np.arctan2(a + 0.0, b + 0.3)),
]


def clamped(x, limit):
    return np.fmin(np.fmax(x, -limit), limit)


class Twins:
    """`values` are the program's. The twin of each is a function of the earlier ones, as arrays (rows, elements)."""

    def __init__(self, seed, arithmetic):
        self.rng, self.b = np.random.default_rng(seed), Builder("random", arithmetic)
        b, rng = self.b, self.rng
        raw = [b.input(f"x{index}") for index in range(INPUTS)]
        self.sizes = [None, None, 3, int(rng.choice([1, 4, 12])), 70]
        states = [
            b.delay_line("line", size) if i == 3 else b.state("memory", size) for i, size in enumerate(self.sizes)
        ]
        self.values, self.twins = [*(b.let("held", Clamp(x, -4, 4)) for x in raw), *states], []
        kinds = [self.elementwise] * 4 + [self.linear, self.polynomial, self.table, self.rearranged, self.loop]
        for kind in rng.choice(kinds, rng.integers(5, 25)):
            expression, twin = kind()
            self.values.append(b.let("v", expression))
            self.twins.append(twin)
        self.following = [self.choose(None if index == 3 else size) for index, size in enumerate(self.sizes)]
        for index, (state, source) in enumerate(zip(states, self.following, strict=True)):
            value = self.values[source]
            (b.push if index == 3 else b.update)(state, value if source < INPUTS + 5 else Clamp(value, -4, 4))
        self.shown = list(range(len(self.values)))[-4:]
        for index in self.shown:
            b.output(f"y{index}", Clamp(self.values[index], -LIMIT, LIMIT), range=(-LIMIT, LIMIT))
        b.status(4, "NOT_FINITE", Fails(Finite(Concat(*raw))))
        self.program = replace(b.finish(), unroll=int(rng.choice([2, 64])))

    def choose(self, *sizes):
        return int(
            self.rng.choice([i for i, value in enumerate(self.values) if not sizes or self.b.size(value) in sizes])
        )

    def elementwise(self):
        i = self.choose()
        j, (symbolic, numeric) = (
            self.choose(None, self.b.size(self.values[i])),
            ELEMENTWISE[self.rng.integers(len(ELEMENTWISE))],
        )
        return symbolic(self.values[i], self.b.let("other", self.values[j])), lambda v: numeric(v[i], v[j])

    def linear(self):
        i, j, rows = self.choose(), self.choose(), int(self.rng.choice([1, 3, 70]))
        shape = (rows, sum(self.b.size(self.values[k]) or 1 for k in (i, j)))
        matrix = (
            self.rng.normal(size=shape) * (self.rng.random(shape) < self.rng.choice([0.1, 0.5, 1])) / shape[1] ** 0.5
        )
        offset = self.rng.normal(size=rows) * self.rng.integers(2)
        result = self.b.linear("map", [self.values[i], self.values[j]], matrix, offset)
        return result, lambda v: np.hstack([v[i], v[j]]) @ matrix.T + offset

    def polynomial(self):
        picked, powers = [self.choose(None) for _ in range(3)], self.rng.integers(3, size=(self.rng.integers(1, 9), 3))
        weights = self.rng.normal(size=(3, len(powers))) * (self.rng.random((3, len(powers))) < 0.7) / 8
        result = self.b.polynomial("fit", [Clamp(self.values[i], -2, 2) for i in picked], powers, weights)
        return (
            result,
            lambda v: np.prod(clamped(np.hstack([v[i] for i in picked]), 2)[:, None] ** powers, 2) @ weights.T,
        )

    def table(self):
        i, axis = self.choose(), np.cumsum(self.rng.uniform(0.2, 1, self.rng.integers(2, 9))) - 2
        values = self.rng.normal(size=len(axis))
        return Lookup(self.b.table("map", [axis], values), self.values[i]), lambda v: np.interp(v[i], axis, values)

    def rearranged(self):
        i, j = self.choose(70), self.choose(None)
        x, y = self.values[i], self.values[j]
        options = [
            (Concat(y, Slice(x, 68, -1, -1)), lambda v: np.hstack([v[j], v[i][:, 68::-1]])),
            (Concat(Slice(x, 2, 70), Slice(x, 0, 2)), lambda v: np.roll(v[i], -2, axis=1)),
            (Slice(x, 5, 20, 5), lambda v: v[i][:, 5:20:5]),
            (Pick(x, 7), lambda v: v[i][:, 7:8]),
            (Pick(x, Clamp(y, -4, 4) + 9), lambda v: np.take_along_axis(v[i], (clamped(v[j], 4) + 9).astype(int), 1)),
            (Largest(x) + Total(x) / 70, lambda v: v[i].max(1, keepdims=True) + v[i].mean(1, keepdims=True)),
        ]
        return options[self.rng.integers(len(options))]

    def loop(self):
        i, count = self.choose(), int(self.rng.integers(1, 7))
        j = self.choose(self.b.size(self.values[i]))
        starts = {"p": self.values[i], "q": self.values[j]}

        def twin(v):
            p, q = v[i], v[j]
            for _ in range(count):
                p, q = 0.9 * q + 0.3 * np.tanh(p), p
            return p

        return self.b.repeat(count, starts, lambda p, q: [0.9 * q + 0.3 * sympy.tanh(p), p])[0], twin

    def step(self, inputs, state):
        memories = np.split(state, np.cumsum([size or 1 for size in self.sizes])[:-1], axis=1)
        v = [*np.split(clamped(inputs, 4), INPUTS, axis=1), *memories]
        for twin in self.twins:
            v.append(twin(v))
        following = [v[i] if i < INPUTS + 5 else clamped(v[i], 4) for i in self.following]
        following[3] = np.hstack([following[3], memories[3][:, :-1]])
        return clamped(np.hstack([v[i] for i in self.shown]), LIMIT), np.hstack(following)

    def run(self, inputs, edges, state=None):
        runs = len(edges) - 1
        state = np.zeros((runs, sum(size or 1 for size in self.sizes))) if state is None else state
        estimates = []
        for sample in inputs.reshape(runs, -1, INPUTS).swapaxes(0, 1):
            outputs, state = self.step(sample, state)
            estimates.append(outputs)
        status = 4 * ~np.isfinite(inputs).all(axis=1)
        return SimpleNamespace(
            estimates=np.stack(estimates, axis=1).reshape(len(inputs), -1), status=status, state=state
        )


def check_random_program(seed, folder):
    twins = Twins(seed, "float64" if seed % 4 == 3 else "float32")
    program, edges = twins.program, edges_of([30] * 4)
    files, inputs = emit(program), 2 * twins.rng.normal(size=(120, INPUTS))
    compile_strictly(folder, files)
    bench = Bench(program, twins.run, Recordings(inputs, twins.run(inputs, edges).estimates, edges, ("",) * 4))
    with HostRunner(program, files, ["-O1", *STRICT[:3], "-Wno-unused-parameter"]) as c:
        # A random feedback loop may be chaotic, so free runs are compared with the interpreter, bit for bit.
        checks = [*bench.checks(c), *bench.checks(OnnxRunner(program, files))]
        failures = [check for check in checks if not check.passed and check.name != "free runs"]
        assert not failures, failures
        compiled, interpreted = (
            runner.run(bench.inputs, bench.runs.edges) for runner in (c, InterpretedRunner(program))
        )
    for part in ("outputs", "status", "state"):
        np.testing.assert_array_equal(getattr(compiled, part), getattr(interpreted, part))


@pytest.mark.parametrize("seed", range(24))
def test_c_onnx_and_numpy_agree_within_the_rounding_bound(seed, tmp_path):
    check_random_program(seed, tmp_path)


@pytest.fixture(scope="module")
def runners():
    programs = [Twins(seed, "float32").program for seed in range(100, 103)]
    started = [kind(program, emit(program)) for program in programs for kind in (HostRunner, OnnxRunner)]
    yield started
    for runner in started:
        runner.close()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(*[st.floats(width=32)] * INPUTS), min_size=1, max_size=8))
def test_outputs_are_finite_and_bounded_for_any_floats(runners, rows):
    for runner in runners:
        assert (np.abs(runner.run(rows).outputs) <= LIMIT).all()
