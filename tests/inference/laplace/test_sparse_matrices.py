"""Patterns, colourings, products and factors, against dense arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from likebayes_pm.inference.laplace.cholesky import Cholesky
from likebayes_pm.inference.laplace.sparsity import Colouring, Pattern, Product, TooDenseError, find_pattern

seeds = given(st.integers(0, 1000))
few = settings(max_examples=25, deadline=None, derandomize=True)


def random_matrix(rng, height, width):
    """Mostly sparse, with a few dense columns, as crossed effects give."""
    density = rng.choice([0.05, 0.8], width, p=[0.9, 0.1])
    return rng.normal(size=(height, width)) * (rng.uniform(size=(height, width)) < density)


def split(matrix):
    pattern = Pattern(sparse.csr_array(matrix))
    return pattern, matrix[pattern.rows, pattern.columns]


@few
@seeds
def test_a_jacobian_is_recovered_from_evaluations(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 70, 2)
    matrix, groups = random_matrix(rng, height, width), np.sort(rng.integers(0, 3, width))
    pattern = find_pattern(lambda masks: masks @ matrix.T != 0, height, groups, np.inf)
    assert pattern.size == np.count_nonzero(matrix)
    values = Colouring.of(pattern).read(lambda masks: masks @ matrix.T)
    np.testing.assert_allclose(pattern.matrix(values).toarray(), matrix, atol=1e-12)


def test_a_large_pattern_takes_few_evaluations():
    group = np.random.default_rng(0).integers(0, 20_000, 50_000)
    pattern = find_pattern(lambda masks: masks[:, group], len(group), np.zeros(20_000, dtype=int), 40)
    np.testing.assert_array_equal(pattern.columns, group)


@few
@seeds
def test_a_coloured_hessian_and_its_factors_equal_the_dense_ones(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 30)
    half, vector = random_matrix(rng, size, size), rng.normal(size=size)
    matrix = half + half.T + 50 * np.eye(size)
    pattern, values = split(matrix)
    colouring, weights = Colouring.of_symmetric(pattern), rng.normal(size=pattern.size)
    np.testing.assert_allclose(colouring.read(lambda masks: masks @ matrix), values, atol=1e-12)
    spread = sum(np.sum(masks @ matrix * totals) for masks, totals in colouring.spread(weights))
    assert spread == pytest.approx(weights @ values)
    factors, inverse = Cholesky(pattern).factorise(values), np.linalg.inv(matrix)
    assert factors.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(factors.solve(vector), inverse @ vector, atol=1e-12)
    np.testing.assert_allclose(factors.selected_inverse(), inverse[pattern.rows, pattern.columns], atol=1e-12)
    assert Cholesky(pattern).factorise(-values) is None


@few
@seeds
def test_a_product_and_its_pullback_equal_the_dense_ones(seed):
    rng = np.random.default_rng(seed)
    left, right = random_matrix(rng, 12, 20), random_matrix(rng, 20, 9)
    (first, a), (second, b) = split(left), split(right)
    product = Product(first, second)
    np.testing.assert_allclose(product.pattern.matrix(product(a, b)).toarray(), left @ right, atol=1e-12)
    weights = product.pattern.matrix(rng.normal(size=product.pattern.size))
    in_a, in_b = product.pullback(a, b, weights.data)
    np.testing.assert_allclose(in_a, (weights @ right.T)[first.rows, first.columns], atol=1e-12)
    np.testing.assert_allclose(in_b, (left.T @ weights)[second.rows, second.columns], atol=1e-12)


@pytest.mark.slow
def test_a_factor_that_would_fill_in_is_refused():
    links = sparse.random_array((30_000, 30_000), density=3e-4, rng=0)
    with pytest.raises(TooDenseError):
        Cholesky(Pattern(links + links.T + sparse.eye_array(30_000)))
