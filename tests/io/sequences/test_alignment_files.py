"""Sequence and tree formats: names, tables of traits, pipes, round trips, and damaged files."""

import os
import random
import shutil
import subprocess
import threading

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.io.sequences.partition_files import PartitionFile, parse_partitions
from tests.io.sequences.test_alignment import FILES, MAF, NEXUS, ROWS

NAMES = [
    "Homo sapiens",
    "Homo erectus",
    "HIV-1",
    "A/Puerto Rico/8",
    "x+y",
    "it's",
    "a_b",
    "Zürich",
    'a"b',
    "x/y",
]
MOD = """ALPHABET: A C G T
ORDER: 0
SUBST_MOD: F81
BACKGROUND: 0.1 0.2 0.3 0.4
RATE_MAT:
  -0.9 0.2 0.3 0.4
  0.1 -0.8 0.3 0.4
  0.1 0.2 -0.7 0.4
  0.1 0.2 0.3 -0.6
TREE: ((a:0.1,b:0.2):0.3,c:0.4);
"""


def saved(folder, text):
    (folder / "input").write_text(text)
    return folder / "input"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("genomes", "joint", "chrom"),
    [
        (["GCF_000001405.40", "GCF_000001635.27", "rn6"], ".", "NC_000001.11"),
        (["GRCh38", "HG002.1", "HG002.2"], ".", "JAHKSE010000001.1"),
        (["GCF_000001405.40", "mm39", "a.b.c"], "|", "chr1"),
        (["HG002#1", "HG002#2", "CHM13#0"], "#", "chr1"),
        (["HG002.mat", "HG002.pat", "HG002.hap1"], ".", "h1tg01l"),
        (["D.melanogaster", "D.simulans", "D.yakuba"], ".", "2L"),
        (["Oryza.sativa", "Oryza.rufipogon", "Zm.B73.v5"], ".", "Chr1"),
        (["homo_sapiens", "mus_musculus", "bos_taurus"], ".", "1"),
        (["hg19", "mm9", "rn4"], ".", "GL000192.1"),
    ],
)
def test_genomes_of_a_maf_file(tmp_path, genomes, joint, chrom):
    rows = "".join(f"s {genome}{joint}{chrom} 100 4 + 1000 ACGT\n" for genome in genomes)
    alignment = lb.read_alignment(saved(tmp_path, f"##maf version=1\na\n{rows}"))
    assert (list(alignment.taxa), alignment.chrom) == (genomes, chrom)


def test_a_maf_file_says_what_was_left_out(tmp_path):
    text = "a\ns hg.c 0 2 + 9 AC\ns mm.c 0 2 + 9 AC\ns mm.d 0 2 + 9 TT\n\na\ns mm.c 5 2 + 9 AC\n"
    with pytest.warns(UserWarning, match="1 row of a species .*'mm.d'.*1 block without the reference"):
        assert lb.read_alignment(saved(tmp_path, text)).sequences() == {"hg": "AC", "mm": "AC"}
    with pytest.raises(lb.InputError, match="gives the size 3, but has 2 bases"):
        lb.read_maf(saved(tmp_path, text.replace("0 2 +", "0 3 -")))


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("name", ["fasta", "strict", "nexus", "clustal", "stockholm", "maf"])
def test_a_pipe_gives_what_the_file_does(tmp_path, name):
    text = FILES.get(name, MAF) + "\n" * 2**17
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[text], daemon=True).start()
    assert (
        lb.read_alignment(tmp_path / "pipe").sequences()
        == lb.read_alignment(saved(tmp_path, text)).sequences()
    )


@pytest.mark.parametrize("suffix", ["fa", "fa.bz2", "phy", "nex", "NEX.xz"])
def test_an_alignment_is_read_back_as_it_was_written(tmp_path, suffix):
    rows = dict.fromkeys(NAMES, "ACGTACGTAC-?NR")
    lb.write_alignment(rows, tmp_path / f"a.{suffix}")
    assert lb.read_alignment(tmp_path / f"a.{suffix}").sequences() == rows


def test_polymorphisms_are_written_or_refused(tmp_path):
    text = NEXUS.format("datatype=standard", "a 00000000000{01}\nb 111111111112\nc 111111111112")
    traits = lb.read_alignment(saved(tmp_path, text + "begin sets; charset 'x y' = 2 12; end;"))
    lb.write_alignment(traits, tmp_path / "a.nex")
    again = lb.read_alignment(tmp_path / "a.nex")
    assert (again.sequences(), again.charsets["x y"].tolist()) == (traits.sequences(), [1, 11])
    with pytest.raises(lb.InputError, match=r"Keep it in a \.nex file"):
        lb.write_alignment(traits, tmp_path / "a.fa")
    assert not (tmp_path / "a.fa").exists()


def named_tree():
    return lb.Tree.from_parents(dict(enumerate(NAMES)), [10, 10, *[11] * 9, -1], [0.5] * 12, {10: "95/100"})


@pytest.mark.parametrize("suffix", ["nwk", "nex", "tree.gz", "nex.xz"])
def test_a_tree_is_read_back_as_it_was_written(tmp_path, suffix):
    lb.write_tree(named_tree(), tmp_path / f"t.{suffix}")
    assert lb.read_tree(tmp_path / f"t.{suffix}").newick() == named_tree().newick()


def test_nexus_quotes_its_punctuation(tmp_path):
    lb.write_tree(named_tree(), tmp_path / "t.nex")
    text = (tmp_path / "t.nex").read_text()
    assert [text.count(word) for word in ("'HIV-1'", "'x+y'", "'x/y'", "'95/100'")] == [2, 2, 2, 1]


@pytest.mark.skipif(not shutil.which("NEXUSvalidator"), reason="NCL is not installed")
def test_ncl_accepts_our_nexus(tmp_path):
    lb.write_tree(named_tree(), tmp_path / "t.nex", annotations={"rate": np.ones(11)})
    lb.write_alignment(dict.fromkeys(NAMES, "ACGT-?NR"), tmp_path / "dna.nex")
    lb.write_alignment(dict.fromkeys(NAMES, "MKLJBZX-"), tmp_path / "protein.nex")
    lb.write_alignment(dict.fromkeys(NAMES, "012?"), tmp_path / "traits.nex")
    lb.write_tree("((3,1),2,10);", tmp_path / "numbers.nex")
    assert lb.read_tree(tmp_path / "numbers.nex").newick() == "((3,1),2,10);"
    for path in tmp_path.iterdir():
        assert subprocess.run(["NEXUSvalidator", path], capture_output=True).returncode == 0, path


@pytest.mark.parametrize(
    "text",
    [
        "((a:0,1,b:0,2):0,05,c:0,3,d:0,4);",
        "((a:1,b:2):1,5E-3,c:3,d:4);",
        "((1:0,1,2:0,1):0,1,3:0,1);",
        "((a,b)0,95,c,d);",
    ],
)
def test_decimal_commas_are_refused(text):
    with pytest.raises(lb.InputError, match="decimal comma"):
        lb.as_tree(text)


def test_what_newick_text_says_about_its_shape():
    assert lb.as_tree("((1:1,2:2)0:1,3:1,'a:1,2,':4);").taxa == ("1", "2", "3", "a:1,2,")
    assert lb.as_tree("[&R] ((a:1,b:1):1,(c:1,d:1):2);").is_rooted
    assert sorted(lb.as_tree("[&U] ((a:1,b:1):1,(c:1,d:1):2);").lengths) == [1, 1, 1, 1, 3]
    with pytest.raises(lb.InputError, match="reticulation"):
        lb.as_tree("((a,(b)#H1),(#H1,c));")


@pytest.mark.parametrize(
    "labels",
    [
        ["USA", "CHN", "GBR", "USA"],
        ["CAN", "USA", "AUT", "CAN"],
        ["Asia", "Peru", "Chad", "Asia"],
        ["North America", "South America", "Asia", "Asia"],
        ["CANADA", "UGANDA", "GHANA", "GHANA"],
        ["Y", "N", "N", "N"],
        ["A", "B", "C", "A"],
        [10, 11, 12, 10],
        [True, False, True, True],
    ],
)
def test_a_column_of_traits_is_one_character(labels):
    column = pd.Series(labels, list("abcd"))
    for table in (column, column.to_frame(), column.astype("category")):
        traits = lb.as_alignment(table)
        assert (traits.n_sites, traits.alphabet) == (1, "standard")
        assert [traits.states[code] for code in traits.codes[:, 0]] == list(map(str, labels))


def test_tables_of_several_traits_and_of_sequences():
    traits = lb.as_alignment(pd.DataFrame({"where": ["USA", "CHN", "GBR"], "host": ["pig", None, "duck"]}))
    assert traits.site_states().sum(axis=1).tolist() == [3, 2]
    assert lb.as_alignment(pd.DataFrame({"sequence": ROWS})).sequences() == ROWS
    peptides = pd.Series({"a": "MKLV", "b": "MKIV"})
    with pytest.raises(lb.InputError, match="short proteins or the states"):
        lb.as_alignment(peptides)
    assert lb.as_alignment(peptides, alphabet="protein").n_sites == 4
    with pytest.raises(lb.InputError, match="discrete states"):
        lb.as_alignment(pd.Series([1.5, 2.5]))


@pytest.mark.parametrize("name", ["F81", "JC69"])
def test_phast_scales_the_models_that_it_has_formulas_for(tmp_path, name):
    text = MOD if name == "F81" else MOD.replace("F81", "JC69").replace("0.1 0.2 0.3 0.4", "0.25 " * 4)
    model = lb.read_tree_model(saved(tmp_path, text))
    pi = model["frequencies"]
    assert model["rate_matrix"] == pytest.approx((pi - np.eye(4)) / (1 - pi @ pi))


@pytest.mark.parametrize(
    "line", ["ALT_SUBST_MOD: a:F81", "RATE_CONSTS: 1 2", "SELECTION_PAR: 1", "BGC_PAR: 1"]
)
def test_other_phast_models_are_refused_by_name(tmp_path, line):
    with pytest.raises(lb.InputError, match=line.partition(":")[0]):
        lb.read_tree_model(saved(tmp_path, MOD + line))


def read_partitions(path):
    return parse_partitions(PartitionFile.read(path), lb.as_alignment(ROWS))


SETS = """begin sets; charset a = 1-6\\2; charset b (vector) = 010101111111; taxset t = one 2;
charpartition * p = HKY+G: a, x: remainder; end; begin assumptions; wtset * w = 1: 1-11, 0: 12;
exset * e = 2; typeset * t = unord: all; options deftype=unord; end; begin codons; codonposset * c = 1: 1-.; end;
begin mrbayes; partition q = 2: a, b; set partition = q; delete t; restore 1; mcmc; end;"""
SAMPLES = {
    **{name: (lb.read_alignment, text) for name, text in FILES.items()},
    "maf": (lb.read_alignment, MAF),
    "sets": (lb.read_alignment, FILES["nexus"] + SETS),
    "marks": (lb.read_alignment, "2 6 GC\nG 2\n12\na ACGTAC\nb ACGTAA\n"),
    "titles": (lb.read_fasta, '>a_b name="a\\tb"\nACGT\n>c\nAC\n'),
    "newick": (lb.read_trees, "2 1\n[&U] ((a:0.1,'b c':2e-1)95:0.3,c #1:0.4);\n(a,b);"),
    "trees": (lb.read_trees, "#NEXUS\nbegin trees; translate 1 a, 2 b; tree * t = [&U] (1:1,2:2,c:3); end;"),
    "mod": (lb.read_tree_model, MOD + "NRATECATS: 4\nALPHA: 0.5\n"),
    "raxml": (read_partitions, "DNA, a = 1-12\\2\nGTR+G{1,2}, b = 2-6\\2, 8, 10 12\n"),
    "iqtree": (
        read_partitions,
        "#nexus\n" + SETS.replace("a = 1", "a = x.phy: DNA, 1").replace("delete t;", ""),
    ),
}
PIECES = [*"\n\t ;:[]'\"={}()<>,.-*/\\#|019AGé²", "", "9" * 30, "-1", "nan"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_result_or_an_input_error(tmp_path, name):
    (reader, sample), rng = SAMPLES[name], random.Random(name)
    reader(saved(tmp_path, sample))
    refused = 0
    for _ in range(int(os.environ.get("LIKEBAYES_MUTATIONS", "100"))):
        text = sample
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randrange(len(text) + 1), rng.randrange(len(sample))
            piece = rng.choice(PIECES) if rng.random() < 0.8 else sample[other : other + 12]
            text = text[:at] + piece + text[at + rng.choice([0, 1, 1, 3, 15]) :]
        try:
            reader(saved(tmp_path, text))
        except lb.InputError:
            refused += 1
    assert refused > 0
