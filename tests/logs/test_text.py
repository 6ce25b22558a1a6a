import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from estigen.errors import InputError
from estigen.formats.read import read_log
from tests.logs.helpers import elapsed, saved, signal

CLEAN = "time,speed,load\n0,1200.5,1\n0.5,-3.25,2\n1,7,3\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "quoted decimal commas": 'time,speed,load\n0,"1200,5",1\n"0,5","-3,25",2\n1,7,3\n',
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "aligned": CLEAN.replace(",", "    "),
    "aligned with units": CLEAN.replace(",", "  ").replace("speed", "speed [rpm]"),
    "aligned with decimal commas": GERMAN.replace(";", " "),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "old line ends": CLEAN.replace("\n", "\r"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "preamble": "Bench 4\nRate,2\nDate,2024-01-31\n\n" + CLEAN,
    "padded preamble": "Bench 4,,\nRate,2,\n,,\n" + CLEAN,
    "preamble as wide as the data": "Gain,1,2\nOffset,0,0\n" + CLEAN,
    "long preamble": "".join(f"Key {k},{k}\n" for k in range(300)) + CLEAN,
    "group row": "Clock,Engine,Engine\n" + CLEAN,
    "unit row": CLEAN.replace("load\n", "load\ns,1/min,Nm\n"),
    "description and unit rows": CLEAN.replace("load\n", "load\ns,rpm,Nm\n,Smp,Avg\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "one trailing separator": CLEAN.replace(",2\n", ",2,\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "comment": CLEAN.replace("0.5,-", "# paused\n0.5,-"),
    "footer": CLEAN + "End of measurement\n",
    "totals": CLEAN + "Total,1204.25,6\n",
    "names": CLEAN.replace("time,speed", " TIME , Speed "),
    "capital T": CLEAN.replace("time", "T"),
    "milliseconds": "time [ms],speed\n0,1200.5\n500,-3.25\n1000,7\n",
    "milliseconds by name": "t_ms,speed\n0,1200.5\n500,-3.25\n1000,7\n",
    "typeset minus": CLEAN.replace("-", "\u2212"),
    "no final line end": CLEAN.strip(),
    "time beside each signal": "time,load,time,speed\n0,1,0,1200.5\n2,1,0.5,-3.25\n,,1,7\n",
    "clock through midnight": "clock,speed\n23:59:59.5,1200.5\n00:00:00.0,-3.25\n00:00:00.5,7\n",
    "clock with comma": "Zeit;speed\n10:00:00,0;1200,5\n10:00:00,5;-3,25\n10:00:01,0;7\n",
    "minutes and seconds": "time,speed\n00:59.5,1200.5\n01:00.0,-3.25\n01:00.5,7\n",
    "noon": "at,speed\n1/2/2024 11:59:59.5 AM,1200.5\n1/2/2024 12:00:00 PM,-3.25\n1/2/2024 12:00:00.5 PM,7\n",
    "change of zone": "at,speed\n2024-03-31T01:59:59.5+01:00,1200.5\n2024-03-31T03:00:00+02:00,-3.25\n"
    "2024-03-31T03:00:00.5+02:00,7\n",
    "date beside time": "Date,Time,speed\n01/02/2024,23:59:59.5,1200.5\n02/02/2024,00:00:00,-3.25\n"
    "02/02/2024,00:00:00.5,7\n",
    "milliseconds since 1970": "timestamp,speed\n1700000000000,1200.5\n1700000000500,-3.25\n1700000001000,7\n",
    "milliseconds after a colon": "time,speed\n10:00:00:000,1200.5\n10:00:00:500,-3.25\n10:00:01:000,7\n",
    "unknown units": CLEAN.replace("load\n", "load\nsec,widgets,furlong\n"),
    "a unit of one beside unknown ones": CLEAN.replace("load\n", "load\ns,1,furlong\n"),
    "dashes for units": CLEAN.replace("time", "t").replace("load\n", "load\n-,-,-\n"),
    "a name that is a number": "Clock,Engine,Engine\n" + CLEAN.replace("time,speed,load", "elapsed,speed,2"),
    "a unit of one": CLEAN.replace("load\n", "load\ns,1,-\n"),
    "LabVIEW": "LabVIEW Measurement\nDelta_X\t0,5\n***\nX_Value\tspeed\tComment\n0\t1200,5\n0,5\t-3,25\n1\t7\n",
    "wrapped header": CLEAN.replace("speed", '"speed\n[rpm]"'),
    "line break in the first row": 'time,note,speed\n0,"a\nb",1200.5\n0.5,c,-3.25\n1,d,7\n',
    "serial dates with a unit": "time [d],speed\n45352.5,1200.5\n45352.500005787037,-3.25\n45352.500011574074,7\n",
    "unit after a slash": "time/ms,speed\n0,1200.5\n500,-3.25\n1000,7\n",
    "time of a raster": CLEAN.replace("time", "time_500ms"),
    "times numbered by pandas": "time,load,time.1,speed\n0,1,0,1200.5\n2,1,0.5,-3.25\n4,1,1,7\n",
    "temperature beside the time": "T,elapsed,speed\n20,0,1200.5\n25,0.5,-3.25\n30,1,7\n",
    "serial dates": "date,speed\n45352.5,1200.5\n45352.500005787037,-3.25\n45352.500011574074,7\n",
}


@pytest.mark.parametrize("form", SAME)
def test_a_saved_form_reads_as_the_clean_file(tmp_path, form):
    speed = signal(saved(tmp_path, SAME[form]), "speed")
    assert speed.values.tolist() == [1200.5, -3.25, 7]
    np.testing.assert_allclose(elapsed(speed), [0, 0.5, 1], atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    channel = read_log(saved(tmp_path, "t;Öl [°C]\r\n0;1,5\r\n1;2\r\n", encoding=encoding)).channel("öl")
    assert (channel.name, channel.unit, channel.values.tolist()) == ("Öl", "°C", [1.5, 2])


REFUSED = {
    "text": (CLEAN.replace("-3.25", "err"), "line 3: 'err' in column 'speed' is not a number"),
    "text in the first row": (CLEAN.replace("1200.5", "err"), "line 2: 'err'"),
    "text throughout the first row": (CLEAN.replace("1200.5,1", "err,err"), "line 2: 'err'"),
    "text after empty rows": (CLEAN.replace("\n", "\n\n").replace("7", "7 rpm"), "line 7: '7 rpm'"),
    "text after a quoted line break": ('t,speed,note\n0,1,"a\nb"\n1,x,c\n2,3,d\n', "line 4: 'x'"),
    "text in a lone column": ("speed\n1\n2\nerr\n3\n4\n", "line 4: 'err'"),
    "repeated header": (CLEAN + CLEAN, "line 5: 'speed'"),
    "backwards": (CLEAN.replace("\n1,", "\n0.25,"), "line 4: the time 'time' runs backwards"),
    "no time": (CLEAN.replace("\n0.5,", "\n,"), "line 3: the time 'time' has no value"),
    "no last time": (CLEAN.replace("\n1,", "\n,"), "line 4: the time 'time' has no value"),
    "cut row": (CLEAN + "1.5,8", "line 5: the file is truncated"),
    "cut after a separator": (CLEAN + "1.5,8,", "line 5: the file is truncated"),
    "cut number": (
        "t,speed\n" + "".join(f"{k},{k}.250\n" for k in range(20)) + "20,2",
        "line 22: the file is truncated",
    ),
    "short row": (CLEAN.replace("-3.25,", ""), "line 3: 2 cells"),
    "long row": (CLEAN.replace("-3.25", "-3,25"), "line 3: 4 cells"),
    "bare decimal commas": ("time,speed\n0,0,1,5\n0,5,2,5\n", "line 1: 2 labels"),
    "thousands or decimals": ("t\tspeed\n0\t1,200\n1\t1,300\n", "line 2: '1,200' in column 'speed' is ambiguous"),
    "points among commas": ("t;speed\n0,5;1.200\n1,5;1.300\n", "line 2: '1.200' in column 'speed' is ambiguous"),
    "both marks": ("t;speed\n0;1,5\n1;2.5\n", "line 3: '2.5' in column 'speed' has another decimal mark"),
    "day or month": ("date,speed\n01/02/2024,1\n01/03/2024,2\n01/04/2024,3\n", "line 3: .* day or the month"),
    "two clocks": ("cpu time,run time,speed\n0,0,1\n1,5,2\n2,10,3\n3,15,4\n", "could each be the time"),
    "two of a name": ("t,speed,speed\n0,1,2\n1,2,3\n", "'speed#1', 'speed#2'"),
    "misspelt": (CLEAN.replace("speed", "sped"), "no channel 'speed'. Did you mean 'sped'"),
    "unknown unit of time": (CLEAN.replace("time", "time [ticks]"), "not a unit of time"),
    "text in many first rows": (
        "time,load,speed\n" + "".join(f"{k},ERR,ERR\n" for k in range(30)) + "30,1,2\n31,1,2\n32,1,2\n",
        "line 2: 'ERR' in column 'speed'",
    ),
    "text in first rows without a time": ("load,speed\n" + "ERR,OVF\n" * 6 + "1,2\n" * 9, "line 2: 'OVF'"),
    "text around a later time": (
        "load,at,speed\n" + "".join(f"E{k},{k},F{k}\n" for k in range(6)) + "E,6,2\n" + "1,7,2\n" * 9,
        "line 2: 'F0'",
    ),
    "binary": ("\x1f\x08\x01\x02\x03,1\n" * 9, "binary or packed"),
    "header only": ("time,speed\n", "no row of numbers"),
    "empty": ("", "empty"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_flaw_is_named_with_its_line(tmp_path, form):
    text, message = REFUSED[form]
    with pytest.raises(InputError, match=message):
        signal(saved(tmp_path, text), "speed")


@pytest.mark.parametrize("rows", ["101,325.5;1,200\n101,326.5;1,300", "101.325,5;1.200\n101.326,5;1.300"])
def test_one_column_shows_how_the_others_group_thousands(tmp_path, rows):
    assert signal(saved(tmp_path, f"pressure;speed\n{rows}\n"), "speed").values.tolist() == [1200, 1300]


def test_a_flaw_in_an_unused_channel_stops_nothing(tmp_path):
    assert signal(saved(tmp_path, CLEAN.replace("-3.25", "err")), "load").values.tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["T", "injection time", "Temp"])
def test_other_quantities_are_not_taken_for_the_time(tmp_path, name):
    assert signal(saved(tmp_path, f"{name},speed\n3,1\n5,2\n4,3\n9,4\n2,5\n3,6\n"), "speed").clock is None


@pytest.mark.parametrize("first", [",", "nan,nan", "NaN,"])
def test_a_first_row_without_values_still_counts(tmp_path, first):
    found = signal(saved(tmp_path, f"t,load,speed\n0,{first}\n1,2,3\n2,3,4\n3,4,5\n"), "speed")
    np.testing.assert_array_equal(found.values, [np.nan, 3, 4, 5])


def test_columns_without_names_are_numbered(tmp_path):
    log = read_log(saved(tmp_path, "Scaled data\n 1e-001  2\n 3e-001  4\n".replace("Scaled", "The scaled")))
    assert {channel.name: channel.values.tolist() for channel in log} == {"column1": [0.1, 0.3], "column2": [2, 4]}


def test_brackets_that_tell_channels_apart_stay_in_the_names(tmp_path):
    log = read_log(saved(tmp_path, "T (in),T (out),x[0],p (bar)\n1,2,3,4\n"))
    assert log.names == ["T (in)", "T (out)", "x[0]", "p"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.tuples(*[st.floats(-1e7, 1e7) | st.integers(-9999, 9999) | st.none()] * 2), min_size=2, max_size=12),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", ",,"]),
    st.sampled_from(["", "Title\n", "Rate{0}10\n\n"]),
)
def test_any_table_is_read_exactly_or_called_ambiguous(tmp_path_factory, rows, style, preamble):
    text = io.StringIO(preamble.format(style[0]))
    text.seek(0, io.SEEK_END)
    cells = [[k, *("" if v is None else repr(v).replace(".", style[1]) for v in row)] for k, row in enumerate(rows)]
    csv.writer(text, delimiter=style[0]).writerows([["t", "a", "b"], *cells])
    log = read_log(saved(tmp_path_factory.getbasetemp(), text.getvalue()))
    for name, column in zip("ab", np.array(rows, dtype=float).T, strict=True):
        try:
            np.testing.assert_array_equal(log.channel(name).values, column)
        except InputError as error:
            if style[1] == "." or "ambiguous" not in str(error):
                raise
