"""Totals and summaries in a table are not data; data that merely resembles them is."""

import contextlib

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.counts.latent_class.answers import read_answers
from likebayes_pm.counts.tables import category_counts, count_table, load_counts
from likebayes_pm.counts.univariate.reading import read_observations
from likebayes_pm.io.genotypes.locus import parse_genotypes
from tests.counts.helpers import FUZZED, mutations, saved

pytestmark = pytest.mark.filterwarnings("error")


TABLE = pd.DataFrame({"AA": [81, 52, 30, 7], "Aa": [18, 40, 50, 9], "aa": [1, 8, 21, 13]}, list("wxyz"))


def below(table, **rows):
    return pd.concat([table, pd.DataFrame(rows).T])


def both_margins(name):
    table = TABLE.assign(**{name: TABLE.sum(axis=1)})
    return below(table, **{name: table.sum()})


@pytest.mark.parametrize(
    "table",
    [
        TABLE.assign(Total=TABLE.sum(axis=1)),
        TABLE.assign(n=TABLE.sum(axis=1))[["n", *TABLE]],
        TABLE.assign(row_total=TABLE.sum(axis=1), Mean=TABLE.mean(axis=1).round(1)),
        both_margins("All"),
        both_margins("Summe"),
        both_margins("Total").iloc[[4, 0, 1, 2, 3]],
        below(TABLE, Mean=TABLE.mean(), SD=TABLE.std().round(2)),
        below(TABLE, Total=TABLE.sum(), Average=TABLE.mean().round(), Max=TABLE.max()),
        pd.concat([TABLE, TABLE.describe()]),
        pd.concat(
            [
                below(TABLE[:2], Subtotal=TABLE[:2].sum()),
                below(TABLE[2:], Subtotal=TABLE[2:].sum(), Total=TABLE.sum()),
            ]
        ),
    ],
)
def test_margins_are_dropped_from_tables_and_files(tmp_path, table):
    named = table.rename_axis("site")
    for data in (table, named.reset_index(), table.to_csv(), named.to_csv(sep=";", decimal=",")):
        found = count_table(saved(tmp_path, data))
        assert (found.counts.tolist(), found.rows) == (TABLE.to_numpy().tolist(), list("wxyz"))
        assert parse_genotypes(saved(tmp_path, data)).counts.tolist() == TABLE.to_numpy().tolist()


@pytest.mark.parametrize(
    "data",
    [
        {"AA": 81, "Aa": 18, "aa": 1, "Total": 100},
        pd.Series({"total": 100, "AA": 81, "Aa": 18, "aa": 1}),
        pd.DataFrame({"genotype": ["AA", "Aa", "aa", "Sum"], "count": [81, 18, 1, 100]}),
        "AA,Aa,aa,Total\n81,18,1,100\n",
        "genotype,count\nAA,81\nAa,18\naa,1\nMean,33.3\nSD,42.1\n",
    ],
)
def test_a_total_is_no_category(tmp_path, data):
    assert category_counts(saved(tmp_path, data), "counts")[0].tolist() == [81, 18, 1]
    assert lb.genotype_counts(saved(tmp_path, data)).tolist() == [81, 18, 1]


def test_other_readers_drop_margins_too(tmp_path):
    for data in ({0: 9, 1: 4, "Total": 13}, "count,frequency\n0,9\n1,4\nTotal,13\n"):
        observed = read_observations(saved(tmp_path, data), "counts", discrete=True)
        assert (observed.values.tolist(), observed.frequencies.tolist()) == ([0, 1], [9, 4])
    assert read_observations({"a": 3, "b": 5, "Mean": 4}, "counts", discrete=True).values.tolist() == [3, 5]
    assert read_answers({"a": [0, 1, 1], "b": [1, 1, 0], "total": [1, 2, 1]}).items == ["a", "b"]
    assert parse_genotypes({"x": [3, 2, 1], "y": [6, 5, 4], "All": [9, 7, 5]}).populations == ["x", "y"]
    assert len(lb.hardy_weinberg_scan(both_margins("All"))) == 4
    crossed = pd.crosstab(pd.Series(list("xxyyzz")), pd.Series(list("ABAABB")), margins=True)
    assert count_table(crossed).counts.tolist() == [[1, 1], [2, 0], [0, 2]]
    trials = read_observations({"k": [1, 2], "total": [5, 7]}, "k", discrete=True, trials="total")
    assert trials.sizes.tolist() == [5, 7]


@pytest.mark.parametrize(
    "data",
    [
        {"AA": 25, "aa": 25, "Aa": 50},
        {"M": 30, "MN": 20, "N": 50},
        {"A": 9, "C": 7, "G": 8, "T": 6, "N": 4},
        {"ND": 5, "MN": 9, "SD": 3},
        {"Ann": 4, "Bo": 7, "Max": 7},
        {"none": 5, "partial": 7, "total": 3},
        {"poor": 5, "average": 10, "good": 15},
        {"none": 5, "some": 7, "all": 20},
    ],
)
def test_data_that_happens_to_add_up_is_kept(tmp_path, data):
    assert load_counts(data) == data
    if "total" not in data:
        assert len(
            load_counts(saved(tmp_path, pd.Series(data).rename_axis("kind").rename("n").to_csv()))
        ) == len(data)


def test_a_table_of_parameters_keeps_its_mean_and_sd(tmp_path):
    assert (
        len(lb.read_table(saved(tmp_path, "name,estimate,se\na,1,0.1\nb,2,0.2\nmean,7,0.5\nsd,3,0.4\n"))) == 4
    )


def test_a_region_may_be_called_sd():
    table = TABLE.set_axis(["MN", "ND", "SE", "SD"])
    assert count_table(below(table, Total=table.sum())).rows == ["MN", "ND", "SE", "SD"]
    assert count_table(pd.DataFrame({"a": [1, 2, 1], "b": [2, 1, 3], "c": [3, 3, 4]})).categories == list(
        "abc"
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TABLE.assign(Total=[100, 100, 100, 29]), "100 as the total of 'y', but the others give 101"),
        (below(TABLE, Mean=TABLE.mean() + 2), "as the mean of 'AA'"),
        (below(TABLE, Mean=TABLE.mean(), SD=TABLE.std() + 2), "'SD', and may be a summary"),
        (TABLE.assign(depth=TABLE.sum(axis=1)), "'depth' of table is the sum"),
        (below(TABLE, world=TABLE.sum()), "'world' of table is the sum"),
        ({"none": 5, "some": 7, "all": 12}, "'all', and may be a summary"),
    ],
)
def test_a_doubtful_margin_is_refused(data, message):
    with pytest.raises(lb.InputError, match=message):
        lb.multinomial(data)


@pytest.mark.parametrize(
    "text",
    [
        below(both_margins("Total"), Mean=TABLE.mean()).to_csv(),
        "id;allele1;allele2;count\na;120;122;3\nb;000;000;1\nc;122;122;4\nTotal;;;8\n",
        "genotype\nAA\nAG\nNC\nGG\n--\nAG\n",
        ",A,B\nA,3,\nB,2,1\n",
    ],
)
def test_a_mutated_table_gives_counts_or_an_input_error(tmp_path, text):
    for content in mutations(text.encode(), FUZZED):
        (tmp_path / "a.csv").write_bytes(content)
        with contextlib.suppress(lb.InputError):
            assert lb.genotype_counts(tmp_path / "a.csv").sum() > 0
        with contextlib.suppress(lb.InputError):
            assert np.all(count_table(tmp_path / "a.csv").counts >= 0)
        with contextlib.suppress(lb.InputError):
            assert len(lb.hardy_weinberg_scan(tmp_path / "a.csv"))


def colonies(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    return read_observations(tmp_path / "a.csv", "counts", discrete=True, column="n").values.tolist()


@pytest.mark.parametrize("header", ["plate", ""])
@pytest.mark.parametrize("names", ["ABC", "579"])
def test_a_sum_without_a_name_is_refused(tmp_path, header, names):
    text = f"{header},n\n" + "".join(f"{name},{n}\n" for name, n in zip(names, (12, 15, 9), strict=True))
    assert colonies(tmp_path, text + ",35\n") == [12, 15, 9, 35]
    with pytest.raises(lb.InputError, match="no name"):
        colonies(tmp_path, text + ",36\n")


@pytest.mark.parametrize("row", ["CV,0.25", "CV (%),25"])
def test_a_coefficient_of_variation_is_a_summary(tmp_path, row):
    assert colonies(tmp_path, f"plate,n\nA,12\nB,15\nC,9\nMean,12\n{row}\n") == [12, 15, 9]


TALLIES = pd.DataFrame({"a": [31, 52, 18, 77], "b": [40, 13, 66, 25], "c": [9, 21, 35, 12]}, list("wxyz"))


@pytest.mark.parametrize(
    ("parts", "place", "message"),
    [("abc", 1, "other {}s"), ("abc", 2, "other {}s"), ("ab", 2, "{}s before"), ("bc", 1, "{}s after")],
)
def test_a_total_in_the_middle_of_a_table_is_refused(parts, place, message):
    table = TALLIES.copy()
    table.insert(place, "seen", table[list(parts)].sum(axis=1))
    for kind, turned in (("column", table), ("row", table.T)):
        with pytest.raises(
            lb.InputError, match=f"{kind} 'seen' of table is the sum of the {message.format(kind)}"
        ):
            count_table(turned)
    assert count_table(table.to_numpy()).counts.shape == (4, 4)


@pytest.mark.parametrize(
    "rows",
    [[[31, 71, 40]], [[1, 2, 1], [0, 3, 3], [2, 2, 0]], [[25, 50, 25], [60, 120, 60], [200, 400, 200]]],
)
def test_a_sum_by_chance_or_by_mendels_ratio_is_data(rows):
    assert count_table(pd.DataFrame(rows, columns=["AA", "Aa", "aa"])).counts.tolist() == rows


def test_rounded_percentages_are_not_counts():
    table = pd.DataFrame({"type": list("ABC"), "count": [7, 7, 7], "%": [33, 33, 33]})
    with pytest.raises(lb.InputError, match="percentages"):
        count_table(table)
    assert count_table(table.rename(columns={"%": "5% salt"})).counts.sum() == 120
