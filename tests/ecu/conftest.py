import shutil
from functools import cache

import pytest

import estigen
from tests.helpers import TANK, written


@pytest.fixture(scope="session")
def build_tank(tmp_path_factory):
    @cache
    def build(method, arithmetic):
        folder = tmp_path_factory.mktemp("tank")
        spec = written(folder, f'{TANK}[design]\nmethod = "{method}"\narithmetic = "{arithmetic}"\nbudget = 100\n')
        return estigen.build(spec, folder / "out").folder

    return build


@pytest.fixture(params=["window", "filters", "narx"])
def fixed_design(build_tank, request):
    return estigen.load(build_tank(request.param, "fixed"))


@pytest.fixture
def fixed_tank(build_tank, tmp_path):
    return shutil.copytree(build_tank("filters", "fixed"), tmp_path / "fixed")


@pytest.fixture
def tank(build_tank, tmp_path):
    """The folder of a design, which a test may change."""
    return shutil.copytree(build_tank("window", "float32"), tmp_path / "out")
