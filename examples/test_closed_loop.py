"""Checks of a built estimator for a team's own CI. Copy this file and closed_loop.py, and adapt the limits.

estigen build examples/throttle.toml -o out
ESTIGEN_DESIGN=out pytest examples/test_closed_loop.py
"""

import os
from collections.abc import Iterator

import numpy as np
import pytest

import estigen
from estigen.examples.closed_loop import Throttle, rms, run

DESIGN = os.environ.get("ESTIGEN_DESIGN", "out")
NOT_FINITE = 4


@pytest.fixture
def estimator() -> Iterator["estigen.Stepper"]:
    with estigen.Stepper(DESIGN, "c") as stepper:
        yield stepper


@pytest.mark.parametrize("plant", [Throttle(), Throttle(torque_constant=0.097, spring=0.46, friction=0.45)])
def test_the_loop_tracks_and_the_estimate_follows_the_speed(estimator: "estigen.Stepper", plant: Throttle) -> None:
    history = run(estimator, plant)
    valid = history.status == 0
    assert valid.mean() > 0.8
    assert rms((history.estimate - history.speed)[valid]) < 0.2 * rms(history.speed)
    assert rms(history.demand - history.angle) < 1.0


def test_a_lost_sensor_is_flagged_and_the_estimate_recovers(estimator: "estigen.Stepper") -> None:
    history = run(estimator, Throttle(), lost=range(1000, 1020))
    assert np.flatnonzero(history.status.astype(int) & NOT_FINITE).tolist() == list(range(1000, 1020))
    assert np.isfinite(history.estimate).all()
    assert history.status[-1] == 0
    assert rms((history.estimate - history.speed)[2000:]) < 0.2 * rms(history.speed)


def test_the_onnx_model_closes_the_loop_as_the_c_does(estimator: "estigen.Stepper") -> None:
    with estigen.Stepper(DESIGN, "onnx") as model:
        assert run(model, Throttle(), 1.0).angle == pytest.approx(run(estimator, Throttle(), 1.0).angle, abs=1e-3)
