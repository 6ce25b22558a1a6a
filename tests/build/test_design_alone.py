"""`design.json` is enough to run, verify and export a design."""

import shutil

import pytest

from tests.helpers import ROOT

STORED = ROOT / "tests/stored/version1"


@pytest.mark.parametrize("backend", ["c", "onnx"])
def test_it_runs_as_the_whole_folder_does(here, command, backend):
    (here / "alone").mkdir()
    shutil.copy("out/design.json", "alone")
    for folder in ("out", "alone"):
        assert command("run", folder, "log.csv", "-o", f"{folder}.csv", "--backend", backend)[0] == 0
    assert (here / "alone.csv").read_bytes() == (here / "out.csv").read_bytes()


@pytest.mark.parametrize("name", ["window", "window_fixed", "logs_filters", "logs_narx"])
def test_it_is_verified_and_exported(tmp_path, command, name):
    shutil.copy(STORED / name / "design.json", tmp_path)
    status, printed = command("verify", tmp_path)
    assert status == 0, printed
    assert "holds no C or ONNX" in printed
    assert command("export", tmp_path, "--fmu")[0] == 0
    assert len(list(tmp_path.glob("*.fmu"))) == 2


def test_code_without_stored_runs_is_still_checked(here, command):
    (here / "out/verification.npz").unlink()
    assert command("verify", "out")[0] == 0
    source = here / "out/tank.c"
    source.write_text(source.read_text().replace("sensors->gauge", "sensors->pump"))
    assert command("verify", "out")[0] == 1
    source.unlink()
    assert "tank.c is missing" in command("verify", "out")[1]
