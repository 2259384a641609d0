"""The Viterbi path against Biopython's Needleman-Wunsch-Gotoh aligner, given the pair HMM's log odds as scores."""

import math

import numpy as np
import pytest
from Bio.Align import PairwiseAligner

import likebayes_pm as lb
from tests.alignment.oracles import random_sequence


@pytest.mark.parametrize("seed", range(3))
def test_the_viterbi_path_has_the_optimal_affine_gap_score(seed):
    rng = np.random.default_rng(seed)
    left, middle, right, insertion = (random_sequence(rng, n) for n in (30, 12, 30, 5))
    x, y = left + middle + right, left + insertion + random_sequence(rng, 12) + right[:9] + right[12:]
    delta, epsilon, distance = 0.03, 0.5, 0.3
    same = 1 + 3 * math.exp(-4 * distance / 3)  # the odds of a match under Jukes-Cantor
    # Durbin et al. (1998, section 4.1). Each step continues with probability ``go``, as does each residue of the
    # unrelated model, so a match, which takes two residues, gains a factor 1 / go.
    go = 1 - 1 / (1 + (len(x) + len(y)) / 2)
    aligner = PairwiseAligner(
        match_score=math.log(same * (1 - 2 * delta) / go),
        mismatch_score=math.log((4 - same) / 3 * (1 - 2 * delta) / go),
        open_gap_score=math.log(delta * (1 - epsilon) / (1 - 2 * delta)),
        extend_gap_score=math.log(epsilon),
    )
    options = {"substitution": "JC69", "distance": distance, "gap_open": 2 * delta, "gap_extend": epsilon}
    found = lb.align_pair(x, y, method="viterbi", **options)
    assert found.rows in {tuple(best) for best in aligner.align(x, y)}
    log_unrelated = (len(x) + len(y)) * math.log(go / 4) + math.log(1 - go)
    log_best = found.log_probability + found.log_path_probability
    assert log_best - log_unrelated == pytest.approx(aligner.score(x, y), abs=1e-9)
