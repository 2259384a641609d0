"""Maximum likelihood integrates out the same latent variables, however a model writes them."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import likebayes_pm as lb
from benchmarks.mixed_models import MODELS, mixed_model
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.latent import find_latent

pytestmark = [
    pytest.mark.filterwarnings("error::likebayes_pm.ReliabilityWarning"),
    pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning"),
]

_rng = np.random.default_rng(0)
GROUP, X, DESIGN = np.repeat(np.arange(6), 5), np.tile(np.arange(5.0), 6), _rng.normal(size=(30, 3))
Y = 2 + 0.5 * X + _rng.normal(0, 1.5, 6)[GROUP] + _rng.normal(size=30)
SAME_GROUP = GROUP[:, None] == GROUP


def z(shape=6, name="z"):
    return pm.Normal(name, shape=shape)


def tau(shape=(), name="tau"):
    return pm.HalfNormal(name, shape=shape)


def chol():
    return pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(2))[0]


def by_row(effects):
    return effects[GROUP, 0] + effects[GROUP, 1] * X


def hsgp():
    kernel = tau() ** 2 * pm.gp.cov.ExpQuad(1, tau(name="length"))
    return pm.gp.HSGP(m=[8], c=2, cov_func=kernel).prior("f", X=X[:, None])


def regression(effect, y=Y, unit=1.0):
    with pm.Model() as model:
        sd = pm.HalfNormal("sd", 3 * unit)
        mean = pm.Normal("a", 0, 10 * unit) + pm.Normal("b", 0, 10 * unit) * X + effect()
        pm.Normal("y", mean, sd, observed=y)
    return model


def normal_maximum(covariance, start, y=Y):
    """The ML fit of a line plus correlated errors, from the multivariate normal density."""

    def loss(v):
        return -stats.multivariate_normal.logpdf(
            y, v[0] + v[1] * X, covariance(*v[3:]) + v[2] ** 2 * np.eye(len(y))
        )

    return optimize.minimize(loss, [2, 0.5, 1, *start])


LATENT = {
    "centred": (lambda: pm.Normal("u", 0, tau(), shape=6)[GROUP], "u"),
    "scaled, then indexed": (lambda: (tau() * z())[GROUP], "z"),
    "indexed, then scaled": (lambda: tau() * X * z()[GROUP], "z"),
    "precision": (lambda: (z() / pt.sqrt(tau()))[GROUP], "z"),
    "log scale": (lambda: pt.exp(z((), "log_tau")) * z()[GROUP], "z"),
    "design matrix": (lambda: np.eye(6)[GROUP] @ (tau() * z()), "z"),
    "scale after the design": (lambda: pt.exp(z((), "log_tau")) * (np.eye(6)[GROUP] @ z()), "z"),
    "zero sum": (lambda: (tau() * pm.ZeroSumNormal("z", shape=6))[GROUP], "z"),
    "random walk": (lambda: tau() * z(30).cumsum(), "z"),
    "correlated slopes": (lambda: by_row((chol() @ z((2, 6))).T), "z"),
    "HSGP": (hsgp, "f_hsgp_coeffs"),
    "factor scores": (lambda: (z(10)[:, None] * z(3, "loadings")).ravel(), "z"),
}

PARAMETERS = {
    "fixed effects": lambda: z()[GROUP],
    "a product of scalars": lambda: tau() * z(()) * X**2,
    "two scalars under a gain": lambda: tau() * (z((), "c") * X**2 + z((), "d") * X**3),
    "amplitudes of a decay": lambda: z()[GROUP] * pt.exp(-tau() * X),
    "a sinusoid": lambda: pt.stack([pt.sin((w := tau()) * X), pt.cos(w * X)], axis=1) @ z(2),
    "a slope times thresholds": lambda: tau() * (X - z()[GROUP]),
    "an interaction": lambda: (1 + z((), "c") * X) * (DESIGN @ z(3)),
    "a gain on one use of two": lambda: DESIGN @ (beta := z(3)) + tau() * (DESIGN**2 @ beta),
    "a baseline times a ratio": lambda: tau() * pt.exp(DESIGN @ z(3)),
    "in residual units": lambda: DESIGN @ pm.Normal("beta", 0, pm.modelcontext(None)["sd"], shape=3),
    "around another parameter": lambda: (
        DESIGN @ pm.Normal("beta", (m := pm.modelcontext(None))["b"], m["sd"], shape=3)
    ),
    "in residual units, non-centred": lambda: DESIGN @ (pm.modelcontext(None)["sd"] * z(3)),
}


@pytest.mark.parametrize("case", LATENT)
def test_latent_variables_are_found(case):
    effect, name = LATENT[case]
    model = regression(effect)
    assert find_latent(workspace(model)) == (name,)
    assert find_latent(workspace(lb.declare(model, prior=name))) == ()


@pytest.mark.parametrize("case", PARAMETERS)
def test_coefficients_are_not_taken_for_latent_variables(case):
    assert find_latent(workspace(regression(PARAMETERS[case]))) == ()


@pytest.mark.parametrize(
    "effect",
    [lambda: pm.Normal("z", 0, tau()) * X**2, lambda: (z(6)[:, None] * z(5, "loadings")).ravel()],
    ids=["one coefficient with a hyperprior", "two factors of like size"],
)
def test_an_open_role_is_refused(effect):
    with pytest.raises(lb.ModelError, match=r"lb.declare\(model, likelihood=\['z'\]\)"):
        lb.fit_ml(regression(effect))


def test_a_random_intercept_has_the_marginal_likelihood():
    fit, known = (
        lb.fit_ml(regression(LATENT["scaled, then indexed"][0])),
        normal_maximum(lambda t: t**2 * SAME_GROUP, [1]),
    )
    assert (fit.integrated, fit.n_parameters, fit.problems) == (("z",), 4, ())
    assert fit.log_likelihood == pytest.approx(-known.fun, abs=1e-6)
    assert "Integrated out: 'z'" in repr(fit)
    assert list(fit.summary().index) == ["sd", "a", "b", "tau"]
    assert fit.summary(["z"]).notna().all(axis=None)
    with pytest.raises(lb.ModelError, match="latent variable"):
        fit.interval("z")


WALK = np.minimum.outer(np.arange(1, 31), np.arange(1, 31))
SLOPES = np.c_[np.ones(30), X]
FORMS = {
    "intercepts": (
        lambda t: t**2 * SAME_GROUP,
        [1],
        [LATENT["centred"][0], LATENT["log scale"][0], LATENT["precision"][0]],
    ),
    "zero sum": (
        lambda t: t**2 * (SAME_GROUP - 1 / 6),
        [1],
        [LATENT["zero sum"][0], lambda: pm.ZeroSumNormal("u", tau(), shape=6)[GROUP]],
    ),
    "walk": (
        lambda t: t**2 * WALK,
        [1],
        [
            LATENT["random walk"][0],
            lambda: pm.GaussianRandomWalk("u", 0, (t := tau()), init_dist=pm.Normal.dist(0, t), shape=30),
        ],
    ),
    "slopes": (
        lambda p, q, r: SAME_GROUP * ((root := SLOPES @ [[p, 0], [q, r]]) @ root.T),
        [1, 0.1, 0.3],
        [LATENT["correlated slopes"][0], lambda: by_row(pm.MvNormal("u", 0, chol=chol(), shape=(6, 2)))],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", FORMS)
def test_every_form_of_a_normal_level_has_the_marginal_likelihood(case):
    covariance, start, forms = FORMS[case]
    known = normal_maximum(covariance, start)
    for form in forms:
        fit = lb.fit_ml(regression(form))
        assert (fit.n_parameters, fit.doubts) == (3 + len(start), ())
        assert fit.log_likelihood == pytest.approx(-known.fun, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["intercepts", "zero sum"])
def test_a_variance_of_zero_is_a_boundary_in_every_form(case):
    y = Y - np.bincount(GROUP, Y)[GROUP] / 5
    plain = lb.fit_ml(regression(lambda: 0, y))
    for form in FORMS[case][2]:
        fit = lb.fit_ml(regression(form, y))
        assert (fit.n_parameters, len(fit.at_boundary), fit.doubts) == (4, 1, ())
        assert fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_mixed_model_does_not_depend_on_its_units(unit):
    plain, scaled = (
        lb.fit_ml(regression(lambda s=s: (pm.HalfNormal("tau", s) * z())[GROUP], s * Y, s))
        for s in (1.0, unit)
    )
    assert scaled.log_likelihood + 30 * np.log(unit) == pytest.approx(plain.log_likelihood, abs=1e-5)
    for name in ("a", "b", "tau"):
        assert float(scaled.std_errors[name]) == pytest.approx(unit * float(plain.std_errors[name]), rel=1e-3)


@pytest.mark.slow
def test_a_mixed_model_has_tests_intervals_and_a_bootstrap(tmp_path):
    model = regression(LATENT["scaled, then indexed"][0])
    fit = lb.fit_ml(model)
    test = lb.likelihood_ratio_test(regression(lambda: 0), fit)
    assert (test.df, test.p_value) == (1, pytest.approx(stats.chi2.sf(test.statistic, 1) / 2))
    for end in fit.interval("tau").values:
        held = normal_maximum(lambda end=end: end**2 * SAME_GROUP, [])
        assert fit.log_likelihood + held.fun == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=1e-3)
    replicates = lb.bootstrap(fit, 100, random_seed=1, cores=1)
    assert (replicates.kind, replicates.failed) == ("parametric", 0)
    # With the group effects held at their modes, the intercept would vary half as much.
    assert float(replicates.std_errors["a"]) == pytest.approx(float(fit.std_errors["a"]), rel=0.2)
    assert "tau" in repr(replicates)
    lb.save(fit, tmp_path / "fit.nc")
    assert repr(lb.load(tmp_path / "fit.nc")) == repr(fit)
    np.testing.assert_allclose(
        lb.load(tmp_path / "fit.nc", model).interval("b"), fit.interval("b"), rtol=1e-4
    )


@pytest.mark.slow
def test_an_imputed_covariate_is_integrated_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = 1 + x + 0.7 * rng.normal(size=100)
    with pm.Model() as model:
        covariate = pm.Normal("x", 0, 1, observed=np.where(np.arange(100) < 60, x, np.nan))
        pm.Normal("y", z((), "a") + z((), "b") * covariate, tau(name="sd"), observed=y)

    def loss(v):
        complete = stats.norm.logpdf(x[:60]) + stats.norm.logpdf(y[:60], v[0] + v[1] * x[:60], abs(v[2]))
        return -complete.sum() - stats.norm.logpdf(y[60:], v[0], np.hypot(v[1], v[2])).sum()

    fit, known = lb.fit_ml(model), optimize.minimize(loss, [1, 1, 1])
    assert (fit.integrated, fit.n_parameters) == (("x_unobserved",), 3)
    assert (fit.log_likelihood, float(fit.estimates["sd"])) == pytest.approx(
        (-known.fun, known.x[2]), abs=1e-5
    )
    assert lb.bootstrap(fit, 10, random_seed=1, cores=1).failed == 0


@pytest.mark.slow
def test_a_residual_variance_of_zero_is_a_boundary():
    y = np.random.default_rng(0).normal(size=30).cumsum().cumsum()  # smoother than any noisy random walk
    fit = lb.fit_ml(regression(LATENT["random walk"][0], y))
    steps = np.diff(y)  # the intercept fits the first value exactly
    assert (float(fit.estimates["sd"]), fit.at_boundary, fit.doubts, fit.n_parameters) == (0, ("sd",), (), 4)
    assert float(fit.estimates["b"]) == pytest.approx(
        np.diff(X) @ steps / (np.diff(X) @ np.diff(X)), abs=1e-3
    )
    assert float(fit.std_errors["tau"]) == pytest.approx(float(fit.estimates["tau"]) / np.sqrt(60), rel=0.02)


@pytest.mark.slow
def test_a_covariate_measured_with_error_is_integrated_out():
    rng = np.random.default_rng(1)
    x = rng.normal(size=40)
    seen = np.c_[x + 0.4 * rng.normal(size=40), 1 + 2 * x + 0.5 * rng.normal(size=40)]
    with pm.Model() as model:
        true = z(40)
        pm.Normal("x", true, 0.4, observed=seen[:, 0])
        pm.Normal("y", z((), "a") + z((), "b") * true, tau(name="sd"), observed=seen[:, 1])

    def loss(v):
        covariance = [[1.16, v[1]], [v[1], v[1] ** 2 + v[2] ** 2]]
        return -stats.multivariate_normal.logpdf(seen, [0, v[0]], covariance).sum()

    fit, known = lb.fit_ml(model), optimize.minimize(loss, [1, 2, 0.5])
    assert (fit.doubts, fit.at_boundary, float(fit.estimates["sd"])) == ((), ("sd",), 0)
    assert fit.log_likelihood == pytest.approx(-known.fun, abs=1e-4)


@pytest.mark.slow
def test_imputed_censored_values_are_integrated_out():
    y = np.random.default_rng(1).normal(13, 5, 60)
    seen = y[y >= 10]
    with pm.Model() as model:
        mean, sd, below = (
            pm.Normal("mean", 10, 10),
            pm.HalfNormal("sd", 10),
            pm.distributions.transforms.Interval(None, 10),
        )
        pm.Normal(
            "low", mean, sd, transform=below, initval=np.full(60 - len(seen), 9.0), shape=60 - len(seen)
        )
        pm.Normal("y", mean, sd, observed=seen)
    fit = lb.fit_ml(model)
    known = stats.norm.fit(stats.CensoredData(uncensored=seen, left=np.full(60 - len(seen), 10)))
    assert fit.integrated == ("low",)
    # Laplace's method is not exact here, but within a fifth of a standard error. Without them the mean is 14.4.
    assert [float(fit.estimates[name]) for name in ("mean", "sd")] == pytest.approx(known, abs=0.1)


@pytest.mark.slow
def test_missing_responses_add_nothing():
    y = np.array([0.3, 2.0, np.nan, 1.1, np.nan, 0.6])
    with pm.Model() as model:
        pm.Exponential("y", tau(name="rate"), observed=y)
    fit = lb.fit_ml(model)
    assert (fit.n_parameters, fit.doubts, fit.log_likelihood) == (1, (), pytest.approx(-4))


@pytest.mark.slow
def test_a_poor_laplace_approximation_is_flagged():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 2, 60))
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", tau(name="shape"), tau(), shape=60), observed=counts)
    fit = lb.fit_ml(model)
    shape, rate = float(fit.estimates["shape"]), float(fit.estimates["tau"])
    error = stats.nbinom.logpmf(counts, shape, rate / (1 + rate)).sum() - fit.log_likelihood
    assert fit.computed["Laplace error"] == pytest.approx(error, rel=0.2)
    assert "Laplace approximation may be off" in fit.doubts[0]


@pytest.mark.slow
def test_a_costly_integral_is_refused():
    with pm.Model() as model:
        pm.Normal("y", tau() * z(5000).cumsum(), 1, observed=np.zeros(5000))
    with pytest.raises(lb.ModelError, match=r"5,000 latent values of 'z'.*too long"):
        lb.fit_ml(model)


def test_a_latent_variable_with_a_kink_is_refused():
    with pytest.raises(lb.ModelError, match="cannot integrate out 'beta'"):
        lb.fit_ml(regression(lambda: DESIGN @ pm.Laplace("beta", 0, tau(), shape=3)))


@pytest.mark.slow
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_mixed_models_match_glmmtmb(shared, name, centred):
    [case] = [
        case for case in json.loads((shared / "reference/mixed.json").read_text()) if case["id"] == name
    ]
    fit = lb.fit_ml(mixed_model(name, pd.read_csv(shared / case["data"]), centred))
    assert (fit.n_parameters, fit.converged, fit.at_boundary) == (case["expect"]["n_parameters"], True, ())
    tolerance = case["tolerance"]["log_likelihood_abs"]
    assert fit.log_likelihood == pytest.approx(case["expect"]["log_likelihood"], abs=tolerance)
    for factor, sd in case["expect"]["sd"].items():
        found = (
            fit.estimates["Subject_stds"][0]
            if factor == "Subject intercept"
            else fit.estimates[f"{factor}_sd"]
        )
        assert float(found) == pytest.approx(sd, rel=case["tolerance"]["sd_rel"])
