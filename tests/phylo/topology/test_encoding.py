"""Topologies as vectors of parents."""

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.phylo.topology.encoding import canonical, joins_and_validity, random_topology


def as_tree(taxa, parents, lengths=None):
    lengths = None if lengths is None else [*lengths, 0.0]
    return lb.Tree.from_parents(dict(enumerate(taxa)), [*parents, -1], lengths)


def test_the_canonical_form_is_one_vector_for_each_topology():
    rng, forms = np.random.default_rng(0), {}
    for _ in range(400):
        parents = random_topology(rng, 5)
        form, branches = canonical(parents)
        assert joins_and_validity(parents)[1]
        assert (form > np.arange(7)).all()
        before, after = as_tree("ABCDE", parents, np.arange(7.0)), as_tree("ABCDE", form, branches)
        lengths = dict(zip(before.splits(), before.lengths, strict=True))
        assert lengths == dict(zip(after.splits(), after.lengths, strict=True))
        forms.setdefault(frozenset(lengths), set()).add(tuple(form))
    assert [len(own) for own in forms.values()] == [1] * 15


@pytest.mark.parametrize("parents", [[5, 5, 5, 5, 5], [4, 4, 5, 5, 4], [4, 4, 5, 5, 9], [0, 4, 5, 5, -1]])
def test_a_vector_that_is_no_tree_is_noticed(parents):
    assert not joins_and_validity(np.array(parents))[1]
