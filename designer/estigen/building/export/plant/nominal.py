"""The plant that is exported: at its nominal parameters and without drift, with the simulator's runs of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.data.recordings import Recordings
from estigen.data.scenarios.simulator import simulate
from estigen.model.discrete import DiscreteStep
from estigen.model.lines import Lines
from estigen.spec.field_keys import Profile
from estigen.spec.schema import Spec
from estigen.spec.values import Entry

WINDOW = 20
"""The samples over which a model must follow the simulator. Over many more, no two solvers agree on a chaotic plant."""
_MOST_SAMPLES = 4000

_E = TypeVar("_E", bound=Entry)


@dataclass(frozen=True)
class Runs:
    """`varied` start anywhere that the spec allows. `usual` all start from the model's own initial state."""

    spec: Spec
    lines: Lines
    varied: Recordings
    usual: Recordings

    @property
    def start(self) -> Floats:
        start: Floats = self.usual.known_truth.states[0]
        return start

    @cached_property
    def discrete(self) -> DiscreteStep:
        return DiscreteStep(self.lines.model)

    @cached_property
    def windows(self) -> Ints:
        """(samples, windows): rows of `varied`, in stretches from all over it."""
        runs = self.varied
        length = min(WINDOW + 1, int(runs.lengths.max()))
        firsts = np.flatnonzero(runs.sample_of_row + length <= runs.lengths[runs.run_of_row])
        count = min(len(firsts), int(np.clip(20_000 // self.lines.state_size, 8, 200)))
        rows: Ints = np.add.outer(np.arange(length), firsts[np.linspace(0, len(firsts) - 1, count).astype(np.int64)])
        return rows

    def given(self, inputs: Floats) -> Floats:
        """What `Dynamics` takes, from rows of inputs."""
        means = [self.spec.parameters[symbol.name].mean for symbol in self.lines.model.parameters]
        return np.vstack([np.zeros(len(inputs)), inputs.T, np.outer(means, np.ones(len(inputs)))])


def nominal_runs(spec: Spec) -> Runs:
    assert spec.scenarios is not None
    exact = {"uniform": None, "std": None, "rel_std": None}
    nominal = _with(
        spec,
        parameters={
            name: each if each.is_exact_array else _with(each, nominal=each.mean, **exact)
            for name, each in spec.parameters.items()
        },
        correlations=(),
        step_range=None,
        states={name: _with(state, process_noise=0.0) for name, state in spec.states.items()},
        fields={name: _with(field, process_noise=0.0) for name, field in spec.fields.items()},
        scenarios=_with(spec.scenarios, duration=min(spec.scenarios.duration, _MOST_SAMPLES * spec.sample_time)),
    )
    usual = _with(
        nominal,
        scenarios=_with(spec.scenarios, duration=min(spec.scenarios.duration, WINDOW * spec.sample_time)),
        states={
            name: _with(state, initial=(0.0, 0.0) if state.rotation else _middle(state.initial))
            for name, state in nominal.states.items()
        },
        fields={
            name: _with(field, initial=_usual(field.initial), draw={k: _middle(v) for k, v in field.draw.items()})
            for name, field in nominal.fields.items()
        },
    )
    count = 8 if spec.fields else 32
    varied = simulate(nominal, count)
    return Runs(nominal, varied.lines, varied.recordings, simulate(usual, count // 2).recordings)


def _usual(profile: Profile) -> Profile:
    mean = profile.mean if isinstance(profile.mean, str) else _middle(profile.mean)
    first = profile.snapshots[:1]
    return _with(profile, mean=mean, std=(0.0, 0.0), snapshots=first, gain=_middle(profile.gain), shift=False)


def _middle(ends: tuple[float, float]) -> tuple[float, float]:
    return sum(ends) / 2, sum(ends) / 2


def _with(entry: _E, **changes: Any) -> _E:
    return entry.model_copy(update=changes)
