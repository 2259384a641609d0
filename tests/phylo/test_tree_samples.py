"""Summaries of lists and files of trees, the distances between trees, and each chain's files."""

import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import likebayes_pm as lb

TAXA = list("abcdefg")


def random_tree(rng, polytomies=True):
    """Unrooted, with its tips in a random order."""
    parts = [f"{taxon}:{rng.random():.3f}" for taxon in rng.permutation(TAXA)]
    while len(parts) > 3:
        size = 3 if polytomies and len(parts) > 4 and rng.random() < 0.3 else 2
        parts = list(rng.permutation([f"({','.join(parts[:size])}):{rng.random():.3f}", *parts[size:]]))
    return lb.as_tree(f"({','.join(parts)});")


def internal(tree):
    return {split for split in tree.splits() if len(split) > 1}


@pytest.mark.parametrize("seed", range(5))
def test_summaries_of_unequal_chains_equal_counts_of_splits(seed):
    rng = np.random.default_rng(seed)
    pool = [random_tree(rng) for _ in range(4)]
    chains = [
        [pool[i].with_lengths(pool[i].lengths * rng.random()) for i in rng.integers(4, size=n)]
        for n in (9, 14)
    ]
    trees = [*chains[0], *chains[1]]
    shares = {
        split: count / 23 for split, count in Counter(s for tree in trees for s in internal(tree)).items()
    }
    chains[0][0] = chains[0][0].rooted("c")  # a root changes nothing
    assert lb.split_probabilities(chains).to_dict() == pytest.approx(shares)
    consensus = lb.consensus_tree(chains)
    assert internal(consensus) == {split for split, share in shares.items() if share > 0.5}
    for split, length in zip(consensus.splits(), consensus.lengths, strict=True):
        own = [tree.lengths[tree.splits().index(split)] for tree in trees if split in tree.splits()]
        assert length == pytest.approx(np.mean(own))
    best = max((len(internal(tree)), math.prod(map(shares.get, internal(tree)))) for tree in trees)
    found = internal(lb.mcc_tree(chains))
    assert (len(found), math.prod(map(shares.get, found))) == pytest.approx(best)
    assert [internal(tree) for tree in lb.sampled_trees(chains)] == [internal(tree) for tree in trees]


def test_the_mcc_tree_need_not_be_the_commonest():
    trees = ["((a,c),e,(b,d));"] * 3 + ["((a,b),c,(d,e));", "((a,b),d,(c,e));", "((a,c),b,(d,e));"] * 2
    trees += ["((a,b),e,(c,d));"] * 2 + ["((b,c),a,(d,e));"] * 2
    assert lb.robinson_foulds(lb.mcc_tree(trees), "((a,b),c,(d,e));") == 0


def test_robinson_foulds_counts_the_splits_that_differ():
    rng = np.random.default_rng(0)
    trees = [random_tree(rng) for _ in range(8)]
    expected = np.array([[len(internal(a) ^ internal(b)) for b in trees] for a in trees])
    np.testing.assert_array_equal(lb.robinson_foulds(trees), expected)
    np.testing.assert_array_equal(lb.robinson_foulds(trees[2:], trees[0].rooted("d")), expected[2:, 0])
    for a, b in itertools.combinations(trees[:3], 2):
        total = len(internal(a)) + len(internal(b))
        assert lb.robinson_foulds(a, b, normalise=True) == len(internal(a) ^ internal(b)) / total
    with pytest.raises(lb.InputError, match="Only one side has the taxa 'd', 'x'"):
        lb.robinson_foulds("(a,b,(c,d));", "(a,b,(c,x));")


def mrbayes_file(path, trees, weight=""):
    lines = "".join(f"   tree gen.{100 * i} = {weight}[&U] {tree}\n" for i, tree in enumerate(trees))
    table = "translate\n 1 ant,\n 2 bee,\n 3 fly,\n 4 wasp;\n"
    path.write_text(f"#NEXUS\n[ID: 1]\n[Param: tree]\nbegin trees;\n{table}{lines}")  # a run not yet ended
    return path


def test_files_of_mrbayes_are_chains_with_a_burn_in(tmp_path):
    first, second = "(2:1e-01,(3:0.1,4:0.1):0.2,1:0.1);", "(3:0.1,(2:0.1,4:0.1):0.4,1:0.1);"
    runs = [
        mrbayes_file(tmp_path / "run1.t", [second, first, first, first]),
        mrbayes_file(tmp_path / "run2.t", [second, first, first, second]),
    ]
    assert lb.split_probabilities(runs, burnin=0.25)[frozenset(["fly", "wasp"])] == pytest.approx(5 / 6)
    assert lb.split_diagnostics(runs, burnin=0.25)["mean_split_sd"] == pytest.approx(
        np.std([1, 2 / 3], ddof=1)
    )
    with pytest.warns(UserWarning, match="no burn-in"):
        lb.consensus_tree(runs[0])
    with pytest.raises(lb.InputError, match="have weights"):
        lb.consensus_tree(mrbayes_file(tmp_path / "a.trprobs", [first], "[&W 0.6] "))
    lb.write_consensus_tree(runs, tmp_path / "c.nex", outgroup="wasp", burnin=0.25)
    assert frozenset(["ant", "bee", "fly"]) in lb.read_tree(tmp_path / "c.nex").clades()
    assert ")0.83[&posterior=0.833" in (tmp_path / "c.nex").read_text().replace("'", "")


@pytest.mark.parametrize(
    ("trees", "options", "message"),
    [
        ([], {}, "no trees"),
        (3, {}, "no trees"),
        (["(a,b,(c,d));", "(a,b,(c,e));"], {}, "Tree 2 of chain 1 .* 'd', 'e'"),
        (["(a,b,(c,d));"], {"burnin": 100}, "share of each chain"),
        ([["(a,b,(c,d));"], "(a,b,(c,d));"], {}, "only trees"),
    ],
)
def test_what_is_no_sample_of_trees_is_refused(trees, options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.consensus_tree(trees, **options)


def test_each_chain_gets_a_log_and_its_own_trees(tmp_path):
    rng, dims = np.random.default_rng(0), ("chain", "draw", "branch")
    topology = np.array([[[5, 5, 4, 4, 5]] * 3, [[5, 4, 5, 4, 5]] * 3])
    variables = {
        "topology": (dims, topology, {"positional": 1}),
        "branch_length": (dims, rng.random((2, 3, 5)), {"positional": 1}),
        "rate": (("chain", "draw", "gene"), rates := rng.random((2, 3, 2))),
    }
    statistics = {key: (dims[:2], rng.random((2, 3))) for key in ("data_log_likelihood", "log_prior")}
    coords = {"branch": [*"abcd", "(inner 1)"], "gene": ["coi", "w\tg"]}
    groups = {"posterior": xr.Dataset(variables, coords), "sample_stats": xr.Dataset(statistics)}
    assert len(lb.write_chains(xr.DataTree.from_dict(groups), tmp_path / "run")) == 4
    log = pd.read_csv(tmp_path / "run.chain2.log", sep="\t")
    assert list(log) == ["state", "posterior", "likelihood", "prior", "rate[coi]", "rate[w_g]"]
    assert log["state"].tolist() == [1, 2, 3]
    np.testing.assert_allclose(log.iloc[:, 4:], rates[1])
    np.testing.assert_allclose(log["posterior"], sum(values[1] for _, values in statistics.values()))
    assert lb.split_probabilities(tmp_path / "run.chain2.trees").to_dict() == {frozenset("bd"): 1}
    with pytest.raises(lb.InputError, match="already"):
        lb.write_chains(xr.DataTree.from_dict(groups), tmp_path / "run")
