"""Profile scores against their definition and HMMER's figures; E-values; domains; HMMER files."""

import gzip
import math
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.alignment.alphabets import DNA, PROTEIN
from likebayes_pm.alignment.lattice.decoding import decode
from likebayes_pm.alignment.lattice.decoding_kernels import max_weight_alignment
from likebayes_pm.alignment.profile.domains import boundary_probabilities
from likebayes_pm.alignment.profile.local import LocalProfile
from likebayes_pm.core.errors import InputError
from tests.alignment.oracles import multihit_bits, random_profile, random_sequence

CASES = ["globins4", "fn3_train", "fn3_train5", "Pkinase_train"]


@pytest.fixture(scope="module")
def globin():
    return lb.build_profile(lb.example_data("globins4.sto"))


@pytest.fixture(scope="module")
def globins():
    return lb.read_fasta(lb.example_data("globins45.fa"))


@given(st.sampled_from([1, 2, 15, 16, 17, 40, 70]), st.integers(1, 25), st.booleans(), st.integers(0, 99))
def test_striped_scores_equal_the_plain_recursion(size, length, best, seed):
    rng = np.random.default_rng(seed)
    emission, moves = random_profile(rng, size)
    moves[1:-1, 5:] = 0.05, 0.95  # long deletions, which cross many lanes
    codes = rng.integers(0, 4, length, dtype=np.uint8)
    [found] = LocalProfile.configure(emission, moves, DNA).bits([codes], viterbi=best)
    assert found == pytest.approx(
        multihit_bits(codes, emission, moves, DNA.background, best), abs=1e-4
    )  # float32


@pytest.mark.parametrize("best", [False, True])
def test_scores_beyond_the_range_of_a_float_are_rescaled(best):
    emission, moves = random_profile(np.random.default_rng(0), 60, 20, sharpness=0.02)
    codes = np.tile(emission.argmax(axis=1), 8).astype(np.uint8)
    [found] = LocalProfile.configure(emission, moves, PROTEIN).bits([codes], viterbi=best)
    assert found > 1100
    assert found == pytest.approx(multihit_bits(codes, emission, moves, PROTEIN.background, best), abs=1e-3)


@given(st.sampled_from([1, 3, 20, 35]), st.integers(1, 40), st.integers(0, 99))
def test_the_reversed_profile_is_the_backward_pass(size, length, seed):
    rng = np.random.default_rng(seed)
    local, codes = (
        LocalProfile.configure(*random_profile(rng, size), DNA),
        rng.integers(0, 4, length, dtype=np.uint8),
    )
    assert local.mirror.bits([codes[::-1]]) == pytest.approx(local.bits([codes]), abs=1e-4)
    starts, stops = boundary_probabilities(local, codes)
    assert starts.sum() == pytest.approx(stops.sum(), abs=1e-4)
    assert starts.sum() > 1 - 1e-4
    assert (starts.cumsum() - stops.cumsum() > -1e-4).all()  # no domain ends before it starts


def test_domains_are_found_where_they_were_put(globin, globins):
    rng = np.random.default_rng(1)
    alpha, beta, myoglobin = globins["HBA_MACFA"], globins["HBB_RABIT"], globins["MYG_MOUSE"]
    junk = [random_sequence(rng, n, "ACDEFGHIKLMNPQRSTVWY") for n in (200, 80, 300)]
    chimera = junk[0] + alpha + beta + junk[1] + myoglobin[60:]  # the first two touch; the last is a part
    found = lb.search_profile(globin, {"junk": junk[2], "chimera": chimera, "empty": ""}, max_evalue=1e-3)
    assert (found.searched, list(found.hits.name), list(found.hits.domains)) == (3, ["chimera"], [3])
    ends = np.cumsum([200, len(alpha), len(beta), 80, len(myoglobin) - 60])
    np.testing.assert_allclose(found.domains.sequence_from, ends[[0, 1, 3]] + 1, atol=3)
    np.testing.assert_allclose(found.domains.sequence_to, ends[[1, 2, 4]], atol=8)
    np.testing.assert_allclose(found.domains.profile_from, [1, 1, 62], atol=4)


@pytest.mark.parametrize("score", ["forward", "viterbi"])
def test_search_finds_every_globin(globin, score, tmp_path):
    found = lb.search_profile(globin, lb.example_data("globins45.fa"), score=score, database_size=10**6)
    assert len(found.hits) == 45
    assert found.hits.evalue.is_monotonic_increasing
    assert found.hits.evalue.max() < 1e-20
    assert (found.hits.viterbi_bits < found.hits.forward_bits).all()
    lb.save(found, tmp_path / "hits.nc")
    pd.testing.assert_frame_equal(lb.load(tmp_path / "hits.nc").domains, found.domains)


def shuffled(sequences, copies, seed):
    rng = np.random.default_rng(seed)
    letters = [np.frombuffer(sequence.encode(), np.uint8) for sequence in sequences]
    return [rng.permutation(each).tobytes().decode() for each in letters for _ in range(copies)]


def assert_evalues_hold(profile, decoys, score, least):
    """Among decoys, about E reach an E-value of E: at most what Poisson noise allows, and not far fewer."""
    evalues = lb.search_profile(profile, decoys, score=score, max_evalue=100).hits.evalue
    for level in (0.1, 1, 10, 100):
        assert (evalues <= level).sum() <= stats.poisson.ppf(0.999, level)
    assert len(evalues) >= 100 * least


@pytest.mark.parametrize("score", ["forward", "viterbi"])
def test_evalues_hold_on_random_sequences_of_other_lengths(globin, score):
    rng = np.random.default_rng(5)
    letters = np.frombuffer(PROTEIN.residues.encode(), np.uint8)
    decoys = [
        rng.choice(letters, n, p=PROTEIN.background).tobytes().decode() for n in rng.integers(50, 600, 5000)
    ]
    assert_evalues_hold(globin, decoys, score, least=0.4)


@pytest.mark.parametrize("score", ["forward", "viterbi"])
@pytest.mark.parametrize("case", CASES)
def test_evalues_hold_on_shuffled_proteins(shared, case, score):
    folder = shared / "data/hmm/profile"
    decoys = shuffled(lb.read_fasta(folder / "targets.fa").values(), 15, seed=0)
    assert_evalues_hold(lb.build_profile(folder / f"{case}.sto"), decoys, score, least=0.4)


def test_biased_composition_is_corrected():
    rng = np.random.default_rng(0)
    profile = lb.build_profile([random_sequence(rng, 80, "KKKEEEAL")] * 3)
    decoys = [random_sequence(rng, 300, "KKKEEEAL") for _ in range(20)]
    raw, corrected = (
        lb.search_profile(profile, decoys, max_evalue=1e-3, correct_composition=c) for c in (False, True)
    )
    assert (len(raw.hits), len(corrected.hits)) == (20, 0)
    assert "0 of 20" in repr(corrected)


@pytest.mark.parametrize("name", CASES)
def test_hmmers_own_models_give_hmmers_scores(shared, reference, name):
    case = reference("hmm", f"profile_{name}")
    found = lb.search_profile(shared / case["data"][1], shared / case["data"][2], max_evalue=math.inf)
    hits, expect = found.hits.set_index("name"), case["expect"]
    for target, bits in expect["forward_bits"].items():
        assert hits.forward_bits[target] == pytest.approx(bits, abs=case["tolerance"]["forward_bits_abs"])
    for target, bits in expect["default_ranked_bits"].items():
        assert hits.bits[target] == pytest.approx(bits, abs=0.15)  # corrected scores, printed to 0.1


@pytest.mark.parametrize("name", CASES)
def test_our_profiles_rank_members_at_least_as_well_as_hmmers(shared, reference, name):
    case = reference("hmm", f"profile_{name}")
    profile, expect = lb.build_profile(shared / case["data"][0]), case["expect"]
    hits = lb.search_profile(profile, shared / case["data"][2], max_evalue=math.inf).hits.set_index("name")
    families = pd.read_csv(shared / case["data"][3], sep="\t", index_col="name").family
    member = families[hits.index] == name.split("_")[0].replace("globins4", "globin")
    members, others = hits[member], hits[~member]
    assert (len(members), len(hits)) == (expect["members"], expect["targets"])
    assert (members.bits.to_numpy()[:, None] > others.bits.to_numpy()).mean() >= expect["auc"]
    assert (members.bits > others.bits.max()).sum() >= expect["members_above_best_other"]
    assert (members.evalue <= 0.01).sum() >= expect["members_at_evalue_0_01"]
    assert (others.evalue <= 0.01).sum() <= expect["others_at_evalue_0_01"]


def test_a_profile_survives_a_hmmer_file_and_save(globin, tmp_path):
    pytest.importorskip("pyhmmer")
    other = lb.build_profile(["ACGTTGCA", "ACGATGCA"], name="a motif")
    lb.write_profile([globin, other], tmp_path / "two.hmm")
    (tmp_path / "dos.hmm.gz").write_bytes(
        gzip.compress((tmp_path / "two.hmm").read_bytes().replace(b"\n", b"\r\n"))
    )
    lb.save(globin, tmp_path / "globin.nc")
    assert [(p.name, p.alphabet) for p in lb.read_profiles(tmp_path / "two.hmm")] == [
        ("globins4", "protein"),
        ("a_motif", "DNA"),
    ]
    for copy in (lb.read_profile(tmp_path / "dos.hmm.gz", "globins4"), lb.load(tmp_path / "globin.nc")):
        pd.testing.assert_frame_equal(copy.emission, globin.emission, rtol=1e-5)  # logs to five decimals
        pd.testing.assert_frame_equal(copy.transition, globin.transition, rtol=1e-5)
        assert copy.calibration == pytest.approx(globin.calibration, abs=1e-4)
        assert copy.annotation == pytest.approx(globin.annotation, abs=1e-5)
    with pytest.raises(InputError, match="has 2 profiles"):
        lb.read_profile(tmp_path / "two.hmm")
    with pytest.raises(InputError, match="already exists"):
        lb.write_profile(globin, tmp_path / "two.hmm")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: ">name\nACGT\n", "should start"),
        (lambda text: text[:5000], "cut short"),
        (lambda text: text.replace("LENG  ", "LENG  99999"), "LENG"),
        (lambda text: text.replace("ALPH  amino", "ALPH  DNA"), "not a valid"),
        (lambda text: text.replace("ALPH  amino\n", ""), "no ALPH"),
        (lambda text: text.replace(" 2.", " 0.", 40), "not a valid"),
    ],
)
def test_a_damaged_hmmer_file_is_named(globin, tmp_path, damage, message):
    pytest.importorskip("pyhmmer")
    lb.write_profile(globin, tmp_path / "good.hmm")
    (tmp_path / "bad.hmm").write_text(damage((tmp_path / "good.hmm").read_text()))
    with pytest.raises(InputError, match=message):
        lb.read_profile(tmp_path / "bad.hmm")


def test_mutated_hmmer_files_give_a_profile_or_an_input_error(tmp_path):
    pytest.importorskip("pyhmmer")
    lb.write_profile(lb.build_profile(["ACGTT", "ACGAT"]), tmp_path / "good.hmm")
    rng, tokens = np.random.default_rng(0), re.findall(r"\S+|\s+", (tmp_path / "good.hmm").read_text())
    extras, read = [*tokens, "", "*", "nan", "inf", "-1", "0", "1e999", "é", "9" * 300], 0
    for _ in range(400):
        damaged = list(tokens)
        for place in rng.integers(len(tokens), size=rng.integers(1, 3)):
            damaged[place] = extras[rng.integers(len(extras))]
        (tmp_path / "bad.hmm").write_text("".join(damaged))
        try:
            profile = lb.read_profile(tmp_path / "bad.hmm")
        except InputError:
            continue
        read += 1
        assert np.isfinite([*profile.calibration.values(), *profile.information]).all()
        assert profile.calibration["slope"] > 0
        assert np.isfinite(profile.transition.to_numpy()).all()
    assert 10 < read < 390


@pytest.mark.skipif(not shutil.which("hmmsearch"), reason="needs HMMER")
def test_hmmsearch_reads_our_profile_and_agrees(globin, tmp_path):
    pytest.importorskip("pyhmmer")
    lb.write_profile(globin, tmp_path / "ours.hmm")
    targets, table = lb.example_data("globins45.fa"), tmp_path / "table"
    subprocess.run(
        ["hmmsearch", "--tblout", table, tmp_path / "ours.hmm", targets], check=True, capture_output=True
    )
    theirs = {f[0]: float(f[5]) for f in map(str.split, table.read_text().splitlines()) if f[0][0] != "#"}
    hits = lb.search_profile(globin, targets).hits
    assert dict(zip(hits.name, hits.bits, strict=True)) == pytest.approx(theirs, abs=0.15)


def test_bad_searches_are_refused(globin):
    with pytest.raises(InputError, match="Translate"):
        lb.search_profile(globin, ["ACGT" * 30])
    with pytest.raises(InputError, match="No sequences"):
        lb.search_profile(globin, [])
    with pytest.raises(InputError, match="Expected a profile"):
        lb.search_profile(3, ["MKV"])


def assert_decodes_as_the_lattice(local, codes):
    quick, plain = local.decode(codes, ""), decode(local.lattice(codes), "")
    assert quick.log_odds == pytest.approx(plain.log_odds, abs=1e-4)
    np.testing.assert_allclose(quick.probabilities, plain.probabilities, rtol=1e-4, atol=1e-7)


@given(st.sampled_from([1, 2, 15, 16, 17, 40, 70]), st.integers(1, 40), st.integers(0, 99))
def test_striped_posteriors_equal_those_of_the_lattice(size, length, seed):
    rng = np.random.default_rng(seed)
    local = LocalProfile.configure(*random_profile(rng, size), DNA)
    assert_decodes_as_the_lattice(local, rng.integers(0, len(DNA.symbols), length, dtype=np.uint8))


def test_a_very_long_deletion_between_two_strong_ends_is_not_lost():
    emission, moves = random_profile(np.random.default_rng(0), 192, 20, sharpness=0.05)
    moves[1:-1, 5:] = 0.39, 0.61  # deleting half the profile weighs just too little for the stripes
    local, best = LocalProfile.configure(emission, moves, PROTEIN), emission.argmax(axis=1).astype(np.uint8)
    for length in range(22, 48, 2):
        assert_decodes_as_the_lattice(local, np.r_[best[:length], best[-length:]])


def test_a_second_domain_is_not_lost_to_underflow(globin, globins):
    """One scale a row cannot hold the start of a domain beside the end of a strong one."""
    strong, weaker = globin.consensus, globins["MYG_ESCGI"]
    for parts in ([weaker], [strong[:70], "A" * 200, strong[70:]], [weaker, strong, weaker], [strong] * 2):
        assert_decodes_as_the_lattice(globin.local, PROTEIN.encode("".join(parts), ""))


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 99))
def test_the_heaviest_matching_reaches_the_optimum(n, m, seed):
    rng = np.random.default_rng(seed)
    gains, rows, columns = rng.random((n, m), np.float32), rng.random(n) / 2, rng.random(m) / 2
    net, best = gains - rows[:, None] - columns, np.zeros((n + 1, m + 1))
    for i, j in np.ndindex(n, m):
        best[i + 1, j + 1] = max(best[i, j] + net[i, j], best[i, j + 1], best[i + 1, j])
    partners = max_weight_alignment(gains, rows, columns)
    assert (np.diff(partners[partners >= 0]) > 0).all()
    assert net[partners >= 0, partners[partners >= 0]].sum() == pytest.approx(best[-1, -1])
