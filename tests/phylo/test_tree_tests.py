"""RELL, KH and SH tests between given trees."""

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb

PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))


def test_topologies_are_ranked_and_tested():
    trees = {
        "right": "((Homo_sapiens,Pan),Pongo,Lemur_catta);",
        "again": "((Pongo,Lemur_catta),Pan,Homo_sapiens);",
        "wrong": "((Homo_sapiens,Pongo),Pan,Lemur_catta);",
    }
    alignment = PRIMATES.select(["Homo_sapiens", "Pan", "Pongo", "Lemur_catta"])
    table = lb.compare_topologies(alignment, trees, "JC69", random_seed=1)
    np.testing.assert_allclose(table[["bootstrap", "probability"]].T, [[0.5, 0.5, 0]] * 2, atol=0.03)
    assert (table[["kh_p", "sh_p"]].to_numpy() < 0.05).tolist() == [[False] * 2, [False] * 2, [True] * 2]
    gap = table.loc["wrong", "difference"]
    models = [lb.phylogeny(alignment, trees[name], "JC69") for name in ("wrong", "right")]
    terms = np.subtract(*(lb.site_log_likelihoods(model, lb.fit_ml(model)).values for model in models))
    assert table.loc["wrong", "kh_p"] == pytest.approx(
        stats.norm.cdf(gap / terms.std() / 898**0.5), abs=0.004
    )
