"""Leave-one-out cross-validation."""

import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.compare.loo import _distinct, _leave_out
from likebayes_pm.inference.model.pointwise import pointwise_terms


@pytest.mark.filterwarnings("error")
def test_loo_leaves_out_individuals(genotypes):
    model = genotypes([81, 18, 1])
    posterior = lb.sample(model, random_seed=1, progressbar=False)
    found, theirs = lb.loo(model, posterior), az.loo(posterior)
    # Leaving one person out of the Beta(181, 21) posterior, the predictive probabilities are exact.
    exact = 81 * np.log(179 * 180) + 18 * np.log(2 * 180 * 20) + np.log(19 * 20) - 100 * np.log(200 * 201)
    assert (found.n_data_points, found.elpd_i.dims) == (100, ("individual",))
    assert found.elpd == pytest.approx(exact, abs=0.1)
    assert (found.elpd, found.se, found.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))


def test_tails_that_cannot_be_smoothed():
    two_values = np.resize([-1.0, -2.0], 400)
    plain = [-np.log(np.exp([1, 2]).mean()), np.log(np.exp([-1, -2]).mean())]
    assert _leave_out(np.full(400, -3.0), 1.0) == (-3, -3, 0)
    assert _leave_out(two_values, 1.0) == pytest.approx([*plain, 0])
    assert _leave_out(two_values[:10], 1.0) == pytest.approx([*plain, np.inf])
    assert _leave_out(-1e4 * np.arange(400.0), 1.0)[2] > 0.7


def test_columns_that_part_late_are_told_apart():
    matrix = np.array([[1.0, 1, 2, 1], [3, 3, 3, 3], [4, 4, 4, 4], [5, 6, 5, 5], [7, 7, 7, 7]])
    blocks, which = _distinct(np.array_split(matrix, 3))
    kept = np.vstack([block[:, places] for block, places in blocks])
    assert kept.shape == (5, 3)
    np.testing.assert_array_equal(kept[:, which], matrix)


def test_whole_groups_are_left_out():
    """Each group's predictive density is a ratio of two exact evidences."""
    counts, site = np.array([3, 5, 2, 4, 6, 3, 4, 1, 5]), np.array(list("abcabcabc"))

    def model(kept):
        return lb.poisson(counts[kept], rate=pm.Gamma.dist(8, 2))

    result = lb.loo(model(slice(None)), by=site, random_seed=1)
    expected = [lb.evidence(model(slice(None))).log - lb.evidence(model(site != s)).log for s in "abc"]
    assert result.elpd_i.sel(group=list("abc")).values == pytest.approx(expected, abs=0.03)
    assert result.n_data_points == 3


@pytest.mark.slow
def test_a_group_with_its_own_effect_is_refitted():
    values = np.random.default_rng(1).normal([[-2], [0], [0.5], [2]], 0.5, (4, 12))
    with pm.Model(coords={"subject": list("abcd"), "day": range(12)}) as model:
        effect = pm.Normal("effect", pm.Normal("mean", 0, 2), 1.5, dims="subject")
        pm.Normal("y", effect[:, None], 0.5, observed=values, dims=("subject", "day"))

    def log_evidence(rows):
        covariance = 4 + np.kron(np.eye(len(rows)), np.full((12, 12), 1.5**2)) + 0.25 * np.eye(rows.size)
        return stats.multivariate_normal(cov=covariance).logpdf(rows.ravel())

    result = lb.loo(model, by="subject", random_seed=1, cores=1)
    expected = [log_evidence(values) - log_evidence(np.delete(values, i, axis=0)) for i in range(4)]
    assert result.elpd_i.values == pytest.approx(expected, abs=0.25)  # about four Monte Carlo errors
    assert not result.warning


def test_sequences_are_left_out_whole():
    sequences, fixed = ["AABAB", "BBBA"], {"initial": [0.5, 0.5], "transition": [[0.8, 0.2], [0.4, 0.6]]}
    model = lb.markov_chain(sequences, **fixed)
    expected = [lb.log_likelihood(lb.markov_chain(sequence, **fixed)) for sequence in sequences]
    assert lb.loo(model, by="sequence").elpd_i.values == pytest.approx(expected)
    with pytest.raises(lb.InputError, match="divides a sequence"):
        lb.loo(model, by=[0, 0, 0, 1, 1, 1, 1, 1, 1])


def test_a_series_of_groups_follows_the_rows_that_are_kept():
    model = lb.poisson([1, None, 3, 4], rate=2)
    result = lb.loo(model, by=pd.Series(list("abab")))
    assert result.elpd_i.values == pytest.approx(
        [stats.poisson.logpmf([1, 3], 2).sum(), stats.poisson.logpmf(4, 2)]
    )
    for by, message in [
        (list("abab"), "give a Series"),
        ("site", "can be divided along"),
        ([1, 1, 1], "two or"),
    ]:
        with pytest.raises(lb.InputError, match=message):
            lb.loo(model, by=by)
    with pytest.raises(lb.ModelError, match="one by one"):
        lb.loo(lb.poisson({0: 4, 1: 2}, rate=2), by="value")


def test_each_entry_of_a_multivariate_normal_is_left_out_given_the_others():
    times, values = np.arange(5), np.array([0.3, 0.8, 0.1, -1.0, -0.4])
    covariance = np.exp(-abs(times[:, None] - times) / 2)
    with pm.Model() as model:
        pm.MvNormal("y", np.zeros(5), covariance, observed=values)

    def log_density(kept):
        return stats.multivariate_normal(cov=covariance[np.ix_(kept, kept)]).logpdf(values[kept])

    expected = [log_density(times) - log_density(np.delete(times, i)) for i in times]
    assert lb.loo(model).elpd_i.values == pytest.approx(expected)


@pytest.mark.slow
def test_the_terms_of_a_gaussian_process_take_a_few_matrices_at_a_time(caplog):
    x, draws = np.linspace(0, 10, 200), 600
    with pm.Model() as model:
        process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.LogNormal("length")))
        process.marginal_likelihood("y", x[:, None], np.sin(x), 0.3)
    pointwise_terms(model, {"length": np.ones(1)})
    tracemalloc.start()
    pointwise_terms(model, {"length": np.linspace(1, 2, draws)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * draws * len(x) ** 2 * 8  # all draws at once need several matrices each
    assert not caplog.records
