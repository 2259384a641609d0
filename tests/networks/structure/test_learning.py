"""Scores, searches and the posterior over graphs, against definitions and lists of every graph."""

import functools
import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax

import likebayes_pm as lb
from likebayes_pm.networks.structure.constraints import graph_constraints
from likebayes_pm.networks.structure.mcmc import as_candidates, sample_until_agreed
from likebayes_pm.networks.structure.parent_sets import parent_sets
from likebayes_pm.networks.structure.scores import Scorer
from tests.networks.oracles import every_dag, family_score, random_network

ROWS = random_network(2, 4, sizes=(2, 3), density=0.8)[0].simulate(60, random_seed=0).astype(int)
DAGS = list(every_dag(list(ROWS)))
MEASURED = lb.gaussian_network("n0 -> n1 -> n2, n3 -> n2", weight=0.5, intercept=3).simulate(
    40, random_seed=0
)
RULES = {"required": [("n3", "n0")], "forbidden": [("n1", "n2"), ("n2", "n1")], "max_parents": 2}
SCORES = {
    "bic": {"score": "bic"},
    "bic_g": {"score": "bic"},
    "bic_g_mle": {"score": "bic"},
    "bdeu_1": {"score": "bdeu"},
    "bdeu_10": {"score": "bdeu", "prior_sample_size": 10},
    "k2": {"score": "k2"},
    "bge": {"score": "bge"},
}
CASES = [(ROWS, "bic"), (ROWS, "bdeu"), (ROWS, "k2"), (MEASURED, "bic"), (MEASURED, "bge")]


def obeys(graph):
    sparse = max(degree for _, degree in graph.in_degree) <= 2
    return sparse and graph.has_edge("n3", "n0") and not graph.to_undirected().has_edge("n1", "n2")


def listed_scores(table, score):
    term = functools.cache(lambda n, p: lb.score_network(table, {n: p}, score=score, by_node=True)[n])
    return np.array([sum(term(node, tuple(g.pred[node])) for node in g) for g in DAGS])


@given(st.integers(0, 10**6), st.sampled_from(["bic", "bdeu", "k2"]), st.sampled_from([0, 1, 3, 11]))
def test_discrete_scores_follow_their_definitions(seed, score, parents):  # 11 parents are counted sparsely
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(3, size=(40, 12))[rng.integers(40, size=90)]).rename(columns=str)
    family, options = list(table)[1 : parents + 1], {"prior_sample_size": 3.5} if score == "bdeu" else {}
    found = lb.score_network(table, {"0": family}, score=score, by_node=True, **options)["0"]
    assert found == pytest.approx(family_score(table, "0", family, score, **options), rel=1e-11)


def test_gaussian_bic_is_a_penalised_regression():
    design = np.column_stack([np.ones(40), MEASURED[["n1", "n3"]]])
    residuals = MEASURED["n2"] - design @ np.linalg.lstsq(design, MEASURED["n2"])[0]
    wanted = stats.norm.logpdf(residuals, 0, residuals.std(ddof=0)).sum() - math.log(40) / 2 * 4
    assert lb.score_network(MEASURED, {"n2": ["n1", "n3"]}, by_node=True)["n2"] == pytest.approx(wanted)


def test_bge_predicts_each_row_under_a_normal_wishart_prior():
    values, size = MEASURED.to_numpy(), 3.0
    mean, scatter, wanted = values.mean(axis=0), np.eye(4) * size / (size + 1), 0.0
    for seen, row in enumerate(values):
        weight, freedom = size + seen, 3 + seen
        wanted += stats.multivariate_t.logpdf(row, mean, scatter * (weight + 1) / weight / freedom, freedom)
        scatter = scatter + np.outer(row - mean, row - mean) * weight / (weight + 1)
        mean = mean + (row - mean) / (weight + 1)
    complete = [graph for graph in DAGS if len(graph.edges) == 6]
    for graph in complete[::9]:
        assert lb.score_network(MEASURED, graph, score="bge", prior_sample_size=size) == pytest.approx(wanted)


def test_units_do_not_change_the_default_gaussian_posterior():
    other = MEASURED * [1e6, 1, 1e-5, 3] + [0, 1e5, 0, 0]
    pd.testing.assert_frame_equal(lb.edge_probabilities(other), lb.edge_probabilities(MEASURED), atol=1e-8)


@pytest.mark.parametrize(("table", "score"), CASES)
def test_searches_and_sums_agree_with_a_list_of_every_graph(table, score):
    scores = listed_scores(table, score)
    for rules, allowed in [({}, np.ones(543, bool)), (RULES, np.array(list(map(obeys, DAGS))))]:
        for method in ("exact", "tabu", "annealing", "hill_climbing"):
            restarts = None if method == "exact" else 20
            found = lb.learn_network(
                table, score=score, method=method, restarts=restarts, random_seed=0, **rules
            )
            assert found.score == pytest.approx(scores[allowed].max(), abs=1e-9)
            assert not rules or obeys(found.graph)
        prior = np.array([len(g.edges) * math.log(0.4) for g in DAGS]) + np.where(allowed, 0, -np.inf)
        weights = softmax(scores + prior)
        edges = np.tensordot(weights, [nx.to_numpy_array(g, list(table)) for g in DAGS], 1)
        path = weights @ [nx.has_path(g, "n0", "n2") for g in DAGS]
        for method in ("exact", "mcmc"):
            found = lb.graph_posterior(
                table, score=score, method=method, edge_odds=0.4, draws=2000, random_seed=0, **rules
            )
            slack = 1e-10 if method == "exact" else 1e-3
            assert (abs(found.edges - edges) <= 4.5 * found.mcse + slack).all(axis=None)
            feature = found.probability(lambda g: nx.has_path(g, "n0", "n2"))
            assert abs(feature["probability"] - path) <= 4.5 * feature["mcse"] + slack
            if method == "exact":
                assert found.log_evidence == pytest.approx(logsumexp(scores + prior) - logsumexp(prior))


def test_hill_climbing_stops_only_at_a_local_maximum():
    table = lb.read_table(lb.example_data("pathway.csv"))
    found = lb.learn_network(table, method="hill_climbing", start="growth -> ligand -> stress", random_seed=0)
    for a, b in nx.complete_graph(list(table), nx.DiGraph).edges:
        graph = found.graph
        graph.remove_edges_from([(b, a)])
        (graph.remove_edge if graph.has_edge(a, b) else graph.add_edge)(a, b)
        assert not nx.is_directed_acyclic_graph(graph) or lb.score_network(table, graph) < found.score + 1e-5


def test_without_data_the_sampler_is_uniform_over_the_543_graphs():
    found = lb.graph_posterior(ROWS.iloc[:0], method="mcmc", draws=20_000, random_seed=0)
    counts = np.unique(found.graphs[:, ::2].reshape(-1, 4), axis=0, return_counts=True)[1]
    assert len(counts) == 543
    assert stats.chisquare(counts).pvalue > 0.01
    assert found.prior == "uniform over DAGs"


def test_the_exact_sum_counts_the_graphs_on_ten_nodes():
    from likebayes_pm.networks.structure.subset_kernels import sum_over_graphs

    sums = np.tile(np.bitwise_count(np.arange(2**9)) * math.log(2), (10, 1))
    assert sum_over_graphs(sums)[0] == pytest.approx(math.log(4_175_098_976_430_598_143), abs=1e-10)


def test_prior_odds_for_one_edge():
    edges = lb.edge_probabilities(ROWS.iloc[:0, :2], edge_odds={("n0", "n1"): 8})
    assert edges.to_numpy() == pytest.approx(np.array([[0, 0.8], [0.1, 0]]))


def test_a_seed_fixes_the_graphs_on_any_number_of_cores(tmp_path):
    one, two = (lb.graph_posterior(ROWS, method="mcmc", draws=1000, cores=c, random_seed=3) for c in (1, 2))
    lb.save([two, best := lb.learn_network(ROWS)], tmp_path / "graphs.nc")
    two, again = lb.load(tmp_path / "graphs.nc")
    assert np.array_equal(one.graphs, two.graphs)
    assert (again.parents, again.score) == (best.parents, best.score)
    assert set(lb.network_graph(two.top(1)["graph"][0])) == set(ROWS)


def test_short_chains_are_flagged():
    with pytest.warns(lb.ReliabilityWarning, match="Raise draws"):
        assert not lb.edge_probabilities(ROWS, method="mcmc", draws=10, random_seed=0).attrs["reliable"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (ROWS.mask(ROWS.index.to_series() == 7), {}, "'n0' is missing in row 7"),
        (ROWS.assign(name=[f"s{i}" for i in range(60)]), {}, "'name' has 60 different values"),
        (ROWS.assign(number=range(60)), {}, "labels or measurements"),
        (MEASURED.assign(sex="f"), {}, "such as 'f' in 'sex'"),
        (MEASURED, {"score": "bdeu"}, "like names or measurements"),
        (MEASURED.assign(n4=MEASURED["n0"] - MEASURED["n1"]), {}, "'n0', 'n1', 'n4' is a linear"),
        (MEASURED.assign(n4=1.5), {}, "does not vary"),
        (ROWS, {"score": "aic"}, "not known"),
        (ROWS, {"prior_sample_size": 1}, "has no prior_sample_size"),
        (ROWS, {"score": "bdeu", "prior_sample_size": 0}, "above 0"),
        (ROWS, {"required": "n0 -> n1 -> n0"}, "cycle"),
        (ROWS, {"required": "n0 -> n1", "forbidden": "n0 -> n1"}, "both required and forbidden"),
        (ROWS, {"forbidden": "n0 -> N1"}, "'N1'"),
        (ROWS, {"start": "n0 -> n1", "forbidden": "n0 -> n1"}, "start has a forbidden edge"),
        (np.eye(23, dtype=int), {"method": "exact"}, "up to 22 nodes"),
        (np.zeros((2, 1001), dtype=int), {}, "limit is 1,000"),
    ],
)
def test_bad_input_is_refused(table, options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.learn_network(table, **options)


@pytest.fixture(scope="module")
def table_of(shared):
    return functools.cache(lambda path: lb.read_table(shared / path))


@pytest.mark.parametrize("name", ["alarm", "sachs_discrete", "sachs_continuous", "gaussian_test"])
def test_reference_scores(name, reference, table_of):
    case = reference("networks", f"score_{name}")
    table, wanted, close = (
        table_of(case["data"][0]),
        case["expect"],
        functools.partial(pytest.approx, abs=1e-5),
    )
    for key in wanted["dag"].keys() - {"loglik", "bic_g"}:
        terms = lb.score_network(table, case["given"]["parents"], by_node=True, **SCORES[key])
        assert terms.to_dict() == close({node: own[key] for node, own in wanted["dag_by_node"].items()})
        assert terms.sum() == close(wanted["dag"][key])
        assert lb.score_network(table, [], **SCORES[key]) == close(wanted["empty_graph"][key])
    if "loglik" in wanted["dag"]:
        model = lb.bayesian_network(table, case["given"]["parents"])
        [likelihood] = lb.core.likelihoods.likelihoods(model)
        point = {
            name: values[0] for name, values in likelihood.closed_form_ml(likelihood.value[None]).items()
        }
        assert likelihood.em_step()(point)[0] == close(wanted["dag"]["loglik"])
        assert likelihood.conjugate().log_evidence == close(wanted["dag"]["k2"])


@pytest.mark.parametrize("name", ["alarm", "sachs_discrete", "gaussian_test"])
def test_reference_searches(name, reference, table_of):
    case = reference("networks", f"search_{name}")
    table = table_of(case["data"][0])
    for key, searches in case["expect"].items():
        scores = {
            method: lb.score_network(table, own["dag"], **SCORES[key]) for method, own in searches.items()
        }
        if key != "bic_g":  # that reference divides by the residual degrees of freedom, and we by the rows
            assert scores == pytest.approx(
                {method: own["score"] for method, own in searches.items()}, abs=1e-5
            )
        for method in ("auto", "tabu")[: 1 + ("global_optimum" in scores)]:
            found = lb.learn_network(table, method=method, random_seed=0, **SCORES[key])
            assert scores["hc_restarts"] - 1e-5 <= found.score <= scores.get("global_optimum", 0) + 1e-5
            assert not found.optimal or found.score == pytest.approx(scores["global_optimum"], abs=1e-5)


@pytest.mark.parametrize("name", ["all_rows", "100_rows_ess1", "100_rows_ess10"])
def test_reference_edge_probabilities(name, reference, table_of):
    case = reference("networks", f"edges_sachs_{name}")
    given, wanted = case["given"], case["expect"]
    table = table_of(case["data"][0])[given["variables"]][:: 1 if given["rows"] == "all" else 54]
    options = {"score": "bdeu", "prior_sample_size": given["ess"]}
    exact = lb.graph_posterior(table, **options)
    np.testing.assert_allclose(exact.edges, wanted["edge_probability"], rtol=0, atol=1e-7)
    assert exact.log_evidence == pytest.approx(wanted["log_evidence"], abs=1e-7)
    assert len(exact.weights) == wanted["dags"]
    tied = abs(exact.top(100)["probability"] - wanted["best_dag_probability"]) < 1e-7
    assert tied[0]
    assert tied.sum() == wanted["dags_tied_for_best"]
    assert lb.learn_network(table, **options).score == pytest.approx(wanted["best_score"], abs=1e-7)
    sampled = lb.edge_probabilities(table, method="mcmc", random_seed=0, **options)
    np.testing.assert_allclose(sampled, wanted["edge_probability"], rtol=0, atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "score"), [("discrete", "bdeu"), ("discrete", "bic"), ("continuous", "bge")]
)
def test_chains_agree_on_every_sachs_edge(data, score, table_of):
    table = table_of(f"data/networks/sachs_{data}.csv.gz")
    found = lb.graph_posterior(table, score=score, method="mcmc", random_seed=0)
    assert found.reliable
    assert found.chain_difference < 0.05
    np.testing.assert_allclose(found.edges, lb.edge_probabilities(table, score=score), rtol=0, atol=0.03)


@pytest.mark.slow
def test_the_exact_optimum_on_twenty_nodes(table_of):
    table = table_of("data/networks/alarm_20000.csv.gz").iloc[:1000, 17:]
    exact, local = (lb.learn_network(table, method=method, random_seed=0) for method in ("exact", "tabu"))
    assert local.score - 1e-6 <= exact.score < local.score + 30


@pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")
def test_results_record_their_seed_and_their_data():
    sampled = functools.partial(lb.graph_posterior, ROWS, method="mcmc", draws=20, tune=0)
    first = sampled()
    assert np.array_equal(sampled(random_seed=first.random_seed).graphs, first.graphs)
    found = lb.learn_network(ROWS, method="hill_climbing", random_seed=3)
    assert found.random_seed == 3
    assert found.data_checksum == first.data_checksum != lb.learn_network(ROWS[1:]).data_checksum


def test_the_graph_sampler_reports_progress_and_stops_when_interrupted():
    scorer = Scorer(lb.example_data("five_genes.csv"), "auto", None, "auto", None)
    candidates = as_candidates(list(parent_sets(scorer, graph_constraints(scorer.nodes, None, None, None))))
    shown = []

    def show(description, total, completed):
        shown.append(completed / total)
        if completed > 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):  # tuning alone would take minutes
        sample_until_agreed(
            candidates, scorer.data.rows, 10, 10**7, np.random.default_rng(0).spawn(2), 1, 1, show
        )
    assert 0 < shown[-1] < 0.1
