"""Bayesian networks."""

import numpy as np

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import ONE_CORE, SEEDED, SHORT_RUN, build_and_fit, generator, routes


def _graph(nodes):
    """Each node has two of the four before it as parents, so that cliques stay small at any size."""
    rng = generator()
    return {f"n{i}": [f"n{j}" for j in rng.permutation(range(max(i - 4, 0), i))[:2]] for i in range(nodes)}


def _tables(graph):
    rng = generator()
    return {node: rng.dirichlet(np.ones(3), (3,) * len(parents)) for node, parents in graph.items()}


def _weights(graph):
    return {(parent, node): 0.4 for node, parents in graph.items() for parent in parents}


@workload("nodes", 8, 100)
def known(n, time):
    graph = _graph(n)
    for function in (lb.network_graph, lb.moral_graph, lb.equivalence_class):
        time(function, graph)
    time(lb.adjacency_matrix, graph, power=2)
    time(lb.markov_equivalent, graph, graph)
    time(lb.markov_blanket, graph, "n3")
    time(lb.d_separated, graph, "n0", f"n{n - 1}", "n3")
    time(lb.parameter_count, graph, 3)
    network = time(lb.discrete_network, graph, _tables(graph))
    time(lb.write_network, network, "a.bif", overwrite=True)
    time(lb.read_network, "a.bif")
    seen = {"n3": network.states["n3"][0]}
    time(network.query, seen)
    time(network.joint, ["n0", f"n{n - 1}"], seen)
    time(network.most_probable, seen)
    time(network.simulate, 1000, **SEEDED)
    time(network.gibbs, seen, draws=200, tune=50, chains=2, **SEEDED)
    linear = time(lb.gaussian_network, graph, weight=_weights(graph))
    time(linear.query, {"n3": 1.0}, power=3)
    time(linear.simulate, 1000, **SEEDED)


def _simulated(nodes, rows):
    graph = _graph(nodes)
    discrete = lb.discrete_network(graph, _tables(graph)).simulate(rows, **SEEDED)
    return graph, discrete, lb.gaussian_network(graph, weight=_weights(graph)).simulate(rows, **SEEDED)


def _fit_and_learn(time, nodes, rows, search_power):
    graph, discrete, gaussian = _simulated(nodes, rows)
    gaps = discrete.mask(generator().random(discrete.shape) < 0.05)
    build_and_fit(time, lb.bayesian_network, gaps, graph, label="missing cells")
    for label, table in {"Gaussian": gaussian, "discrete": discrete}.items():
        model, fit = build_and_fit(time, lb.bayesian_network, table, graph, label=label)
        time(lb.evidence, model, label=label)
        time(lb.fitted_network, model, fit, label=label)
        time(lb.score_network, table, graph, label=label)
        time(lb.learn_network, table, method="tabu", label=label, power=search_power, **SEEDED)
    return graph, discrete, model, fit


@workload("rows of 8 nodes", 200, 5000)
def rows(n, time):
    _, table, model, fit = _fit_and_learn(time, 8, n, 1)
    routes(time, model, fit)
    time(lb.edge_probabilities, table)
    time(lb.graph_posterior, table, method="mcmc", draws=500, **ONE_CORE)


@workload("nodes of 500 rows", 5, 12)
def nodes(n, time):
    graph, _, model, _ = _fit_and_learn(time, n, 500, 2)
    posterior = time(lb.sample, model, **SHORT_RUN)
    time(lb.summary, posterior)
    time(lb.query_posterior, model, posterior)
    time(lb.plot_network, graph)
