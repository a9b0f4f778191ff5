import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.events import as_times
from pipeline.data.ids import as_ids
from pipeline.data.times import UNREADABLE, parse_times
from pipeline.errors import InputError


def parsed(cells, **settings):
    times, _ = parse_times(pa.chunked_array([cells], pa.string()), DataSettings(**settings))
    return [None if time == UNREADABLE else pd.Timestamp(time, unit="us").isoformat() for time in times]


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("1704186900.25", "2024-01-02T09:15:00.250000"),
        ("1704186900123456789", "2024-01-02T09:15:00.123456"),
        ("1.7041869e9", "2024-01-02T09:15:00"),
        ("1,704,186,900", "2024-01-02T09:15:00"),
        ("20240102", "2024-01-02T00:00:00"),
        ("20240102T091500Z", "2024-01-02T09:15:00"),
        ("2024/1/2 9:15", "2024-01-02T09:15:00"),
        ("2024-01-02T09:15:00.1234567+05:30", "2024-01-02T03:45:00.123456"),
        ("2024-01-02 09:15:00-03", "2024-01-02T12:15:00"),
        ("January 2nd, 2024 12:05 AM", "2024-01-02T00:05:00"),
        ("09 13, 2009", "2009-09-13T00:00:00"),
        ("3/3/2024 12:00\u202fPM", "2024-03-03T12:00:00"),
        ("1.70419E+12", None),
        ("9" * 30, None),
        ("2024-13-01", None),
        ("2024-01-02 25:00", None),
        ("2024-01-02 09:15 EST", None),
        ("2 Foo 2024", None),
        ("0000-00-00 00:00:00", None),
        ("", None),
    ],
)
def test_spellings(cell, time):
    assert parsed([cell]) == [time]


def test_the_order_is_decided_once_for_the_whole_column():
    cells = ["02/01/2024"] * 260_000 + ["13/01/2024"]
    times, spelling = parse_times(pa.chunked_array([cells]), DataSettings())
    assert (times[0], spelling) == (1_704_153_600 * 10**6, "day-first dates")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["02/01/2024", "03/01/2024"], "time_format=day-first or --set time_format=month-first"),
        (["24/01/13", "24/01/14"], "time_format=day-first or --set time_format=year-first"),
        (["13/01/2024", "01/14/2024"], "mixes"),
        (["45293", "45300.5"], "time_format=excel"),
    ],
)
def test_a_column_that_cannot_tell_asks(cells, cause):
    with pytest.raises(InputError, match=cause):
        parsed(cells)


@pytest.mark.parametrize(
    ("cell", "spelling"),
    [
        ("02/01/2024 12:00", "day-first"),
        ("01/02/2024 12:00", "month-first"),
        ("24/01/02 12:00", "year-first"),
        ("12h 02|01|2024", "%Hh %d|%m|%Y"),
        ("2024-01-02T12:00", "%d/%m/%Y"),
        ("45293.5", "excel"),
    ],
)
def test_the_format_and_the_zone_can_be_given(cell, spelling):
    assert parsed([cell], time_format=spelling, timezone="Europe/Berlin") == ["2024-01-02T11:00:00"]


def test_the_zone_applies_only_to_times_without_one():
    cells = ["2024-07-01 12:00", "2024-07-01 12:00Z", "1719835200", "2024-10-27 02:30", "2024-03-31 02:30"]
    hours = [time[11:16] for time in parsed(cells, timezone="Europe/Berlin")]
    assert hours == ["10:00", "12:00", "12:00", "00:30", "01:30"]


def test_a_time_in_another_unit_is_not_read_as_1970():
    assert parsed(["1704186900000", "1704186901000", "1704186900"])[2] is None


MOMENT = pd.Timestamp("2024-01-02T09:15:00Z")


@pytest.mark.parametrize(
    "values",
    [
        [1704186900],
        np.array([1704186900000.0]),
        ["2024-01-02T11:15:00+02:00"],
        [dt.datetime(2024, 1, 2, 9, 15)],
        pd.Series([MOMENT.tz_convert("Asia/Tokyo")], index=[5]),
        np.array(["2024-01-02T09:15"], dtype="datetime64[ns]"),
    ],
)
def test_a_callers_times(values):
    assert as_times(values, 0).tolist() == [1704186900 * 10**6]


@pytest.mark.parametrize("values", [["soon"], [MOMENT, "2023-02-30"], [1704186900, True]])
def test_a_callers_bad_time_is_refused(values):
    with pytest.raises(InputError, match="is not a time"):
        as_times(values, 0)


def test_a_callers_ids_match_a_logs():
    assert as_ids(["007", 7, np.int64(8), 17850.0, "Zoe\u0308 "]) == ["007", "7", "8", "17850", "Zoë"]
    for bad in (None, 1.5, float("nan"), 2.0**60, True):
        with pytest.raises(InputError):
            as_ids([bad])
