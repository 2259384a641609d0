"""Sequences as users give them."""

import gzip
import os

import pytest

import likebayes_pm as lb
from likebayes_pm.alignment.alphabets import DNA, PROTEIN, find_alphabet


def test_the_symbol_for_any_residue_comes_last():
    assert PROTEIN.symbols == "ACDEFGHIKLMNPQRSTVWYBJZX"
    assert DNA.members.sum(axis=1).tolist() == [1] * 4 + [2] * 6 + [3] * 4 + [4]


def test_a_final_stop_is_not_a_residue():
    assert (
        lb.align_pair("HEAGAWGHEE*", "PAWHEAE*").log_odds == lb.align_pair("HEAGAWGHEE", "PAWHEAE").log_odds
    )


def test_masked_dna_is_dna_and_a_short_peptide_motif_is_protein():
    assert find_alphabet("auto", ["ACGTXXXXXXACGT"]) is DNA
    assert find_alphabet("auto", ["MKXXXXXXLV"]) is PROTEIN
    assert lb.pssm(["RGD", "KGD", "RGD"]).alphabet == "protein"
    assert lb.pssm(["RGD", "KGD", "RGD"], alphabet="dna").alphabet == "DNA"


def test_dna_with_an_ambiguity_code_is_not_scored_as_protein():
    with pytest.raises(lb.InputError, match="are DNA"):
        lb.align_pair("ACGT" * 10 + "R", "ACGT" * 10, substitution="BLOSUM62")


def test_file_names_in_a_list_are_not_peptides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cat.fa").write_text(">cat\nHEAGAWGHEE\n")
    with pytest.raises(lb.InputError, match="is the file name"):
        lb.align_pair(["cat.fa", "PAWHEAE"])


def test_a_name_that_ends_in_gz_is_compressed(tmp_path):
    lb.align_pair("HEAGAWGHEE", "PAWHEAE").write(tmp_path / "pair.sto.gz")
    assert gzip.decompress((tmp_path / "pair.sto.gz").read_bytes()).startswith(b"# STOCKHOLM")


def test_stops_keep_their_places_however_they_are_written():
    profile = lb.build_profile(lb.example_data("globins4.sto"))
    globin = lb.read_fasta(lb.example_data("globins45.fa"))["HBB_RABIT"]
    frames = {
        name: f"MKT{stop}LLG{stop}{stop}PQ{globin}{stop}" for name, stop in [("dot", "."), ("star", "*")]
    }
    domains = lb.search_profile(profile, frames | {"bare": globin}).domains.set_index("name")
    assert domains.sequence_to["dot"] == domains.sequence_to["star"] == domains.sequence_to["bare"] + 11
    assert lb.search_profile(profile, frames).hits.length.tolist() == [11 + len(globin)] * 2
    assert lb.pssm(["WHCY"] * 3).scan("MK.LWHCYP").sequence_from.tolist() == [5]


@pytest.mark.parametrize(
    "rows", [("HEAG.WGHEE", "HEAGaWGHEE"), ("HEAG.WGHEE", "HE-GAWGHEE"), ("HEAG...WGHEE", "PAWHEAE")]
)
def test_dots_are_gaps_in_rows_of_an_alignment(rows):
    assert lb.align_pair(*rows).sequences[0] == "HEAGWGHEE"


def test_dots_are_gaps_in_dna():
    assert lb.align_pair("ACG.TACG", "ACGT").sequences[0] == "ACGTACG"


def test_an_alignment_that_must_be_read_twice_may_be_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b">a\nRGD\n>b\nKGD\n")  # at first it passes for DNA
    os.close(writing)
    try:
        assert lb.build_profile(f"/dev/fd/{reading}").alphabet == "protein"
    finally:
        os.close(reading)
