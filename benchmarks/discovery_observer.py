"""From a record to C in two commands, scored on the true system.

python -m benchmarks.discovery_observer [--data DIR]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

import estigen
from benchmarks.common import table
from estigen.hil.host import HostRunner

STEP, NOISE, SETTLED = 0.05, 0.05, 50


def _rates(state, force):
    x, v = state
    return np.array([v, -0.5 * v + x - x**3 + force])


def _advanced(state, first, middle, last):
    """One Runge-Kutta step, given the force at its start, middle and end."""
    a = _rates(state, first)
    b = _rates(state + STEP / 2 * a, middle)
    c = _rates(state + STEP / 2 * b, middle)
    return state + STEP / 6 * (a + 2 * b + 2 * c + _rates(state + STEP * c, last))


def duffing_record(seed, held, force_noise, samples=4001):
    """True states, and the measured position and force. A held force is a controller's; the other is continuous."""
    random = np.random.default_rng(seed)
    t, phase = np.arange(samples) * STEP, random.uniform(0, 2 * np.pi) * bool(seed)
    states = [random.uniform(-1, 1, 2) if seed else np.array([1.0, 0.0])]
    for now in t[:-1]:
        states.append(_advanced(states[-1], *0.42 * np.cos(now + phase + np.array([0, 0.5, 1]) * STEP * (not held))))
    truth, force = np.array(states), 0.42 * np.cos(t + phase)
    deviations = np.array([NOISE * truth[:, 0].std(), force_noise * force.std()])
    return truth, np.column_stack([truth[:, 0], force]) + deviations * random.standard_normal((samples, 2)), deviations


def true_model_filter(measured, deviations, held):
    """The velocity by an extended Kalman filter that knows the equation, both noise levels and how the force moves."""
    state, covariance, velocities = np.zeros(2), np.eye(2), []
    # Even an exact force errs by about 1e-4 when it is interpolated.
    kick = np.array([STEP**2 / 2, STEP]) * max(deviations[1], 1e-4)
    for k, (position, force) in enumerate(measured):
        if k:
            before = measured[k - 1, 1]
            forces = (before,) * 3 if held else (before, (before + force) / 2, force)
            moved = _advanced(state, *forces)
            jacobian = (_advanced(state[:, None] + 1e-6 * np.eye(2), *forces) - moved[:, None]) / 1e-6
            state, covariance = moved, jacobian @ covariance @ jacobian.T + np.outer(kick, kick)
        gain = covariance[0] / (covariance[0, 0] + deviations[0] ** 2)
        state, covariance = state + gain * (position - state[0]), covariance - np.outer(gain, covariance[0])
        velocities.append(state[1])
    return np.array(velocities)


def observer(folder, *arguments):
    """Run the two commands. Returns the operations per step, and the C as a function from sensors to the rate."""
    for command in (["discover", *arguments, "-o", folder], ["build", folder / "plant.toml", "-o", folder / "built"]):
        subprocess.run(
            [sys.executable, "-m", "estigen", "-q", *map(str, command)], check=True, stdout=subprocess.DEVNULL
        )
    design = estigen.load(folder / "built")

    def rate(sensors):
        with HostRunner(design.program, design.files()) as runner:
            return runner.run(sensors).outputs[:, 1]

    return design.estimator.operations, rate


def _rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def duffing(folder, held, force_noise):
    measured = duffing_record(0, held, force_noise)[1]
    columns = {"time": np.arange(len(measured)) * STEP, "x": measured[:, 0], "force": measured[:, 1]}
    pd.DataFrame(columns).to_csv(folder / "duffing.csv", index=False)
    operations, rate = observer(folder, folder / "duffing.csv", "--fields", "x", "--inputs", "force", "--order", "2")
    errors = []
    for seed in range(1, 6):
        truth, measured, deviations = duffing_record(seed, held, force_noise)
        errors.append(np.array([rate(measured), true_model_filter(measured, deviations, held)]) - truth[:, 1])
    ours, theirs = (_rms(np.array(errors)[:, which, SETTLED:]) for which in (0, 1))
    return ["held" if held else "continuous", f"{force_noise:.0%}", operations, ours, theirs, ours / theirs]


def pendulum(folder, path):
    names = ["--fields", "theta=Y_id[*][0]", "--axes", "t=Time_id[*]"]
    operations, rate = observer(folder, path, *names, "--order", "2", "--terms", "sin(theta),cos(theta)")
    for index, (angle, recorded) in enumerate(loadmat(path)["Y_vad"].ravel(), 1):
        yield [index, operations, 100 * _rms((rate(angle[:, None]) - recorded)[100:]) / _rms(recorded[100:])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds pendulum/")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        cases = [(False, NOISE), (True, NOISE), (False, 0.0)]
        header = ["force", "its noise", "operations", "velocity RMS error", "with the true model", "ratio"]
        table(header, (duffing(Path(scratch), *case) for case in cases))
        if data:
            rows = pendulum(Path(scratch), data / "pendulum" / "single.mat")
            table(["validation record", "operations", "rate error (% RMS)"], rows)


if __name__ == "__main__":
    main()
