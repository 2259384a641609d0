"""Mk for characters that differ in their number of states."""

import itertools

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.phylo.substitution.state_sets import Blocks
from tests.phylo.oracles import log_space_terms

QUARTET = lb.as_tree("((d:0.1,b:0.2):0.05,(c:0.3,a:0.15):0.12);")
FIVE = "((a:0.1,b:0.2):0.3,c:0.4,(d:0.5,e:0.1):0.1);"
TRAITS = {"a": "001000200", "b": "001000200", "c": "122110211", "d": "122110211", "e": "00123020?"}


def terms(model, **values):
    return lb.site_log_likelihoods(model, values or None).values


def test_each_character_has_its_own_number_of_states():
    # MrBayes 3.2.7 on each column alone, with coding=all and this tree.
    recorded = [
        -3.604436,
        -5.291587,
        -5.291587,
        -6.252756,
        -7.553739,
        -2.088702,
        -2.640722,
        -3.604436,
        -2.637108,
    ]
    model = lb.phylogeny(TRAITS, FIVE, branch_length="tree")
    assert terms(model) == pytest.approx(recorded, abs=2e-6)  # it prints six decimals
    halves = lb.phylogeny(TRAITS, FIVE, branch_length="tree", partitions=list("xyxyxyxyx"), shared=())
    assert terms(halves) == pytest.approx(recorded, abs=2e-6)
    assert lb.fitted_tree(halves, partition="y").newick() == FIVE
    lb.set_data(model, {name: row[:2:-1] for name, row in TRAITS.items()})
    assert terms(model) == pytest.approx(recorded[:2:-1], abs=2e-6)
    common = lb.phylogeny(lb.as_alignment(TRAITS, alphabet=[0, 1, 2, 3]), FIVE, branch_length="tree")
    assert np.isclose(terms(common), recorded, atol=2e-6).tolist() == [i == 4 for i in range(9)]


def test_mkv_conditions_each_character_among_its_own_states():
    columns = [column for column in itertools.product("01", repeat=4) if len(set(column)) > 1] + ["0123"]
    rows = dict(zip("abcd", map("".join, zip(*columns, strict=True)), strict=True))
    model = lb.phylogeny(rows, QUARTET, "Mkv+G4", branch_length="tree", gamma_shape=0.7)
    assert np.exp(terms(model)[:-1]).sum() == pytest.approx(1, abs=1e-12)


def test_one_block_diagonal_matrix_gives_the_same_likelihood():
    traits, tree = lb.as_alignment({name: row + "?" for name, row in TRAITS.items()}), lb.as_tree(FIVE)
    blocks = Blocks.of(traits)
    tips = blocks.alignment.meanings[blocks.alignment.codes.T]
    found = log_space_terms(tips, tree.parents, blocks.matrix, blocks.frequencies, tree.lengths)
    assert found == pytest.approx(terms(lb.phylogeny(traits, tree, branch_length="tree")))


def test_the_distance_of_two_taxa_is_their_likeliest_branch():
    distance = lb.pairwise_distances(TRAITS).loc["a", "e"]
    states, differing = np.array([2, 3, 3, 3, 4, 2, 3, 2]), np.array([0, 0, 0, 1, 1, 0, 0, 0], bool)
    grid = np.linspace(0.01, 1, 9901)[:, None]
    decay = np.exp(-grid * states / (states - 1))
    best = grid[np.log(np.where(differing, 1 - decay, 1 + (states - 1) * decay)).sum(axis=1).argmax(), 0]
    assert distance == pytest.approx(best, abs=1e-4)


def test_ancestors_of_a_trait_have_its_labels():
    model = lb.phylogeny(pd.Series(["USA", "CHN", "GBR", "CHN"], list("abcd")), QUARTET, branch_length="tree")
    assert lb.ancestral_states(model).sel(node="mrca(b,d)").idxmax("character").item() == "CHN"


@pytest.mark.slow
@pytest.mark.parametrize("substitution", ["Mk", "Mk+I+G4"])
def test_the_tree_search_and_sampler_keep_each_character_to_its_states(substitution):
    fit = lb.search_tree(TRAITS, substitution, bootstrap=3, cores=1)
    known = lb.phylogeny(TRAITS, fit.tree, substitution)
    assert terms(known, **fit.point).sum() == pytest.approx(fit.log_likelihood, abs=1e-6)
    unknown = lb.phylogeny(TRAITS, None, substitution)
    posterior = lb.sample(unknown, 100, tune=100, chains=1, cores=1, random_seed=1, progressbar=False)
    draw = posterior.posterior.dataset.isel(chain=0, draw=-1)
    tree = lb.sampled_trees(posterior)[-1]
    values = {name: draw[name].item() for name in ("gamma_shape", "p_invariant") if name in draw}
    expected = terms(lb.phylogeny(TRAITS, tree, substitution, branch_length="tree", **values)).sum()
    assert posterior.sample_stats["data_log_likelihood"].values[0, -1] == pytest.approx(expected)
    assert lb.log_likelihood(
        unknown, **{rv.name: draw[rv.name].values for rv in unknown.free_RVs}
    ) == pytest.approx(expected)
