"""A distribution whose shape runs to infinity has the fit of its limit."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret
from likebayes_pm.inference.model.limiting_densities import with_accurate_limits

SCALE = np.array([[2.0, 0.5], [0.5, 1.0]])
SHARES = np.array([0.2, 0.3, 0.5])
CASES = {
    "t": (lambda k: pm.StudentT.dist(k, mu=1, sigma=3), [-4.0, 2.0], stats.norm(1, 3).logpdf),
    "half t": (lambda k: pm.HalfStudentT.dist(k, 3), [-1.0, 2.0], stats.halfnorm(0, 3).logpdf),
    "multivariate t": (
        lambda k: pm.MvStudentT.dist(k, mu=[0.0, 1.0], scale=SCALE),
        [[1.0, 2.0], [0.0, -1.0]],
        stats.multivariate_normal([0, 1], SCALE).logpdf,
    ),
    "negative binomial": (
        lambda k: pm.NegativeBinomial.dist(mu=4.1, alpha=k),
        [-1, 0, 9],
        stats.poisson(4.1).logpmf,
    ),
    "zero-inflated": (
        lambda k: pm.ZeroInflatedNegativeBinomial.dist(psi=0.7, mu=4.1, alpha=k),
        [1, 9],
        lambda y: np.log(0.7) + stats.poisson(4.1).logpmf(y),
    ),
    "beta-binomial": (
        lambda k: pm.BetaBinomial.dist(0.3 * k, 0.7 * k, 10),
        [-1, 0, 4, 10, 11],
        stats.binom(10, 0.3).logpmf,
    ),
    "Dirichlet-multinomial": (
        lambda k: pm.DirichletMultinomial.dist(6, k * SHARES),
        [[0, 2, 4], [6, 0, 0], [1, 1, 1]],
        stats.multinomial(6, SHARES).logpmf,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_density_is_pymcs_at_small_shapes_and_its_limit_at_large_ones(name):
    make, values, limit = CASES[name]
    shape, values = pt.dscalar("shape"), np.array(values)
    [accurate] = with_accurate_limits([make(shape)])
    ours, pymcs = (interpret([shape], [pm.logp(rv, values)], stable=True) for rv in (accurate, make(shape)))
    for small in (0.01, 3.0, 999.0, 2001.0, 2e4):
        np.testing.assert_allclose(ours(np.array(small))[0], pymcs(np.array(small))[0], atol=1e-6)
    for large in (1e12, 1e16, 1e80):
        np.testing.assert_allclose(ours(np.array(large))[0], limit(values), atol=1e-6)


def light_tailed_line(seed):
    rng = np.random.default_rng(seed)
    year = rng.uniform(1990, 2020, 30)
    return year, 0.3 * (year - 2000) + rng.uniform(-2, 2, 30)


def test_robust_regression_without_outliers_is_least_squares():
    year, y = light_tailed_line(1)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 1000) + pm.Normal("b") * year
        pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mean, sigma=pm.HalfCauchy("s", 5), observed=y)
    fit, line = lb.fit_ml(model), stats.linregress(year, y)
    residuals = y - line.intercept - line.slope * year
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(residuals, 0, residuals.std()).sum())
    assert (fit.at_boundary, fit.n_parameters, fit.doubts) == (("nu",), 4, ())
    assert fit.estimates["nu"] == fit.interval("nu").values[1] == np.inf

    def best_at(nu):
        def loss(p):
            return -stats.t.logpdf(residuals, nu, p[0] + p[1] * (year - 2005), np.exp(p[2])).sum()

        return -optimize.minimize(loss, np.zeros(3)).fun

    assert fit.log_likelihood - best_at(fit.interval("nu").values[0]) == pytest.approx(1.9207, abs=1e-3)
    heights = fit.profile("nu", [2, 10])["log_likelihood"]
    np.testing.assert_allclose(heights, [best_at(2), best_at(10)], atol=1e-3)
    assert float(fit.std_errors["b"]) == pytest.approx(line.stderr * np.sqrt(28 / 30), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior", [pm.Exponential, lambda name, _: pm.Deterministic(name, pt.exp(pm.Normal("z")))]
)
def test_underdispersed_counts_have_the_poisson_fit(prior):
    y = np.random.default_rng(2).binomial(60, 0.3, 30)
    with pm.Model() as model:
        pm.NegativeBinomial("y", mu=pt.exp(pm.Normal("log_mean")), alpha=prior("alpha", 0.1), observed=y)
    fit = lb.fit_ml(model)
    top = stats.poisson.logpmf(y, y.mean()).sum()
    assert (fit.log_likelihood, fit.n_parameters, fit.doubts) == (pytest.approx(top), 2, ())
    lower, upper = fit.interval("alpha").values
    assert fit.estimates["alpha"] == upper == np.inf
    assert top - stats.nbinom.logpmf(y, lower, lower / (lower + y.mean())).sum() == pytest.approx(
        1.9207, abs=1e-3
    )


@pytest.mark.slow
def test_a_hand_written_density_that_loses_its_digits_is_flagged():
    year, y = light_tailed_line(1)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 1000) + pm.Normal("b") * year
        errors = pm.StudentT.dist(pm.Gamma("nu", 2, 0.1), mu=mean, sigma=pm.HalfCauchy("s", 5))
        pm.Potential("y", pm.logp(errors, y))
    with pytest.warns(lb.ReliabilityWarning, match="lost in rounding"):
        assert lb.fit_ml(model).doubts
