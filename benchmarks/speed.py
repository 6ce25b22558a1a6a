"""Every feature through the Python API and the command line, on a small input and on one ten times larger.

`python -m benchmarks.speed [WORD...]` runs the jobs whose names hold one of the words, and the
tables `examples` and `logs`. Each job runs in a process of its own, after a first call that loads its compiled loops.
Peak memory is the command's.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numba
import numpy as np
from scipy.integrate import solve_ivp

import estigen
from benchmarks.common import table, timed
from benchmarks.plants import chain, plate, stiff_motor
from estigen.building.pipeline import contents_of, design_from
from estigen.building.replay import replay_of, replayed
from estigen.building.verification import read_stimulus, verify
from estigen.data.scenarios.simulator import simulate
from estigen.formats.write import write_csv
from estigen.spec.reader import read_spec

EXAMPLES = Path(__file__).parents[1] / "examples"


@dataclass
class Job:
    """`floor` is the least that the work needs, by hand-written code or a bare library call."""

    call: object
    command: tuple = ()
    floor: object = None


def spec_file(text):
    Path("spec.toml").write_text(text)
    return Path("spec.toml")


def reading(scale):
    # A new name each time, since parsed specs are cached.
    return Job(lambda: read_spec(spec_file(chain(15 * scale).replace("chain", f"chain{time.time_ns()}"))))


def simulation(text, floor=None):
    spec = read_spec(spec_file(text))
    return Job(
        lambda: simulate(spec), ("simulate", "spec.toml", "-o", "out.csv"), floor and partial(floor, spec.samples)
    )


@numba.njit
def chain_by_hand(samples, masses=15, scenarios=320):
    """Two Runge-Kutta steps a sample, which is about the accuracy of the simulator."""
    history = np.zeros((scenarios, samples, 2 * masses))
    state, stage, slope, total = np.zeros((4, 2 * masses))
    for scenario in range(scenarios):
        state[:] = np.random.uniform(-0.1, 0.1, 2 * masses)
        for sample in range(samples):
            history[scenario, sample], push = state, np.random.normal(0, 8)
            for _ in range(2):
                stage[:] = total[:] = state
                for reach, weight in ((0.5, 1.0), (0.5, 2.0), (1.0, 2.0), (0.0, 1.0)):
                    for k in range(masses):
                        around = (stage[k - 1] if k else push / 60) + (stage[k + 1] if k + 1 < masses else 0.0)
                        slope[k] = stage[masses + k]
                        slope[masses + k] = 60 * (around - 2 * stage[k]) - 80 * stage[k] ** 3 - stage[masses + k]
                    for k in range(2 * masses):
                        total[k] += 0.005 * weight / 6 * slope[k]
                        stage[k] = state[k] + 0.005 * reach * slope[k]
                state[:] = total
    return history


def design(method, scale):
    spec_file(chain(2, 2.0 * scale, f'[design]\nmethod = "{method}"'))
    return Job(lambda: estigen.build("spec.toml", "out"), ("build", "spec.toml", "-o", "out"))


def built(scale):
    """A design whose program grows with the scale."""
    window = f"[design]\nwindow = {{ samples = {8 * scale}, stride = 1 }}\ndegree = 2\nbudget = {100 * scale}"
    source = spec_file(chain(2, 4.0, window))
    return design_from(read_spec(source), source, Path("out")), estigen.build(source, "out")


def generation(scale):
    built(scale)
    return Job(lambda: estigen.load("out").generated())


def verification(scale):
    _, made = built(scale)
    return Job(
        lambda: verify(
            made.program,
            made.files(),
            made.estimator.run,
            read_stimulus(made.folder),
            described=made.estimator.reference,
        ),
        ("verify", "out"),
    )


def report(scale):
    source = spec_file(chain(2, 2.0 * scale, '[design]\nmethod = "window"'))
    return Job(partial(contents_of, design_from(read_spec(source), source, Path("out"))))


def replay(scale):
    import pyarrow.csv

    _, made = built(1)
    rows = 200_000 * scale
    noise = np.random.default_rng(0).normal(0, 0.05, (3, rows)).round(5)
    write_csv(Path("log.csv"), {"time": np.arange(rows) / 100, **dict(zip(made.spec.sensors, noise, strict=True))})
    return Job(
        lambda: write_csv(Path("out.csv"), replayed(made, replay_of(made.spec, Path("log.csv"), None), "c")),
        ("run", "out", "log.csv", "-o", "out.csv"),
        lambda: pyarrow.csv.write_csv(pyarrow.csv.read_csv("log.csv"), "copy.csv"),
    )


def discovery(scale):
    t = np.linspace(0, 40, 1000 * scale)
    exact = solve_ivp(
        lambda _, y: [y[0] * (1.1 - 0.4 * y[1]), y[1] * (0.1 * y[0] - 0.4)], (0, 40), [10, 5], t_eval=t, rtol=1e-9
    ).y
    u, v = exact + 0.03 * exact.std(axis=1, keepdims=True) * np.random.default_rng(0).normal(size=exact.shape)
    write_csv(Path("data.csv"), {"t": t, "u": u, "v": v})
    return Job(
        lambda: estigen.discover({"u": u, "v": v}, {"t": t}), ("discover", "data.csv", "--fields", "u,v", "-o", "out")
    )


JOBS = {
    "read a spec of 30 states": reading,
    "simulate 30 states, 320 x 100 samples": lambda scale: simulation(chain(15, scale), chain_by_hand),
    "simulate a stiff motor, 320 x 500 samples": lambda scale: simulation(stiff_motor(scale)),
    "simulate a 16 x 16 field, 64 x 40 samples": lambda scale: simulation(plate(2 * scale)),
    **{
        f"build {method}, 320 x 200 samples": partial(design, method)
        for method in ("window", "filters", "narx", "kalman")
    },
    "discover 2 states, 1,000 samples": discovery,
    "generate, budget 100": generation,
    "verify, budget 100": verification,
    "replay 200,000 rows": replay,
    "report, 320 x 200 samples": report,
}


def command_cost(*arguments):
    """Seconds and peak megabytes. A small process starts it, since a child inherits its parent's peak."""
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, "-m", "estigen", "-q", *arguments]
    return [float(figure) for figure in subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()]


def example_builds():
    with tempfile.TemporaryDirectory() as scratch:
        for spec in sorted(EXAMPLES.glob("*.toml")):
            yield [spec.stem, *command_cost("build", str(spec), "-o", scratch)]
        os.environ["NUMBA_CACHE_DIR"] = scratch
        first = command_cost("build", str(EXAMPLES / "throttle.toml"), "-o", scratch)
        del os.environ["NUMBA_CACHE_DIR"]
        yield ["throttle, as the first build after installing", *first]


def measured(name):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        figures = []
        for scale in (1, 10):
            job = JOBS[name](scale)
            repeat = 2 if scale == 1 else 1
            api = timed(job.call, repeat)[1]
            floor = timed(job.floor, repeat)[1] if job.floor else ""
            figures.append([api, floor, *(command_cost(*job.command) if job.command else ["", ""])])
    return [name, *(figure for pair in zip(*figures, strict=True) for figure in pair)]


def main():
    words = sys.argv[1:]

    def rows():
        seconds, megabytes = min(command_cost("--help") for _ in range(3))
        yield ["start-up (--help)", "", "", "", "", seconds, "", megabytes, ""]
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            yield from pool.map(measured, [name for name in JOBS if not words or any(word in name for word in words)])

    table(["job", "API (s)", "x10", "floor (s)", "x10", "command (s)", "x10", "peak (MB)", "x10"], rows())
    if not words or "examples" in words:
        table(["example", "build (s)", "peak (MB)"], example_builds())
    if not words or "logs" in words:
        subprocess.run([sys.executable, "-m", "benchmarks.log_speed"], check=True)


if __name__ == "__main__":
    main()
