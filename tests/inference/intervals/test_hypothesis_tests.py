"""Likelihood-ratio and score tests, and their null distributions."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")


def test_the_score_test_allows_for_nuisance_parameters(line, points):
    test = lb.score_test(line(*points), slope=0)
    assert test.statistic == pytest.approx(30 * stats.linregress(*points).rvalue ** 2, rel=1e-4)


def test_a_ratio_test_counts_the_extra_parameters(line, points):
    full = line(*points)
    test = lb.likelihood_ratio_test(pm.do(full, {"slope": 0.0}), full)
    statistic = -30 * np.log1p(-(stats.linregress(*points).rvalue ** 2))
    assert (test.df, test.statistic) == (1, pytest.approx(statistic))
    assert test.p_value == pytest.approx(stats.chi2.sf(statistic, 1))
    with pytest.raises(lb.InputError, match="simpler model first"):
        lb.likelihood_ratio_test(full, pm.do(full, {"slope": 0.0}))
    with pytest.raises(lb.ModelError, match="not models of the same data"):
        lb.likelihood_ratio_test(pm.do(line(points[0], points[1] + 1), {"slope": 0.0}), full)


def test_the_bootstrap_null_is_close_to_chi_square_where_that_holds(genotypes):
    model = genotypes([81, 18, 1])
    null = pm.do(model, {"p": 0.87})
    simulated = lb.likelihood_ratio_test(
        null, model, method="bootstrap", replicates=400, random_seed=1, cores=1
    )
    assert simulated.p_value == pytest.approx(lb.likelihood_ratio_test(null, model).p_value, abs=0.07)


@pytest.mark.slow
def test_a_null_on_the_boundary_halves_the_p_value():
    y = np.repeat([0, 1, 2, 3, 4, 5, 6, 8], [7, 8, 12, 12, 8, 6, 4, 3])
    with pm.Model() as plain:
        pm.Poisson("y", pm.HalfNormal("mean", 5), observed=y)
    with pm.Model() as spread:
        pm.NegativeBinomial("y", mu=pm.HalfNormal("mean", 5), alpha=pm.HalfNormal("alpha", 5), observed=y)
    with pm.Model() as inflated:
        pm.ZeroInflatedPoisson("y", psi=pm.Beta("psi", 1, 1), mu=pm.HalfNormal("mean", 5), observed=y)
    for null, alternative in ((plain, spread), (plain, inflated), (pm.do(inflated, {"psi": 1.0}), inflated)):
        test = lb.likelihood_ratio_test(null, alternative)
        assert test.statistic > 0
        assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)
    inside = lb.likelihood_ratio_test(pm.do(inflated, {"psi": 0.8}), inflated)
    assert inside.null_distribution == "chi-square(1)"


@pytest.mark.slow
def test_the_number_of_components_gets_a_bootstrap_null():
    y = np.random.default_rng(0).poisson(np.repeat([2, 9], 30))
    with pm.Model() as one:
        pm.Poisson("y", pm.HalfNormal("rate", 10), observed=y)
    with pm.Model() as two:
        rates = pm.HalfNormal("rate", 10, shape=2)
        pm.Mixture("y", pm.Dirichlet("weights", np.ones(2)), pm.Poisson.dist(rates), observed=y)
    test = lb.likelihood_ratio_test(one, two, replicates=39, random_seed=0, cores=1)
    assert (test.p_value, test.null_distribution) == (1 / 40, "parametric bootstrap, 39 replicates")
    assert test.replicates.min() > -1e-3


@pytest.mark.slow
def test_an_edge_counts_only_if_the_null_lies_on_it():
    with pm.Model() as pooled:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=[0, 3, 4])
    with pm.Model() as apart:
        pm.Binomial("y", 10, pm.math.stack([pm.Beta(name, 1, 1) for name in "abc"]), observed=[0, 3, 4])
    assert lb.likelihood_ratio_test(pooled, apart).null_distribution == "chi-square(2)"
    data = lb.example_data("primates.nex"), lb.example_data("primates.nwk")
    test = lb.likelihood_ratio_test(lb.phylogeny(*data, "JC69"), lb.phylogeny(*data, "HKY85+G4"))
    assert test.null_distribution.startswith("0.5 chi-square(4) + 0.5 chi-square(5)")
