"""Phylogenies on a known tree, and phylo-HMMs."""

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import SEEDED, SHORT_RUN, build_and_fit, evolved, newick, routes


def _known_tree(time, taxa, sites, pairs_power):
    alignment, tree = evolved(taxa, sites)
    time(lb.simulate_alignment, tree, sites, "K80", kappa=4, **SEEDED)
    time(lb.pairwise_distances, alignment, "K80", power=pairs_power)
    model, fit = build_and_fit(time, lb.phylogeny, alignment, tree, "HKY85+G4")
    for function in (lb.site_log_likelihoods, lb.site_rates, lb.ancestral_states, lb.fitted_tree):
        time(function, model, fit)
    time(lb.plot_site_rates, model, fit)
    time(lb.plot_tree, model, fit)
    time(lb.clock_test, alignment, tree, "HKY85")
    rivals = [tree, newick(taxa, seed=2)]
    time(lb.compare_topologies, alignment, rivals, "JC69", evidence=False, **SEEDED)
    build_and_fit(time, lb.phylogeny, alignment, tree, "HKY85", partitions="codon", label="partitions")
    return model, fit


@workload("sites of 12 taxa", 300, 2000)
def sites(n, time):
    model, fit = _known_tree(time, 12, n, 1)
    posterior = routes(time, model, fit)
    time(lb.site_rates, model, posterior, draws=50, label="posterior")
    time(lb.ancestral_states, model, posterior, draws=50, label="posterior")
    time(lb.write_fitted_tree, model, posterior, "a.nex", overwrite=True, power=0)


@workload("taxa of 600 sites", 6, 40)
def taxa(n, time):
    _known_tree(time, n, 600, 2)


@workload("sites", 1000, 10_000)
def hidden_rates(n, time):
    fixed = lb.read_tree_model(lb.example_data("hmrc.mod"))
    bundled = lb.read_alignment(lb.example_data("hmrc.fasta"))
    alignment = bundled.select(sites=[site % bundled.n_sites for site in range(n)])
    model, fit = build_and_fit(time, lb.phylo_hmm, alignment, states=2, **fixed)
    posterior = time(lb.sample, model, log_likelihood=False, **SHORT_RUN)
    for function in (lb.state_track, lb.state_segments, lb.breakpoints, lb.plot_state_track, lb.viterbi):
        time(function, model, posterior)
    time(lb.state_trees, model, fit, power=0)
