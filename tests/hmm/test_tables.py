"""Sequences, times, covariates and state names, as users' tables give them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.linalg import expm

import likebayes_pm as lb

TABLE = pd.DataFrame({"chrom": list("aaabbb"), "start": [0, 2, 7, 0, 1, 5], "depth": [1, 2, 9, 0, 8, 7]})
EMISSION = {"emission": "poisson", "rate": [2, 8], "initial": [0.5, 0.5]}
MATRIX = np.array([[0.9, 0.1], [0.2, 0.8]])
FIXED = EMISSION | {"transition": MATRIX}


def test_chromosomes_are_separate_sequences_unasked():
    expected = lb.log_likelihood(lb.hidden_markov([[1, 2, 9], [0, 8, 7]], **FIXED))
    for data, options in [
        (TABLE, {"column": "depth"}),
        (TABLE.sort_values("start"), {"column": "depth"}),
        (TABLE.drop(columns="start"), {}),
        (TABLE.set_index(["chrom", "start"]), {}),
        (TABLE.set_index(["chrom", "start"])["depth"], {}),
    ]:
        assert lb.log_likelihood(lb.hidden_markov(data, **options, **FIXED)) == pytest.approx(expected)
    joined = lb.hidden_markov(TABLE, column="depth", by=False, **FIXED)
    assert lb.log_likelihood(joined) == lb.log_likelihood(lb.hidden_markov(TABLE["depth"], **FIXED))


def test_a_column_under_which_times_restart_is_refused():
    table = pd.DataFrame({"bird": list("aaabbb"), "time": [1, 2, 3] * 2, "depth": TABLE["depth"]})
    with pytest.raises(lb.InputError, match="by='bird'"):
        lb.hidden_markov(table, column="depth", **FIXED)
    monthly = table.rename(columns={"bird": "year", "time": "month"})
    assert len(lb.hidden_markov(monthly, column="depth", index="month", **FIXED).coords["sequence"]) == 1


def test_an_index_that_restarts_stays_with_the_path():
    model = lb.hidden_markov(TABLE, column="depth", index="start", **FIXED)
    assert lb.viterbi(model)["start"].values.tolist() == TABLE["start"].tolist()
    lb.set_data(model, TABLE[:5])
    assert lb.viterbi(model)["start"].values.tolist() == [0, 2, 7, 0, 1]


def test_positions_exposures_and_covariates_count_in_days():
    def build(start, window, **more):
        table = TABLE.assign(start=start, window=window, age=start)
        chain = {"positions": "start", "switch_rates": [0.3, 0.1], "covariates": "age", "effects": 0.1}
        return lb.hidden_markov(table, column="depth", **{"exposure": "window"} | more, **chain, **EMISSION)

    plain, waits = build(TABLE["start"], 1.5), pd.to_timedelta(TABLE["start"], unit="D")
    dates, window = pd.Timestamp("2024-02-27") + waits, pd.Timedelta(hours=36)
    for model in (
        build(waits, window),
        build(dates.astype(str), str(window)),
        build(dates, 0, exposure=window),
    ):
        assert lb.log_likelihood(model) == pytest.approx(lb.log_likelihood(plain))
    later = [pd.Timestamp("2024-03-07")]
    found = lb.forecast(model, sequence="b", positions=later, covariates=later, exposure=window)
    expected = lb.forecast(plain, sequence="b", positions=[9], covariates=[9], exposure=1.5)
    np.testing.assert_allclose(found["state_probability"], expected["state_probability"])


def test_observed_durations_count_in_days():
    waits = pd.Series(pd.to_timedelta([12, None, 48], unit="h"))
    for data in (waits, waits.to_numpy(), waits.to_frame("wait"), [waits[:2], waits[2:]]):
        found = lb.hidden_markov(data, emission="normal")["observed_values"].get_value()
        np.testing.assert_array_equal(found, [0.5, np.nan, 2])


def test_the_chain_at_chosen_covariates():
    options = {"column": "depth", "covariates": "start", **EMISSION}
    factors = np.exp((4 - 2.5) * np.array([[0, 0.3], [-0.2, 0]]))  # the covariate's mean is 2.5
    at = {"effects": [[0.3, -0.2]]}
    model = lb.hidden_markov(TABLE, transition=MATRIX, **options)
    np.testing.assert_allclose(lb.fitted_chain(model, at).transition(), MATRIX)
    odds = MATRIX * factors
    found = lb.fitted_chain(model, at, covariates={"start": 4}).transition()
    np.testing.assert_allclose(found, odds / odds.sum(axis=1, keepdims=True))

    timed = lb.hidden_markov(TABLE, positions="start", switch_rates=[0.5, 0.25], **options)
    rates = np.array([[0, 0.5], [0.25, 0]]) * factors
    found = lb.fitted_chain(timed, at, covariates={"start": 4}).transition(2)
    np.testing.assert_allclose(found, expm(2 * (rates - np.diag(rates.sum(axis=1)))))

    with pytest.raises(lb.InputError, match="The model's are 'start'"):
        lb.fitted_chain(model, at, covariates={"age": 1})
    for plain in (lb.hidden_markov([1, 2], **FIXED), lb.markov_chain("AB")):
        with pytest.raises(lb.InputError, match="no covariates"):
            lb.fitted_chain(plain, covariates={"age": 1})


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["normal", "loss", "gain"], {"emission": "poisson"}),
        (["high", "low"], {"emission": "normal"}),
        ([2, 1, 3], {"emission": "poisson"}),
        (["fair", "loaded"], {"emission": "categorical"}),
        (["low", "high"], {"emission": pm.Poisson, "mu": pm.HalfNormal.dist(10)}),
    ],
)
def test_names_that_nothing_ties_to_states_are_refused(names, options):
    with pytest.raises(lb.InputError, match="which state is which"):
        lb.hidden_markov(TABLE["depth"], names, **options)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["loss", "normal", "gain"], {"ordered": True}),
        (["normal", "loss"], {"rate": pm.Gamma.dist([40, 20], 4)}),
        (["low", "high"], {}),
        (["CN1", "CN2"], {}),
    ],
)
def test_names_that_are_tied_to_states_stand(names, options):
    assert lb.hidden_markov(TABLE["depth"], names, emission="poisson", **options).coords["state"] == tuple(
        names
    )


def test_emissions_with_and_without_a_point_mass_are_not_compared():
    y, scale = [0, 1.5, None, 2.0, 0, 3.0], pm.HalfNormal.dist(1)
    hurdle = lb.hidden_markov(y, emission=pm.HurdleGamma, psi=pm.Beta.dist(1, 1), alpha=2.0, beta=scale)
    with pytest.raises(lb.ModelError, match="depend on the unit"):
        lb.compare({"hurdle": hurdle, "plain": lb.hidden_markov(y, emission=pm.Exponential, lam=scale)})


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
