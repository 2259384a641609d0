"""Simulated alignments."""

import itertools

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb


def test_simulated_columns_follow_the_likelihood():
    tree, values = "((a:0.3,b:0.1):0.2,c:0.6);", {"kappa": 5, "frequencies": [0.4, 0.3, 0.2, 0.1]}
    values |= {"gamma_shape": 0.5, "p_invariant": 0.2}
    drawn = lb.simulate_alignment(tree, 100_000, "HKY+I+G", random_seed=1, **values)
    rows = map("".join, zip(*itertools.product("ACGT", repeat=3), strict=True))
    model = lb.phylogeny(dict(zip("abc", rows, strict=True)), tree, "HKY+I+G", branch_length="tree", **values)
    counts = np.bincount([16, 4, 1] @ drawn.codes, minlength=64)
    assert stats.chisquare(counts, 100_000 * np.exp(lb.site_log_likelihoods(model).values)).pvalue > 0.01
    assert lb.simulate_alignment(tree, 50, "Mkv", alphabet=[0, 1, 2], random_seed=1).variable_sites().all()
    assert lb.simulate_alignment(tree, 5, "WAG", random_seed=1).alphabet == "protein"
    with pytest.raises(lb.InputError, match="give values for 'kappa'"):
        lb.simulate_alignment(tree, 5, "K80")
