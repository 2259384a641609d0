"""Counts and measurements as users have them: durations, collinear columns, and groups of rough counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.counts.univariate.kernels import UNBOUNDED, count_log_probs, count_pullback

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


def test_collinear_columns_are_named():
    x, z = np.random.default_rng(0).normal(size=(2, 10))
    with pytest.raises(lb.ModelError, match="'x', 'y' are constant or collinear"):
        lb.fit_ml(lb.multivariate_normal(pd.DataFrame({"x": x, "y": 0.3 * x + 1, "z": z})))


@pytest.mark.parametrize("dispersion", [0, 1e-15, 1e-7, 1e-3, 0.3, 40])
@pytest.mark.parametrize("mean", [10.0, 1.999e6, 2.0001e6, 3e7])
def test_the_density_of_a_large_count_and_its_gradient(mean, dispersion):
    count, fixed = 2_000_000, (np.array([2_000_000]), np.ones(1), np.ones(1))
    everything = np.array([0, UNBOUNDED])

    def log_prob(mean, dispersion):
        return count_log_probs(*fixed, np.array([mean]), dispersion, everything, 0)[0]

    # The product form of the negative binomial, which holds its digits down to the Poisson limit.
    expected = np.log1p(np.arange(count) * dispersion).sum() + stats.poisson.logpmf(count, mean) + mean
    expected -= (count + 1 / dispersion) * np.log1p(mean * dispersion) if dispersion else mean
    assert log_prob(mean, dispersion) == pytest.approx(expected, rel=1e-12, abs=1e-6)
    _, [by_mean], by_dispersion = count_pullback(
        *fixed, np.array([mean]), dispersion, everything, 0, np.ones(1)
    )
    step = 1e-6 * mean
    difference = (log_prob(mean + step, dispersion) - log_prob(mean - step, dispersion)) / (2 * step)
    assert by_mean == pytest.approx(difference, rel=1e-4)
    step = 1e-5 * max(dispersion, 1e-8)
    difference = (log_prob(mean, dispersion + step) - log_prob(mean, dispersion)) / step
    assert by_dispersion == pytest.approx(difference, rel=1e-3)


def test_counts_near_a_trillion_fit_as_their_gamma_limit():
    counts = np.array([10**12, 2 * 10**12, 5 * 10**11])
    fit = lb.fit_ml(lb.negative_binomial(counts))
    shape, _, scale = stats.gamma.fit(counts, floc=0)
    assert fit.n_parameters == 2
    assert fit.estimates["alpha"].item() == pytest.approx(shape, rel=1e-4)
    assert fit.log_likelihood == pytest.approx(stats.gamma.logpdf(counts, shape, scale=scale).sum(), abs=1e-6)


def rough_counts(rng, rows):
    """Some categories vary far more between rows than others, as genera do between people."""
    shares = np.exp(rng.normal(size=(rows, 6)) * [0.2, 0.2, 0.5, 1, 2, 3])
    return rng.multinomial(300, shares / shares.sum(axis=1, keepdims=True))


def group_test(table, groups, **settings):
    pooled, grouped = lb.dirichlet_multinomial(table), lb.dirichlet_multinomial(table, groups=groups)
    return lb.likelihood_ratio_test(pooled, grouped, random_seed=0, cores=1, **settings)


def test_groups_of_rows_are_tested_by_permutation_or_if_few_by_bootstrap():
    table = rough_counts(np.random.default_rng(0), 20)
    table[10:, 0] += 3000
    test = group_test(table, ["a"] * 10 + ["b"] * 10, replicates=19)
    assert "permutations" in test.null_distribution
    assert test.p_value == pytest.approx(1 / 20)
    assert "bootstrap" in group_test(table[7:13], list("aaabbb"), replicates=5).null_distribution


@pytest.mark.slow
def test_random_groups_of_rough_counts_are_rejected_at_the_stated_level():
    rng = np.random.default_rng(1)
    tests = [group_test(rough_counts(rng, 40), list("ab" * 20), replicates=19) for _ in range(200)]
    assert sum(test.p_value <= 0.05 for test in tests) <= 19  # three standard errors above 10
