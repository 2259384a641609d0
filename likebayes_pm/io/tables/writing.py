"""Writing tables, in which users' text stays text."""

import csv
from typing import Any

import pandas as pd

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.io.tables.reading import is_default_index
from likebayes_pm.io.tables.values import escape_formula
from likebayes_pm.io.text import FilePath, format_suffix, text_output


@checked
def write_table(
    table: pd.DataFrame | pd.Series, path: FilePath, *, index: bool | None = None, overwrite: bool = False
) -> None:
    """Write a table atomically and in full precision: CSV, or TSV if so named, compressed if so named.

    Text that a spreadsheet would run, such as ``=1+1``, gets a leading apostrophe, which `read_table`
    removes. The index is written unless it merely numbers the rows, or as ``index`` says.
    """
    if format_suffix(path) in {".xlsx", ".xls", ".xlsm"}:
        raise InputError(f"Cannot write the workbook {path}. Name the file .csv, which Excel opens.")
    with text_output(path, overwrite) as file:
        _write(table, file, "\t" if format_suffix(path) == ".tsv" else ",", index)


def table_text(table: pd.DataFrame | pd.Series, *, separator: str = ",", index: bool | None = None) -> str:
    """What `write_table` would write."""
    return _write(table, None, separator, index)


def _write(table: pd.DataFrame | pd.Series, target: Any, separator: str, index: bool | None) -> Any:
    frame = pd.DataFrame(table)
    if index is None:
        index = not is_default_index(frame.index)
    if index:
        names = ["" if name is None else name for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    frame.columns = pd.Index([_cell(name) for name in frame.columns], dtype=object)
    risky = any(isinstance(name, str) and _has_separator(name) for name in frame.columns)
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            column = frame.iloc[:, j]
            if not _is_harmless(column):
                column = column.astype(object).map(_cell, na_action="ignore")
                risky = risky or _has_separator("".join(map(str, column.dropna())))
                frame.isetitem(j, column)
    quoting = csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL
    return frame.to_csv(target, sep=separator, index=False, lineterminator="\n", quoting=quoting)


def _is_harmless(column: pd.Series) -> bool:
    """Whether a column is all text that needs no look at its cells one by one."""
    return column.dtype == "str" and not column.str.contains(r"[=+\-@;\t\r]").any()


def _has_separator(text: str) -> bool:
    """Whether a spreadsheet set to another separator would split ``text``, exposing a formula within it."""
    return any(mark in text for mark in ";\t\r")


def _cell(value: Any) -> Any:
    if isinstance(value, frozenset | set):
        value = " ".join(sorted(map(str, value)))
    elif isinstance(value, tuple):
        value = " ".join(map(str, value))
    return escape_formula(value)
