"""Plants with long vectors: a pack of 96 cells beside one-cell builds, and 100 states beside their Kalman filter.

python -m benchmarks.vectors [--only pack linear]
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.linalg import expm

import estigen
from benchmarks.common import table
from benchmarks.instructions import ROOT, on_core
from estigen.data.scenarios.simulator import simulate

CELLS, NODES, SENSED = 96, 100, 6
STEP, DRIFT, NOISE, INPUT_NOISE = 0.5, 0.02, 0.1, 1.0
LINEAR = f"""
name = "network"
sample_time = {STEP}
[parameters]
A = {{ file = "network.npz" }}
B = {{ file = "network.npz" }}
C = {{ file = "network.npz" }}
[states]
x = {{ size = {NODES}, rate = "A @ x + B @ u", initial = [-2, 2], process_noise = {DRIFT} }}
[inputs]
u = {{ size = 3, steps = {{ range = [0, 100], hold = [2, 40] }} }}
[sensors]
drive = {{ size = 3, measures = "u", noise_std = {INPUT_NOISE} }}
y = {{ size = {SENSED}, measures = "C @ x", noise_std = {NOISE} }}
[targets]
x = {{ size = {NODES}, equals = "x" }}
hottest = {{ equals = "max(x)" }}
[scenarios]
duration = 200
"""


def _build(path):
    start = time.perf_counter()
    estigen.build(path, path.with_suffix(""))
    return time.perf_counter() - start, time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def built(folder, name, text):
    """The design, and what its build took in a process of its own: seconds, CPU seconds, megabytes and lines of C."""
    path = folder / f"{name}.toml"
    path.write_text(text)
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        effort = pool.submit(_build, path).result()
    design = estigen.load(folder / name)
    return design, (*effort, design.generated()[f"{design.spec.name}.c"].count(b"\n"))


def fresh_runs(design, count):
    return simulate(design.spec.model_copy(update={"seed": 12345}), count).recordings


def rms(estimates, runs, columns):
    return float(np.sqrt(np.mean((estimates - runs.targets[:, columns])[runs.scored] ** 2)))


def worst_instructions(design):
    return on_core(design, fresh_runs(design, 1).cut([(0, 0, 300)]), "cortex-m4f")["instructions_worst"]


def pack_rows(folder):
    text = (ROOT / "examples/pack.toml").read_text()
    single = "\n".join(line for line in text.replace("size = 96, ", "").splitlines() if "min(" not in line)
    (pack, pack_effort), (cell, cell_effort) = built(folder, "pack", text), built(folder, "cell", single)
    runs, spans = fresh_runs(pack, 24), pack.spec.target_spans
    together = pack.estimator.run(runs.sensors, runs.edges).estimates
    apart = [cell.estimator.run(runs.sensors[:, [0, 1 + k]], runs.edges).estimates for k in range(CELLS)]
    charge, capacity = np.stack(apart, axis=-1).swapaxes(0, 1)
    errors = [rms(together[:, span], runs, span) for span in spans.values()]
    yield "the pack", *errors, worst_instructions(pack), *pack_effort
    estimates = charge, capacity, charge.min(axis=1, keepdims=True)
    errors = [rms(each, runs, span) for each, span in zip(estimates, spans.values(), strict=True)]
    yield "one cell, run 96 times", *errors, CELLS * worst_instructions(cell), *cell_effort


def network(dense):
    """A grid of 10 by 10 nodes with random conductances. In the dense one, every node also sees every other."""
    rng = np.random.default_rng(0)
    places = np.indices((10, 10)).reshape(2, -1).T
    distance = np.abs(places[:, None] - places).sum(axis=2)
    links = np.triu(rng.uniform(0.3, 1.0, distance.shape) * np.where(distance == 1, 1, 5e-4 * dense), 1)
    links += links.T
    losses = 0.005 + 0.2 * (places[:, 0] == 0)
    sources = np.zeros((NODES, 3))
    sources[[33, 57, 82], range(3)] = 0.1
    sensed = np.eye(NODES)[rng.choice(NODES, SENSED, replace=False)]
    return links - np.diag(links.sum(axis=1) + losses), sources, sensed


def kalman_filter(runs, a, b, c):
    """The exact time-varying filter on all the states."""
    step = expm(STEP * np.block([[a, b], [np.zeros((3, NODES + 3))]]))
    transition, driving = step[:NODES, :NODES], step[:NODES, NODES:]
    drift = DRIFT**2 * STEP * np.eye(NODES) + INPUT_NOISE**2 * driving @ driving.T
    state, covariance, estimates = np.zeros((len(runs), NODES)), np.eye(NODES) * 4 / 3, []
    for sensors in runs.sensors.reshape(len(runs), -1, 3 + SENSED).swapaxes(0, 1):
        gain = np.linalg.solve(c @ covariance @ c.T + NOISE**2 * np.eye(SENSED), c @ covariance).T
        estimates.append(state + (sensors[:, 3:] - state @ c.T) @ gain.T)
        state = estimates[-1] @ transition.T + sensors[:, :3] @ driving.T
        covariance = transition @ (covariance - gain @ c @ covariance) @ transition.T + drift
    return np.stack(estimates, axis=1).reshape(-1, NODES)


def linear_rows(folder):
    for label, dense in (("sparse", False), ("dense", True)):
        a, b, c = network(dense)
        np.savez(folder / "network.npz", A=a, B=b, C=c)
        design, effort = built(folder, f"network_{dense}", LINEAR)
        runs, spans = fresh_runs(design, 24), design.spec.target_spans.values()
        estimates, best = design.estimator.run(runs.sensors, runs.edges).estimates, kalman_filter(runs, a, b, c)
        best = np.column_stack([best, best.max(axis=1)])
        errors = [f"{rms(estimates[:, s], runs, s):.3g} ({rms(best[:, s], runs, s):.3g})" for s in spans]
        yield label, design.estimator.core.describe().summary, *errors, worst_instructions(design), *effort


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["pack", "linear"], choices=["pack", "linear"])
    only, effort = parser.parse_args().only, ["instructions", "build, s", "CPU, s", "memory, MB", "lines of C"]
    with tempfile.TemporaryDirectory() as scratch:
        if "pack" in only:
            table(["design", "charge", "capacity, Ah", "weakest", *effort], pack_rows(Path(scratch)))
        if "linear" in only:
            table(["plant", "design", "states", "hottest", *effort], linear_rows(Path(scratch)))
