import contextlib
import gzip

import pytest
from Bio import SeqIO
from hypothesis import given, settings
from hypothesis import strategies as st

from likebayes_pm import InputError, iter_fasta, read_fasta
from likebayes_pm.io.sequences import fasta

CLEAN = ">x/y first\nACgt\nN-\n>b\n>c\nMK*\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sequences.fa"


@pytest.mark.parametrize("block", [1, 7, 2**18])  # a block may end anywhere
@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.rstrip().encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
        ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
        ("\n; a comment\n" + CLEAN.replace("\n", " \n\n").replace("Cg", "C g").replace(">", " > ")).encode(),
    ],
)
def test_every_way_of_saving_gives_the_same_sequences(path, content, block, monkeypatch):
    monkeypatch.setattr(fasta, "_CHUNK_CHARACTERS", block)
    path.write_bytes(content)
    assert list(read_fasta(path).items()) == [("x/y", "ACgtN-"), ("b", ""), ("c", "MK*")]
    assert next(iter_fasta(path, full_names=True))[0] == "x/y first"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no sequences"),
        ("#NEXUS\nbegin data;\n", "not FASTA: it starts with 'begin data;'"),
        (">a\nAC\n>\nGT\n", "Sequence 2 .* no name"),
        (">Homo sapiens\nAC\n>Homo erectus\nGT\n", "two sequences named 'Homo'"),
        (">a\nAC\nGT>b\nAA\n", "'a' .* '>' at position 5"),
        (">a\n" + "A" * 11, "over 10 symbols"),
    ],
)
def test_a_broken_file_is_refused(path, content, message, monkeypatch):
    monkeypatch.setattr(fasta, "MAX_SEQUENCE_LENGTH", 10)
    path.write_text(content)
    with pytest.raises(InputError, match=message):
        read_fasta(path)


@settings(max_examples=300)
@given(st.text(">>\n\n\r ;#Ac-é\0\x0c", max_size=20))
def test_any_text_gives_sequences_or_an_input_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.fa"
    path.write_text(text)
    with contextlib.suppress(InputError):
        assert all(name and set(sequence) <= set("Ac-") for name, sequence in iter_fasta(path))


def test_a_real_file_agrees_with_biopython(shared):
    path = shared / "data/hmm/chr22_hg17.fa.gz"
    with gzip.open(path, "rt") as file:
        assert read_fasta(path) == {record.id: str(record.seq) for record in SeqIO.parse(file, "fasta")}
