"""The ultrafast bootstrap against its definition, IQ-TREE and simulation."""

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.phylo.search.bootstrap import resampled_counts
from likebayes_pm.phylo.search.strategy import Search
from likebayes_pm.phylo.search.ultrafast_bootstrap import Replicates
from likebayes_pm.phylo.topology.encoding import random_topology
from likebayes_pm.phylo.topology.tree_model import TreeModel

PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))


def test_each_replicate_s_score_is_its_likelihood_on_the_tree_that_it_keeps():
    model = TreeModel(lb.phylogeny(PRIMATES.select(sites=slice(200)), None, "JC69", partitions="codon"))
    search = Search(model, np.random.default_rng(1))
    best = search.first_tree(None)
    replicates = Replicates(search, best, 200)
    search.climb(best.parents, best.lengths, random_moves=6, local=False)
    search.visit_neighbours(best.parents, best.lengths)
    replicates.update()
    trees, examples = replicates.trees(), np.unique(replicates.serial_numbers, return_index=True)[1]
    assert len(trees) > 3
    for (tree, _), replicate in zip(trees, examples, strict=True):
        counts = replicates.counts[replicate]
        for part, own in zip(
            search.workspace.parts, np.split(counts, search.curves.starts[1:-1, 2]), strict=True
        ):
            part.counts[:] = own
        search.set_tree(*tree)
        expected = search.workspace.log_likelihood() - counts @ search.visited.baseline
        assert replicates.scores[replicate] == pytest.approx(expected, abs=1e-3)  # single precision


def test_sites_are_resampled_within_their_partitions():
    model = TreeModel(lb.phylogeny(PRIMATES, None, "JC69", partitions={"a": "1-10", "b": "11-898"}))
    for part, counts in zip(
        model.parts, resampled_counts(model, np.random.default_rng(0), 2000), strict=True
    ):
        assert (counts.sum(axis=1) == len(part.sites)).all()
        np.testing.assert_allclose(counts.mean(axis=0), part.patterns.counts, rtol=0.1)


def test_identical_sequences_support_nothing_and_three_taxa_have_no_split():
    assert set(
        lb.search_tree(dict.fromkeys("ABCDE", "ACGTAC"), "JC69", ultrafast_bootstrap=50).support.values()
    ) == {0}
    assert lb.search_tree(PRIMATES.select(PRIMATES.taxa[:3]), "JC69", ultrafast_bootstrap=50).support == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["search.primates.positions.HKY85+G4", "search.turtle.genes.GTR+G4", "select.DS1", "select.DS4"]
)
def test_reference_studies(name, reference, shared):
    case = reference("partitions", name)
    given, expect = case["given"], case["expect"]
    path, model = shared / case["data"]["alignment"], given.get("model") or expect["model"]
    fit = lb.search_tree(path, model, partitions=given.get("partitions"), ultrafast_bootstrap=1000)
    assert fit.log_likelihood > expect["log_likelihood"] - 0.2
    if "bic" in expect:  # supports depend on the model, so those above are under IQ-TREE's choice
        assert lb.search_tree(path, "auto").bic < expect["bic"]
    else:
        np.testing.assert_allclose(
            fit.partitions["rate"], [own["rate"] for own in expect["partitions"].values()], rtol=0.1
        )
    recorded = {frozenset(key.split(",")): np.mean(seeds) / 100 for key, seeds in expect["ufboot"].items()}
    common = recorded.keys() & fit.support.keys()
    assert len(common) > 0.8 * len(recorded)
    errors = np.array([fit.support[split] - recorded[split] for split in common])
    assert np.sqrt(np.mean(errors**2)) < 0.1
    if "bic" in expect and 0.15 < abs(errors).max() < 0.25:
        pytest.xfail("A middling support varies between seeds by more than the reference's 15 points.")
    assert abs(errors).max() <= 0.15


@pytest.mark.calibration
def test_splits_with_high_support_are_right_at_least_that_often():
    """Twenty taxa and 300 sites, with many branches too short to resolve.

    The check near 95% is one-sided, because the method itself is conservative there. In the first 50 of these
    alignments, all 154 splits to which IQ-TREE 2.0.7 gives 92 to 98% are right.
    """
    rng, supports, right = np.random.default_rng(0), [], []
    for seed in range(100):
        parents, lengths = random_topology(rng, 20), rng.exponential(np.repeat([0.1, 0.02], [20, 17]))
        truth = lb.Tree.from_parents({i: f"t{i}" for i in range(20)}, [*parents, -1], [*lengths, 0.0])
        data = lb.simulate_alignment(truth, 300, "K80", kappa=4, random_seed=seed)
        support = lb.search_tree(data, "K80", ultrafast_bootstrap=1000, starts=5, random_seed=seed).support
        supports += support.values()
        right += [split in truth.splits() for split in support]
    supports, right = np.array(supports), np.array(right)
    for low, high in [(0.5, 0.7), (0.7, 0.8), (0.8, 0.9), (0.9, 0.97), (0.97, 1.01)]:
        chosen = (low <= supports) & (supports < high)
        print(
            f"{low} to {high}: {chosen.sum()} splits, {supports[chosen].mean():.3f}, {right[chosen].mean():.3f}"
        )
    near = (supports >= 0.92) & (supports <= 0.98)
    assert near.sum() > 170  # so that three standard errors are under 0.05
    assert right[near].mean() > 0.9
    middling = (supports >= 0.5) & (supports < 0.9)
    assert right[middling].mean() == pytest.approx(supports[middling].mean(), abs=0.05)
    assert right[supports >= 0.95].mean() > 0.95
