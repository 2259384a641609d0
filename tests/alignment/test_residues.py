"""Sequences as users give them."""

import gzip

import pytest

import likebayes_pm as lb
from likebayes_pm.alignment.residues import DNA, PROTEIN, find_alphabet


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
