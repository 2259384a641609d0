"""Lengths that agree, or that differ, are no evidence of relatedness."""

import itertools

import numpy as np
import pytest

import likebayes_pm as lb
from tests.alignment.oracles import pair_paths, random_sequence
from tests.alignment.test_composition import AT_RICH, mutated
from tests.alignment.test_likelihoods import (
    JOINT,
    ONE_CLASS,
    assert_draws_follow_the_density,
    density,
    pair_array,
)

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def unrelated(share, count=1):
    return lb.PairHMM.dist(
        JOINT, *ONE_CLASS, 0.8, count=count, width=40, mode="unrelated", linked_lengths=share
    )


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_the_unrelated_density_mixes_two_distributions_of_lengths(share):
    pairs, stop = [([0, 1, 2], [3, 1]), ([2], [2, 2, 0, 1]), ([], [1, 3]), ([], [])], 1 / 1.8
    background = JOINT.sum(axis=1)
    expected = [
        share * sum(p for _, p in pair_paths(x, y, np.outer(background, background), *ONE_CLASS, stop, False))
        + (1 - share) * stop**2 * np.prod((1 - stop) * background[x + y])
        for x, y in pairs
    ]
    np.testing.assert_allclose(np.exp(density(unrelated(share), pair_array(pairs))), expected, rtol=1e-12)


def test_simulated_strangers_follow_the_density():
    assert_draws_follow_the_density(unrelated(0.6, count=5000), seed=1)


@pytest.mark.parametrize("lengths", [(2, 2), (1, 3)])
def test_the_odds_of_strangers_average_one_whatever_their_lengths(lengths):
    words = (map("".join, itertools.product("ACGT", repeat=length)) for length in lengths)
    odds = [np.exp(lb.align_pair(x, y, substitution="K80").log_odds) for x, y in itertools.product(*words)]
    assert np.mean(odds) == pytest.approx(1, abs=1e-12)


def test_only_the_unrelated_model_takes_linked_lengths():
    with pytest.raises(lb.InputError, match="no parameter linked_lengths"):
        lb.pair_hmm("ACGT", "ACT", linked_lengths=0)


def log_bayes_factor(pairs, mode):
    def log_evidence(model):
        posterior = lb.sample(model, 500, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
        return lb.evidence(model, posterior, tolerance=0.2, cores=1, random_seed=1).log

    return log_evidence(lb.pair_hmm(pairs, mode=mode)) - log_evidence(lb.pair_hmm(pairs, mode="unrelated"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kinds", "lengths", "mode"),
    [
        (["ACGT"] * 4, (60, 60), "global"),
        ([AT_RICH, "CCCCGGGGAT"] * 2, (60, 60), "global"),
        ([AMINO_ACIDS] * 4, (60, 60), "global"),
        (["ACGT"] * 4, (25, 100), "global"),
        (["ACGT"] * 4, (25, 100), "local"),
    ],
)
def test_strangers_are_not_related_by_their_lengths(kinds, lengths, mode):
    rng = np.random.default_rng(0)
    pairs = [tuple(random_sequence(rng, length, letters) for length in lengths) for letters in kinds]
    assert log_bayes_factor(pairs, mode) < 0


@pytest.mark.slow
def test_relatives_of_one_length_are_related():
    rng = np.random.default_rng(0)
    pairs = [(x, mutated(rng, x, "ACGT", 0.5)) for x in (random_sequence(rng, 60) for _ in range(4))]
    assert log_bayes_factor(pairs, "global") > 20
