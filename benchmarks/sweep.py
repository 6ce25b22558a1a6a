"""A sweep of 16 cells on one worker and on two."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import table, timed
from benchmarks.plants import chain

GRID = ["--vary", "noise=0.5,1,2,4", "--vary", "dispersion=1,2", "--vary", "sensors=first+last+force,first+force"]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        spec = Path(scratch, "chain.toml")
        spec.write_text(chain(2, design='[design]\nmethod = "kalman"'))

        def sweep(workers):
            folder = Path(scratch, str(workers))
            command = [
                sys.executable,
                "-m",
                "estigen",
                "-q",
                "sweep",
                spec,
                *GRID,
                "--workers",
                str(workers),
                "-o",
                folder,
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}

        # Two go first, so that any first-run compilation counts against them.
        (parallel, two), (serial, one) = timed(lambda: sweep(2)), timed(lambda: sweep(1))
    table(
        ["one worker (s)", "two workers (s)", "ratio", "same bytes"], [[one, two, two / one, str(serial == parallel)]]
    )


if __name__ == "__main__":
    main()
