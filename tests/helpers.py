"""Small specs, and the command line as users call it."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from estigen.spec.reader import spec_from

ROOT = Path(__file__).parents[1]

TANK = """
name = "tank"
sample_time = 0.1

[parameters]
leak = { nominal = 0.5, rel_std = 0.1 }

[states]
level = { rate = "inflow - leak*level", initial = [0, 1], unit = "m" }

[inputs]
inflow = { steps = { range = [0, 1], hold = [1, 4] } }

[sensors]
gauge = { measures = "level", noise_std = 0.02, unit = "m" }
pump = { measures = "inflow", noise_std = 0.01 }

[targets]
outflow = { equals = "leak*level", unit = "m/s" }

[scenarios]
duration = 20
count = 40
"""
QUICK = TANK + '[design]\nmethod = "window"\nwindow = { samples = 4, stride = 2 }\ndegree = 1\n'


def spec_of(text):
    return spec_from(tomllib.loads(text), Path("plant.toml"))


def plant(body, duration=1.0, sample_time=0.01, count=4, scenarios=""):
    """A spec from the tables that matter to a test."""
    head = f'name = "plant"\nsample_time = {sample_time}\n'
    return spec_of(f"{head}{body}\n[scenarios]\nduration = {duration}\ncount = {count}\n{scenarios}")


def written(folder, text, name="tank.toml"):
    path = folder / name
    path.write_text(text, encoding="utf-8")
    return path


def estigen_command(*arguments, cwd=None, **environment):
    command = [sys.executable, "-m", "estigen", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | environment, timeout=600)
