"""A table gives the same result however it was saved, or a message that names the cause."""

import contextlib
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from likebayes_pm import InputError, read_table
from likebayes_pm.io.tables import rows as table_rows
from likebayes_pm.io.tables.reading import as_table
from likebayes_pm.io.tables.writing import table_text

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = pd.DataFrame({"genotype": ["AA", "Aa", "aa"], "count": [1469, 138, 5], "share": [0.91, 0.085, 0.5]})
ROWS = "AA,1469,0.91\nAa,138,0.085\naa,5,0.5\n"
CSV = "genotype,count,share\n" + ROWS
EUROPEAN = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


SAVED = {
    "csv": CSV,
    "tsv": CSV.replace(",", "\t"),
    "aligned": CSV.replace(",", "    "),
    "spaces after commas": CSV.replace(",", ", "),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "thousands points": EUROPEAN.replace("1469", "1.469"),
    "thousands commas": CSV.replace("1469", '"1,469"'),
    "exponent": CSV.replace("1469", "1.469e+03"),
    "excel": "\ufeffsep=;\r\n" + EUROPEAN.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "gzip": gzip.compress(CSV.encode()),
    "title": "MN blood groups\n" + CSV,
    "padded title": "MN blood groups,,\n,,\n" + CSV,
    "title with a comma": "Blood groups, 1950\n" + CSV,
    "title with as many commas": "Blood groups, Iceland, 1950\n\n" + CSV,
    "comments": "# made by a script, v2\n" + CSV + "# end\n",
    "commented header": "# " + CSV,
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CSV.splitlines()),
    "separator ending the rows": "genotype,count,share\n" + ROWS.replace("\n", ",\n"),
    "units": "genotype,count,share\n,(people),[%]\n" + ROWS,
    "totals and a note": CSV + "Total,1612,\n\nSource: a survey\n",
    "repeated header": CSV.replace("aa,", "genotype,count,share\naa,"),
    "write.csv": '"","genotype","count","share"\n"1","AA",1469,0.91\n"2","Aa",138,0.085\n"3","aa",5,0.5\n',
    "write.table": '"genotype" "count" "share"\n"1" "AA" 1469 0.91\n"2" "Aa" 138 0.085\n"3" "aa" 5 0.5\n',
    "pandas": CLEAN.to_csv(),
}


@pytest.mark.parametrize("how", SAVED)
def test_every_way_of_saving_gives_the_clean_table(read, how):
    pd.testing.assert_frame_equal(read(SAVED[how]), CLEAN)


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Blood groups"], [], [None, *CLEAN.columns], *([None, *row] for row in CLEAN.values)]:
        book.active.append(row)
    book.save(path := tmp_path / "table.xlsx")
    pd.testing.assert_frame_equal(read_table(path), CLEAN)
    more = book.create_sheet("More")
    for row in [["flag", "n"], [True, "=1+1"]]:
        more.append(row)
    book.save(path)
    pd.testing.assert_frame_equal(read_table(path, sheet="Sheet"), CLEAN)
    with pytest.raises(InputError, match="several sheets: 'Sheet', 'More'"):
        read_table(path)
    with pytest.raises(InputError, match=r"B2 .* never calculated"):
        read_table(path, sheet="More")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1.5\n2\n", {"x": [1.5, 2]}),
        ("x\n3,6\n1,8\n4\n", {"x": [3.6, 1.8, 4]}),
        ("Daily rain\n\nx\n1\n\n2\n \n", {"x": [1, 2]}),
        ('Daily rain\n""\nx\n1\n""\n2\n', {"x": [1, np.nan, 2]}),
        ("species\nHomo sapiens\nPan paniscus\n", {"species": ["Homo sapiens", "Pan paniscus"]}),
        ("x\n1\n\nlost one\n3\n4\n", {"x": ["1", "lost one", "3", "4"]}),
        ("13\n14\n8\n", {0: [13, 14, 8]}),
        ("AA\nAa\nAA\naa\n", {0: ["AA", "Aa", "AA", "aa"]}),
        ("AA,81\nAa,18\naa,1\n", {0: ["AA", "Aa", "aa"], 1: [81, 18, 1]}),
        ("81,18,1\n", {0: [81], 1: [18], 2: [1]}),
        ("AA,Aa,aa\n81,18,1\n", {"AA": [81], "Aa": [18], "aa": [1]}),
        ("site,2001,2002,2003\nx,5,0,2\n", {"site": ["x"], "2001": [5], "2002": [0], "2003": [2]}),
        ("a,b\nTRUE,0\nFALSE,1-5\nNone,6+\n", {"a": ["TRUE", "FALSE", "None"], "b": ["0", "1-5", "6+"]}),
        ("a,b\n+,1\n-,-\nNA,n/a\nna,NULL\n", {"a": ["+", "-", None, "na"], "b": [1, np.nan, np.nan, np.nan]}),
        ("id,n\n7,01\n007,02\n", {"id": ["7", "007"], "n": [1, 2]}),
        ("a,n\ne\u0301,1\n\u00e9,2\n", {"a": ["é", "é"], "n": [1, 2]}),
        ('a,n\n"x, ""y""\nz",1\nw,2\n', {"a": ['x, "y"\nz', "w"], "n": [1, 2]}),
        ("taxon,n\na;b;c,1\na;b;d,2\n", {"taxon": ["a;b;c", "a;b;d"], "n": [1, 2]}),
    ],
)
def test_small_tables(read, content, expected):
    pd.testing.assert_frame_equal(read(content), pd.DataFrame(expected))


@pytest.mark.parametrize(
    "content", [",1,2\n1,0.9,0.1\n2,0.2,0.8\n", '"1"\t"2"\n"1"\t0.9\t0.1\n"2"\t0.2\t0.8\n']
)
def test_row_names_become_the_index(read, content):
    expected = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], ["1", "2"], ["1", "2"])
    pd.testing.assert_frame_equal(read(content), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no table"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3\n4,5\n", "Line 3 .* 1 cell where"),
        ("a,b\n1,2\n3,4,5\n4,5\n", "Line 3 .* 3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "Line 3 .* quote"),
        ("a,a\n1,2\n", "more than one column named 'a'"),
        ("a,,c\n1,2,3\n", "Column 2 .* no name"),
        ("a\tb\nx\t1,234\ny\t5\n", "'b' on line 2 .* '1,234'.* decimals or thousands"),
        ("a;b\nx;1.234\ny;5\n", "decimals or thousands"),
        ("a;b\nx;1.5\ny;2,5\n", "one decimal mark"),
        ("a,b\nc,d\n1,2\n3,4\n", "Lines 1 and 2 .* both look like a header"),
        ("0,1,2\n81,18,1\n", "header or data"),
        (CSV + "Total,1600,\n", "Line 5 .* 1600 .* 1612"),
        ("a,b\né,1\n".encode("latin-1"), "not UTF-8"),
        (CSV.encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "cut short"),
    ],
)
def test_an_ambiguous_or_broken_table_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert [read("a\tb\nx\t1,234\n", decimal=mark).b[0] for mark in ".,"] == [1234, 1.234]
    assert [len(read("0,1,2\n81,18,1\n", header=header)) for header in (True, False)] == [1, 2]
    assert list(read("a,b\nc,d\n1,2\n3,4\n", skip=1)) == ["c", "d"]
    assert read("a,b\nNA,-9\nNN,1\n", missing=["-9"]).fillna(0).values.tolist() == [["NA", 0], ["NN", 1]]
    assert read("a,b\n01,2\nNA,3\n", text="a").fillna("gone").values.tolist() == [["01", 2], ["gone", 3]]


def test_a_table_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(table_rows, "MAX_CELLS", 8)
    with pytest.raises(InputError, match="over 8 cells"):
        read(CSV)


PIECES = [*',;\t\n\n\n" #.-=', "1", "0", "25", "1,5", "1e400", "a", "b", "NA", "Total", "é", "sep=", "\r"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from([None, True, False]))
def test_any_text_gives_a_table_or_an_input_error(tmp_path_factory, pieces, header):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("".join(pieces))
    with contextlib.suppress(InputError):
        assert not read_table(path, header=header).empty


def test_a_cell_far_down_is_named_by_its_own_line(read):
    with pytest.raises(InputError, match=r"'b' on line 1004 .* '1,234'"):
        read("A title\n\na\tb\n" + "x\t1\n" * 1000 + "y\t1,234\n")


def test_as_table_takes_objects_and_leaves_them_alone():
    given = pd.DataFrame({"state": [1.0, np.nan, 2.0], "flag": [True, False, True]})
    found = as_table(given, text=True).fillna("gone")
    assert found.values.tolist() == [["1", "True"], ["gone", "False"], ["2", "True"]]
    assert given.state.dtype == float
    assert as_table({"AA": 81, "Aa": 18}).values.tolist() == [[81, 18]]
    with pytest.raises(InputError, match="counts is not a table"):
        as_table({"a": [1], "b": [1, 2]}, "counts")


def test_whole_numbers_with_a_point_are_the_same_labels(tmp_path):
    (tmp_path / "visits.csv").write_text("state,version\n1.0,1.0\n,1.10\n2.00,1.1\n")  # as pandas saves gaps
    found = as_table(tmp_path / "visits.csv", text=True).fillna("gone")
    assert found.to_dict("list") == {"state": ["1", "gone", "2"], "version": ["1.0", "1.10", "1.1"]}


def test_real_tables_agree_with_pandas(shared):
    paths = sorted(shared.glob("data/*/*.csv"))
    assert paths
    for path in paths:
        pd.testing.assert_frame_equal(read_table(path), pd.read_csv(path), check_dtype=False)


@pytest.mark.parametrize("content", ["0,1\n0,1\n1,1\n0,1\n0,0\n", "A,B\nA,B\nB,A\nA,A\nB,B\n"])
def test_a_row_of_data_may_equal_the_header(read, content):
    assert table_text(read(content, header=True)) == content


def test_total_is_a_label_like_any_other_in_a_row_without_numbers(read):
    content = "response,dose\npartial,low\npartial,high\ntotal,high\n"
    assert table_text(read(content)) == content
