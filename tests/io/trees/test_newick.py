import io

import dendropy
import numpy as np
import pytest
from Bio import Phylo
from hypothesis import given
from hypothesis import strategies as st

import likebayes_pm as lb
from tests.phylo.oracles import random_tree

PLAIN = "((a:0.1,b:0.2):0.3,c:0.4,d:0.5);"


def lengths_by_split(tree):
    return dict(zip(tree.splits(), tree.lengths.tolist(), strict=True))


def read(tmp_path, text, **options):
    (tmp_path / "tree").write_text(text)
    return lb.read_tree(tmp_path / "tree", **options)


@pytest.mark.parametrize(
    "text",
    [
        "((a:0.1,b:0.2)95.2/100:0.3,c:0.4,d:0.5);",
        "((a:0.1,b:0.2):0.3[100],c:0.4,d:5e-1):0.0;\r\n\r\n",
        "\ufeff[&U] (\n (a : 0.1, 'b':0.2) : 0.3,\n (c:0.1):0.3, d:0.5\n)",
        " 4  1\n\n((a: 0.1, b #1: 0.2) $1: 0.3, c: 0.4, d: 0.5);  / * a note; (a,b) */\n",
        "#NEXUS\n[ID: 1 [nested; it's]]\nbegin trees;\n translate 1 a, 2 'b',\n 3 c, 4 d;\n"
        "tree gen.0 = [&U] ((1:0.1,2:0.2):0.3,3:0.4,4:0.5);\nend;",
        "#nexus\nBegin taxa; Dimensions ntax=4; Taxlabels a b c d; End;\nBegin trees;\n"
        "TREE * 'x=y' [&lnP=-1] = ((1[&r={1,2}]:0.1,b:[&rate=1]0.2):0.3,c:0.4,d:0.5);\nEnd;",
    ],
    ids=["IQ-TREE", "RAxML", "typed", "PAML", "MrBayes", "BEAST"],
)
def test_dialects(tmp_path, text):
    assert lengths_by_split(read(tmp_path, text)) == pytest.approx(lengths_by_split(lb.as_tree(PLAIN)))


def test_names_are_kept_whole():
    tree = lb.as_tree("(Homo sapiens:1,A_b:1,'it''s (a; b) [c]':1,3'UTR:1,5'UTR:1)root;")
    assert tree.taxa == ("Homo sapiens", "A_b", "it's (a; b) [c]", "3'UTR", "5'UTR")
    assert tree.labels == ("root",)


def test_a_deep_tree_needs_no_recursion():
    text = "(" * 4999 + "t0" + "".join(f",t{i})" for i in range(1, 5000)) + ";"
    tree = lb.as_tree(text)
    assert tree.newick() == text
    assert len(set(tree.rooted("t0").unrooted().node_names())) == 9998


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((a,b),c", "stops short"),
        ("(a,b));", "outside the outermost"),
        ("(a,,b);", "no name"),
        ("(a,b,a);", "several tips named 'a'"),
        ("(a:0.1 b:0.2,c);", "not a branch length"),
        ("(a\nb,c);", "comma is missing"),
        ("(a,b)(c,d);", "cannot come here"),
        ("(a[,b);", "never closed"),
        ("My tree\n(a,b);", r"starts with '\('"),
        ("(a,b);(a,b);", "has 2 trees"),
        ("(a);", "at least two"),
        ("", "has no tree"),
    ],
)
def test_bad_trees(tmp_path, text, message):
    with pytest.raises(lb.InputError, match=message):
        read(tmp_path, text)


@given(st.lists(st.sampled_from([*"((()),,,:;[]' \nab12#", "0.5", "#1"]), max_size=25))
def test_any_text_is_read_or_refused(pieces):
    try:
        tree = lb.as_tree("(" + "".join(pieces))
    except lb.InputError:
        return
    assert lb.as_tree(tree.newick()).taxa == tree.taxa


@given(st.integers(0, 2**32), st.integers(3, 12))
def test_rooting_and_writing_keep_every_split(seed, taxa):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, taxa).unrooted()
    outgroup = tree.splits()[rng.integers(len(tree.parents))]
    rooted = lb.as_tree(tree.rooted(*outgroup).newick())
    assert rooted.is_rooted
    assert outgroup in rooted.clades()
    assert lengths_by_split(rooted.unrooted()) == pytest.approx(lengths_by_split(tree))


def test_support_stays_with_its_split():
    tree = lb.as_tree("(((a,b)90,c)70,d,e);").rooted("a")
    assert dict(zip(tree.splits()[5:], tree.labels, strict=False)) == {
        frozenset("ab"): "90",
        frozenset("de"): "70",
        frozenset("a"): "",
    }


def test_selecting_taxa_adds_up_the_branches_passed_over():
    assert lb.as_tree(PLAIN).select("dca").newick() == "(d:0.5,c:0.4,a:0.4);"


def test_other_libraries_and_files(tmp_path):
    for other in (dendropy.Tree.get(data=PLAIN, schema="newick"), Phylo.read(io.StringIO(PLAIN), "newick")):
        assert lb.as_tree(other).newick() == PLAIN
    lb.write_tree(PLAIN, tmp_path / "tree.nex")
    lb.save(lb.read_tree(tmp_path / "tree.nex"), tmp_path / "tree.nc")
    assert lb.load(tmp_path / "tree.nc").newick() == PLAIN
    assert read(tmp_path, "(x,y);\n" + PLAIN, index=-1).newick() == PLAIN


@pytest.mark.parametrize("parents", [[3, 3, 9, -1], [3, 3, -1, -1], [3, 3, 4, -1, 4], [3, 0, 3, -1], [2, 2]])
def test_parents_that_make_no_tree_are_refused(parents):
    with pytest.raises(lb.InputError, match="make no tree"):
        lb.Tree.from_parents({0: "a", 1: "b", 2: "c"}, parents)
