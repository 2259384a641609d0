import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import likebayes_pm as lb
from likebayes_pm.inference.evidence.bridge import Bridge, Draws
from tests.inference.evidence_cases import EIGHT_SCHOOLS, eight_schools, galaxies, reference_models

pytestmark = pytest.mark.filterwarnings("error")

GENOTYPES = -6.19856  # (81, 18, 1) under a uniform prior


@pytest.mark.parametrize(
    ("method", "accuracy"),
    [
        ("auto", 1e-5),
        ("bridge", 0.01),
        ("warp3", 0.01),
        ("stepping_stone", 0.1),
        ("smc", 0.06),
        ("laplace", 0.01),
    ],
)
def test_every_method_finds_a_known_evidence(genotypes, method, accuracy):
    found = lb.evidence(genotypes([81, 18, 1]), method=method, random_seed=1)
    assert found.log == pytest.approx(GENOTYPES, abs=accuracy)
    assert found.approximate == (method == "laplace") != found.reliable


def test_bic_is_marked_as_an_approximation(genotypes):
    model = genotypes([81, 18, 1])
    found = lb.evidence(model, method="bic")
    assert (found.log, found.approximate, found.reliable) == (-lb.fit_ml(model).bic / 2, True, False)


Y = np.array([3, 0, 2, 5])


@pytest.mark.parametrize(
    ("build", "prior", "likelihood"),
    [
        (
            lambda: pm.Binomial("y", 6, pm.Beta("t", 2, 3), observed=Y),
            stats.beta(2, 3),
            lambda t: stats.binom.pmf(Y, 6, t),
        ),
        (
            lambda: pm.Bernoulli("y", pm.Uniform("t"), observed=Y > 2),
            stats.uniform(),
            lambda t: stats.bernoulli.pmf(Y > 2, t),
        ),
        (
            lambda: pm.Poisson("y", pm.Gamma("t", 2, 4) * (Y + 1.0), observed=Y),
            stats.gamma(2, scale=0.25),
            lambda t: stats.poisson.pmf(Y, t * (Y + 1)),
        ),
        (
            lambda: pm.Exponential("y", pm.Exponential("t", 4), observed=Y),
            stats.expon(scale=0.25),
            lambda t: stats.expon.pdf(Y, scale=1 / t),
        ),
        (
            lambda: pm.Normal("y", pm.Normal("t", 1, 2), Y + 1.0, observed=Y),
            stats.norm(1, 2),
            lambda t: stats.norm.pdf(Y, t, Y + 1),
        ),
        (
            lambda: pm.Multinomial("y", 5, pm.Dirichlet("t", [2, 3]), observed=[[1, 4], [3, 2]]),
            stats.beta(2, 3),
            lambda t: stats.binom.pmf([1, 3], 5, t),
        ),
        (
            lambda: pm.Categorical("y", pm.Dirichlet("t", [2, 3]), observed=[0, 1, 1]),
            stats.beta(2, 3),
            lambda t: np.array([t, 1 - t, 1 - t]),
        ),
    ],
)
def test_conjugate_models_equal_their_integrals(build, prior, likelihood):
    with pm.Model() as model:
        build()
    mass, moment = (
        integrate.quad(
            lambda t, k=k: t**k * prior.pdf(t) * likelihood(t).prod(),
            *prior.ppf([1e-14, 1 - 1e-14]),
            epsabs=0,
        )[0]
        for k in (0, 1)
    )
    found = lb.evidence(model)
    assert (found.method, found.log) == ("exact", pytest.approx(np.log(mass), abs=1e-6))
    draws = lb.sample(model, 5000, random_seed=1, log_likelihood=False)["posterior"]["t"].values.reshape(
        20000, -1
    )[:, 0]
    assert draws.mean() == pytest.approx(moment / mass, abs=4 * draws.std() / np.sqrt(20000))


@pytest.mark.parametrize("kind", ["normal", "warp3", "mixture", "margins"])
def test_each_proposal_normalises_a_skewed_density(kind):
    rng, shapes = np.random.default_rng(0), np.array([0.7, 2.0, 5.0])
    points = np.log(rng.gamma(shapes, size=(4, 1000, 3)))

    def density(x):
        return (shapes * x - np.exp(x)).sum(axis=-1), shapes - np.exp(x)

    bridge = Bridge(density, Draws(points, density(points)[0]), kind, rng)
    first, with_more_proposals = bridge.estimate(), bridge.estimate(8)
    assert with_more_proposals.se < first.se < 0.015
    for found in (first, with_more_proposals):
        assert found.log == pytest.approx(special.gammaln(shapes).sum(), abs=3.5 * found.se)


def test_fitted_margins_find_the_dependence_between_neighbours():
    """A chain of 300 coordinates, each normal about the one before, in which moments would be mostly noise."""
    rng = np.random.default_rng(0)
    steps = np.eye(300) - 0.5 * np.eye(300, k=1)
    points = rng.normal(size=(4, 1000, 300)) @ np.linalg.inv(steps)

    def density(x):
        return -((x @ steps) ** 2).sum(axis=-1) / 2, -x @ steps @ steps.T

    found = Bridge(density, Draws(points, density(points)[0]), "margins", rng).estimate()
    assert found.se < 0.015
    assert found.log == pytest.approx(150 * np.log(2 * np.pi), abs=3.5 * found.se)


def test_fitted_margins_cope_with_hundreds_of_skewed_coordinates():
    rng = np.random.default_rng(0)
    shapes = rng.choice([1.0, 2.0, 6.0], 400)
    points = np.log(rng.gamma(shapes, size=(4, 1000, 400)))

    def density(x):
        return (shapes * x - np.exp(x)).sum(axis=-1), shapes - np.exp(x)

    found = Bridge(density, Draws(points, density(points)[0]), "margins", rng).estimate()
    assert found.se < 0.05
    assert found.log == pytest.approx(special.gammaln(shapes).sum(), abs=3.5 * found.se)


@pytest.mark.parametrize("prior", [pm.Flat, pm.HalfFlat, lambda name: pm.Uniform(name, 0, np.inf)])
def test_an_improper_prior_is_refused(prior):
    with pm.Model() as model:
        pm.Normal("y", prior("mean"), observed=[1.0])
    with pytest.raises(lb.ModelError, match="'mean' is improper"):
        lb.evidence(model)


def test_a_potential_is_normalised_if_it_is_a_prior():
    def build():
        with pm.Model() as model:
            p = pm.Beta("p", 1, 1)
            pm.Binomial("k", 10, p, observed=3)
            pm.Potential("extra", 10 * pm.math.log(p))
        return model

    tilted = stats.betabinom.logpmf(3, 10, 11, 1)
    assert lb.evidence(lb.declare(build(), prior="extra"), random_seed=1).log == pytest.approx(
        tilted, abs=0.02
    )
    assert lb.evidence(lb.declare(build(), likelihood="extra")).log == pytest.approx(tilted - np.log(11))


def test_a_stuck_chain_is_flagged_and_auto_recovers(line_posterior):
    model, posterior = line_posterior
    good = lb.evidence(model, posterior, random_seed=1)
    stuck = posterior.copy(deep=True)
    for name in ("intercept", "slope", "sd"):
        values = stuck["posterior"][name].values
        values[0] = values[0, stuck["posterior"]["sd"].values[0].argmax()]
    with pytest.warns(lb.ReliabilityWarning, match="chains disagree"):
        assert not lb.evidence(model, stuck, "bridge", random_seed=1).reliable
    recovered = lb.evidence(model, stuck, random_seed=1)
    assert (recovered.reliable, recovered.log) == (True, pytest.approx(good.log, abs=0.05))


def test_a_funnel_is_undone():
    found = lb.evidence(eight_schools(centred=True), random_seed=1)
    assert (found.reliable, found.log) == (True, pytest.approx(EIGHT_SCHOOLS, abs=0.05))


@pytest.mark.slow
@pytest.mark.parametrize("extra", [0, 2])
def test_separate_modes_are_weighed(extra):
    with pm.Model() as model:
        mean = pm.Normal("mean", 1, 3)
        pm.Normal("y", mean**2, 0.3, observed=9.0)
        if extra:
            pm.Normal("unused", shape=extra)
    grid = np.linspace(-5, 5, 20001)
    truth = np.log(np.trapezoid(stats.norm.pdf(grid, 1, 3) * stats.norm.pdf(9, grid**2, 0.3), grid))
    for seed in range(8):
        found = lb.evidence(model, random_seed=seed)
        assert (found.reliable, found.log) == (True, pytest.approx(truth, abs=0.1))


@pytest.mark.slow
def test_an_ordered_mixture_has_the_evidence_of_the_unordered():
    velocity = np.random.default_rng(0).normal(np.repeat([10, 22], 20), 2)
    ordered = galaxies(velocity, 2, True, transform=pm.distributions.transforms.ordered, initval=[15, 25])
    free = galaxies(velocity, 2, True)
    logs = [lb.evidence(model, random_seed=1).log for model in (ordered, free)]
    assert logs[0] == pytest.approx(logs[1], abs=0.03)
    assert lb.evidence(free, method="smc", random_seed=1).log == pytest.approx(logs[1], abs=0.15)


def test_two_reference_cases(shared, reference):
    cases = reference_models(shared, reference)
    for name in ("radiata_conjugate.z", "pima_model1_tau1"):
        build, arguments, truth, tolerance = cases[name]
        assert lb.evidence(build(*arguments), random_seed=0).log == pytest.approx(truth, abs=tolerance)


@pytest.mark.slow
def test_every_reference_case_over_fifty_seeds_with_honest_errors(shared, reference):
    misses, errors = [], []
    for name, (build, arguments, truth, tolerance) in reference_models(shared, reference).items():
        model = build(*arguments)
        found = [lb.evidence(model, random_seed=seed, cores=1) for seed in range(50)]
        misses.append([result.log - truth for result in found])
        errors.append([result.se for result in found])
        ratio = np.median(errors[-1]) / np.sqrt(np.mean(np.square(misses[-1])))
        print(f"{name}: worst miss {max(np.abs(misses[-1])):.3f}, reported over real error {ratio:.2f}")
        assert all(result.reliable for result in found), name
        assert max(np.abs(misses[-1])) < tolerance, name
        assert 0.5 < ratio < 2, name
    covered = np.mean(np.abs(misses) < 2 * np.array(errors))
    print(f"within two standard errors: {covered:.1%}")
    assert covered >= 0.9
