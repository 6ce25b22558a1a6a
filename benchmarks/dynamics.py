"""Discrete plants, steps that vary and rotations, each beside a peer: `python -m benchmarks.dynamics [NAME ...]`."""

import sys
from pathlib import Path

import control
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.common import table
from estigen.building.pipeline import design_from
from estigen.data.recordings import score
from estigen.data.scenarios.simulator import simulate
from estigen.hil.host import HostRunner
from estigen.spec.reader import read_document, spec_from

EXAMPLES = Path(__file__).parents[1] / "examples"
FRESH_SEED, FRESH_SCENARIOS = 987_654, 200


def measured(document):
    """The default design, unseen scenarios, and the RMS error of its C in each target column."""
    spec = spec_from(document, EXAMPLES / "plant.toml")
    design = design_from(spec, EXAMPLES / "plant.toml", Path("unused")).design
    runs = simulate(spec.model_copy(update={"seed": FRESH_SEED}), FRESH_SCENARIOS).recordings
    with HostRunner(design.program, design.generated()) as runner:
        return design, runs, rms(runner.run(runs.sensors, runs.edges).outputs.astype(np.float64), runs, spec)


def rms(estimates, runs, spec):
    return np.array([summary.rms for summary in score(estimates, runs, spec.target_wraps)])


def discrete():
    """Random stable plants of one input and two sensors, against python-control's steady-state Kalman filter."""

    def row(size):
        rng, step, drift, noise = np.random.default_rng(size), 0.1, 0.1, 0.05
        a, b, c = rng.normal(size=(size, size)), rng.normal(size=size), rng.normal(size=(2, size))
        a *= 0.95 / np.abs(np.linalg.eigvals(a)).max()
        design, runs, own = measured(
            {
                "name": "discrete",
                "sample_time": step,
                "parameters": {"A": a.tolist(), "B": b.tolist(), "C": c.tolist()},
                "states": {"x": {"size": size, "next": "A @ x + B*u", "initial": [-1, 1], "process_noise": drift}},
                "inputs": {"u": {"steps": {"range": [-1, 1], "hold": [0.3, 3]}}},
                "sensors": {"y": {"size": 2, "measures": "C @ x", "noise_std": noise}, "drive": {"measures": "u"}},
                "targets": {"state": {"size": size, "equals": "x"}},
                "scenarios": {"duration": 40, "count": 200},
            }
        )
        # dlqe gives the covariance of the prediction. The estimate for the same instant has the gain P C' / S.
        p = control.dlqe(a, np.eye(size), c, drift**2 * step * np.eye(size), noise**2 * np.eye(2))[1]
        gain = p @ c.T @ np.linalg.inv(c @ p @ c.T + noise**2 * np.eye(2))
        kept = np.eye(size) - gain @ c
        peer = control.ss(a @ kept, np.column_stack([a @ gain, b]), kept, np.column_stack([gain, 0 * b]), step)
        outputs = [control.forced_response(peer, U=runs.sensors[runs.rows(k)].T).outputs.T for k in range(len(runs))]
        theirs = rms(np.vstack(outputs), runs, design.spec)
        sizes = [float(np.sqrt(np.mean(errors**2))) for errors in (own, theirs)]
        return [size, design.estimator.operations, *sizes, f"{(own / theirs).max():.3f}"]

    table(["states", "operations", "estigen", "python-control", "ratio of the worst state"], map(row, (2, 4, 8)))


def steps():
    """Kalman designs of the examples, with even steps and with steps that vary by half either way."""

    def rows():
        for name in ("starter", "load_torque", "lorenz", "throttle"):
            even = read_document(EXAMPLES / f"{name}.toml")
            even["design"] = even.get("design", {}) | {"method": "kalman"}
            uneven = even | {"step_range": [0.5 * even["sample_time"], 1.5 * even["sample_time"]]}
            (first, _, before), (second, _, after) = measured(even), measured(uneven)
            costs = f"{first.estimator.operations:,}; {second.estimator.operations:,}"
            for target, *errors in zip(first.spec.targets, before.tolist(), after.tolist(), strict=True):
                yield [f"{name}: {target}", *errors, f"{errors[1] / errors[0]:.2f}", costs]

    table(["target", "even", "±50 %", "ratio", "operations"], rows())


def multiplicative_filter(runs, spec, shaking):
    """The textbook one, with its error in body axes and the gyro's bias, started at the true attitude.

    With `shaking` it also estimates the hand's acceleration, as the very process that it is. Otherwise that is noise.
    """
    count, h, noise = len(runs), spec.sample_time, spec.inputs["shaking[0]"].noise
    gyro, accelerometer, compass = (spec.sensors[f"{name}[0]"] for name in ("gyro", "accelerometer", "compass"))
    gravity, field = (np.array(spec.parameters[name].values) for name in ("gravity", "earth_field"))
    decay, variance, eye = np.exp(-2 * np.pi * noise.bandwidth * h), noise.std[0] ** 2, np.eye(3)
    white, coloured = (0.0, variance) if shaking else (variance * (1 + decay) / (1 - decay), 0.0)
    r = np.diag(np.repeat([accelerometer.noise_std**2 + white, compass.noise_std**2], 3))
    added = np.diag(np.repeat([(gyro.noise_std * h) ** 2, 0, coloured * (1 - decay**2)], 3))
    p = np.tile(np.diag(np.repeat([1e-2, gyro.bias_std**2, coloured], 3)), (count, 1, 1))
    q, x, estimates = Rotation.from_quat(np.roll(runs.targets[runs.edges[:-1]], -1, 1)), np.zeros((count, 6)), []
    f, c = np.tile(np.eye(9), (count, 1, 1)), np.zeros((count, 6, 9))
    f[:, :3, 3:6], f[:, 6:, 6:], c[:, :3, 6:] = -h * eye, decay * eye, eye
    for rows in runs.sensors.reshape(count, -1, 9).swapaxes(0, 1):
        seen = q.inv().apply(-gravity), q.inv().apply(field)
        c[:, :, :3] = np.hstack([np.cross(eye, each[:, None]) for each in seen])
        gain = p @ c.mT @ np.linalg.inv(c @ p @ c.mT + r)
        correction = (gain @ (rows[:, 3:] - np.hstack([seen[0] + x[:, 3:], seen[1]]))[..., None])[..., 0]
        q, x, p = q * Rotation.from_rotvec(correction[:, :3]), x + correction[:, 3:], p - gain @ c @ p
        estimates.append(np.roll(q.as_quat(), 1, 1))
        turn = Rotation.from_rotvec(h * (rows[:, :3] - x[:, :3]))
        f[:, :3, :3], x[:, 3:] = turn.as_matrix().mT, decay * x[:, 3:]
        q, p = q * turn, f @ (p + p.mT) / 2 @ f.mT + added
    return np.stack(estimates, axis=1).reshape(-1, 4)


def attitude():
    design, runs, own = measured(read_document(EXAMPLES / "attitude.toml"))
    peers = [rms(multiplicative_filter(runs, design.spec, each), runs, design.spec)[0] for each in (False, True)]
    names = [f"estigen ({design.estimator.operations:,} operations)", "textbook, 6 variables", "textbook, 9 variables"]
    rows = ([name, float(np.degrees(x)), f"{own[0] / x:.2f}"] for name, x in zip(names, [own[0], *peers], strict=True))
    table(["filter", "RMS angle, degrees", "estigen over it"], rows)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (discrete, steps, attitude)}
    for name in sys.argv[1:] or studies:
        studies[name]()
