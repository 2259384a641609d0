"""The posterior over graphs, for Bayesian model averaging: the probability of each edge or other feature."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp

from likebayes_pm.core.checks import check_memory, whole_number
from likebayes_pm.core.errors import InputError, ModelError, ReliabilityWarning, warn
from likebayes_pm.core.options import checked
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.core.progress import progress_bars
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import resolve_seed
from likebayes_pm.networks.columns import Kind, node_table
from likebayes_pm.networks.diagnostics import event_diagnostics, mixing_problem
from likebayes_pm.networks.graphs import Graph, known_nodes, network_graph
from likebayes_pm.networks.structure.constraints import Constraints
from likebayes_pm.networks.structure.mcmc import AGREEMENT, adjacency, as_candidates, sample_until_agreed
from likebayes_pm.networks.structure.parent_sets import count_sets, parent_sets, subset_table
from likebayes_pm.networks.structure.scores import Scorer, checked_edge_odds
from likebayes_pm.networks.structure.subset_kernels import sum_over_graphs

MAX_SAMPLED_NODES = 62
MAX_SUMMED_NODES = 20
_QUICK_SUMMED_NODES = 15  # the default method is exact up to here
_LISTED_NODES = 5  # up to here, every DAG is listed
_AFFORDABLE_SETS = 600_000  # of nodes to score; it sets the default max_parents of the sampler
_SMALL_RUN, _LARGE_RUN = (5000, 16), (2000, 4)  # the draws of a round and the most rounds, by number of nodes

type ParentSets = Sequence[tuple[NDArray, NDArray]]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GraphPosterior(Result):
    """The posterior over the graphs of one table."""

    edges: pd.DataFrame
    """The probability of each edge, parent by child."""
    mcse: pd.DataFrame
    """Their Monte Carlo standard errors, which are zero for the exact method."""
    method: str
    score_name: str
    prior_sample_size: float | None
    prior: str
    """The prior over graphs, in words."""
    log_evidence: float | None
    """The log probability of the data, averaged over that prior. Only the exact method gives it."""
    graphs: NDArray | None
    """Each node's parents as a bit mask, chain by draw by node. With ``weights``, every DAG once."""
    weights: NDArray | None
    diagnostics: pd.DataFrame | None
    """For sampled graphs, each edge's ``probability``, ``mcse``, ``ess`` and ``r_hat``."""
    chain_difference: float | None
    """The most by which two chains differ on any edge."""
    reliable: bool
    random_seed: int | None = None
    """None if nothing was drawn."""
    data_checksum: str | None = None

    def probability(self, feature: Callable[[nx.DiGraph], Any]) -> pd.Series:
        """The ``probability`` and ``mcse`` of a feature: a function from a networkx graph to true or false.

        For example, ``lambda g: nx.has_path(g, "A", "C")``. Up to five nodes this is exact.
        """
        distinct, which = self._distinct()
        values = np.array([bool(feature(self._graph(masks))) for masks in distinct])[which]
        if self.weights is not None:
            return pd.Series({"probability": float(values.ravel() @ self.weights), "mcse": 0.0})
        return event_diagnostics(values[..., None]).iloc[0].rename(None)

    def top(self, count: int = 10) -> pd.DataFrame:
        """The most probable graphs (or the most often drawn), as text that `network_graph` reads."""
        distinct, which = self._distinct()
        shares = np.bincount(which.ravel(), self.weights) / (which.size if self.weights is None else 1)
        best = np.argsort(-shares, kind="stable")[: whole_number(count, "count")]
        graphs = [self._graph(masks) for masks in distinct[best]]
        texts = [", ".join([*(f"{a} -> {b}" for a, b in g.edges), *nx.isolates(g)]) for g in graphs]
        return pd.DataFrame({"graph": texts, "probability": shares[best]})

    def _distinct(self) -> tuple[NDArray, NDArray]:
        if self.graphs is None:
            raise ModelError("This posterior holds no graphs, as draws was 0. Compute it again with draws.")
        distinct, which = np.unique(self.graphs.reshape(-1, len(self.edges)), axis=0, return_inverse=True)
        return distinct, which.reshape(self.graphs.shape[:2])

    def _graph(self, masks: NDArray) -> nx.DiGraph:
        nodes, graph = self.edges.columns.tolist(), nx.DiGraph()
        graph.add_nodes_from(nodes)
        graph.add_edges_from((nodes[parent], nodes[child]) for parent, child in np.argwhere(adjacency(masks)))
        return graph

    def __repr__(self) -> str:
        error = (
            "exact" if self.method == "exact" else f"Monte Carlo errors up to {self.mcse.values.max():.3f}"
        )
        verdict = "" if self.reliable else ", NOT RELIABLE"
        heading = f"GraphPosterior ({self.score_name}; {error}{verdict})"
        return f"{heading}\nPrior: {self.prior}\n{self.edges.round(3)}"


@checked
def graph_posterior(
    table: Any,
    *,
    score: str = "auto",
    prior_sample_size: float | None = None,
    method: Literal["auto", "exact", "mcmc"] = "auto",
    edge_odds: float | Mapping[tuple[str, str], float] | None = None,
    required: Graph = None,
    forbidden: Graph = None,
    max_parents: int | None = None,
    kind: Kind = "auto",
    states: Any = None,
    draws: int | None = None,
    tune: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> GraphPosterior:
    """The posterior over all directed acyclic graphs on the columns of a table.

    Parameters
    ----------
    table, score, prior_sample_size, kind, states
        As for `score_network`. The default score is ``"bdeu"``, or ``"bge_scaled"`` for Gaussian columns.
    method
        ``"exact"`` sums over every graph, for up to 20 nodes; ``"mcmc"`` is structure MCMC, for up to 62.
        ``"auto"`` is exact up to 15 nodes.
    edge_odds
        The prior is uniform over DAGs, times this for each edge; below 1 it favours sparse graphs. A mapping
        from (parent, child) gives chosen edges their own odds. The default, also of edges that a mapping leaves
        out, is that of `learn_network`: 1 unless the table is wide.
    required, forbidden, max_parents
        As for `learn_network`; the prior is zero outside them. Beyond 19 nodes ``max_parents`` has a default,
        from 8 down to 3, which the result's ``prior`` states.
    draws, tune, chains, cores, random_seed, progressbar
        For the sampled graphs. By default chains add 5,000 draws at a time, up to 16 times, until they agree on
        every edge within 0.05; beyond 15 nodes, 2,000 up to 4 times. The exact method samples once too, for
        `GraphPosterior.probability`, unless ``draws`` is 0 or it can list every graph (up to five nodes).

    Returns
    -------
    GraphPosterior
        ``edges`` has the probability of each edge, parent by child. Check ``reliable`` if graphs were sampled.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> cells = lb.read_table(lb.example_data("pathway.csv"))
    >>> edges = lb.graph_posterior(cells[["ligand", "receptor"]]).edges  # the direction cannot be learned
    >>> round(float(edges.loc["ligand", "receptor"]), 2)
    0.5
    """
    seed = resolve_seed(random_seed)
    scorer = Scorer(table, score, prior_sample_size, kind, states)
    nodes = len(scorer.nodes)
    exact = method == "exact" or (method == "auto" and nodes <= _QUICK_SUMMED_NODES)
    if nodes > (limit := MAX_SUMMED_NODES if exact else MAX_SAMPLED_NODES):
        way_out = 'Use method="mcmc"' if exact else "Use learn_network"
        raise InputError(f"This method takes up to {limit} nodes, not {nodes}. {way_out}, or select columns.")
    default_draws, max_rounds = _SMALL_RUN if nodes <= _QUICK_SUMMED_NODES else _LARGE_RUN
    rounds = max_rounds if draws is None and not exact else 1
    draws = default_draws if draws is None else draws
    draws = whole_number(draws, "draws", minimum=0 if exact and draws == 0 else 10)
    tune, chains = whole_number(tune, "tune", minimum=0), whole_number(chains, "chains", minimum=2)
    check_memory(  # a mask for each node, and a byte for each edge
        chains * draws * nodes * (8 + nodes), f"{chains:,} chains of {draws:,} graphs", "Ask for fewer draws."
    )
    workers, rngs = usable_cores(cores), np.random.default_rng(seed).spawn(chains)
    constraints = scorer.constraints(required, forbidden, max_parents)
    if max_parents is None and not exact:
        constraints = _affordable(constraints)
    chosen = edge_odds if isinstance(edge_odds, Mapping) else {}
    by_default = edge_odds is None or isinstance(edge_odds, Mapping)
    odds = scorer.default_edge_odds() if by_default else checked_edge_odds(edge_odds)
    log_odds = _log_odds(scorer.nodes, odds, chosen)
    with progress_bars(progressbar and nodes > _LISTED_NODES) as bars:
        sets = list(
            bars.track(parent_sets(scorer, constraints), nodes, description="Scoring sets of parents")
        )
    prior = [(masks, _log_prior(masks, own)) for (masks, _), own in zip(sets, log_odds, strict=True)]
    sets = [(masks, scores + logs) for (masks, scores), (_, logs) in zip(sets, prior, strict=True)]

    graphs = weights = diagnostics = difference = log_evidence = None
    edges, mcse, problem = np.zeros((nodes, nodes)), np.zeros((nodes, nodes)), ""
    if draws and exact and nodes <= _LISTED_NODES:
        graphs, weights = _every_graph(sets)
    elif draws:
        with progress_bars(progressbar) as bars:
            show = partial(bars.update, bars.add_task("Sampling graphs", total=None))
            graphs, difference = sample_until_agreed(
                as_candidates(sets), scorer.data.rows, draws, tune, rngs, rounds, workers, show
            )
        events = adjacency(graphs).reshape(chains, -1, nodes**2)
        index = pd.MultiIndex.from_product([scorer.nodes] * 2, names=["parent", "child"])
        diagnostics = event_diagnostics(events, index)
        problem = mixing_problem(diagnostics)
        if rounds > 1 and difference >= AGREEMENT:
            problem = (
                f"After {graphs.shape[1]:,} draws each, the chains differ by {difference:.2f} on an edge."
            )
        edges = diagnostics["probability"].to_numpy().reshape(nodes, nodes)
        mcse = np.where(constraints.movable.T, diagnostics["mcse"].to_numpy().reshape(nodes, nodes), 0.0)
    if exact:
        total, edges = _exact_sum(sets)
        log_evidence, mcse = total - _exact_sum(prior)[0], np.zeros((nodes, nodes))
    if problem:
        warn(f"{problem} Raise draws= and tune=.", ReliabilityWarning)
    axes = pd.Index(scorer.nodes, name="parent"), pd.Index(scorer.nodes, name="child")
    return GraphPosterior(
        edges=pd.DataFrame(edges, *axes),
        mcse=pd.DataFrame(mcse, *axes),
        method="exact" if exact else "mcmc",
        score_name=scorer.name,
        prior_sample_size=scorer.prior_sample_size,
        prior=_describe(constraints, odds, chosen),
        log_evidence=log_evidence,
        graphs=graphs,
        weights=weights,
        diagnostics=diagnostics,
        chain_difference=difference,
        reliable=not problem,
        random_seed=None if diagnostics is None else seed,
        data_checksum=scorer.checksum,
    )


@checked
def edge_probabilities(
    table: Any,
    *,
    score: str = "auto",
    prior_sample_size: float | None = None,
    method: Literal["auto", "exact", "mcmc"] = "auto",
    **options: Any,
) -> pd.DataFrame:
    """The posterior probability of each edge, parent by child.

    Parameters
    ----------
    table, score, prior_sample_size, method, **options
        As for `graph_posterior`.

    Returns
    -------
    DataFrame
        ``attrs`` has the ``method``, the ``prior``, the ``largest_mcse``, whether the result is ``reliable``,
        the ``random_seed`` and the ``data_checksum``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> cells = lb.read_table(lb.example_data("pathway.csv"))
    >>> lb.edge_probabilities(cells[["ligand", "receptor"]]).round(2).to_numpy().tolist()
    [[0.0, 0.5], [0.5, 0.0]]
    """
    frame = node_table(table)
    if method == "exact" or (method == "auto" and frame.shape[1] <= _QUICK_SUMMED_NODES):
        options["draws"] = 0
    found = graph_posterior(frame, score=score, prior_sample_size=prior_sample_size, method=method, **options)
    found.edges.attrs = {
        "method": found.method,
        "prior": found.prior,
        "largest_mcse": float(found.mcse.values.max()),
        "reliable": found.reliable,
        "random_seed": found.random_seed,
        "data_checksum": found.data_checksum,
    }
    return found.edges


def _affordable(constraints: Constraints) -> Constraints:
    """The constraints with ``max_parents`` low enough that every candidate parent set can be scored quickly."""
    nodes, limits = len(constraints.required), range(constraints.max_parents + 1)
    affordable = max(limit for limit in limits if count_sets(nodes, limit) <= _AFFORDABLE_SETS)
    return replace(constraints, max_parents=max(affordable, constraints.max_required))


def _log_odds(nodes: list[str], usual: float, chosen: Mapping[tuple[str, str], float]) -> NDArray:
    """The log prior odds of each edge, child by parent."""
    odds = np.full((len(nodes), len(nodes)), usual)
    for edge, value in chosen.items():
        parent, child = known_nodes(next(iter(network_graph([edge]).edges)), nodes, "edge_odds")
        odds[nodes.index(child), nodes.index(parent)] = checked_edge_odds(value)
    return np.log(odds)


def _log_prior(masks: NDArray, log_odds: NDArray) -> NDArray:
    return sum((log_odds[k] * (masks >> k & 1) for k in np.flatnonzero(log_odds)), np.zeros(len(masks)))


def _describe(constraints: Constraints, usual: float, chosen: Mapping[tuple[str, str], float]) -> str:
    nodes = len(constraints.required)
    words = "uniform over DAGs"
    if chosen:
        words += ", times " + ", ".join(f"{odds:g} for {a} -> {b}" for (a, b), odds in chosen.items())
    if usual != 1:
        words += f", times {usual:.3g} for each {'other edge' if chosen else 'edge'}"
    if constraints.max_parents < nodes - 1:
        words += f"; at most {constraints.max_parents} parents a node"
    required, forbidden = constraints.required.sum(), constraints.forbidden.sum() - nodes  # less the diagonal
    if required or forbidden:
        words += f"; {required} required and {forbidden} forbidden edges"
    return words


def _exact_sum(sets: ParentSets) -> tuple[float, NDArray]:
    """The log total weight of all DAGs, and the probability of each edge."""
    peaks = [scores.max() for _, scores in sets]
    sums = [subset_table(node, len(sets), m, s - peaks[node], add=True) for node, (m, s) in enumerate(sets)]
    total, edges = sum_over_graphs(np.stack(sums))
    return total + math.fsum(peaks), edges.clip(0, 1)


def _every_graph(sets: ParentSets) -> tuple[NDArray, NDArray]:
    """Every allowed DAG as one chain, and its probability."""
    nodes = len(sets)
    graphs = np.zeros((1, nodes), np.int64)
    for a, b in itertools.combinations(range(nodes), 2):
        choices = np.zeros((3, 1, nodes), np.int64)
        choices[1, 0, b], choices[2, 0, a] = 1 << a, 1 << b
        graphs = (graphs | choices).reshape(-1, nodes)
    graphs = graphs[~np.linalg.matrix_power(adjacency(graphs), nodes).any(axis=(1, 2))]
    logs = np.zeros(len(graphs))
    for node, (masks, scores) in enumerate(sets):
        table = np.full(2**nodes, -np.inf)
        table[masks] = scores
        logs += table[graphs[:, node]]
    allowed = logs > -np.inf
    return graphs[None, allowed], np.exp(logs[allowed] - logsumexp(logs))
