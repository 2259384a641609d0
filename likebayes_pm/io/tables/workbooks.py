"""The rows of an Excel workbook, as text."""

import datetime
import io
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import pandas as pd

from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.io.tables.rows import Row, check_size

MAX_UNPACKED_BYTES = 2**30
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, TypeError, ValueError)


def workbook_rows(stored: IO[bytes], path: Path, sheet: str | None) -> list[Row]:
    """The filled rows of ``sheet``, or of the only visible sheet that has any."""
    import openpyxl

    file = stored if stored.seekable() else io.BytesIO(stored.read(MAX_UNPACKED_BYTES))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it drops
        try:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over 1 GiB, the limit for a workbook. Save it as CSV.")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            name = _choose_sheet(book, sheet, path)
            rows = _rows(book[name], path)
            if any("" in cells for _, cells in rows):
                _refuse_uncalculated(openpyxl.load_workbook(file, read_only=True)[name], rows, path)
            return rows
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"{path} is not a readable workbook ({error}). Save it again as .xlsx."
            ) from None


def _choose_sheet(book: Any, sheet: str | None, path: Path) -> str:
    for worksheet in book.worksheets:
        worksheet.reset_dimensions()  # some writers record them wrongly
    if sheet is not None:
        return choose("sheet", sheet, [worksheet.title for worksheet in book.worksheets])
    filled = [
        worksheet.title
        for worksheet in book.worksheets
        if worksheet.sheet_state == "visible"
        and any(cell is not None for row in worksheet.values for cell in row)
    ]
    if len(filled) > 1:
        raise InputError(
            f"{path} has several sheets: {listing(filled)}. "
            "Choose one with read_table(path, sheet=...), or save it alone."
        )
    return (filled or book.sheetnames)[0]


def _rows(worksheet: Any, path: Path) -> list[Row]:
    rows, width = [], 0
    for line, values in enumerate(worksheet.values, 1):
        cells = [_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((line, cells))
            width = max(width, len(cells))
        check_size(len(rows), width, path)
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def _refuse_uncalculated(formulas: Any, rows: list[Row], path: Path) -> None:
    values = dict(rows)
    formulas.reset_dimensions()
    for line, cells in enumerate(formulas.iter_rows(), 1):
        for cell, value in zip(cells, values.get(line, []), strict=False):
            if cell.data_type == "f" and not value and '""' not in str(cell.value):
                raise InputError(
                    f"Cell {cell.coordinate} of {path} has a formula that was never calculated. "
                    "Open the workbook in a spreadsheet program and save it."
                )


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return str(pd.Timedelta(value))
    return "" if value is None else str(value)
