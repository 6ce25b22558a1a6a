import pytest

import estigen
from tests.helpers import TANK, written


@pytest.fixture(scope="session")
def tank(tmp_path_factory):
    """The tank, built with default settings. Tests copy its folder before they change it."""
    folder = tmp_path_factory.mktemp("tank")
    return estigen.build(written(folder, TANK.replace("count = 40", "count = 160")), folder / "out")
