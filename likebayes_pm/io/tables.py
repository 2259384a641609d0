"""The one reader of tables."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.io.table_body import Body, read_body, read_text_body
from likebayes_pm.io.table_layout import find_layout
from likebayes_pm.io.table_rows import check_text_size, find_separator, lines_of, split_rows
from likebayes_pm.io.table_values import (
    Column,
    as_label,
    as_labels,
    decimal_mark,
    is_missing_number,
    trimmed,
    without_zero_decimals,
)
from likebayes_pm.io.text import FilePath, as_path, read_text
from likebayes_pm.io.workbooks import workbook_rows

type TextColumns = bool | str | Collection[Any]

_UNNAMED = {"", "Unnamed: 0", "...1"}  # the last two once pandas or readr has read and saved the file
_TOTALS = {"total", "totals", "sum", "grand total"}


def read_table(
    path: FilePath,
    *,
    text: TextColumns = False,
    header: bool | None = None,
    skip: int = 0,
    separator: str | None = None,
    decimal: str | None = None,
    missing: Collection[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table as Excel, R or a person saved it: delimited text, gzipped or not, or ``.xlsx``.

    Titles, comments, empty rows and a closing row of totals are dropped. A column is numeric if all its
    cells are; any other stays text, in its own letter case, ``TRUE`` and ``FALSE`` included. A first column
    without a name becomes the index. The options settle what the reader finds ambiguous and refuses.

    Parameters
    ----------
    path
        The file.
    text
        The columns to keep as text even if they hold numbers, or True for all.
    header
        Whether the first row holds names. Without names the columns are numbered from 0.
    skip
        The number of lines to pass over at the top.
    separator
        One character; ``" "`` means any run of spaces and tabs.
    decimal
        ``"."`` or ``","``.
    missing
        The spellings of a missing value, in place of the usual ones. An empty cell is always missing.
    sheet
        The sheet of a workbook that has several.
    """
    path = as_path(path)
    source, suffix = str(path), path.suffix.lower()
    whole_number(skip, "skip", least=0)
    if decimal is not None:
        choose("decimal", decimal, ".,")
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"separator is {separator!r}. Give one character, such as ',' or '\\t'.")
    if suffix in {".xls", ".ods", ".numbers"}:
        raise InputError(f"{path} is in a spreadsheet format that cannot be read. Save it as .xlsx or CSV.")
    if suffix in {".xlsx", ".xlsm"}:
        layout = find_layout(workbook_rows(path, sheet), source, header, skip)
        body = read_body(layout, source)
    else:
        content = read_text(path)
        check_text_size(content, source)
        separator = separator or find_separator(content.split("\n", skip)[-1])
        layout = find_layout(split_rows(lines_of(content), separator, source), source, header, skip)
        body = read_text_body(layout, content, separator, source)
    spellings = [missing] if isinstance(missing, str) else missing
    return _frame(layout.names or [], body, source, text, separator or ",", decimal, spellings)


def _frame(
    header: list[str],
    body: Body,
    source: str,
    text: TextColumns,
    separator: str,
    decimal: str | None,
    missing: Collection[str] | None,
) -> pd.DataFrame:
    totals = _totals(body)
    named = [as_label(name) for name in header]
    cells = {j: column[:-1] if totals else column for j, column in enumerate(body.columns)}
    cells = {j: column for j, column in cells.items() if (named and named[j]) or not _is_empty(column)}
    row_names = None
    if named and len(cells) > 1 and named[min(cells)] in _UNNAMED:
        row_names = pd.Index(as_labels(trimmed(cells.pop(min(cells)))))
    names: list[Any] = [named[j] for j in cells] if named else list(range(len(cells)))
    if "" in names:
        raise InputError(
            f"Column {list(cells)[names.index('')] + 1} of {source} has values but no name. "
            "Name it in the header, or delete it."
        )
    _refuse_repeats(names, source)

    def place(row: int, column: int) -> str:
        return f"Column {names[column]!r} on line {body.lines[row]} of {source}"

    labels = _text_columns(text, names)
    columns = [Column(c, missing, name in labels) for name, c in zip(names, cells.values(), strict=True)]
    mark = decimal_mark(columns, separator, decimal, place)
    values = {name: column.values(mark) for name, column in zip(names, columns, strict=True)}
    table = pd.DataFrame(values)
    if not named:
        table.columns = pd.RangeIndex(len(names))
    if totals:
        _check_totals(body.lines[-1], [totals[j] for j in cells], table, mark, source)
    if row_names is not None and (row_names.equals(pd.Index(names)) or not _are_row_numbers(row_names)):
        table.index = row_names
    return table


def _is_empty(cells: pa.Array) -> bool:
    return not cells[0].as_py().strip() and not pc.max(pc.binary_length(trimmed(cells))).as_py()


def _are_row_numbers(names: pd.Index) -> bool:
    if names[0] not in {"0", "1"}:
        return False
    numbers = pa.array(int(names[0]) + np.arange(len(names))).cast(pa.string())
    return names.equals(pd.Index(as_labels(numbers)))


def _totals(body: Body) -> list[str] | None:
    """The cells of the last row, less its label, if that calls it the total of the others."""
    last = [column[-1].as_py() for column in body.columns]
    label = next((cell for cell in last if cell.strip()), "")
    if len(last) == 1 or len(body.lines) < 3 or label.strip(" :").lower() not in _TOTALS:
        return None
    if pc.equal(body.columns[last.index(label)], label).true_count > 1:  # a category like any other
        return None
    others = [cell.strip() for cell in last if cell != label and not is_missing_number(cell.strip())]
    if others and not re.search(r"\d", "".join(others)):  # labels alone add up to nothing
        return None
    return ["" if cell == label else cell for cell in last]


def _check_totals(line: int, cells: list[str], table: pd.DataFrame, mark: str, source: str) -> None:
    for cell, (name, values) in zip(cells, table.items(), strict=True):
        [total] = Column(pa.array([cell]), None, as_text=False).values(mark)
        if values.dtype.kind in "if" and not isinstance(total, str) and not np.isnan(total):
            slack = 0 if values.dtype.kind == "i" else 1e-3 * values.abs().sum()
            if abs(total - values.sum()) > slack:
                raise InputError(
                    f"Line {line} of {source} gives {cell.strip()} as the total of {name!r}, but the rows "
                    f"above add up to {values.sum():.10g}. Correct them, or delete or rename that line."
                )


def _refuse_repeats(names: Collection[Any], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has more than one column named {listing(repeated)}. Rename them.")


def _text_columns(text: TextColumns, names: Collection[Any]) -> set[Any]:
    if isinstance(text, bool):
        return set(names) if text else set()
    return {text} if isinstance(text, str) else set(text)


def as_table(table: Any, what: str = "table", *, text: TextColumns = False) -> pd.DataFrame:
    """A DataFrame from a path, a pandas or xarray object, a mapping of columns, or a sequence of rows.

    The ``text`` columns (True for all) hold strings, and NaN where missing; there 1 and 1.0 are both "1".
    Names in ``text`` that the table lacks are ignored. ``what`` names the argument in messages.
    """
    if isinstance(table, str | os.PathLike):
        frame = read_table(table, text=text)
        for name in _text_columns(text, frame.columns).intersection(frame.columns):
            frame[name] = without_zero_decimals(frame[name])
        return frame
    if isinstance(table, Mapping) and not any(map(pd.api.types.is_list_like, table.values())):
        table = [dict(table)]
    try:
        frame = pd.DataFrame(table.to_pandas() if hasattr(table, "to_pandas") else table)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{what} is not a table ({error}). Give a path, a DataFrame, or columns of equal length by name."
        ) from None
    if frame.empty:
        raise InputError(f"{what} is empty. Give at least one row and one column.")
    _refuse_repeats(frame.columns, what)
    for name in _text_columns(text, frame.columns).intersection(frame.columns):
        codes, distinct = pd.factorize(frame[name])
        frame[name] = pd.array([text_label(v) for v in distinct], dtype="str").take(codes, allow_fill=True)
    return frame


def find_column(table: pd.DataFrame, name: Any, what: str = "table") -> Any:
    """The label of the column called ``name``, or else of the only one that differs from it just in letter
    case, spaces and underscores."""
    if name in table.columns:
        return name
    alike = [label for label in table.columns if _loosely(label) == _loosely(name)]
    if len(alike) != 1:
        raise InputError(f"{what} has no column {name!r}. Its columns are {listing(table.columns, 20)}.")
    return alike[0]


def merely_numbers(axis: pd.Index) -> bool:
    """Whether an axis is pandas' default. Whole-number labels in even steps make a ``RangeIndex`` too."""
    return isinstance(axis, pd.RangeIndex) and (axis.start, axis.step, axis.name) == (0, 1, None)


def _loosely(name: Any) -> str:
    return re.sub(r"[\s_.]", "", str(name)).casefold()


def text_label(value: Any) -> str:
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
