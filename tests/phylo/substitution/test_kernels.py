"""Gamma rates, free rates and reversible matrices against SciPy and finite differences."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammainc

from likebayes_pm.core.ops import Pullback
from likebayes_pm.phylo.substitution.parameters import FreeRateCategories, RateCategories, ReversibleMatrices
from tests.phylo.oracles import finite_difference


@pytest.mark.parametrize("shape", [0.004, 0.05, 0.45, 1.0, 2.1, 30.0, 5e3])
@pytest.mark.parametrize("count", [2, 4, 16])
def test_gamma_rates_are_the_means_of_equal_slices(shape, count):
    def expected(shapes, invariant):
        cuts = stats.gamma.ppf(np.linspace(0, 1, count + 1), shapes[0])
        return np.append(count * np.diff(gammainc(shapes[0] + 1, cuts)) / (1 - invariant), 0.0)

    arrays, weights = [np.array([shape]), np.array([0.2])], np.arange(count + 1.0) ** 2
    rates, shares = RateCategories().run(*arrays, count)
    np.testing.assert_allclose(rates[0], expected(*arrays), rtol=1e-9, atol=1e-200)
    np.testing.assert_allclose(shares[0], [0.8 / count] * count + [0.2])
    for_shape, for_invariant = Pullback(RateCategories()).run(
        *arrays, count, [weights], [np.eye(count + 1)[-1]]
    )
    derivatives = [
        finite_difference(lambda *a: expected(*a) @ weights, arrays, i, arrays[i], 1e-4) for i in range(2)
    ]
    assert for_shape[0] * shape == pytest.approx(derivatives[0], rel=1e-6, abs=1e-8)
    assert (for_invariant[0] - 1) * 0.2 == pytest.approx(derivatives[1], rel=1e-6)


def test_gamma_rates_at_the_ends_of_the_range():
    rates, _ = RateCategories().run([0.0, 1e12, np.inf], np.empty(0), 4)
    np.testing.assert_allclose(rates, [[0, 0, 0, 4], [1] * 4, [1] * 4], atol=2e-6)


@pytest.mark.parametrize("invariant", [[], [0.2, 0.4]])
def test_free_rates_increase_and_average_one_and_have_the_right_gradient(invariant):
    rng, op = np.random.default_rng(3), FreeRateCategories()
    arrays = [rng.dirichlet(np.ones(3), 2), rng.dirichlet(np.ones(3), 1), np.array(invariant)]
    rates, weights = op.run(*arrays)
    np.testing.assert_allclose([(rates * weights).sum(axis=1), weights.sum(axis=1)], 1)
    np.testing.assert_allclose(rates[:, :3] / rates[:, 2:3], [arrays[1][0].cumsum()] * 2)
    given = rng.normal(size=(2, *rates.shape))
    for index, gradient in enumerate(Pullback(op).run(*arrays, *given)):
        direction = rng.normal(size=gradient.shape)
        expected = finite_difference(lambda *a: (op.run(*a) * given).sum(), arrays, index, direction)
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("groups", [range(6), [-1, 0, -1, -1, 0, -1]])
def test_reversible_matrices_and_their_gradient(groups):
    rng, op = np.random.default_rng(5), ReversibleMatrices()
    arrays, weights = (
        [rng.exponential(size=(2, 6)), groups, rng.dirichlet(np.ones(4), 1)],
        rng.normal(size=(2, 4, 4)),
    )
    flow = arrays[2][0, :, None] * op.run(*arrays)[0]
    np.testing.assert_allclose(flow, flow.swapaxes(1, 2))
    np.testing.assert_allclose(np.trace(flow, axis1=1, axis2=2), -1)
    for index, gradient in zip((0, 2), Pullback(op).run(*arrays, weights), strict=True):
        direction = rng.normal(size=gradient.shape)
        expected = finite_difference(lambda *a: (op.run(*a)[0] * weights).sum(), arrays, index, direction)
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-6)
