"""Picking columns out of a user's table, and matching values given beside it to its rows.

Every family finds its columns here, so that all follow one rule for names and word their refusals alike.
``argument`` is the keyword under which the user named the column, and ``what`` names a value in messages.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.times import as_times
from likebayes_pm.io.tables.values import is_number

_MIN_ROWS_TO_SPOT_A_WORD = 21
_FAILED_FORMULAS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"})


def find_column(table: pd.DataFrame, name: Any, what: str = "table") -> Any:
    """The label of the column called ``name``.

    Failing that, it is the only label that differs from ``name`` just in case, spaces, dots and underscores.
    """
    if name in table.columns:
        return name
    alike = [label for label in table.columns if _loose_spelling(label) == _loose_spelling(name)]
    if len(alike) != 1:
        raise InputError(f"{what} has no column {name!r}. Its columns are {listing(table.columns, 20)}.")
    return alike[0]


def _loose_spelling(name: Any) -> str:
    return re.sub(r"[\s_.]", "", str(name)).casefold()


def pick_column(table: pd.DataFrame, name: Any, argument: str) -> pd.Series:
    """The column that `find_column` finds."""
    return table[find_column(table, name, f"For {argument}=, the table")]


def take_column(table: Any, value: Any, argument: str) -> tuple[Any, Any]:
    """For an argument that is a column's name or else the values: the rest of the table, and those values."""
    refuse_number_or_column(table, value, argument)
    if not isinstance(value, str):
        return table, value
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"{argument}={value!r} names a column, but the data is not a table. Give the values."
        )
    column = pick_column(table, value, argument)
    return table.drop(columns=column.name), column


def number_column(table: pd.DataFrame, name: Any, argument: str) -> NDArray:
    """A column as finite numbers."""
    column = pick_column(table, name, argument)
    refuse_blanks(column)
    return as_numbers(column.to_numpy(), str(column.name), labels=[table.index])


def time_column(table: pd.DataFrame, name: Any, argument: str) -> NDArray:
    """A column as finite numbers, with dates and durations in days."""
    column = pick_column(table, name, argument)
    refuse_blanks(column)
    return as_times(column, str(column.name), labels=[table.index])


def in_row_order(values: Any, rows: pd.Index, what: str) -> Any:
    """A mapping, Series or DataFrame in the order of ``rows`` if its labels say how; anything else as it is."""
    is_mapping = isinstance(values, Mapping)
    if is_mapping:
        values = pd.Series(values)
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(rows):
        return values
    if values.index.is_unique and rows.isin(values.index).all():
        if is_mapping or not is_default_index(rows):
            return values.loc[rows]
        if len(values) == len(rows):
            raise InputError(
                f"{what} has the rows {listing(values.index, 4)}, in another order than the data. Pass its "
                ".sort_index() to match them by number, or its .to_numpy() to keep its order."
            )
    elif not is_default_index(values.index) and not is_default_index(rows):
        raise InputError(
            f"{what} lacks {listing(rows.difference(values.index))} or repeats a label. "
            "Give one value for each row."
        )
    return values


def along_rows(values: Any, rows: pd.Index, what: str) -> NDArray:
    """One value for each row: by label from a mapping or a labelled Series, and else by position."""
    values = in_row_order(values, rows, what)
    if np.shape(values) != (len(rows),):
        raise InputError(
            f"{what} has shape {np.shape(values)}. Give one value for each of the {len(rows)} rows."
        )
    return np.asarray(values)


def is_default_index(axis: pd.Index) -> bool:
    """Whether an axis is pandas' own numbering. Whole-number labels in even steps make a ``RangeIndex`` too."""
    return isinstance(axis, pd.RangeIndex) and (axis.start, axis.step, axis.name) == (0, 1, None)


def text_label(value: Any) -> str:
    """A cell as a label, so that 1 and 1.0 are both "1"."""
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)


def refuse_blanks(column: pd.Series) -> None:
    if len(blank := column.index[np.asarray(column.isna())]):
        raise InputError(f"Row {blank[0]} of the table has no {column.name}. Fill it in or remove the row.")


def refuse_number_or_column(table: Any, value: Any, what: str) -> None:
    """For an argument that takes a number or a column's name: refuse one that is both, as without a header."""
    if isinstance(value, int | np.integer) and isinstance(table, pd.DataFrame) and value in table.columns:
        raise InputError(
            f"{what} is {value}, which is also the name of a column. Give {what}='{value}' for the column, "
            f"or {what}={value}.0 for the number."
        )


def refuse_stray_word(codes: NDArray, labels: Sequence[Any], what: str, or_else: str = "") -> None:
    """Refuse a failed formula, or one word in a long column of numbers. ``codes`` index ``labels``."""
    words = [i for i, label in enumerate(labels) if isinstance(label, str) and not is_number(label)]
    one_word_among_numbers = len(words) == 1 and len(labels) > 1 and np.count_nonzero(codes == words[0]) == 1
    if one_word_among_numbers and len(codes) >= _MIN_ROWS_TO_SPOT_A_WORD:
        problem = f"{labels[words[0]]!r} once, among numbers"
    elif failed := _FAILED_FORMULAS.intersection(labels):
        problem = f"{min(failed)!r}, where a spreadsheet's formula failed"
    else:
        return
    raise InputError(
        f"{what} has {problem}. Correct that cell, or empty it if the value is missing{or_else}."
    )
