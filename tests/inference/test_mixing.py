"""The statistics that are computed for many quantities at once, against ArviZ one at a time."""

import subprocess
import sys

import arviz_stats
import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy.signal import lfilter
from scipy.special import logsumexp

import likebayes_pm as lb
from likebayes_pm.inference.cross_validation import _distinct
from likebayes_pm.inference.diagnostics import effective_size, largest_rhat
from likebayes_pm.inference.pareto import leave_out


def awkward(chains, draws):
    """Independent, sticky, antithetic, stuck apart, skewed, tied, two-valued and constant draws."""
    rng = np.random.default_rng(draws)
    noise = rng.normal(size=(8, 3, chains, draws))
    kinds = [
        noise[0],
        lfilter([1], [1, -0.95], noise[1]),
        lfilter([1], [1, 0.9], noise[2]),
        noise[3] + 9 * np.arange(chains)[:, None],
        np.exp(3 * noise[4]),
        noise[5].round(),
        1.0 * (noise[6] > 1),
        0 * noise[7] + 2,
    ]
    return np.concatenate(kinds)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("chains", "draws"), [(4, 1000), (1, 301), (3, 47), (2, 10), (2, 7), (4, 4)])
def test_the_summary_is_arvizs(chains, draws):
    series = awkward(chains, draws)
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"x": (("kind", "chain", "draw"), series)})})
    ours, theirs = lb.summary(tree), arviz_stats.summary(tree, ci_prob=0.95, ci_kind="eti", round_to="none")
    assert (list(ours.index), list(ours.columns)) == (list(theirs.index), list(theirs.columns))
    np.testing.assert_allclose(ours.to_numpy(), theirs.to_numpy(float), rtol=1e-8, atol=1e-12)
    for method in ("mean", "bulk"):
        np.testing.assert_allclose(effective_size(series, method), array_stats.ess(series, method=method))
    for method in ("split", "rank") * (chains > 1):
        worst = largest_rhat({"x": np.moveaxis(series[:15], 0, -1)}, method)[1]
        assert worst == pytest.approx(array_stats.rhat(series[:15], method=method).max())


@pytest.mark.parametrize(("draws", "efficiency"), [(4000, 0.6), (4000, 1.4), (100, 1.0), (30, 1.0)])
def test_smoothing_is_arvizs(draws, efficiency):
    rng = np.random.default_rng(0)
    terms = -800 - np.array([0.001, 0.1, 0.5, 2, 30])[:, None] * rng.normal(size=(5, draws)) ** 2
    for row, found in zip(terms, leave_out(terms, efficiency), strict=True):
        weights, shape = array_stats.psislw(row, r_eff=efficiency)
        expected = [logsumexp(weights + row), logsumexp(row) - np.log(draws), shape]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)


def test_tails_that_cannot_be_smoothed():
    two_values, wild = np.resize([-1.0, -2.0], 400), -1e4 * np.arange(400.0)
    constant, tied, hopeless = leave_out(np.stack([np.full(400, -3.0), two_values, wild]), 1.0)
    assert constant.tolist() == [-3, -3, 0]
    assert tied == pytest.approx([-np.log(np.exp([1, 2]).mean()), np.log(np.exp([-1, -2]).mean()), 0])
    assert hopeless[2] == np.inf
    assert leave_out(two_values[None, :10], 1.0)[0] == pytest.approx([*tied[:2], np.inf])


def test_columns_that_part_late_are_told_apart():
    matrix = np.array([[1.0, 1, 2, 1], [3, 3, 3, 3], [4, 4, 4, 4], [5, 6, 5, 5], [7, 7, 7, 7]])
    blocks, which = _distinct(np.array_split(matrix, 3))
    kept = np.vstack([block[:, places] for block, places in blocks])
    assert kept.shape == (5, 3)
    np.testing.assert_array_equal(kept[:, which], matrix)


@pytest.mark.slow
def test_sampling_leaves_arviz_unimported_and_nutpie_whole():
    script = """
import sys, likebayes_pm as lb
model = lb.negative_binomial([0, 9, 2, 14, 1])
lb.summary(lb.sample(model, 50, progressbar=False))
assert not {"arviz", "arviz_stats", "matplotlib"} & set(sys.modules)
import arviz
assert sys.modules["nutpie.sample"].arviz.from_dict is arviz.from_dict
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
