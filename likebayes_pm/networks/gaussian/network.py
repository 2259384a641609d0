"""A linear Gaussian network with known parameters, and the questions that it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.supports import POSITIVE, REAL, Support
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import generator
from likebayes_pm.networks.discrete.network import Evidence, NetworkQuery, checked_row_count, interventions
from likebayes_pm.networks.gaussian.likelihood_kernels import condition_rows
from likebayes_pm.networks.graphs import Graph, Parents, as_parents, edges_of, known_nodes, network_graph
from likebayes_pm.networks.states import by_node

MAX_GAUSSIAN_NODES = 2000
# Setting a node is the same as cutting it from its parents and seeing it. At this sd, that has a density of 1.
SD_OF_SET_NODE = 1 / np.sqrt(2 * np.pi)


def edge_label(edge: Any) -> str:
    return " -> ".join(map(str, edge)) if isinstance(edge, tuple) else edge


def by_edge(given: Any) -> Any:
    """Weights whose keys are (parent, child) pairs, keyed by the labels of the edges instead."""
    keyed = isinstance(given, Mapping) or (isinstance(given, pd.Series) and given.index.nlevels == 2)
    return {edge_label(edge): value for edge, value in given.items()} if keyed else given


def edge_array(nodes: list[str], edges: list[tuple[str, str]]) -> NDArray:
    """The positions of each edge's parent and child."""
    if len(nodes) > MAX_GAUSSIAN_NODES:
        raise InputError(
            f"A Gaussian network may have {MAX_GAUSSIAN_NODES:,} nodes, not {len(nodes):,}. Drop some."
        )
    place = {node: place for place, node in enumerate(nodes)}
    return np.array([[place[parent], place[child]] for parent, child in edges], np.int64).reshape(-1, 2)


def simulate_rows(
    rng: np.random.Generator, intercept: NDArray, weight: NDArray, sd: NDArray, edges: NDArray, rows: int
) -> NDArray:
    values = rng.normal(intercept, sd, (rows, len(sd))).T.copy()
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(zip(*edges.T.tolist(), weight, strict=True))
    for child in nx.topological_sort(graph):
        for parent, edge in graph.pred[child].items():
            values[child] += edge["weight"] * values[parent]
    return values.T


def evidence_row(nodes: list[str], evidence: Evidence) -> NDArray:
    """The evidence as one row of data."""
    given = by_node(evidence, "evidence")
    known_nodes(given, nodes, "The evidence")
    return as_numbers([given.get(node) for node in nodes], "evidence", missing=True, labels=[nodes])[None]


def condition(row: NDArray, *parameters: NDArray) -> tuple[float, NDArray, NDArray]:
    """The log density of one row, and the mean and covariance of all the nodes given it."""
    terms, filled, covariance = condition_rows(row, *map(np.array, parameters), np.ones(1))
    return float(terms[0]), filled[0], covariance


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GaussianNetwork(Result):
    """A linear Gaussian network. Make one with `gaussian_network` or `fitted_network`."""

    parents: Parents
    intercept: pd.Series
    weight: pd.Series
    """By edge, labelled ``"parent -> child"``."""
    sd: pd.Series

    @property
    def graph(self) -> nx.DiGraph:
        return network_graph(self.parents)

    def _parameters(self) -> tuple[NDArray, ...]:
        nodes, edges = list(self.parents), edges_of(self.parents)
        series = self.intercept[nodes], self.weight[list(map(edge_label, edges))], self.sd[nodes]
        return *(values.to_numpy(float) for values in series), edge_array(nodes, edges)

    def _after(self, do: Mapping[str, Any], sd: float) -> "GaussianNetwork":
        """The network in which each node of ``do`` has no parents, and is normal around its given value."""
        nodes, intercept, spread = list(do), self.intercept.copy(), self.sd.copy()
        intercept[nodes], spread[nodes] = as_numbers(list(do.values()), "do", labels=[nodes]), sd
        return replace(self, parents=self.parents | dict.fromkeys(do, ()), intercept=intercept, sd=spread)

    def query(self, evidence: Evidence = None, *, do: Evidence = None) -> NetworkQuery:
        """The exact mean and sd of every node given ``{node: value}``, and the density of that evidence.

        ``do`` sets nodes by intervention, which cuts them from their parents. The evidence is seen afterwards.
        """
        if do := interventions(do, self.parents, evidence):
            return self._after(do, SD_OF_SET_NODE).query(by_node(evidence, "evidence") | do)
        log_density, mean, covariance = condition(
            evidence_row(list(self.parents), evidence), *self._parameters()
        )
        moments = zip(self.parents, mean.tolist(), np.sqrt(covariance.diagonal()).tolist(), strict=True)
        return NetworkQuery(
            marginals={n: {"mean": m, "sd": s} for n, m, s in moments}, log_evidence=log_density
        )

    def covariance(self, evidence: Evidence = None, *, do: Evidence = None) -> pd.DataFrame:
        """The covariance of the nodes given the evidence. With the means, it is their joint distribution."""
        if do := interventions(do, self.parents, evidence):
            return self._after(do, SD_OF_SET_NODE).covariance(by_node(evidence, "evidence") | do)
        nodes = list(self.parents)
        return pd.DataFrame(condition(evidence_row(nodes, evidence), *self._parameters())[2], nodes, nodes)

    def simulate(self, rows: int, *, do: Evidence = None, random_seed: Any = None) -> pd.DataFrame:
        """Independent rows drawn from the network. ``do`` sets nodes by intervention."""
        if do := interventions(do, self.parents):
            return self._after(do, 0.0).simulate(rows, random_seed=random_seed)
        intercept, weight, sd, edges = self._parameters()
        rng, rows = generator(random_seed), checked_row_count(rows, len(sd), bytes_per_cell=16)
        return pd.DataFrame(
            simulate_rows(rng, intercept, weight, sd, edges, rows), columns=list(self.parents)
        )

    def __repr__(self) -> str:
        lines = [f"GaussianNetwork of {len(self.parents)} nodes and {len(self.weight)} edges"]
        for node, family in self.parents.items():
            terms = "".join(f" {self.weight[edge_label((p, node))]:+.4g} {p}" for p in family)
            lines.append(f"  {node} ~ Normal({self.intercept[node]:.4g}{terms}, sd {self.sd[node]:.4g})")
        return "\n".join(lines)


def gaussian_network(graph: Graph, *, weight: Any, intercept: Any = 0.0, sd: Any = 1.0) -> GaussianNetwork:
    """A network in which each node is normal around ``intercept`` plus the weighted sum of its parents.

    Parameters
    ----------
    graph
        In any form that `network_graph` reads.
    weight
        A number for each (parent, child), or one for all.
    intercept, sd
        A number for each node, or one for all.

    Returns
    -------
    GaussianNetwork

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> network = lb.gaussian_network("A -> B", weight=2.0)
    >>> round(network.query({"B": 3.0}).marginals["A"]["mean"], 3)
    1.2
    """
    parents = as_parents(graph)

    def series(name: str, given: Any, labels: list[str], support: Support) -> pd.Series:
        values = as_numbers(by_label(given, [labels], name), name)
        if values.shape not in {(), (len(labels),)}:
            raise InputError(f"{name} has shape {values.shape}. Give one number, or {len(labels)} by label.")
        values = support.check(np.broadcast_to(values, len(labels)), name, [labels])
        return pd.Series(values, labels, name=name, copy=True)

    return GaussianNetwork(
        parents=parents,
        intercept=series("intercept", intercept, list(parents), REAL),
        weight=series("weight", by_edge(weight), list(map(edge_label, edges_of(parents))), REAL),
        sd=series("sd", sd, list(parents), POSITIVE),
    )
