"""The one writer of tables. Arrow prints the numbers, and users' text stays text."""

import io
import re
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.io.tables.columns import is_default_index
from likebayes_pm.io.tables.values import escape_formula
from likebayes_pm.io.text import FilePath, bytes_output, format_suffix

_CELLS_AT_ONCE = 2**20
_MAX_DIGITS = 15
_POWERS_OF_TEN = np.array([float(10**k) for k in range(23)])  # all that a float holds exactly
_ANY_SEPARATOR = re.compile("[,;\t]")
_MAY_NEED_ESCAPING = r'[,;\t\r\n"=+\-@]'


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
    with bytes_output(path, overwrite) as file:
        write_parts([table], file, separator=separator_for(path, ","), index=index)


def table_text(table: pd.DataFrame | pd.Series, *, separator: str = ",", index: bool | None = None) -> str:
    """What `write_table` would write."""
    file = io.BytesIO()
    write_parts([table], file, separator=separator, index=index)
    return file.getvalue().decode()


def separator_for(path: FilePath, default: str) -> str:
    """The separator that a file's name asks for."""
    return {".csv": ",", ".tsv": "\t"}.get(format_suffix(path), default)


def write_parts(
    parts: Iterable[pd.DataFrame | pd.Series],
    file: IO[bytes],
    *,
    separator: str = "\t",
    index: bool | None = None,
    digits: int | None = None,
) -> int:
    """Write the parts of a table under one header, as they come, and return the number of rows.

    Floats have ``digits`` significant digits, or else all. Only the cells that need quotes have them, so that
    tools such as awk can read the rest.
    """
    if digits is not None:
        whole_number(digits, "digits", maximum=_MAX_DIGITS)
    rows = 0
    for number, part in enumerate(parts):
        frame = _with_index_as_columns(pd.DataFrame(part), index)
        if number == 0:
            names = (_text_cell(name, separator, shows_separator=True) for name in frame.columns)
            file.write(f"{separator.join(names)}\n".encode())
        step = 1 + _CELLS_AT_ONCE // max(frame.shape[1], 1)
        for start in range(0, len(frame) if frame.shape[1] else 0, step):
            file.write(_lines(frame.iloc[start : start + step], separator, digits))
        rows += len(frame)
    return rows


def _with_index_as_columns(frame: pd.DataFrame, index: bool | None) -> pd.DataFrame:
    if index is None:
        index = not is_default_index(frame.index)
    if not index:
        return frame
    names = ["" if name is None else name for name in frame.index.names]
    return frame.reset_index(names=names, allow_duplicates=True)


def _lines(frame: pd.DataFrame, separator: str, digits: int | None) -> bytes:
    """The rows as text. Arrow's own CSV writer would quote every label, or refuse one that needs quotes."""
    alone = frame.shape[1] == 1
    columns = [
        _number_cells(column, digits) if column.dtype.kind in "iuf" else _text_cells(column, separator, alone)
        for _, column in frame.items()
    ]
    missing = '""' if alone else ""  # readers drop an empty line
    lines = pc.binary_join_element_wise(
        *columns, separator, null_handling="replace", null_replacement=missing
    )
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py().encode() + b"\n"


def _number_cells(column: pd.Series, digits: int | None) -> pa.Array:
    """The shortest text that reads back as each number; null where it is missing."""
    if column.dtype.kind != "f":
        return _arrow(column).cast(pa.string())
    if digits is not None:
        values = column.to_numpy(float, na_value=np.nan)
        return pa.array(_rounded(values, digits), from_pandas=True).cast(pa.string())
    cells = _arrow(column).cast(pa.string())
    # With 2.0 in place of 2, other programs still take a column of whole floats for floats.
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))
    return pc.if_else(is_whole, pc.binary_join_element_wise(cells, ".0", ""), cells)


def _rounded(values: NDArray, digits: int) -> NDArray:
    """``float(f"{value:.{digits}g}")`` for each value, by arithmetic wherever that gives the same."""
    with np.errstate(all="ignore"):
        decimals = digits - 1 - np.floor(np.log10(np.abs(values)))
        scale = _POWERS_OF_TEN.take(np.nan_to_num(decimals, posinf=0, neginf=0).astype(int), mode="clip")
        scaled = np.abs(values) * scale
        rounded = np.copysign(np.rint(scaled) / scale, values)
        near_tie = np.abs(scaled % 1 - 0.5) <= np.spacing(scaled)
    out_of_range = (scaled < 10.0 ** (digits - 1)) | (scaled >= 10.0**digits)
    doubtful = (near_tie | out_of_range) & (values != 0)
    rounded[doubtful] = [float(f"{value:.{digits}g}") for value in values[doubtful].tolist()]
    return rounded


def _text_cells(column: pd.Series, separator: str, alone: bool) -> pa.Array:
    """`_text_cell` for a whole column, working on each distinct label once; null where it is missing."""
    if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).map(_as_text, na_action="ignore")
    cells = _arrow(column.astype("str")).cast(pa.string())
    if not alone and not pc.any(pc.match_substring_regex(cells, _MAY_NEED_ESCAPING)).as_py():
        return cells
    coded = cells.dictionary_encode()
    escaped = [_text_cell(label, separator, alone) for label in coded.dictionary.to_pylist()]
    if alone:
        escaped = [cell or '""' for cell in escaped]
    return pa.array(escaped, pa.string()).take(coded.indices)


def _text_cell(value: Any, separator: str, shows_separator: bool) -> str:
    """A label, with any formula escaped, and in quotes if it would be split.

    A spreadsheet set to another separator must not expose a formula within it. Nor may it hold another
    separator if it ``shows_separator`` to a reader, as the header and a lone column do.
    """
    text = _as_text(value)
    _, *later_pieces = _ANY_SEPARATOR.split(text)
    needs_quotes = (
        any(mark in text for mark in (separator, '"', "\r", "\n"))
        or (shows_separator and later_pieces)
        or any(escape_formula(piece) != piece for piece in later_pieces)
    )
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _arrow(column: pd.Series) -> pa.Array:
    cells = pa.array(column)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _as_text(value: Any) -> str:
    if isinstance(value, frozenset | set):
        return " ".join(sorted(map(str, value)))
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
