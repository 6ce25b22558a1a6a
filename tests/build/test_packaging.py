"""The package as users install it: from a wheel and from a git URL, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT

# Where each folder's files go in the wheel.
PACKAGES = {"designer": "", "codegen": "", "hil": "", "templates": "", "examples": "estigen/examples/"}


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_wheel_from_a_git_url_holds_every_file_and_builds_an_estimator(sources, tmp_path):
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"],
    ):
        run("git", *step, cwd=sources)
    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "-w", tmp_path, f"git+{sources.as_uri()}")
    (wheel,) = tmp_path.glob("*.whl")
    wanted = {
        f"{package}{path.relative_to(sources / name).as_posix()}"
        for name, package in PACKAGES.items()
        for path in (sources / name).rglob("*")
        if path.is_file()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == wanted

    run(*pip, "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert run(sys.executable, "-c", "import estigen; print(estigen.__file__)", **outside).startswith(str(tmp_path))
    run(tmp_path / "site/bin/estigen", "init", "spring", **outside)
    assert "passed all" in run(tmp_path / "site/bin/estigen", "build", "spring.toml", "-o", "out", **outside)
