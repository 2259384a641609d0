"""A biased composition is no evidence of relatedness, in any null model."""

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.alignment.score_matrices import matrix_probabilities, with_margins
from tests.alignment.oracles import random_sequence

AT_RICH, ASPARAGINE_RICH = "AAAATTTTCG", "NNNNNNKKKKKIIIIDDEELLSSYYFACGHMPQRTVW"


def mutated(rng, sequence, letters, rate):
    return "".join(rng.choice(list(letters)) if rng.random() < rate else letter for letter in sequence)


@pytest.mark.parametrize("mode", ["global", "local"])
@pytest.mark.parametrize(
    ("letters", "substitution"),
    [(AT_RICH, None), (AT_RICH, "NUC.4.4"), (ASPARAGINE_RICH, None), (ASPARAGINE_RICH, "BLOSUM62")],
)
def test_strangers_of_one_composition_are_unrelated_and_relatives_are_not(letters, substitution, mode):
    rng, options = np.random.default_rng(1), {"mode": mode, "substitution": substitution}
    for _ in range(10):
        x, y = (random_sequence(rng, 300, letters) for _ in "xy")
        assert lb.align_pair(x, y, **options).log_odds < 3  # Markov's inequality allows 5% above this
        assert lb.align_pair(x, mutated(rng, x, letters, 0.4), **options).log_odds > 20


def test_a_matrix_takes_new_margins_and_keeps_its_odds_ratios():
    joint, margin = matrix_probabilities("BLOSUM62"), np.random.default_rng(0).dirichlet(np.ones(20))
    adjusted = with_margins(joint.copy(), margin)
    np.testing.assert_allclose([adjusted.sum(axis=0), adjusted.sum(axis=1)], [margin, margin], atol=1e-13)
    factors = np.sqrt(np.diag(adjusted / joint))
    np.testing.assert_allclose(adjusted / joint, np.outer(factors, factors), rtol=1e-9)
    plain = lb.align_pair("HEAGAWGHEE", "PAWHEAE", substitution="BLOSUM62", frequencies="background")
    np.testing.assert_array_equal(plain.scheme["joint"], joint)


@pytest.mark.slow
@pytest.mark.parametrize("letters", [AT_RICH, ASPARAGINE_RICH])
def test_the_bayes_factor_does_not_relate_biased_strangers(letters):
    rng = np.random.default_rng(1)
    x, y = (random_sequence(rng, 300, letters) for _ in "xy")
    related = lb.pair_hmm(x, y)
    posterior = lb.sample(related, 300, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
    evidence = lb.evidence(related, posterior, tolerance=0.1, cores=1, random_seed=1)
    assert evidence.log - lb.evidence(lb.pair_hmm(x, y, mode="unrelated", linked_lengths=0)).log < 0


@pytest.mark.parametrize("background", [None, {"A": 0.5, "C": 0.1, "G": 0.1, "T": 0.3}])
def test_motif_p_values_hold_on_each_strand_of_skewed_dna(background):
    sequence = random_sequence(np.random.default_rng(0), 100_000, "AAAAATTTCG")
    box = lb.pssm(["TATAAAAG", "TATATAAG", "TATAAATA", "CATAAAAG"], background=background)
    sites = box.scan(iter([sequence]), max_p=0.01)
    for strand in "+-":
        found = sites[sites.strand == strand]
        assert len(found) == pytest.approx(100_000 * found.p_value.max(), rel=0.15)  # 4 sd, for 700 sites


@pytest.mark.parametrize("letters", [AT_RICH, ASPARAGINE_RICH, "ACDEFGHIKLMNPQRSTVWYKKAA"])
def test_evalues_hold_on_strangers_of_the_familys_composition(letters):
    rng = np.random.default_rng(0)
    ancestor = random_sequence(rng, 80, letters)
    profile = lb.build_profile([mutated(rng, ancestor, letters, 0.3) for _ in range(3)])
    decoys = [random_sequence(rng, 120, letters) for _ in range(500)]
    found = lb.search_profile(profile, decoys, max_evalue=10).hits
    for level in (0.1, 1, 10):
        assert (found.evalue <= level).sum() <= stats.poisson.ppf(0.999, level)
    backwards = lb.search_profile(profile, decoys[::-1], max_evalue=10).hits
    np.testing.assert_allclose(backwards.evalue, found.evalue)


def test_one_dna_sequence_finds_short_relatives():
    rng = np.random.default_rng(0)
    sequence = random_sequence(rng, 80)
    members = [mutated(rng, sequence[:45], "ACGT", 0.1) for _ in range(20)]
    found = lb.search_profile(lb.build_profile([sequence]), members, database_size=20_000, max_evalue=0.01)
    assert len(found.hits) == 20
