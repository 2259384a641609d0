"""The kernels against brute force, pruning in logs, and finite differences."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.ops import Pullback, Total, TotalAndGradient
from likebayes_pm.phylo.clock import AgesFromRatios, age_limits
from likebayes_pm.phylo.pruning.ops import CurrentSchedule, SiteTerms, schedule_for
from likebayes_pm.phylo.pruning.schedule import BLOCKS, FIRST_ROW, MAX_ROWS
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.substitution.parameters import ReversibleMatrices
from tests.phylo.oracles import finite_difference, joint_table, log_space_terms, random_tree

SEEDS = st.integers(0, 2**32)


def alphabet(states):
    """The states, missing data, and one ambiguous code."""
    return np.vstack([np.eye(states), np.ones(states), np.arange(states) % 2 == 0]).astype(np.uint8)


def process(rng, states, branches, categories, parts=1):
    """A non-reversible model whose root is not at its stationary distribution."""
    return [
        rng.exponential(1 / states, (parts, states, states)),
        rng.dirichlet(np.ones(states), parts),
        rng.exponential(0.3, (parts, branches)) * rng.choice([0.01, 1, 1, 40], branches),
        rng.exponential(1, (parts, categories)),
        rng.dirichlet(np.ones(categories), parts),
    ]


def schedule(codes, tree, states, parts=None, reroot=False):
    parts = np.zeros(len(codes)) if parts is None else parts
    return schedule_for(codes, parts, alphabet(states), joins_of(tree.parents, reroot=reroot)[0])


def check_gradient(rng, op, scheduled, arrays, rel=2e-6):
    total, *gradients = TotalAndGradient(op).run(scheduled, *arrays)
    assert total == pytest.approx(op.run(scheduled, *arrays)[0].sum(), rel=1e-12)
    for index, gradient in enumerate(gradients):
        direction = arrays[index] * rng.normal(size=gradient.shape)
        expected = finite_difference(
            lambda *a: Total(op).run(scheduled, *a)[0], arrays, index, direction, 1e-5
        )
        assert (gradient * direction).sum() == pytest.approx(expected, rel=rel, abs=1e-10 * abs(total) + 1e-8)


@pytest.mark.parametrize("taxa", [2, 3, 5])
def test_pruning_equals_the_sum_over_every_ancestral_state(taxa):
    rng = np.random.default_rng(taxa)
    tree, codes = random_tree(rng, taxa), rng.integers(6, size=(6, taxa))
    matrix, root, lengths, *_ = arrays = process(rng, 4, len(tree.parents), 1)
    [found] = SiteTerms(True).run(schedule(codes, tree, 4), *arrays[:3], [[1.0]], [[1.0]])
    tables = [joint_table(alphabet(4)[site], tree.parents, matrix[0], root[0], lengths[0]) for site in codes]
    np.testing.assert_allclose(found, np.log([table.sum() for table in tables]), atol=1e-12)


@given(SEEDS, st.sampled_from([2, 3, 4, 4, 5, 9, 20]), st.sampled_from([1, 3, 4, 5, 8]), st.integers(2, 9))
def test_terms_and_gradients_for_any_shape(seed, states, categories, taxa):
    rng, op = np.random.default_rng(seed), SiteTerms(states <= 4)
    tree, parts = random_tree(rng, taxa), rng.integers(2, size=75)  # more sites than one chunk of rows
    codes = rng.integers(states + 2, size=(60, taxa))[rng.integers(60, size=75)]
    arrays = process(rng, states, len(tree.parents), categories, parts=2)
    arrays[seed % 5] = arrays[seed % 5][:1]  # one parameter is shared
    scheduled = schedule(codes, tree, states, parts)
    for part in range(2):
        own = [array[part % len(array)] for array in arrays]
        expected = log_space_terms(alphabet(states)[codes[parts == part]], tree.parents, *own)
        np.testing.assert_allclose(
            op.run(scheduled, *arrays)[0][parts == part], expected, rtol=1e-9, atol=1e-11
        )
    check_gradient(rng, op, scheduled, arrays)


def test_the_weighted_gradient():
    rng, op = np.random.default_rng(0), SiteTerms(True)
    tree, weights = random_tree(rng, 4), rng.normal(size=200)
    scheduled, arrays = (
        schedule(rng.integers(3, size=(200, 4)), tree, 4),
        process(rng, 4, len(tree.parents), 4),
    )
    for index, gradient in enumerate(Pullback(op).run(scheduled, *arrays, weights)):
        direction = arrays[index] * rng.normal(size=gradient.shape)
        expected = finite_difference(lambda *a: op.run(scheduled, *a)[0] @ weights, arrays, index, direction)
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-6, abs=1e-7)


@given(SEEDS, st.integers(2, 12))
def test_the_root_does_not_matter_to_a_reversible_model(seed, taxa):
    rng = np.random.default_rng(seed)
    tree, codes = random_tree(rng, taxa), rng.integers(6, size=(9, taxa))
    _, roots, *rest = process(rng, 4, len(tree.parents), 4)
    [matrices] = ReversibleMatrices().run(rng.exponential(size=(1, 6)), range(6), roots)
    found = [
        SiteTerms(True).run(schedule(codes, tree, 4, reroot=r), matrices, roots, *rest) for r in (True, False)
    ]
    np.testing.assert_allclose(*found, rtol=1e-10, atol=1e-12)


def test_the_probabilities_of_all_columns_sum_to_one():
    rng = np.random.default_rng(1)
    tree, codes = random_tree(rng, 5), np.array(list(itertools.product(range(4), repeat=5)))
    [terms] = SiteTerms(True).run(schedule(codes, tree, 4), *process(rng, 4, len(tree.parents), 5))
    assert np.exp(terms).sum() == pytest.approx(1, abs=1e-13)


@pytest.mark.parametrize("states", [4, 6])
def test_a_large_tree_is_rescaled_in_each_category(states):
    # Half of the tips agree and half are random, so the category that one clade crushes wins in the other.
    rng, half = np.random.default_rng(2), 600
    clades = [random_tree(rng, half).newick()[:-1].replace("t", side) for side in "ab"]
    tree = lb.as_tree(f"({clades[0]}:1,{clades[1]}:1);")
    codes = np.hstack([np.zeros((3, half), int), rng.integers(states, size=(3, half))])
    matrices, roots, *_ = process(rng, states, 1, 1)
    arrays = [matrices, roots, tree.lengths[None], np.array([[1e-4, 0.01, 9.0, 30.0]]), np.full((1, 4), 0.25)]
    scheduled, op = schedule(codes, tree, states), SiteTerms(states <= 4)
    expected = log_space_terms(alphabet(states)[codes], tree.parents, *(array[0] for array in arrays))
    assert expected.max() < -1000
    np.testing.assert_allclose(op.run(scheduled, *arrays)[0], expected, rtol=1e-10)
    check_gradient(rng, op, scheduled, arrays)


def test_blocks_change_nothing():
    rng, nothing = np.random.default_rng(3), np.empty(0)
    tree, codes, parts = random_tree(rng, 12), rng.integers(6, size=(300, 12)), np.zeros(300)
    arguments = (codes, parts, codes, parts, nothing, alphabet(4), joins_of(tree.parents)[0])
    [whole], [pieces] = (CurrentSchedule().run(*arguments, rows, True) for rows in (10**6, 100))
    assert whole[BLOCKS] == 1
    assert pieces[BLOCKS] > 5
    arrays, op = process(rng, 4, len(tree.parents), 4), TotalAndGradient(SiteTerms(True))
    for found, expected in zip(op.run(pieces, *arrays), op.run(whole, *arrays), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


@given(SEEDS, st.sampled_from([4, 6]), st.sampled_from([1, 4, 5]), st.integers(2, 60), st.booleans())
def test_stages_change_nothing_even_where_rows_are_rescaled(seed, states, categories, taxa, share):
    rng, nothing = np.random.default_rng(seed), np.empty(0)
    tree, codes, parts = random_tree(rng, taxa), rng.integers(states + 2, size=(45, taxa)), np.zeros(45)
    codes[rng.random(45) < 0.3, : taxa // 2] = states
    arguments = (codes, parts, codes, parts, nothing, alphabet(states), joins_of(tree.parents)[0])
    [whole], [staged] = (
        CurrentSchedule().run(*arguments, rows, share) for rows in (10**6, rng.integers(1, 150))
    )
    arrays, op = process(rng, states, len(tree.parents), categories), TotalAndGradient(SiteTerms(states <= 4))
    arrays[3][0, 0] = 1e-12  # a few changes at this rate call for a rescaling
    for found, expected in zip(op.run(staged, *arrays), op.run(whole, *arrays), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11 * abs(expected).max())


def test_a_large_tree_reuses_its_rows():
    rng, nothing = np.random.default_rng(5), np.empty(0)
    tree, codes, parts = random_tree(rng, 2000), rng.integers(4, size=(32, 2000)), np.zeros(32)
    arguments = (codes, parts, codes, parts, nothing, alphabet(4), joins_of(tree.parents)[0])
    [whole], [staged] = (CurrentSchedule().run(*arguments, rows, True) for rows in (10**6, 4000))
    assert staged[MAX_ROWS] - staged[FIRST_ROW] < (whole[MAX_ROWS] - whole[FIRST_ROW]) / 5


def test_data_that_the_kernels_cannot_index_is_refused():
    rng, tree, codes = np.random.default_rng(6), lb.as_tree("((a,b),c);"), np.eye(3, dtype=int)
    with pytest.raises(ValueError, match="negative partition"):
        schedule(codes, tree, 4, [0, -1, 0])
    with pytest.raises(ValueError, match="partition that has no parameters"):
        SiteTerms(True).run(schedule(codes, tree, 4, [0, 2**31 - 1, 1]), *process(rng, 4, 4, 1, parts=2))
    with pytest.raises(ValueError, match="each state of the alignment"):
        SiteTerms(False).run(schedule(codes, tree, 6), *process(rng, 9, 4, 1))
    with pytest.raises(ValueError, match="an exchange rate for each pair"):
        ReversibleMatrices().run(np.ones((1, 2)), range(6), np.full((1, 4), 0.25))
    with pytest.raises(ValueError, match="a ratio and bounds for each internal node"):
        AgesFromRatios().run(np.full(3, 0.5), np.zeros(3), tree.parents, *age_limits(tree.parents, {}))


def test_each_distinct_subtree_pattern_has_one_row():
    tree = lb.as_tree("((a,b),(c,d));")
    scheduled = schedule(np.array(list(itertools.product(range(4), repeat=4))), tree, 4)
    assert scheduled[MAX_ROWS] - scheduled[FIRST_ROW] == 16 + 16


@pytest.mark.parametrize("exchange", [[1, 1, 1, 1, 1, 1], [1, 4, 1, 1, 4, 1]], ids=["JC69", "K80"])
def test_gradients_where_eigenvalues_coincide(exchange):
    rng = np.random.default_rng(4)
    tree, arrays = random_tree(rng, 6), process(rng, 4, 1, 4)
    arrays[1:3] = np.full((1, 4), 0.25), tree.lengths[None]
    [arrays[0]] = ReversibleMatrices().run([exchange], range(6), arrays[1])
    check_gradient(rng, SiteTerms(True), schedule(rng.integers(4, size=(30, 6)), tree, 4), arrays)


def test_zero_and_tiny_lengths():
    tree, op = lb.as_tree("(a,b);"), TotalAndGradient(SiteTerms(True))
    jc, rest = [np.full((1, 4, 4), 1 / 3), np.full((1, 4), 0.25)], [[[1.0]], [[1.0]]]
    same, different = schedule(np.array([[0, 0]]), tree, 4), schedule(np.array([[0, 1]]), tree, 4)
    total, _, _, for_lengths, *_ = op.run(same, *jc, [[0.0, 0.0]], *rest)
    assert total == pytest.approx(np.log(0.25), abs=1e-15)
    np.testing.assert_allclose(for_lengths, -1, rtol=1e-14)
    total, *gradients = op.run(different, *jc, [[0.0, 0.0]], *rest)
    assert total == -np.inf
    assert not any(np.isnan(gradient).any() for gradient in gradients)
    assert op.run(different, *jc, [[1e-200, 0.0]], *rest)[0] == pytest.approx(np.log(1e-200 / 12), rel=1e-14)
    assert op.run(different, *jc, [[1e200, 0.0]], *rest)[0] == pytest.approx(np.log(1 / 16), rel=1e-14)
    for bad in (-0.1, np.nan, np.inf):
        assert op.run(same, *jc, [[bad, 0.1]], *rest)[0] == -np.inf


def test_a_change_that_takes_several_steps_keeps_its_relative_accuracy():
    ladder, length = np.eye(6, k=1)[None], 1e-6
    scheduled = schedule(np.array([[5, 6]]), lb.as_tree("(a,b);"), 6)
    [terms] = SiteTerms(False).run(scheduled, ladder, np.eye(6)[:1], [[length, 0.0]], [[1.0]], [[1.0]])
    assert terms[0] == pytest.approx(stats.gamma.logcdf(length, 5), rel=1e-13)
