import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def fit(genotypes):
    return lb.fit_ml(genotypes([81, 18, 1]))


def test_errors_are_on_the_parameters_own_scale():
    with pm.Model() as model:
        pm.Binomial("k", 9, pm.Beta("p", 1, 1), observed=6)
    assert float(lb.fit_ml(model).std_errors["p"]) == pytest.approx(np.sqrt(2 / 81), rel=1e-6)


def test_wald_interval_and_delta_method(fit):
    error = np.sqrt(0.9 * 0.1 / 200)
    np.testing.assert_allclose(fit.interval("p", "wald", 0.9), stats.norm.interval(0.9, 0.9, error))
    assert float(fit.std_errors["heterozygosity"]) == pytest.approx(1.6 * error)
    assert float(fit.standard_errors("expected")["p"]) == pytest.approx(error, rel=1e-6)
    assert list(lb.summary(fit).columns) == ["estimate", "std_error", "wald95_lb", "wald95_ub"]


def test_a_profile_interval_follows_any_function(fit):
    bounds = fit.interval("p").values
    np.testing.assert_allclose(bounds, [0.8534, 0.9365], atol=5e-5)
    np.testing.assert_allclose(fit.interval("heterozygosity"), (2 * bounds * (1 - bounds))[::-1], rtol=1e-5)
    odds = fit.model["p"] / (1 - fit.model["p"])
    np.testing.assert_allclose(fit.interval(odds), bounds / (1 - bounds), rtol=1e-5)


def test_a_derived_quantity_stops_at_its_own_limit(genotypes):
    lower, upper = lb.fit_ml(genotypes([4, 5, 2])).interval("heterozygosity").values
    assert upper == pytest.approx(0.5, abs=1e-6)
    assert 0.3 < lower < 0.4


def test_the_profile_of_a_slope_has_its_closed_form(line, points):
    fit, known, n = lb.fit_ml(line(*points)), stats.linregress(*points), 30
    half = known.stderr * np.sqrt((n - 2) * np.expm1(stats.chi2.ppf(0.95, 1) / n))
    np.testing.assert_allclose(fit.interval("slope"), known.slope + np.array([-half, half]), rtol=1e-5)
    curve = fit.profile("slope", 7)
    t = (curve["value"] - known.slope) / known.stderr
    np.testing.assert_allclose(
        curve["log_likelihood"], fit.log_likelihood - n / 2 * np.log1p(t**2 / (n - 2)), atol=1e-4
    )


def test_the_score_interval_and_test_are_wilsons(fit):
    wilson = stats.binomtest(180, 200).proportion_ci(method="wilson")
    np.testing.assert_allclose(fit.interval("p", "score"), wilson, rtol=1e-5)
    test = lb.score_test(fit, p=0.8)
    assert (test.df, test.statistic) == (1, pytest.approx(0.1**2 / (0.8 * 0.2 / 200), rel=1e-4))


def test_the_score_test_allows_for_nuisance_parameters(line, points):
    test = lb.score_test(line(*points), slope=0)
    assert test.statistic == pytest.approx(30 * stats.linregress(*points).rvalue ** 2, rel=1e-4)


def test_the_bootstrap_resamples_individuals(fit):
    result = lb.bootstrap(fit, 2000, random_seed=1)
    np.testing.assert_allclose(result.interval("p"), [0.855, 0.940], atol=0.006)
    assert float(result.std_errors["p"]) == pytest.approx(np.sqrt(0.045 / 100), rel=0.05)
    assert "100 individuals" in repr(result)


def test_rows_are_resampled_with_their_covariates_and_bca_agrees_with_scipy(line, points):
    result = lb.bootstrap(line(*points), 1500, random_seed=2, cores=1)

    def sd(x, y):
        return np.sqrt(y.var(-1) - ((x * y).mean(-1) - x.mean(-1) * y.mean(-1)) ** 2 / x.var(-1))

    for method in ("percentile", "bca"):
        known = stats.bootstrap(points, lambda x, y, axis: sd(x, y), paired=True, method=method, rng=0)
        # Both are simulations; the two methods differ by three times this.
        np.testing.assert_allclose(result.interval("sd", method), known.confidence_interval, atol=0.02)


def test_the_parametric_bootstrap_is_seeded(fit):
    first, second = (lb.bootstrap(fit, 300, kind="parametric", random_seed=3) for _ in range(2))
    assert first.replicates.equals(second.replicates)
    assert float(first.std_errors["p"]) == pytest.approx(float(fit.std_errors["p"]), rel=0.15)


def test_an_autoregression_is_not_resampled(line):
    series = np.random.default_rng(0).normal(size=41).cumsum()
    with pytest.raises(lb.ModelError, match="depend on each other"):
        lb.bootstrap(line(series[:-1], series[1:]), 10)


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
