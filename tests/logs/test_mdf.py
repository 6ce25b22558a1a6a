import numpy as np
import pytest

from estigen.commands.inspect import inspect_command
from estigen.errors import InputError
from estigen.formats.read import read_log
from tests.logs.helpers import signal

asammdf = pytest.importorskip("asammdf")
NAN = np.nan


def channel(samples, name="x", **options):
    return asammdf.Signal(samples, np.arange(len(samples)) * 0.01, name=name, **options)


def recorded(path, *groups, version="4.10", change=lambda file: None):
    with asammdf.MDF(version=version) as file:
        for group in groups:
            file.append(group)
        change(file)
        return file.save(path).rename(path)


def named(names, factor=None, offset=0.0):
    """The conversion of a bus signal with a table of names, and with a scale for its other counts."""
    conversion = {} if factor is None else {"default_addr": {"a": factor, "b": offset}}
    for k, (code, name) in enumerate(names.items()):
        conversion |= {f"lower_{k}": code, f"upper_{k}": code, f"text_{k}": name}
    return conversion


TABLES = {
    "speed": (named({65535: "SNA"}, 0.125), {8000: 1000, 65535: NAN}),
    "unscaled speed": (named({65534: "Sensor 2", 65535: "SNA"}, 1.0), {800: 800, 65534: NAN, 65535: NAN}),
    "standstill": (named({0: "Standstill", 1023: "Ersatzwert"}, 0.25), {0: 0, 8: 2, 1023: NAN}),
    "temperature": (named({0: "Init", 254: "Error"}, 1.0, -40.0), {0: NAN, 60: 20, 254: NAN}),
    "pedal": (named({200: "Full"}, 0.5), {100: 50, 200: 100}),
    "gear": (named({0: "Neutral"}, 1.0), {0: 0, 1: 1, 2: 2}),
    "gear with a fault": (named({0: "Neutral", 15: "SNA", 254: "Error"}, 1.0), {0: 0, 3: 3, 15: NAN, 254: NAN}),
    "gear with an offset": (named({125: "Neutral", 255: "NotAvailable"}, 1.0, -125.0), {124: -1, 125: 0, 255: NAN}),
    "states": (named({0: "Init", 1: "Run", 2: "Error"}, 1.0), {0: 0, 1: 1, 2: 2}),
    "flag": (named({0: "Not available", 255: "Available"}), {0: 0, 255: 255}),
    "ranges": (
        {"lower_0": 0, "upper_0": 9, "phys_0": 1.5, "lower_1": 10, "upper_1": 19, "phys_1": 2.5, "default": -1.0},
        {0: 1.5, 5: 1.5, 9: 1.5, 10: 2.5, 19: 2.5, 20: -1},
    ),
    "formula": ({"formula": "X * X / 4 - 1"}, {0: -1, 1000: 249_999}),
}


@pytest.mark.parametrize("table", TABLES)
def test_a_code_reads_the_same_whatever_else_the_log_holds(tmp_path, table):
    conversion, meanings = TABLES[table]
    drives = [list(meanings), *([code] * 3 for code in meanings)]
    groups = [[channel(np.array(codes, "u2"), f"x{k}", conversion=dict(conversion))] for k, codes in enumerate(drives)]
    log = read_log(recorded(tmp_path / "a.mf4", *groups))
    for k, codes in enumerate(drives):
        np.testing.assert_array_equal(log.channel(f"x{k}").values, [meanings[code] for code in codes])


@pytest.mark.parametrize(("codes", "expected"), [([65535] * 2, [NAN] * 2), ([0, 80], [-5, 5])])
def test_mdf_3_keeps_the_scale_in_its_default_text(tmp_path, codes, expected):
    from asammdf.blocks.v2_v3_blocks import ChannelConversion

    def change(file):
        file.groups[0].channels[1].conversion = ChannelConversion(
            conversion_type=12, ref_param_nr=2, lower_0=65535, upper_0=65535, text_0=b"SNA",
            default_addr=b'"0.125*{X}-5"', unit=b"rpm",
        )  # fmt: skip

    path = recorded(tmp_path / "a.mdf", [channel(np.array(codes, "u2"))], version="3.30", change=change)
    np.testing.assert_array_equal(signal(path, "x").values, expected)


def test_a_formula_is_never_run_as_a_program(tmp_path):
    formula = {"formula": f"X + len(open({str(tmp_path / 'ran')!r}, 'w').name)"}
    path = recorded(tmp_path / "a.mf4", [channel(np.arange(3), conversion=formula)])
    with pytest.raises(InputError, match="not plain arithmetic"):
        signal(path, "x")
    assert not (tmp_path / "ran").exists()


def test_a_channel_flagged_as_all_invalid_has_no_value(tmp_path):
    def change(file):
        file.groups[0].channels[1].flags |= 1

    signals = [channel(np.ones(3)), channel(np.ones(3), "y", invalidation_bits=np.array([False, True, False]))]
    log = read_log(recorded(tmp_path / "a.mf4", signals, change=change))
    np.testing.assert_array_equal([log.channel(name).values for name in "xy"], [[NAN] * 3, [1, NAN, 1]])


@pytest.mark.parametrize(("name", "shape"), [("cell", (6,)), ("map", (2, 3)), ("pack[1]", (3, 1, 2))])
def test_each_element_of_an_array_is_one_channel(tmp_path, name, shape):
    values = np.arange(24.0).reshape(4, *shape)
    cells = np.rec.fromarrays([values], dtype=[(name, "f8", shape)])
    log = read_log(recorded(tmp_path / "a.mf4", [channel(cells, name)]))
    assert len(log.names) == 7
    for index in np.ndindex(shape):
        np.testing.assert_array_equal(log.channel(name + "".join(f"[{k}]" for k in index)).values, values[:, *index])


def test_text_in_mdf_3_is_listed_as_text(tmp_path, capsys):
    words = channel(np.array([b"go", b"up"]), "comment", encoding="latin-1")
    inspect_command(recorded(tmp_path / "a.mdf", [channel(np.ones(3))], [words], version="3.30"))
    assert "text" in next(line for line in capsys.readouterr().out.splitlines() if "comment" in line)


def test_a_packed_file(tmp_path):
    assert signal(recorded(tmp_path / "a.mf4z", [channel(np.arange(3))]), "x").values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("counted", [0, 2, 5])
def test_an_unfinalised_file_is_read_to_its_end(tmp_path, counted):
    path = recorded(tmp_path / "a.dat", [channel(np.arange(5.0))])
    data = bytearray(path.read_bytes())
    data[:8], data[60] = b"UnFinMF ", 1
    count = data.index(b"##CG") + 80
    data[count : count + 8] = counted.to_bytes(8, "little")
    path.write_bytes(data)
    assert signal(path, "x").values.tolist() == [0, 1, 2, 3, 4]


def test_a_master_in_milliseconds(tmp_path):
    def change(file):
        file.groups[0].channels[0].unit = "ms"

    path = recorded(tmp_path / "a.mf4", [channel(np.ones(3))], change=change)
    assert signal(path, "x").clock.period == pytest.approx(1e-5)


def test_a_virtual_master(tmp_path):
    def change(file):
        master = file.groups[0].channels[0]
        master.channel_type, master.bit_count, master.data_type = 3, 0, 0
        master.conversion = asammdf.blocks.conversion_utils.from_dict({"a": 0.5, "b": 2.0})

    path = recorded(tmp_path / "a.mf4", [channel(np.ones(3))], change=change)
    assert signal(path, "x").clock.seconds.tolist() == [2, 2.5, 3]


def test_a_group_over_the_crank_angle_is_listed_but_not_timed(tmp_path, capsys):
    pressure = channel(np.ones(3), "pressure", master_metadata=("angle", 2))
    path = recorded(tmp_path / "a.mf4", [channel(np.ones(3))], [pressure])
    inspect_command(path)
    assert "sampled by angle" in capsys.readouterr().out
    with pytest.raises(InputError, match="sampled by angle"):
        signal(path, "pressure")


def test_a_group_that_takes_its_time_from_another(tmp_path):
    def change(file):
        del file.groups[2].channels[0], file.groups[2].channel_dependencies[0], file.groups[2].signal_data[0]
        borrower = file.groups[2].channel_group
        borrower.flags |= 8
        borrower.cg_master_index, borrower.cg_master_addr = 1, 0
        borrower.links_nr, borrower.block_len = 7, borrower.block_len + 8

    groups = [[asammdf.Signal(np.ones(3), np.arange(3.0) * k, name=name)] for k, name in enumerate("xyz", start=1)]
    assert signal(recorded(tmp_path / "a.mf4", *groups, version="4.20", change=change), "z").clock.period == 2
