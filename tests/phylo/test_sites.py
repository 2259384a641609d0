"""What a fit or a posterior on a known tree says about sites, ancestors and branches."""

import runpy
from pathlib import Path

import dendropy
import numpy as np
import pytest
import xarray as xr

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
