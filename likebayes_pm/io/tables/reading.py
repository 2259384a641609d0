"""The one reader of tables.

Text becomes rows of cells (`rows`), as a workbook does (`workbooks`). The header is found among them
(`layout`), the rest is gathered into columns (`body`) and typed (`values`), and totals go (`margins`).
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import checked
from likebayes_pm.io.tables.body import Body, read_body
from likebayes_pm.io.tables.columns import text_label
from likebayes_pm.io.tables.layout import find_layout
from likebayes_pm.io.tables.margins import margin_rows, may_be_margin, row_labels
from likebayes_pm.io.tables.rows import Row, check_text_size, find_separator, lines_of, split_rows
from likebayes_pm.io.tables.values import (
    Column,
    as_label,
    as_labels,
    decimal_mark,
    is_missing_number,
    trimmed,
    without_zero_decimals,
)
from likebayes_pm.io.tables.workbooks import workbook_rows
from likebayes_pm.io.text import FilePath, as_path, format_suffix, head, open_text, read_rest

type TextColumns = bool | str | Collection[Any]

_UNNAMED = {"", "Unnamed: 0", "...1"}  # the last two once pandas or readr has read and saved the file
_MAX_CLOSING_ROWS = 20
_ZIP_START = b"PK\x03\x04"


@checked
def read_table(
    path: FilePath,
    *,
    text: TextColumns = False,
    header: bool | None = None,
    skip: int = 0,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    missing: Collection[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table as Excel, R or a person saved it: delimited text, compressed or not, or ``.xlsx``.

    Titles, comments, empty rows and closing rows of totals or summaries are dropped. A column is numeric if all its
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
    source = str(as_path(path))
    rows, separator = table_rows(path, skip, separator, sheet)
    layout = find_layout(rows, source, header, skip)
    body = read_body(layout, source)
    spellings = [missing] if isinstance(missing, str) else missing

    def build(rows: Body) -> tuple[pd.DataFrame, list[int], str]:
        return _frame(layout.names or [], rows, source, text, separator or ",", decimal, spellings)

    # The rows that may be totals are set aside, and put back unless they follow from those above.
    closing = _closing_labels(body)
    table, kept, mark = build(body.without(closing))
    if closing:
        margins = _margins(body, closing, table, kept, mark, source)
        if len(margins) < len(closing):
            table, _, _ = build(body.without(margins))
    return table


def table_rows(
    path: FilePath, skip: int = 0, separator: str | None = None, sheet: str | None = None
) -> tuple[Iterable[Row], str | None]:
    """Every row of a text file or a workbook as cells of text, and the separator; see `read_table`."""
    path = as_path(path)
    source, suffix = str(path), path.suffix.lower()
    whole_number(skip, "skip", minimum=0)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"separator is {separator!r}. Give one character, such as ',' or '\\t'.")
    if suffix in {".xls", ".ods", ".numbers"}:
        raise InputError(f"{path} is in a spreadsheet format that cannot be read. Save it as .xlsx or CSV.")
    rows: Iterable[Row]
    with open_text(path) as file:
        stored = file.buffer  # type: ignore[attr-defined]
        if suffix in {".xlsx", ".xlsm"} or head(stored).startswith(_ZIP_START):
            rows = workbook_rows(stored, path, sheet)
        elif sheet is not None:
            raise InputError(f"sheet is {sheet!r}, but {path} is not a workbook. Leave sheet= out.")
        else:
            content = read_rest(file, path)
            check_text_size(content, source)
            named_csv = format_suffix(path) == ".csv"
            separator = separator or find_separator(content.split("\n", skip)[-1], named_csv)
            rows = split_rows(lines_of(content), separator, source)
    return rows, separator


def _frame(
    header: list[str],
    body: Body,
    source: str,
    text: TextColumns,
    separator: str,
    decimal: str | None,
    missing: Collection[str] | None,
) -> tuple[pd.DataFrame, list[int], str]:
    """The table, the place of each of its columns in ``body``, and the decimal mark."""
    named = [as_label(name) for name in header]
    cells = dict(enumerate(body.columns))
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
    if row_names is not None and (row_names.equals(pd.Index(names)) or not _are_row_numbers(row_names)):
        table.index = row_names
    return table, list(cells), mark


def _is_empty(cells: pa.Array) -> bool:
    return not cells[0].as_py().strip() and not pc.max(pc.binary_length(trimmed(cells))).as_py()


def _are_row_numbers(names: pd.Index) -> bool:
    if names[0] not in {"0", "1"}:
        return False
    numbers = pa.array(int(names[0]) + np.arange(len(names))).cast(pa.string())
    return names.equals(pd.Index(as_labels(numbers)))


def _closing_labels(body: Body) -> dict[int, str]:
    """The last rows, with their labels, as far as each could be a total or a summary of those above."""
    closing: dict[int, str] = {}
    rows = range(2, len(body.lines))[-_MAX_CLOSING_ROWS:] if len(body.columns) > 1 else range(0)
    for row in reversed(rows):
        cells = [column[row].as_py().strip() for column in body.columns]
        label = next(filter(None, cells), "")
        if not may_be_margin(label):
            break
        if pc.equal(trimmed(body.columns[cells.index(label)]), label).true_count > 1:
            break  # a category like any other
        others = "".join(cell for cell in cells if cell != label and not is_missing_number(cell))
        if others and not re.search(r"\d", others):  # labels alone add up to nothing
            break
        closing[row] = label
    return closing


def _margins(
    body: Body, closing: dict[int, str], above: pd.DataFrame, kept: list[int], mark: str, source: str
) -> list[int]:
    """Which closing rows follow from the numbers ``above`` them."""
    numeric = {
        name: j for (name, values), j in zip(above.items(), kept, strict=True) if values.dtype.kind in "if"
    }
    values = np.full((len(body.lines), len(numeric)), np.nan)
    values[: len(above)] = above[list(numeric)]
    for row in closing:
        for place, j in enumerate(numeric.values()):
            [value] = Column(body.columns[j][row : row + 1], None, as_text=False).values(mark)
            values[row, place] = np.nan if isinstance(value, str) or pd.isna(value) else value
    subtotals = {row: label for row, label in row_labels(above).items() if "total" in label.lower()}
    found = margin_rows(
        subtotals | closing,
        values,
        list(numeric),
        lambda row: f"Line {body.lines[row]} of {source}",
        any_table=True,
    )
    return [row for row in found if row in closing]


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


def numbered_table(source: Any, what: str = "table", *, text: TextColumns = False) -> pd.DataFrame:
    """`as_table`, with an index that counts the rows from 1, for messages. A named index becomes a column."""
    if isinstance(source, pd.DataFrame):
        index_is_named = all(name is not None and name not in source for name in source.index.names)
        source = source.reset_index() if index_is_named else source
    table = as_table(source, what, text=text)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))
