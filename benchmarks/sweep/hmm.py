"""Hidden Markov models and CpG islands."""

import numpy as np

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import (
    SEEDED,
    SHORT_RUN,
    build_and_fit,
    fasta_file,
    generator,
    genome,
    routes,
    sticky_path,
)


def _decode(time, model, result, power=1):
    for function in (
        lb.state_probabilities,
        lb.filtered_probabilities,
        lb.posterior_decoding,
        lb.viterbi,
        lb.state_segments,
    ):
        time(function, model, result, power=power)
    time(lb.sample_paths, model, result, draws=20, power=power, **SEEDED)
    time(lb.forecast, model, result, 5, draws=300, power=power, **SEEDED)


@workload("steps", 100, 2000)
def poisson(n, time):
    counts = generator(2).poisson(5 + 10 * sticky_path(n, 2))
    model, fit = build_and_fit(time, lb.hidden_markov, counts, emission="poisson")
    posterior = routes(time, model, fit)
    _decode(time, model, posterior)
    time(lb.plot_states, model, posterior)
    time(lb.compare_states, counts, [1, 2], emission="poisson", **SHORT_RUN)


@workload("steps", 100, 5000)
def emissions(n, time):
    rng, path = generator(2), sticky_path(n, 2)
    values, counts, pair = rng.normal(3 * path), rng.binomial(20, 0.2 + 0.5 * path), rng.normal(size=(n, 2))
    cases = {
        "categorical": (counts // 6, {}),
        "negative_binomial": (rng.negative_binomial(5, 0.5 - 0.35 * path), {}),
        "binomial": (counts, {"trials": 20}),
        "multivariate_normal": (pair + 3 * path[:, None], {}),
        "poisson, with exposure": (counts, {"exposure": rng.uniform(0.8, 1.2, n)}),
        "normal, a covariate": (values, {"covariates": pair[:, 0]}),
        "normal, uneven steps": (values, {"positions": rng.uniform(0.5, 1.5, n).cumsum()}),
        "normal, many sequences": (list(values.reshape(-1, 10)), {}),
    }
    for label, (data, options) in cases.items():
        build_and_fit(time, lb.hidden_markov, data, emission=label.split(",")[0], label=label, **options)
    track = np.column_stack([rng.gamma(2, 0.2 + path), rng.vonmises(0, 0.5 + 3 * path)])
    by_column = {"step": "gamma", "angle": "von_mises"}
    build_and_fit(time, lb.hidden_markov, track, emission=by_column, label="steps and turns")


@workload("states", 2, 6)
def states(n, time):
    fixed = {"initial": np.full(n, 1 / n), "transition": 0.9 * np.eye(n) + 0.1 / n, "sd": np.ones(n)}
    values = generator(2).normal(3 * sticky_path(5000, n))
    model = time(lb.hidden_markov, values, n, emission="normal", mean=3.0 * np.arange(n), power=2, **fixed)
    time(lb.log_likelihood, model, power=2)
    _decode(time, model, None, power=2)


@workload("bases", 20_000, 300_000)
def islands(n, time):
    bases, known = genome(n)
    path = fasta_file("a.fasta", {"chr1": bases})
    found = time(lb.cpg_islands, path, progressbar=False)
    contigs = {f"c{i}": bases[i : i + 1000] for i in range(0, n, 1000)}
    time(lb.cpg_islands, contigs, progressbar=False, label="contigs of 1 kb")
    time(lb.plot_track, found, sequence=bases)
    time(lb.train_cpg_model, path, known, iterations=5)
