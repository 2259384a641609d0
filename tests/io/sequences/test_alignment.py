import io

import dendropy
import numpy as np
import pandas as pd
import pytest
from Bio import Align, AlignIO
from hypothesis import given
from hypothesis import strategies as st

import likebayes_pm as lb

ROWS = {"one": "ACGTACGTAC-T", "long_name2": "ACGTTCGTAC?T", "x/y": "ACRTACGTNCGT"}
FASTA = "".join(f">{name}\n{row}\n" for name, row in ROWS.items())
NEXUS = "#NEXUS\nbegin data;\ndimensions ntax=3 nchar=12;\nformat {};\nmatrix\n{}\n;\nend;\n"
FILES = {
    "fasta": "\n>one a title\nacguac\nguac-u\n\n>long_name2\nACGTTCGTAC?T\r\n>x/y\nACRTACGTNCGT",
    "relaxed": "3 12\none ACGTACGTAC-T\nlong_name2 ACGTTCGTAC?T\nx/y ACRTACGTNCGT\n",
    "strict": " 3 12\none       ACGTACGTAC -T\nlong_name2ACGTTCGTAC ?T\nx/y       ACRTACGTNC GT\n",
    "interleaved": "3 12 I\none ACGTAC\nlong_name2 ACGTTC\nx/y ACRTAC\n\nGTAC-T\nGTAC?T\nGTNCGT\n",
    "paml": "  3  12\n\none\nACG TAC\nGTA C-T\nlong_name2\n....T.....?.\nx/y\n..R.....N.G.\n\n// notes\n",
    "paml notes": "3 12\n"
    + "".join(f"{name}  {row}\n" for name, row in ROWS.items())
    + "\nDATA of 1987\n----\n",
    "paml genes": "3 12 G\nG 2 4 8\n" + "".join(f">\n{name}\n{row}\n" for name, row in ROWS.items()),
    "names in every block": "3 12\none ACGTACGTA\nlong_name2 ACGTTCGTA\nx/y ACRTACGTN\n\n"
    "one C-T\nlong_name2 C?T\nx/y CGT\n",
    "macse": FASTA.replace("-", "!"),
    "biopython clustal": "Biopython 1.89 multiple sequence alignment\n\n\n"
    + "".join(f"{name:16}{row}\n" for name, row in ROWS.items()),
    "paml counts": "3 12 I\n\none\nlong_name2\nx/y\n1\nACG TAC\n... .T.\n..R ...\n7  \t\nGTAC-T\n....?.\n..N.G.",
    "line counts": "3 12\none\nACGTAC  6\nGTAC-T  12\nlong_name2\nACGTTCGTAC?T  12\nx/y\nACRTACGTNCGT  12\n",
    "nexus": NEXUS.format(
        "datatype=DNA interleave matchchar=. gap=~ missing = X",
        "[1;]\none ACGTAC\n'long_name2' ....T.\nx/y ..R...\n\none GTAC~T [12]\nlong_name2 ....X.\nx/y ..N.G.",
    ),
    "wrapped": NEXUS.format(
        "datatype=rna", "one\nACGUAC\nGUAC-U\nlong_name2 ACGTTC\nGTAC?T\nx/y ACRTACGTNCGT"
    ),
    "clustal": "CLUSTAL format alignment by MAFFT (v7.505)\n\n\n"
    + "".join(f"{name:16}{row.lower()}\n" for name, row in ROWS.items())
    + " " * 16
    + "** * *** * *\n",
    "stockholm": "# STOCKHOLM 1.0\n#=GF ID x\n"
    + "".join(f"{name} {row.replace('-', '.')}\n" for name, row in ROWS.items())
    + "//\n",
}
MAF = """##maf version=1
a score=1
s ref.chr1 10 3 + 100 AC-G
s mouse.chr5 0 4 + 50 ACTG

a score=2
s ref.chr1 83 2 - 100 AC
s dog.chr2 0 2 + 50 AA
i dog.chr2 N 0 C 0

a score=3
s ref.chr1 16 2 + 100 TA
s mouse.chr5 9 2 + 50 TC
"""


def read(folder, text, **options):
    (folder / "alignment").write_text(text)
    return lb.read_alignment(folder / "alignment", **options)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_alignment(tmp_path, name):
    alignment = read(tmp_path, FILES[name])
    assert (alignment.sequences(), alignment.alphabet) == (ROWS, "dna")


@pytest.mark.parametrize("text", ["3 12\n{}", NEXUS.format("datatype=dna", "{}")], ids=["PHYLIP", "NEXUS"])
def test_dots_are_gaps_if_the_first_sequence_has_them(tmp_path, text):
    rows = {"a": "AC-TACGTACGT", "b": "A-GTACGTACGT", "c": "ACGTACGTAC--"}
    lines = "\n".join(f"{name} {row.replace('-', '.')}" for name, row in rows.items())
    assert read(tmp_path, text.format(lines)).sequences() == rows


def test_treebase_nexus_equals_its_fasta(shared):
    nexus, fasta = (lb.read_alignment(shared / f"data/phylo/DS1.{suffix}") for suffix in ("nex", "fasta"))
    np.testing.assert_array_equal(nexus.meanings[nexus.select(fasta.taxa).codes], fasta.meanings[fasta.codes])


def test_mixed_data_and_charsets(tmp_path):
    rows = "a 01{01}2 ACGTACGT\nb 0(1,2)?2 ACGTACGA\nc 1102 ACG{AG}ACGA"
    text = NEXUS.format("datatype=mixed(Standard:1-4,DNA:5-12)", rows)
    text += "begin mrbayes; charset gene = 5 - 10; charset third = 7-.\\3; charset both = third 12; end;"
    with pytest.raises(lb.InputError, match="1: standard sites 1-4; 2: dna sites 5-12"):
        read(tmp_path, text, part=3)
    traits, dna = read(tmp_path, text, part=1), read(tmp_path, text, part="DNA")
    assert traits.states == ("0", "1", "2")
    assert traits.meanings[traits.codes[1, 1]].tolist() == [False, True, True]
    assert dna.sequences()["c"] == "ACG{AG}ACGA"
    assert {name: sites.tolist() for name, sites in dna.charsets.items()} == {
        "gene": [0, 1, 2, 3, 4, 5],
        "third": [2, 5],
        "both": [2, 5, 7],
    }
    assert dna.select(["b"], "both").sequences() == {"b": "GCA"}


def test_maf_blocks_are_laid_along_the_reference(tmp_path):
    alignment = read(tmp_path, MAF)
    assert alignment.sequences() == {"ref": "AC-G??GTA", "mouse": "ACTG????C", "dog": "??????TT?"}
    assert (alignment.chrom, alignment.positions.tolist()) == ("chr1", [10, 11, -1, 12, 13, 14, 15, 16, 17])
    with pytest.raises(lb.InputError, match="covers 'chr2', 'chr1'"):
        read(tmp_path, MAF.replace("ref.chr1 10", "ref.chr2 10"))
    options = {"neutral": None, "tree": "(ref,mouse);", "chrom": "chr2"}
    model = lb.catalogue("conserved_elements", alignment=tmp_path / "alignment", **options)[
        "conserved elements"
    ]
    assert model["position"].get_value().tolist() == [10, 11, -1, 12]


def test_a_real_maf_file(shared):
    alignment = lb.read_alignment(shared / "data/phylo/chr22.maf.gz")
    positions = alignment.positions[alignment.positions >= 0]
    assert set(alignment.taxa) == {"hg17", "mm5", "rn3", "galGal2", "fr1"}
    assert positions[0] == 42
    assert (np.diff(positions) > 0).all()


def test_objects_of_other_libraries(tmp_path):
    for other in (
        AlignIO.read(io.StringIO(FASTA), "fasta"),
        Align.read(io.StringIO(FASTA), "fasta"),
        dendropy.DnaCharacterMatrix.get(data=FASTA, schema="fasta"),
        pd.Series(ROWS),
        pd.DataFrame([list(row) for row in ROWS.values()], index=list(ROWS)),
    ):
        assert lb.as_alignment(other).sequences() == ROWS
    assert lb.as_alignment(pd.DataFrame({"x": [0, 1], "y": [None, 2]})).sequences() == {"0": "0?", "1": "12"}
    lb.write_alignment(ROWS, tmp_path / "out.fasta")
    lb.save(lb.read_alignment(tmp_path / "out.fasta"), tmp_path / "out.nc")
    assert lb.load(tmp_path / "out.nc").sequences() == ROWS


def test_alphabets():
    assert lb.as_alignment({"a": "MKLV*", "b": "MBXV-"}).alphabet == "protein"
    assert lb.as_alignment({"a": "ACGT"}, alphabet="protein").codes.tolist() == [[0, 4, 7, 16]]
    assert lb.as_alignment({"a": "RYR"}, alphabet=["R", "Y"]).states == ("R", "Y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nACGT\n>b\nACG\n", "'b' has 3 sites but 'a' has 4"),
        (">a\nACGTACGT\n>b\nACGTAC1T\n", "'b' of .* has '1' at site 7"),
        (">a\nACGT\n>b\n..A.\n", "mostly '.'"),
        ("2 4\na ACGT\nb ACG\n", "'b' has 3 sites"),
        (">a\nACGT\n>b\n..A.\n>c\nT.AA\n", "'b' is mostly '.'"),
        ("2 4\na ACGT\nb ACGA\n\nGG\nGA\n", "goes on with 'GG'"),
        ("2 4\na ACGT\nb ACGA\n\nData of 1987\nc ACGA\n", "goes on with 'c ACGA'"),
        ("2 4 P\na ACGT\nb ACGA\n\n9 1 1 5\n", "the option P"),
        ("2 4 G\nG 2 1 1\na ACGT\nb ACGA\n", "does not divide its 4 sites"),
        ("2 4\na ACGT\nb ACGA\nc ACGA\n", "goes on with 'c ACGA'"),
        ("2 4\na ACGT\nb ACGA\n" * 2, "a second alignment"),
        ("2 4\na 0101  11\nb 0011  00\n", "'a' has 6 sites"),
        ("3 4\na ACGT\nb ACGT\n", "it has 2"),
        ("2 4\na ACGT\na ACGT\n", "several sequences named 'a'"),
        ("999999 999999\na A\n", "over the limit"),
        ("My alignment\n>a\nACGT\n", "starts with 'My alignment'"),
        (NEXUS.format("datatype=dna", "a ACGTACGTACGT\nb ACGTACGTACGT"), "ntax=3, but has 2"),
        (NEXUS.format("datatype=continuous", "a 1.0"), "datatype=continuous"),
        (NEXUS.format("datatype=dna transpose", "a ACG"), "transpose"),
        (MAF.replace("ACTG", "ACT"), "Line 4"),
    ],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(lb.InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("name", [*FILES, "maf"])
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path, name, data):
    text = FILES.get(name, MAF)
    for _ in range(2):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 4))
        text = text[:at] + data.draw(st.text("\n ;[]'={}(),.-09Aé", max_size=2)) + text[at + cut :]
    try:
        alignment = read(tmp_path, text)
    except lb.InputError:
        return
    assert alignment.codes.shape[0] == len(alignment.taxa)
    assert alignment.codes.max() < len(alignment.symbols)
