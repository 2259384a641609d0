from collections import Counter

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.phylo.mcmc.bridge_proposal import Draws, TreeProposal
from likebayes_pm.phylo.mcmc.clade_moves import clade_proposal, move_clades
from likebayes_pm.phylo.mcmc.conditional_clades import learn_clades, locate
from likebayes_pm.phylo.mcmc.tree_moves import move_tree
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample
from likebayes_pm.phylo.topology.encoding import canonical, clade_bits, random_topology
from likebayes_pm.phylo.topology.half_edges import set_parameters, tree_log_likelihood
from likebayes_pm.phylo.topology.packed_model import pack_model

EXPONENTIAL = np.array([0, 10.0, 0])


def random_trees(rng, taxa, count):
    return np.array([canonical(random_topology(rng, taxa))[0] for _ in range(count)])


def lopsided(rng, trees):
    """A table that is far from the prior in both its trees and its lengths."""
    parents = np.repeat(trees, rng.geometric(0.1, len(trees)), axis=0)
    return learn_clades(parents, rng.exponential(0.1 + 0.01 * parents))


def workspace_for(taxa, rng):
    primates = lb.read_alignment(lb.example_data("primates.nex"))
    model = lb.phylogeny(primates.select(primates.taxa[:taxa], slice(0, 40)), None, "JC69")
    packed = pack_model(likelihoods(model)[0])
    workspace = packed.workspace()
    workspace.set_tree(random_topology(rng, taxa), 0.1)
    set_parameters(workspace.tree, packed.values, packed.groups)
    return workspace, packed


def subsplits_of(parents):
    bits = clade_bits(parents)
    return {frozenset(bits[node] for node in np.flatnonzero(parents == up) if node) for up in set(parents)}


@pytest.mark.parametrize("taxa", [3, 4, 7, 70])
def test_a_tree_is_found_in_the_table_just_where_its_subsplits_were_seen(taxa):
    rng = np.random.default_rng(taxa)
    seen, others = random_trees(rng, taxa, 30), random_trees(rng, taxa, 30)
    table, known = learn_clades(seen, rng.random(seen.shape)), set().union(*map(subsplits_of, seen))
    assert len(table.parts) == 2 * len(known)
    for trees in (seen, others):
        found = (locate(table, trees).subsplits >= 0).sum(axis=1)
        assert found.tolist() == [len(subsplits_of(tree) & known) for tree in trees]


@pytest.mark.parametrize("whole", [True, False])
def test_clade_moves_keep_the_prior_whatever_the_table(whole):
    """A table of every tree needs no other move; one of a few trees needs them to reach the rest."""
    rng = np.random.default_rng(1)
    table = clade_proposal(lopsided(rng, np.unique(random_trees(rng, 6, 2000 if whole else 25), axis=0)))
    workspace, trees, lengths, accepted = workspace_for(6, rng)[0], Counter(), [], 0
    for _ in range(4000):
        for _ in range(1 if whole else 20):
            workspace.parsimony.valid[0] = False
            move_tree(workspace.tree, workspace.parsimony, rng, EXPONENTIAL, 0.0, 0 if whole else 3)
            accepted += move_clades(workspace.tree, table, rng, EXPONENTIAL, 0.0, 0.0, 40 if whole else 5)[1]
        trees[workspace.get_tree()[0].tobytes()] += 1
        lengths.append(workspace.get_tree()[1])
    assert accepted > 10_000
    assert len(trees) == 105
    assert stats.chisquare(list(trees.values())).pvalue > 0.001
    for branch in (0, 3, 8):
        assert stats.kstest(np.array(lengths)[:, branch], stats.expon(scale=0.1).cdf).pvalue > 0.001


def test_clade_moves_keep_the_partials_true():
    rng = np.random.default_rng(2)
    (workspace, packed), fresh = workspace_for(8, rng), workspace_for(8, rng)[0]
    table, accepted = clade_proposal(lopsided(rng, random_trees(rng, 8, 3000))), 0
    for _ in range(100):
        log_likelihood, moved = move_clades(
            workspace.tree, table, rng, EXPONENTIAL, 0.1, tree_log_likelihood(workspace.tree), 3
        )
        fresh.set_tree(*workspace.get_tree())
        set_parameters(fresh.tree, packed.values, packed.groups)
        assert log_likelihood == pytest.approx(tree_log_likelihood(fresh.tree), rel=1e-12)
        accepted += moved
    assert accepted > 50


def test_the_evidence_proposal_draws_from_its_own_density():
    """Importance weights against any other density average to one."""
    rng = np.random.default_rng(3)
    every = np.unique(random_trees(rng, 5, 300), axis=0)
    parents = np.repeat(every, rng.integers(20, 200, len(every)), axis=0)[None]
    sample = Draws(
        TreeSample(tuple("ABCDE"), parents, rng.gamma(2, 0.05, parents.shape)), np.ones((parents.shape[1], 1))
    )
    proposal = TreeProposal(sample, np.zeros((1, 8)))
    drawn = proposal.draw(20_000, rng)
    other = stats.gamma(3, scale=0.033).logpdf(drawn.trees.lengths).sum(axis=1) - np.log(15)
    weights = np.exp(other - proposal.log_density(drawn))
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights) < 0.06
