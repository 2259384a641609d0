"""Graph questions against their definitions."""

import itertools
from collections import defaultdict

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import likebayes_pm as lb
from tests.networks.oracles import every_dag, full_joint, random_network

FIGURE_11 = "U -> V -> W, Y -> V, U -> X"
EDGES = [("U", "V"), ("V", "W"), ("Y", "V"), ("U", "X")]


@pytest.mark.parametrize(
    "form",
    [
        FIGURE_11,
        "U->V;V->W\nY->V,U->X,",
        "[U][Y][V|U:Y][W|V][X|U]",
        EDGES,
        np.array(EDGES),
        nx.DiGraph(EDGES),
        {"V": ["U", "Y"], "W": "V", "X": {"U"}, "U": None},
        lb.adjacency_matrix(EDGES).iloc[::-1],
    ],
)
def test_every_form_gives_the_same_graph(form):
    assert set(lb.network_graph(form).edges) == set(EDGES)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("A -> B -> C -> A", "cycle A -> B -> C -> A"),
        ("A -> A", "cycle A -> A"),
        ("A <- B", "not a path"),
        ("A --> B", "not a path"),
        ("A -> ", "not a path"),
        ("[A][B|A", "not a path"),
        (["AB"], "not a .parent, child. pair"),
        (nx.Graph(EDGES), "undirected"),
        (pd.DataFrame([[0, 0.7], [0.3, 0]], list("AB"), list("AB")), "threshold"),
        (None, "Give a networkx"),
        (dict.fromkeys(range(10_001), ()), "limit is 10,000"),
    ],
)
def test_bad_graphs_are_refused(graph, message):
    with pytest.raises(lb.InputError, match=message):
        lb.network_graph(graph)


@given(st.lists(st.sampled_from([*"AB[]|:,; \n-><", "->", "[A]", "[B|A]"]), max_size=12).map("".join))
def test_any_text_is_a_graph_or_a_clear_error(text):
    try:
        graph = lb.network_graph(text)
    except lb.InputError:
        return
    assert nx.is_directed_acyclic_graph(graph)
    assert all(node and node in text for node in graph)


def test_figure_11():
    assert lb.d_separated(FIGURE_11, "W", ["U", "X"], given="V")
    assert lb.d_separated(FIGURE_11, "U", "Y")
    assert not lb.d_separated(FIGURE_11, "U", "Y", given="W")
    assert lb.markov_blanket(FIGURE_11, "U") == {"V", "X", "Y"}
    assert {frozenset(e) for e in lb.moral_graph(FIGURE_11).edges} == {*map(frozenset, [*EDGES, "UY"])}
    assert lb.adjacency_matrix(FIGURE_11).loc["U"].to_dict() == {"U": 0, "V": 1, "W": 0, "Y": 0, "X": 1}
    with pytest.raises(lb.InputError, match="'Z'"):
        lb.markov_blanket(FIGURE_11, "Z")


def test_parameter_counts_of_the_textbook():
    length, k = 6, 4
    assert lb.parameter_count(nx.path_graph(length, nx.DiGraph), k) == k - 1 + (length - 1) * k * (k - 1)
    assert lb.parameter_count(itertools.combinations(range(length), 2), k) == k**length - 1
    assert lb.parameter_count("A -> B", {"A": 3, "B": ["x", "y"]}) == 2 + 3
    assert lb.parameter_count(FIGURE_11, "gaussian") == 2 * 5 + 4


@pytest.mark.parametrize("seed", range(4))
def test_d_separation_is_independence(seed):
    network, tables = random_network(seed, nodes=4, zeros=0, sizes=(2, 3))
    joint, nodes = full_joint(network.parents, tables), list(network.parents)
    for a, b, c, d in itertools.permutations(range(4)):
        p = joint.transpose(a, b, c, d).sum(axis=3)
        independent = np.allclose(p * p.sum(axis=(0, 1)), p.sum(axis=0) * p.sum(axis=1)[:, None], atol=1e-12)
        assert lb.d_separated(network, nodes[a], nodes[b], nodes[c]) == independent


def test_an_equivalence_class_is_the_union_of_its_graphs():
    classes = defaultdict(list)
    for graph in every_dag("ABCD"):
        skeleton = frozenset(map(frozenset, graph.edges))
        pairs = ((frozenset(pair), c) for c in graph for pair in itertools.combinations(graph.pred[c], 2))
        classes[skeleton, frozenset(v for v in pairs if v[0] not in skeleton)].append(graph)
    assert len(classes) == 185
    for members in classes.values():
        union = {edge for graph in members for edge in graph.edges}
        assert all(set(lb.equivalence_class(graph).edges) == union for graph in members)
    assert lb.markov_equivalent("A -> B -> C", "C -> B -> A")
    assert not lb.markov_equivalent("A -> B -> C", "A -> B, C -> B")


def test_d_separation_equals_separation_in_the_moral_graph_of_the_ancestors():
    rng = np.random.default_rng(0)
    for _ in range(300):
        graph = lb.network_graph(
            {child: [p for p in range(child) if rng.random() < 0.3] for child in range(8)}
        )
        first, second, *given = map(str, rng.permutation(8)[: rng.integers(2, 6)])
        asked = {first, second, *given}
        moral = nx.moral_graph(graph.subgraph(asked.union(*(nx.ancestors(graph, node) for node in asked))))
        moral.remove_nodes_from(given)
        assert lb.d_separated(graph, first, second, given) != nx.has_path(moral, first, second)


def test_d_separation_does_not_walk_every_path():
    ladder = {node: range(max(node - 2, 0), node) for node in range(1000)}
    assert not lb.d_separated(ladder, 0, 999, given=500)
    assert lb.d_separated(ladder, 0, 999, given=[500, 501])
