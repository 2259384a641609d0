"""RELL, KH, SH and AU tests between given trees."""

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.phylo.tree_tests import _rell_tests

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
    assert (table[["kh_p", "sh_p", "au_p"]].to_numpy() < 0.05).tolist() == [
        [False] * 3,
        [False] * 3,
        [True] * 3,
    ]
    gap = table.loc["wrong", "difference"]
    models = [lb.phylogeny(alignment, trees[name], "JC69") for name in ("wrong", "right")]
    terms = np.subtract(*(lb.site_log_likelihoods(model, lb.fit_ml(model)).values for model in models))
    assert table.loc["wrong", "kh_p"] == pytest.approx(
        stats.norm.cdf(gap / terms.std() / 898**0.5), abs=0.004
    )


def test_the_au_test_agrees_with_iqtree():
    """IQ-TREE 2.0.7, ``-m JC -z TREES -n 0 -zb 100000 -au``. The tolerance is three Monte Carlo errors."""
    macaques = "(((Macaca_fuscata,M_mulatta),M_fascicularis),M_sylvanus)"
    rest = f"{macaques},(Saimiri_sciureus,(Tarsius_syrichta,Lemur_catta))"
    recorded = {
        "((((Homo_sapiens,Pan),Gorilla),Pongo),Hylobates)": 0.680,
        "((((Gorilla,Pan),Homo_sapiens),Pongo),Hylobates)": 0.459,
        "((((Homo_sapiens,Gorilla),Pan),Pongo),Hylobates)": 0.0188,
        "(((Homo_sapiens,Pan),Gorilla),(Pongo,Hylobates))": 0.0305,
        "((((Homo_sapiens,Pan),Pongo),Gorilla),Hylobates)": 0.0002,
    }
    trees = [f"({apes},{rest});" for apes in recorded]
    table = lb.compare_topologies(PRIMATES, trees, "JC69", evidence=False, random_seed=1)
    np.testing.assert_allclose(table["au_p"], list(recorded.values()), atol=0.015)


def test_the_au_test_of_two_trees_is_the_normal_test_of_their_difference():
    """The boundary between two trees is flat, so its curvature is 0."""
    differences = np.repeat([-1.0, 1.0], [215, 185])
    found = _rell_tests(
        np.column_stack([differences + 1e-3, 0 * differences]), 20_000, np.random.default_rng(1)
    )
    # The sum is a lattice, whose ties go to the first tree: hence the half step.
    expected = stats.norm.cdf((differences.sum() + 0.5) / differences.std() / 20)
    np.testing.assert_allclose(found["au_p"], [expected, 1 - expected], atol=0.015)
