"""A position controller runs the throttle on the speed that the generated C estimates.

estigen build examples/throttle.toml -o out
python examples/closed_loop.py out
"""

import sys
from dataclasses import dataclass

import numpy as np

import estigen
from estigen.arrays import Floats

SAMPLE_TIME = 0.001
ANGLE_NOISE, DRIVE_LIMIT = 0.1, 40.0


@dataclass(frozen=True)
class Throttle:
    """Stands for your own simulator. Its torque constant, spring and friction are a few per cent off nominal."""

    torque_constant: float = 0.11
    spring: float = 0.41
    friction: float = 0.51

    def rates(self, state: Floats, drive: float) -> Floats:
        angle, speed, current = state
        air = 2 * 101325 * (np.pi - angle) * 0.0015**2 * 0.002 * np.cos(angle) ** 2
        torque = 4 * self.torque_constant * current - self.spring * (angle - np.pi / 2) - self.friction * speed - air
        return np.array([speed, torque / 0.0114, (drive - 0.4204 * speed - 1.9 * current) / 0.003])

    def advanced(self, state: Floats, drive: float) -> Floats:
        for _ in range(4):
            state = state + SAMPLE_TIME / 4 * self.rates(state + SAMPLE_TIME / 8 * self.rates(state, drive), drive)
        return state


@dataclass
class Controller:
    """PI on the measured angle, and damping from the estimated speed once that is past its warm-up."""

    integral: float = 0.0

    def drive(self, error: float, speed: float) -> float:
        self.integral += SAMPLE_TIME * error
        return float(np.clip(12 * error + 10 * self.integral - 1.5 * speed, -DRIVE_LIMIT, DRIVE_LIMIT))


@dataclass(frozen=True)
class History:
    demand: Floats
    angle: Floats
    speed: Floats
    estimate: Floats
    status: Floats


def run(estimator: "estigen.Stepper", plant: Throttle, seconds: float = 3.0, lost: range = range(0)) -> History:
    """Follow a smooth demand. The angle sensor gives NaN at the samples in `lost`."""
    rng, controller, drive, rows = np.random.default_rng(0), Controller(), 0.0, []
    state: Floats = np.zeros(3)
    for k in range(round(seconds / SAMPLE_TIME)):
        demand = 1.2 - 1.2 * np.cos(3 * k * SAMPLE_TIME)
        angle = np.nan if k in lost else state[0] + ANGLE_NOISE * rng.normal()
        # The drive that acts from now on was computed one sample ago, as it is on an ECU.
        sample = estimator.step({"angle": angle, "drive": drive})
        rows.append((demand, state[0], state[1], sample["speed"], sample.status))
        state = plant.advanced(state, drive)
        if np.isfinite(angle):
            drive = controller.drive(demand - angle, 0.0 if sample.status & 1 else sample["speed"])
    return History(*np.transpose(rows))


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


if __name__ == "__main__":
    for backend in ("c", "onnx"):
        with estigen.Stepper(sys.argv[1], backend) as stepper:
            history = run(stepper, Throttle())
        valid = history.status == 0
        print(
            f"{backend}: {valid.mean():.0%} of samples valid; RMS speed {rms(history.speed):.2f} rad/s, "
            f"estimated to {rms((history.estimate - history.speed)[valid]):.3f} rad/s; "
            f"RMS tracking error {rms(history.demand - history.angle):.2f} rad"
        )
