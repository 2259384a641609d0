"""The pair and profile densities: their sums, their gradients and their simulators."""

import itertools
from collections import Counter

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.alignment.alphabets import DNA, PAD, padded
from likebayes_pm.alignment.likelihood import SequenceTerms
from likebayes_pm.alignment.profile.distribution import profile_transitions
from likebayes_pm.core.graphs import current_values, interpret
from likebayes_pm.core.ops import Pullback, Total, TotalAndGradient
from tests.alignment.oracles import pair_paths, profile_paths

N = DNA.symbols.index("N")
JOINT = np.array([[20, 2, 5, 1], [2, 9, 1, 3], [5, 1, 14, 2], [1, 3, 2, 29]]) / 100
EMISSION = np.array([[0.7, 0.1, 0.15, 0.05], [0.1, 0.2, 0.3, 0.4]])
GAPS = [np.array(p) for p in ([0.2, 0.1, 0.3], [0.3, 0.2, 0.25], [0.25, 0.15], [0.4])]
TWO_CLASSES, ONE_CLASS = ([0.1, 0.05], [0.2, 0.4]), ([0.15], [0.3])
# A second class of gap compiles its own kernels.
PAIR_KINDS = [
    ("global", ONE_CLASS),
    ("unrelated", ONE_CLASS),
    ("local", ONE_CLASS),
    pytest.param("global", TWO_CLASSES, marks=pytest.mark.slow),
]


def density(dist, value):
    return interpret([], [pm.logp(dist, value)])()[0]


def draw(dist, seed):
    op = dist.owner.op
    return op.simulate(np.random.default_rng(seed), *current_values(op.dist_params(dist.owner)))


def pair_dist(mode, gaps, count=1, width=40):
    return lb.PairHMM.dist(JOINT, *gaps, 0.8, count=count, width=width, mode=mode)


def pair_array(pairs, width=40):
    return padded([np.array(s, np.uint8) for pair in pairs for s in pair], width).reshape(-1, 2, width)


def profile_dist(aligned, count=1):
    return lb.ProfileHMM.dist(EMISSION, *GAPS, count=count, width=40, alphabet="dna", aligned=aligned)


def words(length):
    return list(itertools.product(range(4), repeat=length))


@pytest.mark.parametrize(("mode", "gaps"), PAIR_KINDS)
def test_probabilities_of_all_pairs_sum_to_one(mode, gaps):
    """A run of N has the probability of its length, since it sums over every sequence of that length."""
    dist = pair_dist(mode, gaps)
    spelled = np.exp(density(dist, pair_array(itertools.product(words(2), words(3)))))
    by_length = np.exp(
        density(dist, pair_array([([N] * n, [N] * m) for n in range(60) for m in range(60)], 60))
    )
    assert spelled.sum() == pytest.approx(by_length[2 * 60 + 3], rel=1e-12)
    assert by_length.sum() == pytest.approx(1, abs=1e-9)  # longer pairs hold less than this


@pytest.mark.parametrize(("mode", "gaps"), [kind for kind in PAIR_KINDS if kind[0] != "unrelated"])
def test_the_pair_density_is_the_sum_over_listed_alignments(mode, gaps):
    pairs = [([0, 1, 2], [3, 1]), ([2], [2, 2, 0, 1]), ([], [1, 3]), ([0], []), ([], [])]
    expected = [sum(p for _, p in pair_paths(x, y, JOINT, *gaps, 1 / 1.8, mode == "local")) for x, y in pairs]
    np.testing.assert_allclose(
        np.exp(density(pair_dist(mode, gaps), pair_array(pairs))), expected, rtol=1e-12
    )


def test_probabilities_of_all_sequences_under_a_profile_sum_to_one():
    short = [word for length in range(4) for word in words(length)]
    found = np.exp(density(profile_dist(False), padded([np.array(word) for word in short], 5)))
    listed = [
        sum(p for _, p in profile_paths(w, EMISSION, profile_transitions(*GAPS), DNA.background))
        for w in short
    ]
    np.testing.assert_allclose(found, listed, rtol=1e-12)
    by_length = np.exp(density(profile_dist(False), padded([np.full(n, N) for n in range(40)], 40)))
    assert found.sum() == pytest.approx(by_length[:4].sum(), rel=1e-12)
    assert by_length.sum() == pytest.approx(1, abs=1e-12)


def test_the_paths_of_a_sequence_sum_to_its_probability():
    """Of all strings of these tokens, those that are not paths must have probability 0."""
    strings = [
        s for n in range(6) for s in itertools.product([2, 32 + 2, 64], repeat=n) if n - s.count(64) == 3
    ]
    paths = np.exp(density(profile_dist(True), padded([np.array(s) for s in strings], 6)))
    assert paths.sum() == pytest.approx(
        np.exp(density(profile_dist(False), np.full((1, 3), 2, np.uint8)))[0], rel=1e-12
    )


def assert_draws_follow_the_density(dist, seed):
    values = draw(dist, seed).astype(np.uint8)
    seen = Counter(value.tobytes() for value in values)
    kinds = np.array([np.frombuffer(key, np.uint8).reshape(values.shape[1:]) for key in seen])
    expected, observed = len(values) * np.exp(density(dist, kinds)), np.array(list(seen.values()))
    assert (expected > 0).all()
    common = expected > 8
    assert common.sum() > 8
    rest = [len(values) - counts[common].sum() for counts in (observed, expected)]
    assert stats.chisquare([*observed[common], rest[0]], [*expected[common], rest[1]]).pvalue > 0.001


@pytest.mark.parametrize(("mode", "gaps"), PAIR_KINDS)
def test_simulated_pairs_follow_the_density(mode, gaps):
    assert_draws_follow_the_density(pair_dist(mode, gaps, count=5000), seed=1)


@pytest.mark.parametrize("aligned", [False, True])
def test_simulated_members_follow_the_density(aligned):
    assert_draws_follow_the_density(profile_dist(aligned, count=4000), seed=1)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    ("kind", "classes"),
    [
        ("global", 1),
        ("unaligned", 1),
        ("aligned", 1),
        ("local", 1),
        pytest.param("global", 2, marks=pytest.mark.slow),
        pytest.param("local", 2, marks=pytest.mark.slow),
    ],
)
def test_gradients_match_finite_differences(kind, classes, zeros):
    """At a parameter of exactly 0 the derivative is one-sided, so all differences here are forward ones."""
    rng = np.random.default_rng(classes)
    if kind in ("aligned", "unaligned"):
        tokens = [[0, 33, 1, 2], [64, 64, 3, 35]] if kind == "aligned" else [[0, 1, 1, 2, 3], [3, 2]]
        rows, shapes = padded([np.array(t) for t in tokens], 6), [(1, 4, 4), (4, 7), (1, 4)]
    else:
        rows = pair_array([([0, 1, 2, 3, 0], [3, 1, 0]), ([2, 2], [2, 1, 0, 2])], 6).reshape(2, -1)
        shapes = [(2, 4, 4), (1, 1 + 6 * classes), (2, 4)]
    inputs = [rng.uniform(0.2, 1, shape) for shape in shapes]
    if zeros:
        inputs[0][0, 1, 1] = inputs[1][0, 4] = 0.0
    op, weights = SequenceTerms(kind, classes), np.array([0.7, -1.3])
    total, *gradients = TotalAndGradient(op).run(rows, *inputs, 0.3)
    weighted, [terms] = Pullback(op).run(rows, *inputs, 0.3, weights), op.run(rows, *inputs, 0.3)
    assert total == pytest.approx(terms.sum(), abs=1e-12)
    for k, values in enumerate(inputs):
        for index in np.ndindex(values.shape):
            moved = []
            for step in (1e-5, 2e-5):
                changed = [array.copy() for array in inputs]
                changed[k][index] += step
                moved.append(op.run(rows, *changed, 0.3)[0])
            slopes = (4 * moved[0] - moved[1] - 3 * terms) / 2e-5
            assert gradients[k][index] == pytest.approx(slopes.sum(), abs=1e-6)
            assert weighted[k][index] == pytest.approx(slopes @ weights, abs=1e-6)


def test_bad_parameters_and_codes_give_minus_infinity():
    op, rows = SequenceTerms("global"), pair_array([([0, 1], [1])], 3).reshape(1, -1)
    good = [np.ones((1, 4, 4)), np.ones((1, 7)), np.ones((1, 4)), 0.5]
    for bad in (-0.1, np.nan):
        assert Total(op).run(rows, good[0], good[1] * bad, *good[2:])[0] == -np.inf
    assert op.run(np.where(rows == PAD, PAD, 9), *good)[0] == -np.inf
    with pytest.raises(ValueError, match="do not fit"):
        op.run(rows, np.ones((3, 4, 4)), *good[1:])
