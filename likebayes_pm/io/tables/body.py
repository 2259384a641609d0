"""The rows below a table's header, as columns of text.

A body in which every line is a full row is split by Arrow. Any other is read row by row.
"""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.tables.layout import Layout
from likebayes_pm.io.tables.rows import MAX_CELLS, ONE_COLUMN, Row, check_size, extent, filled
from likebayes_pm.io.tables.values import is_number, trimmed


class Body(NamedTuple):
    columns: list[pa.Array]
    lines: Sequence[int]
    """The line on which each row starts."""


def read_text_body(layout: Layout, text: str, separator: str, source: str) -> Body:
    """The same as `read_body`, for rows that were split from ``text``."""
    if first := next(layout.body, None):
        columns = _split_whole(text, first[0], separator, layout.width)
        if columns and _all_rows_are_data(columns, layout.names, separator):
            check_size(len(columns[0]), layout.width, source)
            return Body(columns, range(first[0], first[0] + len(columns[0])))
        layout = layout._replace(body=chain([first], layout.body))
    return read_body(layout, source)


def _split_whole(text: str, line: int, separator: str, width: int) -> list[pa.Array] | None:
    """The columns of ``text`` from ``line`` on, if each line has ``width`` cells and is plainly quoted."""
    quoted = '"' in text
    if not separator.isascii() or ("\t" in text if separator == " " else quoted and ' "' in text):
        return None
    data = (text if text.endswith("\n") and not text.endswith("\n\n") else text.rstrip("\n") + "\n").encode()
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, skip_rows=line - 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter="\1" if separator == ONE_COLUMN else separator, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.chunk(0) for column in table.combine_chunks().columns]
    if quoted and (len(table) != data.count(b"\n") - line + 1 or "\n" in columns[-1][-1].as_py()):
        return None  # a cell runs over lines, or never ends
    return list(map(trimmed, columns))


def _all_rows_are_data(columns: list[pa.Array], names: list[str] | None, separator: str) -> bool:
    """Whether no row may be empty, a comment, a Markdown fence, the header again or padded with spaces."""
    if any(pc.any(pc.starts_with(columns[0], mark)).as_py() for mark in ("#", "```")):
        return False
    if separator == " " and any(pc.min(pc.binary_length(column)).as_py() == 0 for column in columns):
        return False
    return not any(_has_row(columns, row) for row in ([""] * len(columns), names) if row)


def _has_row(columns: list[pa.Array], row: list[str]) -> bool:
    alike = None
    for column, cell in zip(columns, row, strict=True):
        same = pc.equal(column, cell)
        alike = same if alike is None else pc.and_(alike, same)
        if not pc.any(alike).as_py():
            return False
    return True


def read_body(layout: Layout, source: str) -> Body:
    """Gather the rows, without comments, empty rows, repeated headers and notes below the table."""
    names, width, rows = layout
    cells: list[str] = []
    lines = array("q")
    notes: list[Row] = []  # rows of one cell after a gap: notes if nothing else follows
    repeats: list[int] = []  # the rows that equal the header
    following = 0
    for line, row in rows:
        if line == following and len(row) == width and row != names and row[0][:1] != "#":
            cells += row
            lines.append(line)
        elif line != following > 0 and width > 1 and _is_note(row, width):
            notes.append((line, row))
            continue
        else:
            for number, unusual in [*notes, (line, row)]:
                if _is_data(unusual, number, width, source):
                    repeats += [len(lines)] * (unusual == names and width > 1)
                    cells += unusual[:width]
                    lines.append(number)
            notes.clear()
        following = line + 1
        if len(cells) > MAX_CELLS:
            check_size(len(lines), width, source)
    body = Body([pa.array(cells[j::width], pa.string()) for j in range(width)], lines)
    body = _without_repeated_headers(body, names, repeats) if names and repeats else body
    if not len(body.lines):
        raise InputError(
            f"{source} has the header {listing(names or [])} but no rows. Add the data below it."
        )
    return body


def _without_repeated_headers(body: Body, names: list[str], repeats: list[int]) -> Body:
    """Joined files repeat their header. But under names such as ``0,1`` or ``A,B``, such a row can be data."""
    kept = np.delete(np.arange(len(body.lines)), repeats)
    columns = [column.take(kept) for column in body.columns]
    if all(
        is_number(n) or pc.index(column, n).as_py() >= 0 for n, column in zip(names, columns, strict=True)
    ):
        return body
    return Body(columns, np.asarray(body.lines)[kept].tolist())


def _is_note(cells: Sequence[str], width: int) -> bool:
    return extent(cells) == 1 and not is_number(cells[0]) and (len(cells) < width or " " in cells[0].strip())


def _is_data(cells: list[str], line: int, width: int, source: str) -> bool:
    """False for a comment or an empty row. A row of the wrong length is refused."""
    comment = cells[0].startswith("# ") or (cells[0].startswith("#") and extent(cells) == 1 < width)
    if comment or not filled(cells):
        return False
    if len(cells) < width or extent(cells) > width:
        raise InputError(
            f"Line {line} of {source} has {len(cells)} cell{'s' * (len(cells) > 1)} where the table has "
            f"{width}: {listing([cell[:40] for cell in cells], 6)}. Give every row one cell a column, "
            "NA for a missing value, and quotes around a cell that holds the separator."
        )
    return True
