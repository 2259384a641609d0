"""Picking named columns out of a user's table."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.times import as_times
from likebayes_pm.io.tables.reading import as_table, find_column


def numbered_table(source: Any, what: str = "table", *, text: Any = False) -> pd.DataFrame:
    """A table whose index counts its rows from 1, for messages. A named index becomes a column."""
    if isinstance(source, pd.DataFrame) and all(
        n is not None and n not in source for n in source.index.names
    ):
        source = source.reset_index()
    table = as_table(source, what, text=text)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def table_column(table: pd.DataFrame, name: Any, argument: str) -> pd.Series:
    return table[find_column(table, name, f"For {argument}=, the table")]


def number_column(table: pd.DataFrame, name: Any, argument: str) -> NDArray:
    """A column as finite numbers."""
    column = table_column(table, name, argument)
    refuse_blanks(column)
    return as_numbers(column.to_numpy(), str(column.name), labels=[table.index])


def time_column(table: pd.DataFrame, name: Any, argument: str) -> NDArray:
    """A column as finite numbers, with dates and durations in days."""
    column = table_column(table, name, argument)
    refuse_blanks(column)
    return as_times(column, str(column.name), labels=[table.index])


def refuse_blanks(column: pd.Series) -> None:
    if len(blank := column.index[np.asarray(column.isna())]):
        raise InputError(f"Row {blank[0]} of the table has no {column.name}. Fill it in or remove the row.")
