"""Error and cost of every estimator family, beside a full Kalman filter, gradient boosting and a small network.

p80 is the 80th percentile of the absolute error over the median absolute target. estigen's figures are those of the
generated C, on scenarios from a seed that no design has seen.
"""

import argparse
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from benchmarks.common import table
from benchmarks.families_full_filter import FullFilter
from benchmarks.paper_tables import CELLS, PAPER, cell_spec
from estigen.building.sources import sources_of
from estigen.codegen.emit import emit
from estigen.data.recordings import score
from estigen.data.scenarios.simulator import simulate
from estigen.families.registry import families_for
from estigen.hil.host import HostRunner
from estigen.search.choice import search
from estigen.spec.reader import read_document, spec_from

ROOT = Path(__file__).parents[1]
EXAMPLES = ("throttle", "lorenz", "battery", "sideslip", "load_torque", "air_path", "rotor")
FRESH_SEED, FRESH_SCENARIOS = 271828, 300
TIME_CONSTANTS = (2, 8, 32, 128)
LEARNING_ROWS = 20_000


class Study:
    """One spec, searched as `estigen build` does it."""

    def __init__(self, spec):
        self.spec, self.sources = spec, sources_of(spec, ROOT)

    @cached_property
    def choice(self):
        problem = self.sources.problem
        return search(problem, families_for(problem.spec), lambda candidate: True, threads=1)

    @cached_property
    def fresh(self):
        return simulate(self.spec.model_copy(update={"seed": FRESH_SEED}), FRESH_SCENARIOS).recordings

    @cached_property
    def full(self):
        return FullFilter(self.sources.problem)

    def p80(self, estimates):
        return np.array([summary.relative_p80 for summary in score(estimates, self.fresh, self.spec.target_wraps)])

    def p80_of_c(self, candidate):
        program = candidate.estimator.program
        with HostRunner(program, emit(program)) as runner:
            return self.p80(runner.run(self.fresh.sensors, self.fresh.edges).outputs.astype(np.float64))

    def best(self, wanted):
        fitting = [
            c for c in self.choice.candidates if wanted(c.estimator.core) and c.operations <= self.spec.design.budget
        ]
        return min(fitting, key=lambda candidate: candidate.loss, default=None)


def plain_spec(path, without=("require", "persist", "tunable"), **changes):
    """Without the keys that make `auto` stop at a sufficient design, or that only the Kalman family can honour."""
    document = read_document(path)
    for group in ("targets", "states", "parameters", "tables"):
        for entry in document.get(group, {}).values():
            for key in without if isinstance(entry, dict) else ():
                entry.pop(key, None)
    return spec_from(document | changes, path)


def example(name, **changes):
    return plain_spec(ROOT / "examples" / f"{name}.toml", **changes)


def listed(values):
    return ", ".join(f"{value:.3g}" for value in values)


def low_passed(recordings):
    runs = []
    for sensors in (recordings.sensors[recordings.rows(run)] for run in range(len(recordings))):
        poles = np.exp(-1 / np.array(TIME_CONSTANTS))
        filtered = [lfilter([1 - pole], [1, -pole], sensors, axis=0, zi=pole * sensors[:1])[0] for pole in poles]
        runs.append(np.hstack([sensors, *filtered]))
    return np.vstack(runs)


def learned(study):
    """Boosting and a network, on the sensors and low-pass filters of them. An angle is learnt as sine and cosine."""
    train, wraps = study.sources.problem.train, study.spec.target_wraps
    rows = np.random.default_rng(0).choice(np.flatnonzero(train.scored), LEARNING_ROWS)
    scaler = StandardScaler().fit(known := low_passed(train)[rows])
    known, unseen = scaler.transform(known), scaler.transform(low_passed(study.fresh))
    columns = [
        part for column, wrap in zip(train.targets[rows].T, wraps, strict=True)
        for part in ((np.sin(column), np.cos(column)) if wrap else (column,))
    ]  # fmt: skip
    labels = StandardScaler().fit(np.transpose(columns))
    wanted, filtering = labels.transform(np.transpose(columns)), 3 * len(TIME_CONSTANTS) * train.sensors.shape[1]

    def p80(predicted):
        parts = iter(labels.inverse_transform(np.reshape(predicted, (len(unseen), -1))).T)
        return study.p80(
            np.transpose([np.arctan2(next(parts), next(parts)) if wrap else next(parts) for wrap in wraps])
        )

    trees = [HistGradientBoostingRegressor(max_iter=100, random_state=0).fit(known, column) for column in wanted.T]
    # A balanced tree of 31 leaves takes five comparisons and an addition.
    yield filtering + sum(6 * tree.n_iter_ for tree in trees), p80(np.transpose([t.predict(unseen) for t in trees]))
    with warnings.catch_warnings(action="ignore"):
        network = MLPRegressor(hidden_layer_sizes=(24, 16), max_iter=60, learning_rate_init=0.005, random_state=0)
        network.fit(known, wanted.squeeze())
    yield filtering + sum(2 * layer.size + layer.shape[1] for layer in network.coefs_), p80(network.predict(unseen))


def family_row(name):
    study = Study(example(name))
    kinds = [
        *(lambda core, method=method: core.method == method for method in ("window", "filters", "narx")),
        lambda core: core.method == "kalman" and core.settings.gains is not None,
    ]
    results = [candidate and (candidate.operations, study.p80_of_c(candidate)) for candidate in map(study.best, kinds)]
    auto, full = study.p80_of_c(study.choice.chosen), study.p80(study.full.run(study.fresh))
    results += [*learned(study), (study.full.operations, full), (study.choice.chosen.operations, auto)]
    cells = [f"{listed(result[1])} ({result[0]:,})" if result else "none" for result in results]
    return [
        f"{name}: {', '.join(study.spec.targets)}",
        *cells,
        study.choice.chosen.estimator.core.method,
        listed(auto / full),
    ]


def examples(names):
    header = ["window", "filters", "narx", "fixed gain", "boosting", "network", "full filter", "auto"]
    table(["example", *header, "chosen", "auto / full"], map(family_row, names or EXAMPLES))


def paper_rows(plants):
    for plant in plants:
        for cell, printed in list(zip(CELLS, PAPER[plant].printed, strict=True))[1:]:
            study = Study(cell_spec(plant, cell, 0, "auto"))
            p80, chosen = float(study.p80_of_c(study.choice.chosen)[0]), study.choice.chosen
            yield [plant, *cell, printed, p80, printed / p80, chosen.estimator.core.method, chosen.operations]


def paper(names):
    table(
        ["plant", "dispersion", "noise", "paper", "auto", "paper / auto", "family", "operations"],
        paper_rows(names or PAPER),
    )


def against_full(label, spec):
    study = Study(spec)
    auto, full, chosen = (
        study.p80_of_c(study.choice.chosen),
        study.p80(study.full.run(study.fresh)),
        study.choice.chosen,
    )
    summary = chosen.estimator.core.describe().summary
    return [label, summary, chosen.operations, study.full.operations, listed(auto), listed(full), listed(auto / full)]


def comparisons(specs):
    header = ["plant", "chosen", "operations", "full filter's", "p80", "full filter's", "ratio"]
    table(header, (against_full(label, spec) for label, spec in specs))


def variants(_names):
    throttle = read_document(ROOT / "examples" / "throttle.toml")
    speed, sensors = {"speed": throttle["targets"]["speed"]}, throttle["sensors"]
    slow = sensors | {"angle": sensors["angle"] | {"period": 0.01}}
    comparisons(
        [
            ("throttle, budget 450", example("throttle", design={"budget": 450})),
            ("throttle's speed alone, budget 450", example("throttle", design={"budget": 450}, targets=speed)),
            ("throttle, angle at a tenth of the rate", example("throttle", sensors=slow)),
        ]
    )


def further(names):
    paths = sorted((ROOT / "benchmarks" / "families_plants").glob("*.toml"))
    comparisons((path.stem, plain_spec(path)) for path in paths if not names or path.stem in names)


PARTS = {part.__name__: part for part in (examples, paper, variants, further)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="default: all")
    parser.add_argument("names", nargs="*", help="plants to run; default: all")
    arguments = parser.parse_args()
    for part in [arguments.part] if arguments.part else PARTS:
        PARTS[part](arguments.names)


if __name__ == "__main__":
    main()
