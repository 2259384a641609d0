"""Columns that change what a table's rows mean: replicates and subjects, and times given as dates."""

import os
import threading
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.core.times import as_durations, as_times
from likebayes_pm.markov.poisson_process import waiting_times

DAY_0 = pd.Timestamp("2024-02-20")
COUNTS = pd.DataFrame({"time": [0, 3, 5] * 2, "count": [1, 4, 2, 2, 7, 9], "size": 10})
LINES = ["a"] * 3 + ["b"] * 3
KNOWN = {"population_size": 10, "selection": 0.2, "initial_frequency": 0.2}
VISITS = pd.DataFrame({"subject": LINES, "time": [0, 2, 7.5, 1, 2, 4], "state": [0, 1, 0, 0, 0, 1]})


def as_other_types(days):
    waits = pd.to_timedelta(days, unit="D")
    dates = DAY_0 + waits
    return [waits, waits.astype("timedelta64[ns]"), dates, dates.dt.tz_localize("UTC"), dates.astype(str)]


@pytest.mark.parametrize("name", ["replicate", "Rep", "locus", "Replicate ID"])
def test_a_column_of_replicates_is_heeded_unasked(name):
    table = COUNTS.assign(**{name: LINES})
    apart = sum(lb.log_likelihood(lb.wright_fisher(part, **KNOWN)) for part in (COUNTS[:3], COUNTS[3:]))
    assert lb.log_likelihood(lb.wright_fisher(table.sort_values("time"), **KNOWN)) == pytest.approx(apart)
    pooled = lb.log_likelihood(lb.wright_fisher(COUNTS, **KNOWN))
    assert lb.log_likelihood(lb.wright_fisher(table, series=False, **KNOWN)) == pooled != pytest.approx(apart)


def test_a_column_that_looks_like_replicates_is_refused():
    with pytest.raises(lb.InputError, match=r"series='cage'.*series=False"):
        lb.wright_fisher(COUNTS.assign(cage=LINES))
    both = pd.concat([COUNTS.assign(replicate=LINES, locus=locus) for locus in (1, 2)])
    with pytest.raises(lb.InputError, match=r"series=\['replicate', 'locus'\]"):
        lb.wright_fisher(both, series="replicate")
    assert lb.wright_fisher(both).coords["series"] == ("a, 1", "b, 1", "a, 2", "b, 2")
    with pytest.raises(lb.InputError, match=r"subject=\['subject', 'clinic'\]"):
        lb.ctmc(pd.concat([VISITS.assign(clinic=clinic) for clinic in "xy"]))


def test_the_names_of_samples_make_no_series():
    assert len(lb.wright_fisher(COUNTS.assign(individual=list("uvwxyz"))).coords["series"]) == 1


def test_the_catalogue_heeds_replicates(tmp_path):
    COUNTS.assign(replicate=LINES).to_csv(tmp_path / "a.csv", index=False)
    COUNTS.assign(cage=LINES).to_csv(tmp_path / "b.csv", index=False)
    for options in ({"samples": tmp_path / "a.csv"}, {"samples": tmp_path / "b.csv", "series": ("cage",)}):
        assert lb.catalogue("wright_fisher", **options)["drift"].coords["series"] == ("a", "b")


def test_subjects_are_separate_sequences_of_symbols():
    mixed = pd.DataFrame({"subject": list("ababab"), "day": [1, 1, 2, 2, 3, 3], "weather": list("DWDWDW")})
    for model in (
        lb.markov_chain(mixed, column="weather"),
        lb.markov_chain(mixed.set_index(["subject", "day"])["weather"]),
        lb.markov_chain(mixed.sort_values("subject").drop(columns="day")),
    ):
        assert model["symbols"].get_value().tolist() == [0, 0, 0, 1, 1, 1]
        assert model["sequence_starts"].get_value().tolist() == [0, 3]
    with pytest.raises(lb.InputError, match="by='subject'"):
        lb.markov_chain(mixed.drop(columns="day"), column="weather")


def test_waits_are_taken_within_each_subject():
    for times in as_other_types(VISITS["time"]):
        assert waiting_times(VISITS.assign(time=times), "time")[1].tolist() == [2, 5.5, 1, 2]
    with pytest.raises(lb.InputError, match="counts events"):
        waiting_times(COUNTS, "time")


def test_visits_and_predictions_count_in_days():
    rates = {(0, 1): 0.3, (1, 0): 0.1}
    expected = lb.log_likelihood(lb.ctmc(VISITS, rates=rates))
    for times in as_other_types(VISITS["time"]):
        assert lb.log_likelihood(lb.ctmc(VISITS.assign(time=times), rates=rates)) == pytest.approx(expected)
    chain = lb.fitted_chain(lb.ctmc(VISITS, rates=rates))
    np.testing.assert_allclose(chain.transition(pd.Timedelta(hours=36)), chain.transition(1.5))
    assert chain.path_probability([0, 1], ["2024-02-28", "2024-03-01"]) == chain.path_probability(
        [0, 1], [0, 2]
    )
    process = lb.PoissonProcess(2.0)
    assert process.waiting_probability(np.timedelta64(12, "h")) == pytest.approx(np.exp(-1))


def test_allele_counts_by_date():
    table, dates = COUNTS[:3], DAY_0 + pd.to_timedelta(2 * COUNTS["time"][:3], unit="D")
    options = {"population_size": 10, "selection": 0.2}
    plain = lb.wright_fisher(table, origin=-2, **options)
    dated = lb.wright_fisher(
        table.assign(time=dates), generation_time=pd.Timedelta(days=2), origin="2024-02-16", **options
    )
    assert lb.log_likelihood(dated) == pytest.approx(lb.log_likelihood(plain))
    found = lb.allele_frequencies(dated, times=["2024-03-05"])
    assert found["time"].item() == pd.Timestamp("2024-03-05")
    assert found["mean"].item() == pytest.approx(lb.allele_frequencies(plain, times=[7])["mean"].item())
    [dots] = [
        line for line in lb.plot_allele_frequencies(dated).axes[0].lines if line.get_label() == "sample"
    ]
    np.testing.assert_array_equal(as_times(dots.get_xdata(), "x"), as_times(dates, "x"))
    with pytest.raises(lb.InputError, match="not dates"):
        lb.allele_frequencies(plain, times="2024-03-05")
    with pytest.raises(lb.InputError, match="Leave ago= out"):
        lb.wright_fisher(table.assign(time=dates), ago=True)


@contextmanager
def piped(path, text):
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_text, args=(text,), daemon=True)
    writer.start()
    yield str(path)
    writer.join()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_long_pipe_is_read_whole(tmp_path):
    with piped(tmp_path / "dna", ">a\n" + "ACGT" * 30_000) as path:
        assert len(lb.markov_chain(path)["symbols"].get_value()) == 120_000
    with piped(tmp_path / "counts", "count\n" + "1\n7\n" * 20_000) as path:
        model = lb.hidden_markov(path, emission=pm.Poisson, mu=[1, 7])
    assert len(model["observed_values"].get_value()) == 40_000


def test_pymc_can_replace_the_symbols():
    options = {"transition": [[0.9, 0.1], [0.3, 0.7]], "initial": [0.5, 0.5]}
    model = lb.markov_chain("AABA", **options)
    pm.set_data({"symbols": np.array([1, 1, 0, 0])}, model=model)
    assert lb.log_likelihood(model) == pytest.approx(np.log(0.5 * 0.7 * 0.3 * 0.9))


def test_a_slip_makes_no_state():
    with pytest.raises(lb.InputError, match="spelled in two ways"):
        lb.ctmc(VISITS.assign(state=["well", "ill", "Well", "well", "well", "ill"]))
    with pytest.raises(lb.InputError, match="once, among numbers"):
        lb.markov_chain(pd.DataFrame({"grade": ["1", "2"] * 20 + ["unknown"]}))
    assert len(lb.markov_chain(pd.Series(["AA", "Aa", "aa", "Aa"])).coords["state"]) == 3


def test_absurd_numbers_of_states_are_refused():
    with pytest.raises(lb.InputError, match="the limit is 4,096"):
        lb.markov_chain("AB", states=range(10**10))
    with pytest.raises(lb.InputError, match="too many"):
        lb.hidden_markov([1, 2], range(10**10), emission="poisson")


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
