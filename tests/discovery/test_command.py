import json
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from benchmarks.discovery_observer import STEP, duffing_record, true_model_filter
from benchmarks.discovery_systems import burgers, duffing
from estigen import build
from estigen.commands.discover import discover_command
from estigen.errors import InputError
from estigen.identify.discovery import discover, load_discovery
from estigen.identify.discovery.files import named, named_axes, read_tables
from estigen.identify.discovery.plant_spec import NoSpec, plant_toml
from estigen.spec.reader import read_spec
from tests.discovery.helpers import assert_finds, noisy, spring
from tests.helpers import estigen_command, spec_of


@pytest.fixture(scope="module")
def found():
    return discover(**spring().measured(0.05))


def test_the_same_data_give_the_same_bytes_and_they_load(found, tmp_path):
    assert discover(**spring().measured(0.05)).to_json() == found.to_json()
    (tmp_path / "equations.json").write_bytes(found.to_json())
    assert load_discovery(tmp_path) == found
    assert load_discovery(tmp_path).equations == found.equations


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "format_version is 2"),
        ({"noise": "loud"}, "noise"),
        ({"coefficients": [{"left": "x_tt", "term": "exit()", "value": 1, "standard_error": 1, "share": 1}]}, "term"),
    ],
)
def test_a_changed_file_is_refused(found, tmp_path, change, cause):
    (tmp_path / "equations.json").write_text(json.dumps(json.loads(found.to_json()) | change))
    with pytest.raises(InputError, match=cause):
        load_discovery(tmp_path)


def test_the_spec_holds_the_fit(found):
    spec = spec_of(plant_toml(found, "spring", {"x": 'm"\n'}))
    deviations = np.array([parameter.std for parameter in spec.parameters.values()])
    np.testing.assert_allclose(
        np.outer(deviations, deviations) * spec.correlations[0].matrix, found.covariance, rtol=0.02
    )
    assert (list(spec.sensors), list(spec.targets), spec.sample_time) == (["x"], ["x", "x_t"], 0.02)
    assert spec.sensors["x"].noise_std == pytest.approx(0.05 * spring().fields["x"].std(), rel=0.1)
    speed = np.gradient(spring().fields["x"], 0.02)
    assert spec.states["x_t"].initial == pytest.approx((speed.min(), speed.max()), rel=0.1)
    assert spec.states["x_t"].process_noise > 0


def test_periodic_forcing_stays_in_the_spec():
    assert "cos(t)" in spec_of(plant_toml(discover(**duffing().measured(0.05)), "forced")).states["u_t"].rate


def test_the_reason_for_no_spec_is_given(found):
    ramp = replace(found.coefficients[0], term="t*x")
    cases = {"implicit": {"simulation": None}, "two space": {"space": "xyz"}, "clock": {"coefficients": (ramp,)}}
    for cause, change in cases.items():
        with pytest.raises(NoSpec, match=cause):
            plant_toml(replace(found, **change), "spring")


def test_two_commands_give_an_observer_as_good_as_one_that_knows_the_plant(tmp_path):
    measured = duffing_record(0, held=False, force_noise=0.05)[1]
    table = {"Time (ms)": 1e3 * STEP * np.arange(len(measured)), "x (m)": measured[:, 0], "drive force": measured[:, 1]}
    pd.DataFrame(table).to_csv(tmp_path / "rig.csv", index=False)
    done = estigen_command(
        "discover", "rig.csv", "--fields", "x", "--inputs", "drive force", "--order", 2, "-o", "out", cwd=tmp_path
    )
    assert done.stdout.startswith("x_tt = "), done.stderr
    assert_finds(load_discovery(tmp_path / "out"), {"x_tt": {"x": 1, "x_t": -0.5, "x**3": -1, "drive_force": 1}}, 0.02)
    assert "Terms kept at each stage" in (tmp_path / "out" / "report.html").read_text()
    spec = tmp_path / "out" / "plant.toml"
    spec.write_text(spec.read_text() + 'count = 60\n[design]\nmethod = "kalman"\n')  # only to save time
    truth, measured, deviations = duffing_record(1, held=False, force_noise=0.05)
    velocities = build(spec, tmp_path / "built").predict(measured)[:, 1], true_model_filter(measured, deviations, False)
    ours, best = (np.sqrt(np.mean((each - truth[:, 1])[50:] ** 2)) for each in velocities)
    assert ours < 1.3 * best


def test_noise_exits_with_1_and_writes_nothing(tmp_path):
    pd.DataFrame({"t": np.arange(500), "u": np.random.default_rng(0).random(500)}).to_csv(
        tmp_path / "n.csv", index=False
    )
    done = estigen_command("discover", "n.csv", "--fields", "u", "-o", "out", cwd=tmp_path)
    assert (done.returncode, "noise only" in done.stderr, (tmp_path / "out").exists()) == (1, True, False)


def test_a_field_from_a_file_gives_a_spec_and_a_report(tmp_path):
    system = burgers()
    savemat(tmp_path / "flow.mat", {"usol": noisy(system.fields["u"], 0.1) + 1e-12j, **system.axes})
    discover_command([tmp_path / "flow.mat"], "u=usol", tmp_path, axes="x,t")
    assert_finds(load_discovery(tmp_path), system.truth, 0.012)
    assert read_spec(tmp_path / "plant.toml").name == "flow"
    assert tomllib.loads((tmp_path / "plant.toml").read_text())["fields"]["u"]["rate"] == "c1*u_xx + c2*u*u_x"
    assert "<img" in (tmp_path / "report.html").read_text()


X, T = np.array([0.0, 1, 3]), np.array([0.0, 0.5, 1, 1.5])
U = X[:, None] + 10 * T
LONG = pd.DataFrame({"position": np.repeat(X, 4), "time_ms": np.tile(1e3 * T, 3), "u": U.ravel()})


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("shuffled.csv", lambda path: LONG.sample(frac=1, random_state=0).to_csv(path, index=False)),
        ("columns.npz", lambda path: np.savez(path, **LONG)),
        ("grid.npz", lambda path: np.savez(path, u=U, position=X, time_ms=1e3 * T)),
        ("turned.mat", lambda path: savemat(path, {"u": U.T, "position": X, "time_ms": 1e3 * T})),
    ],
)
def test_every_layout_of_a_field_reads_alike(tmp_path, name, write):
    write(tmp_path / name)
    (table,) = read_tables(tmp_path / name, {"u": "u"}, named_axes("position,time_ms", ["u"]))
    assert {axis: points.tolist() for axis, points in table.axes.items()} == {"x": X.tolist(), "t": T.tolist()}
    np.testing.assert_array_equal(table.signals["u"], U)


def test_cells_are_experiments(tmp_path):
    cells = {
        "Y": np.array([np.vstack([T, -T]), np.vstack([X, -X]), None], dtype=object)[:2],
        "time": np.array([T, X], dtype=object),
    }
    savemat(tmp_path / "runs.mat", cells)
    tables = read_tables(tmp_path / "runs.mat", named("u=Y[*][1]", ""), named_axes("t=time[*]", []))
    assert [table.signals["u"].tolist() for table in tables] == [(-T).tolist(), (-X).tolist()]


@pytest.mark.parametrize(
    ("rows", "axes", "cause"),
    [
        (pd.concat([LONG, LONG[:1]]), "position,time_ms", "line 14: the grid point is repeated"),
        (LONG.assign(position=np.arange(12), time_ms=np.arange(12)), "position,time_ms", "not on a grid"),
        (LONG.sort_values("time_ms"), "", "--axes x,t"),
        (LONG, "position,u", "which is time"),
        (LONG[["u"]], "", "time of 'u'"),
    ],
)
def test_a_bad_table_is_named(tmp_path, rows, axes, cause):
    rows.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(InputError, match=cause):
        read_tables(tmp_path / "bad.csv", {"u": "u"}, named_axes(axes, []))


def test_names_become_symbols():
    assert list(named("θ, oil temp, v=a[0], 2nd", "--fields")) == ["theta", "oil_temp", "v", "s2nd"]
