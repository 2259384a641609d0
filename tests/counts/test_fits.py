"""Numerical fits and posteriors, against recorded optima, other programs' values and quadrature."""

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


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_abo_by_gene_counting(method):
    """The estimates are the fixed point of gene counting, to four places."""
    fit = lb.fit_ml(
        lb.hardy_weinberg({"A": 186, "B": 38, "AB": 13, "O": 284}, phenotypes="ABO"), method=method
    )
    assert fit.estimates["allele_freq"].values == pytest.approx([0.2136, 0.0501, 0.7363], abs=1e-4)


def test_classes_of_the_carcinoma_ratings():
    table = lb.read_table(lb.example_data("carcinoma.csv"))
    fits = {k: lb.fit_ml(lb.latent_class(table, classes=k)) for k in (1, 2, 3, 4)}
    assert [fit.log_likelihood for fit in fits.values()] == pytest.approx(
        [-524.4648, -317.2568, -293.7050, -289.2858], abs=1e-3
    )
    assert min(fits, key=lambda k: fits[k].bic) == 3
    memberships = lb.state_probabilities(fits[3].model, fits[3])
    np.testing.assert_allclose(memberships.mean("subject"), fits[3].estimates["weights"], atol=1e-5)


@pytest.mark.parametrize("name", ["lca_carcinoma", pytest.param("lca_gss82", marks=slow)])
def test_latent_class_references(shared, reference, name):
    case = reference("counts", name)
    for expect in case["expect"]["fits"]:
        fit = lb.fit_ml(lb.latent_class(shared / case["data"][0], classes=expect["classes"]))
        assert (fit.log_likelihood, fit.n_parameters, fit.bic) == pytest.approx(
            (expect["loglik"], expect["parameters"], expect["bic"]), abs=1e-3
        )
        assert np.sort(fit.estimates["weights"])[::-1] == pytest.approx(expect["weights"], abs=0.002)


@pytest.mark.parametrize("name", ["dm_str_allele_counts", "dm_twins_gut_genera"])
def test_dirichlet_multinomial_references(shared, reference, name):
    case = reference("counts", name)
    model, expect = lb.dirichlet_multinomial(shared / case["data"][0]), case["expect"]
    k = expect["shape"][1]
    assert lb.log_likelihood(model, probs=np.full(k, 1 / k), concentration=k) == pytest.approx(
        expect["loglik_at_alpha_all_ones"], abs=1e-4
    )
    fit = lb.fit_ml(model)
    assert fit.log_likelihood == pytest.approx(expect["loglik"], abs=1e-4)
    np.testing.assert_allclose(
        fit.estimates["probs"] * fit.estimates["concentration"], expect["alpha"], rtol=1e-3
    )
    assert fit.estimates["overdispersion"].item() == pytest.approx(expect["theta"], rel=1e-3)


def test_the_negative_binomial_equals_mass():
    fit = lb.fit_ml(lb.negative_binomial(lb.example_data("na12878_exome_depth.csv")))
    assert fit.log_likelihood == pytest.approx(-4727.194728259478, abs=1e-6)
    assert [fit.estimates[name].item() for name in ("mean", "alpha")] == pytest.approx(
        [48.16534653, 2.78935393], rel=1e-4
    )


def test_the_truncated_mixture_reference(shared, reference):
    case = reference("counts", "depth_poisson_mixture")
    model, expect = lb.poisson_mixture(shared / case["data"][0], truncate=(10, 70)), case["expect"]
    fit = lb.fit_ml(model)
    assert (fit.n_units, fit.log_likelihood / fit.n_units) == (
        expect["n"],
        pytest.approx(expect["loglik_per_kmer"], abs=1e-9),
    )
    assert (fit.point["weights"][0], *fit.point["rate"]) == pytest.approx(
        (expect["weight"], expect["low"], expect["high"]), rel=1e-4
    )
    assert lb.state_probabilities(model, fit).sel(value=["10", "70"]).round().values.tolist() == [
        [1, 0],
        [0, 1],
    ]


@slow
@pytest.mark.parametrize("counts", [[83, 13, 4], [10, 80, 10], [30, 20, 0]])
def test_inbreeding_by_every_route(counts):
    model = lb.hardy_weinberg(counts, inbreeding="free")
    saturated = stats.multinomial.logpmf(counts, sum(counts), np.divide(counts, sum(counts)))
    for method in ("auto", "gradient"):
        assert lb.fit_ml(model, method=method).log_likelihood == pytest.approx(saturated, abs=1e-6)
    p, u = np.meshgrid(*[(np.arange(1500) + 0.5) / 1500] * 2)
    least = 1 - 1 / np.maximum(p, 1 - p)
    hets = 2 * p * (1 - p) * (1 - least) * (1 - u)
    grid = stats.multinomial.pmf(
        counts, sum(counts), np.stack([p - hets / 2, hets, 1 - p - hets / 2], axis=-1)
    )
    evidence = lb.evidence(model, random_seed=1)
    assert evidence.log == pytest.approx(np.log(grid.mean()), abs=4 * evidence.se + 1e-3)


@slow
def test_fst_is_recovered():
    rng = np.random.default_rng(1)
    local = rng.beta(0.3 * 9, 0.7 * 9, 200)
    table = rng.multinomial(50, np.column_stack([local**2, 2 * local * (1 - local), (1 - local) ** 2]))
    model = lb.hardy_weinberg(table, population=range(200))
    posterior = lb.sample(model, **QUIET)
    assert posterior.posterior["fst"].mean().item() == pytest.approx(
        0.1, abs=3 * posterior.posterior["fst"].std().item()
    )
    low, high = (
        lb.population_frequencies(model, posterior, random_seed=1)
        .sel(allele="A")
        .quantile([0.025, 0.975], "draw")
        .values
    )
    assert 0.9 < ((low < local) & (local < high)).mean() < 0.995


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
def test_pictures_draw_the_data(name):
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
