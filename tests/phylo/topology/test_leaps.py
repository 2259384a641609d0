from collections import Counter

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.phylo.mcmc.bridge_proposal import Sample, TreeProposal
from likebayes_pm.phylo.mcmc.clade_moves import atlas, leap_tree
from likebayes_pm.phylo.mcmc.conditional_clades import learn_clades, locate
from likebayes_pm.phylo.mcmc.tree_moves import log_likelihood, move_tree
from likebayes_pm.phylo.mcmc.tree_sample import Forest
from likebayes_pm.phylo.topology.encoding import canonical, clade_bits, random_topology
from likebayes_pm.phylo.topology.half_edges import set_process
from likebayes_pm.phylo.topology.packed_model import read_settings

EXPONENTIAL = np.array([0, 10.0, 0])


def random_trees(rng, taxa, count):
    return np.array([canonical(random_topology(rng, taxa))[0] for _ in range(count)])


def lopsided(rng, trees):
    """A table that is far from the prior in both its trees and its lengths."""
    parents = np.repeat(trees, rng.geometric(0.1, len(trees)), axis=0)
    return learn_clades(parents, rng.exponential(0.1 + 0.01 * parents))


def bench_for(taxa, rng):
    primates = lb.read_alignment(lb.example_data("primates.nex"))
    model = lb.phylogeny(primates.select(primates.taxa[:taxa], slice(0, 40)), None, "JC69")
    settings = read_settings(likelihoods(model)[0])
    bench = settings.bench()
    bench.place(random_topology(rng, taxa), 0.1)
    set_process(bench.messages, settings.values, settings.groups)
    return bench, settings


def forks_of(parents):
    bits = clade_bits(parents)
    return {frozenset(bits[node] for node in np.flatnonzero(parents == up) if node) for up in set(parents)}


@pytest.mark.parametrize("taxa", [3, 4, 7, 70])
def test_a_tree_is_found_in_the_table_just_where_its_forks_were_seen(taxa):
    rng = np.random.default_rng(taxa)
    seen, others = random_trees(rng, taxa, 30), random_trees(rng, taxa, 30)
    table, known = learn_clades(seen, rng.random(seen.shape)), set().union(*map(forks_of, seen))
    assert len(table.parts) == 2 * len(known)
    for trees in (seen, others):
        found = (locate(table, trees).forks >= 0).sum(axis=1)
        assert found.tolist() == [len(forks_of(tree) & known) for tree in trees]


@pytest.mark.parametrize("whole", [True, False])
def test_leaps_keep_the_prior_whatever_the_table(whole):
    """A table of every tree needs no other move; one of a few trees needs them to reach the rest."""
    rng = np.random.default_rng(1)
    table = atlas(lopsided(rng, np.unique(random_trees(rng, 6, 2000 if whole else 25), axis=0)))
    bench, trees, lengths, accepted = bench_for(6, rng)[0], Counter(), [], 0
    for _ in range(4000):
        for _ in range(1 if whole else 20):
            bench.guide.ready[0] = False
            move_tree(bench.messages, bench.guide, rng, EXPONENTIAL, 0.0, 0 if whole else 3)
            accepted += leap_tree(bench.messages, table, rng, EXPONENTIAL, 0.0, 0.0, 40 if whole else 5)[1]
        trees[bench.tree()[0].tobytes()] += 1
        lengths.append(bench.tree()[1])
    assert accepted > 10_000
    assert len(trees) == 105
    assert stats.chisquare(list(trees.values())).pvalue > 0.001
    for branch in (0, 3, 8):
        assert stats.kstest(np.array(lengths)[:, branch], stats.expon(scale=0.1).cdf).pvalue > 0.001


def test_leaps_keep_the_messages_true():
    rng = np.random.default_rng(2)
    (bench, settings), fresh = bench_for(8, rng), bench_for(8, rng)[0]
    table, accepted = atlas(lopsided(rng, random_trees(rng, 8, 3000))), 0
    for _ in range(100):
        height, moved = leap_tree(
            bench.messages, table, rng, EXPONENTIAL, 0.1, log_likelihood(bench.messages), 3
        )
        fresh.place(*bench.tree())
        set_process(fresh.messages, settings.values, settings.groups)
        assert height == pytest.approx(log_likelihood(fresh.messages), rel=1e-12)
        accepted += moved
    assert accepted > 50


def test_the_evidence_proposal_draws_from_its_own_density():
    """Importance weights against any other density average to one."""
    rng = np.random.default_rng(3)
    every = np.unique(random_trees(rng, 5, 300), axis=0)
    parents = np.repeat(every, rng.integers(20, 200, len(every)), axis=0)[None]
    sample = Sample(
        Forest(tuple("ABCDE"), parents, rng.gamma(2, 0.05, parents.shape)), np.ones((parents.shape[1], 1))
    )
    proposal = TreeProposal(sample, np.zeros((1, 8)))
    drawn = proposal.draw(20_000, rng)
    other = stats.gamma(3, scale=0.033).logpdf(drawn.forest.lengths).sum(axis=1) - np.log(15)
    weights = np.exp(other - proposal.log_density(drawn))
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights) < 0.06
