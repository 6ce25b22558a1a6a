import numpy as np
import pytest

import estigen
from estigen.building.verification import read_stimulus
from estigen.errors import InputError, NoResultError


@pytest.mark.parametrize("backend", ["c", "onnx", "python", "cortex-m0"])
@pytest.mark.parametrize("folder", ["tank", "fixed_tank"])
def test_stepping_gives_the_reference_and_reset_starts_again(folder, backend, request):
    design = estigen.load(request.getfixturevalue(folder))
    sensors = read_stimulus(design.folder).sensors[:60]
    sensors[40, 0] = np.nan
    with estigen.Stepper(design, backend) as stepper:
        for _ in range(2):
            samples = [stepper.step({"pump": pump, "gauge": gauge}) for gauge, pump in sensors]
            assert [sample["outflow"] for sample in samples] == pytest.approx(design.predict(sensors)[:, 0], abs=1e-4)
            assert [k for k, sample in enumerate(samples) if sample.status & 4] == [40]
            stepper.reset()


@pytest.mark.parametrize(
    ("sensors", "message"),
    [
        ({"gauge": 1, "pumb": 1}, "no sensor 'pumb'. Did you mean 'pump'"),
        ({"gauge": 1}, "'pump' needs a value in every step"),
        ({"gauge": [1, 2], "pump": 1}, "'gauge' takes one number"),
        ({"gauge": "high", "pump": 1}, "'gauge' takes one number"),
        ([1, 2], "by name"),
    ],
)
def test_bad_sensors_are_named(tank, sensors, message):
    with pytest.raises(InputError, match=message):
        estigen.Stepper(tank, "python").step(sensors)


def test_an_unknown_backend_and_missing_code_are_named(tank):
    with pytest.raises(InputError, match="Did you mean 'onnx'"):
        estigen.Stepper(tank, "ONNX")
    (tank / "tank.c").unlink()
    with pytest.raises(NoResultError, match=r"tank\.c is missing"):
        estigen.Stepper(tank)
