"""Estimates on a boundary or at infinity, and likelihoods with no maximum."""

import warnings

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("alpha", [0.2, 1.0, 50.0])
def test_a_boundary_estimate_is_exact_under_any_prior(genotypes, alpha):
    fit = lb.fit_ml(genotypes([100, 0, 0], alpha))
    assert (float(fit.estimates["p"]), fit.at_boundary, fit.log_likelihood) == (1.0, ("p",), 0.0)
    assert np.isnan(fit.std_errors["p"])
    lower, upper = fit.interval("p").values
    assert (lower, upper) == (pytest.approx(np.exp(-stats.chi2.ppf(0.95, 1) / 400)), 1.0)


def test_an_exact_fit_has_no_maximum(line):
    with pytest.raises(lb.ModelError, match="grows without limit as 'sd'"):
        lb.fit_ml(line([0, 1, 2], [1, 3, 5]))


@pytest.mark.parametrize("distance", [0.03, 0.01, 0.003, 0.001])
def test_an_estimate_just_inside_its_bound_is_no_ridge(distance):
    """The slope lies ``distance`` standard errors above 0, and is correlated with the intercept."""
    design = np.column_stack([np.ones(20), np.linspace(0, 2, 20)])
    noise = np.random.default_rng(0).normal(size=20)
    residuals = noise - design @ np.linalg.lstsq(design, noise)[0]
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.HalfNormal("b") * design[:, 1]
        pm.Normal("y", mean, 1, observed=pm.Data("data", design @ [1, distance * errors[1]] + residuals))
    fit = lb.fit_ml(model)
    assert (fit.n_parameters, fit.doubts) == (2, ())
    np.testing.assert_allclose([fit.std_errors["a"], fit.std_errors["b"]], errors, rtol=0.01)


def test_a_collapsing_component_is_not_the_best_fit():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(0, 1, 15), rng.normal(5, 1, 15)])
    with pm.Model() as model:
        weights, means = pm.Dirichlet("weights", np.ones(2)), pm.Normal("means", 2, 5, shape=2)
        pm.NormalMixture("y", weights, means, sigma=pm.HalfNormal("sd", 3, shape=2), observed=y)
    spike = {"weights": [0.05, 0.95], "means": [y[0], 2.5], "sd": [1e-4, 3]}
    with pytest.raises(lb.ModelError, match="no maximum"):
        lb.fit_ml(model, starts=spike)
    for fit in (lb.fit_ml(model, starts=[spike, {"means": [0, 5], "sd": [1, 1]}]), lb.fit_ml(model)):
        np.testing.assert_allclose(np.sort(fit.estimates["means"]), [y[:15].mean(), y[15:].mean()], atol=0.05)
        assert fit.estimates["sd"].min() > 0.5


@pytest.mark.slow
def test_a_scale_written_as_an_exponential_cannot_collapse():
    """Two nearly equal values make a regular maximum at log_sd = -6.3, which only some seeds find, and once."""
    y = np.append(np.random.default_rng(0).normal(size=25), 6.0)
    with pm.Model() as model:
        sd = pm.math.exp(pm.Normal("log_sd", shape=2))
        pm.NormalMixture(
            "y", pm.Dirichlet("w", np.ones(2)), pm.Normal("mean", 0, 3, shape=2), sigma=sd, observed=y
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The starts never agreed")
        fit = lb.fit_ml(model)
    assert fit.converged
    assert fit.estimates["log_sd"].min() > -7


@pytest.mark.slow
def test_separation_and_a_moving_support_are_boundaries():
    with pm.Model() as separated:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * np.array([2, 1, -1, -2.0]), observed=[0, 0, 1, 1])
    fit = lb.fit_ml(separated)
    assert (float(fit.estimates["b"]), fit.at_boundary, fit.n_parameters) == (-np.inf, ("b",), 1)
    with pm.Model() as uniform:
        pm.Uniform("y", 0, pm.Gamma("top", 5, 0.5), observed=[1, 2, 3.5, 4])
    fit = lb.fit_ml(uniform)
    assert (float(fit.estimates["top"]), fit.at_boundary) == (pytest.approx(4), ("top",))
    assert np.isnan(fit.std_errors["top"])
