"""The evidence of posteriors that repeat themselves, or have modes that a chain may miss."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special, stats

import likebayes_pm as lb
from likebayes_pm.inference.evidence.fundamental_domain import find_sign_flips

pytestmark = pytest.mark.filterwarnings("error")

TURN = np.linspace(-np.pi, np.pi, 4000, endpoint=False)


@pytest.mark.parametrize("method", ["auto", "bridge", "smc", "stepping_stone"])
@pytest.mark.parametrize("count", [1, 15])  # a posterior all round the circle, and one astride its cut
def test_an_angle_is_integrated_over_one_turn(method, count):
    angles = np.random.default_rng(3).vonmises(3.0, 2, count)
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("mu", 0, 0.1), 2.0, observed=pm.Data("angles", angles))
    logs = stats.vonmises.logpdf(TURN, 0.1) + stats.vonmises.logpdf(angles[:, None] - TURN, 2).sum(axis=0)
    found = lb.evidence(model, method=method, random_seed=1, cores=1)
    assert found.reliable
    assert found.log == pytest.approx(special.logsumexp(logs) + np.log(np.pi / 2000), abs=4 * found.se + 1e-6)


def flips_of(log_density, sizes):
    def evaluate(points):
        steps = 1e-30j * np.eye(points.shape[1])
        gradients = [[log_density(point + step).imag * 1e30 for step in steps] for point in points]
        return np.array([log_density(point) for point in points]), None, np.array(gradients)

    ends = np.cumsum([0, *sizes])
    layout = SimpleNamespace(
        size=ends[-1], centre=np.zeros(ends[-1]), slices=list(map(slice, ends, ends[1:]))
    )
    return [list(f.coordinates) for f in find_sign_flips(SimpleNamespace(layout=layout, evaluate=evaluate))]


def test_sign_symmetries_are_found_wherever_their_coordinates_lie():
    data = np.random.default_rng(0).normal(size=(3, 2))

    def two_factors(x):
        return -((data - x[:6].reshape(3, 2) @ x[6:10].reshape(2, 2) - x[10]) ** 2).sum() - x @ x

    assert flips_of(two_factors, [6, 4, 1]) == [[0, 2, 4, 6, 7], [1, 3, 5, 8, 9]]
    assert flips_of(lambda x: -((2 - x.prod()) ** 2) - x @ x, [1, 1, 1]) == [[0, 1], [0, 2]]
    assert flips_of(lambda x: -((2 - x[0] ** 2 - x[1]) ** 2), [2]) == [[0]]
    assert flips_of(lambda x: -((2 - x.prod()) ** 2) - (x[0] - 0.1) ** 2, [1, 1]) == []


def one_factor(prior_mean):
    """A model of 54 parameters, and its evidence with the factor scores integrated exactly."""
    rng = np.random.default_rng(0)
    y = np.outer(rng.normal(size=50), [1, 0.8, -0.9, 1.1]) + 0.6 * rng.normal(size=(50, 4))
    with pm.Model() as model:
        loadings = pm.Normal("W", pm.Data("centre", prior_mean), shape=4)
        pm.Normal("y", pm.Normal("F", shape=50)[:, None] * loadings, 0.6, observed=y)

    def log_joint(w):
        length = (w**2).sum(axis=1)
        explained = np.einsum("ni,ij,nj->n", w, y.T @ y, w) / 0.72 / (0.36 + length)
        marginal = stats.norm(0, 0.6).logpdf(y).sum() - 25 * np.log1p(length / 0.36) + explained
        return marginal + stats.norm.logpdf(w, prior_mean).sum(axis=1)

    mode = optimize.minimize(lambda w: -log_joint(w[None])[0], [1, 1, -1, 1])
    proposal = stats.multivariate_t(mode.x, 1.5 * mode.hess_inv, df=5, seed=1)
    w = proposal.rvs(100_000)
    return model, special.logsumexp(np.logaddexp(log_joint(w), log_joint(-w)) - proposal.logpdf(w)) - np.log(
        len(w)
    )


@pytest.mark.slow
@pytest.mark.parametrize("prior_mean", [0.0, 0.1])  # mirror images, and two modes that only nearly are
def test_both_signs_of_a_factor_count_in_every_seed(prior_mean):
    model, truth = one_factor(prior_mean)
    for seed in range(10 if prior_mean == 0 else 2):
        posterior = lb.sample(
            model, random_seed=seed, initvals={"W": [1, 1, -1, 1], "F": 0}, progressbar=False
        )
        found = lb.evidence(model, posterior, random_seed=seed, cores=1)
        assert (found.reliable, found.log) == (True, pytest.approx(truth, abs=0.15 if prior_mean else 0.06))


@pytest.mark.slow
def test_a_narrow_peak_among_many_is_found():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 100, 40))
    y = 0.7 * np.sin(2.3 * times) + 0.7 * rng.normal(size=40)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("size") * pm.math.sin(pm.Uniform("w", 0.1, 10) * times), 0.7, observed=y)
    waves = np.sin(np.linspace(0.1, 10, 50_000)[:, None] * times)
    precision = 1 + (waves**2).sum(axis=1) / 0.49
    logs = stats.norm(0, 0.7).logpdf(y).sum() + ((waves @ y / 0.49) ** 2 / precision - np.log(precision)) / 2
    for seed in range(2):
        found = lb.evidence(model, random_seed=seed, cores=1)
        truth = special.logsumexp(logs) - np.log(len(logs))
        assert (found.reliable, found.log) == (True, pytest.approx(truth, abs=4 * found.se + 0.01))
