"""Exact queries and Gibbs sampling against the full joint table and the reference values."""

import itertools
import math

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from tests.networks.oracles import full_joint, random_network, restrict

COPY = lb.discrete_network("A -> B", {"A": [0.5, 0.5], "B": np.eye(2)})
EITHER = lb.discrete_network(
    "A -> either, B -> either -> test",
    {"A": [0.95, 0.05], "B": [0.9, 0.1], "either": np.eye(2)[[0, 1, 1, 1]], "test": [[0.9, 0.1], [0.2, 0.8]]},
)


def grid(side):
    parents = {
        f"{i},{j}": [f"{i - 1},{j}"] * (i > 0) + [f"{i},{j - 1}"] * (j > 0) for i, j in np.ndindex(side, side)
    }
    rows = np.array([[0.7, 0.3], [0.5, 0.5], [0.5, 0.5], [0.3, 0.7]])
    return lb.discrete_network(parents, {n: [rows[1], rows[::3], rows][len(p)] for n, p in parents.items()})


@given(st.integers(0, 10**6), st.integers(1, 8))  # eight nodes reach cliques that are walked in two levels
def test_queries_equal_sums_over_the_joint(seed, count):
    network, tables = random_network(seed, count, density=0.6)
    rng, nodes = np.random.default_rng(seed), list(network.parents)
    joint = full_joint(network.parents, tables)
    codes = np.where(rng.random(count) < 0.25, rng.integers(joint.shape), -1)
    evidence, kept = {n: c for n, c in zip(nodes, codes, strict=True) if c >= 0}, restrict(joint, codes)
    if kept.sum() == 0:
        with pytest.raises(lb.ModelError, match="probability zero"):
            network.query(evidence)
        return
    query, posterior = network.query(evidence), xr.DataArray(kept / kept.sum(), dims=nodes)
    assert query.log_evidence == pytest.approx(math.log(kept.sum()), abs=1e-12)
    for node in nodes:
        wanted = posterior.sum(set(nodes) - {node})
        np.testing.assert_allclose(list(query.marginals[node].values()), wanted, atol=1e-12)
    some = list(map(str, rng.permutation(nodes)[:3]))
    wanted = posterior.sum(set(nodes) - set(some)).transpose(*some)
    np.testing.assert_allclose(network.joint(some, evidence), wanted, atol=1e-12)
    assert network.most_probable(evidence, some).probability == pytest.approx(wanted.values.max())
    best = network.most_probable(evidence)
    assert joint[tuple((best.states | evidence).get(node, 0) for node in nodes)] == pytest.approx(kept.max())
    assert best.log_joint == pytest.approx(math.log(kept.max()), abs=1e-12)


@pytest.mark.parametrize(
    "case",
    [
        "asia_1",
        "asia_2",
        "asia_3",
        "sachs_1",
        "alarm_1",
        "alarm_2",
        "alarm_3",
        "hepar2_1",
        "andes_1",
        "pigs_1",
    ],
)
def test_reference_queries(case, reference, shared):
    case = reference("networks", f"infer_{case}")
    network, evidence, wanted = (
        lb.read_network(shared / case["data"][0]),
        case["given"]["evidence"],
        case["expect"],
    )
    query, tolerance = network.query(evidence), case["tolerance"]["abs"]
    assert query.log_evidence == pytest.approx(wanted["log_p_evidence"], abs=tolerance)
    for node, marginal in wanted["marginals"].items():
        assert query.marginals[node] == pytest.approx(marginal, abs=tolerance)
    if "mpe" in wanted:
        best = network.most_probable(evidence)
        assert best.log_joint == pytest.approx(wanted["mpe_log_joint"], abs=tolerance)
        assert network.query(evidence | best.states).log_evidence == pytest.approx(
            best.log_joint, abs=tolerance
        )


@pytest.mark.parametrize("ask", ["query", "most_probable", "gibbs"])
def test_impossible_evidence_is_an_error(ask):
    with pytest.raises(lb.ModelError, match=r"A=0, B=1\) has probability zero"):
        getattr(COPY, ask)({"A": 0, "B": 1})


def test_tiny_evidence_still_works():
    table = [[1, 1e-300], [1, 3e-300]]
    network = lb.discrete_network("A -> B, A -> C", {"A": [0.5, 0.5], "B": table, "C": table})
    query = network.query({"B": 1, "C": 1})
    assert query.log_evidence == pytest.approx(math.log(5) - 600 * math.log(10))
    assert query.marginals["A"][1] == pytest.approx(0.9)


def test_a_state_is_not_lost_to_underflow_before_the_evidence_turns():
    children = [f"c{i}" for i in range(801)]  # 400 of them make a ratio of 1e-798
    tables = dict.fromkeys(children, np.array([[0.99, 0.01], [0.01, 0.99]])) | {"root": [0.5, 0.5]}
    network = lb.discrete_network(dict.fromkeys(children, "root"), tables)
    query = network.query({child: int(i >= 400) for i, child in enumerate(children)})
    assert query.marginals["root"][1] == pytest.approx(0.99)


def test_too_large_a_tree_is_refused_and_the_alternatives_work():
    network = grid(24)
    with pytest.raises(lb.ModelError, match=r"needs [\d,]+ entries.*\d+ nodes in its.*134,217,728.*gibbs"):
        network.query()
    cuts = {node: 0 for node in network.parents if {"8", "16"} & set(node.split(","))}
    assert network.query(cuts).marginals["23,23"][0] > 0.5
    rest = {node: 0 for node in network.parents if min(map(int, node.split(","))) > 0}
    assert network.gibbs(rest, draws=1000, random_seed=0).marginals["0,5"][0] == pytest.approx(
        network.query(rest).marginals["0,5"][0], abs=0.04
    )


def test_the_limit_on_entries_is_exact():
    from likebayes_pm.networks.junction_tree.cliques import MAX_ENTRIES
    from likebayes_pm.networks.junction_tree.layout import Layout

    def plan(
        roots,
    ):  # a seen child of each pair makes one clique of all the roots: 2**(roots + 1) - 2 entries
        pairs = {f"{a}-{b}": (str(a), str(b)) for a, b in itertools.combinations(range(roots), 2)}
        parents = dict.fromkeys(map(str, range(roots)), ()) | pairs
        layout = Layout(parents, dict.fromkeys(parents, (0, 1)))
        return layout.junction_tree(layout.state(dict.fromkeys(pairs, 0)))

    assert MAX_ENTRIES == 2**27
    assert len(plan(26)[0]) == 26
    with pytest.raises(lb.ModelError, match="268,435,454 entries of 8 bytes, with 27 nodes"):
        plan(27)
    with pytest.raises(lb.InputError, match="With 24 parents"):
        lb.bayesian_network(pd.DataFrame(np.eye(25, dtype=int)), {0: range(1, 25)})


def test_tables_are_matched_by_label(tmp_path):
    network = lb.read_network(lb.example_data("pathway.bif"))
    tables, kinase = network.tables, network.tables["kinase"]
    shuffled = kinase.iloc[[2, 0, 3, 1], ::-1].swaplevel()
    shuffled.to_csv(tmp_path / "kinase.csv")
    forms = [
        shuffled,
        shuffled.reset_index(),
        tmp_path / "kinase.csv",
        shuffled.stack(),
        shuffled.stack().to_xarray().transpose(),
        kinase.iloc[::-1].to_dict("index"),
        {r: {s: kinase.loc[(r, s)].tolist() for s in ("yes", "no")} for r in ("on", "off")},
        kinase.to_numpy(),
    ]
    for form in forms:
        other = lb.discrete_network(network, tables | {"kinase": form}, network.states)
        np.testing.assert_allclose(other.probabilities, network.probabilities)
    assert lb.discrete_network(network, tables).states == network.states
    faults = {
        "'maybe'": kinase.rename(index={"yes": "maybe"}),
        "no probability for receptor=on, stress=yes": kinase.iloc[:3],
        "repeats": kinase.iloc[[0, 0, 1, 2, 3]],
        r"sum of tables\['kinase'\]\['off', 'no'\]": kinase / 2,
        "shape": np.ones((3, 4)) / 4,
    }
    for message, form in faults.items():
        with pytest.raises(lb.InputError, match=message):
            lb.discrete_network(network, tables | {"kinase": form}, network.states)


def test_evidence_is_checked_and_may_be_a_row_with_gaps():
    assert COPY.query(pd.Series({"A": 1.0, "B": np.nan})).marginals["B"] == {0: 0, 1: 1}
    assert COPY.query({"A": "1"}).marginals["B"][1] == 1
    with pytest.raises(lb.InputError, match="names 'a'"):
        COPY.query({"a": 1})
    with pytest.raises(lb.InputError, match="'A' is 2, but its states are 0, 1"):
        COPY.query({"A": 2})


def test_simulation_follows_the_joint():
    network, tables = random_network(3, 4, sizes=(2, 3))
    joint, rows = full_joint(network.parents, tables), network.simulate(20_000, random_seed=0)
    counts = np.zeros(joint.shape)
    np.add.at(counts, tuple(rows.to_numpy(int).T), 1)
    assert counts[joint == 0].sum() == 0
    assert stats.chisquare(counts[joint > 0], 20_000 * joint[joint > 0]).pvalue > 0.01


def assert_gibbs_is_right(network, evidence, **options):
    found, exact = network.gibbs(evidence, random_seed=1, **options), network.query(evidence).table
    assert found.reliable
    assert (
        abs(found.table["probability"] - exact[found.table.index]) < 4.5 * found.table["mcse"] + 1e-3
    ).all()
    return found


@pytest.mark.parametrize("seed", range(4))
def test_gibbs_agrees_with_the_junction_tree(seed):
    network, _ = random_network(seed, 7, zeros=0.15 * (seed % 2), sizes=(2, 3))
    assert_gibbs_is_right(network, network.simulate(1, random_seed=0).iloc[0, :2], blocked=seed > 0)


def test_gibbs_crosses_a_deterministic_table_or_says_that_it_cannot():
    found = assert_gibbs_is_right(EITHER, {"test": 1})
    assert found.blocks == [("A", "B", "either")]
    assert az.rhat(found.posterior)["either_probs"].max() < 1.01
    with pytest.warns(lb.ReliabilityWarning, match="'either'"):
        assert not EITHER.gibbs({"test": 1}, blocked=False, random_seed=1).reliable


@pytest.mark.parametrize("case", ["asia_1", "asia_2", "asia_3", "alarm_2"])
def test_gibbs_on_published_networks(case, reference, shared):
    case = reference("networks", f"infer_{case}")
    assert_gibbs_is_right(lb.read_network(shared / case["data"][0]), case["given"]["evidence"])


def test_results_survive_saving(tmp_path):
    results = [EITHER, EITHER.query({"test": 1}), EITHER.most_probable(), EITHER.gibbs(random_seed=0)]
    lb.save(results, tmp_path / "results.nc")
    loaded = lb.load(tmp_path / "results.nc")
    assert list(map(repr, loaded)) == list(map(repr, results))
    assert loaded[0].query({"test": 1}).marginals == loaded[1].marginals == results[1].marginals


def test_whole_number_labels_are_labels_even_in_a_range_index():
    root, child = pd.Series({1: 0.3, 0: 0.7}), pd.DataFrame([[0.9, 0.1], [0.2, 0.8]])
    forms = [(root, child), (root.sort_index(), child.iloc[::-1, ::-1]), (root.to_frame(), child.iloc[::-1])]
    for (a, b), states in itertools.product(forms, [None, {"A": [1, 0], "B": [1, 0]}, {"A": 2, "B": 2}]):
        marginals = lb.discrete_network("A -> B", {"A": a, "B": b}, states).query().marginals
        assert (marginals["A"][1], marginals["B"][1]) == pytest.approx((0.3, 0.7 * 0.1 + 0.3 * 0.8))
    with pytest.raises(lb.InputError, match="one number"):  # of which state?
        lb.discrete_network("A", {"A": 0.3})


def test_gibbs_records_its_seed():
    first = COPY.gibbs()
    assert COPY.gibbs(random_seed=first.random_seed).marginals == first.marginals
