"""Whether what a build promises holds on fresh scenarios: its bound, and its recovery from resets and bad samples.

It runs the C in `generated/`, and with `--method` builds that family for each example first.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import estigen
from benchmarks.common import table
from estigen.data.scenarios.simulator import scenario_count, simulate
from estigen.hil.host import HostRunner
from estigen.model.model import model_of
from estigen.search.bounds import coverage
from estigen.search.scoring import Errors

ROOT = Path(__file__).parents[1]
BURST = 20


def rows_for(design):
    spec = design.spec
    fresh = simulate(spec.model_copy(update={"seed": 271828}), 2 * scenario_count(spec, model_of(spec))).recordings
    fresh = fresh.take(np.flatnonzero(fresh.lengths > 4 * BURST))
    starts = (np.random.default_rng(0).uniform(0.2, 0.4, len(fresh)) * fresh.lengths).astype(int)
    since = fresh.sample_of_row - starts[fresh.run_of_row]
    with HostRunner(design.program, design.files()) as runner:

        def measured(recordings):
            trace = runner.run(recordings.sensors, recordings.edges)
            assert np.isfinite(trace.outputs).all()
            return Errors.of(design.estimator, recordings, trace.outputs, trace.status)

        normal = measured(fresh)
        reset = measured(
            fresh.cut(
                (run, start, length) for run, (start, length) in enumerate(zip(starts, fresh.lengths, strict=True))
            )
        )
        sensors = fresh.sensors.copy()
        burst = (since >= 0) & (since < BURST)
        sensors[burst, : len(spec.sensors)] = np.array([np.nan, np.inf, 1e30])[fresh.run_of_row[burst] % 3, None]
        hit = measured(replace(fresh, sensors=sensors))
    # The same rows are compared with and without the fault: those after it that the status calls valid.
    valid_after_reset = np.zeros(len(since), dtype=bool)
    valid_after_reset[since >= 0] = reset.valid
    valid_after_burst = hit.valid & (since >= BURST)
    for target, bound in design.error_bounds.items():
        yield [
            f"{spec.name}: {target}",
            design.estimator.core.method,
            100 * coverage(normal, target, bound),
            reset.summary(target, reset.valid).rms / normal.summary(target, valid_after_reset).rms,
            100 * float(reset.valid.mean()),
            hit.summary(target, valid_after_burst).rms / normal.summary(target, valid_after_burst).rms,
            100 * float(np.mean(hit.status[burst] & 6 > 0)),
        ]


def designs(names, method):
    for name in names:
        if method is None:
            yield estigen.load(ROOT / "generated" / name)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            spec = Path(scratch, "spec.toml")
            spec.write_text((ROOT / "examples" / f"{name}.toml").read_text() + f'\n[design]\nmethod = "{method}"\n')
            yield estigen.build(spec, scratch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method")
    parser.add_argument(
        "names", nargs="*", default=sorted(path.parent.name for path in ROOT.glob("generated/*/design.json"))
    )
    arguments = parser.parse_args()
    header = ["target", "method", "bound holds on (%)", "RMS after a reset / normal", "valid after it (%)"]
    header += ["RMS after a burst / normal", "burst flagged (%)"]
    table(header, (row for design in designs(arguments.names, arguments.method) for row in rows_for(design)))


if __name__ == "__main__":
    main()
