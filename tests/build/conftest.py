import shutil

import pytest

import estigen
from estigen.commands.simulate import simulate_command
from tests.helpers import QUICK, TANK, written


@pytest.fixture(scope="session")
def tank(tmp_path_factory):
    """The tank, built with default settings. Tests copy its folder before they change it."""
    folder = tmp_path_factory.mktemp("tank")
    return estigen.build(written(folder, TANK.replace("count = 40", "count = 160")), folder / "out")


@pytest.fixture(scope="session")
def quick(tmp_path_factory):
    """A folder with the spec `tank.toml` of a quick build, that build in `out`, and its scenarios in `log.csv`."""
    folder = tmp_path_factory.mktemp("quick")
    estigen.build(written(folder, QUICK), folder / "out")
    simulate_command(folder / "tank.toml", folder / "log.csv", 2)
    return folder


@pytest.fixture
def here(quick, tmp_path, monkeypatch):
    """A copy of that folder, as the working directory."""
    monkeypatch.chdir(shutil.copytree(quick, tmp_path / "here"))
    return tmp_path / "here"
