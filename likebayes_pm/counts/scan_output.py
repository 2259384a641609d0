"""Writing a scan's rows as they come."""

import re
from collections.abc import Iterable
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.counts.text_kernels import (
    FLOAT,
    INTEGER,
    TEXT,
    WIDEST_NUMBER,
    decimal_scales,
    suspect_cells,
    write_rows,
)
from likebayes_pm.io.tables.reading import is_default_index
from likebayes_pm.io.tables.values import escape_formula
from likebayes_pm.io.tables.writing import table_text
from likebayes_pm.io.text import FilePath, bytes_output, format_suffix

_PIECE = 3000  # rows whose text stays in the processor's cache
_BYTES = np.arange(256)
_MAY_NEED_QUOTES = np.isin(_BYTES, list(b'",;\t\r\n'))
_MAY_START_A_FORMULA = np.isin(_BYTES, list(b"'=+-@")) | (_BYTES <= 32) | (_BYTES >= 128)


def write_scan(
    parts: Iterable[pd.DataFrame], path: FilePath, overwrite: bool = False, digits: int | None = None
) -> int:
    """Write CSV if the name says so and else TSV, compressed if it says that. Returns the number of rows."""
    with bytes_output(path, overwrite) as file:
        return stream_scan(parts, file, "," if format_suffix(path) == ".csv" else "\t", digits)


def stream_scan(
    parts: Iterable[pd.DataFrame], file: IO[bytes], separator: str = "\t", digits: int | None = None
) -> int:
    """Numbers have so many significant ``digits``, or else all. Text stays text, as in `write_table`."""
    digits = 0 if digits is None else whole_number(digits, "digits", maximum=15)
    rows, out = 0, np.empty(0, np.uint8)
    for part in parts:
        if not is_default_index(part.index):
            part = part.reset_index()
        if not rows:
            file.write(table_text(part.iloc[:0], separator=separator, index=False).encode())
        kinds, columns, text = _arrays(part, separator)
        for start in range(0, len(part), _PIECE):
            piece = np.empty((len(kinds), min(_PIECE, len(part) - start) + 1), np.int64)
            for target, column in zip(piece, columns, strict=True):
                values = column[start : start + len(target)]
                target[: len(values)] = values
            room = piece.size * (WIDEST_NUMBER + 1) + (piece[:, -1] - piece[:, 0])[kinds == TEXT].sum()
            out = out if len(out) >= room else np.empty(2 * room, np.uint8)
            end = write_rows(out, piece, kinds, text, ord(separator), digits, decimal_scales())
            file.write(out[:end].data)
        rows += len(part)
    return rows


def _arrays(part: pd.DataFrame, separator: str) -> tuple[NDArray, list[NDArray], NDArray]:
    """The kinds, the columns and the text that `write_rows` takes."""
    kinds, columns, texts = [], [], [np.zeros(0, np.uint8)]
    for _, column in part.items():
        kinds.append(FLOAT if column.dtype == np.float64 else INTEGER if column.dtype == np.int64 else TEXT)
        if kinds[-1] != TEXT:
            columns.append(column.to_numpy().view(np.int64))
            continue
        offsets, text = _buffers(column := column.astype("str"))
        if (suspect := suspect_cells(offsets, text, _MAY_NEED_QUOTES, _MAY_START_A_FORMULA)).any():
            safe = {cell: _as_text(cell, separator) for cell in column[suspect].unique()}
            offsets, text = _buffers(column.mask(suspect, column.map(safe)))
        columns.append(offsets + (sum(map(len, texts)) - offsets[0]))
        texts.append(text[offsets[0] : offsets[-1]])
    return np.array(kinds), columns, np.concatenate(texts)


def _buffers(column: pd.Series) -> tuple[NDArray, NDArray]:
    cells = pa.array(column, pa.large_string())
    cells = (cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells).fill_null("")
    _, offsets, text = (memoryview(buffer or b"").toreadonly() for buffer in cells.buffers())
    return np.frombuffer(offsets, np.int64)[cells.offset :][: len(cells) + 1], np.frombuffer(text, np.uint8)


def _as_text(cell: str, separator: str) -> str:
    """Quoted if this separator would split it, or if another would expose a formula within it."""
    quoted = re.search(f'[{separator}"\r\n]', cell) or any(
        escape_formula(p) != p for p in re.split("[,;\t]", cell)[1:]
    )
    return '"' + escape_formula(cell).replace('"', '""') + '"' if quoted else escape_formula(cell)
