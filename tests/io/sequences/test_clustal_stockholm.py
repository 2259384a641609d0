"""Clustal and Stockholm files, against Biopython."""

import pytest
from Bio import AlignIO

import likebayes_pm as lb


@pytest.mark.parametrize("layout", ["clustal", "stockholm"])
def test_the_globins_read_as_biopython_reads_them(tmp_path, layout):
    source = lb.example_data("globins4.sto")  # in three blocks
    theirs = AlignIO.read(source, "stockholm")
    AlignIO.write(theirs, tmp_path / "again", layout)
    for path in (source, tmp_path / "again"):
        assert lb.read_alignment(path).sequences() == {row.id: str(row.seq).upper() for row in theirs}


def test_counts_and_marks_of_conservation_are_dropped(tmp_path):
    (tmp_path / "a.aln").write_text(
        "\nCLUSTAL W\n\n1  ACGT 4\n2  AC-A 3\n   ** .\n\n1  GG 6\n2  GG 5\n   **\n"
    )
    assert lb.read_alignment(tmp_path / "a.aln").sequences() == {"1": "ACGTGG", "2": "AC-AGG"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CLUSTAL W\n\na ACGT\na ACGA\n", "Line 4 .* repeats 'a'"),
        ("CLUSTAL W\n\na ACGT\nb ACGA\n\na AC\n", "'b' has 4 sites but 'a' has 6"),
        ("CLUSTAL W\n", "no sequences"),
        ("# STOCKHOLM 1.0\nHomo sapiens ACGT\n//\n", "Line 2 .* neither with spaces"),
        ("# STOCKHOLM 1.0\na ACGT\nb ACGT\n//\n" * 2, "after '//', on line 6"),
    ],
)
def test_a_broken_file_is_refused(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(lb.InputError, match=message):
        lb.read_alignment(tmp_path / "a.txt")
