"""Standard errors, and Wald, profile and score intervals."""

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
