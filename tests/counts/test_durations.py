"""Dates and durations, as waiting times and as exposures, count in days."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.core.times import as_durations, as_times
from tests.counts.helpers import piped, saved

DATES = np.array(["2020-01-01", "2020-01-02", "2020-01-05", "2020-01-09"], "datetime64[D]")


def rate(model):
    return lb.fit_ml(model).estimates["rate"].item()


@pytest.mark.parametrize("unit", ["D", "s", "us", "ns"])
def test_waits_are_in_days_whatever_their_resolution(unit):
    assert rate(lb.exponential(np.diff(DATES.astype(f"datetime64[{unit}]")))) == pytest.approx(3 / 8)


def test_waits_may_come_from_pandas_or_a_file(tmp_path):
    waits = pd.Series(DATES, name="wait").diff()
    waits.rename_axis("id").to_csv(tmp_path / "waits.csv")
    for given in (waits, waits.to_frame(), waits.tolist(), tmp_path / "waits.csv"):
        assert rate(lb.exponential(given)) == pytest.approx(3 / 8)


def test_exposures_are_in_days():
    hours = pd.to_timedelta([24, 48, 72], unit="h")
    table = pd.DataFrame({"count": [1, 2, 3], "watched": hours}, index=list("abc"))
    assert rate(lb.poisson([1, 2, 3], exposure=hours)) == pytest.approx(1)
    assert rate(lb.poisson(table, exposure="watched")) == pytest.approx(1)
    assert rate(lb.poisson(table["count"], exposure=table["watched"].to_dict())) == pytest.approx(1)
    assert rate(lb.poisson([1, 2, 3], exposure=pd.Timedelta(hours=12))) == pytest.approx(4)


def test_dates_and_durations_are_never_read_as_ticks():
    with pytest.raises(lb.InputError, match="Subtract the date"):
        lb.exponential(DATES)
    for call in (lambda: lb.poisson(np.diff(DATES)), lambda: lb.normal([1, 2], sd=np.timedelta64(1, "D"))):
        with pytest.raises(lb.InputError, match="dates or durations"):
            call()


def test_dates_and_durations_reach_the_factories(tmp_path):
    times = [
        datetime.datetime(1970, 1, 2),
        datetime.datetime(1970, 1, 3, 12),
        datetime.datetime(1970, 1, 4, 6),
    ]
    lines = "".join(f"{time}\n" for time in times)
    for text in (lines, f"time\n{lines}", f"event time\n{lines}", "".join(f"{time},a\n" for time in times)):
        assert as_times(lb.read_table(saved(tmp_path, text)).iloc[:, 0], "times").tolist() == [1, 2.5, 3.25]
    for cells in (["1 days", "3 days 12:00:00", "4 days"], ["3 legs", "4 legs", "6 legs"]):
        assert lb.read_table(saved(tmp_path, "\n".join(["x", *cells])))["x"].tolist() == cells
    book = openpyxl.Workbook()
    for row in [("time", "wait"), *((time, time - times[0]) for time in times)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    table = lb.read_table(tmp_path / "a.xlsx")
    assert as_times(table["time"], "times").tolist() == [1, 2.5, 3.25]
    assert as_durations(table["wait"], "waits").tolist() == [0, 1.5, 2.25]
    with piped((tmp_path / "a.xlsx").read_bytes()) as pipe:
        assert lb.read_table(pipe).equals(table)
