"""What users stored with the first release opens whole, and gives the estimates that it gave."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import estigen
from estigen.data.recordings import Recordings
from estigen.hil.host import HostRunner
from estigen.hil.onnx import OnnxRunner
from estigen.spec.reader import read_spec
from estigen.verification import verify

STORED = Path(__file__).parent / "version1"


def having(file):
    folders = sorted(path.parent for path in STORED.glob(f"*/{file}"))
    assert folders
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


def assert_follows(estimates, expected, share):
    assert (
        np.abs((estimates - expected) / (np.ptp(expected, axis=0) + 1e-3 * np.abs(expected).max(axis=0))).max() < share
    )


def assert_same_status(status, expected, design, estimates):
    """Later releases also set bit 2 while an estimate is held at a default bound or a count saturates."""
    assert np.array_equal(status & 5, expected & 5)
    assert not (expected & ~status).any()
    held = np.isclose(estimates[..., None], design.estimator.envelope.targets, rtol=1e-5).any(axis=(1, 2))
    assert np.array_equal(status[:100][~held[:100]], expected[:100][~held[:100]])


@having("design.json")
def test_a_design_gives_its_estimates(folder):
    design, expected = estigen.load(folder), np.load(folder / "expected.npz")
    stored = json.loads((folder / "design.json").read_bytes())
    assert design.error_bounds == stored["error_bounds"]
    assert_follows(design.predict(expected["sensors"]), expected["estimates"], 1e-7)
    files = design.generated()
    with HostRunner(design.program, files) as runner:
        trace = runner.run(expected["sensors"])
    assert_follows(trace.outputs, expected["c_estimates"], 2e-3)
    assert_same_status(trace.status, expected["c_status"], design, trace.outputs)
    with OnnxRunner(design.program, files) as runner:
        assert_follows(runner.run(expected["sensors"][:100]).outputs, expected["estimates"][:100], 5e-3)


@having("design.json")
def test_a_design_that_is_saved_again_stays_the_same(folder, tmp_path):
    design = estigen.load(folder)
    (tmp_path / "design.json").write_bytes(design.to_json())
    assert estigen.load(tmp_path).generated() == design.generated()


@having("design.json")
def test_a_design_is_the_estimator_that_it_describes(folder):
    design, expected = estigen.load(folder), np.load(folder / "expected.npz")
    runs = Recordings(expected["sensors"], expected["estimates"], np.array([0, len(expected["sensors"])]), ("run",))
    verdict = verify(
        design.program, design.generated(), design.estimator.run, runs, {}, described=design.estimator.reference
    )
    assert verdict.passed, verdict.summary


def test_the_files_of_the_first_release_still_run_and_verify(command, tmp_path):
    shutil.copytree(STORED / "kalman_key_off", tmp_path / "out")
    assert (tmp_path / "out/winding.c").exists()
    status, printed = command("verify", tmp_path / "out")
    assert status == 0, printed
    assert "winding.c differs" in printed


@having("record.bin")
def test_a_design_accepts_its_own_record(folder):
    design, expected = estigen.load(folder), np.load(folder / "expected.npz")
    with HostRunner(design.program, design.generated()) as runner:
        assert runner.restore((folder / "record.bin").read_bytes(), 600.0)
        estimates = np.array([runner.step(row).outputs for row in expected["sensors"][100:110]])
    np.testing.assert_allclose(estimates, expected["restored_estimates"], rtol=1e-5)


@having("spec.toml")
def test_a_spec_means_what_it_meant(folder):
    assert read_spec(folder / "spec.toml") == estigen.load(folder).spec


@having("equations.json")
def test_a_discovery_opens_with_its_equations_and_its_plant(folder):
    stored, found = json.loads((folder / "equations.json").read_bytes()), estigen.load_discovery(folder)
    assert str(found) == "\n".join(f"{left} = {right}" for left, right in stored["equations"].items())
    assert [each.standard_error for each in found.coefficients] == [
        each["standard_error"] for each in stored["coefficients"]
    ]
    written = tomllib.loads((folder / "plant.toml").read_text(encoding="utf-8"))
    assert list(read_spec(folder / "plant.toml").parameters) == list(written["parameters"])
