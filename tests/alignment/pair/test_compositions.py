"""Pairs of different compositions in one pair HMM."""

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods
from tests.alignment.oracles import random_sequence

DNA = "AAAATTTTCG", "CCCCGGGGAT"
PROTEIN = "NNNNNNKKKKKIIIIDDEELLSSYYFACGHMPQRTVW", "AAAAAAGGGGGPPPPRRRRVVLLCDEFHIKMNQSTWY"
GAPS = {"gap_open": 0.05, "gap_extend": 0.5}
CASES = [
    (DNA, {"kappa": 2, "distance": 1.0} | GAPS),
    (DNA, {"kappa": 2, "distance": 1.0, "shared_distance": False} | GAPS),
    (DNA, {"mode": "unrelated", "linked_lengths": 0.5} | GAPS),
    (PROTEIN, {"distance": 2.0} | GAPS),
    (PROTEIN, {"substitution": "BLOSUM62"} | GAPS),
]


def strangers(kinds):
    rng = np.random.default_rng(0)
    return [tuple(random_sequence(rng, 200, letters) for _ in "xy") for letters in kinds]


def log_likelihood(pairs, **options):
    return lb.log_likelihood(lb.pair_hmm(pairs, mean_length=200, **options))


@pytest.mark.parametrize(("kinds", "options"), CASES)
def test_unlike_pairs_score_together_as_they_do_apart(kinds, options):
    pairs = strangers(kinds)
    apart = sum(log_likelihood([pair], **options) for pair in pairs)
    assert log_likelihood(pairs, **options) == pytest.approx(apart, abs=1e-8)


@pytest.mark.parametrize(("kinds", "options"), [CASES[0], CASES[-1]])
def test_new_pairs_bring_their_compositions(kinds, options):
    pairs = strangers(kinds)
    model = lb.pair_hmm(pairs[:1], mean_length=200, name="genes", **options)
    for new in (pairs, pairs[1:]):
        found = lb.log_likelihood(lb.set_data(model, new))
        assert found == pytest.approx(log_likelihood(new, **options), abs=1e-8)


def test_like_pairs_share_one_composition():
    assert lb.pair_hmm(strangers(DNA[:1] * 20))["composition"].get_value().shape == (1, 4)


@pytest.mark.parametrize("options", [{}, {"substitution": "K80", "shared_distance": False}])
def test_resampling_does_not_give_a_pair_the_probabilities_of_another(options):
    [family] = likelihoods(lb.pair_hmm(strangers(DNA), **options))
    assert family.with_multiplicities(np.array([[2, 0]])) is None
