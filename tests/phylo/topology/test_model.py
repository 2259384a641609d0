"""The model whose topology is a variable."""

import pickle

import cloudpickle
import pytest
from pymc.step_methods import STEP_METHODS

import likebayes_pm as lb

ROWS = {"a": "ACGTACGTAAAA", "b": "ACGTACGACCCC", "c": "ACGTACCTGGGG", "d": "ACGAACGTTTTT"}


def test_a_taxon_without_data_is_left_out_of_an_unknown_tree():
    with pytest.warns(UserWarning, match="only gaps or missing data: 'empty'"):
        model = lb.phylogeny(ROWS | {"empty": "-" * 6 + "N" * 6}, None, "JC69")
    assert model.coords["taxon"] == tuple("abcd")


@pytest.mark.slow
def test_a_taxon_without_data_changes_no_support():
    primates = lb.read_alignment(lb.example_data("primates.nex"))
    six = primates.select(primates.taxa[:6]).sequences()
    with pytest.warns(UserWarning, match="'empty'"):
        found = lb.search_tree(six | {"empty": "-" * 898}, "JC69", bootstrap=20, cores=1)
    assert found.tree.newick() == lb.search_tree(six, "JC69", bootstrap=20, cores=1).tree.newick()


def test_pymc_is_offered_the_tree_step_when_a_topology_is_made_or_unpickled():
    pickled = cloudpickle.dumps([lb.phylogeny(ROWS, None, name) for name in ("JC69", "K80")])
    assert STEP_METHODS.count(lb.TreeStep) == 1
    STEP_METHODS.remove(lb.TreeStep)
    pickle.loads(pickled)
    assert STEP_METHODS.count(lb.TreeStep) == 1
