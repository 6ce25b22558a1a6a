"""Clock and date stamps to seconds."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estigen.arrays import Floats
from estigen.formats.cells import Cells, as_floats, first_true

DAY = 86400.0
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?|\d\d?[- ][a-z]{3,9}[- ]\d\d(?:\d\d)?|[a-z]{3,9} \d\d?,? \d{4}"  # noqa: E501
_CLOCK = r"(?P<first>\d+):(?P<second>\d\d?(?:[.,]\d+)?)(?::(?P<third>\d\d?(?:[.,]\d+|:\d{3})?))?"
_ZONE = r"(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
_STAMP = rf"^(?P<date>{_DATE})?(?:,? *[t_]?{_CLOCK} *(?P<half>[ap]m)? *{_ZONE})?$"
_IS_STAMP = re.compile(_STAMP, re.ASCII)
_DATE_FORMS = [
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"%d{mark}%m{mark}{year}" for mark in "-/." for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "-/" for year in ("%Y", "%y")),
    *(f"%d{mark}{month}{mark}{year}" for mark in "- " for month in ("%b", "%B") for year in ("%Y", "%y")),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in ("", ",")),
]


def is_stamp(cell: str) -> bool:
    return bool(cell) and _IS_STAMP.match(cell.lower()) is not None


def seconds_of(times: Any) -> Floats:
    """NumPy dates (since 1970) or durations in seconds, NaN for NaT."""
    origin = np.datetime64(0, "s") if times.dtype.kind == "M" else np.timedelta64(0, "s")
    return np.asarray((times - origin) / np.timedelta64(1, "s"))


def read_stamps(cells: Cells, unit: str = "") -> Floats:
    """Seconds since 1970 for stamps with a date, otherwise since 00:00."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            pc.cast(cells.text[:200], pa.timestamp("ns", zone))
            return seconds_of(pc.cast(cells.text, pa.timestamp("ns", zone)).to_numpy(zero_copy_only=False))
    text = cells.cleaned()
    parts = pc.extract_regex(text, _STAMP)
    if (row := first_true(pc.and_(pc.is_valid(text), pc.is_null(parts)))) is not None:
        raise cells.error(row, "is not a time. Write it as 2024-01-31 13:45:00.5, as 13:45:00.5 or in seconds.")
    seconds = np.where(np.asarray(pc.is_valid(text)), _time_of_day(parts, unit), np.nan)
    dates = pc.struct_field(parts, "date")
    if first_true(pc.not_equal(dates, "")) is None:
        return seconds
    return _dated(cells, dates, seconds)


def _time_of_day(parts: Any, unit: str) -> Floats:
    def number(name: str) -> Floats:
        text = pc.replace_substring(pc.replace_substring(pc.struct_field(parts, name), ",", "."), ":", ".")
        return as_floats(pc.if_else(pc.equal(text, ""), None, text))

    def equals(name: str, word: str) -> Any:
        return np.asarray(pc.fill_null(pc.equal(pc.struct_field(parts, name), word), False))

    first, second, third = number("first"), number("second"), number("third")
    # Spreadsheets shorten stamps to mm:ss.f; without a fraction, two fields are hh:mm unless the unit says otherwise.
    fraction = first_true(pc.match_substring_regex(pc.struct_field(parts, "second"), "[.,]")) is not None
    if np.isnan(third).all() and (fraction or re.match(r"(?i)m+(in)?:s", unit)):
        return 60 * first + second
    hours = np.where(equals("half", ""), first, first % 12 + 12 * equals("half", "pm"))
    zone = np.nan_to_num(3600 * number("zone_hours")) + np.nan_to_num(60 * number("zone_minutes"))
    seconds: Floats = np.nan_to_num(3600 * hours + 60 * second) + np.nan_to_num(third)
    universal: Floats = seconds + np.where(equals("sign", "-"), zone, -zone)
    return universal


def _dated(cells: Cells, dates: Any, time_of_day: Floats) -> Floats:
    distinct = pc.unique(dates).drop_null()
    which = np.asarray(pc.fill_null(pc.index_in(dates, distinct), 0))
    days = [_days(distinct.to_pylist(), form) for form in _DATE_FORMS]
    furthest = max(map(len, days))
    if furthest < len(distinct):
        row = int(np.argmax(which == furthest))
        raise cells.error(row, "is not a date in the form of the rows above. Write dates as 2024-01-31.")
    readings: list[Floats] = [np.array(found)[which] + time_of_day for found in days if len(found) == furthest]
    steps = [np.diff(reading[np.isfinite(reading)]) for reading in readings]
    if len(readings) == 1 or np.allclose(steps[0], steps[1], rtol=0, atol=1e-3):
        return readings[0]
    # A log that runs through midnight moves on by a day in one reading, and by a month in the other.
    running = [np.abs(step).max() <= DAY and np.median(step) < DAY for step in steps]
    if sum(running) == 1:
        return readings[running.index(True)]
    raise cells.error(
        int(np.argmax(which == 1)), "is ambiguous: the day or the month may come first. Write dates as 2024-01-31."
    )


def _days(dates: list[str], form: str) -> list[float]:
    """The midnights of the dates, up to the first that does not have the form."""
    midnights = []
    with suppress(ValueError):
        for date in dates:
            midnights.append((datetime.strptime(date, form) - datetime(1970, 1, 1)).total_seconds())
    return midnights
