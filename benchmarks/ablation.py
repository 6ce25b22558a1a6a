"""What each run-time aid of the Kalman filter is worth, on plants that no aid was written for.

A plant is designed with all the aids, and then again without each aid that its design has. Errors are on scenarios from
a seed that no design has seen, from cold starts and from resets.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import table
from benchmarks.families import ROOT, Study, plain_spec
from estigen.families.kalman import KALMAN, propose
from estigen.families.kalman.recipe import JUMP, UNDERWEIGHTING
from estigen.search.choice import search
from estigen.search.family import Offered
from estigen.search.resets import Starts

USES = {UNDERWEIGHTING: lambda settings: settings.underweighting, JUMP: lambda settings: settings.jumps}


def designed(study, aids):
    """The chosen estimator, and its loss on fresh scenarios."""
    problem, family = study.sources.problem, replace(KALMAN, propose=partial(propose, aids=aids))
    estimator = search(problem, Offered([family], {}), lambda candidate: True, threads=1).chosen.estimator
    starts = Starts.of(study.fresh, len(study.fresh), np.random.default_rng(0))
    runs = starts.recordings
    errors = problem.errors(estimator.run(runs.sensors, runs.edges).estimates, runs.targets)
    return estimator, problem.objective(starts)(errors).loss


def rows(path, seed):
    study = Study(plain_spec(path, seed=seed))
    whole, loss = designed(study, list(USES))
    used = [aid for aid, uses in USES.items() if uses(whole.core.settings)]
    if not used:
        yield [path.stem, seed, "none is chosen", "", whole.operations, ""]
    for aid in used:
        without, other = designed(study, [each for each in USES if each != aid])
        yield [path.stem, seed, aid[0], f"{other / loss:.2f}", whole.operations, without.operations]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--examples", nargs="+", default=[], help="in place of the plants")
    arguments = parser.parse_args()
    seeds, paths = arguments.seeds, [ROOT / f"examples/{name}.toml" for name in arguments.examples]
    paths = paths or sorted((ROOT / "benchmarks/ablation_plants").glob("*.toml"))
    header = ["plant", "seed", "aid", "error without it / with it", "operations with it", "without it"]
    with threadpool_limits(1):
        table(header, (row for path in paths for seed in seeds for row in rows(path, seed)))
