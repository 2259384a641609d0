"""The search and the posterior of an unknown tree."""

import pymc as pm

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import ONE_CORE, SHORT_RUN, evolved


@workload("taxa of 500 sites", 6, 15)
def search(n, time):
    time(lb.search_tree, evolved(n, 500)[0], "HKY85", power=2, **ONE_CORE)


@workload("sites of 8 taxa", 200, 2000)
def long_search(n, time):
    time(lb.search_tree, evolved(8, n)[0], ["JC69", "HKY85+G4"], bootstrap=10, **ONE_CORE)
    time(lb.search_tree, evolved(8, n)[0], "auto", partitions="codon", ultrafast_bootstrap=1000, **ONE_CORE)


@workload("taxa of 200 sites", 5, 6)
def posterior(n, time):
    model = time(lb.phylogeny, evolved(n, 200)[0], substitution="JC69")
    time(lb.rival_phylogenies, evolved(n, 200)[0], substitution=["JC69", "K80"])
    draws = time(lb.sample, model, power=2, **SHORT_RUN | {"draws": 100, "tune": 50})
    time(lb.summary, draws)
    time(lb.split_summary, draws, power=2)


@workload("draws of 8 taxa", 100, 500)
def summaries(n, time):
    model = lb.phylogeny(evolved(8, 60)[0], substitution="JC69")
    draws = time(lb.sample, model, **SHORT_RUN | {"draws": n})
    time(lb.evidence, model, draws, **ONE_CORE)
    for function in (lb.split_probabilities, lb.split_summary, lb.split_diagnostics, lb.sampled_trees):
        time(function, draws)
    for function in (lb.topology_probabilities, lb.credible_topologies, lb.consensus_tree, lb.map_tree):
        time(function, draws)
    time(lb.clade_bayes_factor, draws, ["t0", "t1"])
    time(lb.write_consensus_tree, draws, "a.nex", overwrite=True)
    time(lb.write_sampled_trees, draws, "a.trees", overwrite=True)
    time(lb.write_chains, draws, "a", overwrite=True)
    time(lb.site_rates, model, draws)
    time(lb.ancestral_states, model, draws)
    mixed = lb.sample(lb.phylogeny(evolved(5, 60)[0], substitution="mixed"), **SHORT_RUN | {"draws": n})
    time(lb.substitution_probabilities, mixed)
    with pm.Model() as shared:
        tree = time(lb.unknown_tree, evolved(8, 60)[0])
        for gene in ("first", "second"):
            lb.phylogeny(evolved(8, 60)[0], tree, "JC69", name=gene)
    time(lb.sample, shared, **SHORT_RUN | {"draws": n})


@workload("trees of 20 taxa", 50, 500)
def tree_lists(n, time):
    trees = [evolved(20, 10)[1].rooted(f"t{number % 20}").unrooted() for number in range(n)]
    time(lb.mcc_tree, trees)
    time(lb.robinson_foulds, trees, power=2)
