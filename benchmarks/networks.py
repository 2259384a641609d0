"""Bayesian networks beside pyAgrum, pgmpy and bnlearn."""

import gzip
import logging
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, best_time, rscript, run, timed
from likebayes_pm.core.likelihoods import likelihoods

DATA = SHARED / "data" / "networks"
FILES = {"alarm": "alarm.bif", "hepar2": "hepar2.bif", "andes": "andes.bif.gz", "pigs": "pigs.bif.gz"}
OBSERVED = 5


def evidence_sets(network: lb.Network, count: int) -> list[dict[str, str]]:
    """Different nodes each time, with their states in a simulated row."""
    rng, rows = np.random.default_rng(0), network.simulate(count, random_seed=0)
    return [row.iloc[rng.permutation(len(row))[:OBSERVED]].to_dict() for _, row in rows.iterrows()]


def plain_file(name: str, folder: str) -> str:
    source, target = DATA / FILES[name], Path(folder) / f"{name}.bif"
    target.write_bytes(
        gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes()
    )
    return str(target)


def all_queries(network: lb.Network, queries: list[dict[str, str]]) -> list[lb.NetworkQuery]:
    return [network.query(evidence) for evidence in queries]


def pyagrum_queries(engine: Any, nodes: list[int], queries: list[dict[str, str]]) -> list:
    for evidence in queries:
        engine.setEvidence(evidence)
        engine.makeInference()
        marginals = [engine.posterior(node) for node in nodes]
    return marginals


@benchmark
def pyagrum() -> Iterator[Row]:
    import pyagrum as gum

    gum.setNumberOfThreads(1)
    for name in FILES:
        network = lb.read_network(DATA / FILES[name])
        queries = evidence_sets(network, 10)
        with tempfile.TemporaryDirectory() as folder:
            peer = gum.loadBN(plain_file(name, folder))
        nodes, times = [peer.idFromName(node) for node in network.parents], {}
        for kind in (gum.LazyPropagation, gum.ShaferShenoyInference):
            work = partial(pyagrum_queries, engine := kind(peer), nodes, queries)
            times[kind.__name__] = best_time(work) / len(queries)
            for node, marginal in network.query(queries[-1]).marginals.items():
                np.testing.assert_allclose(
                    list(marginal.values()), engine.posterior(node).toarray(), atol=1e-5
                )
        ours, fastest = (
            best_time(partial(all_queries, network, queries)) / len(queries),
            min(times, key=times.get),
        )
        yield Row(f"All marginals, {name}", 1e3 * ours, f"pyAgrum {fastest}", 1e3 * times[fastest], 2, "ms")


@benchmark
def pgmpy() -> Iterator[Row]:
    """Variable elimination, one node at a time."""
    warnings.simplefilter("ignore", FutureWarning)
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    for name in FILES:
        network = lb.read_network(DATA / FILES[name])
        peer, [evidence] = DiscreteBayesianNetwork(network.graph), evidence_sets(network, 1)
        for node, table in network.tables.items():
            parents = list(network.parents[node])
            states = {member: list(network.states[member]) for member in (node, *parents)}
            sizes = [len(states[parent]) for parent in parents]
            peer.add_cpds(TabularCPD(node, table.shape[1], table.to_numpy().T, parents, sizes, states))
        ask = partial(VariableElimination(peer).query, evidence=evidence, show_progress=False)
        nodes = [node for node in network.parents if node not in evidence]
        ask(nodes[:1])
        found, theirs = timed(lambda ask=ask, nodes=nodes: [ask([node]).values for node in nodes])
        marginals = network.query(evidence).marginals
        for node, values in zip(nodes, found, strict=True):
            np.testing.assert_allclose(list(marginals[node].values()), values, atol=1e-9)
        ours = best_time(partial(network.query, evidence))
        yield Row(f"All marginals, {name}", 1e3 * ours, "pgmpy", 1e3 * theirs, 20, "ms")


@benchmark
def search() -> Iterator[Row]:
    """Both sides are timed from a table in memory."""
    for name, file, target in [("alarm", "alarm_20000.csv.gz", 4), ("Sachs", "sachs_discrete.csv.gz", None)]:
        script = f"""
            library(bnlearn)
            rows <- read.csv("{DATA / file}", colClasses = "factor")
            set.seed(1)
            time <- system.time(found <- hc(rows, restart = 30, perturb = 10))
            cat(time[["user.self"]] + time[["sys.self"]], format(score(found, rows), digits = 12))
        """
        theirs, score = map(float, run([rscript("bnlearn"), "-e", script]).split())
        table = lb.read_table(DATA / file)
        lb.learn_network(table[:100], random_seed=0)
        runs = [timed(partial(lb.learn_network, table, random_seed=seed)) for seed in range(5)]
        note = f"worst BIC of 5 seeds {min(found.score for found, _ in runs):.2f}; theirs {score:.2f}"
        ours = float(np.mean([seconds for _, seconds in runs]))
        yield Row(f"Default search, {name}", ours, "bnlearn hc, 30 restarts", theirs, target, note=note)


@benchmark
def missing_cells() -> Iterator[Row]:
    """pyAgrum stops at its limit on iterations, so each side makes five."""
    import pyagrum as gum

    gum.setNumberOfThreads(1)
    network, rng = lb.read_network(DATA / FILES["alarm"]), np.random.default_rng(0)
    rows = network.simulate(1000, random_seed=0).astype(str)
    rows = rows.mask(rng.random(rows.shape) < 0.1)

    def five_steps() -> None:
        [likelihood] = likelihoods(model)
        step, [point] = likelihood.em_step(), likelihood.starts(rng, 1)
        for _ in range(5):
            point = step(point)[1]

    model, peer = lb.bayesian_network(rows, network), gum.loadBN(str(DATA / FILES["alarm"]))
    learner = gum.BNLearner(rows.fillna("?"), peer, ["?"])
    learner.useEM(1e-12)
    learner.useSmoothingPrior(1e-4)
    learner.EMsetMaxIter(5)
    theirs = timed(lambda: learner.learnParameters(peer.dag()))[1] / learner.EMnbrIterations()
    yield Row(
        "An EM step, 1,000 alarm rows, 10% missing",
        1e3 * best_time(five_steps) / 5,
        "pyAgrum",
        1e3 * theirs,
        2,
        "ms",
    )


@benchmark
def graphs() -> Iterator[Row]:
    sachs, alarm = (lb.read_table(DATA / f"{name}.csv.gz") for name in ("sachs_discrete", "alarm_20000"))
    lb.graph_posterior(sachs.iloc[:50, :6])
    lb.learn_network(sachs[:50])
    yield Row("Exact edge probabilities, Sachs", timed(lambda: lb.edge_probabilities(sachs))[1])
    found, seconds = timed(lambda: lb.graph_posterior(sachs, method="mcmc", cores=1, random_seed=0))
    yield Row(
        "Graph sampler, Sachs, 4 chains",
        seconds,
        note=f"chains differ by {found.chain_difference:.3f} at most",
    )
    yield Row(
        "Exact edge probabilities, 15 alarm columns",
        timed(lambda: lb.edge_probabilities(alarm.iloc[:, :15]))[1],
    )
    yield Row(
        "Exact optimum, 20 alarm columns",
        timed(lambda: lb.learn_network(alarm.iloc[:, :20], method="exact"))[1],
    )
