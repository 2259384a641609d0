"""Leave-one-out cross-validation."""

import arviz as az
import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.inference.compare.loo import _distinct, _leave_out


@pytest.mark.filterwarnings("error")
def test_loo_leaves_out_individuals(genotypes):
    model = genotypes([81, 18, 1])
    posterior = lb.sample(model, random_seed=1, progressbar=False)
    found, theirs = lb.loo(model, posterior), az.loo(posterior)
    # Leaving one person out of the Beta(181, 21) posterior, the predictive probabilities are exact.
    exact = 81 * np.log(179 * 180) + 18 * np.log(2 * 180 * 20) + np.log(19 * 20) - 100 * np.log(200 * 201)
    assert (found.n_data_points, found.elpd_i.dims) == (100, ("individual",))
    assert found.elpd == pytest.approx(exact, abs=0.1)
    assert (found.elpd, found.se, found.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))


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
