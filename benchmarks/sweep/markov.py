"""Markov chains, panels of visits and allele frequencies."""

import numpy as np
import pandas as pd

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import ONE_CORE, SEEDED, build_and_fit, generator, letters, routes, sticky_path


@workload("symbols", 100, 20_000)
def sequences(n, time):
    bases = letters(n)
    time(lb.markov_chain, list(bases), label="a list")
    time(lb.markov_chain, [bases[i : i + 20] for i in range(0, n, 20)], label="many sequences")
    build_and_fit(time, lb.markov_chain, bases, initial="stationary", label="stationary")
    model, fit = build_and_fit(time, lb.markov_chain, bases, 2)
    time(lb.evidence, model)
    routes(time, model, fit)
    time(lb.bootstrap, fit, 20, kind="parametric", **ONE_CORE)
    chain = lb.Chain(np.full((4, 4), 0.25), states="ACGT", initial=[0.25] * 4)
    time(chain.path_probability, bases, log=True)
    time(chain.simulate, n, **SEEDED)
    time(lb.PoissonProcess(1.0).simulate, n, **SEEDED)
    time(lb.waiting_times, pd.DataFrame({"time": np.sqrt(np.arange(n))}), "time")


@workload("states", 4, 40)
def states(n, time):
    matrix = generator().dirichlet(np.ones(n), n)
    model, fit = build_and_fit(time, lb.markov_chain, sticky_path(200 * n, n, 0.2), power=2)
    time(lb.fitted_chain, model, fit, power=2)
    chain = time(lb.Chain, matrix, power=2)
    for method in ("classes", "stationary", "long_run", "sojourn_times"):
        time(getattr(chain, method), power=3)
    time(chain.transition, 100, power=3)
    time(chain.absorption_times, into=0, power=3)
    rates = matrix - np.eye(n)
    time(lb.ContinuousChain(rates).transition, [0.1, 1, 10], power=3)
    time(lb.stationary_distribution, matrix, power=0)
    time(lb.transition_matrices, rates, [1.0, 2.0], power=0)
    few = lb.Chain(generator().dirichlet(np.ones(n // 20 + 2), n // 20 + 2))
    time(lb.plot_transitions, few, label="a twentieth", power=2)
    time(lb.plot_occupancy, few, 20, 0, label="a twentieth")


@workload("subjects", 30, 300)
def visits(n, time):
    rng = generator()
    table = pd.DataFrame({"subject": np.repeat(range(n), 6), "state": sticky_path(6 * n, 3, 0.6)})
    table["time"], table["age"] = rng.uniform(0.5, 1.5, 6 * n).cumsum(), np.repeat(rng.normal(size=n), 6)
    routes(time, *build_and_fit(time, lb.ctmc, table))
    time(lb.hazard_ratios, *build_and_fit(time, lb.ctmc, table, covariates="age", label="a covariate"))
    model, fit = build_and_fit(time, lb.ctmc, table, misclassified=[(0, 1)], label="misclassified")
    time(lb.state_probabilities, model, fit)
    time(lb.viterbi, model, fit)


@workload("generations", 20, 200)
def allele_series(n, time):
    times = np.linspace(0, n, 11).round()
    table = pd.DataFrame(
        {"time": times, "count": generator().binomial(100, 0.1 + 0.5 * times / n), "size": 100}
    )
    model, fit = build_and_fit(time, lb.wright_fisher, table, population_size=2000)
    time(lb.allele_frequencies, model, fit)
    time(lb.plot_allele_frequencies, model, fit)
    time(lb.predict, model, fit, draws=100, **SEEDED)


@workload("diploids", 10, 100)
def drift(n, time):
    time(lb.wright_fisher_chain, n, 0.01, power=2)
    time(lb.fixation, n, 0.01, power=3)
    time(lb.fixation, 1000 * n, 0.001, label="a thousand times as many")
