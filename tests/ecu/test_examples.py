import os
import subprocess
import sys

import pytest

import estigen
from estigen.building.verification.targets import verify_on_core
from estigen.hil.cores import CORES
from tests.ecu.helpers import EXAMPLES, unseen_runs
from tests.helpers import ROOT


def test_there_is_a_design_for_every_example():
    assert [path.name for path in EXAMPLES] == sorted(path.stem for path in (ROOT / "examples").glob("*.toml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_passes_on_every_core_with_the_bits_of_the_host(example):
    design = estigen.load(example)
    runs, files = unseen_runs(design).cut([(0, 0, 300)]), design.generated()
    # Without a floating-point unit, a step of many parts takes the emulator too long.
    for core in CORES if design.estimator.operations < 5000 else ["cortex-m4f"]:
        result = verify_on_core(design.program, files, design.estimator.run, runs, core)
        assert result.verdict.passed, result.verdict.summary
        assert result.measured["bit_exact"]


def test_the_example_test_file_passes_on_the_throttle(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "examples/test_closed_loop.py"]
    environment = os.environ | {"ESTIGEN_DESIGN": str(ROOT / "generated/throttle")}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout
    assert "4 passed" in done.stdout
