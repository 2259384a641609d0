"""Time trees."""

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import SEEDED, SHORT_RUN, evolved


@workload("taxa of 600 sites", 8, 40)
def dated_tips(n, time):
    alignment, tree = evolved(n, 600)
    dates = {taxon: 2000.0 + number % 10 for number, taxon in enumerate(alignment.taxa)}
    line = time(lb.root_to_tip, tree, dates, **SEEDED)
    time(lb.plot_root_to_tip, line)
    options = {"dates": dates, "clock": "lognormal", "tree_prior": "skygrid"}
    model = time(lb.dated_phylogeny, alignment, line.tree, "HKY85", **options)
    posterior = time(lb.sample, model, log_likelihood=False, **SHORT_RUN)
    prior = time(lb.sample_time_prior, model, **SHORT_RUN)
    for function in (lb.node_ages, lb.plot_node_ages):
        time(function, model, posterior, prior=prior)
    for function in (lb.population_sizes, lb.plot_population_size, lb.plot_tree):
        time(function, model, posterior)
