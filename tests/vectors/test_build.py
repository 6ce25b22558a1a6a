import numpy as np
import pandas as pd
import pytest

import estigen
from estigen.building.sil import Stepper
from estigen.data.scenarios.simulator import simulate
from tests.helpers import estigen_command, written

COUPLED = """
name = "rooms"
sample_time = 0.1
[parameters]
A = [[-1, 0.5, 0], [0.5, -1, 0.4], [0, 0.4, -0.6]]
B = [[1, 0], [0, 0], [0, 1]]
gain = { nominal = [1, 1.5], tunable = true }
[definitions]
heat = "B @ (gain*u)"
[states]
x = { size = 3, rate = "A @ x + heat", initial = [-1, 1], process_noise = 0.02 }
[inputs]
u = { size = 2, steps = { range = [-1, 1], hold = [1, 4] } }
[sensors]
drive = { size = 2, measures = "u", noise_std = 0.01 }
y = { size = 2, measures = "x[::2]", noise_std = "[0.05, 0.03]", period = 0.2 }
[targets]
x = { size = 3, equals = "x" }
top = { equals = "max(x)" }
[scenarios]
duration = 12
count = 24
[design]
method = "kalman"
"""


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rooms")
    return estigen.build(written(folder, COUPLED), folder / "out")


def test_vectors_are_array_members(design):
    header = (design.folder / "rooms.h").read_text()
    assert all(member in header for member in ("float drive[2];", "float y[2];", "bool y_valid[2];", "float x[3];"))
    assert [constant.shape for constant in design.program.constants if constant.tunable] == [(2,)]
    assert estigen.load(design.folder).generated() == design.generated()


def test_a_log_and_a_stepper_give_the_estimates_of_predict(design, tmp_path):
    run = simulate(design.spec, 1).recordings
    expected = design.predict(run.sensors)
    assert np.std((expected - run.targets)[50:]) < 0.025
    assert design.spec.input_columns[-3:] == ["y[1]", "y_valid[0]", "y_valid[1]"]
    log = pd.DataFrame(run.sensors, columns=design.spec.input_columns).assign(time=0.1 * np.arange(len(expected)))
    log.to_csv(tmp_path / "log.csv", index=False)
    done = estigen_command("run", design.folder, tmp_path / "log.csv", "-o", tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "out.csv")[["x[0]", "x[1]", "x[2]", "top"]].values == pytest.approx(
        expected, abs=1e-4
    )
    with Stepper(design) as stepper:
        steps = [stepper.step({"drive": row[:2], "y": row[2:4] if row[4] else None})["x"] for row in run.sensors]
        assert np.array(steps) == pytest.approx(expected[:, :3], abs=1e-4)
        with pytest.raises(estigen.InputError, match="takes 2 numbers"):
            stepper.step({"drive": 1.0})


def test_the_exports_take_vectors(design):
    done = estigen_command("export", design.folder, "--fmu", "--a2l", "--model")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("arithmetic", ["float32", "fixed"])
def test_a_design_from_logs_reads_a_matrix_channel(tmp_path, arithmetic):
    v = np.random.default_rng(0).normal(size=(3000, 2))
    np.savez(tmp_path / "log.npz", time=0.1 * np.arange(3000), v=v, reference=v @ [[1, 2], [3, -1]])
    text = f"""
name = "mix"
sample_time = 0.1
sensors.v = {{ size = 2, measures = "v" }}
targets.mixed = {{ size = 2, equals = "reference" }}
logs.train = "log.npz"
design = {{ window = {{ samples = 1 }}, degree = 1, arithmetic = "{arithmetic}" }}
"""
    design = estigen.build(written(tmp_path, text), tmp_path / "out")
    assert design.predict(v[:50]) == pytest.approx(v[:50] @ [[1, 2], [3, -1]], abs=1e-2)
