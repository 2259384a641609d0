"""Branches, nodes and frequencies keep their meaning across genes, roots and new data."""

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods

ROWS = {"a": "ACGTAC-TGA", "b": "ACGTTCRTGA", "c": "ATGTACGTCA", "d": "GTGTACGNCC"}
QUARTET = "((a:0.1,b:0.2):0.05,(c:0.3,d:0.15):0.1);"


@pytest.mark.parametrize("scale", [None, 2.0])
def test_genes_share_branch_lengths_by_name(scale):
    log_likelihoods = []
    for order in ("abcd", "dbac"):
        with pm.Model() as model:
            lb.phylogeny(ROWS, QUARTET, "JC69", name="first")
            lengths = model["first::branch_length"]
            lengths = lengths if scale is None else scale * lengths
            lb.phylogeny({t: ROWS[t] for t in order}, QUARTET, "JC69", branch_length=lengths, name="second")
        log_likelihoods.append(
            lb.log_likelihood(model, **{"first::branch_length": [0.1, 0.2, 0.3, 0.4, 0.5]})
        )
    assert log_likelihoods[1] == pytest.approx(log_likelihoods[0], abs=1e-12)


def test_lengths_of_another_tree_are_refused():
    with pm.Model() as model:
        lb.phylogeny(ROWS, "((a,b),c,d);", "JC69", name="first")
        with pytest.raises(lb.InputError, match=r"unknown labels 'mrca\(a,b\)'"):
            lb.phylogeny(ROWS, "((a,c),b,d);", "JC69", branch_length=model["first::branch_length"], name="x")


@pytest.mark.parametrize("text", [QUARTET, "((c:0.3,d:0.15):0.1,(a:0.1,b:0.2):0.05);"])
def test_ancestors_keep_their_names_in_a_rooted_tree(text):
    tree = lb.as_tree(text)
    model = lb.phylogeny(ROWS, tree, "JC69", branch_length="tree")
    found = lb.ancestral_states(model)
    assert set(found["node"].values) == {tree.mrca("a", "b"), tree.mrca("c", "d")}
    assert found.sel(site=2, node=["mrca(a,b)", "mrca(c,d)"]).idxmax("character").values.tolist() == [
        "C",
        "T",
    ]
    with pytest.raises(lb.InputError, match="two-way root"):
        lb.ancestral_states(model, nodes=tree.mrca("a", "d"))


def test_two_sequences_have_no_ancestor_without_a_root():
    model = lb.phylogeny({"a": "AC", "b": "GC"}, "(a:0.1,b:0.3);", "JC69", branch_length="tree")
    with pytest.raises(lb.InputError, match="Add an outgroup"):
        lb.ancestral_states(model)


def test_counted_frequencies_are_parameters():
    def counted(substitution, **options):
        [found] = likelihoods(lb.phylogeny(ROWS, QUARTET, substitution, **options))
        return found.counted_parameters()

    assert lb.fit_ml(lb.phylogeny(ROWS, QUARTET, "F81+F", branch_length="tree")).n_parameters == 3
    assert counted("F81") == counted("F81+FQ") == counted("F81", frequencies=[0.1, 0.2, 0.3, 0.4]) == 0
    assert counted("F81+F", partitions="codon") == 9
    assert counted("F81+F", partitions="codon", shared="frequencies") == 3


def test_a_simulation_has_no_frequencies_to_count():
    for arguments in ({"substitution": "LG+F"}, {"substitution": "F81", "frequencies": "counted"}):
        with pytest.raises(lb.InputError, match="no data to count"):
            lb.simulate_alignment(QUARTET, 10, **arguments)


def test_new_data_is_checked_as_the_first_was():
    variable = {"a": "01", "b": "01", "c": "10", "d": "11"}
    with pytest.raises(lb.InputError, match="sites 2 may be constant"):
        lb.set_data(lb.phylogeny(variable, QUARTET, "Mkv"), variable | {"c": "11"})
    with pytest.raises(lb.InputError, match="dna, not protein"):
        lb.set_data(lb.phylogeny(dict.fromkeys("abcd", "MKLE"), QUARTET), lb.as_alignment(ROWS))
    with pytest.raises(lb.InputError, match="no partitions"):
        lb.set_data(lb.phylogeny(ROWS, QUARTET), ROWS, partitions="codon")


def test_distributions_refuse_what_would_overrun_the_kernels():
    meanings, tree = lb.as_alignment(ROWS).meanings, lb.as_tree(QUARTET)
    protein = np.ones((20, 20)), np.full(20, 0.05), tree.lengths
    with pytest.raises(lb.InputError, match="meanings has 4 states"):
        lb.Phylogenetic.dist(tree, *protein, sites=3, meanings=meanings)
    with pytest.raises(lb.InputError, match="meanings has 4 states"):
        lb.PhyloHMM.dist([tree] * 2, [0.5, 0.5], np.eye(2), *protein, sites=3, meanings=meanings)
    with pytest.raises(lb.InputError, match=r"sites\[1\]"):
        lb.Phylogenetic.dist(
            tree, np.ones((4, 4)), [0.25] * 4, tree.lengths, sites=[0, -1], meanings=meanings
        )
