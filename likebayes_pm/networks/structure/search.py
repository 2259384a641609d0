"""Finding the graph with the best score: exactly, or by local search with perturbation restarts."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import resolve_seed
from likebayes_pm.networks.columns import Kind
from likebayes_pm.networks.graphs import Graph, Parents, as_parents, network_graph
from likebayes_pm.networks.structure.constraints import Constraints, edge_matrix
from likebayes_pm.networks.structure.parent_sets import parent_sets, subset_table
from likebayes_pm.networks.structure.score_kernels import BIC
from likebayes_pm.networks.structure.scores import Scorer, checked_edge_odds
from likebayes_pm.networks.structure.search_kernels import (
    TOLERANCE,
    SearchState,
    anneal,
    far_ancestors,
    hill_climb,
)
from likebayes_pm.networks.structure.subset_kernels import best_sinks, without

MAX_EXACT_NODES = 22
_QUICK_EXACT_NODES = 13
_RESTARTS = {"hill_climbing": 0, "tabu": 200, "annealing": 0}
_TABU_LENGTH = 10
_MAX_CACHE_BITS = 23
_ROUNDING = 1e-8  # taken off each edge's score, so that rounding cannot buy an edge that adds nothing


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LearnedNetwork(Result):
    """The best graph that a search found. Pass it wherever a graph is wanted."""

    parents: Parents
    score: float
    """On the log scale; higher is better."""
    node_scores: pd.Series
    score_name: str
    prior_sample_size: float | None
    method: str
    optimal: bool
    """Whether no allowed graph can score better, counting ``edge_odds``."""
    edge_odds: float = 1.0
    """The prior odds of each edge. The search added their log for each edge; ``score`` is without it."""
    random_seed: int | None = None
    """None if nothing was drawn."""
    data_checksum: str | None = None

    @property
    def graph(self) -> nx.DiGraph:
        return network_graph(self.parents)

    def __repr__(self) -> str:
        found = "the exact optimum" if self.optimal else f"the best found by {self.method}"
        if self.edge_odds != 1:
            found += f" at prior odds of {self.edge_odds:.2g} an edge"
        lines = [f"  {', '.join(family)} -> {node}" for node, family in self.parents.items() if family]
        return "\n".join([f"LearnedNetwork: {self.score_name} score {self.score:.2f}, {found}", *lines])


@checked
def learn_network(
    table: Any,
    *,
    score: str = "bic",
    prior_sample_size: float | None = None,
    method: Literal["auto", "exact", "hill_climbing", "tabu", "annealing"] = "auto",
    restarts: int | None = None,
    start: Graph = None,
    required: Graph = None,
    forbidden: Graph = None,
    max_parents: int | None = None,
    edge_odds: float | None = None,
    kind: Kind = "auto",
    states: Any = None,
    random_seed: Any = None,
) -> LearnedNetwork:
    """Search for the graph with the highest score, preferring sparse graphs where rows are few.

    Scores other than K2 cannot tell Markov equivalent graphs apart, so read the directions of the result
    through its CPDAG, `equivalence_class`.

    Parameters
    ----------
    table, score, prior_sample_size, kind, states
        As for `score_network`.
    method
        ``"exact"`` is dynamic programming, for up to 22 nodes. ``"hill_climbing"`` takes the best change of
        one edge until none helps, and ``"tabu"`` goes on past local maxima. ``"annealing"`` takes random
        changes at a falling temperature. ``"auto"`` is exact up to 13 nodes and tabu beyond.
    restarts
        How many times to perturb the best graph and search again: by default 200 for tabu, else none.
    start
        The graph to search from; by default the required edges alone.
    required, forbidden
        Edges, as (parent, child) pairs or in any form of graph. A forbidden edge may still occur reversed.
    max_parents
        The most parents that a node may have. Under the Gaussian BIC the default is one for every five rows.
    edge_odds
        The prior odds of each edge, whose log the search adds to the score. The default, the lesser of 1 and
        5 √rows / pairs of columns, keeps chance edges few on a wide table. With 1 the score alone decides.
    random_seed
        A whole number or a Generator, to repeat the result.

    Returns
    -------
    LearnedNetwork
        The ``graph``, its ``score``, and whether it is known to be ``optimal``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> cells = lb.read_table(lb.example_data("pathway.csv"))
    >>> best = lb.learn_network(cells)
    >>> best.optimal, best.graph.to_undirected().has_edge("ligand", "receptor")
    (True, True)
    """
    seed = resolve_seed(random_seed)
    scorer = Scorer(table, score, prior_sample_size, kind, states)
    if not scorer.data.rows:
        raise InputError("The table has no complete rows to learn from. Drop the columns with most gaps.")
    constraints = scorer.constraints(required, forbidden, max_parents)
    odds = scorer.default_edge_odds() if edge_odds is None else checked_edge_odds(edge_odds)
    local = restarts is not None or start is not None
    if method == "auto":
        method = "exact" if len(scorer.nodes) <= _QUICK_EXACT_NODES and not local else "tabu"
    if method != "exact":
        count = _RESTARTS[method] if restarts is None else whole_number(restarts, "restarts", minimum=0)
        rng = np.random.default_rng(seed)
        best = _local_search(
            scorer, constraints, math.log(odds), _start(scorer, constraints, start), method, count, rng
        )
    elif local:
        raise InputError('The exact method has no restarts or start. Leave them out, or use method="tabu".')
    else:
        best = _exact(scorer, constraints, math.log(odds))
    parents = scorer.parents(best)
    terms = scorer.by_node(parents)
    return LearnedNetwork(
        parents=parents,
        score=float(terms.sum()),
        node_scores=terms,
        score_name=scorer.name,
        prior_sample_size=scorer.prior_sample_size,
        method=method,
        optimal=method == "exact",
        edge_odds=odds,
        random_seed=None if method == "exact" else seed,
        data_checksum=scorer.checksum,
    )


def _start(scorer: Scorer, constraints: Constraints, start: Graph) -> NDArray:
    graph = edge_matrix(scorer.nodes, start, "start") | constraints.required
    as_parents(scorer.parents(graph))  # refuses a cycle
    if (graph & constraints.forbidden).any() or graph.sum(axis=1).max() > constraints.max_parents:
        raise InputError("start has a forbidden edge or more than max_parents parents. Remove those edges.")
    return graph


def _local_search(
    scorer: Scorer,
    constraints: Constraints,
    log_odds: float,
    graph: NDArray,
    method: str,
    restarts: int,
    rng: np.random.Generator,
) -> NDArray:
    nodes = len(graph)
    slots = 2 ** min(_MAX_CACHE_BITS, math.ceil(math.log2(100 * nodes**2)))
    keys = rng.integers(2**63, size=nodes)
    cache = np.zeros(slots, np.int64), np.zeros(slots)
    search = SearchState(constraints.movable, constraints.max_parents, log_odds, keys, *cache)
    tabu = _TABU_LENGTH if method == "tabu" else 0
    best, best_scores = graph, np.full((nodes, nodes), -np.inf)
    for restart in range(restarts + 1):
        graph = _perturb(best, constraints, rng) if restart else graph
        if method == "annealing":
            temperatures = np.geomspace(max(1.0, scorer.data.rows / 20), 0.5, 100)
            anneal(scorer.data, search, graph, temperatures, 10 * nodes**2, rng)
        stale = (graph != best).any(axis=1) | (restart == 0)
        graph, scores = hill_climb(scorer.data, search, graph, best_scores.copy(), stale, tabu, rng)
        if scores.trace() > best_scores.trace() - TOLERANCE:
            best, best_scores = graph, scores
    return best


def _perturb(best: NDArray, constraints: Constraints, rng: np.random.Generator) -> NDArray:
    """Delete the edges around one node, and put some of them back reversed."""
    graph, movable = best.copy(), constraints.movable
    linked = graph | graph.T
    degrees = linked.sum(axis=1) + 0.1
    node = rng.choice(len(graph), p=degrees / degrees.sum())
    near = linked[node] | (np.arange(len(graph)) == node)
    if rng.random() < 0.5:
        near |= linked[near].any(axis=0) & (rng.random(len(graph)) < 0.5)
    edges = rng.permutation(np.argwhere(graph & movable & near & near[:, None]))
    graph[tuple(edges.T)] = False
    for child, parent in edges:
        if (
            rng.random() < 0.5
            and movable[parent, child]
            and graph[parent].sum() < min(2, constraints.max_parents)
        ):
            graph[parent, child] = not far_ancestors(graph)[child, parent]
    return graph


def _exact(scorer: Scorer, constraints: Constraints, log_odds: float) -> NDArray:
    """The optimal graph, child by parent, by the dynamic programme of Silander and Myllymäki (2006)."""
    nodes = len(scorer.nodes)
    if nodes > MAX_EXACT_NODES:
        raise InputError(
            f'The exact method takes up to {MAX_EXACT_NODES} nodes, not {nodes}. Use method="tabu".'
        )
    best = np.empty((nodes, 2 ** (nodes - 1)))
    max_cells = _max_useful_cells(scorer, constraints) if log_odds <= 0 else math.inf
    for node, (masks, scores) in enumerate(parent_sets(scorer, constraints, max_cells)):
        weighed = scores + (log_odds - _ROUNDING) * np.bitwise_count(masks)
        best[node] = subset_table(node, nodes, masks, weighed, add=False)
    sinks, graph, rest = best_sinks(best), np.zeros((nodes, nodes), dtype=bool), 2**nodes - 1
    while rest:
        node = int(sinks[rest])
        family = rest = rest ^ (1 << node)
        for parent in range(nodes):
            if best[node, without(family & ~(1 << parent), node)] == best[node, without(family, node)]:
                family &= ~(1 << parent)
        graph[node] = family >> np.arange(nodes) & 1
    return graph


def _max_useful_cells(scorer: Scorer, constraints: Constraints) -> float:
    """Under BIC, a larger family costs more in penalty than even a perfect prediction of the node gains."""
    data = scorer.data
    if data.kind != BIC or data.rows < 2:
        return math.inf
    required_cells = np.where(constraints.required, data.sizes, 1.0).prod(axis=1)
    gain = 2 * data.rows * np.log(data.sizes) / (np.maximum(data.sizes - 1, 1) * math.log(data.rows))
    return float((data.sizes * (required_cells + gain)).max())
