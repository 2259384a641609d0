"""Every factory through the general routes and plain PyMC, and two small models against quadrature."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow
QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}


@slow
def test_uncertain_tag_loss_and_test_accuracy_against_quadrature():
    model = lb.tag_survival([70, 52, 35], released=100, tag_loss=pm.Beta.dist(10, 90))
    joint = integrate.dblquad(
        lambda d, x: (
            stats.beta.pdf(x, 10, 90) * stats.binom.pmf([70, 52, 35], [100, 70, 52], (1 - d) * (1 - x)).prod()
        ),
        0,
        0.5,
        0,
        0.6,
        epsabs=1e-8,
    )
    evidence = lb.evidence(model, random_seed=1)
    assert evidence.log == pytest.approx(np.log(joint[0]), abs=4 * evidence.se + 1e-3)

    posterior = lb.sample(
        lb.diagnostic_test((30, 200), diseased=(45, 50), healthy=(4, 100)), **QUIET
    ).posterior
    rng = np.random.default_rng(1)
    share, hit, false = rng.beta([1, 46, 5], [1, 6, 97], (10**6, 3)).T
    positive = share * hit + (1 - share) * false
    expected = np.average(share * hit / positive, weights=stats.binom.pmf(30, 200, positive))
    assert posterior["positive_predictive_value"].mean().item() == pytest.approx(expected, abs=0.015)


EVERY_FACTORY = {
    "hardy_weinberg": lambda: lb.hardy_weinberg([83, 13, 4], males=[40, 6], inbreeding="free"),
    "populations": lambda: lb.hardy_weinberg(
        {name: [20 + 3 * i, 20, 9 - i] for i, name in enumerate("abcdef")}
    ),
    "de Finetti": lambda: lb.hardy_weinberg([81, 18, 1]),
    "multinomial": lambda: lb.multinomial([81, 18, 9]),
    "dirichlet_multinomial": lambda: lb.dirichlet_multinomial(
        np.random.default_rng(0).poisson([3, 9, 20], (30, 3)) ** 2, groups=["a", "b"] * 15
    ),
    "poisson": lambda: lb.poisson(lb.example_data("horse_kicks.csv"), zero_inflation="free"),
    "negative_binomial": lambda: lb.negative_binomial(np.random.default_rng(0).negative_binomial(2, 0.3, 60)),
    "poisson_mixture": lambda: lb.poisson_mixture(np.random.default_rng(0).poisson([2, 12] * 40)),
    "beta_binomial": lambda: lb.beta_binomial({0: 9, 1: 8, 2: 9, 3: 5, 4: 7}, 4),
    "normal": lambda: lb.normal(np.random.default_rng(0).normal(170, 8, 50)),
    "gamma": lambda: lb.gamma(np.random.default_rng(0).gamma(3, 2, 50)),
    "multivariate_normal": lambda: lb.multivariate_normal(
        np.random.default_rng(0).normal(size=(60, 3)).cumsum(axis=1)
    ),
    "latent_class": lambda: lb.latent_class(lb.example_data("carcinoma.csv")),
    "tag_survival": lambda: lb.tag_survival(
        [70, 52, 35], released=100, tag_loss=pm.Beta.dist([10, 15], [90, 85])
    ),
}


@pytest.mark.parametrize("name", EVERY_FACTORY)
def test_figures_draw_the_data(name):
    model = EVERY_FACTORY[name]()
    values = pm.draw(model.free_RVs, random_seed=1, mode="FAST_COMPILE")
    figures = likelihoods(model)[0].figures(
        {rv.name: v for rv, v in zip(model.free_RVs, values, strict=True)}
    )
    assert figures
    assert all(axes.has_data() for figure in figures.values() for axes in figure.axes)


@slow
@pytest.mark.parametrize("name", EVERY_FACTORY)
def test_plain_pymc_agrees_with_our_routes(name):
    model = EVERY_FACTORY[name]()
    [observed] = model.observed_RVs
    ours = lb.sample(model, **QUIET)
    with model:
        plain = pm.sample(500, chains=2, nuts_sampler="pymc", compute_convergence_checks=False, **QUIET)
        pm.compute_log_likelihood(plain, progressbar=False)
        mode = pm.find_MAP(jitter=True, return_inferencedata=True, random_seed=1, progressbar=False)
        prior = pm.sample_prior_predictive(20, random_seed=1)
        predicted = pm.sample_posterior_predictive(
            plain.isel(draw=slice(10)), random_seed=1, progressbar=False
        )
    shape = model.rvs_to_values[observed].get_value().shape
    assert (
        prior.prior_predictive[observed.name].shape[2:]
        == predicted.posterior_predictive[observed.name].shape[2:]
        == shape
    )
    first = {rv.name: plain.posterior[rv.name][0, 0] for rv in model.free_RVs}
    assert plain.log_likelihood[observed.name][0, 0].sum().item() == pytest.approx(
        lb.log_likelihood(model, **first)
    )
    assert lb.log_likelihood(model, **{key: mode.posterior[key][0, 0] for key in first}) == pytest.approx(
        lb.fit_map(model).log_likelihood, abs=0.05
    )
    assert np.isfinite(az.loo(ours).elpd)
    assert az.summary(ours, round_to="none")["r_hat"].max() < 1.02
    for key in first if name != "latent_class" else ():  # plain chains number the classes as they please
        a, b = (tree.posterior[key] for tree in (ours, plain))
        assert (
            abs(a.mean(["chain", "draw"]) - b.mean(["chain", "draw"])) < 0.3 * a.std(["chain", "draw"])
        ).all()


@slow
def test_smc_finds_the_evidence():
    tree = pm.sample_smc(
        model=lb.hardy_weinberg([81, 18, 1]), chains=1, compute_convergence_checks=False, **QUIET
    )
    assert float(tree.sample_stats["log_marginal_likelihood"].values.ravel()[-1]) == pytest.approx(
        -6.19856, abs=0.15
    )
