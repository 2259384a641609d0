"""Random networks, and answers by listing every state or every graph."""

import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np

import likebayes_pm as lb


def random_graph(rng, nodes, density=0.5):
    """Parents by node. Neither the nodes nor their parents are listed in topological order."""
    order = [f"n{i}" for i in rng.permutation(nodes)]
    parents = {node: [p for p in order[:i] if rng.random() < density] for i, node in enumerate(order)}
    return {node: tuple(map(str, rng.permutation(parents[node]))) for node in sorted(order)}


def random_network(seed, nodes=6, zeros=0.2, sizes=(1, 2, 2, 3, 4), density=0.5):
    """A network and its tables as arrays."""
    rng = np.random.default_rng(seed)
    parents = random_graph(rng, nodes, density)
    size = {node: rng.choice(sizes) for node in parents}
    tables = {}
    for node, family in parents.items():
        table = rng.uniform(0.1, 1, [size[member] for member in (*family, node)])
        table[(rng.random(table.shape) < zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
        tables[node] = table / table.sum(axis=-1, keepdims=True)
    return lb.discrete_network(parents, tables), tables


def full_joint(parents, tables):
    """The probability of every joint state, with one axis a node."""
    axis = {node: place for place, node in enumerate(parents)}
    operands = [(tables[node], [axis[m] for m in (*parents[node], node)]) for node in parents]
    return np.einsum(*itertools.chain(*operands), list(axis.values()))


def restrict(joint, codes):
    """The joint with zeros wherever it contradicts a code; -1 says nothing."""
    kept = np.zeros_like(joint)
    cells = tuple(slice(None) if code < 0 else code for code in codes)
    kept[cells] = joint[cells]
    return kept


def every_dag(nodes):
    pairs = list(itertools.combinations(nodes, 2))
    for ways in itertools.product((0, 1, -1), repeat=len(pairs)):
        graph = nx.DiGraph()
        graph.add_nodes_from(nodes)
        graph.add_edges_from(pair[::way] for pair, way in zip(pairs, ways, strict=True) if way)
        if nx.is_directed_acyclic_graph(graph):
            yield graph


def family_score(table, node, parents, score, prior_sample_size=1):
    """A discrete score from its definition; the Bayesian ones by predicting each row from those before."""
    r, q = table[node].nunique(), math.prod(table[parent].nunique() for parent in parents)
    rows = [tuple(row) for row in table[[*parents, node]].to_numpy()]
    if score == "bic":
        cells, margins = Counter(rows), Counter(row[:-1] for row in rows)
        fit = sum(math.log(cells[row] / margins[row[:-1]]) for row in rows)
        return fit - math.log(len(rows)) / 2 * q * (r - 1)
    prior, seen, total = 1 if score == "k2" else prior_sample_size / (q * r), Counter(), 0.0
    for row in rows:
        total += math.log((seen[row] + prior) / (seen[row[:-1]] + r * prior))
        seen.update([row, row[:-1]])
    return total
