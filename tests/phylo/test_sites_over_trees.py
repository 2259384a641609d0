"""Ancestral states and site rates, averaged over sampled trees."""

import numpy as np
import pytest
import xarray as xr

import likebayes_pm as lb
from likebayes_pm.phylo.topology.encoding import random_topology

DATA = {"a": "ACGTTA-A", "b": "ACGTCA-A", "c": "ATGACA-A", "d": "GTGACR-A", "e": "GTCACG-A"}
SETTINGS = {"substitution": "K80+G4", "kappa": 3.0}


@pytest.fixture(scope="module")
def sample():
    """A model, made-up draws whose topologies are not canonical, and the same model fixed at each draw."""
    rng, model = np.random.default_rng(1), lb.phylogeny(DATA, **SETTINGS)
    parents = np.array([random_topology(rng, 5) for _ in range(3)])[[0, 1, 0, 2]]
    lengths, shapes, dims = rng.gamma(2, 0.1, (4, 7)), rng.gamma(3, 0.3, 4), ("chain", "draw", "branch")
    draws = {
        "topology": (dims, [parents]),
        "branch_length": (dims, [lengths]),
        "gamma_shape": (dims[:2], [shapes]),
    }
    posterior = xr.DataTree.from_dict(
        {"posterior": xr.Dataset(draws, {"branch": list(model.coords["branch"])})}
    )
    trees = [
        lb.Tree.from_parents(dict(enumerate(DATA)), [*own, -1], [*length, 0])
        for own, length in zip(parents, lengths, strict=True)
    ]
    fixed = [
        lb.phylogeny(DATA, tree, branch_length="tree", gamma_shape=shape, **SETTINGS)
        for tree, shape in zip(trees, shapes, strict=True)
    ]
    return model, posterior, trees, fixed


def test_site_rates_are_the_mean_over_the_trees(sample):
    model, posterior, _, fixed = sample
    expected = np.mean([lb.site_rates(each)["mean"] for each in fixed], axis=0)
    np.testing.assert_allclose(lb.site_rates(model, posterior)["mean"], expected)
    expected = np.mean([lb.site_log_likelihoods(each) for each in fixed], axis=0)
    np.testing.assert_allclose(lb.site_log_likelihoods(model, posterior), expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Fewer than")
def test_ancestral_states_are_the_mean_over_the_trees_with_the_clade(sample):
    model, posterior, trees, fixed = sample
    sides = {side for tree in trees for split in tree.splits() for side in (split, frozenset(DATA) - split)}
    clades = {"".join(sorted(side)): side for side in sides if len(side) > 1}
    found = lb.ancestral_states(model, posterior, nodes=clades)
    for name, clade in clades.items():
        own, outgroup = [], sorted(set(DATA) - clade)
        for tree, each in zip(trees, fixed, strict=True):
            if {clade, frozenset(outgroup)} & set(tree.splits()):
                # Under a reversible model, the states at a node do not depend on the root.
                below = tree.clades()
                node = (
                    below.index(clade) if clade in below else tree.parents[below.index(frozenset(outgroup))]
                )
                own.append(lb.ancestral_states(each).sel(node=tree.node_names()[node]))
                np.testing.assert_allclose(lb.ancestral_states(each, nodes={name: clade})[0], own[-1])
        np.testing.assert_allclose(found.sel(node=name), np.mean(own, axis=0))
        assert found["clade_probability"].sel(node=name) == len(own) / 4
    rooted = trees[0].rooted("e")
    by_tree = lb.ancestral_states(model, posterior, nodes=rooted)
    np.testing.assert_allclose(by_tree.sel(node=rooted.mrca(*"abcd")), found.sel(node="abcd"))
    assert lb.ancestral_states(model, posterior).sizes["node"] == len(lb.consensus_tree(posterior).labels)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [({"all": list(DATA)}, "None of 4"), ({"x": ["a", "z"]}, "has 'z'"), (["mrca(a,b)"], "no fixed nodes")],
)
def test_nodes_that_no_tree_has_are_refused(sample, nodes, message):
    with pytest.raises(lb.InputError, match=message):
        lb.ancestral_states(*sample[:2], nodes=nodes)
