"""Designs from measured logs beside their peers, and a log of ten million rows.

python -m benchmarks.logged_data --data DIR [--only battery ...]
python -m benchmarks.logged_data --scale
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import estigen
from benchmarks.common import table, timed
from estigen.building.replay import replay_of
from estigen.data.logs.recordings import logged_data
from estigen.data.recordings import score
from estigen.formats.write import write_csv
from estigen.hil.host import HostRunner

SPECS = Path(__file__).parent / "specs"
FOLDERS = {"battery": "battery", "silverbox": "silverbox", "tanks": "cascaded_tanks", "sulfur": "sulfur_recovery"}

LONG_SPEC = """
name = "long"
sample_time = 0.01
[logs]
train = ["long.csv"]
[sensors]
speed = { measures = "speed" }
load = { measures = "load" }
coolant = { measures = "coolant" }
[targets]
winding = { equals = "winding" }
"""


def tests_of(name, test):
    """The test recordings, grouped as the data set's results are usually given."""
    if name == "silverbox":
        return {"multisine": test.take([0]), "arrow": test.take([1])}
    if name == "battery":
        starts = [(run, length * part // 4, length) for run, length in enumerate(test.lengths) for part in (1, 2, 3)]
        return {"four cycles": test, "started at 25, 50 and 75 % of each": test.cut(starts)}
    return {"test": test}


def compare(name, data, scratch, with_peers):
    spec = scratch / f"{name}.toml"
    text = (SPECS / spec.name).read_text(encoding="utf-8")
    spec.write_text(text.replace(f'"{FOLDERS[name]}/', f'"{(data / FOLDERS[name]).as_posix()}/'), encoding="utf-8")
    design, seconds = timed(lambda: estigen.build(spec, scratch / name))
    logs = logged_data(design.spec, scratch)
    tests = tests_of(name, logs.test)

    def rows(method, estimate, seconds):
        for label, test in tests.items():
            (errors,) = score(estimate(test).reshape(-1, 1), test, [None])
            yield name, label, method, errors.rms, errors.max, seconds

    with HostRunner(design.program, design.files()) as runner:
        method = f"estigen C ({design.estimator.core.method}, {design.estimator.operations} operations)"
        yield from rows(method, lambda test: runner.run(test.sensors, test.edges).outputs, seconds)
    if with_peers:
        from benchmarks.log_peers import PEERS

        for method, peer in PEERS.items():
            yield from rows(method, *timed(partial(peer, logs.train)))


def write_long_log(path, rows):
    """A motor whose winding is heated by its load and speed, over the coolant."""
    rng = np.random.default_rng(0)

    def lagged(values, samples):
        return lfilter([1 / samples], [1, 1 / samples - 1], values)

    def wandering(hold):
        return lagged(np.repeat(rng.uniform(size=rows // hold + 1), hold)[:rows], hold / 10)

    speed, load, coolant = wandering(170), wandering(60), wandering(4000)
    winding = 40 + 30 * coolant + 60 * lagged(load**2 + 0.3 * speed, 200)
    clean = {"speed": 6000 * speed, "load": 200 * load, "coolant": 40 + 30 * coolant, "winding": winding}
    noisy = {name: (values + rng.normal(size=rows) * 0.005 * values.std()).round(3) for name, values in clean.items()}
    write_csv(path, {"time": (np.arange(rows) * 0.01).round(2), **noisy})


def command(*arguments):
    """The seconds and the peak gigabytes of one estigen command, start-up included."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "estigen", "-q", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"estigen {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def scale(rows, scratch):
    log, out = scratch / "long.csv", scratch / "long"
    # A child's peak memory starts from its parent's, so the log is written by a process of its own.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_long_log, log, rows).result()
    (scratch / "long.toml").write_text(LONG_SPEC)
    for label, arguments in {
        "build": ("build", scratch / "long.toml", "-o", out),
        "run --backend c, CSV to CSV": ("run", out, log, "-o", scratch / "out.csv", "--backend", "c"),
    }.items():
        seconds, memory = command(*arguments)
        yield label, rows, seconds, memory, rows / seconds / 1e6
    design = estigen.load(out)
    inputs = replay_of(design.spec, log).inputs
    with HostRunner(design.program, design.files()) as runner:
        seconds = timed(lambda: runner.run(inputs))[1]
    yield f"the C alone, {design.estimator.operations} operations", rows, seconds, "", rows / seconds / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of public data")
    parser.add_argument("--only", nargs="+", choices=FOLDERS, default=list(FOLDERS))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--scale", type=int, nargs="?", const=10_000_000, metavar="ROWS", help="time a long CSV log")
    options = parser.parse_args()
    if not options.data and not options.scale:
        parser.error("give --data DIR or --scale")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if options.scale:
            table(["command", "rows", "seconds", "peak GB", "million rows/s"], scale(options.scale, scratch))
        if options.data:
            results = (compare(name, options.data.resolve(), scratch, not options.no_peers) for name in options.only)
            table(["data", "test", "method", "RMS error", "worst error", "design (s)"], chain.from_iterable(results))


if __name__ == "__main__":
    main()
