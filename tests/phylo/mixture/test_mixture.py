"""Site classes and groups of branches, against the sum over every assignment of states."""

import itertools

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import expm

import likebayes_pm as lb
from likebayes_pm.core.ops import Pullback, TotalAndGradient
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.mixture.branch_groups import group_of_branches, marked_groups, with_tip_marks
from likebayes_pm.phylo.pruning.ops import MixtureTerms, schedule_for
from likebayes_pm.phylo.pruning.traversal import joins_of
from tests.phylo.oracles import finite_difference, generator, random_tree


def column_probability(tips, parents, steps, root):
    """``steps`` has the transition matrix of each branch."""
    taxa, states = tips.shape
    inner = np.indices((states,) * (len(parents) + 1 - taxa), sparse=True)
    table = root[inner[-1]]
    for node, parent in enumerate(parents):
        above = inner[parent - taxa]
        table = table * (
            (steps[node] @ tips[node])[above] if node < taxa else steps[node][above, inner[node - taxa]]
        )
    return table.sum()


def by_class(tips, parents, groups, matrices, roots, lengths, rates, weights):
    """Site by class: the probability of the column."""
    found = np.zeros((len(tips), len(matrices)))
    for m, (rate, weight) in itertools.product(range(len(matrices)), zip(rates, weights, strict=True)):
        steps = [expm(generator(matrices[m, g]) * rate * t) for g, t in zip(groups, lengths, strict=True)]
        found[:, m] += [
            weight * column_probability(column, parents, steps, roots[m % len(roots)]) for column in tips
        ]
    return found


def random_case(seed, states, classes, n_groups):
    """Non-reversible matrices, with zeros if they are large, and data with ambiguous and missing codes."""
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, 4)
    meanings = np.vstack([np.eye(states), np.ones(states), np.arange(states) < 2]).astype(np.uint8)
    codes = rng.integers(len(meanings), size=(6, 4)).astype(np.uint8)
    groups = rng.permutation(np.arange(len(tree.parents)) % n_groups)
    matrices = rng.gamma(1, 4 / min(states, 12), (classes, n_groups, states, states))
    if states > 30:
        matrices *= (rng.random(matrices.shape) < 0.1) | np.roll(np.eye(states, dtype=bool), 1, axis=1)
    roots = rng.dirichlet(np.ones(states), rng.choice([1, classes]))
    rows = [tree.lengths[None], np.array([[0.3, 2.5]]), np.array([[0.6, 0.4]])]
    joins = joins_of(tree.parents)[0]
    schedule = schedule_for(
        codes, np.zeros(6, np.int32), meanings, np.column_stack([joins, groups[joins[:, 2]]])
    )
    return (
        schedule,
        (meanings[codes], tree.parents, groups),
        [matrices, roots, *rows, rng.dirichlet(np.ones(classes))],
    )


@given(st.integers(0, 10**6), st.sampled_from([5, 20, 37]), st.integers(1, 3), st.integers(1, 4))
def test_each_site_has_the_probability_of_its_definition(seed, states, classes, groups):
    schedule, data, arrays = random_case(seed, states, classes, groups)
    matrices, roots, [lengths], [rates], [weights], shares = arrays
    expected = np.log(by_class(*data, matrices, roots, lengths, rates, weights) @ shares)
    assert MixtureTerms(False).run(schedule, *arrays)[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("states", "classes", "groups"), [(5, 1, 1), (7, 3, 2), (60, 2, 3), (61, 1, 4)])
def test_the_gradients_equal_finite_differences(states, classes, groups):
    (schedule, _, arrays), op, rng = (
        random_case(1, states, classes, groups),
        MixtureTerms(False),
        np.random.default_rng(0),
    )
    by_site = rng.normal(size=6)
    total, *plain = TotalAndGradient(op).run(schedule, *arrays)
    assert total == pytest.approx(op.run(schedule, *arrays)[0].sum(), abs=1e-10)
    for cotangent, gradients in (
        (np.ones(6), plain),
        (by_site, Pullback(op).run(schedule, *arrays, by_site)),
    ):

        def weighted(*values, cotangent=cotangent):
            return cotangent @ op.run(schedule, *values)[0]

        for index, gradient in enumerate(gradients):
            direction = rng.normal(size=gradient.shape) * arrays[index]
            expected = finite_difference(weighted, arrays, index, direction)
            assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-5, abs=1e-7)


def test_a_rate_of_zero_has_its_one_sided_gradient():
    (schedule, _, arrays), op = random_case(2, 61, 1, 1), MixtureTerms(False)
    total, gradient, *_ = TotalAndGradient(op).run(schedule, *arrays)
    zeros = arrays[0] == 0
    moved = op.run(schedule, arrays[0] + 1e-10 * zeros, *arrays[1:])[0].sum()
    assert gradient[zeros].sum() == pytest.approx((moved - total) / 1e-10, rel=1e-3)


@pytest.mark.parametrize("shares", [[-0.1, 1.1], [np.nan, 0.5], [0.0, 0.0]])
def test_invalid_weights_are_impossible(shares):
    schedule, _, arrays = random_case(0, 5, 2, 1)
    assert np.all(MixtureTerms(False).run(schedule, *arrays[:-1], shares)[0] == -np.inf)


LETTERS = list("VWXYZ")
ROWS = lb.as_alignment({"c": "VWXYZV", "a": "VWXXZ?", "d": "VYXYVV", "b": "WWXYZZ"}, alphabet=LETTERS)
TREE = "((a:0.1,b:0.2) #1:0.3,(c:0.15,d#2:0.25):0.05);"
MATRICES = np.random.default_rng(3).gamma(1, 1, (2, 3, 5, 5))
ROOT = np.array([0.1, 0.2, 0.3, 0.15, 0.25])


@pytest.mark.parametrize("groups", ["marks", {("b", "a"): 1, "d": 2}, {"mrca(a,b)": 1, ("d",): 2, "a": 0}])
def test_the_factory_gives_each_branch_its_own_matrix(groups):
    fixed = {"class_weight": [0.3, 0.7], "frequencies": ROOT, "branch_length": "tree"}
    model = lb.mixture_phylogeny(ROWS, TREE, MATRICES, branch_groups=groups, **fixed)
    tips = ROWS.meanings[ROWS.select("abcd").codes.T]
    lengths = [0.1, 0.2, 0.15, 0.25, 0.3, 0.05]
    joint = by_class(
        tips, [4, 4, 5, 5, 6, 6], [0, 0, 0, 2, 1, 0], MATRICES, ROOT[None], lengths, [1], [1]
    ) * [0.3, 0.7]
    assert lb.site_log_likelihoods(model).values == pytest.approx(np.log(joint.sum(axis=1)), abs=1e-10)
    assert lb.site_classes(model).values == pytest.approx(joint / joint.sum(axis=1, keepdims=True), abs=1e-10)
    with pytest.raises(lb.ModelError, match="one rate matrix"):
        lb.site_rates(model)


def test_simulated_columns_follow_the_density():
    tree, groups = as_tree("(a:0.2,b:0.5,c:0.1);"), [0, 1, 2]
    sites = lb.MixturePhylogenetic.dist(
        tree, MATRICES, ROOT, tree.lengths, [0.3, 0.7], groups, sites=40_000, meanings=np.eye(5)
    )
    drawn = sites.owner.op.simulate(
        np.random.default_rng(0), *(p.eval(mode="FAST_COMPILE") for p in sites.owner.inputs[2:])
    )
    columns = np.array(list(itertools.product(range(5), repeat=3)))
    expected = by_class(
        np.eye(5)[columns], tree.parents, groups, MATRICES, ROOT[None], tree.lengths, [1], [1]
    ) @ [0.3, 0.7]
    assert stats.chisquare(np.bincount(drawn @ [25, 5, 1], minlength=125), 40_000 * expected).pvalue > 0.001


@pytest.mark.slow
def test_classes_that_differ_only_in_rate_are_rate_categories():
    primates = lb.read_alignment(lb.example_data("primates.nex")).select(sites=slice(200))
    tree, equal = lb.example_data("primates.nwk"), np.full((4, 4), 1 / 3)
    with pm.Model() as model:
        invariant = pm.Uniform("p_invariant")
        matrices = [0 * equal, equal / (1 - invariant)]
        lb.mixture_phylogeny(primates, tree, matrices, class_weight=invariant, frequencies=[0.25] * 4)
    ours, named = lb.fit_ml(model), lb.fit_ml(lb.phylogeny(primates, tree, "JC69+I"))
    assert ours.log_likelihood == pytest.approx(named.log_likelihood, abs=1e-4)
    assert ours.n_parameters == named.n_parameters


@pytest.mark.parametrize(
    ("newick", "expected"),
    [
        ("((a,b) #1,c,(d,e));", {"mrca(a,b)"}),
        ("((a,b)#1:0.1,c,(d,e));", {"mrca(a,b)"}),
        ("((a,b):0.1 #1,c,(d,e));", {"mrca(a,b)"}),
        ("((a,b):0.1#1,c,(d,e));", {"mrca(a,b)"}),
        ("((a,b)'#1',c,(d,e));", {"mrca(a,b)"}),
        ("((a,b)95 #1,c,(d,e));", {"mrca(a,b)"}),
        ("((a #1,b),c#1,(d,'e #1'));", {"a", "c", "e"}),
        ("((a,b) $1,c,(d,e));", {"a", "b", "mrca(a,b)"}),
        ("((a #0,b) $1,c,(d,e));", {"b", "mrca(a,b)"}),
        ("((a,b),(c,(d,e)) #1);", {"mrca(a,b)"}),  # the two branches at the root are one
    ],
)
def test_marks_are_read_as_paml_reads_them(newick, expected):
    tree = with_tip_marks(as_tree(newick), "abcde")
    for same in (tree, tree.select("edcba"), tree.rooted("d")):
        unrooted = same.unrooted()
        marked = group_of_branches(unrooted, marked_groups(same), rooted=False)
        sides = {split for split, group in zip(unrooted.splits(), marked, strict=True) if group}
        assert sides == {frozenset("ab" if name.startswith("mrca") else name) for name in expected}


def test_a_name_that_ends_like_a_mark_stays_a_name():
    tree = with_tip_marks(as_tree("(lane#1,lane#2,lane);"), ["lane#1", "lane#2", "lane"])
    assert (tree.taxa, tree.marks) == (("lane#1", "lane#2", "lane"), ())


def test_marks_are_saved(tmp_path):
    tree = as_tree("((a,b) #1,c,(d,e) $2);")
    lb.save(tree, tmp_path / "tree.nc")
    assert lb.load(tmp_path / "tree.nc").marks == (("#1", "a", "b"), ("$2", "d", "e"))


@pytest.mark.parametrize(
    ("matrices", "groups", "message"),
    [
        (MATRICES, None, r"shape \(2, 3, 5, 5\)"),
        (MATRICES, {"a": 1}, r"make \(2, 2, 5, 5\)"),
        (-MATRICES, "marks", "0 or more"),
        (MATRICES, {("a", "c"): 1}, "no branch separates"),
        (MATRICES, {"z": 1}, "names 'z'"),
        (MATRICES, {"a": -1}, "group of 'a'"),
        (MATRICES, [0, 1], "Give a mapping"),
    ],
)
def test_matrices_and_groups_that_do_not_fit_are_refused(matrices, groups, message):
    with pytest.raises(lb.InputError, match=message):
        lb.mixture_phylogeny(ROWS, TREE, matrices, branch_groups=groups)
