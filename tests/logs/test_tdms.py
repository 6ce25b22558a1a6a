import numpy as np
import pytest

from estigen.errors import InputError
from tests.logs.helpers import signal

nptdms = pytest.importorskip("nptdms")
VALUES = np.arange(100.0)


def recorded(path, *segments, **options):
    with nptdms.TdmsWriter(str(path), **options) as file:
        for segment in segments:
            file.write_segment([nptdms.ChannelObject("g", name, *rest) for name, rest in segment.items()])
    return path


@pytest.mark.parametrize(("unit", "scale"), [("ms", 1e-3), ("µs", 1e-6), ("min", 60), ("Seconds", 1), ("", 1)])
def test_a_waveform_has_its_own_unit_of_time(tmp_path, unit, scale):
    waveform = {"wf_increment": 10.0, "wf_start_offset": 5.0, "wf_xunit_string": unit}
    found = signal(recorded(tmp_path / "a.tdms", {"x": (VALUES, waveform)}), "x")
    np.testing.assert_allclose(found.clock.seconds, scale * (5 + 10 * VALUES))


@pytest.mark.parametrize("axis", [{"wf_xunit_string": "deg"}, {"wf_xname": "Frequency"}])
def test_a_waveform_over_another_quantity_is_not_timed(tmp_path, axis):
    with pytest.raises(InputError, match="not by time"):
        signal(recorded(tmp_path / "a.tdms", {"x": (VALUES, {"wf_increment": 1.0, **axis})}), "x")


@pytest.mark.parametrize("of_time", [{}, {"wf_increment": 1.0}])
def test_the_default_increment_yields_to_a_time_channel(tmp_path, of_time):
    path = recorded(tmp_path / "a.tdms", {"Time": (VALUES / 100, of_time), "x": (VALUES, {"wf_increment": 1.0})})
    assert signal(path, "x").clock.period == pytest.approx(0.01)


def test_a_relative_start_time_counts(tmp_path):
    waveform = {"wf_increment": 1.0, "wf_start_time": np.datetime64("1904-01-01T00:00:05", "us")}
    assert signal(recorded(tmp_path / "a.tdms", {"x": (VALUES, waveform)}), "x").clock.seconds[:2].tolist() == [5, 6]


@pytest.mark.parametrize("kind", ["Reciprocal", "Polynomial", "Linear"])
def test_counts_without_a_usable_scale_are_refused(tmp_path, kind):
    def scale(kind, **more):
        return {"NI_Scaling_Status": "unscaled", "NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": kind, **more}

    linear = scale("Linear", **{"NI_Scale[0]_Linear_Slope": 2.0, "NI_Scale[0]_Linear_Y_Intercept": 1.0})
    channels = {"x": scale(kind), "y": linear, "z": scale(kind, NI_Scaling_Status="scaled")}
    path = recorded(tmp_path / "a.tdms", {name: (VALUES, each) for name, each in channels.items()})
    with pytest.raises(InputError, match="raw counts"):
        signal(path, "x")
    np.testing.assert_array_equal([signal(path, name).values for name in "yz"], [2 * VALUES + 1, VALUES])


def test_a_file_that_was_never_closed(tmp_path):
    path = recorded(tmp_path / "a.tdms", {"x": (VALUES, {})})
    path.write_bytes(path.read_bytes()[:12] + b"\xff" * 8 + path.read_bytes()[20:])
    np.testing.assert_array_equal(signal(path, "x").values, VALUES)


def test_a_file_that_is_cut_in_the_head_of_a_segment(tmp_path):
    path = recorded(tmp_path / "a.tdms", {"x": (VALUES, {})}, {"x": (VALUES, {})})
    path.write_bytes(path.read_bytes()[: path.read_bytes().rindex(b"TDSm") + 30])
    with pytest.raises(InputError, match="truncated"):
        signal(path, "x")


def test_an_index_from_an_earlier_recording_is_not_trusted(tmp_path):
    recorded(tmp_path / "a.tdms", {"x": (VALUES, {})}, index_file=True)
    assert len(signal(recorded(tmp_path / "a.tdms", {"x": (VALUES, {})}, {"x": (VALUES, {})}), "x").values) == 200
