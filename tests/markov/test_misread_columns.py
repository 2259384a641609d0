"""Columns that could be taken for something else are understood or refused."""

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.core.times import as_durations, as_times

BINS = pd.DataFrame(
    {"chrom": list("aaaabbbb"), "start": [0, 5, 10, 15] * 2, "reads": [3, 4, 9, 8, 1, 0, 5, 6], "size": 2.5}
)


def depth(table, **options):
    return lb.hidden_markov(table, emission="poisson", **{"column": "reads"} | options)


def test_a_whole_number_that_also_names_a_column_is_refused():
    headerless = BINS.set_axis(range(4), axis=1)
    with pytest.raises(lb.InputError, match="exposure='3' for the column"):
        depth(headerless, column=2, by=0, exposure=3)
    with pytest.raises(lb.InputError, match="exposure='3' for the column"):
        lb.poisson(headerless, column=2, exposure=3)
    for given, expected in [("3", 2.5), (3.0, 3), (7, 7)]:
        assert (depth(headerless, column=2, by=0, exposure=given)["exposure"].get_value() == expected).all()


@pytest.mark.parametrize(
    "start", [[0, 10, 15, 5], pd.date_range("2024", periods=4)[::-1], [f"2024-01-0{d}" for d in "1324"]]
)
def test_rows_out_of_the_order_of_their_index_are_refused(start):
    with pytest.raises(lb.InputError, match="Sort the rows"):
        depth(BINS.assign(start=np.tile(start, 2)), index="start")


@pytest.mark.parametrize("start", [[0, 5, 10, 15], [15, 10, 5, 0], [1, 2, 1, 2], list("zxyw")])
def test_an_index_may_restart_count_down_repeat_or_be_text(start):
    assert depth(BINS.assign(start=start * 2), index="start")["sequence_start"].get_value().tolist() == [0, 4]


def test_dates_written_as_eight_digits_are_not_taken_for_numbers():
    visits = pd.DataFrame({"subject": 1, "time": [20231230, 20240102, 20240301], "state": [1, 2, 1]})
    with pytest.raises(lb.InputError, match="all spell dates"):
        lb.ctmc(visits)
    assert as_times([20000000, 20000101], "time").tolist() == [20000000, 20000101]


def test_long_durations_and_unbroken_dates_are_read():
    assert as_durations(["2 weeks", "6 months", "1.5 years"], "t") == pytest.approx(
        [14, 182.62125, 547.86375]
    )
    assert as_times(["01FEB1970"], "t") == 31


@pytest.mark.parametrize("times", [["2024-01-01", "2024-03-01"], ["0 days", "60 days"]])
def test_a_generation_is_not_assumed_to_last_a_day(times):
    with pytest.raises(lb.InputError, match="generation_time=14"):
        lb.wright_fisher(pd.DataFrame({"time": times, "count": [3, 5], "size": 10}))
