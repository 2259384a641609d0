"""Reading coding DNA as codons, and counting their frequencies."""

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.phylo.codon.frequencies import counted_frequencies


def allowed(codons, taxon, site):
    meaning = codons.meanings[codons.codes[codons.taxa.index(taxon), site]]
    return set(np.array(codons.states)[meaning])


def test_gaps_and_ambiguities_stand_for_the_sense_codons_that_fit():
    codons = lb.codon_alignment({"a": "aarTANTRG---AC-", "b": "-UGA???NNA---TG"})
    assert allowed(codons, "a", 0) == {"AAA", "AAG"}
    assert allowed(codons, "a", 1) == {"TAC", "TAT"}
    assert allowed(codons, "a", 2) == {"TGG"}
    assert len(allowed(codons, "a", 3)) == 61
    assert allowed(codons, "a", 4) == {"ACA", "ACC", "ACG", "ACT"}
    assert allowed(codons, "b", 0) == {"ATG", "CTG", "GTG", "TTG"}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (("ATGTAA", "ATGTGA"), ("ATG", "ATG")),
        (("ATGTAR", "ATG---"), ("ATG", "ATG")),
        (("ATGTAA", "ATGTGG"), ("ATG---", "ATGTGG")),
        (("ATGTAA------", "ATGCCCAAATAG"), ("ATG------", "ATGCCCAAA")),
    ],
)
def test_a_final_stop_is_dropped(rows, expected):
    assert tuple(lb.codon_alignment(dict(zip("ab", rows, strict=True))).sequences().values()) == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            ("ATGCCCAAA", "ATGTGAAAA"),
            r"'b' has the stop codon TGA at codon 2 \(position 4\).*vertebrate_mito",
        ),
        (("ATGCCCAA", "ATGCCCAA"), "'a' and the others have 8 bases.*position 7"),
        (("ATGCCCAAA", "ATGC-CAAA"), r"'b' has a gap of 1 base at position 5 \(codon 2\)"),
        (("MEELPQ", "MEELPF"), "protein"),
        (("TAA", "---"), "only gaps and stops"),
    ],
)
def test_what_is_not_coding_dna_in_frame_is_refused(rows, message):
    with pytest.raises(lb.InputError, match=message):
        lb.codon_alignment(dict(zip("ab", rows, strict=True)))


@pytest.mark.parametrize(
    ("code", "states"),
    [
        ("standard", 61),
        (2, 60),
        ("2", 60),
        ("Vertebrate Mitochondrial", 60),
        ("invertebrate_mitochondrial", 62),
        (6, 63),
    ],
)
def test_codes_go_by_name_or_number(code, states):
    assert len(lb.codon_alignment({"a": "ATG", "b": "ATG"}, code).states) == states


@pytest.mark.parametrize("code", [0, -1, 7, "mito", None])
def test_an_unknown_code_is_refused(code):
    with pytest.raises(lb.InputError, match="translation tables"):
        lb.codon_alignment({"a": "ATG", "b": "ATG"}, code)


def test_excluded_codons_keep_the_numbers_of_the_rest():
    dna = lb.as_alignment({"a": "ATGCCCAAAGGG", "b": "ATGCCAAAAGGC"})
    assert lb.codon_alignment(dna.excluding(np.arange(12) // 3 == 1)).site_numbers.tolist() == [1, 3, 4]
    with pytest.raises(lb.InputError, match="break the reading frame"):
        lb.codon_alignment(dna.excluding(np.isin(np.arange(12), [1, 2, 3])))


def test_an_ambiguous_base_is_shared_in_proportion_to_the_frequencies():
    codons = lb.codon_alignment({"a": "AAAAAAAAGAAR---", "b": "CCCCCC---------"})
    # Of six third bases two are C, and the other four divide as A and G were seen: two to one.
    assert counted_frequencies(codons, "F3x4")[2] == pytest.approx([4 / 9, 1 / 3, 2 / 9, 0])
    assert counted_frequencies(codons, "F61")[codons.states.index("AAG")] == pytest.approx(2 / 9)
