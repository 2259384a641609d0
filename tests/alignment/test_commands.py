"""The alignment commands, and the catalogue's pair and profile models."""

import io

import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.cli.app import main


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_align_pair_prints_writes_and_draws(tmp_path, capsys):
    x, y, out = "ACGTCGCAAGG", "ACGTGCAAGG", tmp_path / "pair.fa"
    assert run("align-pair", x, y, "--out", out, "--plot", tmp_path / "dots.svg", "--samples", 2) == 0
    assert tuple(lb.read_fasta(out).values()) == ("ACGTCGCAAGG", "ACGT-GCAAGG")
    assert "Sample 2" in capsys.readouterr().out
    assert "<svg" in (tmp_path / "dots.svg").read_text()
    assert run("align-pair", y, x, "--out", out) == 1
    assert run("align-pair", y, x, "--plot", tmp_path / "dots.doc") == 1
    assert lb.read_fasta(out)["x"] == x


def test_build_search_and_align(tmp_path, capsys):
    pytest.importorskip("pyhmmer")
    profile, targets = tmp_path / "globin.hmm", lb.example_data("globins45.fa")
    assert run("build-profile", lb.example_data("globins4.sto"), profile) == 0
    capsys.readouterr()
    assert run("search-profile", profile, targets, "--domains", tmp_path / "domains.csv") == 0
    hits = pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t")
    assert set(hits.name) == set(pd.read_csv(tmp_path / "domains.csv").name) == set(lb.read_fasta(targets))
    assert run("align-to-profile", profile, targets, tmp_path / "globins.sto") == 0
    assert len(lb.read_alignment(tmp_path / "globins.sto").taxa) == 45


@pytest.mark.slow
def test_the_textbook_peptides_are_related():
    comparison = lb.compare(lb.catalogue("pair_hmm"), random_seed=1, progressbar=False)
    assert comparison.bayes_factor("global", "unrelated") > 1e10
    assert comparison.bayes_factor("global", "local") > 10


@pytest.mark.slow
def test_globin_positions_are_conserved():
    comparison = lb.compare(lb.catalogue("profile_hmm"), random_seed=1, progressbar=False)
    assert list(comparison.table.log_evidence.sort_values().index) == ["identical", "uniform", "conserved"]
