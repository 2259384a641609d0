"""Genotypes as users write them, with each program's code for a missing call."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import likebayes_pm as lb
from likebayes_pm.io.genotypes.locus import parse_genotypes
from tests.counts.helpers import saved

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "data",
    [
        (3, 2, 1),
        np.array([3.0, 2.0, 1.0]),
        pd.Series([3, 2, 1]),
        {"aa": 1, "Aa": 2, "AA": 3},
        {"G/G": 1, "A/G": 1, "G|A": 1, "A/A": 3},
        {2: 1, 1: 2, 0: 3},
        {("A", "A"): 3, ("A", "B"): 2, ("B", "B"): 1},
        {"NN": 1, "MN": 2, "MM": 3},
        {"+/+": 3, "+/-": 2, "-/-": 1},
        {"A2A2": 1, "A1A2": 2, "A1A1": 3},
        {"102/102": 1, "98/102": 2, "98/98": 3},
        pd.Series({"aa": 1, "Aa": 2, "AA": 3}),
        pd.Series([0, 0, 0, 1, 1, 2]).value_counts().iloc[::-1],
        pd.Series(["aa", "Aa", "aA", "AA", "AA", "AA"]).value_counts(),
        xr.DataArray([1, 2, 3], {"g": ["aa", "Aa", "AA"]}),
        ["aa", "Aa", "aA", "AA", "AA", "AA", None, "NA"],
        ["GG", "AG", "GA", "AA", "AA", "AA", "NN", "--"],
        ["1/1", "0|1", "1/0", "0/0", "0/0", "0|0", "./.", "./1"],
        [2, 1, 1, 0, 0, 0, np.nan],
        pd.Series([2, 1, 1, 0, 0, 0], list("uvwxyz")),
        [["A", "A"]] * 3 + [["A", "G"], ["G", "A"], ["G", "G"]],
        [[3, 2], [0, 1]],
        "genotype,count\naa,1\nAa,2\nAA,3\n",
        "\ufeffLocus 7\r\n\r\nGenotype;N\r\naa;1\r\nAa;2\r\nAA;3\r\nTotal;6\r\n",
        "aa,1\nAa,2\nAA,3\n",
        "aa,Aa,AA\n1,2,3\n",
        "locus,AA,Aa,aa\nMN,3,2,1\n",
        "3,2,1\n",
        "3\n2\n1\n",
        "aa\nAa\nAa\nAA\nAA\nAA\n",
        "rs12\nG/G\nA/G\nA/G\nA/A\nA/A\nA/A\n",
        "id\tgenotype\na\t2\nb\t1\nc\t1\nd\t0\ne\t0\nf\t0\ng\tNA\n",
        "id,Allele 1,Allele 2\n1,T,T\n2,C,T\n3,T,C\n4,C,C\n5,C,C\n6,C,C\n7,,\n",
        "allele1,allele2,count\n1,1,3\n1,2,2\n2,2,1\n",
        ",A,B\nA,3,\nB,2,1\n",
    ],
)
def test_genotype_spellings(tmp_path, data):
    assert lb.genotype_counts(saved(tmp_path, data)).tolist() == [3, 2, 1]


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1), st.sampled_from("/| "))
def test_any_list_of_calls_is_counted_whole(pairs, separator):
    found = parse_genotypes([f"{a}{separator}{b}" for a, b in pairs], alleles=range(1, 13))
    square = np.zeros((12, 12), int)
    np.add.at(square, tuple(np.sort(pairs).T - 1), 1)
    assert found.counts[0].tolist() == square[np.triu_indices(12)].tolist()


@given(st.lists(st.text("AaG012/|. -", max_size=4) | st.none() | st.integers(-1, 3), max_size=6))
def test_any_list_is_read_or_refused_cleanly(calls):
    try:
        counts = lb.genotype_counts(calls)
    except lb.InputError:
        return
    assert counts.sum() + counts.attrs["left_out"] in (
        len(calls),
        sum(c for c in calls if isinstance(c, int)),
    )


def test_sexes_and_populations(tmp_path):
    path = saved(tmp_path, "Pop,sex,genotype\nx,F,Aa\nx,M,a\ny,female,AA\ny,male,AA\nx,m,a/.\n")
    found = parse_genotypes(path, sex="sex", population="pop")
    assert (found.populations, found.counts.tolist(), found.males.tolist()) == (
        ["x", "y"],
        [[0, 1, 0], [1, 0, 0]],
        [[0, 2], [1, 0]],
    )
    wide = pd.DataFrame({"site": ["x", "y"], "aa": [1, 4], "Aa": [2, 5], "AA": [3, 6]})
    for data in (wide, wide.set_index("site"), {"x": [3, 2, 1], "y": {"aa": 4, "AA": 6, "Aa": 5}}):
        found = parse_genotypes(data)
        assert (found.populations, found.counts.tolist()) == (["x", "y"], [[3, 2, 1], [6, 5, 4]])


def locus(first, mixed, second):
    return [first] * 25 + [mixed] * 50 + [second] * 25


LENGTHS, SNP = locus("120/120", "120/122", "122/122"), locus("AA", "AG", "GG")


@pytest.mark.parametrize(
    ("called", "codes"),
    [
        (LENGTHS, ["000/000", "0/0", "0/0 120/0", "122/000", "-1/-1", "-/-", "-9", "0", "N/N", "-99/-99"]),
        (locus("01/01", "01/02", "02/02"), ["00/00", "00/00 01/00", "0000"]),
        (locus("9/9", "9/11", "11/11"), ["0/0", "0/0 0/0 0/0 0/0 9/0"]),
        (locus("II", "DI", "DD"), ["--", "00", "NN", "NC", "-- -- -- -- D-"]),
        (locus("AA", "AB", "BB"), ["NC", "--", "NN", "00", "NoCall", "NN NC", "-/-", "nc"]),
        (SNP, ["NC", "NN AN", "XX", "UU", "-9", "-/-", "A0", "---", "Undetermined", "?/?", "N", "None"]),
        (locus(0, 1, 2), ["NC", "-9", "--"]),
    ],
)
def test_codes_for_no_call_are_left_out(called, codes):
    for missing in codes:
        found = lb.genotype_counts(called + missing.split() * 5)
        assert (found.tolist(), found.attrs["left_out"]) == ([25, 50, 25], 5 * len(missing.split())), missing


@pytest.mark.parametrize(
    "calls",
    [
        locus("MM", "MN", "NN"),
        locus("NN", "ND", "DD"),
        locus("+/+", "+/-", "-/-"),
        locus("A/A", "A/-", "-/-"),
        locus("0/0", "0/1", "1/1"),
        locus("-4/-4", "-4/0", "0/0"),
        locus("0/0", "0/1", "1/1") + locus("2/2", "0/2", "1/2"),
        locus("AA", "A0", "00") + locus("BB", "B0", "AB"),
        locus("XX", "XY", "YY") + locus("ZZ", "XZ", "YZ"),
    ],
)
def test_alleles_that_look_like_such_codes_are_kept(calls):
    assert lb.genotype_counts(calls).sum() == len(calls)


@pytest.mark.parametrize(
    "calls",
    [
        locus("1/1", "1/2", "2/2") + ["0/0"] * 9 + ["1/0"],
        SNP + ["A-"] * 9,
        [*locus("9/9", "9/11", "11/11"), "9/0"],
    ],
)
def test_a_doubtful_code_is_refused_until_the_alleles_are_named(calls):
    with pytest.raises(lb.InputError, match="may stand for a missing call"):
        lb.genotype_counts(calls)
    alleles = lb.hardy_weinberg_test(calls[:100]).allele_freq.index
    assert lb.genotype_counts(calls, alleles=alleles).tolist() == [25, 50, 25]


def test_other_codes_for_no_call():
    with pytest.raises(lb.InputError, match="'FL', whose letters occur in no other"):
        lb.genotype_counts([*SNP, "FL"])
    assert parse_genotypes(SNP, males=["A", "G", "G", "NA", "N", "0", "-"]).males.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "calls",
    [
        {"allele1": ["A", "A", "0"], "allele2": ["A", "G", "0"]},
        ["A A", "A G", "0 0"],
        ["A/A", "A/G", "NA/NA"],
        {"allele1": [120, 120, -9], "allele2": [120, 124, -9]},
    ],
)
def test_other_programs_marks_for_no_call_are_not_alleles(calls):
    found = parse_genotypes(calls)
    assert (found.counts.tolist(), found.left_out) == ([[1, 1, 0]], 1)
