"""Users' counts over categories: one vector of them, or a table with a row for each sample."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts, as_numbers
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.labels import positions
from likebayes_pm.io.tables.columns import along_rows, is_default_index, take_column
from likebayes_pm.io.tables.margins import refuse_unnamed_total, without_margin_columns, without_margin_rows
from likebayes_pm.io.tables.reading import as_table, read_table

FREQUENCY_NAME = re.compile(r"freq|frequency|frequencies|occurrences", re.IGNORECASE)
_COUNT_NAME = re.compile(rf"{FREQUENCY_NAME.pattern}|n|counts?|number|observed", re.IGNORECASE)
_PERCENT_NAME = re.compile(r"(?<!\d)%|percent|\bpct\b", re.IGNORECASE)
ROW_NAME = re.compile(
    r"(\w+[ _.])?id|name|row|index|sample|subject|individual|population|pop|year|month|week|day|date|time",
    re.IGNORECASE,
)
_MIN_NUMBERED_ROWS = 5  # fewer counts could run 1, 2, 3, ... by chance


def load_counts(data: Any) -> Any:
    """A path or an xarray object as pandas, and a mapping of columns as a DataFrame; all without total rows."""
    if isinstance(data, str | os.PathLike):
        return without_margin_rows(read_table(data), str(data))
    if isinstance(data, Mapping) and any(map(pd.api.types.is_list_like, data.values())):
        data = as_table(data)
    return without_margin_rows(data.to_pandas() if hasattr(data, "to_pandas") else data, "data")


def is_text(column: Any) -> bool:
    """Whether a column holds labels, rather than numbers with perhaps a slip among them."""
    column = pd.Series(column).dropna()
    return (
        column.dtype.kind not in "iufm"
        and pd.to_numeric(column.astype(object), errors="coerce").isna().mean() > 0.5
    )


def with_row_names(table: pd.DataFrame) -> pd.DataFrame:
    """Make the first column the index if it names the rows."""
    first = table.columns[0]
    names = len(table.columns) > 1 and (is_text(table[first]) or ROW_NAME.fullmatch(str(first)))
    return table.set_index(first) if names else table


def plain_labels(index: Any) -> list[Any]:
    """Labels that a saved result can hold: all whole numbers, or else all text."""
    labels = list(index)
    whole = all(isinstance(label, int | np.integer) and not isinstance(label, bool) for label in labels)
    return [int(label) if whole else str(label) for label in labels]


def _as_series(table: pd.DataFrame) -> pd.Series | None:
    """The one vector of counts or labels that ``table`` holds, if that is all it holds."""
    table = with_row_names(table)
    if table.shape[1] == 2 and _COUNT_NAME.fullmatch(str(table.columns[1])):
        table = table.set_index(table.columns[0])
    if table.shape[1] == 1:
        return table.iloc[:, 0]
    return table.iloc[0] if len(table) == 1 else None


def is_count_table(data: Any) -> bool:
    if isinstance(data, pd.DataFrame):
        return not data.empty and _as_series(data) is None
    return not isinstance(data, Mapping) and np.array(data, dtype=object).ndim == 2


def category_counts(counts: Any, what: str, labels: Sequence[Any] | None = None) -> tuple[NDArray, list[Any]]:
    """One count for each category, and the categories. Given ``labels``, those not mentioned count 0."""
    counts = load_counts(counts)
    if is_count_table(counts) or not pd.api.types.is_list_like(counts) or not len(counts):
        raise InputError(f"{what} is not one list of counts. Give a count for each category.")
    if isinstance(counts, pd.DataFrame):
        counts = without_margin_rows(_as_series(counts), what)
    series = pd.Series(counts if isinstance(counts, pd.Series | Mapping) else list(counts))
    unlabelled = is_default_index(series.index) and not isinstance(counts, Mapping)
    if is_text(series):
        series, unlabelled = series.value_counts().sort_index(), False
    found = plain_labels(series.index)
    values = as_counts(series, what, labels=[found])
    if not values.any():
        raise InputError(f"Every entry of {what} is 0. Give at least one individual.")
    if labels is None:
        if len(values) < 2:
            raise InputError(
                f"{what} has the one category {listing(found)}. Give two or more, with 0 if unseen."
            )
        return values, found
    if unlabelled:
        if len(values) != len(labels):
            raise InputError(f"{what} has {len(values)} counts. Give one for each of {listing(labels)}.")
        return values, list(labels)
    mentioned = set(map(str, found))
    absent = [label for label in labels if str(label) not in mentioned]
    values = np.append(values, np.zeros(len(absent), np.int64))
    return values[positions(found + absent, labels, what)], list(labels)


@dataclass(frozen=True)
class CountTable:
    counts: NDArray
    rows: list[Any]
    categories: list[Any]
    group: NDArray
    """The position in ``groups`` of each row's group; all 0 without groups."""
    groups: list[Any] | None


def _refuse_row_numbers(frame: pd.DataFrame) -> None:
    first = frame.iloc[:, 0]
    numbered = first.dtype.kind in "iu" and len(first) >= _MIN_NUMBERED_ROWS and (np.diff(first) == 1).all()
    if numbered and isinstance(first.name, str):
        raise InputError(
            f"The first column of table, {first.name!r}, runs from {first.iloc[0]} to {first.iloc[-1]} as if it "
            "numbered the rows. If so, name it id; if it is a category, move it further right."
        )


def _refuse_percentages(counts: NDArray, columns: Sequence[Any]) -> None:
    """Rounded percentages look like counts; each may be off by a half."""
    for name, total in zip(columns, counts.sum(axis=0), strict=True):
        if _PERCENT_NAME.search(str(name)) and abs(total - 100) <= len(counts) / 2:
            raise InputError(f"The column {name!r} of table holds percentages, not counts. Remove it.")


def count_table(
    table: Any,
    groups: Any = None,
    categories: Sequence[Any] | None = None,
    known_groups: Sequence[Any] | None = None,
) -> CountTable:
    """Read samples by categories, against a model's ``categories`` and ``known_groups`` if given."""
    frame, groups = take_column(as_table(load_counts(table)), groups, "groups")
    named = with_row_names(frame)
    if named is frame:
        _refuse_row_numbers(frame)
    if any(dtype.kind not in "iuf" for dtype in named.dtypes):
        # Name a mistyped cell now, before the total that it spoils is blamed.
        as_numbers(named, "table", labels=[named.index, named.columns])
    frame = without_margin_columns(named, "table")
    rows, columns = plain_labels(frame.index), plain_labels(frame.columns)
    counts = as_counts(frame, "table", labels=[rows, columns])
    if len(columns) < 2 or not counts.any():
        raise InputError(
            f"table has {len(columns)} column(s) of counts, which sum to {counts.sum()}. Give a row for each "
            "sample, a column for each of two or more categories, and some counts above 0."
        )
    if not is_default_index(frame.columns):
        _refuse_percentages(counts, columns)
        refuse_unnamed_total(counts.T, columns, "column", "table")
        refuse_unnamed_total(counts, rows, "row", "table")
    if categories is not None:
        if not is_default_index(frame.columns) or len(columns) != len(categories):
            counts = counts[:, positions(columns, categories, "table")]
        columns = list(categories)
    if len(set(rows)) < len(rows):
        rows = list(range(len(rows)))
    if groups is None:
        return CountTable(counts, rows, columns, np.zeros(len(rows), np.int64), None)
    labels = pd.Series(along_rows(groups, frame.index, "groups"))
    if labels.isna().any():
        raise InputError(
            f"The rows {listing(np.array(rows)[labels.isna()])} have no group. Fill in or remove them."
        )
    given = plain_labels(labels)
    names = sorted(set(given)) if known_groups is None else list(known_groups)
    group = pd.Index(names).get_indexer(given)
    if (group < 0).any():
        raise InputError(
            f"groups has {listing(set(given) - set(names))}, but the model knows {listing(names)}."
        )
    return CountTable(counts, rows, columns, group.astype(np.int64), names)
