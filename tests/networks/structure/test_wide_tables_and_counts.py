"""What the ordinary call concludes from counts, wide tables and other units, and what it refuses."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb


def noise(rows, columns, seed=1):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, columns))).add_prefix("g")


def skeleton(found):
    return set(map(frozenset, found.graph.edges))


@pytest.mark.parametrize(
    "call", [lb.edge_probabilities, lb.learn_network, lambda t: lb.bayesian_network(t, [])]
)
@pytest.mark.parametrize(("mean", "rows"), [(3.0, 200), (0.7, 40)])
def test_small_counts_need_a_kind(call, mean, rows):
    table = pd.DataFrame(np.random.default_rng(7).poisson(mean, (rows, 2)), columns=["a", "b"])
    with pytest.raises(lb.InputError, match='kind="gaussian" for counts'):
        call(table)


def test_counts_declared_gaussian_are_linked_and_codes_need_no_kind():
    rng = np.random.default_rng(7)
    a = rng.poisson(3, 200)
    table = pd.DataFrame({"a": a, "b": rng.poisson(1 + 0.6 * a)})
    assert lb.edge_probabilities(table, kind="gaussian").to_numpy().sum() > 0.999
    assert lb.graph_posterior(table % 3).score_name == "bdeu"


@pytest.mark.parametrize("options", [{}, {"max_parents": 3}, {"score": "bge_scaled"}])
def test_a_wide_table_gives_its_strong_edges_and_few_others(options):
    table = noise(30, 50)
    assert len(skeleton(lb.learn_network(table, random_seed=1, restarts=1, **options))) <= 5  # of 1,225
    table["g1"] += 2 * table["g0"]
    table["g3"] -= 2 * table["g2"]
    found = skeleton(lb.learn_network(table, random_seed=1, restarts=1, **options))
    assert {frozenset(["g0", "g1"]), frozenset(["g2", "g3"])} <= found


def test_both_searches_maximise_the_score_plus_the_log_odds_of_the_edges():
    table, odds = noise(12, 4, seed=3), 3.0
    graphs = lb.graph_posterior(table, score="bic", edge_odds=odds).top(1)
    best = lb.network_graph(graphs.graph[0])
    expected = lb.score_network(table, best) + len(best.edges) * math.log(odds)
    for method in ("exact", "tabu"):
        found = lb.learn_network(table, method=method, edge_odds=odds, random_seed=1)
        assert found.score == pytest.approx(lb.score_network(table, found))
        assert found.score + len(found.graph.edges) * math.log(odds) == pytest.approx(expected)


def test_a_wide_table_without_a_maximum_is_refused():
    table = noise(10, 12)
    with pytest.raises(lb.InputError, match="Lower max_parents"):
        lb.learn_network(table, max_parents=9)
    with pytest.raises(lb.InputError, match="linear function"):
        lb.learn_network(table.assign(copy=2 * table.g0))
    with pytest.raises(lb.InputError, match="linear function"):
        lb.learn_network(table.assign(total=table.g0 + table.g1))


@pytest.mark.parametrize("score", ["bic", "bge_scaled"])
def test_edges_do_not_depend_on_units_offsets_or_order(score):
    table = noise(40, 5).cumsum(axis=1)
    other = (table * [1e-9, 1e9, 1, -3, 1] + [0, 0, 1e8, 0, 0]).iloc[::-1, ::-1]
    edges = lb.edge_probabilities(table, score=score)
    moved = lb.edge_probabilities(other, score=score).loc[edges.index, edges.columns]
    np.testing.assert_allclose(moved, edges, atol=1e-6)  # the offset leaves eight digits
    assert lb.markov_equivalent(lb.learn_network(table, score=score), lb.learn_network(other, score=score))


def test_networks_for_two_conditions_share_the_priors_of_the_pooled_one():
    table = noise(40, 2)
    with pm.Model() as model:
        lb.bayesian_network(table[:15], "g0 -> g1", name="control")
        lb.bayesian_network(table[15:], "g0 -> g1", name="treated")
    for name in ("control", "treated"):
        np.testing.assert_allclose(model[f"{name}::centre"].get_value(), table.mean())
        np.testing.assert_allclose(model[f"{name}::spread"].get_value(), table.std())


def test_work_that_cannot_fit_in_memory_is_refused():
    network = lb.read_network(lb.example_data("pathway.bif"))
    for call in (
        lambda: network.simulate(10**12),
        lambda: lb.gaussian_network("A -> B", weight=1.0).simulate(10**12),
        lambda: network.gibbs(draws=10**8, chains=1000),
        lambda: lb.graph_posterior(noise(20, 8), draws=10**8, chains=1000),
    ):
        with pytest.raises(lb.InputError):
            call()
