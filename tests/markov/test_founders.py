"""Several Wright-Fisher series, whose starting frequencies are estimated."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import likebayes_pm as lb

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
    found = lb.log_likelihood(lb.wright_fisher(table, **options), initial_frequency=0.2, initial_variance=0.8)
    assert found == pytest.approx(expected, abs=2e-3)  # the error of 400 quantiles


@pytest.mark.slow
@pytest.mark.parametrize("founders", ["rare", "varied"])
def test_neutral_series_show_no_selection(founders):
    rng, count, estimates, statistics = np.random.default_rng(1), 200, [], []
    for _ in range(count):
        table = neutral(rng, np.full(10, 0.05) if founders == "rare" else rng.beta(0.5, 3, 10))
        fit, null = (lb.fit_ml(lb.wright_fisher(table, population_size=SIZE, selection=s)) for s in (None, 0))
        estimates.append(float(fit.estimates["selection"]))
        statistics.append(2 * (fit.log_likelihood - null.log_likelihood))
    assert abs(np.mean(estimates)) < 0.004  # uniform starts give -0.014
    assert stats.binomtest(int((np.array(statistics) > 3.841).sum()), count, 0.05).pvalue > 0.01
