"""The forms in which sequences may be given."""

import gzip

import numpy as np
import pandas as pd
import pytest
from Bio.Seq import Seq

import likebayes_pm as lb
from likebayes_pm.markov.sequences import read_sequences


def read(*arguments, **options):
    codes, starts, states = read_sequences(*arguments, **options)
    return codes.tolist(), starts.tolist(), states


@pytest.mark.parametrize(
    ("sequences", "expected"),
    [
        ("DHH", ([0, 1, 1], [0], ["D", "H"])),
        (["DH", "", "HHD"], ([0, 1, 1, 1, 0], [0, 2], ["D", "H"])),
        ({"a": "DH", "b": ["H", None]}, ([0, 1, 1, -1], [0, 2], ["D", "H"])),
        (["sun", "rain", "sun"], ([1, 0, 1], [0], ["rain", "sun"])),
        (pd.Series(["6+", "10+", None]), ([0, 1, -1], [0], ["6+", "10+"])),
        ([10, 2.0, np.nan], ([1, 0, -1], [0], [2, 10])),
        (np.array([[0, 1], [1, 1]]), ([0, 1, 1, 1], [0, 2], [0, 1])),
        ("ACgtNu", ([0, 1, 2, 3, -1, 3], [0], list("ACGT"))),
        (Seq("ACGN"), ([0, 1, 2, -1], [0], list("ACGT"))),
        ("ACGXN", ([0, 1, 2, -1, -1], [0], list("ACGT"))),
        ("ACG TA", ([0, 1, 2, 3, 0], [0], list("ACGT"))),
        ("H, D, D", ([1, 0, 0], [0], ["D", "H"])),
        ("no on", ([1, 2, 0, 2, 1], [0], [" ", "n", "o"])),
        ("AaA", ([0, 1, 0], [0], ["A", "a"])),
        ("αβα", ([0, 1, 0], [0], ["α", "β"])),
    ],
)
def test_forms(sequences, expected):
    assert read(sequences) == expected


def test_files(tmp_path):
    (tmp_path / "x.fa.gz").write_bytes(gzip.compress(b">a\r\nACgt\r\n>b\r\nNA\r\n"))
    assert read(tmp_path / "x.fa.gz") == ([0, 1, 2, 3, -1, 0], [0, 4], list("ACGT"))
    (tmp_path / "x.csv").write_text("Site;Sky\nb;sun\na;rain\nb;NA\nb;rain\n")
    assert read(str(tmp_path / "x.csv"), by="site") == ([1, -1, 0, 0], [0, 3], ["rain", "sun"])


def test_states_settle_order_and_ambiguity():
    assert read(["HD", "HD"], "HD") == ([0, 1, 0, 1], [0, 2], ["H", "D"])
    assert read(["HD", "HD"], ["DD", "HD"]) == ([1, 1], [0], ["DD", "HD"])
    assert read("H?D", missing="?") == ([1, -1, 0], [0], ["D", "H"])
    assert read(["sun", "NA", "rain", "sun"], missing="NA") == ([1, -1, 0, 1], [0], ["rain", "sun"])
    assert read([1, -9, 2], missing=-9) == ([0, -1, 1], [0], [1, 2])
    assert read("a b", "ab ") == ([0, 2, 1], [0], ["a", "b", " "])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["HD", "HD"],), "whole sequences or the states"),
        ((["HD", "HXD"], "HD"), "Sequence 2 has 'X' at position 2"),
        (("rian.csv",), "rian.csv"),
        (("",), "empty"),
        ((pd.DataFrame({"read": ["ACGTACGTAA", "CCGTACGTAT"]}),), "whole sequences"),
        (("HHH",), "states="),
        ((pd.DataFrame({"day": [1, 2], "sky": ["a", "b"]}),), "column="),
        ((np.random.default_rng(0).random(5000),), "group the values"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(lb.InputError, match=message):
        read(*arguments)
