"""A width multiplies the scale of every family of priors."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret
from likebayes_pm.inference.evidence.widening import widened
from likebayes_pm.inference.model.simulation import predictive_draws, prior_draws
from likebayes_pm.inference.model.terms import total
from likebayes_pm.inference.model.workspace import workspace

COVARIANCE = np.array([[2.0, 0.6], [0.6, 0.5]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])

# Each prior as a user would write it at width w.
PRIORS = {
    "Normal": lambda w: pm.Normal("x", 1, 2 * w),
    "Normal by precision": lambda w: pm.Normal("x", 1, tau=4 / w**2),
    "HalfNormal": lambda w: pm.HalfNormal("x", 2 * w),
    "Cauchy": lambda w: pm.Cauchy("x", 1, 2 * w),
    "HalfCauchy": lambda w: pm.HalfCauchy("x", 5 * w, shape=2),
    "StudentT": lambda w: pm.StudentT("x", 3, mu=1, sigma=2 * w),
    "HalfStudentT": lambda w: pm.HalfStudentT("x", 3, 2 * w),
    "SkewStudentT": lambda w: pm.SkewStudentT("x", 2, 3, mu=1, sigma=2 * w),
    "SkewNormal": lambda w: pm.SkewNormal("x", alpha=3, mu=1, sigma=2 * w),
    "Laplace": lambda w: pm.Laplace("x", 1, 2 * w),
    "AsymmetricLaplace": lambda w: pm.AsymmetricLaplace("x", kappa=2, mu=1, b=3 / w),
    "Logistic": lambda w: pm.Logistic("x", 1, 2 * w),
    "Gumbel": lambda w: pm.Gumbel("x", 1, 2 * w),
    "Moyal": lambda w: pm.Moyal("x", 1, 2 * w),
    "ExGaussian": lambda w: pm.ExGaussian("x", 1, 2 * w, nu=3 * w),
    "Exponential": lambda w: pm.Exponential("x", 2 / w),
    "Gamma": lambda w: pm.Gamma("x", 3, 2 / w),
    "InverseGamma": lambda w: pm.InverseGamma("x", 3, 2 * w),
    "Weibull": lambda w: pm.Weibull("x", 3, 2 * w),
    "Wald": lambda w: pm.Wald("x", 2 * w, 3 * w),
    "Rice": lambda w: pm.Rice("x", 2 * w, 3 * w),
    "Pareto": lambda w: pm.Pareto("x", 3, 2 * w),
    "LogNormal": lambda w: pm.LogNormal("x", 1, 0.5 * w),
    "LogitNormal": lambda w: pm.LogitNormal("x", 1, 0.5 * w),
    "TruncatedNormal": lambda w: pm.TruncatedNormal("x", 1, 2 * w, lower=0),
    "Truncated": lambda w: pm.Truncated("x", pm.Cauchy.dist(1, 2 * w), lower=0),
    "Uniform range": lambda w: pm.Uniform("x", 1 - 4 * w, 1 + 4 * w),
    "Uniform positive": lambda w: pm.Uniform("x", 0, 10 * w),
    "Uniform from near 0": lambda w: pm.Uniform("x", 0.5, 0.5 + 10 * w),
    "Uniform of years": lambda w: pm.Uniform("x", 1900 - 50 * w, 1900 + 50 * w),
    "Uniform that would pass 0": lambda w: pm.Uniform("x", 1, 5) if w == 1 else pm.Uniform("x", 0, 4 * w),
    "Uniform proportion": lambda w: (
        pm.Uniform("x", shape=2) if w == 1 else pm.Beta("x", w**-2, w**-2, shape=2)
    ),
    "Beta": lambda w: pm.Beta("x", 8 / w**2, 12 / w**2),
    "Dirichlet": lambda w: pm.Dirichlet("x", np.array([8, 12, 16]) / w**2),
    "VonMises": lambda w: pm.VonMises("x", 1, 8 / w**2),
    "MvNormal": lambda w: pm.MvNormal("x", np.ones(2), w**2 * COVARIANCE),
    "MvStudentT": lambda w: pm.MvStudentT("x", 4, mu=np.ones(2), scale=w**2 * COVARIANCE),
    "ZeroSumNormal": lambda w: pm.ZeroSumNormal("x", 2 * w, shape=3),
    "CAR": lambda w: pm.CAR("x", np.zeros(3), PATH, 0.5, 2 / w**2),
    "Wishart": lambda w: pm.Wishart("x", 4, w * COVARIANCE),
    "LKJCorr": lambda w: pm.LKJCorr("x", 3, 8 / w**2),
    "LKJCholeskyCov": lambda w: pm.LKJCholeskyCov(
        "x", 8 / w**2, 2, pm.HalfCauchy.dist(w), compute_corr=False
    ),
    "Mixture": lambda w: pm.NormalMixture("x", [0.3, 0.7], [0, 3], [w, 2 * w]),
    "RandomWalk": lambda w: pm.GaussianRandomWalk("x", 0, w, init_dist=pm.Normal.dist(1, 2 * w), steps=2),
    "hierarchy": lambda w: pm.Gamma("x", pm.HalfNormal("shape", 5 * w) + 1, 2 / w, shape=2),
    "discrete": lambda w: pm.Poisson("x", 3),
}


def model_with(prior, data=1.0):
    with pm.Model() as model:
        pm.Normal("y", prior().sum(), observed=data)
    return model


def log_joint(model, point):
    terms = workspace(model).terms
    joint = terms.with_data([total([*terms.prior.values(), *terms.likelihood.values()])])
    return interpret(list(terms.parameters.values()), joint)(*(point[name][0] for name in terms.parameters))[
        0
    ]


@pytest.mark.parametrize("name", PRIORS)
def test_a_widened_model_is_the_one_written_with_twice_the_scale(name):
    ours = widened(model_with(lambda: PRIORS[name](1)), pytensor.shared(2.0))
    written = model_with(lambda: PRIORS[name](2.0))
    point = prior_draws(written, 1, np.random.default_rng(0))
    assert log_joint(ours, point) == pytest.approx(log_joint(written, point), rel=1e-6)  # PyMC keeps float32s


def test_a_prior_without_a_scale_parameter_is_stretched():
    def spread(prior, scale, width):
        with pm.Model() as model:
            pm.Normal("y", scale(prior().sum()), 1e-9, observed=0.0)
        model, rng = widened(model, pytensor.shared(width)), np.random.default_rng(0)
        return predictive_draws(model, prior_draws(model, 20, rng), rng, 20)["y"].std()

    for prior, scale in (
        (lambda: lb.CompoundDirichlet("x", 3), lambda x: x),
        (lambda: pm.KroneckerNormal("x", np.ones(4), [COVARIANCE, COVARIANCE]), lambda x: x),
        (lambda: pm.Kumaraswamy("x", 2, 3), pm.math.logit),
    ):
        assert spread(prior, scale, 2.0) == pytest.approx(2 * spread(prior, scale, 1.0))


def test_missing_data_are_not_widened_and_an_unknown_scale_is_refused():
    def build(width):
        with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
            pm.Normal("y", pm.Normal("mean", 0, width), observed=[1.0, np.nan])
        return model

    point = {"mean": np.array([0.3]), "y_unobserved": np.array([[2.0]])}
    assert log_joint(widened(build(1), pytensor.shared(2.0)), point) == pytest.approx(
        log_joint(build(2), point)
    )
    with pytest.raises(lb.ModelError, match="'x' is a CustomDist"):
        lb.prior_sensitivity({"a": model_with(lambda: pm.CustomDist("x", logp=lambda x: -abs(x)))})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "change"),
    [(lambda: pm.HalfNormal("x", 1), -0.656), (lambda: pm.Cauchy("x", 0, 0.707), -0.597)],
)
def test_twice_the_width_changes_the_evidence_as_twice_the_scale_does(prior, change):
    y = np.random.default_rng(1).normal(0, 1, 20)
    table = lb.prior_sensitivity({"a": model_with(prior, y + 0.2 - y.mean())}, [2], random_seed=1)
    assert table["log_evidence"].diff().iloc[1] == pytest.approx(change, abs=0.001)
    assert table["reliable"].all()


def test_a_factory_keeps_its_closed_form_when_widened():
    table = lb.prior_sensitivity({"a": lb.binomial(9, 10)}, [2])
    assert table.loc[(2, "a"), "log_evidence"] == pytest.approx(stats.betabinom.logpmf(9, 10, 0.25, 0.25))
