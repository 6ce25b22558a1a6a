import json
import shutil
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import estigen
from estigen.building import pipeline
from estigen.data.scenarios.simulator import simulate
from estigen.spec.reader import read_spec
from tests.helpers import QUICK, TANK, estigen_command, spec_of, written


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_bytes())


def requiring(limits):
    return TANK.replace('unit = "m/s"', f'unit = "m/s", require = [{limits}]')


def test_reported_errors_and_bound_hold_on_fresh_scenarios(tank):
    fresh = simulate(spec_of("seed = 77" + TANK), 600).recordings
    session = onnxruntime.InferenceSession(tank.folder / "tank.onnx")
    sensors = fresh.sensors.reshape(600, -1, 2).astype(np.float32)
    state, estimates = np.zeros((600, tank.estimator.state_size), np.float32), []
    for sample in sensors.transpose(1, 0, 2):
        estimate, state = session.run(["estimates", "next_state"], {"sensors": sample, "state": state})
        estimates.append(estimate[:, 0])
    errors = (np.transpose(estimates) - fresh.targets.reshape(600, -1))[:, 50:]
    reported = metrics_in(tank.folder)["targets"]["outflow"]
    assert errors.std() < 0.1 * fresh.targets.std()
    assert reported["rms"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.2)
    assert 0.93 <= np.mean(np.abs(errors) <= reported["bound"]) <= 0.98
    np.testing.assert_allclose(tank.predict(sensors[0])[:, 0], np.array(estimates)[:, 0], atol=1e-3)


def test_the_search_tries_every_family_and_keeps_to_the_budget(tank):
    metrics = metrics_in(tank.folder)
    chosen = next(candidate for candidate in metrics["candidates"] if candidate["chosen"])
    assert {candidate["method"] for candidate in metrics["candidates"]} >= {"window", "filters", "kalman"}
    fitting = [candidate for candidate in metrics["candidates"] if candidate["operations"] <= 2000]
    best = min(fitting, key=lambda candidate: candidate["validation_loss"])
    assert chosen["validation_loss"] <= 1.03 * best["validation_loss"]
    assert chosen["operations"] <= best["operations"]


def test_the_same_spec_gives_the_same_bytes(tank, tmp_path):
    done = estigen_command("build", tank.folder.parent / "tank.toml", "-o", tmp_path, PYTHONHASHSEED="123")
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path) == contents(tank.folder)


def test_a_loaded_design_regenerates_its_files_and_predicts_the_same(tank):
    loaded, sensors = estigen.load(tank.folder), np.random.default_rng(0).uniform(0, 1, (100, 2))
    assert loaded.generated() == loaded.files()
    assert loaded.spec == read_spec(tank.folder.parent / "tank.toml")
    assert np.array_equal(
        loaded.predict(pd.DataFrame(sensors[:, ::-1], columns=["pump", "gauge"])), tank.predict(sensors)
    )
    with pytest.raises(estigen.InputError, match="gauge, pump"):
        loaded.predict(sensors.T)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: text.replace('"format_version": 2', '"format_version": 3'), "Upgrade estigen"),
        (lambda text: text.replace('"envelope"', '"wrapper"'), "envelope"),
        (lambda text: text.replace('"leak*level"', "\"__import__('os')\""), "not code"),
        (lambda _: "[]", "design.json"),
    ],
)
def test_a_damaged_design_is_refused(tank, tmp_path, damage, cause):
    (tmp_path / "design.json").write_text(damage((tank.folder / "design.json").read_text()))
    with pytest.raises(estigen.InputError, match=cause):
        estigen.load(tmp_path)


def test_a_budget_that_nothing_fits_names_the_smallest_that_would(tmp_path):
    with pytest.raises(estigen.NoResultError, match=r"budget = \d+") as caught:
        estigen.build(written(tmp_path, QUICK + "budget = 5"), tmp_path / "out")
    smallest = int(str(caught.value).split()[-1].rstrip("."))
    assert not (tmp_path / "out").exists()
    design = estigen.build(written(tmp_path, QUICK + f"budget = {smallest}"), tmp_path / "out")
    assert design.estimator.operations <= smallest


def test_requirements_pick_a_cheaper_design_that_meets_them(tank, tmp_path):
    limits = '{ metric = "rms", limit = 0.06 }, { metric = "over", limit = 0.4, when = "level > 1", after = 8 }'
    design = estigen.build(written(tmp_path, requiring(limits)), tmp_path / "out")
    outcomes = metrics_in(design.folder)["requirements"]
    assert design.estimator.operations < tank.estimator.operations
    assert [outcome["passed"] for outcome in outcomes] == [True, True]
    assert 0 < outcomes[1]["samples"] < 10 * 121


def test_a_missed_requirement_exits_1_and_leaves_the_previous_design(tank, tmp_path):
    shutil.copytree(tank.folder, tmp_path / "out")
    spec = written(
        tmp_path, requiring('{ metric = "max", limit = 1e-9 }, { metric = "max", limit = 9, when = "level > 99" }')
    )
    done = estigen_command("build", spec, "-o", tmp_path / "out", "--junit", tmp_path / "junit.xml")
    reached = metrics_in(tmp_path / "out/failed")["requirements"][0]["value"]
    assert done.returncode == 1
    assert f"Best reached: {reached:.4g} m/s" in done.stderr
    assert "applies to no sample" in done.stderr
    assert contents(tmp_path / "out") == contents(tank.folder)
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall(".//failure")) == 2


def test_code_that_fails_verification_is_kept_apart(tmp_path, monkeypatch):
    generated = estigen.Design.generated

    def swapped(design):
        files = generated(design)
        return files | {"tank.c": files["tank.c"].replace(b"sensors->gauge", b"sensors->pump")}

    monkeypatch.setattr(estigen.Design, "generated", swapped)
    with pytest.raises(estigen.NoResultError, match="Verification failed"):
        estigen.build(written(tmp_path, QUICK), tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["failed"]


def test_an_interrupted_build_changes_nothing_and_a_whole_one_keeps_other_files(tank, tmp_path, monkeypatch):
    folder = shutil.copytree(tank.folder, tmp_path / "out")
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "stimulus_bytes", interrupt)
        with pytest.raises(KeyboardInterrupt):
            estigen.build(written(tmp_path, QUICK), folder)
    assert contents(folder) == before
    estigen.build(tmp_path / "tank.toml", folder)
    assert contents(folder)["notes.txt"] == b"mine"
    assert contents(folder)["tank.c"] != before["tank.c"]


def test_a_target_that_the_sensors_miss_is_said_first(tmp_path):
    blind = QUICK.replace("[states]", "hidden = { uniform = [1, 2] }\n[states]").replace(
        '"leak*level", unit', '"hidden", unit'
    )
    done = estigen_command("build", written(tmp_path, blind), "-o", tmp_path / "out")
    report = (tmp_path / "out/report.html").read_text()
    assert done.returncode == 0
    assert done.stdout.startswith("Warning: The estimate of outflow is barely better than a constant")
    assert "Add a sensor that responds to outflow" in done.stdout
    assert metrics_in(tmp_path / "out")["targets"]["outflow"]["limit"] == pytest.approx(12**-0.5, rel=0.01)
    assert report.index("barely better than a constant") < report.index("Passed.")


def test_the_causes_name_what_limits_the_estimate(tmp_path):
    text = QUICK.replace("[states]", "gain = { nominal = 1, std = 0.3 }\n[states]").replace(
        '"leak*level", unit', '"gain*level", unit'
    )
    design = estigen.build(written(tmp_path, text), tmp_path / "out")
    target = metrics_in(design.folder)["targets"]["outflow"]
    assert next(iter(target["causes"])) == "parameter gain"
    assert target["causes"]["parameter gain"] > 0.7
    assert abs(target["causes"]["sensor pump"]) < 0.05
    assert target["doubled"]["growth"] == pytest.approx(2, rel=0.3)


def test_blown_up_scenarios_are_in_the_metrics(tmp_path):
    text = QUICK.replace(
        '"inflow - leak*level", initial = [0, 1]', '"where(level > 3.6, level^2, inflow - level)", initial = [0, 4]'
    )
    design = estigen.build(written(tmp_path, text), tmp_path / "out")
    metrics = metrics_in(design.folder)
    blown_up = metrics["scenarios"]["blown_up"]
    assert blown_up
    assert all(blowup["draws"]["level.initial"] > 3.6 for blowup in blown_up)
    assert any("blew up" in warning for warning in metrics["warnings"])
    assert design.estimator.envelope.sensors.max() < 4


def test_a_family_that_cannot_honour_a_key_is_left_out_or_refused(tmp_path):
    kept = TANK.replace('unit = "m" }', "persist = true }", 1)
    design = estigen.build(written(tmp_path, kept), tmp_path / "out")
    assert "states.level.persist" in metrics_in(design.folder)["left_out"]["filters"]
    assert b"tank_save" in design.files()["tank.h"]
    with pytest.raises(estigen.InputError, match=r"design\.method.*states\.level\.persist"):
        estigen.build(written(tmp_path, kept + '[design]\nmethod = "window"'), tmp_path / "out")


def test_a_requirement_on_one_target_does_not_ruin_another(tmp_path):
    text = TANK.replace("[targets]", '[targets]\nfed = { equals = "inflow", require = { metric = "rms", limit = 9 } }')
    targets = metrics_in(estigen.build(written(tmp_path, text), tmp_path / "out").folder)["targets"]
    assert targets["outflow"]["rms"] < 0.2 * targets["outflow"]["spread"]


def test_bounds_that_exclude_the_truth_are_named(tmp_path):
    design = estigen.build(written(tmp_path, QUICK.replace('unit = "m/s"', "bounds = [10, 20]")), tmp_path / "out")
    assert metrics_in(design.folder)["warnings"][0].startswith("outflow is outside its bounds on 100 %")
