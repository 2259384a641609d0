"""Building, training and aligning to profiles; scoring matrices; the figures."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import likebayes_pm as lb
from likebayes_pm.alignment.alphabets import DNA
from likebayes_pm.alignment.lattice.decoding import decode
from likebayes_pm.alignment.profile.columns import MultipleAlignment
from likebayes_pm.alignment.profile.plan7 import global_lattices
from likebayes_pm.core.errors import InputError, ReliabilityWarning
from tests.alignment.oracles import marginals, matched_pairs, profile_paths, random_profile, random_sequence

# Durbin et al. (1998), figure 5.7.
BOOK = {"bat": "AG---C", "rat": "A-AG-C", "cat": "AG-AA-", "gnat": "--AAAC", "goat": "AG---C"}
BOOK_MATCHES = [True, True, False, False, False, True]


@pytest.fixture(scope="module")
def globin():
    return lb.build_profile(lb.example_data("globins4.sto"))


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_a_global_profile_sums_over_every_listed_path(size, length, seed):
    rng = np.random.default_rng(seed)
    (emission, moves), codes = random_profile(rng, size), rng.integers(0, 4, length, dtype=np.uint8)
    total, posterior = marginals(list(profile_paths(codes, emission, moves, DNA.background)), (length, size))
    [lattice] = global_lattices(emission, moves, DNA, [codes])
    found = decode(lattice, "")
    assert found.log_odds == pytest.approx(np.log(total * 4**length), abs=1e-12)
    np.testing.assert_allclose(found.probabilities, posterior, atol=1e-7)


def test_laplace_counts_by_hand():
    rows = {"a": "AC-T", "b": "AC-T", "c": "AGGT", "d": "A--T"}
    profile = lb.build_profile(rows, weights="equal", pseudocounts=1, effective_sequences="all")
    np.testing.assert_allclose(
        profile.emission, [np.array([5, 1, 1, 1]) / 8, np.array([1, 3, 2, 1]) / 7, np.array([1, 1, 1, 5]) / 8]
    )
    assert profile.consensus == "ACT"
    np.testing.assert_allclose(
        profile.transition.loc[1, ["MM", "MI", "MD"]], np.array([3.8, 0.03, 1.025]) / 4.855
    )
    np.testing.assert_allclose(
        profile.transition.loc[2, ["MM", "MI", "MD"]], np.array([2.8, 1.03, 0.025]) / 3.855
    )
    assert profile.scores.loc[1, "A"] == pytest.approx(np.log2(2.5))


def test_an_insertion_beside_a_deletion_becomes_a_match():
    paths = MultipleAlignment.read(BOOK).paths(np.array(BOOK_MATCHES))
    assert [path.tolist() for path in paths[1:4]] == [[0, 0, 34, 1], [0, 2, 32, 0], [64, 0, 32, 32, 1]]


def test_position_based_weights_match_henikoffs_example():
    weights = MultipleAlignment.read(["GYVGS", "GFDGF", "GYDGF", "GYQGG"]).weights()
    np.testing.assert_allclose(weights / 4, [4 / 15, 4 / 15, 1 / 5, 4 / 15])


def test_fragments_do_not_make_deletions_or_lose_columns():
    whole = random_sequence(np.random.default_rng(0), 30)
    pieces = [("-" * start + whole[start : start + 10]).ljust(30, "-") for start in (0, 0, 5, 10, 20, 20)]
    profile = lb.build_profile([whole, *pieces])
    assert profile.consensus == whole
    assert profile.transition.MD.max() <= 0.025 / 0.855  # the prior mean


@pytest.mark.parametrize(("short", "long", "before"), [(20, 1, 100), (20, 3, 0), (3, 1, 200)])
def test_a_few_long_rows_do_not_make_fragments_of_the_rest(short, long, before):
    whole = random_sequence(np.random.default_rng(0), 260, "ACDEFGHIKLMNPQRSTVWY")
    domain = whole[before : before + 60]
    rows = [("-" * before + domain).ljust(260, "-")] * short + [whole] * long
    assert lb.build_profile(rows).consensus == domain
    assert len(lb.pssm(rows).emission) == 60


def test_entropy_weighting_reaches_its_target(globin):
    assert globin.information.mean() == pytest.approx(0.6, abs=1e-3)
    assert globin.annotation["nseq_effective"] < 4
    for moves in (["MM", "MI", "MD"], ["IM", "II"], ["DM", "DD"]):
        np.testing.assert_allclose(globin.transition[moves].sum(axis=1), 1)


@pytest.mark.parametrize("mode", ["local", "global"])
def test_aligning_a_family_recovers_its_alignment(globin, mode, tmp_path):
    truth = MultipleAlignment.read(lb.example_data("globins4.sto"))
    rows = ["".join("-" if c > 30 else truth.alphabet.symbols[c] for c in row) for row in truth.codes]
    found = lb.align_to_profile(globin, dict(zip(truth.names, rows, strict=True)), mode=mode)
    ours = list(found.rows.values())
    assert [r.replace("-", "").replace(".", "").upper() for r in ours] == [r.replace("-", "") for r in rows]
    for a, b in itertools.combinations(range(4), 2):
        wanted = set(matched_pairs((rows[a], rows[b])))
        assert len(wanted & set(matched_pairs((ours[a], ours[b])))) > 0.93 * len(wanted)
    assert {len(row) for row in found.match_rows.values()} == {len(globin)}
    np.testing.assert_array_equal(np.isnan(found.confidence), [[s in "-." for s in row] for row in ours])
    found.write(tmp_path / "out.sto")
    assert lb.build_profile(tmp_path / "out.sto").emission.equals(lb.build_profile(found).emission)


def test_flanks_and_insertions_are_laid_out_by_hand():
    profile = lb.build_profile(["WHCYMFWHCYMF"] * 5, effective_sequences="all")
    sequences = ["GGWHCYMFWHCYMF", "GWHCYMFPPWHCYMFGS", "CYMFWHCY"]
    found = lb.align_to_profile(profile, sequences)
    assert list(found.rows.values()) == ["ggWHCYMF..WHCYMF..", ".gWHCYMFppWHCYMFgs", "..--CYMF..WHCY--.."]
    assert lb.align_to_profile(profile, sequences, trim=True).rows["sequence1"] == "WHCYMF..WHCYMF"


def test_baum_welch_recovers_a_family_from_unaligned_sequences():
    rng = np.random.default_rng(2)
    consensus, family = random_sequence(rng, 40), []
    for _ in range(60):
        steps = [
            rng.choice([base, random_sequence(rng, 1), "", base + "A"], p=[0.82, 0.1, 0.04, 0.04])
            for base in consensus
        ]
        family.append("".join(steps))
    profile = lb.train_profile(family)
    assert profile.consensus == consensus
    assert profile.annotation["converged"]
    assert len(lb.train_profile(family, length=35, starts=1)) == 35
    with pytest.warns(ReliabilityWarning, match="not converged"):
        lb.train_profile(family, max_iterations=1)


def test_a_profile_trained_on_unaligned_haemoglobins_finds_myoglobins():
    globins = lb.read_fasta(lb.example_data("globins45.fa"))
    profile = lb.train_profile({name: s for name, s in globins.items() if name.startswith("HB")}, starts=1)
    myoglobins = {name: s for name, s in globins.items() if name.startswith("MYG")}
    assert len(lb.search_profile(profile, myoglobins, max_evalue=1e-6).hits) == len(myoglobins)


def test_a_scoring_matrix_has_exact_p_values_on_both_strands():
    background = {"T": 0.3, "A": 0.3, "C": 0.2, "G": 0.2}
    matrix = lb.pssm(["TATAA", "TATAT", "TAAAT", "TACGT", "CATAT"], pseudocounts=1, background=background)
    assert matrix.scores.loc[2, "A"] == pytest.approx(np.log2(6 / 9 / 0.3))
    words = ["".join(word) for word in itertools.product("ACGT", repeat=5)]
    bits = matrix.scores.to_numpy()[np.arange(5), list(itertools.product(range(4), repeat=5))].sum(axis=1)
    chances = np.array([np.prod([background[base] for base in word]) for word in words])
    found = matrix.scan(dict(zip(words, words, strict=True)), max_p=1, both_strands=False)
    np.testing.assert_allclose(found.bits, bits)
    for score, p_value in zip(bits, found.p_value, strict=True):  # rounding may break a tie either way
        assert (
            chances[bits > score + 1e-3].sum() - 1e-12
            <= p_value
            <= chances[bits > score - 1e-3].sum() + 1e-12
        )
    sites = matrix.scan({"s": "GGTATATGGTANATGGATATAGG"}, max_p=0.003)
    assert list(zip(sites.sequence_from, sites.strand, strict=True)) == [(3, "+"), (17, "-")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "5 numbers"),
        ({"weights": "tree"}, "position"),
        ({"pseudocounts": 0}, "above 0"),
        ({"match_columns": [0, 1, 5]}, "6 booleans"),
        ({"effective_sequences": -1}, "above 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        lb.build_profile(BOOK, **options)


def test_the_logo_stacks_letters_to_the_information_of_each_position():
    matrix = lb.pssm(["ACG", "ACT", "AGA", "ATC"], pseudocounts=1e-9)
    [letters] = lb.plot_logo(matrix).axes[0].collections
    boxes = [path.get_extents() for path in letters.get_paths()]
    found = [((box.x0 + box.x1) / 2, box.y0, box.y1) for box in boxes]  # the third position has 0 bits
    np.testing.assert_allclose(found, [(1, 0, 2), (2, 0, 0.125), (2, 0.125, 0.25), (2, 0.25, 0.5)], atol=1e-6)


def test_the_dot_plot_shows_the_posterior_and_the_chosen_pairs(tmp_path):
    found = lb.align_pair({r"$\bad{$": "TTTTTTGATTACAGATTACA", "b": "GATTACAGATTACACCCC"}, mode="local")
    figure = lb.plot_dots(found)
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), found.match_probabilities)
    np.testing.assert_array_equal(
        figure.axes[0].lines[0].get_xydata()[:, ::-1] - 1, matched_pairs(found.rows, found.ranges)
    )
    figure.savefig(tmp_path / "dots.png", dpi=30)  # the name is text, not mathematics


def test_the_logo_and_the_dot_plot_draw_on_given_axes(globin):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert lb.plot_logo(globin, ax=left) is figure
    assert lb.plot_dots(lb.align_pair("ACGTACGT", "ACGACGT"), ax=right) is figure
    assert left.get_xlim() == (0.5, len(globin) + 0.5)
    assert right.images[0].get_array().shape == (8, 7)
