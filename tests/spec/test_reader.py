import contextlib
import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from estigen.errors import InputError
from estigen.spec.reader import document_of, read_spec, spec_from
from tests.helpers import ROOT, TANK, spec_of, written

EXAMPLES = sorted((ROOT / "examples").glob("*.toml"))
CHAIN = "\n".join(f'd{k + 1} = "d{k}*sin(d{k})"' for k in range(40))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("noise_std = 0.02", "noise_sdt = 0.02", ["sensors.gauge.noise_sdt", "'noise_std'"]),
        ("[sensors]", "[sensor]", ["sensor:", "'sensors'"]),
        ("hold =", "holds =", ["inputs.inflow.steps.holds", "'hold'"]),
        ('measures = "level"', 'measures = "levle"', ["sensors.gauge.measures", "'level'"]),
        ("[states]", '[definitions]\na = "b + 1"\nb = "2*a"\n[states]', ["definitions.", "cycle", "a -> b"]),
        ("[states]", f'[definitions]\nd0 = "level"\n{CHAIN}\n[states]', ["definitions.d", "limit"]),
        ("initial = [0, 1]", "initial = [1, 0]", ["states.level.initial", "[low, high]"]),
        ('unit = "m/s"', "bounds = [2, 1]", ["targets.outflow.bounds", "[low, high]"]),
        ('"leak*level", unit', "\"__import__('os').getcwd()\", unit", ["targets.outflow.equals", "not code"]),
        ("count = 40", "[design]\nwindow = { samples = 50, stride = 10 }", ["design.window", "491", "201"]),
        ("count = 40", "count = 1000000", ["scenarios.count", "100,000"]),
        ("count = 40", "count = 40\nseed = 3", ["scenarios.seed", "top level"]),
        ("duration = 20", "duration = 1e12", ["scenarios.duration", "limit"]),
        ("sample_time = 0.1", 'sample_time = "0,1"', ["sample_time", "without quotes"]),
        ("sample_time = 0.1", "sample_time = 0,1", ["line 3", "point in decimals"]),
        ("sample_time = 0.1", "sample_time = nan", ["sample_time", "finite"]),
        ("sample_time = 0.1", "sample_time = 0", ["sample_time", "more than 0"]),
        ("sample_time = 0.1", "", ["sample_time", "missing"]),
        ("rel_std = 0.1", "rel_std = 0.1, std = 1", ["parameters.leak", "no distribution"]),
        ("nominal = 0.5", "nominal = true", ["parameters.leak.nominal"]),
        ("leak = {", "level = 1\nleak = {", ["states.level", "[parameters]"]),
        ("leak = {", "t = 1\nleak = {", ["parameters.t", "built in"]),
        ("gauge =", '"oil temp" =', ["sensors", "'oil temp'"]),
        ("outflow =", "int =", ["targets", "'int'"]),
        ('name = "tank"', 'name = "../tank"', ["name", "'../tank'"]),
        ("noise_std = 0.02", 'delay = "level"', ["sensors.gauge.delay", "max_delay"]),
        ("noise_std = 0.02", "delay = -1", ["sensors.gauge.delay", "negative"]),
        ("count = 40", '[design]\nmethod = "ekf"', ["design.method", "'kalman'"]),
        ("[states]", "[tables]\nm = { axes = [[0, 2, 1]], values = [1, 2, 3] }\n[states]", ["tables.m", "1 follows 2"]),
        (
            "[states]",
            "[tables]\nm = { axes = [[0, 1], [0, 1]], values = [1, 2] }\n[states]",
            ["tables.m", "2 rows of 2"],
        ),
        ("[states]", '[tables]\nm = { file = "absent.csv" }\n[states]', ["tables.m.file", "absent.csv"]),
        ("steps = { range = [0, 1], hold = [1, 4] }", 'control = "1 - pump"', ["algebraic loop", "previous = true"]),
        ("steps = { range = [0, 1], hold = [1, 4] }", 'signal = "level"', ["inputs.inflow.signal", "control"]),
        ("steps = { range = [0, 1], hold = [1, 4] }", "chirp = { amplitude = 1, frequencies = [1, 9] }", ["5 Hz"]),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_bad_spec_names_file_key_and_cause(tmp_path, old, new, words):
    assert old in TANK
    with pytest.raises(InputError) as caught:
        read_spec(written(tmp_path, TANK.replace(old, new, 1)))
    for word in ["tank.toml", *words]:
        assert word in str(caught.value)


def test_a_spec_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "tank.toml"
    path.write_bytes(TANK.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_spec(path) == spec_of(TANK)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    path = tmp_path / "tank.toml"
    path.write_bytes(TANK.replace('"m/s"', '"°C"').encode(encoding))
    with pytest.raises(InputError, match="Save the file as UTF-8"):
        read_spec(path)


def test_linked_files_move_into_the_spec(tmp_path):
    (tmp_path / "map.csv").write_text("level,flow\n0,0\n1,2\n3,2.5\n")
    (tmp_path / "drive.csv").write_text("time,q\n" + "".join(f"{k / 10},{k % 7}\n" for k in range(300)))
    text = TANK.replace("[states]", '[tables]\nflow = { file = "map.csv" }\n[states]').replace(
        "steps = { range = [0, 1], hold = [1, 4] }", 'replay = { file = "drive.csv", channel = "q" }'
    )
    spec = read_spec(written(tmp_path, text))
    assert (spec.tables["flow"].axes, spec.tables["flow"].values) == (((0, 1, 3),), (0, 2, 2.5))
    assert spec.inputs["inflow"].replay.values == tuple(k % 7 for k in range(300))
    assert spec_from(document_of(spec), Path("elsewhere/design.json")) == spec


@pytest.mark.parametrize(
    "text", [TANK.replace('unit = "m" }', "bounds = [0, inf] }", 1), *map(Path.read_text, EXAMPLES)], ids=len
)
def test_a_stored_spec_comes_back_whole(text):
    spec = spec_from(tomllib.loads(text), ROOT / "examples" / "any.toml")
    stored = json.dumps(document_of(spec), allow_nan=False)
    assert spec_from(json.loads(stored), Path("design.json")) == spec


def _places(value, path=()):
    yield path
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from _places(child, (*path, key))


_KEYS = st.sampled_from(
    [
        "axes",
        "values",
        "bounds",
        "wrap",
        "uniform",
        "std",
        "require",
        "metric",
        "limit",
        "delay",
        "max_delay",
        "period",
        "draw",
        "control",
        "signal",
        "when",
        "window",
        "samples",
        "logs",
        "train",
        "test",
        "rows",
        "from",
        "correlations",
        "matrix",
        "parameters",
        "tables",
        "x",
        "noise",
        "replay",
    ]
)
_VALUES = st.recursive(
    st.one_of(
        st.floats(), st.integers(), st.booleans(), st.text(max_size=4), st.sampled_from(["t", "1/0", "rms", 10**400])
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(st.sampled_from(EXAMPLES), st.data())
def test_any_damage_is_refused_or_gives_a_spec(example, data):
    document = parent = tomllib.loads(example.read_text())
    *path, last = data.draw(st.sampled_from(list(_places(document))[1:]))
    for key in path:
        parent = parent[key]
    parent[data.draw(st.just(last) | _KEYS) if isinstance(parent, dict) else last] = data.draw(_VALUES)
    with contextlib.suppress(InputError):
        spec = spec_from(document, example)
        assert spec_from(document_of(spec), example) == spec
