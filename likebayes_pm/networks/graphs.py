"""Directed acyclic graphs (DAGs) as users give them; d-separation, Markov blankets and CPDAGs."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import networkx as nx
import pandas as pd

from likebayes_pm.core.checks import refuse_entries, whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.result import Result

type Graph = Any
"""A graph in any form that `network_graph` reads."""

type Parents = dict[str, tuple[str, ...]]

MAX_NODES = 10_000

_FORMS = (
    'Give a networkx DiGraph, a list of (parent, child) pairs, text such as "A -> B -> C, A -> D", '
    "or a mapping from each node to its parents."
)


def network_graph(graph: Graph) -> nx.DiGraph:
    """Read a directed acyclic graph and return it as a networkx ``DiGraph``, with names as strings.

    Parameters
    ----------
    graph
        Text such as ``"A -> B -> C, A -> D, E"`` or bnlearn's ``"[A][B|A][C|A:B]"``; a list of (parent, child)
        pairs; a mapping from each node to its *parents*; an adjacency DataFrame, parent by child; a
        ``DiGraph``; a network; or the result of `learn_network`.

    Returns
    -------
    networkx.DiGraph

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> sorted(lb.network_graph("A -> B -> C").edges)
    [('A', 'B'), ('B', 'C')]
    """
    return _digraph(as_parents(graph))


def _digraph(parents: Parents) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from(edges_of(parents))
    return graph


def edges_of(parents: Parents) -> list[tuple[str, str]]:
    return [(parent, child) for child, family in parents.items() for parent in family]


def as_parents(graph: Graph) -> Parents:
    """Each node's parents, in the order given, after checking that there is no cycle."""
    nodes, edges = nodes_and_edges(graph)
    found: dict[str, dict[str, None]] = {node: {} for node in [*nodes, *itertools.chain(*edges)]}
    if len(found) > MAX_NODES:
        raise InputError(f"The graph has {len(found):,} nodes; the limit is {MAX_NODES:,}. Use a part of it.")
    for parent, child in edges:
        found[child][parent] = None
    parents = {node: tuple(family) for node, family in found.items()}
    if not nx.is_directed_acyclic_graph(directed := _digraph(parents)):
        cycle = [parent for parent, _ in nx.find_cycle(directed)]
        raise InputError(
            f"The graph has the cycle {' -> '.join([*cycle, cycle[0]])}. Remove one of its edges."
        )
    return parents


def nodes_and_edges(graph: Graph) -> tuple[list[str], list[tuple[str, str]]]:
    """The nodes that ``graph`` names outright, and its edges, which may form cycles."""
    nodes: Iterable[Any] = ()
    if isinstance(graph, str):
        nodes, edges = _parse(graph)
    elif isinstance(graph, nx.Graph):
        if not graph.is_directed():
            raise InputError(f"The graph is undirected. {_FORMS}")
        nodes, edges = graph, [(parent, child) for child in graph for parent in graph.pred[child]]
    elif isinstance(graph, pd.DataFrame):
        if set(graph.index) != set(graph.columns):
            raise InputError(f"An adjacency table needs the same nodes as rows and as columns. {_FORMS}")
        rule = "An adjacency table holds 0 and 1; compare probabilities with a threshold first."
        refuse_entries(~graph.isin([0, 1]), graph, "graph", rule, [list(graph.index), list(graph.columns)])
        nodes, edges = graph.columns, [(p, c) for c in graph.columns for p in graph.index[graph[c] == 1]]
    elif isinstance(parents := getattr(graph, "parents", graph), Mapping):
        nodes, edges = parents, [(p, child) for child, family in parents.items() for p in names(family)]
    elif isinstance(graph, Iterable):
        edges = list(graph)
        for edge in edges:
            if isinstance(edge, str | set | frozenset) or not hasattr(edge, "__len__") or len(edge) != 2:
                raise InputError(f"The edge {edge!r} is not a (parent, child) pair. {_FORMS}")
    else:
        raise InputError(f"The graph is {graph!r}. {_FORMS}")
    return [str(node) for node in nodes], [(str(parent), str(child)) for parent, child in edges]


def _parse(text: str) -> tuple[list[str], list[tuple[str, str]]]:
    nodes: list[str] = []
    edges: list[tuple[str, str]] = []
    if re.fullmatch(r"(?:\s*\[[^\[\]|]+(?:\|[^\[\]|]+)?\])+\s*", text):
        for child, family in re.findall(r"\[([^\]|]+)\|?([^\]]*)\]", text):
            nodes.append(child.strip())
            edges += [(parent.strip(), nodes[-1]) for parent in family.split(":") if family]
    else:
        for part in filter(str.strip, re.split(r"[,;\n]", text)):
            path = [name.strip() for name in re.split("->|→", part)]
            if any(re.search(r"<-|^\[|[|>]|-$", name) or not name for name in path):
                raise InputError(f"The graph has {part.strip()!r}, which is not a path. {_FORMS}")
            nodes += path
            edges += itertools.pairwise(path)
    if not all(itertools.chain(nodes, *edges)):
        raise InputError(f"The graph {text!r} has an empty name. {_FORMS}")
    return nodes, edges


def names(nodes: Any) -> list[str]:
    """One name, several or None, as a list."""
    if nodes is None:
        return []
    if isinstance(nodes, str) or not isinstance(nodes, Iterable):
        return [str(nodes)]
    found = [str(node) for node in nodes]
    return sorted(found) if isinstance(nodes, set | frozenset) else found


def known_nodes(nodes: Any, known: Any, what: str) -> list[str]:
    """Like `names`, but refuse a name that is not in ``known``."""
    found = names(nodes)
    if unknown := [node for node in found if node not in known]:
        raise InputError(
            f"{what} names {listing(unknown)}, but the nodes are {listing(known, 20)}. Use those."
        )
    return found


def topological_order(parents: Parents) -> list[str]:
    return list(nx.topological_sort(_digraph(parents)))


def adjacency_matrix(graph: Graph) -> pd.DataFrame:
    """A table, parent by child, with 1 for an edge and 0 for none."""
    matrix = nx.to_pandas_adjacency(network_graph(graph), dtype=int)
    return matrix.rename_axis(index="parent", columns="child")


def d_separated(graph: Graph, first: Any, second: Any, given: Any = None) -> bool:
    """Whether ``given`` d-separates ``first`` from ``second``, so that the graph makes them independent.

    Parameters
    ----------
    graph
        In any form that `network_graph` reads.
    first, second, given
        Each is a node or several nodes.

    Returns
    -------
    bool

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.d_separated("A -> C, B -> C", "A", "B"), lb.d_separated("A -> C, B -> C", "A", "B", given="C")
    (True, False)
    """
    directed = network_graph(graph)
    groups = [
        set(known_nodes(nodes, directed, what))
        for nodes, what in [(first, "first"), (second, "second"), (given, "given")]
    ]
    if shared := set().union(*(a & b for a, b in itertools.combinations(groups, 2))):
        raise InputError(f"{listing(sorted(shared))} is in two of first, second and given. Keep it in one.")
    starts, ends, known = groups
    # Shachter's (1998) Bayes ball. nx.is_d_separator queues a node again and again, and can take exponential time.
    waiting = [(node, True) for node in starts]
    seen = set(waiting)
    while waiting:
        node, from_child = waiting.pop()
        onward = [] if node in known else [(child, False) for child in directed.succ[node]]
        if from_child != (node in known):
            onward += [(parent, True) for parent in directed.pred[node]]
        waiting += [visit for visit in onward if visit not in seen]
        seen.update(onward)
    return ends.isdisjoint(node for node, _ in seen)


def markov_blanket(graph: Graph, node: str) -> set[str]:
    """The node's parents, its children and their other parents: given these, no other node tells of it."""
    moral = moral_graph(graph)
    return set(moral[known_nodes([node], moral, "node")[0]])


def moral_graph(graph: Graph) -> nx.Graph:
    """The undirected graph with every edge of ``graph``, and one between any two parents of a child."""
    return nx.moral_graph(network_graph(graph))


def equivalence_class(graph: Graph) -> nx.DiGraph:
    """The CPDAG (completed partially directed acyclic graph) of the graphs Markov equivalent to ``graph``.

    A compelled edge, which they all direct the same way, appears once, and a reversible one in both directions.
    Edges are labelled by the algorithm of Chickering (1995).
    """
    parents = as_parents(graph)
    rank = {node: place for place, node in enumerate(topological_order(parents))}
    compelled: dict[str, set[str]] = {}
    for child in rank:
        family = compelled[child] = set(parents[child])
        if family:
            last = max(family, key=rank.__getitem__)
            if compelled[last] <= family and family <= {last, *parents[last]}:
                compelled[child] = compelled[last]
    found = _digraph(parents)
    found.add_edges_from((child, p) for p, child in edges_of(parents) if p not in compelled[child])
    return found


def markov_equivalent(first: Graph, second: Graph) -> bool:
    """Whether two graphs have the same CPDAG, so that no observations can tell them apart."""
    return set(equivalence_class(first).edges) == set(equivalence_class(second).edges)


def parameter_count(graph: Graph, states: Any = None) -> int:
    """The number of free parameters of a network on ``graph``.

    ``states`` is the number of states of every node, a mapping from each node to its number or its labels,
    or ``"gaussian"``. A network brings its own.
    """
    parents = as_parents(graph)
    if states is None and isinstance(graph, Result):
        states = "gaussian" if hasattr(graph, "sd") else getattr(graph, "states", None)
    if isinstance(states, str) and states == "gaussian":
        return sum(len(family) + 2 for family in parents.values())
    given = {str(n): s for n, s in states.items()} if isinstance(states, Mapping) else {}
    sizes = {}
    for node in parents:
        size: Any = given.get(node) if given else states
        sizes[node] = whole_number(len(size) if hasattr(size, "__len__") else size, f"states of {node!r}")
    return sum((sizes[node] - 1) * math.prod(sizes[p] for p in family) for node, family in parents.items())
