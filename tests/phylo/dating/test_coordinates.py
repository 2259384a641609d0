"""The transforms of node ages and of branch rates: inverses, Jacobians and gradients on random trees."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret
from likebayes_pm.core.ops import Pullback
from likebayes_pm.phylo.clock import age_limits
from likebayes_pm.phylo.dating.ages import AgesFromLogits, LogitsFromAges
from likebayes_pm.phylo.dating.random_walk import LogNormalWalk, WalkFromNormals, Whitening
from tests.phylo.oracles import finite_difference


def random_tree(rng, tips):
    clades = [f"t{tip}" for tip in range(tips)]
    while len(clades) > 1:
        rng.shuffle(clades)
        clades.append(f"({clades.pop()},{clades.pop()})")
    return lb.as_tree(clades[0] + ";")


def jacobian(function, x, step=1e-6):
    return np.array([(function(x + e) - function(x - e)) / (2 * step) for e in step * np.eye(len(x))])


def check_pullback(op, arrays, rng):
    weights = [rng.normal(size=output.shape) for output in op.run(*arrays)]

    def total(*values):
        return sum((output * weight).sum() for output, weight in zip(op.run(*values), weights, strict=True))

    for index, gradient in enumerate(Pullback(op).run(*arrays, *weights)):
        direction = rng.normal(size=gradient.shape)
        expected = finite_difference(total, arrays, index, direction)
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_any_coordinates_give_ordered_ages_within_their_bounds(seed):
    rng = np.random.default_rng(seed)
    tips = int(rng.integers(2, 9))
    parents, tip_ages = random_tree(rng, tips).parents, rng.random(tips)
    known = 1.5 + np.arange(tips - 1)  # ages that the bounds allow
    kind = rng.choice(["free", "free", "soft", "lower", "upper", "fixed"], tips - 1)
    lower = np.select([kind == "lower", kind == "fixed"], [known - 0.4, known], 0.0)
    upper = np.select([kind == "upper", kind == "fixed"], [known + 0.4, known], np.inf)
    bounds = {node: (lower[node], upper[node]) for node in np.flatnonzero(kind != "free")}
    op, support, free = AgesFromLogits(), [tip_ages, parents, *age_limits(parents, bounds)], kind != "fixed"
    x = rng.normal(size=free.sum())
    ages, log_jacobian = op.run(x, *support)
    every = np.append(tip_ages, ages)
    assert (every[parents] > every[:-1]).all()
    assert ((lower <= ages) & (ages <= upper)).all()
    np.testing.assert_allclose(LogitsFromAges().run(ages, *support)[0], x, atol=1e-9)
    matrix = jacobian(lambda y: op.run(y, *support)[0][free], x).reshape(len(x), len(x))
    assert log_jacobian == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-5)
    check_pullback(op, [x, *support], rng)


@pytest.mark.parametrize("seed", range(5))
def test_the_walk_whitens_the_normal_posterior(seed):
    rng = np.random.default_rng(seed)
    parents = random_tree(rng, 5).parents
    previous, op = np.where(parents == 8, -1, parents), WalkFromNormals()
    variances, targets, precisions = rng.gamma(2, size=(3, 1, 8))
    steps = np.eye(8) - (previous[:, None] == np.arange(8))
    covariance = np.linalg.inv(steps.T @ np.diag(1 / variances[0]) @ steps + np.diag(precisions[0]))

    def walk(z):
        return op.run(z[None], variances, targets, precisions, previous)[0][0]

    root = jacobian(walk, np.zeros(8))
    np.testing.assert_allclose(walk(np.zeros(8)), covariance @ (precisions * targets)[0])
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-7)
    check_pullback(op, [rng.normal(size=(2, 8)), *rng.gamma(2, size=(3, 2, 8)), previous], rng)


@pytest.mark.parametrize(("previous", "pair"), [([-1, -1, -1, -1], [2, 3]), ([3, 3, -1, -1], [])])
@pytest.mark.parametrize("rows", [(), (3,)])
def test_rates_keep_their_density_under_any_pseudo_observations(previous, pair, rows):
    rng = np.random.default_rng(0)
    (start, sigma), (steps, exposures) = rng.gamma(4, 0.2, (2, *rows)), rng.gamma(4, 0.2, (2, 4))
    targets, precisions = rng.gamma(3, size=(2, *rows, 4))
    options = {"exposures": exposures, "targets": targets, "precisions": precisions, "pair": pair}
    dist, z = LogNormalWalk.dist(start, sigma, steps, previous, **options), pt.tensor(shape=(*rows, 4))
    inputs, transform = dist.owner.inputs, Whitening()
    value = transform.backward(z, *inputs)
    outputs = [
        value,
        transform.forward(value, *inputs),
        transform.log_jac_det(z, *inputs),
        pm.logp(dist, value),
    ]
    evaluate, x = interpret([z], outputs), rng.normal(size=(*rows, 4))
    rates, back, log_jacobian, density = evaluate(x)
    medians = np.where(np.array(previous) < 0, start[..., None], rates[..., previous])
    expected = stats.lognorm(sigma[..., None] * np.sqrt(steps), scale=medians).logpdf(rates).sum(axis=-1)
    np.testing.assert_allclose(density, expected, strict=True)
    np.testing.assert_allclose(back, x)
    matrix = jacobian(lambda y: evaluate(y.reshape(x.shape))[0].ravel(), x.ravel())
    assert log_jacobian.sum() == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-6)
