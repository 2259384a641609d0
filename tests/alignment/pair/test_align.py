"""align_pair against every listed alignment, on long sequences, and on BAliBASE."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.alignment.score_matrices import SCORE_MATRICES, matrix_probabilities
from likebayes_pm.core.errors import InputError, ModelError
from tests.alignment.oracles import marginals, matched_pairs, pair_paths, random_sequence

PEPTIDES = "CTRPNNNTRKSIIRPQIGPGQAFYATGDIGDIRQAHC", "CGRPNNHRIKGLRIGPGRAFFAMGAIRGGEIRQAHC"
GAPPY = {"gap_open": 0.3, "gap_extend": 0.4, "long_gap_share": 0.3, "long_gap_extend": 0.8}
short_dna = st.text("ACGT", min_size=1, max_size=4)
modes = st.sampled_from(["global", "local"])


def listed(alignment):
    s, codes = alignment.scheme, [["ACGT".index(base) for base in x] for x in alignment.sequences]
    stop = 1 / (1 + s["mean_length"])
    return list(pair_paths(*codes, s["joint"], s["opens"], s["extends"], stop, s["mode"] == "local"))


@given(short_dna, short_dna, modes, st.sampled_from([0.0, 0.3]))
def test_forward_posterior_and_viterbi_equal_those_of_every_listed_alignment(x, y, mode, share):
    found = lb.align_pair(x, y, mode=mode, method="viterbi", **GAPPY | {"long_gap_share": share})
    paths = listed(found)
    total, posterior = marginals(paths, (len(x), len(y)))
    stop = 1 / (1 + (len(x) + len(y)) / 2)
    assert found.log_probability == pytest.approx(math.log(total), abs=1e-12)
    frequency = {base: ((x + y).count(base) + 10) / (len(x + y) + 40) for base in "ACGT"}
    unrelated = stop**2 * math.prod((1 - stop) * frequency[base] for base in x + y)
    if mode == "global":  # strangers then have the same distribution of lengths
        background = np.array([frequency[base] for base in "ACGT"])
        strangers = replace(found, scheme=found.scheme | {"joint": np.outer(background, background)})
        unrelated = sum(p for _, p in listed(strangers))
    assert found.log_odds == pytest.approx(math.log(total / unrelated), abs=1e-12)
    np.testing.assert_allclose(found.match_probabilities, posterior, atol=1e-7)  # stored as float32
    best = max(p for _, p in paths)
    assert found.log_path_probability == pytest.approx(math.log(best / total), abs=1e-12)
    chosen = matched_pairs(found.rows, found.ranges)
    assert max(p for pairs, p in paths if pairs == chosen) == pytest.approx(best, rel=1e-12)


@given(short_dna, short_dna)
def test_the_default_alignment_has_the_greatest_expected_accuracy(x, y):
    found = lb.align_pair(x, y, **GAPPY)
    _, posterior = marginals(listed(found), (len(x), len(y)))
    best = max(
        posterior[rows, columns].sum()
        for size in range(1, 5)
        for rows in itertools.combinations(range(len(x)), size)
        for columns in itertools.combinations(range(len(y)), size)
    )
    assert sum(posterior[pair] for pair in matched_pairs(found.rows)) == pytest.approx(best, abs=1e-6)
    i = j = 0
    for a, b, confidence in zip(*found.rows, found.confidence, strict=True):
        expected = (
            1 - posterior[i].sum() if b == "-" else 1 - posterior[:, j].sum() if a == "-" else posterior[i, j]
        )
        assert confidence == pytest.approx(expected, abs=1e-6)
        i, j = i + (a != "-"), j + (b != "-")


@pytest.mark.parametrize("mode", ["global", "local"])
def test_sampled_alignments_follow_the_posterior(mode):
    found = lb.align_pair("ACG", "TAC", mode=mode, distance=0.8, **GAPPY)
    expected, paths = Counter(), listed(found)
    for pairs, probability in paths:  # rows do not say where a local alignment starts, so count by rows
        letters = tuple(("ACG"[i], "TAC"[j]) for i, j in pairs)
        expected[letters] += probability / math.exp(found.log_probability)
    drawn = found.sample(3000, random_seed=1)
    seen = Counter(tuple(c for c in zip(*rows, strict=True) if "-" not in c) for rows in drawn)
    assert set(seen) <= set(expected)
    assert stats.chisquare([seen[k] for k in expected], [3000 * p for p in expected.values()]).pvalue > 0.01
    assert found.sample(5, random_seed=2) == found.sample(5, random_seed=2)


@given(
    st.text("ACDEFGHIKLMNPQRSTVWYXBZ", min_size=1, max_size=40),
    st.text("ACDEFWY", min_size=1, max_size=40),
    modes,
)
def test_rows_spell_the_sequences_and_the_model_is_symmetric(x, y, mode):
    found, swapped = (lb.align_pair(*pair, mode=mode, alphabet="protein") for pair in ((x, y), (y, x)))
    for row, sequence, (first, last) in zip(found.rows, (x, y), found.ranges, strict=True):
        assert row.replace("-", "") == sequence[first - 1 : last]
    assert mode == "local" or found.ranges == ((1, len(x)), (1, len(y)))
    assert ("-", "-") not in zip(*found.rows, strict=True)
    assert found.log_odds == pytest.approx(swapped.log_odds, abs=1e-9)
    np.testing.assert_allclose(found.match_probabilities, swapped.match_probabilities.T, atol=1e-6)


def test_an_ambiguous_base_sums_over_its_meanings():
    whole, *parts = (
        math.exp(lb.align_pair(f"AC{b}T", "ACT", substitution="K80").log_probability) for b in "RAG"
    )
    assert whole == pytest.approx(sum(parts), rel=1e-12)


def log_scale_forward(x, y, scheme):
    """The global forward recursion with one class of gap, along antidiagonals on the log scale."""
    [delta], [epsilon], stop = scheme["opens"], scheme["extends"], 1 / (1 + scheme["mean_length"])
    x, y = (np.array(["ACGT".index(base) for base in "A" + sequence]) for sequence in (x, y))
    stay, opens, extend, close = np.log((1 - stop) * np.array([1 - 2 * delta, delta, epsilon, 1 - epsilon]))
    older, old = np.full((2, 3, len(x) + 1), -np.inf)  # the last slot stands for row -1
    old[0, 0] = 0.0
    for d in range(1, len(x) + len(y) - 1):
        i, new = np.arange(max(0, d - len(y) + 1), min(d, len(x) - 1) + 1), np.full_like(old, -np.inf)
        closing = np.logaddexp(older[1, i - 1], older[2, i - 1]) + close
        new[0, i] = np.logaddexp(older[0, i - 1] + stay, closing) + np.log(scheme["joint"][x[i], y[d - i]])
        new[1, i] = np.logaddexp(old[0, i - 1] + opens, old[1, i - 1] + extend) - math.log(4)
        new[2, i] = np.logaddexp(old[0, i] + opens, old[2, i] + extend) - math.log(4)
        older, old = old, new
    return np.logaddexp.reduce(old[:, len(x) - 1]) + math.log(stop)


def test_a_path_far_below_the_best_of_its_row_is_not_lost():
    """A decoy leads by over 1e308 half-way. The table also needs several blocks of checkpoints."""
    rng = np.random.default_rng(0)
    a, b = random_sequence(rng, 900), random_sequence(rng, 1500)
    x, y = a + b, b + a
    options = {"gap_open": 0.001, "gap_extend": 0.8, "distance": 0.001, "substitution": "K80"}
    found = lb.align_pair(x, y, **options)
    assert found.log_probability == pytest.approx(log_scale_forward(x, y, found.scheme), abs=1e-8)
    true = set(zip(range(910, 2390), range(10, 1490), strict=True))
    for rows in [
        found.rows,
        lb.align_pair(x, y, method="viterbi", **options).rows,
        *found.sample(2, random_seed=0),
    ]:
        assert true <= set(matched_pairs(rows))
    local = lb.align_pair(x, y, mode="local", **options)
    np.testing.assert_allclose(local.ranges, [(901, 2400), (1, 1500)], atol=3)
    assert local.match_probabilities[1500, 600] == pytest.approx(1, abs=1e-6)
    assert true <= set(matched_pairs(*[local.sample(1, random_seed=0)[0]], ((901,), (1,))))


def test_a_local_alignment_finds_the_shared_part_and_log_odds_tell_relatives():
    rng = np.random.default_rng(3)
    shared, flanks = random_sequence(rng, 60), [random_sequence(rng, n) for n in (100, 50, 30, 200)]
    found = lb.align_pair(flanks[0] + shared + flanks[1], flanks[2] + shared + flanks[3], mode="local")
    np.testing.assert_allclose(found.ranges, [(101, 160), (31, 90)], atol=6)
    assert found.log_odds > 30
    assert lb.align_pair(flanks[0], flanks[3], mode="local").log_odds < 0


def test_the_textbook_peptides():
    found = lb.align_pair(*PEPTIDES, method="viterbi")
    assert found.rows[0].endswith("IRQAHC") and found.rows[1].endswith("IRQAHC")  # noqa: PT018
    assert found.log_odds > 20
    assert found.log_path_probability < math.log(0.2)  # the chapter's point: the best path is improbable
    assert "log-odds" in repr(found)


@pytest.mark.parametrize("name", SCORE_MATRICES)
def test_a_score_matrix_gives_a_symmetric_distribution_with_the_background_as_margin(name):
    joint = matrix_probabilities(name)
    np.testing.assert_allclose(joint, joint.T, rtol=1e-12)
    np.testing.assert_allclose(joint.sum(axis=1), SCORE_MATRICES[name].background, rtol=1e-9)


def test_blosum62_scores_come_back_in_half_bits():
    joint, index = matrix_probabilities("BLOSUM62"), "ACDEFGHIKLMNPQRSTVWY".index
    half_bits = 2 * np.log2(joint / np.outer(joint.sum(axis=1), joint.sum(axis=1)))
    for (a, b), score in {"WW": 11, "AA": 4, "IV": 3, "DL": -4}.items():
        assert half_bits[index(a), index(b)] == pytest.approx(score, abs=0.7)


def test_files_case_gaps_and_rna_give_the_same_alignment(tmp_path):
    (tmp_path / "two.fa").write_text(">a\nacg-uu\nga\n>b\nACGTGA\n")
    found = lb.align_pair(tmp_path / "two.fa")
    assert found.names == ("a", "b")
    assert found.log_odds == lb.align_pair("ACGTTGA", "ACGTGA").log_odds
    for name in ("out.fa", "out.sto"):
        found.write(tmp_path / name)
    assert tuple(lb.read_fasta(tmp_path / "out.fa").values()) == found.rows
    assert "#=GR a PP" in (tmp_path / "out.sto").read_text()
    lb.save(found, tmp_path / "pair.nc")
    assert lb.load(tmp_path / "pair.nc").sample(3, random_seed=1) == found.sample(3, random_seed=1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("ACGTACGTACGT1", "ACGT"), {}, "'1' at residue 13"),
        (("ACGT", ""), {}, "no residues"),
        (("ACGT",), {}, "holds 1 sequence"),
        (("reads.fastq", "ACGT"), {}, "Cannot read"),
        (("missing.fasta", "ACGT"), {}, "Cannot read"),
        (("ACGT", "ACGT"), {"gap_open": 11}, "not a penalty"),
        (("ACGT", "ACGT"), {"substitution": "JC69", "kappa": 2}, "no parameter kappa"),
        (PEPTIDES, {"substitution": "BLOSUM62", "distance": 1}, "no parameter distance"),
        (PEPTIDES, {"substitution": "BLOSUM63"}, "BLOSUM62"),
        (("A" * 13_000, "C" * 13_000), {}, "150,000,000 cells"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        lb.align_pair(*arguments, **options)


def test_an_impossible_pair_is_an_error_and_no_gaps_is_exact():
    with pytest.raises(ModelError, match="probability 0"):
        lb.align_pair("ACGT", "ACG", gap_open=0)
    np.testing.assert_array_equal(lb.align_pair("ACGT", "TTTT", gap_open=0).match_probabilities, np.eye(4))


def test_balibase_recall_beats_probcons(shared, reference):
    """The default gap probabilities were fitted on sequences 6 to 14 of these files; these are 1 to 5."""
    recalls = []
    for family, table in pd.read_csv(shared / "data/hmm/balibase_pair_baselines.csv").groupby("family"):
        rows = lb.read_fasta(shared / f"data/hmm/balibase/{family}.afa")
        for a, b, core_pairs in zip(table.a, table.b, table.core_pairs, strict=True):
            core = [
                u.isupper() and v.isupper()
                for u, v in zip(rows[a], rows[b], strict=True)
                if u.isalpha() and v.isalpha()
            ]
            wanted = set(itertools.compress(matched_pairs((rows[a], rows[b])), core))
            assert len(wanted) == core_pairs
            recalls.append(
                len(wanted & set(matched_pairs(lb.align_pair(rows[a], rows[b]).rows))) / len(wanted)
            )
    expect = reference("hmm", "balibase_pairs")["expect"]["all"]
    assert len(recalls) == expect["pairs"]
    assert np.mean(recalls) > expect["probcons"] + 0.005
