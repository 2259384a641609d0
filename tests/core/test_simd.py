"""SIMD vectors against NumPy."""

import numpy as np
import pytest

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import kernel


@kernel
def every_operation(x, y, matrix, out, small):
    a, b = simd.load(x, 0, 8), simd.load(y, 1, 8)
    a += 0.0
    simd.store(out, 0, (a + b) * 2 - a / b)
    simd.store(out, 8, simd.fma(a, b, 1.0))
    simd.store(out, 16, simd.select(a > b, simd.maximum(a, 0.0), simd.minimum(a, b)))
    simd.store(out, 24, simd.weighted_rows(a, matrix, 64))
    simd.store(small, 0, simd.splat(3, 8))
    reductions = simd.lane_sum(a), simd.lane_max(a), simd.lane_min(a), simd.lane(a, 5)
    return reductions, simd.any_lane(a == x[7]), simd.any_lane(a > 9)


@kernel
def exponentials(x, out):
    for i in range(0, len(x), 4):
        simd.store(out, i, simd.exp(simd.load(x, i, 4)))


def test_operations_match_numpy():
    rng = np.random.default_rng(0)
    a, y, matrix = rng.normal(size=8), rng.normal(size=9), rng.normal(size=(2, 8, 8))
    out, small, b = np.empty((4, 8)), np.zeros(9, np.int16), y[1:]
    reductions, some, none = every_operation(a, y, matrix, out, small)
    expected = [(a + b) * 2 - a / b, a * b + 1, np.where(a > b, a.clip(0), np.minimum(a, b)), a @ matrix[1]]
    np.testing.assert_allclose(out, expected, rtol=1e-13)
    assert reductions == pytest.approx((a.sum(), a.max(), a.min(), a[5]))
    assert (some, none) == (True, False)
    assert small.tolist() == [3] * 8 + [0]


def test_exp_is_accurate_over_its_range():
    x = np.linspace(-708, 709, 40_000)
    out = np.empty_like(x)
    exponentials(x, out)
    np.testing.assert_allclose(out, np.exp(x), rtol=7e-16)  # three ulps
