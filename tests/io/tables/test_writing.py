"""A written table holds its numbers exactly, and its text as text."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likebayes_pm import InputError, read_table, write_table
from likebayes_pm.io.tables.values import escape_formula
from likebayes_pm.io.tables.writing import table_text, write_parts

pytestmark = pytest.mark.filterwarnings("error")


def written(*parts, **options):
    write_parts(parts, file := io.BytesIO(), **options)
    return file.getvalue().decode()


def awkward_floats():
    rng = np.random.default_rng(0)
    edges = np.concatenate([2.0 ** np.arange(-1074, 1024), 10.0 ** np.arange(-323, 309)])
    values = np.concatenate(
        [np.frombuffer(rng.bytes(40_000)), rng.normal(0, 30, 9000), np.arange(-2000, 2000) / 1000, [np.inf]]
    )
    return np.concatenate([values[~np.isnan(values)], edges, np.nextafter(edges, 0)])


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz"])
def test_a_written_table_reads_back_exactly(tmp_path, name):
    labels = ["=1+1", "<script>", "-x", "@a", "'=b", 'a,"b";=c', "+"]
    table = pd.DataFrame({"=name": labels, "x": -np.random.default_rng(1).random(7)}, index=labels)
    write_table(table, tmp_path / name)
    pd.testing.assert_frame_equal(read_table(tmp_path / name), table, check_exact=True)


def test_written_text_is_never_a_formula():
    table = pd.DataFrame(
        {"=a": ["=1+1", "-2"], "b": [-1.5, 2]}, pd.Index([frozenset({"@y"}), ("+", 1)], name="-i")
    )
    assert table_text(table) == "'-i,'=a,b\n'@y,'=1+1,-1.5\n'+ 1,-2,2.0\n"
    assert table_text(pd.Series(["x;=1+1"], name="a")) == 'a\n"x;=1+1"\n'


def test_whole_number_labels_are_written():
    assert table_text(pd.Series({1990: 3, 1991: 5}, name="n")) == ",n\n1990,3\n1991,5\n"


def test_floats_read_back_exactly():
    values = awkward_floats()
    assert list(map(float, written(pd.DataFrame({"x": values})).split()[1:])) == values.tolist()


@pytest.mark.parametrize("digits", [1, 3, 6, 15])
def test_floats_are_rounded_as_python_rounds_them(digits):
    values = awkward_floats()
    cells = written(pd.DataFrame({"x": values}), digits=digits).split()[1:]
    assert list(map(float, cells)) == [float(f"{value:.{digits}g}") for value in values]
    with pytest.raises(InputError, match="digits"):
        written(digits=16)


def test_each_type_of_column_is_written_as_pandas_writes_it():
    table = pd.DataFrame(
        {
            "whole": [2**63 - 1, -(2**63)],
            "float": [-2.0, np.nan],
            "single": np.float32([0.1, 3]),
            "gaps": pd.array([1, None], "Int64"),
            "flag": [True, False],
            "maybe": pd.array([None, True], "boolean"),
            "day": pd.to_datetime(["2020-01-02", None]),
            "wait": pd.to_timedelta(["36h", None]),
            "kind": pd.Categorical(["a,b", None]),
            "mixed": [1.5, "x"],
            "nothing": [None, None],
        }
    )
    assert table_text(table) == table.to_csv(index=False, lineterminator="\n")
    assert table_text(table.iloc[:0]) == table.iloc[:0].to_csv(index=False, lineterminator="\n")
    joined = pd.concat([table, table], ignore_index=True)
    assert table_text(joined) == joined.to_csv(index=False, lineterminator="\n")


def test_parts_share_one_header_and_plain_cells_have_no_quotes():
    part = pd.DataFrame({"id": ["rs1;rs2"], "alt": ["A,C"]})
    assert written(part.iloc[:0], part, part) == "id\talt\n" + "rs1;rs2\tA,C\n" * 2


@pytest.mark.parametrize("values", [[1.5, np.nan, 2.5], ["a;b", None, "c;d"]])
def test_a_lone_column_reads_back_with_its_gaps(tmp_path, values):
    write_table(table := pd.DataFrame({"x": values}), tmp_path / "one.csv")
    pd.testing.assert_frame_equal(read_table(tmp_path / "one.csv"), table)


@given(st.lists(st.text(" \t\n\",;=-a'é\u2003", max_size=5), min_size=1), st.sampled_from(",\t"))
def test_text_is_written_as_text(cells, separator):
    table = pd.DataFrame({"a": ["x", *cells], "b": True, "c": [None, *cells]})
    rows = list(csv.reader(io.StringIO(written(table, separator=separator)), delimiter=separator))
    escaped = map(escape_formula, cells)
    assert rows[1:] == [["x", "True", ""], *([cell, "True", cell] for cell in escaped)]
