import pytest

import estigen
from estigen.building.verification import verify
from estigen.data.scenarios.simulator import simulate
from estigen.spec.reader import read_spec
from tests.helpers import ROOT


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "examples").glob("*.toml")))
def test_checked_in_files_are_current_and_right(name):
    design, spec = estigen.load(ROOT / "generated" / name), read_spec(ROOT / "examples" / f"{name}.toml")
    assert design.spec == spec, f"run: python generated/refresh.py --refit {name}"
    files, fresh = design.stored_files(), design.generated()
    assert [file for file in fresh if fresh[file] != files.get(file)] == [], "run: python generated/refresh.py"
    unseen = simulate(spec.model_copy(update={"seed": 12345}), 3).recordings
    verdict = verify(design.program, files, design.estimator.run, unseen, described=design.estimator.reference)
    assert verdict.passed, verdict.summary
