from collections import Counter

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.phylo.mcmc.bridge_proposal import Draws, TreeProposal
from likebayes_pm.phylo.mcmc.clade_moves import clade_proposal, move_clades
from likebayes_pm.phylo.mcmc.conditional_clades import learn_clades, locate
from likebayes_pm.phylo.mcmc.posterior import TreePosterior
from likebayes_pm.phylo.mcmc.tree_moves import move_tree
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample
from likebayes_pm.phylo.topology.encoding import canonical, clade_bits, random_topology
from likebayes_pm.phylo.topology.tree_model import TreeModel


def random_trees(rng, taxa, count):
    return np.array([canonical(random_topology(rng, taxa))[0] for _ in range(count)])


def lopsided(rng, trees):
    """A table that is far from the prior in both its trees and its lengths."""
    parents = np.repeat(trees, rng.geometric(0.1, len(trees)), axis=0)
    return learn_clades(parents, rng.exponential(0.1 + 0.01 * parents))


def workspace_for(taxa, rng):
    """A workspace of three parts with a random tree, and an Exponential(10) prior of its lengths."""
    primates = lb.read_alignment(lb.example_data("primates.nex"))
    few, prior = primates.select(primates.taxa[:taxa], slice(0, 40)), pm.Exponential.dist(10)
    model = lb.phylogeny(
        few, None, "JC69", branch_length=prior, partitions="codon", partition_rate=[1, 0.5, 3]
    )
    posterior = TreePosterior(TreeModel(model))
    workspace = posterior.tree.workspace()
    workspace.set_tree(random_topology(rng, taxa), 0.1)
    workspace.set_processes(posterior.tree.processes(posterior.tree.values))
    return workspace, posterior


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
    (workspace, posterior), trees, lengths, accepted = workspace_for(6, rng), Counter(), [], 0
    prior = posterior.length_prior(posterior.target())
    for _ in range(4000):
        for _ in range(1 if whole else 20):
            workspace.parsimony.valid[0] = False
            move_tree(workspace.trees, workspace.parsimony, rng, prior, 0.0, 0 if whole else 3)
            accepted += move_clades(workspace.trees, table, rng, prior, 0.0, 0.0, 40 if whole else 5)[1]
        trees[workspace.get_tree()[0].tobytes()] += 1
        lengths.append(workspace.get_tree()[1])
    assert accepted > 10_000
    assert len(trees) == 105
    assert stats.chisquare(list(trees.values())).pvalue > 0.001
    for branch in (0, 3, 8):
        assert stats.kstest(np.array(lengths)[:, branch], stats.expon(scale=0.1).cdf).pvalue > 0.001


def test_clade_moves_keep_the_partials_true():
    rng = np.random.default_rng(2)
    workspace, posterior = workspace_for(8, rng)
    fresh, prior = posterior.tree.workspace(), posterior.length_prior(posterior.target())
    table, accepted = clade_proposal(lopsided(rng, random_trees(rng, 8, 3000))), 0
    for _ in range(100):
        log_likelihood, moved = move_clades(
            workspace.trees, table, rng, prior, 0.1, workspace.log_likelihood(), 3
        )
        fresh.set_tree(*workspace.get_tree())
        fresh.set_processes(posterior.tree.processes(posterior.tree.values))
        assert log_likelihood == pytest.approx(fresh.log_likelihood(), rel=1e-12)
        for tree in workspace.parts:  # a prior may tell the tips' branches apart
            assert tree.branch[:8].tolist() == list(range(8))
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
    proposal = TreeProposal(sample, np.zeros(1, bool))
    drawn = proposal.draw(20_000, rng)
    other = stats.gamma(3, scale=0.033).logpdf(drawn.trees.lengths).sum(axis=1) - np.log(15)
    weights = np.exp(other - proposal.log_density(drawn))
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights) < 0.06
