"""Several Wright-Fisher series, each with a start of its own."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods

SIZE = 300


def neutral(rng, starts, depth=40):
    frequencies, rows = np.array(starts), []
    for time in range(61):
        if time % 10 == 0:
            rows += [(k, time, count, depth) for k, count in enumerate(rng.binomial(depth, frequencies))]
        frequencies = rng.binomial(2 * SIZE, frequencies) / (2 * SIZE)
    return pd.DataFrame(rows, columns=["replicate", "time", "count", "size"])


def test_each_series_is_averaged_over_logit_normal_starts():
    table, options = (
        neutral(np.random.default_rng(0), [0.1, 0.4], 12),
        {"population_size": 30, "selection": 0.05},
    )
    starts = special.expit(
        stats.norm(special.logit(0.2), np.sqrt(0.8 + 0.03**2)).ppf((np.arange(400) + 0.5) / 400)
    )
    expected = 0.0
    for _, part in table.groupby("replicate"):
        one = lb.wright_fisher(part, initial_frequency="free", **options)
        expected += np.log(np.mean([np.exp(lb.log_likelihood(one, initial_frequency=p)) for p in starts]))
    model = lb.wright_fisher(table, initial_variance="free", **options)
    found = lb.log_likelihood(model, initial_frequency=0.2, initial_variance=0.8)
    assert found == pytest.approx(expected, abs=2e-3)  # the error of 400 quantiles


def test_default_starts_come_from_the_first_samples_and_follow_new_data():
    rng = np.random.default_rng(0)
    table, other = neutral(rng, [0.05, 0.1, 0.3]), neutral(rng, [0.8, 0.9])
    counts = table["count"][table["time"] == 0]
    log_odds = np.log((counts + 0.5) / (40.5 - counts))
    starts = {"initial_frequency": special.expit(log_odds.mean()), "initial_variance": np.var(log_odds) + 9}
    expected = lb.log_likelihood(lb.wright_fisher(table, population_size=30, **starts), selection=0.1)
    model = lb.wright_fisher(other, population_size=30)
    assert [rv.name for rv in model.free_RVs] == ["selection"]
    lb.set_data(model, table.sample(frac=1, random_state=0))
    assert lb.log_likelihood(model, selection=0.1) == pytest.approx(expected)


def test_series_have_the_same_starts_however_they_are_divided_among_calls():
    table = neutral(np.random.default_rng(0), [0.05, 0.3])
    with pm.Model() as divided:
        selection = pm.Uniform("selection", -0.5, 0.5)
        for replicate, part in table.groupby("replicate"):
            lb.wright_fisher(part, population_size=30, selection=selection, name=f"line{replicate}")
    whole = lb.wright_fisher(table, population_size=30)
    assert lb.log_likelihood(divided, selection=0.1) == pytest.approx(lb.log_likelihood(whole, selection=0.1))


def test_predictive_statistics_hardly_depend_on_where_series_start():
    rng = np.random.default_rng(0)
    [likelihood] = likelihoods(lb.wright_fisher(neutral(rng, [0.5] * 200), population_size=SIZE))
    tables = (neutral(rng, [start] * 200).sort_values(["replicate", "time"]) for start in (0.05, 0.5))
    rare, common = (likelihood.statistics(table["count"].to_numpy()) for table in tables)
    name = "squared change per heterozygosity"
    assert rare[name] == pytest.approx(common[name], rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("founders", ["rare", "varied"])
def test_neutral_series_show_no_selection(founders):
    rng, count, estimates, statistics = np.random.default_rng(1), 200, [], []
    for _ in range(count):
        table = neutral(rng, np.full(10, 0.05) if founders == "rare" else rng.beta(0.5, 3, 10))
        fit = lb.fit_ml(model := lb.wright_fisher(table, population_size=SIZE))
        estimates.append(float(fit.estimates["selection"]))
        statistics.append(2 * (fit.log_likelihood - lb.log_likelihood(model, selection=0)))
    assert abs(np.mean(estimates)) < 0.004  # uniform starts give -0.014
    assert stats.binomtest(int((np.array(statistics) > 3.841).sum()), count, 0.05).pvalue > 0.01
