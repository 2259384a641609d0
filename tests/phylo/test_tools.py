"""Site rates, ancestors, simulation, distances, tests of trees, and pictures."""

import itertools
import runpy
from pathlib import Path

import dendropy
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods
from tests.phylo.oracles import joint_table

PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))
TREE = lb.read_tree(lb.example_data("primates.nwk"))
APES = ["Homo_sapiens", "Pan", "Gorilla", "Pongo"]


def posterior(**draws):
    return xr.DataTree.from_dict(
        {"posterior": xr.Dataset({k: (("chain", "draw"), [v]) for k, v in draws.items()})}
    )


def test_ancestral_states_equal_the_marginals_of_the_joint_table():
    rng, tree = np.random.default_rng(0), lb.as_tree("(((a:0.1,b:0.4):0.2,c:0.3,d:0.1):0.3,e:0.5);")
    alignment = lb.as_alignment({"a": "AC-", "b": "AR-", "c": "GT-", "d": "G--", "e": "CT-"})
    matrix, root = rng.exponential(size=(4, 4)), rng.dirichlet(np.ones(4))
    found = lb.ancestral_states(
        lb.phylogeny(alignment, tree, rate_matrix=matrix, frequencies=root, branch_length="tree")
    )
    for site, column in enumerate(alignment.codes.T):
        table = joint_table(alignment.meanings[column], tree.parents, matrix, root, tree.lengths)
        marginals = [np.moveaxis(table, node, 0).sum(axis=(1, 2)) / table.sum() for node in range(3)]
        np.testing.assert_allclose(found[:, site], marginals, atol=1e-12)


def test_ancestral_states_are_averaged_over_a_posterior():
    model, node = lb.phylogeny(PRIMATES, TREE, "K80", branch_length="tree"), TREE.mrca(*APES)
    each = [lb.ancestral_states(model, {"kappa": kappa}, nodes=node) for kappa in (1.0, 20.0)]
    found = lb.ancestral_states(model, posterior(kappa=[1.0, 20.0]), nodes=node)
    np.testing.assert_allclose(found, (each[0] + each[1]) / 2, atol=1e-12)


def test_site_rates_follow_bayes_rule():
    model = lb.phylogeny(
        {"x": "AA-", "y": "AC-"}, "(x:0.1,y:0.1);", "JC+I", branch_length="tree", p_invariant=0.5
    )
    same = 1 / 4 + 3 / 4 * np.exp(-4 / 3 * 0.4)
    np.testing.assert_allclose(lb.site_rates(model), [[2 * same / (same + 1), 0, 2], [2, 2, 2], [1, 0, 2]])


def test_simulated_columns_follow_the_likelihood():
    tree, values = "((a:0.3,b:0.1):0.2,c:0.6);", {"kappa": 5, "frequencies": [0.4, 0.3, 0.2, 0.1]}
    values |= {"gamma_shape": 0.5, "p_invariant": 0.2}
    drawn = lb.simulate_alignment(tree, 100_000, "HKY+I+G", random_seed=1, **values)
    rows = map("".join, zip(*itertools.product("ACGT", repeat=3), strict=True))
    model = lb.phylogeny(dict(zip("abc", rows, strict=True)), tree, "HKY+I+G", branch_length="tree", **values)
    counts = np.bincount([16, 4, 1] @ drawn.codes, minlength=64)
    assert stats.chisquare(counts, 100_000 * np.exp(lb.site_log_likelihoods(model).values)).pvalue > 0.01
    assert lb.simulate_alignment(tree, 50, "Mkv", alphabet=[0, 1, 2], random_seed=1).variable_sites().all()
    assert lb.simulate_alignment(tree, 5, "WAG", random_seed=1).alphabet == "protein"
    with pytest.raises(lb.InputError, match="give values for 'kappa'"):
        lb.simulate_alignment(tree, 5, "K80")


def test_distance_formulas():
    rows = {"x": "A" * 100 + "-", "y": "G" * 15 + "C" * 5 + "A" * 80 + "C", "z": "C" * 101, "none": "-" * 101}
    assert lb.pairwise_distances(rows, "p").loc["x", "y"] == pytest.approx(0.2)
    jc = lb.pairwise_distances(rows)
    np.testing.assert_allclose(jc.loc["x"], [0, -0.75 * np.log(1 - 0.2 / 0.75), np.inf, np.nan])
    kimura = -0.5 * np.log(1 - 2 * 0.15 - 0.05) - 0.25 * np.log(1 - 2 * 0.05)
    assert lb.pairwise_distances(rows, "K80").loc["y", "x"] == pytest.approx(kimura)
    np.testing.assert_allclose(lb.pairwise_distances(rows, "K80", kappa=1), jc, rtol=2e-5)


@pytest.mark.parametrize("give_values", [False, True])
def test_distances_recover_the_length_of_a_simulated_path(give_values):
    values = {"kappa": [3, 9], "frequencies": [0.4, 0.3, 0.2, 0.1]}
    drawn = lb.simulate_alignment("(a:0.3,b:0.2);", 200_000, "TN93", random_seed=2, **values)
    found = lb.pairwise_distances(drawn, "TN93", **(values if give_values else {}))
    assert found.loc["a", "b"] == pytest.approx(0.5, abs=0.008)  # three standard errors


def test_topologies_are_ranked_and_tested():
    trees = {
        "right": "((Homo_sapiens,Pan),Pongo,Lemur_catta);",
        "again": "((Pongo,Lemur_catta),Pan,Homo_sapiens);",
        "wrong": "((Homo_sapiens,Pongo),Pan,Lemur_catta);",
    }
    alignment = PRIMATES.select(["Homo_sapiens", "Pan", "Pongo", "Lemur_catta"])
    table = lb.compare_topologies(alignment, trees, "JC69", random_seed=1)
    np.testing.assert_allclose(table[["bootstrap", "probability"]].T, [[0.5, 0.5, 0]] * 2, atol=0.03)
    assert (table[["kh_p", "sh_p"]].to_numpy() < 0.05).tolist() == [[False] * 2, [False] * 2, [True] * 2]
    gap = table.loc["wrong", "difference"]
    models = [lb.phylogeny(alignment, trees[name], "JC69") for name in ("wrong", "right")]
    terms = np.subtract(*(lb.site_log_likelihoods(model, lb.fit_ml(model)).values for model in models))
    assert table.loc["wrong", "kh_p"] == pytest.approx(
        stats.norm.cdf(gap / terms.std() / 898**0.5), abs=0.004
    )


def test_the_clock_test(tmp_path):
    even = "(((a:0.1,b:0.1):0.1,c:0.2):0.1,(d:0.15,e:0.15):0.15);"
    trees = (even, even.replace("a:0.1", "a:0.25"))
    tests = [lb.clock_test(lb.simulate_alignment(tree, 2000, random_seed=3), even, "JC69") for tree in trees]
    assert [test.df for test in tests] == [3, 3]
    assert tests[0].p_value > 0.01 > 1e-6 > tests[1].p_value


def test_an_annotated_tree_is_nexus_that_dendropy_reads(tmp_path):
    rows, path = {"a b": "AC", "it's": "AG", "c": "AT"}, tmp_path / "fitted.tree"
    model = lb.phylogeny(rows, "(('a b','it''s'),c);", "JC69", clock=True, age_ratio=0.5)
    lb.write_fitted_tree(model, posterior(root_age=np.linspace(0, 2, 201)), path)
    tree = dendropy.Tree.get(path=path, schema="nexus")
    assert [float(x) for x in tree.seed_node.annotations.get_value("height_95%_interval")] == pytest.approx(
        [0.05, 1.95]
    )
    tip = tree.find_node_with_taxon_label("it's")
    assert tip.edge.length == pytest.approx(0.5) == float(tip.annotations.get_value("length_median"))
    assert lb.read_tree(path).taxa == tuple(rows)


def test_pictures_show_the_estimates():
    model = lb.phylogeny(PRIMATES, TREE, "JC+G", branch_length="tree", gamma_shape=0.4)
    axes = lb.plot_tree(model).axes[0]
    tips = {text.get_text(): text.xy[0] for text in axes.texts}
    assert tips["Tarsius_syrichta"] == pytest.approx(0.5733938651)
    points = lb.plot_site_rates(model).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(points, lb.site_rates(model)["mean"])
    lb.plot_tree("('$\\\\bad{$',b,c);").canvas.draw()


def test_new_data_is_scored_and_summarised():
    alignment, tree = PRIMATES.select(APES), TREE.select(APES)
    first, rest = alignment.select(sites="1-500"), alignment.select(APES[::-1], "501-.")
    model = lb.phylogeny(first, tree, "K80", branch_length="tree")
    expected = lb.log_likelihood(lb.phylogeny(rest, tree, "K80", branch_length="tree"), kappa=9)
    assert lb.log_likelihood(lb.set_data(model, rest), kappa=9) == pytest.approx(expected)
    [found] = likelihoods(lb.phylogeny({"x": "AAC-", "y": "AAGT"}, "(x,y);", "JC69"))
    summaries = found.statistics(np.array([[0, 0], [0, 0], [1, 2], [0, 3]]))  # the last A falls in a gap
    assert summaries == found.statistics(found.value)
    assert list(summaries.values())[:3] == pytest.approx([1, 3, 1 / 3])


def test_bootstrap_errors_agree_with_the_curvature():
    model = lb.phylogeny(PRIMATES.select(APES), TREE.select(APES), "JC69")
    fit = lb.fit_ml(model)
    for kind in ("nonparametric", "parametric"):
        spread = lb.bootstrap(fit, 100, kind=kind, random_seed=1, cores=1).std_errors["tree_length"]
        assert spread.item() == pytest.approx(fit.std_errors["tree_length"].item(), rel=0.3)


def test_the_textbook_example():
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "jukes_cantor.py"))
    assert found["pruned"] == pytest.approx(found["brute"], rel=1e-12)
    assert found["ends"] == pytest.approx([0.25] * 4, abs=1e-12)
