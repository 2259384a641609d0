import numpy as np
import pytest

from likebayes_pm.inference.compare.loo import _distinct, _leave_out


def test_tails_that_cannot_be_smoothed():
    two_values = np.resize([-1.0, -2.0], 400)
    plain = [-np.log(np.exp([1, 2]).mean()), np.log(np.exp([-1, -2]).mean())]
    assert _leave_out(np.full(400, -3.0), 1.0) == (-3, -3, 0)
    assert _leave_out(two_values, 1.0) == pytest.approx([*plain, 0])
    assert _leave_out(two_values[:10], 1.0) == pytest.approx([*plain, np.inf])
    assert _leave_out(-1e4 * np.arange(400.0), 1.0)[2] > 0.7


def test_columns_that_part_late_are_told_apart():
    matrix = np.array([[1.0, 1, 2, 1], [3, 3, 3, 3], [4, 4, 4, 4], [5, 6, 5, 5], [7, 7, 7, 7]])
    blocks, which = _distinct(np.array_split(matrix, 3))
    kept = np.vstack([block[:, places] for block, places in blocks])
    assert kept.shape == (5, 3)
    np.testing.assert_array_equal(kept[:, which], matrix)
