"""Dates and durations give the same days, whatever their type."""

import datetime

import numpy as np
import pandas as pd
import pytest

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.times import as_dates, as_durations, as_times, in_days, time_kind

TEXT = ["1970-01-02", "1970-01-05T12:00", None]
DATES = pd.Series(pd.to_datetime(TEXT, format="ISO8601"))
WAITS = DATES - pd.Timestamp("1970-01-01")
DAYS = [1.0, 4.5, np.nan]


@pytest.mark.parametrize(
    "dates",
    [
        TEXT,
        pd.Series(TEXT),
        ["1970/1/2", "1970-01-05 12:00:00", "NaT"],
        ["1970-01-02T01:00+01:00", "1970-01-05 12:00:00 UTC", ""],
        ["2 Jan 1970", "1970-01-05T12:00", None],
        ["January 2, 1970", "1970-01-05T12:00", None],
        DATES,
        list(DATES),
        DATES.astype("category"),
        DATES.astype("timestamp[ms][pyarrow]"),
        DATES.dt.to_period("h"),
        DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        [datetime.date(1970, 1, 2), datetime.datetime(1970, 1, 5, 12), None],
        *(DATES.to_numpy().astype(f"datetime64[{unit}]") for unit in ["h", "15m", "s", "ns", "ps"]),
    ],
)
def test_dates_are_days_since_1970(dates):
    np.testing.assert_array_equal(as_times(dates, "times", missing=True), DAYS)
    assert time_kind(dates, "times") == "date"
    with pytest.raises(InputError, match=r"holds dates.*end - start"):
        as_durations(dates, "exposure", missing=True)


@pytest.mark.parametrize(
    "waits",
    [
        WAITS,
        list(WAITS),
        WAITS.astype(str),
        WAITS.astype("duration[s][pyarrow]"),
        ["P1D", "P4DT12H", None],
        ["24 hours", "108:00:00", None],
        ["1 day", "4.5 days", None],
        [datetime.timedelta(1), str(datetime.timedelta(4.5)), np.nan],
        [np.timedelta64(1, "D"), np.timedelta64(108, "h"), None],
        np.ma.array(np.array([24, 108, 5], "timedelta64[h]"), mask=[0, 0, 1]),
        *(WAITS.to_numpy().astype(f"timedelta64[{unit}]") for unit in ["h", "s", "us", "ns"]),
    ],
)
def test_durations_are_days(waits):
    np.testing.assert_array_equal(as_durations(waits, "waits", missing=True), DAYS)
    with pytest.raises(InputError, match=r"waits\[2\] is nan"):
        as_durations(waits, "waits")


def test_single_values_and_long_units():
    assert as_durations(pd.Timedelta(hours=6), "t") == 0.25
    assert as_durations(np.timedelta64(2, "W"), "t") == 14
    assert as_durations(np.timedelta64(12, "M"), "t") == pytest.approx(365.2425)
    assert as_times(np.datetime64("1970-03"), "t") == as_times("1970-03", "t") == 59
    assert as_dates(as_times("2024-02-29T10:11:12.013", "t")) == np.datetime64("2024-02-29T10:11:12.013")


def test_a_day_on_which_the_clocks_change_has_23_hours():
    local = pd.to_datetime(["2024-03-30 12:00", "2024-03-31 12:00"]).tz_localize("Europe/Zurich")
    for dates in (local, list(local), local.to_pydatetime()):
        assert np.diff(as_times(dates, "t")) == pytest.approx(23 / 24)


def test_other_values_pass_through_and_a_series_keeps_its_index():
    for values in ([1, 2.5], ["1", "2"], "depth", None, [[1], [2, 3]], {"a": 1}):
        assert in_days(values, "t") is values
    assert in_days(WAITS.set_axis(list("abc")), "t")["b"] == 4.5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024"], "year first"),
        (["1.2.24"], "year first"),
        (["01-Feb-24"], "year first"),
        (["2024-01-01", "2023-02-29"], r"t\[1\] is '2023-02-29'. There is no such date"),
        (["2024-01-01", 5], "Other entries are dates"),
        ([pd.Timedelta(days=1), 5], "Other entries are durations"),
        (["2024-01-01T00:00Z", "2024-01-02"], "time zone"),
        (["2 m", "P1M"], "Give a number"),
    ],
)
def test_ambiguous_times_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        as_times(values, "t")
