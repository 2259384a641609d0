"""The gradient of Laplace's approximation, and predicted effects, against finite differences and normal theory."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import likebayes_pm as lb

_rng = np.random.default_rng(0)
ROW, COLUMN, X = np.repeat(np.arange(8), 5), np.tile(np.arange(5), 8), _rng.normal(size=40)
LEVEL = 1 + 0.5 * X + _rng.normal(0, 0.8, 8)[ROW] + _rng.normal(0, 0.6, 5)[COLUMN]
Y, COUNTS = LEVEL + _rng.normal(0, 0.5, 40), _rng.poisson(np.exp(LEVEL))


def effects(name, size, centred=False):
    sd = pm.HalfNormal(f"{name}_sd")
    if centred:
        return pm.Normal(name, 0, sd, shape=size)
    return pm.Deterministic(name, sd * pm.Normal(f"{name}_z", shape=size))


def crossed(centred=False):
    line = pm.Normal("a") + pm.Normal("b") * X
    return line + effects("row", 8, centred)[ROW] + effects("column", 5, centred)[COLUMN]


def slopes():
    chol = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist())[0]
    u = (chol @ pm.Normal("z", shape=(2, 8))).T
    pm.NegativeBinomial("y", pt.exp(u[ROW, 0] + u[ROW, 1] * X), pm.HalfNormal("alpha", 5), observed=COUNTS)


def products():
    first, second = (
        pm.Gamma(name, s := pm.HalfNormal(f"{name}_shape", 5), s, shape=n) for name, n in [("f", 8), ("g", 5)]
    )
    pm.Poisson("y", pm.HalfNormal("rate") * first[ROW] * second[COLUMN], observed=COUNTS)


def over_our_op():
    """Inbreeding that varies between populations, through an Op with first derivatives only."""
    inbreeding = pm.math.sigmoid(pm.Normal("mean", -1, 1) + effects("population", 4))
    for i, counts in enumerate([[30, 20, 20], [40, 10, 25], [25, 35, 20], [45, 5, 30]]):
        lb.hardy_weinberg(counts, inbreeding=inbreeding[i], name=f"p{i}")


def poisson():
    pm.Poisson("y", pt.exp(crossed()), observed=COUNTS)


@pytest.mark.parametrize(
    "build",
    [poisson, *(pytest.param(build, marks=pytest.mark.slow) for build in (slopes, products, over_our_op))],
)
def test_the_value_is_laplaces_formula_and_the_gradient_its_derivative(build):
    with pm.Model() as model:
        build()
    fit = lb.fit_ml(model)
    assert fit.converged
    with fit.summit() as surface:
        objective = surface.objective
        hidden, x = objective.layout.mask(fit.integrated), objective.layout.centre + 0.2
        value, gradient = objective(x)
        steps = 1e-4 * np.eye(len(x))
        differences = [(objective(x + step)[0] - objective(x - step)[0]) / 2e-4 for step in steps[~hidden]]
        np.testing.assert_allclose(gradient[~hidden], differences, rtol=1e-5, atol=1e-5)

        # The density in one piece, with a dense Hessian.
        whole = objective.work.density(latent=fit.integrated).bind(objective.layout)
        mode = objective.with_latent_modes(x)
        [joint], _, [slope] = whole.evaluate(mode[None], objective.weights)
        behind, ahead = (whole.evaluate(mode + s * steps[hidden], objective.weights)[2] for s in (-1, 1))
        log_determinant = np.linalg.slogdet((behind - ahead)[:, hidden] / 2e-4 / (2 * np.pi))[1]
    np.testing.assert_allclose(slope[hidden], 0, atol=1e-6)
    assert value == pytest.approx(joint - log_determinant / 2, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("centred", [False, True])
def test_predicted_effects_have_the_errors_of_normal_theory(centred):
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("mu", crossed(centred)), pm.HalfNormal("sd"), observed=Y)
    fit, design = lb.fit_ml(model), np.hstack([np.eye(8)[ROW], np.eye(5)[COLUMN]])

    def moments(v):
        prior = np.diag(np.repeat(v[2:4], [8, 5]) ** 2)
        residual, covariance = Y - v[0] - v[1] * X, design @ prior @ design.T + v[4] ** 2 * np.eye(40)
        gain = prior @ design.T @ np.linalg.inv(covariance)
        loss = -stats.multivariate_normal.logpdf(residual, cov=covariance)
        return loss, gain @ residual, prior - gain @ design @ prior

    best = np.array([float(fit.estimates[name]) for name in ("a", "b", "row_sd", "column_sd", "sd")])
    information = optimize.approx_fprime(
        best, lambda v: optimize.approx_fprime(v, lambda w: moments(w)[0], 1e-5), 1e-5
    )
    path = optimize.approx_fprime(best, lambda v: moments(v)[1])
    _, means, covariance = moments(best)
    covariance = covariance + path @ np.linalg.inv(information) @ path.T
    table = fit.summary(["row", "column"])
    np.testing.assert_allclose(table["estimate"], means, atol=1e-6)
    np.testing.assert_allclose(table["std_error"], np.sqrt(np.diag(covariance)), rtol=2e-3)
    lower, upper = fit.interval(model["row"][0] - model["row"][1], "wald").values
    contrast = np.sqrt(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1])
    assert (upper - lower) / 2 == pytest.approx(1.959964 * contrast, rel=2e-3)
    assert sorted(fit.summary().index) == ["a", "b", "column_sd", "row_sd", "sd"]


def test_summaries_leave_out_what_has_an_entry_for_each_observation():
    with pm.Model() as model:
        probs = pm.Dirichlet("probs", np.ones(3))
        pm.Deterministic("fitted", probs[COLUMN % 3])
        pm.Deterministic("odds", probs / (1 - probs))
        pm.Categorical("y", probs, observed=COLUMN % 3)
    for result in (
        lb.fit_ml(model),
        lb.sample(
            model,
            draws=100,
            chains=4,
            cores=1,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        ),
    ):
        assert {row.partition("[")[0] for row in lb.summary(result).index} == {"probs", "odds"}
        assert len(lb.summary(result, "fitted")) == 40


def test_a_large_multinomial_has_the_binomial_errors():
    counts = np.random.default_rng(0).poisson(3, 5000)
    model, p = lb.multinomial(counts), counts / counts.sum()
    fit = lb.fit_ml(model)
    np.testing.assert_allclose(
        fit.std_errors["probs"], np.where(p > 0, np.sqrt(p * (1 - p) / counts.sum()), np.nan)
    )


@pytest.mark.slow
def test_a_chain_has_the_same_errors_from_its_structure_as_from_the_dense_matrix():
    model = lb.markov_chain("".join(np.random.default_rng(0).choice(list("ACGT"), 150)), 3)
    structured, dense = lb.fit_ml(model), lb.fit_ml(model)
    with dense.summit() as surface:
        vars(surface)["_multinomial"] = None
    np.testing.assert_allclose(structured.std_errors["transition"], dense.std_errors["transition"], rtol=1e-4)
    assert structured.flat == dense.flat != ()
    ratio = model["transition"][:, 0] + 2 * model["transition"][:, 1]
    np.testing.assert_allclose(structured.interval(ratio, "wald"), dense.interval(ratio, "wald"), atol=1e-4)


@pytest.mark.slow
def test_a_bambi_model_is_its_pymc_model():
    bambi = pytest.importorskip("bambi")
    table = pd.DataFrame({"y": COUNTS, "x": X + 5, "row": ROW.astype(str), "column": COLUMN.astype(str)})
    fit = lb.fit_ml(bambi.Model("y ~ x + (1|row) + (1|column)", table, family="poisson"))
    with pm.Model() as model:
        poisson()
    plain = lb.fit_ml(model)
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-6)
    assert float(fit.estimates["Intercept"]) == pytest.approx(
        float(plain.estimates["a"] - 5 * plain.estimates["b"]), abs=1e-4
    )
