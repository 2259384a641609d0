"""Censored states, covariates by move, and hazard ratios of a continuous-time chain."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import likebayes_pm as lb

RATES = {"1->2": 0.5, "2->1": 0.3, "1->3": 0.1, "2->3": 0.4}
CENSORED = {"alive": [1, 2], "not well": [2, 3]}


def visits(*states):
    return pd.DataFrame({"subject": 1, "time": np.arange(len(states)) * 0.7, "state": states})


@pytest.mark.parametrize("errors", [{}, {"misclassification": [[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]]}])
@pytest.mark.parametrize(
    ("records", "exact"), [((1, "alive", "alive", 2, "alive", 3), 3), ((1, "alive", "not well"), ())]
)
def test_a_censored_record_is_the_sum_over_what_it_stands_for(records, exact, errors):
    def log_likelihood(states, **options):
        table = visits(*states)
        return lb.log_likelihood(
            lb.ctmc(table, states=[1, 2, 3], rates=RATES, exact=exact, **errors, **options)
        )

    completions = itertools.product(*(CENSORED.get(record, [record]) for record in records))
    expected = special.logsumexp([log_likelihood(states) for states in completions])
    assert log_likelihood(records, censored=CENSORED) == pytest.approx(expected)


def test_censored_visits_are_decoded_and_simulated():
    model = lb.ctmc(visits(1, "alive", 2), states=[1, 2, 3], rates=RATES, exact=3, censored=CENSORED)
    step = lb.fitted_chain(model).transition(0.7).values
    paths = step[0] * step[:, 1]
    assert lb.state_probabilities(model).values[1] == pytest.approx(paths / paths.sum())
    runs = lb.state_segments(model)
    assert list(np.repeat(runs["state"], runs["steps"])) == list(lb.viterbi(model).values)
    drawn = lb.predict(model, draws=400, random_seed=1)["posterior_predictive/visits"].values[0, :, 1, 0]
    assert set(drawn) == {2, 3}  # dead, or still recorded only as alive
    assert np.mean(drawn == 2) == pytest.approx(step[0, 2], abs=0.06)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (visits("alive", 1, 2), {"censored": CENSORED}, "first visit, and is censored"),
        (visits(1, 3, "not well"), {"censored": CENSORED}, "Nothing is unknown after an exact state"),
        (visits(1, 2), {"censored": {2: [1, 2]}}, "which is a state"),
        (visits(1, 2), {"censored": {9: [1, 7]}}, "censored names 7"),
        (visits(1, 2, 1), {"covariates": {"3->1": "time"}}, "not allowed"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.ctmc(table, states=[1, 2, 3], rates=RATES, exact=3, **options)


@pytest.mark.slow
def test_the_fit_and_hazard_ratios_equal_msms():
    """R's msm 1.7, on the same table: msm(state ~ years, PTNUM, deathexact = 4, censor = c(98, 99),
    censor.states = list(2:3, 1:3), covariates = list("1-2" = ~ dage, "2-3" = ~ sex)), then hazard.msm.
    """
    table = pd.read_csv(lb.example_data("cav.csv")).head(803)
    later, last = table["PTNUM"].duplicated(), ~table["PTNUM"].duplicated(keep="last")
    table.loc[table["state"].isin([2, 3]) & later & (table.index % 5 == 4), "state"] = 98
    table.loc[(table["state"] == 1) & later & last, "state"] = 99
    model = lb.ctmc(
        table.assign(dage=table["dage"] / 10),
        subject="PTNUM",
        time="years",
        allowed={1: [2, 4], 2: [1, 3, 4], 3: [2, 4]},
        exact=4,
        censored={98: [2, 3], 99: [1, 2, 3]},
        covariates={"1->2": "dage", "2->3": "sex"},
    )
    fit = lb.fit_ml(model)
    ratios = lb.hazard_ratios(model, fit)
    assert fit.log_likelihood == pytest.approx(-536.0409, abs=1e-3)
    assert list(ratios.index) == [("dage", "1->2"), ("sex", "2->3")]
    assert ratios.to_numpy() == pytest.approx(
        np.array([[1.3674, 0.9954, 1.8785], [0.8791, 0.3077, 2.5115]]), rel=2e-3
    )
    posterior = lb.sample(model, 200, chains=2, cores=1, random_seed=1, progressbar=False)
    assert lb.hazard_ratios(model, posterior).iloc[0].to_numpy() == pytest.approx(ratios.iloc[0], rel=0.1)
