"""Every distribution that PyMC exports integrates to one in our terms, or is refused with a reason.

Compiling a model for each would take an hour, so the terms that every route shares are interpreted and
integrated directly. The slow tests take each distribution through `evidence` itself.
"""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret_draws
from likebayes_pm.inference.model import prior_mass as priors
from likebayes_pm.inference.model.pointwise import total_log_likelihood
from likebayes_pm.inference.model.simulation import predictive_draws, prior_draws
from likebayes_pm.inference.model.terms import total
from likebayes_pm.inference.model.workspace import workspace
from tests.equivalence.distribution_cases import BASES, CONTINUOUS, DISCRETE, MIXED, ORDERED, PATH, REFUSED

pytestmark = pytest.mark.filterwarnings(
    "ignore:No safe default transform", "ignore::FutureWarning", "ignore::DeprecationWarning:pytensor"
)

# These simulate in a loop, which has to be compiled, or cannot be evaluated at many points at once.
COSTLY = {"AR", "GARCH11", "EulerMaruyama", "HurdlePoisson", "HurdleNegativeBinomial", "CAR, sparse"}
DRAWS = 4000


def names(cases):
    return [pytest.param(name, marks=[pytest.mark.slow] if name in COSTLY else []) for name in cases]


def model_of(build, **options):
    with pm.Model() as model:
        build(**options)
    return model


def test_every_exported_distribution_is_listed():
    listed = {name.split(",")[0] for name in (*CONTINUOUS, *DISCRETE, *MIXED, *REFUSED)}
    assert set(pm.distributions.__all__) - BASES == listed


def simulated(model):
    return prior_draws(model, DRAWS, np.random.default_rng(0))["x"]


def unconstrained_prior(model):
    """The log prior with its Jacobian, as a function of rows of unconstrained coordinates."""
    space = workspace(model).space()
    jacobians = space.maps(space.transforms)[1].values()
    density = total([*space.express(list(space.terms.prior.values())), *jacobians])
    function, layout = interpret_draws(space.inputs, [density]), space.layout()
    return layout, lambda points: np.nan_to_num(function(*layout.split(points))[0], nan=-np.inf)


def weighted_points(draws, log_density):
    """Quasi-random points of a heavy-tailed density around ``draws``, with weights that sum to the integral."""
    size = draws.shape[1]
    low, high = np.quantile(draws, [0.02, 0.98], axis=0)
    centre, covariance = np.median(draws, axis=0), np.atleast_2d(np.cov(np.clip(draws, low, high).T))
    cube = stats.qmc.Sobol(size, seed=1).random(2 ** (12 if size == 1 else 14))
    margin = stats.t(1 if size == 1 else 4)
    standard, factor = margin.ppf(cube), np.linalg.cholesky(covariance)
    points = centre + standard @ factor.T
    proposal = margin.logpdf(standard).sum(axis=1) - np.log(np.diag(factor)).sum()
    near = (abs(standard) < 30).all(axis=1) | (size == 1)  # further out, matrices are singular in floats
    return points[near], np.exp(log_density(points[near]) - proposal[near]) / len(cube)


def as_likelihood(build, values):
    """Our log-likelihood for each of ``values`` as the data."""
    terms = workspace(model_of(build, observed=values[0])).terms
    return interpret_draws([terms.data["x"]], [total(list(terms.likelihood.values()))])(values)[0]


@pytest.mark.parametrize("name", names(CONTINUOUS))
def test_a_density_integrates_to_one_and_describes_its_simulator(name):
    model = model_of(CONTINUOUS[name])
    layout, log_density = unconstrained_prior(model)
    if name == "ICAR":  # PyMC has no simulator for it
        precision = (np.diag(PATH.sum(axis=0)) - PATH) / 1.5**2 + 1 / (0.2 * 3) ** 2
        values = stats.multivariate_normal(cov=np.linalg.inv(precision), seed=0).rvs(DRAWS)
    else:
        values = simulated(model)
    draws = layout.unconstrain({"x": values})
    points, weights = weighted_points(draws, log_density)
    if name == "VonMises":  # one turn of the circle
        weights = weights * (abs(points[:, 0]) < np.pi)
    assert priors.is_normalised(model)
    # The smallest constant that a density could lack, such as the root of 2, is far larger than this.
    assert weights.sum() == pytest.approx(1, abs=0.003 if layout.size == 1 else 0.02)
    for share in (0.15, 0.85):  # 0.03 is five standard errors of a share of the draws
        below = weights @ (points < np.quantile(draws, share, axis=0))
        np.testing.assert_allclose(below, share, atol=0.03)

    if name != "WishartBartlett":  # which takes no data
        terms = workspace(model).terms
        as_prior = interpret_draws([terms.parameters["x"]], [total([terms.prior["x"]])])(values[:5])[0]
        np.testing.assert_allclose(as_likelihood(CONTINUOUS[name], values[:5]), as_prior)


@pytest.mark.parametrize("name", names(DISCRETE))
def test_probabilities_sum_to_one_and_describe_their_simulator(name):
    model = model_of(DISCRETE[name])
    values, terms = simulated(model), workspace(model).terms
    outcomes = np.arange(40) if values.ndim == 1 else np.array(list(itertools.product(range(5), repeat=3)))
    as_prior = interpret_draws([terms.parameters["x"]], [total([terms.prior["x"]])])(outcomes)[0]
    assert special.logsumexp(as_prior) == pytest.approx(0, abs=1e-7)
    shares = [(values == outcome).reshape(DRAWS, -1).all(axis=1).mean() for outcome in outcomes]
    np.testing.assert_allclose(shares, np.exp(as_prior), atol=0.035)  # over four standard errors
    np.testing.assert_allclose(as_likelihood(DISCRETE[name], outcomes), as_prior)


@pytest.mark.parametrize("name", MIXED)
def test_a_point_mass_and_a_density_sum_to_one_as_a_likelihood(name):
    logs, step = np.linspace(-20, 6, 2000, retstep=True)
    found = np.exp(as_likelihood(MIXED[name], np.append(0.0, np.exp(logs))))
    assert found[0] + found[1:] @ np.exp(logs) * step == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("name", REFUSED)
def test_a_prior_without_an_evidence_is_refused_with_the_reason(name):
    build, reason = REFUSED[name]
    with pm.Model() as model:
        pm.Normal("y", build().sum(), observed=1.0)
    with pytest.raises(lb.ModelError, match=reason):
        lb.evidence(model, random_seed=1)


@pytest.mark.parametrize("name", ["Flat", "HalfFlat", "ICAR, islands", "ICAR, free scale", "Simulator"])
def test_a_likelihood_without_a_constant_is_refused_with_the_reason(name):
    build, reason = REFUSED[name]
    data = {"ICAR, islands": np.ones(6), "ICAR, free scale": np.ones(3)}.get(name, 1.0)
    with pytest.raises(lb.ModelError, match=reason):
        lb.evidence(model_of(build, observed=data), random_seed=1)


@pytest.mark.parametrize("name", ORDERED)
def test_the_share_of_a_prior_that_an_ordering_keeps_is_known_or_left_to_be_estimated(name):
    build, share = ORDERED[name]
    model = model_of(build)
    if share is None:
        assert priors.unknown_mass(model) == ["x"]
        return
    layout, log_density = unconstrained_prior(model)
    _, weights = weighted_points(layout.unconstrain({"x": np.sort(simulated(model))}), log_density)
    assert not priors.unknown_mass(model)
    assert np.exp(priors.known_log_mass(model)) == pytest.approx(share)
    assert weights.sum() == pytest.approx(share, rel=0.02)


def test_priors_whose_mass_only_the_user_knows_are_left_to_be_estimated():
    def half(value, scale):
        return pm.logp(pm.Normal.dist(0, scale), value) - np.log(2)

    with pm.Model() as model:
        pm.CustomDist("plain", 1.0, logp=half)
        pm.CustomDist(
            "symbolic", 1.0, logp=half, dist=lambda scale, size: pm.Normal.dist(0, scale, size=size)
        )
        pm.Mixture("mixed", [0.5, 0.5], [pm.CustomDist.dist(1.0, logp=half), pm.Normal.dist()])
        pm.LKJCholeskyCov("signed", n=2, eta=2, sd_dist=pm.Normal.dist())
        pm.LKJCholeskyCov("positive", n=2, eta=2, sd_dist=pm.HalfNormal.dist())
    assert priors.unknown_mass(model) == ["plain", "symbolic", "mixed", "signed"]


def test_a_conditional_autoregression_is_its_multivariate_normal():
    y = np.array([0.3, 2.0, -1.0])
    model = model_of(CONTINUOUS["CAR"], observed=y)
    normal = stats.multivariate_normal(
        np.ones(3), np.linalg.inv(2 * (np.diag(PATH.sum(axis=0)) - 0.8 * PATH))
    )
    assert lb.log_likelihood(model) == pytest.approx(normal.logpdf(y))
    assert lb.evidence(model).log == pytest.approx(normal.logpdf(y))
    drawn = predictive_draws(model, {}, np.random.default_rng(0), 2000)["x"]
    np.testing.assert_allclose(np.cov(drawn.T), normal.cov, atol=0.15)


def test_a_distribution_without_a_density_or_a_simulator_is_refused_in_our_words():
    no_density = model_of(lambda: pm.CustomDist("y", pm.Normal("m"), random=lambda *_, **__: 0, observed=1.0))
    with pytest.raises(lb.ModelError, match="Give every CustomDist a logp"):
        lb.evidence(no_density)
    no_simulator = model_of(lambda: pm.CustomDist("y", 1.0, logp=lambda y, m: -abs(y - m), observed=1.0))
    with pytest.raises(lb.ModelError, match="no simulator"):
        predictive_draws(no_simulator, {}, np.random.default_rng(0), 1)


def test_an_absurd_number_of_simulations_is_refused():
    model = model_of(CONTINUOUS["Normal"], observed=np.zeros(50))
    with pytest.raises(lb.InputError, match="at most 20,000,000"):
        predictive_draws(model, {}, np.random.default_rng(0), 10**10)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_the_evidence_under_each_prior_is_its_average_likelihood(name):
    build = (CONTINUOUS | DISCRETE)[name]
    with pm.Model() as model:
        entries = build().ravel()
        pm.Normal("y", pm.math.tanh(entries[-1] / 2 - entries[0] / 4), 0.5, observed=[0.3, 0.6])
    if name == "ICAR":
        precision = (np.diag(PATH.sum(axis=0)) - PATH) / 1.5**2 + 1 / (0.2 * 3) ** 2
        draws = {"x": stats.multivariate_normal(cov=np.linalg.inv(precision), seed=0).rvs(20_000)}
    else:
        draws = prior_draws(model, 20_000, np.random.default_rng(0))
    likelihoods = np.exp(total_log_likelihood(model, draws))
    error = likelihoods.std() / likelihoods.mean() / np.sqrt(len(likelihoods))
    found = lb.evidence(model, random_seed=1, cores=1)
    assert found.reliable
    assert found.log == pytest.approx(np.log(likelihoods.mean()), abs=4 * np.hypot(error, found.se) + 1e-9)
