"""A constrained search against the best of all the trees that keep to the constraint."""

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.phylo.search.constraint import Constraint
from likebayes_pm.phylo.search.hill_climbing import LENGTHS_ONLY
from likebayes_pm.phylo.search.strategy import Search
from likebayes_pm.phylo.topology.encoding import canonical, random_topology
from likebayes_pm.phylo.topology.tree_model import TreeModel
from tests.phylo.oracles import random_tree

PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))


def keeps_to(constraint, taxa, parents):
    tree = lb.Tree.from_parents(dict(enumerate(taxa)), [*parents, -1])
    return set(constraint.splits()) <= set(tree.select(constraint.taxa).splits())


@pytest.mark.parametrize(
    "text",
    ["((Homo_sapiens,Pongo),Pan,Gorilla,Hylobates,Lemur_catta);", "((Pan,Lemur_catta),(Gorilla,Pongo));"],
)
def test_the_search_finds_the_best_tree_that_keeps_to_the_constraint(text):
    apes, rng = PRIMATES.select(PRIMATES.taxa[1:7]), np.random.default_rng(0)
    fit = lb.search_tree(apes, "JC69", constraint=text, ultrafast_bootstrap=100)
    every = {tuple(canonical(random_topology(rng, 6))[0]) for _ in range(1500)}
    assert len(every) == 105
    search = Search(TreeModel(lb.phylogeny(apes, None, "JC69")), rng)
    maxima = [
        search.refit(search.climb(np.array(parents), np.full(9, 0.1), slack=LENGTHS_ONLY)).log_likelihood
        for parents in every
        if keeps_to(fit.constraint, apes.taxa, parents)
    ]
    assert fit.log_likelihood == pytest.approx(max(maxima), abs=0.01)
    assert keeps_to(fit.constraint, apes.taxa, fit.tree.parents)


@pytest.mark.parametrize(("taxa", "constrained"), [(9, 9), (14, 8), (140, 130)])  # the last needs two words
def test_no_move_breaks_a_constraint(taxa, constrained):
    rng = np.random.default_rng(taxa)
    sequences = {f"t{i}": "".join(rng.choice(list("ACGT"), 12)) for i in rng.permutation(taxa)}
    model, tree = TreeModel(lb.phylogeny(sequences, None, "JC69")), random_tree(rng, constrained)
    search = Search(model, rng, Constraint(tree, model.taxa))
    start = search.parsimony_start()
    assert keeps_to(tree, model.taxa, start[0])
    for local in (True, False):
        assert keeps_to(tree, model.taxa, search.climb(*start, random_moves=taxa, local=local).parents)


def test_replicates_keep_to_the_constraint_too():
    others = ",".join(taxon for taxon in PRIMATES.taxa if taxon not in ("Pan", "Pongo"))
    fit = lb.search_tree(PRIMATES, "JC69", constraint=f"((Pan,Pongo),{others});", bootstrap=10, cores=1)
    assert all("Pan" not in split or "Pongo" in split for split in fit.support)
    assert fit.support[frozenset(["Pan", "Pongo"])] > 0.5  # the branch may have no length
