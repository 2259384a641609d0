import numpy as np
import pandas as pd
import pytest

from likebayes_pm import InputError
from likebayes_pm.io.tables.columns import find_column, refuse_stray_word, take_column


def test_a_failed_formula_is_no_category_even_in_a_short_column():
    with pytest.raises(InputError, match=r"Column 'A' has '#DIV/0!', where a spreadsheet"):
        refuse_stray_word(np.array([0, 1, 1, 2]), ["on", "#DIV/0!", "off"], "Column 'A'")


def test_a_column_is_found_loosely_only_if_that_is_unambiguous():
    table = pd.DataFrame(columns=["Sample Size", "AA", "Aa"])
    assert [find_column(table, name) for name in ("sample_size", "Aa")] == ["Sample Size", "Aa"]
    with pytest.raises(InputError, match="no column 'aa'"):
        find_column(table, "aa")


def test_an_argument_names_a_column_or_gives_the_values():
    table = pd.DataFrame({"n": [1, 2], "Group ID": ["a", "b"]})
    rest, values = take_column(table, "group_id", "groups")
    assert (list(rest), values.tolist()) == (["n"], ["a", "b"])
    assert take_column(table, ["x", "y"], "groups")[1] == ["x", "y"]
    with pytest.raises(InputError, match="For groups=, the table has no column 'site'"):
        take_column(table, "site", "groups")
    with pytest.raises(InputError, match="the data is not a table"):
        take_column([1, 2], "site", "groups")
