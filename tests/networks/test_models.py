"""bayesian_network: its densities and gradients, its closed forms, and every route on it."""

import math
import runpy
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import betaln, comb, logsumexp

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.inference.summaries import entries
from likebayes_pm.networks.discrete.distribution import FindComponents, NetworkTerms
from likebayes_pm.networks.gaussian.distribution import GaussianNetworkTerms
from likebayes_pm.networks.junction_tree.layout import Layout
from tests.networks.oracles import full_joint, random_network, restrict

PATHWAY = lb.read_network(lb.example_data("pathway.bif"))
CELLS = PATHWAY.simulate(400, random_seed=1)
THREE, CHAIN = CELLS[["ligand", "receptor", "kinase"]][:20], "ligand -> receptor -> kinase"
LINEAR = lb.gaussian_network(
    "A -> B -> C, A -> C",
    weight={("A", "B"): 2, "B -> C": -1, ("A", "C"): 0.5},
    intercept=[10, 0, 5],
    sd=[1, 2, 0.5],
)
MEASURED = LINEAR.simulate(30, random_seed=0)


def with_missing(table, share=0.2):
    return table.mask(np.random.default_rng(0).random(table.shape) < share)


def likelihood_of(model):
    [found] = likelihoods(model)
    return found


def em_steps(model, steps):
    """EM from the family's own start: the log-likelihoods and the last point."""
    step, point, values = (
        likelihood_of(model).em_step(),
        likelihood_of(model).starts(np.random.default_rng(0), None)[0],
        [],
    )
    for _ in range(steps):
        value, point = step(point)
        values.append(value)
    return values, point


@given(st.integers(0, 10**6))
def test_discrete_terms_and_gradients_equal_sums_over_the_joint(seed):
    (network, tables), rng = random_network(seed, 5, sizes=(1, 2, 2, 3)), np.random.default_rng(seed)
    layout, theta, op = Layout(network.parents, network.states), network.probabilities.copy(), NetworkTerms()
    codes = network.simulate(12, random_seed=seed).to_numpy(np.int32)
    codes = np.where(rng.random(codes.shape) < rng.random((12, 1)), -1, codes).astype(np.int32, order="C")
    structure = layout.families, layout.sizes
    arguments = codes, theta, *structure, *FindComponents().run(codes, *structure, layout.order)

    def probabilities(tables):
        joint = full_joint(network.parents, tables)
        return np.array([restrict(joint, row).sum() for row in codes])

    wanted, weights = probabilities(tables), rng.normal(size=12)
    np.testing.assert_allclose(op.run(*arguments)[0], np.log(wanted), atol=1e-12)
    total, gradient = op.gradient_kernel()(*arguments)
    assert total == op.total_kernel()(*arguments) == pytest.approx(np.log(wanted).sum())
    weighted = op.pullback_kernel()(*arguments, weights)
    for node, table in tables.items():  # a probability is linear in each table, so one difference is exact
        other = rng.dirichlet(np.ones(table.shape[-1]), table.shape[:-1])
        derivatives = probabilities(tables | {node: other}) / wanted - 1
        assert np.vdot(layout.split(gradient)[node], other - table) == pytest.approx(
            derivatives.sum(), abs=1e-9
        )
        assert np.vdot(layout.split(weighted)[node], other - table) == pytest.approx(
            derivatives @ weights, abs=1e-9
        )


@given(st.integers(0, 10**6))
def test_gaussian_terms_and_gradients_equal_a_multivariate_normal(seed):
    rng, op = np.random.default_rng(seed), GaussianNetworkTerms()
    edges = np.ascontiguousarray(rng.permutation(4)[np.argwhere(np.triu(rng.random((4, 4)) < 0.7, 1))])
    values = np.where(rng.random((8, 4)) < rng.random((8, 1)), np.nan, rng.normal(size=(8, 4)))
    parameters = [rng.normal(size=4), rng.normal(size=len(edges)), rng.uniform(0.5, 2, 4)]

    def terms(intercept, weight, sd):
        matrix = np.zeros((4, 4))
        matrix[edges[:, 1], edges[:, 0]] = weight
        mixing = np.linalg.inv(np.eye(4) - matrix)
        mean, covariance = mixing @ intercept, mixing * sd**2 @ mixing.T
        pairs = zip(values, ~np.isnan(values), strict=True)
        return np.array(
            [
                stats.multivariate_normal.logpdf(x[s], mean[s], covariance[s][:, s]) if s.any() else 0
                for x, s in pairs
            ]
        )

    np.testing.assert_allclose(op.run(values, *parameters, edges)[0], terms(*parameters), atol=1e-9)
    step, weights = [1e-5 * rng.normal(size=len(p)) for p in parameters], rng.normal(size=8)
    ends = [terms(*(p + sign * d for p, d in zip(parameters, step, strict=True))) for sign in (0.5, -0.5)]
    total, *gradients = op.gradient_kernel()(values, *parameters, edges)
    weighted = op.pullback_kernel()(values, *parameters, edges, weights)
    assert total == op.total_kernel()(values, *parameters, edges)
    assert sum(map(np.vdot, gradients, step)) == pytest.approx((ends[0] - ends[1]).sum(), abs=1e-9)
    assert sum(map(np.vdot, weighted, step)) == pytest.approx((ends[0] - ends[1]) @ weights, abs=1e-9)


def test_gaussian_queries_follow_the_normal_formulas():
    query = LINEAR.query({"B": 23})  # B is N(20, 8), and its covariance with A is 2
    assert query.marginals["A"] == pytest.approx({"mean": 10.75, "sd": math.sqrt(0.5)})
    assert query.marginals["C"] == pytest.approx({"mean": 5 - 23 + 10.75 / 2, "sd": math.sqrt(0.375)})
    assert query.log_evidence == pytest.approx(stats.norm.logpdf(23, 20, math.sqrt(8)))
    np.testing.assert_allclose(LINEAR.simulate(50_000, random_seed=0).cov(), LINEAR.covariance(), rtol=0.03)


@pytest.mark.parametrize(
    ("table", "graph", "size", "score"),
    [
        (CELLS, PATHWAY, None, "k2"),
        (CELLS, PATHWAY, 5, "bdeu"),
        (MEASURED, LINEAR, 2, "bge_scaled"),
        (MEASURED, [], None, "bge_scaled"),
    ],
)
def test_the_exact_evidence_is_the_score(table, graph, size, score):
    found = likelihood_of(lb.bayesian_network(table, graph, prior_sample_size=size)).conjugate().log_evidence
    assert found == pytest.approx(lb.score_network(table, graph, score=score, prior_sample_size=size))


def test_the_exact_gaussian_posterior_is_the_models_own():
    model = lb.bayesian_network(MEASURED, LINEAR)
    draws = likelihood_of(model).conjugate().draw(np.random.default_rng(0), 20_000)
    density = model.compile_fn(model.dlogp(), inputs=model.value_vars, mode="FAST_COMPILE")
    points = [
        {"sd_log__": np.log(s), "weight": w, "intercept": i}
        for i, w, s in zip(*(d[:1500] for d in draws.values()), strict=True)
    ]
    derivatives, flat = (
        np.array(list(map(density, points))),
        np.array([np.concatenate(list(p.values())) for p in points]),
    )
    # Integration by parts: under the true posterior E[score] = 0 and E[score * (x - mean)] = -1.
    for values, wanted in [(derivatives, 0), (derivatives * (flat - flat.mean(axis=0)), -1)]:
        assert (abs(values.mean(axis=0) - wanted) < 4 * stats.sem(values)).all()


def test_closed_forms_step_aside_or_stay_right():
    assert likelihood_of(lb.bayesian_network(with_missing(THREE), CHAIN)).conjugate() is None
    assert likelihood_of(lb.bayesian_network(with_missing(MEASURED), LINEAR)).conjugate() is None
    assert (
        likelihood_of(lb.bayesian_network(MEASURED, LINEAR, weight=pm.Normal.dist(1, 1))).conjugate() is None
    )
    assert (
        likelihood_of(lb.bayesian_network(MEASURED, LINEAR, weight=pm.HalfNormal.dist(1))).em_step() is None
    )
    assert likelihood_of(pm.do(lb.bayesian_network(MEASURED, LINEAR), {"sd": np.ones(3)})).conjugate() is None
    model, terms = lb.bayesian_network(THREE, CHAIN), lb.score_network(THREE, CHAIN, score="k2", by_node=True)
    fixed = likelihood_of(pm.do(model, {"ligand_probs": np.array([0.5, 0.5])})).conjugate()
    assert fixed.log_evidence == pytest.approx(terms[1:].sum() + 20 * math.log(0.5))
    new = likelihood_of(model).new_data(CELLS[["kinase", "ligand", "receptor"]][100:150].astype(str))
    pm.set_data(new.values, model=model, coords=new.coords)
    wanted = lb.score_network(CELLS[list(THREE)][100:150], CHAIN, score="k2")
    assert likelihood_of(model).conjugate().log_evidence == pytest.approx(wanted)


def test_a_shared_table_makes_a_homogeneous_markov_chain():
    table = pd.DataFrame([list("aab"), list("abb"), list("bba"), list("aaa")], columns=list("XYZ"))
    with pm.Model() as model:
        move = pm.Dirichlet("move", np.ones((2, 2)))
        lb.bayesian_network(
            table, "X -> Y -> Z", tables={"X": {"b": 0.25, "a": 0.75}, "Y": move, "Z": move}, name="m"
        )
    assert likelihood_of(model).closed_form_ml(likelihood_of(model).value[None])["move"][0] == pytest.approx(
        np.array([[3 / 5, 2 / 5], [1 / 3, 2 / 3]])
    )
    assert math.exp(likelihood_of(model).conjugate().log_evidence) == pytest.approx(0.75**3 * 0.25 / 60 / 12)


def test_fixed_tables_in_any_order_give_the_likelihood_and_the_hidden_states():
    table = with_missing(CELLS[:15]).drop(columns="kinase").iloc[:, ::-1]
    tables = {node: own.iloc[::-1, ::-1] for node, own in PATHWAY.tables.items()}
    model = lb.bayesian_network(table, PATHWAY, hidden="kinase", tables=tables)
    rows = [row for _, row in table.iterrows()]
    assert lb.log_likelihood(model) == pytest.approx(sum(PATHWAY.query(row).log_evidence for row in rows))
    for node, options in [("kinase", {}), ("stress", {"node": "stress"})]:
        wanted = [list(PATHWAY.query(row).marginals[node].values()) for row in rows]
        np.testing.assert_allclose(lb.state_probabilities(model, **options), wanted)
    best = [row.dropna().to_dict() | PATHWAY.most_probable(row).states for row in rows]
    assert lb.viterbi(model).to_pandas().to_dict("records") == best


def test_em_converges_to_the_frequencies_of_a_saturated_network():
    table = pd.DataFrame({"A": [*"aaab", "a", "b", None], "B": [*"xxyy", None, None, None]})
    values, point = em_steps(lb.bayesian_network(table, "B -> A"), 300)
    assert np.diff(values).min() > -1e-12
    assert point["B_probs"] @ point["A_probs"] == pytest.approx([4 / 6, 2 / 6])
    assert point["B_probs"][0] == pytest.approx(4 / 6 * 2 / 3)


def test_gaussian_em_recovers_two_hidden_nodes_on_their_fixed_scale():
    graph = "X -> G -> H, G -> A, G -> B, H -> C, H -> D, H -> E"
    truth = lb.gaussian_network(graph, weight=1.0, intercept=dict.fromkeys("XABCDE", 2.0) | {"G": -2, "H": 0})
    table = with_missing(truth.simulate(3000, random_seed=0).drop(columns=["G", "H"]), 0.1)
    model = lb.bayesian_network(table, graph, hidden=["G", "H"])
    values, point = em_steps(model, 150)
    assert np.diff(values).min() > -1e-8
    assert lb.log_likelihood(model, **point) == pytest.approx(values[-1], abs=1e-3)
    found = lb.fitted_network(model, point)
    assert found.weight.to_numpy() == pytest.approx(1, abs=0.12)
    assert found.intercept[truth.intercept.index].to_numpy() == pytest.approx(
        truth.intercept.to_numpy(), abs=0.2
    )


def test_loo_has_one_term_a_row_and_matches_the_closed_form():
    model = lb.bayesian_network(THREE, CHAIN)
    found = lb.loo(model, lb.sample(model, random_seed=0, progressbar=False))
    whole = lb.score_network(THREE, CHAIN, score="k2")
    exact = sum(whole - lb.score_network(THREE.drop(index=row), CHAIN, score="k2") for row in range(20))
    assert (found.n_data_points, likelihood_of(model).unit) == (20, "row")
    assert found.elpd == pytest.approx(exact, abs=0.3)


def test_new_rows_resampling_and_predictive_checks():
    table = CELLS[list(THREE)]
    model, sparse = lb.bayesian_network(table, CHAIN), lb.bayesian_network(table, "ligand -> receptor")
    fit, new = lb.fit_ml(model), with_missing(THREE)
    wanted = sum(lb.fitted_network(model, fit).query(row).log_evidence for _, row in new.iterrows())
    assert lb.score(model, fit, new).elpd == pytest.approx(wanted)
    share = (table["ligand"] == "present").mean()
    errors = lb.summary(lb.bootstrap(fit, replicates=400, random_seed=0))["std_error"]
    assert errors.iloc[0] == pytest.approx(math.sqrt(share * (1 - share) / 400), rel=0.12)
    check = lb.predictive_check(sparse, lb.sample(sparse, random_seed=0, progressbar=False), random_seed=0)
    assert check.table.loc[("rows", "sum of squared correlations"), "p_value"] < 0.01


def test_a_query_under_the_posterior_has_the_exact_interval():
    model = lb.bayesian_network(THREE, CHAIN)
    posterior = lb.sample(model, random_seed=0, progressbar=False)
    found = lb.query_posterior(model, posterior, {"ligand": "present"}, nodes="receptor").loc[
        "receptor", "on"
    ]
    counts = THREE["receptor"][THREE["ligand"] == "present"].value_counts()
    beta = stats.beta(counts["on"] + 1, counts["off"] + 1)
    assert found[["eti95_lb", "eti95_ub"]].tolist() == pytest.approx(beta.interval(0.95), abs=0.02)
    backwards = lb.query_posterior(model, posterior, {"kinase": "high"}).loc[
        ("ligand", "present"), "predictive"
    ]
    mean = lb.fitted_network(model, posterior).query(
        {"kinase": "high"}
    )  # tables are independent a posteriori
    assert backwards == pytest.approx(mean.marginals["ligand"]["present"], abs=0.003)
    model = lb.bayesian_network(MEASURED, LINEAR)
    found = lb.query_posterior(model, lb.sample(model, random_seed=0, progressbar=False), {"A": 10}).loc["B"]
    assert found.at["mean", "eti95_lb"] < 20 < found.at["mean", "eti95_ub"]
    assert found.at["sd", "predictive"] > found.at["sd", "mean"]


def test_awkward_names_and_labels_are_kept(tmp_path):
    table = pd.DataFrame(
        {"dN/dS": [True, False, True], "chain": [1.0, 2, 2], "$x_{": ["=1+1", "<b>", "<b>"], "row": "only"}
    )
    model = lb.bayesian_network(table, {"chain": ["dN/dS", "row"], "$x_{": ["chain"]})
    lb.save(posterior := lb.sample(model, draws=50, random_seed=0, progressbar=False), tmp_path / "p.nc")
    network = lb.fitted_network(model, lb.load(tmp_path / "p.nc"))
    assert network.states == {
        "dN/dS": (False, True),
        "chain": (1, 2),
        "$x_{": ("<b>", "=1+1"),
        "row": ("only",),
    }
    assert network.query({"dN/dS": "TRUE"}).marginals["dN/dS"][True] == 1
    [figure] = likelihood_of(model).figures(posterior).values()
    assert {text.get_text() for text in figure.axes[0].texts} == set(table)


def test_a_drawing_shows_each_likely_edge_with_its_probability():
    edges = pd.DataFrame([[0, 0.6, 0.1], [0.3, 0, 0], [0, 1.0, 0]], list("ABC"), list("ABC"))
    axes = lb.plot_network(edges).axes[0]
    texts = {text.get_text(): text.get_position()[1] for text in axes.texts}
    assert set(texts) == {"A", "B", "C", "0.60 (0.30)", "1.00"}
    assert texts["A"] == texts["C"] > texts["B"]
    assert "0.10" in {text.get_text() for text in lb.plot_network("A -> C", edges).axes[0].texts}


def test_a_network_is_drawn_on_given_axes():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert lb.plot_network("A -> B", ax=right) is figure
    assert ([text.get_text() for text in right.texts], len(left.texts)) == (["A", "B"], 0)


@pytest.mark.parametrize(
    ("table", "graph", "options", "message"),
    [
        (THREE, "Ligand -> receptor", {}, "has 'Ligand', but the table's columns"),
        (THREE, CHAIN, {"hidden": "ligand"}, "has a column"),
        (THREE, CHAIN, {"states": {"ligand": ["absent"]}}, r"'ligand' in row \d+ is 'present'"),
        (THREE, CHAIN, {"tables": {"growth": [0.5, 0.5]}}, "tables names 'growth'"),
        (THREE, CHAIN, {"tables": {"ligand": {"absent": 0.5, "there": 0.5}}}, "'there'"),
        (THREE, CHAIN, {"sd": 1}, "no parameter sd"),
        (THREE.assign(extra=np.nan), CHAIN, {}, "'extra' is empty"),
        (pd.DataFrame({"gene": ["AA", "Aa", "aa"], "sick": ["yes", "no", "Yes"]}), [], {}, "'sick' has both"),
        (THREE.value_counts().reset_index(), CHAIN, {}, "'count' seems to count"),
        (MEASURED, "A -> H", {"hidden": "H"}, "has no child"),
        (MEASURED, "H -> A", {"hidden": {"H": 2}}, "no states or tables"),
        (MEASURED, "A -> B", {"sd": {"A": 1, "B": 0, "C": 1}}, r"sd\['B'\] is 0"),
    ],
)
def test_bad_input_is_refused(table, graph, options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.bayesian_network(table, graph, **options)


def test_a_row_that_needs_too_large_a_tree_is_named():
    pairs = {f"{a}-{b}": (str(a), str(b)) for a in range(28) for b in range(a)}
    table = pd.DataFrame(np.eye(2, 406), ["first", "second"], [*map(str, range(28)), *pairs])
    table.iloc[1, :28] = np.nan
    with pytest.raises(lb.ModelError, match=r"28 nodes.*row 'second'"):
        lb.bayesian_network(table, pairs, states=dict.fromkeys(table, 2))


def test_the_textbook_examples(tmp_path, monkeypatch):
    script = Path(__file__).parents[2] / "examples" / "gene_network.py"
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(script))
    assert found["separated"]
    assert found["path_probability"] == pytest.approx(0.00648)
    a, c, g = found["branch"][:, :3].T  # Equation 103
    move = found["branch"]
    assert math.exp(found["column"].log_evidence) == pytest.approx(
        0.25 * a @ move @ ((move @ (a * g)) * (move @ (c * c)))
    )
    tables = found["genes"].tables
    assert [tables[gene].iloc[0, 1] for gene in "AE"] == pytest.approx([5 / 9, 5 / 9])
    assert [p for gene in "BCD" for p in tables[gene][1]] == pytest.approx([0, 2 / 5, 0, 0, 1, 0, 1 / 3, 1])
    assert found["joint"][1, 1, 1, 1, 0] == pytest.approx(5 / 9 * 2 / 5 * 4 / 9)
    assert math.exp(found["active"].log_evidence) == pytest.approx(20 / 81)
    assert (found["active"].marginals["A"][1], found["active"].marginals["E"][1]) == (1, 0)
    assert found["trigger"].states == {"A": 1, "E": 0}


def test_learning_from_a_file_keeps_its_kind_and_gives_distinct_graphs(tmp_path):
    lb.write_table(MEASURED[["A", "B"]].round(), path := tmp_path / "scores.csv")
    models = lb.catalogue("learned_network", table=path, score="bge_scaled")
    assert list(models) == ["best graph", "independent"]  # the best forest is the best graph
    assert "weight" in models["best graph"]
    lb.write_table(THREE.mask(np.arange(20)[:, None] % 3 == np.arange(3)), path, overwrite=True)
    with pytest.raises(lb.InputError, match="no complete rows"):
        lb.catalogue("learned_network", table=path)


@pytest.mark.parametrize(
    "graph", [PATHWAY, "receptor -> kinase, stress -> kinase, stress -> receptor -> growth"]
)
def test_arviz_puts_each_entry_of_a_table_under_its_own_label(graph):
    model = lb.bayesian_network(CELLS[["growth", "kinase", *CELLS.columns.drop(["growth", "kinase"])]], graph)
    posterior = lb.sample(model, draws=20, random_seed=1, progressbar=False, log_likelihood=False)
    means = entries(posterior["posterior"].dataset.mean(("chain", "draw")))
    assert az.summary(posterior, kind="stats", round_to="none")["mean"].to_dict() == pytest.approx(
        dict(means)
    )
    assert likelihood_of(model).conjugate().log_evidence == pytest.approx(
        lb.score_network(CELLS, graph, score="k2")
    )


def test_a_typed_graph_is_read_whole():
    models = lb.catalogue("gene_network", graph="A → B")
    assert list(models) == ["network", "independent"]
    assert likelihood_of(models["network"]).parents["B"] == ("A",)
    with pytest.raises(lb.InputError, match="has 'A B'"):
        lb.catalogue("gene_network", graph="A B")


def test_the_catalogue_ranks_its_graphs():
    evidence = {
        name: likelihood_of(m).conjugate().log_evidence for name, m in lb.catalogue("learned_network").items()
    }
    assert evidence["best graph"] > evidence["best forest"] > evidence["independent"]
    assert lb.markov_equivalent(likelihood_of(lb.catalogue("learned_network")["best graph"]).parents, PATHWAY)
    independent = likelihood_of(lb.catalogue("gene_network")["independent"]).conjugate().log_evidence
    assert independent == pytest.approx(-sum(math.log(10 * math.comb(9, k)) for k in (5, 2, 3, 5, 5)))


@pytest.mark.slow
def test_nuts_and_the_evidence_with_missing_cells_match_a_sum_over_completions():
    table = THREE.copy()
    table.iloc[:4, 1] = np.nan
    model, logs = lb.bayesian_network(table, CHAIN), []
    for states in np.ndindex(2, 2, 2, 2):
        table.iloc[:4, 1] = np.array(["off", "on"])[list(states)]
        logs.append(lb.score_network(table, CHAIN, score="k2"))
    comparison = lb.compare(
        {
            "chain": model,
            "none": lb.bayesian_network(
                table.mask(table.index.to_series().lt(4).to_numpy()[:, None] & [False, True, False]), []
            ),
        },
        random_seed=0,
    )
    row = comparison.table.loc["chain"]
    assert row["log_evidence"] == pytest.approx(logsumexp(logs), abs=4 * row["log_evidence_se"] + 0.01)
    by_em, by_gradient = (lb.fit_ml(model, method=method, random_seed=0) for method in ("em", "gradient"))
    assert by_em.log_likelihood == pytest.approx(by_gradient.log_likelihood, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [["G"], ["G", "H"]])
def test_hidden_nodes_have_no_label_switching_and_the_whole_evidence(hidden):
    children = {"G": "ABC", "H": "DEF"}
    graph = {child: node for node in hidden for child in children[node]}
    tables = dict.fromkeys(graph, np.array([[0.95, 0.05], [0.1, 0.9]])) | dict.fromkeys(hidden, (0.6, 0.4))
    table = lb.discrete_network(graph, tables).simulate(80, random_seed=0).drop(columns=hidden)
    model = lb.bayesian_network(table, graph, hidden=hidden)
    posterior = lb.sample(model, random_seed=0, progressbar=False)
    assert lb.summary(posterior)["r_hat"].max() < 1.02
    wanted = 0.0
    for node in hidden:  # the parts are independent; sum over how many rows of each kind are in state 0
        rows, counts = np.unique(table[list(children[node])].to_numpy(int), axis=0, return_counts=True)
        first = np.indices(counts + 1, dtype=np.int16).reshape(len(counts), -1).T
        logs = np.log(comb(counts, first)).sum(axis=1)
        logs += betaln(first.sum(axis=1) + 1, (counts - first).sum(axis=1) + 1)
        for own in (first, counts - first):
            logs += betaln(own @ rows + 1, own @ (1 - rows) + 1).sum(axis=1)
        wanted += logsumexp(logs)
    assert lb.evidence(model, posterior, random_seed=0).log == pytest.approx(wanted, abs=0.1)


@pytest.mark.slow
def test_a_hidden_gaussian_node_by_every_route():
    graph = "H -> A, H -> B, H -> C"
    table = with_missing(lb.gaussian_network(graph, weight=2, intercept=50).simulate(200, random_seed=0), 0.1)
    model = lb.bayesian_network(table.drop(columns="H"), graph, hidden="H")
    by_em, by_gradient = (lb.fit_ml(model, method=method, random_seed=0) for method in ("em", "gradient"))
    assert by_em.log_likelihood == pytest.approx(by_gradient.log_likelihood, abs=1e-4)
    summary = lb.summary(lb.sample(model, random_seed=0, progressbar=False))
    assert summary["r_hat"].max() < 1.02
    assert summary.filter(regex="weight|loading", axis=0)["mean"].tolist() == pytest.approx(
        [2, 2, 2], abs=0.4
    )


@pytest.mark.slow
@pytest.mark.parametrize(("table", "graph"), [(THREE, CHAIN), (MEASURED, LINEAR)])
def test_plain_pymc_samples_predicts_and_scores(table, graph):
    model = lb.bayesian_network(gappy := with_missing(table, 0.1), graph)
    with model:
        posterior = pm.sample(200, tune=300, chains=1, nuts_sampler="pymc", random_seed=0, progressbar=False)
        terms = pm.compute_log_likelihood(posterior, progressbar=False).log_likelihood["rows"]
        drawn = pm.sample_posterior_predictive(
            posterior, random_seed=0, progressbar=False
        ).posterior_predictive["rows"]
    point = posterior.posterior.dataset.isel(chain=0, draw=0)
    assert terms.dims == ("chain", "draw", "row")
    assert terms[0, 0].sum() == pytest.approx(lb.log_likelihood(model, **point))
    assert (((drawn == -1) & (table is THREE)) | drawn.isnull() == gappy.isna().to_numpy()).all()


def test_one_word_among_numbers_is_not_taken_for_a_state():
    table = pd.DataFrame({"a": ["0", "1"] * 15 + ["#DIV/0!"], "b": [0] * 11 + [1] * 20})
    with pytest.raises(lb.InputError, match="'#DIV/0!' once"):
        lb.bayesian_network(table, "a -> b")


def test_a_parent_column_may_differ_in_case():
    test = pd.DataFrame({"CARRIER": ["no", "yes"], "+": [0.02, 0.95], "-": [0.98, 0.05]})
    network = lb.discrete_network("carrier -> test", {"carrier": {"yes": 0.1, "no": 0.9}, "test": test})
    assert network.query({"carrier": "yes"}).marginals["test"]["+"] == pytest.approx(0.95)


@pytest.mark.parametrize("certain", [False, True])
def test_missing_cells_are_fitted_by_em_alone(certain, monkeypatch):
    """With only B missing, the maximum is that of A's margin times that of B given A in the whole rows."""
    monkeypatch.setattr("likebayes_pm.inference.optimise.maximum_likelihood._optimise", None)
    rows = [(0, 0)] * 3 + [(0, 1)] * 2 * (not certain) + [(1, 0), (1, 1)] + [(None, 1), (None, 1), (None, 0)]
    fit = lb.fit_ml(lb.bayesian_network(pd.DataFrame(rows, columns=["B", "A"]), "B -> A"))
    whole = pd.crosstab(*np.array([row for row in rows if row[0] is not None]).T).to_numpy()
    joint = whole / whole.sum(axis=0) * np.bincount([a for _, a in rows]) / len(rows)
    np.testing.assert_allclose(fit.estimates["A_probs"], joint / joint.sum(axis=1, keepdims=True), atol=1e-5)
    assert (fit.n_parameters, fit.converged, fit.at_boundary) == (3, True, ("A_probs",) * certain)


@pytest.mark.parametrize("table", [[0.5, 0.5], np.ones((2, 2)), np.eye(2)])
def test_em_takes_starts_that_are_broadcast_unnormalised_or_on_an_edge(table):
    rows = [(0, 0), (0, 0), (0, 1), (1, 0), (1, 1), (None, 1), (None, 0)]
    model = lb.bayesian_network(pd.DataFrame(rows, columns=["B", "A"]), "B -> A")
    fit = lb.fit_ml(model, starts={"B_probs": [0.5, 0.5], "A_probs": table})
    assert fit.log_likelihood == pytest.approx(lb.fit_ml(model).log_likelihood)
