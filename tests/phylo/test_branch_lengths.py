"""A vector of lengths follows the order of its tree."""

import pymc as pm
import pytest

import likebayes_pm as lb

ROWS = {"a": "ACGTACGTAAAA", "b": "ACGTACGACCCC", "c": "ACGTACCTGGGG", "d": "ACGAACGTTTTT"}
QUARTET = lb.as_tree("((d:0.1,b:0.2):0.05,(c:0.3,a:0.15):0.12);")


def terms(model, **values):
    return lb.site_log_likelihoods(model, values or None).values


@pytest.mark.parametrize("tree", [QUARTET, QUARTET.unrooted(), QUARTET.rooted("c")])
def test_a_vector_of_lengths_is_in_the_order_of_the_tree(tree):
    expected = terms(lb.phylogeny(ROWS, tree.with_lengths(2 * tree.lengths), "JC69", branch_length="tree"))
    assert terms(lb.phylogeny(ROWS, tree, "JC69", branch_length=2 * tree.lengths)) == pytest.approx(expected)
    with pm.Model() as model:
        lb.phylogeny(ROWS, tree, "JC69", branch_length=pm.HalfNormal("scale") * tree.lengths)
    assert terms(model, scale=2.0) == pytest.approx(expected)
    free = lb.phylogeny(ROWS, tree, "JC69")
    assert terms(free, branch_length=2 * tree.unrooted().lengths) == pytest.approx(expected)
    hmms = [lb.phylo_hmm(ROWS, tree, "JC69", branch_length=given) for given in ("tree", tree.lengths)]
    assert hmms[1]["branch_length"].get_value() == pytest.approx(hmms[0]["branch_length"].get_value())
    assert hmms[1].coords["chrom"] == ("a",)


def test_the_lengths_of_two_tips_add_up():
    model = lb.phylogeny({"a": "AC", "b": "AG"}, "(b,a);", "JC69", branch_length=[0.1, 0.2])
    assert model["branch_length"].get_value() == pytest.approx([0.3])
